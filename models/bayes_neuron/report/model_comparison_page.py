"""The page that ranks models."""

import pandas as pd

from bayes_neuron.api.model_comparison import CLEAR_DIFFERENCE_IN_ERRORS, ModelComparison
from bayes_neuron.report.fit_files import summarize_verdict
from bayes_neuron.report.interval_figures import draw_forest
from bayes_neuron.report.page import Page
from bayes_neuron.report.rendering import FigureBuilders

_COLUMN_LABELS = {
    "elpd_diff": "difference",
    "diff_se": "SE",
    "log_loss": "log loss",
}


def list_figures(comparison: ModelComparison) -> FigureBuilders:
    differences = comparison["elpd_diff"]
    margins = CLEAR_DIFFERENCE_IN_ERRORS * comparison["diff_se"]
    table = pd.DataFrame({"estimate": differences, "lower": differences - margins, "upper": differences + margins})
    return {"differences": lambda: draw_forest({"": table}, "elpd less that of the best model", is_log_odds=False)}


def compose_page(page: Page, comparison: ModelComparison) -> None:
    table = pd.DataFrame(comparison)
    page.title = f"Which model predicts {comparison.outcome} best?"
    page.input_paths += comparison.paths
    page.add_results(
        kind="model_comparison",
        verdict=summarize_verdict(comparison.verdict),
        models=table,
        formulas=comparison.formulas,
    )
    page.add_block("finding", text=comparison.format_conclusion())
    if not comparison.verdict.ok:
        page.add_block("verdict", ok=False, text=comparison.verdict.headline, lines=comparison.verdict.problems)
    page.add_figure(
        "differences",
        list_figures(comparison)["differences"],
        "Each model's distance from the best, ± two standard errors of the paired difference. A line that reaches "
        "zero is a tie.",
    )
    caption = (
        "elpd is the sum over cases of the log probability that a model gave each outcome without having seen it; "
        "higher is better. SE is the difference's standard error. The stacking weights give the mixture of these "
        "models that predicts best."
    )
    formats = dict.fromkeys(["elpd", "difference", "SE"], "{:,.1f}".format) | {"weight": "{:.2f}".format}
    page.add_table(table.rename(columns=_COLUMN_LABELS), caption, formats)
    page.add_list(f"{name}: {formula}" for name, formula in comparison.formulas.items() if name != formula)
    page.add_list(comparison.verdict.notes)
