"""Step size and trajectory length, for a target whitened to about unit scale."""

import math
from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.compilation import jit_portable
from bayes_neuron.langevin.transition import IntegratorParameters

FRICTION = 0.3
TARGET_ACCEPT = 0.88
INITIAL_STEP_SIZE = 0.5
# The step size varies by this share from draw to draw, so that no orbit resonates.
JITTER = 0.15
MIN_STEP_SIZE = 1e-12
MAX_STEP_COUNT = 256
# Before the first preconditioner update, long trajectories would spend gradients in the wrong directions.
INITIAL_MAX_STEP_COUNT = 16
# A quarter period makes a Gaussian draw independent. A longer single step maps the tails onto themselves.
QUARTER_PERIOD = math.pi / 2
# Slightly more than a quarter period compensates for friction and rejections.
UNIT_LENGTH = 1.2 * QUARTER_PERIOD
MAX_LENGTH_FACTOR = 8.0


class Tuning(NamedTuple):
    step_size: float
    length: float
    max_step_count: int
    target_accept: float
    friction: float = FRICTION
    fixed_step_count: int = 0  # zero derives the count from the length
    is_textbook: bool = False  # the step size as given, with no jitter and no rotation


@jit_portable
def compute_integrator_parameters(tuning: Tuning, step_size: float, uniform: float) -> IntegratorParameters:
    """Cover the trajectory length in equal steps of at most `step_size`, with jitter."""
    if tuning.is_textbook:
        return IntegratorParameters(step_size, tuning.fixed_step_count, tuning.friction, False)
    step_count = tuning.fixed_step_count or math.ceil(min(tuning.length / step_size, tuning.max_step_count))
    jittered_size = min(tuning.length / step_count, step_size) * (1 + JITTER * (2 * uniform - 1))
    return IntegratorParameters(jittered_size, step_count, tuning.friction, True)


def count_steps(tuning: Tuning) -> int:
    return compute_integrator_parameters(tuning, tuning.step_size, 0.5).step_count


@jit_portable
def update_step_size(step_size: float, acceptance_rate: float, target_accept: float, iteration: int) -> float:
    """Apply one Robbins-Monro update to the log step size."""
    learning_rate = 2.0 / (iteration + 2) ** 0.75
    updated_size = step_size * math.exp(learning_rate * (acceptance_rate - target_accept))
    return min(max(updated_size, MIN_STEP_SIZE), QUARTER_PERIOD)


def compute_trajectory_length(whitened_sds: Array) -> float:
    """Return a length that crosses the widest direction."""
    return UNIT_LENGTH * min(max(float(whitened_sds.max()), 1.0), MAX_LENGTH_FACTOR)


def is_mixing_slowly(draws: Array, min_jump_ratio: float) -> bool:
    """Compare each coordinate's mean squared jump with its variance. Independent draws have a ratio of 2."""
    squared_jumps = (np.diff(draws, axis=1) ** 2).mean(axis=(0, 1))
    return bool((squared_jumps < min_jump_ratio * draws.var(axis=(0, 1))).any())


def compute_excess_sds(draws: Array) -> tuple[Array, Array]:
    """Return the sds of whitened draws along their principal axes, less sampling noise, and the axes as rows."""
    draw_count, dimension = draws.shape
    _, singular_values, axes = np.linalg.svd(draws - draws.mean(axis=0), full_matrices=False)
    marchenko_pastur_edge = (1 + math.sqrt(dimension / draw_count)) ** 2
    return np.sqrt(1 + np.maximum(singular_values**2 / draw_count - marchenko_pastur_edge, 0)), axes
