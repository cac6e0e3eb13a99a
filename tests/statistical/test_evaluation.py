"""Held-out scores against chance and against exact refits."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp

import bayes_neuron as bn
from bayes_neuron.analysis import held_out
from bayes_neuron.validation.sequential import run_sequential_test
from support import simulate_patients

# By case: the numbers of rows, inputs and events.
NOISE_SHAPES = {"small": (60, 1, 20), "tall": (2000, 5, 800), "wide": (40, 80, 20), "rare": (1000, 5, 10)}
NOISE_CASES = [*NOISE_SHAPES, "counted", "flexible"]


def evaluate_noise(case, rng):
    options = {"draws": 250, "cores": 1, "seed": int(rng.integers(2**31))}
    if case == "counted":
        table = pd.DataFrame({"x": rng.standard_normal(12), "z": rng.standard_normal(12), "n": 30})
        return bn.fit(table.assign(y=rng.binomial(30, 0.3, 12)), "y", trials="n", **options).evaluate()
    row_count, input_count, event_count = NOISE_SHAPES.get(case, (200, 4 if case == "flexible" else 10, 80))
    table = pd.DataFrame(rng.standard_normal((row_count, input_count))).add_prefix("x")
    table["y"] = rng.permutation(row_count) < event_count
    return bn.fit(table, "y", flexible=case == "flexible", **options).evaluate()


@pytest.mark.parametrize("case", NOISE_CASES)
def test_noise_has_no_predictive_skill(case, rng):
    def compute_p_values(size_factor):
        results = [evaluate_noise(case, rng) for _ in range(5 * size_factor)]
        aucs = [result.metrics["auc"] for result in results]
        gains = [result.baseline["log_loss"] - result.metrics["log_loss"] for result in results]
        return np.array([ttest_1samp(aucs, 0.5).pvalue, ttest_1samp(gains, 0, alternative="greater").pvalue])

    result = run_sequential_test(compute_p_values)
    assert result.passed, result.detail


@pytest.mark.parametrize("uses_refits", [False, True], ids=["importance sampling", "refits"])
def test_leave_one_out_matches_quadrature_without_each_row(uses_refits, monkeypatch, rng):
    if uses_refits:
        monkeypatch.setattr(held_out, "MIN_IMPORTANCE_DRAW_COUNT", np.inf)
    table = simulate_patients(12)[["age", "ill"]].assign(age=lambda table: (table.age - 50) / 10)
    design = np.column_stack([np.ones(12), table.age])
    labels = (table.ill == "yes").to_numpy()
    expected = [
        bn.quadrature(np.delete(design, row, 0), np.delete(labels, row)).predict(design[[row]])[0] for row in range(12)
    ]

    def compute_p_values(size_factor):
        seeds = rng.integers(2**31, size=6 * size_factor).tolist()
        fits = (bn.fit(table, "ill", raw=True, cores=1, seed=seed) for seed in seeds)
        return ttest_1samp([fit.evaluate().predictions["probability"] for fit in fits], np.array([expected])).pvalue

    result = run_sequential_test(compute_p_values)
    assert result.passed, result.detail


def test_auc_standard_error_matches_its_spread_on_noise(rng):
    def compute_p_values(size_factor):
        results = [evaluate_noise("several inputs", rng) for _ in range(60 * size_factor)]
        scores = [(result.metrics["auc"] - 0.5) / result.standard_errors["auc"] for result in results]
        return np.array([ttest_1samp(np.square(scores), 1).pvalue])

    result = run_sequential_test(compute_p_values)
    assert result.passed, result.detail
