"""Residual checks: a missing curve or interaction, clustering that the model ignores, and confounding by a group.

Residuals are taken at one posterior draw, at which they are independent Bernoulli errors if the model is right.
Each statistic is compared with outcomes simulated from that draw, and the largest over all candidates with the
largest in each simulation, so the false-alarm rates hold however sparse the data are.
"""

import itertools
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from bayes_neuron.analysis import clustering
from bayes_neuron.analysis.group_selection import list_pair_candidates
from bayes_neuron.analysis.level_confounding import find_intercept_index, split_by_level
from bayes_neuron.analysis.linear_predictor import compute_training_log_odds
from bayes_neuron.analysis.residuals import ResidualSimulator, compute_family_p_values, select_rows
from bayes_neuron.analysis.score_tests import build_basis_columns, can_interact
from bayes_neuron.analysis.specification import create_factor_fitter
from bayes_neuron.common.arrays import Array
from bayes_neuron.design.clusters import MIN_NAMED_LEVEL_COUNT
from bayes_neuron.design.expressions import POLY, ROW_NAME, Expression
from bayes_neuron.design.factors import CategoricalFactor
from bayes_neuron.design.term_specs import Operand, TermKind, TermSpec
from bayes_neuron.design.terms.base import multiply_rowwise
from bayes_neuron.design.variables import is_discrete
from bayes_neuron.model.fitted import FittedModel
from bayes_neuron.model.training_data import TrainingData
from bayes_neuron.model.weight_map import build_weight_map

MAX_CURVE_CANDIDATES = 30
MAX_PAIRED_VARIABLES = 8
SIMULATION_COUNT = 399
FIT_FALSE_ALARM_RATE = 0.02
CLUSTER_FALSE_ALARM_RATE = 0.015
CONFOUNDING_FALSE_ALARM_RATE = 0.01
CURVE_BASIS_SIZE = 4
# An error as large as the whole effect of the missing input is two prior sds.
MAX_CORRECTION_IN_PRIOR_SDS = 2.5
# A number with at most this many values is better treated as a category than as a curve.
MAX_CATEGORY_VALUE_COUNT = 5
# A candidate is reported only if it would improve the log loss by this share, however significant it is.
MIN_RELATIVE_GAIN = 0.001


@dataclass(frozen=True)
class Remedy:
    """What a model lacks, and the term that supplies it."""

    subject: str
    added: TermSpec | None  # None for a gap that no term can account for
    removed: TermSpec | None = None


@dataclass(frozen=True)
class ResidualCheck:
    candidate_count: int
    remedy: Remedy | None = None  # for the worst candidate, if the check failed


def _create_simulator(model: FittedModel, training: TrainingData, rows: Array) -> ResidualSimulator:
    rng = np.random.default_rng(model.metadata.arguments["seed"])
    data = training.build_model_data(model.spec, rows)
    log_odds = compute_training_log_odds(data, model.draws.select(rng.integers(len(model.draws.weights), size=1)))
    return ResidualSimulator(
        build_weight_map(model.spec).create_posterior(data).data, log_odds[:, 0], SIMULATION_COUNT, rng
    )


def _create_gap_remedy(name: str, gap_name: str) -> Remedy:
    return Remedy(f"{name} differs between the rows with and without {gap_name}", None)


def _find_extreme_correction(model: FittedModel) -> Remedy | None:
    """Return a correction that is larger than any error of imputation, as when gaps depend on the outcome."""
    spec = model.spec
    for index, term in enumerate(spec.correction_terms, len(spec.linear_terms) + len(spec.smooth_terms)):
        weights = model.draws.weights[:, spec.get_term_columns(index)]
        if (np.abs(weights.mean(axis=0)) - 2 * weights.std(axis=0)).max() > MAX_CORRECTION_IN_PRIOR_SDS:
            return _create_gap_remedy(term.corrected.name, term.variable_names[0])
    return None


