"""From a specification and training rows to draws: for the fit itself, and for every refit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.common.limits import validate_design_size
from bayes_neuron.inference.compiled_backend import CompiledSampler, create_chains
from bayes_neuron.inference.convergence import compute_diagnostics
from bayes_neuron.inference.options import SamplerOptions
from bayes_neuron.inference.result import SamplingResult
from bayes_neuron.inference.sampling import run_sampler
from bayes_neuron.logistic.reductions import RowSpace
from bayes_neuron.logistic.taylor_surrogate import is_tall
from bayes_neuron.model.fitted import Draws, FittedModel
from bayes_neuron.model.posterior import Posterior
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.model.training_data import TrainingData
from bayes_neuron.model.weight_map import WeightMap, build_weight_map

# A refit only places an interval or a held-out probability, so it needs fewer draws than the fit.
REFIT_DRAW_COUNT = 250
MAX_REFIT_DRAW_COUNT = 1000
MIN_REFIT_ESS = 100
MAX_REFIT_RHAT = 1.05
# About ten seconds of sampling, in multiplications.
REFIT_BUDGET = 100_000_000_000


def build_training_weight_map(spec: ModelSpec, training: TrainingData) -> WeightMap:
    """Return the map with the sampled weights that depend on the training rows."""
    weight_map = replace(build_weight_map(spec), level_means=training.level_means)
    return weight_map if training.prior_directions is None else weight_map.widen_prior(training.prior_directions)


def build_posterior(spec: ModelSpec, training: TrainingData) -> tuple[Posterior, WeightMap]:
    validate_design_size(len(training.observations.labels), spec.column_starts[-1])
    weight_map = build_training_weight_map(spec, training)
    return weight_map.create_posterior(training.build_model_data(spec)), weight_map


def find_posterior_center(posterior: Posterior) -> Array:
    """Return the design columns' weights at the mode, given typical values of any learned sds."""
    row_space = RowSpace.from_posterior(posterior)
    chains = create_chains(row_space.posterior, [np.random.default_rng(0)])
    weights = chains.map_to_weights(0 * chains.positions)[0][0]
    return row_space.expand_mode(weights[: len(row_space.posterior.precisions)])


def convert_result(result: SamplingResult, posterior: Posterior, weight_map: WeightMap) -> SamplingResult:
    """Return reported weights in place of sampled ones, with the level means folded into the levels and their sds."""
    sds = result.sds.copy()
    start = len(weight_map.precisions)
    for level_means in weight_map.level_means:
        weights = result.weights[..., start : start + level_means.means.shape[1]]
        start += weights.shape[-1]
        group = posterior.data.groups[level_means.group_index]
        group_sds = sds[..., level_means.group_index - len(result.levels)]
        inflation = np.sqrt(1 + level_means.compute_variances(weights) / group_sds**2)
        group_sds *= inflation
        # A level without rows, as in a fold, is a new one: its means are unknown, and it has the total sd.
        has_rows = np.bincount(group.levels, group.multipliers, group.level_count) > 0
        means = level_means.means * has_rows[:, None]
        for levels, chain_weights, factors in zip(
            result.levels[level_means.group_index], weights, inflation, strict=True
        ):
            levels[:, ~has_rows] *= factors[:, None]
            for draws in iter_chunk_slices(len(levels), group.level_count):
                levels[draws] += chain_weights[draws] @ means.T
    return replace(result, weights=weight_map.convert_weights(result.weights, in_place=True), sds=sds)


def convert_to_draws(result: SamplingResult) -> Draws:
    def flatten_chains(values: Array) -> Array:
        return values.reshape(values.shape[0] * values.shape[1], values.shape[2])

    weights = flatten_chains(result.weights)
    sds = flatten_chains(result.sds)
    levels = tuple(map(flatten_chains, result.levels))
    return Draws(weights, sds[:, sds.shape[1] - len(levels) :], levels, np.arange(len(weights)))


def get_refit_options(model: FittedModel, cores: int | None) -> SamplerOptions:
    """Return the fit's seed, chains and warm-up, on the compiled sampler: a PyMC model would compile for each refit."""
    arguments = model.metadata.arguments
    tune = arguments.get("tune") if arguments.get("sampler", "langevin") == "langevin" else None
    chains = max(2, arguments.get("chains", SamplerOptions.chains))
    return SamplerOptions(arguments["seed"], chains=chains, cores=cores, tune=tune, progress=False)


def count_affordable_refits(model: FittedModel, row_count: int) -> int:
    """Return the number of refits that REFIT_BUDGET covers. It depends on sizes, never on timing."""
    spec = model.spec
    column_count = min(spec.column_starts[-1], row_count)
    step_cost = row_count * (column_count + 40 * len(spec.group_terms) + 10) + 200 * spec.level_count + 5000
    if spec.sd_names:
        step_cost += 4 * column_count**2
    statistics = model.idata["sample_stats"]
    step_count = float(statistics["n_steps"].mean()) + 2
    if is_tall(row_count, column_count) and "full_passes" in statistics and statistics["full_passes"].any():
        step_count = 0.2  # the Taylor surrogate skips most rows
    return int(REFIT_BUDGET / (2 * 4 * (REFIT_DRAW_COUNT + 150) * step_count * step_cost))


def refit(
    posterior: Posterior,
    weight_map: WeightMap | None,
    options: SamplerOptions,
    monitor: Callable[[Draws], Array],
    is_approximate: bool = False,
) -> tuple[Array, bool]:
    """Sample a changed posterior. Return `monitor`'s quantities (draws, quantities), and whether they converged.

    `monitor` receives reported weights, or sampled ones if there is no `weight_map`. With `is_approximate` the draws
    come from the Gaussian approximation at which the chains would start.
    """

    def monitor_result(result: SamplingResult) -> SamplingResult:
        if weight_map is not None:
            result = convert_result(result, posterior, weight_map)
        quantities = monitor(convert_to_draws(result))
        return SamplingResult(quantities.reshape(options.chains, -1, quantities.shape[1]), (), result.sds, {})

    outcomes = [True]

    def is_converged(result: SamplingResult) -> bool:
        quantities = result.weights[..., :: 1 + result.weights.shape[2] // 10]
        table = compute_diagnostics(quantities, list(map(str, range(quantities.shape[2]))))
        outcomes.append(table["ess_bulk"].min() >= MIN_REFIT_ESS and table["r_hat"].max() <= MAX_REFIT_RHAT)
        return outcomes[-1]

    draw_count = -(-4 * REFIT_DRAW_COUNT // options.chains)
    if is_approximate:
        result = monitor_result(CompiledSampler(posterior, options, is_approximate=True).sample(draw_count))
    else:
        max_draw_count = draw_count * MAX_REFIT_DRAW_COUNT // REFIT_DRAW_COUNT
        result = run_sampler(posterior, options, monitor_result, is_converged, draw_count, max_draw_count)
    return result.weights.reshape(-1, result.weights.shape[2]), bool(outcomes[-1])
