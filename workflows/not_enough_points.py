"""Ten points are not enough to fix a boundary, so average over all the boundaries that they allow."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure
from scipy.special import expit, log_expit
from sklearn.metrics import log_loss

import bayes_neuron as bn

OUTPUT_DIRECTORY = Path(__file__).resolve().parents[1] / "reports" / "not_enough_points"
ETA = ALPHA = 0.01
X1 = np.linspace(0, 5, 50)
X2 = np.linspace(0, 10, 50)
GRID = np.stack(np.broadcast_arrays(1, *np.meshgrid(X1, X2)), axis=-1).reshape(-1, 3)

type Data = tuple[np.ndarray, np.ndarray]


def simulate_points(n: int, rng: np.random.Generator) -> Data:
    x1, x2 = rng.uniform((0, 0), (5, 10), (n, 2)).T
    return np.column_stack([np.ones(n), x1, x2]), (x2 > 6 - x1 / 2).astype(int)


def compute_held_out_losses(rng: np.random.Generator) -> dict[str, float]:
    (X, t) = simulate_points(10, rng)
    (new, truth) = simulate_points(1000, rng)
    gaussian = bn.laplace(X, t, ALPHA)
    draws = bn.sample(X, t, ALPHA, seed=int(rng.integers(2**31))).posterior["w"]
    predictions = {
        "best fit": expit(new @ gaussian.mode),
        "Laplace": gaussian.predict(new),
        "full posterior": bn.predictive(new, draws).probability,
    }
    return {name: log_loss(truth, y) for name, y in predictions.items()}


def main(output_directory: Path = OUTPUT_DIRECTORY) -> None:
    rng = np.random.default_rng(1)
    all_inputs, labels = simulate_points(100, rng)
    X, t = ten = all_inputs[:10], labels[:10]

    descent_weights = bn.train(X, t, alpha=ALPHA, rate=ETA, tolerance=0, max_updates=1000).weights
    with bn.neuron_model(X, t, ALPHA):
        textbook = bn.Langevin(step_size=np.sqrt(2 * ETA), n_steps=1, adapt=False)
        start = {"w": np.array([-10.0, 2.0, 3.0])}
        chain = pm.sample(30_000, tune=10_000, chains=1, step=textbook, initvals=start, random_seed=1, quiet=True)
    draws = chain.posterior["w"].to_numpy()[0]
    acceptance = float(chain.sample_stats["moved"].mean())

    sizes = {f"{n} points": (all_inputs[:n], labels[:n]) for n in (10, 30, 100)}
    panels_by_size = {
        name: (data, create_predictor(bn.sample(*data, ALPHA, seed=1).posterior["w"])) for name, data in sizes.items()
    }

    losses = pd.DataFrame([compute_held_out_losses(rng) for _ in range(200)])
    gaps = losses.sub(losses["full posterior"], axis=0)
    scores = pd.DataFrame({"mean": losses.mean(), "median": losses.median(), "worst": losses.max()})
    scores = scores.assign(**{"mean excess": gaps.mean(), "its standard error": gaps.sem()})

    with bn.Page(output_directory, "Ten points are not enough") as page:
        page.add_results(descent_weights=descent_weights, acceptance=acceptance, scores=scores)
        page.add_paragraph(
            "Points fall evenly on a rectangle, and are labelled 1 above the line x₂ = 6 − x₁/2. "
            "The neuron must find that line."
        )
        page.add_figure(
            "objective",
            draw_objective(all_inputs, labels),
            "The objective for 100 points with the bias at 0: one bowl, so descent cannot get lost.",
        )
        page.add_heading("Descend, then wander")
        page.add_paragraph(
            "With ten points, 1,000 steps of descent give one set of weights. Adding noise to each step, and a test",
            f"that rejects a few, turns descent into the Langevin method: it accepted {acceptance:.0%} of 30,000 kept",
            "steps, and roamed over weights that explain the ten points about as well.",
        )
        page.add_figure(
            "weight_space",
            draw_weight_space(draws, descent_weights),
            "Every tenth draw. The descent's end point is short of the bulk of plausible weights.",
        )
        page.add_figure(
            "boundaries",
            draw_boundaries(ten, draws[::1000][-25:]),
            "25 boundaries, 1,000 iterations apart. The data cannot tell them from the true line.",
        )
        page.add_heading("Average")
        panels = {
            "point estimate": (ten, lambda grid: expit(grid @ descent_weights)),
            "averaged over draws": (ten, create_predictor(draws[::10])),
        }
        page.add_figure(
            "contours",
            draw_maps(panels),
            "The lines mark 0.1, 0.5 and 0.9. One set of weights gives parallel lines; "
            "the average fans out away from the data.",
        )
        page.add_figure(
            "tightening",
            draw_maps(panels_by_size),
            "With more points the doubt shrinks towards the true line (tuned sampler).",
        )
        page.add_heading("Does averaging predict better?")
        page.add_paragraph(
            "Over 200 fresh sets of ten points, "
            f"the lowest mean test log loss is that of the {scores['mean'].idxmin()},",
            f"and the lowest median that of the {scores['median'].idxmin()}. The full posterior beats the best fit on",
            f"{(gaps['best fit'] > 0).sum()} of the sets, and Laplace on {(gaps['Laplace'] > 0).sum()}. "
            "The best fit is",
            "the exact mode. Laplace centres a symmetric bell on a lopsided posterior, which leaves it too unsure.",
        )
        page.add_table(
            scores, "Log loss on 1,000 new points, lower being better; the excess is over the full posterior."
        )


def create_predictor(draws: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return lambda grid: bn.predictive(grid, draws).probability


def draw_objective(X: np.ndarray, t: np.ndarray) -> Figure:
    figure = Figure()
    w = np.stack(np.meshgrid(np.linspace(-2.5, 1.5, 120), np.linspace(-0.7, 1.7, 120)), axis=-1)
    energy = -log_expit(w @ X[:, 1:].T * (2 * t - 1)).sum(axis=-1) + ALPHA / 2 * (w**2).sum(axis=-1)
    axes = figure.add_subplot(xlabel="w₁", ylabel="w₂")
    axes.clabel(
        axes.contour(w[..., 0], w[..., 1], energy, [50, 55, 65, 80, 110, 160, 250, 400], colors="C0", linewidths=1)
    )
    axes.plot(*bn.laplace(X[:, 1:], t, ALPHA).mode, "C1*", markersize=12)
    return figure


def draw_weight_space(draws: np.ndarray, descent_weights: np.ndarray) -> Figure:
    figure = Figure(figsize=(6.4, 3.4))
    for axes, weight_index in zip(figure.subplots(1, 2, sharey=True), (0, 1), strict=True):
        axes.plot(
            *draws[::10, [weight_index, 2]].T, ".", markersize=4, alpha=0.4, markeredgewidth=0, label="Langevin draws"
        )
        axes.plot(*descent_weights[[weight_index, 2]], "*", markersize=13, label="end of descent")
        axes.set(xlabel=["bias", "w₁"][weight_index], ylabel="w₂")
        axes.label_outer()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, markerscale=1.3)
    return figure


def draw_boundaries(data: Data, draws: np.ndarray) -> Figure:
    figure = Figure()
    axes = figure.add_subplot(xlim=(0, 5), ylim=(0, 10), xlabel="x₁", ylabel="x₂")
    lines = axes.plot(X1, -(draws[:, 0] + np.outer(X1, draws[:, 1])) / draws[:, 2], color="grey", linewidth=0.6)
    lines[0].set_label("draws")
    axes.plot(X1, 6 - X1 / 2, "C2", linewidth=2.5, label="true line")
    bn.draw_points(axes, data[0][:, 1], data[0][:, 2], data[1])
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def draw_maps(panels: dict[str, tuple[Data, Callable[[np.ndarray], np.ndarray]]]) -> Figure:
    figure = Figure(figsize=(3.2 * len(panels), 3.7))
    for axes, (title, ((X, t), predict)) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        shading = bn.draw_probability(axes, X1, X2, predict(GRID).reshape(len(X2), len(X1)))
        axes.plot(X1, 6 - X1 / 2, "C2", linewidth=2, label="true line")
        bn.draw_points(axes, X[:, 1], X[:, 2], t)
        axes.set(title=title, xlabel="x₁", ylabel="x₂")
        axes.label_outer()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.colorbar(shading, ax=figure.axes, label="P(t = 1)", pad=0.02)
    return figure


if __name__ == "__main__":
    main()
