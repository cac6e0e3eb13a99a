"""Columns that absorb the errors of imputation, so that they cannot bias the other weights."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.design.expressions import Expression, Inputs
from bayes_neuron.design.factors import Factor, MissingFactor
from bayes_neuron.design.terms.base import Term
from bayes_neuron.design.terms.linear import LinearTerm


@dataclass(frozen=True)
class CorrectionTerm(Term):
    """A change of the weights of `corrected` in the rows that lack one variable, whose indicator is the only factor.

    It is no effect: it keeps its value when an effect changes an input. Its weights have a standard normal prior.
    """

    kind = "correction"
    has_learned_sd = False

    corrected: LinearTerm
    prior_sd: float  # for one unit of the standardized columns

    @classmethod
    def create(cls, missing_name: str, corrected: LinearTerm, prior_sd: float) -> Self:
        indicator = MissingFactor(Expression.from_name(missing_name), 0.0)
        return cls(f"{indicator.column_names[0]} × {corrected.name}", (indicator,), corrected, prior_sd)

    @cached_property
    def column_names(self) -> list[str]:
        column_count = math.prod(factor.get_standardization()[1].shape[1] for factor in self.corrected.factors)
        return [str(index + 1) for index in range(column_count)]

    def build_columns(self, inputs: Inputs) -> Array:
        indicator = super().build_columns(inputs)
        if not indicator.any():
            return np.zeros((len(inputs.values), len(self.column_names)))
        return self.prior_sd * indicator * self.corrected.build_standardized_columns(inputs)

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"corrected": self.corrected.to_record(), "prior_sd": self.prior_sd}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        factors = tuple(map(Factor.from_record, record["factors"]))
        return cls(record["name"], factors, LinearTerm.from_record(record["corrected"]), record["prior_sd"])
