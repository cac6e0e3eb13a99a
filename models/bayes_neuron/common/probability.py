"""The logistic function and equal-tailed intervals, without importing SciPy."""

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import validate_fraction

NORMAL_QUANTILE_975 = 1.959963984540054


def compute_sigmoid(log_odds: Array, out: Array | None = None) -> Array:
    with np.errstate(over="ignore"):
        odds_against = np.exp(np.negative(log_odds, out=out), out=out)
    return np.divide(1, np.add(1, odds_against, out=out), out=out)


def compute_logistic_variance(log_odds: Array) -> Array:
    """Return σ(a) σ(−a), the second derivative of one row's loss."""
    smaller_odds = np.exp(-np.abs(log_odds))
    return smaller_odds / (1 + smaller_odds) ** 2


def compute_tail_probabilities(level: float) -> tuple[float, float]:
    validate_fraction("level", level)
    return (1 - level) / 2, (1 + level) / 2


def compute_median_and_interval(draws: Array, level: float = 0.95) -> Array:
    """Return the median, lower bound and upper bound over the first axis."""
    return np.quantile(draws, [0.5, *compute_tail_probabilities(level)], axis=0)
