"""One column, parsed as labels, numbers or dates. Text is processed once per distinct value."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.tables.missing import find_missing_texts, is_missing_number
from bayes_neuron.tables.number_format import FormatContext, FormatEvidence, decide_decimal_mark
from bayes_neuron.tables.numerals import extract_symbol, parse_candidates
from bayes_neuron.tables.text import normalize_text

MAX_MAGNITUDE = 1e100
_PROBE_SIZE = 100
_COMMON_MARKERS = pa.array(["", "NA", "NaN", "nan"])
_AMBIGUOUS_POINT = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_DECIMAL_COMMA_NUMBER = r"^-?\d+(,\d+)?([eE][+-]?\d+)?$"


class Labels(NamedTuple):
    codes: Array  # indices into `texts`; −1 where missing
    texts: list[str]


class Numbers(NamedTuple):
    values: Array  # NaN where missing or invalid
    is_invalid: Array
    decimal_mark: str | None = None  # None if no cell has a mark
    symbols: Array | None = None  # each cell's currency or per cent sign; None if no cell has one


class Column:
    def __init__(
        self, name: str, series: pd.Series, is_typed: bool, na_values: Collection[str] | None, context: FormatContext
    ) -> None:
        self.name = name
        self.series = series
        self.is_typed = is_typed
        self.na_values = na_values
        self.context = context
        self.has_numeric_dtype = series.dtype.kind in "iuf"

    def format_location(self, position: int) -> str:
        return f"Column {self.name!r}, row {self.series.index[position]}"

    def get_text(self, position: int) -> str:
        return normalize_text(self.series.iloc[position])

    @cached_property
    def _distinct(self) -> tuple[Array, list[object], list[str]]:
        try:
            codes, values = pd.factorize(self.series)
        except TypeError:  # lists or dicts in the cells
            codes, values = pd.factorize(self.series.map(str, na_action="ignore"))
        objects = values.tolist()
        return codes, objects, list(map(normalize_text, objects))

    @cached_property
    def labels(self) -> Labels:
        return self.parse_labels(())

    def parse_labels(self, known_labels: Collection[str]) -> Labels:
        codes, _, texts = self._distinct
        missing_texts = find_missing_texts(texts, self.na_values, self.is_typed, known_labels)
        indices: dict[str, int] = {}
        merged = [-1 if text in missing_texts else indices.setdefault(text, len(indices)) for text in texts]
        return Labels(np.array([*merged, -1])[codes], list(indices))

    @cached_property
    def plain_numbers(self) -> Numbers | None:
        """The numbers if Arrow can cast every cell and one cell establishes the decimal mark; otherwise None."""
        if self.has_numeric_dtype or self.series.dtype.kind == "b":
            return self._finish_numbers(self.series.to_numpy(float, na_value=np.nan))
        if not isinstance(self.series.dtype, pd.StringDtype):
            return None
        cells = pa.array(self.series)
        probe = [text for text in cells[:_PROBE_SIZE].to_pylist() if text]
        if any(text[-1].isalpha() and len(text) > 3 for text in probe):
            return None
        if self.na_values is None:
            is_marker = pc.is_in(cells, _COMMON_MARKERS)
        else:
            is_marker = pc.is_in(cells, pa.array(["", *self.na_values]))
        if pc.any(is_marker).as_py():
            cells = pc.if_else(is_marker, None, cells)
        mark = None
        if any("," in text for text in probe):
            if not pc.all(pc.match_substring_regex(cells, _DECIMAL_COMMA_NUMBER)).as_py():
                return None
            mark = ","
            cells = pc.replace_substring(cells, ",", ".")
            probe = [text.replace(",", ".") for text in probe]
        try:
            values = pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return None
        if mark or any("." in text for text in probe) or pc.any(pc.match_substring(cells, ".")).as_py():
            mark = mark or "."
            evident_texts = {text for text in probe if "." in text and not _AMBIGUOUS_POINT.fullmatch(text)}
            if len(evident_texts) < 3 or self.context.option not in (None, mark):
                return None
        return self._finish_numbers(values, mark)

    def _finish_numbers(self, values: Array, mark: str | None = None, symbols: Array | None = None) -> Numbers:
        is_invalid = np.abs(values) >= MAX_MAGNITUDE
        is_excluded = is_invalid
        if self.na_values:
            codes = [value for text in self.na_values for value in list(parse_candidates(text).values())[:1]]
            is_excluded = is_invalid | np.isin(values, codes)
        if is_excluded.any():
            values = np.where(is_excluded, np.nan, values)
        return Numbers(values, is_invalid, mark, symbols)

    @cached_property
    def _candidates(self) -> list[dict[str, float]]:
        """Each distinct cell's value under each decimal mark. A cell that is already a number has no mark."""
        _, objects, texts = self._distinct
        return [
            dict.fromkeys(".,", float(value)) if isinstance(value, float) else parse_candidates(text)
            for value, text in zip(objects, texts, strict=True)
        ]

    @cached_property
    def _evidence(self) -> FormatEvidence:
        return FormatEvidence.from_candidates(self._distinct[2], self._candidates)

    @cached_property
    def numeric_share(self) -> float:
        """The share of non-missing cells that are numbers under some decimal mark."""
        codes, _, texts = self._distinct
        counts = np.bincount(codes[codes >= 0], minlength=len(texts))
        is_present = np.array([not is_missing_number(text, self.na_values) for text in texts], bool)
        is_number = np.array([bool(values) for values in self._candidates], bool)
        return float(counts[is_present & is_number].sum() / max(1, counts[is_present].sum()))

    def find_evident_mark(self) -> str | None:
        if self.plain_numbers is not None:
            return self.plain_numbers.decimal_mark
        probe = map(normalize_text, self.series.iloc[:_PROBE_SIZE].dropna())
        if not any(map(parse_candidates, probe)) or self.numeric_share < 0.9 or self.is_code_list():
            return None
        return self._evidence.evident_mark

    def is_code_list(self) -> bool:
        """Return whether cells such as 1,2 list multiple-choice answers that also occur alone."""
        texts = set(self._distinct[2])
        lists = [text.split(",") for text in texts if re.fullmatch(r"\d{1,2}(, ?\d{1,2})+", text)]
        if not lists or self.context.option == ",":
            return False
        parts = [part.strip() for items in lists for part in items]
        is_ascending = all(list(map(int, items)) == sorted(set(map(int, items))) for items in lists)
        is_half_steps = all(items[1:] == ["5"] for items in lists)
        return texts.issuperset(parts) and is_ascending and not (is_half_steps and self.context.delimiter == ";")

    def parse_numbers(self, trained_mark: str | None = None) -> Numbers:
        if self.plain_numbers is not None:
            return self.plain_numbers
        codes, _, texts = self._distinct
        evidence = self._evidence
        mark = evidence.evident_mark
        if evidence.ambiguous_texts:
            mark = decide_decimal_mark(evidence, replace(self.context, trained_mark=trained_mark))
            if mark is None:
                raise InputError(self._describe_ambiguity(evidence.ambiguous_texts[0]))
            # A cell in the other convention is invalid, since it casts doubt on the ambiguous cells.
            values = [candidates.get(mark, np.inf) for candidates in self._candidates]
        else:
            values = [next(iter(candidates.values()), np.inf) for candidates in self._candidates]
        values = [
            np.nan if is_missing_number(text, self.na_values) else value
            for text, value in zip(texts, values, strict=True)
        ]
        symbols = list(map(extract_symbol, texts))
        cell_symbols = np.array([*symbols, ""])[codes] if any(symbols) else None
        return self._finish_numbers(np.array([*values, np.nan])[codes], mark, cell_symbols)

    def _describe_ambiguity(self, text: str) -> str:
        codes, _, texts = self._distinct
        candidates = parse_candidates(text)
        location = self.format_location(int(np.argmax(codes == texts.index(text))))
        conflict = ""
        if self._evidence.mark_counts:
            rarer_mark = self._evidence.mark_counts.most_common()[-1][0]
            index = next(index for index, values in enumerate(self._candidates) if list(values) == [rarer_mark])
            conflict = f" Row {self.series.index[np.argmax(codes == index)]} holds {texts[index]!r}."
        return (
            f"{location} holds {text!r}, which may mean {candidates['.']:g} or {candidates[',']:g}.{conflict} "
            'Set the decimal mark with `decimal="."` or `decimal=","`.'
        )

    def parse_numbers_strictly(self, error_hint: str, trained_mark: str | None = None) -> tuple[Numbers, str]:
        """Return the numbers and their common symbol. Raise InputError for an invalid cell or another unit."""
        numbers = self.parse_numbers(trained_mark)
        is_invalid = numbers.is_invalid
        symbol = ""
        if numbers.symbols is not None:
            is_finite = np.isfinite(numbers.values)
            symbol = str(next(iter(pd.Series(numbers.symbols[is_finite]).mode()), ""))
            is_invalid = is_invalid | (is_finite & (numbers.symbols != symbol))
        if is_invalid.any():
            position = int(is_invalid.argmax())
            text = self.get_text(position)
            if np.isfinite(numbers.values[position]):
                cause = "is in other units than the rest"
            elif numbers.decimal_mark and len(parse_candidates(text)) == 1:
                cause = f"is not a number with the decimal mark {numbers.decimal_mark!r}"
            else:
                cause = "is not a plain number"
            others = f" ({is_invalid.sum() - 1:,} more cells are invalid)" if is_invalid.sum() > 1 else ""
            raise InputError(f"{self.format_location(position)} holds {text!r}, which {cause}{others}. {error_hint}")
        return numbers, symbol

    def has_leading_zeros(self) -> bool:
        if not isinstance(self.series.dtype, pd.StringDtype):
            return not self.has_numeric_dtype and any(re.fullmatch(r"0\d+", text) for text in self.labels.texts)
        cells = pa.array(self.series)
        return bool(pc.any(pc.match_substring_regex(cells.filter(pc.starts_with(cells, "0")), r"^0\d+$")).as_py())
