"""The distribution of missing inputs given the observed ones. It uses no outcome, and is stored as moments.

Numbers (as normal scores, if they are skewed) and level indicators are treated as jointly Gaussian. A missing
number has its Gaussian conditional distribution. A missing level has the probabilities of linear discriminant
analysis, which follow from the same moments. A completion fills in every missing value of a row at fixed
quantiles, so the result is the same whatever the other rows are.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache, cached_property
from statistics import NormalDist

import numpy as np

from bayes_neuron.common.arrays import Array, find_unique_rows, iter_chunk_slices
from bayes_neuron.design.factor_fitting import compute_quantiles
from bayes_neuron.design.variables import CategoricalVariable, Variable, is_constant

MAX_JOINT_COLUMNS = 200
MAX_JOINT_LEVELS = 30
MAX_FIT_ROWS = 20_000
FIT_COMPLETION_COUNT = 16
# The numbers of completions from which a caller takes the largest that it can afford.
COMPLETION_COUNTS = (64, 32, 16, 8)
MAX_ITERATIONS = 25
TOLERANCE = 2e-3
# A number is transformed to normal scores if its skewness or kurtosis exceeds these.
MAX_SKEWNESS = 1.0
MAX_KURTOSIS = 6.0
# Values that are missing at random can lie outside the observed range. Completions may exceed it by this many sds.
MAX_EXTRAPOLATION_SDS = 4.0
SCORE_GRID = np.linspace(-3, 3, 13)
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Marginal:
    """How one variable is encoded: by `scores` at `values` for a number, or by indicators of `values[1:]`."""

    values: list[float]
    scores: list[float] | None
    shares: list[float] | None  # of a discrete variable's values
    start: int | None = None  # its first joint column; None if it is imputed from its own distribution alone

    @property
    def width(self) -> int:
        return 1 if self.scores else len(self.values) - 1

    def encode(self, values: Array) -> Array:
        if self.scores:
            return np.interp(values, self.values, self.scores)[:, None]
        return np.where(np.isnan(values)[:, None], np.nan, values[:, None] == self.values[1:])


@cache
def get_nodes(completion_count: int, dimension: int) -> tuple[Array, Array]:
    """Return stratified uniform and normal nodes (dimension, completions): antithetic, and nearly uncorrelated."""
    half = (np.arange(completion_count // 2) + 0.5) / completion_count
    scores = np.array([_NORMAL.inv_cdf(share) for share in half])
    scores /= np.sqrt(np.mean(scores**2))
    rng = np.random.default_rng(0)
    uniforms = [half]
    normals = [scores]
    for _ in range(dimension - 1):
        orders = rng.permuted(np.tile(np.arange(len(half)), (200, 1)), axis=1)
        signs = rng.choice([-1, 1], orders.shape)
        best = np.abs((scores[orders] * signs) @ np.transpose(normals[-len(half) :])).max(axis=1).argmin()
        uniforms.append(0.5 + (half[orders[best]] - 0.5) * signs[best])
        normals.append(scores[orders[best]] * signs[best])
    return np.hstack([uniforms, 1 - np.array(uniforms)]), np.hstack([normals, np.negative(normals)])


@dataclass(frozen=True)
class Imputer:
    marginals: list[Marginal | None]  # None for a variable that is never imputed
    mean: list[float]
    covariance: list[list[float]]

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        covariance = np.reshape(self.covariance, (len(self.mean), len(self.mean)))
        return np.array(self.mean), covariance, np.linalg.inv(covariance)

    @cached_property
    def _joint(self) -> list[tuple[int, Marginal]]:
        return [(index, item) for index, item in enumerate(self.marginals) if item and item.start is not None]

    def _encode(self, values: Array) -> Array:
        return np.hstack([values[:, :0], *(marginal.encode(values[:, index]) for index, marginal in self._joint)])

    def complete_rows(self, values: Array, completion_count: int) -> Array:
        """Return completions (rows, completions, variables) of `values`, whose missing cells are NaN."""
        completions = np.empty((values.shape[1], len(values), completion_count))
        completions[:] = values.T[:, :, None]
        encoded = self._encode(values)
        missing_counts = np.isnan(encoded).sum(axis=1)
        for count in np.unique(missing_counts[missing_counts > 0]):
            rows = np.flatnonzero(missing_counts == count)
            for chunk in iter_chunk_slices(len(rows), count * max(count, completion_count), 2_000_000):
                self._complete_jointly(encoded[rows[chunk]], rows[chunk], completions)
        for index in np.flatnonzero(np.isnan(values).any(axis=0)):
            marginal = self.marginals[index]
            if marginal and marginal.start is None:
                uniforms, normals = (nodes[index % 64] for nodes in get_nodes(completion_count, 64))
                if marginal.scores:
                    draws = np.interp(normals, marginal.scores, marginal.values)
                else:
                    draws = np.take(marginal.values, np.searchsorted(np.cumsum(marginal.shares or [])[:-1], uniforms))
                completions[index, np.isnan(values[:, index])] = draws
        return completions.transpose(1, 2, 0)

    def _complete_jointly(self, encoded: Array, rows: Array, completions: Array) -> None:
        """Fill in rows that all lack the same number of joint columns."""
        mean, _, precision = self._moments
        is_missing = np.isnan(encoded)
        columns = np.nonzero(is_missing)[1].reshape(len(rows), -1)
        first_indices, patterns = find_unique_rows(np.packbits(is_missing, axis=1))
        pattern_columns = columns[first_indices]
        covariances = np.linalg.inv(precision[pattern_columns[:, :, None], pattern_columns[:, None, :]])
        gradients = np.take_along_axis(np.where(is_missing, 0, encoded - mean) @ precision, columns, axis=1)
        means = mean[columns] - np.einsum("rij,rj->ri", covariances[patterns], gradients)
        uniforms, normals = get_nodes(completions.shape[2], columns.shape[1])
        deviations = np.linalg.cholesky(covariances) @ normals
        for index, marginal in self._joint:
            selected, positions = np.nonzero(columns == marginal.start)
            if not len(selected):
                continue
            if marginal.scores:
                scores = means[selected, positions, None] + deviations[patterns[selected], positions]
                completions[index, rows[selected]] = np.interp(scores, marginal.scores, marginal.values)
                continue
            block = positions[:, None] + np.arange(marginal.width)
            block_covariances = covariances[patterns[selected, None, None], block[:, :, None], block[:, None, :]]
            shares = self._compute_level_probabilities(marginal, means[selected[:, None], block], block_covariances)
            levels = (np.cumsum(shares, axis=1)[:, :-1, None] < uniforms[positions][:, None, :]).sum(axis=1)
            completions[index, rows[selected]] = np.take(marginal.values, levels)

    def _compute_level_probabilities(self, marginal: Marginal, means: Array, covariances: Array) -> Array:
        """By Bayes' rule, P(level | rest) ∝ P(level) N(indicators | rest) / N(indicators)."""
        mean, covariance, _ = self._moments
        block = slice(marginal.start, (marginal.start or 0) + marginal.width)
        indicators = np.eye(marginal.width + 1)[:, 1:]
        deviations = indicators - mean[block]
        shares = np.maximum(np.append(1 - mean[block].sum(), mean[block]), 1e-12)
        log_priors = np.log(shares) + 0.5 * np.vecdot(deviations @ np.linalg.inv(covariance[block, block]), deviations)
        residuals = indicators - means[:, None, :]
        log_posteriors = log_priors - 0.5 * np.vecdot(residuals @ np.linalg.inv(covariances), residuals)
        posteriors = np.exp(log_posteriors - log_posteriors.max(axis=1, keepdims=True))
        return posteriors / posteriors.sum(axis=1, keepdims=True)

    def _update_moments(self, rows: Array, weights: Array) -> "Imputer":
        mean = weights @ rows / weights.sum()
        scaled = (rows - mean) * np.sqrt(weights / weights.sum())[:, None]
        covariance = scaled.T @ scaled
        # The shrinkage is that of one extra row per column, which keeps a wide table's matrix invertible.
        shrinkage = max(len(mean) / (len(mean) + weights.sum()), 1e-4)
        covariance = (1 - shrinkage) * covariance + np.diag(shrinkage * covariance.diagonal() + 1e-10)
        return replace(self, mean=mean.tolist(), covariance=covariance.tolist())

    def fit_moments(self, values: Array, weights: Array) -> "Imputer":
        """Estimate the moments by EM, with completions as the E step."""
        if not self._joint:
            return self
        encoded = self._encode(values)
        is_missing = np.isnan(encoded)
        is_incomplete = is_missing.any(axis=1)
        means = weights @ np.where(is_missing, 0, encoded) / np.maximum(weights @ ~is_missing, 1e-300)
        imputer = self._update_moments(np.where(is_missing, means, encoded), weights)
        completion_weights = np.repeat(weights[is_incomplete] / FIT_COMPLETION_COUNT, FIT_COMPLETION_COUNT)
        all_weights = np.append(weights[~is_incomplete], completion_weights)
        for _ in range(MAX_ITERATIONS if is_incomplete.any() else 0):
            completions = imputer.complete_rows(values[is_incomplete], FIT_COMPLETION_COUNT)
            rows = np.vstack([encoded[~is_incomplete], self._encode(completions.reshape(-1, values.shape[1]))])
            previous_covariance = imputer._moments[1]
            imputer = imputer._update_moments(rows, all_weights)
            sds = np.sqrt(previous_covariance.diagonal())
            if np.abs((imputer._moments[1] - previous_covariance) / sds / sds[:, None]).max() < TOLERANCE:
                break
        return imputer


