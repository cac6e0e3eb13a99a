"""The Langevin transition as a PyMC step method."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, ClassVar

import numpy as np
from pymc import Model, modelcontext
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pymc.vartypes import continuous_types
from rich.progress import TextColumn
from rich.table import Column

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError, validate_fraction, validate_integer, validate_positive
from bayes_neuron.common.formatting import format_list
from bayes_neuron.langevin import loop
from bayes_neuron.langevin import step_size as step_sizes
from bayes_neuron.langevin.adaptation import WindowedAdaptation
from bayes_neuron.langevin.model_density import ModelDensity
from bayes_neuron.langevin.native_target import NativeTarget
from bayes_neuron.langevin.preconditioned_target import PreconditionedTarget
from bayes_neuron.langevin.preconditioners import Preconditioner, create_diagonal_preconditioner

# Draws are computed ahead in batches that double up to this size, while nothing else changes the point or the data.
MAX_BATCH_SIZE = 256
# A batch takes at most about this many gradients, which bounds the delay after Ctrl-C on a large model.
MAX_BATCH_GRADIENTS = 1500
MAX_JITTER_ATTEMPTS = 10
_PROGRESS_COLUMNS = {
    "divergences": ("Divergences", "d"),
    "step_size": ("Step size", ".3f"),
    "n_steps": ("Grad evals", "d"),
    "acceptance_rate": ("Accept", ".2f"),
}

type Point = dict[str, Array]


@dataclass_state
class LangevinState(StepMethodState):
    tune: bool
    _adaptation_fields: dict[str, Any]
    _preconditioner: Preconditioner | None
    _pending_draws: list[tuple[Point, dict[str, Any]]]
    _last_values: Point
    _batch_size: int
    _remaining_tune_count: int
    _divergence_count: int
    adapt: bool = field(metadata={"frozen": True})


class Langevin(BlockedStep):
    """Metropolis-adjusted Langevin dynamics for any continuous variables of a PyMC model.

    Parameters
    ----------
    vars
        The variables to sample; by default all continuous ones.
    step_size
        With `adapt=False`, the step ε in the units of the unconstrained variables. Otherwise an initial value.
    n_steps
        The steps per draw. By default tuned, or 1 with `adapt=False`.
    adapt
        Tune the step size, trajectory and preconditioner during warm-up. With `adapt=False, n_steps=1`
        the step is the textbook's Langevin method.
    friction
        The rate at which momentum is refreshed between steps. Zero gives Hamiltonian Monte Carlo.
    target_accept
        The acceptance rate that warm-up aims for.
    model, blocked, rng, initial_point, compile_kwargs
        As in PyMC's own step methods.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model():
    ...     x = pm.Normal("x", sigma=[0.01, 100])
    ...     idata = pm.sample(step=Langevin(), chains=2, cores=1, quiet=True)
    >>> idata.posterior["x"].shape
    (2, 1000, 2)
    """

    name = "langevin"
    _state_class = LangevinState
    # PyMC rejects steps that give one name two types. Its own differ on "accepted", and on the integer dtype.
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "model_logp": (np.float64, []),
        "energy": (np.float64, []),
        "acceptance_rate": (np.float64, []),
        "moved": (bool, []),
        "step_size": (np.float64, []),
        "n_steps": (np.dtype(int), []),
        "diverging": (bool, []),
        "divergences": (np.dtype(int), []),
    }

    def __init__(
        self,
        vars: Any = None,
        *,
        step_size: float | None = None,
        n_steps: int | None = None,
        adapt: bool = True,
        friction: float = step_sizes.FRICTION,
        target_accept: float = step_sizes.TARGET_ACCEPT,
        model: Model | None = None,
        blocked: bool = True,
        rng: Any = None,
        initial_point: Point | None = None,
        compile_kwargs: dict[str, Any] | None = None,
    ) -> None:
        if step_size is None and not adapt:
            raise InputError("With `adapt=False` nothing is tuned, so set `step_size=`.")
        self.step_size = step_sizes.INITIAL_STEP_SIZE if step_size is None else step_size
        validate_positive("step_size", self.step_size)
        validate_fraction("target_accept", target_accept)
        if n_steps is not None:
            validate_integer("n_steps", n_steps, 1)
        if friction != 0:
            validate_positive("friction", friction)
        model = modelcontext(model)
        self.vars = model.continuous_value_vars if vars is None else get_value_vars_from_user_vars(vars, model)
        if not self.vars or any(var.dtype not in continuous_types for var in self.vars):
            discrete_names = format_list(var.name for var in model.discrete_value_vars)
            raise InputError(f"Langevin needs continuous variables. Assign {discrete_names} to another step method.")
        self.var_names = [str(var.name) for var in self.vars]
        self.n_steps = n_steps
        self.adapt = adapt
        self.friction = float(friction)
        self.target_accept = float(target_accept)
        self.blocked = blocked
        point = initial_point or model.initial_point(0)
        self._density = ModelDensity(model, self.vars, point, compile_kwargs or {})
        self._default_start = self._density.flatten_point(point)
        max_step_count = max(step_sizes.MAX_STEP_COUNT, n_steps or 0)
        self._workspace = loop.LoopWorkspace.allocate(self._density.dimension, max_step_count)
        self._cached_target: tuple[Any, ...] = (None, None)
        # One draw loads the compiled loop here, and not in each chain's process.
        self.setup_chain(np.random.default_rng(0), tune=0, draws=1)
        self.step(point)
        self.setup_chain(get_random_generator(rng), tune=1000, draws=0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cached_target": (None, None)}

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune = tune > 0
        tuning = step_sizes.Tuning(
            step_size=float(min(self.step_size, step_sizes.QUARTER_PERIOD) if self.adapt else self.step_size),
            length=step_sizes.UNIT_LENGTH,
            max_step_count=step_sizes.INITIAL_MAX_STEP_COUNT,
            target_accept=self.target_accept,
            friction=self.friction,
            fixed_step_count=int(self.n_steps or not self.adapt),
            is_textbook=not self.adapt,
        )
        self._adaptation = WindowedAdaptation.create(tune, tuning)
        self._preconditioner: Preconditioner | None = None
        self._pending_draws: list[tuple[Point, dict[str, Any]]] = []  # the next draw is last
        self._last_values: Point = {}
        self._batch_size = 1
        self._remaining_tune_count = tune
        self._divergence_count = 0

    @property
    def _adaptation_fields(self) -> dict[str, Any]:
        """PyMC compares sampling states as nested containers of arrays."""
        return vars(self._adaptation)

    @_adaptation_fields.setter
    def _adaptation_fields(self, fields: dict[str, Any]) -> None:
        self._adaptation = WindowedAdaptation(**fields)

    def stop_tuning(self) -> None:
        self.tune = False
        self._pending_draws.clear()

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        if not self._continues_chain(point):
            self._pending_draws.clear()
            self._batch_size = 1
        if not self._pending_draws:
            # Overflow in a distant proposal is expected: the transition rejects and counts it.
            with np.errstate(all="ignore"):
                self._compute_batch(point)
        self._last_values, statistics = self._pending_draws.pop()
        if self.tune:
            self._remaining_tune_count -= 1
        else:
            self._divergence_count += statistics["diverging"]
        statistics["divergences"] = self._divergence_count
        return point | self._last_values, [statistics]

    def _continues_chain(self, point: Point) -> bool:
        if self._density.is_conditional or not self._last_values or not self._density.has_same_data():
            return False
        for name, value in self._last_values.items():
            if point[name] is not value and not np.array_equal(point[name], value):
                return False
        return True

    def _initialize_chain(self, position: Array) -> Array:
        """Set the first preconditioner. Return the start, jittered if it is the default that all chains share."""
        if not self.adapt:
            self._preconditioner = create_diagonal_preconditioner(0 * position, np.ones(len(position)))
            return position
        steepness = np.clip(np.nan_to_num(np.abs(self._density.evaluate(position)[1])), 1.0, 1e20)
        scale = steepness**-0.5
        is_shared_start = self.tune and np.array_equal(position, self._default_start)
        for _ in range(MAX_JITTER_ATTEMPTS if is_shared_start else 0):
            candidate = position + scale * self.rng.uniform(-1, 1, len(position))
            energy, gradient = self._density.evaluate(candidate)
            if np.isfinite(energy) and np.isfinite(gradient).all():
                position = candidate
                break
        self._preconditioner = create_diagonal_preconditioner(position, scale)
        return position

    def _get_native_target(self, preconditioner: Preconditioner) -> NativeTarget:
        inner = self._density.get_native_target()
        if self._cached_target[0] is not inner or self._cached_target[1] is not preconditioner:
            target = PreconditionedTarget.create(inner, preconditioner)
            self._cached_target = (inner, preconditioner, target, target.create_native_target())
        return self._cached_target[-1]

    def _compute_batch(self, point: Point) -> None:
        if self._density.is_conditional:
            self._density.condition_on(point)
        start = self._density.flatten_point(point)
        if self._preconditioner is None:
            start = self._initialize_chain(start)
        preconditioner = self._preconditioner
        assert preconditioner is not None
        adaptation = self._adaptation
        is_adapting = self.tune and self.adapt and not adaptation.is_finished
        if is_adapting:
            tuning = adaptation.current_tuning
            transition_count = 1
        else:
            tuning, transition_count = adaptation.plan_draws(self._density.gradient_microseconds)
        gradient_count = transition_count * step_sizes.count_steps(tuning)
        draw_count = max(1, min(self._batch_size, MAX_BATCH_GRADIENTS // gradient_count))
        if is_adapting:
            draw_count = min(draw_count, adaptation.remaining_window_count)
        elif self.tune and self._remaining_tune_count > 0:
            draw_count = min(draw_count, self._remaining_tune_count)
        self._batch_size = min(2 * self._batch_size, MAX_BATCH_SIZE)

        draws = np.empty((1, draw_count * transition_count, len(start)))
        gradients = np.empty_like(draws) if is_adapting else loop.NO_GRADIENTS
        records = np.empty(draws.shape[:2], loop.STATISTICS_DTYPE)
        new_step_size = loop.advance_chains(
            self._get_native_target(preconditioner),
            self._workspace,
            self.rng,
            tuning,
            adaptation.update_count if is_adapting else loop.NO_ADAPTATION,
            preconditioner.whiten(start[None]),
            draws,
            gradients,
            records,
        )
        self._density.raise_callback_error()
        records = loop.merge_statistics(records.reshape(draw_count, transition_count))
        positions = preconditioner.unwhiten(draws[0, transition_count - 1 :: transition_count])
        # Until its first accepted proposal the chain repeats its start exactly, without the round trip's rounding.
        positions[np.cumsum(records["moved"]) == 0] = start
        if is_adapting:
            position_gradients = preconditioner.unwhiten_gradient(gradients[0])
            self._preconditioner = adaptation.record_draws(
                positions, position_gradients, records, new_step_size, preconditioner
            )
        statistics = [
            {
                "model_logp": lp,
                "energy": energy,
                "acceptance_rate": acceptance_rate,
                "moved": moved,
                "step_size": step_size,
                "n_steps": n_steps,
                "diverging": diverging,
            }
            for lp, energy, acceptance_rate, step_size, n_steps, _, diverging, moved in records.tolist()
        ]
        self._pending_draws = list(zip(self._density.split_positions(positions), statistics, strict=True))[::-1]
        if is_adapting and adaptation.is_finished and not self._density.is_conditional:
            # The chain is stationary and PyMC discards the rest of warm-up, so that repeats the last draw.
            values, last_statistics = self._pending_draws[0]
            repeated_draw = (values, last_statistics | {"moved": False, "n_steps": 0, "diverging": False})
            self._pending_draws[:0] = [repeated_draw] * (self._remaining_tune_count - draw_count)

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        return Competence.COMPATIBLE if var.dtype in continuous_types and has_grad else Competence.INCOMPATIBLE

    @staticmethod
    def _progressbar_config(n_chains: int = 1) -> tuple[list[TextColumn], dict[str, list[int]]]:
        columns = [
            TextColumn(f"{{task.fields[{name}]:{format_spec}}}", table_column=Column(title, ratio=1))
            for name, (title, format_spec) in _PROGRESS_COLUMNS.items()
        ]
        return columns, {name: [0] * n_chains for name in _PROGRESS_COLUMNS}

    @staticmethod
    def _make_progressbar_update_functions() -> tuple[Callable[[dict[str, Any]], dict[str, Any]]]:
        def select_statistics(statistics: dict[str, Any]) -> dict[str, Any]:
            return {name: statistics[name] for name in _PROGRESS_COLUMNS} | {"failing": statistics["divergences"] > 0}

        return (select_statistics,)
