"""Expressions over variables. They are data: only the functions listed here can be applied."""

import calendar
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array

VARIABLE = "variable"
CONSTANT = "constant"
SCALE = "scale"
POLY = "poly"
# The grouping variable whose levels are the rows of the training table. No column holds it.
ROW_NAME = "row()"
_DAYS_FROM_MONDAY_TO_EPOCH = 3


def _count_calendar_units(days: Array, unit: str) -> Array:
    dates = np.nan_to_num(days).astype("int64").astype("datetime64[D]")
    return np.where(np.isnan(days), np.nan, dates.astype(f"datetime64[{unit}]").astype("int64"))


OPERATORS: dict[str, Callable[..., Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "negative": np.negative,
}
NUMERIC_FUNCTIONS: dict[str, Callable[..., Array]] = {"log": np.log, "log1p": np.log1p, "sqrt": np.sqrt}
DATE_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "year": lambda days: 1970 + _count_calendar_units(days, "Y"),
    "month": lambda days: 1 + _count_calendar_units(days, "M") % 12,
    "weekday": lambda days: (np.floor(days) + _DAYS_FROM_MONDAY_TO_EPOCH) % 7,
}
CALENDAR_LEVELS = {"month": list(calendar.month_name), "weekday": list(calendar.day_name)}
_FUNCTIONS = OPERATORS | NUMERIC_FUNCTIONS | DATE_FUNCTIONS
_PRECEDENCES = {"+": 1, "-": 1, "*": 2, "/": 2, "negative": 3, "**": 4}


class Inputs(NamedTuple):
    """Rows of variable values, after any imputation."""

    values: Array  # (rows, variables)
    indices: dict[str, int]
    was_missing: Array | None = None  # (rows, variables)

    def get_values(self, name: str) -> Array:
        return self.values[:, self.indices[name]]


def quote_name(name: str) -> str:
    if name == ROW_NAME:
        return name
    is_plain = name[:1].isalpha() and name.replace(".", "_").isidentifier() and name not in ("True", "False", "None")
    return name if is_plain else f"`{name}`"


@dataclass(frozen=True)
class Expression:
    operation: str
    operands: tuple[Any, ...]  # a name, a number, or expressions; for POLY, an expression, the degree and the column
    # For SCALE and POLY, once fitted: a centre, then a polynomial in the deviation from it, highest power first.
    polynomial: tuple[float, ...] = field(default=(), compare=False)

    @classmethod
    def from_name(cls, name: str) -> "Expression":
        return cls(VARIABLE, (name,))

    @property
    def is_variable(self) -> bool:
        return self.operation == VARIABLE

    @property
    def label(self) -> str:
        if self.operation == POLY:
            return f"{self.format_formula()}{self.operands[2]}"
        return self.operands[0] if self.is_variable else self.format_formula()

    @property
    def is_lower_poly_column(self) -> bool:
        """Whether the formula text of a later column already implies this one."""
        return self.operation == POLY and self.operands[2] < self.operands[1]

    @property
    def variable_names(self) -> list[str]:
        return list(dict.fromkeys(node.operands[0] for node in self.iter_nodes() if node.is_variable))

    def iter_nodes(self) -> Iterator["Expression"]:
        yield self
        for operand in self.operands:
            if isinstance(operand, Expression):
                yield from operand.iter_nodes()

    def evaluate(self, inputs: Inputs) -> Array:
        """Return the value in each row: NaN or infinity where it is undefined."""
        if self.is_variable:
            return inputs.get_values(self.operands[0])
        if self.operation == CONSTANT:
            return np.full(len(inputs.values), float(self.operands[0]))
        with np.errstate(all="ignore"):
            if self.polynomial:
                return np.polyval(self.polynomial[1:], self.operands[0].evaluate(inputs) - self.polynomial[0])
            return _FUNCTIONS[self.operation](*(operand.evaluate(inputs) for operand in self.operands))

    def format_formula(self) -> str:
        return f"I({self.format_arithmetic()})" if self.operation in OPERATORS else self.format_arithmetic()

    def format_arithmetic(self, outer_precedence: int = 0) -> str:
        if self.is_variable:
            return quote_name(self.operands[0])
        if self.operation == CONSTANT:
            return repr(self.operands[0]).removesuffix(".0")
        if self.operation == POLY:
            return f"poly({self.operands[0].format_arithmetic()}, {self.operands[1]})"
        if self.operation not in OPERATORS:
            return f"{self.operation}({self.operands[0].format_arithmetic()})"
        precedence = _PRECEDENCES[self.operation]
        if self.operation == "negative":
            text = "-" + self.operands[0].format_arithmetic(precedence)
        else:
            left = self.operands[0].format_arithmetic(precedence + (self.operation == "**"))
            right = self.operands[1].format_arithmetic(precedence + 1)
            text = f"{left}**{right}" if self.operation == "**" else f"{left} {self.operation} {right}"
        return f"({text})" if precedence < outer_precedence else text

    def to_record(self) -> list[Any]:
        if self.polynomial:
            return [self.operation, self.operands[0].to_record(), list(self.polynomial), *self.operands[1:]]
        return [self.operation, *(item.to_record() if isinstance(item, Expression) else item for item in self.operands)]

    @classmethod
    def from_record(cls, record: list[Any]) -> "Expression":
        operation, *operands = record
        if operation in (VARIABLE, CONSTANT):
            return cls(operation, tuple(operands))
        if operation in (SCALE, POLY):
            return cls(operation, (cls.from_record(operands[0]), *operands[2:]), tuple(operands[1]))
        if operation not in _FUNCTIONS:
            raise ValueError(f"Unknown operation {operation!r}")
        return cls(operation, tuple(map(cls.from_record, operands)))
