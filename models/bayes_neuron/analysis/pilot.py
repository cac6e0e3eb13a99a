"""A quick fit at the posterior's centre, from which the model's further terms are chosen."""

from functools import cached_property

import numpy as np

from bayes_neuron.analysis.subsampling import sample_by_label
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.probability import compute_logistic_variance, compute_sigmoid
from bayes_neuron.design.design import Moderation
from bayes_neuron.design.imputation import COMPLETION_COUNTS
from bayes_neuron.design.observations import Observations
from bayes_neuron.inference.compiled_backend import create_chains
from bayes_neuron.logistic.reductions import RowSpace
from bayes_neuron.model.fitted import Draws
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.model.weight_map import build_weight_map

MAX_ROW_COUNT = 20_000
DRAW_COUNT = 32
# Completions of incomplete rows have about this many cells in all.
MAX_COMPLETION_CELLS = 30_000_000
INITIAL_MODERATION = Moderation(16)


class PilotFit:
    """The Gaussian approximation at which the chains would start. `posterior` is over the sampled weights."""

    def __init__(
        self, spec: ModelSpec, observations: Observations, moderation: Moderation = INITIAL_MODERATION
    ) -> None:
        self.spec = spec
        self.observations = observations
        self.weight_map = build_weight_map(spec)
        self.data = spec.build_model_data(observations, moderation)
        self.posterior = self.weight_map.create_posterior(self.data)
        self.row_space = RowSpace.from_posterior(self.posterior)
        self._chains = create_chains(self.row_space.posterior, [np.random.default_rng(0)])
        weights, sds = self._chains.map_to_weights(0 * self._chains.positions)
        self.sds = sds[0]
        self.center = self._convert_weights(weights, sds)
        self.log_odds = self.row_space.posterior.data.compute_log_odds(weights)[:, 0]
        self.residuals = self.data.frequencies * (self.data.labels - compute_sigmoid(self.log_odds))
        self.variances = self.data.frequencies * compute_logistic_variance(self.log_odds)

    def _convert_weights(self, weights: Array, sds: Array) -> Draws:
        dense, *levels = np.split(weights, self.row_space.posterior.data.group_starts[:-1], axis=1)
        reported = self.weight_map.convert_weights(np.array(list(map(self.row_space.expand_mode, dense))))
        return Draws(reported, sds[:, sds.shape[1] - len(levels) :], tuple(levels), np.arange(len(weights)))

    @cached_property
    def draws(self) -> Draws:
        """Antithetic draws of the approximation."""
        positions = np.random.default_rng(0).standard_normal((DRAW_COUNT // 2, self._chains.positions.shape[1]))
        return self._convert_weights(*self._chains.map_to_weights(np.vstack([positions, -positions])))

    def get_moderation(self, completion_count: int) -> Moderation:
        """Return the linearisation of incomplete rows at this fit."""
        center = self.center
        levels = tuple(values[0] for values in center.levels)
        return Moderation(completion_count, center.weights[0], levels, tuple(center.group_sds[0]))

    def refit(self, spec: ModelSpec) -> "PilotFit":
        """Fit `spec`, which may have further corrections, with the incomplete rows linearised at this fit."""
        weights = np.pad(self.center.weights[0], (0, spec.column_starts[-1] - self.spec.column_starts[-1]))
        moderation = self.get_moderation(INITIAL_MODERATION.completion_count)._replace(pilot_weights=weights)
        return PilotFit(spec, self.observations, moderation)


def select_pilot_rows(observations: Observations, max_count: int = MAX_ROW_COUNT) -> Observations:
    """Return all rows, or a weighted sample that stands for them."""
    if len(observations.labels) <= max_count:
        return observations
    order = np.random.default_rng(0).random(len(observations.labels))
    rows, counts = sample_by_label(observations.labels, observations.frequencies, order, max_count)
    return observations.select_rows(rows)._replace(counts=counts)


def count_completions(spec: ModelSpec, observations: Observations) -> int:
    cell_count = np.isnan(observations.values).any(axis=1).sum() * spec.column_starts[-1]
    affordable_counts = (count for count in COMPLETION_COUNTS if count * cell_count <= MAX_COMPLETION_CELLS)
    return next(affordable_counts, COMPLETION_COUNTS[-1])


def estimate_moderation(spec: ModelSpec, observations: Observations) -> Moderation:
    """Return how incomplete rows enter the likelihood."""
    if not np.isnan(observations.values).any():
        return INITIAL_MODERATION
    pilot = PilotFit(spec, select_pilot_rows(observations)).refit(spec)
    return pilot.get_moderation(count_completions(spec, observations))
