"""Initialisation and warm-up of the chains for a posterior with a fixed prior."""

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.inference.chains import INITIAL_SPREAD, Chains
from bayes_neuron.langevin import step_size
from bayes_neuron.langevin.preconditioners import AffinePreconditioner
from bayes_neuron.logistic.energy import EnergyFunction
from bayes_neuron.logistic.fixed_target import FixedPriorTarget
from bayes_neuron.logistic.laplace import find_mode
from bayes_neuron.logistic.taylor_surrogate import build_surrogate
from bayes_neuron.model.posterior import Posterior

TARGET_ACCEPT = 0.92
# Below this many cells a step costs less than the bookkeeping of a draw, so more and shorter steps pay.
MAX_TINY_CELL_COUNT = 200
TINY_TARGET_ACCEPT = 0.96
TINY_LENGTH_FACTOR = 1.2
MODE_TOLERANCE = 1e-2
# Warm-up is divided into this many windows.
WINDOW_COUNT = 6
MAX_ADAPTATION_ROUNDS = 5
MAX_CURVATURE_DRAWS = 80
# A step size above this share of a quarter period shows that the Laplace approximation is accurate.
GAUSSIAN_STEP_SHARE = 0.8
# With separated data the draws spread further than the curvature implies; beyond this factor it is scaled down.
MAX_MEDIAN_SD = 1.5


class FixedPriorChains(Chains):
    default_tune = 120
    target: FixedPriorTarget

    def __init__(self, posterior: Posterior, rngs: list[np.random.Generator]) -> None:
        function = EnergyFunction.from_posterior(posterior)
        preconditioner = AffinePreconditioner.from_curvature(*find_mode(function, MODE_TOLERANCE), function.precisions)
        target = FixedPriorTarget.create(function, preconditioner, build_surrogate(function, preconditioner))
        is_tiny = target.rows.design.size < MAX_TINY_CELL_COUNT
        self._length_factor = TINY_LENGTH_FACTOR if is_tiny else 1.0
        self._is_tall = target.uses_surrogate
        tuning = step_size.Tuning(
            step_size.QUARTER_PERIOD,
            step_size.UNIT_LENGTH,
            step_size.INITIAL_MAX_STEP_COUNT,
            TINY_TARGET_ACCEPT if is_tiny else TARGET_ACCEPT,
        )
        positions = np.array([INITIAL_SPREAD * rng.standard_normal(len(function.precisions)) for rng in rngs])
        super().__init__(target, tuning, positions, rngs)

    def map_to_weights(self, positions: Array) -> tuple[Array, Array]:
        """Return the weights and the (empty) learned sds."""
        return self.target.preconditioner.unwhiten(positions), positions[..., :0]

    def map_to_positions(self, weights: Array, sds: Array) -> Array:
        return self.target.preconditioner.whiten(weights)

    def warm_up(self, tune: int) -> None:
        """Use a third of `tune` if the Laplace approximation is accurate, and more while the chains mix slowly."""
        window = tune // WINDOW_COUNT
        if window < 2:
            self.collect_draws(tune, adapt=True)
            return
        draws = self.collect_draws(window, adapt=True)[0]
        self.update_tuning(max_step_count=step_size.MAX_STEP_COUNT)
        if self._is_tall or self.tuning.step_size > GAUSSIAN_STEP_SHARE * step_size.QUARTER_PERIOD:
            draws = self.collect_draws(window, adapt=True)[0]
            if not step_size.is_mixing_slowly(draws, 1.0):
                self._reduce_force(draws)
                return
        self._update_preconditioner(draws[:, window // 2 :])
        for _ in range(MAX_ADAPTATION_ROUNDS):
            draws = self.collect_draws(tune - 3 * window, adapt=True)[0]
            self._update_preconditioner(draws)
            if not step_size.is_mixing_slowly(draws, 0.5):
                break
        self._reduce_force(self.collect_draws(2 * window, adapt=True)[0])

    def _reduce_force(self, draws: Array) -> None:
        """Call this last: the reduced force adds an error that no step size can lower."""
        self.target = self.target.reduce_force(np.concatenate(draws), step_size.count_steps(self.tuning))

    def _update_preconditioner(self, draws: Array) -> None:
        """Centre on the draws, whiten by their average curvature, and widen where they spread further."""
        previous = self.target.preconditioner
        function = self.target.original
        precisions = function.precisions
        weights = previous.unwhiten(draws.reshape(-1, draws.shape[-1]))
        center = weights.mean(axis=0)
        curvature = function.compute_curvature(weights[:: max(1, len(weights) // MAX_CURVATURE_DRAWS)])
        preconditioner = AffinePreconditioner.from_curvature(center, curvature, precisions)
        median_sd = np.median(preconditioner.whiten(weights).std(axis=0))
        if median_sd > MAX_MEDIAN_SD:
            curvature = np.diag(precisions) + (curvature - np.diag(precisions)) / (2 * median_sd) ** 2
            preconditioner = AffinePreconditioner.from_curvature(center, curvature, precisions)
        excess_sds, axes = step_size.compute_excess_sds(preconditioner.whiten(weights))
        root = preconditioner.inverse + axes.T * (1 / excess_sds - 1) @ (axes @ preconditioner.inverse)
        preconditioner = AffinePreconditioner.from_curvature(center, root.T @ root, precisions)
        self.positions = preconditioner.whiten(previous.unwhiten(self.positions))
        expansion = build_surrogate(function, preconditioner) if self._is_tall else None
        self.target = FixedPriorTarget.create(function, preconditioner, expansion)
        relative_sds = weights.std(axis=0) / np.linalg.norm(preconditioner.matrix, axis=1)
        self.update_tuning(length=self._length_factor * step_size.compute_trajectory_length(relative_sds))
