"""The page of the statistical checks."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import binom

from bayes_neuron.api.validation import Validation
from bayes_neuron.common.arrays import Array
from bayes_neuron.report import methods, style
from bayes_neuron.report.fit_files import summarize_verdict
from bayes_neuron.report.page import Page
from bayes_neuron.report.rendering import FigureBuilders
from bayes_neuron.validation.suite import DESCRIPTIONS

BIN_COUNT = 10
MAX_COLUMN_COUNT = 3


def _draw_rank_histograms(ranks: dict[str, Array]) -> Figure:
    column_count = min(len(ranks), MAX_COLUMN_COUNT)
    row_count = -(-len(ranks) // column_count)
    figure = Figure(figsize=(style.FULL_WIDTH, 0.5 + 1.4 * row_count))
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    for axes, name, values in zip(panels, style.format_labels(ranks, 16), ranks.values(), strict=False):
        counts, edges = np.histogram(values, BIN_COUNT, (0, 1))
        band = binom.interval(0.99, len(values), 1 / BIN_COUNT)
        axes.axhspan(*band, color="#dde0e4")
        axes.stairs(counts, edges, color=style.BLUE, linewidth=1.6, baseline=None)
        axes.set(xlim=(0, 1), xticks=[0, 1], ylim=(0, 1.2 * max(band[1], counts.max())))
        axes.set_title(name, fontsize=10)
    for axes in panels[len(ranks) :]:
        axes.remove()
    panels[0].set_ylabel("Fits")
    figure.supxlabel("Rank of the true value among the draws", fontsize=10.5)
    return figure


def list_figures(validation: Validation) -> FigureBuilders:
    return {
        f"calibration_{index + 1}": partial(_draw_rank_histograms, ranks)
        for index, ranks in enumerate(validation.ranks.values())
    }


def compose_page(page: Page, validation: Validation) -> None:
    verdict = validation.verdict
    page.title = "Are the samplers right?"
    page.input_paths.append(validation.path)
    page.add_results(
        kind="validation", verdict=summarize_verdict(verdict), seed=validation.seed, checks=validation.table
    )
    page.add_results(false_alarm_rate=validation.false_alarm_rate)
    page.add_block("verdict", ok=verdict.ok, text=validation.headline, lines=verdict.problems)
    page.add_paragraph(
        "Each p is a check's smallest p-value times its number of tests, capped at 1. Only a tiny one speaks against a "
        "sampler, and an inconclusive one is repeated on more draws. By design, correct samplers fail these checks "
        f"less than once in {1 / validation.false_alarm_rate // 1000 * 1000:,.0f} runs."
    )
    page.add_list(verdict.notes)
    for kind, checks in validation.table.groupby("check", sort=False):
        page.add_heading(str(kind))
        shown = checks.assign(result=np.where(checks["passed"], "pass", "FAIL")).reset_index()
        page.add_table(shown[["case", "subject", "result", "detail"]], DESCRIPTIONS[str(kind)])
        if kind == "Calibration":
            for case, (name, figure) in zip(validation.ranks, list_figures(validation).items(), strict=True):
                page.add_figure(
                    name,
                    figure,
                    f"Ranks on {case}. A correct sampler gives flat lines, with 99 bins in 100 inside the band.",
                )
    page.add_heading("How do I repeat it?")
    source = validation.path.name if validation.path else None
    page.add_block("code", text=methods.format_command("validate", source, validation.arguments))
