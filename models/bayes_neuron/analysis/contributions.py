"""Each term's contribution to the log odds, and the importance of inputs and terms."""

from statistics import NormalDist

import numpy as np

from bayes_neuron.analysis.linear_predictor import COMPLETION_COUNT, compute_linear_predictor, restrict_model
from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.design.expressions import Inputs
from bayes_neuron.design.factors import Factor, NumericFactor
from bayes_neuron.design.terms.correction import CorrectionTerm
from bayes_neuron.design.variables import CategoricalVariable, Variable, is_constant
from bayes_neuron.model.fitted import Draws, FittedModel
from bayes_neuron.model.spec import ModelSpec

SYNTHETIC_ROW_COUNT = 1000


def _get_column_means(factor: Factor) -> Array:
    """Return a factor's reported columns at its centre."""
    if isinstance(factor, NumericFactor):
        return np.array([factor.center])
    constant, matrix = factor.get_standardization()
    return -np.linalg.lstsq(matrix.T, constant)[0]


def _compute_term_contributions(spec: ModelSpec, mean: Draws, inputs: Inputs) -> dict[str, Array]:
    weights = mean.weights[0]
    contributions = {"baseline": np.full(len(inputs.values), weights[0])}
    for index, term in enumerate(spec.dense_terms):
        term_weights = weights[spec.get_term_columns(index)]
        if isinstance(term, CorrectionTerm):  # a part of what the gap says
            contributions[term.factors[0].column_names[0]] += term.build_columns(inputs) @ term_weights
            continue
        # A main effect is measured from the input's centre, so that a typical value contributes about zero.
        center = _get_column_means(term.factors[0]) @ term_weights if len(term.factors) == 1 else 0.0
        contributions["baseline"] += center
        name = term.name if term.name not in contributions else f"{term.name} (term)"
        contributions[name] = term.build_columns(inputs) @ term_weights - center
    for term, effects in zip(spec.group_terms, mean.levels, strict=True):
        levels = term.find_levels(inputs)
        effect = np.where(levels >= 0, effects[0, np.maximum(levels, 0)], 0)
        contributions[term.name if term.factors else f"1 | {term.name}"] = effect * term.build_columns(inputs)[:, 0]
    if spec.offsets:
        contributions["offset()"] = spec.compute_offset(inputs)
    return contributions


def compute_contributions(model: FittedModel, values: Array) -> dict[str, Array]:
    """Return the posterior mean contribution of the baseline and of each term. They sum to the mean log odds."""
    spec = model.spec
    mean = model.draws.compute_mean()
    contributions = _compute_term_contributions(spec, mean, spec.create_inputs(values))
    incomplete_rows = np.flatnonzero(np.isnan(values).any(axis=1))
    for chunk in iter_chunk_slices(len(incomplete_rows), COMPLETION_COUNT * len(contributions), 2_000_000):
        rows = incomplete_rows[chunk]
        completed = _compute_term_contributions(spec, mean, spec.complete_inputs(values[rows], COMPLETION_COUNT))
        for name, contribution in completed.items():
            contributions[name][rows] = contribution.reshape(len(rows), -1).mean(axis=1)
    return contributions


def compute_marginal_quantiles(spec: ModelSpec, variable: Variable, probabilities: Array) -> Array:
    """Return quantiles of a variable's training distribution, as far as the model stores it."""
    if isinstance(variable, CategoricalVariable):
        shares = variable.shares or np.full(len(variable.levels), 1 / len(variable.levels))
        return np.searchsorted(np.cumsum(shares)[:-1], probabilities).astype(float)
    if is_constant(variable):
        return np.full(len(probabilities), variable.minimum)
    if variable.is_binary:
        low_share = (variable.maximum - variable.mean) / (variable.maximum - variable.minimum)
        return np.where(probabilities < low_share, variable.minimum, variable.maximum)
    scores = np.array([NormalDist().inv_cdf(probability) for probability in probabilities])
    marginal = spec.imputer.marginals[spec.variable_indices[variable.name]] if spec.imputer else None
    if marginal and marginal.scores:
        return np.clip(np.interp(scores, marginal.scores, marginal.values), variable.minimum, variable.maximum)
    return np.clip(variable.mean + variable.sd * scores, variable.minimum, variable.maximum)


def compute_importance(spec: ModelSpec, draws: Draws, variable: Variable, rng: np.random.Generator) -> float:
    """Return the sd of the log odds as a variable varies over its training distribution, as an rms over the draws.

    It is averaged over independent values of the variables with which it interacts, and needs no training rows.
    """
    term_indices = spec.term_indices_by_variable[variable.name]
    is_slope = len(term_indices) == 1 and spec.terms[term_indices[0]].name == variable.name
    is_offset = any(variable.name in offset.variable_names for offset in spec.offsets)
    if is_slope and not isinstance(variable, CategoricalVariable) and not is_offset:
        weights = draws.weights[:, spec.column_starts[term_indices[0]]] * variable.sd
        return float(weights @ weights / len(weights)) ** 0.5
    probabilities = (np.arange(SYNTHETIC_ROW_COUNT) + 0.5) / SYNTHETIC_ROW_COUNT
    part, draws, _ = restrict_model(spec, draws, [variable.name])
    values = np.column_stack(
        [rng.permutation(compute_marginal_quantiles(spec, v, probabilities)) for v in part.variables]
    )
    for name in part.numeric_grouping_names:  # its levels are integers
        values[:, part.variable_indices[name]] = values[:, part.variable_indices[name]].round()
    log_odds = compute_linear_predictor(part, draws, values)
    index = part.variable_indices[variable.name]
    values[:, index] = rng.permutation(values[:, index])
    changes = compute_linear_predictor(part, draws, values) - log_odds
    return float(np.sqrt(np.mean(np.nan_to_num(changes, posinf=0, neginf=0) ** 2) / 2))


def compute_importances(model: FittedModel) -> Array:
    """Return each variable's importance at the posterior mean."""
    mean = model.draws.compute_mean()
    rng = np.random.default_rng(0)
    return np.array([compute_importance(model.spec, mean, variable, rng) for variable in model.spec.variables])
