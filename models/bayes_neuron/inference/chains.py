"""Chains of the compiled loop that share one target and one tuning, run on threads."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.inference.workers import WorkerPool
from bayes_neuron.langevin.loop import NO_ADAPTATION, NO_GRADIENTS, STATISTICS_DTYPE, LoopWorkspace, advance_chains
from bayes_neuron.langevin.step_size import Tuning, count_steps

# Costs are in multiplications. One call takes about 0.1 s, which bounds the delay after Ctrl-C.
MAX_COST_PER_CALL = 500_000_000
MIN_COST_PER_THREAD = 20_000_000
STEP_OVERHEAD_COST = 500
MAX_BUFFER_ELEMENTS = 4_000_000
# Each warm-up phase starts its step-size updates at this iteration, which damps the first ones.
INITIAL_ITERATION = 4
# Chains start this many sds wide, so that R-hat can detect chains that fail to meet.
INITIAL_SPREAD = 1.5

type DrawConsumer = Callable[[slice, slice, Array], None]


class Chains:
    def __init__(self, target: Any, tuning: Tuning, positions: Array, rngs: list[np.random.Generator]) -> None:
        self.target = target
        self.tuning = tuning
        self.positions = positions
        self.rngs = rngs
        self.pool = WorkerPool()

    def update_tuning(self, **changes: Any) -> None:
        self.tuning = self.tuning._replace(**changes)

    def collect_draws(self, draw_count: int, adapt: bool = False) -> tuple[Array, Array]:
        """Return whitened positions (chains, draws, dimension) and statistics (chains, draws)."""
        draws = np.empty((len(self.positions), draw_count, self.positions.shape[1]))

        def store_draws(chains: slice, draw_range: slice, positions: Array) -> None:
            draws[chains, draw_range] = positions

        return draws, self.run(draw_count, store_draws, adapt)

    def run(self, draw_count: int, consume_draws: DrawConsumer, adapt: bool = False) -> Array:
        """Advance every chain, passing its positions to `consume_draws` in chunks. Return the statistics."""
        chain_count, dimension = self.positions.shape
        statistics = np.empty((chain_count, draw_count), STATISTICS_DTYPE)
        tuning = self.tuning
        step_count = count_steps(tuning)
        step_cost, further_cost = self.target.estimate_costs()
        draw_cost = step_count * (step_cost + STEP_OVERHEAD_COST) + further_cost
        # Short runs share one call, whose overhead would dominate. This ignores the cores, so the draws repeat.
        batch_size = chain_count if chain_count * draw_cost * draw_count < MIN_COST_PER_THREAD else 1
        is_parallel = batch_size < chain_count and self.pool.worker_count > 1
        # Each call evaluates the energy once more, so it covers several draws even on a large table.
        chunk_size = max(8, min(MAX_COST_PER_CALL // draw_cost, MAX_BUFFER_ELEMENTS // dimension))

        def run_batch(first_chain: int) -> float:
            target = self.target.copy_for_thread() if is_parallel else self.target
            native_target = target.create_native_target()
            chains = slice(first_chain, first_chain + batch_size)
            workspace = LoopWorkspace.allocate(dimension, tuning.max_step_count if adapt else step_count)
            step_size = tuning.step_size
            for draws in iter_chunk_slices(draw_count, 1, chunk_size):
                shape = statistics[chains, draws].shape
                positions = np.empty((*shape, dimension))
                chunk_statistics = np.empty(shape, STATISTICS_DTYPE)
                step_size = advance_chains(
                    native_target,
                    workspace,
                    self.rngs[first_chain],
                    tuning._replace(step_size=step_size),
                    draws.start + INITIAL_ITERATION if adapt else NO_ADAPTATION,
                    self.positions[chains],
                    positions,
                    NO_GRADIENTS,
                    chunk_statistics,
                )
                statistics[chains, draws] = chunk_statistics
                consume_draws(chains, draws, positions)
                self.pool.report_progress(chunk_statistics.size)
            return step_size

        step_sizes = self.pool.map_indices(run_batch, chain_count // batch_size, is_parallel)
        if adapt:
            self.update_tuning(step_size=math.exp(sum(map(math.log, step_sizes)) / len(step_sizes)))
        return statistics
