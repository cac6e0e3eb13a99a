"""Each `prepare_*` function compiles one sampler and returns `run(chains, seed) -> (idata, seconds)`."""

import time
from collections.abc import Callable
from typing import Any

import arviz as az
import numpy as np
import pymc as pm

import bayes_neuron as bn
from benchmarks.tables import Problem

type Runner = Callable[[int, int], tuple[Any, float]]

DRAW_COUNT = 1000
# The attribute that holds the seconds to count, where the call does more than sample.
SAMPLING_SECONDS = "sampling_seconds"


def add_timer(function: Callable[[int, int], Any]) -> Runner:
    def run(chains: int, seed: int) -> tuple[Any, float]:
        start_time = time.perf_counter()
        return function(chains, seed), time.perf_counter() - start_time

    return run


def prepare_langevin(problem: Problem) -> Runner:
    bn.sample(*bn.ten_points())
    return add_timer(lambda chains, seed: bn.sample(*problem, chains=chains, cores=1, seed=seed, progress=False))


def mark_sampling_time(idata: Any) -> Any:
    idata.attrs[SAMPLING_SECONDS] = idata.posterior.attrs["sampling_time"]
    return idata


def prepare_fit(fit_table: Callable[..., bn.Fit]) -> Runner:
    """Count the time from the design matrix to the draws. The call also encodes the table and runs diagnostics."""
    return add_timer(lambda chains, seed: mark_sampling_time(fit_table(chains=chains, seed=seed).idata))


def prepare_step(model: pm.Model) -> Runner:
    """Count the time on PyMC's clock. The call also compiles PyMC's recording function."""
    step = bn.Langevin(model=model)
    options = {"model": model, "step": step, "cores": 1, "quiet": True, "compute_convergence_checks": False}
    pm.sample(2, tune=2, chains=1, **options)
    return add_timer(
        lambda chains, seed: mark_sampling_time(pm.sample(DRAW_COUNT, chains=chains, random_seed=seed, **options))
    )


def prepare_nutpie(compiled_model: Any, adaptation: str, target_accept: float = 0.8) -> Runner:
    import nutpie

    options: dict[str, Any] = {"draws": DRAW_COUNT, "cores": 1, "progress_bar": False, "save_warmup": False}
    options |= {"adaptation": adaptation, "target_accept": target_accept}
    return add_timer(lambda chains, seed: nutpie.sample(compiled_model, chains=chains, seed=seed, **options))


def prepare_blackjax(problem: Problem, target_accept: float = 0.8) -> Runner:
    import blackjax
    import jax

    jax.config.update("jax_enable_x64", True)
    X, t, alpha = problem
    signed_inputs = jax.numpy.asarray(X * (2 * t - 1)[:, None])

    def compute_log_density(w: Any) -> Any:
        return jax.nn.log_sigmoid(signed_inputs @ w).sum() - alpha * w @ w / 2

    def sample_chain(seed: Any) -> Any:
        start_key, tune_key, draw_key = jax.random.split(jax.random.key(seed), 3)
        start = 0.1 * jax.random.normal(start_key, (X.shape[1],))
        warmup = blackjax.window_adaptation(
            blackjax.nuts, compute_log_density, is_mass_matrix_diagonal=False, target_acceptance_rate=target_accept
        )
        (state, parameters), _ = warmup.run(tune_key, start, num_steps=500)
        kernel = blackjax.nuts(compute_log_density, **parameters)

        def advance_state(state: Any, key: Any) -> Any:
            state, info = kernel.step(key, state)
            return state, (state.position, info.is_divergent)

        return jax.lax.scan(advance_state, state, jax.random.split(draw_key, DRAW_COUNT))[1]

    compiled = jax.jit(sample_chain).lower(0).compile()
    run_chains = add_timer(
        lambda chains, seed: jax.block_until_ready([compiled(10 * seed + index) for index in range(chains)])
    )

    def run(chains: int, seed: int) -> tuple[Any, float]:
        results, seconds = run_chains(chains, seed)
        w, diverging = (np.array(part) for part in zip(*results, strict=True))
        return az.from_dict({"posterior": {"w": w}, "sample_stats": {"diverging": diverging}}), seconds

    return run
