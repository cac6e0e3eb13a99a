"""The compiled loop around the transition."""

import math
from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array, allocate_aligned
from bayes_neuron.common.compilation import jit_entry_point
from bayes_neuron.langevin.native_target import NativeTarget
from bayes_neuron.langevin.step_size import Tuning, compute_integrator_parameters, update_step_size
from bayes_neuron.langevin.transition import State, apply_transition, copy_vector, evaluate_state

NO_ADAPTATION = -1
NO_GRADIENTS = np.zeros((0, 0, 0))
STATISTICS_DTYPE = np.dtype(
    [
        ("lp", float),
        ("energy", float),
        ("acceptance_rate", float),
        ("step_size", float),
        ("n_steps", int),
        ("full_passes", int),
        ("diverging", bool),
        ("moved", bool),
    ],
    align=True,
)


def merge_statistics(records: Array) -> Array:
    """Return one record for each row of consecutive transitions."""
    merged = records[:, -1].copy()
    if records.shape[1] > 1:
        merged["acceptance_rate"] = records["acceptance_rate"].mean(axis=1)
        for name in ("n_steps", "full_passes", "diverging", "moved"):
            merged[name] = records[name].sum(axis=1)
    return merged


class LoopWorkspace(NamedTuple):
    state: State
    proposal: State
    noise: Array  # (steps, dimension)

    @classmethod
    def allocate(cls, dimension: int, max_step_count: int) -> "LoopWorkspace":
        return cls(State.allocate(dimension), State.allocate(dimension), allocate_aligned((max_step_count, dimension)))


@jit_entry_point
def advance_chains(
    target: NativeTarget,
    workspace: LoopWorkspace,
    rng: np.random.Generator,
    tuning: Tuning,
    first_iteration: int,
    positions: Array,
    draws: Array,
    gradients: Array,
    statistics: Array,
) -> float:
    """Advance a chain from each row of `positions`, in place. Return the geometric mean of the final step sizes.

    `draws`, `gradients` (unless it is empty) and `statistics` are outputs, indexed by chain and draw.
    `first_iteration` is the number of earlier step-size updates, or NO_ADAPTATION.
    """
    chain_count, draw_count, dimension = draws.shape
    state, proposal, noise = workspace
    mean_log_step_size = 0.0
    for chain in range(chain_count):
        step_size = tuning.step_size
        copy_vector(positions[chain], state.position)
        evaluate_state(target, state)
        for draw in range(draw_count):
            parameters = compute_integrator_parameters(tuning, step_size, rng.random())
            for step in range(parameters.step_count):
                for i in range(dimension):
                    noise[step, i] = rng.standard_normal()
            info = apply_transition(target, state, proposal, parameters, noise, rng.random())
            if first_iteration != NO_ADAPTATION:
                iteration = first_iteration + draw
                step_size = update_step_size(step_size, info.acceptance_rate, tuning.target_accept, iteration)
            copy_vector(state.position, draws[chain, draw])
            if len(gradients):
                copy_vector(state.gradient, gradients[chain, draw])
            record = statistics[chain, draw]
            record["lp"] = -state.energy[0]
            record["energy"] = info.hamiltonian
            record["acceptance_rate"] = info.acceptance_rate
            record["step_size"] = parameters.step_size
            record["n_steps"] = parameters.step_count
            record["full_passes"] = info.exact_evaluation_count
            record["diverging"] = info.is_divergent
            record["moved"] = info.is_accepted
        copy_vector(state.position, positions[chain])
        mean_log_step_size += math.log(step_size) / chain_count
    return math.exp(mean_log_step_size)
