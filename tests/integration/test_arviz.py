import arviz as az
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import bayes_neuron as bn
from support import simulate_patients


@pytest.fixture(scope="module")
def aggregated_fits():
    table = simulate_patients(200)
    counts = table.groupby(["smoker", "city", "ill"], as_index=False).size()
    trials = table.assign(ill=table.ill == "yes").groupby(["smoker", "city"], as_index=False).ill.agg(["sum", "size"])
    return {
        "counts": bn.fit(counts, "ill", counts="size", seed=1),
        "trials": bn.fit(trials, "sum", trials="size", seed=1),
    }


@pytest.fixture(params=["rows", "counts", "trials", "all_terms"])
def any_fit(request, fit, full_fit, aggregated_fits):
    return {"rows": fit, "all_terms": full_fit, **aggregated_fits}[request.param]


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_agrees_with_evaluate(any_fit):
    loo = az.loo(any_fit.to_arviz())
    assert loo.n_data_points == any_fit.model.metadata.case_count
    assert -loo.elpd / loo.n_data_points == pytest.approx(any_fit.evaluate().metrics["log_loss"], abs=0.003)


def test_posterior_predictive_reproduces_the_event_rate(any_fit):
    tree = any_fit.to_arviz()
    (name,) = tree["observed_data"].data_vars
    event_rate = float(tree["observed_data"][name].mean())
    assert event_rate == pytest.approx(any_fit.model.metadata.base_rate)
    assert float(tree["posterior_predictive"][name].mean()) == pytest.approx(event_rate, abs=0.02)


def test_power_scaling_detects_a_conflicting_prior(fit, table):
    conflicting_fit = bn.fit(table, "ill", priors={"age": bn.NormalPrior(-0.05, 0.01)}, seed=1)
    assert az.psense_summary(fit.to_arviz()).loc["w[age]", "prior"] < 0.05
    assert az.psense_summary(conflicting_fit.to_arviz()).loc["w[age]", "prior"] > 0.2


def test_power_scaling_covers_learned_standard_deviations(full_fit):
    summary = az.psense_summary(full_fit.to_arviz(), var_names=["sd"])
    assert len(summary) == len(full_fit.model.spec.sd_names)
    assert np.isfinite(summary[["prior", "likelihood"]]).all(axis=None)


@pytest.mark.parametrize("kind", ["counts", "trials"])
@pytest.mark.parametrize("group", ["prior_predictive", "posterior_predictive"])
@pytest.mark.filterwarnings("ignore:This diagnostic uses")
def test_predictive_plot_has_data(kind, group, aggregated_fits):
    collection = az.plot_ppc_pava(aggregated_fits[kind].to_arviz(), group=group, backend="matplotlib")
    figure = collection.viz["figure"].item()
    assert figure.axes[0].has_data()
    pyplot.close(figure)


def test_compare_models_agrees_with_arviz(fit, table):
    fits = {"age": bn.fit(table, formula="ill ~ age", seed=1), "full": fit}
    comparison = bn.compare_models(fits)
    expected = az.compare({name: model.to_arviz() for name, model in fits.items()}, round_to="none")
    assert comparison.index.tolist() == expected.index.tolist() == ["full", "age"]
    np.testing.assert_allclose(comparison["elpd"], expected["elpd"], atol=0.3)
    np.testing.assert_allclose(comparison["diff_se"], expected["dse"], atol=0.1)
    np.testing.assert_allclose(comparison["weight"], expected["weight"], atol=0.02)


def test_compare_models_gives_the_same_result_for_counts_and_rows(table):
    counts = table.groupby(["smoker", "city", "ill"], as_index=False).size()
    results = []
    for source, options in [(table, {}), (counts, {"counts": "size"})]:
        fits = {name: bn.fit(source, formula=f"ill ~ {name}", seed=1, **options) for name in ("smoker", "city")}
        results.append(pd.DataFrame(bn.compare_models(fits)).drop(columns="weight"))
    pd.testing.assert_frame_equal(*results, atol=0.4, rtol=0)


def test_compare_models_rejects_different_rows_and_outcomes(fit, table):
    with pytest.raises(bn.InputError, match="different rows"):
        bn.compare_models({"all": fit, "subset": bn.fit(table.head(150), "ill", seed=1)})
    with pytest.raises(bn.InputError, match="one outcome"):
        bn.compare_models({"ill": fit, "smoker": bn.fit(table, "smoker", seed=1)})


def test_loaded_model_cannot_be_exported_or_compared(fit, tmp_path):
    fit.save(tmp_path / "model.nc")
    loaded_fit = bn.load(tmp_path / "model.nc")
    with pytest.raises(bn.InputError, match="no training rows"):
        loaded_fit.to_arviz()
    with pytest.raises(bn.InputError, match="no training rows"):
        bn.compare_models({"fitted": fit, "loaded": loaded_fit})
