"""Where float32 can replace float64: freely in the force, and in the energy with a rigorous bound on its error."""

import math
from typing import Any, NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array, copy_aligned, iter_chunk_slices
from bayes_neuron.common.compilation import jit_vectorized
from bayes_neuron.logistic.kernel import MAX_SINGLE_EXPONENT, SINGLE_PRECISION_LOSS_ERROR, RowBlocks
from bayes_neuron.logistic.taylor_surrogate import RADIUS_MARGIN

# The float32 residuals have a relative error of about 0.1%, which grows in whitened units with the root of the
# total count. Beyond this average count per row, forces are computed in float64.
MAX_AVERAGE_COUNT = 200
# The energy is computed in float32 on a table this large, if its typical bound leaves few decisions open.
MIN_CELL_COUNT = 1000
MAX_TYPICAL_BOUND = 0.1
UNIT_ROUNDOFF = 2.0**-24
# A row's term is rounded once per group of four columns, and at most this many further times.
FURTHER_ROUNDING_COUNT = 16


def convert_to_single_precision(rows: RowBlocks, block_count: int | None = None) -> RowBlocks:
    names = ("counts", "offsets", "level_multipliers")
    arrays: dict[str, Any] = {name: getattr(rows, name)[:block_count].astype(np.float32) for name in names}
    return rows._replace(design=copy_aligned(rows.design[:block_count], np.float32), **arrays)


def build_force_rows(rows: RowBlocks) -> RowBlocks:
    """Return the rows in float32, or no blocks where that precision would not suffice."""
    is_accurate = rows.counts.sum() <= MAX_AVERAGE_COUNT * max(rows.row_count, 100)
    return convert_to_single_precision(rows, None if is_accurate else 0)


class RoundingBound(NamedTuple):
    """For |z| ≤ radius, float32 changes the loss by at most constant + Σ slopes · |z|."""

    constant: float
    slopes: Array  # empty if the loss is computed in float64
    radius: float


NO_ROUNDING_BOUND = RoundingBound(0.0, np.zeros(0), 0.0)


@jit_vectorized
def evaluate_rounding_bound(bound: RoundingBound, z: Array) -> float:
    total = bound.constant
    squared_norm = 0.0
    for j in range(len(z)):
        total += bound.slopes[j] * abs(z[j])
        squared_norm += z[j] * z[j]
    return total if squared_norm <= bound.radius**2 else math.inf


def build_rounding_bound(rows: RowBlocks) -> RoundingBound:
    """Bound the error for whitened rows with offsets, unless float32 would not pay.

    Each rounding moves an activation by at most UNIT_ROUNDOFF times the sum of its terms' magnitudes. The loss's
    slope, and the part of it that a polynomial approximates, are both below min(1, exp(−a)).
    """
    block_count, dimension, width = rows.design.shape
    if rows.design.size < MIN_CELL_COUNT:
        return NO_ROUNDING_BOUND
    radius = math.sqrt(dimension) + RADIUS_MARGIN
    relative_error = (dimension // 4 + FURTHER_ROUNDING_COUNT) * UNIT_ROUNDOFF
    constant = 0.0
    slopes = np.zeros(dimension)
    for blocks in iter_chunk_slices(block_count, dimension * width):
        design = rows.design[blocks]
        offsets = rows.offsets[blocks]
        min_activations = offsets - radius * np.sqrt(np.einsum("bjn,bjn->bn", design, design))
        factors = np.exp(-np.clip(min_activations, 0, MAX_SINGLE_EXPONENT))
        if len(rows.counts):
            factors *= rows.counts[blocks]
        constant += np.vdot(factors, relative_error * np.abs(offsets) + SINGLE_PRECISION_LOSS_ERROR)
        slopes += relative_error * np.einsum("bjn,bn->j", np.abs(design), factors)
    # Beyond MAX_SINGLE_EXPONENT a row's loss is constant, and the float64 sum has its own rounding.
    constant += 1e-11 * max(rows.counts.sum(), block_count * width)
    return (
        RoundingBound(constant, slopes, radius) if constant + slopes.sum() <= MAX_TYPICAL_BOUND else NO_ROUNDING_BOUND
    )
