"""Term specifications and training rows as fitted terms."""

import numpy as np

from bayes_neuron.common.arrays import Array, find_unique_rows
from bayes_neuron.design.factor_fitting import FactorFitter
from bayes_neuron.design.term_specs import TermKind, TermSpec
from bayes_neuron.design.terms.base import Term
from bayes_neuron.design.terms.group import GroupTerm
from bayes_neuron.design.terms.linear import LinearTerm, center_unmatched_interactions
from bayes_neuron.design.variables import is_discrete


def add_implied_specs(specs: list[TermSpec], fitter: FactorFitter) -> list[TermSpec]:
    """Return `specs` with every term that they imply, each before the term that implies it."""
    result: dict[TermSpec, None] = {}
    stated = {spec: spec for spec in specs}

    def add_spec(spec: TermSpec) -> None:
        if spec not in result and spec.kind is not TermKind.OFFSET:
            for implied in Term.classes[spec.kind].list_implied_specs(spec, fitter):
                add_spec(stated.get(implied, implied))
        result.setdefault(spec)

    for spec in specs:
        add_spec(spec)
    return list(result)


def fit_terms(specs: list[TermSpec], fitter: FactorFitter, indicated_names: list[str]) -> list[Term]:
    """Fit the terms, and a missing-value indicator for each variable in `indicated_names`."""
    terms = [
        term
        for spec in specs
        if spec.kind is not TermKind.OFFSET
        for term in Term.classes[spec.kind].fit_terms(spec, fitter)
    ]
    linear_terms = sorted((term for term in terms if isinstance(term, LinearTerm)), key=lambda term: len(term.factors))
    indicators = [
        LinearTerm.create_missing_indicator(
            name, float(np.average(np.isnan(fitter.inputs.get_values(name)), weights=fitter.counts))
        )
        for name in indicated_names
    ]
    group_terms = sorted((term for term in terms if isinstance(term, GroupTerm)), key=lambda term: term.level_count)
    other_terms = [term for term in terms if not isinstance(term, LinearTerm | GroupTerm)]
    return [*center_unmatched_interactions(linear_terms), *indicators, *other_terms, *group_terms]


def find_observed_combinations(terms: list[Term], fitter: FactorFitter) -> list[tuple[list[str], list[list[float]]]]:
    """Return the combinations of levels in training, for each interaction of categories that lacks some."""
    result = {}
    for term in terms:
        names = [
            factor.expression.label
            for factor in term.factors
            if factor.expression.is_variable and is_discrete(fitter.variables[factor.expression.label])
        ]
        if len(names) < 2:
            continue
        values: Array = np.column_stack([fitter.inputs.get_values(name) for name in names])
        values = values[~np.isnan(values).any(axis=1)]
        combinations = values[find_unique_rows(values)[0]]
        if len(combinations) < np.prod([len(np.unique(column)) for column in combinations.T]):
            result[tuple(names)] = combinations.tolist()
    return [(list(names), combinations) for names, combinations in result.items()]
