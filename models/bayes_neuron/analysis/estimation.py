"""From a specification and training rows to draws: for the fit itself, and for every refit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayes_neuron.analysis.subsampling import sample_by_label
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.limits import validate_design_size
from bayes_neuron.design.design import Moderation
from bayes_neuron.design.observations import Observations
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

MAX_PILOT_ROW_COUNT = 20_000
PILOT_PASS_COUNT = 2
# Completions of incomplete rows have about this many cells in all, within the range of counts.
MAX_COMPLETION_CELLS = 30_000_000
COMPLETION_COUNTS = (64, 32, 16, 8)
# A refit only places an interval or a held-out probability, so it needs fewer draws than the fit.
REFIT_DRAW_COUNT = 250
MAX_REFIT_DRAW_COUNT = 1000
MIN_REFIT_ESS = 100
MAX_REFIT_RHAT = 1.05
# About ten seconds of sampling, in multiplications.
REFIT_BUDGET = 100_000_000_000


def build_posterior(spec: ModelSpec, training: TrainingData) -> tuple[Posterior, WeightMap]:
    validate_design_size(len(training.observations.labels), spec.column_starts[-1])
    weight_map = build_weight_map(spec)
    return weight_map.create_posterior(training.build_model_data(spec)), weight_map


def find_posterior_center(posterior: Posterior) -> Array:
    """Return the design columns' weights at the mode, given typical values of any learned sds."""
    row_space = RowSpace.from_posterior(posterior)
    chains = create_chains(row_space.posterior, [np.random.default_rng(0)])
    weights = chains.map_to_weights(0 * chains.positions)[0][0]
    return row_space.expand_mode(weights[: len(row_space.posterior.precisions)])


def estimate_moderation(spec: ModelSpec, observations: Observations) -> Moderation:
    """Return how incomplete rows enter the likelihood, from pilot fits of the mode."""
    incomplete_count = np.isnan(observations.values).any(axis=1).sum()
    cell_count = incomplete_count * spec.column_starts[-1]
    count = next(
        (count for count in COMPLETION_COUNTS if count * cell_count <= MAX_COMPLETION_CELLS), COMPLETION_COUNTS[-1]
    )
    moderation = Moderation(count)
    if not incomplete_count:
        return moderation
    if len(observations.labels) > MAX_PILOT_ROW_COUNT:
        order = np.random.default_rng(0).random(len(observations.labels))
        rows, counts = sample_by_label(observations.labels, observations.frequencies, order, MAX_PILOT_ROW_COUNT)
        observations = observations.select_rows(rows)._replace(counts=counts)
    weight_map = build_weight_map(spec)
    for _ in range(PILOT_PASS_COUNT):
        posterior = weight_map.create_posterior(spec.build_model_data(observations, moderation))
        moderation = Moderation(count, weight_map.convert_weights(find_posterior_center(posterior)))
    return moderation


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

    def convert_result(result: SamplingResult) -> SamplingResult:
        if weight_map is not None:
            result = replace(result, weights=weight_map.convert_weights(result.weights, in_place=True))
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
        result = convert_result(CompiledSampler(posterior, options, is_approximate=True).sample(draw_count))
    else:
        max_draw_count = draw_count * MAX_REFIT_DRAW_COUNT // REFIT_DRAW_COUNT
        result = run_sampler(posterior, options, convert_result, is_converged, draw_count, max_draw_count)
    return result.weights.reshape(-1, result.weights.shape[2]), bool(outcomes[-1])
