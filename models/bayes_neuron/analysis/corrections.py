"""The corrections that keep a wrong imputation from biasing the weights.

In the rows that lack a variable, each weight may differ by an amount whose prior sd is proportional to that
variable's effect, since the effect bounds the error of imputing it. Keeping only the corrections that test as
significant would make the intervals too narrow, so one is left out only if it cannot matter.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayes_neuron.analysis.contributions import compute_importance
from bayes_neuron.analysis.pilot import PilotFit
from bayes_neuron.analysis.specification import compute_term_variance, create_factor_fitter, replace_terms
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.limits import MAX_CELLS, MAX_DIMENSIONS
from bayes_neuron.design.factor_fitting import Scaling
from bayes_neuron.design.term_specs import TermSpec
from bayes_neuron.design.terms.correction import CorrectionTerm
from bayes_neuron.design.training_set import TrainingSet
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.model.weight_map import build_weight_map

# A correction's prior sd, for one sd of its column, is this share of the sd of the missing variable's effect.
PRIOR_SD_SHARE = 0.5
# A rare level gets the prior of one with this variance.
MIN_TERM_VARIANCE = 0.1
# A correction matters if the prior expects this much squared bias without it, in units of the weight's variance.
MIN_SQUARED_BIAS = 0.05
# Where not all that matter can be kept, those with a score statistic beyond this many sds come first.
MIN_PRIORITY_SCORE = 3.0
MAX_GAP_COUNT = 50
MAX_COLUMN_COUNT = 100
# On a long table the corrections have at most this many cells, or as many columns as the model.
MAX_CELL_COUNT = 500_000


class Candidate(NamedTuple):
    is_significant: bool
    squared_bias: float  # of one weight
    column_count: int


def select_candidates(candidates: list[Candidate], row_count: int, model_column_count: int) -> list[int]:
    """Return the indices of the candidates that matter and fit the budget of columns, in ascending order."""
    budget = min(MAX_COLUMN_COUNT, max(model_column_count, MAX_CELL_COUNT // row_count))
    budget = min(budget, (MAX_CELLS // row_count - model_column_count) // 2)
    if row_count > MAX_DIMENSIONS:
        budget = min(budget, MAX_DIMENSIONS - model_column_count)
    indices = []
    for index in sorted(range(len(candidates)), key=candidates.__getitem__, reverse=True):
        if candidates[index].squared_bias >= MIN_SQUARED_BIAS and candidates[index].column_count <= budget:
            indices.append(index)
            budget -= candidates[index].column_count
    return sorted(indices)


def _compute_information(columns: Array, variances: Array) -> Array:
    """Return each column's information about its weight, in a model with an intercept."""
    return np.maximum(variances @ columns**2 - (variances @ columns) ** 2 / max(variances.sum(), 1e-300), 1e-300)


def add_corrections(pilot: PilotFit, training: TrainingSet, specs: list[TermSpec]) -> ModelSpec:
    """Return the pilot's model, whose terms are `specs`, with its corrections."""
    spec = pilot.spec
    rng = np.random.default_rng(0)
    is_missing = np.isnan(pilot.observations.values)
    indices = np.flatnonzero(is_missing.any(axis=0))
    effect_sds = np.array([compute_importance(spec, pilot.draws, spec.variables[index], rng) for index in indices])
    leading = np.sort(np.argsort(-effect_sds * is_missing[:, indices].mean(axis=0), kind="stable")[:MAX_GAP_COUNT])
    robust = replace(spec, scaling=Scaling.ROBUST, priors={}, learns_alpha=False)
    if spec.scaling is not Scaling.ROBUST:
        robust = replace_terms(robust, training, specs)
    fitter = create_factor_fitter(training, Scaling.ROBUST)
    terms = [term for term in robust.linear_terms if not term.is_missing_indicator]
    if not terms:
        return spec
    weight_map = build_weight_map(robust)
    is_corrected = (weight_map.term_indices >= 0) & (weight_map.term_indices < len(terms))
    owners = weight_map.term_indices[is_corrected]
    columns = weight_map.create_posterior(pilot.data).data.design[:, is_corrected]
    column_counts = np.bincount(owners)
    term_sds = np.sqrt([max(compute_term_variance(term, fitter), MIN_TERM_VARIANCE) for term in terms])
    # A sample's weights stand for all rows, but its residuals hold only its own evidence.
    sampled_share = len(is_missing) / len(training.observations.labels)
    candidates: list[Candidate] = []
    for index, effect_sd in zip(indices[leading], effect_sds[leading], strict=True):
        rows = is_missing[:, index]
        incomplete = _compute_information(columns[rows], pilot.variances[rows])
        shares = incomplete / (incomplete + _compute_information(columns[~rows], pilot.variances[~rows]))
        squared_scores = (pilot.residuals[rows] @ columns[rows]) ** 2 / np.maximum(incomplete * (1 - shares), 1e-12)
        z_scores = np.sqrt(sampled_share * np.bincount(owners, squared_scores)) - np.sqrt(column_counts - 1)
        squared_biases = (PRIOR_SD_SHARE * effect_sd / term_sds) ** 2 * np.bincount(owners, shares * incomplete)
        candidates += map(
            Candidate, z_scores > MIN_PRIORITY_SCORE, squared_biases / column_counts, column_counts.tolist()
        )
    corrections = []
    for selected in select_candidates(candidates, len(training.observations.labels), spec.column_starts[-1]):
        gap, term_index = divmod(selected, len(terms))
        prior_sd = float(PRIOR_SD_SHARE * effect_sds[leading[gap]] / term_sds[term_index])
        corrections.append(
            CorrectionTerm.create(spec.variables[indices[leading[gap]]].name, terms[term_index], prior_sd)
        )
    return replace(spec, terms=[*spec.dense_terms, *corrections, *spec.group_terms]) if corrections else spec
