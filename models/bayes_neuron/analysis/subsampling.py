"""Weighted subsamples that keep the totals of a long table."""

import numpy as np

from bayes_neuron.common.arrays import Array


def sample_systematically(weights: Array, order: Array, max_count: int) -> tuple[Array, Array]:
    """Return at most about `max_count` indices, and weights with the same total.

    Rows are taken at equal steps of cumulative weight along `order`, so a heavy row is always taken and keeps
    its weight to within one step.
    """
    if len(weights) <= max_count:
        return np.arange(len(weights)), weights
    is_certain = np.zeros(len(weights), bool)
    for _ in range(3):
        is_certain = weights >= weights[~is_certain].sum() / max(max_count - is_certain.sum(), max_count // 2)
        if is_certain.all():
            return np.arange(len(weights)), weights
    ordered = order[~is_certain[order]]
    cumulative = np.cumsum(weights[ordered])
    count = max(max_count - int(is_certain.sum()), max_count // 2)
    step = cumulative[-1] / count
    selected, multiplicities = np.unique(
        ordered[np.searchsorted(cumulative, (np.arange(count) + 0.5) * step)], return_counts=True
    )
    indices = np.append(np.flatnonzero(is_certain), selected)
    sorting = np.argsort(indices)
    return indices[sorting], np.append(weights[is_certain], multiplicities * step)[sorting]


def sample_by_label(labels: Array, weights: Array, scores: Array, max_count: int) -> tuple[Array, Array]:
    """Sample each class along its `scores`. A class with under half of `max_count` rows is kept whole."""
    if len(labels) <= max_count:
        return np.arange(len(labels)), weights
    indices = []
    sample_weights = []
    for label in (0, 1):
        rows = np.flatnonzero(labels == label)
        class_count = max(max_count // 2, max_count - (len(labels) - len(rows)))
        selected, selected_weights = sample_systematically(weights[rows], np.argsort(scores[rows]), class_count)
        indices.append(rows[selected])
        sample_weights.append(selected_weights)
    sorting = np.argsort(np.concatenate(indices))
    return np.concatenate(indices)[sorting], np.concatenate(sample_weights)[sorting]
