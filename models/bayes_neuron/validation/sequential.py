"""Sequential tests that a correct sampler almost never fails (Gandy and Scott, arXiv 2001.06465)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.formatting import format_count

FALSE_ALARM_RATE = 5e-6
STAGE_COUNT = 3
RETEST_SIZE_FACTOR = 4
MIN_ESS = 100
# A Monte Carlo standard error is itself an estimate, from some tens of independent stretches of chain.
ERROR_DEGREES_OF_FREEDOM = 50


class CheckResult(NamedTuple):
    passed: bool
    detail: str
    ranks: dict[str, Array] | None = None


class LowEssError(Exception):
    """A chain that hardly mixes has so large an error that it would match anything."""


def run_sequential_test(compute_p_values: Callable[[int], Array]) -> CheckResult:
    """Call `compute_p_values(size_factor)` on new draws until the result is conclusive."""
    failure_threshold = FALSE_ALARM_RATE / STAGE_COUNT
    retest_threshold = failure_threshold ** (1 / STAGE_COUNT)
    for stage in range(STAGE_COUNT):
        try:
            p_values = np.nan_to_num(compute_p_values(RETEST_SIZE_FACTOR if stage else 1))
        except LowEssError as error:
            return CheckResult(False, str(error))
        adjusted = min(1.0, p_values.min() * p_values.size)
        detail = f"p = {adjusted:.2g} over {format_count(p_values.size, 'test')}" + (
            f", at stage {stage + 1}" if stage else ""
        )
        if adjusted <= failure_threshold:
            return CheckResult(False, detail)
        if adjusted > retest_threshold + failure_threshold:
            break
        failure_threshold /= retest_threshold
    return CheckResult(True, detail)


def compute_mean_p_values(draws: Array, expected: Array) -> Array:
    """Test whether draws (chains, draws, quantities) average to `expected`, by ArviZ's Monte Carlo standard error."""
    series = np.moveaxis(draws, -1, 0).astype(float)
    with np.errstate(all="ignore"):
        errors = array_stats.mcse(series)
        scores = (series.mean(axis=(1, 2)) - expected) / errors
        ess = series.var(axis=(1, 2)) / errors**2
    if ess.min() < MIN_ESS:
        raise LowEssError(f"only {ess.min():.0f} effective draws")
    return 2 * stats.t.sf(np.abs(scores), df=ERROR_DEGREES_OF_FREEDOM)


def compute_uniformity_p_values(values: Array) -> Array:
    """Test whether each column of independent draws is uniform. Folding it tests its spread too."""
    return stats.kstest(np.hstack([values, np.abs(2 * values - 1)]), "uniform", axis=0).pvalue


def check_tolerance(error: float, tolerance: float) -> CheckResult:
    return CheckResult(bool(error <= tolerance), f"largest error {error:.1e}, allowed {tolerance:.0e}")
