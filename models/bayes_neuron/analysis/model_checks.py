"""Residual checks: a missing curve or interaction, and clustering by a column that is no group term.

Residuals are taken at one posterior draw, at which they are independent Bernoulli errors if the model is right.
Each statistic is compared with outcomes simulated from that draw, and the largest over all candidates with the
largest in each simulation, so the false-alarm rates hold however sparse the data are.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from bayes_neuron.analysis.linear_predictor import compute_training_log_odds
from bayes_neuron.analysis.score_tests import ScoreTester, build_basis_columns, can_interact
from bayes_neuron.analysis.specification import create_factor_fitter
from bayes_neuron.common.arrays import Array, find_unique_rows
from bayes_neuron.common.probability import compute_sigmoid
from bayes_neuron.design.column_names import is_cluster_name
from bayes_neuron.design.expressions import quote_name
from bayes_neuron.design.terms.base import multiply_rowwise
from bayes_neuron.design.variables import is_discrete
from bayes_neuron.model.fitted import FittedModel
from bayes_neuron.model.training_data import TrainingData

MAX_ROW_COUNT = 10_000
MAX_COLUMN_COUNT = 600
MAX_CURVE_CANDIDATES = 30
MAX_PAIRED_VARIABLES = 8
MAX_CLUSTER_CANDIDATES = 12
SIMULATION_COUNT = 399
FIT_FALSE_ALARM_RATE = 0.02
CLUSTER_FALSE_ALARM_RATE = 0.015
CURVE_BASIS_SIZE = 4
TREND_BASIS_SIZE = 6
# A number with at most this many values is better treated as a category than as a curve.
MAX_CATEGORY_VALUE_COUNT = 5
# The candidate cluster that is one table row with all its trials. No column has this name.
TABLE_ROW = ""
# A candidate is reported only if it would improve the log loss by this share, however significant it is.
MIN_RELATIVE_GAIN = 0.001


@dataclass(frozen=True)
class ResidualCheck:
    candidate_count: int
    finding: str | None = None  # a description of the worst candidate, if the check failed
    term: str | None = None  # the formula term that would account for it
    p_value: float = 1.0
    replaced_name: str | None = None  # the input whose linear term `term` would replace


class ResidualSimulator:
    """Residuals (rows, 1 + simulations): the observed ones first."""

    def __init__(self, model: FittedModel, training: TrainingData, rows: Array) -> None:
        rng = np.random.default_rng(model.metadata.arguments["seed"])
        data = training.build_model_data(model.spec, rows)
        draw = model.draws.select(rng.integers(len(model.draws.weights), size=1))
        probabilities = compute_sigmoid(compute_training_log_odds(data, draw))
        counts = data.frequencies[:, None]
        simulated: Array
        if data.counts is None:
            simulated = rng.random((len(rows), SIMULATION_COUNT), np.float32) < probabilities
        else:
            simulated = rng.binomial(counts.astype(int), probabilities, (len(rows), SIMULATION_COUNT))
        self.residuals = np.hstack([counts * data.labels[:, None], simulated]) - counts * probabilities
        self.total_loss = -float(data.frequencies @ np.log(np.abs(1 - data.labels - probabilities[:, 0]) + 1e-300))
        design = data.design - data.design.mean(axis=0) * (np.arange(data.design.shape[1]) > 0)
        self.tester = ScoreTester.create(
            design, (counts * probabilities * (1 - probabilities))[:, 0], np.zeros(design.shape[1])
        )


def _select_rows(training: TrainingData, keys: Array | None, seed: int) -> Array:
    """Return all rows, or those of a random sample of `keys`: equal inputs, or one cluster, stay together."""
    observations = training.observations
    if len(observations.labels) <= MAX_ROW_COUNT:
        return np.arange(len(observations.labels))
    if keys is None:
        keys = (
            np.arange(len(observations.labels))
            if observations.counts is None
            else find_unique_rows(observations.values)[1]
        )
    priorities = np.random.default_rng(seed).random(keys.max() + 2)[keys]
    rows = np.flatnonzero(priorities <= np.partition(priorities, MAX_ROW_COUNT)[MAX_ROW_COUNT])
    return rows if observations.counts is not None else rows[:: 1 + len(rows) // (2 * MAX_ROW_COUNT)]


def is_checkable(model: FittedModel, training: TrainingData) -> bool:
    column_count = model.draws.weights.shape[1]
    return column_count <= MAX_COLUMN_COUNT and 3 * column_count <= training.observations.frequencies.sum()


def _compute_family_p_values(statistics: Array) -> tuple[Array, Array]:
    """Return each candidate's p-value, adjusted for all, from statistics (candidates, 1 + simulations)."""
    roots = np.cbrt(statistics)  # about normal for a chi-squared statistic
    scores = (roots - roots[:, 1:].mean(axis=1, keepdims=True)) / (roots[:, 1:].std(axis=1, keepdims=True) + 1e-12)
    return (scores.max(axis=0) >= scores[:, :1]).mean(axis=1), scores[:, 0]


