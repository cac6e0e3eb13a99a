import json

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest

import bayes_neuron as bn
from bayes_neuron.storage import netcdf
from support import FIXTURES, simulate_clinics, simulate_patients


@pytest.fixture
def model_path(fit, tmp_path):
    fit.save(tmp_path / "model.nc")
    return tmp_path / "model.nc"


def test_model_round_trips_and_arviz_opens_it(full_fit, tmp_path):
    full_fit.save(tmp_path / "model.nc")
    loaded = bn.load(tmp_path / "model.nc")
    assert (loaded.verdict, loaded.model.metadata, loaded.model.spec) == (
        full_fit.verdict,
        full_fit.model.metadata,
        full_fit.model.spec,
    )
    pd.testing.assert_frame_equal(loaded.summary(), full_fit.summary())
    table = simulate_clinics()[:40]
    pd.testing.assert_frame_equal(loaded.predict(table), full_fit.predict(table), check_exact=True)
    assert "u_clinic" in az.from_netcdf(tmp_path / "model.nc").posterior


@pytest.mark.parametrize("terms", ["age:dose", "smoker * (age + I(age**2))", "poly(dose, 2) + age:smoker"])
def test_standardization_of_the_prior_round_trips(terms, table, tmp_path):
    fit = bn.fit(table, formula=f"ill ~ {terms}", draws=10, seed=1)
    fit.save(tmp_path / "model.nc")
    assert bn.load(tmp_path / "model.nc").model.spec == fit.model.spec


def test_format_2_keeps_every_code_that_it_took_for_missing():
    """Release 0.2.0 took any code below a non-negative range, or beyond twice the range, for missing."""
    row = pd.read_csv(FIXTURES / "model_v2_gaps_predictions.csv").iloc[[0] * 5]
    predictions = bn.load(FIXTURES / "model_v2_gaps.nc").predict(row.assign(age=[np.nan, -9, 777, 9998, 99]))
    assert np.isclose(predictions.probability, predictions.probability.iloc[0]).tolist() == [True] * 4 + [False]


def test_levels_of_a_large_model_are_thinned(full_fit, tmp_path, monkeypatch):
    monkeypatch.setattr(netcdf, "MAX_LEVEL_ELEMENTS", 90_000)
    full_fit.save(tmp_path / "model.nc")
    bn.load(tmp_path / "model.nc").save(tmp_path / "again.nc")
    loaded = bn.load(tmp_path / "again.nc")
    table = simulate_clinics()[:5]
    assert loaded.idata.posterior.sizes["thinned_draw"] == 250
    np.testing.assert_allclose(loaded.predict_draws(table)[:, ::4], full_fit.predict_draws(table)[:, ::4])


def test_file_does_not_grow_with_the_rows(model_path):
    bn.fit(simulate_patients(20_000), "ill", seed=1).save(larger_path := model_path.with_name("larger.nc"))
    assert larger_path.stat().st_size < 1.1 * model_path.stat().st_size < 500_000


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("model_*.nc")), ids=lambda path: path.stem)
def test_released_model_opens_whole_and_predicts_as_before(path, tmp_path):
    table_path = path.with_name(f"{path.stem}_predictions.csv")
    columns = ["probability", "lower", "upper"]
    bn.load(path).save(tmp_path / "model.nc")
    for fit in (bn.load(path), bn.load(tmp_path / "model.nc")):
        np.testing.assert_allclose(fit.predict(table_path)[columns], pd.read_csv(table_path)[columns], rtol=1e-12)
        assert fit.seed == 1 and fit.verdict.ok == ("failed" not in path.stem)
        assert np.isfinite(fit.summary()[["mean", "sd", "r_hat"]].to_numpy()).all()


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("model_*_summary.csv")), ids=lambda path: path.stem)
def test_released_model_keeps_its_summary_and_has_a_finding(path):
    fit = bn.load(path.with_name(path.name.replace("_summary.csv", ".nc")))
    expected = pd.read_csv(path, index_col=0)
    assert fit.summary().index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(fit.summary()[["mean", "sd"]], expected, rtol=1e-9)
    assert str(fit.model.spec.outcome) in fit.report_data.finding
    assert len(fit.report_data.calculator.draws)


@pytest.mark.parametrize("name", ["default", "raw", "counts", "trials", "tall"])
def test_release_0_1_0_results_are_reproduced_with_its_alpha(name):
    expected = json.loads((FIXTURES / "release_0_1_0_results.json").read_bytes())[name]
    table = simulate_patients(5000 if name == "tall" else 200)
    coarse = table.assign(age=table.age.round(-1)).drop(columns="dose")
    options = {"raw": True} if name == "raw" else {}
    if name == "counts":
        table = coarse.value_counts().reset_index()
        options = {"counts": "count"}
    if name == "trials":
        table = (
            coarse.assign(ill=coarse.ill == "yes")
            .groupby(["age", "smoker", "city"])
            .ill.agg(ill="sum", n="size")
            .reset_index()
        )
        options = {"trials": "n"}
    fit = bn.fit(table, "ill", alpha=1.0, seed=1, **options)
    summary = fit.summary()
    assert summary.index.tolist() == expected["weights"]
    # Both runs have the same Monte Carlo error. Rounding differs between processors, so the draws may differ.
    assert (np.abs(summary["mean"] - expected["mean"]) < 5 * summary["sd"] * np.sqrt(2 / summary["ess_bulk"])).all()


def edit_file(change):
    def apply_change(path):
        with h5py.File(path, "r+") as file:
            change(file)

    return apply_change


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
        (lambda path: path.write_text("x,y\n"), "damaged"),
        (lambda path: path.unlink(), "no model file"),
        (edit_file(lambda file: file["posterior/w"].__setitem__((0, 0, 0), 1.0)), "damaged"),
        (edit_file(lambda file: file.attrs.__delitem__("format")), "not a bayes-neuron model"),
        (edit_file(lambda file: file.attrs.modify("format_version", 99)), "Upgrade"),
    ],
)
def test_damaged_foreign_or_newer_file_is_refused(model_path, corrupt_file, message):
    corrupt_file(model_path)
    with pytest.raises(bn.InputError, match=message):
        bn.load(model_path)


def test_interrupted_write_leaves_the_earlier_file(fit, model_path, monkeypatch):
    def write_half(model, path):
        path.write_text("half")
        raise KeyboardInterrupt

    content = model_path.read_bytes()
    monkeypatch.setattr(netcdf, "write_model", write_half)
    with pytest.raises(KeyboardInterrupt):
        fit.save(model_path)
    assert model_path.read_bytes() == content and list(model_path.parent.iterdir()) == [model_path]
