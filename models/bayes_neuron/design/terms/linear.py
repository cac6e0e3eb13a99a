"""Slopes, categories, their interactions, and indicators of missing values."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

from bayes_neuron.common.arrays import Array
from bayes_neuron.design.expressions import Expression, Inputs
from bayes_neuron.design.factor_fitting import FactorFitter
from bayes_neuron.design.factors import FactorKey, MissingFactor
from bayes_neuron.design.term_specs import TermKind, TermSpec
from bayes_neuron.design.terms.base import Term, multiply_rowwise


@dataclass(frozen=True)
class LinearTerm(Term):
    kind = TermKind.LINEAR
    has_learned_sd = False

    center: float = 0.0  # subtracted from the product of the standardized factors, where none of them is centred

    @classmethod
    def list_implied_specs(cls, spec: TermSpec, fitter: FactorFitter) -> list[TermSpec]:
        """A category's columns are contrasts, so x:g needs the common slope x to give each level a slope."""
        return [
            TermSpec(TermKind.LINEAR, tuple(other for other in spec.operands if other != operand))
            for operand in spec.operands
            if len(spec.operands) > 1 and fitter.is_categorical(operand)
        ]

    @classmethod
    def fit_term(cls, spec: TermSpec, fitter: FactorFitter) -> Self:
        factors = tuple(map(fitter.fit_factor, spec.operands))
        return cls(" × ".join(factor.expression.label for factor in factors), factors)

    @classmethod
    def create_missing_indicator(cls, name: str, missing_share: float) -> Self:
        return cls(f"{name}: missing", (MissingFactor(Expression.from_name(name), missing_share),))

    @property
    def is_missing_indicator(self) -> bool:
        return isinstance(self.factors[0], MissingFactor)

    @property
    def key(self) -> frozenset[FactorKey]:
        return frozenset(factor.key for factor in self.factors)

    def build_standardized_columns(self, inputs: Inputs) -> Array:
        blocks = (factor.build_standardized_columns(inputs) for factor in self.factors)
        return reduce(multiply_rowwise, blocks) - self.center

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"center": self.center}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return replace(super().from_record(record), center=record["center"])
