"""Term specifications and training rows as fitted terms."""

import itertools

import numpy as np

from bayes_neuron.common.arrays import Array, find_unique_rows
from bayes_neuron.design.factor_fitting import FactorFitter
from bayes_neuron.design.standardization import standardize_terms
from bayes_neuron.design.term_specs import TermKind, TermSpec
from bayes_neuron.design.terms.base import Term
from bayes_neuron.design.terms.correction import CorrectionTerm
from bayes_neuron.design.terms.group import GroupTerm
from bayes_neuron.design.terms.linear import LinearTerm
from bayes_neuron.design.terms.smooth import SmoothTerm
from bayes_neuron.design.variables import is_discrete


def add_implied_specs(specs: list[TermSpec], fitter: FactorFitter) -> list[TermSpec]:
    """Return `specs` with every term that they imply, each before the term that implies it."""
    result: dict[TermSpec, None] = {}
    stated = {spec: spec for spec in specs}

    def add_spec(spec: TermSpec) -> None:
        if spec in result:
            return
        implied_specs = []
        if spec.kind is TermKind.LINEAR:
            implied_specs = LinearTerm.list_implied_specs(spec, fitter)
        elif spec.kind is TermKind.SMOOTH:
            implied_specs = SmoothTerm.list_implied_specs(spec)
        for implied in implied_specs:
            add_spec(stated.get(implied, implied))
        result.setdefault(spec)

    for spec in specs:
        add_spec(spec)
    return list(result)


def fit_terms(specs: list[TermSpec], fitter: FactorFitter, corrections: list[CorrectionTerm]) -> list[Term]:
    """Return the fitted terms in the order of `Design.terms`, with an indicator for each variable that has gaps."""
    linear_terms = [LinearTerm.fit_term(spec, fitter) for spec in specs if spec.kind is TermKind.LINEAR]
    linear_terms.sort(key=lambda term: len(term.factors))
    is_missing = np.isnan(fitter.inputs.values)
    indicators = [
        LinearTerm.create_missing_indicator(name, float(np.average(is_missing[:, index], weights=fitter.counts)))
        for name, index in itertools.compress(fitter.inputs.indices.items(), is_missing.any(axis=0))
    ]
    smooth_terms = [SmoothTerm.fit_term(spec, fitter) for spec in specs if spec.kind is TermKind.SMOOTH]
    group_specs = [spec for spec in specs if spec.kind is TermKind.GROUP]
    group_terms = [
        term
        for spec in group_specs
        for term in GroupTerm.fit_terms(spec, fitter, TermSpec(TermKind.GROUP, (), spec.by) in group_specs)
    ]
    group_terms.sort(key=lambda term: term.level_count)
    return [*standardize_terms(linear_terms, fitter), *indicators, *smooth_terms, *corrections, *group_terms]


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
