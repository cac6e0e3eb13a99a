"""A quadratic surrogate of the loss, ½wᵀHw − bᵀw, and the Gaussian posterior that it implies for given sds."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.common.probability import compute_sigmoid
from bayes_neuron.design.model_data import ModelData

# A group term with at most this many levels is preconditioned densely, together with the design columns.
MAX_DENSE_LEVEL_COUNT = 40
# Eliminating a group term updates the other terms' cross-curvatures only if that takes at most this many products.
MAX_FILL_IN_WORK = 1_000_000
CG_TOLERANCE = 1e-9
MAX_CG_ITERATIONS = 500


class QuadraticSurrogate(NamedTuple):
    """H is stored in three parts, over the dense weights and the levels of large group terms."""

    dense_curvature: Array  # (dense, dense)
    cross_curvature: Array  # (levels, dense)
    level_curvature: sparse.csr_array  # (levels, levels)
    information: Array  # b
    term_starts: Array


class SurrogateBuilder:
    """Builds surrogates for data whose group terms are in ascending order of level count."""

    def __init__(self, data: ModelData) -> None:
        self.data = data
        row_count, column_count = data.design.shape
        starts = data.group_starts
        dense_group_count = sum(group.level_count <= MAX_DENSE_LEVEL_COUNT for group in data.groups)
        self.dense_size = int(starts[dense_group_count])
        self.term_starts = starts[dense_group_count:] - self.dense_size
        levels = np.array([group.levels for group in data.groups], int).reshape(-1, row_count).T
        multipliers = np.array([group.multipliers for group in data.groups]).T
        self._indicators = sparse.csr_array(
            (
                multipliers.ravel(),
                (levels + starts[:-1] - column_count).ravel(),
                np.arange(row_count + 1) * levels.shape[1],
            ),
            shape=(row_count, starts[-1] - column_count),
        )
        self._transposed_indicators = self._indicators.T.tocsr()

    def build(self, weight_draws: Array) -> QuadraticSurrogate:
        """Match the loss's gradient and curvature, averaged over `weight_draws` (draws, weights)."""
        data = self.data
        row_count, column_count = data.design.shape
        row_curvatures = np.empty(row_count)
        working_responses = np.empty(row_count)
        curvature = np.zeros((column_count, column_count))
        for rows in iter_chunk_slices(row_count, max(len(weight_draws), min(column_count, 100))):
            chunk = data.select_rows(rows)
            log_odds = chunk.compute_log_odds(weight_draws)
            mean_log_odds = log_odds.mean(axis=1) - (0 if chunk.offset is None else chunk.offset)
            probabilities = compute_sigmoid(log_odds, out=log_odds)
            mean_probabilities = probabilities.mean(axis=1)
            variances = mean_probabilities - np.vecdot(probabilities, probabilities) / len(weight_draws)
            row_curvatures[rows] = chunk.frequencies * np.maximum(variances, 0)
            residuals = chunk.frequencies * (chunk.labels - mean_probabilities)
            working_responses[rows] = row_curvatures[rows] * mean_log_odds + residuals
            scaled_design = chunk.design * np.sqrt(row_curvatures[rows, None])
            curvature += scaled_design.T @ scaled_design
        information = working_responses @ data.design
        if not data.groups:
            no_levels = sparse.csr_array((0, 0))
            return QuadraticSurrogate(curvature, curvature[:0], no_levels, information, self.term_starts)

        weighted = self._transposed_indicators.copy()
        weighted.data *= row_curvatures[weighted.indices]
        cross_curvature = weighted @ data.design
        level_curvature = weighted @ self._indicators
        information = np.append(information, self._transposed_indicators @ working_responses)
        split = self.dense_size - column_count
        if split:
            dense_columns = np.hstack([cross_curvature, level_curvature[:, :split].toarray()])
            curvature = np.vstack([np.hstack([curvature, cross_curvature[:split].T]), dense_columns[:split]])
            cross_curvature = dense_columns[split:]
            level_curvature = level_curvature[split:, split:]
        return QuadraticSurrogate(curvature, cross_curvature, level_curvature, information, self.term_starts)


