"""A new table as values for a fitted design, with a note on each row that needs one."""

from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array, find_unique_rows
from bayes_neuron.design.design import Design
from bayes_neuron.design.expressions import ROW_NAME
from bayes_neuron.design.factors import CategoricalFactor
from bayes_neuron.design.variables import is_grouping_only
from bayes_neuron.tables.table import Table


class NewRows(NamedTuple):
    values: Array  # (rows, variables); NaN where missing
    is_usable: Array
    notes: Array  # of str
    decimal_marks: dict[str, str]


def _append_notes(notes: Array, rows: Array, texts: object) -> None:
    existing = notes[rows]
    notes[rows] = np.where(existing == "", existing, existing + "; ") + texts


def parse_new_rows(design: Design, table: Table) -> NewRows:
    table.require_columns(design.column_names)
    row_count = len(table.frame)
    values = np.empty((row_count, len(design.variables)), order="F")
    is_usable = np.ones(row_count, bool)
    notes = np.full(row_count, "", object)
    decimal_marks = {}
    for index, variable in enumerate(design.variables):
        if variable.name == ROW_NAME:
            values[:, index] = variable.typical_value
            continue
        parsed = variable.parse_column(table.get_column(variable.name))
        values[:, index] = parsed.values
        is_usable &= ~parsed.is_invalid
        if parsed.decimal_mark:
            decimal_marks[variable.name] = parsed.decimal_mark
        if parsed.notes:
            _append_notes(notes, np.array(list(parsed.notes)), np.array(list(parsed.notes.values()), object))
        is_missing = np.isnan(parsed.values) & ~parsed.is_invalid
        if is_missing.any() and not is_grouping_only(variable):
            _append_notes(
                notes, is_missing, f"{variable.name} is missing{' and was imputed' if design.imputer else ''}"
            )
            is_usable &= ~is_missing | (design.imputer is not None)
    is_usable &= _check_expressions(design, values, notes)
    _note_new_combinations(design, values, notes)
    for name in design.numeric_grouping_names:
        inputs = design.create_inputs(values)
        is_new = design.group_terms[design.find_group_terms([name])[0]].find_levels(inputs) < 0
        text = f"{name} has a new value, so the prediction follows its slope and averages over groups"
        _append_notes(notes, is_new & ~np.isnan(inputs.get_values(name)), text)
    if table.frame.shape[1] > 1 and not table.is_typed:
        is_empty = table.find_empty_rows()
        is_usable &= ~is_empty
        notes[is_empty] = "the row is empty"
    for number, description in table.short_rows.items():
        position = table.frame.index.get_loc(number)
        is_usable[position] = False
        notes[position] = f"the row {description}"
    return NewRows(values, is_usable, notes, decimal_marks)


def _check_expressions(design: Design, values: Array, notes: Array) -> Array:
    """Note the rows in which an expression is undefined or gives an unseen level. Return the other rows."""
    inputs = design.create_inputs(values)
    is_valid = np.ones(len(values), bool)
    codes = dict.fromkeys(design.offsets) | {
        factor.expression: factor.codes if isinstance(factor, CategoricalFactor) else None
        for term in design.terms
        for factor in term.factors
        if isinstance(factor, CategoricalFactor) or not factor.expression.is_variable
    }
    for expression, known_codes in codes.items():
        results = expression.evaluate(inputs)
        is_invalid = ~np.isfinite(results) if known_codes is None else ~np.isin(results, known_codes)
        if is_invalid.any():
            for name in expression.variable_names:
                is_invalid &= ~np.isnan(inputs.get_values(name))
            cause = "is undefined" if known_codes is None else "is a level not seen in training"
            _append_notes(notes, is_invalid, f"{expression.label} {cause}")
            is_valid &= ~is_invalid
    return is_valid


def _note_new_combinations(design: Design, values: Array, notes: Array) -> None:
    for names, combinations in design.observed_combinations:
        columns = values[:, [design.variable_indices[name] for name in names]]
        first_indices, inverse = find_unique_rows(columns)
        known = set(map(tuple, combinations))
        for pattern, row in enumerate(columns[first_indices]):
            if tuple(row) not in known and not np.isnan(row).any():
                levels = (
                    f"{name} = {design.get_variable(name).format_value(x)}" for name, x in zip(names, row, strict=True)
                )
                _append_notes(
                    notes, inverse == pattern, f"training had no row with the combination {', '.join(levels)}"
                )
