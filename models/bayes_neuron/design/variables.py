"""What a model remembers of an input column. A cell's value is its number, or the index of its level."""

import zlib
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import format_list, format_value
from bayes_neuron.tables.column import Column
from bayes_neuron.tables.dates import parse_dates
from bayes_neuron.tables.text import get_label_key, normalize_text

# A value is noted if it lies beyond the training range by this share of that range.
EXTRAPOLATION_SHARE = 0.25
# A column whose mean plus sd is at most this may hold fractions that a workbook displayed as percentages.
MAX_FRACTION = 1.25
NEW_LEVEL_HASH_RANGE = 1 << 20


class ParsedValues(NamedTuple):
    values: Array  # NaN where missing or invalid
    is_invalid: Array
    notes: dict[int, str]  # by row position, for all but plain missing values
    decimal_mark: str | None = None


def compute_mean_and_sd(values: Array, counts: Array | None) -> tuple[float, float]:
    mean = float(values.mean() if counts is None else values @ counts / counts.sum())
    # Dividing by the range first keeps tiny units from underflowing when squared.
    width = float(values.max() - values.min()) or 1.0
    squares = ((values - mean) / width) ** 2
    return mean, width * float(squares.mean() if counts is None else squares @ counts / counts.sum()) ** 0.5


def is_two_valued(values: Array) -> bool:
    return bool(((values == values.min()) | (values == values.max())).all())


@dataclass(frozen=True)
class NumericVariable:
    name: str
    mean: float
    sd: float
    minimum: float
    maximum: float
    is_binary: bool
    symbol: str = ""  # the currency or per cent sign of the training cells
    decimal_mark: str | None = None
    missing_codes: list[float] = field(default_factory=list)  # such as 999
    is_date: bool = False  # values are days since 1970-01-01
    is_day_first: bool | None = None

    @property
    def typical_value(self) -> float:
        if self.is_binary:
            return self.minimum if self.mean - self.minimum <= self.maximum - self.mean else self.maximum
        return self.mean

    @property
    def usual_range(self) -> tuple[float, float]:
        margin = EXTRAPOLATION_SHARE * (self.maximum - self.minimum)
        return self.minimum - margin, self.maximum + margin

    @property
    def accepted_symbols(self) -> list[str]:
        """A workbook stores 45% as 0.45 and $3 as 3, so a model that never saw a sign may still accept it."""
        if self.symbol:
            return ["", self.symbol]
        return ["", *"$€£¥₹", *(["%"] if abs(self.mean) + self.sd <= MAX_FRACTION else [])]

    def format_value(self, value: float) -> str:
        return str(np.datetime64(int(value), "D")) if self.is_date else format_value(value)

    def parse_column(self, column: Column) -> ParsedValues:
        symbols = None
        mark = None
        if self.is_date:
            values, is_invalid, _ = parse_dates(column, self.is_day_first)
        else:
            values, is_invalid, mark, symbols = column.parse_numbers(self.decimal_mark)
        expected_type = "date" if self.is_date else "number"
        notes = {
            row: f"{self.name} is {column.get_text(row)!r}, not a {expected_type}"
            for row in np.flatnonzero(is_invalid).tolist()
        }
        if symbols is not None:
            has_other_unit = np.isfinite(values) & ~np.isin(symbols, self.accepted_symbols)
            values = np.where(has_other_unit, np.nan, values)
            is_invalid = is_invalid | has_other_unit
            for row in np.flatnonzero(has_other_unit).tolist():
                notes[row] = f"{self.name} is {column.get_text(row)!r}, in other units than in training"
        if self.missing_codes and ((values < self.minimum) | (values > self.maximum)).any():
            is_code = np.isin(values, self.missing_codes)
            for row in np.flatnonzero(is_code).tolist():
                notes[row] = f"{self.name} is {values[row]:g}, a code for a missing value"
            values = np.where(is_code, np.nan, values)
        lower, upper = self.usual_range
        for row in np.flatnonzero((values < lower) | (values > upper)).tolist():
            notes[row] = (
                f"{self.name} is {self.format_value(values[row])}, far outside the training range "
                f"{self.format_value(self.minimum)} to {self.format_value(self.maximum)}"
            )
        return ParsedValues(values, is_invalid, notes, mark)


