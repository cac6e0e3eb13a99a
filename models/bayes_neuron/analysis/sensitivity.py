"""How far the results depend on the prior."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayes_neuron.analysis.estimation import build_posterior, count_affordable_refits, get_refit_options, refit
from bayes_neuron.analysis.summary import WeightStep, compute_step_log_odds, summarize_intervals
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.probability import NORMAL_QUANTILE_975
from bayes_neuron.model.fitted import FittedModel
from bayes_neuron.model.posterior import FIXED
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.model.training_data import TrainingData
from bayes_neuron.model.weight_map import WeightMap, build_weight_map

ALPHA_FACTOR = 10
# The prior decides a weight if it gives this share of the precision, or shifts the estimate by this many sds.
MAX_PRIOR_SHARE = 0.4  # each of two collinear columns has a half
MAX_SHIFT_IN_SDS = 1.0
# In Monte Carlo standard errors.
MONTE_CARLO_MARGIN = 2.0


@dataclass(frozen=True)
class Sensitivity:
    """Log odds ratios under α, α/10 and 10α."""

    intervals: dict[float, pd.DataFrame]
    unconverged_alphas: list[float]
    is_approximate: bool


def compute_prior_moments(model: FittedModel) -> tuple[Array, Array, Array]:
    """Return each reported weight's prior mean and sd, and whether that sd is fixed."""
    weight_map = build_weight_map(model.spec)
    variances = weight_map.compute_prior_variances(np.sqrt((model.sds**2).mean(axis=0)))
    is_fixed = abs(weight_map.matrix) @ (weight_map.sd_indices != FIXED) == 0
    return weight_map.shift, np.sqrt(variances), is_fixed


def summarize_prior(model: FittedModel, steps: list[WeightStep]) -> pd.DataFrame:
    means, sds = (compute_step_log_odds(moment, steps) for moment in compute_prior_moments(model)[:2])
    columns = {
        "estimate": means,
        "lower": means - NORMAL_QUANTILE_975 * sds,
        "upper": means + NORMAL_QUANTILE_975 * sds,
    }
    return pd.DataFrame(columns, [step.label for step in steps])


def compute_prior_energies(spec: ModelSpec, weight_map: WeightMap, sampled: Array) -> Array:
    """Return minus the log density of the linear terms' fixed prior, for sampled weights (..., columns)."""
    is_included = (weight_map.sd_indices == FIXED) & (weight_map.term_indices < len(spec.linear_terms))
    weights = sampled[..., : len(is_included)]
    return 0.5 * np.einsum("...j,...j,j->...", weights, weights, is_included * weight_map.precisions)


def find_prior_driven_weights(model: FittedModel, prior_energies: Array) -> list[str]:
    """Return the weights that a fixed prior decides, by more than the Monte Carlo error of that judgement.

    Raising the prior to a power moves a posterior mean at the rate of its covariance with the log prior. That
    includes the pull which reaches a weight through others, as from a shrunken confounder.
    """
    spec = model.spec
    weight_count = len(spec.weight_names)
    _, prior_sds, is_fixed = (moment[:weight_count] for moment in compute_prior_moments(model))
    draws = model.get_draws("w")
    posterior_sds = np.maximum(draws.std(axis=0), 1e-300)
    ess = np.nan_to_num(model.diagnostics[["ess_bulk", "ess_tail"]].min(axis=1).to_numpy()[:weight_count], nan=1)
    margins = MONTE_CARLO_MARGIN / np.sqrt(ess)
    shares = np.minimum((posterior_sds / prior_sds) ** 2 / (1 + np.sqrt(2) * margins), MAX_PRIOR_SHARE)
    energies = prior_energies - prior_energies.mean()
    rates = np.abs(energies @ draws - energies.sum() * draws.mean(axis=0)) / len(draws) / posterior_sds
    shifts = (rates - margins * energies.std()) / (1 - shares)
    is_driven = is_fixed & ((shares == MAX_PRIOR_SHARE) | (shifts > MAX_SHIFT_IN_SDS))
    is_driven[0] = False
    for index, term in enumerate(spec.linear_terms):
        if term.is_missing_indicator:
            is_driven[spec.get_term_columns(index)] = False
    return [spec.weight_names[index] for index in np.flatnonzero(is_driven)]


def compute_sensitivity(model: FittedModel, training: TrainingData, steps: list[WeightStep]) -> Sensitivity:
    spec = model.spec
    labels = [step.label for step in steps]
    fitted = compute_step_log_odds(model.draws.weights, steps)
    intervals = {spec.alpha: summarize_intervals(fitted, labels)}
    options = get_refit_options(model, training.cores)
    is_approximate = count_affordable_refits(model, len(training.observations.labels)) < 2
    unconverged_alphas = []
    for alpha in (spec.alpha / ALPHA_FACTOR, spec.alpha * ALPHA_FACTOR):
        log_odds, is_converged = refit(
            *build_posterior(replace(spec, alpha=alpha), training),
            options,
            lambda draws: compute_step_log_odds(draws.weights, steps),
            is_approximate,
        )
        intervals[alpha] = summarize_intervals(log_odds, labels)
        if not is_converged:
            unconverged_alphas.append(alpha)
    return Sensitivity(dict(sorted(intervals.items())), unconverged_alphas, is_approximate)
