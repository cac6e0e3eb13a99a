"""Exact reductions of a posterior: fewer rows where they repeat, and fewer columns where they outnumber the rows."""

from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.design.model_data import ModelData
from bayes_neuron.model.posterior import FIXED, Posterior

MIN_ROWS_TO_MERGE = 64
# A counted row costs more than a plain one, so a smaller saving is none.
MAX_DISTINCT_SHARE = 0.7
PROBE_ROW_COUNT = 20_000


def _hash_rows(data: ModelData) -> Array:
    """Return a fixed linear function of each row, which distinct rows share only by coincidence."""
    coefficients = np.sin(np.arange(1.0, data.group_starts[-1] + 1) ** 1.5)
    return data.compute_log_odds(coefficients[None])[:, 0] + np.e * data.labels


def merge_equal_rows(data: ModelData) -> ModelData:
    """Replace equal rows by one row with their total count, where that saves time."""
    row_count = len(data.labels)
    if row_count < MIN_ROWS_TO_MERGE:
        return data
    probe = _hash_rows(data.select_rows(slice(PROBE_ROW_COUNT)))
    if len(np.unique(probe)) > (MAX_DISTINCT_SHARE if row_count <= PROBE_ROW_COUNT else 0.97) * len(probe):
        return data
    _, first_indices, inverse = np.unique(_hash_rows(data), return_index=True, return_inverse=True)
    if len(first_indices) > MAX_DISTINCT_SHARE * row_count:
        return data
    columns = [*data.design.T, data.labels, *(array for group in data.groups for array in group[:2])]
    if data.offset is not None:
        columns.append(data.offset)
    if not all(np.array_equal(column, column[first_indices][inverse]) for column in columns):
        return data
    return data.select_rows(first_indices)._replace(counts=np.bincount(inverse, data.frequencies))


class RowSpace(NamedTuple):
    """Where the columns with one prior outnumber the rows, the data depend on their row space only."""

    posterior: Posterior  # over the other columns, then the row space; the original if no reduction applies
    is_reduced: Array  # (original columns,)
    axes: Array | None = None  # orthonormal columns, in units of the prior sd
    prior_sds: Array | None = None
    sd_index: int = FIXED

    @classmethod
    def from_posterior(cls, posterior: Posterior) -> "RowSpace":
        design = posterior.data.design
        row_count, column_count = design.shape
        if not 0 < row_count < column_count:
            return cls(posterior, np.zeros(column_count, bool))
        sd_indices = posterior.column_sd_indices
        sd_index = int(np.bincount(sd_indices - FIXED).argmax()) + FIXED
        is_reduced = sd_indices == sd_index
        if is_reduced.sum() <= row_count:
            return cls(posterior, np.zeros(column_count, bool))
        prior_sds = posterior.precisions[is_reduced] ** -0.5
        axes, triangle = np.linalg.qr((design[:, is_reduced] * prior_sds).T)
        reduced = Posterior(
            posterior.data._replace(design=np.hstack([design[:, ~is_reduced], triangle.T])),
            np.append(posterior.precisions[~is_reduced], np.ones(row_count)),
            np.append(sd_indices[~is_reduced], np.full(row_count, sd_index)),
        )
        return cls(reduced, is_reduced, axes, prior_sds, sd_index)

    @property
    def null_space_dimension(self) -> int:
        return 0 if self.axes is None else self.axes.shape[0] - self.axes.shape[1]

    def expand_mode(self, reduced: Array) -> Array:
        """Return the original weights, with the null-space component at zero."""
        if self.axes is None:
            return reduced
        weights = np.empty(len(self.is_reduced))
        weights[~self.is_reduced] = reduced[: -self.axes.shape[1]]
        weights[self.is_reduced] = self.axes @ reduced[-self.axes.shape[1] :] * self.prior_sds
        return weights

    def expand_draws(self, reduced: Array, sds: Array, rng: np.random.Generator, out: Array) -> Array:
        """Write the original weights to `out`, drawing the null space from the prior. Return that part's energy."""
        energies = np.zeros(len(reduced))
        if self.axes is None:
            out[:] = reduced
            return energies
        rank = self.axes.shape[1]
        out[:, ~self.is_reduced] = reduced[:, :-rank]
        columns = slice(None) if self.is_reduced.all() else self.is_reduced
        for draws in iter_chunk_slices(len(reduced), len(self.axes), 1_000_000):
            noise = rng.standard_normal((len(reduced[draws]), len(self.axes)))
            projection = noise @ self.axes
            energies[draws] = 0.5 * (np.vecdot(noise, noise) - np.vecdot(projection, projection))
            if self.sd_index != FIXED:
                noise *= sds[draws, self.sd_index, None]
                projection *= sds[draws, self.sd_index, None]
            noise += (reduced[draws, -rank:] - projection) @ self.axes.T
            assert self.prior_sds is not None
            noise *= self.prior_sds
            out[draws, columns] = noise
        return energies
