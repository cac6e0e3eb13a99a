"""Exact answers by summing the posterior over a grid.

The density is written out with SciPy here, because a reference must not share the sampler's kernel.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline
from scipy.special import expit, log_expit, logsumexp, roots_hermitenorm

from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.common.errors import InputError
from bayes_neuron.design.model_data import ModelData
from bayes_neuron.logistic.energy import EnergyFunction
from bayes_neuron.logistic.laplace import LaplaceApproximation
from bayes_neuron.model.posterior import Posterior, create_posterior, validate_inputs

MAX_WEIGHT_COUNT = 3
# The grid grows until the log density on its faces is this far below the mode's.
MIN_LOG_DENSITY_DROP = 23
# Many rows make the posterior smooth and nearly Gaussian, which a coarser grid sums as exactly.
MIN_SMOOTH_ROW_COUNT = 500


def compute_total_log_likelihood(data: ModelData, weights: Array) -> Array:
    """Return Σ log P(tₙ | xₙ, w) for each row of `weights`."""
    signs = 2 * data.labels[:, None] - 1
    chunks = iter_chunk_slices(len(weights), len(data.labels))
    return np.concatenate(
        [data.frequencies @ log_expit(signs * data.compute_log_odds(weights[chunk])) for chunk in chunks]
    )


@dataclass(frozen=True)
class Quadrature:
    posterior: Posterior
    node_count: int

    @cached_property
    def _gaussian(self) -> LaplaceApproximation:
        return LaplaceApproximation.from_energy(EnergyFunction.from_posterior(self.posterior))

    def _compute_log_joint(self, weights: Array) -> Array:
        precisions = self.posterior.precisions
        log_prior = np.log(precisions / (2 * np.pi)).sum() / 2 - weights**2 @ precisions / 2
        return compute_total_log_likelihood(self.posterior.data, weights) + log_prior

    def _build_grid(self, first_weight: int) -> tuple[Array, Array]:
        """Return points and the log mass at each, on a grid whose first index determines `first_weight`."""
        mode = self._gaussian.mode
        order = np.roll(np.arange(len(mode)), -first_weight)
        root = np.linalg.cholesky(self._gaussian.covariance[np.ix_(order, order)])[np.argsort(order)]
        min_log_joint = self._compute_log_joint(mode[None])[0] - MIN_LOG_DENSITY_DROP
        for radius in 2 ** np.arange(3, 12, 0.5):
            # sinh spaces the nodes more widely in the tails.
            nodes = np.linspace(-1, 1, self.node_count) * np.arcsinh(radius / 2)
            z = np.stack(np.meshgrid(*[2 * np.sinh(nodes)] * len(mode), indexing="ij"), axis=-1).reshape(-1, len(mode))
            faces = z[np.abs(z).max(axis=1) > radius * (1 - 1e-9)]
            if self._compute_log_joint(mode + faces @ root.T).max() < min_log_joint:
                break
        points = mode + z @ root.T
        log_volumes = np.log(np.hypot(2, z) * (nodes[1] - nodes[0])).sum(axis=1) + np.linalg.slogdet(root)[1]
        return points, self._compute_log_joint(points) + log_volumes

    @cached_property
    def _grids(self) -> list[tuple[Array, Array]]:
        return [self._build_grid(index) for index in range(len(self.posterior.precisions))]

    @cached_property
    def log_evidence(self) -> float:
        return float(logsumexp(self._grids[0][1]))

    def _compute_expectation(self, values: Array) -> Array:
        return np.exp(self._grids[0][1] - self.log_evidence) @ values

    @cached_property
    def mean(self) -> Array:
        return self._compute_expectation(self._grids[0][0])

    @cached_property
    def sd(self) -> Array:
        return np.sqrt(self._compute_expectation((self._grids[0][0] - self.mean) ** 2))

    def predict(self, X: ArrayLike) -> Array:
        """Return the posterior-predictive probability of each row of X."""
        return np.array(
            [self._compute_expectation(expit(self._grids[0][0] @ x)) for x in validate_inputs(X, len(self.mean))]
        )

    def marginal(self, weight: int) -> tuple[Array, Array]:
        """Return values of the weight with index `weight`, and its posterior density at them."""
        points, log_masses = self._grids[weight]
        masses = np.exp(log_masses - logsumexp(log_masses)).reshape(self.node_count, -1).sum(axis=1)
        indices = np.arange(self.node_count)
        value_spline = CubicSpline(indices, points[:, weight].reshape(self.node_count, -1)[:, 0])
        fine_indices = np.linspace(0, self.node_count - 1, 40 * self.node_count)
        densities = np.maximum(CubicSpline(indices, masses)(fine_indices), 0) / value_spline(fine_indices, 1)
        return value_spline(fine_indices), densities

    def quantiles(self, probabilities: ArrayLike) -> Array:
        """Return the marginal quantiles (probabilities, weights) at `probabilities`."""
        columns = []
        for values, densities in map(self.marginal, range(len(self.mean))):
            cumulative = cumulative_trapezoid(densities, values, initial=0)
            columns.append(np.interp(np.asarray(probabilities, float), cumulative / cumulative[-1], values))
        return np.transpose(columns)


def create_quadrature(posterior: Posterior) -> Quadrature:
    weight_count = len(posterior.precisions)
    if weight_count > MAX_WEIGHT_COUNT:
        raise InputError(f"Quadrature takes up to {MAX_WEIGHT_COUNT} weights, not {weight_count}. Use sample().")
    coarse_count, fine_count = (41, 101) if weight_count == MAX_WEIGHT_COUNT else (81, 401)
    return Quadrature(posterior, coarse_count if len(posterior.data.labels) > MIN_SMOOTH_ROW_COUNT else fine_count)


def quadrature(X: ArrayLike, t: ArrayLike, alpha: ArrayLike = 1.0, *, counts: ArrayLike | None = None) -> Quadrature:
    """Return the exact posterior of up to three weights: `mean`, `sd`, `quantiles`, `predict`, `log_evidence`.

    Parameters
    ----------
    X, t, alpha, counts
        As in `neuron_model`.
    """
    return create_quadrature(create_posterior(X, t, alpha, counts))


def integrate_random_intercepts(successes: Array, trials: Array, bias_precision: float) -> tuple[Array, Array, Array]:
    """Return grids of the bias and the sd, and the posterior mass on them, with each level integrated out."""
    scores, score_weights = roots_hermitenorm(201)
    biases = np.linspace(-7, 7, 141)[:, None] / np.sqrt(bias_precision)
    # A grid in √sd is fine near zero, where the density of the sd does not vanish.
    roots = (np.arange(240) + 0.5) / 60
    sds = roots[None, :] ** 2
    log_masses = np.log(roots) - sds - bias_precision * biases**2 / 2
    log_odds = biases[..., None] + sds[..., None] * scores
    outcomes, multiplicities = np.unique(np.column_stack([successes, trials]), axis=0, return_counts=True)
    for (success_count, trial_count), multiplicity in zip(outcomes, multiplicities, strict=True):
        log_likelihood = success_count * log_expit(log_odds) + (trial_count - success_count) * log_expit(-log_odds)
        log_masses = log_masses + multiplicity * logsumexp(log_likelihood, axis=-1, b=score_weights)
    return biases, sds, np.exp(log_masses - logsumexp(log_masses))
