"""Rows of input values with one outcome each."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_neuron.common.arrays import Array
from bayes_neuron.design.outcome import OutcomeCounts


class Observations(NamedTuple):
    """A table row that counts cases of both outcomes becomes two observations."""

    values: Array  # (observations, variables); NaN where missing
    labels: Array
    counts: Array | None
    index: pd.Index
    positions: Array  # in the table

    @classmethod
    def from_counts(cls, values: Array, counts: OutcomeCounts, index: pd.Index, positions: Array) -> "Observations":
        """`values` has one row for each of the table's `positions`."""
        events = counts.events[positions]
        others = counts.others[positions]
        if (events + others == 1).all():
            return cls(values, events, None, index[positions], positions)
        by_label = np.column_stack([others, events])
        rows, labels = np.nonzero(by_label)
        return cls(values[rows], labels.astype(float), by_label[rows, labels], index[positions[rows]], positions[rows])

    @property
    def frequencies(self) -> Array:
        return np.ones(len(self.labels)) if self.counts is None else self.counts

    @property
    def row_numbers(self) -> Array:
        """The numbers that a report shows. An index of other labels may hold people's names."""
        return self.index.to_numpy() if self.index.dtype.kind in "iu" else self.positions + 1

    def select_rows(self, rows: Array | slice) -> "Observations":
        counts = None if self.counts is None else self.counts[rows]
        return Observations(self.values[rows], self.labels[rows], counts, self.index[rows], self.positions[rows])
