"""The group terms that a model gains without being asked, where its rows turn out to cluster.

An integer may be a quantity or a code, so it keeps its slope and gains a group term if the residuals cluster by it
beyond a curve. A cluster's name, or inputs that cluster by it, lower the evidence that this needs.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from bayes_neuron.analysis import clustering, residuals
from bayes_neuron.analysis.input_clustering import InputPattern, InputTester
from bayes_neuron.analysis.linear_predictor import compute_training_log_odds
from bayes_neuron.analysis.pilot import PilotFit
from bayes_neuron.common.arrays import Array, find_unique_rows
from bayes_neuron.common.formatting import format_list
from bayes_neuron.common.limits import MAX_GROUP_LEVELS
from bayes_neuron.common.messages import Message
from bayes_neuron.design.clusters import MIN_NAMED_LEVEL_COUNT, MIN_REPEAT_SHARE, ClusterCandidate, find_level_values
from bayes_neuron.design.expressions import ROW_NAME
from bayes_neuron.design.term_specs import TermSpec
from bayes_neuron.design.terms.smooth import CURVE_BASIS_SIZE
from bayes_neuron.design.training_set import TrainingSet
from bayes_neuron.design.variables import is_discrete
from bayes_neuron.model.spec import ModelSpec

SIMULATION_COUNT = 199
MAX_ROUND_COUNT = 6
# The chance that some column gains a term although the rows are independent.
FALSE_ALARM_RATE = 0.02
# The same for overdispersion and for a column with other evidence, and for one that also lacks a quantity's trend.
SUPPORTED_FALSE_ALARM_RATE = 0.05
LIKELY_CODE_FALSE_ALARM_RATE = 0.5
# A quantity seldom follows a curve exactly, so it needs more.
MIN_QUANTITY_SCORE = 4.0
MIN_TREND_SCORE = 3.0


class Evidence(NamedTuple):
    candidate: ClusterCandidate
    statistics: Array  # observed, then simulated
    input_pattern: InputPattern
    has_trend: bool  # whether the slope is clear even if the levels are clusters

    @property
    def ratio(self) -> float:
        """The statistic over its expectation for independent rows."""
        return self.statistics[0] / self.statistics[1:].mean()

    @property
    def is_likely_code(self) -> bool:
        candidate = self.candidate
        is_supported = candidate.is_named or self.input_pattern > InputPattern.UNRELATED
        return is_supported and candidate.is_number and candidate.may_be_code and not self.has_trend


class Decision(NamedTuple):
    candidate: ClusterCandidate
    keeps_slope: bool
    priority: tuple[bool, float]


def _has_trend(candidate: ClusterCandidate, scores: clustering.LevelScores, statistics: Array, pilot: PilotFit) -> bool:
    term_index = next(index for index, term in enumerate(pilot.spec.linear_terms) if term.name == candidate.name)
    column = int(np.argmax(pilot.weight_map.term_indices == term_index))
    row = pilot.spec.column_starts[term_index]
    level_variance = max(statistics[0] - statistics[1:].mean(), 0) / (scores.curvatures @ scores.curvatures)
    influences = scores.cross_curvatures @ scores.covariance[:, column]
    variance = scores.covariance[column, column] + level_variance * influences @ influences
    return (
        abs(pilot.center.weights[0, row]) > MIN_TREND_SCORE * abs(pilot.weight_map.matrix[row, column]) * variance**0.5
    )


class _Screening:
    """A pilot fit of some rows, with what the tests of all candidates share."""

    def __init__(self, spec: ModelSpec, training: TrainingSet, rows: Array) -> None:
        self._training = training
        self._pilot = pilot = PilotFit(spec, training.observations.select_rows(rows))
        log_odds = pilot.log_odds
        if spec.group_terms:  # residuals are independent at a draw of the levels, not at their centre
            log_odds = compute_training_log_odds(pilot.data, pilot.draws.select(slice(1)))[:, 0]
        rng = np.random.default_rng(0)
        self._simulator = residuals.ResidualSimulator(pilot.posterior.data, log_odds, SIMULATION_COUNT, rng)
        self._rows = rows
        # The events and the other cases of one table row are two observations with the same inputs.
        self._table_rows = np.unique(pilot.observations.positions, return_index=True)[1]
        self._input_tester = InputTester(pilot.posterior.data.design[self._table_rows])

    def gather_evidence(self, candidate: ClusterCandidate) -> Evidence | None:
        spec = self._pilot.spec
        codes = candidate.codes[self._rows]
        has_slope = candidate.name in spec.variable_indices
        pattern = InputPattern.UNRELATED
        group_values = _list_group_values(candidate, spec, self._training)
        if any(len(np.unique(values)) == len(values) for values in group_values):
            return None  # another coding of a group term
        # A number that is constant within a group term, such as a subject's test score, inherits its pattern.
        if has_slope and candidate.may_be_code and not group_values:
            pattern = self._input_tester.find_pattern(codes[self._table_rows], candidate.levels, candidate.is_named)
        scores = clustering.compute_level_scores(self._simulator, codes, candidate.name == ROW_NAME)
        statistics = scores.compute_statistics(clustering.list_curve_frequencies(candidate))
        beyond_slope = scores.compute_statistics(range(0)) if pattern else statistics
        if beyond_slope is None:
            return None
        has_trend = has_slope and _has_trend(candidate, scores, beyond_slope, self._pilot)
        # A code has no curve to allow for. Nor can three values tell a curve from clusters.
        if statistics is None or not has_trend or len(candidate.levels) < MIN_NAMED_LEVEL_COUNT:
            statistics = beyond_slope
        return Evidence(candidate, statistics, pattern, has_trend)


def _gather_evidence(spec: ModelSpec, training: TrainingSet, candidates: list[ClusterCandidate]) -> list[Evidence]:
    result: list[Evidence] = []
    for rows, batch in clustering.iter_batches(candidates, training.observations, seed=0):
        result += filter(None, map(_Screening(spec, training, rows).gather_evidence, batch))
    rows_evidence = next((item for item in result if item.candidate.name == ROW_NAME), None)
    return result if rows_evidence is None else [_allow_for_dispersion(item, rows_evidence) for item in result]


def _allow_for_dispersion(evidence: Evidence, rows_evidence: Evidence) -> Evidence:
    """Divide a column's statistic by the overdispersion within its levels, which would pass for clustering by it."""
    level_count = len(evidence.candidate.levels)
    row_count = len(rows_evidence.candidate.levels)
    if 2 * level_count > row_count:
        return evidence
    dispersion = (row_count * rows_evidence.ratio - level_count * evidence.ratio) / (row_count - level_count)
    return evidence._replace(statistics=np.append(evidence.statistics[0] / max(dispersion, 1), evidence.statistics[1:]))


