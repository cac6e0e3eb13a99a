"""The default prior's rule, and informative priors on single weights."""

import math
from dataclasses import dataclass

from bayes_neuron.common.errors import InputError, validate_finite, validate_positive
from bayes_neuron.common.probability import NORMAL_QUANTILE_975

BIAS_PRECISION = 0.01
# The default α is that of a prior sd of 2.5, and grows with the inputs so that their sum keeps an sd of 5.
MIN_DEFAULT_ALPHA = 0.16
MAX_TOTAL_PRIOR_VARIANCE = 25


def compute_default_alpha(input_count: float) -> float:
    return max(MIN_DEFAULT_ALPHA, input_count / MAX_TOTAL_PRIOR_VARIANCE)


@dataclass(frozen=True)
class NormalPrior:
    """A Normal prior on one weight.

    Parameters
    ----------
    mean, sd
        In log odds for one unit of the input, or for one level against the reference.
    """

    mean: float
    sd: float

    def __post_init__(self) -> None:
        validate_finite("mean", self.mean)
        validate_positive("sd", self.sd)


@dataclass(frozen=True)
class OddsRatioPrior:
    """A log-normal prior on one odds ratio.

    Parameters
    ----------
    lower, upper
        The prior's central 95% interval, for one unit of the input or for one level against the reference.
    """

    lower: float
    upper: float

    def __post_init__(self) -> None:
        validate_positive("lower", self.lower)
        validate_positive("upper", self.upper)
        if self.lower >= self.upper:
            raise InputError(
                f"An odds ratio's lower bound ({self.lower}) must be below its upper bound ({self.upper})."
            )

    @property
    def mean(self) -> float:
        return math.log(self.lower * self.upper) / 2

    @property
    def sd(self) -> float:
        return math.log(self.upper / self.lower) / (2 * NORMAL_QUANTILE_975)


type Prior = NormalPrior | OddsRatioPrior
