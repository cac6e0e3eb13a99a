"""Fits of the same rows, ranked by their held-out log density."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from bayes_neuron.analysis.evaluation import compute_mean_and_standard_error
from bayes_neuron.analysis.held_out import predict_by_folds, predict_leave_one_out
from bayes_neuron.api.fit import Fit
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.messages import Message, Verdict
from bayes_neuron.design.variables import CategoricalVariable

# Stacking has no frequency weights, so counted rows are written out, thinned to at most this many cases.
MAX_STACKING_CASES = 200_000
CLEAR_DIFFERENCE_IN_ERRORS = 2.0


class ModelComparison(pd.DataFrame):
    """A DataFrame with a row for each model, best first, that also keeps what its report needs."""

    report_kind = "model_comparison"
    _metadata: ClassVar = ["formulas", "outcome", "method", "verdict", "paths"]
    formulas: dict[str, str]
    outcome: str
    method: str
    verdict: Verdict
    paths: list[Path | None]

    def format_conclusion(self) -> str:
        best, second = (f"“{name}”" for name in self.index[:2])
        difference = abs(self["elpd_diff"].iloc[1])
        error = self["diff_se"].iloc[1]
        gap = f"{difference:,.1f} ± {error:,.1f} in expected log predictive density ({self.method})"
        if difference > CLEAR_DIFFERENCE_IN_ERRORS * error:
            return f"The model {best} predicts best, ahead of {second} by {gap}."
        return f"The models {best} and {second} predict about equally well: {best} leads by {gap}."


def _find_reordered_column(first: Fit, second: Fit) -> str | None:
    """Return an input that has the same values in both fits, but in another order."""
    first_inputs, second_inputs = (
        fit.require_training("compare_models").training_set.inputs for fit in (first, second)
    )
    for name in first_inputs.indices:
        if name not in second_inputs.indices:
            continue
        columns = []
        for fit, inputs in ((first, first_inputs), (second, second_inputs)):
            column = pd.Series(inputs.get_values(name))
            variable = fit.model.spec.get_variable(name)
            if isinstance(variable, CategoricalVariable):  # the levels' indices depend on the reference
                column = column.map(dict(enumerate(variable.levels)))
            columns.append(column)
        sorted_columns = [column.sort_values(ignore_index=True) for column in columns]
        if not columns[0].equals(columns[1]) and sorted_columns[0].equals(sorted_columns[1]):
            return name
    return None


def _validate_same_rows(fits: Mapping[str, Fit]) -> None:
    (first_name, first), *others = fits.items()
    expected = first.require_training("compare_models").observations
    for name, fit in others:
        observations = fit.require_training("compare_models").observations
        if str(fit.model.spec.outcome) != str(first.model.spec.outcome):
            raise InputError(
                f"{first_name} predicts {first.model.spec.outcome}, but {name} predicts {fit.model.spec.outcome}. "
                "Compare fits of one outcome."
            )
        has_same_rows = (
            observations.index.equals(expected.index)
            and np.array_equal(observations.labels, expected.labels)
            and np.array_equal(observations.frequencies, expected.frequencies)
        )
        if not has_same_rows:
            raise InputError(
                f"{first_name} and {name} were fitted to different rows or outcomes "
                f"({first.model.metadata.rows_used:,} and "
                f'{fit.model.metadata.rows_used:,} rows). Fit both to one table, without `missing="drop"`.'
            )
        if column := _find_reordered_column(first, fit):
            raise InputError(
                f"{first_name} and {name} were fitted to rows in different orders: their values of {column} do not "
                "line up. Fit both to one table, in one order."
            )


def _compute_log_densities(fit: Fit) -> tuple[Array, str, list[Message]]:
    """Return each training observation's held-out log density, per case."""
    training = fit.require_training("compare_models")
    row_count = len(training.observations.labels)
    if training.base_spec is None:
        held_out = predict_leave_one_out(fit.model, training, row_count)
    else:
        held_out = predict_by_folds(fit.model, training, None, max_count=row_count)
    weights = held_out.observations.frequencies
    densities = -np.bincount(held_out.rows, weights * held_out.losses, row_count) / training.observations.frequencies
    return densities, held_out.method, held_out.messages


def _compute_stacking_weights(densities: dict[str, Array], counts: Array) -> pd.Series:
    from arviz_stats import compare
    from arviz_stats.utils import ELPDDataLOO

    case_count = int(min(counts.sum(), MAX_STACKING_CASES))
    rows = np.searchsorted(np.cumsum(counts), (np.arange(case_count) + 0.5) * counts.sum() / case_count)
    results = {
        name: ELPDDataLOO(
            elpd=float(values[rows].sum()),
            se=float(np.sqrt(case_count) * values[rows].std()),
            p=0.0,
            n_samples=0,
            n_data_points=case_count,
            scale="log",
            warning=False,
            good_k=0.7,
            elpd_i=xr.DataArray(values[rows], dims="observation"),
            pareto_k=xr.DataArray(np.zeros(case_count), dims="observation"),
        )
        for name, values in densities.items()
    }
    return compare(results, method="stacking", round_to="none")["weight"]


def compare_models(fits: Mapping[str, Fit]) -> ModelComparison:
    """Rank fits by leave-one-out. Each has a row, best first: `elpd`, `elpd_diff`, `diff_se`, `weight`, `log_loss`.

    `elpd_diff` is the difference from the best, `diff_se` the standard error of that paired difference, and `weight`
    the stacking weight. A flexible fit is scored by cross-validation that repeats its selection of terms.

    Parameters
    ----------
    fits
        Two or more fits of the same rows and outcome, by name.
    """
    if not isinstance(fits, Mapping) or len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise InputError('`fits=` must map two or more names to fits, as in {"linear": a, "curved": b}.')
    _validate_same_rows(fits)
    results = {name: _compute_log_densities(fit) for name, fit in fits.items()}
    densities = {name: result[0] for name, result in results.items()}
    counts = next(iter(fits.values())).require_training("compare_models").observations.frequencies
    elpd = pd.Series({name: counts @ values for name, values in densities.items()}).sort_values(ascending=False)
    best_densities = densities[elpd.index[0]]
    errors = [compute_mean_and_standard_error(densities[name] - best_densities, counts)[1] for name in elpd.index]
    columns = {
        "elpd": elpd,
        "elpd_diff": elpd - elpd.iloc[0],
        "diff_se": counts.sum() * np.array(errors),
        "weight": _compute_stacking_weights(densities, counts).reindex(elpd.index),
        "log_loss": -elpd / counts.sum(),
    }
    comparison = ModelComparison(columns, elpd.index)
    comparison.formulas = {name: fit.formula for name, fit in fits.items()}
    comparison.outcome = str(next(iter(fits.values())).model.spec.outcome)
    comparison.method = " and ".join(dict.fromkeys(result[1].split(",")[0] for result in results.values()))
    comparison.paths = [fit.path for fit in fits.values()]
    comparison.verdict = Verdict(
        [problem.add_prefix(f"{name}: ") for name, fit in fits.items() for problem in fit.verdict.problems],
        [message.add_prefix(f"{name}: ") for name, result in results.items() for message in result[2]],
    )
    return comparison
