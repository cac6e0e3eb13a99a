"""Training rows predicted by a model that has not seen them."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np

from bayes_neuron.analysis.averaging import compute_ranking_scores
from bayes_neuron.analysis.estimation import (
    build_posterior,
    count_affordable_refits,
    get_refit_options,
    refit,
)
from bayes_neuron.analysis.linear_predictor import compute_linear_predictor, compute_training_log_odds
from bayes_neuron.analysis.pilot import estimate_moderation
from bayes_neuron.analysis.specification import replace_terms
from bayes_neuron.analysis.subsampling import sample_by_label
from bayes_neuron.analysis.term_selection import select_terms
from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.common.messages import Message, create_warning
from bayes_neuron.common.probability import compute_sigmoid
from bayes_neuron.design.observations import Observations
from bayes_neuron.logistic.reductions import RowSpace
from bayes_neuron.model.fitted import Draws, FittedModel
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.model.training_data import TrainingData

MAX_ROW_COUNT = 20_000
MIN_IMPORTANCE_DRAW_COUNT = 100
# The posterior is log-concave given the sds, so log odds with a smaller sd give importance ratios a light tail.
MAX_UNCHECKED_SD = 0.6
# With a larger sd, the draws can miss the region where the row is mispredicted, and Pareto k cannot see that.
MAX_RELIABLE_SD = 4.0
MIN_MARGIN_IN_SDS = 3.0
FOLD_COUNT = 5
MAX_FOLD_COUNT = 10
MAX_REFIT_COUNT = 60


@dataclass(frozen=True)
class HeldOutPredictions:
    observations: Observations  # `counts` includes any sampling weight
    probabilities: Array
    method: str
    messages: list[Message]
    rows: Array  # indices into the training observations
    folds: Array | None = None  # None for leave-one-out

    @property
    def losses(self) -> Array:
        outcome_probabilities = np.where(self.observations.labels == 1, self.probabilities, 1 - self.probabilities)
        return -np.log(np.maximum(outcome_probabilities, 1e-16))


def _select_scored_rows(
    model: FittedModel, observations: Observations, max_count: int
) -> tuple[Array, Observations, list[Message]]:
    if len(observations.labels) <= max_count:
        return np.arange(len(observations.labels)), observations, []
    scores = compute_ranking_scores(model.spec, model.draws, observations.values)
    rows, counts = sample_by_label(observations.labels, observations.frequencies, scores, max_count)
    text = (
        f"The scores come from {len(rows):,} of the {len(scores):,} rows, sampled evenly along each outcome's risk "
        "and weighted to stand for all."
    )
    return rows, observations.select_rows(rows)._replace(counts=counts), [Message("scores_subsampled", text)]


def _describe_refits(is_approximate: bool, failure_count: int) -> list[Message]:
    if is_approximate:
        return [Message("approximate_refits", "To save time, the refits use the Laplace approximation.")]
    if failure_count:
        return [
            create_warning(
                "refit_not_converged", f"{failure_count} of the refits did not converge, so the scores are rough."
            )
        ]
    return []


def _compute_importance_estimates(log_odds: Array, labels: Array) -> tuple[Array, Array]:
    """Return each row's leave-one-out probability of its own label, and whether it is reliable."""
    from arviz_stats.base import array_stats

    draw_count = log_odds.shape[1]
    log_odds *= 1 - 2 * labels[:, None]  # now the log odds against the row's own label
    means = log_odds.mean(axis=1)
    sds = np.sqrt(np.maximum(np.vecdot(log_odds, log_odds) / draw_count - means**2, 0))
    ratios = 1 + np.exp(np.minimum(log_odds, 300))  # 1 / P(own label | draw)
    probabilities = 1 / ratios.mean(axis=1)
    if draw_count < MIN_IMPORTANCE_DRAW_COUNT:
        return probabilities, np.zeros(len(labels), bool)
    is_reliable = (sds < MAX_RELIABLE_SD) | (-means > MIN_MARGIN_IN_SDS * sds)
    checked = np.flatnonzero(sds > MAX_UNCHECKED_SD)
    if len(checked):
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # a tail that cannot be fitted has k = NaN, which counts as unreliable
            # psislw takes the log likelihood, and negates it to get the log ratios.
            log_weights, pareto_k = array_stats.psislw(-np.logaddexp(0, log_odds[checked]))
        smoothed = (np.exp(log_weights) / ratios[checked]).sum(axis=1)
        probabilities[checked] = np.where(np.isfinite(smoothed), smoothed, probabilities[checked])
        is_reliable[checked] &= pareto_k <= get_pareto_limit(draw_count)
    return probabilities, is_reliable


