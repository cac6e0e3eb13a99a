"""Checks that involve no Monte Carlo error. Their tolerances come from rounding and finite differences."""

import numpy as np
from scipy.stats import norm

from bayes_neuron.common.arrays import Array
from bayes_neuron.inference.compiled_backend import create_chains
from bayes_neuron.langevin import loop
from bayes_neuron.langevin.transition import IntegratorParameters, State, evaluate_state, integrate_trajectory
from bayes_neuron.logistic.energy import EnergyFunction
from bayes_neuron.logistic.laplace import LaplaceApproximation
from bayes_neuron.logistic.quadratic_force import NO_QUADRATIC_FORCE
from bayes_neuron.logistic.transport_fitting import convert_from_sds
from bayes_neuron.model.posterior import FIXED, Posterior
from bayes_neuron.model.pymc_model import declare_model
from bayes_neuron.validation.sequential import CheckResult, check_tolerance
from bayes_neuron.validation.subjects import create_tuned_chains, draw_seed

DIFFERENCE_STEP = 1e-4
MAX_ACTIVATION = 800
# Kicks inside a trajectory are in single precision: a last-digit change of position can change their rounding.
SINGLE_PRECISION_TOLERANCE = 1e-4


def _compute_relative_error(actual: Array | float, expected: Array | float) -> float:
    return float(np.max(np.abs(np.subtract(actual, expected))) / (1 + np.max(np.abs(expected))))


def _draw_typical_weights(function: EnergyFunction, rng: np.random.Generator) -> tuple[Array, Array]:
    preconditioner = LaplaceApproximation.from_energy(function).preconditioner
    return preconditioner.unwhiten(rng.standard_normal(len(function.precisions))), preconditioner.matrix


class _LearnedEnergy:
    """The compiled energy of a posterior with learned sds, in the sampler's coordinates."""

    def __init__(self, posterior: Posterior, rng: np.random.Generator) -> None:
        self.chains = create_chains(posterior, [rng])
        self._target = self.chains.target._replace(quadratic=NO_QUADRATIC_FORCE)
        self._native_target = self._target.create_native_target()

    def evaluate(self, position: Array) -> tuple[float, Array]:
        gradient = np.empty(len(position))
        return self._native_target.compute_energy(np.array(position), gradient)[0], gradient


def check_derivatives(posterior: Posterior, rng: np.random.Generator) -> CheckResult:
    function: EnergyFunction | _LearnedEnergy
    if posterior.sd_count:
        function = _LearnedEnergy(posterior, rng)
        point = function.chains.positions[0]
        directions = rng.standard_normal((5, len(point)))
    else:
        function = EnergyFunction.from_posterior(posterior)
        point, basis = _draw_typical_weights(function, rng)
        directions = rng.standard_normal((5, len(point))) @ basis.T
    gradient = function.evaluate(point)[1]
    errors = []
    for direction in directions / np.sqrt(len(point)):
        upper_energy, upper_gradient = function.evaluate(point + DIFFERENCE_STEP * direction)
        lower_energy, lower_gradient = function.evaluate(point - DIFFERENCE_STEP * direction)
        slope = (upper_energy - lower_energy) / (2 * DIFFERENCE_STEP)
        rounding_error = 1e-14 * abs(upper_energy) / DIFFERENCE_STEP
        errors.append(max(0.0, _compute_relative_error(slope, gradient @ direction) - rounding_error))
        if isinstance(function, EnergyFunction):
            difference = (upper_gradient - lower_gradient) @ basis / (2 * DIFFERENCE_STEP)
            errors.append(_compute_relative_error(difference, direction @ function.compute_curvature(point) @ basis))
    return check_tolerance(np.max(errors), 1e-5)


def check_pymc_density(posterior: Posterior, rng: np.random.Generator) -> CheckResult:
    if posterior.sd_count:
        return _check_learned_density(posterior, rng)
    function = EnergyFunction.from_posterior(posterior)
    compute_density = declare_model(posterior).logp_dlogp_function(ravel_inputs=True)
    weights = _draw_typical_weights(function, rng)[0]
    constant = np.log(posterior.precisions / (2 * np.pi)).sum() / 2
    errors = []
    for point in (weights, -weights, weights * MAX_ACTIVATION / np.abs(posterior.data.design @ weights).max()):
        log_density, slope = compute_density(point)
        energy, gradient = function.evaluate(point)
        errors += [_compute_relative_error(constant - energy, log_density), _compute_relative_error(-gradient, slope)]
    return check_tolerance(np.max(errors), 1e-9)


