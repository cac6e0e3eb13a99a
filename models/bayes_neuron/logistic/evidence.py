"""The evidence P(t | X, α): by Laplace's method, and by importance sampling with a reliability check."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import validate_integer, validate_positive
from bayes_neuron.langevin.preconditioners import AffinePreconditioner
from bayes_neuron.logistic.energy import EnergyFunction
from bayes_neuron.logistic.laplace import LaplaceApproximation
from bayes_neuron.logistic.reductions import RowSpace, merge_equal_rows
from bayes_neuron.model.posterior import Posterior, create_posterior

ALPHA_RANGE = (1e-3, 1e4)
ALPHA_GRID_SIZE = 15
MAX_PARETO_K = 0.7
MIN_EFFECTIVE_DRAWS = 200
# Pareto k ignores scale, so it can be high among weights that vary less than this.
NEGLIGIBLE_VARIATION = 0.5
PILOT_RUN_COUNT = 3


@dataclass(frozen=True)
class Evidence:
    log_evidence: float
    standard_error: float
    laplace: float
    pareto_k: float
    effective_draws: float
    variation: float  # the importance weights' sd over their mean

    @property
    def ok(self) -> bool:
        """Whether the importance weights are uniform enough for the estimate and its error to be reliable."""
        has_light_tail = self.pareto_k < MAX_PARETO_K or self.variation < NEGLIGIBLE_VARIATION
        return has_light_tail and self.effective_draws >= MIN_EFFECTIVE_DRAWS


def _create_reduced_energy(posterior: Posterior) -> EnergyFunction:
    return EnergyFunction.from_posterior(RowSpace.from_posterior(posterior).posterior)


def _draw_importance_sample(
    function: EnergyFunction, proposal: AffinePreconditioner, df: float, draw_count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return draws from a Student-t, whose tails cover the posterior's, and their log importance weights."""
    from scipy.stats import multivariate_t

    dimension = len(proposal.center)
    distribution = multivariate_t(np.zeros(dimension), df=df)
    whitened = distribution.rvs(draw_count, random_state=rng).reshape(draw_count, dimension)
    draws = proposal.unwhiten(whitened)
    energies = np.array([function.evaluate(draw)[0] for draw in draws])
    constant = np.linalg.slogdet(proposal.matrix)[1] + 0.5 * np.log(function.precisions / (2 * np.pi)).sum()
    return draws, constant - energies - distribution.logpdf(whitened)


