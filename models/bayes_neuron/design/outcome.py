"""The binary outcome: which label is the event, and how many cases each row represents."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import format_count, format_list
from bayes_neuron.tables.column import Column
from bayes_neuron.tables.numerals import parse_candidates
from bayes_neuron.tables.table import Table
from bayes_neuron.tables.text import get_label_key, normalize_text

type Label = str | int | float | bool

MAX_COUNT = 1e12
MAX_LABEL_COUNT = 100
_LETTER_KEYS = {"y": "1", "t": "1", "n": "0", "f": "0"}


def _get_outcome_key(label: object) -> str:
    key = get_label_key(normalize_text(label))
    return _LETTER_KEYS.get(key, key)


class OutcomeCounts(NamedTuple):
    """Each row's number of events and of other cases; NaN where unknown."""

    events: Array
    others: Array
    is_missing: dict[str, Array]  # by column

    @property
    def totals(self) -> Array:
        return self.events + self.others


@dataclass(frozen=True)
class Outcome:
    target: str
    event: Label
    other_labels: tuple[Label, ...]
    counts: str | None = None
    trials: str | None = None
    is_categorical: bool = False  # whether the column had a categorical dtype

    def __str__(self) -> str:
        return f"a success in {self.target}" if self.trials else f"{self.target} = {self.event}"

    @property
    def other(self) -> Label:
        return self.other_labels[0] if len(self.other_labels) == 1 else f"not {self.event}"

    @property
    def class_names(self) -> tuple[str, str]:
        """The names of t = 0 and t = 1."""
        return ("failure", "success") if self.trials else (str(self.other), str(self.event))

    @classmethod
    def from_table(cls, table: Table, target: object, event: object, counts: object, trials: object) -> "Outcome":
        column = table.get_column(target)
        counts_name = None if counts is None else table.resolve_name(counts)
        trials_name = None if trials is None else table.resolve_name(trials)
        if column.name in (counts_name, trials_name) or (counts_name and counts_name == trials_name):
            raise InputError("`target=`, `counts=` and `trials=` must be different columns.")
        if trials_name is None:
            is_categorical = isinstance(column.series.dtype, pd.CategoricalDtype)
            return cls(column.name, *_select_labels(column, event), counts_name, None, is_categorical)
        if event is not None:
            raise InputError("With `trials=` the target counts successes, which are the event. Remove `event=`.")
        return cls(column.name, 1, (0,), counts_name, trials_name)

    def build_labels(self, is_event: Array, is_known: Array) -> Any:
        """Return each row's label in the outcome's own type, which is nullable only if a row is unknown."""
        codes = np.where(is_known, is_event, -1)
        if self.is_categorical:
            return pd.Categorical.from_codes(codes, [self.other, self.event])
        labels = [self.other, self.event]
        if isinstance(self.other, str):
            return pd.array(labels, "str" if isinstance(self.event, str) else object).take(codes, allow_fill=True)
        return np.array(labels)[codes] if is_known.all() else pd.array(labels).take(codes, allow_fill=True)

    def count_cases(self, table: Table) -> OutcomeCounts:
        column = table.get_column(self.target)
        if self.trials:
            events = parse_counts(column)
            totals = parse_counts(table.get_column(self.trials))
            if (events > totals).any():
                row = int(np.argmax(events > totals))
                raise InputError(
                    f"Row {column.series.index[row]}: target column {self.target!r} ({events[row]:g}) exceeds "
                    f"trials column {self.trials!r} ({totals[row]:g}). Correct one of them."
                )
            is_missing = {self.target: np.isnan(events), self.trials: np.isnan(totals)}
        else:
            events = self._parse_events(column)
            totals = np.ones(len(events))
            is_missing = {self.target: np.isnan(events)}
        frequencies = np.ones(len(events))
        if self.counts and table.has_column(self.counts):
            frequencies = parse_counts(table.get_column(self.counts))
            is_missing[self.counts] = np.isnan(frequencies)
        return OutcomeCounts(events * frequencies, (totals - events) * frequencies, is_missing)

    def _parse_events(self, column: Column) -> Array:
        codes, texts = column.parse_labels([normalize_text(label) for label in (self.event, *self.other_labels)])
        values = dict.fromkeys(map(_get_outcome_key, self.other_labels), 0.0) | {_get_outcome_key(self.event): 1.0}
        for code, text in enumerate(texts):
            if _get_outcome_key(text) not in values:
                raise InputError(
                    f"{column.format_location(int(np.argmax(codes == code)))} holds {text!r}, but the model's outcomes "
                    f"are {format_list(map(repr, (self.event, *self.other_labels)))}. Correct or clear such cells."
                )
        return np.array([*(values[_get_outcome_key(text)] for text in texts), np.nan])[codes]


