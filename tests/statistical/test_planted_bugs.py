"""Each test rewrites a line of the product in memory, and shows that a validation check then fails."""

import inspect
import textwrap
from functools import partial

import numpy as np
import pytest
from numba import njit

from bayes_neuron.common.compilation import _BASE_OPTIONS, jit_vectorized_call
from bayes_neuron.inference import fixed_prior, learned_prior
from bayes_neuron.inference.sampling import run_sampler
from bayes_neuron.langevin import loop, step, transition
from bayes_neuron.langevin.model_density import ModelDensity
from bayes_neuron.logistic import learned_target, transport
from bayes_neuron.model import pymc_model
from bayes_neuron.validation import deterministic, posterior_checks, problems, subjects
from bayes_neuron.validation.suite import list_standard_checks

CHECKS = {str(check): check for check in list_standard_checks()}
ACCEPT_RULE = "is_accepted = energy_error < acceptance_threshold"
ENERGY_RATIO_RULE = "is_accepted = uniform < hamiltonian / (proposal.energy[0] + compute_kinetic_energy(noise[0]))"
TEXTBOOK_CHECK = "Exact answers: strong prior, textbook step"


def rewrite_function(function, old="", new=""):
    """Return an uncompiled copy of `function`, with `old` replaced by `new`."""
    function = getattr(function, "py_func", function)
    source = textwrap.dedent(inspect.getsource(function))
    assert old in source
    namespace = {}
    exec(source[source.index("def ") :].replace(old, new), function.__globals__, namespace)
    return namespace[function.__name__]


def assert_checks_fail(seed, *names):
    assert [name for name in names if CHECKS[name].run(seed).passed] == []


@pytest.fixture
def python_loop(monkeypatch):
    """Run the loop as plain Python, so that patches of the transition take effect."""
    monkeypatch.setattr(loop, "advance_chains", loop.advance_chains.py_func)


@pytest.mark.usefixtures("python_loop")
def test_python_loop_passes_without_a_bug(seed):
    assert CHECKS[TEXTBOOK_CHECK].run(seed).passed


@pytest.mark.usefixtures("python_loop")
@pytest.mark.parametrize("rule", [ENERGY_RATIO_RULE, "is_accepted = True"], ids=["energy ratio", "no accept step"])
def test_wrong_accept_rule_is_detected(rule, monkeypatch, seed):
    monkeypatch.setattr(loop, "apply_transition", rewrite_function(transition.apply_transition, ACCEPT_RULE, rule))
    assert_checks_fail(seed, TEXTBOOK_CHECK)


@pytest.mark.usefixtures("python_loop")
def test_kinetic_energy_without_its_half_is_detected(monkeypatch, seed):
    monkeypatch.setattr(transition, "compute_kinetic_energy", lambda momentum: momentum @ momentum)
    assert_checks_fail(seed, TEXTBOOK_CHECK)


def test_dropping_rejected_draws_is_detected(monkeypatch, seed):
    original_step = step.Langevin.step

    def step_until_accepted(self, point):
        while not (result := original_step(self, point))[1][0]["moved"]:
            pass
        return result

    monkeypatch.setattr(step.Langevin, "step", step_until_accepted)
    assert_checks_fail(seed, "Exact answers: weak prior, textbook step")


def test_precision_declared_as_sd_is_detected(monkeypatch, seed):
    declare_model = rewrite_function(pymc_model.declare_model, "tau=", "sigma=")
    monkeypatch.setattr(subjects, "declare_model", declare_model)
    monkeypatch.setattr(deterministic, "declare_model", declare_model)
    assert_checks_fail(seed, "Exact answers: no rows, textbook step", "One density: ten points, array energy")


@pytest.mark.parametrize(
    "corrupt_posterior",
    [
        lambda posterior: posterior._replace(precisions=posterior.precisions**-2),
        lambda posterior: posterior.replace_data(design=np.zeros_like(posterior.data.design)),
    ],
    ids=["precision as sd", "data ignored"],
)
def test_calibration_detects_the_wrong_posterior(corrupt_posterior, monkeypatch, seed):
    monkeypatch.setattr(
        posterior_checks, "run_sampler", lambda posterior, options: run_sampler(corrupt_posterior(posterior), options)
    )
    assert_checks_fail(seed, "Calibration: more weights than rows, compiled loop")


def test_stale_gradient_in_a_compound_step_is_detected(monkeypatch, seed):
    # Draws computed ahead then outlive the other step's change of the discrete variable.
    continues_chain = rewrite_function(step.Langevin._continues_chain, "self._density.is_conditional or ")
    monkeypatch.setattr(step.Langevin, "_continues_chain", continues_chain)
    monkeypatch.setattr(ModelDensity, "has_same_data", lambda self: True)
    assert_checks_fail(seed, "Other models: compound step with a discrete variable, textbook step")


def test_missing_jacobian_of_learned_sds_is_detected(monkeypatch, seed):
    # The log Jacobian of a weight is the log of its conditional sd.
    compute_energy = rewrite_function(transport.compute_prior_energy, "workspace.conditional_sds[j]", "1.0")
    monkeypatch.setattr(learned_target, "compute_prior_energy", jit_vectorized_call(compute_energy))
    # Without a cache, so that the bug is compiled and never saved.
    evaluate_target = njit(**_BASE_OPTIONS, no_cpython_wrapper=True)(rewrite_function(learned_target._evaluate_target))
    monkeypatch.setattr(learned_target, "_evaluate_target", evaluate_target)
    assert_checks_fail(seed, "One density: groups and a spline, array energy")


def test_skipped_correction_of_the_surrogate_is_detected(monkeypatch, rng):
    # The quadratic surrogate then stands in for the rows in the accept test too.
    monkeypatch.setattr(learned_prior, "MIN_QUADRATIC_CELL_COUNT", 0)
    monkeypatch.setattr(learned_prior, "MIN_ROWS_PER_COLUMN", 0)
    monkeypatch.setattr(learned_prior, "MAX_SURROGATE_ERROR_SD", np.inf)
    skewed_case = problems.RandomIntercepts(np.array([1, 2, 3]), np.full(3, 14), uses_columns=True)
    check_exact_answers = partial(posterior_checks.check_learned_sd, subjects.COMPILED_LOOP, skewed_case, rng)
    assert check_exact_answers().passed
    warm_up = rewrite_function(
        learned_prior.LearnedPriorChains.warm_up, "is_energy_quadratic=0", "is_energy_quadratic=1"
    )
    monkeypatch.setattr(learned_prior.LearnedPriorChains, "warm_up", warm_up)
    result = check_exact_answers()
    assert not result.passed and "p = " in result.detail


def test_missing_error_bound_of_the_surrogate_is_detected(monkeypatch, seed):
    original_build = fixed_prior.build_surrogate

    def build_without_bound(*arguments):
        function, surrogate = original_build(*arguments)
        return function, surrogate._replace(bound=0 * surrogate.bound)

    monkeypatch.setattr(fixed_prior, "build_surrogate", build_without_bound)
    assert_checks_fail(seed, "Same decisions: tall table, compiled loop")
