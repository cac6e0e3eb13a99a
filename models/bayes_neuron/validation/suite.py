"""The list of checks."""

import zlib
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from bayes_neuron.logistic.reductions import RowSpace
from bayes_neuron.model.posterior import Posterior
from bayes_neuron.validation import deterministic, posterior_checks, problems, step_checks
from bayes_neuron.validation.quadrature import Quadrature, create_quadrature
from bayes_neuron.validation.sequential import CheckResult
from bayes_neuron.validation.subjects import COMPILED_LOOP, NUTS, TEXTBOOK_STEP, TUNED_STEP

DEFAULT_FIT_COUNT = 1000
MIN_FIT_COUNT = 50
# A fit with learned sds costs about ten times as much.
LEARNED_FIT_DIVISOR = 5
MAX_CALIBRATION_CELLS = 5_000_000

DESCRIPTIONS = {
    "Exact answers": "Means, variances, quantiles and predictions match quadrature within Monte Carlo error.",
    "Evidence": "The evidence by importance sampling matches quadrature within its standard error.",
    "Invariance": "Weights from the prior, with labels drawn from them, keep their joint law under the transition.",
    "Calibration": "Over many simulated data sets, the truth ranks uniformly among the draws of the whole procedure.",
    "Derivatives": "The gradient and the curvature match finite differences of the energy.",
    "One density": "The compiled energy equals PyMC's; with a fixed prior, out to activations of ±800.",
    "Reversibility": "Reversing the momentum retraces a trajectory to its start.",
    "One transition": "Plain Python and compiled code give the same draws from the same noise.",
    "Same decisions": "Skipping rows, or rounding to single precision, changes no decision to accept or reject.",
    "Other models": "The PyMC step recovers known quantiles of models that are no neuron.",
    "Honest failure": "Where the step cannot cope, the verdict says so.",
}


class Check(NamedTuple):
    kind: str
    case: str
    subject: str
    function: Callable[[np.random.Generator], CheckResult]

    def __str__(self) -> str:
        return f"{self.kind}: {self.case}, {self.subject}"

    def run(self, seed: int) -> CheckResult:
        return self.function(np.random.default_rng([seed, zlib.crc32(str(self).encode())]))


@cache
def _get_reference(case: str) -> Quadrature:
    return create_quadrature(problems.EXACT_CASES[case])


def _check_exact_answers(subject: str, case: str, rng: np.random.Generator) -> CheckResult:
    return posterior_checks.check_exact_answers(subject, _get_reference(case), rng)


def _check_evidence(case: str, rng: np.random.Generator) -> CheckResult:
    return posterior_checks.check_evidence(_get_reference(case), rng)


def _list_deterministic_checks(case: str, posterior: Posterior) -> list[Check]:
    return [
        Check("Derivatives", case, "array energy", partial(deterministic.check_derivatives, posterior)),
        Check("One density", case, "array energy", partial(deterministic.check_pymc_density, posterior)),
        Check("Reversibility", case, "integrator", partial(deterministic.check_reversibility, posterior)),
        Check("One transition", case, COMPILED_LOOP, partial(deterministic.check_python_transition, posterior)),
    ]


def _create_calibration_check(case: str, posterior: Posterior, sd_names: list[str], fit_count: int) -> Check:
    return Check(
        "Calibration", case, COMPILED_LOOP, partial(posterior_checks.check_calibration, posterior, sd_names, fit_count)
    )


def _create_decision_check(case: str, posterior: Posterior) -> Check:
    return Check("Same decisions", case, COMPILED_LOOP, partial(deterministic.check_accept_decisions, posterior))


def list_standard_checks(fit_count: int = DEFAULT_FIT_COUNT) -> list[Check]:
    checks = []
    for case in problems.EXACT_CASES:
        # One fixed step would need millions of iterations for the ten points, so the control takes its turn there.
        for subject in (COMPILED_LOOP, TUNED_STEP, NUTS if case == "ten points" else TEXTBOOK_STEP):
            checks.append(Check("Exact answers", case, subject, partial(_check_exact_answers, subject, case)))
    for case, intercepts in problems.LEARNED_SD_CASES.items():
        for subject in (COMPILED_LOOP, TUNED_STEP) if case == "six groups" else (COMPILED_LOOP,):
            checks.append(
                Check("Exact answers", case, subject, partial(posterior_checks.check_learned_sd, subject, intercepts))
            )
    checks += [
        Check("Evidence", case, "importance sampling", partial(_check_evidence, case)) for case in problems.EXACT_CASES
    ]
    for case, posterior, subject, size in (
        ("four rows", problems.FOUR_ROWS, COMPILED_LOOP, 20_000),
        ("four rows", problems.FOUR_ROWS, TUNED_STEP, 4000),
        ("four rows", problems.FOUR_ROWS, TEXTBOOK_STEP, 4000),
        ("tall table", problems.TALL_TABLE, COMPILED_LOOP, 500),
        ("groups and a spline", problems.FOUR_GROUPED_ROWS, COMPILED_LOOP, 10_000),
    ):
        checks.append(
            Check("Invariance", case, subject, partial(posterior_checks.check_invariance, subject, posterior, size))
        )
    checks += [
        _create_calibration_check(case, posterior, [], fit_count)
        for case, posterior in problems.CALIBRATION_CASES.items()
    ]
    sd_names = ["spline", "few levels", "intercept", "slope"]
    learned_fit_count = max(20, fit_count // LEARNED_FIT_DIVISOR)
    checks.append(
        _create_calibration_check("groups and a spline", problems.GROUPS_AND_SPLINE, sd_names, learned_fit_count)
    )
    for case in ("ten points", "rare outcome", "tall table"):
        checks += _list_deterministic_checks(case, problems.EXACT_CASES[case])
    checks += _list_deterministic_checks("groups and a spline", problems.GROUPS_AND_SPLINE)
    checks += _list_deterministic_checks("rare inputs", problems.RARE_INPUTS)
    checks.append(_create_decision_check("tall table", problems.TALL_TABLE))
    checks.append(_create_decision_check("rare inputs", problems.RARE_INPUTS))
    for case, reference in step_checks.MODELS.items():
        for subject in (TUNED_STEP, TEXTBOOK_STEP) if reference.textbook_step_size else (TUNED_STEP,):
            checks.append(
                Check("Other models", case, subject, partial(step_checks.check_quantiles, subject, reference))
            )
    return [*checks, Check("Honest failure", "Neal's funnel", TUNED_STEP, step_checks.check_funnel_verdict)]


def list_table_checks(posterior: Posterior, sd_names: list[str], fit_count: int | None) -> list[Check]:
    case = "your table"
    reduced = RowSpace.from_posterior(posterior).posterior
    if fit_count is None:
        cell_count = reduced.data.design.size * (LEARNED_FIT_DIVISOR if posterior.sd_count else 1)
        fit_count = int(np.clip(MAX_CALIBRATION_CELLS / cell_count, MIN_FIT_COUNT, DEFAULT_FIT_COUNT))
    checks = _list_deterministic_checks(case, reduced)
    if deterministic.has_approximate_energy(reduced, np.random.default_rng(0)):
        checks.append(_create_decision_check(case, reduced))
    return [*checks, _create_calibration_check(case, posterior, sd_names, fit_count)]
