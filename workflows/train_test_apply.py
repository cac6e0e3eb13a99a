"""Train a neuron on nine rows of random bits by the delta rule, test it, and apply it to every possible input."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn import metrics

import bayes_neuron as bn

OUTPUT_DIRECTORY = Path(__file__).resolve().parents[1] / "reports" / "train_test_apply"
ALPHA = 0.1


def main(output_directory: Path = OUTPUT_DIRECTORY) -> None:
    # The label is the first bit. There is no bias.
    training = np.random.RandomState(3).randint(2, size=(9, 7))
    testing = np.random.RandomState(222).randint(2, size=(9, 7))
    start = 2 * np.random.RandomState(1).random_sample((7, 1)) - 1

    trained = bn.train(training, training[:, 0], "squared", rate=1, start=start, tolerance=3e-5)
    tested = expit(testing @ trained.weights)
    confusion = metrics.confusion_matrix(testing[:, 0], tested >= 0.5)

    all_inputs = np.array(list(product([0, 1], repeat=7)))
    draws = bn.sample(training, training[:, 0], ALPHA, draws=5000, seed=1).posterior["w"]
    outputs = {
        "delta rule": expit(all_inputs @ trained.weights),
        "Bayesian": bn.predictive(all_inputs, draws).probability,
    }
    scores = pd.DataFrame.from_dict({name: compute_scores(all_inputs[:, 0], y) for name, y in outputs.items()}, "index")

    with bn.Page(output_directory, "Train, test, apply") as page:
        page.add_results(
            updates=trained.updates, weights=trained.weights, tested=tested, confusion=confusion, scores=scores
        )
        page.add_heading("Train")
        page.add_paragraph(
            "Nine rows of seven random bits are each labelled by their first bit. The neuron is not told so. It",
            "adjusts its weights by the delta rule, "
            f"and stops by {trained.stopped_by} after {trained.updates:,} updates.",
        )
        page.add_figure(
            "neuron",
            draw_neuron(trained.weights),
            "The trained neuron. Thicker lines are larger weights; dashed ones are negative.",
        )
        page.add_figures(
            {"sigmoid": draw_sigmoid(), "learning_curve": draw_learning_curve(trained.losses)},
            "Each update is scaled by the sigmoid's slope, so learning slows as the outputs near 0 and 1.",
        )
        page.add_heading("Test")
        page.add_paragraph(
            f"It gets {confusion.trace()} of 9 fresh rows right, giving the second a probability of {tested[1]:.3f}."
        )
        page.add_figures(
            draw_test_scores(testing[:, 0], tested),
            "Right answers lie on the matrix's diagonal; a perfect ROC curve hugs the corner.",
        )
        page.add_heading("Apply")
        page.add_paragraph(
            "Nine test rows flatter it. The training rows fit many rules besides the true one, and the delta rule",
            f"commits to one of them. The Bayesian neuron (α = {ALPHA}) averages over them all, "
            "so its mistakes are less bold.",
            "Caution has a price: this rule has no noise at all, which rewards the delta rule's confidence with a",
            f"log loss of {scores['log loss'].iloc[0]:.2f} against {scores['log loss'].iloc[1]:.2f}.",
        )
        page.add_table(
            scores,
            "Both neurons on all 128 possible inputs. "
            "The boldest mistake is the most probability given to a wrong answer.",
        )
        page.add_figure(
            "all_inputs",
            draw_both_outputs(outputs, all_inputs[:, 0]),
            "Each mark is one input. Triangles belong at the top right, circles at the bottom left.",
        )


def compute_scores(t: np.ndarray, y: np.ndarray) -> dict[str, float]:
    return {
        "wrong": int(((y >= 0.5) != t).sum()),
        "boldest mistake": np.abs(t - y).max(),
        "log loss": metrics.log_loss(t, y),
    }


def draw_neuron(weights: np.ndarray) -> Figure:
    figure = Figure(figsize=(6.4, 3.6))
    axes = figure.add_subplot(xlim=(-0.4, 5), ylim=(3.6, -3.6))
    circle: dict[str, Any] = {
        "ha": "center",
        "va": "center",
        "bbox": {"boxstyle": "circle,pad=0.35", "facecolor": "white"},
    }
    for bit, weight in enumerate(weights):
        height = bit - 3
        axes.plot([0, 2.6], [height, 0], "C1-" if weight > 0 else "C0--", linewidth=0.7 + abs(weight) / 3)
        axes.text(0, height, f"$x_{bit + 1}$", **circle)
        axes.text(0.7, 0.73 * height, f"{weight:+.2f}", ha="center", va="center", backgroundcolor="white", size=9)
    axes.annotate("$y = σ(a)$", (2.6, 0), (4.1, 0), va="center", size=13, arrowprops={"arrowstyle": "<-"})
    axes.text(2.6, 0, "$a = w · x$", size=13, **circle)
    axes.set_axis_off()
    return figure


def draw_sigmoid() -> Figure:
    figure = Figure(figsize=(3.9, 3))
    a = np.linspace(-7, 7, 200)
    axes = figure.add_subplot(xlabel="Activation a")
    axes.plot(a, expit(a), label="σ(a)")
    axes.plot(a, expit(a) * expit(-a), "--", label="its slope")
    axes.legend()
    return figure


def draw_learning_curve(losses: np.ndarray) -> Figure:
    figure = Figure(figsize=(3.9, 3))
    figure.add_subplot(xlabel="Updates", ylabel="½ Σ (t − y)²").loglog(np.arange(1, len(losses)), losses[1:])
    return figure


def draw_test_scores(t: np.ndarray, y: np.ndarray) -> dict[str, Figure]:
    matrix = Figure(figsize=(3.9, 3.2))
    curve = Figure(figsize=(3.9, 3.2))
    metrics.ConfusionMatrixDisplay.from_predictions(
        t, (y >= 0.5).astype(int), ax=matrix.add_subplot(), cmap="Blues", colorbar=False
    )
    axes = curve.add_subplot(xlabel="False positive rate", ylabel="True positive rate")
    axes.plot(*metrics.roc_curve(t, y)[:2], label=f"AUC {metrics.roc_auc_score(t, y):.2f}")
    axes.plot([0, 1], [0, 1], "--", color="grey", label="chance")
    axes.legend(loc="lower right")
    return {"confusion": matrix, "roc": curve}


def draw_both_outputs(outputs: dict[str, np.ndarray], t: np.ndarray) -> Figure:
    figure = Figure()
    axes = figure.add_subplot(xlabel="P(t = 1) by the delta rule", ylabel="P(t = 1) by the Bayesian neuron")
    axes.axline((0, 0), (1, 1), color="grey", linestyle="--", linewidth=1)
    x, y = outputs.values()
    bn.draw_points(axes, x, y, t)
    axes.legend(loc="upper center", ncols=2)
    return figure


if __name__ == "__main__":
    main()
