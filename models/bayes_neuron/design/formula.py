"""A formula as a list of term specifications. formulae parses the text; nothing is evaluated as code."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from formulae import expr as syntax
from formulae.parser import ParseError, Parser
from formulae.scanner import ScanError, Scanner
from formulae.token import Token

from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import format_list
from bayes_neuron.design.expressions import (
    CALENDAR_LEVELS,
    CONSTANT,
    DATE_FUNCTIONS,
    NUMERIC_FUNCTIONS,
    OPERATORS,
    POLY,
    ROW_NAME,
    SCALE,
    Expression,
)
from bayes_neuron.design.term_specs import INTERCEPT, Operand, TermKind, TermSpec

MAX_FORMULA_LENGTH = 200_000
MAX_TERM_COUNT = 50_000
MAX_INTERACTION_ORDER = 5
BASIS_SIZE_RANGE = (2, 40)
MAX_POLY_DEGREE = 10
_ALLOWED_FUNCTIONS = [*NUMERIC_FUNCTIONS, SCALE, POLY, "I", "C", "offset", "s", "means", *DATE_FUNCTIONS]
_SCIENTIFIC_NUMBER = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)[eE][+-]?\d+(?![\w.])")
_WILDCARD = "."
_GROUP_SYNTAX = "Write a group term as (1 | g), (1 + x | g), (0 + x | g), (1 | a/b) or (1 | a:b)."


@dataclass(frozen=True)
class Formula:
    text: str
    target: str
    right_side: Any

    def expand_terms(
        self, resolve_name: Callable[[str], str], get_wildcard_terms: Callable[[set[str]], list[TermSpec]]
    ) -> list[TermSpec]:
        """Return the terms other than the intercept, with the table's own spelling of each name.

        `get_wildcard_terms` receives the names of the formula's grouping columns, which `.` excludes.
        """
        try:
            grouping_names = {resolve_name(name) for name in _list_grouping_names(self.right_side)}
            terms = _TermExpander(resolve_name, lambda: get_wildcard_terms(grouping_names)).expand(self.right_side)
        except RecursionError:
            raise InputError("`formula=` is nested too deeply. Remove parentheses, or use `.`.") from None
        for term in terms:
            if term.kind is TermKind.MEANS and TermSpec(TermKind.GROUP, (), term.by) not in terms:
                intercept = TermSpec(TermKind.GROUP, (), term.by).format_formula()
                raise InputError(f"{term.format_formula()} needs the group term {intercept}. Add it to `formula=`.")
        return [term for term in terms if term != INTERCEPT]


class _Parser(Parser):
    """Gives a power the precedence that it has in R: it is right-associative, and binds more tightly than a sign."""

    def multiple_interaction(self) -> Any:
        if self.match(["PLUS", "MINUS"]):
            return syntax.Unary(self.previous(), self.multiple_interaction())
        base = self.call()
        if self.match(["STAR_STAR"]):
            return syntax.Binary(base, self.previous(), self.multiple_interaction())
        return base


def _get_name(node: Any) -> str | None:
    if isinstance(node, syntax.QuotedName):
        return node.expression.lexeme[1:-1]
    if isinstance(node, syntax.Variable) and node.level is None:
        return node.name.lexeme
    return None


def _format_positional(match: re.Match[str]) -> str:
    if math.isinf(float(match[0])):
        raise InputError(f"The number {match[0]} in `formula=` exceeds the floating-point range. Use a smaller one.")
    return np.format_float_positional(float(match[0]), trim="0")


def _split_sum(node: Any) -> list[tuple[str, Any]]:
    """Return each summand with its sign. A sum is a left-deep tree with up to thousands of terms, so this loops."""
    summands = []
    while isinstance(node, syntax.Binary) and node.operator.lexeme in ("+", "-"):
        summands.append((node.operator.lexeme, node.right))
        node = node.left
    return [("+", node), *reversed(summands)]


def _list_grouping_names(root: Any) -> list[str]:
    """Return the names that stand to the right of a |."""
    names = []
    stack = [(root, False)]
    while stack:
        node, is_grouping = stack.pop()
        if isinstance(node, syntax.Binary):
            stack += [(node.left, is_grouping), (node.right, is_grouping or node.operator.lexeme == "|")]
        elif isinstance(node, syntax.Grouping):
            stack.append((node.expression, is_grouping))
        elif is_grouping and (name := _get_name(node)) and name != _WILDCARD:
            names.append(name)
    return names


def _removes_intercept(sign: str, node: Any) -> bool:
    if isinstance(node, syntax.Unary):
        return _removes_intercept(node.operator.lexeme, node.right)
    return isinstance(node, syntax.Literal) and (sign, node.value) in (("+", 0), ("-", 1))


def _get_function_name(node: Any) -> str | None:
    return _get_name(node.callee) if isinstance(node, syntax.Call) else None


def _split_arguments(call: Any) -> tuple[list[Any], dict[str | None, Any]]:
    keywords = {_get_name(node.name): node.value for node in call.args if isinstance(node, syntax.Assign)}
    return [node for node in call.args if not isinstance(node, syntax.Assign)], keywords


def parse_formula(text: object) -> Formula:
    if not isinstance(text, str) or len(text) > MAX_FORMULA_LENGTH:
        raise InputError(
            f'`formula=` must be a text of at most {MAX_FORMULA_LENGTH:,} characters, such as "y ~ a + b".'
        )
    # The scanner would never return from an unclosed backtick.
    if text.count("`") % 2:
        raise InputError(f"`formula=` has an unclosed backtick: {text!r}.")
    # Outside backticks, accept R's power operator and numbers such as 1e-3, which the scanner lacks.
    pieces = text.split("`")
    for index in range(0, len(pieces), 2):
        pieces[index] = _SCIENTIFIC_NUMBER.sub(_format_positional, pieces[index]).replace("^", "**")
    try:
        tokens = Scanner("`".join(pieces)).scan(add_intercept=False)
        parser = _Parser([Token("IDENTIFIER", _WILDCARD) if token.kind == "PERIOD" else token for token in tokens])
        tree = parser.parse()
        if not parser.at_end():
            raise ParseError(f"Unexpected {parser.peek().lexeme!r}")
    except (ScanError, ParseError, RecursionError, IndexError, ValueError) as error:
        raise InputError(
            f"Cannot parse `formula=` {text!r}: {str(error).rstrip('.')}. Put backticks around names with spaces or "
            "symbols, and parentheses around group terms."
        ) from None
    target = _get_name(tree.left) if isinstance(tree, syntax.Binary) and tree.operator.lexeme == "~" else None
    if target is None:
        raise InputError(
            f'`formula=` must start with the outcome column and ~, as in "y ~ a + b", not {text!r}. '
            "Use `event=` to choose a label, and `trials=` for numbers of successes."
        )
    return Formula(text, target, tree.right)


def _multiply_terms(left: list[TermSpec], right: list[TermSpec]) -> list[TermSpec]:
    if len(left) * len(right) > MAX_TERM_COUNT:
        raise InputError(f"`formula=` expands to more than {MAX_TERM_COUNT:,} terms. Use fewer interactions.")
    products = []
    for first, second in itertools.product(left, right):
        polynomials = {o.expression for o in first.operands + second.operands if o.expression.operation == POLY}
        if len({expression.operands[:2] for expression in polynomials}) < len(polynomials):
            continue  # the columns of one poly() are one variable, which does not interact with itself
        for term in (first, second):
            if term.kind is not TermKind.LINEAR:
                raise InputError(
                    f"{term.format_formula()} cannot be part of an interaction. Use s(x, by=g), s(x, z) or (1 + x | g)."
                )
        products.append(TermSpec(TermKind.LINEAR, tuple(dict.fromkeys(first.operands + second.operands))))
        if len(products[-1].operands) > MAX_INTERACTION_ORDER:
            raise InputError(f"An interaction in `formula=` has more than {MAX_INTERACTION_ORDER} factors. Use fewer.")
    return products


def _multiply_all_operands(terms: list[TermSpec]) -> list[TermSpec]:
    """Return the interaction of everything in `terms`, in which the columns of a poly() are alternatives."""
    alternatives: dict[object, dict[TermSpec, None]] = defaultdict(dict)
    for term in terms:
        if term.kind is not TermKind.LINEAR:
            return [term]  # `_multiply_terms` rejects it
        for operand in term.operands:
            key = operand.expression.operands[:2] if operand.expression.operation == POLY else operand
            alternatives[key].setdefault(TermSpec(term.kind, (operand,)))
    return reduce(_multiply_terms, map(list, alternatives.values()), [INTERCEPT])


class _TermExpander:
    def __init__(self, resolve_name: Callable[[str], str], get_wildcard_terms: Callable[[], list[TermSpec]]) -> None:
        self._resolve_name = resolve_name
        self._get_wildcard_terms = get_wildcard_terms

    def expand(self, node: Any) -> list[TermSpec]:
        return self._expand_sum(_split_sum(node))

    def _expand_sum(self, summands: list[tuple[str, Any]]) -> list[TermSpec]:
        terms: dict[TermSpec, None] = {}
        for sign, summand in summands:
            for term in self._expand_summand(summand):
                if sign == "+":
                    terms.setdefault(term)
                elif term == INTERCEPT:
                    raise InputError("The intercept cannot be removed. Delete `- 1` from `formula=`.")
                else:
                    terms.pop(term, None)
                    # `. - district` also removes a column that was detected as a group.
                    if term.kind is TermKind.LINEAR:
                        terms.pop(TermSpec(TermKind.GROUP, (), term.operands), None)
        return list(terms)

    def _expand_summand(self, node: Any) -> list[TermSpec]:
        if isinstance(node, syntax.Grouping):
            return self.expand(node.expression)
        if isinstance(node, syntax.Literal | syntax.Unary):
            if getattr(node, "value", None) != 1:
                raise InputError("The only constant term in `formula=` is 1, and the intercept cannot be removed.")
            return [INTERCEPT]
        if isinstance(node, syntax.Variable) and node.name.lexeme == _WILDCARD:
            return self._get_wildcard_terms()
        if isinstance(node, syntax.Binary):
            return self._expand_operator(node)
        function = _get_function_name(node)
        if function == "s":
            return self._expand_smooth(node)
        if function == POLY:
            return self._expand_poly(node)
        if function == "means" and len(node.args) == 1:
            return [TermSpec(TermKind.MEANS, (), by) for by in self._expand_groupings(node.args[0])]
        if function == "offset":
            return [TermSpec(TermKind.OFFSET, (Operand(self._convert_argument(node)),))]
        return [TermSpec(TermKind.LINEAR, (self._convert_operand(node),))]

    def _expand_operator(self, node: Any) -> list[TermSpec]:
        operator = node.operator.lexeme
        if operator == "|":
            return self._expand_group(node)
        left = self.expand(node.left)
        if operator == "**":
            if len(left) == 1 or getattr(node.right, "value", None) not in range(2, MAX_INTERACTION_ORDER + 1):
                raise InputError("Write a power in `formula=` as I(a**2). (a + b)**2 gives all two-way interactions.")
            terms = left
            for _ in range(int(node.right.value) - 1):
                terms = list(dict.fromkeys(terms + _multiply_terms(terms, left)))
            return terms
        right = self.expand(node.right)
        if operator == ":":
            return _multiply_terms(left, right)
        if operator == "*":
            return left + right + _multiply_terms(left, right)
        if operator == "/":
            return left + _multiply_terms(_multiply_all_operands(left), right)
        raise InputError(f"`formula=` does not support the operator {operator!r}. Use +, -, :, * or |.")

    def _expand_group(self, node: Any) -> list[TermSpec]:
        summands = _split_sum(node.left)
        slopes = self._expand_sum([summand for summand in summands if not _removes_intercept(*summand)])
        slopes = [slope for slope in slopes if slope != INTERCEPT]
        if not any(_removes_intercept(*summand) for summand in summands):
            slopes.insert(0, INTERCEPT)
        if not slopes or any(slope.kind is not TermKind.LINEAR or len(slope.operands) > 1 for slope in slopes):
            raise InputError(_GROUP_SYNTAX)
        groupings = self._expand_groupings(node.right)
        return [TermSpec(TermKind.GROUP, slope.operands, by) for by in groupings for slope in slopes]

    def _expand_groupings(self, node: Any) -> list[tuple[Operand, ...]]:
        if _get_function_name(node) == "row" and not node.args:
            return [(Operand.from_name(ROW_NAME),)]
        terms = self.expand(node)
        for term in terms:
            is_plain = term.operands and all(operand.expression.is_variable for operand in term.operands)
            if not is_plain or term.kind is not TermKind.LINEAR:
                raise InputError(_GROUP_SYNTAX)
        return [tuple(Operand(operand.expression) for operand in term.operands) for term in terms]

    def _expand_poly(self, call: Any) -> list[TermSpec]:
        arguments, keywords = _split_arguments(call)
        if "degree" in keywords:
            arguments.append(keywords.pop("degree"))
        degree = getattr(arguments[1], "value", 0) if len(arguments) == 2 else 0
        if keywords or degree not in range(1, MAX_POLY_DEGREE + 1):
            raise InputError(
                f"Write a polynomial as poly(x, 2), with a degree from 1 to {MAX_POLY_DEGREE}, or as x + I(x**2)."
            )
        argument = self._convert_operand(arguments[0]).expression
        columns = range(1, int(degree) + 1)
        return [TermSpec(TermKind.LINEAR, (Operand(Expression(POLY, (argument, len(columns), k))),)) for k in columns]

    def _expand_smooth(self, call: Any) -> list[TermSpec]:
        arguments, keywords = _split_arguments(call)
        operands = tuple(map(self._convert_operand, arguments))
        by = (self._convert_operand(keywords.pop("by")),) if "by" in keywords else ()
        size = getattr(keywords.pop("k"), "value", math.nan) if "k" in keywords else None
        is_valid_size = size is None or size in range(BASIS_SIZE_RANGE[0], BASIS_SIZE_RANGE[1] + 1)
        if keywords or not operands or len(operands + by) > 2 or not is_valid_size:
            raise InputError(
                "Write a smooth term as s(x), s(x, by=g) or s(x, z), optionally with a basis size k from "
                f"{BASIS_SIZE_RANGE[0]} to {BASIS_SIZE_RANGE[1]}."
            )
        return [TermSpec(TermKind.SMOOTH, operands, by, None if size is None else int(size))]

    def _convert_operand(self, node: Any) -> Operand:
        if _get_function_name(node) == "C":
            return Operand(self._convert_argument(node), is_categorical=True)
        expression = self._convert_expression(node)
        if not expression.variable_names:
            raise InputError(f"The term {expression.label} in `formula=` uses no column. Remove it.")
        return Operand(expression, is_categorical=expression.operation in CALENDAR_LEVELS)

    def _convert_argument(self, call: Any) -> Expression:
        if len(call.args) != 1:
            raise InputError(f"{_get_name(call.callee)}() in `formula=` takes one argument, not {len(call.args)}.")
        return self._convert_expression(call.args[0])

    def _convert_expression(self, node: Any) -> Expression:
        if (name := _get_name(node)) is not None:
            return Expression.from_name(self._resolve_name(name))
        if isinstance(node, syntax.Grouping):
            return self._convert_expression(node.expression)
        if isinstance(node, syntax.Literal) and type(node.value) in (int, float):
            return Expression(CONSTANT, (float(node.value),))
        if isinstance(node, syntax.Unary):
            operand = self._convert_expression(node.right)
            return Expression("negative", (operand,)) if node.operator.lexeme == "-" else operand
        if isinstance(node, syntax.Binary) and node.operator.lexeme in OPERATORS:
            operands = (self._convert_expression(node.left), self._convert_expression(node.right))
            return Expression(node.operator.lexeme, operands)
        function = _get_function_name(node)
        if function == "I":
            return self._convert_argument(node)
        if function is not None and function in (*NUMERIC_FUNCTIONS, *DATE_FUNCTIONS, SCALE):
            return Expression(function, (self._convert_argument(node),))
        cause = f"the function {function!r}" if function else "an unsupported expression"
        raise InputError(
            f"`formula=` has {cause} where it is not allowed. It supports + - * / ** and the functions "
            f"{format_list(_ALLOWED_FUNCTIONS, 20)}."
        )
