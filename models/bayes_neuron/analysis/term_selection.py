"""The terms of a flexible model: curves and pairs that the data support."""

import itertools
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_neuron.analysis.pilot import PilotFit
from bayes_neuron.analysis.score_tests import ScoreTester, build_basis_columns, can_interact, compute_evidence_gain
from bayes_neuron.analysis.specification import create_factor_fitter, replace_terms
from bayes_neuron.analysis.subsampling import sample_by_label
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.messages import Message
from bayes_neuron.design.factor_fitting import Scaling
from bayes_neuron.design.term_specs import Operand, TermKind, TermSpec
from bayes_neuron.design.terms.base import multiply_rowwise
from bayes_neuron.design.terms.smooth import CURVE_BASIS_SIZE, CURVE_DECAY, SURFACE_BASIS_SIZE, SURFACE_DECAY
from bayes_neuron.design.training_set import TrainingSet
from bayes_neuron.design.variables import is_discrete
from bayes_neuron.model.spec import ModelSpec

MAX_ROW_COUNT = 30_000
MAX_CURVE_CANDIDATES = 60
MAX_PAIRED_VARIABLES = 40
MAX_PAIR_COUNT = 20
MAX_SMOOTH_COLUMNS = 600
MAX_CORRELATION = 0.99
ROUND_COUNT = 2
SHORTLIST_SIZE = 30
CANDIDATE_SDS = np.geomspace(0.02, 2, 15)
# The log Bayes factor that a curve needs, and that a pair needs beyond a share of the log of the number tried.
MIN_CURVE_GAIN = 0.5
MIN_PAIR_GAIN = 1.0
MULTIPLICITY_SHARE = 0.5
# A pair with a gain above each threshold gets the larger basis.
BASIS_SIZES_BY_GAIN = ((60.0, 8), (15.0, 5))


class _AdditiveFit(PilotFit):
    """A model at its posterior centre, on the rows that are screened."""

    def __init__(self, spec: ModelSpec, training: TrainingSet) -> None:
        super().__init__(spec, training.observations)
        self.training = training

    @cached_property
    def tester(self) -> ScoreTester:
        posterior = self.row_space.posterior
        precisions = posterior.compute_weight_precisions(self.sds)[: len(posterior.precisions)]
        return ScoreTester.create(posterior.data.design, self.variances, precisions)

    def compute_gain(self, columns: Array) -> float:
        return compute_evidence_gain(self.residuals @ columns, self.tester.compute_information(columns), CANDIDATE_SDS)


def _rank_variables(training: TrainingSet, names: list[str], max_count: int) -> list[str]:
    """Return the variables whose values differ most between the outcomes, in their original order."""
    if len(names) <= max_count:
        return names
    observations = training.observations
    residuals = observations.frequencies * (
        observations.labels - np.average(observations.labels, weights=observations.counts)
    )
    fitter = create_factor_fitter(training, Scaling.ROBUST)
    bases = (build_basis_columns(fitter, name, training.inputs.get_values(name), 2, 0.0) for name in names)
    strengths = [np.abs(residuals @ basis).max() for basis in bases]
    return [names[index] for index in np.sort(np.argsort(strengths)[-max_count:])]


