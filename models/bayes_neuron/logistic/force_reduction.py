"""Choosing the rows that the force reads, with a quadratic as a control variate.

Over the posterior, most rows' activations vary so little that their loss fₙ is almost a quadratic qₙ. The force uses

    Σ qₙ + Σ wₙ (fₙ − qₙ),

where a fixed sample of rows, drawn with probability pₙ proportional to the sd of fₙ − qₙ, has the weights wₙ = 1/pₙ.
Rare levels and rows near a separating plane have pₙ = 1. The sample of the others keeps their joint skew, without which
a chain would stick in the long tail. The remaining error lowers the acceptance rate, so the sample's size is chosen
to minimise the cost of an effective draw.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from bayes_neuron.common.arrays import Array
from bayes_neuron.logistic.energy import EnergyFunction, select_rows
from bayes_neuron.logistic.kernel import RowBlocks
from bayes_neuron.logistic.quadratic_force import QuadraticForce

# On a smaller table the selection costs more time than it saves.
MIN_CELL_COUNT = 10_000
MIN_DRAW_COUNT = 40
MAX_DRAW_COUNT = 96
CANDIDATE_COUNT = 16
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread evenly modulo 1
# Costs are in float32 multiplications.
SIGMOID_COST = 12
SINGLE_LOSS_COST = 25
DOUBLE_LOSS_COST = 70
STEP_COST_PER_WEIGHT = 150
# An error of sd s in the energy divides the effective sample size by about exp(ESS_DECAY_RATE · s).
ESS_DECAY_RATE = 4.0
_NODES, _NODE_WEIGHTS = hermegauss(7)
_HERMITE_POLYNOMIALS = np.array([np.ones(len(_NODES)), _NODES, (_NODES**2 - 1) / np.sqrt(2)])  # orthonormal


class RowQuadratics(NamedTuple):
    """Each row's loss as slope · u + ½ curvature · u², up to a constant, in its centred activation u."""

    slopes: Array
    curvatures: Array
    error_variances: Array


def _compute_losses(activations: Array) -> Array:
    return np.log1p(np.exp(-np.abs(activations))) - np.minimum(activations, 0)


def _fit_row_quadratics(means: Array, sds: Array, counts: Array) -> RowQuadratics:
    """Project each loss on the Hermite polynomials of a Gaussian activation."""
    node_weights = _NODE_WEIGHTS / _NODE_WEIGHTS.sum()
    losses = counts * _compute_losses(means + sds * _NODES[:, None])
    coefficients = _HERMITE_POLYNOMIALS * node_weights @ losses
    error_variances = node_weights @ (losses - _HERMITE_POLYNOMIALS.T @ coefficients) ** 2
    sds = np.where(sds > 1e-6, sds, np.inf)  # a constant activation exerts no force
    return RowQuadratics(coefficients[1] / sds, np.sqrt(2) * coefficients[2] / sds**2, error_variances)


def _estimate_draw_costs(
    sample_sizes: Array, row_count: int, dimension: int, step_count: int, has_single_energy: bool
) -> Array:
    quadratic_costs = 2 * dimension**2 * (sample_sizes < row_count)
    step_costs = sample_sizes * (2 * dimension + SIGMOID_COST) + quadratic_costs + STEP_COST_PER_WEIGHT * dimension
    row_cost = dimension + SINGLE_LOSS_COST if has_single_energy else 2 * dimension + DOUBLE_LOSS_COST
    return step_count * step_costs + row_count * row_cost


class RowSampler(NamedTuple):
    """Nested systematic samples, in each of which a row's probability is min(1, its error sd / a threshold)."""

    error_sds: Array
    uniforms: Array
    thresholds: Array  # one for each candidate sample

    @classmethod
    def from_error_sds(cls, error_sds: Array, row_count: int) -> "RowSampler":
        order = np.argsort(-error_sds[:row_count])
        uniforms = np.ones(len(error_sds))  # a padding row is never sampled
        uniforms[order] = (0.5 + GOLDEN_RATIO * np.arange(row_count)) % 1
        ranks = np.unique(np.geomspace(1, row_count - 1, CANDIDATE_COUNT).astype(int))
        return cls(error_sds, uniforms, np.maximum(error_sds[order[ranks]], 1e-30))

    def compute_weights(self, rows: slice, candidates: slice) -> Array:
        """Return the weights (rows, candidates)."""
        probabilities = np.clip(self.error_sds[rows, None] / self.thresholds[candidates], 1e-30, 1)
        return (self.uniforms[rows, None] < probabilities) / probabilities


def reduce_force(
    function: EnergyFunction, draws: Array, step_count: int, has_single_energy: bool
) -> tuple[RowBlocks, QuadraticForce] | None:
    """Return the weighted rows to read and the quadratic; None if reading all rows is best.

    `draws` (draws, weights) are typical of the posterior, and a trajectory has `step_count` steps.
    """
    row_count = function.rows.row_count
    dimension = draws.shape[1]
    if row_count * dimension < MIN_CELL_COUNT or len(draws) < MIN_DRAW_COUNT:
        return None
    draws = draws[np.linspace(0, len(draws) - 1, min(len(draws), MAX_DRAW_COUNT)).astype(int)]
    center = draws.mean(axis=0)
    deviations = draws - center
    chunks = []
    for _, design, counts, offsets in function.iter_chunks(len(draws)):
        sds = np.sqrt(np.square(deviations @ design).mean(axis=0))
        chunks.append((center @ design + offsets, sds, np.broadcast_to(counts, len(sds))))
    means, sds, counts = map(np.concatenate, zip(*chunks, strict=True))
    quadratics = _fit_row_quadratics(means, sds, counts)
    sampler = RowSampler.from_error_sds(np.sqrt(quadratics.error_variances), row_count)

    errors = np.zeros((len(draws), len(sampler.thresholds)))
    sample_sizes = np.zeros(len(sampler.thresholds))
    for chunk, design, _, _ in function.iter_chunks(len(draws)):
        centered = deviations @ design
        row_errors = counts[chunk] * _compute_losses(means[chunk] + centered)
        row_errors -= centered * (quadratics.slopes[chunk] + 0.5 * quadratics.curvatures[chunk] * centered)
        weights = sampler.compute_weights(chunk, slice(None))
        errors += row_errors @ (1 - weights)
        sample_sizes += np.count_nonzero(weights, axis=0)
    costs = _estimate_draw_costs(
        np.append(sample_sizes, row_count), row_count, dimension, step_count, has_single_energy
    )
    best = int(np.argmin(np.log(costs) + ESS_DECAY_RATE * np.append(errors.std(axis=0), 0)))
    if best == len(sample_sizes):
        return None

    weights = sampler.compute_weights(slice(None), slice(best, best + 1))[:, 0]
    curvature = np.zeros((dimension, dimension))
    slope = np.zeros(dimension)
    for chunk, design, _, _ in function.iter_chunks():
        curvature += design * ((1 - weights[chunk]) * quadratics.curvatures[chunk]) @ design.T
        slope += design @ ((1 - weights[chunk]) * quadratics.slopes[chunk])
    weighted_rows = function.rows._replace(counts=(weights * counts).reshape(len(function.rows.design), -1))
    return select_rows(weighted_rows, np.flatnonzero(weights)), QuadraticForce(curvature, curvature @ center - slope)
