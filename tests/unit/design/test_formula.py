from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from formulae import design_matrices
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import orth
from scipy.special import expit, logit

import bayes_neuron as bn
from benchmarks.coverage import maximize_likelihood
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
        ("poly(age, 2)/dose", ["poly(age, 2)1", "poly(age, 2)2", "poly(age, 2)1 × dose", "poly(age, 2)2 × dose"]),
        ("(age + dose)/smoker", ["age", "dose", "age × dose", "age × dose × smoker"]),
        (
            "poly(age, 2) * smoker",
            ["poly(age, 2)1", "poly(age, 2)2", "smoker", "poly(age, 2)1 × smoker", "poly(age, 2)2 × smoker"],
        ),
        (
            "I(scale(age)**2) + I(2**dose**0.5) + I(age * 1E-30)",
            ["I(scale(age)**2)", "I(2**(dose**0.5))", "I(age * 1e-30)"],
        ),
        ("(age - 1 | city) + (0 + smoker | city)", ["age | city", "smoker: no | city", "smoker: yes | city"]),
        (". + (1 | city)", ["age", "dose", "smoker", "city"]),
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
        ("ill ~ poly(age)", r"poly\(x, 2\)"),
        ("ill ~ poly(year(seen), 3)", "more than 3 distinct values"),
        ("ill ~ age + means(city)", r"needs the group term \(1 \| city\)"),
        ("ill ~ (0 | city)", "Write a group term"),
        ("ill ~ I(age * 1e999)", "floating-point range"),
        ("ill ~ age + offset(log(-1))", "undefined"),
    ],
)
def test_invalid_formula_is_refused(formula, message):
    with pytest.raises(bn.InputError, match=message):
        prepare(TABLE, formula=formula)


def simulate_factors(row_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(1, 4, (row_count, 3)), columns=["a", "b", "c"])
    table = table.assign(f=rng.choice(list("pq"), row_count), g=rng.choice(list("uvw"), row_count))
    log_odds = 0.3 * table.a * table.b - 0.4 * table.c * (table.f == "p") + 0.5 * (table.g == "v") - 1.5
    return table.assign(y=rng.binomial(1, expit(log_odds)))


class Model(NamedTuple):
    """A right side, with its terms as sets of operands by the rules of Wilkinson and Rogers."""

    text: str
    terms: frozenset


def create_model(operand):
    return Model(operand, frozenset([frozenset([operand])]))


def combine_models(left, operator, right):
    products = {first | second for first in left.terms for second in right.terms}
    terms = {
        "+": left.terms | right.terms,
        ":": products,
        "*": left.terms | right.terms | products,
        "/": left.terms | {second.union(*left.terms) for second in right.terms},
    }
    return Model(f"({left.text} {operator} {right.text})", frozenset(terms[operator]))


MODELS = st.recursive(
    st.sampled_from(["a", "b", "c", "f", "g", "I(a**2)"]).map(create_model),
    lambda models: st.builds(combine_models, models, st.sampled_from("++:*/"), models),
    max_leaves=5,
)


def build_reference_design(model, table):
    """Return an orthonormal basis of every product of each term's numbers and level indicators."""
    blocks = [np.ones((len(table), 1))]
    for term in model.terms:
        block = blocks[0]
        for operand in term:
            values = table.eval(operand.removeprefix("I"))
            columns = pd.get_dummies(values).to_numpy() if operand in "fg" else values.to_numpy()[:, None]
            block = np.einsum("ri,rj->rij", block, columns).reshape(len(table), -1)
        blocks.append(block)
    return orth(np.hstack(blocks), rcond=1e-10)


@settings(max_examples=100)
@given(model=MODELS)
def test_formula_spans_the_columns_of_an_independent_implementation(model):
    table = simulate_factors(150)
    prepared = prepare(table, formula=f"y ~ {model.text}")
    expected = build_reference_design(model, table)
    for design in (prepared.training.build_model_data(prepared.spec).design, prepared.posterior.data.design):
        actual = orth(design, rcond=1e-10)
        np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-6)


@settings(max_examples=15)
@given(model=MODELS)
def test_formula_predicts_as_maximum_likelihood_on_a_large_table(model):
    table = simulate_factors(20_000)
    formula = f"y ~ {model.text}"
    design = build_reference_design(model, table) * len(table) ** 0.5
    weights, covariance = maximize_likelihood(design, table.y.to_numpy(), np.ones(len(table)))
    errors = np.sqrt(np.vecdot(design[:50] @ covariance, design[:50]))
    draws = bn.fit(table, formula=formula, draws=250, cores=1, seed=1).predict_draws(table[:50])
    # The mean of 1,000 draws has a Monte Carlo error of about 0.04 standard errors.
    assert (np.abs(logit(draws).mean(("chain", "draw")) - design[:50] @ weights) < 0.25 * errors).all()


