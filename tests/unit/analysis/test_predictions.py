import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import bayes_neuron as bn
from bayes_neuron.analysis import predictive
from support import simulate_clinics, simulate_patients


def test_summary_comes_from_the_draws(fit):
    summary = fit.summary()
    age = fit.idata.posterior["w"].sel(weight="age").to_numpy()
    assert fit.verdict.ok and "ill = yes" in str(summary) and "ill = yes" in fit._repr_html_()
    assert summary.loc["age", ["odds_lower", "odds_upper"]].tolist() == pytest.approx(
        np.exp(np.quantile(age, [0.025, 0.975]))
    )
    assert summary.loc["age", "p_positive"] == (age > 0).mean()


def test_prediction_equals_the_reported_weights_on_the_users_columns(table):
    fit = bn.fit(table, formula="ill ~ log(dose) * smoker + offset(age / 50)", draws=100, seed=1)
    is_smoker = table.smoker == "yes"
    X = np.column_stack([np.ones(200), np.log(table.dose), is_smoker, np.log(table.dose) * is_smoker])
    expected = expit(fit.idata.posterior["w"].to_numpy() @ X.T + table.age.to_numpy() / 50)
    np.testing.assert_allclose(fit.predict_draws(table), expected)
    np.testing.assert_allclose(fit.predict(table).probability, expected.mean(axis=(0, 1)))


def test_unusable_rows_get_a_note_and_the_others_are_scored(fit):
    new = pd.DataFrame(
        {
            "City": ["Oslo", "Lima", "oslo ", "Oslo", "Oslo", "Oslo"],
            "smoker": "yes",
            "dose": 2,
            "age": [50, 50, None, "old", 500, "50%"],
        },
        index=list("abcdae"),
    )
    result = fit.predict(new)
    assert list(result.columns) == ["probability", "lower", "upper", "predicted", "note"] and result.index.equals(
        new.index
    )
    assert (
        result.probability.isna().tolist()
        == result.predicted.isna().tolist()
        == [False, True, False, True, False, True]
    )
    for note, expected in zip(
        result.note, ["", "'Lima'", "age is missing", "'old'", "far outside", "other units"], strict=True
    ):
        assert expected in note and bool(note) == bool(expected)
    assert list(fit.predict(new, level=None).columns) == ["probability", "predicted", "note"]


def test_no_row_depends_on_the_others(fit, full_fit):
    for model, new in ((fit, simulate_patients(130, seed=1)), (full_fit, simulate_clinics()[:130])):
        together = model.predict(new)
        for rows in ([0], [129, 5], list(range(50, 130))):
            pd.testing.assert_frame_equal(
                model.predict(new.loc[rows]), together.loc[rows], check_exact=model is fit, rtol=1e-12
            )
        assert model.predict(new[:0]).empty


def test_missing_column_is_an_error(fit, table):
    with pytest.raises(bn.InputError, match="'dose'"):
        fit.predict(table.drop(columns="dose"))


def test_new_level_averages_over_the_group_distribution(full_fit):
    row = simulate_clinics()[:1].assign(age=full_fit.model.spec.group_terms[1].factors[0].center)
    known, new = (
        logit(full_fit.predict_draws(table)).to_numpy().ravel() for table in (row, row.assign(clinic="elsewhere"))
    )
    posterior = full_fit.idata.posterior
    scores = (new - known + posterior["u_clinic"].sel(u_clinic_level=row.clinic[0]).to_numpy().ravel()) / posterior[
        "sd"
    ].sel(term="clinic").to_numpy().ravel()
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=1e-3)
    assert "new level" in full_fit.predict(row.assign(clinic="elsewhere")).note[0]


def test_contributions_sum_to_the_mean_log_odds(full_fit):
    table = simulate_clinics()
    total = full_fit.predict(table, contributions=True).filter(like="log odds: ").sum(axis=1)
    expected = logit(full_fit.predict_draws(table)).mean(("chain", "draw")).to_numpy()
    is_complete = table.notna().all(axis=1)
    np.testing.assert_allclose(total[is_complete], expected[is_complete], atol=1e-8)
    # An incomplete row pairs each draw with one completion, which adds Monte Carlo error.
    has_age = table.age.notna()
    np.testing.assert_allclose(total[has_age], expected[has_age], atol=0.03)


def test_long_table_is_approximated_within_monte_carlo_error(monkeypatch):
    fit = bn.fit(simulate_patients(1000), "ill", seed=1)
    new = simulate_patients(2000, seed=1)
    exact = logit(fit.predict(new).iloc[:, :3])
    monkeypatch.setattr(predictive, "MAX_EXACT_ROW_COUNT", 100)
    errors = (logit(fit.predict(new).iloc[:, :3]) - exact).div((exact.upper - exact.lower) / 3.92, axis=0)
    # For 4,000 independent draws, the standard errors of a mean and of a 2.5% quantile are 0.016 and 0.042 sds.
    assert np.sqrt((errors**2).mean()).lt([0.016, 0.042, 0.042]).all()
    assert errors.abs().max(axis=None) > 0


@pytest.mark.parametrize(("name", "values"), [("age", [40, 60]), ("dose", [1, 4]), ("city", ["Porto", "Oslo"])])
def test_effect_equals_the_average_of_predictions(full_fit, name, values):
    table = simulate_clinics().dropna()[:60]
    options = {"table": table, "new_groups": False}
    first, second = (full_fit.predict_draws(table.assign(**{name: value})).mean("row").to_numpy() for value in values)
    difference = full_fit.estimate_effect(name, values, **options).iloc[0]
    expected = [(second - first).mean(), *np.quantile(second - first, [0.025, 0.975]), (second > first).mean()]
    assert difference[["estimate", "lower", "upper", "p_positive"]].tolist() == pytest.approx(expected)
    assert full_fit.estimate_effect(name, values, scale="ratio", **options).estimate.iloc[0] == pytest.approx(
        np.median(second / first)
    )
    odds_ratio = np.exp(np.median(logit(second) - logit(first)))
    assert full_fit.estimate_effect(name, values, scale="odds_ratio", **options).estimate.iloc[0] == pytest.approx(
        odds_ratio
    )


def test_effect_by_subgroup_and_probability_of_being_best(table):
    fit = bn.fit(table, formula="ill ~ city * smoker + s(age)", draws=200, seed=1)
    effect = fit.estimate_effect("city", by="smoker")
    pd.testing.assert_frame_equal(effect.loc["yes"], fit.estimate_effect("city", table=table[table.smoker == "yes"]))
    assert effect.loc["no"].p_best.sum() + effect.loc["no"].reference_p_best.iloc[0] == pytest.approx(1)
    for options in (
        {"name": "height"},
        {"name": "city", "values": ["Oslo", "Lima"]},
        {"name": "age", "scale": "log"},
        {"name": "age", "by": "x"},
    ):
        with pytest.raises(bn.InputError):
            fit.estimate_effect(**options)
