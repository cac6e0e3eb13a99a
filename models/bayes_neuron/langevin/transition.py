"""One Metropolis-adjusted Langevin transition (MALT: Riou-Durand and Vogrinc, arXiv 2202.13230).

With position z, energy U, momentum p ~ N(0, I), step size ε and friction γ, each step is

    refresh   p ← ηp + √(1 − η²) ξ,   η = exp(−γε)          (between steps only)
    kick      p ← p − ½ε F(z)
    drift     (z, p) ← (z cos ε + p sin ε, p cos ε − z sin ε),   with F = ∇U − z
              or, without rotation, z ← z + εp,                  with F = ∇U
    kick      p ← p − ½ε F(z)

The end point is accepted with probability min(1, exp(−ΔH)), where ΔH is the change in H = U + ½p·p
that the refreshes did not cause. One step without rotation is the textbook's Langevin method (MALA).

`apply_transition` runs unchanged from Python and inside compiled code. It works in place and allocates nothing.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from bayes_neuron.common.arrays import Array, allocate_aligned
from bayes_neuron.common.compilation import jit_portable, jit_portable_sum

DIVERGENCE_THRESHOLD = 1000.0


class Target(Protocol):
    def compute_energy(self, position: Array, gradient: Array) -> tuple[float, float]:
        """Write the gradient. Return the energy and a bound on its error, which is zero if it is exact."""

    def compute_force(self, position: Array, gradient: Array) -> None:
        """Write the gradient alone. Any fixed approximation keeps the sampler exact."""

    def compute_exact_energy(self, position: Array) -> float:
        """Return the energy with no error."""


class State(NamedTuple):
    position: Array
    gradient: Array
    # Arrays of one element, so that they can be updated in place.
    energy: Array
    error_bound: Array

    @classmethod
    def allocate(cls, dimension: int) -> "State":
        vectors = allocate_aligned((2, dimension))
        scalars = allocate_aligned((2, 1), np.float64)
        return cls(*vectors, *scalars)


class IntegratorParameters(NamedTuple):
    step_size: float
    step_count: int
    friction: float
    rotate: bool


class TransitionInfo(NamedTuple):
    is_accepted: bool
    acceptance_rate: float
    hamiltonian: float
    is_divergent: bool
    exact_evaluation_count: int


@jit_portable_sum
def compute_kinetic_energy(momentum: Array) -> float:
    total = 0.0
    for i in range(len(momentum)):
        total += momentum[i] * momentum[i]
    return 0.5 * total


@jit_portable
def refresh(momentum: Array, noise: Array, persistence: float) -> None:
    noise_scale = math.sqrt(1.0 - persistence**2)
    for i in range(len(momentum)):
        momentum[i] = persistence * momentum[i] + noise_scale * noise[i]


@jit_portable
def kick(momentum: Array, position: Array, gradient: Array, time: float, rotate: bool) -> None:
    for i in range(len(momentum)):
        momentum[i] -= time * (gradient[i] - position[i] if rotate else gradient[i])


@jit_portable
def drift(position: Array, momentum: Array, cos: float, sin: float, rotate: bool) -> None:
    for i in range(len(position)):
        z = position[i]
        p = momentum[i]
        position[i] = cos * z + sin * p
        if rotate:
            momentum[i] = cos * p - sin * z


@jit_portable
def copy_vector(source: Array, destination: Array) -> None:
    for i in range(len(source)):
        destination[i] = source[i]


@jit_portable
def evaluate_state(target: Target, state: State) -> None:
    state.energy[0], state.error_bound[0] = target.compute_energy(state.position, state.gradient)


@jit_portable
def integrate_trajectory(target: Target, state: State, parameters: IntegratorParameters, noise: Array) -> float:
    """Move `state` and the momentum `noise[0]` along one trajectory. Return the steps' change in kinetic energy."""
    step_size, step_count, friction, rotate = parameters
    momentum = noise[0]
    cos = math.cos(step_size) if rotate else 1.0
    sin = math.sin(step_size) if rotate else step_size
    persistence = math.exp(-friction * step_size)
    kinetic_energy_change = 0.0
    for step in range(step_count):
        if step > 0:
            refresh(momentum, noise[step], persistence)
        kinetic_energy_change -= compute_kinetic_energy(momentum)
        kick(momentum, state.position, state.gradient, step_size / 2, rotate)
        drift(state.position, momentum, cos, sin, rotate)
        if step < step_count - 1:
            target.compute_force(state.position, state.gradient)
        else:
            evaluate_state(target, state)
        kick(momentum, state.position, state.gradient, step_size / 2, rotate)
        kinetic_energy_change += compute_kinetic_energy(momentum)
        if not math.isfinite(kinetic_energy_change):
            break
    return kinetic_energy_change


@jit_portable
def apply_transition(
    target: Target, state: State, proposal: State, parameters: IntegratorParameters, noise: Array, uniform: float
) -> TransitionInfo:
    """Advance `state` by one draw. `noise` (one row of standard normals per step) and `proposal` are overwritten."""
    _copy_state(state, proposal)
    hamiltonian = state.energy[0] + compute_kinetic_energy(noise[0])
    kinetic_energy_change = integrate_trajectory(target, proposal, parameters, noise)

    # uniform < exp(−ΔH) is ΔH < −log(uniform). Where the error bounds leave that undecided, use exact energies.
    acceptance_threshold = -math.log(uniform) if uniform > 0 else math.inf
    energy_error = proposal.energy[0] - state.energy[0] + kinetic_energy_change
    exact_count = 0
    if abs(energy_error - acceptance_threshold) < state.error_bound[0] + proposal.error_bound[0]:
        exact_count = _compute_exact_energy(target, state) + _compute_exact_energy(target, proposal)
        energy_error = proposal.energy[0] - state.energy[0] + kinetic_energy_change
    if not math.isfinite(energy_error):
        return TransitionInfo(False, 0.0, hamiltonian, True, exact_count)

    is_accepted = energy_error < acceptance_threshold
    if is_accepted:
        _copy_state(proposal, state)
        hamiltonian = state.energy[0] + compute_kinetic_energy(noise[0])
    acceptance_rate = math.exp(-max(energy_error, 0.0))
    return TransitionInfo(is_accepted, acceptance_rate, hamiltonian, energy_error > DIVERGENCE_THRESHOLD, exact_count)


@jit_portable
def _compute_exact_energy(target: Target, state: State) -> int:
    """Make the energy of `state` exact. Return the number of evaluations."""
    if not state.error_bound[0] > 0:
        return 0
    state.energy[0] = target.compute_exact_energy(state.position)
    state.error_bound[0] = 0.0
    return 1


@jit_portable
def _copy_state(source: State, destination: State) -> None:
    copy_vector(source.position, destination.position)
    copy_vector(source.gradient, destination.gradient)
    destination.energy[0] = source.energy[0]
    destination.error_bound[0] = source.error_bound[0]
