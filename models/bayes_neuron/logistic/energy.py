"""The energy M(w) = −Σ log P(tₙ | xₙ, w) + ½ Σ αⱼwⱼ² of a fixed prior, with its gradient and curvature."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array, allocate_aligned, iter_chunk_slices
from bayes_neuron.common.compilation import jit_entry_point
from bayes_neuron.common.probability import compute_logistic_variance
from bayes_neuron.design.model_data import ModelData
from bayes_neuron.logistic.kernel import RowBlocks, compute_loss
from bayes_neuron.model.posterior import Posterior

# One block's product of (1 + e) stays below 2^256, and its activations stay in the L1 cache.
MAX_BLOCK_WIDTH = 256
VECTOR_WIDTH = 32
CACHE_ELEMENTS = 60_000


def build_row_blocks(data: ModelData) -> RowBlocks:
    row_count, column_count = data.design.shape
    block_count = max(1, math.ceil(row_count / MAX_BLOCK_WIDTH))
    width = VECTOR_WIDTH // 2
    if row_count > width:
        width = VECTOR_WIDTH * math.ceil(row_count / (VECTOR_WIDTH * block_count))
    signs = 2 * data.labels - 1

    def pad_rows(values: Array | None) -> Array:
        padded = np.zeros((0 if values is None else block_count, width))
        if values is not None:
            padded.reshape(-1)[:row_count] = values
        return padded

    design = allocate_aligned((block_count, column_count, width))
    for index, block in enumerate(design):
        rows = slice(index * width, (index + 1) * width)
        np.multiply(data.design[rows].T, signs[rows], out=block[:, : len(signs[rows])])
    level_indices = np.zeros((block_count, len(data.groups), width), np.uint32)
    level_multipliers = np.zeros(level_indices.shape)
    for term, group in enumerate(data.groups):
        level_indices[:, term] = pad_rows(data.group_starts[term] + group.levels)
        level_multipliers[:, term] = pad_rows(signs * group.multipliers)
    offsets = pad_rows(None if data.offset is None else signs * data.offset)
    return RowBlocks(design, pad_rows(data.counts), offsets, level_indices, level_multipliers, row_count)


@jit_entry_point
def _compute_energy(rows: RowBlocks, precisions: Array, weights: Array, gradient: Array, buffer: Array) -> float:
    """Return M(w), and write its gradient."""
    prior_energy = 0.0
    for j in range(len(precisions)):
        gradient[j] = precisions[j] * weights[j]
        prior_energy += 0.5 * precisions[j] * weights[j] * weights[j]
    return prior_energy + compute_loss(rows, weights, gradient, buffer)


class RowChunk(NamedTuple):
    indices: slice  # among all rows, including padding
    design: Array  # (columns, rows), signed
    counts: Array | float
    offsets: Array | float


class EnergyFunction(NamedTuple):
    rows: RowBlocks
    precisions: Array

    @classmethod
    def from_posterior(cls, posterior: Posterior) -> "EnergyFunction":
        return cls(build_row_blocks(posterior.data), posterior.precisions)

    def evaluate(self, weights: Array) -> tuple[float, Array]:
        """Return M(w) and its gradient."""
        gradient = np.empty(len(weights))
        buffer = np.empty(self.rows.design.shape[2])
        return _compute_energy(self.rows, self.precisions, np.array(weights, float), gradient, buffer), gradient

    def compute_curvature(self, weights: Array) -> Array:
        """Return the Hessian of M at `weights`, or its average over several rows of `weights`."""
        points = np.atleast_2d(weights)
        curvature = np.diag(self.precisions)
        for _, design, counts, offsets in self.iter_chunks(len(points)):
            variances = compute_logistic_variance(points @ design + offsets).sum(axis=0) / len(points)
            scaled_design = design * np.sqrt(counts * variances)
            curvature += scaled_design @ scaled_design.T
        return curvature

    def iter_chunks(self, elements_per_row: int = 1) -> Iterator[RowChunk]:
        rows = self.rows
        block_count, column_count, width = rows.design.shape
        # A chunk narrower than the curvature matrix would spend its time adding to that matrix.
        max_elements = max(CACHE_ELEMENTS, 2 * column_count**2)
        for blocks in iter_chunk_slices(block_count, width * max(column_count, elements_per_row), max_elements):
            yield RowChunk(
                slice(blocks.start * width, blocks.stop * width),
                rows.design[blocks].transpose(1, 0, 2).reshape(column_count, -1),
                rows.counts[blocks].ravel() if len(rows.counts) else 1.0,
                rows.offsets[blocks].ravel() if len(rows.offsets) else 0.0,
            )


def change_coordinates(rows: RowBlocks, center: Array, basis: Array) -> RowBlocks:
    """Return the rows over z, where w = center + basis @ z."""
    offsets = center @ rows.design
    if len(rows.offsets):
        offsets += rows.offsets
    design = np.matmul(basis.T, rows.design, out=allocate_aligned(rows.design.shape))
    return rows._replace(design=design, offsets=offsets)


def select_rows(rows: RowBlocks, row_indices: Array) -> RowBlocks:
    """Return some rows of a model without group terms."""
    blocks, positions = np.divmod(row_indices, rows.design.shape[2])
    data = ModelData(
        rows.design[blocks, :, positions],
        np.ones(len(row_indices)),
        rows.counts[blocks, positions] if len(rows.counts) else None,
        rows.offsets[blocks, positions] if len(rows.offsets) else None,
    )
    return build_row_blocks(data)
