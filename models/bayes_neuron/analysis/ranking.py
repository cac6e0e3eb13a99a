"""The ROC curve and the AUC, from comparisons of an event with another case by a model that has seen neither.

Leaving a case out moves its probability away from its own label, so of two similar cases the event would always
rank lower. Under leave-one-out, both cases of a pair are therefore left out, to first order. Under cross-validation,
only cases of one fold are compared.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayes_neuron.analysis.linear_predictor import compute_training_log_odds
from bayes_neuron.analysis.subsampling import sample_by_label
from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.common.probability import compute_sigmoid
from bayes_neuron.model.fitted import FittedModel
from bayes_neuron.model.training_data import TrainingData

if TYPE_CHECKING:
    from bayes_neuron.analysis.held_out import HeldOutPredictions

MAX_REFERENCE_COUNT = 1000
MAX_DRAW_COUNT = 1000
TIE_TOLERANCE = 1e-7


class Placements(NamedTuple):
    """For each case, the shares of the other class that rank above it and that tie with it."""

    labels: Array
    weights: Array
    above: Array
    tied: Array
    order: Array  # a rank of risk for grouping cases, free of the case's own label
    fitted_weight_count: int = 0  # of weights that the other cases of this ranking helped to fit

    @property
    def auc(self) -> float:
        is_event = (self.labels == 1) & ~np.isnan(self.above)
        if not is_event.any():
            return np.nan
        return 1 - float(np.average((self.above + self.tied / 2)[is_event], weights=self.weights[is_event]))

    @property
    def auc_standard_error(self) -> float:
        """DeLong's standard error, widened where each case also trained the model that ranks the others.

        With d fitted weights and an in-sample z-score s, the held-out z-score is about s − d/s, and that dependence
        multiplies the variance by 1 + d/s². The factor is 2 at chance, and tends to 1 with skill.
        """
        variance = 0.0
        for label in (0, 1):
            rows = (self.labels == label) & ~np.isnan(self.above)
            if self.weights[rows].sum() < 2:
                return np.nan
            placements = (self.above + self.tied / 2)[rows]
            deviations = placements - np.average(placements, weights=self.weights[rows])
            variance += np.average(deviations**2, weights=self.weights[rows]) / (self.weights[rows].sum() - 1)
        if self.fitted_weight_count and variance > 0:
            z_score = (self.auc - 0.5) / variance**0.5
            in_sample_score = (z_score + (z_score**2 + 4 * self.fitted_weight_count) ** 0.5) / 2
            variance *= 1 + self.fitted_weight_count / in_sample_score**2
        return float(variance**0.5)

    def compute_roc_curve(self) -> tuple[Array, Array]:
        """Return the false and true positive rates, as the distribution function of the events' placements."""
        rows = (self.labels == 1) & ~np.isnan(self.above)
        if not rows.any():
            return np.zeros(0), np.zeros(0)
        shares = self.weights[rows] / self.weights[rows].sum()
        starts = self.above[rows].round(12)
        stops = (self.above + self.tied)[rows].round(12)
        rates, indices = np.unique(np.concatenate([starts, stops, [0, 1]]), return_inverse=True)
        start_indices, stop_indices = indices[:-2].reshape(2, -1)
        is_step = start_indices == stop_indices
        slopes = shares / np.where(is_step, np.inf, stops - starts)
        slope_changes = np.bincount(start_indices, slopes, len(rates)) - np.bincount(stop_indices, slopes, len(rates))
        steps = np.bincount(start_indices, shares * is_step, len(rates))
        after = np.cumsum(steps + np.append(0, np.cumsum(slope_changes)[:-1] * np.diff(rates)))
        return np.repeat(rates, 2), np.column_stack([after - steps, after]).ravel().clip(0, 1)


