"""On MacKay's ten points, the textbook Langevin step accepts nearly everything and still goes almost nowhere."""

from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure
from scipy.stats import norm

import bayes_neuron as bn

OUTPUT_DIRECTORY = Path(__file__).resolve().parents[1] / "reports" / "what_tuning_buys"
ALPHA = 0.01
ITERATIONS = 30_000
TEXTBOOK_STEP_SIZE = np.sqrt(0.02)
STEP_SIZES = [0.03, 0.07, TEXTBOOK_STEP_SIZE, 0.2, 0.28, 0.4, 0.55, 0.8]


def summarize_run(run: Any) -> dict[str, float]:
    bias = run.posterior["w"][..., 0]
    stats = run.sample_stats
    ess = float(az.ess(run)["w"].min())
    return {
        "mean of bias": float(bias.mean()),
        "sd of bias": float(bias.std()),
        "acceptance": float(stats["acceptance_rate"].mean()),
        "effective draws": ess,
        "per 1,000 gradients": 1000 * ess / float(stats["n_steps"].sum()),
    }


def main(output_directory: Path = OUTPUT_DIRECTORY) -> None:
    X, t = bn.ten_points()
    exact = bn.quadrature(X, t, ALPHA)
    gaussian = bn.laplace(X, t, ALPHA)

    def sample_chain(**options: Any) -> Any:
        start = {"w": gaussian.mode}
        return pm.sample(
            ITERATIONS, chains=1, initvals=start, random_seed=1, quiet=True, compute_convergence_checks=False, **options
        )

    with bn.neuron_model(X, t, ALPHA):
        textbook = {size: sample_chain(step=bn.Langevin(step_size=size, n_steps=1, adapt=False)) for size in STEP_SIZES}
        runs = {
            "textbook step": textbook[TEXTBOOK_STEP_SIZE],
            "tuned step": sample_chain(step=bn.Langevin()),
            "NUTS": sample_chain(nuts_sampler="pymc"),
        }

    sweep = pd.DataFrame([summarize_run(run) for run in textbook.values()], STEP_SIZES)
    table = pd.DataFrame([summarize_run(run) for run in runs.values()], list(runs))
    table.loc["Laplace", ["mean of bias", "sd of bias"]] = gaussian.mode[0], gaussian.covariance[0, 0] ** 0.5
    table.loc["exact", ["mean of bias", "sd of bias"]] = exact.mean[0], exact.sd[0]
    textbook_row = table.loc["textbook step"]
    tuned_row = table.loc["tuned step"]

    with bn.Page(output_directory, "What tuning buys") as page:
        page.add_results(methods=table, sweep=sweep.rename_axis("step size"))
        page.add_paragraph(
            f"At ε = √0.02 the textbook step accepts {textbook_row['acceptance']:.0%} of its proposals, which sounds "
            "healthy.",
            f"Yet its {ITERATIONS:,} iterations are worth about {textbook_row['effective draws']:.0f} independent "
            "draws.",
            "The posterior is a long, thin ridge, and a step short enough for its width needs thousands of moves to "
            "cover its length.",
            f"The tuned step learns that shape first, and gets {tuned_row['effective draws']:,.0f}.",
        )
        page.add_table(
            table, f"One chain of {ITERATIONS:,} draws each. Effective draws are the bulk ESS of the worst weight."
        )
        page.add_figure(
            "traces",
            draw_traces(runs),
            "The textbook chain drifts; the others cross the whole posterior every few draws.",
        )
        page.add_figure(
            "marginals",
            draw_marginals(runs, exact, gaussian),
            "The bias by each method, against the exact answer by quadrature. Laplace misses the long tail.",
        )
        page.add_paragraph(
            "No step size fixes this: longer steps are rejected more often, and the best is still far behind."
        )
        page.add_figure(
            "step_size",
            draw_step_size_sweep(sweep, table),
            "The textbook step at eight sizes; the ring marks the book's. "
            "So few effective draws are estimated only roughly.",
        )


def draw_traces(runs: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(6.4, 4.4))
    for axes, (name, run) in zip(figure.subplots(3, sharex=True, sharey=True), runs.items(), strict=True):
        axes.plot(np.arange(0, ITERATIONS, 10), run.posterior["w"][0, ::10, 0], linewidth=0.5)
        axes.set(title=name, ylabel="bias")
    axes.set_xlabel("Iteration (every tenth is drawn)")
    return figure


def draw_marginals(runs: dict[str, Any], exact: Any, gaussian: Any) -> Figure:
    figure = Figure(figsize=(6.4, 4.4))
    edges = np.linspace(-42, 12, 55)
    panels = dict(zip([*runs, "Laplace"], figure.subplots(2, 2, sharex=True, sharey=True).flat, strict=True))
    for name, axes in panels.items():
        if name in runs:
            axes.hist(runs[name].posterior["w"][0, :, 0], edges, density=True, alpha=0.5)
        else:
            axes.fill_between(edges, norm.pdf(edges, gaussian.mode[0], gaussian.covariance[0, 0] ** 0.5), alpha=0.5)
        axes.plot(*exact.marginal(0), "k", linewidth=1.2, label="exact")
        axes.set(title=name, xlim=edges[[0, -1]], xlabel="bias", ylabel="Density")
        axes.label_outer()
    axes.legend(loc="upper left")
    return figure


def draw_step_size_sweep(sweep: pd.DataFrame, table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(6.4, 3.3))
    left, right = figure.subplots(1, 2, sharex=True)
    for axes, column in ((left, "acceptance"), (right, "per 1,000 gradients")):
        axes.semilogx(sweep[column], "o-", markersize=4, label="textbook step")
        axes.plot(TEXTBOOK_STEP_SIZE, sweep.loc[TEXTBOOK_STEP_SIZE, column], "ko", markersize=11, fillstyle="none")
        axes.set_xticks([0.03, 0.1, 0.3, 0.8], ["0.03", "0.1", "0.3", "0.8"])
        axes.set_xticks([], minor=True)
    right.axhline(table.loc["tuned step", "per 1,000 gradients"], color="C1", label="tuned step")
    right.axhline(table.loc["NUTS", "per 1,000 gradients"], color="C2", linestyle="--", label="NUTS")
    left.set(xlabel="Step size ε", title="Acceptance", ylim=(0, 1.05))
    right.set(xlabel="Step size ε", title="Effective draws per 1,000 gradients", yscale="log")
    figure.legend(*right.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


if __name__ == "__main__":
    main()
