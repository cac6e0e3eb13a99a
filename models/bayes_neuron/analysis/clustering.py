"""Tests of whether the residuals are alike within the levels of a column."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayes_neuron.analysis import residuals
from bayes_neuron.analysis.residuals import ResidualSimulator
from bayes_neuron.analysis.score_tests import ScoreTester
from bayes_neuron.common.arrays import Array
from bayes_neuron.design.clusters import MIN_NAMED_LEVEL_COUNT, ClusterCandidate
from bayes_neuron.design.column_names import is_identifier_name
from bayes_neuron.design.expressions import ROW_NAME
from bayes_neuron.design.factor_fitting import compute_ranks
from bayes_neuron.design.observations import Observations

# A curve has a third as many columns as the number has levels, within this range, but fewer than half.
CURVE_SIZE_RANGE = (6, 24)
MIN_EVEN_CORRELATION = 0.98
# A candidate with more levels needs a sample of whole levels, of which only the first few candidates get one.
MAX_SHARED_LEVEL_COUNT = 1000
MAX_SEPARATE_SAMPLE_COUNT = 4
# A level is pure if one outcome is this many times rarer in it than overall.
PURITY_FACTOR = 20
MIN_PURE_LEVEL_SHARE = 0.05
MIN_PURE_LEVEL_EVENTS = 15
# The share of an outcome's cases in pure levels, and the AUC of a number, beyond which a column reveals the outcome.
MAX_PURE_SHARE = 0.2
MAX_AUC = 0.8
MAX_SUBJECT_SIZE = 20


class LevelScores(NamedTuple):
    """The sums of residuals by level, without the part that the model's own columns can absorb."""

    scores: Array  # (levels, 1 + simulations)
    curvatures: Array  # (levels,)
    cross_curvatures: Array  # (levels, model columns)
    covariance: Array  # of the model's weights

    def compute_statistics(self, frequencies: range) -> Array | None:
        """Return the sum of squares beyond a curve over the levels, or None if no variation is left to test."""
        scores = self.scores
        if len(scores) < 2:
            return None
        if frequencies:
            ranks = compute_ranks(self.curvatures + 1e-300)
            curve = np.cos(np.pi * np.outer(ranks, frequencies))
            information = self.curvatures[:, None] * curve
            information -= self.cross_curvatures @ (self.covariance @ (self.cross_curvatures.T @ curve))
            ridge = 1e-8 * self.curvatures.sum() * np.eye(len(frequencies))
            scores = scores - information @ np.linalg.solve(curve.T @ information + ridge, curve.T @ scores)
        statistics = np.square(scores).sum(axis=0)
        return statistics if statistics[1:].mean() > 1e-4 * self.curvatures.sum() else None


def list_curve_frequencies(candidate: ClusterCandidate) -> range:
    """Return the cosines of the rank that a number's levels may follow, beside its slope, without being clusters."""
    if not candidate.is_number:
        return range(0)
    level_count = len(candidate.levels)
    size = max(1, min(level_count // 2 - 1, int(np.clip(level_count // 3, *CURVE_SIZE_RANGE))))
    # The slope stands for the first cosine, unless the steps are uneven, as those of doubling doses are.
    is_even = np.corrcoef(candidate.levels, np.arange(level_count))[0, 1] > MIN_EVEN_CORRELATION
    return range(2 if is_even or level_count < MIN_NAMED_LEVEL_COUNT else 1, size + 2)


def create_indicators(codes: Array) -> tuple[Array, sparse.csr_array]:
    """Return the levels that occur, and their indicators (levels, rows)."""
    rows = np.flatnonzero(codes >= 0)
    levels, inverse = np.unique(codes[rows], return_inverse=True)
    return levels, sparse.csr_array((np.ones(len(rows)), (inverse, rows)), (len(levels), len(codes)))


def iter_batches(
    candidates: list[ClusterCandidate], observations: Observations, seed: int
) -> Iterator[tuple[Array, list[ClusterCandidate]]]:
    """Yield the rows on which to test, each time with the candidates that share them."""
    is_long = len(observations.labels) > residuals.MAX_ROW_COUNT
    large = [item for item in candidates if is_long and len(item.levels) > MAX_SHARED_LEVEL_COUNT]
    if shared := [item for item in candidates if not is_long or len(item.levels) <= MAX_SHARED_LEVEL_COUNT]:
        yield residuals.select_rows(observations, None, seed), shared
    large.sort(key=lambda item: (item.name != ROW_NAME, not item.is_named, not item.may_be_code))
    for candidate in large[:MAX_SEPARATE_SAMPLE_COUNT]:
        yield residuals.select_rows(observations, candidate.codes, seed), [candidate]


def compute_level_scores(simulator: ResidualSimulator, codes: Array, allows_curves: bool) -> LevelScores:
    """With `allows_curves` the model also has each column's square and cube, so that a curve is no overdispersion."""
    tester = simulator.tester
    model_scores = simulator.model_scores
    if allows_curves:
        columns = tester.design[:, 1:] / np.maximum(np.abs(tester.design[:, 1:]).max(axis=0), 1e-300)
        design = np.hstack([tester.design, columns**2, columns**3])
        tester = ScoreTester.create(design, tester.variances, np.zeros(design.shape[1]))
        model_scores = design.T @ simulator.residuals
    indicators = create_indicators(codes)[1]
    cross_curvatures = indicators.multiply(tester.variances) @ tester.design
    scores = indicators @ simulator.residuals - cross_curvatures @ (tester.covariance @ model_scores)
    return LevelScores(scores, indicators @ tester.variances, cross_curvatures, tester.covariance)


def reveals_outcome(candidate: ClusterCandidate, observations: Observations) -> bool:
    """Return whether a column records the outcome, as the day or the cause of a death does."""
    if candidate.name == ROW_NAME:
        return False
    cells = 2 * (candidate.codes + 1) + observations.labels.astype(int)
    table = np.bincount(cells, observations.frequencies, 2 * len(candidate.levels) + 2).reshape(-1, 2)
    totals = table.sum(axis=0)
    # The first row counts the blanks. The added one counts all others, which one outcome alone may fill in.
    rows = np.vstack([table, table[1:].sum(axis=0)])
    expected = np.outer(rows.sum(axis=1), totals / totals.sum())
    is_pure = PURITY_FACTOR * rows < expected
    if is_pure[-1].any():
        return True
    is_large = expected > MIN_PURE_LEVEL_EVENTS
    if candidate.is_named:  # among many clinics, some may well have no event
        is_large &= expected > MIN_PURE_LEVEL_SHARE * totals
    if ((rows[:, ::-1] * (is_pure & is_large)).sum(axis=0) > MAX_PURE_SHARE * totals[::-1]).any():
        return True
    if is_identifier_name(candidate.name):
        return False
    others, events = table[1:].T
    auc = events @ (np.cumsum(others) - others / 2) / events.sum() / others.sum()
    if candidate.is_number and max(auc, 1 - auc) > MAX_AUC:
        return True
    # Under a cluster's name, small levels with one outcome each are subjects whose outcome is fixed.
    if candidate.is_named and totals.sum() < MAX_SUBJECT_SIZE * len(candidate.levels):
        return False
    impurity = (table.prod(axis=1) / np.maximum(table.sum(axis=1), 1)).sum()
    return bool(PURITY_FACTOR * impurity < totals.prod() / totals.sum())
