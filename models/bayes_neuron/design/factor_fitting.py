"""Centres, scales, levels and knots, estimated from the training rows."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.limits import MAX_CATEGORY_LEVELS
from bayes_neuron.design.expressions import CALENDAR_LEVELS, Expression, Inputs
from bayes_neuron.design.factors import BasisFactor, CategoricalFactor, Factor, NumericFactor
from bayes_neuron.design.term_specs import Operand
from bayes_neuron.design.variables import (
    CategoricalVariable,
    NumericVariable,
    Variable,
    compute_mean_and_sd,
    is_two_valued,
    order_levels,
)
from bayes_neuron.tables.text import normalize_text

IQR_PER_SD = 1.349
KNOT_COUNT = 65
# A curve's own end slopes set in over this share of the ranks, with this prior sd per robust sd of the input.
TAIL_SHARE = 0.25
TAIL_SLOPE_SD = 1.0
# An end slope is that of the chord over this share of the range. It continues for this many ranges.
END_CHORD_SHARE = 0.05
EXTRAPOLATION_RANGE_COUNT = 10_000


class Scaling(StrEnum):
    ROBUST = "robust"
    STANDARD = "standard"
    RAW = "raw"


def compute_quantiles(values: Array, counts: Array | None, probabilities: Array) -> Array:
    """Return quantiles that are symmetric under negation, and the same for counted rows as for repeated ones."""
    if counts is None:
        ordered = np.sort(values)
        cumulative = np.arange(1, len(values) + 1)
    else:
        order = np.argsort(values)
        ordered = values[order]
        cumulative = np.cumsum(counts[order])
    ranks = probabilities * cumulative[-1]
    lower = np.searchsorted(cumulative, ranks, "left")
    upper = np.minimum(np.searchsorted(cumulative, ranks, "right"), len(values) - 1)
    return (ordered[lower] + ordered[upper]) / 2


def compute_robust_scale(values: Array, counts: Array | None, sd: float) -> tuple[float, float]:
    """Return the median, and a scale that a long tail or an outlier cannot inflate."""
    lower, median, upper = compute_quantiles(values, counts, np.array([0.25, 0.5, 0.75]))
    scale = (upper - lower) / IQR_PER_SD
    if median in (lower, upper):
        # In a mostly constant column, the values that differ from the constant set the scale.
        differs = values != median
        deviations = np.abs(values[differs] - median)
        scale = max(scale, compute_quantiles(deviations, None if counts is None else counts[differs], np.array(0.5)))
    return float(median), float(min(sd, scale))


def compute_ranks(masses: Array) -> Array:
    """Return positions in (0, 1) for sorted values. The square root keeps a heavily tied one from filling the axis."""
    widths = np.sqrt(masses)
    return (np.cumsum(widths) - widths / 2) / widths.sum()


def _tabulate_tails(knots: Array, ranks: Array) -> Array:
    """Return a column for each end that is zero in the middle, and whose slope grows towards that end."""
    midpoints = (ranks[1:] + ranks[:-1]) / 2
    lower, upper = (np.diff(knots) * np.maximum(1 - side / TAIL_SHARE, 0) for side in (midpoints, 1 - midpoints))
    columns = [np.append(np.cumsum(lower[::-1])[::-1], 0), np.append(0, np.cumsum(upper))]
    return TAIL_SLOPE_SD * np.column_stack(columns)


def _extend_ends(knots: Array, table: Array) -> tuple[Array, Array]:
    """Add a distant knot at each end, so that interpolation continues every column along its end slope."""
    inner = knots[[0, -1]] + END_CHORD_SHARE * np.ptp(knots) * np.array([1, -1])
    chords = table[[0, -1]] - np.column_stack([np.interp(inner, knots, column) for column in table.T])
    first, last = table[[0, -1]] + chords * EXTRAPOLATION_RANGE_COUNT / END_CHORD_SHARE
    distance = EXTRAPOLATION_RANGE_COUNT * np.ptp(knots)
    return np.r_[knots[0] - distance, knots, knots[-1] + distance], np.vstack([first, table, last])


@dataclass(frozen=True)
class FactorFitter:
    variables: dict[str, Variable]
    inputs: Inputs  # with NaN where missing
    counts: Array | None
    scaling: Scaling
    references: dict[str, object] = field(default_factory=dict)  # by the label of a derived category

    def get_present_values(self, expression: Expression) -> tuple[Array, Array | None]:
        values = expression.evaluate(self.inputs)
        is_present = ~np.isnan(values)
        counts = self.counts
        if not is_present.all():
            values = values[is_present]
            counts = None if counts is None else counts[is_present]
        if not len(values) or values.min() == values.max():
            raise InputError(f"{expression.label} is constant in the rows used. Remove it from `formula=`.")
        return values, counts

    def is_categorical(self, operand: Operand) -> bool:
        expression = operand.expression
        is_category = expression.is_variable and isinstance(self.variables[expression.label], CategoricalVariable)
        return is_category or operand.is_categorical

    def fit_factor(self, operand: Operand) -> NumericFactor | CategoricalFactor:
        if self.is_categorical(operand):
            return self.fit_categorical(operand.expression)
        return NumericFactor(operand.expression, *self.fit_scale(*self.get_present_values(operand.expression)))

    def fit_scale(self, values: Array, counts: Array | None) -> tuple[float, float]:
        """Return the centre and the scale of numbers without gaps."""
        if self.scaling is Scaling.RAW:
            return 0.0, 1.0
        center, scale = compute_mean_and_sd(values, counts)
        if is_two_valued(values):
            return center, float(values.max() - values.min())
        if self.scaling is Scaling.ROBUST:
            return compute_robust_scale(values, counts, scale)
        return center, scale

    def compute_variance(self, factor: Factor) -> float:
        """Return the total variance of a factor's standardized columns, with 1 for any number of three values."""
        if isinstance(factor, CategoricalFactor):
            variance = 1 - float(np.square(factor.centers).sum())
            return variance / 2 if len(factor.levels) == 2 else variance
        variable = self.variables[factor.expression.label] if factor.expression.is_variable else None
        if isinstance(variable, NumericVariable) and variable.is_binary:
            return (variable.sd / (variable.maximum - variable.minimum)) ** 2
        return 1.0

    def fit_categorical(self, expression: Expression) -> CategoricalFactor:
        variable = self.variables[expression.label] if expression.is_variable else None
        if isinstance(variable, CategoricalVariable):
            codes = list(map(float, range(len(variable.levels))))
            levels = variable.levels
            shares = variable.shares
        else:
            values, counts = self.get_present_values(expression)
            distinct, inverse = np.unique(values, return_inverse=True)
            names = CALENDAR_LEVELS.get(expression.operation)
            texts = [names[int(value)] if names else normalize_text(value) for value in distinct]
            sizes = np.bincount(inverse, counts)
            order = order_levels(expression.label, sizes, texts, self.references.get(expression.label), bool(names))
            codes = distinct[order].tolist()
            levels = [texts[index] for index in order]
            shares = (sizes[order] / sizes.sum()).tolist()
        if len(levels) > MAX_CATEGORY_LEVELS:
            raise InputError(
                f"{expression.label} has {len(levels):,} levels; the limit for a category is {MAX_CATEGORY_LEVELS:,}. "
                "Name it in `groups=` or `exclude=`."
            )
        return CategoricalFactor(
            expression, codes, levels, [0.0] * len(levels) if self.scaling is Scaling.RAW else shares
        )

    def fit_basis(self, operand: Operand, size: int, decay: float, is_curve: bool) -> BasisFactor:
        """Tabulate centred cosines of the rank, scaled by frequency**−decay. A category gets centred indicators.

        With `is_curve`, two more columns free the slopes at the ends, which continue beyond the range. All columns are
        then uncorrelated with the value, so that a slope beside them keeps its meaning.
        """
        expression = operand.expression
        if self.is_categorical(operand):
            factor = self.fit_categorical(expression)
            order = np.argsort(factor.codes)
            table = np.eye(len(order))[order] - factor.centers
            table = 2 * table[:, 1:] if len(order) == 2 else np.sqrt(2) * table
            return BasisFactor(expression, np.array(factor.codes)[order].tolist(), table.tolist())
        values, counts = self.get_present_values(expression)
        knots = np.unique(compute_quantiles(values, counts, np.linspace(0, 1, KNOT_COUNT)))
        # Each value is split between its two neighbouring knots, which makes sums over knots exact.
        positions = np.interp(values, knots, np.arange(len(knots)))
        lower = np.minimum(positions.astype(int), len(knots) - 2)
        weights = np.ones(len(values)) if counts is None else counts
        upper_weights = weights * (positions - lower)
        masses = np.bincount(lower, weights - upper_weights, len(knots)) + np.bincount(lower + 1, upper_weights)
        masses /= masses.sum()
        ranks = compute_ranks(masses)
        frequencies = np.arange(1, min(size, len(knots) - 1) + 1)
        table = np.sqrt(2) * np.cos(np.pi * np.outer(ranks, frequencies)) / frequencies**decay
        if is_curve:
            scale = compute_robust_scale(values, counts, compute_mean_and_sd(values, counts)[1])[1]
            table = np.hstack([table, _tabulate_tails(knots / scale, ranks)])
        table -= masses @ table
        if is_curve:
            deviations = (knots - masses @ knots) / np.ptp(knots)
            table -= np.outer(deviations, (masses * deviations) @ table / (masses @ deviations**2))
            knots, table = _extend_ends(knots, table)
        return BasisFactor(expression, knots.tolist(), table.round(9).tolist())
