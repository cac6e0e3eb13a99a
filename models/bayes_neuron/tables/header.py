"""The position of the header among the first rows of a file."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import pandas as pd

from bayes_neuron.tables.text import get_name_key, normalize_text

MAX_HEADER_INDEX = 50


class HeaderMatch(NamedTuple):
    expected_name_count: int
    cell_count: int
    row_index: int


def find_header(rows: Sequence[Sequence[object]], expected_keys: Collection[str]) -> HeaderMatch:
    """Return the first row with the highest number of expected names."""
    row_keys = [list(filter(None, map(get_name_key, row))) for row in rows[:MAX_HEADER_INDEX]] or [[]]
    matches = [
        HeaderMatch(sum(key in expected_keys for key in set(keys)), len(keys), index)
        for index, keys in enumerate(row_keys)
    ]
    # A title may name a column too, but it fills fewer cells than the header.
    max_cell_count = max(match.cell_count for match in matches)
    return max(matches, key=lambda match: (match.expected_name_count, match.cell_count > max_cell_count / 2))


def drop_unnamed_empty_columns(frame: pd.DataFrame) -> pd.DataFrame:
    is_kept = [
        bool(normalize_text(name)) or frame.iloc[:, index].notna().any() for index, name in enumerate(frame.columns)
    ]
    return frame if all(is_kept) else frame.loc[:, is_kept]
