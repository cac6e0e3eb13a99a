"""Figures of estimates with intervals."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayes_neuron.report import style

MAX_DRAWN_LEVELS = 400
_ROUND_RATIOS = ([10, 100], [3, 10, 30], [2, 5, 10], [1.5, 2], [1.2, 1.5], [1.1, 1.2], [1.02, 1.05], [1.005, 1.01])
MAX_ROUND_RATIO = 500


def _select_ratio_ticks(lower: float, upper: float) -> list[float]:
    """Return logs of the coarsest round ratios that give three ticks in a range of log odds."""
    for ratios in _ROUND_RATIOS if max(-lower, upper) < np.log(MAX_ROUND_RATIO) else ():
        ticks = [tick for tick in [*-np.log(ratios), 0.0, *np.log(ratios)] if lower <= tick <= upper]
        if len(ticks) >= 3:
            return ticks
    powers = np.asarray(MaxNLocator(4, integer=True).tick_values(lower / np.log(10), upper / np.log(10)))
    return [tick for tick in powers * np.log(10) if lower <= tick <= upper]


def _format_ratio_tick(tick: float) -> str:
    return (
        f"$10^{{{tick / np.log(10):.0f}}}$"
        if abs(tick) > 7
        else f"{np.exp(tick):.{2 if tick < -0.1 else 4 if tick > 0 else 3}g}"
    )


def draw_forest(
    series: dict[str, pd.DataFrame], title: str, is_log_odds: bool, colors: tuple[str, ...] = (style.BLUE,)
) -> Figure:
    """Draw rows of estimate, lower and upper, with one mark per series. Log odds are shown as ratios on a log axis."""
    labels = style.format_labels(next(iter(series.values())).index, 26, max_line_count=3)
    heights = np.array([max(0.16 + 0.1 * len(series), 0.1 + 0.17 * (1 + label.count("\n"))) for label in labels])
    positions = np.cumsum(heights) - heights / 2
    figure, axes = style.create_axes(style.FULL_WIDTH, 0.65 + 0.3 * (len(series) > 1) + heights.sum())
    for index, (name, table) in enumerate(series.items()):
        rows = positions + 0.09 * (index - (len(series) - 1) / 2)
        axes.hlines(rows, table["lower"], table["upper"], color=colors[index], linewidth=2)
        axes.plot(table["estimate"], rows, style.MARKERS[index], color=colors[index], markersize=5, label=name)
    axes.axvline(0, color=style.TEXT_COLOR, linewidth=0.8)
    axes.set_yticks(positions, labels)
    axes.set_ylim(heights.sum(), 0)
    axes.set_xlabel(title, loc="right")
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    if is_log_odds:
        ticks = _select_ratio_ticks(*axes.get_xlim())
        axes.set_xticks(ticks, list(map(_format_ratio_tick, ticks)))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if len(series) > 1:
        figure.legend(loc="outside upper right", ncols=len(series), handletextpad=0.1, columnspacing=0.8)
    return figure


def draw_importances(importances: pd.Series) -> Figure:
    labels = style.format_labels(importances.index, 30, max_line_count=2)
    row_height = 0.36 if any("\n" in label for label in labels) else 0.24
    figure, axes = style.create_axes(style.FULL_WIDTH, 0.65 + row_height * len(labels))
    axes.barh(range(len(labels)), importances, 0.6)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.set_xlabel("Sd of the term's log odds over the rows", loc="right")
    axes.tick_params(axis="y", length=0)
    return figure


def draw_levels(name: str, levels: pd.DataFrame) -> Figure:
    """Draw a group term's levels in ascending order. They are unlabelled, since they may be people."""
    ordered = levels.sort_values("mean")
    ranks = np.unique(np.linspace(0, len(ordered) - 1, MAX_DRAWN_LEVELS).round().astype(int))
    shown = ordered.iloc[ranks]
    figure, axes = style.create_axes(style.HALF_WIDTH, 2.7)
    axes.vlines(ranks + 1, shown["lower"], shown["upper"], color="#a9cfe8", linewidth=min(2, 130 / len(shown)) + 0.2)
    axes.plot(ranks + 1, shown["mean"], ".", markersize=4 if len(shown) < 100 else 2)
    axes.axhline(0, color=style.TEXT_COLOR, linewidth=0.8)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.set(xlabel=f"Levels of {style.format_label(name, 22)}, by rank", ylabel="Effect on the log odds")
    return figure


def draw_predictive_check(check: pd.DataFrame, event: str) -> Figure:
    figure, axes = style.create_axes(style.FULL_WIDTH, 2.9)
    groups = np.arange(1, len(check) + 1)
    axes.vlines(groups, check["lower"], check["upper"], color="#a9cfe8", linewidth=10, label="simulated, 95%")
    axes.plot(groups, check["observed"], "D", color=style.ORANGE, markersize=5, label="observed")
    axes.set(xticks=groups, xlim=(0.4, len(check) + 0.6), xlabel="Groups of cases, from least to most likely")
    axes.set_ylabel(f"Share with {style.format_label(event, 18)}")
    axes.legend(loc="upper left")
    return figure