def get_pareto_limit(draw_count: int) -> float:
    return min(1 - 1 / math.log10(draw_count), 0.7)


def _assign_folds(labels: Array, fold_count: int, seed: int) -> Array:
    """Return a random fold for each row, with each label spread evenly."""
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    folds = np.empty(len(labels), int)
    folds[order] = np.arange(len(labels)) % fold_count
    return folds


def _refit_without_cases(model: FittedModel, training: TrainingData, rows: Array) -> tuple[Array, list[Message]]:
    """Return the probability of the event in each row, from a refit without one case of that row."""
    posterior = RowSpace.from_posterior(build_posterior(model.spec, training)[0]).posterior
    data = posterior.data
    options = get_refit_options(model, training.cores)
    affordable_count = count_affordable_refits(model, len(data.labels))
    refit_count = min(len(rows), max(MAX_FOLD_COUNT, min(affordable_count, MAX_REFIT_COUNT)))
    is_approximate = 2 * affordable_count < refit_count
    folds = _assign_folds(data.labels[rows], refit_count, options.seed)
    probabilities = np.empty(len(rows))
    failure_count = 0
    for fold in range(refit_count):
        held_out = rows[folds == fold]
        counts = data.frequencies.copy()
        counts[held_out] -= 1
        remaining = data._replace(counts=None if data.counts is None else counts).select_rows(counts > 0)

        def compute_log_odds(draws: Draws, held_out: Array = held_out) -> Array:
            return compute_training_log_odds(data.select_rows(held_out), draws).T

        log_odds, is_converged = refit(
            posterior._replace(data=remaining), None, options, compute_log_odds, is_approximate
        )
        probabilities[folds == fold] = compute_sigmoid(log_odds).mean(axis=0)
        failure_count += not is_converged
    method = "each was" if refit_count == len(rows) else f"they were, in {refit_count} groups,"
    text = (
        f"For {len(rows):,} rows importance sampling was unreliable (a high Pareto k), so {method} left out of a refit."
    )
    return probabilities, [Message("loo_refits", text), *_describe_refits(is_approximate, failure_count)]


def predict_leave_one_out(
    model: FittedModel, training: TrainingData, max_count: int = MAX_ROW_COUNT
) -> HeldOutPredictions:
    """Leave out one case at a time, by Pareto-smoothed importance sampling, and by a refit where that fails."""
    rows, observations, messages = _select_scored_rows(model, training.observations, max_count)
    draws = model.draws
    outcome_probabilities = np.empty(len(rows))
    is_reliable = np.empty(len(rows), bool)
    for block in iter_chunk_slices(len(rows), draws.weights.shape[1], 8_000_000):
        data = training.build_model_data(model.spec, rows[block])
        chunk_elements = len(draws.weights) if draws.weights.shape[1] < 100 else len(draws.weights) // 8
        for chunk in iter_chunk_slices(len(data.labels), chunk_elements):
            log_odds = compute_training_log_odds(data.select_rows(chunk), draws)
            estimates = _compute_importance_estimates(log_odds, data.labels[chunk])
            outcome_probabilities[block][chunk], is_reliable[block][chunk] = estimates
    probabilities = np.where(observations.labels == 1, outcome_probabilities, 1 - outcome_probabilities)
    if not is_reliable.all():
        probabilities[~is_reliable], refit_messages = _refit_without_cases(model, training, rows[~is_reliable])
        messages += refit_messages
    method = "leave-one-out, for new rows of known groups" if model.spec.group_terms else "leave-one-out"
    return HeldOutPredictions(observations, probabilities, method, messages, rows)


def assign_clusters(labels: Array) -> Array:
    """Return each row's cluster, numbered from 0. A row without a label is a cluster of its own."""
    return np.unique(labels, return_inverse=True, equal_nan=False)[1]