def check_fit(model: FittedModel, training: TrainingData, variable_order: Array) -> ResidualCheck:
    """Test a curve in each number, and an interaction in each pair of the most important inputs."""
    spec = model.spec
    rows = select_rows(training.observations, None, model.metadata.arguments["seed"])
    observations = training.observations.select_rows(rows)
    fitter = create_factor_fitter(training.replace_observations(observations).training_set, spec.scaling)
    variables = [spec.variables[index] for index in variable_order[: 2 * MAX_CURVE_CANDIDATES]]
    variables = [v for v in variables if can_interact(v) and not np.isnan(fitter.inputs.get_values(v.name)).all()]
    variables = [
        v
        for v in variables
        if np.nanmax(fitter.inputs.get_values(v.name)) > np.nanmin(fitter.inputs.get_values(v.name))
    ]
    modelled = {frozenset(term.variable_names) for term in spec.terms if term.has_learned_sd or len(term.factors) > 1}

    def build_basis(name: str, size: int) -> Array:
        return build_basis_columns(fitter, name, fitter.inputs.get_values(name), size, 0.0)

    def get_operand(name: str) -> Operand:
        """Return the input as the formula has it, such as log(x) or C(x)."""
        stated = (
            item.operands[0]
            for item in training.specs
            if item.kind is TermKind.LINEAR and item.variable_names == [name]
        )
        return next((item for item in stated if item.expression.operation != POLY), Operand.from_name(name))

    candidates: dict[Remedy, Array] = {}
    curve_names = [v.name for v in variables if not is_discrete(v) and frozenset([v.name]) not in modelled]
    for name in curve_names[:MAX_CURVE_CANDIDATES]:
        key = Remedy(f"a curve in {name}", TermSpec.create_curve(name))
        if len(np.unique(fitter.inputs.get_values(name))) <= MAX_CATEGORY_VALUE_COUNT:
            category = TermSpec(TermKind.LINEAR, (Operand(Expression.from_name(name), is_categorical=True),))
            key = replace(key, added=category, removed=TermSpec.create_main_effect(name))
        candidates[key] = build_basis(name, CURVE_BASIS_SIZE)
    paired_names = sorted(
        (variable.name for variable in variables[:MAX_PAIRED_VARIABLES]), key=spec.variable_indices.__getitem__
    )
    bases = {name: build_basis(name, 1) for name in paired_names}
    for first, second in itertools.combinations(paired_names, 2):
        if frozenset([first, second]) not in modelled:
            interaction = TermSpec(TermKind.LINEAR, (get_operand(first), get_operand(second)))
            key = Remedy(f"an interaction of {first} and {second}", interaction)
            candidates[key] = multiply_rowwise(bases[first], bases[second])
    if remedy := _find_extreme_correction(model):
        return ResidualCheck(len(candidates) + 1, remedy)
    corrected = {(term.variable_names[0], *term.corrected.variable_names) for term in spec.correction_terms}
    gap_names = [term.variable_names[0] for term in spec.linear_terms if term.is_missing_indicator]
    for gap_name, name in itertools.product(gap_names[:MAX_PAIRED_VARIABLES], paired_names):
        if name != gap_name and (gap_name, name) not in corrected:
            is_missing = np.isnan(fitter.inputs.get_values(gap_name))
            candidates[_create_gap_remedy(name, gap_name)] = is_missing[:, None] * bases[name]
    if not candidates:
        return ResidualCheck(0)
    simulator = _create_simulator(model, training, rows)
    tester = simulator.tester
    blocks = []
    for columns in candidates.values():
        adjusted = tester.remove_model_part(columns)
        eigenvalues, eigenvectors = np.linalg.eigh((adjusted.T * tester.variances) @ adjusted)
        is_estimable = eigenvalues > 1e-8 * (tester.variances @ columns**2).sum()
        blocks.append(adjusted @ eigenvectors[:, is_estimable] / np.sqrt(eigenvalues[is_estimable]))
    scores = np.split(np.hstack(blocks).T @ simulator.residuals, np.cumsum([block.shape[1] for block in blocks])[:-1])
    statistics = np.array([(part**2).sum(axis=0) for part in scores])
    p_values, strengths = compute_family_p_values(statistics)
    gains = (statistics[:, 0] - statistics[:, 1:].mean(axis=1)) / 2
    is_failed = (p_values <= FIT_FALSE_ALARM_RATE) & (
        gains > MIN_RELATIVE_GAIN * simulator.total_loss * (observations.counts is None)
    )
    if not is_failed.any():
        return ResidualCheck(len(candidates))
    worst = int(np.where(is_failed, strengths, -np.inf).argmax())
    return ResidualCheck(len(candidates), list(candidates)[worst])


