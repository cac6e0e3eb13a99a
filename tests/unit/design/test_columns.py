import numpy as np
import pandas as pd
import pytest

import bayes_neuron as bn
from support import get_codes, prepare, simulate_patients

TABLE = simulate_patients(240)
ROWS = np.arange(240)


def repeat_values(values):
    return np.random.default_rng(0).permutation(np.resize(values, 240))


@pytest.mark.parametrize("labels", [(0, 1), (0.0, 1.0), (False, True), ("no", "yes"), ("No", "YES"), ("N", "Y")])
def test_predicted_labels_have_the_outcomes_type(labels):
    table = pd.DataFrame({"x": [1, 2, 4], "y": [labels[1], labels[0], labels[0]]})
    fit = bn.fit(table, "y", draws=10, seed=1)
    assert fit.training.observations.labels.tolist() == [1, 0, 0] and fit.event == labels[1]
    assert fit.predict(table).predicted.dtype == table.y.dtype


@pytest.mark.parametrize(
    ("y", "event", "message"),
    [
        (["good", "bad", "good", "good"], None, r"'good' \(3 rows\), 'bad' \(1 row\).*event="),
        ([1, 2, 2, 1], None, "event="),
        (["yes", "no", "maybe", "no"], None, "'maybe'"),
        ([0, 1, 0.9, 1], None, "'0.9'"),
        ([1, 1, 1, 1], None, "Both outcomes"),
        (["good", "bad", "good", "bad"], "ugly", "'ugly' never occurs"),
    ],
)
def test_ambiguous_outcome_is_refused(y, event, message):
    with pytest.raises(bn.InputError, match=message):
        prepare(pd.DataFrame({"x": [1, 2, 4, 8], "y": y}), "y", event=event)


def test_event_among_several_labels_is_modelled_against_the_rest():
    fit = bn.fit(TABLE, "city", event="Oslo", draws=10, seed=1)
    assert fit.training.observations.labels.tolist() == (TABLE.city == "Oslo").tolist()
    assert set(fit.predict(TABLE, threshold=0.3).predicted) == {"Oslo", "not Oslo"}


@pytest.mark.parametrize(
    "levels",
    [
        ["0", "1", "2", "3+"],
        ["AA", "Aa", "aa"],
        ["NA", "EU", "AS"],
        ["++", "+", "-", "--"],
        ["1", "2", "3", "1,2", "2,3"],
        ["01234", "02139", "90210"],
    ],
)
def test_levels_are_preserved(levels, csv_path):
    TABLE.assign(kind=repeat_values(levels)).to_csv(csv_path, index=False)
    fit = bn.fit(csv_path, "ill", draws=10, seed=1)
    assert sorted(fit.model.spec.get_variable("kind").levels) == sorted(levels)
    assert not fit.predict(csv_path).note.str.contains("kind").any()


def test_missing_markers(csv_path):
    table = TABLE.assign(kind=repeat_values(["a", "b", "#REF!", "#NULL!", "n/a", "?"]))
    table.to_csv(csv_path, index=False)

    def get_levels(source, **options):
        return sorted(prepare(source, **options).spec.get_variable("kind").levels)

    assert get_levels(csv_path) == ["a", "b"]
    assert get_levels(table) == ["?", "a", "b", "n/a"]
    assert get_levels(csv_path, na_values=["?", "#REF!", "#NULL!"]) == ["a", "b", "n/a"]


def test_case_variants_are_merged():
    prepared = prepare(TABLE.assign(sex=repeat_values(["male", "Male", "male", "FEMALE", "female", "female"])))
    assert sorted(prepared.spec.get_variable("sex").levels) == ["female", "male"]


def test_columns_that_are_no_inputs_are_excluded_and_named():
    rng = np.random.default_rng(0)
    extra = {
        "Unnamed: 0": ROWS,
        "patient_id": ROWS * 7 + 1000,
        "EmployeeNumber": rng.choice(900, 240, replace=False),
        "applicant": np.sort(rng.choice(600, 240, replace=False)),
        "ticket": [f"PC {n}" if n % 4 == 0 else str(n) for n in rng.integers(10_000, 400_000, 240)],
        "name": [f"person {row}" for row in ROWS],
        "seen": pd.date_range("2020-01-01", periods=240).strftime("%d/%m/%Y"),
        "start_date": 45_000 + 3 * ROWS,
        "zip": rng.choice(90_000, 240, replace=False) + 10_000,
        "ward": "east",
    }
    prepared = prepare(TABLE.assign(**extra))
    assert set(prepared.training.training_set.excluded_columns) == set(extra)
    assert all(name in " ".join(prepared.messages) for name in extra)


def test_options_select_exclude_and_mark_columns():
    table = TABLE.assign(code=[10, 20, 30, 10] * 60)
    assert prepare(table, inputs=["AGE", "dose"]).spec.weight_names == ["bias", "age", "dose"]
    assert prepare(table, exclude="city,smoker,dose").spec.weight_names == ["bias", "age", "code"]
    assert prepare(table, inputs="code", categories="code").spec.weight_names == [
        "bias",
        "code: 20 vs 10",
        "code: 30 vs 10",
    ]


