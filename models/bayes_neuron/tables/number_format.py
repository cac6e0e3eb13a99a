"""The decimal mark of a column, decided once from all of its cells."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from bayes_neuron.tables.numerals import is_ambiguous

# Fewer unambiguous cells than this may be typing errors, and do not decide many ambiguous cells.
MIN_EVIDENCE_COUNT = 3
MIN_EVIDENCE_SHARE = 0.05
# With this many cells like 573 beside cells like 1.189, the point may separate thousands.
MIN_HUNDREDS_COUNT = 10


@dataclass(frozen=True)
class FormatEvidence:
    """What the distinct texts of a column say about its decimal mark."""

    mark_counts: Counter[str]  # texts that are valid under one mark only
    ambiguous_texts: list[str]
    hundreds_count: int  # integers of three digits

    @classmethod
    def from_candidates(cls, texts: list[str], candidates: list[dict[str, float]]) -> "FormatEvidence":
        return cls(
            Counter(next(iter(values)) for values in candidates if len(values) == 1),
            [text for text, values in zip(texts, candidates, strict=True) if is_ambiguous(values)],
            sum(bool(re.fullmatch(r"-?[1-9]\d\d", text)) for text in texts),
        )

    @property
    def evident_mark(self) -> str | None:
        """The mark that the column's own cells establish."""
        if len(self.mark_counts) != 1:
            return None
        ((mark, count),) = self.mark_counts.items()
        if count >= min(MIN_EVIDENCE_COUNT, MIN_EVIDENCE_SHARE * len(self.ambiguous_texts)):
            return mark
        return None


@dataclass(frozen=True)
class FormatContext:
    """What is known outside the column."""

    option: str | None  # the user's `decimal`
    delimiter: str | None
    get_table_marks: Callable[[], set[str]]  # the evident marks of all columns
    trained_mark: str | None = None


def infer_default_mark(context: FormatContext) -> str | None:
    """Return the mark that the rest of the file, or else the training table, implies. None if they conflict."""
    marks = context.get_table_marks()
    if len(marks) == 1 and (context.delimiter != "," or marks == {"."}):
        return next(iter(marks))
    implied = marks | ({"."} if context.delimiter == "," else set())
    if context.trained_mark:
        implied.add(context.trained_mark)
    return implied.pop() if len(implied) == 1 else None


def decide_decimal_mark(evidence: FormatEvidence, context: FormatContext) -> str | None:
    """Return the mark for the column's ambiguous cells, or None if only the user can decide."""
    if context.option:
        return context.option
    if evidence.evident_mark:
        return evidence.evident_mark
    mark = infer_default_mark(context)
    if mark is None:
        has_conflict = context.trained_mark or context.get_table_marks()
        has_commas = any("," in text for text in evidence.ambiguous_texts)
        if has_conflict or has_commas or context.delimiter == ";" or evidence.hundreds_count:
            return None
        mark = "."
    if set(evidence.mark_counts) - {mark}:
        return None
    may_be_thousands = evidence.hundreds_count >= MIN_HUNDREDS_COUNT and not evidence.mark_counts
    if may_be_thousands and mark != context.trained_mark and any(mark in text for text in evidence.ambiguous_texts):
        return None
    return mark