@dataclass(frozen=True)
class CategoricalVariable:
    name: str
    levels: list[str]  # the first is the reference
    shares: list[float]
    accepts_new_levels: bool = False  # used by group terms only; a new level gets a negative value
    has_gaps: bool = False  # whether such a variable lacked labels in training; if not, a gap is a new level

    @property
    def typical_value(self) -> float:
        return -1.0 if self.accepts_new_levels else float(np.argmax(self.shares))

    def format_value(self, value: float) -> str:
        return self.levels[int(value)] if value >= 0 else "a new level"

    @cached_property
    def _indices(self) -> tuple[dict[str, int], dict[str, int]]:
        keys = list(map(get_label_key, self.levels))
        key_counts = Counter(keys)
        by_key = {key: index for index, key in enumerate(keys) if key_counts[key] == 1}
        return {level: index for index, level in enumerate(self.levels)}, by_key

    def find_level(self, text: str) -> int | None:
        by_text, by_key = self._indices
        return by_text[text] if text in by_text else by_key.get(get_label_key(text))

    def parse_column(self, column: Column) -> ParsedValues:
        codes, texts = column.parse_labels(self._indices[0])
        indices = list(map(self.find_level, texts))
        is_new = np.array([*(index is None for index in indices), False])[codes]
        new_rows = np.flatnonzero(is_new).tolist()
        if not self.accepts_new_levels:
            values = np.array([*indices, None], float)[codes]
            notes = {row: f"{self.name} is {texts[codes[row]]!r}, a level not seen in training" for row in new_rows}
            return ParsedValues(values, is_new, notes)
        # The hash lets different new levels draw different effects, whatever the other rows are.
        level_values = [
            -1 - zlib.crc32(text.encode()) % NEW_LEVEL_HASH_RANGE if index is None else index
            for index, text in zip(indices, texts, strict=True)
        ]
        notes = dict.fromkeys(new_rows, f"{self.name} is a new level, so the prediction averages over groups")
        for row in np.flatnonzero(codes < 0).tolist():
            notes[row] = f"{self.name} is missing, so the prediction averages over groups"
        values = np.array([*level_values, np.nan if self.has_gaps else -1], float)[codes]
        return ParsedValues(values, np.zeros(len(codes), bool), notes)


type Variable = NumericVariable | CategoricalVariable


def is_grouping_only(variable: Variable) -> bool:
    return isinstance(variable, CategoricalVariable) and variable.accepts_new_levels


def is_constant(variable: Variable) -> bool:
    """Only a variable of an offset can be constant."""
    return isinstance(variable, NumericVariable) and variable.minimum == variable.maximum


def is_discrete(variable: Variable) -> bool:
    return isinstance(variable, CategoricalVariable) or variable.is_binary


def order_levels(name: str, sizes: Array, texts: list[str], reference: object, is_ordered: bool) -> list[int]:
    """Return the codes that occur, the reference first: the most frequent, but "no" before "yes"."""
    order = np.flatnonzero(sizes).tolist()
    if not is_ordered:
        order.sort(key=lambda code: (-sizes[code], texts[code]))
        if len(order) == 2 and [get_label_key(texts[code]) for code in order] == ["1", "0"]:
            order.reverse()
    if reference is not None:
        levels = [texts[code] for code in order]
        index = CategoricalVariable(name, levels, []).find_level(normalize_text(reference))
        if index is None:
            raise InputError(
                f"`reference=` gives {name} the level {reference!r}, but its levels are {format_list(levels, 12)}."
            )
        order.insert(0, order.pop(index))
    return order