def test_poly_and_scale_have_the_values_of_r(tmp_path):
    table = pd.DataFrame({"x": [1, 2, 4, 7, 11, 16], "y": [0, 1, 0, 1, 1, 0]})
    bn.fit(table, formula="y ~ poly(x, 3) + offset(scale(x))", draws=10, seed=1).save(tmp_path / "model.nc")
    spec = bn.load(tmp_path / "model.nc").model.spec
    inputs = spec.create_inputs(np.array([[2.0], [20.0]]))
    expected = [[-0.37420133622, 0.18964186237, 0.08444006618], [1.019376054, 1.943829089, 4.952409882]]
    np.testing.assert_allclose(spec.build_columns(inputs)[:, 1:], expected)
    assert spec.compute_offset(inputs)[0] == pytest.approx(-0.8367396251)


def test_poly_is_the_same_for_counted_and_repeated_rows():
    table = TABLE[["ill"]].assign(age=TABLE.age.round(-1))
    repeated = prepare(table, formula="ill ~ poly(age, 2)").spec
    counted = prepare(table.value_counts().reset_index(), formula="ill ~ poly(age, 2)", counts="count").spec
    inputs = repeated.create_inputs(np.array([[33.0]]))
    np.testing.assert_allclose(counted.build_columns(inputs), repeated.build_columns(inputs))


@pytest.mark.parametrize(
    ("term", "expected"), [("I(2**x**2)", 512), ("I(-x^2)", -9), ("I(2**-x)", 0.125), ("I(x * 2.5E2)", 750)]
)
def test_arithmetic_has_the_precedence_of_r(term, expected):
    spec = prepare(pd.DataFrame({"x": [1, 2, 3], "y": [0, 1, 0]}), formula=f"y ~ {term}").spec
    assert spec.build_columns(spec.create_inputs(np.array([[3.0]])))[0, 1] == expected


def test_constant_offset_shifts_the_bias_and_follows_new_values(tmp_path):
    table = TABLE.assign(shift=-2.0)
    fit = bn.fit(table, formula="ill ~ age + offset(shift) + offset(0.5)", draws=20, seed=1)
    weights = fit.idata.posterior["w"].to_numpy()
    actual = logit(fit.predict_draws(pd.DataFrame({"age": 0, "shift": [-2, 1, None]})))
    np.testing.assert_allclose(actual, weights[..., :1] + [-1.5, 1.5, -1.5])
    assert "shift" not in fit.report_data.finding and len(fit.report_data.calculator.draws)


@pytest.mark.parametrize("terms", ["0 + dose", "0 + smoker", "dose", "0 + dose + smoker"])
def test_group_term_spans_the_columns_of_its_left_side(terms):
    groups = prepare(TABLE, formula=f"ill ~ ({terms} | city)").posterior.data.groups
    actual = orth(np.column_stack([group.multipliers for group in groups]))
    expected = orth(design_matrices(f"ill ~ {terms}", TABLE).common.design_matrix.astype(float))
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-9)


def test_date_functions_match_pandas():
    prepared = prepare(TABLE, formula="ill ~ year(seen) + month(seen) + weekday(seen)")
    columns = pd.DataFrame(prepared.training.build_model_data(prepared.spec).design, columns=prepared.spec.weight_names)
    dates = pd.to_datetime(TABLE.seen, dayfirst=True).dt
    np.testing.assert_array_equal(columns["year(seen)"], dates.year)
    np.testing.assert_array_equal(columns["month(seen): March vs January"], dates.month == 3)
    np.testing.assert_array_equal(columns["weekday(seen): Friday vs Monday"], dates.day_of_week == 4)


def test_spline_follows_its_end_slope_with_a_widening_interval(rng):
    age = np.linspace(20, 60, 401)
    table = pd.DataFrame({"age": age, "y": rng.binomial(1000, expit(0.006 * (age - 40) ** 2 - 1.5)), "n": 1000})
    fit = bn.fit(table, formula="y ~ s(age)", trials="n", draws=250, seed=1)
    for ages in ([58, 60, 62, 64, 66], [22, 20, 18, 16, 14]):
        log_odds = logit(fit.predict_draws(pd.DataFrame({"age": ages})).to_numpy().reshape(-1, 5))
        np.testing.assert_allclose(np.diff(log_odds, 2), 0, atol=1e-7)
        slopes = (log_odds[:, 2] - log_odds[:, 1]) / 2
        assert abs(slopes.mean() - 0.012 * 19) < 5 * slopes.std() < 0.012 * 19 / 2
        assert (np.diff(log_odds[:, 1:].std(axis=0)) > 0).all()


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
