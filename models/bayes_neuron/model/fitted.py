"""A fitted model: data only, and exactly what is saved."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.formatting import deduplicate_names
from bayes_neuron.common.messages import Message, Verdict
from bayes_neuron.design.terms.group import GroupTerm
from bayes_neuron.design.variables import CategoricalVariable
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.tables.text import normalize_text


class Draws(NamedTuple):
    """Draws of all chains. Level draws are large, so they are indexed instead of copied."""

    weights: Array  # (draws, reported columns)
    group_sds: Array  # (draws, group terms), in the units of `levels`
    levels: tuple[Array, ...]  # (stored draws, levels) for each group term
    level_rows: Array  # (draws,): rows of `levels`

    def select(self, draws: Array | slice) -> "Draws":
        return Draws(self.weights[draws], self.group_sds[draws], self.levels, self.level_rows[draws])

    def thin(self, max_count: int) -> "Draws":
        return self.select(slice(None, None, -(-len(self.weights) // max_count)))

    def compute_mean(self) -> "Draws":
        """Return the posterior mean as one draw, in which a new level has no effect."""
        levels = tuple(values.mean(axis=0, keepdims=True, dtype=float) for values in self.levels)
        return Draws(self.weights.mean(axis=0, keepdims=True), 0 * self.group_sds[:1], levels, np.zeros(1, int))

    def stack_weights(self) -> Array:
        """Return whole weight vectors, as `ModelData.compute_log_odds` takes them."""
        return (
            np.hstack([self.weights, *(values[self.level_rows] for values in self.levels)])
            if self.levels
            else self.weights
        )


@dataclass(frozen=True)
class FitMetadata:
    base_rate: float
    case_count: int
    event_log_odds: float  # the events' mean log odds, by which the training table is recognised
    rows_read: int
    rows_used: int
    excluded_columns: dict[str, str]
    missing_counts: dict[str, int]
    source: str | None  # the file's name, without its directory
    arguments: dict[str, Any]  # those that repeat the fit, including the seed
    versions: dict[str, str]


def get_level_variable_names(spec: ModelSpec) -> list[str]:
    """Return the name of each group term's variable in the posterior group. netCDF forbids some characters."""
    names = deduplicate_names(re.sub(r"\W+", "_", term.name) for term in spec.group_terms)
    return [f"u_{name}" for name in names]


def get_level_labels(spec: ModelSpec, term: GroupTerm) -> list[str]:
    variables = [spec.get_variable(name) for name in term.grouping_names]
    combinations = term.combinations or [[level] for level in range(term.level_count)]
    formatters = [v.format_value if isinstance(v, CategoricalVariable) else normalize_text for v in variables]
    return [":".join(function(value) for function, value in zip(formatters, row, strict=True)) for row in combinations]


def get_sd_unit_scales(spec: ModelSpec) -> Array:
    """Return the factor from each sampled sd to the reported one, which for a slope is per unit of its input."""
    dense_count = len(spec.sd_names) - len(spec.group_terms)
    return np.array([1.0] * dense_count + [term.unit_scale for term in spec.group_terms])


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The posterior group holds `w`, and as needed `sd`, `alpha`, `smooth`, `correction` and each `u_<group>`."""

    spec: ModelSpec
    idata: xr.DataTree
    diagnostics: pd.DataFrame  # one row for each weight and learned sd
    verdict: Verdict
    metadata: FitMetadata
    failed_checks: tuple[Message, ...] = ()  # of the residuals; set when a model is saved, since it loses its rows

    def get_draws(self, name: str) -> Array:
        values = self.idata["posterior"][name].to_numpy()
        return values.reshape(-1, values.shape[2])

    @cached_property
    def sds(self) -> Array:
        return self.get_draws("sd") if self.spec.sd_names else self.get_draws("w")[:, :0]

    @cached_property
    def draws(self) -> Draws:
        blocks = [self.get_draws(name) for name in ("w", "smooth", "correction") if name in self.idata["posterior"]]
        weights = np.hstack(blocks) if len(blocks) > 1 else blocks[0]
        levels = tuple(map(self.get_draws, get_level_variable_names(self.spec)))
        group_sds = (self.sds / get_sd_unit_scales(self.spec))[:, self.sds.shape[1] - len(levels) :]
        # A saved model may keep every k-th draw of its levels, and each then stands for k draws.
        level_rows = np.arange(len(weights)) * (len(levels[0]) if levels else 0) // len(weights)
        return Draws(weights, group_sds, levels, level_rows)

    @property
    def alpha(self) -> float:
        return float(np.median(self.sds[:, 0]) ** -2) if self.spec.learns_alpha else self.spec.alpha