def _check_learned_density(posterior: Posterior, rng: np.random.Generator) -> CheckResult:
    """The two densities are over different coordinates, so they differ by a log Jacobian and a constant."""
    function = _LearnedEnergy(posterior, rng)
    compute_log_density = declare_model(posterior).compile_logp()
    curvatures = function.chains.target.transport.curvatures  # type: ignore[union-attr]
    starts = posterior.data.group_starts
    is_learned = posterior.weight_sd_indices != FIXED
    energies = []
    log_densities = []
    for position in rng.standard_normal((4, function.chains.positions.shape[1])):
        weights, sds = (part[0] for part in function.chains.map_to_weights(position[None]))
        precisions = posterior.compute_weight_precisions(sds)
        standardized, *levels = np.split(weights * np.sqrt(precisions), starts[:-1])
        point = {"sd_log__": np.log(sds), "standardized": standardized}
        point |= {f"standardized_levels_{index}": values for index, values in enumerate(levels)}
        log_jacobian = 0.5 * np.log(precisions / (curvatures + precisions))[is_learned].sum()
        log_jacobian += (norm.logpdf(convert_from_sds(sds)) + sds - np.log(sds)).sum()
        log_densities.append(compute_log_density(point) + log_jacobian)
        energies.append(function.evaluate(position)[0])
    return check_tolerance(float(np.ptp(np.add(energies, log_densities)) / (1 + np.abs(energies).max())), 1e-9)


def check_reversibility(posterior: Posterior, rng: np.random.Generator) -> CheckResult:
    chains = create_tuned_chains(posterior, rng)
    target = chains.target.create_native_target()
    start = chains.positions[0]
    errors = []
    for rotate in (True, False):
        state = State.allocate(len(start))
        state.position[:] = start
        noise = rng.standard_normal((4, len(start)))
        momentum = noise[0].copy()
        parameters = IntegratorParameters(chains.tuning.step_size / 4, len(noise), 0.0, rotate)
        evaluate_state(target, state)
        kinetic_energy_change = integrate_trajectory(target, state, parameters, noise)
        noise[0] *= -1
        kinetic_energy_change += integrate_trajectory(target, state, parameters, noise)
        errors.append(_compute_relative_error(state.position, start))
        errors.append(_compute_relative_error(-noise[0], momentum))
        errors.append(abs(kinetic_energy_change) / len(start))
    return check_tolerance(np.max(errors), SINGLE_PRECISION_TOLERANCE)


def check_python_transition(posterior: Posterior, rng: np.random.Generator) -> CheckResult:
    chains = create_tuned_chains(posterior, rng)
    seed = draw_seed(rng)
    dimension = chains.positions.shape[1]
    tuning = chains.tuning._replace(max_step_count=8)
    paths = []
    for advance_chains in (loop.advance_chains, loop.advance_chains.py_func):
        paths.append(np.empty((1, 20, dimension)))
        advance_chains(
            chains.target.create_native_target(),
            loop.LoopWorkspace.allocate(dimension, tuning.max_step_count),
            np.random.default_rng(seed),
            tuning,
            loop.NO_ADAPTATION,
            chains.positions[:1].copy(),
            paths[-1],
            loop.NO_GRADIENTS,
            np.empty((1, 20), loop.STATISTICS_DTYPE),
        )
    return check_tolerance(_compute_relative_error(*paths), SINGLE_PRECISION_TOLERANCE)


def has_approximate_energy(posterior: Posterior, rng: np.random.Generator) -> bool:
    return not posterior.sd_count and create_tuned_chains(posterior, rng).target.has_approximate_energy


def check_accept_decisions(posterior: Posterior, rng: np.random.Generator) -> CheckResult:
    """A radius of zero forces an exact pass at every draw. The chains must not change."""
    seed = draw_seed(rng)
    chains, reference_chains = (create_tuned_chains(posterior, np.random.default_rng(seed)) for _ in range(2))
    if not chains.target.has_approximate_energy:
        return CheckResult(False, "the energy is always exact here, so there is nothing to compare")
    target = reference_chains.target
    reference_chains.target = target._replace(
        surrogate=target.surrogate._replace(radius=0.0), rounding_bound=target.rounding_bound._replace(radius=0.0)
    )
    draw_count = int(np.clip(2e8 / posterior.data.design.size, 25, 2500))
    draws, statistics = chains.collect_draws(draw_count)
    different_count = int((draws != reference_chains.collect_draws(draw_count)[0]).any(axis=2).sum())
    exact_share = (statistics["full_passes"] > 0).mean()
    detail = f"{different_count} of {statistics.size:,} draws differ; {exact_share:.1%} needed the exact energy"
    return CheckResult(different_count == 0 and exact_share < 1, detail)
