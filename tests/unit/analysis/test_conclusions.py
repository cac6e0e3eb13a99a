"""What the finding, the checks and print(fit) state."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayes_neuron as bn
from bayes_neuron.analysis import finding, trust
from bayes_neuron.analysis.clustering import reveals_outcome
from bayes_neuron.analysis.finding import Contrast, Skill
from bayes_neuron.analysis.held_out import HeldOutPredictions
from bayes_neuron.design.observations import Observations
from benchmarks.studies import simulate_clusters
from support import assert_rate_at_least, get_codes, prepare


def get_suggested_formula(text):
    return re.search(r'`formula="(.*?)"`', text)[1]


def test_finding_gives_the_skill_on_new_groups(rng):
    patients = np.repeat(np.arange(200), 5)
    table = pd.DataFrame(
        {"a": rng.standard_normal(200)[patients], "b": rng.standard_normal(1000), "patient_id": patients}
    )
    table["y"] = rng.binomial(1, expit(1.5 * table.a + rng.normal(0, 3, 200)[patients] + table.b))
    fit = bn.fit(table, "y", seed=1)
    auc = fit.evaluate(new_groups=True).metrics["auc"]
    assert (
        f"On new groups of patient_id, the model ranks an event above another case {auc:.0%}" in fit.report_data.finding
    )
    assert auc < fit.evaluate().metrics["auc"] - 0.05


def test_skill_is_scored_on_the_groups_that_could_be_memorised(rng):
    patients = np.repeat(np.arange(60), 8)
    table = pd.DataFrame(
        {"x": rng.standard_normal(480), "patient_id": patients, "item_id": rng.integers(120, size=480)}
    )
    fit = bn.fit(
        table.assign(y=rng.integers(2, size=60)[patients]),
        formula="y ~ x + (1 | patient_id) + (1 | item_id)",
        draws=100,
        seed=1,
    )
    assert fit.report_data.main_group_name == "patient_id"


@pytest.mark.parametrize("weight", [0.0, 0.5])
def test_gaps_that_depend_on_exposure_and_outcome_fail_the_check_of_fit(weight, rng):
    z = rng.standard_normal(10_000)
    table = pd.DataFrame({"x": rng.integers(2, size=len(z)), "z": z, "y": rng.binomial(1, expit(weight * z - 0.5))})
    table["z"] = table.z.mask(rng.random(len(z)) < 0.1 + 0.4 * table.x * table.y)
    assert "x differs between the rows with and without z" in repr(bn.fit(table, "y", draws=250, seed=1))


def test_exposure_that_equals_a_gap_is_decided_by_the_prior(rng):
    x = rng.integers(2, size=3000)
    table = pd.DataFrame(
        {"x": x, "parity": np.where(x, rng.poisson(2, 3000), np.nan), "y": rng.binomial(1, expit(x - 1))}
    )
    assert "decides the effect of x." in bn.fit(table, "y", seed=1).report_data.prior_check.text


def test_curve_that_rises_only_beyond_its_upper_quartile_is_described_by_its_extremes(rng):
    x = rng.uniform(0, 100, 6000)
    table = pd.DataFrame({"x": x, "y": rng.binomial(1, expit(0.2 * np.maximum(x - 80, 0) - 1))})
    assert re.search(r"x matters most.*highest near 98,", bn.fit(table, formula="y ~ s(x)", seed=1).report_data.finding)


def test_skill_allows_for_clustered_rows(fit):
    rate = fit.model.metadata.base_rate
    labels = np.repeat([1.0, 0.0] * 5, 40)
    probabilities = np.repeat(rate + 0.1 * np.array([1, -1, 1, -1, 1, -1, 1, 1, -1, 1]) * 0.5, 40)
    rows = np.arange(400)
    probabilities[-40:] = rate - 0.05
    held_out = HeldOutPredictions(
        Observations(rows[:, None], labels, None, pd.Index(rows), rows), probabilities, "", [], rows
    )
    statuses = [trust.describe_skill(fit.model, held_out, 0.7, clusters).status for clusters in (rows[:0], rows // 120)]
    assert statuses == ["passed", "failed"]


def test_input_whose_interval_spans_zero_never_leads_the_finding(fit):
    outcome = fit.model.spec.outcome
    unclear = Contrast("a", "0", "1", 0.3, -0.01, 0.6)
    clear = Contrast("b", "1", "2", -0.05, -0.08, -0.02)
    marginal = Contrast("b", "1", "3", 0.1, 0.005, 0.195)

    def describe(contrasts, has_skill):
        leading = finding.select_leading_contrasts(contrasts)
        return finding.describe_effects(outcome, leading, 10, Skill(has_skill, 0.71, None))

    assert describe([[unclear], [unclear._replace(name="b"), clear]], True) == (
        "For ill = yes, b matters most. The probability changes with b from 1 to 2 by -5.0 percentage points "
        "(-8.0 to -2.0). On cases that it has not seen, the model ranks an event above another case 71% of the "
        "time (AUC)."
    )
    assert describe([[unclear]], True).startswith("No input has a clear average effect on ill = yes.")
    assert describe([[clear]], False).startswith("For ill = yes, b matters most.")
    assert describe([[marginal]], False).startswith("These inputs tell little")


def test_saved_model_names_only_clear_inputs(tmp_path):
    table = pd.DataFrame(
        {"rare": [0, 0, 0, 0, 1, 1], "x": [0, 0, 1, 1, 0, 0], "y": [0, 1] * 3, "n": [700, 300, 600, 400, 1, 1]}
    )
    bn.fit(table, "y", counts="n", seed=1).save(tmp_path / "model.nc")
    assert bn.load(tmp_path / "model.nc").report_data.finding == "For y = 1, x matters most."


@pytest.mark.parametrize(("terms", "sign"), [("s(age)", 1), ("age + I(age**2)", -1)])
def test_curve_that_turns_is_described_by_its_extremes(terms, sign, rng):
    age = rng.uniform(20, 60, 8000)
    table = pd.DataFrame({"age": age, "y": rng.binomial(1, expit(sign * (0.006 * (age - 40) ** 2 - 1.2)))})
    fit = bn.fit(table, formula=f"y ~ {terms}", seed=1)
    pattern = r"age matters most.*lowest near (\d+) to its highest near (\d+), by (\S+) percentage"
    lowest, highest, points = map(float, re.search(pattern, fit.report_data.finding).groups())
    turning_point, end = (lowest, highest)[::sign]
    assert abs(turning_point - 40) < 6 and abs(end - 40) == 19
    assert points == pytest.approx(100 * fit.estimate_effect("age", [lowest, highest]).estimate.iloc[0], abs=0.6)


def test_overview_omits_the_slope_of_a_year_at_its_origin():
    years = np.arange(1990, 2021)
    table = pd.DataFrame({"year": years, "y": (1000 * expit(0.008 * (years - 2005) ** 2 - 1)).round(), "n": 1000})
    fit = bn.fit(table, formula="y ~ year + I(year**2)", trials="n", seed=1)
    (step,) = fit.report_data.steps
    assert step.label == "I(year**2), per 100" and f"{np.exp(0.8):.2f}" in fit.format_overview()


def test_monotone_curve_is_described_by_its_quartiles(rng):
    dose = rng.permutation(np.arange(2000) / 20 + 0.05)
    table = pd.DataFrame({"dose": dose, "y": rng.binomial(1, expit(np.log(dose) - 3.5))})
    assert "dose from 25 to 75 by" in bn.fit(table, formula="y ~ s(dose)", seed=1).report_data.finding


@pytest.mark.parametrize(
    ("values", "sizes", "expected"),
    [([0, 1, 2], [27, 463, 10], "1 vs 0"), ([125, 250, 1000], [2, 1, 2], "1000 vs 125")],
)
def test_default_contrast_uses_observed_values(values, sizes, expected):
    table = pd.DataFrame({"x": np.repeat(values, sizes), "y": np.arange(sum(sizes)) % 2})
    assert bn.fit(table, "y", draws=10, seed=1).estimate_effect("x").index[0] == f"x: {expected}"


def test_failed_check_leads_the_finding_and_the_print_also_after_saving(rng, tmp_path):
    table = pd.DataFrame(rng.standard_normal((2000, 3)), columns=["a", "dose", "b"])
    table["y"] = rng.binomial(1, expit(table.dose**2 - 1))
    fit = bn.fit(table, formula="y ~ dose + I(a + dose + b)", seed=1)
    fit.save(tmp_path / "model.nc")
    for item in (fit, bn.load(tmp_path / "model.nc")):
        assert repr(item).startswith("Failed check (Fit): The residuals show a curve in dose")
        assert "a curve in dose" in item._repr_html_()
        assert item.report_data.finding.startswith("The model fails its check of fit")
    assert get_suggested_formula(repr(fit)) == "y ~ I(a + dose + b) + s(dose)"


def test_suggestion_for_few_values_replaces_only_the_slope(rng):
    table = pd.DataFrame({"a": rng.normal(size=3000), "dose": rng.integers(3, size=3000), "b": rng.normal(size=3000)})
    table["y"] = rng.binomial(1, np.where(table.dose == 1, 0.7, 0.3))
    fit = bn.fit(table, formula="y ~ dose + I(a + dose + b)", seed=1)
    assert get_suggested_formula(repr(fit)) == "y ~ I(a + dose + b) + C(dose)"


def test_checks_lead_from_a_pooled_formula_to_one_without_confounding(rng):
    table = simulate_clusters(rng, 1, 300, 10).table.drop(columns="z")
    formula = "y ~ x"
    for expected in ("y ~ x + (1 | hospital)", "y ~ x + (1 | hospital) + means(hospital)"):
        fit = bn.fit(table, formula=formula, draws=250, seed=1)
        assert fit.report_data.finding.startswith("The model fails its check that the rows are independent")
        formula = get_suggested_formula(repr(fit))
        assert formula == expected
    weight = bn.fit(table, formula=formula, draws=250, seed=1).summary().loc["x"]
    assert abs(weight["mean"]) < 5 * weight["sd"] < 0.55


def test_check_of_confounding_rarely_fails_without_it(rng):
    def is_passed():
        table = simulate_clusters(rng, 1, 40, 12, confounding=0.0).table
        fit = bn.fit(table, formula="y ~ x + z + (1 | hospital)", draws=100, cores=1, seed=1)
        return fit.report_data.residual_checks[1].status == "passed"

    assert_rate_at_least([is_passed() for _ in range(20)], 0.98)


COLUMN_BUILDERS = {
    "day of death": (lambda y, codes: np.where(y, codes, np.nan), True),
    "day of some deaths": (lambda y, codes: np.where(y & (codes < 8), codes, np.nan), True),
    "cause, or alive": (lambda y, codes: np.where(y, codes % 6 + 1, 0), True),
    "cause of some deaths, or none": (lambda y, codes: np.where(y & (codes < 20), codes % 6 + 1, 0), True),
    "discharge code": (lambda y, codes: 2 * codes + y, True),
    "morgue for some deaths": (lambda y, codes: np.where(y & (codes < 12), 99, codes), True),
    "days of follow-up": (lambda y, codes: codes + 20 * (1 - y), True),
    "day of admission": (lambda y, codes: codes, False),
    "day of admission, often blank": (lambda y, codes: np.where(codes < 15, codes, np.nan), False),
}


@pytest.mark.parametrize("name", COLUMN_BUILDERS)
def test_no_check_advises_a_column_that_reveals_the_outcome(name, rng):
    build_column, is_revealing = COLUMN_BUILDERS[name]
    codes = rng.integers(30, size=2000)
    y = rng.binomial(1, expit(rng.standard_normal(30)[codes] - 1))
    table = pd.DataFrame({"x": rng.standard_normal(2000), "code": build_column(y, codes), "y": y})
    fit = bn.fit(table, formula="y ~ x", draws=100, seed=1)
    training = fit.training.training_set
    assert reveals_outcome(training.cluster_candidates["code"], training.observations) == is_revealing
    assert ("(1 | code)" in repr(fit)) != is_revealing


def test_counted_rows_reveal_the_outcome_as_repeated_rows_do(rng):
    y = rng.integers(2, size=4000)
    codes = 2 * rng.integers(5, size=4000) + (y ^ (rng.random(4000) < 0.01))
    table = pd.DataFrame({"x": rng.integers(2, size=4000), "code": codes, "y": y}).value_counts().reset_index()
    training = prepare(table, formula="y ~ x", counts="count").training.training_set
    assert reveals_outcome(training.cluster_candidates["code"], training.observations)


def test_default_contrast_weights_rows_by_their_trials():
    x = np.arange(1, 21)
    table = pd.DataFrame({"x": x, "y": 2, "n": np.where(x <= 4, 200, 5)})
    lower, upper = np.quantile(np.repeat(x, table.n), [0.25, 0.75])
    fit = bn.fit(table, formula="y ~ x", trials="n", draws=10, seed=1)
    assert fit.estimate_effect("x").index[0] == f"x: {upper:g} vs {lower:g}"


def test_shift_within_monte_carlo_error_of_the_limit_does_not_fail_the_prior():
    """α = 15 shifts the weight by 0.96 sds, and 1,000 draws measure that to about 0.04."""
    table = pd.DataFrame({"x": [-0.5, 0.5], "y": [1200, 2300], "n": 3500})
    fits = (bn.fit(table, "y", trials="n", alpha=15.0, draws=250, seed=seed) for seed in range(30))
    assert_rate_at_least(["prior_decides" not in get_codes(fit.verdict.notes) for fit in fits], 0.975)


def test_subjects_with_one_outcome_each_are_still_clusters(rng):
    patients = np.repeat(np.arange(60), 5)
    table = pd.DataFrame({"x": rng.standard_normal(300), "patient": patients, "y": rng.integers(2, size=60)[patients]})
    assert "(1 | patient)" in repr(bn.fit(table, formula="y ~ x", draws=100, seed=1))


def test_date_of_the_outcome_never_becomes_a_group(rng):
    y = rng.integers(2, size=600)
    dates = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(20, size=600), "D")).where(y == 1)
    assert prepare(pd.DataFrame({"x": rng.standard_normal(600), "died": dates, "y": y}), "y").spec.formula == "y ~ x"


@pytest.mark.parametrize(
    ("sales", "answer", "status"), [([120, 160, 151], "Hardly.", "passed"), ([0, 160, 151], "Yes.", "failed")]
)
def test_page_gives_one_verdict_on_the_prior(sales, answer, status, tmp_path, monkeypatch):
    monkeypatch.setattr("bayes_neuron.report.page.render_figures", lambda *arguments, **options: {})
    table = pd.DataFrame({"variant": list("ABC"), "sales": sales, "visits": 2000})
    for seed in range(4):
        bn.write_report(bn.fit(table, "sales", trials="visits", reference={"variant": "A"}, seed=seed), tmp_path)
        text = (tmp_path / "summary.json").read_text(encoding="utf-8")
        check = json.loads(text)["checks"][-1]
        assert check["status"] == status
        assert f"{answer} {check['text']}" in json.dumps(json.loads(text), ensure_ascii=False)


@pytest.mark.parametrize(("alpha", "is_driven"), [(8.0, False), (24.0, True)])
def test_prior_decides_where_it_shifts_an_estimate_by_a_standard_deviation(alpha, is_driven):
    """The data have a precision of 394 for a weight of 1.3, which α = 8 shifts by 0.5 sds and α = 24 by 1.5."""
    table = pd.DataFrame({"x": [-0.5, 0.5], "y": [1200, 2300], "n": 3500})
    fit = bn.fit(table, "y", trials="n", alpha=alpha, seed=1)
    assert ("prior_decides" in get_codes(fit.verdict.notes)) == is_driven


def test_prior_that_shrinks_a_confounder_is_named_for_the_exposure(rng):
    table = simulate_clusters(rng, 1, 100, 30).table
    fit = bn.fit(table, formula="y ~ x + C(hospital)", alpha=4.0, seed=1)
    assert "decides the effect of x," in fit.report_data.prior_check.text


def test_models_of_reordered_rows_are_not_compared(table):
    reordered = table.sort_values(["ill", "age"], ignore_index=True)
    table = table.sort_values("ill", ignore_index=True)
    first = bn.fit(table, formula="ill ~ age + city", draws=100, seed=1)
    for formula in ("ill ~ age", "ill ~ city"):
        with pytest.raises(bn.InputError, match="different orders"):
            bn.compare_models({"a": first, "b": bn.fit(reordered, formula=formula, draws=100, seed=1)})
    other = bn.fit(table.assign(age=np.log(table.age)), formula="ill ~ age + city", reference={"city": "Oslo"}, seed=1)
    assert len(bn.compare_models({"a": first, "b": other})) == 2
