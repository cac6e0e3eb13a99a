import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_expit

import bayes_neuron as bn
from bayes_neuron.design.model_data import GroupIndex
from bayes_neuron.logistic.energy import EnergyFunction, build_row_blocks
from bayes_neuron.logistic.reductions import merge_equal_rows
from bayes_neuron.model.posterior import create_posterior
from support import simulate_arrays

TEN_POINTS = (*bn.ten_points(), 0.01)


@given(st.integers(0, 600), st.integers(1, 11), st.sampled_from([0.1, 3, 800]), st.booleans(), st.booleans())
def test_kernel_equals_the_formula(row_count, column_count, scale, has_counts, has_groups):
    rng = np.random.default_rng([row_count, column_count])
    X, t = simulate_arrays(row_count, column_count, rng)
    data = create_posterior(X, t, 1.0, rng.integers(0, 9, row_count) if has_counts else None).data
    offset = np.zeros(row_count)
    if has_groups:
        group = GroupIndex(rng.integers(5, size=row_count), rng.standard_normal(row_count), 5)
        offset = rng.standard_normal(row_count)
        data = data._replace(offset=offset, groups=(group,))
        X = np.hstack([X, np.eye(5)[group.levels] * group.multipliers[:, None]])
    precisions = rng.uniform(0.1, 2, X.shape[1])
    w = scale * rng.standard_normal(X.shape[1])
    energy, gradient = EnergyFunction(build_row_blocks(data), precisions).evaluate(w)
    expected = precisions @ w**2 / 2 - data.frequencies @ log_expit((2 * t - 1) * (X @ w + offset))
    assert energy == pytest.approx(expected, rel=1e-12, abs=1e-12)
    np.testing.assert_allclose(
        gradient, precisions * w + (data.frequencies * (expit(X @ w + offset) - t)) @ X, rtol=1e-9, atol=1e-10
    )


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_fast_math_propagates_nan_and_infinity(value):
    assert not np.isfinite(
        EnergyFunction.from_posterior(create_posterior(*TEN_POINTS)).evaluate(np.array([0, value, 0]))[0]
    )


def test_merging_equal_rows_keeps_the_energy(rng):
    posterior = create_posterior(rng.integers(3, size=(500, 2)), rng.integers(2, size=500), 1.0)
    merged = posterior._replace(data=merge_equal_rows(posterior.data))
    assert len(merged.data.labels) == 18
    energies = [EnergyFunction.from_posterior(item).evaluate(np.array([0.3, -1.0]))[0] for item in (posterior, merged)]
    assert energies[0] == pytest.approx(energies[1], rel=1e-13)


def test_quadrature_gives_the_known_answers():
    exact = bn.quadrature(*TEN_POINTS)
    assert exact.log_evidence == pytest.approx(-9.25884, abs=1e-5)
    assert exact.mean == pytest.approx([-14.979, 1.880, 1.010], abs=1e-3)
    assert exact.sd == pytest.approx([6.579, 0.921, 0.993], abs=1e-3)
    assert exact.predict([[1, 2, 9], [1, 9, 1]]) == pytest.approx([0.3735, 0.6911], abs=1e-4)


def test_laplace_finds_the_mode_and_moderates_the_output():
    gaussian = bn.laplace(*TEN_POINTS)
    X = TEN_POINTS[0]
    y = expit(X @ gaussian.mode)
    assert gaussian.mode == pytest.approx([-10.676, 1.228, 0.842], abs=1e-3)
    np.testing.assert_allclose(
        np.linalg.inv(gaussian.covariance), X.T * (y * (1 - y)) @ X + 0.01 * np.eye(3), rtol=1e-5
    )
    x = np.array([1, 9, 1])
    kappa = (1 + np.pi * (x @ gaussian.covariance @ x) / 8) ** -0.5
    assert gaussian.predict([x]) == pytest.approx(expit(kappa * x @ gaussian.mode))


def test_gradient_descent_reaches_the_mode_or_reports_the_cap():
    X, t = simulate_arrays(50, 3, np.random.default_rng(0))
    converged = bn.train(X, t, alpha=0.5, tolerance=1e-10)
    capped = bn.train(X, t, alpha=0.5, max_updates=3)
    assert (converged.stopped_by, capped.stopped_by, capped.updates) == ("tolerance", "cap", 3)
    assert converged.weights == pytest.approx(bn.laplace(X, t, 0.5).mode, abs=1e-6)
    assert (np.diff(capped.losses) < 0).all()


@given(st.integers(1, 300), st.floats(0.01, 0.999))
def test_prediction_is_the_mean_and_quantiles_over_draws(draw_count, level):
    rng = np.random.default_rng(draw_count)
    X = rng.standard_normal((60, 3))
    w = 3 * rng.standard_normal((draw_count, 3))
    p = expit(X @ w.T)
    expected = [p.mean(axis=1), *np.quantile(p, [(1 - level) / 2, (1 + level) / 2], axis=1)]
    np.testing.assert_allclose(bn.predictive(X, w, level), expected, rtol=1e-9)


def test_evidence_reports_failed_importance_sampling():
    X, t = simulate_arrays(150, 150, np.random.default_rng(0))
    assert not bn.evidence(X, t, 0.001, draws=2000, seed=0).ok


def test_best_alpha_is_the_peak_or_at_the_edge():
    X, t = simulate_arrays(300, 4, np.random.default_rng(0))
    best = bn.best_alpha(X, t)
    below, peak, above = (bn.laplace(X, t, best.alpha * factor).log_evidence for factor in (0.9, 1, 1.1))
    assert below < peak > above and not best.at_edge
    assert bn.best_alpha([[1], [1], [-1], [-1]], [0, 1, 0, 1]).at_edge


@pytest.mark.parametrize(
    ("X", "t", "alpha", "message"),
    [
        ([[1], [2]], [0, 0.9], 1, "0.9"),
        ([[1], [np.nan]], [0, 1], 1, r"X\[1, 0\]"),
        ([1, 2], [0, 1], 1, "shape"),
        ([[1], [2]], [0], 1, "one label"),
        ([[1], [2]], [0, 1], 0, "precision"),
        ([[1], [2]], [0, 1], [1, 2], "precision"),
        ([["a"], ["b"]], [0, 1], 1, "numbers"),
    ],
)
@pytest.mark.parametrize("function", ["neuron_model", "sample", "laplace"])
def test_invalid_arrays_are_refused(function, X, t, alpha, message):
    with pytest.raises(bn.InputError, match=message):
        getattr(bn, function)(X, t, alpha)
