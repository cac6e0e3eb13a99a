"""A fitted model and a new table as a table of probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_neuron.analysis.contributions import compute_contributions
from bayes_neuron.analysis.predictive import predict_values
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError, validate_boolean, validate_fraction
from bayes_neuron.common.formatting import deduplicate_names
from bayes_neuron.design.new_rows import NewRows, parse_new_rows
from bayes_neuron.model.fitted import FittedModel
from bayes_neuron.tables.options import ReadOptions
from bayes_neuron.tables.reading import Source, iter_table_blocks, read_table
from bayes_neuron.tables.table import Table


@dataclass(frozen=True)
class PredictionOptions:
    level: float | None = 0.95
    threshold: float = 0.5
    keep: bool = False
    contributions: bool = False

    def __post_init__(self) -> None:
        validate_fraction("threshold", self.threshold)
        validate_boolean("keep", self.keep)
        validate_boolean("contributions", self.contributions)
        if self.level is not None:
            validate_fraction("level", self.level)


def get_read_options(model: FittedModel, arguments: dict[str, Any]) -> ReadOptions:
    """Return the options for a new table, which has the training table's missing-value markers by default."""
    options = ReadOptions.from_arguments(**arguments)
    trained_markers = model.metadata.arguments.get("na_values")
    if options.na_values is None and trained_markers is not None:
        return replace(options, na_values=tuple(trained_markers))
    return options


def read_new_table(model: FittedModel, source: Source, options: ReadOptions) -> tuple[Table, NewRows]:
    table = read_table(source, model.spec.column_names or [model.spec.outcome.target], options)
    return table, parse_new_rows(model.spec, table)


def _scatter_rows(values: Array, is_usable: Array) -> Array:
    if len(values) == len(is_usable):
        return values
    result = np.full(len(is_usable), np.nan)
    result[is_usable] = values
    return result


def predict_table(model: FittedModel, table: Table, rows: NewRows, options: PredictionOptions) -> pd.DataFrame:
    outcome = model.spec.outcome
    values = rows.values if rows.is_usable.all() else rows.values[rows.is_usable]
    result = predict_values(model.spec, model.draws, values, options.level)._asdict()
    names = ["probability"] if options.level is None else list(result)
    columns: dict[str, Any] = {name: _scatter_rows(result[name], rows.is_usable) for name in names}
    columns["predicted"] = outcome.build_labels(columns["probability"] >= options.threshold, rows.is_usable)
    columns["note"] = pd.array(rows.notes, "str")
    if options.keep:
        columns["event"] = pd.array([str(outcome)], "str").take(np.zeros(len(rows.notes), int))
    if options.contributions:
        for name, contribution in compute_contributions(model, values).items():
            columns[f"log odds: {name}"] = _scatter_rows(contribution, rows.is_usable)
    frame = pd.DataFrame(columns, table.frame.index, copy=False)
    if options.keep:
        frame.columns = deduplicate_names([*table.names, *frame.columns])[len(table.names) :]
        frame = pd.concat([table.frame, frame], axis=1)
    frame.columns = frame.columns.rename(f"P({outcome})")
    return frame


def iter_prediction_blocks(
    model: FittedModel, source: Source, read_options: ReadOptions, options: PredictionOptions
) -> Iterator[tuple[pd.DataFrame, Array]]:
    """Yield the predictions for each block of a file, and which of its rows have a probability."""
    decimal_marks: dict[str, str] = {}
    for table in iter_table_blocks(source, model.spec.column_names or [model.spec.outcome.target], read_options):
        rows = parse_new_rows(model.spec, table)
        for name, mark in rows.decimal_marks.items():
            if decimal_marks.setdefault(name, mark) != mark:
                raise InputError(
                    f"Column {name!r} changes its decimal mark after row {table.frame.index[0]}. Set `decimal=`."
                )
        yield predict_table(model, table, rows, options), rows.is_usable
