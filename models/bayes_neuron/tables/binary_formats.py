"""Workbooks, Parquet, and the files of Stata, SPSS and SAS."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import format_list
from bayes_neuron.common.limits import validate_cell_count
from bayes_neuron.tables.header import MAX_HEADER_INDEX, find_header
from bayes_neuron.tables.text import normalize_text

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
READSTAT_FUNCTIONS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
# A numeric column with more unlabelled values than this is a measurement whose labels mark special values.
MAX_UNLABELLED_CODES = 2


def read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    metadata = read_metadata(path)
    validate_cell_count(metadata.num_rows, metadata.num_columns)
    # Nullable types keep integers exact beside a null.
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def read_workbook(path: Path, expected_keys: Collection[str], sheet: str | None) -> pd.DataFrame:
    from python_calamine import SheetVisibleEnum

    with pd.ExcelFile(path, engine="calamine") as workbook:
        if sheet is not None and sheet not in workbook.sheet_names:
            raise InputError(f"{path.name} has no sheet {sheet!r}. Its sheets are {format_list(workbook.sheet_names)}.")
        visible_names = [
            metadata.name
            for metadata in workbook.book.sheets_metadata
            if metadata.visible == SheetVisibleEnum.Visible and metadata.name in workbook.sheet_names
        ]
        sheets = pd.read_excel(
            workbook, [sheet] if sheet else visible_names, header=None, dtype=object, na_filter=False
        )
    matches = {
        name: find_header(cells.head(MAX_HEADER_INDEX).fillna("").to_numpy().tolist(), expected_keys)
        for name, cells in sheets.items()
    }
    max_name_count = max(match.expected_name_count for match in matches.values())
    best_names = [name for name, match in matches.items() if match.expected_name_count == max_name_count]
    if max_name_count and len(best_names) > 1:
        raise InputError(f"{path.name} has these columns on the sheets {format_list(best_names)}. Set `sheet=`.")
    cells = sheets[best_names[0]]
    if cells.empty:
        raise InputError(f"{path.name} is empty. It needs a header row and rows of data.")
    header_index = matches[best_names[0]].row_index
    body = cells.iloc[header_index + 1 :]
    return body.mask(body == "").set_axis(cells.iloc[header_index].fillna(""), axis=1).set_axis(body.index + 1)


def _apply_value_labels(values: pd.Series, labels: dict[Any, str]) -> pd.Series:
    codes = sorted(values.dropna().unique())
    unlabelled_count = sum(code not in labels for code in codes)
    if unlabelled_count > min(MAX_UNLABELLED_CODES, len(codes) / 2):
        return values
    return values.map({code: labels.get(code, normalize_text(code)) for code in codes}).astype("category")


def read_statistical_file(path: Path) -> pd.DataFrame:
    """Read a Stata, SPSS or SAS file. Declared missing codes become nulls, and value labels become levels."""
    import pyreadstat

    read_file = getattr(pyreadstat, READSTAT_FUNCTIONS[path.suffix.lower()])
    metadata = read_file(str(path), metadataonly=True)[1]
    validate_cell_count(metadata.number_rows or 0, metadata.number_columns)
    frame, metadata = read_file(str(path))
    value_labels = metadata.variable_value_labels
    # SAS keeps value labels in a catalog beside the data.
    for catalog_path in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")):
        if path.suffix.lower() == ".sas7bdat" and catalog_path.is_file():
            formats = pyreadstat.read_sas7bcat(str(catalog_path))[1].value_labels
            value_labels = {name: formats[key] for name, key in metadata.variable_to_label.items() if key in formats}
            break
    for name, labels in value_labels.items():
        frame[name] = _apply_value_labels(frame[name], labels)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
