import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bayes_neuron as bn
from support import simulate_clinics


def test_scikit_learn_estimator_checks_pass():
    results = check_estimator(bn.NeuronClassifier(), on_skip=None, on_fail=None)
    assert not {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert sum(result["status"] == "passed" for result in results) > 50


def test_cross_validation_is_reproducible_in_a_pipeline(table):
    model = make_pipeline(StandardScaler(), bn.NeuronClassifier(random_state=0))
    arguments = {"X": table[["age", "dose"]], "y": table.ill, "cv": 2, "method": "predict_proba"}
    assert np.array_equal(cross_val_predict(model, **arguments), cross_val_predict(model, **arguments))


def test_unpickled_estimator_agrees_with_fit(table, fit):
    X = table.drop(columns="ill")
    model = pickle.loads(pickle.dumps(bn.NeuronClassifier(random_state=0).fit(X, table.ill)))
    expected = fit.predict(X)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expected.probability, atol=0.02)
    np.testing.assert_allclose(model.predict_interval(X), expected[["lower", "upper"]], atol=0.05)
    np.testing.assert_allclose(model.coef_[0, :2], fit.summary().loc[["age", "dose"], "mean"], rtol=0.05)


def test_missing_values_and_unseen_levels_get_a_probability():
    table = simulate_clinics()
    X = table.drop(columns="ill")
    model = bn.NeuronClassifier(random_state=0).fit(X, table.ill)
    probabilities = model.predict_proba(X.assign(city="Lima", clinic="new"))
    assert ((probabilities > 0) & (probabilities < 1)).all()


def test_coefficient_of_a_binary_feature_is_its_slope(rng):
    X = pd.DataFrame({"flag": rng.integers(0, 2, 600), "code": rng.choice([1, 5], 600), "x": rng.normal(size=600)})
    y = rng.logistic(size=600) < 2 * X.flag - 0.5 * X.code + X.x
    model = bn.NeuronClassifier(random_state=0).fit(X, y)
    log_odds = np.diff(model.predict_log_proba(X)).ravel()
    np.testing.assert_allclose(X @ model.coef_[0] + model.intercept_, log_odds, atol=0.25)


def test_flexible_estimator_fits_a_curve():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (300, 2))
    y = rng.logistic(size=300) < 2 * X[:, 0] ** 2 - 2
    model = bn.NeuronClassifier(flexible=True, random_state=0).fit(X, y)
    assert "s(x0)" in model.fit_.formula
    assert model.predict([[-1.8, 0], [0, 0], [1.8, 0]]).tolist() == [True, False, True]


def test_unconverged_fit_warns(table):
    with pytest.warns(ConvergenceWarning, match="Do not trust"):
        model = bn.NeuronClassifier(draws=30, random_state=0).fit(table[["age"]], table.ill)
    assert not model.verdict_.ok
