"""A change of variables under which the weights and their learned sds are jointly about N(0, I).

Under a quadratic surrogate of the loss, a weight with data curvature h and prior sd σ has the conditional variance
v = 1/(h + σ⁻²) and the mean vb, for an information term b. The transport therefore sets

    w = v(σ) b + √v(σ) z,

which is non-centred where the data are weak and centred where they are strong. Moving σ at fixed z carries the
weights along. Each σ is −log Φ(−t), so that its Exponential(1) prior makes t standard normal.

The dense weights (design columns and small group terms) are rotated so that each term's curvature is diagonal, and
correlated through one triangular matrix. The levels of large group terms follow, each given the weights before it.
The map is exact whatever the surrogate's quality, because the energy includes its log Jacobian, Σ log √v.
"""

import math
from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array, allocate_aligned
from bayes_neuron.common.compilation import jit_entry_point, jit_ordered, jit_vectorized_call


class BandedMatrix(NamedTuple):
    """A square matrix with the range of nonzero columns in each row."""

    values: Array
    starts: Array
    stops: Array

    @classmethod
    def from_dense(cls, values: Array) -> "BandedMatrix":
        is_nonzero = values != 0
        stops = values.shape[1] - is_nonzero[:, ::-1].argmax(axis=1)
        return cls(np.ascontiguousarray(values), is_nonzero.argmax(axis=1).astype(np.uint32), stops.astype(np.uint32))


class Transport(NamedTuple):
    """A position is (sds, dense weights, levels), all whitened. A weight vector is (dense weights, levels)."""

    outer_center: Array  # (sds + dense,)
    outer_matrix: BandedMatrix  # position -> t and the standardized dense weights
    dense_center: Array
    dense_matrix: BandedMatrix  # rotated dense weights -> dense weights
    dense_sd_indices: Array  # the number of sds where the prior is fixed
    fixed_precisions: Array  # (dense,); zero where the sd is learned
    curvatures: Array  # h, (weights,)
    information: Array  # b, (weights,)
    term_starts: Array  # the first level of each large group term, then the number of levels
    dense_coupling: Array  # (dense, levels): ∂b/∂(dense weights)
    level_coupling_pointers: Array  # ∂b/∂(earlier levels), in CSR form over all levels
    level_coupling_indices: Array
    level_coupling_values: Array


class TransportWorkspace(NamedTuple):
    outer: Array  # t and the standardized dense weights
    outer_gradient: Array
    rotated: Array
    conditional_sds: Array  # √v, (weights,)
    level_buffer: Array
    precisions: Array  # σ⁻², followed by a zero for fixed priors
    log_sd_slopes: Array  # d log σ / dt
    log_sd_gradient: Array

    @classmethod
    def allocate(cls, transport: Transport) -> "TransportWorkspace":
        outer_size = len(transport.outer_center)
        dense_size = len(transport.dense_center)
        weight_count = len(transport.curvatures)
        sizes = [outer_size] * 2 + [dense_size, weight_count, weight_count] + [outer_size - dense_size + 1] * 3
        return cls(*(allocate_aligned((size,)) for size in sizes))


@jit_ordered
def compute_sd(t: float) -> tuple[float, float]:
    """Return σ = −log Φ(−t), and d log σ / dt."""
    smaller_tail = 0.5 * math.erfc(abs(t) / math.sqrt(2))
    sd = -math.log(smaller_tail) if t > 0 else -math.log1p(-smaller_tail)
    survival = smaller_tail if t > 0 else 1 - smaller_tail
    return sd, math.exp(-0.5 * t * t) / (math.sqrt(2 * math.pi) * survival * sd)


@jit_vectorized_call
def _apply_affine_map(matrix: BandedMatrix, center: Array, vector: Array, out: Array) -> None:
    for i in range(len(center)):
        row = matrix.values[i]
        total = center[i]
        for j in range(matrix.starts[i], matrix.stops[i]):
            total += row[j] * vector[j]
        out[i] = total


