"""The table and the equation for a paper."""

import numpy as np
import pandas as pd

from bayes_neuron.analysis.summary import WeightStep, summarize_odds_ratios
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.formatting import format_number
from bayes_neuron.common.probability import NORMAL_QUANTILE_975
from bayes_neuron.design.factors import CategoricalFactor
from bayes_neuron.design.model_data import ModelData
from bayes_neuron.design.observations import Observations
from bayes_neuron.design.terms.linear import LinearTerm
from bayes_neuron.logistic.energy import EnergyFunction
from bayes_neuron.logistic.laplace import LaplaceApproximation
from bayes_neuron.logistic.reductions import merge_equal_rows
from bayes_neuron.model.fitted import FittedModel
from bayes_neuron.model.posterior import Posterior

MAX_EQUATION_WEIGHTS = 40
FLAT_PRECISION = 1e-6
# A larger standard error, for one standard deviation of the input, shows that the estimate is infinite.
MAX_FINITE_ERROR = 10
_COLUMNS = ["input", "level", "rows", "events"]
_ODDS_COLUMNS = [f"{kind}_{part}" for kind in ("crude", "adjusted") for part in ("odds_ratio", "lower", "upper")]


def _compute_crude_log_odds(columns: Array, labels: Array, counts: Array | None) -> Array:
    """Return the maximum-likelihood estimate and Wald interval (columns, 3) of a model with these columns alone."""
    scales = np.maximum(columns.std(axis=0), 1e-300)
    design = np.column_stack([np.ones(len(columns)), (columns - columns.mean(axis=0)) / scales])
    posterior = Posterior(merge_equal_rows(ModelData(design, labels, counts)), np.full(design.shape[1], FLAT_PRECISION))
    approximation = LaplaceApproximation.from_energy(EnergyFunction.from_posterior(posterior))
    errors = np.sqrt(approximation.covariance.diagonal()[1:, None])
    intervals = approximation.mode[1:, None] + errors * [0, -NORMAL_QUANTILE_975, NORMAL_QUANTILE_975]
    return np.where(errors < MAX_FINITE_ERROR, intervals / scales[:, None], np.nan)


def _describe_term(
    model: FittedModel, term: LinearTerm, start: int, steps: list[WeightStep], observations: Observations
) -> list[list[object]]:
    spec = model.spec
    factor = term.factors[0]
    inputs = spec.create_inputs(observations.values)._replace(was_missing=np.isnan(observations.values))
    is_used = np.ones(len(observations.labels), bool)
    if not term.is_missing_indicator:
        for name in term.variable_names:
            is_used &= ~np.isnan(inputs.get_values(name))
    columns = term.build_columns(inputs)[is_used]
    cases = observations.frequencies[is_used]
    labels = observations.labels[is_used]
    crude = np.full((columns.shape[1], 3), np.nan)
    if len(term.factors) == 1:
        crude = _compute_crude_log_odds(columns, labels, None if observations.counts is None else cases)

    def count_cases(mask: Array) -> list[int]:
        return [round(float(cases @ mask)), round(float(cases @ (mask * labels)))]

    is_binary = (
        len(term.factors) == 1
        and factor.expression.is_variable
        and getattr(spec.get_variable(factor.expression.label), "is_binary", False)
    )
    level_names: list[str] = []
    indicators = columns
    if term.is_missing_indicator:
        level_names = ["", "missing"]
    elif len(term.factors) == 1 and isinstance(factor, CategoricalFactor):
        level_names = factor.levels
    elif is_binary:
        level_names = [f"{columns.min():g}", f"{columns.max():g}"]
        indicators = (columns == columns.max()).astype(float)
    input_name = factor.expression.label if len(term.factors) == 1 else term.name
    rows: list[list[object]] = []
    if level_names and not term.is_missing_indicator:
        rows.append(
            [
                input_name,
                f"{level_names[0]} (reference)",
                *count_cases(1 - indicators.sum(axis=1)),
                1.0,
                np.nan,
                np.nan,
                1.0,
                np.nan,
                np.nan,
            ]
        )
    adjusted = summarize_odds_ratios(model, steps).to_numpy()[:, :3]
    for step, adjusted_ratios in zip(steps, adjusted, strict=True):
        index = step.column - start
        with np.errstate(over="ignore"):
            ratios = [*np.exp(crude[index] * step.size), *adjusted_ratios]
        if level_names:
            rows.append([input_name, level_names[index + 1], *count_cases(indicators[:, index]), *ratios])
        else:
            level = step.label.removeprefix(input_name).strip(", ") if len(term.factors) == 1 else step.label
            level = level if "per" in level or len(term.factors) > 1 else f"per 1 {level}".strip()
            rows.append([input_name, level, *count_cases(np.ones(len(cases))), *ratios])
    return rows


def build_publication_table(model: FittedModel, observations: Observations, steps: list[WeightStep]) -> pd.DataFrame:
    """Return cases and events by level, with crude and adjusted odds ratios, in the model's order of terms."""
    spec = model.spec
    steps_by_term: dict[int, list[WeightStep]] = {}
    for step in sorted(steps):
        steps_by_term.setdefault(int(np.searchsorted(spec.column_starts, step.column, "right")) - 1, []).append(step)
    rows = []
    for index, term_steps in steps_by_term.items():
        rows += _describe_term(model, spec.linear_terms[index], spec.column_starts[index], term_steps, observations)
    return pd.DataFrame(rows, columns=_COLUMNS + _ODDS_COLUMNS)


def format_equation(model: FittedModel) -> str:
    """Return the log odds with posterior mean weights."""
    spec = model.spec
    means = model.draws.weights.mean(axis=0)
    lines = [f"log odds of {spec.outcome} = {means[0]:.4g}"]
    for index, term in enumerate(spec.linear_terms[:MAX_EQUATION_WEIGHTS]):
        names = [""]
        for factor in term.factors:
            label = factor.expression.label
            if isinstance(factor, CategoricalFactor):
                parts = [f"[{label} = {level}]" for level in factor.levels[1:]]
            elif term.is_missing_indicator:
                parts = [f"[{label} is missing]"]
            else:
                parts = [f"({label} − {format_number(origin)})" if (origin := getattr(factor, "origin", 0)) else label]
            names = [f"{name} × {part}" for name in names for part in parts]
        for weight, name in zip(means[spec.get_term_columns(index)], names, strict=True):
            lines.append(f"{'+' if weight >= 0 else '−'} {abs(weight):.4g}{name}")
    lines = lines[: MAX_EQUATION_WEIGHTS + 1]
    if len(lines) < len(spec.weight_names):
        lines.append(f"+ {len(spec.weight_names) - len(lines):,} more weights")
    lines += [f"+ {term.name}" for term in spec.smooth_terms]
    corrected_names = dict.fromkeys(term.variable_names[0] for term in spec.correction_terms)
    lines += [f"+ a correction × [{name} is missing]" for name in corrected_names]
    lines += [f"+ u[{term.name}]" for term in spec.group_terms]
    lines += [f"+ {offset.label}" for offset in spec.offsets]
    return "\n    ".join(lines)
