"""A fitted design: how a table becomes columns. It holds no rows."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.common.formatting import deduplicate_names
from bayes_neuron.common.probability import compute_sigmoid
from bayes_neuron.design.expressions import ROW_NAME, Expression, Inputs
from bayes_neuron.design.imputation import Imputer, get_nodes
from bayes_neuron.design.model_data import GroupIndex, ModelData
from bayes_neuron.design.observations import Observations
from bayes_neuron.design.outcome import Outcome
from bayes_neuron.design.terms.base import Term
from bayes_neuron.design.terms.correction import CorrectionTerm
from bayes_neuron.design.terms.group import GroupTerm
from bayes_neuron.design.terms.linear import LinearTerm
from bayes_neuron.design.terms.smooth import SmoothTerm
from bayes_neuron.design.variables import NumericVariable, Variable, is_grouping_only

# Beyond this, the sigmoid is an exponential to within rounding.
MAX_LOG_ODDS = 30.0


class Moderation(NamedTuple):
    """How training rows with missing values enter the likelihood.

    Such a row's probability is the mean over its completions. Its log odds are linearised at a pilot fit: they are κ
    times those of the mean completion, plus an offset. Without a pilot fit, κ is 1.
    """

    completion_count: int
    pilot_weights: Array | None = None  # of the reported columns
    pilot_levels: tuple[Array, ...] = ()  # of each group term
    pilot_sds: tuple[float, ...] = ()  # of each group term


def _linearize_mixture(log_odds: Array) -> tuple[Array, Array]:
    """Return κ and the offset with which logit(mean σ(log odds)) follows a shift of log odds (rows, completions)."""
    means = log_odds.mean(axis=1, keepdims=True)
    centers = means.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    log_odds = centers + (log_odds - means).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    events = compute_sigmoid(log_odds)
    others = compute_sigmoid(-log_odds)
    kappas = (events * others).mean(axis=1) / events.mean(axis=1) / others.mean(axis=1)
    return kappas, np.log(events.mean(axis=1) / others.mean(axis=1)) - kappas * centers[:, 0]


@dataclass(frozen=True, kw_only=True)
class Design:
    """Reported weights are ordered as the bias, then the columns of `dense_terms`."""

    outcome: Outcome
    variables: list[Variable]
    terms: list[Term]  # linear, smooth, corrections, then group terms in ascending order of level count
    offsets: list[Expression] = field(default_factory=list)
    imputer: Imputer | None = None
    # For each interaction of categories: its variables, and the combinations of levels that training had.
    observed_combinations: list[tuple[list[str], list[list[float]]]] = field(default_factory=list)

    @cached_property
    def variable_indices(self) -> dict[str, int]:
        return {variable.name: index for index, variable in enumerate(self.variables)}

    @property
    def column_names(self) -> list[str]:
        """The columns that a new table must have."""
        return [name for name in self.variable_indices if name != ROW_NAME]

    @cached_property
    def dense_terms(self) -> list[Term]:
        return [term for term in self.terms if not isinstance(term, GroupTerm)]

    @cached_property
    def linear_terms(self) -> list[LinearTerm]:
        return [term for term in self.terms if isinstance(term, LinearTerm)]

    @cached_property
    def smooth_terms(self) -> list[SmoothTerm]:
        return [term for term in self.terms if isinstance(term, SmoothTerm)]

    @cached_property
    def correction_terms(self) -> list[CorrectionTerm]:
        return [term for term in self.terms if isinstance(term, CorrectionTerm)]

    @property
    def smooth_columns(self) -> slice:
        return slice(self.column_starts[len(self.linear_terms)], self.correction_columns.start)

    @property
    def correction_columns(self) -> slice:
        return slice(self.column_starts[len(self.linear_terms) + len(self.smooth_terms)], None)

    @cached_property
    def numeric_grouping_names(self) -> list[str]:
        """The numbers that have a slope, and whose values are also the levels of a group term."""
        groupings = (term.grouping_names for term in self.group_terms)
        # Beside a group's label, a number splits that group, and a new group has none of these levels.
        groupings = (item for item in groupings if not any(is_grouping_only(self.get_variable(name)) for name in item))
        names = dict.fromkeys(name for grouping in groupings for name in grouping)
        return [name for name in names if isinstance(self.get_variable(name), NumericVariable)]

    @cached_property
    def group_terms(self) -> list[GroupTerm]:
        return [term for term in self.terms if isinstance(term, GroupTerm)]

    @property
    def level_count(self) -> int:
        return sum(term.level_count for term in self.group_terms)

    @cached_property
    def column_starts(self) -> list[int]:
        """The first reported column of each dense term, followed by the number of columns."""
        return np.cumsum([1, *(len(term.column_names) for term in self.dense_terms)]).tolist()

    @cached_property
    def weight_names(self) -> list[str]:
        """The names of the bias and of the linear terms' weights."""
        names = [name for term in self.linear_terms for name in term.column_names]
        return deduplicate_names(["(bias)" if "bias" in names else "bias", *names])

    @cached_property
    def term_indices_by_variable(self) -> dict[str, list[int]]:
        """The terms through which each variable acts. A correction belongs to none."""
        indices: dict[str, list[int]] = {name: [] for name in self.variable_indices}
        for index, term in enumerate(self.terms):
            for name in () if isinstance(term, CorrectionTerm) else dict.fromkeys(term.variable_names):
                indices[name].append(index)
        return indices

    @cached_property
    def typical_values(self) -> Array:
        return np.array([variable.typical_value for variable in self.variables], float)

    def get_variable(self, name: str) -> Variable:
        return self.variables[self.variable_indices[name]]

    def find_group_terms(self, grouping_names: Collection[str]) -> list[int]:
        """Return the indices among `group_terms` of those that group by any of these variables."""
        return [i for i, term in enumerate(self.group_terms) if not set(term.grouping_names).isdisjoint(grouping_names)]

    def get_term_columns(self, term_index: int) -> slice:
        return slice(*self.column_starts[term_index : term_index + 2])

    def create_inputs(self, values: Array) -> Inputs:
        return Inputs(values, self.variable_indices)

    def complete_inputs(self, values: Array, completion_count: int) -> Inputs:
        """Return `completion_count` consecutive rows for each row of `values`."""
        assert self.imputer is not None
        completions = self.imputer.complete_rows(values, completion_count).reshape(-1, values.shape[1])
        return Inputs(completions, self.variable_indices, np.repeat(np.isnan(values), completion_count, axis=0))

    def build_columns(self, inputs: Inputs) -> Array:
        """Return the reported columns of the bias and the dense terms."""
        columns = np.empty((len(inputs.values), self.column_starts[-1]), order="F")
        columns[:, 0] = 1
        for term, start, stop in zip(self.dense_terms, self.column_starts, self.column_starts[1:], strict=False):
            columns[:, start:stop] = term.build_columns(inputs)
        return columns

    def build_completed_columns(self, inputs: Inputs, completion_count: int) -> Array:
        """Return the columns of `complete_inputs`. A correction has one value for all completions of a row."""
        columns = self.build_columns(inputs)
        for column in columns.T[self.correction_columns]:
            column[:] = np.repeat(column.reshape(-1, completion_count).mean(axis=1), completion_count)
        return columns

    def compute_offset(self, inputs: Inputs) -> Array:
        return sum((expression.evaluate(inputs) for expression in self.offsets), np.zeros(len(inputs.values)))

    def build_model_data(self, observations: Observations, moderation: Moderation) -> ModelData:
        """Return the observations as they enter the likelihood, in reported columns."""
        values = observations.values
        inputs = self.create_inputs(values)
        data = self._build_rows(inputs, self.build_columns(inputs), [t.find_levels(inputs) for t in self.group_terms])
        assert data.offset is not None
        incomplete_rows = np.flatnonzero(np.isnan(values).any(axis=1))
        count = moderation.completion_count
        # Each chunk has a cost per term, so a wide table gets larger chunks.
        for chunk in iter_chunk_slices(len(incomplete_rows), count * min(data.design.shape[1], 200), 1_000_000):
            rows = incomplete_rows[chunk]
            moderated = self._moderate_rows(values[rows], moderation)
            data.design[rows] = moderated.design
            data.offset[rows] = moderated.offset
            for group, moderated_group in zip(data.groups, moderated.groups, strict=True):
                group.multipliers[rows] = moderated_group.multipliers
        groups = tuple(
            GroupIndex(np.maximum(levels, 0), multipliers * (levels >= 0), level_count)
            for levels, multipliers, level_count in data.groups
        )
        offset = data.offset if self.offsets or len(incomplete_rows) else None
        return ModelData(data.design, observations.labels, observations.counts, offset, groups)

    def _build_rows(self, inputs: Inputs, columns: Array, levels: list[Array]) -> ModelData:
        """Return rows without labels, in which an unknown level is negative."""
        groups = tuple(
            GroupIndex(term_levels, term.build_columns(inputs)[:, 0], term.level_count)
            for term, term_levels in zip(self.group_terms, levels, strict=True)
        )
        return ModelData(columns, np.zeros(0), None, self.compute_offset(inputs), groups)

    def _moderate_rows(self, values: Array, moderation: Moderation) -> ModelData:
        count = moderation.completion_count
        inputs = self.complete_inputs(values, count)
        levels = [term.find_levels(self.create_inputs(values)) for term in self.group_terms]
        completed = self._build_rows(inputs, self.build_completed_columns(inputs, count), levels)
        assert completed.offset is not None
        kappas = np.ones(len(values))
        offsets = np.zeros(len(values))
        if moderation.pilot_weights is not None:
            log_odds = (completed.design @ moderation.pilot_weights + completed.offset).reshape(-1, count)
            # The last nodes are nearly uncorrelated with those of the imputed values.
            scores = get_nodes(count, len(levels) + 3)[1][3:]
            for index, group in enumerate(completed.groups):
                known_effects = moderation.pilot_levels[index][np.maximum(group.levels, 0), None]
                effects = np.where(
                    group.levels[:, None] < 0, moderation.pilot_sds[index] * scores[index], known_effects
                )
                log_odds += effects * group.multipliers.reshape(-1, count)
            kappas, offsets = _linearize_mixture(log_odds)

        def average_completions(block: Array) -> Array:
            return (block.T.reshape(*block.shape[1:], len(values), count) @ np.full(count, 1 / count) * kappas).T

        groups = tuple(group._replace(multipliers=average_completions(group.multipliers)) for group in completed.groups)
        offsets += average_completions(completed.offset)
        return completed._replace(design=average_completions(completed.design), offset=offsets, groups=groups)