@jit_vectorized_call
def _multiply_transposed(matrix: BandedMatrix, vector: Array, out: Array) -> None:
    for i in range(len(matrix.values)):
        out[i] = 0.0
    for i in range(len(matrix.values)):
        row = matrix.values[i]
        factor = vector[i]
        for j in range(matrix.starts[i], matrix.stops[i]):
            out[j] += row[j] * factor


@jit_vectorized_call
def map_to_weights(transport: Transport, workspace: TransportWorkspace, position: Array, weights: Array) -> None:
    """Write the weights at `position`, leaving the intermediate values in `workspace`."""
    dense_size = len(transport.dense_center)
    sd_count = len(transport.outer_center) - dense_size
    _apply_affine_map(transport.outer_matrix, transport.outer_center, position, workspace.outer)
    for k in range(sd_count):
        sd, workspace.log_sd_slopes[k] = compute_sd(workspace.outer[k])
        workspace.precisions[k] = 1 / (sd * sd)
    for j in range(dense_size):
        sd = 1 / math.sqrt(transport.curvatures[j] + workspace.precisions[transport.dense_sd_indices[j]])
        workspace.conditional_sds[j] = sd
        workspace.rotated[j] = sd * (sd * transport.information[j] + workspace.outer[sd_count + j])
    _apply_affine_map(transport.dense_matrix, transport.dense_center, workspace.rotated, weights)

    term_count = len(transport.term_starts) - 1
    for term in range(term_count):
        start = dense_size + transport.term_starts[term]
        stop = dense_size + transport.term_starts[term + 1]
        levels = weights[start:stop]
        information = transport.information[start:stop]
        for j in range(len(levels)):
            levels[j] = information[j]
        for i in range(dense_size):
            coupling = transport.dense_coupling[i][start - dense_size :]
            weight = weights[i]
            for j in range(len(levels)):
                levels[j] += coupling[j] * weight
        pointers = transport.level_coupling_pointers[start - dense_size :]
        for j in range(len(levels) if term else 0):
            for entry in range(pointers[j], pointers[j + 1]):
                levels[j] += transport.level_coupling_values[entry] * weights[transport.level_coupling_indices[entry]]
        precision = workspace.precisions[sd_count - term_count + term]
        curvatures = transport.curvatures[start:stop]
        conditional_sds = workspace.conditional_sds[start:stop]
        whitened = position[sd_count + start :]
        for j in range(len(levels)):
            conditional_sds[j] = 1 / math.sqrt(curvatures[j] + precision)
        for j in range(len(levels)):
            levels[j] = conditional_sds[j] * (conditional_sds[j] * levels[j] + whitened[j])


@jit_vectorized_call
def compute_prior_energy(transport: Transport, workspace: TransportWorkspace, weights: Array) -> float:
    """Return minus the log prior and minus the log Jacobian, after `map_to_weights`."""
    dense_size = len(transport.dense_center)
    sd_count = len(transport.outer_center) - dense_size
    term_count = len(transport.term_starts) - 1
    energy = 0.0
    for k in range(sd_count):
        energy += 0.5 * workspace.outer[k] ** 2
    for j in range(dense_size):
        k = transport.dense_sd_indices[j]
        energy += 0.5 * (transport.fixed_precisions[j] + workspace.precisions[k]) * weights[j] ** 2
        if k < sd_count:
            energy -= _compute_log_sd_ratio(workspace.conditional_sds[j], workspace.precisions[k])
    for term in range(term_count):
        precision = workspace.precisions[sd_count - term_count + term]
        for j in range(dense_size + transport.term_starts[term], dense_size + transport.term_starts[term + 1]):
            energy += 0.5 * precision * weights[j] ** 2 - _compute_log_sd_ratio(workspace.conditional_sds[j], precision)
    return energy


