"""Slopes, categories, their interactions, and indicators of missing values."""

from dataclasses import dataclass, replace
from typing import Self

from bayes_neuron.design.expressions import Expression
from bayes_neuron.design.factor_fitting import FactorFitter
from bayes_neuron.design.factors import MissingFactor, NumericFactor
from bayes_neuron.design.term_specs import TermKind, TermSpec
from bayes_neuron.design.terms.base import Term


@dataclass(frozen=True)
class LinearTerm(Term):
    kind = TermKind.LINEAR
    has_learned_sd = False

    @classmethod
    def list_implied_specs(cls, spec: TermSpec, fitter: FactorFitter) -> list[TermSpec]:
        """A category's columns are contrasts, so x:g needs the common slope x to give each level a slope."""
        return [
            TermSpec(TermKind.LINEAR, tuple(other for other in spec.operands if other != operand))
            for operand in spec.operands
            if len(spec.operands) > 1 and fitter.is_categorical(operand)
        ]

    @classmethod
    def fit_terms(cls, spec: TermSpec, fitter: FactorFitter) -> list[Self]:
        factors = tuple(map(fitter.fit_factor, spec.operands))
        return [cls(" × ".join(factor.expression.label for factor in factors), factors)]

    @classmethod
    def create_missing_indicator(cls, name: str, missing_share: float) -> Self:
        return cls(f"{name}: missing", (MissingFactor(Expression.from_name(name), missing_share),))

    @property
    def is_missing_indicator(self) -> bool:
        return isinstance(self.factors[0], MissingFactor)

    @property
    def key(self) -> frozenset[tuple[str, Expression]]:
        return frozenset((factor.kind, factor.expression) for factor in self.factors)


def center_unmatched_interactions(terms: list[LinearTerm]) -> list[LinearTerm]:
    """Report a number centred in interactions if the model lacks a lower-order term that could absorb its centre."""
    interactions = [term for term in terms if len(term.factors) > 1]
    if not interactions:
        return terms
    keys = {term.key for term in terms}
    unmatched = {item for term in interactions for item in term.key if term.key - {item} not in keys}

    def center_factors(term: LinearTerm) -> LinearTerm:
        factors = tuple(
            replace(factor, origin=factor.center)
            if isinstance(factor, NumericFactor) and (factor.kind, factor.expression) in unmatched
            else factor
            for factor in term.factors
        )
        return replace(term, factors=factors)

    return [center_factors(term) if len(term.factors) > 1 else term for term in terms]
