"""The facade over a fitted model and its training data. Methods import what they need, so predicting stays light."""

import html
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_neuron.analysis import prediction, summary
from bayes_neuron.analysis.contributions import compute_importances
from bayes_neuron.analysis.linear_predictor import compute_linear_predictor
from bayes_neuron.common.errors import InputError, parse_path
from bayes_neuron.common.files import stage_output_files
from bayes_neuron.common.formatting import format_count, format_list, format_number, format_probability, format_ratio
from bayes_neuron.common.limits import validate_cell_count
from bayes_neuron.common.messages import Message, Verdict
from bayes_neuron.common.probability import compute_sigmoid
from bayes_neuron.model.fitted import FittedModel
from bayes_neuron.storage import netcdf
from bayes_neuron.tables.reading import Source, read_table

if TYPE_CHECKING:
    import pymc as pm

    from bayes_neuron.analysis.evaluation import Evaluation
    from bayes_neuron.analysis.report_data import ReportData
    from bayes_neuron.model.training_data import TrainingData

MAX_OVERVIEW_ROWS = 15


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, made by `fit` or `load`. `idata.posterior["w"]` holds the weights in the user's units."""

    report_kind = "fit"

    model: FittedModel
    training: "TrainingData | None" = None  # a saved model keeps none
    path: Path | None = None  # the file that it came from, which no output may overwrite

    @property
    def idata(self) -> xr.DataTree:
        return self.model.idata

    @property
    def verdict(self) -> Verdict:
        return self.model.verdict

    @property
    def seed(self) -> int:
        return self.model.metadata.arguments["seed"]

    @property
    def alpha(self) -> float:
        """The prior's precision; its posterior median if it is learned."""
        return self.model.alpha

    @property
    def event(self) -> object:
        return self.model.spec.outcome.event

    @property
    def formula(self) -> str:
        return self.model.spec.formula

    @cached_property
    def report_data(self) -> "ReportData":
        from bayes_neuron.analysis.report_data import ReportData

        return ReportData(self.model, self.training)

    def require_training(self, purpose: str, remedy: str = "Fit again.") -> "TrainingData":
        if self.training is None:
            raise InputError(f"A saved model keeps no training rows, which {purpose} needs. {remedy}")
        return self.training

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return each weight and odds ratio in the user's units, then each learned sd.

        Parameters
        ----------
        level
            The probability of the intervals.
        """
        return summary.summarize_model(self.model, level)

    def summarize_groups(self, level: float = 0.95) -> pd.DataFrame:
        """Return each group level's effect on the log odds.

        Parameters
        ----------
        level
            The probability of the intervals.
        """
        if not self.model.spec.group_terms:
            raise InputError("The model has no group term. Fit it with `groups=`.")
        return summary.summarize_levels(self.model, level)

    def predict(
        self,
        table: Source,
        *,
        level: float | None = 0.95,
        threshold: float = 0.5,
        keep: bool = False,
        contributions: bool = False,
        **reading: Any,
    ) -> pd.DataFrame:
        """Return `probability`, `lower`, `upper`, `predicted` and `note` for each row, on the table's index.

        Parameters
        ----------
        table
            A DataFrame or a file with the model's inputs.
        level
            The probability of the interval. None skips it.
        threshold
            The probability from which the event is predicted.
        keep
            Put the table's own columns first, and add `event`.
        contributions
            Add each term's contribution to the row's log odds.
        **reading
            `decimal`, `encoding`, `sheet` or `na_values`, as in `fit`.
        """
        options = prediction.PredictionOptions(level, threshold, keep, contributions)
        new_table, rows = prediction.read_new_table(self.model, table, prediction.get_read_options(self.model, reading))
        return prediction.predict_table(self.model, new_table, rows, options)

    def predict_draws(self, table: Source, **reading: Any) -> xr.DataArray:
        """Return each row's probability under each draw, as (chain, draw, row); NaN for an unusable row.

        Parameters
        ----------
        table, **reading
            As in `predict`.
        """
        new_table, rows = prediction.read_new_table(self.model, table, prediction.get_read_options(self.model, reading))
        draws = self.model.draws
        validate_cell_count(len(rows.values), len(draws.weights))
        probabilities = np.full((len(rows.values), len(draws.weights)), np.nan)
        probabilities[rows.is_usable] = compute_sigmoid(
            compute_linear_predictor(self.model.spec, draws, rows.values[rows.is_usable])
        )
        posterior = self.idata["posterior"]
        coordinates = {
            "chain": posterior["chain"],
            "draw": posterior["draw"],
            "row": new_table.frame.index.to_flat_index().to_numpy(),
        }
        values = probabilities.T.reshape(posterior.sizes["chain"], posterior.sizes["draw"], len(rows.values))
        return xr.DataArray(values, coordinates, tuple(coordinates), "probability")

    def estimate_effect(
        self,
        name: str,
        values: Iterable[object] | None = None,
        by: str | None = None,
        scale: str = "difference",
        *,
        table: Source | None = None,
        level: float = 0.95,
        new_groups: bool | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Return an input's adjusted effect on the probability: every row is predicted under each value, and averaged.

        Each contrast has a row with `estimate`, `lower`, `upper`, `p_positive`, and the two average probabilities.
        A category also has `p_best` and `reference_p_best`: that the level has the highest probability of all.

        Parameters
        ----------
        name
            The input column.
        values
            Each is compared with the first. By default a category's levels, or a number's two quartiles.
        by
            A column whose subgroups each get their own estimate.
        scale
            "difference", "ratio" or "odds_ratio".
        table
            The rows to average over; by default the training rows.
        level
            The probability of the interval.
        new_groups
            Average over the population of groups (True), or over the observed ones (False). By default, over the
            population of each grouping by which the input's slope varies.
        **reading
            As in `predict`.
        """
        from bayes_neuron.analysis import effects

        read_options = prediction.get_read_options(self.model, reading)
        new_table = None
        if table is None:
            observations = self.require_training("an effect", "Pass the rows to average over as `table=`.").observations
            rows, weights = observations.values, observations.frequencies
        else:
            new_table = read_table(table, self.model.spec.column_names, read_options)
            rows, weights = effects.get_row_weights(self.model, new_table)
        return effects.estimate_effect(self.model, rows, weights, new_table, name, values, by, scale, level, new_groups)

    def evaluate(
        self,
        table: Source | None = None,
        *,
        threshold: float | None = None,
        false_positive_cost: float | None = None,
        false_negative_cost: float | None = None,
        new_groups: bool | str = False,
        **reading: Any,
    ) -> "Evaluation":
        """Score the predictions for a test table or, without one, for each training row when it is left out.

        Parameters
        ----------
        table
            The test table.
        threshold
            The probability from which the event is predicted; 0.5 by default.
        false_positive_cost, false_negative_cost
            The cost of each kind of error, from which the threshold follows.
        new_groups
            Leave out whole groups: of this column or, if True, of the one with the most levels.
        **reading
            As in `predict`.
        """
        from bayes_neuron.analysis import evaluation, ranking, unseen_rows
        from bayes_neuron.analysis.predictive import predict_values

        rule = evaluation.DecisionRule.from_arguments(threshold, false_positive_cost, false_negative_cost)
        read_options = prediction.get_read_options(self.model, reading)
        group_name = self._resolve_group(new_groups)
        if table is not None:
            if group_name:
                raise InputError("`new_groups=` leaves out training rows, so it takes no `table=`.")
            new_table, rows = prediction.read_new_table(self.model, table, read_options)
            observations, notes = unseen_rows.extract_observations(self.model, new_table, rows)
            is_seen, overlap_note = unseen_rows.find_training_rows(
                observations, self.training.observations if self.training else None
            )
            if not is_seen.all() and not unseen_rows.is_training_table(self.model, observations):
                observations = observations.select_rows(~is_seen)
                probabilities = predict_values(self.model.spec, self.model.draws, observations.values, None).probability
                placements = ranking.rank_by_score(observations.labels, observations.frequencies, probabilities)
                paths = (self.path, new_table.path)
                return evaluation.score_predictions(
                    self.model,
                    observations,
                    probabilities,
                    placements,
                    "test table",
                    rule,
                    [*notes, overlap_note],
                    paths,
                )
            if self.training is None:
                raise InputError(
                    "These are the rows that the model was fitted to, so their scores would be too good. "
                    "Give other rows, or see the leave-one-out scores in the report of `fit`."
                )
        self.require_training("leave-one-out", "Give a test table, or fit again.")
        return self.report_data.evaluate_held_out(rule, group_name)

    def _resolve_group(self, new_groups: bool | str) -> str | None:
        if new_groups is False:
            return None
        names = dict.fromkeys(term.grouping_names[0] for term in reversed(self.model.spec.group_terms))
        if not names or (new_groups is not True and new_groups not in names):
            raise InputError(f"`new_groups=` needs a group term. The model has {format_list(names) or 'none'}.")
        return next(iter(names)) if new_groups is True else new_groups

    def build_pymc_model(self) -> "pm.Model":
        """Return the PyMC model of exactly this posterior. Its variable `w` holds the weights in the user's units."""
        import pymc as pm

        from bayes_neuron.analysis.estimation import build_posterior
        from bayes_neuron.model.pymc_model import declare_model

        names = self.model.spec.weight_names
        posterior, weight_map = build_posterior(self.model.spec, self.require_training("the PyMC model"))
        with declare_model(posterior, weights_name="coefficients") as model:
            model.add_coord("weight", names)
            entries = weight_map.matrix[: len(names)].tocoo()
            shift = pm.math.constant(weight_map.shift[: len(names)])
            pm.Deterministic(
                "w", shift[entries.row].inc(entries.data * model["coefficients"][entries.col]), dims="weight"
            )
        return model

    def to_arviz(self) -> xr.DataTree:
        """Return `idata` with the log likelihood, log prior, observed data, prior and both predictive groups."""
        from bayes_neuron.analysis.arviz_export import export_to_arviz

        return export_to_arviz(self.model, self.require_training("the log likelihood"))

    def _list_failed_checks(self) -> list[Message]:
        return self.report_data.failed_checks if self.training else list(self.model.failed_checks)

    def get_checked_model(self) -> FittedModel:
        """Return the model with its failed checks, which cannot be repeated once it is saved without its rows."""
        return replace(self.model, failed_checks=tuple(self._list_failed_checks()))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, with no training rows, that `load` and ArviZ open.

        Parameters
        ----------
        path
            The file to write.
        """
        path = parse_path("path", path)
        with stage_output_files(path.parent, [self.path if self.training else None]) as directory:
            netcdf.write_model(self.get_checked_model(), directory / path.name)

    def _format_tables(self) -> tuple[str, list[pd.DataFrame]]:
        """Return a heading, the leading odds ratios, and any group sds, as text."""
        spec = self.model.spec
        order = np.argsort(-compute_importances(self.model), kind="stable")
        steps = summary.select_weight_steps(self.model, order, MAX_OVERVIEW_ROWS)
        odds_ratios = summary.summarize_odds_ratios(self.model, steps)
        table = odds_ratios.iloc[:, :3].map(format_ratio).set_axis(["odds ratio", "2.5%", "97.5%"], axis=1)
        tables = [table.assign(**{"P(ratio > 1)": odds_ratios["p_positive"].map(format_probability)})] if steps else []
        if group_count := len(spec.group_terms):
            sds = summary.summarize_intervals(self.model.sds[:, -group_count:], spec.summary_names[-group_count:])
            tables.append(sds.map(format_number).set_axis(["log odds", "2.5%", "97.5%"], axis=1))
        weight_count = len(spec.weight_names) - 1
        heading = (
            f"Odds ratios for {spec.outcome}, from {format_count(len(spec.column_names), 'input')} and "
            f"{format_count(self.model.metadata.rows_used, 'row')}"
        )
        if len(steps) < weight_count:
            heading += f"; the leading {len(steps)} of {weight_count:,} weights"
        if any(len(term.factors) > 1 for term in spec.linear_terms):
            heading += f". {summary.INTERACTION_NOTE}"
        return heading, tables

    def format_overview(self) -> str:
        """Return the part of the summary that fits a terminal."""
        heading, tables = self._format_tables()
        return "\n".join([heading, *(table.to_string() for table in tables)])

    def _format_failed_checks(self) -> list[str]:
        return [f"Failed check ({check.code}): {check}" for check in self._list_failed_checks()]

    def __repr__(self) -> str:
        return "\n".join([*self._format_failed_checks(), self.format_overview(), str(self.verdict)])

    def _repr_html_(self) -> str:
        heading, tables = self._format_tables()
        verdict = html.escape(str(self.verdict)).replace("\n", "<br>")
        body = "".join(table.to_html(border=0) for table in tables)
        checks = "".join(f"<p>{html.escape(line)}</p>" for line in self._format_failed_checks())
        return f'<div class="tex2jax_ignore">{checks}<p><b>{html.escape(heading)}</b></p>{body}<p>{verdict}</p></div>'


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a saved model of any released format.

    Parameters
    ----------
    path
        The file that `Fit.save` or the `fit` command wrote.
    """
    path = parse_path("path", path)
    return Fit(netcdf.read_model(path), path=path.resolve())
