"""The rows of a model as arrays."""

from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array


class GroupIndex(NamedTuple):
    """A group term adds `multipliers * level_weights[levels]` to the linear predictor."""

    levels: Array  # (rows,)
    multipliers: Array  # (rows,); zero where the level is unknown
    level_count: int


class ModelData(NamedTuple):
    """A weight vector holds one weight per design column, then the levels of each group term."""

    design: Array  # (rows, columns)
    labels: Array  # (rows,), 0.0 or 1.0
    counts: Array | None = None  # frequency weights
    offset: Array | None = None
    groups: tuple[GroupIndex, ...] = ()

    @property
    def frequencies(self) -> Array:
        return np.ones(len(self.labels)) if self.counts is None else self.counts

    @property
    def group_starts(self) -> Array:
        """The index of each group term's first weight, followed by the total number of weights."""
        return np.cumsum([self.design.shape[1], *(group.level_count for group in self.groups)])

    def select_rows(self, rows: Array | slice) -> "ModelData":
        return ModelData(
            self.design[rows],
            self.labels[rows],
            None if self.counts is None else self.counts[rows],
            None if self.offset is None else self.offset[rows],
            tuple(GroupIndex(group.levels[rows], group.multipliers[rows], group.level_count) for group in self.groups),
        )

    def compute_log_odds(self, weights: Array) -> Array:
        """Return the linear predictor (rows, draws) for weights (draws, all weights)."""
        log_odds = self.design @ weights[:, : self.design.shape[1]].T
        for group, start in zip(self.groups, self.group_starts, strict=False):
            log_odds += weights[:, start + group.levels].T * group.multipliers[:, None]
        if self.offset is not None:
            log_odds += self.offset[:, None]
        return log_odds
