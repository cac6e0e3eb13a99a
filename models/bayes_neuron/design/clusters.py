"""Which columns identify clusters of rows, judged without the outcome."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_neuron.common.arrays import Array
from bayes_neuron.design import column_names
from bayes_neuron.design.column_types import TypedColumn, is_free_text

# With fewer levels an sd cannot be estimated, and each level gets its own weight instead.
MIN_NAMED_LEVEL_COUNT = 5
MIN_LEVEL_COUNT = 8
MAX_CATEGORY_LEVEL_COUNT = 20
# The share of rows that must repeat an earlier level: with evidence from name or structure, and without.
MIN_REPEAT_SHARE = 0.1
MIN_UNNAMED_REPEAT_SHARE = 0.5
# A column is constant within the levels beyond coincidence if that has a log probability below minus this.
MIN_CONSTANCY_EVIDENCE = 15.0
# Codes fill at least this share of their range, unless they are long like 100234.
MIN_CODE_DENSITY = 0.2
MAX_STRUCTURE_ROW_COUNT = 100_000
MAX_EXAMINED_COLUMN_COUNT = 100


class ClusterCodes(NamedTuple):
    codes: Array  # −1 where missing; ascending with the values
    level_count: int
    repeat_share: float


def find_cluster_candidates(columns: dict[str, TypedColumn], counts: Array | None) -> dict[str, ClusterCodes]:
    """Return the discrete columns whose levels repeat."""
    candidates: dict[str, ClusterCodes] = {}
    for name, column in columns.items():
        if len(candidates) == MAX_EXAMINED_COLUMN_COUNT or not column.is_discrete:
            continue
        codes, levels = pd.factorize(column.values, sort=True)
        case_counts = np.ones(len(codes)) if counts is None else counts
        repeat_share = (case_counts[codes >= 0].sum() - len(levels)) / case_counts.sum()
        if len(levels) >= MIN_NAMED_LEVEL_COUNT and repeat_share >= MIN_REPEAT_SHARE:
            candidates[name] = ClusterCodes(codes.astype(np.int32), len(levels), repeat_share)
    return candidates


def _find_level_values(cluster: ClusterCodes, values: Array) -> Array | None:
    """Return each level's value if `values` is constant within the levels beyond coincidence."""
    codes = cluster.codes[:MAX_STRUCTURE_ROW_COUNT]
    values = values[:MAX_STRUCTURE_ROW_COUNT]
    is_present = (codes >= 0) & ~np.isnan(values)
    codes = codes[is_present]
    values = values[is_present]
    level_values = np.full(cluster.level_count, np.nan)
    level_values[codes] = values
    if not len(values) or not np.array_equal(level_values[codes], values):
        return None
    level_values = level_values[~np.isnan(level_values)]
    shares = np.unique(values, return_counts=True)[1] / len(values)
    evidence = -(len(values) - len(level_values)) * np.log(shares @ shares)
    return level_values if evidence > MIN_CONSTANCY_EVIDENCE else None


def _is_irregular(level_values: Array, is_categorical: bool) -> bool:
    """Return whether values along the sorted codes are no band or smooth function of the code, as of an age."""
    changes = np.diff(level_values)
    changes = changes[changes != 0]
    if is_categorical:
        return len(changes) > len(np.unique(level_values)) + 1
    return int((np.diff(np.sign(changes)) != 0).sum()) > 2


def may_be_code(column: TypedColumn, cluster: ClusterCodes) -> bool:
    if column.levels is not None or column_names.is_cluster_name(column.name):
        return True
    values = column.present_values
    is_dense = cluster.level_count >= MIN_CODE_DENSITY * (np.ptp(values) + 1)
    return not column_names.is_quantity_name(column.name) and (is_dense or values.min() > np.ptp(values) / 2)


def _has_cluster_structure(name: str, cluster: ClusterCodes, columns: dict[str, TypedColumn]) -> bool:
    column = columns[name]
    if not may_be_code(column, cluster):
        return False
    for other in list(columns.values())[:MAX_EXAMINED_COLUMN_COUNT]:
        level_values = None if other is column else _find_level_values(cluster, other.values)
        if level_values is None:
            continue
        if column.levels is not None:
            # A one-to-one copy, such as a label beside its code, shows no structure.
            if not other.is_discrete or len(np.unique(level_values)) < len(level_values):
                return True
        elif _is_irregular(level_values, other.levels is not None):
            return True
    return False


def detect_groups(columns: dict[str, TypedColumn], candidates: dict[str, ClusterCodes]) -> list[str]:
    """Return the candidates that become group terms."""
    groups = [name for name in candidates if _is_named_cluster(columns[name], candidates[name])]
    for name, cluster in sorted(candidates.items(), key=lambda item: -item[1].level_count):
        column = columns[name]
        if name in groups or cluster.level_count < MIN_LEVEL_COUNT or column.is_ordered:
            continue
        if column.levels is None:
            # An integer that is constant within a group, such as a subject's test score, is a covariate.
            if any(_find_level_values(candidates[group], column.values) is not None for group in groups):
                continue
            if _has_cluster_structure(name, cluster, columns):
                groups.append(name)
        elif not is_free_text(column.levels) or cluster.repeat_share > 0.9:
            has_many_levels = cluster.level_count > MAX_CATEGORY_LEVEL_COUNT
            is_repeated = cluster.repeat_share >= MIN_UNNAMED_REPEAT_SHARE
            if (has_many_levels and is_repeated) or _has_cluster_structure(name, cluster, columns):
                groups.append(name)
    return groups


def _is_named_cluster(column: TypedColumn, cluster: ClusterCodes) -> bool:
    if column_names.is_identifier_name(column.name):
        return True
    return column_names.is_cluster_name(column.name) and cluster.level_count >= MIN_LEVEL_COUNT
