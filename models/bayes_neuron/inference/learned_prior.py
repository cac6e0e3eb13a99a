"""Initialisation and warm-up of the chains for a posterior with learned sds."""

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.design.model_data import ModelData
from bayes_neuron.inference.chains import Chains
from bayes_neuron.langevin import step_size
from bayes_neuron.logistic.energy import EnergyFunction, build_row_blocks
from bayes_neuron.logistic.learned_target import LearnedPriorTarget
from bayes_neuron.logistic.quadratic_force import NO_QUADRATIC_FORCE, QuadraticForce
from bayes_neuron.logistic.quadratic_surrogate import QuadraticSurrogate, SurrogateBuilder
from bayes_neuron.logistic.single_precision import build_force_rows
from bayes_neuron.logistic.transport import TransportWorkspace, map_draws
from bayes_neuron.logistic.transport_fitting import (
    TransportFit,
    convert_from_sds,
    fit_initial_transport,
    refine_transport,
)
from bayes_neuron.model.posterior import Posterior

# The shares of warm-up after which the transport is refitted. The remainder tunes the step size alone.
WINDOW_SHARES = (0.12, 0.23, 0.45)
MIN_WINDOW_SIZE = 4
MAX_CURVATURE_DRAWS = 48
# The quadratic force is tried only where it is this many times cheaper than the rows.
MIN_ROWS_PER_COLUMN = 20
MIN_QUADRATIC_CELL_COUNT = 30_000
# With this sd of the surrogate's error, about 70% of proposals are still accepted.
MAX_SURROGATE_ERROR_SD = 0.5
# The sds have a longer period than their marginal spread implies, because the levels must move with them.
LENGTH_FACTOR = 1.15


class LearnedPriorChains(Chains):
    """The posterior's group terms must be in ascending order of level count."""

    default_tune = 160
    target: LearnedPriorTarget

    def __init__(self, posterior: Posterior, rngs: list[np.random.Generator]) -> None:
        self._posterior = posterior
        self._builder = SurrogateBuilder(posterior.data)
        rows = build_row_blocks(_interleave_rows(posterior.data))
        self._transport_fit, transport = fit_initial_transport(posterior, self._builder, rows)
        row_count, column_count = posterior.data.design.shape
        is_tall = row_count >= MIN_ROWS_PER_COLUMN * column_count and rows.design.size >= MIN_QUADRATIC_CELL_COUNT
        quadratic = NO_QUADRATIC_FORCE
        if is_tall and not posterior.data.groups:
            quadratic = _create_quadratic_force(self._transport_fit.surrogate)
        target = LearnedPriorTarget.create(rows, build_force_rows(rows), quadratic, transport)
        tuning = step_size.Tuning(
            step_size.INITIAL_STEP_SIZE,
            step_size.UNIT_LENGTH,
            step_size.INITIAL_MAX_STEP_COUNT,
            step_size.TARGET_ACCEPT,
        )
        positions = np.array([rng.standard_normal(posterior.sd_count + len(transport.curvatures)) for rng in rngs])
        super().__init__(target, tuning, positions, rngs)

    def map_to_weights(self, positions: Array) -> tuple[Array, Array]:
        """Return the weights and the learned sds."""
        transport = self.target.transport
        flat_positions = np.ascontiguousarray(positions.reshape(-1, positions.shape[-1]))
        weights = np.empty((len(flat_positions), len(transport.curvatures)))
        sds = np.empty((len(flat_positions), self._posterior.sd_count))
        map_draws(transport, TransportWorkspace.allocate(transport), flat_positions, weights, sds)
        return weights.reshape(*positions.shape[:-1], -1), sds.reshape(*positions.shape[:-1], -1)

    def map_to_positions(self, weights: Array, sds: Array) -> Array:
        return np.ascontiguousarray(self._transport_fit.map_to_positions(self.target.transport, weights, sds))

    def warm_up(self, tune: int) -> None:
        windows = [int(share * tune) for share in WINDOW_SHARES]
        if windows[0] < MIN_WINDOW_SIZE:
            windows = []
            self.target = self.target._replace(quadratic=NO_QUADRATIC_FORCE)
        for index, window in enumerate(windows):
            draws = self.collect_draws(window, adapt=True)[0]
            self._update_transport(draws[:, window // 3 if index == 0 else 0 :])
        self.update_tuning(max_step_count=step_size.MAX_STEP_COUNT)
        self.collect_draws(tune - sum(windows), adapt=True)
        # The step size was tuned on the surrogate, whose error no step size can reduce. From here the energy is exact.
        self.target = self.target._replace(is_energy_quadratic=0)

    def _update_transport(self, draws: Array) -> None:
        _, window, dimension = draws.shape
        weights, sds = self.map_to_weights(draws.reshape(-1, dimension))
        t = convert_from_sds(sds)
        curvature_draws = weights[:: max(1, len(weights) // MAX_CURVATURE_DRAWS)]
        surrogate = self._builder.build(curvature_draws)
        fit = TransportFit.create(self._posterior, surrogate, t.mean(axis=0))
        # A window in which a chain hardly moved must not collapse the scale.
        previous_sds = np.linalg.norm(self.target.transport.outer_matrix.values[: sds.shape[1]], axis=1)
        transport = fit.build_transport(t.mean(axis=0), np.maximum(t.std(axis=0), previous_sds / 2))
        transport = refine_transport(transport, fit.map_to_positions(transport, weights, sds))
        quadratic = self.target.quadratic
        if len(quadratic.information):
            is_accurate = self._compute_surrogate_error_sd(surrogate, curvature_draws) <= MAX_SURROGATE_ERROR_SD
            quadratic = _create_quadratic_force(surrogate) if is_accurate else NO_QUADRATIC_FORCE
        self._transport_fit = fit
        self.target = self.target._replace(transport=transport, quadratic=quadratic)
        last_draws = slice(window - 1, None, window)
        self.positions = self.map_to_positions(weights[last_draws], sds[last_draws])
        self.update_tuning(length=LENGTH_FACTOR * step_size.UNIT_LENGTH)

    def _compute_surrogate_error_sd(self, surrogate: QuadraticSurrogate, weights: Array) -> float:
        loss_function = EnergyFunction(self.target.rows, np.zeros(weights.shape[1]))
        losses = np.array([loss_function.evaluate(draw)[0] for draw in weights])
        approximations = np.vecdot(weights, weights @ surrogate.dense_curvature / 2 - surrogate.information)
        return float((losses - approximations).std())


def _interleave_rows(data: ModelData) -> ModelData:
    """Shuffle grouped rows: consecutive rows of one level would serialise the additions to its gradient."""
    return data.select_rows(np.random.default_rng(0).permutation(len(data.labels))) if data.groups else data


def _create_quadratic_force(surrogate: QuadraticSurrogate) -> QuadraticForce:
    return QuadraticForce(np.ascontiguousarray(surrogate.dense_curvature), surrogate.information)