class GaussianPosterior(NamedTuple):
    mean: Array  # (weights,)
    dense_precision: Array  # with the levels integrated out
    level_regression: Array  # (levels, dense): minus the slope of the levels' conditional mean
    level_precisions: Array  # each level's precision given earlier terms, with later terms integrated out
    level_coupling: sparse.csr_array  # the matching cross-precisions with the levels of earlier terms


def _solve_levels(precision: sparse.csr_array, right_sides: Array) -> Array:
    """Solve for all right sides in one conjugate-gradient run, which needs no fill-in for crossed terms."""
    norms = np.maximum(np.linalg.norm(right_sides, axis=0), 1e-300)
    shape = right_sides.shape
    operator_shape = (right_sides.size, right_sides.size)
    diagonal = np.repeat(precision.diagonal(), shape[1])
    operator = LinearOperator(operator_shape, lambda vector: (precision @ vector.reshape(shape)).ravel(), dtype=float)
    jacobi = LinearOperator(operator_shape, lambda vector: vector / diagonal, dtype=float)
    solution = cg(operator, (right_sides / norms).ravel(), M=jacobi, rtol=CG_TOLERANCE, maxiter=MAX_CG_ITERATIONS)[0]
    return solution.reshape(shape) * norms


def _eliminate_terms(precision: sparse.csr_array, term_starts: Array) -> tuple[Array, sparse.csr_array]:
    """Eliminate the group terms from the last to the first, dropping the fill-in within each term."""
    diagonals = []
    couplings = []
    for start, stop in zip(term_starts[-2::-1], term_starts[:0:-1], strict=True):
        diagonal = precision.diagonal()[start:stop]
        coupling = precision[start:stop, :start]
        diagonals.append(diagonal)
        couplings.append(
            sparse.csr_array((coupling.data, coupling.indices, coupling.indptr), (stop - start, term_starts[-1]))
        )
        if start == 0:
            break
        scaled = sparse.diags_array(1 / diagonal) @ coupling
        if start > term_starts[1] and (np.diff(coupling.indptr).astype(float) ** 2).sum() <= MAX_FILL_IN_WORK:
            update = coupling.T @ scaled
        else:
            update = sparse.diags_array((coupling * scaled).sum(axis=0))
        precision = sparse.csr_array(precision[:start, :start] - update)
    return np.concatenate(diagonals[::-1]), sparse.vstack(couplings[::-1], format="csr")


def solve_surrogate(surrogate: QuadraticSurrogate, prior_precisions: Array) -> GaussianPosterior:
    level_count, dense_size = surrogate.cross_curvature.shape
    right_sides = np.column_stack([surrogate.cross_curvature, surrogate.information[dense_size:]])
    if len(surrogate.term_starts) > 2:
        precision = surrogate.level_curvature + sparse.diags_array(prior_precisions[dense_size:], format="csr")
        solution = _solve_levels(precision, right_sides)
        level_precisions, coupling = _eliminate_terms(precision, surrogate.term_starts)
        level_precisions = np.maximum(level_precisions, prior_precisions[dense_size:])
    else:
        level_precisions = surrogate.level_curvature.diagonal() + prior_precisions[dense_size:]
        solution = right_sides / level_precisions[:, None]
        coupling = sparse.csr_array((level_count, level_count))
    regression = solution[:, :-1]
    reduction = surrogate.cross_curvature.T @ solution
    dense_precision = surrogate.dense_curvature - (reduction[:, :-1] + reduction[:, :-1].T) / 2
    # The relative ridge keeps duplicated columns solvable where the prior is lost in rounding.
    dense_precision += np.diag(prior_precisions[:dense_size] + 1e-12 * surrogate.dense_curvature.diagonal())
    dense_mean = np.linalg.solve(dense_precision, surrogate.information[:dense_size] - reduction[:, -1])
    mean = np.append(dense_mean, solution[:, -1] - regression @ dense_mean)
    return GaussianPosterior(mean, dense_precision, regression, level_precisions, coupling)
