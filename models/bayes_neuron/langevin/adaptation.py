"""One chain's warm-up, for a target of which only the gradient is known."""

from dataclasses import dataclass, field

import numpy as np

from bayes_neuron.common.arrays import Array
from bayes_neuron.langevin import step_size
from bayes_neuron.langevin.preconditioners import Preconditioner
from bayes_neuron.langevin.step_size import Tuning

# The last share of warm-up tunes the step size alone, for the final preconditioner.
FINAL_SHARE = 0.08
MIN_FINAL_COUNT = 15
MIN_WINDOW_END = 10
WINDOW_GROWTH = 1.5
# The preconditioner needs draws that span the space, not independent ones, so it learns from shorter trajectories.
LEARNING_LENGTH_FACTOR = 0.4
# A step that is too long shrinks within a few draws, but a short one grows slowly.
MIN_RESTART_STEP_SIZE = 0.5
# Adaptation has converged when a refit on this many draws changes no whitened sd by more than the factor.
MIN_CONVERGED_COUNT = 100
CONVERGED_SD_FACTOR = 1.3
# PyMC takes about 30 µs per kept draw, so cheaper transitions are repeated within this budget.
DRAW_BUDGET_MICROSECONDS = 35
MIN_SHORTER_STEP_TRANSITIONS = 3
SHORTER_STEP_FACTOR = 0.6
# If two steps are accepted this often, one step of a quarter period gives more effective draws per gradient.
MIN_GAUSSIAN_ACCEPTANCE = 0.955


@dataclass
class WindowedAdaptation:
    """Updates the preconditioner and the trajectory length at the ends of growing windows."""

    tuning: Tuning
    window_ends: list[int]
    end: int  # the draw after which the step size is fixed too
    final_count: int
    draw_count: int = 0
    update_count: int = 0  # of the step size, in this window
    acceptance_sum: float = 0.0  # in this window
    positions: list[Array] = field(default_factory=list)
    gradients: list[Array] = field(default_factory=list)
    energies: list[Array] = field(default_factory=list)

    @classmethod
    def create(cls, tune: int, tuning: Tuning) -> "WindowedAdaptation":
        final_count = int(max(MIN_FINAL_COUNT, FINAL_SHARE * tune))
        window_ends: list[int] = []
        window_end = float(tune - final_count)
        while window_end >= MIN_WINDOW_END:
            window_ends.insert(0, int(window_end))
            window_end /= WINDOW_GROWTH
        return cls(tuning, window_ends, tune, final_count)

    @property
    def is_finished(self) -> bool:
        return self.draw_count >= self.end

    @property
    def remaining_window_count(self) -> int:
        return (self.window_ends[0] if self.window_ends else self.end) - self.draw_count

    @property
    def current_tuning(self) -> Tuning:
        if self.window_ends and not self.tuning.fixed_step_count:
            return self.tuning._replace(length=LEARNING_LENGTH_FACTOR * self.tuning.length)
        return self.tuning

    def plan_draws(self, gradient_microseconds: float) -> tuple[Tuning, int]:
        """Return the tuning after warm-up, and the number of transitions per recorded draw."""
        tuning = self.tuning._replace(max_step_count=step_size.MAX_STEP_COUNT)
        if tuning.fixed_step_count:
            return tuning, 1
        step_count = step_size.count_steps(tuning)
        affordable_count = DRAW_BUDGET_MICROSECONDS / (step_count * gradient_microseconds)
        is_gaussian = step_count == 2 and self.acceptance_sum > MIN_GAUSSIAN_ACCEPTANCE * self.update_count
        if is_gaussian and affordable_count < 1.5 and tuning.target_accept <= step_size.TARGET_ACCEPT:
            return tuning._replace(length=step_size.QUARTER_PERIOD, step_size=step_size.QUARTER_PERIOD), 1
        if affordable_count >= MIN_SHORTER_STEP_TRANSITIONS and step_count > 2:
            # Time to spare goes first into shorter steps, which diverge less often.
            tuning = tuning._replace(step_size=tuning.step_size * SHORTER_STEP_FACTOR)
            affordable_count *= SHORTER_STEP_FACTOR
        # A posterior that needs few steps is nearly Gaussian, so few transitions give an independent draw.
        return tuning, max(1, min(round(affordable_count), step_count))

    def record_draws(
        self, positions: Array, gradients: Array, records: Array, new_step_size: float, preconditioner: Preconditioner
    ) -> Preconditioner:
        """Learn from draws that do not cross a window's end. Return the preconditioner for the next ones."""
        self.tuning = self.tuning._replace(step_size=new_step_size)
        self.draw_count += len(positions)
        self.update_count += len(positions)
        self.acceptance_sum += records["acceptance_rate"].sum()
        if not self.window_ends:
            return preconditioner
        self.positions.append(positions)
        self.gradients.append(gradients)
        self.energies.append(-records["lp"])
        if self.draw_count < self.window_ends[0]:
            return preconditioner
        self.window_ends.pop(0)
        self.update_count = 0
        self.acceptance_sum = 0.0
        preconditioner = self._refit_preconditioner(preconditioner)
        if not self.window_ends:
            for history in (self.positions, self.gradients, self.energies):
                history.clear()
        return preconditioner

    def _find_first_stationary_draw(self, dimension: int) -> int:
        """Skip a third of the draws, and any long descent from a distant start."""
        energies = np.concatenate(self.energies)
        recent_start = len(energies) - max(8, len(energies) // 5)
        # At stationarity the energy has an sd of about √(d/2).
        is_high = energies[:recent_start] > energies[recent_start:].max() + 10 + 3 * dimension**0.5
        return int(np.flatnonzero(is_high).max(initial=len(energies) // 3 - 1)) + 1

    def _refit_preconditioner(self, previous: Preconditioner) -> Preconditioner:
        start = self._find_first_stationary_draw(len(previous.center))
        positions = np.concatenate(self.positions)[start:]
        gradients = np.concatenate(self.gradients)[start:]
        if np.diff(positions, axis=0).any(axis=1).sum() < 3:
            return previous
        preconditioner = previous.refit(positions, gradients)
        whitened = preconditioner.whiten(positions)
        sds = whitened.std(axis=0)
        # In few draws of many variables, a wide direction is only the chain's autocorrelation.
        if len(whitened) > 2 * whitened.shape[1]:
            sds = np.append(sds, step_size.compute_excess_sds(whitened)[0])
        self.tuning = self.tuning._replace(
            step_size=max(self.tuning.step_size, MIN_RESTART_STEP_SIZE),
            length=step_size.compute_trajectory_length(sds),
            max_step_count=min(step_size.MAX_STEP_COUNT, max(step_size.INITIAL_MAX_STEP_COUNT, self.draw_count // 2)),
        )
        changes = np.log(previous.whiten(positions).std(axis=0)) - np.log(whitened.std(axis=0))
        max_change = max(np.abs(changes).max(), np.log(sds.max()))
        sampling_error = np.sqrt(2 * np.log(positions.shape[1]) / len(positions))  # of the largest change
        if len(positions) >= MIN_CONVERGED_COUNT and max_change < np.log(CONVERGED_SD_FACTOR) + sampling_error:
            self.window_ends.clear()
            self.end = min(self.end, self.draw_count + self.final_count)
        return preconditioner