def _list_group_values(candidate: ClusterCandidate, spec: ModelSpec, training: TrainingSet) -> list[Array]:
    """Return the candidate's value in each level, for each group term within whose levels it is constant."""
    values = np.where(candidate.codes < 0, np.nan, candidate.codes)
    results = (find_level_values(term.find_levels(training.inputs), values) for term in spec.group_terms)
    return [result for result in results if result is not None]


def _decide(
    evidence: Evidence, p_value: float, z_score: float, pattern_count: int, can_drop_slope: bool
) -> Decision | None:
    """`pattern_count` is the number of candidates by which the inputs cluster."""
    candidate = evidence.candidate
    # The test of this candidate alone, or of all by which the inputs cluster.
    supported_p_value = NormalDist().cdf(-z_score)
    if not (candidate.is_named or candidate.members or candidate.name == ROW_NAME):
        supported_p_value = supported_p_value * pattern_count if evidence.input_pattern else 1.0
    is_significant = p_value <= FALSE_ALARM_RATE and (candidate.may_be_code or z_score > MIN_QUANTITY_SCORE)
    is_clustered = is_significant or supported_p_value < SUPPORTED_FALSE_ALARM_RATE
    if not is_clustered:
        if not evidence.is_likely_code or len(candidate.levels) < MIN_NAMED_LEVEL_COUNT:
            return None
        # A test can miss clustering that matters. So a name or a design suffices, and other codes need little evidence.
        is_evident = candidate.is_named or evidence.input_pattern is InputPattern.CONSTANT
        if not is_evident and supported_p_value > LIKELY_CODE_FALSE_ALARM_RATE:
            return None
    has_level_effects = is_clustered or evidence.input_pattern is InputPattern.CONSTANT
    is_code = has_level_effects and candidate.is_named and not evidence.has_trend and can_drop_slope
    priority = (True, len(candidate.levels)) if evidence.is_likely_code else (False, z_score)
    return Decision(candidate, candidate.is_number and not is_code, priority)


def list_pair_candidates(spec: ModelSpec, training: TrainingSet) -> list[ClusterCandidate]:
    """Return the combinations of two groups, as of classes numbered anew in each school, and of a group and an arm."""
    existing = {frozenset(term.grouping_names) for term in spec.group_terms}
    names = [term.name for term in spec.group_terms if not term.factors and len(term.grouping_names) == 1]
    if ROW_NAME in names:
        return []
    pairs = list(itertools.combinations(names, 2))
    inputs = [variable for variable in spec.variables if variable.name not in names]
    if len(inputs) == 1 and is_discrete(inputs[0]) and not any(term.factors for term in spec.group_terms):
        pairs += [(name, inputs[0].name) for name in names]
    candidates = []
    for pair in (pair for pair in pairs if frozenset(pair) not in existing):
        values = np.column_stack(list(map(training.inputs.get_values, pair)))
        first_indices, codes = find_unique_rows(values)
        is_known = ~np.isnan(values).any(axis=1)
        level_count = int(is_known[first_indices].sum())
        repeat_share = 1 - level_count / training.observations.frequencies.sum()
        # Labels that are nested already give no new levels.
        is_finer = level_count > max(len(np.unique(column)) for column in values[is_known].T)
        if is_finer and repeat_share >= MIN_REPEAT_SHARE and level_count <= MAX_GROUP_LEVELS:
            levels = np.arange(len(first_indices))
            codes = np.where(is_known, codes, -1)
            candidates.append(ClusterCandidate(":".join(pair), codes, levels, repeat_share, members=pair))
    return candidates


