"""Directions along which the default prior of many sparse indicators is widened.

However weak the prior of each level, together they shrink the pattern of levels that goes with another input, and
that input then takes the rest of the confounder's effect. So the pattern gets a weight of its own, as one more input.
The columns span what they did.
"""

import numpy as np

from bayes_neuron.analysis.corrections import Candidate, select_candidates
from bayes_neuron.analysis.level_confounding import MIN_WITHIN_SHARE
from bayes_neuron.analysis.pilot import INITIAL_MODERATION, select_pilot_rows
from bayes_neuron.analysis.specification import compute_term_variance, create_factor_fitter
from bayes_neuron.common.arrays import Array
from bayes_neuron.design.training_set import TrainingSet
from bayes_neuron.model.priors import MIN_DEFAULT_ALPHA
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.model.weight_map import build_weight_map

# A term is sparse if its columns have at most this variance on average.
MAX_SPARSE_VARIANCE = 0.07
SPARSE_COUNT_RANGE = (15, 2000)


def _list_sparse_terms(spec: ModelSpec, training: TrainingSet) -> list[int]:
    fitter = create_factor_fitter(training, spec.scaling)
    return [
        index
        for index, term in enumerate(spec.linear_terms)
        if len(term.factors) == 1
        and not term.is_missing_indicator
        and compute_term_variance(term, fitter) <= MAX_SPARSE_VARIANCE * len(term.column_names)
        and spec.priors.keys().isdisjoint(spec.weight_names[spec.get_term_columns(index)])
    ]


def find_prior_directions(spec: ModelSpec, training: TrainingSet) -> Array | None:
    """Return directions (sampled weights of the linear terms, directions), each scaled by its prior sd."""
    sparse_terms = _list_sparse_terms(spec, training)
    sparse_count = sum(len(spec.linear_terms[index].column_names) for index in sparse_terms)
    observations = training.observations
    if not SPARSE_COUNT_RANGE[0] <= sparse_count <= min(SPARSE_COUNT_RANGE[1], len(observations.labels) / 2):
        return None
    weight_map = build_weight_map(spec)
    term_indices = weight_map.term_indices[weight_map.term_indices < len(spec.linear_terms)]
    data = weight_map.create_posterior(spec.build_model_data(select_pilot_rows(observations), INITIAL_MODERATION)).data
    case_count = data.frequencies.sum()
    rate = data.frequencies @ data.labels / case_count
    columns = data.design[:, : len(term_indices)]
    columns = (columns - data.frequencies @ columns / case_count) * np.sqrt(data.frequencies / case_count)[:, None]
    is_sparse = np.isin(term_indices, sparse_terms)
    indicators = columns[:, is_sparse]
    inputs = columns[:, ~is_sparse & (term_indices >= 0)]
    covariance = indicators.T @ indicators
    patterns = np.linalg.solve(covariance + 1e-9 * np.eye(len(covariance)), indicators.T @ inputs)
    variances = np.vecdot(inputs.T, inputs.T)
    explained = np.maximum(np.vecdot(patterns.T, patterns.T @ covariance), 1e-300)
    # The bias that shrinkage would leave, if the pattern had an sd of 1 on the log odds.
    information = case_count * rate * (1 - rate) * np.maximum(variances - explained, 1e-300)
    squared_biases = (spec.alpha * np.vecdot(patterns.T, patterns.T)) ** 2 / explained / information
    squared_biases[explained > (1 - MIN_WITHIN_SHARE) * variances] = 0
    candidates = [Candidate(False, squared_bias, 1) for squared_bias in squared_biases]
    selected = select_candidates(candidates, len(observations.labels), spec.column_starts[-1])
    if not selected:
        return None
    directions = np.zeros((len(term_indices), len(selected)))
    directions[is_sparse] = patterns[:, selected] / np.sqrt(explained[selected] * MIN_DEFAULT_ALPHA * len(selected))
    return directions
