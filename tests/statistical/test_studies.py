"""One large table of each study of the coverage benchmark, on which a wrong default is many standard errors off."""

import pytest

from benchmarks.coverage import estimate_by_maximum_likelihood
from benchmarks.studies import STUDIES

SCALE = 5
# An interval reaches 1.96 standard errors to each side, so these are five: chance passes them once in a million.
MAX_ERROR_IN_HALF_WIDTHS = 2.55


@pytest.mark.parametrize("name", STUDIES)
def test_default_fit_recovers_the_effect(name, rng):
    sample = STUDIES[name].simulate(rng, SCALE)
    fit = sample.fit(int(rng.integers(2**31)), draws=150)
    weight = fit.summary().loc["x", ["mean", "lower", "upper"]]
    effect = fit.estimate_effect("x", values=[0, 1]).iloc[0][["estimate", "lower", "upper"]]
    for (estimate, lower, upper), expected in ((weight, sample.log_odds_ratio), (effect, sample.risk_difference)):
        assert abs(estimate - expected) < MAX_ERROR_IN_HALF_WIDTHS * (upper - lower) / 2
    # Maximum likelihood is too narrow where it ignores clusters, and slow with a weight for each of 1,500 levels.
    if "trials" not in sample.options and not name.startswith(("Cluster trial", "300 levels", "Category of")):
        reference = estimate_by_maximum_likelihood(sample)[0]
        # The sd of 600 draws has a Monte Carlo error of about 4%.
        assert 3.92 * fit.summary().loc["x", "sd"] < 1.2 * (reference.upper - reference.lower)
