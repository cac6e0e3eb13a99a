"""Which columns identify clusters of rows, or may do so, judged without the outcome."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_neuron.common.arrays import Array
from bayes_neuron.design import column_names
from bayes_neuron.design.column_types import TypedColumn, is_free_text
from bayes_neuron.design.term_specs import Operand, TermKind, TermSpec

MIN_CANDIDATE_LEVEL_COUNT = 3
# With fewer levels an sd cannot be estimated, and each level gets its own weight instead.
MIN_NAMED_LEVEL_COUNT = 5
MIN_LEVEL_COUNT = 8
MAX_CATEGORY_LEVEL_COUNT = 20
# The share of rows that must repeat an earlier level: under a cluster's name, with other evidence, and with none.
MIN_NAMED_REPEAT_SHARE = 0.1
MIN_REPEAT_SHARE = 1 / 3
MIN_SUFFICIENT_REPEAT_SHARE = 0.5
# A column is constant within the levels beyond coincidence if that has a log probability below minus this.
MIN_CONSTANCY_EVIDENCE = 15.0
# Of the square roots of a histogram: the variance and coefficient of variation that make it uneven, and the share of
# that variance between neighbours below which it is smooth.
MIN_HISTOGRAM_VARIANCE = 0.5
MIN_HISTOGRAM_VARIATION = 0.25
MAX_HISTOGRAM_ROUGHNESS = 0.55
MAX_STRUCTURE_ROW_COUNT = 100_000
MAX_EXAMINED_COLUMN_COUNT = 100


class ClusterCandidate(NamedTuple):
    """A discrete column whose values repeat."""

    name: str
    codes: Array  # indices into `levels`; −1 where missing
    levels: Array  # texts, or numbers in ascending order
    repeat_share: float
    has_smooth_histogram: bool = False
    is_automatic: bool = False  # whether the fit may add its group term without being asked
    members: tuple[str, ...] = ()  # the variables whose combinations are the levels, if it is no column

    @property
    def group_spec(self) -> TermSpec:
        return TermSpec(TermKind.GROUP, (), tuple(map(Operand.from_name, self.members or (self.name,))))

    @property
    def is_number(self) -> bool:
        return self.levels.dtype.kind == "f"

    @property
    def is_named(self) -> bool:
        return not self.members and column_names.is_cluster_name(self.name)

    @property
    def may_be_code(self) -> bool:
        return not self.is_number or not (self.has_smooth_histogram or column_names.is_quantity_name(self.name))


def _has_smooth_histogram(codes: Array) -> bool:
    """Return whether the frequencies rise and fall gradually, as a quantity's do and a code's do not."""
    roots = np.sqrt(np.bincount(codes[codes >= 0]))  # each has a sampling variance of 1/4
    is_uneven = roots.var(ddof=1) > max(MIN_HISTOGRAM_VARIANCE, (MIN_HISTOGRAM_VARIATION * roots.mean()) ** 2)
    return bool(is_uneven and np.mean(np.diff(roots) ** 2) / 2 < MAX_HISTOGRAM_ROUGHNESS * roots.var(ddof=1))


def find_cluster_candidates(columns: dict[str, TypedColumn], counts: Array | None) -> dict[str, ClusterCandidate]:
    candidates: dict[str, ClusterCandidate] = {}
    for name, column in columns.items():
        if len(candidates) == MAX_EXAMINED_COLUMN_COUNT or not column.is_discrete:
            continue
        codes, levels = pd.factorize(column.values, sort=True)
        case_counts = np.ones(len(codes)) if counts is None else counts
        repeat_share = 1 - len(levels) / max(case_counts[codes >= 0].sum(), 1)
        min_repeat_share = MIN_NAMED_REPEAT_SHARE if column_names.is_cluster_name(name) else MIN_REPEAT_SHARE
        if len(levels) >= MIN_CANDIDATE_LEVEL_COUNT and repeat_share >= min_repeat_share:
            if column.levels is not None:
                levels = np.array(column.levels, object)[levels.astype(int)]
            candidates[name] = ClusterCandidate(
                name, codes.astype(np.int32), levels, repeat_share, _has_smooth_histogram(codes)
            )
    return candidates


def find_level_values(codes: Array, values: Array) -> Array | None:
    """Return each level's value if `values` is constant within the levels beyond coincidence."""
    codes = codes[:MAX_STRUCTURE_ROW_COUNT]
    values = values[:MAX_STRUCTURE_ROW_COUNT]
    is_present = (codes >= 0) & ~np.isnan(values)
    if not is_present.any():
        return None
    codes = codes[is_present].astype(int)
    values = values[is_present]
    level_values = np.full(codes.max() + 1, np.nan)
    level_values[codes] = values
    if not np.array_equal(level_values[codes], values):
        return None
    level_values = level_values[~np.isnan(level_values)]
    shares = np.unique(values, return_counts=True)[1] / len(values)
    evidence = -(len(values) - len(level_values)) * np.log(shares @ shares)
    return level_values if evidence > MIN_CONSTANCY_EVIDENCE else None


def _has_level_attribute(candidate: ClusterCandidate, columns: dict[str, TypedColumn]) -> bool:
    """Return whether another column describes the levels. A one-to-one copy, such as a code, does not count."""
    for other in list(columns.values())[:MAX_EXAMINED_COLUMN_COUNT]:
        level_values = None if other.name == candidate.name else find_level_values(candidate.codes, other.values)
        if level_values is not None and len(np.unique(level_values)) < len(level_values):
            return True
        if level_values is not None and not other.is_discrete:
            return True
    return False


def is_evident_group(candidate: ClusterCandidate, columns: dict[str, TypedColumn]) -> bool:
    """Return whether a column is a group term whatever the outcome. Other integers may be quantities."""
    column = columns[candidate.name]
    level_count = len(candidate.levels)
    if column_names.is_identifier_name(column.name):
        return level_count >= MIN_NAMED_LEVEL_COUNT
    if level_count < MIN_LEVEL_COUNT:
        return False
    if column.levels is None:
        return column_names.is_postal_name(column.name)
    if candidate.is_named:
        return True
    if column.is_ordered or (is_free_text(column.levels) and candidate.repeat_share <= 0.9):
        return False
    has_many_levels = level_count > MAX_CATEGORY_LEVEL_COUNT
    if has_many_levels and candidate.repeat_share >= MIN_SUFFICIENT_REPEAT_SHARE:
        return True
    return _has_level_attribute(candidate, columns)
