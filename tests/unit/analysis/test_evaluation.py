import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy.special import expit
from scipy.stats import ttest_1samp
from sklearn import metrics

import bayes_neuron as bn
from bayes_neuron.analysis.subsampling import sample_by_label
from support import FALSE_ALARM_RATE, get_codes, prepare, simulate_patients

TEST_TABLE = simulate_patients(300, seed=1)


def test_psislw_takes_the_log_likelihood():
    log_likelihood = np.random.default_rng(0).normal(size=1000)
    assert np.corrcoef(array_stats.psislw(log_likelihood)[0], log_likelihood)[0, 1] < -0.99


def test_scores_and_standard_errors_on_a_test_table(fit):
    t = (TEST_TABLE.ill == "yes").to_numpy()
    p = fit.predict(TEST_TABLE).probability.to_numpy()
    evaluation = fit.evaluate(TEST_TABLE, threshold=0.3)
    assert evaluation.metrics == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(t, p >= 0.3),
            "precision": metrics.precision_score(t, p >= 0.3),
            "recall": metrics.recall_score(t, p >= 0.3),
            "auc": metrics.roc_auc_score(t, p),
            "log_loss": metrics.log_loss(t, p),
            "brier": metrics.brier_score_loss(t, p),
        }
    )
    assert np.array_equal(evaluation.confusion, metrics.confusion_matrix(t, p >= 0.3))
    assert metrics.auc(*evaluation.roc.to_numpy().T) == pytest.approx(evaluation.metrics["auc"])
    wins = p[t, None] > p[~t]
    delong_variance = wins.mean(axis=1).var(ddof=1) / t.sum() + wins.mean(axis=0).var(ddof=1) / (~t).sum()
    assert evaluation.standard_errors["auc"] == pytest.approx(delong_variance**0.5)
    assert evaluation.standard_errors["brier"] == pytest.approx(((t - p) ** 2).std() / 300**0.5)


def test_costs_set_the_threshold(fit):
    evaluation = fit.evaluate(TEST_TABLE, false_positive_cost=1, false_negative_cost=5)
    t = TEST_TABLE.ill == "yes"
    p = fit.predict(TEST_TABLE).probability
    assert evaluation.threshold == pytest.approx(1 / 6)
    expected = {
        "model": ((p >= 1 / 6) & ~t).mean() + 5 * ((p < 1 / 6) & t).mean(),
        "treat_everyone": (~t).mean(),
        "treat_no_one": 5 * t.mean(),
    }
    assert evaluation.expected_costs == pytest.approx(expected)
    threshold, net_benefit, _ = evaluation.decision_curve.iloc[30]
    assert net_benefit == pytest.approx(((p >= threshold) * np.where(t, 1, -threshold / (1 - threshold))).mean())


def test_cases_with_equal_inputs_stay_tied_when_left_out():
    table = simulate_patients(2000)
    evaluation = bn.fit(table, "ill", inputs="smoker", seed=1).evaluate()
    assert evaluation.metrics["auc"] == pytest.approx(metrics.roc_auc_score(table.ill == "yes", table.smoker == "yes"))
    assert metrics.auc(*evaluation.roc.to_numpy().T) == pytest.approx(evaluation.metrics["auc"])
    assert evaluation.calibration["cases"].tolist() == table.smoker.value_counts().tolist()


def test_training_rows_are_never_scored_as_unseen(fit, table, tmp_path):
    assert (
        fit.evaluate(table.sample(frac=1, random_state=0)).method == fit.evaluate(table[:50]).method == "leave-one-out"
    )
    mixed = fit.evaluate(pd.concat([table[:50], TEST_TABLE]))
    assert mixed.cases == 300 and "training_rows_excluded" in get_codes(mixed.notes)
    fit.save(tmp_path / "model.nc")
    assert "overlap_unchecked" in get_codes(bn.load(tmp_path / "model.nc").evaluate(TEST_TABLE).notes)
    with pytest.raises(bn.InputError, match="fitted to"):
        bn.load(tmp_path / "model.nc").evaluate(table)


def test_subsample_keeps_totals_heavy_rows_and_the_rare_class(rng):
    labels = (np.arange(50_000) < 30).astype(float)
    weights = np.where(np.arange(50_000) == 100, 60_000.0, 1)
    scores = rng.standard_normal(50_000)
    rows, sample_weights = sample_by_label(labels, weights, scores, 2000)
    assert labels[rows].sum() == 30 and sample_weights[rows == 100] == 60_000 and len(rows) <= 2000
    assert sample_weights.sum() == pytest.approx(weights.sum())
    assert sample_weights @ expit(scores[rows]) == pytest.approx(weights @ expit(scores), rel=1e-3)


