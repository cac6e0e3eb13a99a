"""A table as read. Columns are looked up by name, ignoring spacing and letter case."""

import difflib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

import pandas as pd

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import format_list
from bayes_neuron.tables.column import Column
from bayes_neuron.tables.number_format import FormatContext
from bayes_neuron.tables.numerals import parse_candidates
from bayes_neuron.tables.options import ReadOptions
from bayes_neuron.tables.text import get_name_key, normalize_text


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame  # a file's rows are indexed by their numbers in a spreadsheet
    options: ReadOptions = field(default_factory=ReadOptions)
    path: Path | None = None
    is_typed: bool = True  # whether the source has its own types and nulls
    delimiter: str | None = None
    short_rows: dict[int, str] = field(default_factory=dict)  # row number -> description

    @cached_property
    def names(self) -> list[str]:
        return [normalize_text(name) or f"column {index + 1}" for index, name in enumerate(self.frame.columns)]

    @cached_property
    def _indices_by_key(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, name in enumerate(self.names):
            indices[name.casefold()].append(index)
        return dict(indices)

    @cached_property
    def _columns(self) -> dict[int, Column]:
        return {}

    @cached_property
    def _format_context(self) -> FormatContext:
        # The context refers to a copy: a reference cycle would keep the cells in memory until a garbage collection.
        return FormatContext(self.options.decimal, self.delimiter, cache(replace(self)._find_decimal_marks))

    def _find_decimal_marks(self) -> set[str]:
        """Return the decimal marks that some column establishes by its own cells."""
        marks = (self._get_column_at(index).find_evident_mark() for index in range(len(self.names)))
        return set(filter(None, marks))

    def has_column(self, name: object) -> bool:
        return get_name_key(name) in self._indices_by_key

    def require_columns(self, names: Iterable[object]) -> None:
        absent_names = [normalize_text(name) for name in names if not self.has_column(name)]
        if not absent_names:
            return
        source = self.path.name if self.path else "The table"
        start = f"{source} has no column {format_list(map(repr, absent_names))}."
        similar_names = difflib.get_close_matches(absent_names[0], self.names, n=1)
        if self.path and not similar_names and self._is_header_data():
            raise InputError(
                f"{start} It seems to have no header: its first row is {format_list(self.names, 6)}. "
                "Add a first row with the column names."
            )
        hint = f" Did you mean {similar_names[0]!r}?" if similar_names else ""
        raise InputError(f"{start}{hint} Its columns are {format_list(self.names, 20)}.")

    def _is_header_data(self) -> bool:
        """Return whether most header cells are numbers, or recur in their own columns."""
        first_rows = self.frame.iloc[:100, :50].astype("str")
        is_data = [
            bool(parse_candidates(name)) or (first_rows.iloc[:, index] == name).any()
            for index, name in enumerate(self.names[:50])
        ]
        return 2 * sum(is_data) > len(is_data)

    def _find_index(self, name: object) -> int:
        self.require_columns([name])
        indices = self._indices_by_key[get_name_key(name)]
        if len(indices) > 1:
            indices = [index for index in indices if self.names[index] == normalize_text(name)] or indices
        if len(indices) > 1:
            raise InputError(f"{len(indices)} columns are named {normalize_text(name)!r}. Give each a unique name.")
        return indices[0]

    def resolve_name(self, name: object) -> str:
        """Return the table's own spelling of a column name."""
        return self.names[self._find_index(name)]

    def resolve_names(self, names: Iterable[object]) -> list[str]:
        """Resolve each name. A text that is no column name may be several names separated by commas."""
        parts = (part for name in names for part in ([name] if self.has_column(name) else str(name).split(",")))
        return list(dict.fromkeys(map(self.resolve_name, parts)))

    def _get_column_at(self, index: int) -> Column:
        if index not in self._columns:
            series = self.frame.iloc[:, index]
            self._columns[index] = Column(
                self.names[index], series, self.is_typed, self.options.na_values, self._format_context
            )
        return self._columns[index]

    def get_column(self, name: object) -> Column:
        return self._get_column_at(self._find_index(name))

    def select_rows(self, mask: Array) -> "Table":
        return self if mask.all() else replace(self, frame=self.frame.loc[mask])

    def find_empty_rows(self) -> Array:
        if self.is_typed:
            return self.frame.iloc[:, :0].any(axis=1).to_numpy()
        is_empty = self.frame.iloc[:, 0].isna().to_numpy(copy=True)
        if is_empty.any():
            is_empty[is_empty] = self.frame.loc[is_empty].isna().all(axis=1).to_numpy()
        return is_empty
