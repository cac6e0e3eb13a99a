"""A path or a DataFrame as a Table."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bayes_neuron.common.errors import InputError
from bayes_neuron.common.limits import validate_cell_count
from bayes_neuron.tables import binary_formats
from bayes_neuron.tables.delimited import iter_delimited_blocks
from bayes_neuron.tables.header import drop_unnamed_empty_columns
from bayes_neuron.tables.options import ReadOptions
from bayes_neuron.tables.table import Table
from bayes_neuron.tables.text import get_name_key

type Source = str | os.PathLike[str] | pd.DataFrame


def iter_table_blocks(
    source: Source, expected_columns: Iterable[object], options: ReadOptions, is_streamed: bool = True
) -> Iterator[Table]:
    """Yield every record after the header, empty ones too. Only delimited files have more than one block."""
    if isinstance(source, pd.DataFrame):
        validate_cell_count(*source.shape)
        yield Table(source, options)
        return
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"`table=` must be a path or a pandas DataFrame, not a {type(source).__name__}.")
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the path of a CSV, TSV, xlsx, Parquet, Stata or SPSS file.")
    expected_keys = set(map(get_name_key, expected_columns))
    suffix = path.suffix.lower()
    try:
        if suffix in binary_formats.PARQUET_SUFFIXES:
            yield Table(binary_formats.read_parquet(path), options, path.resolve())
        elif suffix in binary_formats.READSTAT_FUNCTIONS:
            yield Table(binary_formats.read_statistical_file(path), options, path.resolve())
        elif suffix in binary_formats.WORKBOOK_SUFFIXES:
            frame = drop_unnamed_empty_columns(binary_formats.read_workbook(path, expected_keys, options.sheet))
            yield Table(frame, options, path.resolve(), is_typed=False)
        else:
            yield from iter_delimited_blocks(path, expected_keys, options, is_streamed)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each reader has its own exception types
        cause = str(error).strip().rstrip(".")
        raise InputError(f"Cannot read {path.name}: {cause}. Save it again as CSV in UTF-8.") from error


def read_table(source: Source, expected_columns: Iterable[object], options: ReadOptions) -> Table:
    """Read a whole table whose header names some of `expected_columns`."""
    blocks = list(iter_table_blocks(source, expected_columns, options, is_streamed=False))
    if blocks[0].delimiter is None:
        return blocks[0]
    frame = blocks[0].frame if len(blocks) == 1 else pd.concat([block.frame for block in blocks])
    short_rows = {number: text for block in blocks for number, text in block.short_rows.items()}
    return replace(blocks[0], frame=drop_unnamed_empty_columns(frame), short_rows=short_rows)
