"""A fitted design: how a table becomes columns. It holds no rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.common.formatting import deduplicate_names
from bayes_neuron.design.expressions import Expression, Inputs
from bayes_neuron.design.imputation import Imputer
from bayes_neuron.design.model_data import GroupIndex, ModelData
from bayes_neuron.design.observations import Observations
from bayes_neuron.design.outcome import Outcome
from bayes_neuron.design.terms.base import Term
from bayes_neuron.design.terms.group import GroupTerm
from bayes_neuron.design.terms.linear import LinearTerm
from bayes_neuron.design.variables import Variable


class Moderation(NamedTuple):
    """How training rows with missing values enter the likelihood.

    Such a row is the mean of its completions, multiplied by MacKay's κ = (1 + πs²/8)^−½, where s² is the variance
    of the linear predictor over the completions under `pilot_weights`.
    """

    completion_count: int
    pilot_weights: Array | None = None


@dataclass(frozen=True, kw_only=True)
class Design:
    """Reported weights are ordered as the bias, then the columns of `dense_terms`."""

    outcome: Outcome
    variables: list[Variable]
    terms: list[Term]  # fixed priors first; group terms last, in ascending order of level count
    offsets: list[Expression] = field(default_factory=list)
    imputer: Imputer | None = None
    # For each interaction of categories: its variables, and the combinations of levels that training had.
    observed_combinations: list[tuple[list[str], list[list[float]]]] = field(default_factory=list)

    @cached_property
    def variable_indices(self) -> dict[str, int]:
        return {variable.name: index for index, variable in enumerate(self.variables)}

    @cached_property
    def dense_terms(self) -> list[Term]:
        return [term for term in self.terms if not isinstance(term, GroupTerm)]

    @cached_property
    def linear_terms(self) -> list[LinearTerm]:
        return [term for term in self.terms if isinstance(term, LinearTerm)]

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
        indices: dict[str, list[int]] = {name: [] for name in self.variable_indices}
        for index, term in enumerate(self.terms):
            for name in term.variable_names:
                indices[name].append(index)
        return indices

    @cached_property
    def typical_values(self) -> Array:
        return np.array([variable.typical_value for variable in self.variables], float)

    def get_variable(self, name: str) -> Variable:
        return self.variables[self.variable_indices[name]]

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

    def compute_offset(self, inputs: Inputs) -> Array:
        return sum((expression.evaluate(inputs) for expression in self.offsets), np.zeros(len(inputs.values)))

    def _build_all_columns(self, inputs: Inputs) -> list[Array]:
        multipliers = [term.build_columns(inputs) for term in self.group_terms]
        return [self.build_columns(inputs), self.compute_offset(inputs)[:, None], *multipliers]

    def build_model_data(self, observations: Observations, moderation: Moderation) -> ModelData:
        """Return the observations as they enter the likelihood, in reported columns."""
        values = observations.values
        inputs = self.create_inputs(values)
        blocks = self._build_all_columns(inputs)
        incomplete_rows = np.flatnonzero(np.isnan(values).any(axis=1))
        count = moderation.completion_count
        # Each chunk has a cost per term, so a wide table gets larger chunks.
        for chunk in iter_chunk_slices(len(incomplete_rows), count * min(blocks[0].shape[1], 200), 1_000_000):
            rows = incomplete_rows[chunk]
            completed_blocks = self._build_all_columns(self.complete_inputs(values[rows], count))
            kappas = np.ones(len(rows))
            if moderation.pilot_weights is not None:
                log_odds = completed_blocks[0] @ moderation.pilot_weights + completed_blocks[1][:, 0]
                kappas = (1 + np.pi / 8 * log_odds.reshape(-1, count).var(axis=1)) ** -0.5
            for block, completed in zip(blocks, completed_blocks, strict=True):
                block[rows] = (completed.T.reshape(-1, len(rows), count) @ np.full(count, 1 / count) * kappas).T
        groups = []
        for term, multipliers in zip(self.group_terms, blocks[2:], strict=True):
            levels = term.find_levels(inputs)
            groups.append(GroupIndex(np.maximum(levels, 0), multipliers[:, 0] * (levels >= 0), term.level_count))
        offset = blocks[1][:, 0] if self.offsets else None
        return ModelData(blocks[0], observations.labels, observations.counts, offset, tuple(groups))