def check_fit(model: FittedModel, training: TrainingData, variable_order: Array) -> ResidualCheck:
    """Test a curve in each number, and an interaction in each pair of the most important inputs."""
    spec = model.spec
    rows = _select_rows(training, None, model.metadata.arguments["seed"])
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

    candidates: dict[ResidualCheck, Array] = {}
    curve_names = [v.name for v in variables if not is_discrete(v) and frozenset([v.name]) not in modelled]
    for name in curve_names[:MAX_CURVE_CANDIDATES]:
        key = ResidualCheck(0, f"a curve in {name}", f"s({quote_name(name)})")
        if len(np.unique(fitter.inputs.get_values(name))) <= MAX_CATEGORY_VALUE_COUNT:
            key = replace(key, term=f"C({quote_name(name)})", replaced_name=name)
        candidates[key] = build_basis(name, CURVE_BASIS_SIZE)
    paired_names = sorted(
        (variable.name for variable in variables[:MAX_PAIRED_VARIABLES]), key=spec.variable_indices.__getitem__
    )
    bases = {name: build_basis(name, 1) for name in paired_names}
    for first, second in itertools.combinations(paired_names, 2):
        if frozenset([first, second]) not in modelled:
            key = ResidualCheck(
                0, f"an interaction of {first} and {second}", f"{quote_name(first)}:{quote_name(second)}"
            )
            candidates[key] = multiply_rowwise(bases[first], bases[second])
    if not candidates:
        return ResidualCheck(0)
    simulator = ResidualSimulator(model, training, rows)
    tester = simulator.tester
    blocks = []
    for columns in candidates.values():
        adjusted = tester.remove_model_part(columns)
        eigenvalues, eigenvectors = np.linalg.eigh((adjusted.T * tester.variances) @ adjusted)
        is_estimable = eigenvalues > 1e-8 * (tester.variances @ columns**2).sum()
        blocks.append(adjusted @ eigenvectors[:, is_estimable] / np.sqrt(eigenvalues[is_estimable]))
    scores = np.split(np.hstack(blocks).T @ simulator.residuals, np.cumsum([block.shape[1] for block in blocks])[:-1])
    statistics = np.array([(part**2).sum(axis=0) for part in scores])
    p_values, strengths = _compute_family_p_values(statistics)
    gains = (statistics[:, 0] - statistics[:, 1:].mean(axis=1)) / 2
    is_failed = (p_values <= FIT_FALSE_ALARM_RATE) & (
        gains > MIN_RELATIVE_GAIN * simulator.total_loss * (observations.counts is None)
    )
    if not is_failed.any():
        return ResidualCheck(len(candidates), p_value=float(p_values.min()))
    worst = int(np.where(is_failed, strengths, -np.inf).argmax())
    return replace(list(candidates)[worst], candidate_count=len(candidates), p_value=float(p_values[worst]))


def check_independence(model: FittedModel, training: TrainingData) -> ResidualCheck:
    """Test whether residuals are alike within the levels of a column, beyond any smooth trend along its codes."""
    from scipy import sparse

    grouping_names = {name for term in model.spec.group_terms for name in term.grouping_names}
    all_codes = {
        name: codes for name, codes in training.training_set.cluster_codes.items() if name not in grouping_names
    }
    names = sorted(all_codes, key=lambda name: (not is_cluster_name(name), -all_codes[name].max()))
    names = names[:MAX_CLUSTER_CANDIDATES]
    if model.spec.outcome.trials:
        all_codes[TABLE_ROW] = training.observations.positions
        names.append(TABLE_ROW)
    results = {}
    simulator = None
    for name in names:
        rows = _select_rows(training, all_codes[name], model.metadata.arguments["seed"])
        if simulator is None or len(rows) < len(all_codes[name]):
            simulator = ResidualSimulator(model, training, rows)
        codes = all_codes[name][rows]
        levels, inverse = np.unique(codes, return_inverse=True)
        tester = simulator.tester
        design = tester.design
        if name != TABLE_ROW and not is_cluster_name(name):
            ranks = (inverse + 0.5) / len(levels)
            design = np.hstack([design, np.cos(np.pi * np.outer(ranks, np.arange(1, TREND_BASIS_SIZE + 1)))])
            tester = ScoreTester.create(design, tester.variances, np.zeros(design.shape[1]))
        indicators = sparse.csr_array((1.0 * (codes >= 0), (inverse, np.arange(len(rows)))))
        explained = (
            indicators @ (design * tester.variances[:, None]) @ tester.covariance @ (design.T @ simulator.residuals)
        )
        statistic = ((indicators @ simulator.residuals - explained) ** 2).sum(axis=0)
        if statistic[1:].mean() > 1e-6 * tester.variances.sum():
            results[name] = statistic
    if not results:
        return ResidualCheck(0)
    p_values, strengths = _compute_family_p_values(np.array(list(results.values())))
    worst = int(strengths.argmax())
    if p_values[worst] > CLUSTER_FALSE_ALARM_RATE:
        return ResidualCheck(len(results), p_value=float(p_values[worst]))
    name = list(results)[worst]
    term = None if name == TABLE_ROW else f"(1 | {quote_name(name)})"
    return ResidualCheck(len(results), name, term, float(p_values[worst]), name)
