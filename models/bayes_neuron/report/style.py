"""The style of all figures. The colours are Okabe and Ito's, which colour-blind readers can distinguish."""

import importlib.util
import sys
import textwrap
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from bayes_neuron.common.formatting import deduplicate_names

BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
PINK = "#cc79a7"
TEXT_COLOR = "#22262b"
GREY = "#7a8089"
COLORS = [BLUE, ORANGE, GREEN, PINK, "#e69f00", "#56b4e9"]
MARKERS = "os^Dv"
# In inches. At these widths 10-point text is still legible when a phone shows the figure 350 pixels wide.
HALF_WIDTH = 3.9
FULL_WIDTH = 5.2
MAX_COLUMN_WIDTH = 6.4
WIDE_WIDTH = 9.6

# Used, where installed, for characters that matplotlib's font and the bundled Japanese font lack.
_SYSTEM_FONTS = {"Noto Sans CJK JP", "Microsoft YaHei", "Malgun Gothic", "Hiragino Sans", "Arial Unicode MS"}
_SETTINGS: dict[Any, Any] = {
    "font.size": 10.5,
    "axes.titlesize": 11,
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.labelcolor": TEXT_COLOR,
    "axes.formatter.useoffset": False,
    "text.color": TEXT_COLOR,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    "legend.fontsize": 10,
    "figure.dpi": 150,
    "figure.figsize": (MAX_COLUMN_WIDTH, 4.0),
    "figure.constrained_layout.use": True,
}


@cache
def _get_font_families() -> list[str]:
    # Importing matplotlib_fontja would change the user's rcParams, so only its font file is used.
    package = importlib.util.find_spec("matplotlib_fontja")
    for path in Path(str(package and package.origin)).parent.glob("fonts/*.ttf"):
        font_manager.fontManager.addfont(path)
        # The font has no bold face, and matplotlib logs a warning for bold text unless one is registered.
        entries = font_manager.fontManager.ttflist
        entries.extend([replace(entry, weight=700) for entry in entries if entry.fname == str(path)])
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *sorted(installed & (_SYSTEM_FONTS | {"IPAexGothic"}))]


@contextmanager
def use_report_style() -> Iterator[None]:
    if "IPython" in sys.modules:
        from matplotlib import pyplot

        # Jupyter turns on inline plots with pyplot's first figure, and leaving rc_context would undo that.
        pyplot.close(pyplot.figure())
    defaults = {
        key: value for key, value in dict.items(mpl.rcParamsDefault) if not key.startswith(("backend", "interactive"))
    }
    settings: Any = defaults | _SETTINGS | {"font.family": _get_font_families()}
    with mpl.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def create_axes(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height))
    return figure, figure.add_subplot()


def _shorten_text(text: str, max_length: int) -> str:
    half = max_length // 2
    return text if len(text) <= max_length else f"{text[: half - 1]}…{text[-half:]}"


def _wrap_label(text: str, width: int, max_line_count: int) -> str:
    if any(unicodedata.east_asian_width(character) == "W" for character in text):
        width = 2 * width // 3
    if len(lines := textwrap.wrap(text, width)) <= max_line_count:
        return "\n".join(lines)
    # In "name: level" the name is shortened first, since the level distinguishes the rows.
    name, separator, level = text.partition(": ")
    if not separator or max_line_count == 1:
        return "\n".join(textwrap.wrap(_shorten_text(text, width * max_line_count), width))
    return f"{_shorten_text(name, width - 1)}:\n{_wrap_label(level, width, max_line_count - 1)}"


def format_labels(texts: Iterable[object], width: int = 32, max_line_count: int = 1) -> list[str]:
    """Return users' texts for a figure: wrapped or shortened, still distinct, and never parsed as mathematics."""
    labels = deduplicate_names(_wrap_label(str(text), width, max_line_count) for text in texts)
    return [label.replace("$", r"\$") for label in labels]


def format_label(text: object, width: int = 32) -> str:
    return format_labels([text], width)[0]
