"""Figures of the predicted probability along one or two inputs."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bayes_neuron.analysis.slices import Axis, Slice
from bayes_neuron.common.formatting import format_list
from bayes_neuron.design.outcome import Outcome
from bayes_neuron.design.variables import Variable, is_grouping_only
from bayes_neuron.report import style
from bayes_neuron.report.maps import draw_points, draw_probability, draw_uncertainty
from bayes_neuron.report.style import format_label, format_labels

_LINE_STYLES = ["-", "--", "-.", ":"]
# If no probability in view reaches this, the scale ends at a round value near the largest one.
MIN_FULL_SCALE_PROBABILITY = 0.4


def _round_up(value: float) -> float:
    candidates = 10 ** np.floor(np.log10(max(value, 1e-12))) * np.array([1, 2, 5, 10])
    return float(min(candidates[candidates >= value][0], 1.0))


def get_scale_maximum(*slices: Slice) -> float:
    """Return the top of the probability scale, which is below 1 for a rare event."""
    if slices[0].is_map:
        highest = max(np.nanquantile(item.result.probability, 0.6) for item in slices)
        return 1.0 if highest > MIN_FULL_SCALE_PROBABILITY / 4 else _round_up(2 * highest)
    # The mean of a very skewed probability can lie above its interval.
    highest = max(np.nanmax(item.result) for item in slices)
    return 1.0 if highest > MIN_FULL_SCALE_PROBABILITY else 1.1 * highest


def _format_levels(axis: Axis) -> list[str]:
    return format_labels(map(axis.variable.format_value, axis.values), 16)


def _set_up_axis(axis: Any, values: Axis) -> None:
    axis.set_label_text(format_label(values.variable.name))
    if getattr(values.variable, "is_date", False):
        axis.set_major_locator(MaxNLocator(3))
        axis.set_major_formatter(FuncFormatter(lambda value, _: values.variable.format_value(value)))
    elif values.is_continuous:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _draw_sampled_boundaries(axes: Axes, item: Slice, probability: float) -> None:
    from contourpy import contour_generator

    assert item.y is not None
    level = np.log(probability / (1 - probability))
    lines: list[Any] = []
    for log_odds in item.log_odds:
        lines += contour_generator(item.x.values, item.y.values, log_odds, line_type="Separate").lines(level)
    axes.add_collection(LineCollection(lines, colors=style.TEXT_COLOR, linewidths=0.5, alpha=0.3), autolim=False)


def _finish_map(axes: Axes, outcome: Outcome, item: Slice) -> None:
    assert item.y is not None
    if item.points is not None:
        # A leading space keeps a name that starts with an underscore in the legend.
        names = [" " + name for name in format_labels(outcome.class_names, 20)]
        draw_points(axes, item.points[:, 0], item.points[:, 1], item.points[:, 2], names)
    axes.set(xlim=item.x.values[[0, -1]], ylim=item.y.values[[0, -1]])
    _set_up_axis(axes.yaxis, item.y)


def _draw_curves(axes: Axes, outcome: Outcome, item: Slice, maximum: float) -> None:
    names = _format_levels(item.y) if item.y else [""]
    for index, (name, mean, lower, upper) in enumerate(zip(names, *item.result, strict=True)):
        color = style.COLORS[index]
        label = f" {name}" if item.y else None
        if item.x.is_continuous:
            axes.fill_between(item.x.values, lower, upper, color=color, alpha=0.2, linewidth=0)
            axes.plot(item.x.values, mean, linestyle=_LINE_STYLES[index], color=color, label=label)
        else:
            positions = np.arange(len(mean)) + 0.16 * (index - (len(names) - 1) / 2)
            axes.vlines(positions, lower, upper, color=color, linewidth=2)
            axes.plot(positions, mean, style.MARKERS[index], color=color, label=label)
    if item.x.is_continuous:
        axes.set_xlim(*item.x.values[[0, -1]])
        if item.points is not None:
            heights = maximum * (1.06 * item.points[:, 2] - 0.03)
            axes.plot(item.points[:, 0], heights, "|", color=style.GREY, alpha=0.6, markersize=5)
    else:
        ticks = _format_levels(item.x)
        is_crowded = len(ticks) * max(map(len, ticks)) > 28
        rotation: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        axes.set_xticks(range(len(ticks)), ticks, **rotation)
        axes.set_xlim(-0.5, len(ticks) - 0.5)
    axes.set(ylim=(-0.06 * maximum, 1.06 * maximum), ylabel=f"P({format_label(outcome, 24)})")
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")


def _create_panels(slices: dict[str, Slice], width: float, is_stacked: bool) -> tuple[Figure, list[Axes]]:
    if len(slices) == 1 or is_stacked:
        figure = Figure(figsize=(width, (0.55 + 0.62 * width) if len(slices) == 1 else 2.9 * len(slices)))
        panels = list(figure.subplots(len(slices), squeeze=False)[:, 0])
    else:
        figure = Figure(figsize=(style.WIDE_WIDTH, 3.9))
        panels = list(figure.subplots(1, len(slices), sharey=True))
    for axes, (title, item) in zip(panels, slices.items(), strict=True):
        axes.set_title(title)
        _set_up_axis(axes.xaxis, item.x)
    return figure, panels


def _add_legend(figure: Figure, panels: list[Axes], title: str) -> None:
    handles, names = panels[0].get_legend_handles_labels()
    if handles:
        column_count = 4 if sum(map(len, names)) < 6 * figure.get_figwidth() else 2
        options: dict[str, Any] = {"handletextpad": 0.2, "columnspacing": 1.0, "title": format_label(title)}
        figure.legend(handles, names, loc="outside upper center", ncols=column_count, **options)
    for axes in panels:
        axes.label_outer()


def draw_slices(
    outcome: Outcome, slices: dict[str, Slice], width: float = style.FULL_WIDTH, is_stacked: bool = False
) -> Figure:
    """Draw one panel for each slice, under its title: a map for two numbers, and curves or marks otherwise."""
    figure, panels = _create_panels(slices, width, is_stacked)
    maximum = get_scale_maximum(*slices.values())
    for axes, item in zip(panels, slices.values(), strict=True):
        if item.y and item.is_map:
            shading = draw_probability(axes, item.x.values, item.y.values, item.result.probability, maximum)
            if item.points is not None or len(slices) > 1:
                _draw_sampled_boundaries(axes, item, maximum / 2)
            _finish_map(axes, outcome, item)
        else:
            _draw_curves(axes, outcome, item, maximum)
            if maximum == 1:
                axes.axhline(0.5, color=style.TEXT_COLOR, linewidth=0.8)
    if item.is_map:
        ticks = maximum * np.array([0, 0.1, 0.5, 0.9, 1])
        figure.colorbar(shading, ax=panels, label=f"P({format_label(outcome, 24)})", ticks=ticks, pad=0.02, format="%g")
    _add_legend(figure, panels, item.y.variable.name if item.y and not item.is_map else outcome.target)
    return figure


def draw_interval_widths(
    outcome: Outcome, slices: dict[str, Slice], width: float = style.FULL_WIDTH, is_stacked: bool = False
) -> Figure:
    figure, panels = _create_panels(slices, width, is_stacked)
    widths = [item.result.upper - item.result.lower for item in slices.values()]
    widest = _round_up(float(np.nanmax(widths)))
    for axes, item, item_widths in zip(panels, slices.values(), widths, strict=True):
        assert item.y is not None
        shading = draw_uncertainty(axes, item.x.values, item.y.values, item_widths, widest)
        _finish_map(axes, outcome, item)
    figure.colorbar(shading, ax=panels, label="Width of the 95% interval", pad=0.02)
    _add_legend(figure, panels, outcome.target)
    return figure


def draw_curve(outcome: Outcome, item: Slice, maximum: float) -> Figure:
    figure, axes = style.create_axes(style.HALF_WIDTH, 2.6)
    _set_up_axis(axes.xaxis, item.x)
    _draw_curves(axes, outcome, item, maximum)
    return figure


def describe_slice(outcome: Outcome, item: Slice) -> str:
    """Return the alternative text."""
    names = " and ".join(axis.variable.name for axis in (item.x, item.y) if axis)
    probabilities = 100 * item.result.probability
    return (
        f"The probability of {outcome} against {names}, from {np.nanmin(probabilities):.2g}% to "
        f"{np.nanmax(probabilities):.2g}%"
    )


def describe_typical_values(variables: list[Variable]) -> str:
    return format_list(
        (
            f"{variable.name} at an average group"
            if is_grouping_only(variable)
            else f"{variable.name} at {variable.format_value(variable.typical_value)}"
            for variable in variables
        ),
        6,
    )


def write_boundary_caption(item: Slice, variables: list[Variable], case_count: int) -> str:
    """Return how to read a boundary figure, and what it omits."""
    maximum = get_scale_maximum(item)
    if item.is_map:
        sentences = [
            f"Colour is the predicted probability: the thick line is where it is {maximum / 2:g}, and the dashed ones "
            f"{0.1 * maximum:g} and {0.9 * maximum:g}. Each thin line is the thick line of one posterior draw; the "
            "more they fan out, the less sure the model is."
        ]
    elif item.x.is_continuous:
        sentences = ["Each curve is the predicted probability, inside its 95% band."]
        if item.points is not None:
            sentences.append("Ticks mark training cases, those with the event at the top.")
    else:
        sentences = ["Each mark is the predicted probability with its 95% interval."]
    axes = [axis for axis in (item.x, item.y) if axis]
    sentences += [
        f"Only the {len(axis.values)} commonest levels of {axis.variable.name} are drawn."
        for axis in axes
        if axis.is_truncated
    ]
    if item.points is not None and len(item.points) < case_count and item.x.is_continuous:
        sentences.append(
            f"Of {case_count:,} rows, {len(item.points)} are drawn, as evenly from both outcomes as possible."
        )
    if others := [variable for variable in variables if all(variable is not axis.variable for axis in axes)]:
        sentences.append(
            f"The other inputs are held at their mean or commonest value: {describe_typical_values(others)}."
        )
    return " ".join(sentences)
