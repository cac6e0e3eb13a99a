"""The layers of a map over two inputs."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.contour import ContourSet

from bayes_neuron.common.arrays import Array
from bayes_neuron.report.style import BLUE, ORANGE, TEXT_COLOR

_PROBABILITY_COLORS = LinearSegmentedColormap.from_list("probability", ["#8fbfe0", "#ffffff", "#f2b585"])
_UNCERTAINTY_COLORS = LinearSegmentedColormap.from_list("uncertainty", ["#ffffff", "#c3b5dc", "#6a51a3"])


def draw_probability(axes: Axes, x: Array, y: Array, probability: Array, maximum: float = 1.0) -> ContourSet:
    """Shade probabilities from blue to orange, with contours at 0.1, 0.5 and 0.9 of `maximum`.

    Parameters
    ----------
    axes
        Where to draw.
    x, y, probability
        The grid's coordinates, and its values (y, x).
    maximum
        The top of the colour scale.
    """
    clipped = probability.clip(1e-9 * maximum, (1 - 1e-9) * maximum)
    shading = axes.contourf(x, y, clipped, np.linspace(0, maximum, 11), cmap=_PROBABILITY_COLORS)
    for share, width, style in ((0.1, 0.9, "--"), (0.5, 1.8, "-"), (0.9, 0.9, "--")):
        if probability.min() < share * maximum < probability.max():
            axes.contour(x, y, probability, [share * maximum], colors=TEXT_COLOR, linewidths=width, linestyles=style)
    return shading


def draw_uncertainty(axes: Axes, x: Array, y: Array, width: Array, widest: float = 1.0) -> ContourSet:
    """Shade the widths of intervals: the darker, the less certain.

    Parameters
    ----------
    axes
        Where to draw.
    x, y, width
        The grid's coordinates, and its values (y, x).
    widest
        The top of the colour scale.
    """
    return axes.contourf(x, y, width, np.linspace(0, widest, 11), cmap=_UNCERTAINTY_COLORS)


def draw_points(axes: Axes, x: Array, y: Array, t: Array, names: Sequence[str] = ("t = 0", "t = 1")) -> None:
    """Draw cases without the event as blue circles, and those with it as orange triangles.

    Parameters
    ----------
    axes
        Where to draw.
    x, y, t
        Each case's coordinates and label.
    names
        The legend's names of the two labels.
    """
    size, edge_width = (55, 0.7) if len(t) <= 60 else (28, 0.4) if len(t) <= 200 else (12, 0.25)
    for label, color, marker in ((0, BLUE, "o"), (1, ORANGE, "^")):
        rows = t == label
        axes.scatter(
            x[rows], y[rows], size, color, marker=marker, ec="white", lw=edge_width, zorder=3, label=names[label]
        )
