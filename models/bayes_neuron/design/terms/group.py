"""Varying intercepts and slopes. Their columns are index arrays, never indicators."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.limits import MAX_GROUP_LEVELS
from bayes_neuron.design.expressions import Inputs
from bayes_neuron.design.factor_fitting import FactorFitter
from bayes_neuron.design.factors import Factor, NumericFactor
from bayes_neuron.design.term_specs import TermKind, TermSpec
from bayes_neuron.design.terms.base import Term
from bayes_neuron.design.variables import NEW_LEVEL_HASH_RANGE


@dataclass(frozen=True)
class GroupTerm(Term):
    """`factors` is empty for an intercept. A slope multiplies standardized column `slope_column` of its factor."""

    kind = TermKind.GROUP
    has_learned_sd = True

    grouping_names: tuple[str, ...]
    level_count: int
    combinations: list[list[int]] | None = None  # the level indices of each level, if several variables group
    slope_column: int = 0

    @classmethod
    def fit_terms(cls, spec: TermSpec, fitter: FactorFitter) -> list[Self]:
        names = tuple(operand.expression.label for operand in spec.by)
        values = np.column_stack([fitter.inputs.get_values(name) for name in names])
        is_known = (values >= 0).all(axis=1)
        combinations = np.unique(values[is_known], axis=0).astype(int).tolist() if len(names) > 1 else None
        level_count = int(values[is_known].max()) + 1 if combinations is None else len(combinations)
        name = ":".join(names)
        if level_count > MAX_GROUP_LEVELS:
            raise InputError(f"{name} has {level_count:,} levels; the limit is {MAX_GROUP_LEVELS:,}. Merge levels.")
        if not spec.operands:
            return [cls(name, (), names, level_count, combinations)]
        factor = fitter.fit_factor(spec.operands[0])
        labels = [factor.expression.label]
        if not isinstance(factor, NumericFactor) and len(factor.levels) > 2:
            labels = [f"{factor.expression.label}: {level}" for level in factor.levels]
        return [
            cls(f"{label} | {name}", (factor,), names, level_count, combinations, column)
            for column, label in enumerate(labels)
        ]

    @cached_property
    def variable_names(self) -> list[str]:
        return [*self.grouping_names, *(name for factor in self.factors for name in factor.expression.variable_names)]

    @property
    def unit_scale(self) -> float:
        """The factor that converts a level's weight to log odds per unit of the slope's input."""
        return 1 / self.factors[0].scale if self.factors and isinstance(self.factors[0], NumericFactor) else 1.0

    @cached_property
    def _combination_index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays(np.transpose(self.combinations or []))

    def find_levels(self, inputs: Inputs) -> Array:
        """Return each row's level, or a negative hash for a level that training lacked."""
        columns = [np.nan_to_num(inputs.get_values(name), nan=-1).astype(int) for name in self.grouping_names]
        if self.combinations is None:
            return columns[0]
        levels = self._combination_index.get_indexer(pd.MultiIndex.from_arrays(columns))
        hashes = 7919 ** np.arange(len(columns)) @ np.abs(columns) % NEW_LEVEL_HASH_RANGE
        return np.where(levels >= 0, levels, -1 - hashes)

    def build_columns(self, inputs: Inputs) -> Array:
        """Return the one column that multiplies the level's weight."""
        if not self.factors:
            return np.ones((len(inputs.values), 1))
        constant, matrix = self.factors[0].get_standardization()
        return (constant + self.factors[0].build_columns(inputs) @ matrix)[:, [self.slope_column]]

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {
            "grouping": self.grouping_names,
            "level_count": self.level_count,
            "combinations": self.combinations,
            "slope_column": self.slope_column,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        factors = tuple(map(Factor.from_record, record["factors"]))
        grouping = tuple(record["grouping"])
        return cls(
            record["name"], factors, grouping, record["level_count"], record["combinations"], record["slope_column"]
        )