def _split_counts(observations: Observations, folds: Array, fold_count: int) -> Array:
    """Return each observation's cases in each fold (observations, folds), starting at its own fold."""
    counts = observations.frequencies[:, None]
    return counts // fold_count + ((np.arange(fold_count) - folds[:, None]) % fold_count < counts % fold_count)


def predict_by_folds(
    model: FittedModel,
    training: TrainingData,
    group_name: str | None,
    selects_terms: bool = True,
    max_count: int = MAX_ROW_COUNT,
) -> HeldOutPredictions:
    """Cross-validate, leaving out whole levels of `group_name` if it is given, and selecting flexible terms anew."""
    observations = training.observations
    options = get_refit_options(model, training.cores)
    affordable_count = count_affordable_refits(model, len(observations.labels))
    is_approximate = training.base_spec is not None or 2 * affordable_count < FOLD_COUNT
    fold_count = MAX_FOLD_COUNT if affordable_count >= 2 * MAX_FOLD_COUNT and not is_approximate else FOLD_COUNT
    if group_name is None:
        fold_counts = _split_counts(
            observations, _assign_folds(observations.labels, fold_count, options.seed), fold_count
        )
    else:
        group_index = model.spec.variable_indices[group_name]
        levels = assign_clusters(observations.values[:, group_index])
        rates = np.bincount(levels, observations.frequencies * observations.labels) / np.bincount(
            levels, observations.frequencies
        )
        folds = _assign_folds(rates, fold_count, options.seed)[levels]
        fold_counts = observations.frequencies[:, None] * (folds[:, None] == np.arange(fold_count))
    parts: list[tuple[Array, Array, Array, Array]] = []
    failure_count = 0
    for fold, counts in enumerate(fold_counts.T):
        # On a long table, the first folds already hold enough rows to score.
        if not counts.any() or (len(counts) > max_count and sum(len(part[0]) for part in parts) >= max_count):
            continue
        remaining_counts = observations.frequencies - counts
        remaining = observations._replace(counts=None if observations.counts is None else remaining_counts)
        fold_training = training.replace_observations(remaining.select_rows(remaining_counts > 0))
        spec = model.spec
        if training.base_spec is not None:
            spec = training.base_spec
            if selects_terms:
                fold_set = fold_training.training_set
                spec = replace_terms(spec, training.training_set, select_terms(spec, fold_set)[0])
            fold_training = replace(fold_training, moderation=estimate_moderation(spec, fold_training.observations))
        rows = np.flatnonzero(counts)
        selected, scored, _ = _select_scored_rows(
            model, observations._replace(counts=counts).select_rows(rows), max_count
        )

        # A level with no remaining row is drawn from the group distribution, as a new level is.
        def compute_log_odds(draws: Draws, spec: ModelSpec = spec, values: Array = scored.values) -> Array:
            return compute_linear_predictor(spec, draws, values).T

        log_odds, is_converged = refit(*build_posterior(spec, fold_training), options, compute_log_odds, is_approximate)
        failure_count += not is_converged
        parts.append(
            (rows[selected], scored.frequencies, compute_sigmoid(log_odds).mean(axis=0), np.full(len(selected), fold))
        )
    rows, counts, probabilities, folds = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rows, kind="stable")
    method = f"{fold_count}-fold cross-validation"
    if group_name is not None:
        method += f", for new groups of {group_name}"
    messages = _describe_refits(is_approximate, failure_count)
    if training.base_spec is not None:
        messages.insert(0, Message("selection_repeated", "Each fold selected its own curves and pairs."))
    if len(parts) < fold_counts.any(axis=0).sum():
        messages.append(
            Message("scores_subsampled", f"The table is long, so only {len(parts)} of the folds were scored.")
        )
    scored = observations.select_rows(rows[order])._replace(counts=counts[order])
    return HeldOutPredictions(scored, probabilities[order], method, messages, rows[order], folds[order])


def predict_held_out(model: FittedModel, training: TrainingData, group_name: str | None = None) -> HeldOutPredictions:
    if group_name is None and training.base_spec is None:
        return predict_leave_one_out(model, training)
    return predict_by_folds(model, training, group_name)