def test_predictive_check_has_the_observed_shares(fit, table):
    check = fit.report_data.predictive_check
    probabilities = fit.predict(table).probability
    assert check["cases"].sum() == 200 and check["observed"] @ check["cases"] == pytest.approx(
        (table.ill == "yes").sum()
    )
    # The median of a group's simulated share is within one case of its mean.
    assert check["estimate"] @ check["cases"] == pytest.approx(probabilities.sum(), abs=len(check))


def test_publication_table_has_counts_and_crude_odds_ratios(fit, table):
    rows = fit.report_data.publication_table.set_index("level")
    (a, b), (c, d) = pd.crosstab(table.smoker, table.ill).to_numpy()
    assert rows.loc[["no (reference)", "yes"], ["rows", "events"]].to_numpy().tolist() == [[a + b, b], [c + d, d]]
    woolf = a * d / (b * c) * np.exp(np.array([0, -1.96, 1.96]) * np.sqrt(1 / a + 1 / b + 1 / c + 1 / d))
    assert rows.loc["yes", ["crude_odds_ratio", "crude_lower", "crude_upper"]].tolist() == pytest.approx(
        woolf, rel=1e-4
    )
    assert rows.loc["yes", "adjusted_odds_ratio"] == pytest.approx(fit.summary().loc["smoker: yes vs no", "odds_ratio"])


@pytest.mark.parametrize(
    ("build_column", "code"),
    [
        (lambda table: table.ill, "outcome_copy"),
        (lambda table: table.age + 100 * (table.ill == "yes"), "separation"),
        (lambda table: np.where((table.ill == "yes") & (table.age > 60), "rare", "usual"), "partial_separation"),
        (lambda table: table.age + 0.5 * (table.ill == "yes"), "joint_separation"),
    ],
)
def test_separation_is_named(table, build_column, code):
    assert any(
        message.code == code and "leak" in message
        for message in prepare(table.assign(leak=build_column(table))).messages
    )


def test_prior_that_decides_an_effect_is_named(fit, table):
    assert "prior_decides" not in get_codes(fit.verdict.notes)
    check = bn.fit(table, "ill", priors={"dose": bn.NormalPrior(0, 0.02)}, seed=1).report_data.trust_checks[-1]
    assert check.status == "failed" and "effect of dose." in check.text


def test_sensitivity_equals_quadrature_under_each_alpha(rng):
    table = simulate_patients(30)[["age", "ill"]].assign(age=lambda table: (table.age - 50) / 10)
    design = np.column_stack([np.ones(30), table.age])
    results = [
        bn.fit(table, "ill", alpha=3.0, raw=True, seed=seed).report_data
        for seed in rng.integers(2**31, size=8).tolist()
    ]
    assert sorted(results[0].sensitivity.intervals) == pytest.approx([0.3, 3, 30])
    for alpha in results[0].sensitivity.intervals:
        quantiles = bn.quadrature(design, table.ill == "yes", alpha).quantiles(np.array([0.5, 0.025, 0.975]))
        estimates = [result.sensitivity.intervals[alpha].iloc[0] for result in results]
        assert ttest_1samp(estimates, quantiles[None, :, 1] * results[0].steps[0].size).pvalue.min() > FALSE_ALARM_RATE


def test_ab_test_reports_each_arm_and_the_probability_of_the_best():
    table = pd.DataFrame({"arm": list("ABC"), "sales": [120, 150, 161], "visits": [4000, 4100, 4050]})
    fit = bn.fit(table, "sales", trials="visits", seed=1)
    rates = fit.predict_draws(table).stack(sample=("chain", "draw")).to_numpy()
    arms = fit.report_data.arms
    assert arms.index.tolist() == ["C", "B", "A"]
    assert arms["estimate"].tolist() == pytest.approx(np.median(rates, axis=1)[::-1])
    assert arms.loc["C", "p_best"] == (rates.argmax(axis=0) == 2).mean()
    assert f"C is truly the highest is {arms.loc['C', 'p_best']:.3f}" in fit.report_data.finding
    assert fit.report_data.finding.startswith("No arm clearly has")
    coded = bn.fit(table[::2].assign(arm=[0, 1]), "sales", trials="visits", seed=1)
    assert coded.report_data.finding.startswith("arm = 1 has the highest rate")
    curve = fit.evaluate().decision_curve
    assert (curve["model"] >= curve["treat_everyone"].clip(lower=0) - 1e-4).all()
