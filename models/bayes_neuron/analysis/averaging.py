"""The mean probability over a table's rows, with one input set to a value in all of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayes_neuron.analysis.linear_predictor import (
    Counterfactual,
    compute_complete_log_odds,
    compute_linear_predictor,
    remove_level_effects,
)
from bayes_neuron.analysis.subsampling import sample_by_label
from bayes_neuron.common.arrays import Array, find_unique_rows, iter_chunk_slices
from bayes_neuron.common.probability import compute_sigmoid
from bayes_neuron.design.expressions import Inputs
from bayes_neuron.design.imputation import COMPLETION_COUNTS
from bayes_neuron.design.variables import is_grouping_only
from bayes_neuron.model.fitted import Draws
from bayes_neuron.model.spec import ModelSpec

QUADRATURE_NODE_COUNT = 16
# Completions and quadrature make a row costlier, so fewer rows are taken, but at least this share of the usual number.
MIN_ROW_SHARE = 0.1
MAX_CHUNK_ELEMENTS = 2_000_000


def compute_ranking_scores(spec: ModelSpec, draws: Draws, values: Array) -> Array:
    """Return approximate log odds for ordering rows: at the posterior mean, with typical values where missing."""
    filled = np.where(np.isnan(values), spec.typical_values, values) if np.isnan(values).any() else values
    return np.nan_to_num(compute_linear_predictor(spec, draws.compute_mean(), filled)[:, 0])


def subsample_rows(spec: ModelSpec, draws: Draws, values: Array, weights: Array, max_count: int) -> tuple[Array, Array]:
    """Merge equal rows. Beyond `max_count`, sample along the log odds and keep the rows of highest risk."""
    if len(values) <= 100 * max_count or len(find_unique_rows(values[:2000])[0]) < 1000:
        first_indices, inverse = find_unique_rows(values)
        values = values[first_indices]
        weights = np.bincount(inverse, weights)
    if len(values) <= max_count:
        return values, weights
    scores = compute_ranking_scores(spec, draws, values)
    # The few rows of high risk carry the effect on a rare outcome, so they are a stratum of their own.
    variances = compute_sigmoid(scores) * compute_sigmoid(-scores)
    is_influential = variances > 4 * np.average(variances, weights=weights)
    # A row's gaps move its log odds too, so incomplete rows are sampled apart from complete ones.
    order = scores + (np.ptp(scores) + 1) * np.isnan(values).any(axis=1)
    indices, weights = sample_by_label(is_influential, weights, order, max_count)
    return values[indices], weights


class CompletedRows(NamedTuple):
    inputs: Inputs
    weights: Array
    log_odds: Array  # (rows, draws), in which an unknown level has no effect


class Population:
    """Weighted rows whose gaps are imputed from their observed values, before any input is changed.

    An unknown level is integrated over its group's distribution. So is every level of the terms `new_term_indices`.
    """

    def __init__(
        self, spec: ModelSpec, draws: Draws, rows: Array, weights: Array, max_count: int, new_term_indices: list[int]
    ) -> None:
        self._spec = spec
        self._group_variances = draws.group_sds**2
        self._draws = remove_level_effects(draws, new_term_indices)
        self._new_term_indices = new_term_indices
        is_grouping = np.array(list(map(is_grouping_only, spec.variables)), bool)
        has_unknown_level = ~(rows[:, is_grouping] >= 0).all(axis=1) | bool(new_term_indices)
        costs = np.where(np.isnan(rows[:, ~is_grouping]).any(axis=1), COMPLETION_COUNTS[-1], 1)
        costs *= np.where(has_unknown_level, QUADRATURE_NODE_COUNT, 1)
        row_count = int(max_count * max(MIN_ROW_SHARE, 1 / costs.mean()))
        self._rows, self._weights = subsample_rows(spec, self._draws, rows, weights, row_count)
        self._is_imputed = np.isnan(self._rows[:, ~is_grouping]).any(axis=1)
        affordable_counts = (count for count in COMPLETION_COUNTS if count * self._is_imputed.sum() <= max_count / 4)
        self._completion_count = next(affordable_counts, COMPLETION_COUNTS[-1])
        self._chunks: list[CompletedRows] | None = None
        if len(self._rows) * len(draws.weights) <= MAX_CHUNK_ELEMENTS:
            self._chunks = list(self._iter_chunks())

    def _iter_chunks(self) -> Iterator[CompletedRows]:
        spec = self._spec
        for is_imputed, count in ((False, 1), (True, self._completion_count)):
            indices = np.flatnonzero(self._is_imputed == is_imputed)
            for chunk in iter_chunk_slices(len(indices), count * max(self._draws.weights.shape), MAX_CHUNK_ELEMENTS):
                rows = self._rows[indices[chunk]]
                inputs = spec.create_inputs(rows)._replace(was_missing=np.isnan(rows))
                if is_imputed:
                    inputs = spec.complete_inputs(rows, count)
                # A group's label is never imputed: without one, the level is unknown.
                inputs = inputs._replace(values=np.nan_to_num(inputs.values, nan=-1))
                columns = spec.build_completed_columns(inputs, count)
                weights = np.repeat(self._weights[indices[chunk]] / count, count)
                yield CompletedRows(inputs, weights, compute_complete_log_odds(spec, self._draws, inputs, columns))

    def _compute_level_variances(self, inputs: Inputs, name: str, value: float) -> Array:
        """Return each row's squared multiplier (rows, group terms) where its level is integrated out, and else 0."""
        values = inputs.values.copy()
        values[:, inputs.indices[name]] = value
        inputs = inputs._replace(values=values)
        squares = np.empty((len(values), len(self._spec.group_terms)))
        for index, term in enumerate(self._spec.group_terms):
            is_integrated = (term.find_levels(inputs) < 0) | (index in self._new_term_indices)
            squares[:, index] = is_integrated * term.build_columns(inputs)[:, 0] ** 2
        return squares

    def compute_average_probabilities(self, name: str, values: Array) -> Array:
        """Return the weighted mean probability (values, draws) with the variable set to each value in every row."""
        nodes, node_weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODE_COUNT)
        totals = np.zeros((len(values), len(self._draws.weights)))
        for inputs, weights, log_odds in self._chunks or self._iter_chunks():
            counterfactual = Counterfactual(self._spec, self._draws, inputs, log_odds, [name])
            for total, value in zip(totals, values, strict=True):
                changed = counterfactual.compute_log_odds({name: value})
                is_integrated = np.zeros(len(weights), bool)
                if self._spec.group_terms:
                    squares = self._compute_level_variances(inputs, name, value)
                    is_integrated = squares.any(axis=1)
                    sds = np.sqrt(squares[is_integrated] @ self._group_variances.T)
                    centers = changed[is_integrated]
                    for node, share in zip(nodes, node_weights / node_weights.sum(), strict=True):
                        total += share * weights[is_integrated] @ compute_sigmoid(centers + node * sds)
                total += (weights * ~is_integrated) @ compute_sigmoid(changed, out=changed)
        return totals / self._weights.sum()