def _find_redundant_numbers(training: TrainingSet, numbers: list[str]) -> set[str]:
    """Return each number that nearly duplicates an earlier one: its terms would double the cost and add nothing."""
    columns = pd.DataFrame({name: training.inputs.get_values(name) for name in numbers})
    correlations = columns.rank().corr(min_periods=max(2, len(columns) // 2)).abs()
    redundant: set[str] = set()
    for first, second in itertools.combinations(numbers, 2):
        if first not in redundant and correlations[first][second] > MAX_CORRELATION:
            redundant.add(second)
    return redundant


def _select_curves(fit: _AdditiveFit, names: list[str]) -> dict[TermSpec, float]:
    fitter = create_factor_fitter(fit.training, fit.spec.scaling)
    gains = {}
    for name in names:
        operand = Operand.from_name(name)
        columns = np.nan_to_num(
            fitter.fit_basis(operand, CURVE_BASIS_SIZE, CURVE_DECAY, True).build_columns(fitter.inputs)
        )
        gains[TermSpec(TermKind.SMOOTH, (operand,))] = fit.compute_gain(columns)
    return {spec: gain for spec, gain in gains.items() if gain > MIN_CURVE_GAIN}


def _select_pairs(fit: _AdditiveFit, names: list[str], existing: list[TermSpec]) -> dict[TermSpec, float]:
    fitter = create_factor_fitter(fit.training, fit.spec.scaling)
    inputs = fitter.inputs
    bases = [
        build_basis_columns(fitter, name, inputs.get_values(name), SURFACE_BASIS_SIZE, SURFACE_DECAY) for name in names
    ]
    pairs = list(itertools.combinations(range(len(names)), 2))
    if not pairs:
        return {}
    # The shortlist treats each pair's columns as orthogonal, so that two products give all scores and variances.
    columns = np.hstack(bases)
    columns -= fit.variances @ columns / fit.variances.sum()
    squared_scores = ((columns.T * fit.residuals) @ columns) ** 2
    inflation = 1 + CANDIDATE_SDS[:, None, None] ** 2 * ((columns.T**2 * fit.variances) @ columns**2)
    column_gains = CANDIDATE_SDS[:, None, None] ** 2 * squared_scores / inflation - np.log(inflation)
    starts = np.cumsum([0, *(basis.shape[1] for basis in bases[:-1])])
    rough_gains = np.add.reduceat(np.add.reduceat(column_gains, starts, axis=1), starts, axis=2).max(axis=0)
    threshold = MIN_PAIR_GAIN + MULTIPLICITY_SHARE * np.log(len(pairs))
    gains = {}
    for first, second in sorted(pairs, key=lambda pair: -rough_gains[pair])[:SHORTLIST_SIZE]:
        spec = TermSpec(TermKind.SMOOTH, (Operand.from_name(names[first]), Operand.from_name(names[second])))
        if (
            spec not in existing
            and (gain := fit.compute_gain(multiply_rowwise(bases[first], bases[second]))) > threshold
        ):
            has_number = not all(is_discrete(fitter.variables[names[index]]) for index in (first, second))
            size = next((size for min_gain, size in BASIS_SIZES_BY_GAIN if has_number and gain > min_gain), None)
            gains[replace(spec, basis_size=size)] = gain
    return gains


def _estimate_column_count(spec: TermSpec, model: ModelSpec) -> int:
    if len(spec.operands) == 1:
        return CURVE_BASIS_SIZE
    variables = [model.get_variable(name) for name in spec.variable_names]
    size = spec.basis_size or SURFACE_BASIS_SIZE
    return int(
        np.prod([len(getattr(variable, "levels", [0])) if is_discrete(variable) else size for variable in variables])
    )


def select_terms(base: ModelSpec, training: TrainingSet) -> tuple[list[TermSpec], list[Message]]:
    """Add curves, then pairs, to the terms of `base`, each time by score tests on the residuals of the model so far."""
    observations = training.observations
    order = np.random.default_rng(0).random(len(observations.labels))
    rows, counts = sample_by_label(observations.labels, observations.frequencies, order, MAX_ROW_COUNT)
    screened = training
    if len(rows) < len(order):
        # The weights are rescaled to the sample's size, since the sample holds only that much evidence.
        counts = counts * observations.frequencies[rows].sum() / counts.sum()
        screened = replace(training, observations=observations.select_rows(rows)._replace(counts=counts))
    slopes = {term.name for term in base.linear_terms}
    variables = [variable for variable in base.variables if variable.name in slopes and can_interact(variable)]
    value_counts = {v.name: pd.Series(screened.inputs.get_values(v.name)).nunique() for v in variables}
    variables = [variable for variable in variables if value_counts[variable.name] > 1]
    numbers = [variable.name for variable in variables if not is_discrete(variable) and value_counts[variable.name] > 2]
    curve_names = _rank_variables(screened, numbers, MAX_CURVE_CANDIDATES)
    paired_names = _rank_variables(screened, [variable.name for variable in variables], MAX_PAIRED_VARIABLES)

    specs = list(training.specs)
    column_budget = MAX_SMOOTH_COLUMNS
    pair_budget = MAX_PAIR_COUNT
    is_limited = len(curve_names) < len(numbers) or len(paired_names) < len(variables)
    redundant_names = _find_redundant_numbers(
        screened, [name for name in numbers if name in curve_names + paired_names]
    )
    curve_names = [name for name in curve_names if name not in redundant_names]
    paired_names = [name for name in paired_names if name not in redundant_names]
    fit = _AdditiveFit(base, screened)
    for round_index in range(1 + ROUND_COUNT):
        remaining_names = [name for name in curve_names if TermSpec.create_curve(name) not in specs]
        gains = _select_curves(fit, remaining_names)
        if round_index or not gains:
            gains |= _select_pairs(fit, paired_names, specs)
        spec_count = len(specs)
        for spec in sorted(gains, key=lambda spec: -gains[spec]):
            is_pair = len(spec.operands) == 2
            column_count = _estimate_column_count(spec, base)
            if column_count > column_budget or (is_pair and not pair_budget):
                is_limited = True
                continue
            specs.append(spec)
            column_budget -= column_count
            pair_budget -= is_pair
        if len(specs) == spec_count or round_index == ROUND_COUNT:
            break
        fit = _AdditiveFit(replace_terms(base, screened, specs), screened)
    messages = []
    if is_limited:
        text = (
            f"The flexible model limited its terms: it tried curves for {len(curve_names):,} of {len(numbers):,} "
            f"numbers and pairs among {len(paired_names):,} of {len(variables):,} inputs, and keeps at most "
            f"{MAX_PAIR_COUNT} pairs and {MAX_SMOOTH_COLUMNS} columns."
        )
        messages.append(Message("flexible_limits", text))
    return specs, messages
