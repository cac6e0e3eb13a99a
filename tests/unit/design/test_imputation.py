import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayes_neuron as bn
from support import prepare


def test_completions_follow_the_conditional_distribution(rng):
    level = rng.random(20_000) < 0.3
    x = level + rng.standard_normal(20_000)
    table = pd.DataFrame(
        {"x": x, "z": x + 0.5 * rng.standard_normal(20_000), "level": level, "ill": rng.integers(2, size=20_000)}
    )
    imputer = prepare(table.assign(z=table.z.mask(x > 0.5))).spec.imputer
    completions = imputer.complete_rows(np.array([[1.5, np.nan, 0], [1.5, 1.5, np.nan]]), 64)
    # The standard errors are about 0.02, and a completion's share is a multiple of 1/64.
    assert (completions[0, :, 1].mean(), completions[0, :, 1].std()) == pytest.approx((1.5, 0.5), abs=0.1)
    assert completions[1, :, 2].mean() == pytest.approx(expit(np.log(0.3 / 0.7) + 1.5 - 0.5), abs=0.1)


@pytest.mark.parametrize("name", ["age", "smoker"])
def test_interval_widens_where_training_had_no_gap(name, fit):
    row = pd.DataFrame({"age": [50.0], "dose": 3, "smoker": "no", "city": "Oslo"})
    complete, incomplete = (fit.predict(table).iloc[0] for table in (row, row.assign(**{name: None})))
    assert incomplete.upper - incomplete.lower > complete.upper - complete.lower
    assert incomplete.note == f"{name} is missing and was imputed"


def test_drop_gives_no_prediction(table):
    fit = bn.fit(table, "ill", missing="drop", draws=10, seed=1)
    assert fit.predict(table.assign(age=np.nan)).probability.isna().all()


def test_skewed_input_is_imputed_inside_its_range(table):
    table = table.assign(dose=np.exp(table.dose).mask(table.index % 4 == 0))
    fit = bn.fit(table, formula="ill ~ age + log(dose)", draws=100, seed=1)
    assert fit.predict(table).probability.notna().all()


@pytest.mark.parametrize("term", ["log(share)", "log(1 - share)", "sqrt(1 - share)"])
def test_completions_stay_in_the_domain_of_an_expression(term, rng):
    share = rng.uniform(0.01, 0.99, 300)
    table = pd.DataFrame({"share": share, "x": share + rng.normal(0, 0.1, 300), "ill": rng.integers(2, size=300)})
    fit = bn.fit(table.assign(share=table.share.mask(table.index % 4 == 0)), formula=f"ill ~ x + {term}", seed=1)
    assert fit.predict(pd.DataFrame({"share": np.nan, "x": [-3.0, 4.0]})).probability.notna().all()
