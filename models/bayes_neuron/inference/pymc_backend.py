"""The samplers that run on the PyMC model: `langevin-pymc`, `nuts` and `nutpie`."""

import importlib.util
import multiprocessing
import sys
import warnings
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import pymc as pm

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.inference.options import SamplerOptions
from bayes_neuron.inference.result import SamplingResult
from bayes_neuron.inference.workers import limit_blas_threads
from bayes_neuron.langevin.step import Langevin
from bayes_neuron.model.posterior import Posterior
from bayes_neuron.model.pymc_model import declare_model

# Non-centred models with learned sds diverge at the usual 0.8.
LEARNED_SD_TARGET_ACCEPT = 0.95
_RENAMED_STATISTICS = {"logp": "lp", "mean_tree_accept": "acceptance_rate"}
_KEPT_STATISTICS = ("lp", "energy", "acceptance_rate", "step_size", "n_steps", "diverging", "moved", "tree_depth")


def _can_fork() -> bool:
    """Other start methods import the user's script again, which hangs if it has no main guard."""
    return sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) in (None, "fork")


class PyMCSampler:
    """A later call tunes again from the chains' last positions, since `pm.sample` cannot resume."""

    def __init__(self, posterior: Posterior, options: SamplerOptions) -> None:
        if options.sampler == "nutpie" and importlib.util.find_spec("nutpie") is None:
            raise InputError('nutpie is not installed. Run `pip install nutpie`, or set `sampler="nuts"`.')
        self._posterior = posterior
        self._options = options
        self._model = declare_model(posterior)
        self._rng = np.random.default_rng(options.seed)
        self._last_points: list[dict[str, Array]] | None = None

    def _build_arguments(self) -> dict[str, Any]:
        options = self._options
        arguments: dict[str, Any] = {} if options.tune is None else {"tune": options.tune}
        acceptance = {"target_accept": LEARNED_SD_TARGET_ACCEPT} if self._posterior.sd_count else {}
        if options.sampler == "nutpie":
            return arguments | acceptance | {"nuts_sampler": "nutpie", "cores": options.worker_count}
        arguments["initvals"] = self._last_points
        arguments |= {"cores": options.worker_count, "mp_ctx": "fork"} if _can_fork() else {"cores": 1}
        if options.sampler == "nuts":
            return arguments | acceptance | {"nuts_sampler": "pymc"}
        return arguments | {"step": Langevin(model=self._model, **acceptance)}  # type: ignore[arg-type]

    def sample(self, draw_count: int) -> SamplingResult:
        options = self._options
        show_progress = options.progress and sys.stderr.isatty()
        with limit_blas_threads(), warnings.catch_warnings(), redirect_stdout(sys.stderr):
            # NUTS overflows on trajectories that it then reports as divergent.
            warnings.filterwarnings("ignore", "overflow encountered")
            idata = pm.sample(
                draw_count,
                chains=options.chains,
                random_seed=int(self._rng.integers(2**31)),
                model=self._model,
                progressbar=show_progress,
                quiet=not show_progress,
                compute_convergence_checks=False,
                **self._build_arguments(),
            )
        draws = {str(name): values.to_numpy() for name, values in idata["posterior"].data_vars.items()}
        if draws["w"].shape[:2] != (options.chains, draw_count):
            raise KeyboardInterrupt  # PyMC catches it and returns the draws so far
        self._last_points = [
            {variable.name: draws[variable.name][chain, -1] for variable in self._model.free_RVs}
            for chain in range(options.chains)
        ]
        statistics = {
            _RENAMED_STATISTICS.get(str(name), name): values for name, values in idata["sample_stats"].items()
        }
        return SamplingResult(
            weights=np.array(draws["w"]),
            levels=tuple(draws[f"levels_{index}"] for index in range(len(self._posterior.data.groups))),
            sds=draws.get("sd", draws["w"][..., :0]),
            statistics={name: statistics[name].to_numpy() for name in _KEPT_STATISTICS if name in statistics},
            seconds=float(idata["posterior"].attrs["sampling_time"]),
        )
