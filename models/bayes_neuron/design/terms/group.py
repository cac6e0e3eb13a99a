"""Varying intercepts and slopes. Their columns are index arrays, never indicators."""

import math
from dataclasses import dataclass, replace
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
from bayes_neuron.design.term_specs import Operand, TermKind, TermSpec
from bayes_neuron.design.terms.base import Term
from bayes_neuron.design.variables import NEW_LEVEL_HASH_RANGE, CategoricalVariable


def _list_slopes(operand: Operand, fitter: FactorFitter, is_centered: bool) -> list[tuple[str, Factor, int]]:
    """Return each slope's label, factor and standardized column. Only an intercept can absorb a centre."""
    factor = fitter.fit_factor(operand)
    label = factor.expression.label
    if isinstance(factor, NumericFactor):
        if not is_centered:
            factor = replace(factor, center=0.0, scale=math.hypot(factor.center, factor.scale))
        return [(label, factor, 0)]
    if not is_centered:
        factor = replace(factor, centers=[0.0] * len(factor.levels))
    if len(factor.levels) > 2:
        return [(f"{label}: {level}", factor, column) for column, level in enumerate(factor.levels)]
    if is_centered:
        return [(label, factor, 0)]
    # A factor of two levels has a column for its second level only.
    reversed_factor = replace(factor, codes=factor.codes[::-1], levels=factor.levels[::-1])
    return [(f"{label}: {item.levels[1]}", item, 0) for item in (reversed_factor, factor)]


@dataclass(frozen=True)
class GroupTerm(Term):
    """`factors` is empty for an intercept. A slope multiplies standardized column `slope_column` of its factor."""

    kind = TermKind.GROUP
    has_learned_sd = True

    grouping_names: tuple[str, ...]
    level_count: int
    # The variables' values at each level, unless one category groups and its level indices serve.
    combinations: list[list[float]] | None = None
    slope_column: int = 0

    @classmethod
    def fit_terms(cls, spec: TermSpec, fitter: FactorFitter, has_intercept: bool) -> list[Self]:
        """`has_intercept` says whether the model has a varying intercept for the same levels."""
        names = tuple(operand.expression.label for operand in spec.by)
        values = np.column_stack([fitter.inputs.get_values(name) for name in names])
        variable = fitter.variables[names[0]]
        if len(names) == 1 and isinstance(variable, CategoricalVariable):
            combinations = None
            level_count = len(variable.levels)
        else:
            combinations = np.unique(values[~np.isnan(values).any(axis=1)], axis=0).tolist()
            level_count = len(combinations)
        name = ":".join(names)
        if level_count > MAX_GROUP_LEVELS:
            raise InputError(f"{name} has {level_count:,} levels; the limit is {MAX_GROUP_LEVELS:,}. Merge levels.")
        if not spec.operands:
            return [cls(name, (), names, level_count, combinations)]
        return [
            cls(f"{label} | {name}", (factor,), names, level_count, combinations, column)
            for label, factor, column in _list_slopes(spec.operands[0], fitter, has_intercept)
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
        return pd.MultiIndex.from_arrays(np.array(self.combinations, float).T)

    def find_levels(self, inputs: Inputs) -> Array:
        """Return each row's level, or a negative hash for a level that training lacked."""
        columns = [inputs.get_values(name) for name in self.grouping_names]
        codes = np.nan_to_num(columns, nan=-1).clip(-1e15, 1e15).astype(int)
        if self.combinations is None:
            return codes[0]
        levels = self._combination_index.get_indexer(pd.MultiIndex.from_arrays(columns))
        hashes = 7919 ** np.arange(len(columns)) @ np.abs(codes) % NEW_LEVEL_HASH_RANGE
        return np.where(levels >= 0, levels, -1 - hashes)

    def build_columns(self, inputs: Inputs) -> Array:
        """Return the one column that multiplies the level's weight."""
        if not self.factors:
            return np.ones((len(inputs.values), 1))
        return self.factors[0].build_standardized_columns(inputs)[:, [self.slope_column]]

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
