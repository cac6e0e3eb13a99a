"""False alarms of the trust checks, and the intervals of flexible models, on simulated truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import ttest_1samp

import bayes_neuron as bn
from bayes_neuron.analysis.trust import Status
from bayes_neuron.validation.sequential import run_sequential_test
from support import assert_rate_at_least, simulate_patients


def list_failed_topics(table, rng):
    fit = bn.fit(table, "ill", cores=1, seed=int(rng.integers(2**31)))
    return [check.topic for check in fit.report_data.trust_checks if check.status is Status.FAILED]


def simulate_independent_patients(rng):
    """Return a table that follows the linear model, with a discrete input that marks no clusters."""
    return simulate_patients(500, rng).assign(score=rng.integers(15, size=500))


def test_trust_checks_rarely_fail_on_data_from_the_model(rng):
    assert_rate_at_least([not list_failed_topics(simulate_independent_patients(rng), rng) for _ in range(20)], 0.95)


def test_fit_check_detects_a_missing_interaction(rng):
    table = pd.DataFrame(rng.standard_normal((1000, 2)), columns=["x", "z"])
    table["ill"] = rng.binomial(1, expit(table.x + table.x * table.z))
    assert "Fit" in list_failed_topics(table, rng)


def test_overdispersed_trials_fail_the_independence_check_until_rows_are_groups(rng):
    rates = expit(rng.normal(-2.7, 0.3, 28))
    table = pd.DataFrame({"arm": list("AB") * 14, "sales": rng.binomial(2000, rates), "visits": 2000, "day": range(28)})
    options = {"target": "sales", "trials": "visits", "inputs": ["arm"], "seed": int(rng.integers(2**31))}
    pooled = bn.fit(table, groups=[], **options)
    assert '"sales ~ arm + (1 | row())"' in pooled.report_data.trust_checks[4].text
    log_odds = logit(table.sales / table.visits)
    expected_error = np.sqrt(log_odds.groupby(table.arm).var().sum() / 14)
    for fit in (bn.fit(table, **options), bn.fit(table, groups=["day"], **options)):
        assert fit.summary().loc["arm: B vs A", "sd"] == pytest.approx(expected_error, rel=0.25)
        assert not fit.report_data.failed_checks


def test_curve_over_few_values_is_cured_by_a_category():
    table = pd.DataFrame({"variant": [1, 2, 3], "sales": [120, 190, 120], "visits": 2000})
    assert '"sales ~ C(variant)"' in bn.fit(table, "sales", trials="visits", seed=1).report_data.trust_checks[3].text


def compute_flexible_coverage(row_count, rng):
    """Return the share of new rows whose 95% interval contains the true probability."""
    table = pd.DataFrame(rng.standard_normal((row_count + 200, 5)), columns=list("abcde"))
    probabilities = expit(np.sin(2 * table.a) + 0.5 * (table.b**2 - 1) + 0.7 * table.c + 0.7 * table.c * table.d)
    table["y"] = rng.binomial(1, probabilities)
    fit = bn.fit(table[:row_count], "y", flexible=True, draws=250, cores=1, seed=int(rng.integers(2**31)))
    predictions = fit.predict(table[row_count:].drop(columns="y"))
    return probabilities[row_count:].between(predictions.lower, predictions.upper).mean()


def test_flexible_intervals_cover_the_true_probabilities(rng):
    def compute_p_values(size_factor):
        coverages = [[compute_flexible_coverage(1000, rng)] for _ in range(5 * size_factor)]
        return ttest_1samp(coverages, 0.9, alternative="less").pvalue

    result = run_sequential_test(compute_p_values)
    assert result.passed, result.detail
