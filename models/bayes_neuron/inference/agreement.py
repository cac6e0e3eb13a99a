"""Whether several runs describe one posterior, within their Monte Carlo error."""

from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.model.posterior import convert_to_floats

FALSE_ALARM_RATE = 1e-3
_STATISTICS = ("mean", "sd")


@dataclass(frozen=True)
class Agreement:
    """The largest gap between two runs in Monte Carlo standard errors, and the limit that sampling error explains."""

    gap: float
    limit: float
    runs: tuple[int, int]
    statistic: str
    weight: int

    @property
    def ok(self) -> bool:
        return self.gap <= self.limit


def _estimate_moments(draws: Array) -> tuple[Array, Array]:
    from arviz_stats.base import array_stats

    values = np.moveaxis(draws, -1, 0)
    errors = [array_stats.mcse(values, method=method) for method in _STATISTICS]
    return np.array([values.mean(axis=(1, 2)), values.std(axis=(1, 2))]), np.array(errors)


def agreement(*runs: ArrayLike) -> Agreement:
    """Compare the mean and sd of every weight between runs. Correct samplers disagree about once in 1,000.

    Parameters
    ----------
    *runs
        Two or more arrays (chains, draws, weights).
    """
    arrays = [convert_to_floats("Each run", run) for run in runs]
    if len(runs) < 2 or any(run.ndim != 3 or run.shape[2:] != arrays[0].shape[2:] for run in arrays):
        raise InputError("agreement needs two or more runs, each (chains, draws, weights) with the same weights.")
    pairs = list(combinations(range(len(runs)), 2))
    with np.errstate(all="ignore"):
        estimates, errors = zip(*map(_estimate_moments, arrays), strict=True)
        gaps = np.array([np.abs(estimates[a] - estimates[b]) / np.hypot(errors[a], errors[b]) for a, b in pairs])
    gaps[np.isnan(gaps)] = np.inf
    pair, statistic, weight = np.unravel_index(gaps.argmax(), gaps.shape)
    limit = NormalDist().inv_cdf(1 - FALSE_ALARM_RATE / (2 * gaps.size))
    return Agreement(float(gaps.max()), limit, pairs[pair], _STATISTICS[statistic], int(weight))
