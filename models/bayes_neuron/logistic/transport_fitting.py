"""Fitting the transport to a quadratic surrogate and to warm-up draws."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import log_ndtr, ndtri_exp

from bayes_neuron.common.arrays import Array
from bayes_neuron.langevin.step_size import compute_excess_sds
from bayes_neuron.logistic.energy import EnergyFunction
from bayes_neuron.logistic.kernel import RowBlocks
from bayes_neuron.logistic.laplace import MAX_STEP_HALVINGS
from bayes_neuron.logistic.quadratic_surrogate import (
    GaussianPosterior,
    QuadraticSurrogate,
    SurrogateBuilder,
    solve_surrogate,
)
from bayes_neuron.logistic.transport import BandedMatrix, Transport
from bayes_neuron.model.posterior import FIXED, Posterior

INITIAL_SD = 0.5
MAX_INITIAL_ITERATIONS = 12
# The initial iterations end when no t moves by more than this many of its posterior sds.
INITIAL_TOLERANCE = 0.5
GRID_SIZE = 25
GRID_RADIUS = 4.0
# Warm-up draws are correlated; this share of their number is taken as their effective sample size.
EFFECTIVE_DRAW_SHARE = 0.3


def convert_to_sds(t: Array) -> Array:
    return -log_ndtr(-t)


def convert_from_sds(sds: Array) -> Array:
    return -ndtri_exp(-sds)


class DiagonalForm(NamedTuple):
    """Each weight's data curvature h and information b, after rotating each dense term."""

    curvatures: Array
    information: Array
    rotation: Array  # (dense, dense), orthogonal, and the identity on fixed weights
    dense_covariance: Array


def _diagonalize_terms(gaussian: GaussianPosterior, sd_indices: Array, precisions: Array) -> DiagonalForm:
    """Rotate each dense term so that its covariance, with all other weights integrated out, is diagonal."""
    dense_size = len(gaussian.dense_precision)
    covariance = np.linalg.inv(gaussian.dense_precision)
    rotation = np.eye(dense_size)
    total_precisions = np.append(np.ones(dense_size), gaussian.level_precisions)
    for sd_index in range(sd_indices[:dense_size].max() + 1):
        indices = np.flatnonzero(sd_indices == sd_index)
        block = np.ix_(indices, indices)
        variances, rotation[block] = np.linalg.eigh(covariance[block])
        total_precisions[indices] = 1 / np.maximum(variances, 1e-14 * variances[-1])
    is_learned = sd_indices != FIXED
    rotated_mean = np.append(gaussian.mean[:dense_size] @ rotation, gaussian.mean[dense_size:])
    curvatures = np.where(is_learned, np.maximum(total_precisions - precisions, 0), 1.0)
    return DiagonalForm(curvatures, is_learned * rotated_mean * total_precisions, rotation, covariance)


def _estimate_t_moments(curvatures: Array, information: Array) -> tuple[float, float]:
    """Return the mean and sd of one t under the surrogate, on grids that are refined until they resolve it."""
    mean = 0.0
    radius = GRID_RADIUS
    while True:
        grid = mean + np.linspace(-radius, radius, GRID_SIZE)
        variances = convert_to_sds(grid)[:, None] ** 2
        inflation = 1 + variances * curvatures
        log_density = 0.5 * ((variances * information**2 / inflation - np.log(inflation)).sum(axis=1) - grid**2)
        masses = np.exp(log_density - log_density.max())
        mean = masses @ grid / masses.sum()
        sd = np.sqrt(masses @ (grid - mean) ** 2 / masses.sum())
        spacing = grid[1] - grid[0]
        if sd > 0.6 * spacing or radius < 1e-3 or not np.isfinite(sd):
            return mean, max(sd, 0.6 * spacing)
        radius = 2 * spacing


