"""Observed residuals beside simulated ones, which calibrate a statistic however sparse the data are."""

from functools import cached_property

import numpy as np

from bayes_neuron.analysis.score_tests import ScoreTester
from bayes_neuron.common.arrays import Array, find_unique_rows
from bayes_neuron.common.probability import compute_sigmoid
from bayes_neuron.design.model_data import ModelData
from bayes_neuron.design.observations import Observations
from bayes_neuron.model.spec import ModelSpec

MAX_ROW_COUNT = 10_000
MAX_COLUMN_COUNT = 600


class ResidualSimulator:
    """Residuals (rows, 1 + simulations): the observed ones first. `data` is in sampled columns."""

    def __init__(self, data: ModelData, log_odds: Array, simulation_count: int, rng: np.random.Generator) -> None:
        probabilities = compute_sigmoid(log_odds)[:, None]
        counts = data.frequencies[:, None]
        self.residuals = np.empty((len(log_odds), 1 + simulation_count))
        self.residuals[:, :1] = counts * data.labels[:, None]
        if data.counts is None:
            self.residuals[:, 1:] = rng.random((len(log_odds), simulation_count), np.float32) < probabilities
        else:
            self.residuals[:, 1:] = rng.binomial(counts.astype(int), probabilities, (len(log_odds), simulation_count))
        self.residuals -= counts * probabilities
        self.total_loss = float(data.frequencies @ np.logaddexp(0, (1 - 2 * data.labels) * log_odds))
        design = data.design - data.design.mean(axis=0) * (np.arange(data.design.shape[1]) > 0)
        variances = (counts * probabilities * (1 - probabilities))[:, 0]
        self.tester = ScoreTester.create(design, variances, np.zeros(design.shape[1]))

    @cached_property
    def model_scores(self) -> Array:
        return self.tester.design.T @ self.residuals


def select_rows(observations: Observations, keys: Array | None, seed: int) -> Array:
    """Return all rows, or those of a random sample of `keys`: equal inputs, or one cluster, stay together."""
    if len(observations.labels) <= MAX_ROW_COUNT:
        return np.arange(len(observations.labels))
    if keys is None and observations.counts is None:
        return np.sort(np.random.default_rng(seed).choice(len(observations.labels), MAX_ROW_COUNT, replace=False))
    if keys is None:
        keys = find_unique_rows(observations.values)[1]
    priorities = np.random.default_rng(seed).random(keys.max() + 2)[keys]
    rows = np.flatnonzero(priorities <= np.partition(priorities, MAX_ROW_COUNT)[MAX_ROW_COUNT])
    return rows if observations.counts is not None else rows[:: 1 + len(rows) // (2 * MAX_ROW_COUNT)]


def is_checkable(spec: ModelSpec, observations: Observations) -> bool:
    column_count = spec.correction_columns.start
    return column_count <= MAX_COLUMN_COUNT and 3 * column_count <= observations.frequencies.sum()


def compute_family_p_values(statistics: Array) -> tuple[Array, Array]:
    """Return p-values adjusted for all candidates, and z-scores, of statistics (candidates, 1 + simulations)."""
    roots = np.cbrt(statistics)  # about normal for a chi-squared statistic
    scores = (roots - roots[:, 1:].mean(axis=1, keepdims=True)) / (roots[:, 1:].std(axis=1, keepdims=True) + 1e-12)
    return (scores.max(axis=0) >= scores[:, :1]).mean(axis=1), scores[:, 0]
