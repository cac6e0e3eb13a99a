import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import zscore

import bayes_neuron as bn
from bayes_neuron.design.factor_fitting import compute_robust_scale
from benchmarks.studies import simulate_clusters
from support import prepare, simulate_patients

TABLE = simulate_patients(60)


def compute_row_covariance(table, **options):
    """Return the prior covariance of the rows' signed log odds, from which the whole posterior follows."""
    prepared = prepare(table, **options)
    data, precisions, _ = prepared.posterior
    signed = (data.design * (2 * data.labels - 1)[:, None])[np.argsort(prepared.training.observations.index)]
    return signed / precisions @ signed.T


@given(
    factor=st.sampled_from([-1e9, -1, 1e-9, 2.54, 1e6]),
    shift=st.floats(-1000, 1000),
    columns=st.permutations(list(TABLE.columns)),
    rows=st.permutations(range(60)),
    cities=st.permutations(["a", "b", "zz"]),
    coding=st.sampled_from([(0, 1), (1, 0), (1, 2), (-5, 70.5), (True, False), ("m", "f")]),
    event=st.sampled_from(["yes", "no"]),
    formula=st.sampled_from(
        ["ill ~ .", "ill ~ age * dose * smoker + age * city", "ill ~ city * (age + I(age**2))", "ill ~ s(age)"]
    ),
)
def test_model_ignores_units_order_names_coding_and_event(factor, shift, columns, rows, cities, coding, event, formula):
    changed = TABLE.assign(
        age=(TABLE.age + shift) * factor,
        city=TABLE.city.map(dict(zip(TABLE.city.unique(), cities, strict=True))),
        smoker=TABLE.smoker.map(dict(zip(["no", "yes"], coding, strict=True))),
    )
    actual = compute_row_covariance(changed.loc[rows, columns], event=event, formula=formula)
    np.testing.assert_allclose(actual, compute_row_covariance(TABLE, formula=formula), atol=1e-5)


@pytest.mark.parametrize(
    "formula",
    [
        "ill ~ dose + city:smoker:age",
        "ill ~ age + age:dose",
        "ill ~ smoker * city + dose * city * age",
        "ill ~ age:dose",
        "ill ~ smoker * (age + I(age**2) + log(age))",
    ],
)
def test_sampled_columns_are_products_of_standardized_factors(formula):
    prepared = prepare(TABLE, formula=formula)
    inputs = prepared.training.training_set.inputs
    blocks = [np.ones((60, 1)), *(term.build_standardized_columns(inputs) for term in prepared.spec.terms)]
    np.testing.assert_allclose(prepared.posterior.data.design, np.hstack(blocks), atol=1e-9)


def test_product_without_main_effects_has_the_prior_of_one_number():
    actual, expected = (
        compute_row_covariance(TABLE, formula=f"ill ~ {term}") for term in ("age:dose", "I(age * dose)")
    )
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("terms", ["year + I(year**2) + I(year**3)", "I(year**2) + year + I(year**3)", "."])
def test_powers_of_a_year_have_the_prior_of_centred_powers(terms):
    years = 1990.0 + np.arange(60) % 31
    table = pd.DataFrame({"ill": TABLE.ill, "year": years, "square": years**2, "cube": years**3})
    centered = "ill ~ I(year - 2005) + I((year - 2005)**2) + I((year - 2005)**3)"
    expected = compute_row_covariance(table, formula=centered)
    np.testing.assert_allclose(compute_row_covariance(table, formula=f"ill ~ {terms}", groups=[]), expected, atol=1e-3)
    columns = prepare(table, formula=centered).posterior.data.design[:, 1:]
    assert np.abs(np.corrcoef(columns.T) - np.eye(3)).max() < 0.3


def test_written_product_with_a_year_is_orthogonal_to_its_factors():
    table = TABLE.assign(year=1990 + np.arange(60) % 30, treated=np.arange(60) // 30)
    design = prepare(table, formula="ill ~ year + treated + I(year * treated)").posterior.data.design
    assert np.corrcoef(design[:, -1], (table.year - 2004.5) * (table.treated - 0.5))[0, 1] == pytest.approx(1)


def test_stated_alpha_applies_to_powers_as_written():
    design = prepare(TABLE, formula="ill ~ age + I(age**2)", alpha=1.0).posterior.data.design
    np.testing.assert_allclose(design[:, 2], zscore(TABLE.age**2))


def test_default_alpha_counts_a_category_by_its_variance(rng):
    table = pd.DataFrame(rng.standard_normal((1000, 10))).add_prefix("z")
    rows = np.arange(1000)
    table = table.assign(
        half=rows % 2, rare=rows % 50 == 0, three=rows % 3, many=rows % 100, ill=rng.integers(2, size=1000)
    )
    formula = f"ill ~ {' + '.join(table.columns[:12])} + C(three) + C(many)"
    assert prepare(table, formula=formula).spec.alpha == pytest.approx((10 + 1 + 4 * 0.02 * 0.98 + 2 + 4 * 0.99) / 25)


def test_prior_is_widened_along_the_levels_means_of_a_confounded_input(rng):
    sample = simulate_clusters(rng, 1, level_count=60, level_size=8)
    prepared = prepare(sample.table, formula="y ~ x + C(hospital)")
    means = sample.table.groupby("hospital").x.transform("mean").to_numpy()
    np.testing.assert_allclose(prepared.posterior.data.design[:, -1], 2.5 * zscore(means), atol=1e-4)
    assert prepared.posterior.precisions[-1] == 1
    assert prepare(sample.table, formula="y ~ x + C(hospital)", alpha=0.16).training.prior_directions is None


def test_informative_priors_hold_in_the_users_units():
    priors = {
        "age": bn.NormalPrior(0.1, 0.02),
        "city: Oslo vs Genève": bn.OddsRatioPrior(1.5, 2.7),
        "age:smoker": bn.NormalPrior(0, 0.01),
    }
    prepared = prepare(TABLE, formula="ill ~ age * smoker + city", priors=priors)
    indices = [prepared.spec.weight_names.index(name) for name in prepared.spec.priors]
    np.testing.assert_allclose(prepared.weight_map.shift[indices], [0.1, np.log(1.5 * 2.7) / 2, 0], atol=1e-12)
    sds = prepared.weight_map.compute_prior_variances(np.zeros(0))[indices] ** 0.5
    np.testing.assert_allclose(sds, [0.02, np.log(2.7 / 1.5) / 3.92, 0.01], rtol=1e-4)


@pytest.mark.parametrize("priors", [{"city": bn.NormalPrior(0, 1)}, {"age": (0, 1)}, [1]])
def test_invalid_priors_are_refused(priors):
    with pytest.raises(bn.InputError, match="priors="):
        prepare(TABLE, priors=priors)


def test_robust_scale_of_a_mostly_zero_input():
    values = np.append(np.zeros(90), [1, 2, 2, 2, 2, 2, 2, 3, 1000, 10_000])
    assert compute_robust_scale(values, None, values.std()) == (0, 2)


@pytest.mark.parametrize("counts", [None, np.arange(1, 11)])
def test_pymc_model_has_the_full_log_likelihood(counts):
    X, t = bn.ten_points()
    idata = bn.sample(X, t, 0.01, draws=5, seed=1)
    with bn.neuron_model(X, t, 0.01, counts=counts):
        pm.compute_log_likelihood(idata, progressbar=False)
    expected = -np.logaddexp(0, (1 - 2 * t) * (idata.posterior["w"].to_numpy() @ X.T)) * (
        1 if counts is None else counts
    )
    np.testing.assert_allclose(idata.log_likelihood["t"], expected)
