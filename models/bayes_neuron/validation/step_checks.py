"""The PyMC step on models that are no neuron, and whose answers are known."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from scipy import stats
from scipy.integrate import cumulative_trapezoid

from bayes_neuron.common.arrays import Array
from bayes_neuron.inference.convergence import diagnose
from bayes_neuron.validation.posterior_checks import QUANTILES
from bayes_neuron.validation.sequential import CheckResult, compute_mean_p_values, run_sequential_test
from bayes_neuron.validation.subjects import TEXTBOOK_STEP, TUNED_STEP, create_step, sample_model

# A model declares its variables and returns a map from its draws to quantities that must be uniform.
type UniformTransform = Callable[[dict[str, Array]], list[Array]]


def _declare_gaussian() -> UniformTransform:
    scales = np.logspace(-3, 3, 7)
    covariance = 0.9 ** np.abs(np.subtract.outer(range(7), range(7))) * np.outer(scales, scales)
    pm.MvNormal("x", 3 * scales, covariance, initval=np.zeros(7))
    whitening_matrix = np.linalg.inv(np.linalg.cholesky(covariance))
    return lambda draws: list(np.moveaxis(stats.norm.cdf((draws["x"] - 3 * scales) @ whitening_matrix.T), -1, 0))


def _declare_bounded() -> UniformTransform:
    pm.Beta("share", 2, 5)
    pm.Gamma("size", 3, 2)
    return lambda draws: [stats.beta.cdf(draws["share"], 2, 5), stats.gamma.cdf(draws["size"], 3, scale=0.5)]


def _declare_heavy_tails() -> UniformTransform:
    pm.StudentT("x", nu=5, shape=2)
    return lambda draws: list(np.moveaxis(stats.t.cdf(draws["x"], 5), -1, 0))


def _declare_hierarchical() -> UniformTransform:
    y = np.array([-1.9, -0.4, 0.1, 0.8, 1.1, 2.7])
    noise = 2.0
    mean = pm.Normal("mean", 0, 2)
    sd = pm.HalfNormal("sd", 1)
    pm.Normal("y", mean + sd * pm.Normal("offset", shape=len(y)), noise, observed=y)
    # Given the sd everything is Gaussian, which leaves a sum in one dimension.
    grid = np.linspace(0, 7, 701)
    density = stats.norm.pdf(grid) * [
        stats.multivariate_normal.pdf(y, cov=4 + (noise**2 + tau**2) * np.eye(len(y))) for tau in grid
    ]
    cumulative = cumulative_trapezoid(density, grid, initial=0)

    def map_to_uniform(draws: dict[str, Array]) -> list[Array]:
        variance = noise**2 + draws["sd"] ** 2
        precision = 1 / 4 + len(y) / variance
        given_sd = stats.norm.cdf(draws["mean"], y.sum() / variance / precision, precision**-0.5)
        return [np.interp(draws["sd"], grid, cumulative / cumulative[-1]), given_sd]

    return map_to_uniform


def _declare_compound() -> UniformTransform:
    component = pm.Bernoulli("component", 0.4)
    pm.Normal("x", 1.5 * component, 1 - 0.4 * component)

    def map_to_uniform(draws: dict[str, Array]) -> list[Array]:
        x = draws["x"]
        component = draws["component"]
        mixed = 0.6 * stats.norm.cdf(x) + 0.4 * stats.norm.cdf(x, 1.5, 0.6)
        return [mixed, stats.norm.cdf(x, 1.5 * component, 1 - 0.4 * component)]

    return map_to_uniform


class ReferenceModel(NamedTuple):
    declare_variables: Callable[[], UniformTransform]
    textbook_step_size: float | None  # None where no single step size could serve


MODELS = {
    "correlated Gaussian, scales 0.001 to 1000": ReferenceModel(_declare_gaussian, None),
    "bounded variables": ReferenceModel(_declare_bounded, 0.8),
    "Student-t tails": ReferenceModel(_declare_heavy_tails, 1.5),
    "hierarchical model": ReferenceModel(_declare_hierarchical, 0.6),
    "compound step with a discrete variable": ReferenceModel(_declare_compound, 1.0),
}


def check_quantiles(subject: str, reference: ReferenceModel, rng: np.random.Generator) -> CheckResult:
    with pm.Model() as model:
        map_to_uniform = reference.declare_variables()
    step = create_step(subject, model, reference.textbook_step_size or 0.0)

    def compute_p_values(size_factor: int) -> Array:
        draw_count = size_factor * (5000 if subject == TEXTBOOK_STEP else 2500)
        posterior: Any = sample_model(model, step, draw_count, rng)["posterior"]
        uniforms = np.stack(
            map_to_uniform({name: draws.to_numpy() for name, draws in posterior.data_vars.items()}), axis=-1
        )
        indicators = np.concatenate([uniforms <= quantile for quantile in QUANTILES], axis=2)
        return compute_mean_p_values(indicators, np.repeat(QUANTILES, uniforms.shape[2]))

    return run_sequential_test(compute_p_values)


def check_funnel_verdict(rng: np.random.Generator) -> CheckResult:
    """The verdict on Neal's funnel must fail, unless the draws really reach its neck."""
    with pm.Model() as model:
        pm.Normal("x", 0, pm.math.exp(pm.Normal("log_variance", 0, 3) / 2), shape=9)
    idata = sample_model(model, create_step(TUNED_STEP, model, 0.0), 500, rng)
    verdict = diagnose(idata)
    if not verdict.ok:
        return CheckResult(True, verdict.problems[0])
    uniforms = stats.norm.cdf(idata["posterior"]["log_variance"].to_numpy()[..., None], scale=3)
    return run_sequential_test(lambda _: compute_mean_p_values(uniforms <= QUANTILES, QUANTILES))
