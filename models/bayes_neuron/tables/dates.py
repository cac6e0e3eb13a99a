"""Dates: recognition, and conversion to days since 1970-01-01."""

import re

import numpy as np
import pandas as pd

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.tables.column import Column
from bayes_neuron.tables.text import split_name_words

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_OR_TIME = re.compile(
    rf"(\d{{1,4}}([-/.])\d{{1,2}}\2\d{{2,4}}|(19|20)\d\d[-/]\d\d|(\d{{1,2}}[- ])?{_MONTH}[- ](\d{{1,2}},? )?\d{{2,4}})"
    r"([ T,].*)?|\d{1,2}:\d\d(:\d\d)?( ?[ap]m)?",
    re.IGNORECASE,
)
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2\d{2,4}")
_UTC_OFFSET = re.compile(r"(?<=:\d\d)(\.\d+)? ?(Z|UTC|[+-]\d\d:?\d\d)$")
_SPREADSHEET_EPOCH_DAYS = 25_569
_SERIAL_RANGE = (15_000, 75_000)
_COMPACT_RANGE = (19e6, 21e6)


def matches_majority(pattern: re.Pattern[str], texts: list[str]) -> bool:
    sample = texts[:: max(1, len(texts) // 500)]
    return sum(bool(pattern.fullmatch(text)) for text in sample) > 0.8 * len(sample)


def _is_within(values: Array, bounds: tuple[float, float]) -> bool:
    present = values[~np.isnan(values)]
    return len(present) > 0 and bounds[0] < present.min() and present.max() < bounds[1]


def is_date_column(column: Column) -> bool:
    if column.series.dtype.kind in "Mm":
        return True
    if column.plain_numbers is None:
        return matches_majority(_DATE_OR_TIME, column.labels.texts)
    values = column.plain_numbers.values
    has_date_name = bool({"date", "datum", "dob"}.intersection(split_name_words(column.name)))
    return has_date_name and (_is_within(values, _SERIAL_RANGE) or _is_within(values, _COMPACT_RANGE))


def _decide_day_first(column: Column, trained_day_first: bool | None) -> bool | None:
    matches = [match for text in column.labels.texts if (match := _DAY_AND_MONTH.match(text))]
    if not matches:
        return trained_day_first
    is_day_first = any(int(match[1]) > 12 or match[2] == "." for match in matches)
    is_month_first = any(int(match[3]) > 12 for match in matches)
    if is_day_first != is_month_first:
        return is_day_first
    if trained_day_first is None or is_day_first:
        raise InputError(
            f"Column {column.name!r} holds {matches[0][0]!r}, and its cells do not establish whether the day or the "
            "month comes first. Write the dates as YYYY-MM-DD."
        )
    return trained_day_first


def _convert_to_days(dates: pd.Series) -> Array:
    return ((dates.dt.tz_localize(None) - pd.Timestamp(0).as_unit("s")).dt.days).to_numpy(float, na_value=np.nan)


def parse_dates(column: Column, trained_day_first: bool | None = None) -> tuple[Array, Array, bool | None]:
    """Return the days since 1970-01-01, which cells are invalid, and whether the day precedes the month."""
    is_invalid = np.zeros(len(column.series), bool)
    if column.series.dtype.kind == "M":
        return _convert_to_days(column.series), is_invalid, trained_day_first
    if column.plain_numbers is not None and _is_within(column.plain_numbers.values, _SERIAL_RANGE):
        return np.floor(column.plain_numbers.values) - _SPREADSHEET_EPOCH_DAYS, is_invalid, trained_day_first
    day_first = _decide_day_first(column, trained_day_first)
    codes, texts = column.labels
    local_texts = pd.Series([_UTC_OFFSET.sub("", text) for text in texts], dtype="str")
    # pandas would apply `dayfirst` to a date that starts with its year.
    starts_with_year = local_texts.str.match(r"\d{4}").to_numpy()
    days = np.full(len(texts) + 1, np.nan)
    for mask, is_day_first in ((starts_with_year, False), (~starts_with_year, bool(day_first))):
        dates = pd.to_datetime(local_texts[mask], format="mixed", dayfirst=is_day_first, errors="coerce")
        days[:-1][mask] = _convert_to_days(dates)
    return days[codes], np.isnan(days[codes]) & (codes >= 0), day_first
