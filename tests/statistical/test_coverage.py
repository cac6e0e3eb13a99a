"""Frequentist coverage of the default 95% intervals, on tables simulated from known weights."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayes_neuron as bn
from support import assert_rate_at_least

RUN_COUNT = 25


def fit_quickly(table, target, rng, **options):
    return bn.fit(table, target, draws=250, cores=1, seed=int(rng.integers(2**31)), **options)


def covers_weight(fit, name, expected):
    lower, upper = np.quantile(fit.idata.posterior["w"].sel(weight=name), [0.025, 0.975])
    return lower < expected < upper


# By case: a function that draws the input, its weight, and the bias.
INPUT_CASES = {
    "log-normal": (lambda rng: 100 * rng.lognormal(0, 2.5, 1000), 1 / 300, -1),
    "mostly zero": (lambda rng: rng.lognormal(0, 1.5, 1000) * (rng.random(1000) < 0.1), 1, -1),
    "outliers": (lambda rng: rng.standard_normal(500) * np.where(rng.random(500) < 0.02, 100, 1), 1, 0),
    "steep effect": (lambda rng: rng.standard_normal(300), 4, 0),
    "rare exposure": (lambda rng: (np.arange(1000) < 20).astype(float), 2, -2),
}


def run_input_case(case, rng):
    draw_input, weight, bias = INPUT_CASES[case]
    x = draw_input(rng)
    z = rng.standard_normal(len(x))
    table = pd.DataFrame({"x": x, "z": z, "y": rng.binomial(1, expit(bias + weight * x + 0.5 * z))})
    return covers_weight(fit_quickly(table, "y", rng), "x", weight)


@pytest.mark.parametrize("case", INPUT_CASES)
def test_default_prior_covers_the_weight(case, rng):
    assert_rate_at_least([run_input_case(case, rng) for _ in range(RUN_COUNT)], 0.9)


MISSING_CASES = ["completely at random", "at random", "above a cutoff", "by own value", "categorical", "several inputs"]


def simulate_missing_confounder(case, row_count, rng):
    """Return a table where the weight of x is 0.5, and the confounder z is missing in about 40% of the rows."""
    z = rng.standard_normal(row_count)
    levels = np.digitize(z, [-0.5, 0.5])
    if case == "categorical":
        z = levels - 1.0
    x = 0.7 * z + 0.7 * rng.standard_normal(row_count)
    other = 0.5 * z + rng.standard_normal(row_count)
    labels = rng.binomial(1, expit(-0.5 + 0.5 * x + 1.5 * z + 0.5 * other))
    table = pd.DataFrame({"x": x, "z": z, "other": other, "y": labels})
    if case == "categorical":
        table["z"] = np.take(["low", "medium", "high"], levels)
    if case == "several inputs":
        table["other"] = table.other.mask(rng.random(row_count) < 0.3)
    rates = {"completely at random": 0.4, "above a cutoff": x > 0.25, "by own value": expit(z - 0.5)}
    return table.assign(z=table.z.mask(rng.random(row_count) < rates.get(case, expit(x - 0.5))))


@pytest.mark.parametrize("case", MISSING_CASES)
def test_interval_covers_the_weight_with_a_missing_confounder(case, rng):
    fits = (fit_quickly(simulate_missing_confounder(case, 1500, rng), "y", rng) for _ in range(RUN_COUNT))
    assert_rate_at_least([covers_weight(fit, "x", 0.5) for fit in fits], 0.92)
