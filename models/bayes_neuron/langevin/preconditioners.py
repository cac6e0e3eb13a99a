"""Affine maps x = center + Lz under which a target is about N(0, I).

`refit` sets LLᵀ to the matrix geometric mean of the draws' covariance and the inverse covariance of their gradients.
On a Gaussian that is exact as soon as the draws span the space, however poorly they have mixed.
"""

from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array

MAX_DENSE_DIMENSION = 300
MAX_RANK = 64
MIN_DRAWS_PER_AXIS = 6
RIDGE = 0.03
# A low-rank preconditioner keeps the axes that it scales up or down by at least this factor.
MIN_AXIS_SCALE = 1.3


class AffinePreconditioner(NamedTuple):
    center: Array
    matrix: Array
    inverse: Array

    @classmethod
    def from_curvature(cls, center: Array, curvature: Array, prior_precisions: Array) -> "AffinePreconditioner":
        """Return the map under which `curvature` is the identity and the prior precision stays diagonal."""
        # A unit diagonal keeps the columns' units out of the rounding; the ridge handles duplicated columns.
        dimension = len(center)
        scale = np.sqrt(curvature.diagonal())
        root = np.linalg.cholesky(curvature / scale / scale[:, None] + 1e-15 * (10 + dimension) * np.eye(dimension))
        matrix = np.linalg.inv(root).T / scale[:, None]
        prior_shares, rotation = np.linalg.eigh(matrix.T * prior_precisions @ matrix)
        # The prior's share of the curvature is at most 1: no posterior is wider than its prior.
        correction = np.sqrt(np.maximum(prior_shares, 1))
        return cls(center, matrix @ rotation / correction, (rotation * correction).T @ (root.T * scale))

    def unwhiten(self, whitened: Array) -> Array:
        return whitened @ self.matrix.T + self.center

    def whiten(self, positions: Array) -> Array:
        return (positions - self.center) @ self.inverse.T

    def whiten_gradient(self, gradients: Array) -> Array:
        return gradients @ self.matrix

    def unwhiten_gradient(self, gradients: Array) -> Array:
        return gradients @ self.inverse

    def refit(self, positions: Array, gradients: Array) -> "AffinePreconditioner":
        # Working in the current coordinates shrinks the estimate towards the current map.
        whitened = self.whiten(positions)
        whitened_gradients = self.whiten_gradient(gradients)
        identity = np.eye(len(self.center))
        scale = _estimate_diagonal_scale(whitened, whitened_gradients)
        axes, axis_scales = _estimate_axes(_center(whitened / scale), _center(whitened_gradients * scale), identity)
        update = LowRankPreconditioner(whitened.mean(axis=0), scale, axes, axis_scales)
        matrix = self.matrix @ update.whiten_gradient(identity)
        inverse = update.whiten(identity + update.center).T @ self.inverse
        return AffinePreconditioner(self.unwhiten(update.center), matrix, inverse)


class LowRankPreconditioner(NamedTuple):
    """L = diag(scale) (I + axes diag(axis_scales − 1) axesᵀ), with orthonormal columns in `axes`."""

    center: Array
    scale: Array
    axes: Array
    axis_scales: Array

    def _scale_axes(self, vectors: Array, factors: Array) -> Array:
        return vectors + (vectors @ self.axes * (factors - 1)) @ self.axes.T

    def unwhiten(self, whitened: Array) -> Array:
        return self.center + self.scale * self._scale_axes(whitened, self.axis_scales)

    def whiten(self, positions: Array) -> Array:
        return self._scale_axes((positions - self.center) / self.scale, 1 / self.axis_scales)

    def whiten_gradient(self, gradients: Array) -> Array:
        return self._scale_axes(gradients * self.scale, self.axis_scales)

    def unwhiten_gradient(self, gradients: Array) -> Array:
        return self._scale_axes(gradients, 1 / self.axis_scales) / self.scale

    def refit(self, positions: Array, gradients: Array) -> "LowRankPreconditioner":
        # A few steep directions would otherwise shrink every variable's scale, so they are projected out first.
        scale = _estimate_diagonal_scale(positions, gradients)
        u = _center(positions / scale)
        v = _center(gradients * scale)
        steep_axes = _find_principal_axes(v)
        scale = scale * _estimate_diagonal_scale(u - u @ steep_axes @ steep_axes.T, v - v @ steep_axes @ steep_axes.T)
        u = _center(positions / scale)
        v = _center(gradients * scale)
        subspace = np.linalg.qr(np.hstack([_find_principal_axes(u), _find_principal_axes(v)]))[0]
        axes, axis_scales = _estimate_axes(u, v, subspace)
        is_kept = np.maximum(axis_scales, 1 / axis_scales) >= MIN_AXIS_SCALE
        return LowRankPreconditioner(positions.mean(axis=0), scale, axes[:, is_kept], axis_scales[is_kept])


type Preconditioner = AffinePreconditioner | LowRankPreconditioner


def create_diagonal_preconditioner(center: Array, scale: Array) -> Preconditioner:
    if len(center) <= MAX_DENSE_DIMENSION:
        return AffinePreconditioner(center, np.diag(scale), np.diag(1 / scale))
    return LowRankPreconditioner(center, scale, np.zeros((len(center), 0)), np.zeros(0))


def _center(values: Array) -> Array:
    return values - values.mean(axis=0)


def _estimate_diagonal_scale(positions: Array, gradients: Array) -> Array:
    position_sds = positions.std(axis=0)
    gradient_sds = gradients.std(axis=0)
    # Where the log density is flat or linear, the gradients give no scale.
    is_informative = gradient_sds > 1e-8 * np.abs(gradients).max(axis=0)
    scale = np.sqrt(np.divide(position_sds, gradient_sds, out=position_sds**2, where=is_informative))
    return np.where(scale > 0, scale, 1.0)


def _find_principal_axes(values: Array) -> Array:
    """Return orthonormal columns along which the rows vary most."""
    axis_count = min(MAX_RANK, len(values) // MIN_DRAWS_PER_AXIS)
    eigenvectors = np.linalg.eigh(values @ values.T)[1]
    return np.linalg.qr(values.T @ eigenvectors[:, len(values) - axis_count :])[0]


def _estimate_axes(positions: Array, gradients: Array, subspace: Array) -> tuple[Array, Array]:
    """Return the axes and scales within `subspace` that whiten centred positions."""
    draw_count = len(positions)
    dimension = subspace.shape[1]
    u = positions @ subspace
    v = gradients @ subspace
    ridge = (RIDGE * dimension / draw_count * (u**2).mean() + 1e-12) * np.eye(dimension)
    covariance = _compute_geometric_mean(u.T @ u / draw_count + ridge, v.T @ v / draw_count + ridge)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return subspace @ eigenvectors, np.sqrt(np.maximum(eigenvalues, 1e-12))


def _compute_geometric_mean(covariance: Array, precision: Array) -> Array:
    """Return the S that solves S @ precision @ S = covariance."""
    root, inverse_root = _compute_square_roots(precision)
    return inverse_root @ _compute_square_roots(root @ covariance @ root)[0] @ inverse_root


def _compute_square_roots(matrix: Array) -> tuple[Array, Array]:
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    roots = np.sqrt(np.maximum(eigenvalues, 1e-15 * eigenvalues[-1]))
    return eigenvectors * roots @ eigenvectors.T, eigenvectors / roots @ eigenvectors.T
