"""The weights as tables."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.common.probability import compute_median_and_interval, compute_tail_probabilities
from bayes_neuron.design.factors import Factor, NumericFactor
from bayes_neuron.design.variables import NumericVariable
from bayes_neuron.model.fitted import FittedModel, get_level_labels
from bayes_neuron.model.spec import ModelSpec

_COLUMNS = ["mean", "sd", "lower", "upper", "odds_ratio", "odds_lower", "odds_upper", "p_positive"]

MAX_LOWER_POWER_LOG_ODDS = 7.0

INTERACTION_NOTE = "An input that interacts is shown with its partner at zero or at its reference level."


def summarize_draws(draws: Array, level: float) -> pd.DataFrame:
    blocks = [np.empty((0, len(_COLUMNS)))]
    for columns in iter_chunk_slices(draws.shape[1], len(draws), 2_000_000):
        values = np.sort(np.ascontiguousarray(draws[:, columns].T, float))
        median, lower, upper = np.quantile(values, [0.5, *compute_tail_probabilities(level)], axis=1)
        with np.errstate(over="ignore"):
            odds = np.exp([median, lower, upper])
        moments = values.mean(axis=1), values.std(axis=1)
        blocks.append(np.column_stack([*moments, lower, upper, *odds, (values > 0).mean(axis=1)]))
    return pd.DataFrame(np.vstack(blocks), columns=_COLUMNS)


def summarize_model(model: FittedModel, level: float = 0.95) -> pd.DataFrame:
    table = summarize_draws(model.get_draws("w"), level)
    if model.spec.sd_names:
        table = pd.concat([table, summarize_draws(model.sds, level)[_COLUMNS[:4]]])
    table = table.set_axis(pd.Index(model.spec.summary_names, name="weight"))
    return table.join(model.diagnostics).rename_axis(columns=f"log odds of {model.spec.outcome}")


def summarize_levels(model: FittedModel, level: float = 0.95) -> pd.DataFrame:
    """Return each group level's effect on the log odds, on the index (term, level)."""
    tables = {}
    for term, draws in zip(model.spec.group_terms, model.draws.levels, strict=True):
        table = summarize_draws(draws[:: 1 + draws.size // 30_000_000], level)[_COLUMNS[:4]] * term.unit_scale
        tables[term.name] = table.set_axis(get_level_labels(model.spec, term))
    return pd.concat(tables, names=["term", "level"])


class WeightStep(NamedTuple):
    """A weight, with the change of its input for which an odds ratio is shown."""

    column: int
    label: str
    size: float


def _get_round_step(spec: ModelSpec, factor: Factor) -> float:
    """Return the range of a two-valued number, or 1, 2 or 5 times a power of ten near the number's spread."""
    if not isinstance(factor, NumericFactor):
        return 1.0
    scale = factor.standardization.scale if factor.projected_expressions and factor.standardization else factor.scale
    variable = spec.get_variable(factor.expression.label) if factor.expression.is_variable else None
    if isinstance(variable, NumericVariable):
        if variable.is_binary:
            return variable.maximum - variable.minimum
        scale = variable.sd if spec.scaling == "raw" else scale
        if variable.minimum % 1 == variable.maximum % 1 == 0 and variable.maximum - variable.minimum > 1:
            scale = max(scale, 1.0)  # a count changes in whole units
    candidates = 10.0 ** np.floor(np.log10(scale)) * np.array([1, 2, 5, 10])
    return float(candidates[np.abs(np.log(candidates / scale)).argmin()])


def select_weight_steps(model: FittedModel, variable_order: Array, max_count: int) -> list[WeightStep]:
    """Return the weights of the most important inputs: main effects, then interactions, then indicators."""
    spec = model.spec
    term_indices: dict[int, None] = {}
    for variable_index in variable_order[:max_count]:
        indices = spec.term_indices_by_variable[spec.variables[variable_index].name]
        term_indices |= dict.fromkeys(index for index in indices if index < len(spec.linear_terms))
    terms = spec.linear_terms
    curved_expressions = {
        term.factors[0].expression
        for term in spec.smooth_terms
        if len(term.variable_names) == 1 and len(term.factors) == 1
    }
    factors = (factor for term in terms for factor in term.factors if isinstance(factor, NumericFactor))
    lower_powers = {expression for factor in factors for expression in factor.projected_expressions}
    mean_magnitudes = np.abs(model.draws.weights.mean(axis=0))
    steps = []
    for index in sorted(term_indices, key=lambda index: (terms[index].is_missing_indicator, len(terms[index].factors))):
        term = terms[index]
        sizes = [_get_round_step(spec, factor) for factor in term.factors]
        suffix = ", per " + " × ".join(f"{size:,.10g}" for size in sizes if size != 1) if set(sizes) != {1} else ""
        if (
            len(term.factors) == 1
            and term.factors[0].expression in curved_expressions
            and not term.is_missing_indicator
        ):
            suffix += " (trend of a curve)"
        columns = np.r_[spec.get_term_columns(index)]
        # Beside year², the weight of year is the slope in the year 0: no odds ratio that a reader can use.
        is_lower_power = any(factor.expression in lower_powers for factor in term.factors)
        if is_lower_power and mean_magnitudes[columns].max() * np.prod(sizes) > MAX_LOWER_POWER_LOG_ODDS:
            continue
        # One category with many levels must leave room for the other inputs.
        max_level_count = max(max_count // 2, max_count - len(term_indices) + 1)
        for column in np.sort(columns[np.argsort(-mean_magnitudes[columns], kind="stable")[:max_level_count]]):
            steps.append(WeightStep(int(column), spec.weight_names[column] + suffix, float(np.prod(sizes))))
    return steps[:max_count]


def summarize_intervals(draws: Array, labels: list[str]) -> pd.DataFrame:
    """Return the median and 95% interval of each column of `draws`."""
    return pd.DataFrame(compute_median_and_interval(draws).T, labels, ["estimate", "lower", "upper"])


def compute_step_log_odds(weights: Array, steps: list[WeightStep]) -> Array:
    return weights[..., [step.column for step in steps]] * [step.size for step in steps]


def summarize_odds_ratios(model: FittedModel, steps: list[WeightStep]) -> pd.DataFrame:
    log_odds = compute_step_log_odds(model.draws.weights, steps)
    with np.errstate(over="ignore"):
        table = np.exp(summarize_intervals(log_odds, [step.label for step in steps]))
    return table.assign(p_positive=(log_odds > 0).mean(axis=0))
