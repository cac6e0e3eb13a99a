"""The predicted probability along one or two inputs, with the others held at typical values."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_neuron.analysis.contributions import compute_marginal_quantiles
from bayes_neuron.analysis.linear_predictor import Counterfactual, compute_linear_predictor, remove_level_effects
from bayes_neuron.analysis.predictive import Predictive, summarize_log_odds
from bayes_neuron.analysis.subsampling import sample_by_label
from bayes_neuron.common.arrays import Array
from bayes_neuron.design.observations import Observations
from bayes_neuron.design.variables import CategoricalVariable, Variable
from bayes_neuron.model.fitted import Draws
from bayes_neuron.model.spec import ModelSpec

MAX_POINT_COUNT = 600
MAX_LEVEL_COUNT = 10
MAX_CURVE_COUNT = 4
GRID_SIZE = 50
SHOWN_DRAW_COUNT = 25
CURVE_MARGIN = 0.02
# A straight boundary gets room around the data, where its uncertainty fans out.
MAP_MARGIN = 0.17
# A long tail beyond this probability is not drawn, so that it does not squeeze the other values into a corner.
TAIL_PROBABILITY = 0.005


class Axis(NamedTuple):
    variable: Variable
    values: Array
    is_continuous: bool

    @classmethod
    def create(
        cls, spec: ModelSpec, variable: Variable, max_levels: int = MAX_LEVEL_COUNT, margin: float = CURVE_MARGIN
    ) -> "Axis":
        if isinstance(variable, CategoricalVariable):
            levels = np.argsort(variable.shares, kind="stable")[::-1][:max_levels]
            return cls(variable, np.array(sorted(levels, key=variable.levels.__getitem__), float), False)
        if variable.is_binary:
            return cls(variable, np.array([variable.minimum, variable.maximum]), False)
        lower, upper = compute_marginal_quantiles(spec, variable, np.array([TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]))
        lower = max(variable.minimum, lower - 0.3 * (upper - lower))
        upper = min(variable.maximum, upper + 0.3 * (upper - lower))
        terms = [spec.terms[index] for index in spec.term_indices_by_variable[variable.name]]
        if any(not factor.expression.is_variable for term in terms for factor in term.factors):
            margin = 0.0  # a function may be undefined outside the data
        width = upper - lower
        # An age or a price stays near zero or above.
        floor = -CURVE_MARGIN * width if lower >= -CURVE_MARGIN * width else -np.inf
        return cls(variable, np.linspace(max(lower - margin * width, floor), upper + margin * width, GRID_SIZE), True)

    @property
    def is_truncated(self) -> bool:
        return isinstance(self.variable, CategoricalVariable) and len(self.values) < len(self.variable.levels)


@dataclass(frozen=True)
class Slice:
    x: Axis
    y: Axis | None
    result: Predictive  # each part is (y values, x values)
    log_odds: Array  # (a few draws, y values, x values)
    points: Array | None  # training cases to draw: x, y, label

    @property
    def is_map(self) -> bool:
        return self.y is not None and self.y.is_continuous


def select_axes(spec: ModelSpec, variables: list[Variable], margin: float = MAP_MARGIN) -> tuple[Axis, Axis | None]:
    """Return the axes for one or two inputs. A continuous one is horizontal."""
    axes = [Axis.create(spec, variable) for variable in sorted(variables, key=lambda v: spec.variable_indices[v.name])]
    if len(axes) == 1:
        return axes[0], None
    if all(axis.is_continuous for axis in axes):
        return Axis.create(spec, axes[0].variable, margin=margin), Axis.create(spec, axes[1].variable, margin=margin)
    x, y = sorted(axes, key=lambda axis: -len(axis.values))
    return x, Axis.create(spec, y.variable, max_levels=MAX_CURVE_COUNT)


def compute_slice(
    spec: ModelSpec, draws: Draws, x: Axis, y: Axis | None, observations: Observations | None = None
) -> Slice:
    """Group terms are at their average level, so the interval is that of the curve and not of a new group."""
    axes = [x] if y is None else [x, y]
    names = [axis.variable.name for axis in axes]
    grids = np.meshgrid(x.values, [0] if y is None else y.values)
    draws = remove_level_effects(draws, spec.find_group_terms(spec.numeric_grouping_names))
    row = spec.typical_values[None]
    counterfactual = Counterfactual(
        spec, draws, spec.create_inputs(row), compute_linear_predictor(spec, draws, row), names
    )
    log_odds = counterfactual.compute_log_odds({name: grid.ravel() for name, grid in zip(names, grids, strict=False)})
    shape = grids[0].shape
    shown = log_odds.T[:: max(1, log_odds.shape[1] // SHOWN_DRAW_COUNT)].reshape(-1, *shape).copy()
    points = None
    if observations is not None:
        order = np.random.default_rng(0).random(len(observations.labels))
        rows = sample_by_label(observations.labels, np.ones(len(order)), order, MAX_POINT_COUNT)[0]
        columns = [observations.values[rows, spec.variable_indices[name]] for name in (names[0], names[-1])]
        points = np.column_stack([*columns, observations.labels[rows]])
    return Slice(x, y, Predictive(*summarize_log_odds(log_odds, 0.95).reshape(3, *shape)), shown, points)
