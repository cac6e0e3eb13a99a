"""A training set and the user's prior as a ModelSpec."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from bayes_neuron.common.errors import InputError, validate_positive
from bayes_neuron.common.formatting import format_list
from bayes_neuron.design.factor_fitting import FactorFitter, Scaling
from bayes_neuron.design.imputation import Imputer, fit_imputer
from bayes_neuron.design.term_fitting import add_implied_specs, find_observed_combinations, fit_terms
from bayes_neuron.design.term_specs import TermKind, TermSpec, format_formula
from bayes_neuron.design.terms.correction import CorrectionTerm
from bayes_neuron.design.terms.linear import LinearTerm
from bayes_neuron.design.training_set import TrainingSet
from bayes_neuron.model.priors import NormalPrior, OddsRatioPrior, Prior, compute_default_alpha
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.tables.text import get_name_key

BALANCED_VARIANCE = 0.25  # of an indicator that is 1 in half of the rows

type Alpha = float | Literal["evidence", "learn"] | None


def validate_alpha(alpha: object) -> None:
    if isinstance(alpha, str):
        if alpha not in ("evidence", "learn"):
            raise InputError(f'`alpha=` must be a positive number, "evidence" or "learn", not {alpha!r}.')
    elif alpha is not None:
        validate_positive("alpha", alpha)


def create_factor_fitter(training: TrainingSet, scaling: Scaling) -> FactorFitter:
    variables = {variable.name: variable for variable in training.variables}
    return FactorFitter(variables, training.inputs, training.observations.counts, scaling, training.references)


def compute_term_variance(term: LinearTerm, fitter: FactorFitter) -> float:
    """Return the total variance of a term's standardized columns, if its factors are independent."""
    return math.prod(map(fitter.compute_variance, term.factors))


def _count_inputs(term: LinearTerm, fitter: FactorFitter) -> float:
    """Count each column as one input, but no more than its variance allows: a row has only one level of a category."""
    return math.prod(
        min(len(factor.column_names), fitter.compute_variance(factor) / BALANCED_VARIANCE) for factor in term.factors
    )


def _build_terms(
    training: TrainingSet, specs: list[TermSpec], scaling: Scaling, corrections: list[CorrectionTerm]
) -> dict[str, object]:
    """Return the fields of a ModelSpec that follow from its term specifications."""
    fitter = create_factor_fitter(training, scaling)
    terms = fit_terms(add_implied_specs(specs, fitter), fitter, corrections)
    return {
        "terms": terms,
        "offsets": [spec.operands[0].expression for spec in specs if spec.kind is TermKind.OFFSET],
        "observed_combinations": find_observed_combinations(terms, fitter),
        "formula": format_formula(training.outcome.target, specs),
    }


def replace_terms(spec: ModelSpec, training: TrainingSet, specs: list[TermSpec]) -> ModelSpec:
    return replace(spec, **_build_terms(training, specs, spec.scaling, spec.correction_terms))  # type: ignore[arg-type]


def _find_transformed_names(training: TrainingSet) -> set[str]:
    """Return the variables of expressions such as log(x), which may be undefined outside the observed range."""
    operands = (operand for spec in training.specs for operand in spec.operands + spec.by)
    return {
        name
        for operand in operands
        if operand.is_categorical or not operand.expression.is_variable
        for name in operand.expression.variable_names
    }


def build_spec(
    training: TrainingSet, alpha: Alpha, priors: Mapping[str, Prior] | None, is_raw: bool, imputes: bool
) -> ModelSpec:
    """A stated or evidence-chosen α applies per standard deviation. The default and a learned α use robust scales."""
    scaling = Scaling.ROBUST if alpha in (None, "learn") else Scaling.STANDARD
    scaling = Scaling.RAW if is_raw else scaling
    observations = training.observations
    imputer: Imputer | None = None
    if imputes:
        imputer = fit_imputer(
            training.variables, observations.values, observations.counts, _find_transformed_names(training)
        )
    spec = ModelSpec(
        outcome=training.outcome,
        variables=training.variables,
        imputer=imputer,
        scaling=scaling,
        alpha=1.0,
        learns_alpha=alpha == "learn",
        **_build_terms(training, training.specs, scaling, []),  # type: ignore[arg-type]
    )
    precision = 1.0
    if alpha is not None and not isinstance(alpha, str):
        precision = float(alpha)
    elif not is_raw:
        terms = (term for term in spec.linear_terms if not term.is_missing_indicator)
        fitter = create_factor_fitter(training, scaling)
        precision = compute_default_alpha(sum(_count_inputs(term, fitter) for term in terms))
    return replace(spec, alpha=precision, priors=_resolve_priors(spec, priors))


def get_prior_keys(spec: ModelSpec) -> dict[str, str]:
    """Return the weight's name for each key of `priors=`: a weight's name, or that of a term with one weight."""
    names: dict[str, str] = {}
    for index, term in enumerate(spec.linear_terms):
        if len(term.column_names) == 1:
            name = spec.weight_names[spec.column_starts[index]]
            names |= dict.fromkeys([get_name_key(term.name), get_name_key(term.name.replace(" × ", ":"))], name)
    return names | {get_name_key(name): name for name in spec.weight_names}


def _resolve_priors(spec: ModelSpec, priors: Mapping[str, Prior] | None) -> dict[str, NormalPrior]:
    if priors is None:
        return {}
    if not isinstance(priors, Mapping):
        raise InputError(f"`priors=` must map weight names to NormalPrior or OddsRatioPrior, not {priors!r}.")
    names = get_prior_keys(spec)
    resolved = {}
    for key, prior in priors.items():
        if get_name_key(key) not in names:
            raise InputError(
                f"`priors=` names {key!r}, which is not one weight. Use one of {format_list(spec.weight_names, 20)}."
            )
        if not isinstance(prior, NormalPrior | OddsRatioPrior):
            raise InputError(
                f"`priors=` gives {key} {prior!r}. Use NormalPrior(mean, sd) or OddsRatioPrior(lower, upper)."
            )
        resolved[names[get_name_key(key)]] = NormalPrior(float(prior.mean), float(prior.sd))
    return resolved
