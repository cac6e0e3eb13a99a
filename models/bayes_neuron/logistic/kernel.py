"""The loss Σ log(1 + exp(−a)) and its gradient, written so that they vectorise.

Rows are stored in blocks of shape (columns, width). Each row is multiplied by the sign of its label, so its
activation a is positive where the prediction is right.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.polynomial import Chebyshev, Polynomial

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.compilation import jit_intrinsic, jit_ordered, jit_vectorized, jit_vectorized_call

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13))
_ATANH_SERIES = tuple(2 / (2 * power + 1) for power in range(16))
# Adding this constant rounds to an integer, and leaves the biased exponent in the low bits.
_ROUNDING_CONSTANT = 1.5 * 2.0**52 + 1023
_LOG2_HIGH = 0.6931471803691238
_LOG2_LOW = 1.9082149292705877e-10
_MAX_EXPONENT = 700.0
MAX_SINGLE_EXPONENT = np.float32(30)
_SINGLE_ROUNDING_CONSTANT = np.float32(1.5 * 2.0**23 + 127)
# The largest relative error of log(1 + exp(−x)) in float32, beyond that of two roundings of x.
SINGLE_PRECISION_LOSS_ERROR = 1e-6


def _interpolate_polynomial(function: Any, degree: int, domain: list[float]) -> tuple[np.float32, ...]:
    return tuple(Chebyshev.interpolate(function, degree, domain).convert(kind=Polynomial).coef.astype(np.float32))


_SINGLE_EXP2_SERIES = _interpolate_polynomial(np.exp2, 5, [-0.5, 0.5])
_SINGLE_LOG_SERIES = _interpolate_polynomial(lambda x: np.log1p(x) / x, 8, [0, 1])


class RowBlocks(NamedTuple):
    """Signed rows, padded with zeros. `counts` and `offsets` have no blocks if the model has none."""

    design: Array  # (blocks, columns, width)
    counts: Array  # (blocks, width)
    offsets: Array  # (blocks, width)
    level_indices: Array  # (blocks, group terms, width): indices into the weight vector
    level_multipliers: Array  # (blocks, group terms, width)
    row_count: int


@jit_intrinsic
def _shift_to_exponent(typing_context: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], context.get_value_type(types.Integer.from_bitwidth(value.bitwidth)))
        return builder.bitcast(builder.shl(bits, bits.type(np.finfo(value.name).nmant)), arguments[0].type)

    return value(value), generate_code


@jit_ordered
def _exp_negative(magnitude: float) -> float:
    """Return exp(−magnitude) to rounding error, as 2ᵏ exp(r). The library's exp would prevent vectorisation."""
    x = -magnitude if magnitude < _MAX_EXPONENT else -_MAX_EXPONENT
    rounded = x * (1 / math.log(2)) + _ROUNDING_CONSTANT
    k = rounded - _ROUNDING_CONSTANT
    r = x - k * _LOG2_HIGH - k * _LOG2_LOW
    c = _EXP_SERIES
    r2 = r * r
    r4 = r2 * r2
    low = c[0] + r * c[1] + r2 * (c[2] + r * c[3])
    middle = c[4] + r * c[5] + r2 * (c[6] + r * c[7])
    high = c[8] + r * c[9] + r2 * (c[10] + r * c[11]) + r4 * c[12]
    return (low + r4 * (middle + r4 * high)) * _shift_to_exponent(rounded)


@jit_ordered
def _log_one_plus(x: float) -> float:
    """Return log(1 + x) for x in [0, 1] to rounding error, as 2 atanh(x / (2 + x))."""
    s = x / (2.0 + x)
    c = _ATANH_SERIES
    r = s * s
    r2 = r * r
    r4 = r2 * r2
    low = c[0] + r * c[1] + r2 * (c[2] + r * c[3]) + r4 * (c[4] + r * c[5] + r2 * (c[6] + r * c[7]))
    high = c[8] + r * c[9] + r2 * (c[10] + r * c[11]) + r4 * (c[12] + r * c[13] + r2 * (c[14] + r * c[15]))
    return s * (low + r4 * r4 * high)


@jit_ordered
def _compute_single_precision_tail(magnitude: np.float32) -> np.float32:
    """Return log(1 + exp(−magnitude)) in float32."""
    x = (magnitude if magnitude < MAX_SINGLE_EXPONENT else MAX_SINGLE_EXPONENT) * np.float32(-1 / math.log(2))
    rounded = x + _SINGLE_ROUNDING_CONSTANT
    r = x - (rounded - _SINGLE_ROUNDING_CONSTANT)
    c = _SINGLE_EXP2_SERIES
    r2 = r * r
    e = (c[0] + r * c[1] + r2 * (c[2] + r * c[3] + r2 * (c[4] + r * c[5]))) * _shift_to_exponent(rounded)
    d = _SINGLE_LOG_SERIES
    e2 = e * e
    return e * (d[0] + e * d[1] + e2 * (d[2] + e * d[3] + e2 * (d[4] + e * d[5] + e2 * (d[6] + e * d[7] + e2 * d[8]))))


@jit_vectorized
def add_weighted_rows(matrix: Array, weights: Array, out: Array) -> None:
    """out += weights @ matrix. Four rows per pass keep the running sums in registers."""
    row_count, width = matrix.shape
    for j in range(0, row_count - 3, 4):
        w0 = weights[j]
        w1 = weights[j + 1]
        w2 = weights[j + 2]
        w3 = weights[j + 3]
        x0 = matrix[j]
        x1 = matrix[j + 1]
        x2 = matrix[j + 2]
        x3 = matrix[j + 3]
        for i in range(width):
            out[i] += w0 * x0[i] + w1 * x1[i] + w2 * x2[i] + w3 * x3[i]
    for j in range(row_count - row_count % 4, row_count):
        w0 = weights[j]
        x0 = matrix[j]
        for i in range(width):
            out[i] += w0 * x0[i]


