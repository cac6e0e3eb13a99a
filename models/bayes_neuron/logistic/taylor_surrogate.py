"""For tall tables: a cubic about the mode replaces most rows, with a rigorous bound on the remainder.

In whitened coordinates row n has activation aₙ + xₙ·z. Its loss f differs from its cubic Taylor polynomial by
at most cₙ(xₙ·z)⁴/24, where cₙ bounds |f⁗| on the segment. Since |f⁗| ≤ min(1/8, f″), and f″ decreases with |a|,
cₙ = min(1/8, f″(max(|aₙ| − R|xₙ|, 0))) holds for all |z| ≤ R. By Cauchy-Schwarz the sum over rows is at most

    |z|² zᵀBz,   B = Σ cₙ|xₙ|² xₙxₙᵀ / 24,

which needs no pass over the rows. The rows that contribute most to B (rare levels, outliers) are evaluated exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.compilation import jit_vectorized_call
from bayes_neuron.common.probability import compute_logistic_variance, compute_sigmoid
from bayes_neuron.langevin.preconditioners import AffinePreconditioner
from bayes_neuron.logistic.energy import VECTOR_WIDTH, EnergyFunction, select_rows

MIN_ROW_COUNT = 1000
MAX_WEIGHT_COUNT = 100
# The cubic costs about d³ per step and the rows n·d, so it pays only for n well above d².
MIN_ROWS_PER_SQUARED_WEIGHT = 8
# |z| concentrates at √d with sd 0.7, so the chain almost never leaves this margin.
RADIUS_MARGIN = 4
RELATIVE_ROUNDING_ERROR = 1e-11


class TaylorSurrogate(NamedTuple):
    constant: float
    linear: Array  # (d,)
    quadratic: Array  # (d, d)
    cubic: Array  # (d, d, d); only [i, j] with j ≤ i is filled, and doubled where j < i
    bound: Array  # B, (d, d)
    radius: float


NO_SURROGATE = TaylorSurrogate(0.0, np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0, 0)), np.zeros((0, 0)), 0.0)


@jit_vectorized_call
def evaluate_surrogate(surrogate: TaylorSurrogate, z: Array, gradient: Array) -> tuple[float, float]:
    """Add the polynomial's gradient. Return its value and the bound on its error."""
    value = surrogate.constant
    bound_form = 0.0
    squared_norm = 0.0
    for i in range(len(z)):
        second_order = 0.0
        for j in range(len(z)):
            second_order += surrogate.quadratic[i, j] * z[j]
            bound_form += z[i] * surrogate.bound[i, j] * z[j]
        gradient[i] += surrogate.linear[i] + second_order
        value += z[i] * (surrogate.linear[i] + second_order / 2)
        squared_norm += z[i] * z[i]
        for j in range(i + 1):
            half_product = z[i] * z[j] / 2
            coefficients = surrogate.cubic[i, j]
            third_order = 0.0
            for k in range(len(z)):
                gradient[k] += half_product * coefficients[k]
                third_order += coefficients[k] * z[k]
            value += half_product * third_order / 3
    if squared_norm <= surrogate.radius**2:
        return value, squared_norm * bound_form + RELATIVE_ROUNDING_ERROR * (1 + abs(surrogate.constant))
    return value, math.inf


def is_tall(row_count: int, dimension: int) -> bool:
    return row_count >= max(MIN_ROW_COUNT, MIN_ROWS_PER_SQUARED_WEIGHT * dimension**2) and dimension <= MAX_WEIGHT_COUNT


def build_surrogate(
    function: EnergyFunction, preconditioner: AffinePreconditioner
) -> tuple[EnergyFunction, TaylorSurrogate] | None:
    """Return the exactly evaluated rows (with the prior) and the surrogate of the rest; None if it saves no time."""
    row_count = function.rows.row_count
    dimension = len(function.precisions)
    if not is_tall(row_count, dimension):
        return None
    radius = math.sqrt(dimension) + RADIUS_MARGIN
    trace_shares, bound_factors = _compute_remainder_bounds(function, preconditioner, radius)
    exact_rows = _select_exact_rows(trace_shares, dimension)
    if exact_rows is None:
        return None
    exact_function = EnergyFunction(select_rows(function.rows, exact_rows), function.precisions)
    is_expanded = np.arange(len(trace_shares)) < row_count
    is_expanded[exact_rows] = False

    quadratic = np.zeros((dimension, dimension))
    cubic = np.zeros((dimension, dimension, dimension))
    bound = np.zeros((dimension, dimension))
    for rows, design, counts, offsets in function.iter_chunks():
        x = preconditioner.matrix.T @ design
        activations = preconditioner.center @ design + offsets
        second_order = x * (counts * is_expanded[rows] * compute_logistic_variance(activations))
        third_order = second_order * (1 - 2 * compute_sigmoid(activations))
        quadratic += second_order @ x.T
        bound += (x * (is_expanded[rows] * bound_factors[rows])) @ x.T
        for i in range(dimension):
            cubic[i, : i + 1, : i + 1] += (x[: i + 1] * third_order[i]) @ x[: i + 1].T
    # Each entry was summed once, under its largest index.
    low, middle, high = np.sort(np.indices(cubic.shape), axis=0)
    cubic = cubic[high, middle, low] * (np.tri(dimension) + np.tri(dimension, k=-1))[:, :, None]
    energy, gradient = function.evaluate(preconditioner.center)
    exact_energy, exact_gradient = exact_function.evaluate(preconditioner.center)
    linear = preconditioner.whiten_gradient(gradient - exact_gradient)
    return exact_function, TaylorSurrogate(energy - exact_energy, linear, quadratic, cubic, bound, radius)


def _compute_remainder_bounds(
    function: EnergyFunction, preconditioner: AffinePreconditioner, radius: float
) -> tuple[Array, Array]:
    """Return each row's share of the trace of B, and its factor cₙ|xₙ|²/24 in B."""
    trace_shares = []
    factors = []
    for _, design, counts, offsets in function.iter_chunks():
        x = preconditioner.matrix.T @ design
        squared_norms = np.einsum("ji,ji->i", x, x)
        min_magnitudes = np.abs(preconditioner.center @ design + offsets) - radius * np.sqrt(squared_norms)
        derivative_bounds = np.minimum(1 / 8, compute_logistic_variance(np.maximum(min_magnitudes, 0)))
        factors.append(counts * derivative_bounds * squared_norms / 24)
        trace_shares.append(factors[-1] * squared_norms)
    return np.concatenate(trace_shares), np.concatenate(factors)


def _select_exact_rows(trace_shares: Array, dimension: int) -> Array | None:
    """Return the rows that minimise the cost of a draw; None if a draw would still cost half a full pass."""
    row_count = len(trace_shares)
    sizes = VECTOR_WIDTH * 2 ** np.arange(int(math.log2(row_count / VECTOR_WIDTH)))
    # E[|z|² zᵀBz] = (d + 2) tr B. A decision is undecided about twice that often, and then costs two passes.
    expected_bounds = (dimension + 2) * np.cumsum(np.sort(trace_shares))[row_count - 1 - sizes]
    costs = sizes + dimension**2 + 4 * expected_bounds * row_count
    if not costs.min() < row_count / 2:
        return None
    first_rank = row_count - sizes[costs.argmin()]
    selected = np.sort(np.argpartition(trace_shares, first_rank)[first_rank:])
    return selected[trace_shares[selected] > 0]