def check_independence(model: FittedModel, training: TrainingData) -> ResidualCheck:
    """Test whether residuals are alike within the levels of a column, beyond any curve along a number."""
    observations = training.observations
    spec = model.spec
    factors = (term.factors[0] for term in spec.linear_terms if len(term.factors) == 1)
    category_names = {factor.expression.label for factor in factors if isinstance(factor, CategoricalFactor)}
    candidates = [
        item
        for item in training.training_set.cluster_candidates.values()
        if (item.may_be_code or item.is_named)
        and (len(item.levels) >= MIN_NAMED_LEVEL_COUNT or item.is_named or item.name == ROW_NAME)
        and item.name not in category_names
        and not clustering.reveals_outcome(item, observations)
    ]
    candidates += list_pair_candidates(spec, training.training_set)
    results = {}
    for rows, batch in clustering.iter_batches(candidates, observations, model.metadata.arguments["seed"]):
        simulator = _create_simulator(model, training, rows)
        for candidate in batch:
            scores = clustering.compute_level_scores(simulator, candidate.codes[rows], candidate.name == ROW_NAME)
            is_code = candidate.is_named and candidate.name not in spec.variable_indices
            statistics = scores.compute_statistics(
                range(0) if is_code else clustering.list_curve_frequencies(candidate)
            )
            if statistics is not None:
                results[candidate.group_spec] = statistics
    if not results:
        return ResidualCheck(0)
    p_values, strengths = compute_family_p_values(np.array(list(results.values())))
    worst = int(strengths.argmax())
    if p_values[worst] > CLUSTER_FALSE_ALARM_RATE:
        return ResidualCheck(len(results))
    group_spec = list(results)[worst]
    return ResidualCheck(len(results), Remedy(":".join(group_spec.variable_names), group_spec))


def check_level_confounding(model: FittedModel, training: TrainingData) -> ResidualCheck:
    """Test whether an input's weight differs within and between the levels of a varying intercept without means."""
    spec = model.spec
    group_specs = [item for item in training.specs if item.kind is TermKind.GROUP]
    # Beside varying slopes the statistic does not hold.
    excluded = {frozenset(item.by) for item in group_specs if item.operands}
    excluded |= {frozenset(item.by) for item in training.training_set.specs if item.kind is TermKind.MEANS}
    intercepts = [item for item in group_specs if frozenset(item.by) not in excluded]
    if not intercepts:
        return ResidualCheck(0)
    data = training.build_model_data(spec)
    center = model.draws.compute_mean()._replace(group_sds=np.median(model.draws.group_sds, axis=0, keepdims=True))
    scores = []
    for intercept in intercepts:
        group_index = find_intercept_index(spec, intercept)
        split = split_by_level(spec, data, center, group_index)
        for term_index, z_score in zip(split.term_indices, np.abs(split.z_scores), strict=True):
            subject = f"{spec.linear_terms[term_index].name} is confounded by {spec.group_terms[group_index].name}"
            scores.append((z_score, Remedy(subject, TermSpec(TermKind.MEANS, (), intercept.by))))
    if not scores:
        return ResidualCheck(0)
    z_score, remedy = max(scores, key=lambda item: item[0])
    is_failed = 2 * NormalDist().cdf(-z_score) * len(scores) < CONFOUNDING_FALSE_ALARM_RATE
    return ResidualCheck(len(scores), remedy if is_failed else None)