@jit_ordered
def _compute_log_sd_ratio(conditional_sd: float, precision: float) -> float:
    """Return log(√v / σ): one weight's log Jacobian, and the normalising constant of its prior."""
    return 0.5 * math.log(conditional_sd * conditional_sd * precision)


@jit_vectorized_call
def pull_back_gradient(
    transport: Transport, workspace: TransportWorkspace, position: Array, weights: Array, gradient: Array, out: Array
) -> None:
    """Turn the loss's `gradient` over the weights, which is overwritten, into the energy's gradient over `position`.

    With the prior's share ρ = v/σ², ∂w/∂log σ = ρ(2w − √v z) and ∂log(√v/σ)/∂log σ = ρ − 1.
    """
    dense_size = len(transport.dense_center)
    sd_count = len(transport.outer_center) - dense_size
    term_count = len(transport.term_starts) - 1
    for k in range(sd_count + 1):
        workspace.log_sd_gradient[k] = 0.0
    for term in range(term_count - 1, -1, -1):
        start = dense_size + transport.term_starts[term]
        stop = dense_size + transport.term_starts[term + 1]
        precision = workspace.precisions[sd_count - term_count + term]
        levels = weights[start:stop]
        level_gradient = gradient[start:stop]
        conditional_sds = workspace.conditional_sds[start:stop]
        whitened = position[sd_count + start :]
        whitened_gradient = out[sd_count + start :]
        information_gradient = workspace.level_buffer
        log_sd_gradient = 0.0
        for j in range(len(levels)):
            whitened_gradient[j] = conditional_sds[j] * (level_gradient[j] + precision * levels[j])
        for j in range(len(levels)):
            sd = conditional_sds[j]
            information_gradient[j] = sd * whitened_gradient[j]
            log_sd_gradient += 1 + precision * (
                information_gradient[j] * (2 * levels[j] - sd * whitened[j]) - sd * sd - levels[j] * levels[j]
            )
        workspace.log_sd_gradient[sd_count - term_count + term] = log_sd_gradient
        for i in range(dense_size):
            coupling = transport.dense_coupling[i][start - dense_size :]
            total = 0.0
            for j in range(len(levels)):
                total += coupling[j] * information_gradient[j]
            gradient[i] += total
        pointers = transport.level_coupling_pointers[start - dense_size :]
        for j in range(len(levels) if term else 0):
            for entry in range(pointers[j], pointers[j + 1]):
                index = transport.level_coupling_indices[entry]
                gradient[index] += transport.level_coupling_values[entry] * information_gradient[j]

    for j in range(dense_size):
        gradient[j] += (transport.fixed_precisions[j] + workspace.precisions[transport.dense_sd_indices[j]]) * weights[
            j
        ]
    rotated_gradient = workspace.level_buffer
    _multiply_transposed(transport.dense_matrix, gradient, rotated_gradient)
    for j in range(dense_size):
        k = transport.dense_sd_indices[j]
        sd = workspace.conditional_sds[j]
        workspace.outer_gradient[sd_count + j] = sd * rotated_gradient[j]
        weight_slope = 2 * workspace.rotated[j] - sd * workspace.outer[sd_count + j]
        workspace.log_sd_gradient[k] += 1 + workspace.precisions[k] * (
            sd * sd * (rotated_gradient[j] * weight_slope - 1) - weights[j] * weights[j]
        )
    for k in range(sd_count):
        workspace.outer_gradient[k] = workspace.outer[k] + workspace.log_sd_gradient[k] * workspace.log_sd_slopes[k]
    _multiply_transposed(transport.outer_matrix, workspace.outer_gradient, out)


@jit_entry_point
def map_draws(
    transport: Transport, workspace: TransportWorkspace, positions: Array, weights: Array, sds: Array
) -> None:
    """Write the weights and the sds for each row of `positions`."""
    for draw in range(len(positions)):
        map_to_weights(transport, workspace, positions[draw], weights[draw])
        for k in range(sds.shape[1]):
            sds[draw, k] = 1 / math.sqrt(workspace.precisions[k])