def parse_counts(column: Column) -> Array:
    values = column.parse_numbers_strictly("Counts must be integers.")[0].values
    is_invalid = (values < 0) | (values % 1 > 0) | (values > MAX_COUNT)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"{column.format_location(row)} holds {values[row]:g}. Counts must be integers from 0 to 10^12."
        )
    return values


def _convert_labels(column: Column, texts: list[str]) -> list[Label]:
    """Convert label texts to the type that the column has or, in a file, would have."""
    dtype = column.series.dtype
    kind = dtype.categories.dtype.kind if isinstance(dtype, pd.CategoricalDtype) else dtype.kind
    is_inferred = not column.is_typed or dtype == np.dtype(object)
    if kind == "b" or (is_inferred and all(text.casefold() in ("true", "false") for text in texts)):
        return [text.casefold() == "true" for text in texts]
    if kind == "f":
        return [float(text) for text in texts]
    keys = list(map(get_label_key, texts))
    if kind in "iu" or (
        is_inferred and all(map(parse_candidates, texts)) and all(k.strip("-").isdigit() for k in keys)
    ):
        return list(map(int, keys))
    return list(texts)


def _select_labels(column: Column, event: object) -> tuple[Label, tuple[Label, ...]]:
    """Return the event's label and the other labels, each in its most frequent spelling."""
    codes, texts = column.labels
    text_counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    spellings: dict[str, str] = {}
    row_counts: dict[str, int] = {}
    for code in np.argsort(-text_counts, kind="stable")[: 10 * MAX_LABEL_COUNT]:
        key = _get_outcome_key(texts[code])
        spellings.setdefault(key, texts[code])
        row_counts[key] = row_counts.get(key, 0) + int(text_counts[code])
    contents = format_list(f"{spellings[key]!r} ({format_count(count, 'row')})" for key, count in row_counts.items())
    start = f"The outcome {column.name!r} holds {contents or 'no values'}."
    if any(value % 1 > 0 for text in texts[:100] for value in parse_candidates(text).values()):
        raise InputError(f"{start} A fraction is not a label. For proportions, give the successes and set `trials=`.")
    if len(row_counts) > (2 if event is None else MAX_LABEL_COUNT):
        rarest = spellings[min(row_counts, key=row_counts.__getitem__)]
        row = column.series.index[np.argmax(codes == texts.index(rarest))]
        raise InputError(
            f"{start} It must have exactly two values; {rarest!r} is first in row {row}. Correct the others, set "
            "`event=` to model one label against the rest, or set `trials=` if it counts successes."
        )
    if len(row_counts) < 2:
        raise InputError(f"{start} Both outcomes must occur; add rows or choose another `target=`.")
    if event is None and set(row_counts) != {"0", "1"}:
        raise InputError(f"{start} Set `event=` to the label to predict.")
    event_key = "1" if event is None else _get_outcome_key(event)
    if event_key not in row_counts:
        raise InputError(f"{start} The event {event!r} never occurs; set `event=` to one of these.")
    labels = _convert_labels(column, [spellings.pop(event_key), *spellings.values()])
    return labels[0], tuple(labels[1:])