def _compute_effective_size(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def _estimate_evidence(posterior: Posterior, draw_count: int, rng: np.random.Generator) -> Evidence:
    from arviz_stats.base import array_stats

    function = _create_reduced_energy(posterior)
    approximation = LaplaceApproximation.from_energy(function)
    proposal = approximation.preconditioner
    dimension = len(proposal.center)
    # The more cases of the rarer outcome per weight, the closer the posterior is to a Gaussian.
    data = posterior.data
    minority_count = min(data.frequencies @ data.labels, data.frequencies @ (1 - data.labels))
    df = max(5, dimension, minority_count / (2 * dimension))
    # Pilot runs move the proposal from the mode to the mean, shrunk by their effective sample size.
    for _ in range(PILOT_RUN_COUNT):
        draws, log_weights = _draw_importance_sample(function, proposal, df, draw_count // 4, rng)
        weights = np.exp(log_weights - log_weights.max())
        weights = np.minimum(weights, weights.mean() * np.sqrt(len(weights)))
        effective_size = _compute_effective_size(weights)
        if effective_size > 0.8 * len(weights):
            break
        whitened = proposal.whiten(draws)
        sample_share = effective_size / (effective_size + 10 * dimension)
        sample_covariance = np.atleast_2d(np.cov(whitened.T, aweights=weights, ddof=0))
        covariance = sample_share * sample_covariance + (1 - sample_share) * np.eye(dimension)
        mean = effective_size / (effective_size + dimension) * np.average(whitened, axis=0, weights=weights)
        curvature = proposal.inverse.T @ np.linalg.solve(covariance, proposal.inverse)
        proposal = AffinePreconditioner.from_curvature(proposal.unwhiten(mean), curvature, function.precisions)
    log_weights = _draw_importance_sample(function, proposal, df, draw_count, rng)[1]
    weights = np.exp(log_weights - log_weights.max())
    variation = float(weights.std() / weights.mean())
    return Evidence(
        log_evidence=float(log_weights.max() + np.log(weights.mean())),
        standard_error=variation / math.sqrt(draw_count),
        laplace=approximation.log_evidence,
        pareto_k=float(array_stats.psislw(-log_weights)[1]),  # psislw negates its argument
        effective_draws=_compute_effective_size(weights),
        variation=variation,
    )


def evidence(
    X: ArrayLike,
    t: ArrayLike,
    alpha: ArrayLike = 1.0,
    *,
    counts: ArrayLike | None = None,
    draws: int | None = None,
    seed: int | None = None,
) -> Evidence:
    """Estimate the log evidence by importance sampling, with its standard error, `ok`, and Laplace's value.

    Parameters
    ----------
    X, t, alpha, counts
        As in `neuron_model`.
    draws
        The number of importance draws. By default 40,000, or as few as 1,000 on a large table.
    seed
        The seed of the draws.
    """
    posterior = create_posterior(X, t, alpha, counts)
    posterior = posterior._replace(data=merge_equal_rows(posterior.data))
    if draws is None:
        shape = posterior.data.design.shape
        draws = int(np.clip(1e10 / (1 + shape[0] * min(shape)), 1000, 40_000))
    validate_integer("draws", draws, 1000)
    if seed is not None:
        validate_integer("seed", seed, 0)
    return _estimate_evidence(posterior, draws, np.random.default_rng(seed))


@dataclass(frozen=True)
class BestAlpha:
    alpha: float
    at_edge: bool
    alphas: Array
    log_evidences: Array


def maximize_evidence(posterior: Posterior, is_searched: Array) -> BestAlpha:
    """Search ALPHA_RANGE for the common precision of the columns in `is_searched`."""
    from scipy.optimize import minimize_scalar

    posterior = posterior._replace(data=merge_equal_rows(posterior.data))

    def compute_cost(log_alpha: float) -> float:
        precisions = np.where(is_searched, np.exp(log_alpha), posterior.precisions)
        function = _create_reduced_energy(posterior._replace(precisions=precisions))
        return -LaplaceApproximation.from_energy(function).log_evidence

    grid = np.log(np.geomspace(*ALPHA_RANGE, ALPHA_GRID_SIZE))
    costs = np.array([compute_cost(point) for point in grid])
    best_index = int(costs.argmin())
    bounds = grid[max(best_index - 1, 0)], grid[min(best_index + 1, len(grid) - 1)]
    result = minimize_scalar(compute_cost, bounds=bounds, method="bounded", options={"xatol": 1e-2})
    at_edge = best_index in (0, len(grid) - 1) and result.fun >= costs[best_index]
    alpha = ALPHA_RANGE[best_index > 0] if at_edge else float(np.exp(result.x))
    return BestAlpha(alpha, bool(at_edge), np.exp(grid), -costs)


def best_alpha(
    X: ArrayLike, t: ArrayLike, *, counts: ArrayLike | None = None, bias_alpha: float | None = None
) -> BestAlpha:
    """Return the α between 0.001 and 10,000 with the highest Laplace evidence.

    Parameters
    ----------
    X, t, counts
        As in `neuron_model`.
    bias_alpha
        A fixed precision for the first weight.
    """
    if bias_alpha is not None:
        validate_positive("bias_alpha", bias_alpha)
    posterior = create_posterior(X, t, bias_alpha or 1.0, counts)
    return maximize_evidence(posterior, np.arange(len(posterior.precisions)) >= (bias_alpha is not None))
