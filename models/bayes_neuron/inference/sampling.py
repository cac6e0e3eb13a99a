"""Running a sampler on a posterior, once or until the verdict passes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.limits import MAX_DRAW_ELEMENTS, count_draw_elements, validate_draw_count
from bayes_neuron.inference.options import DEFAULT_DRAW_COUNT, SamplerOptions, resolve_seed
from bayes_neuron.inference.result import Sampler, SamplingResult
from bayes_neuron.model.posterior import Posterior, create_posterior, validate_weight_names

MAX_DRAW_COUNT = 16_000
MONITORED_ROW_COUNT = 20


def create_sampler(posterior: Posterior, options: SamplerOptions) -> Sampler:
    # Each back end is imported on demand: PyMC takes a second that the compiled loop does not need.
    if options.sampler == "langevin":
        from bayes_neuron.inference.compiled_backend import CompiledSampler

        return CompiledSampler(posterior, options)
    from bayes_neuron.inference.pymc_backend import PyMCSampler

    return PyMCSampler(posterior, options)


def _add_monitored_rows(result: SamplingResult, posterior: Posterior) -> SamplingResult:
    """With more weights than rows, the prior's independent share of each weight would hide a slow chain."""
    design = posterior.data.design
    if len(design) >= design.shape[1]:
        return result
    rows = design[design.any(axis=1)]
    log_odds = result.weights @ rows[:: 1 + len(rows) // MONITORED_ROW_COUNT].T
    return replace(result, statistics=result.statistics | {"log_odds": log_odds})


def run_sampler(
    posterior: Posterior,
    options: SamplerOptions,
    transform: Callable[[SamplingResult], SamplingResult] = lambda result: result,
    is_converged: Callable[[SamplingResult], bool] = lambda result: True,
    initial_draw_count: int = DEFAULT_DRAW_COUNT,
    max_draw_count: int = MAX_DRAW_COUNT,
) -> SamplingResult:
    """Return transformed draws. Unless `options.draws` is set, the chains double in length until `is_converged`."""
    column_count = len(posterior.precisions)
    level_count = sum(group.level_count for group in posterior.data.groups)
    draw_count = options.draws or initial_draw_count
    validate_draw_count(options.chains, max(draw_count, options.tune or 0), column_count, level_count)
    sampler = create_sampler(posterior, options)
    result = transform(_add_monitored_rows(sampler.sample(draw_count), posterior))
    while not is_converged(result) and options.draws is None and options.chains > 1:
        element_count = count_draw_elements(options.chains, 2 * draw_count, column_count, level_count)
        if 2 * draw_count > max_draw_count or element_count > MAX_DRAW_ELEMENTS:
            break
        result = result.concatenate(transform(_add_monitored_rows(sampler.sample(draw_count), posterior)))
        draw_count *= 2
    return result


@lru_cache(maxsize=8)
def _build_templates(
    chain_count: int, draw_count: int, weight_names: tuple[Any, ...], statistic_names: tuple[str, ...]
) -> tuple[xr.Dataset, xr.Dataset]:
    """Building these datasets and their indexes takes as long as sampling a small table."""
    coordinates = {"chain": range(chain_count), "draw": range(draw_count)}
    weights = (("chain", "draw", "weight"), np.broadcast_to(0.0, (chain_count, draw_count, len(weight_names))))
    statistic = (("chain", "draw"), np.broadcast_to(0.0, (chain_count, draw_count)))
    return (
        xr.Dataset({"w": weights}, coordinates | {"weight": list(weight_names)}),
        xr.Dataset(dict.fromkeys(statistic_names, statistic), coordinates),
    )


def build_datatree(
    weights: Array, names: Sequence[Any], result: SamplingResult, options: SamplerOptions, **variables: xr.DataArray
) -> xr.DataTree:
    """Return the groups `posterior`, with `w` and `variables`, and `sample_stats`."""
    statistics = {name: values for name, values in result.statistics.items() if name != "log_odds"}
    posterior, sample_stats = _build_templates(*weights.shape[:2], tuple(names), tuple(statistics))
    posterior = posterior.copy(data={"w": weights})
    sample_stats = sample_stats.copy(data=statistics)
    if variables:
        posterior = posterior.assign(variables)
    posterior.attrs = {"sampler": options.sampler, "seed": options.seed, "sampling_time": result.seconds}
    if "log_odds" in result.statistics:
        sample_stats["log_odds"] = ("chain", "draw", "case"), result.statistics["log_odds"]
    tree = xr.DataTree()  # its constructor would copy the children again
    tree.children = {"posterior": xr.DataTree(posterior), "sample_stats": xr.DataTree(sample_stats)}
    return tree


def sample(
    X: ArrayLike,
    t: ArrayLike,
    alpha: ArrayLike = 1.0,
    sampler: str = "langevin",
    draws: int = DEFAULT_DRAW_COUNT,
    chains: int = 4,
    cores: int | None = None,
    seed: int | None = None,
    *,
    tune: int | None = None,
    counts: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    progress: bool = True,
) -> xr.DataTree:
    """Draw the weights `w` of the neuron, as an ArviZ DataTree.

    Parameters
    ----------
    X, t, alpha, counts, names
        As in `neuron_model`.
    sampler
        "langevin", "langevin-pymc", "nuts" or "nutpie".
    draws, tune
        The kept draws and the warm-up draws of each chain.
    chains, cores
        The number of chains, and of cores that run them. The draws do not depend on `cores`.
    seed
        By default a random one, which is kept in `idata.posterior.attrs`.
    progress
        Show a progress bar on long runs.

    Examples
    --------
    >>> idata = sample([[1, -1], [1, 0], [1, 2]], [0, 1, 1], seed=1)
    >>> idata.posterior["w"].shape
    (4, 1000, 2)
    """
    posterior = create_posterior(X, t, alpha, counts)
    weight_names = validate_weight_names(names, len(posterior.precisions))
    options = SamplerOptions(resolve_seed(seed), sampler, draws, chains, cores, tune, progress)
    result = run_sampler(posterior, options)
    return build_datatree(result.weights, weight_names, result, options)
