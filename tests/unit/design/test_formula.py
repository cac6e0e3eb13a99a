import numpy as np
import pandas as pd
import pytest

import bayes_neuron as bn
from support import prepare, simulate_patients

TABLE = simulate_patients(120).assign(seen=pd.date_range("2020-01-01", periods=120, freq="9D").strftime("%d/%m/%Y"))


@pytest.mark.parametrize(
    ("right_side", "term_names"),
    [
        ("1", []),
        ("age * dose", ["age", "dose", "age × dose"]),
        (". - city - dose", ["age", "smoker"]),
        ("age:dose + dose:age", ["age × dose"]),
        ("city + city:age", ["city", "age", "city × age"]),
        ("(age + dose + smoker)**2 - age:dose", ["age", "dose", "smoker", "age × smoker", "dose × smoker"]),
        (
            "log(dose) + I(-age**2 / 1e3) + sqrt(`AGE`) + offset(log1p(dose))",
            ["log(dose)", "I(-age**2 / 1000)", "sqrt(age)"],
        ),
        ("year(seen) + month(seen) + weekday(seen)", ["year(seen)", "month(seen)", "weekday(seen)"]),
        ("s(age, by=smoker)", ["age", "smoker", "age × smoker", "s(age)", "s(age, by=smoker)"]),
        ("(1 + age | city) + (1 | smoker/city)", ["smoker", "city", "age | city", "smoker:city"]),
    ],
)
def test_formula_expands_to_terms_and_round_trips(right_side, term_names):
    spec = prepare(TABLE, formula=f"ill ~ {right_side}").spec
    assert [term.name for term in spec.terms] == term_names
    assert prepare(TABLE, formula=spec.formula).spec.terms == spec.terms


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("ill ~ agee", "no column 'agee'"),
        ("ill ~ exp(age)", "'exp'"),
        ("ill ~ __import__('os').system('x')", "Cannot parse"),
        ("ill ~ eval('1')", "'eval'"),
        ("ill ~ log(age - 40)", r"log\(age - 40\) is undefined in row \d+"),
        ("ill ~ log(city)", "Column 'city', row 0"),
        ("ill ~ `age", "backtick"),
        ("ill ~ age dose", "Unexpected 'dose'"),
        ("age + dose", "outcome"),
        ("ill ~ age - 1", "intercept"),
        ("ill ~ age**2", r"I\(a\*\*2\)"),
        ("ill ~ ill", "defines the outcome"),
        ("ill ~ seen", "dates"),
        ("ill ~ s(city)", "needs a number"),
        ("ill ~ s(age):city", "interaction"),
    ],
)
def test_invalid_formula_is_refused(formula, message):
    with pytest.raises(bn.InputError, match=message):
        prepare(TABLE, formula=formula)


def test_date_functions_match_pandas():
    prepared = prepare(TABLE, formula="ill ~ year(seen) + month(seen) + weekday(seen)")
    columns = pd.DataFrame(prepared.training.build_model_data(prepared.spec).design, columns=prepared.spec.weight_names)
    dates = pd.to_datetime(TABLE.seen, dayfirst=True).dt
    np.testing.assert_array_equal(columns["year(seen)"], dates.year)
    np.testing.assert_array_equal(columns["month(seen): March vs January"], dates.month == 3)
    np.testing.assert_array_equal(columns["weekday(seen): Friday vs Monday"], dates.weekday == 4)


def test_spline_is_linear_outside_the_training_range():
    fit = bn.fit(TABLE, formula="ill ~ s(age)", draws=50, seed=1)
    probabilities = fit.predict_draws(pd.DataFrame({"age": [90, 100, 110]})).to_numpy()
    np.testing.assert_allclose(np.diff(np.log(probabilities / (1 - probabilities)), 2), 0, atol=1e-7)


def test_prediction_notes_unseen_combinations_and_undefined_terms():
    table = TABLE[(TABLE.city != "Oslo") | (TABLE.smoker == "no")]
    fit = bn.fit(table, formula="ill ~ city * smoker + log(dose)", draws=50, seed=1)
    predictions = fit.predict(pd.DataFrame({"city": "Oslo", "smoker": ["no", "yes", "no"], "dose": [1, 1, 0]}))
    assert predictions.probability.notna().tolist() == [True, True, False]
    assert [("combination" in note, "undefined" in note) for note in predictions.note] == [
        (False, False),
        (True, False),
        (False, True),
    ]
