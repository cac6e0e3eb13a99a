"""Small posteriors that each stress a sampler in one way."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayes_neuron.common.arrays import Array
from bayes_neuron.design.model_data import GroupIndex, ModelData
from bayes_neuron.model.posterior import FIXED, Posterior, create_posterior
from bayes_neuron.model.ten_points import TEN_POINTS_ALPHA, ten_points


def _create_line(x: list[float], t: list[int], alpha: float, counts: list[int] | None = None) -> Posterior:
    return create_posterior(np.column_stack([np.ones(len(x)), x]), t, alpha, counts)


def _create_tall_table() -> Posterior:
    """Return enough rows for the Taylor surrogate, with a few outliers that it must evaluate exactly."""
    rng = np.random.default_rng(0)
    x = rng.standard_t(4, 2000)
    return create_posterior(np.column_stack([np.ones(len(x)), x]), rng.random(len(x)) < expit(x - 1), 1.0)


def _create_rare_inputs() -> Posterior:
    """Return a skewed posterior, whose force reads only some rows and whose energy is in single precision."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(1000), rng.standard_normal((1000, 11)), np.repeat(np.eye(500, 4), 2, axis=0)])
    return create_posterior(X, rng.random(len(X)) < expit(X[:, 1] - 1), 0.1)


class RandomIntercepts(NamedTuple):
    successes: Array
    trials: Array
    uses_columns: bool = False  # indicator columns with a learned α, in place of a group term

    def create_posterior(self) -> Posterior:
        levels = np.repeat(np.arange(len(self.trials)), self.trials)
        labels = np.concatenate([np.arange(n) < k for k, n in zip(self.successes, self.trials, strict=True)]).astype(
            float
        )
        ones = np.ones((len(levels), 1))
        if self.uses_columns:
            design = np.hstack([ones, np.eye(len(self.trials))[levels]])
            return Posterior(ModelData(design, labels), np.ones(design.shape[1]), np.append(FIXED, 0 * self.trials))
        return Posterior(
            ModelData(ones, labels, groups=(GroupIndex(levels, ones[:, 0], len(self.trials)),)), np.ones(1)
        )


def _create_mixed_model(row_count: int, level_counts: tuple[int, ...], has_spline: bool = True) -> Posterior:
    """Return a slope, an offset, a spline and crossed group terms, the last of which is a varying slope."""
    rng = np.random.default_rng(0)
    x = np.linspace(-1.5, 1.5, row_count)
    basis = np.cos(np.outer(x, [2, 3, 4][: 3 * has_spline]))
    design = np.column_stack([np.ones(row_count), x, basis])
    groups = tuple(
        GroupIndex(
            rng.integers(min(count, max(2, row_count // 2)), size=row_count),
            x if index == 2 else np.ones(row_count),
            count,
        )
        for index, count in enumerate(level_counts)
    )
    data = ModelData(design, (rng.random(row_count) < expit(x)).astype(float), None, 0.3 * np.sin(5 * x), groups)
    return Posterior(data, np.ones(design.shape[1]), np.array([FIXED, FIXED, 0, 0, 0][: design.shape[1]]))


_MIXED_ROWS = [-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2], [0, 0, 1, 0, 0, 1, 0, 1, 1]

TEN_POINTS = create_posterior(*ten_points(), TEN_POINTS_ALPHA)
TALL_TABLE = _create_tall_table()
RARE_INPUTS = _create_rare_inputs()
FOUR_ROWS = _create_line([-2, -0.5, 1, 2.5], [0, 1, 0, 1], 0.3)
FOUR_GROUPED_ROWS = _create_mixed_model(4, (3, 41, 41))
GROUPS_AND_SPLINE = _create_mixed_model(90, (4, 41, 41))
EXACT_CASES = {
    "ten points": TEN_POINTS,
    "separated data": _create_line([-2, -1, -0.5, 0.5, 1, 2], [0, 0, 0, 1, 1, 1], 0.25),
    "rare outcome": _create_line([-1, 0, 1, 0], [0, 0, 0, 1], 0.1, counts=[50, 100, 50, 1]),
    "strong prior": _create_line(*_MIXED_ROWS, 100.0),
    "weak prior": _create_line(*_MIXED_ROWS, 0.001),
    "no rows": _create_line([], [], 4.0),
    "tall table": TALL_TABLE,
}
LEARNED_SD_CASES = {
    "six groups": RandomIntercepts(np.array([1, 2, 4, 5, 7, 9]), np.full(6, 10)),
    "sixty groups of two rows": RandomIntercepts(np.repeat([0, 1, 2], [25, 17, 18]), np.full(60, 2)),
    "learned alpha": RandomIntercepts(np.array([3, 4, 4, 5]), np.full(4, 8), uses_columns=True),
}
CALIBRATION_CASES = {
    "ten points": TEN_POINTS,
    "more weights than rows": create_posterior(
        np.random.default_rng(0).normal(size=(3, 6)), [0, 1, 1], np.geomspace(0.2, 3, 6)
    ),
    "tall table": TALL_TABLE,
}
