"""Figures as PNG bytes, drawn on demand and, where the caller allows it, in several processes."""

import io
import multiprocessing
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from bayes_neuron.report.style import use_report_style

type FigureBuilders = dict[str, Callable[[], Figure]]

# Palette entries this bright become pure white, or the background would turn faintly grey.
MIN_WHITE_LEVEL = 248
# The builders of the current call, which forked workers inherit: closures cannot be pickled.
_inherited_builders: FigureBuilders = {}


class RenderedFigure(NamedTuple):
    png: bytes  # empty if drawing failed
    width: float = 0.0
    error: str = ""


class LazyFigures(Mapping[str, Figure]):
    """Figures by name. Each is computed and drawn on first access."""

    def __init__(self, builders: FigureBuilders) -> None:
        self._builders = builders
        self._figures: dict[str, Figure] = {}

    def __getitem__(self, name: str) -> Figure:
        if name not in self._figures:
            with use_report_style():
                self._figures[name] = self._builders[name]()
        return self._figures[name]

    def __contains__(self, name: object) -> bool:
        return name in self._builders

    def __iter__(self) -> Iterator[str]:
        return iter(self._builders)

    def __len__(self) -> int:
        return len(self._builders)

    def __repr__(self) -> str:
        return f"<figures: {', '.join(self)}>"


def _render_figure(build_figure: Callable[[], Figure]) -> RenderedFigure:
    try:
        figure = build_figure()
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
    except MemoryError:
        raise
    except Exception as error:  # one figure must not cost the rest of the report
        return RenderedFigure(b"", error=f"{type(error).__name__}: {error}")
    # A palette makes the file a third of the size.
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    palette = np.reshape(image.getpalette() or [], (-1, 3))
    palette[palette.min(axis=1) >= MIN_WHITE_LEVEL] = 255
    image.putpalette(palette.ravel().tolist())
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=4)
    return RenderedFigure(buffer.getvalue(), figure.get_figwidth())


def _render_inherited_figure(name: str) -> RenderedFigure:
    return _render_figure(_inherited_builders[name])


def render_figures(builders: FigureBuilders, process_count: int = 1) -> dict[str, RenderedFigure]:
    """With more than one process this forks, which only a program that owns its process should allow."""
    if process_count == 1 or len(builders) < 2:
        return {name: _render_figure(build_figure) for name, build_figure in builders.items()}
    _inherited_builders.update(builders)
    # ArviZ's plots are last and slowest, so they start first.
    names = list(builders)[::-1]
    try:
        with ProcessPoolExecutor(process_count, multiprocessing.get_context("fork")) as executor:
            return dict(zip(names, executor.map(_render_inherited_figure, names), strict=True))
    finally:
        _inherited_builders.clear()