def test_reference_level():
    assert prepare(TABLE, inputs="city", reference={"city": "Porto"}).spec.weight_names[1] == "city: Genève vs Porto"
    ordered = TABLE.assign(city=pd.Categorical(TABLE.city, ["Oslo", "Porto", "Genève"], ordered=True))
    assert prepare(ordered, inputs="city").spec.weight_names[1:] == ["city: Porto vs Oslo", "city: Genève vs Oslo"]
    for reference in ({"city": "Lima"}, {"age": 3}):
        with pytest.raises(bn.InputError, match="reference="):
            prepare(TABLE, reference=reference)


def test_measurements_never_become_levels():
    with pytest.raises(bn.InputError, match=r"'dose', row 0 holds '<0\.2'"):
        prepare(TABLE.assign(dose=TABLE.dose.astype(object).mask(ROWS < 160, "<0.2")))


def test_row_of_totals_is_excluded():
    table = pd.DataFrame({"arm": ["a", "b", "c", "Total"], "cured": [3, 5, 1, 9], "n": [10, 10, 5, 25]})
    prepared = prepare(table, "cured", trials="n")
    assert prepared.training.observations.frequencies.sum() == 25 and "totals_row" in get_codes(prepared.messages)


def test_dropping_many_rows_is_a_warning():
    prepared = prepare(TABLE.assign(age=TABLE.age.mask(ROWS < 60)), missing="drop")
    assert len(prepared.training.observations.labels) == 180
    assert (prepared.messages[0].code, prepared.messages[0].severity) == ("rows_dropped", "warning")


@pytest.mark.parametrize(
    ("values", "code_count"),
    [
        ([20, 35, 50, 80, 999], 1),
        ([20, 35, 80, 998, 999], 2),
        ([0, 5000, 90_000, -999], 1),
        ([20, 35, 80, 99], 0),
        ([199, 299, 349, 999], 0),
        ([1, 3, 9], 0),
        ([0, 0, 1, 1, 3, 3, 9], 0),
        ([10, 30, 99], 0),
        ([1, 2, 9], 0),
        ([1, 1, 2, 2, 2, 9], 1),
        ([1, 2, -9], 1),
    ],
)
def test_far_codes_are_missing(values, code_count):
    column = repeat_values(values)
    prepared = prepare(TABLE.assign(x=column), inputs="x")
    assert (
        np.isnan(prepared.training.observations.values[:, 0]).tolist()
        == np.isin(column, values[len(values) - code_count :]).tolist()
    )
    assert ("missing_codes" in get_codes(prepared.messages)) == (code_count > 0)
    assert not np.isnan(prepare(TABLE.assign(x=column), inputs="x", na_values=[""]).training.observations.values).any()


def test_share_of_a_code_is_that_of_its_cases():
    table = pd.DataFrame({"x": [1, 1, 2, 2, 9, 9], "y": [0, 1] * 3, "n": [300, 200, 200, 300, 10, 10]})
    assert prepare(table, "y", counts="n").spec.get_variable("x").missing_codes == [9.0]


def test_prediction_takes_only_the_codes_of_training_for_missing():
    new = pd.DataFrame({"x": [999, 9999, -99]})
    for values, expected in (([20, 35, 50, 80], [False] * 3), ([20, 35, 50, 80, 999], [True, False, False])):
        fit = bn.fit(TABLE.assign(x=repeat_values(values)), "ill", inputs="x", draws=10, seed=1)
        assert fit.predict(new).note.str.contains("imputed").tolist() == expected


def test_suggested_formula_replaces_whole_terms():
    table = TABLE.assign(square=TABLE.dose**2)
    messages = prepare(table, formula="ill ~ dose + I(age + square + dose) + square").messages
    assert any('"ill ~ dose + I(age + square + dose) + I(dose**2)"' in message for message in messages)


def test_redundant_columns_are_named():
    table = TABLE.assign(months=12 * TABLE.age, total=TABLE.age + TABLE.dose, square=TABLE.dose**2)
    messages = {message.code: message for message in prepare(table).messages}
    assert "months is a copy or rescaling of age" in messages["collinearity"]
    assert "total is an exact linear combination of age, dose" in messages["collinearity"]
    assert "+ I(dose**2)" in messages["derived_columns"]


def test_groups_are_detected_by_name_structure_or_level_count():
    rng = np.random.default_rng(0)
    unit = ROWS // 6
    years = rng.integers(20, 60, 240)
    columns = {
        "school": rng.integers(12, size=240),
        "brand": rng.choice([f"brand {index}" for index in range(30)], 240),
        "unit": unit,
        "arm": rng.integers(2, size=40)[unit],
        "test": rng.permutation(40)[unit] // 2,
        "seniority": years,
        "band": np.where(years > 40, "old", "young"),
    }
    assert {term.name for term in prepare(TABLE.assign(**columns)).spec.group_terms} == {"school", "brand", "unit"}
    assert not prepare(TABLE.assign(**columns), groups=[]).spec.group_terms
