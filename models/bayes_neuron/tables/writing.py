"""CSV output in which no cell runs as a spreadsheet formula."""

from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_neuron.common.arrays import iter_chunk_slices

MAX_CELLS_PER_WRITE = 2_000_000
_FORMULA = r"^(?:\s*[=+@-]|[\t\r])"
# Lone signs, plain numbers, and negative amounts such as -$5.00 or -1 234,50 €.
_SIGNED_VALUE = r"^(?:-+|\++|[+-][\d.,]+(?:[eE][+-]?\d+)?%?|-[$€£¥₹]?\d+(?:[ .,']\d{3})*(?:[.,]\d+)? ?[%€]?)$"
_NUMERIC_BYTES = b"0123456789.-"


def _concatenate(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    arrays = [pa.scalar(part, pa.large_string()) if isinstance(part, str) else part for part in (*parts, separator)]
    return pc.binary_join_element_wise(*arrays, null_handling="replace")


def _get_bytes(cells: pa.Array) -> pa.Buffer:
    offsets = memoryview(cells.buffers()[1]).cast("q")
    return cells.buffers()[2][offsets[cells.offset] : offsets[cells.offset + len(cells)]]


def _escape_cells(cells: pa.Array, delimiter: str) -> pa.Array:
    """Prefix formulas with an apostrophe, and quote cells that need it."""
    if not _get_bytes(cells).to_pybytes().translate(None, _NUMERIC_BYTES):
        return cells
    is_formula = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_VALUE))
    if pc.any(is_formula).as_py():
        cells = pc.if_else(is_formula, _concatenate("'", cells), cells)
    needs_quotes = pc.match_substring_regex(cells, f'["\r\n{delimiter}]')
    if pc.any(needs_quotes).as_py():
        cells = pc.if_else(needs_quotes, _concatenate('"', pc.replace_substring(cells, '"', '""'), '"'), cells)
    return cells


def _format_cells(series: pd.Series, delimiter: str) -> pa.Array:
    is_number = series.dtype.kind in "iuf"
    cells = pa.array(series if is_number else series.astype("str")).cast(pa.large_string())
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    return cells if is_number else _escape_cells(cells, delimiter)


def write_csv_rows(frame: pd.DataFrame, file: BinaryIO, delimiter: str = ",", has_header: bool = True) -> None:
    """Append rows in UTF-8. Arrow's own writer would quote every text cell."""
    if has_header:
        names = _format_cells(pd.Series(list(map(str, frame.columns)), dtype="str"), delimiter)
        file.write(f"{delimiter.join(names.to_pylist())}\n".encode())
    # Each write has a cost per column, so a wide table is written in larger chunks.
    for rows in iter_chunk_slices(len(frame), min(frame.shape[1], 100), MAX_CELLS_PER_WRITE):
        columns = [_format_cells(series, delimiter) for _, series in frame.iloc[rows].items()]
        file.write(_get_bytes(_concatenate(_concatenate(*columns, separator=delimiter), "\n")))


def select_delimiter(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        write_csv_rows(frame, file, select_delimiter(path))
