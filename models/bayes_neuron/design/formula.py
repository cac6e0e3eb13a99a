"""A formula as a list of term specifications. formulae parses the text; nothing is evaluated as code."""

import itertools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
    Expression,
)
from bayes_neuron.design.term_specs import INTERCEPT, Operand, TermKind, TermSpec

MAX_FORMULA_LENGTH = 200_000
MAX_TERM_COUNT = 50_000
MAX_INTERACTION_ORDER = 5
BASIS_SIZE_RANGE = (2, 40)
_ALLOWED_FUNCTIONS = [*NUMERIC_FUNCTIONS, "I", "C", "offset", "s", *DATE_FUNCTIONS]
_WILDCARD = "."


@dataclass(frozen=True)
class Formula:
    text: str
    target: str
    right_side: Any

    def expand_terms(
        self, resolve_name: Callable[[str], str], get_wildcard_terms: Callable[[], list[TermSpec]]
    ) -> list[TermSpec]:
        """Return the terms other than the intercept, with the table's own spelling of each name."""
        try:
            terms = _TermExpander(resolve_name, get_wildcard_terms).expand(self.right_side)
        except RecursionError:
            raise InputError("`formula=` is nested too deeply. Remove parentheses, or use `.`.") from None
        return [term for term in terms if term != INTERCEPT]


def _get_name(node: Any) -> str | None:
    if isinstance(node, syntax.QuotedName):
        return node.expression.lexeme[1:-1]
    if isinstance(node, syntax.Variable) and node.level is None:
        return node.name.lexeme
    return None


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
        pieces[index] = re.sub(r"(?<![\w.])[\d.]+e[+-]?\d+", lambda match: f"{float(match[0]):.20f}", pieces[index])
        pieces[index] = pieces[index].replace("^", "**")
    try:
        tokens = Scanner("`".join(pieces)).scan(add_intercept=False)
        parser = Parser([Token("IDENTIFIER", _WILDCARD) if token.kind == "PERIOD" else token for token in tokens])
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
        for term in (first, second):
            if term.kind is not TermKind.LINEAR:
                raise InputError(
                    f"{term.format_formula()} cannot be part of an interaction. Use s(x, by=g), s(x, z) or (1 + x | g)."
                )
        products.append(TermSpec(TermKind.LINEAR, tuple(dict.fromkeys(first.operands + second.operands))))
        if len(products[-1].operands) > MAX_INTERACTION_ORDER:
            raise InputError(f"An interaction in `formula=` has more than {MAX_INTERACTION_ORDER} factors. Use fewer.")
    return products


class _TermExpander:
    def __init__(self, resolve_name: Callable[[str], str], get_wildcard_terms: Callable[[], list[TermSpec]]) -> None:
        self._resolve_name = resolve_name
        self._get_wildcard_terms = get_wildcard_terms

    def expand(self, node: Any) -> list[TermSpec]:
        # A sum is a left-deep tree, which is walked in a loop since it may have thousands of terms.
        summands: list[Any] = []
        while isinstance(node, syntax.Binary) and node.operator.lexeme in ("+", "-"):
            summands.append((node.operator.lexeme, node.right))
            node = node.left
        terms = dict.fromkeys(self._expand_summand(node))
        for sign, summand in reversed(summands):
            for term in self._expand_summand(summand):
                if sign == "+":
                    terms.setdefault(term)
                elif term == INTERCEPT:
                    raise InputError("The intercept cannot be removed. Delete `- 1` from `formula=`.")
                else:
                    terms.pop(term, None)
                    # `. - district` also removes a column that was detected as a group.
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
        if isinstance(node, syntax.Call) and _get_name(node.callee) == "s":
            return self._expand_smooth(node.args)
        if isinstance(node, syntax.Call) and _get_name(node.callee) == "offset":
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
            return left + _multiply_terms(left[-1:], right)
        raise InputError(f"`formula=` does not support the operator {operator!r}. Use +, -, :, * or |.")

    def _expand_group(self, node: Any) -> list[TermSpec]:
        left = node.left
        summands: list[Any] = []
        while isinstance(left, syntax.Binary) and left.operator.lexeme == "+":
            summands.insert(0, left.right)
            left = left.left
        has_intercept = getattr(left, "value", None) != 0
        summands = [left, *summands] if has_intercept else summands
        slopes = [INTERCEPT] * has_intercept + [term for summand in summands for term in self.expand(summand)]
        terms = []
        for grouping, slope in itertools.product(self.expand(node.right), slopes):
            is_plain = grouping.operands and all(operand.expression.is_variable for operand in grouping.operands)
            if not is_plain or {grouping.kind, slope.kind} != {TermKind.LINEAR} or len(slope.operands) > 1:
                raise InputError("Write a group term as (1 | g), (1 + x | g), (1 | a/b) or (1 | a:b).")
            terms.append(
                TermSpec(TermKind.GROUP, slope.operands, tuple(Operand(o.expression) for o in grouping.operands))
            )
        return terms

    def _expand_smooth(self, arguments: list[Any]) -> list[TermSpec]:
        keywords = {_get_name(node.name): node.value for node in arguments if isinstance(node, syntax.Assign)}
        operands = tuple(self._convert_operand(node) for node in arguments if not isinstance(node, syntax.Assign))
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
        if isinstance(node, syntax.Call) and _get_name(node.callee) == "C":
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
            return self._convert_arithmetic(node)
        function = _get_name(node.callee) if isinstance(node, syntax.Call) else None
        if function == "I":
            return self._convert_argument(node)
        if function is not None and function in NUMERIC_FUNCTIONS | DATE_FUNCTIONS:
            return Expression(function, (self._convert_argument(node),))
        cause = f"the function {function!r}" if function else "an unsupported expression"
        raise InputError(
            f"`formula=` has {cause} where it is not allowed. It supports + - * / ** and the functions "
            f"{format_list(_ALLOWED_FUNCTIONS, 20)}."
        )

    def _convert_arithmetic(self, node: Any) -> Expression:
        # formulae binds a sign more tightly than a power, but -a**2 means -(a**2).
        if node.operator.lexeme == "**" and isinstance(node.left, syntax.Unary):
            power = syntax.Binary(node.left.right, node.operator, node.right)
            return self._convert_expression(syntax.Unary(node.left.operator, power))
        operands = (self._convert_expression(node.left), self._convert_expression(node.right))
        return Expression(node.operator.lexeme, operands)
