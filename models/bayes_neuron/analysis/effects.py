"""Adjusted effects: predict every row under each value of an input, and average."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayes_neuron.analysis.averaging import Population
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError, validate_boolean, validate_choice
from bayes_neuron.common.formatting import format_list, format_value
from bayes_neuron.common.messages import logger
from bayes_neuron.common.probability import compute_median_and_interval
from bayes_neuron.design.factors import NumericFactor
from bayes_neuron.design.new_rows import parse_new_rows
from bayes_neuron.design.outcome import parse_counts
from bayes_neuron.design.variables import CategoricalVariable, Variable, is_discrete, is_grouping_only
from bayes_neuron.model.fitted import FittedModel
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.tables.table import Table
from bayes_neuron.tables.text import get_name_key

SCALES = ("difference", "ratio", "odds_ratio")
MAX_ROW_COUNT = 10_000
MAX_CONTRAST_COUNT = 200
MAX_SUBGROUP_COUNT = 100
# A numeric `by` with more distinct values than this is cut at its quartiles.
MAX_SUBGROUP_VALUES = 12
MAX_UNROUNDED_VALUES = 50
# A curve is followed over these quantiles, and turns if an extreme lies beyond both ends with this probability.
CURVE_PROBABILITIES = np.linspace(0.02, 0.98, 25)
MIN_TURN_PROBABILITY = 0.975
# The change between the quartiles, and the sd of the whole change, must both be below this share of the whole.
MAX_INNER_CHANGE_RATIO = 0.25


def find_variable(spec: ModelSpec, name: object) -> Variable | None:
    matches = [variable for variable in spec.variables if get_name_key(variable.name) == get_name_key(name)]
    return next((variable for variable in matches if variable.name == name), matches[0] if matches else None)


def select_quantile_values(values: Array, weights: Array, probabilities: Array) -> Array:
    """Return the distinct quantiles of a number: observed values if it has few, and otherwise rounded."""
    is_present = ~np.isnan(values)
    values = values[is_present]
    quantiles = np.quantile(values, probabilities, weights=weights[is_present], method="inverted_cdf")
    if not np.ptp(quantiles) or len(pd.unique(values)) <= MAX_UNROUNDED_VALUES:
        return np.unique(quantiles)
    rounded = quantiles.round(1 - int(np.floor(np.log10(np.ptp(quantiles)))))
    return np.unique(np.where((values.min() <= rounded) & (rounded <= values.max()), rounded, quantiles))


def select_default_values(variable: Variable, values: Array, weights: Array) -> Array:
    """Return every level of a category, or the quartiles of a number (a wider pair if they coincide)."""
    if isinstance(variable, CategoricalVariable):
        return np.arange(len(variable.levels), dtype=float)
    for tail in (0.25, 0.1, 0.02) if not np.isnan(values).all() and not variable.is_binary else ():
        quantiles = select_quantile_values(values, weights, np.array([tail, 1 - tail]))
        if len(quantiles) == 2:
            return quantiles
    return np.array([variable.minimum, variable.maximum])


def find_turning_points(
    spec: ModelSpec, population: Population, variable: Variable, values: Array, weights: Array
) -> Array | None:
    """Return a number's values of lowest and of highest mean probability, if its quartiles would miss its curve.

    They do if it clearly turns, or if most of a clear change lies outside them.
    """
    terms = [spec.terms[index] for index in spec.term_indices_by_variable[variable.name]]
    factors = [factor for term in terms for factor in term.factors if variable.name in factor.expression.variable_names]
    is_straight = all(isinstance(factor, NumericFactor) and factor.expression.is_variable for factor in factors)
    if is_discrete(variable) or (is_straight and variable.name not in spec.numeric_grouping_names):
        return None
    grid = select_quantile_values(values, weights, CURVE_PROBABILITIES)
    probabilities = population.compute_average_probabilities(variable.name, grid)
    lowest = probabilities.mean(axis=1).argmin()
    highest = probabilities.mean(axis=1).argmax()
    ends = probabilities[[0, -1]]
    trough_share = (probabilities[lowest] < ends).mean(axis=1).min()
    peak_share = (probabilities[highest] > ends).mean(axis=1).min()
    changes = probabilities[highest] - probabilities[lowest]
    lower, upper = select_default_values(variable, values, weights)
    inner_change = np.ptp(np.interp([lower, upper], grid, probabilities.mean(axis=1)))
    is_outside = MAX_INNER_CHANGE_RATIO * changes.mean() > max(inner_change, changes.std())
    return grid[[lowest, highest]] if is_outside or max(trough_share, peak_share) > MIN_TURN_PROBABILITY else None


def _parse_values(variable: Variable, values: Any) -> Array:
    values = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if len(values) < 2:
        raise InputError("`values=` needs two or more values; each is compared with the first.")
    parsed = variable.parse_column(Table(pd.DataFrame({variable.name: values}, dtype=object)).get_column(variable.name))
    is_invalid = np.isnan(parsed.values) | (isinstance(variable, CategoricalVariable) & (parsed.values < 0))
    if is_invalid.any():
        allowed = (
            f" Its levels are {format_list(variable.levels, 12)}." if isinstance(variable, CategoricalVariable) else ""
        )
        raise InputError(
            f"`values=` has {values[is_invalid.argmax()]!r}, which is not a value of {variable.name}.{allowed}"
        )
    for note in parsed.notes.values():
        logger.warning(f"In `values=`, {note}.")
    return parsed.values


def select_new_terms(spec: ModelSpec, name: str, by_name: str | None, new_groups: bool | None) -> list[int]:
    """Return the group terms whose population an effect averages over, in place of their observed levels.

    By default these are the terms of each grouping by which the input's effect varies, as in (x | g) or (1 | g:x).
    """
    terms = spec.group_terms
    is_group_contrast = is_grouping_only(spec.get_variable(name))
    varying_names = {
        grouping
        for term in terms
        if name in term.variable_names and term.grouping_names != (name,) and not is_group_contrast
        for grouping in term.grouping_names
    }
    indices = spec.find_group_terms(varying_names - {name}) if new_groups is None else range(len(terms) * new_groups)
    # A contrast of levels, or an effect for each level, is about the observed ones.
    return [
        index
        for index in indices
        if (name not in terms[index].grouping_names or (len(terms[index].grouping_names) > 1 and not is_group_contrast))
        and (by_name not in terms[index].grouping_names)
    ]


def compute_best_shares(probabilities: Array) -> Array:
    """Return the share of draws in which each row of `probabilities` (values, draws) is the highest."""
    return np.bincount(probabilities.argmax(axis=0), minlength=len(probabilities)) / probabilities.shape[1]


def summarize_contrasts(
    variable: Variable, values: Array, probabilities: Array, scale: str, level: float
) -> pd.DataFrame:
    """Compare each value with the first. A difference is estimated by its mean, and a ratio by its median."""
    if scale == "difference":
        contrasts = probabilities[1:] - probabilities[0]
    else:
        measures = probabilities if scale == "ratio" else probabilities / (1 - probabilities)
        contrasts = measures[1:] / measures[0]
    median, lower, upper = compute_median_and_interval(contrasts.T, level)
    names = [variable.format_value(value) for value in values]
    table = pd.DataFrame(
        {
            "estimate": contrasts.mean(axis=1) if scale == "difference" else median,
            "lower": lower,
            "upper": upper,
            "p_positive": (probabilities[1:] > probabilities[0]).mean(axis=1),
            "probability": probabilities[1:].mean(axis=1),
            "reference_probability": probabilities[0].mean(),
        },
        pd.Index([f"{variable.name}: {name} vs {names[0]}" for name in names[1:]], name="contrast"),
    )
    if is_discrete(variable):
        best_shares = compute_best_shares(probabilities)
        table = table.assign(p_best=best_shares[1:], reference_p_best=best_shares[0])
    return table


def _find_subgroups(spec: ModelSpec, by: object, rows: Array, table: Table | None) -> tuple[str, dict[str, Array]]:
    """Return the name of `by`, and a row mask for each of its subgroups."""
    variable = find_variable(spec, by)
    if variable is not None:
        name = variable.name
        values = rows[:, spec.variable_indices[name]]
        format_label = variable.format_value
    elif table is not None:
        column = table.get_column(by)
        name = column.name
        codes, texts = column.labels
        values = np.where(codes < 0, np.nan, codes) if column.plain_numbers is None else column.plain_numbers.values
        format_label = (lambda code: texts[int(code)]) if column.plain_numbers is None else format_value  # type: ignore[assignment]
    else:
        raise InputError(f"`by=` is {by!r}, which is not an input of the model. For another column, pass `table=`.")
    is_category = isinstance(variable, CategoricalVariable) or (variable is None and column.plain_numbers is None)
    distinct = np.unique(values[~np.isnan(values)])
    if is_category or len(distinct) <= MAX_SUBGROUP_VALUES:
        if len(distinct) > MAX_SUBGROUP_COUNT:
            raise InputError(f"`by=` {name} has {len(distinct):,} subgroups; the limit is {MAX_SUBGROUP_COUNT}.")
        labels = np.array([format_label(value) for value in distinct])
        masks = {str(label): np.isin(values, distinct[labels == label]) for label in labels}
    else:
        edges = np.unique(np.nanquantile(values, np.linspace(0, 1, 5)))
        bands = np.where(np.isnan(values), -1, np.searchsorted(edges[1:-1], values))
        masks = {f"{format_label(edges[i])} to {format_label(edges[i + 1])}": bands == i for i in range(len(edges) - 1)}
    return name, masks | {"missing": np.isnan(values)}


def estimate_effect(
    model: FittedModel,
    rows: Array,
    weights: Array,
    table: Table | None,
    name: object,
    values: Any,
    by: object,
    scale: str,
    level: float,
    new_groups: bool | None,
) -> pd.DataFrame:
    """`rows` have a weight of zero where they are unusable. `table` is their source, unless they are training rows."""
    validate_choice("scale", scale, SCALES)
    spec = model.spec
    if new_groups is not None:
        validate_boolean("new_groups", new_groups)
    if new_groups and not spec.group_terms:
        raise InputError("`new_groups=True` needs a group term, and the model has none. Remove it.")
    variable = find_variable(spec, name)
    if variable is None:
        raise InputError(f"{name!r} is not an input of the model. Its inputs are {format_list(spec.column_names, 20)}.")
    if values is None:
        is_used = weights > 0
        contrast_values = select_default_values(
            variable, rows[is_used, spec.variable_indices[variable.name]], weights[is_used]
        )
    else:
        contrast_values = _parse_values(variable, values)
    if len(contrast_values) > MAX_CONTRAST_COUNT:
        raise InputError(
            f"{variable.name} has more than {MAX_CONTRAST_COUNT} values to compare. Choose some with `values=`."
        )

    by_variable = None if by is None else find_variable(spec, by)
    new_term_indices = select_new_terms(spec, variable.name, by_variable.name if by_variable else None, new_groups)

    def summarize_subgroup(mask: Array) -> pd.DataFrame:
        population = Population(spec, model.draws, rows[mask], weights[mask], MAX_ROW_COUNT, new_term_indices)
        probabilities = population.compute_average_probabilities(variable.name, contrast_values)
        if np.isnan(probabilities).any():
            raise InputError(f"A term of the model is undefined at these values of {variable.name}. Change `values=`.")
        return summarize_contrasts(variable, contrast_values, probabilities, scale, level)

    if by is None:
        result = summarize_subgroup(weights > 0)
    else:
        by_name, masks = _find_subgroups(spec, by, rows, table)
        masks = {label: mask & (weights > 0) for label, mask in masks.items()}
        subgroups = {label: summarize_subgroup(mask) for label, mask in masks.items() if mask.any()}
        result = pd.concat(subgroups, names=[by_name])
    return result.rename_axis(columns=f"{scale.replace('_', ' ')} of P({spec.outcome})")


def get_row_weights(model: FittedModel, table: Table) -> tuple[Array, Array]:
    """Return a new table's values, and the number of cases in each row; zero where it is unusable."""
    rows = parse_new_rows(model.spec, table)
    weights = rows.is_usable.astype(float)
    for name in filter(None, (model.spec.outcome.counts, model.spec.outcome.trials)):
        if table.has_column(name):
            weights *= np.nan_to_num(parse_counts(table.get_column(name)))
    if not weights.any():
        raise InputError(f"The table has no usable row: {next(iter(rows.notes), 'it is empty')}.")
    return rows.values, weights