def _can_add(candidate: ClusterCandidate, spec: ModelSpec, training: TrainingSet) -> bool:
    """A column that is no input yet must be a text that reveals no outcome, and that drops no row."""
    if not candidate.is_automatic or candidate.name in spec.variable_indices:
        return candidate.is_automatic
    if candidate.is_number or (spec.imputer is None and (candidate.codes < 0).any()):
        return False
    return not clustering.reveals_outcome(candidate, training.observations)


def _is_chosen_pair(candidate: ClusterCandidate, training: TrainingSet) -> bool:
    """Only the groups that we chose are refined."""
    return training.chooses_groups and TermSpec.create_means(candidate.members[0]) in training.specs


def _select_next_term(spec: ModelSpec, training: TrainingSet) -> Decision | None:
    candidates = [item for item in training.cluster_candidates.values() if _can_add(item, spec, training)]
    if ROW_NAME not in (item.name for item in candidates):  # the rows are finer than any pair
        candidates += [item for item in list_pair_candidates(spec, training) if _is_chosen_pair(item, training)]
    if not residuals.is_checkable(spec, training.observations):
        named = (item for item in candidates if item.is_named and len(item.levels) >= MIN_NAMED_LEVEL_COUNT)
        return next((Decision(item, item.is_number, (True, 0)) for item in named), None)
    all_evidence = _gather_evidence(spec, training, candidates)
    if not all_evidence:
        return None
    p_values, z_scores = residuals.compute_family_p_values(np.array([item.statistics for item in all_evidence]))
    pattern_count = sum(bool(item.input_pattern) for item in all_evidence)
    decisions = []
    for evidence, p_value, z_score in zip(all_evidence, p_values, z_scores, strict=True):
        name = evidence.candidate.name
        can_drop_slope = sum(name in item.variable_names for item in training.specs) == 1 and name not in spec.priors
        decisions.append(_decide(evidence, p_value, z_score, pattern_count, can_drop_slope))
    # A column explains overdispersion better than the rows do, so they come last.
    return max(filter(None, decisions), key=lambda item: (item.candidate.name != ROW_NAME, item.priority), default=None)


def _needs_curve(candidate: ClusterCandidate) -> bool:
    """A spline gives each of a few values its own effect, keeps the slope precise, and interpolates a quantity."""
    is_quantity = not (candidate.may_be_code or candidate.is_named)
    max_level_count = CURVE_BASIS_SIZE if is_quantity else MIN_NAMED_LEVEL_COUNT - 1
    return candidate.is_number and len(candidate.levels) <= max_level_count


def _describe_decisions(decisions: list[Decision]) -> list[Message]:
    messages = []
    columns = [item for item in decisions if item.candidate.name != ROW_NAME]
    if columns:
        described = format_list(
            f"{item.candidate.name} ({len(item.candidate.levels):,} levels{', beside its slope' * item.keeps_slope})"
            for item in columns
        )
        text = (
            f"Rows cluster, or may cluster, by {described}, so each value has an effect of its own. "
            "Choose the group terms with `groups=`, which turns this detection off."
        )
        messages.append(Message("groups_selected", text))
    if len(columns) < len(decisions):
        text = (
            "The rows' rates vary more than their trials explain (overdispersion), so each row has an effect of its "
            f"own, (1 | {ROW_NAME}). `groups=[]` turns this off."
        )
        messages.append(Message("overdispersion", text))
    return messages


def select_groups(
    training: TrainingSet, build_spec: Callable[[TrainingSet], ModelSpec]
) -> tuple[TrainingSet, ModelSpec, list[Message]]:
    """Add one term at a time, each from the residuals of the model so far."""
    spec = build_spec(training)
    decisions: list[Decision] = []
    while len(decisions) < MAX_ROUND_COUNT and (decision := _select_next_term(spec, training)):
        name = decision.candidate.name
        if _needs_curve(decision.candidate):
            candidates = {key: item for key, item in training.cluster_candidates.items() if key != name}
            specs = [*training.specs, TermSpec.create_curve(name)]
            training = replace(training, specs=specs, cluster_candidates=candidates)
            decision = decision._replace(keeps_slope=True)
        else:
            training = training.add_group(decision.candidate, decision.keeps_slope)
        spec = build_spec(training)
        decisions.append(decision)
    return training, spec, _describe_decisions(decisions)
