"""Factors: blocks of columns computed from one expression. A term is the row-wise product of its factors.

A factor has reported columns, in the user's units, and standardized columns, on which the prior is placed:
standardized = constant + reported @ matrix.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.design.expressions import Expression, Inputs


@dataclass(frozen=True)
class Factor(ABC):
    kind: ClassVar[str]
    record_keys: ClassVar[dict[str, str]]  # the key in a saved model -> the field
    classes: ClassVar[dict[str, type["Factor"]]] = {}

    expression: Expression

    def __init_subclass__(cls) -> None:
        Factor.classes[cls.kind] = cls

    @property
    @abstractmethod
    def column_names(self) -> list[str]: ...

    @abstractmethod
    def build_columns(self, inputs: Inputs) -> Array:
        """Return the reported columns (rows, columns)."""

    def get_standardization(self) -> tuple[Array, Array]:
        """Return the constant and the matrix that give the standardized columns."""
        return np.zeros(len(self.column_names)), np.eye(len(self.column_names))

    def to_record(self) -> dict[str, Any]:
        fields = {key: getattr(self, name) for key, name in self.record_keys.items()}
        return {"kind": self.kind, "expression": self.expression.to_record(), **fields}

    @staticmethod
    def from_record(record: dict[str, Any]) -> "Factor":
        factor_class = Factor.classes[record["kind"]]
        fields = {name: record[key] for key, name in factor_class.record_keys.items()}
        return factor_class(Expression.from_record(record["expression"]), **fields)


@dataclass(frozen=True)
class NumericFactor(Factor):
    kind = "number"
    record_keys: ClassVar = {"center": "center", "scale": "scale", "origin": "origin"}

    center: float
    scale: float
    origin: float = 0.0  # subtracted from the reported column

    @property
    def column_names(self) -> list[str]:
        return [self.expression.label]

    def build_columns(self, inputs: Inputs) -> Array:
        values = self.expression.evaluate(inputs)[:, None]
        return values - self.origin if self.origin else values

    def get_standardization(self) -> tuple[Array, Array]:
        return np.array([(self.origin - self.center) / self.scale]), np.array([[1 / self.scale]])


@dataclass(frozen=True)
class CategoricalFactor(Factor):
    """Every level has a standardized column, so that the prior treats them alike. The first is not reported."""

    kind = "category"
    record_keys: ClassVar = {"codes": "codes", "levels": "levels", "centers": "centers"}

    codes: list[float]  # the expression's value at each level
    levels: list[str]
    centers: list[float]

    @property
    def column_names(self) -> list[str]:
        return [f"{self.expression.label}: {level} vs {self.levels[0]}" for level in self.levels[1:]]

    def build_columns(self, inputs: Inputs) -> Array:
        return (self.expression.evaluate(inputs)[:, None] == self.codes[1:]).astype(float)

    def get_standardization(self) -> tuple[Array, Array]:
        level_count = len(self.levels)
        constant = np.eye(level_count)[0] - self.centers
        matrix = np.column_stack([-np.ones(level_count - 1), np.eye(level_count - 1)])
        first = 1 if level_count == 2 else 0
        return constant[first:], matrix[:, first:]


@dataclass(frozen=True)
class MissingFactor(Factor):
    """Indicates that a variable was imputed."""

    kind = "missing"
    record_keys: ClassVar = {"center": "center"}

    center: float

    @property
    def column_names(self) -> list[str]:
        return [f"{self.expression.label}: missing"]

    def build_columns(self, inputs: Inputs) -> Array:
        if inputs.was_missing is None:
            return np.zeros((len(inputs.values), 1))
        return inputs.was_missing[:, [inputs.indices[self.expression.label]]].astype(float)

    def get_standardization(self) -> tuple[Array, Array]:
        return np.array([-self.center]), np.ones((1, 1))


@dataclass(frozen=True)
class BasisFactor(Factor):
    """Columns tabulated at knots: linear between them, and constant outside their range."""

    kind = "basis"
    record_keys: ClassVar = {"knots": "knots", "table": "table"}

    knots: list[float]
    table: list[list[float]]  # (knots, columns)

    @cached_property
    def _arrays(self) -> tuple[Array, Array, Array]:
        table = np.array(self.table)
        return np.array(self.knots), table, np.diff(table, axis=0, append=table[-1:])

    @property
    def column_names(self) -> list[str]:
        return [str(index + 1) for index in range(len(self.table[0]))]

    def build_columns(self, inputs: Inputs) -> Array:
        knots, table, differences = self._arrays
        positions = np.interp(self.expression.evaluate(inputs), knots, np.arange(len(knots)))
        indices = np.nan_to_num(positions).astype(int)
        return table[indices] + (positions - indices)[:, None] * differences[indices]
