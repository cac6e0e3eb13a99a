"""Factors: blocks of columns computed from one expression. A term is the row-wise product of its factors.

A factor has reported columns, in the user's units, and standardized columns, on which the prior is placed:
standardized = constant + reported @ matrix.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.design.expressions import Expression, Inputs

type FactorKey = tuple[str, Expression]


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

    @property
    def key(self) -> FactorKey:
        return self.kind, self.expression

    def list_standardized_parts(self) -> list[tuple[FactorKey | None, Array]]:
        """Return the standardized columns as a sum of factors' reported columns times matrices. None is a constant."""
        constant, matrix = self.get_standardization()
        return [(self.key, matrix), *([(None, constant[None])] if constant.any() else [])]

    def build_standardized_columns(self, inputs: Inputs) -> Array:
        constant, matrix = self.get_standardization()
        return constant + self.build_columns(inputs) @ matrix

    def to_record(self) -> dict[str, Any]:
        fields = {key: getattr(self, name) for key, name in self.record_keys.items()}
        return {"kind": self.kind, "expression": self.expression.to_record(), **fields}

    @staticmethod
    def from_record(record: dict[str, Any]) -> "Factor":
        factor_class = Factor.classes[record["kind"]]
        return factor_class(Expression.from_record(record["expression"]), **factor_class.decode_fields(record))

    @classmethod
    def decode_fields(cls, record: dict[str, Any]) -> dict[str, Any]:
        return {name: record[key] for key, name in cls.record_keys.items()}


class Standardization(NamedTuple):
    """standardized = (value − center − Σ coefficient × expression) / scale."""

    center: float
    scale: float
    projections: tuple[tuple[Expression, float], ...] = ()


@dataclass(frozen=True)
class NumericFactor(Factor):
    kind = "number"
    record_keys: ClassVar = {"center": "center", "scale": "scale", "origin": "origin"}

    center: float
    scale: float
    origin: float = 0.0  # subtracted from the reported column; nonzero only in models saved in format 2
    standardization: Standardization | None = None  # if the term's other columns rule out `center` and `scale`

    @property
    def column_names(self) -> list[str]:
        return [self.expression.label]

    def build_columns(self, inputs: Inputs) -> Array:
        values = self.expression.evaluate(inputs)[:, None]
        return values - self.origin if self.origin else values

    def get_standardization(self) -> tuple[Array, Array]:
        center, scale, _ = self.standardization or Standardization(self.center, self.scale)
        return np.array([(self.origin - center) / scale]), np.array([[1 / scale]])

    @property
    def projected_expressions(self) -> list[Expression]:
        """The functions of the same number to which this one's prior column is orthogonal."""
        return [expression for expression, _ in self._scaled_projections]

    @property
    def _scaled_projections(self) -> list[tuple[Expression, float]]:
        _, scale, projections = self.standardization or Standardization(self.center, self.scale)
        return [(expression, -coefficient / scale) for expression, coefficient in projections]

    def list_standardized_parts(self) -> list[tuple[FactorKey | None, Array]]:
        parts = [((self.kind, expression), np.array([[value]])) for expression, value in self._scaled_projections]
        return [*super().list_standardized_parts(), *parts]

    def build_standardized_columns(self, inputs: Inputs) -> Array:
        parts = (value * expression.evaluate(inputs)[:, None] for expression, value in self._scaled_projections)
        return sum(parts, super().build_standardized_columns(inputs))

    def to_record(self) -> dict[str, Any]:
        if self.standardization is None:
            return super().to_record()
        center, scale, projections = self.standardization
        records = [[expression.to_record(), coefficient] for expression, coefficient in projections]
        return super().to_record() | {"standardization": {"center": center, "scale": scale, "projections": records}}

    @classmethod
    def decode_fields(cls, record: dict[str, Any]) -> dict[str, Any]:
        fields = super().decode_fields(record)
        if item := record.get("standardization"):
            projections = tuple((Expression.from_record(part), value) for part, value in item["projections"])
            fields["standardization"] = Standardization(item["center"], item["scale"], projections)
        return fields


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
    """Indicates that a variable was missing."""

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
    """Columns tabulated at knots: linear between them, and constant outside them."""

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
