"""Predictions for long tables from the first three moments of the draws.

A row's log odds have a mean, a variance and a skewness that follow from the weights' moments at a cost that does not
grow with the draws. The Cornish-Fisher expansion z + skewness (z² − 1)/6 turns normal scores into its quantiles.
"""

from statistics import NormalDist

import numpy as np

from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.common.probability import compute_sigmoid, compute_tail_probabilities
from bayes_neuron.model.fitted import Draws
from bayes_neuron.model.spec import ModelSpec

# The third moment costs columns³ per row; beyond this many columns the draws are cheaper.
MAX_COLUMN_COUNT = 100
MIN_DRAW_COUNT = 1000
MAX_LEVEL = 0.99
# Rows beyond these use the draws.
MAX_SKEWNESS = 0.35
MAX_SD = 1.5
QUADRATURE_NODE_COUNT = 7


class MomentApproximation:
    @staticmethod
    def is_applicable(spec: ModelSpec, draws: Draws, level: float | None) -> bool:
        draw_count, column_count = draws.weights.shape
        is_small = column_count <= MAX_COLUMN_COUNT and draw_count >= MIN_DRAW_COUNT
        return is_small and not spec.group_terms and (level or 0) <= MAX_LEVEL

    def __init__(self, spec: ModelSpec, draws: Draws, level: float) -> None:
        self._spec = spec
        self._draw_count = len(draws.weights)
        self._tail = compute_tail_probabilities(level)[0]
        self._mean = draws.weights.mean(axis=0)
        scores, self._root = np.linalg.qr((draws.weights - self._mean) / self._draw_count**0.5)
        scores = (scores * self._draw_count**0.5).astype(np.float32)
        self._third_moments = np.hstack([(scores.T * column) @ scores for column in scores.T]) / self._draw_count

    def predict(self, values: Array) -> tuple[Array, Array]:
        """Return the probability and its bounds (3, rows), and the rows for which they are reliable."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODE_COUNT)
        tail_score = NormalDist().inv_cdf(self._tail)
        scores = np.append(nodes, [tail_score, -tail_score])[:, None]
        result = np.empty((3, len(values)))
        is_reliable = np.empty(len(values), bool)
        size = len(self._mean)
        for rows in iter_chunk_slices(len(values), size * size, 1_000_000):
            inputs = self._spec.create_inputs(values[rows])
            columns = self._spec.build_columns(inputs)
            loadings = columns @ self._root.T
            sds = np.sqrt(np.vecdot(loadings, loadings))
            directions = (loadings / sds[:, None]).astype(np.float32)
            matrices = (directions @ self._third_moments).reshape(-1, size, size)
            skewness = np.vecdot((matrices @ directions[:, :, None])[:, :, 0], directions)
            means = columns @ self._mean + self._spec.compute_offset(inputs)
            probabilities = compute_sigmoid(means + sds * (scores + skewness * (scores**2 - 1) / 6))
            result[0, rows] = weights @ probabilities[:-2] / weights.sum()
            result[1:, rows] = probabilities[-2:]
            is_complete = ~np.isnan(inputs.values).any(axis=1)
            is_reliable[rows] = is_complete & (np.abs(skewness) < MAX_SKEWNESS) & (sds < MAX_SD)
        return result, is_reliable

    def is_within_monte_carlo_error(self, approximate: Array, exact: Array) -> bool:
        """Compare the bounds on the log-odds scale with the standard error of a quantile of independent draws."""
        with np.errstate(all="ignore"):
            approximate_bounds, exact_bounds = (np.log(p[1:] / (1 - p[1:])) for p in (approximate, exact))
            tail_score = NormalDist().inv_cdf(self._tail)
            sds = (exact_bounds[0] - exact_bounds[1]) / (2 * tail_score)
            errors = ((approximate_bounds - exact_bounds) / sds).ravel()
        errors = errors[np.isfinite(errors)]
        standard_error = np.sqrt(self._tail * (1 - self._tail) / self._draw_count) / NormalDist().pdf(tail_score)
        return len(errors) > 0 and bool(np.sqrt(np.mean(errors**2)) < standard_error)
