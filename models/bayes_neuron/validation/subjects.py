"""The samplers under test, each as a source of draws and as one fixed transition."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm

from bayes_neuron.common.arrays import Array
from bayes_neuron.inference.compiled_backend import create_chains
from bayes_neuron.inference.options import SamplerOptions
from bayes_neuron.inference.sampling import run_sampler
from bayes_neuron.langevin.step import Langevin
from bayes_neuron.logistic.energy import EnergyFunction
from bayes_neuron.logistic.laplace import find_mode
from bayes_neuron.model.posterior import Posterior
from bayes_neuron.model.pymc_model import declare_model

COMPILED_LOOP = "compiled loop"
TUNED_STEP = "tuned step"
TEXTBOOK_STEP = "textbook step"
NUTS = "NUTS (control)"
TRANSITION_COUNT = 5
_SAMPLERS = {COMPILED_LOOP: ("langevin", 25_000), TUNED_STEP: ("langevin-pymc", 2000), NUTS: ("nuts", 1000)}

# Takes a posterior, and the weights and sds of many starts. Returns the weights and sds after a few transitions.
type Kernel = Callable[[Posterior, Array, Array], tuple[Array, Array]]


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def create_step(subject: str, model: pm.Model, textbook_step_size: float) -> Langevin:
    if subject == TEXTBOOK_STEP:
        return Langevin(model=model, step_size=textbook_step_size, n_steps=1, adapt=False)
    return Langevin(model=model)


def sample_model(model: pm.Model, step: Any, draw_count: int, rng: np.random.Generator, start: Any = None) -> Any:
    options = {"quiet": True, "compute_convergence_checks": False, "initvals": start, "random_seed": draw_seed(rng)}
    return pm.sample(draw_count, tune=600, chains=4, cores=1, step=step, model=model, **options)


def create_tuned_chains(posterior: Posterior, rng: np.random.Generator) -> Any:
    chains = create_chains(posterior, rng.spawn(4))
    chains.warm_up(chains.default_tune)
    return chains


def _compute_textbook_step_size(posterior: Posterior) -> float:
    """Return a step as long as the narrowest direction: long enough for a missing correction to show."""
    return 1.2 / float(np.linalg.eigvalsh(find_mode(EnergyFunction.from_posterior(posterior))[1])[-1]) ** 0.5


def sample_posterior(
    subject: str, posterior: Posterior, size_factor: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the weights of the design columns, and the learned sds."""
    if subject == TEXTBOOK_STEP:
        model = declare_model(posterior)
        step = create_step(subject, model, _compute_textbook_step_size(posterior))
        # A step fixed for the bulk is always rejected far out on a steep slope, so these chains start at the mode.
        start = {"w": find_mode(EnergyFunction.from_posterior(posterior))[0]}
        weights = sample_model(model, step, 4000 * size_factor, rng, start)["posterior"]["w"].to_numpy()
        return weights, weights[..., :0]
    sampler, draw_count = _SAMPLERS[subject]
    result = run_sampler(
        posterior, SamplerOptions(draw_seed(rng), sampler, size_factor * draw_count, cores=1, progress=False)
    )
    return result.weights, result.sds


def create_kernel(subject: str, template: Posterior, rng: np.random.Generator) -> Kernel:
    """Return a function that tunes for a posterior, independently of the starts, and then moves each start."""

    def apply_compiled_loop(posterior: Posterior, weights: Array, sds: Array) -> tuple[Array, Array]:
        chains = create_tuned_chains(posterior, rng)
        chains.positions = chains.map_to_positions(weights, sds)
        chains.rngs = [rng] * len(weights)
        return chains.map_to_weights(chains.collect_draws(TRANSITION_COUNT)[0][:, -1])

    if subject == COMPILED_LOOP:
        return apply_compiled_loop
    # Negating a row is the same as flipping its label, so one compiled model serves all labels.
    model = declare_model(template.replace_data(labels=np.ones(len(template.data.labels))))
    step = create_step(subject, model, _compute_textbook_step_size(template))

    def advance_chain(start: Array, transition_count: int) -> Array:
        point = {"w": start}
        for _ in range(transition_count):
            point = step.step(point)[0]
        return point["w"]

    def apply_step(posterior: Posterior, weights: Array, sds: Array) -> tuple[Array, Array]:
        pm.set_data({"X": posterior.data.design * (2 * posterior.data.labels - 1)[:, None]}, model=model)
        step.setup_chain(rng, tune=100, draws=0)
        advance_chain(np.zeros(weights.shape[1]), 100)
        step.stop_tuning()
        return np.array([advance_chain(start, TRANSITION_COUNT) for start in weights]), sds

    return apply_step
