"""Statistical checks on the logistic model: exact answers, invariance and simulation-based calibration."""

import numpy as np
from scipy import stats
from scipy.special import expit, log_expit

from bayes_neuron.common.arrays import Array
from bayes_neuron.inference.options import SamplerOptions
from bayes_neuron.inference.sampling import run_sampler
from bayes_neuron.logistic.evidence import evidence
from bayes_neuron.model.posterior import Posterior
from bayes_neuron.validation.problems import RandomIntercepts
from bayes_neuron.validation.quadrature import Quadrature, compute_total_log_likelihood, integrate_random_intercepts
from bayes_neuron.validation.sequential import (
    ERROR_DEGREES_OF_FREEDOM,
    CheckResult,
    LowEssError,
    compute_mean_p_values,
    compute_uniformity_p_values,
    run_sequential_test,
)
from bayes_neuron.validation.subjects import create_kernel, draw_seed, sample_posterior

QUANTILES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
RANKED_DRAW_COUNT = 100
THINNING = 8
MAX_RANKED_COUNT = 7


def check_exact_answers(subject: str, exact: Quadrature, rng: np.random.Generator) -> CheckResult:
    dimension = len(exact.mean)
    new_rows = np.vstack([np.eye(dimension), -np.ones(dimension)]) / np.hypot(exact.mean, exact.sd)
    cutoffs = exact.quantiles(QUANTILES)
    expected = np.concatenate([exact.mean, exact.sd**2, np.repeat(QUANTILES, dimension), exact.predict(new_rows)])

    def compute_p_values(size_factor: int) -> Array:
        weights = sample_posterior(subject, exact.posterior, size_factor, rng)[0]
        quantities = [
            weights,
            (weights - exact.mean) ** 2,
            *(weights <= cutoff for cutoff in cutoffs),
            expit(weights @ new_rows.T),
        ]
        return compute_mean_p_values(np.concatenate(quantities, axis=2), expected)

    return run_sequential_test(compute_p_values)


def check_learned_sd(subject: str, case: RandomIntercepts, rng: np.random.Generator) -> CheckResult:
    def compute_quantities(bias: Array, sd: Array) -> Array:
        return np.stack(np.broadcast_arrays(bias, bias**2, sd, sd**2, np.exp(-4 * sd), bias * sd), axis=-1)

    biases, sds, masses = integrate_random_intercepts(case.successes, case.trials, 1.0)
    expected = np.tensordot(masses, compute_quantities(biases, sds))

    def compute_p_values(size_factor: int) -> Array:
        weights, sds = sample_posterior(subject, case.create_posterior(), size_factor, rng)
        return compute_mean_p_values(compute_quantities(weights[..., 0], sds[..., 0]), expected)

    return run_sequential_test(compute_p_values)


def _compute_prior_sds(posterior: Posterior, sds: Array) -> Array:
    unit_sds = posterior.compute_weight_precisions(np.ones(posterior.sd_count)) ** -0.5
    return unit_sds * np.column_stack([sds, np.ones(len(sds))])[:, posterior.weight_sd_indices]


