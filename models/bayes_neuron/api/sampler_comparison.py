"""Several samplers on one posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_neuron.analysis.estimation import find_posterior_center
from bayes_neuron.analysis.specification import Alpha
from bayes_neuron.api.fit import Fit
from bayes_neuron.api.fitting import sample_prepared_model
from bayes_neuron.api.preparation import prepare_model
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import format_number
from bayes_neuron.common.messages import Verdict, create_error
from bayes_neuron.design.options import list_names
from bayes_neuron.inference.agreement import Agreement, agreement
from bayes_neuron.inference.options import SamplerOptions, resolve_seed
from bayes_neuron.inference.sampling import run_sampler
from bayes_neuron.model.ten_points import TEN_POINTS_ALPHA, ten_points
from bayes_neuron.tables.reading import Source

DEFAULT_SAMPLERS = ("langevin-pymc", "langevin", "nuts")
# One draw on this many rows loads the compiled code, so that loading is not timed.
MAX_PRELOAD_ROWS = 50


@dataclass(frozen=True, repr=False)
class SamplerComparison:
    report_kind = "sampler_comparison"

    fits: dict[str, Fit]
    table: pd.DataFrame  # one row for each sampler
    agreement: Agreement
    mode: Array  # the single best fit, in reported columns
    arguments: dict[str, Any]  # those that repeat the comparison

    @property
    def first_fit(self) -> Fit:
        return next(iter(self.fits.values()))

    def format_agreement(self) -> str:
        result = self.agreement
        first, second = (list(self.fits)[index] for index in result.runs)
        name = self.first_fit.model.spec.summary_names[result.weight]
        return (
            f"The samplers {'agree' if result.ok else 'disagree'}: the largest gap is {result.gap:.1f} Monte Carlo "
            f"standard errors (the {result.statistic} of {name}, {first} against {second}), and sampling error "
            f"explains up to {result.limit:.1f} among so many comparisons."
        )

    def format_speed(self) -> str:
        rates = self.table["ess_per_second"].sort_values(ascending=False)
        others = [
            f"{format_number(rates.iloc[0] / rate)} times as many as {name}" for name, rate in rates.iloc[1:].items()
        ]
        return (
            f"{rates.index[0]} is the fastest, with {rates.iloc[0]:,.0f} effective draws per second: "
            f"{' and '.join(others)}."
        )

    @property
    def verdict(self) -> Verdict:
        verdicts = {name: fit.verdict for name, fit in self.fits.items()}
        problems = [
            problem.add_prefix(f"{name}: ") for name, verdict in verdicts.items() for problem in verdict.problems
        ]
        if not self.agreement.ok:
            problems.append(create_error("samplers_disagree", self.format_agreement()))
        shared = [
            note for note in self.first_fit.verdict.notes if all(note in verdict.notes for verdict in verdicts.values())
        ]
        specific = [
            note.add_prefix(f"{name}: ")
            for name, verdict in verdicts.items()
            for note in verdict.notes
            if note not in shared
        ]
        return Verdict(problems, shared + specific)

    def summary(self) -> pd.DataFrame:
        """Return each weight's mean and sd under each sampler."""
        return pd.concat({name: fit.summary()[["mean", "sd"]] for name, fit in self.fits.items()}, axis=1)

    def __repr__(self) -> str:
        formatters = dict.fromkeys(["ess_bulk", "ess_tail", "ess_per_second"], "{:,.0f}".format)
        table = self.table.to_string(formatters=formatters, float_format="{:.3f}".format)
        return f"P({self.first_fit.model.spec.outcome})\n{table}\n{self.format_agreement()}\n{self.format_speed()}"


def _measure_sampler(fit: Fit) -> dict[str, float]:
    statistics = fit.idata["sample_stats"]
    seconds = fit.idata["posterior"].attrs["sampling_time"]
    ess = fit.model.diagnostics[["ess_bulk", "ess_tail"]].min()
    return {
        "draws": len(fit.model.draws.weights),
        "r_hat": fit.model.diagnostics["r_hat"].max(),
        **ess,
        "acceptance": float(statistics["acceptance_rate"].mean()),
        "divergences": int(statistics["diverging"].sum()),
        "seconds": seconds,
        "ess_per_second": ess.min() / seconds,
        "ess_per_gradient": ess.min() / float(statistics["n_steps"].sum()),
    }


def _get_summarized_draws(fit: Fit) -> Array:
    posterior = fit.idata["posterior"]
    return np.concatenate([posterior[name].to_numpy() for name in ("w", "sd") if name in posterior.data_vars], axis=2)


def compare(
    table: Source | None = None,
    target: str | None = None,
    *,
    alpha: Alpha = None,
    samplers: Sequence[str] = DEFAULT_SAMPLERS,
    seed: int | None = None,
    draws: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    tune: int | None = None,
    progress: bool = True,
    **choices: Any,
) -> SamplerComparison:
    """Run several samplers on one posterior; without a table, on MacKay's ten points.

    Parameters
    ----------
    samplers
        Two or more of "langevin", "langevin-pymc", "nuts" and "nutpie".
    table, target, alpha, seed, draws, chains, cores, tune, progress, **choices
        As in `fit`.
    """
    is_example = table is None and target is None and "formula" not in choices
    if is_example:
        X, t = ten_points()
        table = pd.DataFrame({"x1": X[:, 1], "x2": X[:, 2], "t": t})
        target = "t"
        alpha = TEN_POINTS_ALPHA if alpha is None else alpha
        choices["raw"] = True
    if table is None:
        raise InputError("Give both a table and its `target=`, or neither for the ten points.")
    base_options = SamplerOptions(resolve_seed(seed), "langevin", draws, chains, cores, tune, progress)
    runs = [replace(base_options, sampler=sampler) for sampler in dict.fromkeys(list_names("samplers", samplers))]
    if len(runs) < 2:
        raise InputError("`samplers=` must name at least two samplers.")
    prepared = prepare_model(table, alpha, cores=cores, target=target, **choices)
    posterior = prepared.posterior
    run_sampler(
        posterior._replace(data=posterior.data.select_rows(slice(MAX_PRELOAD_ROWS))),
        replace(base_options, draws=1, tune=0),
    )
    fits = {options.sampler: sample_prepared_model(prepared, options) for options in runs}
    implied_names = {"sampler", "target", "raw"} if is_example else {"sampler"}
    arguments = next(iter(fits.values())).model.metadata.arguments
    arguments = {name: value for name, value in arguments.items() if name not in implied_names}
    if tuple(fits) != DEFAULT_SAMPLERS:
        arguments["samplers"] = list(fits)
    return SamplerComparison(
        fits,
        pd.DataFrame(list(map(_measure_sampler, fits.values())), list(fits)),
        agreement(*map(_get_summarized_draws, fits.values())),
        prepared.weight_map.convert_weights(find_posterior_center(posterior)),
        arguments,
    )
