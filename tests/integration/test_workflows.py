"""Each workflow is run as it stands, and its numbers are read from the summary that it writes."""

import json
from importlib import import_module

import pandas as pd
import pytest

# In standard errors. Among up to 200 comparisons, chance passes it once in 100,000 runs.
MAX_Z_SCORE = 5.5


@pytest.fixture
def run_workflow(tmp_path):
    def run(name, subdirectory=""):
        import_module(name).main(tmp_path)
        return json.loads((tmp_path / subdirectory / "summary.json").read_bytes())

    return run


def to_frame(rows):
    return pd.DataFrame(rows).set_index("name")


def test_langevin_vs_nuts(run_workflow, tmp_path):
    ten = run_workflow("langevin_vs_nuts", "ten_points")
    cancer = json.loads((tmp_path / "breast_cancer" / "summary.json").read_bytes())
    for summary in (ten, cancer):
        assert to_frame(summary["samplers"])["r_hat"].max() <= 1.01 and summary["agreement"]["gap"] < MAX_Z_SCORE
        assert list(to_frame(summary["samplers"]).index) == ["langevin-pymc", "langevin", "nuts"]
        assert {"figures/boundary.png", "figures/energy_nuts.png"} <= set(summary["files"])
    assert [row["mode"] for row in ten["weights"]] == pytest.approx([-10.676, 1.228, 0.842], abs=1e-3)


def test_titanic(run_workflow):
    evaluation = run_workflow("titanic")["evaluation"]
    assert evaluation["method"] == "test table"
    assert evaluation["metrics"]["log_loss"] < evaluation["baseline"]["log_loss"]


def test_train_test_apply(run_workflow):
    summary = run_workflow("train_test_apply")
    assert abs(summary["updates"] - 55_717) <= 1
    assert summary["weights"] == pytest.approx([12.09, -2.832, -2.746, -5.038, -0.092, -2.835, 2.139], abs=5e-4)
    assert summary["tested"][1] == pytest.approx(0.799, abs=5e-4)
    assert summary["confusion"] == [[4, 0], [0, 5]]
    assert to_frame(summary["scores"])["boldest mistake"].idxmin() == "Bayesian"


def test_not_enough_points(run_workflow):
    alternatives = to_frame(run_workflow("not_enough_points")["scores"]).loc[["best fit", "Laplace"]]
    assert (alternatives["mean excess"] > 2 * alternatives["its standard error"]).all()


def test_what_tuning_buys(run_workflow):
    methods = to_frame(run_workflow("what_tuning_buys")["methods"])
    textbook, tuned, exact = (methods.loc[name] for name in ("textbook step", "tuned step", "exact"))
    # Acceptance follows the slow drift along the ridge, so it too has only a handful of effective draws.
    assert textbook["acceptance"] == pytest.approx(0.93, abs=0.04)
    assert textbook["effective draws"] < 50 and tuned["effective draws"] > 5000
    assert (
        abs(tuned["mean of bias"] - exact["mean of bias"]) < 5 * exact["sd of bias"] / tuned["effective draws"] ** 0.5
    )


def test_pima_evidence(run_workflow):
    evidences = run_workflow("pima_evidence")["evidences"]
    assert [row["ours"] for row in evidences] == pytest.approx([-257.23, -259.86, -247.30, -247.56], abs=0.01)
    assert all(row["trusted"] for row in evidences)


def test_half_moons(run_workflow):
    summary = run_workflow("half_moons")
    assert summary["gap"] < MAX_Z_SCORE and to_frame(summary["samplers"])["R-hat"].max() <= 1.01


def test_arsenic_wells(run_workflow):
    weights = pd.DataFrame(run_workflow("arsenic_wells")["weights"]).set_index("weight")
    assert weights.loc["log(arsenic)", "mean"] == pytest.approx(0.985, abs=0.03)


def test_partial_pooling(run_workflow):
    summary = run_workflow("partial_pooling")
    assert summary["models"][0]["name"] == "partial pooling"
    assert summary["spreads"]["partial pooling"] < summary["spreads"]["no pooling"]