def _draw_from_prior(posterior: Posterior, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    sds = rng.exponential(size=(size, posterior.sd_count))
    prior_sds = _compute_prior_sds(posterior, sds)
    return prior_sds * rng.standard_normal(prior_sds.shape), sds


def check_invariance(subject: str, posterior: Posterior, size: int, rng: np.random.Generator) -> CheckResult:
    """Weights from the prior, and labels from the weights, keep their joint law under a correct transition (Geweke)."""
    apply_kernel = create_kernel(subject, posterior, rng)
    data = posterior.data

    def draw_jointly(count: int) -> tuple[Array, Array, Array]:
        weights, sds = _draw_from_prior(posterior, count, rng)
        probabilities = expit(data.compute_log_odds(weights)).T
        return weights, sds, (rng.random(probabilities.shape) < probabilities).astype(float)

    def compute_log_likelihoods(weights: Array, labels: Array) -> Array:
        return log_expit((2 * labels - 1) * data.compute_log_odds(weights).T).sum(axis=1)

    def compute_p_values(size_factor: int) -> Array:
        weights, sds, labels = draw_jointly(size * size_factor)
        starts = weights.copy()
        patterns, inverse = np.unique(labels, axis=0, return_inverse=True)
        for index, pattern in enumerate(patterns):
            rows = inverse == index
            weights[rows], sds[rows] = apply_kernel(posterior.replace_data(labels=pattern), weights[rows], sds[rows])
        if np.isclose(weights, starts).all(axis=1).mean() > 0.5:
            raise LowEssError("most chains did not move, which is invariant too")
        scores = weights / _compute_prior_sds(posterior, sds)
        norms = stats.chi2.cdf((scores**2).sum(axis=1), scores.shape[1])
        uniforms = np.column_stack([stats.norm.cdf(scores[:, :10]), norms, stats.expon.cdf(sds)])
        reference_weights, _, reference_labels = draw_jointly(size * size_factor)
        samples = compute_log_likelihoods(weights, labels), compute_log_likelihoods(reference_weights, reference_labels)
        return np.append(compute_uniformity_p_values(uniforms), stats.ks_2samp(*samples).pvalue)

    return run_sequential_test(compute_p_values)


def _simulate_outcomes(posterior: Posterior, weights: Array, rng: np.random.Generator) -> Posterior:
    data = posterior.data
    events = rng.binomial(data.frequencies.astype(int), expit(data.compute_log_odds(weights)[:, 0]))
    if data.counts is None:
        return posterior.replace_data(labels=events.astype(float))
    doubled = data.select_rows(np.tile(np.arange(len(events)), 2))
    counts = np.concatenate([data.counts - events, events])
    return posterior._replace(data=doubled._replace(labels=np.repeat([0.0, 1.0], len(events)), counts=counts))


def check_calibration(
    posterior: Posterior, sd_names: list[str], fit_count: int, rng: np.random.Generator
) -> CheckResult:
    """The true weights and sds rank uniformly among the draws of whole fits, warm-up included.

    The log likelihood is ranked too, since the weights alone would pass a sampler that ignores the data.
    """
    weight_count = posterior.data.group_starts[-1]
    ranked_weights = np.unique(
        np.append(np.linspace(0, weight_count - 1, MAX_RANKED_COUNT).astype(int), 1) % weight_count
    )
    names = [
        *(f"weight {index}" for index in ranked_weights),
        *(f"sd({name})" for name in sd_names[:MAX_RANKED_COUNT]),
        "log likelihood",
    ]
    ranks: dict[str, Array] = {}

    def rank_truth() -> Array:
        true_weights, true_sds = _draw_from_prior(posterior, 1, rng)
        simulated = _simulate_outcomes(posterior, true_weights, rng)
        result = run_sampler(
            simulated, SamplerOptions(draw_seed(rng), draws=RANKED_DRAW_COUNT * THINNING // 4, progress=False)
        )
        kept = slice(THINNING - 1, None, THINNING)
        weights = np.vstack([true_weights, result.stack_weights()[kept]])
        sds = np.vstack([true_sds, np.concatenate(result.sds)[kept]])
        values = np.column_stack(
            [
                weights[:, ranked_weights],
                sds[:, :MAX_RANKED_COUNT],
                compute_total_log_likelihood(simulated.data, weights),
            ]
        )
        tie_counts = (values == values[0]).sum(axis=0)
        return ((values < values[0]).sum(axis=0) + tie_counts * rng.random(len(tie_counts))) / len(values)

    def compute_p_values(size_factor: int) -> Array:
        uniforms = np.array([rank_truth() for _ in range(fit_count * size_factor)])
        ranks.update(zip(names, uniforms.T, strict=True))
        return compute_uniformity_p_values(uniforms)

    result = run_sequential_test(compute_p_values)
    return CheckResult(result.passed, f"{len(ranks['log likelihood']):,} fits; {result.detail}", ranks)


def check_evidence(exact: Quadrature, rng: np.random.Generator) -> CheckResult:
    data, precisions, _ = exact.posterior

    def compute_p_values(size_factor: int) -> Array:
        estimate = evidence(
            data.design, data.labels, precisions, counts=data.counts, draws=20_000 * size_factor, seed=draw_seed(rng)
        )
        score = abs(estimate.log_evidence - exact.log_evidence) / estimate.standard_error
        return np.array([2 * stats.t.sf(score, df=ERROR_DEGREES_OF_FREEDOM)])

    result = run_sequential_test(compute_p_values)
    return CheckResult(result.passed, f"log evidence {exact.log_evidence:.5f}; {result.detail}")
