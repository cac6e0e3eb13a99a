"""The part of a model that a page embeds, so that its reader can predict a case."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_neuron.analysis.linear_predictor import compute_linear_predictor, get_new_level_scores, restrict_model
from bayes_neuron.common.arrays import Array
from bayes_neuron.design.variables import CategoricalVariable, Variable, is_grouping_only
from bayes_neuron.model.fitted import FittedModel

MAX_ELEMENTS = 170_000
MAX_COLUMN_COUNT = 800
MAX_INPUT_COUNT = 40
MAX_SINGLE_PRECISION_SD = 100


@dataclass(frozen=True)
class Calculator:
    """The log odds are the offsets, plus the draws times the columns: 1, then each term's product of factors."""

    inputs: list[dict[str, Any]]
    constants: dict[str, float]  # variables that the terms need, and that the reader cannot change
    terms: list[list[dict[str, Any]]]
    offsets: list[Any]
    draws: Array
    dtype: str  # in which the page stores the draws' deviations from their mean
    fixed_variables: list[Variable]


def _describe_input(variable: Variable) -> dict[str, Any]:
    if isinstance(variable, CategoricalVariable):
        return {
            "name": variable.name,
            "levels": variable.levels,
            "start": variable.format_value(variable.typical_value),
        }
    digits = 3 + int(np.log10(abs(variable.typical_value) / variable.sd + 1)) if variable.sd else 15
    start = np.format_float_positional(float(f"{variable.typical_value:.{digits}g}"), trim="-")
    if variable.decimal_mark == ",":
        start = start.replace(".", ",")
    return {
        "name": variable.name,
        "start": variable.format_value(variable.typical_value) if variable.is_date else start,
        "isDate": variable.is_date,
        "usualRange": variable.usual_range,
        "symbols": variable.accepted_symbols,
        "decimalMark": variable.decimal_mark,
    }


def build_calculator(model: FittedModel, variable_order: Array) -> Calculator:
    spec = model.spec
    names: list[str] = []
    term_indices: set[int] = set()
    for index in variable_order[: 2 * MAX_INPUT_COUNT]:
        variable = spec.variables[index]
        new_indices = term_indices.union(spec.term_indices_by_variable[variable.name])
        column_count = sum(len(spec.terms[term_index].column_names) for term_index in new_indices)
        if not is_grouping_only(variable) and column_count <= MAX_COLUMN_COUNT and len(names) < MAX_INPUT_COUNT:
            names.append(variable.name)
            term_indices = new_indices
    column_count = 1 + sum(len(spec.terms[index].column_names) for index in term_indices)
    draws = model.draws.thin(MAX_ELEMENTS // column_count)
    part, part_draws, variable_indices = restrict_model(spec, draws, names)
    terms = [[factor.to_record() for factor in term.factors] for term in part.dense_terms]
    blocks = [part_draws.weights]
    # Every group is a new one, so a varying slope is a further weight on its factor's columns.
    for index, term in enumerate(spec.group_terms):
        if term.factors and not set(names).isdisjoint(term.factors[0].expression.variable_names):
            effects = get_new_level_scores(len(draws.weights), index) * draws.group_sds[:, index]
            blocks.append(np.outer(effects, term.factors[0].get_standardization()[1][:, term.slope_column]))
            terms.append([term.factors[0].to_record()])
    typical_inputs = spec.create_inputs(spec.typical_values[None])
    factors = [
        term.factors[0]
        for term in spec.group_terms
        if term.factors and not set(names).isdisjoint(term.factors[0].expression.variable_names)
    ]
    typical_columns = np.hstack(
        [
            part.build_columns(part.create_inputs(spec.typical_values[None, variable_indices])),
            *(factor.build_columns(typical_inputs) for factor in factors),
        ]
    )[0]
    weights = np.hstack(blocks)
    # The bias absorbs every other term at the typical row.
    typical_values = spec.typical_values.copy()
    for name in spec.numeric_grouping_names:  # its mean may be one of its levels
        typical_values[spec.variable_indices[name]] = np.nextafter(spec.get_variable(name).typical_value, np.inf)
    typical_log_odds = compute_linear_predictor(spec, draws, typical_values[None])[0]
    typical_offset = sum(float(offset.evaluate(typical_inputs)[0]) for offset in part.offsets)
    weights[:, 0] += typical_log_odds - weights @ typical_columns - typical_offset
    # The weights of a year's powers cancel to many digits, more than single precision has.
    is_precise = (weights.std(axis=0) * np.abs(typical_columns)).max() > MAX_SINGLE_PRECISION_SD
    return Calculator(
        inputs=[_describe_input(variable) for variable in part.variables if variable.name in names],
        constants={variable.name: variable.typical_value for variable in part.variables if variable.name not in names},
        terms=terms,
        offsets=[offset.to_record() for offset in part.offsets],
        draws=weights,
        dtype="<f8" if is_precise else "<f4",
        fixed_variables=[spec.variables[index] for index in variable_order if spec.variables[index].name not in names],
    )
