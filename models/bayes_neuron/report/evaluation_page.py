"""The part of a page that says how well a model predicts."""

import math
from collections.abc import Callable

import pandas as pd
from matplotlib.figure import Figure

from bayes_neuron.analysis.evaluation import Evaluation
from bayes_neuron.common.formatting import format_count, format_number
from bayes_neuron.report import style
from bayes_neuron.report.fit_files import summarize_verdict
from bayes_neuron.report.page import Page
from bayes_neuron.report.rendering import FigureBuilders

_SCORE_LABELS = {
    "accuracy": "Accuracy (higher is better)",
    "precision": "Precision: flagged cases that were events",
    "recall": "Recall: events that were flagged",
    "auc": "AUC (0.5 is chance, 1 is perfect)",
    "log_loss": "Log loss (lower is better)",
    "brier": "Brier score (lower is better)",
    "expected_cost": "Expected cost per case",
}
_RECORDED_FIELDS = (
    "method",
    "cases",
    "threshold",
    "metrics",
    "baseline",
    "standard_errors",
    "expected_costs",
    "confusion",
    "calibration",
)
FIGURE_HEIGHT = 3.2


def _draw_roc_curve(evaluation: Evaluation) -> Figure:
    figure, axes = style.create_axes(style.HALF_WIDTH, FIGURE_HEIGHT)
    axes.plot(*evaluation.roc.to_numpy().T, label=f"model, AUC {evaluation.metrics['auc']:.3f}")
    axes.plot([0, 1], [0, 1], "--", color=style.GREY, linewidth=1, label="base rate")
    axes.set(title="ROC curve", xlabel="Share of other cases flagged", ylabel="Share of events found")
    axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    axes.legend(loc="lower right")
    return figure


def _draw_calibration(evaluation: Evaluation) -> Figure:
    figure, axes = style.create_axes(style.HALF_WIDTH, FIGURE_HEIGHT)
    table = evaluation.calibration
    maximum = min(1.0, 1.1 * table[["predicted", "upper"]].to_numpy().max())
    axes.plot([0, maximum], [0, maximum], "--", color=style.GREY, linewidth=1, label="perfect")
    axes.vlines(table["predicted"], table["lower"], table["upper"], linewidth=1.5)
    axes.plot(table["predicted"], table["observed"], "o", markersize=5, label="groups of cases")
    axes.set(
        title="Calibration",
        xlabel=f"Predicted P({style.format_label(evaluation.outcome, 22)})",
        ylabel="Share observed",
    )
    axes.locator_params(nbins=4)
    axes.legend(loc="upper left")
    return figure


def _draw_decision_curve(evaluation: Evaluation) -> Figure:
    figure, axes = style.create_axes(style.HALF_WIDTH, FIGURE_HEIGHT)
    curve = evaluation.decision_curve
    axes.plot(curve["threshold"], curve["model"], label="model")
    axes.plot(curve["threshold"], curve["treat_everyone"], "--", linewidth=1.2, label="treat everyone")
    axes.axhline(0, color=style.GREY, linewidth=1, label="treat no one")
    if evaluation.expected_costs:
        axes.axvline(evaluation.threshold, color=style.TEXT_COLOR, linestyle=":", label="your threshold")
    highest = max(curve["model"].max(), 1e-9)
    axes.set(
        title="Decision curve", xlabel="Threshold", ylabel="Net benefit per case", ylim=(-0.15 * highest, 1.3 * highest)
    )
    axes.locator_params(nbins=4)
    axes.legend(loc="upper right", labelspacing=0.2)
    return figure


def list_performance_figures(get_evaluation: Callable[[], Evaluation], has_roc_curve: bool = True) -> FigureBuilders:
    builders: FigureBuilders = {"roc": lambda: _draw_roc_curve(get_evaluation())} if has_roc_curve else {}
    return builders | {
        "calibration": lambda: _draw_calibration(get_evaluation()),
        "decision_curve": lambda: _draw_decision_curve(get_evaluation()),
    }


def _format_score(value: float) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.3f}" if value >= 0.01 else format_number(value)


def add_scores(page: Page, evaluation: Evaluation, caption: str) -> None:
    table = evaluation.summary()
    page.add_table(table.rename(index=_SCORE_LABELS), caption, dict.fromkeys(table, _format_score))


def add_performance(page: Page, evaluation: Evaluation, figures: FigureBuilders) -> None:
    metrics = evaluation.metrics
    baseline = evaluation.baseline
    outcome = evaluation.outcome
    page.add_paragraph(
        f"On {format_count(evaluation.cases, 'case')} ({evaluation.method}), the log loss is "
        f"{_format_score(metrics['log_loss'])}, "
        f"against {_format_score(baseline['log_loss'])} for always predicting the base rate.",
        evaluation.format_costs() if evaluation.expected_costs else "",
        *evaluation.notes,
    )
    add_scores(page, evaluation, f"Scores for predicting {outcome}, beside always predicting the base rate.")
    descriptions = {
        "roc": f"The ROC curve, with an area of {metrics['auc']:.2f} below it",
        "calibration": (
            f"Observed against predicted shares of {outcome} in {len(evaluation.calibration)} groups of cases"
        ),
        "decision_curve": (
            "The net benefit of acting on the model at each threshold, beside treating everyone or no one"
        ),
    }
    page.add_figures(
        {name: figures[name] for name in descriptions if name in figures},
        "The further the ROC curve bows to the top left, the better the model ranks cases. Its probabilities can be "
        "taken at face value where the calibration marks, with their 95% intervals, lie on the diagonal. Acting on "
        "the model pays at the thresholds where its decision curve is the highest.",
        descriptions,
    )
    with page.fold("The confusion matrix, and the most surprising rows"):
        rule = f"a probability of {evaluation.threshold:.3g} or more counts as predicting {outcome}"
        page.add_table(evaluation.confusion, f"Confusion matrix: right answers lie on the diagonal; {rule}.")
        surprises = evaluation.surprises()
        column = f"predicted P({outcome})"
        table = pd.DataFrame(
            {
                "outcome": [outcome.class_names[label] for label in surprises["outcome"]],
                column: surprises["probability"].to_numpy(),
            },
            pd.Index(surprises["row"].to_numpy(), name="row"),
        )
        caption = (
            "The rows that surprise the model most. One whose outcome seemed all but impossible may hold an error."
        )
        page.add_table(table, caption, {column: _format_case_probability})
    page.add_results(evaluation={name: getattr(evaluation, name) for name in _RECORDED_FIELDS})


def _format_case_probability(probability: float) -> str:
    """Keep three significant digits of the distance from 0 or 1, so that rare events differ."""
    digit_count = 2 - math.floor(math.log10(max(min(probability, 1 - probability), 1e-7)))
    return f"{probability:.{digit_count}f}"


def list_figures(evaluation: Evaluation) -> FigureBuilders:
    return list_performance_figures(lambda: evaluation, len(evaluation.roc) > 0)


def compose_page(page: Page, evaluation: Evaluation) -> None:
    page.title = f"How well is {evaluation.outcome} predicted?"
    page.input_paths += evaluation.paths
    page.add_results(kind="evaluation", event=str(evaluation.outcome), verdict=summarize_verdict(evaluation.verdict))
    if not evaluation.verdict.ok:
        page.add_block("verdict", ok=False, text=evaluation.verdict.headline, lines=evaluation.verdict.problems)
    add_performance(page, evaluation, list_figures(evaluation))