def rank_by_score(labels: Array, weights: Array, scores: Array, folds: Array | None = None) -> Placements:
    above = np.full(len(labels), np.nan)
    tied = np.full(len(labels), np.nan)
    folds = np.zeros(len(labels), int) if folds is None else folds
    for fold in np.unique(folds):
        for label in (0, 1):
            rows = (folds == fold) & (labels == label)
            references = np.flatnonzero((folds == fold) & (labels != label))
            if len(references):
                references = references[np.argsort(scores[references])]
                cumulative = np.append(0, np.cumsum(weights[references])) / weights[references].sum()
                at_most = cumulative[np.searchsorted(scores[references], scores[rows], "right")]
                above[rows] = 1 - at_most
                tied[rows] = at_most - cumulative[np.searchsorted(scores[references], scores[rows], "left")]
    return Placements(labels, weights, above, tied, scores)


def _compute_log_odds(probabilities: Array) -> Array:
    clipped = np.clip(probabilities, 1e-15, 1 - 1e-15)
    return np.log(clipped / (1 - clipped))


def rank_held_out(model: FittedModel, training: TrainingData, held_out: "HeldOutPredictions") -> Placements:
    labels = held_out.observations.labels
    weights = held_out.observations.frequencies
    weight_count = int(model.spec.column_starts[-1]) - 1 + model.spec.level_count
    if held_out.folds is not None:
        placements = rank_by_score(labels, weights, held_out.probabilities, held_out.folds)
        return placements._replace(fitted_weight_count=weight_count)
    outcome_log_odds = _compute_log_odds(held_out.probabilities)
    data = training.build_model_data(model.spec, held_out.rows)
    stride = -(-len(model.draws.weights) // MAX_DRAW_COUNT)
    full_probabilities = np.empty(len(labels))
    # Inner products of these rows are proportional to the posterior covariances of the cases' log odds.
    deviations = np.empty((len(labels), len(model.draws.weights[::stride])), np.float32)
    for chunk in iter_chunk_slices(len(labels), len(model.draws.weights), 1_000_000):
        log_odds = compute_training_log_odds(data.select_rows(chunk), model.draws)
        deviations[chunk] = log_odds[:, ::stride] - log_odds[:, ::stride].mean(axis=1, keepdims=True)
        full_probabilities[chunk] = compute_sigmoid(log_odds, out=log_odds).mean(axis=1)
    full_log_odds = _compute_log_odds(full_probabilities)
    # Leaving a case out moves another's log odds by their regression on its own.
    influences = (full_log_odds - outcome_log_odds) / np.maximum(np.vecdot(deviations, deviations), 1e-30)
    distinct, inverse = np.unique(np.column_stack([full_log_odds.round(9), labels]), axis=0, return_inverse=True)
    representatives = np.zeros(len(distinct), int)
    representatives[inverse] = np.arange(len(labels))
    selected, reference_weights = sample_by_label(
        distinct[:, 1], np.bincount(inverse, weights), distinct[:, 0], MAX_REFERENCE_COUNT
    )
    references = representatives[selected]
    shares = reference_weights[:, None] * (labels[references, None] == [1, 0])  # column = the label that is compared
    shares /= shares.sum(axis=0)
    above = np.empty((len(distinct), 2))
    tied = np.empty((len(distinct), 2))
    for chunk in iter_chunk_slices(len(distinct), len(references), 500_000):
        rows = representatives[chunk]
        covariances = deviations[rows] @ deviations[references].T
        leads = (
            outcome_log_odds[rows, None]
            - outcome_log_odds[references]
            + covariances * (influences[rows, None] - influences[references])
        )
        is_tied = np.abs(full_log_odds[rows, None] - full_log_odds[references]) < TIE_TOLERANCE
        above[chunk] = ((leads < 0) & ~is_tied) @ shares
        tied[chunk] = is_tied @ shares
    class_weights = np.array([weights @ labels, weights @ (1 - labels)])
    order = -(above + tied / 2) @ class_weights
    columns = labels.astype(int)
    return Placements(labels, weights, above[inverse, columns], tied[inverse, columns], order[inverse], weight_count)
