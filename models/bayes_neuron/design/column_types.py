"""Whether a column is a number, a category, or no input at all."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import format_list
from bayes_neuron.common.messages import Message
from bayes_neuron.design import column_names
from bayes_neuron.design.missing_codes import find_missing_codes
from bayes_neuron.tables.column import Column
from bayes_neuron.tables.dates import matches_majority, parse_dates
from bayes_neuron.tables.missing import is_missing_number
from bayes_neuron.tables.numerals import extract_symbol, parse_candidates
from bayes_neuron.tables.text import get_label_key, normalize_text

# A text column with at most this many distinct values may be a category though most of them are numbers.
MAX_CODED_LEVEL_COUNT = 12
MAX_BAND_COUNT = 25
# An identifier with at most this many levels, such as that of a site, is a category.
MAX_IDENTIFIER_CATEGORY_SIZE = 4
MIN_SERIAL_LENGTH = 30
# Increasing integers are identifiers if they fill at least this share of their range.
MIN_SERIAL_DENSITY = 0.1
MIN_FREE_TEXT_WORDS = 4
_NUMBER_WITH_UNIT = re.compile(r"[<>~]? ?[+-]?[\d.,]+ ?[^\d\s.,]\D{0,9}")
_BAND = re.compile(r"(?i)[<>≤≥]=? ?\d+|\d+ ?\+|\d+ ?(-|–|to) ?\d+|\d+ or \w+|(more|less) than \d+|more")
_ALPHANUMERIC_CODE = re.compile(r"[^\W\d].*\d.*|\d+[-/]\d+.*")
_GENOTYPE = re.compile(r"(([a-z])/?\2 ?)+")


@dataclass(frozen=True)
class TypedColumn:
    name: str
    values: Array  # numbers, or indices into `levels`; NaN where missing
    levels: list[str] | None = None
    is_ordered: bool = False
    attributes: dict[str, object] = field(default_factory=dict)  # further fields of its NumericVariable
    messages: tuple[Message, ...] = ()

    @property
    def present_values(self) -> Array:
        is_missing = np.isnan(self.values)
        return self.values[~is_missing] if is_missing.any() else self.values

    @property
    def is_discrete(self) -> bool:
        if self.levels is not None:
            return True
        return not (self.values[:50] % 1 > 0).any() and not (self.values % 1 > 0).any()


def is_numeric_column(column: Column) -> bool:
    dtype = column.series.dtype
    if column.has_numeric_dtype or dtype.kind == "b" or isinstance(dtype, pd.CategoricalDtype):
        return column.has_numeric_dtype
    is_declared_text = column.is_typed and isinstance(dtype, pd.StringDtype)
    if column.plain_numbers is not None and not is_declared_text:
        return not _is_padded_code(column)
    texts = [text for text in column.labels.texts if not is_missing_number(text, column.na_values)]
    other_texts = [text for text in texts if not parse_candidates(text)]
    number_count = len(texts) - len(other_texts)
    if not number_count:
        return len(texts) > MAX_CODED_LEVEL_COUNT and matches_majority(_NUMBER_WITH_UNIT, texts)
    if column.is_code_list() or _is_padded_code(column):
        return False
    if len(texts) <= MAX_CODED_LEVEL_COUNT:
        if set(map(get_label_key, texts)) == {"0", "1"} and other_texts:
            return False
        if is_declared_text and len(texts) == len(column.labels.texts) and all(map(str.isdigit, texts)):
            return False
    if other_texts:
        if len(texts) <= MAX_BAND_COUNT and all(map(_BAND.fullmatch, other_texts)):
            return False
        # A text that occurs once among numbers is a typing error. One that recurs among few codes is a level.
        is_recurring = (1 - column.numeric_share) * (column.labels.codes >= 0).sum() >= 2 * len(other_texts)
        if len(texts) <= MAX_CODED_LEVEL_COUNT and is_recurring and not _has_fractions(texts):
            return False
        is_code = len(other_texts) > 3 and matches_majority(_ALPHANUMERIC_CODE, other_texts)
        if (is_code and not _has_fractions(texts)) or column_names.is_cluster_name(column.name):
            return False
    # Measurements stay measurements though most cells say "<0.2" or "not measured".
    return (
        column.numeric_share > 0.5
        or number_count > max(MAX_CODED_LEVEL_COUNT, len(texts) / 2)
        or (len(texts) > MAX_CODED_LEVEL_COUNT and matches_majority(_NUMBER_WITH_UNIT, texts))
    )


def _has_fractions(texts: list[str]) -> bool:
    return any(value % 1 or extract_symbol(text) for text in texts for value in parse_candidates(text).values())


def _is_padded_code(column: Column) -> bool:
    if column_names.is_quantity_name(column.name):
        return False
    if column.plain_numbers is not None and column.plain_numbers.decimal_mark:
        return False
    return column.has_leading_zeros() and not _has_fractions(column.labels.texts)


def parse_numeric_column(column: Column, detect_codes: bool, counts: Array | None) -> TypedColumn:
    numbers, symbol = column.parse_numbers_strictly(
        "Correct or clear such cells, or name the column in `categories=` or `exclude=`."
    )
    attributes: dict[str, object] = {"symbol": symbol, "decimal_mark": numbers.decimal_mark}
    typed = TypedColumn(column.name, numbers.values, attributes=attributes)
    messages = []
    if symbol == "%":
        messages.append(Message("percentages", f"The percentages in {column.name} are read as fractions: 45% is 0.45."))
    counts = None if counts is None else counts[~np.isnan(typed.values)]
    if detect_codes and len(typed.present_values) and (codes := find_missing_codes(typed.present_values, counts)):
        attributes["missing_codes"] = codes
        is_code = np.isin(typed.values, codes)
        typed = replace(typed, values=np.where(is_code, np.nan, typed.values))
        text = (
            f"In {column.name}, {format_list(f'{code:.10g}' for code in codes)} ({is_code.sum():,} rows) lies far from "
            "all other values and is treated as missing. Set `na_values=` to choose the markers yourself."
        )
        messages.append(Message("missing_codes", text))
    return replace(typed, messages=tuple(messages))


def parse_date_column(column: Column) -> TypedColumn:
    days, is_invalid, is_day_first = parse_dates(column)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"{column.format_location(row)} holds {column.get_text(row)!r}, which is not a date. Write it as "
            "YYYY-MM-DD."
        )
    return TypedColumn(column.name, days, attributes={"is_date": True, "is_day_first": is_day_first})


def parse_categorical_column(column: Column, merge_spellings: bool) -> TypedColumn:
    codes, texts = column.labels
    dtype = column.series.dtype
    is_ordered = isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)
    groups = [[code] for code in range(len(texts))]
    if is_ordered:
        ranks = {normalize_text(level): rank for rank, level in enumerate(dtype.categories)}
        groups.sort(key=lambda group: ranks[texts[group[0]]])
    elif merge_spellings and not isinstance(dtype, pd.CategoricalDtype):
        groups = _group_spellings(codes, texts)
    indices = np.full(len(texts) + 1, np.nan)
    for index, group in enumerate(groups):
        for code in group:
            indices[code] = index
    messages = []
    if merged := [" = ".join(repr(texts[code]) for code in group) for group in groups if len(group) > 1]:
        text = f"In {column.name}, spellings were merged: {format_list(merged, 3)}. `categories=` keeps them apart."
        messages.append(Message("merged_spellings", text))
    if "NA" in texts and not column.is_typed and column.na_values is None:
        text = f"In {column.name}, NA is read as a level like the other codes. Set `na_values=` if it marks a gap."
        messages.append(Message("na_level", text))
    levels = [texts[group[0]] for group in groups]
    return TypedColumn(column.name, indices[codes], levels, is_ordered, messages=tuple(messages))


def _group_spellings(codes: Array, texts: list[str]) -> list[list[int]]:
    """Group the labels that differ only in letter case, the most frequent spelling first."""
    counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    groups: dict[str, list[int]] = {}
    for code in np.argsort(-counts, kind="stable").tolist():
        groups.setdefault(get_label_key(texts[code]), []).append(code)
    # In genotypes such as AA, Aa and aa, letter case is the information.
    if all(map(_GENOTYPE.fullmatch, groups)) or (len(groups) == 1 and len(next(iter(groups))) < 3):
        return [[code] for code in range(len(texts))]
    return list(groups.values())


def explain_constant(column: TypedColumn) -> str | None:
    """Return why the column does not vary, or None if it does."""
    values = column.present_values
    if not len(values):
        return "empty"
    if values.min() != values.max():
        return None
    return "constant" if len(values) == len(column.values) else "one value and blanks: if a blank means no, fill it in"


def explain_identifier(column: TypedColumn, counts: Array | None) -> str | None:
    """Return why the column labels rows instead of measuring them, or None."""
    if column.levels is not None:
        return _explain_text_identifier(column, column.levels, counts)
    if not column.is_discrete:
        return None
    values = column.present_values
    if column_names.is_identifier_name(column.name):
        return "an identifier" if len(pd.unique(values)) > MAX_IDENTIFIER_CATEGORY_SIZE else None
    is_long = counts is None and len(values) >= MIN_SERIAL_LENGTH
    span = np.ptp(values) + 1
    is_dense = is_long and len(values) <= span <= len(values) / MIN_SERIAL_DENSITY
    is_sequence = is_dense and not column_names.is_quantity_name(column.name) and (np.diff(values) > 0).all()
    is_permutation = is_long and values.min() in (0, 1) and span == len(values)
    if is_sequence or is_permutation or column_names.is_serial_name(column.name):
        is_unique = len(pd.unique(values)) == len(values)
        return (
            "row numbers" if is_unique and (counts is None or not column_names.is_cluster_name(column.name)) else None
        )
    return None


def is_free_text(levels: list[str]) -> bool:
    return bool(np.mean([len(level.split()) for level in levels[:1000]]) > MIN_FREE_TEXT_WORDS)


def _explain_text_identifier(column: TypedColumn, levels: list[str], counts: Array | None) -> str | None:
    is_present = ~np.isnan(column.values)
    case_count = is_present.sum() if counts is None else counts[is_present].sum()
    if is_free_text(levels) and len(levels) > max(20, case_count / 10):
        return "free text"
    if len(levels) > max(10, case_count / 2) or len(levels) == case_count > 4:
        return "an identifier or free text"
    is_many = len(levels) > MAX_IDENTIFIER_CATEGORY_SIZE
    return "an identifier" if is_many and column_names.is_identifier_name(column.name) else None
