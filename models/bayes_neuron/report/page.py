"""One self-contained page, built from paragraphs, tables and figures."""

import base64
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from numbers import Real
from pathlib import Path
from typing import Any, Self

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayes_neuron.common.errors import InputError, parse_path
from bayes_neuron.common.formatting import format_number
from bayes_neuron.common.messages import logger
from bayes_neuron.report import style
from bayes_neuron.report.output_directory import publish_files
from bayes_neuron.report.rendering import FigureBuilders, RenderedFigure, render_figures

type Formats = Mapping[str, Callable[[Any], str]]
type FigureSource = Figure | Callable[[], Figure]

# A figure with this suffix replaces its namesake on a narrow screen.
NARROW_SUFFIX = "_narrow"


def _format_cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return format_number(value) if isinstance(value, Real) else str(value)  # type: ignore[arg-type]


def _get_size_class(figure: RenderedFigure) -> str:
    if figure.width < style.FULL_WIDTH:
        return "half"
    return "full" if figure.width <= style.MAX_COLUMN_WIDTH else "wide"


class Page:
    """Writes `report.html`, `figures/*.png` and `summary.json` when its `with` block ends.

    Figures made inside the block get the reports' style. All text is shown as text.

    Parameters
    ----------
    folder
        The output directory.
    title
        The page's title.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory, Page(directory, "My experiment") as page:
    ...     page.add_paragraph("The result.")
    """

    def __init__(self, folder: str | os.PathLike[str], title: str) -> None:
        self.output_directory = parse_path("folder", folder)
        self.title = title
        self.attachments: dict[str, Callable[[Path], None]] = {}
        self.input_paths: list[Path | None] = []  # files that must not be overwritten
        self.process_count = 1
        self.convert_text: Callable[[str], str] = str
        self._summary: dict[str, Any] = {}
        self._builders: FigureBuilders = {}
        self._blocks: list[dict[str, Any]] = []
        self._tables: dict[str, pd.DataFrame] = {}
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(style.use_report_style())
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        with self._exit_stack:
            if exception_type is None:
                self._write_files()

    def add_block(self, kind: str, **content: Any) -> None:
        """Append one of the template's kinds of block."""
        self._blocks.append({"kind": kind, **content})

    def add_heading(self, text: str) -> None:
        self.add_block("heading", text=text, anchor=re.sub(r"\W+", "-", text.lower()).strip("-"))

    def add_paragraph(self, *sentences: str) -> None:
        if text := " ".join(filter(None, sentences)):
            self.add_block("paragraph", text=self.convert_text(text))

    def add_list(self, lines: Iterable[str]) -> None:
        if lines := list(map(self.convert_text, lines)):
            self.add_block("list", lines=lines)

    def add_results(self, **values: Any) -> None:
        """Put values in `summary.json`. Tables and text go there automatically."""
        self._summary |= values

    @contextmanager
    def fold(self, title: str) -> Iterator[None]:
        """Put the blocks added inside this context in a section that is closed at first."""
        self.add_block("fold_start", title=title)
        yield
        self.add_block("fold_end")

    def add_table(self, table: pd.DataFrame, caption: str, formats: Formats | None = None) -> None:
        """Show a table, with its index unless that merely counts the rows. `formats` are by column name."""
        self._tables[caption] = table
        columns = [list(map((formats or {}).get(str(name), _format_cell), cells)) for name, cells in table.items()]
        is_numeric = [dtype.kind in "iuf" for dtype in table.dtypes]
        header = list(table.columns)
        if not isinstance(table.index, pd.RangeIndex):
            columns.insert(0, list(map(str, table.index)))
            is_numeric.insert(0, False)
            header.insert(0, table.index.name or "")
        self.add_block(
            "table", caption=caption, header=header, rows=list(zip(*columns, strict=True)), numeric=is_numeric
        )

    def add_figure(self, name: str, figure: FigureSource, caption: str, description: str | None = None) -> None:
        """Show a figure, or what a function returns. `description` is its alternative text; by default the caption."""
        self.add_figures({name: figure}, caption, {name: description} if description else None)

    def add_figures(
        self, figures: Mapping[str, FigureSource], caption: str, descriptions: Mapping[str, str] | None = None
    ) -> None:
        """Show figures under one caption: side by side on a laptop, and stacked on a phone."""
        for name, figure in figures.items():
            if not re.fullmatch(r"[\w-]+", name) or name in self._builders:
                raise InputError(f"A figure needs a unique name of letters, digits, _ and -, not {name!r}.")
            self._builders[name] = (lambda figure=figure: figure) if isinstance(figure, Figure) else figure  # type: ignore[misc]
        alternatives = {
            name: (descriptions or {}).get(name, caption) for name in figures if not name.endswith(NARROW_SUFFIX)
        }
        self.add_block("figures", alternatives=alternatives, caption=caption)

    def _write_files(self) -> None:
        rendered = render_figures(self._builders, self.process_count)
        for name, figure in rendered.items():
            if figure.error:
                logger.warning(f"The figure {name} could not be drawn and was left out ({figure.error}).")
        images = {
            name: {"data": base64.b64encode(figure.png).decode(), "size": _get_size_class(figure)}
            for name, figure in rendered.items()
            if figure.png
        }
        templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
        html = templates.get_template("template.html").render(
            title=self.title, blocks=self._blocks, images=images, narrow_suffix=NARROW_SUFFIX
        )
        lines = [
            line
            for block in self._blocks
            for line in [block.get("text") or block.get("caption"), *block.get("lines", [])]
        ]
        summary = {"title": self.title, **self._summary, "tables": self._tables, "text": list(filter(None, lines))}
        with publish_files(self.output_directory, summary, self.input_paths) as directory:
            (directory / "report.html").write_text(html, encoding="utf-8")
            (directory / "figures").mkdir()
            for name in images:
                (directory / "figures" / f"{name}.png").write_bytes(rendered[name].png)
            for name, write_file in self.attachments.items():
                write_file(directory / name)
