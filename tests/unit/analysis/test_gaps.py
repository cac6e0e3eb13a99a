"""Incomplete rows: in the likelihood, in predictions and in effects."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import bayes_neuron as bn
from bayes_neuron.analysis import corrections
from bayes_neuron.analysis.corrections import Candidate, select_candidates
from benchmarks.studies import simulate_gap, simulate_not_applicable, simulate_unlabelled_rows
from support import get_codes, prepare


def get_flat_draws(fit, name):
    return fit.idata.posterior[name].stack(sample=("chain", "draw")).transpose("sample", ...).to_pandas()


@pytest.mark.parametrize("bias", [-0.7, -4.0])
def test_incomplete_row_has_the_mean_probability_of_its_completions(bias, rng):
    prepared = prepare(simulate_gap(rng, 1, "random", bias=bias).table, "y")
    spec = prepared.spec
    moderation = prepared.training.moderation
    values = prepared.training.observations.values
    rows = np.flatnonzero(np.isnan(values).any(axis=1))
    count = moderation.completion_count
    columns = spec.build_completed_columns(spec.complete_inputs(values[rows], count), count)
    data = prepared.training.build_model_data(spec, rows)
    # The linearisation is exact at the pilot fit, and to first order in a shift of the log odds.
    for shift, tolerance in ((0.0, 1e-9), (0.05, 2e-4)):
        weights = moderation.pilot_weights + shift * np.eye(columns.shape[1])[0]
        expected = logit(expit(columns @ weights).reshape(-1, count).mean(axis=1))
        np.testing.assert_allclose(data.design @ weights + data.offset, expected, atol=tolerance)


def test_row_without_a_label_has_the_mean_probability_over_the_groups(rng):
    prepared = prepare(simulate_unlabelled_rows(rng, 1).table, "y")
    spec = prepared.spec
    moderation = prepared.training.moderation
    values = prepared.training.observations.values
    rows = np.flatnonzero(np.isnan(values).any(axis=1))
    centers = spec.build_columns(spec.create_inputs(values[rows])._replace(was_missing=np.isnan(values[rows])))
    nodes, shares = np.polynomial.hermite_e.hermegauss(30)
    log_odds = (centers @ moderation.pilot_weights)[:, None] + moderation.pilot_sds[0] * nodes
    data = prepared.training.build_model_data(spec, rows)
    actual = expit(data.design @ moderation.pilot_weights + data.offset)
    np.testing.assert_allclose(actual, expit(log_odds) @ shares / shares.sum(), atol=0.003)
    assert not data.groups[0].multipliers.any()
    assert f"hospital is missing in {len(rows)} rows" in " ".join(prepared.messages)
    assert "imputation" not in get_codes(prepared.messages)


def test_blank_label_is_a_gap_and_another_label_is_a_new_group(rng, tmp_path):
    fit = simulate_unlabelled_rows(rng, 1).fit(1, draws=200)
    fit.save(tmp_path / "model.nc")
    new = pd.DataFrame({"x": 1, "z": 0.0, "hospital": [None, "elsewhere"]})
    contributions = bn.load(tmp_path / "model.nc").predict(new, contributions=True)["log odds: hospital: missing"]
    log_odds = logit(fit.predict_draws(new)).mean(("chain", "draw")).to_numpy()
    assert contributions[0] - contributions[1] == pytest.approx(log_odds[0] - log_odds[1], abs=0.02)
    assert abs(log_odds[0] - log_odds[1]) > 0.1  # x stands in for the unknown hospital


def test_rows_where_an_input_does_not_apply_are_predicted_without_it(rng):
    sample = simulate_not_applicable(rng, 8)
    fit = sample.fit(1, draws=200)
    log_odds = logit(fit.predict_draws(pd.DataFrame({"x": [0, 1], "cigarettes": np.nan})).mean(("chain", "draw")))
    # Each arm has 6,500 such rows, which give a standard error of 0.032.
    np.testing.assert_allclose(log_odds, -1.5, atol=0.16)
    assert fit.summary().index.tolist() == ["bias", "x", "cigarettes", "cigarettes: missing"]


@pytest.mark.parametrize("name", ["x", "z"])
def test_effect_imputes_first_and_keeps_indicators_and_corrections_fixed(name, rng):
    sample = simulate_gap(rng, 1, "own value")
    fit = sample.fit(1, draws=100)
    spec = fit.model.spec
    table = sample.table[:30]
    weights = get_flat_draws(fit, "w")
    x, z = spec.imputer.complete_rows(table[["x", "z"]].to_numpy(), 64).transpose(2, 0, 1)
    is_missing = table.z.isna().to_numpy()[:, None]
    fixed = weights["bias"].to_numpy() + is_missing * weights["z: missing"].to_numpy()
    assert [term.corrected.name for term in spec.correction_terms] == ["x", "z"]
    for term, values, draws in zip(
        spec.correction_terms, (x, z), get_flat_draws(fit, "correction").T.values, strict=True
    ):
        factor = term.corrected.factors[0]
        fixed += is_missing * term.prior_sd * (values.mean(axis=1)[:, None] - factor.center) / factor.scale * draws
    averages = []
    for value in (0.0, 1.0):
        inputs = {"x": x, "z": z} | {name: np.full_like(x, value)}
        log_odds = fixed[:, None] + sum(inputs[key][..., None] * weights[key].to_numpy() for key in inputs)
        averages.append(expit(log_odds).mean(axis=(0, 1)))
    differences = averages[1] - averages[0]
    actual = fit.estimate_effect(name, [0, 1], table=table).iloc[0]
    expected = [differences.mean(), *np.quantile(differences, [0.025, 0.975]), averages[0].mean()]
    assert actual[["estimate", "lower", "upper", "reference_probability"]].tolist() == pytest.approx(expected)


def test_prior_of_a_correction_is_half_the_effect_of_the_missing_input(rng):
    table = simulate_gap(rng, 10, "random", weight=0.0).table
    noise = pd.Series(rng.standard_normal(len(table))).mask(rng.random(len(table)) < 0.01)
    terms = prepare(table.assign(z=3 * table.z, noise=noise), "y").spec.correction_terms
    prior_sds = {term.name: term.prior_sd for term in terms}
    # z moves the log odds by an sd of 1, and x has an sd of 0.5. The pilot fit, with κ = 1, underestimates by a tenth.
    assert prior_sds["z: missing × x"] == pytest.approx(1.0, rel=0.25)
    assert prior_sds["z: missing × noise"] == pytest.approx(0.5, rel=0.25)
    assert {term.variable_names[0] for term in terms} == {"z"}


def test_budget_goes_to_significant_corrections_and_then_by_relevance():
    candidates = [
        Candidate(False, 9.0, 60),
        Candidate(True, 1.0, 50),
        Candidate(False, 2.0, 30),
        Candidate(False, 0.01, 1),
    ]
    assert select_candidates(candidates, row_count=1000, model_column_count=10) == [1, 2]
    assert select_candidates(candidates, row_count=1_000_000, model_column_count=35) == [2]


def test_wrong_imputation_is_corrected_first_where_the_budget_is_short(rng, monkeypatch):
    table = simulate_not_applicable(rng, 8).table
    table = table.assign(**{f"noise{index}": rng.standard_normal(len(table)) for index in range(3)})
    monkeypatch.setattr(corrections, "MAX_COLUMN_COUNT", 2)
    names = [term.corrected.name for term in prepare(table, "y").spec.correction_terms]
    assert "x" in names and len(names) == 2
