"""Probabilities averaged over draws, with equal-tailed intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayes_neuron.analysis.linear_predictor import iter_linear_predictor, multiply_in_blocks
from bayes_neuron.analysis.moment_approximation import MomentApproximation
from bayes_neuron.common.arrays import Array, find_unique_rows, iter_chunk_slices
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.probability import compute_sigmoid, compute_tail_probabilities
from bayes_neuron.model.fitted import Draws
from bayes_neuron.model.posterior import convert_to_floats
from bayes_neuron.model.spec import ModelSpec

# Up to this many distinct rows, every draw is used for every row.
MAX_EXACT_ROW_COUNT = 20_000
PROBE_ROW_COUNT = 400


class Predictive(NamedTuple):
    probability: Array
    lower: Array
    upper: Array


def _compute_interval(values: Array, level: float) -> list[Array]:
    """Return each row's interval by np.quantile's rule. Partitioning in place is five times faster."""
    bounds = []
    size = values.shape[1]
    for tail in compute_tail_probabilities(level):
        rank, fraction = divmod(tail * (size - 1), 1)
        upper_rank = min(int(rank) + 1, size - 1)
        values.partition(upper_rank)
        below = values[:, : max(upper_rank, 1)].max(axis=1)
        bounds.append(below + fraction * (values[:, upper_rank] - below))
    return bounds


def summarize_log_odds(log_odds: Array, level: float | None) -> Array:
    """Return the mean probability and its bounds (3, rows) from log odds (rows, draws), which are overwritten."""
    probabilities = compute_sigmoid(log_odds, out=log_odds)
    result = np.full((3, len(probabilities)), np.nan)
    result[0] = probabilities.mean(axis=1)
    if level is not None:
        result[1:] = _compute_interval(probabilities, level)
    return result


def _predict_exactly(spec: ModelSpec, draws: Draws, values: Array, level: float | None) -> Array:
    result = np.empty((3, len(values)))
    for rows, log_odds in iter_linear_predictor(spec, draws, values):
        result[:, rows] = summarize_log_odds(log_odds, level)
    return result


def _predict_distinct(spec: ModelSpec, draws: Draws, values: Array, level: float | None) -> Array:
    if len(values) <= MAX_EXACT_ROW_COUNT or not MomentApproximation.is_applicable(spec, draws, level):
        return _predict_exactly(spec, draws, values, level)
    approximation = MomentApproximation(spec, draws, level or 0.95)
    result, is_reliable = approximation.predict(values)
    probe = np.flatnonzero(is_reliable)
    probe = probe[:: 1 + len(probe) // PROBE_ROW_COUNT]
    if not approximation.is_within_monte_carlo_error(
        result[:, probe], _predict_exactly(spec, draws, values[probe], level or 0.95)
    ):
        is_reliable[:] = False
    result[:, ~is_reliable] = _predict_exactly(spec, draws, values[~is_reliable], level)
    if level is None:
        result[1:] = np.nan
    return result


def predict_values(spec: ModelSpec, draws: Draws, values: Array, level: float | None = 0.95) -> Predictive:
    """Return the predictive distribution for rows of variable values."""
    # Tables of categories and integers repeat most of their rows.
    probe = values[:2000]
    if len(probe) > 16 and len(find_unique_rows(probe)[0]) < 0.99 * len(probe):
        first_indices, inverse = find_unique_rows(values)
        return Predictive(*_predict_distinct(spec, draws, values[first_indices], level)[:, inverse])
    return Predictive(*_predict_distinct(spec, draws, values, level))


def predictive(X: ArrayLike, draws: ArrayLike, level: float | None = 0.95) -> Predictive:
    """Return the posterior-predictive `probability` of each row, with its `lower` and `upper` bounds.

    Parameters
    ----------
    X
        The inputs (rows, weights).
    draws
        The weights (..., weights).
    level
        The interval's probability. None skips the interval.
    """
    inputs = convert_to_floats("X", X)
    weights = np.atleast_2d(convert_to_floats("draws", draws))
    if inputs.ndim != 2 or inputs.shape[1] != weights.shape[-1]:
        raise InputError(f"X must have the shape (rows, {weights.shape[-1]}) to match the draws, not {inputs.shape}.")
    weights = weights.reshape(-1, weights.shape[-1])
    result = np.empty((3, len(inputs)))
    for rows in iter_chunk_slices(len(inputs), 1, 96):
        result[:, rows] = summarize_log_odds(multiply_in_blocks(inputs[rows], weights), level)
    return Predictive(*result)
