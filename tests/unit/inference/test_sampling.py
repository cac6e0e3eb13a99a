import arviz as az
import numpy as np
import pytest

import bayes_neuron as bn
from bayes_neuron.inference import convergence, sampling
from bayes_neuron.inference.options import SamplerOptions
from bayes_neuron.validation import problems
from support import get_codes, simulate_arrays, simulate_clinics

TEN_POINTS = (*bn.ten_points(), 0.01)


@pytest.mark.parametrize("shape", [(900, 30), (30, 300), (30_000, 5)])
def test_seed_gives_the_same_draws_with_any_cores(shape):
    X, t = simulate_arrays(*shape, np.random.default_rng(0))
    one, two = (bn.sample(X, t, cores=cores, seed=5).posterior["w"] for cores in (1, 2))
    assert one.equals(two)


def test_seed_gives_the_same_learned_sds_with_any_cores():
    one, two = (bn.fit(simulate_clinics(), "ill", cores=cores, seed=5).idata.posterior for cores in (1, 2))
    assert one["sd"].equals(two["sd"])


def test_random_seed_is_recorded():
    first = bn.sample(*TEN_POINTS).posterior
    assert first["w"].equals(bn.sample(*TEN_POINTS, seed=first.attrs["seed"]).posterior["w"])
    assert not first["w"].equals(bn.sample(*TEN_POINTS).posterior["w"])


def test_more_draws_continue_the_chains(table, monkeypatch):
    first_draws = bn.fit(table, "ill", seed=1).idata.posterior["w"]
    monkeypatch.setattr(convergence, "MIN_ESS", 8000)
    longer = bn.fit(table, "ill", seed=1)
    assert longer.verdict.ok and longer.idata.posterior.sizes["draw"] > 1000
    assert longer.idata.posterior["w"][:, :1000].equals(first_draws)
    monkeypatch.setattr(convergence, "MIN_ESS", 10**7)
    capped = bn.fit(table, "ill", seed=1)
    assert not capped.verdict.ok and capped.idata.posterior.sizes["draw"] == sampling.MAX_DRAW_COUNT


@pytest.mark.parametrize(
    ("posterior", "min_ess_per_gradient"),
    [(problems.TEN_POINTS, 0.05), (problems.TALL_TABLE, 0.2), (problems.GROUPS_AND_SPLINE, 0.03)],
    ids=["ten points", "tall table", "groups and a spline"],
)
def test_ess_per_gradient_guards_against_slowdowns(posterior, min_ess_per_gradient):
    """Each bound is about half of what the sampler reaches."""
    result = sampling.run_sampler(posterior, SamplerOptions(seed=1))
    draws = np.concatenate([result.weights, result.sds], axis=2)
    ess = convergence.compute_diagnostics(draws, list(range(draws.shape[2])))[["ess_bulk", "ess_tail"]].min(axis=None)
    assert ess / result.statistics["n_steps"].sum() > min_ess_per_gradient


def test_millions_of_trials_converge_in_few_steps():
    X = np.column_stack([np.ones(8), np.tile([0, 1, 2, 3], 2)])
    events = np.array([10_000, 12_000, 17_000, 20_000])
    idata = bn.sample(X, np.repeat([1, 0], 4), counts=np.append(events, 10**7 - events), seed=1)
    assert bn.diagnose(idata).ok and idata.sample_stats["n_steps"].mean() < 4


def test_huge_activations_stay_finite():
    X = np.array([[1, -800], [1, -1], [1, 1], [1, 800.0]])
    idata = bn.sample(X, [0, 0, 1, 1], seed=1)
    assert np.abs(idata.posterior["w"].to_numpy() @ X.T).max() > 800
    assert np.isfinite(idata.sample_stats["lp"]).all()


@pytest.mark.parametrize(
    "options", [{"sampler": "gibbs"}, {"draws": 0}, {"chains": 1.5}, {"cores": 0}, {"seed": -1}, {"draws": 10**9}]
)
def test_invalid_options_are_refused(options):
    with pytest.raises(bn.InputError):
        bn.sample(*TEN_POINTS, **options)


@pytest.mark.parametrize("shape", [(10**8, 5), (10, 60_000), (6000, 6000)])
def test_sizes_past_the_limits_are_refused_before_allocation(shape):
    with pytest.raises(bn.InputError, match=r"limit|at most"):
        bn.sample(np.broadcast_to(1.0, shape), np.broadcast_to(1.0, shape[0]))


def diagnose_draws(statistics=None, **variables):
    return bn.diagnose(az.from_dict({"posterior": variables} | ({"sample_stats": statistics} if statistics else {})))


NOISE = np.random.default_rng(0).standard_normal((4, 1000, 2))


@pytest.mark.parametrize(
    ("draws", "code"),
    [
        (0 * NOISE, "frozen"),
        (NOISE * np.array([1, 1, 1, 0])[:, None, None], "frozen"),
        (np.where(NOISE > 3, np.nan, NOISE), "r_hat_undefined"),
        (NOISE[:1], "r_hat_undefined"),
        (NOISE + np.arange(4)[:, None, None], "r_hat"),
        (NOISE[:, :50], "ess_bulk"),
        (NOISE[:, :2], "ess_bulk"),
    ],
)
def test_verdict_fails_bad_chains(draws, code):
    assert code in get_codes(diagnose_draws(x=draws).problems)


def test_constants_pass_unless_a_step_never_moved():
    variables = {"x": NOISE * [0, 1] + 0.3, "constant": np.full((4, 1000), 2.5)}
    verdict = diagnose_draws(**variables)
    assert verdict.ok and "x[0], constant" in verdict.notes[0]
    assert "frozen" in get_codes(diagnose_draws({"accepted": np.zeros((4, 1000), bool)}, **variables).problems)


def test_monitored_rows_expose_a_slow_chain_on_a_wide_table():
    assert "log_odds" in bn.sample(*simulate_arrays(4, 9, np.random.default_rng(0)), seed=1).sample_stats
    assert "monitored row" in str(diagnose_draws({"log_odds": NOISE.cumsum(axis=1)}, w=NOISE).problems)


def test_agreement_detects_a_shift_or_a_wrong_sd_among_many_weights():
    first, second = np.random.default_rng(0).standard_normal((2, 4, 1000, 300))
    is_changed = np.arange(300) == 7
    shifted = bn.agreement(first, second + 0.3 * is_changed)
    widened = bn.agreement(first, second * (1 + 0.3 * is_changed))
    assert bn.agreement(first, second).ok
    assert (shifted.ok, shifted.statistic, shifted.weight) == (False, "mean", 7)
    assert (widened.ok, widened.statistic, widened.weight) == (False, "sd", 7)
