"""CSV, TSV and R's write.table output, read in blocks with every cell as text."""

import csv
import gzip
import io
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from bs4.dammit import UnicodeDammit

from bayes_neuron.common.errors import InputError
from bayes_neuron.common.limits import validate_cell_count
from bayes_neuron.tables.header import MAX_HEADER_INDEX, find_header
from bayes_neuron.tables.numerals import parse_candidates
from bayes_neuron.tables.options import ReadOptions
from bayes_neuron.tables.table import Table

BLOCK_BYTES = 1 << 24
ROW_NAMES_HEADER = "row names"
_DELIMITERS = ",;\t|"


class Layout(NamedTuple):
    delimiter: str
    header: list[str]
    header_row_count: int  # the header and everything above it


def _iter_text_blocks(path: Path, encoding: str | None) -> Iterator[str]:
    """Yield decoded blocks that end at a line break outside quotes."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        # In UTF-16 a newline byte is no character boundary, so the file is one block.
        is_utf16 = b"\0" in file.peek(1)[:1000]
        encodings = ["utf-16-le"] if is_utf16 else ["utf-8", "windows-1252"]
        while data := file.read(-1 if is_utf16 else BLOCK_BYTES):
            lines = [data + file.readline()]
            quote_count = lines[0].count(b'"')
            while quote_count % 2 and (line := file.readline()):
                lines.append(line)
                quote_count += line.count(b'"')
            data = b"".join(lines)
            text = data.decode(encoding) if encoding else UnicodeDammit(data, user_encodings=encodings).unicode_markup
            if text is None or "\0" in text:
                raise InputError(f"{path.name} is not plain text. Save it as CSV in UTF-8, or set `encoding=`.")
            yield text.removeprefix("\N{BYTE ORDER MARK}")


def _create_reader(stream: io.StringIO, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(stream, delimiter=delimiter, skipinitialspace=True)


def _read_first_rows(stream: io.StringIO, delimiter: str) -> list[list[str]]:
    stream.seek(0)
    try:
        return list(itertools.islice(_create_reader(stream, delimiter), MAX_HEADER_INDEX))
    except csv.Error:  # with the wrong delimiter, a wide table's line exceeds the field limit
        return []


def _detect_layout(text: str, expected_keys: Collection[str]) -> tuple[Layout, str]:
    """Return the layout, and the text after the header."""
    stream = io.StringIO(text, newline="")
    candidates = {delimiter: _read_first_rows(stream, delimiter) for delimiter in _DELIMITERS}
    matches = {delimiter: find_header(rows, expected_keys) for delimiter, rows in candidates.items()}
    delimiter = max(matches, key=lambda key: matches[key][:2])
    if matches[delimiter].cell_count == 1 and not matches[delimiter].expected_name_count:
        candidates[" "] = _read_first_rows(stream, " ")
        matches[" "] = find_header(candidates[" "], expected_keys)
        delimiter = " " if matches[" "].expected_name_count else delimiter
    header_index = matches[delimiter].row_index
    header = candidates[delimiter][header_index]
    body = [row for row in candidates[delimiter][header_index + 1 :] if row]
    # R's write.table omits the header cell of the row names.
    has_extra_cell = len(body) > 1 and all(len(row) == len(header) + 1 for row in body)
    has_row_names = has_extra_cell and any(row[-1] for row in body) and len({row[0] for row in body}) == len(body)
    # Between commas, an identifier and an unquoted decimal comma would look the same.
    if has_row_names and (
        delimiter != "," or text.startswith('"') or not re.search(r"(?i)id|name|no|nr|num", header[0])
    ):
        header = [ROW_NAMES_HEADER, *header]
    stream.seek(0)
    list(itertools.islice(_create_reader(stream, delimiter), header_index + 1))
    delimiter_if_used = delimiter if len(header) > 1 or len(set(text) & set(_DELIMITERS)) else "\t"
    return Layout(delimiter_if_used, header, header_index + 1), stream.read()


def _parse_regular_block(text: str, layout: Layout) -> pa.Table | None:
    """Parse with Arrow. Return None if a row has another length than the header, or a space precedes a quote."""
    has_quotes = '"' in text
    if has_quotes and f'{layout.delimiter} "' in text:
        return None
    names = list(map(str, range(len(layout.header))))
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2 * BLOCK_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid:
        return None


def _parse_irregular_block(text: str, layout: Layout, first_number: int, path: Path) -> tuple[pa.Table, dict[int, str]]:
    """Parse row by row. Return the cells, padded to the header's length, and a description of each short row."""
    width = len(layout.header)
    named_width = max(index + 1 for index, name in enumerate(layout.header) if name.strip())
    rows = []
    short_rows = {}
    for number, row in enumerate(_create_reader(io.StringIO(text, newline=""), layout.delimiter), first_number):
        if len(row) > width and "".join(row[width:]).strip():
            raise InputError(
                f"Row {number} of {path.name} has {len(row)} cells, but the header has {width}. "
                "Put quotes around cells that contain the delimiter, or name the extra column."
            )
        if len(row) < named_width and "".join(row).strip():
            short_rows[number] = f"has {len(row)} of the header's {named_width} cells"
        rows.append(row[:width] + [""] * (width - len(row)))
    columns = [pa.array([row[index] or None for row in rows], pa.large_string()) for index in range(width)]
    return pa.table(columns, list(map(str, range(width)))), short_rows


def _reject_unclosed_quotes(frame: pd.DataFrame, delimiter: str, path: Path) -> None:
    """Reject a cell in which a stray quote, for inches or ditto, has enclosed the rows below it."""
    last_index = frame.shape[1] - 1
    for index in range(frame.shape[1]):
        cells = frame.iloc[:, index]
        for number, cell in cells[cells.str.contains("\n", regex=False)].items():
            first, second, *remaining = (line.split(delimiter) for line in cell.split("\n"))
            is_aligned = len(first) - 1 == last_index - index and len(second) - 1 in (last_index, index)
            if is_aligned and (any(map(parse_candidates, second)) or len(remaining) > 2):
                raise InputError(
                    f'Row {number} of {path.name} opens a quote (") in cell {index + 1} that encloses the rows '
                    "below. Remove that quote, or save the file again from a spreadsheet."
                )


def iter_delimited_blocks(
    path: Path, expected_keys: Collection[str], options: ReadOptions, is_streamed: bool
) -> Iterator[Table]:
    """Yield the file's records in blocks. The cell limit applies unless the caller discards each block."""
    texts = _iter_text_blocks(path, options.encoding)
    first_text = next(texts, "")
    if not first_text.strip():
        raise InputError(f"{path.name} holds no table. It needs a header row and rows of data.")
    layout, first_body = _detect_layout(first_text, expected_keys)
    if not is_streamed and len(first_text) > BLOCK_BYTES / 4:
        estimated_row_count = first_text.count("\n") * path.stat().st_size // len(first_text.encode())
        validate_cell_count(estimated_row_count, len(layout.header))
    first_number = layout.header_row_count + 1
    for text in itertools.chain([first_body], texts):
        cells = _parse_regular_block(text, layout)
        short_rows: dict[int, str] = {}
        if cells is None:
            cells, short_rows = _parse_irregular_block(text, layout, first_number, path)
        frame = cells.to_pandas().set_axis(layout.header, axis=1)
        frame.index += first_number
        first_number += len(frame)
        if not is_streamed:
            validate_cell_count(first_number, frame.shape[1])
        if '"' in text and text.count("\n") > len(frame):
            _reject_unclosed_quotes(frame, layout.delimiter, path)
        yield Table(frame, options, path.resolve(), False, layout.delimiter, short_rows)
