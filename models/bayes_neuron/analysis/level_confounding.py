"""Confounding by the levels of a group term, which a varying intercept alone does not remove."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayes_neuron.analysis.corrections import Candidate, select_candidates
from bayes_neuron.analysis.linear_predictor import compute_training_log_odds
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.probability import compute_logistic_variance, compute_sigmoid
from bayes_neuron.design.model_data import ModelData
from bayes_neuron.design.term_specs import TermKind, TermSpec
from bayes_neuron.model.fitted import Draws
from bayes_neuron.model.level_means import LevelMeans
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.model.weight_map import build_weight_map

# An input with less of its variance within the levels is assigned by level, and is compared between them,
# unless the comparisons within them contradict that by this many standard errors.
MIN_WITHIN_SHARE = 0.05
MIN_CONTRADICTION_SCORE = 3.0
PRIOR_SD_FACTOR = 2.0
MIN_CLEAR_SCORE = 2.0


class LevelSplit(NamedTuple):
    """Each input column's variation between the levels of one varying intercept, and within them."""

    term_indices: Array  # (columns,): the linear term of each
    means: Array  # (levels, columns), centred
    prior_sds: Array  # of each mean's weight
    between_information: Array
    within_information: Array
    scores: Array  # of each mean's weight

    @property
    def z_scores(self) -> Array:
        """Hausman's statistic, in its score form: does the weight differ between and within the levels?"""
        total = self.between_information + self.within_information
        return self.scores / np.sqrt(np.maximum(self.between_information * self.within_information / total, 1e-12))

    @property
    def widened_prior_sds(self) -> Array:
        """A fit without the means hides part of the groups' sd in the inputs, so the prior is wider than it implies."""
        estimates = self.z_scores**2 / np.maximum(np.abs(self.scores), 1e-300)
        return np.hypot(PRIOR_SD_FACTOR * self.prior_sds, estimates * (np.abs(self.z_scores) > MIN_CLEAR_SCORE))

    @property
    def squared_biases(self) -> Array:
        """The squared bias that the prior or the data expect without each mean, in units of the weight's variance."""
        total = self.between_information + self.within_information
        expected = (self.prior_sds * self.between_information) ** 2 / total
        observed = self.z_scores**2 * self.between_information / self.within_information
        return np.maximum(expected, observed * (np.abs(self.z_scores) > MIN_CLEAR_SCORE))


def find_intercept_index(spec: ModelSpec, group_spec: TermSpec) -> int:
    """Return the index among the group terms of the varying intercept for the levels of `group_spec`."""
    names = {operand.expression.label for operand in group_spec.by}
    return next(i for i, term in enumerate(spec.group_terms) if not term.factors and set(term.grouping_names) == names)


def split_by_level(spec: ModelSpec, data: ModelData, center: Draws, group_index: int) -> LevelSplit:
    """Return the split of the columns that vary within levels. `data` is in reported columns, and `center` one draw."""
    weight_map = build_weight_map(replace(spec, priors={}, learns_alpha=False))
    is_linear = (weight_map.term_indices >= 0) & (weight_map.term_indices < len(spec.linear_terms))
    group = data.groups[group_index]
    data = data.select_rows(group.multipliers != 0) if (group.multipliers == 0).any() else data
    levels = data.groups[group_index].levels
    columns = weight_map.create_posterior(data).data.design[:, is_linear]
    log_odds = compute_training_log_odds(data, center)[:, 0]
    counts = data.frequencies
    columns -= counts @ columns / counts.sum()
    sizes = np.bincount(levels, counts, group.level_count)
    means = sparse.csr_array((counts, (levels, np.arange(len(levels)))), (group.level_count, len(levels))) @ columns
    means /= np.maximum(sizes, 1e-300)[:, None]
    columns -= means[levels]
    row_residuals = counts * (data.labels - compute_sigmoid(log_odds))
    variances = counts * compute_logistic_variance(log_odds)
    curvatures = np.bincount(levels, variances, group.level_count)
    # Each level's own residual is taken out, so that this score does not depend on the estimates of the levels.
    level_residuals = np.bincount(levels, row_residuals, group.level_count)
    within_scores = (row_residuals - variances * (level_residuals / np.maximum(curvatures, 1e-300))[levels]) @ columns
    np.square(columns, out=columns)
    between_squares = sizes @ means**2
    within_squares = counts @ columns
    within_information = variances @ columns + 1e-300
    is_assigned = within_squares < MIN_WITHIN_SHARE * (within_squares + between_squares)
    is_contradicted = (within_scores**2 > MIN_CONTRADICTION_SCORE**2 * within_information) & (
        within_squares > 1e-12 * between_squares
    )
    is_varying = (~is_assigned | is_contradicted) & (between_squares > 1e-12 * within_squares)

    # The levels' effects can follow only the part of a mean that is no sampling noise. That part is taken one
    # standard error above its estimate by analysis of variance.
    level_count = int(np.count_nonzero(sizes))
    mean_variances = between_squares[is_varying] / counts.sum()
    noise = within_squares[is_varying] / max(counts.sum() - level_count, 1) * (level_count - 1) / counts.sum()
    signal = np.maximum(mean_variances - noise, 0) + noise * np.sqrt(2 / max(level_count - 1, 1))
    sd = center.group_sds[0, group_index]
    level_information = curvatures / (1 + curvatures * sd**2)
    means = means[:, is_varying]
    means -= level_information @ means / max(level_information.sum(), 1e-300)
    return LevelSplit(
        term_indices=weight_map.term_indices[is_linear][is_varying],
        means=means - means.mean(axis=0),
        prior_sds=sd * np.sqrt(signal) / np.maximum(mean_variances, signal),
        between_information=level_information @ means**2,
        within_information=within_information[is_varying],
        scores=level_residuals @ means,
    )


def select_level_means(
    spec: ModelSpec, data: ModelData, center: Draws, specs: list[TermSpec]
) -> dict[TermSpec, LevelMeans]:
    """Return the means that can matter, for each `means()` of `specs` that has any."""
    result = {}
    column_count = spec.column_starts[-1]
    for means_spec in (item for item in specs if item.kind is TermKind.MEANS):
        group_index = find_intercept_index(spec, means_spec)
        split = split_by_level(spec, data, center, group_index)
        candidates = [Candidate(False, squared_bias, 1) for squared_bias in split.squared_biases]
        if selected := select_candidates(candidates, len(data.labels), column_count):
            names = dict.fromkeys(spec.linear_terms[index].name for index in split.term_indices[selected])
            result[means_spec] = LevelMeans(
                group_index, (split.means * split.widened_prior_sds)[:, selected], list(names)
            )
            column_count += len(selected)
    return result
