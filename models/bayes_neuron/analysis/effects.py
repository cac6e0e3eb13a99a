"""Adjusted effects: predict every row under each value of an input, and average."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayes_neuron.analysis.linear_predictor import Counterfactual, compute_linear_predictor
from bayes_neuron.analysis.subsampling import sample_by_label
from bayes_neuron.common.arrays import Array, find_unique_rows, iter_chunk_slices
from bayes_neuron.common.errors import InputError, validate_choice
from bayes_neuron.common.formatting import format_list, format_value
from bayes_neuron.common.messages import logger
from bayes_neuron.common.probability import compute_median_and_interval, compute_sigmoid
from bayes_neuron.design.factor_fitting import compute_quantiles
from bayes_neuron.design.new_rows import parse_new_rows
from bayes_neuron.design.outcome import parse_counts
from bayes_neuron.design.variables import CategoricalVariable, Variable, is_discrete
from bayes_neuron.model.fitted import Draws, FittedModel
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.tables.table import Table
from bayes_neuron.tables.text import get_name_key

SCALES = ("difference", "ratio", "odds_ratio")
MAX_ROW_COUNT = 10_000
MAX_CONTRAST_COUNT = 200
MAX_SUBGROUP_COUNT = 100
# A numeric `by` with more distinct values than this is cut at its quartiles.
MAX_SUBGROUP_VALUES = 12


def find_variable(spec: ModelSpec, name: object) -> Variable | None:
    matches = [variable for variable in spec.variables if get_name_key(variable.name) == get_name_key(name)]
    return next((variable for variable in matches if variable.name == name), matches[0] if matches else None)


def select_default_values(variable: Variable, values: Array, weights: Array) -> Array:
    """Return every level of a category, or the quartiles of a number (a wider pair if they coincide)."""
    if isinstance(variable, CategoricalVariable):
        return np.arange(len(variable.levels), dtype=float)
    is_present = ~np.isnan(values)
    for tail in (0.25, 0.1, 0.02) if is_present.any() and not variable.is_binary else ():
        quantiles = compute_quantiles(values[is_present], weights[is_present], np.array([tail, 1 - tail]))
        if quantiles[0] < quantiles[1]:
            rounded = quantiles.round(1 - int(np.floor(np.log10(np.ptp(quantiles)))))
            return rounded if variable.minimum <= rounded[0] and rounded[1] <= variable.maximum else quantiles
    return np.array([variable.minimum, variable.maximum])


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


def subsample_rows(model: FittedModel, values: Array, weights: Array, max_count: int) -> tuple[Array, Array]:
    """Merge equal rows. Beyond `max_count`, sample along the log odds and keep the rows of highest risk."""
    if len(values) <= 100 * max_count or len(find_unique_rows(values[:2000])[0]) < 1000:
        first_indices, inverse = find_unique_rows(values)
        values = values[first_indices]
        weights = np.bincount(inverse, weights)
    if len(values) <= max_count:
        return values, weights
    scores = compute_ranking_scores(model, values)
    # The few rows of high risk carry the effect on a rare outcome, so they are a stratum of their own.
    variances = compute_sigmoid(scores) * compute_sigmoid(-scores)
    is_influential = variances > 4 * np.average(variances, weights=weights)
    indices, weights = sample_by_label(is_influential, weights, scores, max_count)
    return values[indices], weights


def compute_ranking_scores(model: FittedModel, values: Array) -> Array:
    """Return approximate log odds for ordering rows: at the posterior mean, with typical values where missing."""
    filled = np.where(np.isnan(values), model.spec.typical_values, values) if np.isnan(values).any() else values
    return np.nan_to_num(compute_linear_predictor(model.spec, model.draws.compute_mean(), filled)[:, 0])


def compute_average_probabilities(
    spec: ModelSpec, draws: Draws, rows: Array, weights: Array, name: str, values: Array, log_odds: Array | None = None
) -> Array:
    """Return the weighted mean probability (values, draws) with the variable set to each value in every row."""
    totals = np.zeros((len(values), len(draws.weights)))
    for chunk in iter_chunk_slices(len(rows), len(draws.weights), 2_000_000):
        counterfactual = Counterfactual(spec, draws, rows[chunk], [name], None if log_odds is None else log_odds[chunk])
        for total, value in zip(totals, values, strict=True):
            changed = counterfactual.compute_log_odds({name: value})
            total += weights[chunk] @ compute_sigmoid(changed, out=changed)
    return totals / weights.sum()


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
) -> pd.DataFrame:
    """`rows` have a weight of zero where they are unusable. `table` is their source, unless they are training rows."""
    validate_choice("scale", scale, SCALES)
    spec = model.spec
    variable = find_variable(spec, name)
    if variable is None:
        raise InputError(
            f"{name!r} is not an input of the model. Its inputs are {format_list(spec.variable_indices, 20)}."
        )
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

    def summarize_subgroup(mask: Array) -> pd.DataFrame:
        sample, sample_weights = subsample_rows(model, rows[mask], weights[mask], MAX_ROW_COUNT)
        probabilities = compute_average_probabilities(
            spec, model.draws, sample, sample_weights, variable.name, contrast_values
        )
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
