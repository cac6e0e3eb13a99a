"""The `langevin` sampler: the compiled loop on a reduced posterior."""

import time
from typing import TYPE_CHECKING

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.inference.fixed_prior import FixedPriorChains
from bayes_neuron.inference.options import SamplerOptions
from bayes_neuron.inference.result import SamplingResult
from bayes_neuron.inference.workers import create_worker_pool
from bayes_neuron.logistic.reductions import RowSpace, merge_equal_rows
from bayes_neuron.model.posterior import Posterior

if TYPE_CHECKING:
    from bayes_neuron.inference.learned_prior import LearnedPriorChains

# The chains pool their warm-up, so fewer than this many each need a longer one.
REFERENCE_CHAIN_COUNT = 4
# Level draws beyond this many elements are stored in single precision.
MAX_DOUBLE_PRECISION_ELEMENTS = 2_000_000
MIN_PARALLEL_ELEMENTS = 500_000


def create_chains(posterior: Posterior, rngs: list[np.random.Generator]) -> "FixedPriorChains | LearnedPriorChains":
    if not posterior.sd_count:
        return FixedPriorChains(posterior, rngs)
    from bayes_neuron.inference.learned_prior import LearnedPriorChains

    return LearnedPriorChains(posterior, rngs)


class CompiledSampler:
    """With `is_approximate`, draws come from the Gaussian approximation at which the chains would start."""

    def __init__(self, posterior: Posterior, options: SamplerOptions, is_approximate: bool = False) -> None:
        self._posterior = posterior
        self._options = options
        self._is_approximate = is_approximate
        self._rngs = [np.random.Generator(np.random.SFC64([options.seed, chain])) for chain in range(options.chains)]
        self._chains: FixedPriorChains | LearnedPriorChains | None = None

    def _initialize_chains(self) -> "FixedPriorChains | LearnedPriorChains":
        self._row_space = RowSpace.from_posterior(self._posterior._replace(data=merge_equal_rows(self._posterior.data)))
        return create_chains(self._row_space.posterior, self._rngs)

    def sample(self, draw_count: int) -> SamplingResult:
        start_time = time.perf_counter()
        options = self._options
        tune = options.tune
        if tune is None:
            tune = FixedPriorChains.default_tune
        total_draws = options.chains * (draw_count + (tune if self._chains is None else 0))
        with create_worker_pool(options.worker_count, total_draws, options.progress) as pool:
            is_first_call = self._chains is None
            chains = self._chains = self._chains or self._initialize_chains()
            chains.pool = pool
            if is_first_call and not self._is_approximate:
                if options.tune is None:
                    tune = chains.default_tune * max(1, REFERENCE_CHAIN_COUNT // options.chains)
                chains.warm_up(tune)
            weights, levels, sds, statistics = self._draw_reduced_weights(chains, draw_count)
            row_space = self._row_space
            null_energies = np.zeros(1)
            if row_space.axes is not None:
                reduced = weights
                weights = np.empty((options.chains, draw_count, len(self._posterior.precisions)))
                null_energies = np.array(
                    pool.map_indices(
                        lambda i: row_space.expand_draws(reduced[i], sds[i], self._rngs[i], weights[i]),
                        options.chains,
                        weights.size > MIN_PARALLEL_ELEMENTS,
                    )
                )
        if statistics and not self._posterior.sd_count:
            self._complete_energies(statistics, null_energies)
        return SamplingResult(weights, levels, sds, statistics, time.perf_counter() - start_time)

    def _draw_reduced_weights(
        self, chains: "FixedPriorChains | LearnedPriorChains", draw_count: int
    ) -> tuple[Array, tuple[Array, ...], Array, dict[str, Array]]:
        posterior = self._row_space.posterior
        shape = (self._options.chains, draw_count)
        starts = posterior.data.group_starts
        is_large = np.prod(shape) * (starts[-1] - starts[0]) > MAX_DOUBLE_PRECISION_ELEMENTS
        weights = np.empty((*shape, starts[0]))
        levels = tuple(np.empty((*shape, size), np.float32 if is_large else float) for size in np.diff(starts))
        sds = np.empty((*shape, posterior.sd_count))

        def store_draws(chain_range: slice, draw_range: slice, positions: Array) -> None:
            all_weights, sds[chain_range, draw_range] = chains.map_to_weights(positions)
            for output, part in zip((weights, *levels), np.split(all_weights, starts[:-1], axis=-1), strict=True):
                output[chain_range, draw_range] = part

        if self._is_approximate:
            for chain, rng in enumerate(self._rngs):
                positions = rng.standard_normal((1, draw_count, chains.positions.shape[1]))
                store_draws(slice(chain, chain + 1), slice(None), positions)
            return weights, levels, sds, {}
        records = chains.run(draw_count, store_draws)
        return weights, levels, sds, {name: records[name].copy() for name in records.dtype.names or ()}

    def _complete_energies(self, statistics: dict[str, Array], null_energies: Array) -> None:
        """Add the prior's constant and the null space, so that `lp` is the log density that PyMC reports."""
        correction = 0.5 * np.log(self._posterior.precisions / (2 * np.pi)).sum() - null_energies
        statistics["lp"] += correction
        statistics["energy"] -= correction
        if null_dimension := self._row_space.null_space_dimension:
            # Add the null-space kinetic energy so that `energy` and BFMI cover all parameters.
            draw_count = statistics["energy"].shape[1]
            statistics["energy"] += np.array([rng.chisquare(null_dimension, draw_count) / 2 for rng in self._rngs])