@jit_vectorized
def subtract_row_products(matrix: Array, vector: Array, out: Array) -> None:
    """out −= matrix @ vector."""
    row_count, width = matrix.shape
    zero = matrix.dtype.type(0)
    for j in range(0, row_count - 3, 4):
        s0 = s1 = s2 = s3 = zero
        x0 = matrix[j]
        x1 = matrix[j + 1]
        x2 = matrix[j + 2]
        x3 = matrix[j + 3]
        for i in range(width):
            s0 += vector[i] * x0[i]
            s1 += vector[i] * x1[i]
            s2 += vector[i] * x2[i]
            s3 += vector[i] * x3[i]
        out[j] -= s0
        out[j + 1] -= s1
        out[j + 2] -= s2
        out[j + 3] -= s3
    for j in range(row_count - row_count % 4, row_count):
        s0 = zero
        x0 = matrix[j]
        for i in range(width):
            s0 += vector[i] * x0[i]
        out[j] -= s0


@jit_vectorized
def _compute_activations(rows: RowBlocks, block: int, weights: Array, activations: Array) -> None:
    width = rows.design.shape[2]
    if len(rows.offsets):
        for i in range(width):
            activations[i] = rows.offsets[block, i]
    else:
        for i in range(width):
            activations[i] = 0
    add_weighted_rows(rows.design[block], weights, activations)
    for term in range(rows.level_indices.shape[1]):
        indices = rows.level_indices[block, term]
        multipliers = rows.level_multipliers[block, term]
        for i in range(width):
            activations[i] += multipliers[i] * weights[indices[i]]


@jit_vectorized
def _accumulate_gradient(rows: RowBlocks, block: int, residuals: Array, gradient: Array) -> None:
    subtract_row_products(rows.design[block], residuals, gradient)
    for term in range(rows.level_indices.shape[1]):
        indices = rows.level_indices[block, term]
        multipliers = rows.level_multipliers[block, term]
        for i in range(len(indices)):
            gradient[indices[i]] -= multipliers[i] * residuals[i]


@jit_vectorized
def _sum_losses(buffer: Array, width: int) -> float:
    """Sum log(1 + exp(−a)) with a single log, and replace each activation a by its residual σ(−a)."""
    product = 1.0
    hinge_sum = 0.0
    for i in range(width):
        a = buffer[i]
        e = _exp_negative(abs(a))
        product *= 1.0 + e
        hinge_sum += abs(a) - a
        buffer[i] = (e if a > 0 else 1.0) / (1.0 + e)
    return math.log(product) + hinge_sum / 2


@jit_vectorized
def _sum_counted_losses(buffer: Array, counts: Array) -> float:
    total = 0.0
    for i in range(len(counts)):
        a = buffer[i]
        e = _exp_negative(abs(a))
        total += counts[i] * (_log_one_plus(e) + (abs(a) - a) / 2)
        buffer[i] = counts[i] * (e if a > 0 else 1.0) / (1.0 + e)
    return total


@jit_vectorized_call
def compute_loss(rows: RowBlocks, weights: Array, gradient: Array, buffer: Array) -> float:
    """Return the loss, and add its gradient unless `gradient` is empty. `buffer` holds one block's activations."""
    block_count, _, width = rows.design.shape
    # A padding row has a = 0, and so adds log 2 unless a count of zero removes it.
    total = 0.0 if len(rows.counts) else (rows.row_count - block_count * width) * math.log(2)
    for block in range(block_count):
        _compute_activations(rows, block, weights, buffer)
        total += _sum_counted_losses(buffer, rows.counts[block]) if len(rows.counts) else _sum_losses(buffer, width)
        if len(gradient):
            _accumulate_gradient(rows, block, buffer, gradient)
    return total


@jit_vectorized
def compute_single_precision_loss(rows: RowBlocks, weights: Array, buffer: Array) -> float:
    """Return the loss, with each row's term in float32 and their sum in float64."""
    block_count, _, width = rows.design.shape
    total = 0.0 if len(rows.counts) else (rows.row_count - block_count * width) * math.log(2)
    for block in range(block_count):
        _compute_activations(rows, block, weights, buffer)
        for i in range(width):
            a = buffer[i]
            buffer[i] = _compute_single_precision_tail(abs(a)) + (abs(a) - a) * np.float32(0.5)
        if len(rows.counts):
            for i in range(width):
                buffer[i] *= rows.counts[block, i]
        for i in range(width):
            total += buffer[i]
    return total


@jit_vectorized
def add_single_precision_gradient(rows: RowBlocks, weights: Array, gradient: Array, buffer: Array) -> None:
    """Add the loss's gradient in float32, with exp(a) as a cubic raised to the 16th power."""
    one = np.float32(1)
    block_count, _, width = rows.design.shape
    for block in range(block_count):
        _compute_activations(rows, block, weights, buffer)
        for i in range(width):
            magnitude = abs(buffer[i])
            y = (magnitude if magnitude < MAX_SINGLE_EXPONENT else MAX_SINGLE_EXPONENT) * np.float32(1 / 16)
            e = one + y * (one + y * (np.float32(1 / 2) + y * np.float32(1 / 6 + 1 / 96)))
            e *= e
            e *= e
            e *= e
            e *= e
            buffer[i] = (one if buffer[i] > 0 else e) / (one + e)
        if len(rows.counts):
            for i in range(width):
                buffer[i] *= rows.counts[block, i]
        _accumulate_gradient(rows, block, buffer, gradient)
