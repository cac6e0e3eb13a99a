"""Whether inputs differ irregularly between the values of an integer, as they do between coded clusters.

Omitted clusters bias an effect, or narrow its interval, only if the input clusters too. That needs no outcome.
"""

from enum import IntEnum

import numpy as np
from scipy.special import chdtri, fdtrc

from bayes_neuron.analysis.clustering import create_indicators
from bayes_neuron.common.arrays import Array

# An input clusters if the levels hold this share of its variance, with this significance.
MIN_CORRELATION = 0.05
MAX_P_VALUE = 1e-5
# Many neighbouring codes differ, where a quantity has a few steps at most. So the variance between the levels is taken
# from this quantile of the neighbours' differences, and must exceed chance by this many times 1/√levels.
NEIGHBOR_QUANTILE = 0.7
MIN_NEIGHBOR_EXCESS = 7.0
# The F test does not hold for a rare or heavy-tailed column.
MAX_KURTOSIS = 10.0
MAX_CONSTANT_VARIANCE = 1e-6


class InputPattern(IntEnum):
    UNRELATED = 0
    CLUSTERED = 1
    CONSTANT = 2  # within each level, as a treatment that is assigned by level is


class InputTester:
    def __init__(self, design: Array) -> None:
        deviations = design - design.mean(axis=0)
        squares = np.square(deviations)
        variances = squares.mean(axis=0)
        is_usable = (variances > 1e-20) & (np.vecdot(squares.T, squares.T) < MAX_KURTOSIS * len(design) * variances**2)
        self._columns = deviations[:, is_usable] / np.sqrt(variances[is_usable])
        self._squares = np.square(self._columns)

    def find_pattern(self, codes: Array, level_values: Array, is_named: bool) -> InputPattern:
        """Return the strongest pattern of any column, by analysis of variance. One column is the number itself."""
        levels, indicators = create_indicators(codes)
        sizes = indicators.sum(axis=1)
        within_count = sizes.sum() - len(levels)
        if len(levels) < 3 or within_count < len(levels) / 2:
            return InputPattern.UNRELATED
        means = indicators @ self._columns / sizes[:, None]
        within = np.maximum((codes >= 0) @ self._squares - sizes @ means**2, 0) / within_count + 1e-9
        # Under a cluster's name even one step counts: the first ten clinics may be the control arm.
        if is_named and (within < MAX_CONSTANT_VARIANCE).sum() > 1:
            return InputPattern.CONSTANT
        # The model has the number's slope, so only departures from a line count.
        line = np.vander(level_values[levels] - level_values[levels].mean(), 2)
        means -= line @ np.linalg.lstsq(line * np.sqrt(sizes)[:, None], means * np.sqrt(sizes)[:, None])[0]
        between = sizes @ means**2 / (len(levels) - 2)
        differences = np.diff(means, axis=0) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1])[:, None]
        excess = np.quantile(differences, NEIGHBOR_QUANTILE, axis=0) / chdtri(1, 1 - NEIGHBOR_QUANTILE) - within
        is_clustered = (
            (excess > MIN_CORRELATION * sizes.mean())
            & (excess > MIN_NEIGHBOR_EXCESS * within / np.sqrt(len(levels)))
            & (fdtrc(len(levels) - 2, within_count, between / within) < MAX_P_VALUE)
        )
        if (is_clustered & (within < MAX_CONSTANT_VARIANCE)).any():
            return InputPattern.CONSTANT
        return InputPattern.CLUSTERED if is_clustered.any() else InputPattern.UNRELATED