def _fit_marginal(variable: Variable, values: Array, weights: Array, is_bounded: bool) -> Marginal | None:
    if isinstance(variable, CategoricalVariable):
        levels = list(map(float, range(len(variable.levels))))
        return None if variable.accepts_new_levels else Marginal(levels, None, variable.shares)
    bounds = [variable.minimum, variable.maximum]
    if is_constant(variable):
        return Marginal([variable.minimum], None, [1.0])
    if variable.is_binary:
        share = (variable.mean - variable.minimum) / (variable.maximum - variable.minimum)
        return Marginal(bounds, None, [1 - share, share])
    is_present = ~np.isnan(values)
    standardized = (values[is_present] - variable.mean) / variable.sd
    shares = weights[is_present] / max(weights[is_present].sum(), 1e-300)
    squares = standardized * standardized
    if abs(shares @ (squares * standardized)) > MAX_SKEWNESS or shares @ (squares * squares) > MAX_KURTOSIS:
        probabilities = np.array([_NORMAL.cdf(score) for score in SCORE_GRID])
        quantiles = compute_quantiles(values[is_present], weights[is_present], probabilities)
        knots, inverse = np.unique(quantiles, return_inverse=True)
        # A tied value takes the mean score of its share of the distribution.
        densities = np.exp(-(SCORE_GRID**2) / 2)
        if len(knots) > 1:
            scores = np.bincount(inverse, densities * SCORE_GRID) / np.bincount(inverse, densities)
            return Marginal(knots.tolist(), scores.tolist(), None)
    if not is_bounded:
        margin = MAX_EXTRAPOLATION_SDS * variable.sd
        lower_limit = 0.0 if variable.minimum >= 0 else -np.inf
        bounds = [max(variable.minimum - margin, lower_limit), variable.maximum + margin]
    return Marginal(bounds, [(bound - variable.mean) / variable.sd for bound in bounds], None)


def fit_imputer(
    variables: list[Variable], values: Array, counts: Array | None, bounded_names: Collection[str]
) -> Imputer:
    """Completions of the variables in `bounded_names` stay inside the observed range."""
    rows: Array | slice = slice(None)
    if len(values) > MAX_FIT_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(len(values), MAX_FIT_ROWS, replace=False))
    values = values[rows]
    weights = np.ones(len(values)) if counts is None else counts[rows]
    marginals = [
        _fit_marginal(variable, values[:, index], weights, variable.name in bounded_names)
        for index, variable in enumerate(variables)
    ]
    column_count = 0
    # The moments of no more rows than columns would let a reader recover the rows.
    max_column_count = min(MAX_JOINT_COLUMNS, weights.sum() // 3)
    for index, marginal in enumerate(marginals):
        if marginal and 0 < marginal.width < MAX_JOINT_LEVELS and column_count + marginal.width <= max_column_count:
            marginals[index] = replace(marginal, start=column_count)
            column_count += marginal.width
    return Imputer(marginals, [], []).fit_moments(values, weights)