@dataclass(frozen=True)
class TransportFit:
    """A surrogate solved at typical sds, from which transports are built."""

    posterior: Posterior
    surrogate: QuadraticSurrogate
    gaussian: GaussianPosterior
    form: DiagonalForm

    @classmethod
    def create(cls, posterior: Posterior, surrogate: QuadraticSurrogate, t: Array) -> "TransportFit":
        precisions = posterior.compute_weight_precisions(convert_to_sds(t))
        gaussian = solve_surrogate(surrogate, precisions)
        return cls(
            posterior, surrogate, gaussian, _diagonalize_terms(gaussian, posterior.weight_sd_indices, precisions)
        )

    def estimate_t_moments(self) -> tuple[Array, Array]:
        sd_indices = self.posterior.weight_sd_indices
        masks = (sd_indices == index for index in range(self.posterior.sd_count))
        moments = np.array(
            [_estimate_t_moments(self.form.curvatures[mask], self.form.information[mask]) for mask in masks]
        )
        return moments[:, 0], moments[:, 1]

    def build_transport(self, t_means: Array, t_sds: Array) -> Transport:
        """Return the transport that whitens the surrogate's posterior, with independent t."""
        gaussian = self.gaussian
        form = self.form
        sd_count = len(t_means)
        dense_size = len(form.rotation)
        sd_indices = self.posterior.weight_sd_indices[:dense_size]
        fixed = np.flatnonzero(sd_indices == FIXED)
        learned = np.flatnonzero(sd_indices != FIXED)

        # The fixed weights are conditional on the learned ones.
        dense_matrix = form.rotation.copy()
        dense_center = np.zeros(dense_size)
        fixed_covariance = np.linalg.inv(gaussian.dense_precision[np.ix_(fixed, fixed)])
        regression = -fixed_covariance @ gaussian.dense_precision[np.ix_(fixed, learned)]
        dense_matrix[fixed] = regression @ form.rotation[learned]
        dense_matrix[np.ix_(fixed, fixed)] = _compute_cholesky(fixed_covariance)
        dense_center[fixed] = gaussian.mean[fixed] - regression @ gaussian.mean[learned]

        outer_matrix = np.diag(np.append(t_sds, np.ones(dense_size)))
        rotated_covariance = (form.rotation.T @ form.dense_covariance @ form.rotation)[np.ix_(learned, learned)]
        rotated_sds = np.sqrt(rotated_covariance.diagonal())
        correlation = rotated_covariance / rotated_sds / rotated_sds[:, None]
        outer_matrix[np.ix_(sd_count + learned, sd_count + learned)] = _compute_cholesky(correlation)

        # Each level's information is shifted so that its conditional mean is right at the typical sds.
        coupling = gaussian.level_coupling
        dense_coupling = gaussian.level_precisions[:, None] * gaussian.level_regression
        dense_coupling += coupling @ gaussian.level_regression
        information = form.information.copy()
        information[dense_size:] += dense_coupling @ gaussian.mean[:dense_size] + coupling @ gaussian.mean[dense_size:]
        precisions = self.posterior.compute_weight_precisions(np.full(sd_count, np.inf))
        return Transport(
            outer_center=np.append(t_means, np.zeros(dense_size)),
            outer_matrix=BandedMatrix.from_dense(outer_matrix),
            dense_center=dense_center,
            dense_matrix=BandedMatrix.from_dense(dense_matrix),
            dense_sd_indices=np.where(sd_indices == FIXED, sd_count, sd_indices).astype(np.uint32),
            fixed_precisions=precisions[:dense_size],
            curvatures=form.curvatures,
            information=information,
            term_starts=self.surrogate.term_starts.astype(np.int64),
            dense_coupling=np.ascontiguousarray(-dense_coupling.T),
            level_coupling_pointers=coupling.indptr.astype(np.uint32),
            level_coupling_indices=(dense_size + coupling.indices).astype(np.uint32),
            level_coupling_values=-coupling.data.astype(float),
        )

    def map_to_positions(self, transport: Transport, weights: Array, sds: Array) -> Array:
        """Invert a transport of this fit, for weights (draws, weights) and sds (draws, sds)."""
        dense_size = len(transport.dense_center)
        precisions = np.column_stack([sds**-2.0, np.zeros(len(sds))])[:, self.posterior.weight_sd_indices]
        conditional_sds = (transport.curvatures + precisions) ** -0.5
        dense = weights[:, :dense_size]
        levels = weights[:, dense_size:]
        rotated = np.linalg.solve(transport.dense_matrix.values, (dense - transport.dense_center).T).T
        information = np.tile(transport.information, (len(weights), 1))
        information[:, dense_size:] += dense @ transport.dense_coupling - (self.gaussian.level_coupling @ levels.T).T
        standardized = np.hstack([rotated, levels]) / conditional_sds - conditional_sds * information
        outer = np.hstack([convert_from_sds(sds), standardized[:, :dense_size]]) - transport.outer_center
        whitened = solve_triangular(transport.outer_matrix.values, outer.T, lower=True, check_finite=False).T
        return np.hstack([whitened, standardized[:, dense_size:]])


def _compute_cholesky(covariance: Array) -> Array:
    return np.linalg.cholesky(covariance + np.diag(1e-10 * covariance.diagonal()))


def fit_initial_transport(
    posterior: Posterior, builder: SurrogateBuilder, rows: RowBlocks
) -> tuple[TransportFit, Transport]:
    """Alternate Newton steps on the weights with updates of the sds from the surrogate."""
    weights = np.zeros(posterior.data.group_starts[-1])
    t_means = convert_from_sds(np.full(posterior.sd_count, INITIAL_SD))
    for _ in range(MAX_INITIAL_ITERATIONS):
        fit = TransportFit.create(posterior, builder.build(weights[None]), t_means)
        function = EnergyFunction(rows, posterior.compute_weight_precisions(convert_to_sds(t_means)))
        energy = function.evaluate(weights)[0]
        step = fit.gaussian.mean - weights
        for _ in range(MAX_STEP_HALVINGS):
            decrease = energy - function.evaluate(weights + step)[0]
            if decrease >= -1e-9 * abs(energy):
                break
            step /= 2
        weights = weights + step
        previous_means = t_means
        t_means, t_sds = fit.estimate_t_moments()
        if decrease < 1 and (np.abs(t_means - previous_means) < INITIAL_TOLERANCE * t_sds).all():
            break
    fit = TransportFit.create(posterior, fit.surrogate, t_means)
    return fit, fit.build_transport(t_means, t_sds)


def refine_transport(transport: Transport, positions: Array) -> Transport:
    """Correct the outer matrix by draws (draws, position) taken in the coordinates of `transport`.

    The dense weights are regressed on the sds, with James-Stein shrinkage, and then widened along any axis in
    which the draws spread further than sampling noise explains.
    """
    size = len(transport.outer_center)
    sd_count = size - len(transport.dense_center)
    draws = positions[:, :size] - positions[:, :size].mean(axis=0)
    effective_count = EFFECTIVE_DRAW_SHARE * len(draws)
    slopes = draws[:, sd_count:].T @ draws[:, :sd_count] / len(draws)
    noise = len(slopes) / effective_count
    update = np.eye(size)
    update[sd_count:, :sd_count] = slopes * np.maximum(1 - noise / np.maximum((slopes**2).sum(axis=0), noise), 0)
    residuals = solve_triangular(update, draws.T, lower=True, check_finite=False).T
    excess_sds, axes = compute_excess_sds(residuals)
    root = transport.outer_matrix.values @ update @ (np.eye(size) + axes.T * (excess_sds - 1) @ axes)
    return transport._replace(outer_matrix=BandedMatrix.from_dense(_compute_cholesky(root @ root.T)))
