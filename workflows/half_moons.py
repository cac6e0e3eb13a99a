"""More than one neuron: a small hidden layer on two half-moons, sampled by the same Langevin step and by NUTS."""

from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.datasets import make_moons

import bayes_neuron as bn

OUTPUT_DIRECTORY = Path(__file__).resolve().parents[1] / "reports" / "half_moons"
HIDDEN_COUNT = 6
X1 = np.linspace(-2.6, 2.6, 45)
X2 = np.linspace(-2.2, 2.2, 40)


def compute_activation(X: np.ndarray, first: Any, bias: Any, second: Any, offset: Any) -> Any:
    """The network, for PyMC's variables and for one draw of them alike."""
    return np.tanh(X @ first + bias) @ second + offset


def predict_draws(run: Any, X: np.ndarray, stride: int = 1) -> np.ndarray:
    """P(t = 1) as (chains, draws, rows)."""
    parts = [run.posterior[name].to_numpy()[:, ::stride] for name in ("first", "bias", "second", "offset")]
    return expit(
        [[compute_activation(X, *draw) for draw in zip(*chain, strict=True)] for chain in zip(*parts, strict=True)]
    )


def main(output_directory: Path = OUTPUT_DIRECTORY) -> None:
    X, t = make_moons(100, noise=0.2, random_state=1)
    X -= X.mean(axis=0)

    with pm.Model():
        first = pm.Normal("first", 0, 2, shape=(2, HIDDEN_COUNT))
        bias = pm.Normal("bias", 0, 2, shape=HIDDEN_COUNT)
        second = pm.Normal("second", 0, 2, shape=HIDDEN_COUNT)
        offset = pm.Normal("offset", 0, 2)
        pm.Bernoulli("t", logit_p=compute_activation(X, first, bias, second, offset), observed=t)
        options = {"draws": 1000, "chains": 4, "random_seed": 1, "quiet": True, "compute_convergence_checks": False}
        runs = {
            "Langevin": pm.sample(step=bn.Langevin(), **options),
            "NUTS": pm.sample(nuts_sampler="pymc", target_accept=0.9, **options),
        }

    # Hidden units can swap places or flip signs, so the weights have many equal modes. Predictions have one.
    probes = {name: predict_draws(run, X[::5]) for name, run in runs.items()}
    rows = {}
    for name, run in runs.items():
        predicted = az.from_dict(
            {"posterior": {"p": probes[name]}, "sample_stats": {"diverging": run.sample_stats["diverging"]}}
        )
        rows[name] = {
            "converged": bn.diagnose(predicted).ok,
            "R-hat": float(az.rhat(predicted)["p"].max()),
            "bulk ESS": float(az.ess(predicted)["p"].min()),
            "divergences": int(run.sample_stats["diverging"].sum()),
            "seconds": run.posterior.attrs["sampling_time"],
        }
    table = pd.DataFrame.from_dict(rows, "index")
    agreement = bn.agreement(*probes.values())

    points = pd.DataFrame({"x1": X[:, 0], "x2": X[:, 1], "t": t})
    flexible_fit = bn.fit(points, "t", flexible=True, seed=1)

    with bn.Page(output_directory, "More than one neuron") as page:
        page.add_results(samplers=table, gap=agreement.gap)
        page.add_paragraph(
            "One neuron can only draw a straight line. "
            f"A layer of {HIDDEN_COUNT} tanh units beneath it bends the line around",
            "two interleaved half-moons. The model is declared in PyMC, "
            "and the same Langevin step samples it unchanged.",
            f"With flexible=True the single neuron bends it too, through curved inputs: {flexible_fit.formula}.",
        )
        page.add_figure(
            "boundary",
            draw_maps(runs, flexible_fit, X, t),
            "Above, the probability, with lines at 0.1, 0.5 and 0.9. Below, the uncertainty: "
            "greatest along the boundary and away from the data.",
        )
        page.add_paragraph(
            "Hidden units can swap places or flip signs without changing any prediction, so chains need not agree on",
            f"the weights. Convergence is judged on the predictions at {len(X[::5])} of the points. There the samplers",
            f"{'agree' if agreement.ok else 'disagree'}: the largest gap is {agreement.gap:.1f} Monte Carlo standard",
            f"errors, and chance explains up to {agreement.limit:.1f}.",
        )
        page.add_table(table, "R-hat and ESS are those of the worst prediction.", {"R-hat": "{:.3f}".format})


def draw_maps(runs: dict[str, Any], flexible_fit: bn.Fit, X: np.ndarray, t: np.ndarray) -> Figure:
    figure = Figure(figsize=(9.6, 5.4))
    grid = np.stack(np.meshgrid(X1, X2), axis=-1).reshape(-1, 2)
    draws = {f"Hidden layer, {name}": predict_draws(run, grid, stride=2) for name, run in runs.items()}
    draws["One neuron, flexible"] = flexible_fit.predict_draws(pd.DataFrame(grid, columns=["x1", "x2"])).to_numpy()
    above, below = figure.subplots(2, 3, sharex=True, sharey=True, subplot_kw={"xlabel": "x₁", "ylabel": "x₂"})
    for top, bottom, (name, values) in zip(above, below, draws.items(), strict=True):
        p = values.reshape(-1, len(X2), len(X1))
        probability = bn.draw_probability(top, X1, X2, p.mean(axis=0))
        uncertainty = bn.draw_uncertainty(bottom, X1, X2, np.ptp(np.quantile(p, [0.025, 0.975], axis=0), axis=0))
        top.set_title(name)
        for axes in (top, bottom):
            bn.draw_points(axes, X[:, 0], X[:, 1], t)
            axes.label_outer()
    figure.colorbar(probability, ax=above, label="P(t = 1)")
    figure.colorbar(uncertainty, ax=below, label="Width of the 95% interval")
    return figure


if __name__ == "__main__":
    main()
