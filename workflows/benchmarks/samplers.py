"""Effective draws per second of our samplers beside the fastest NUTS, on one core."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from matplotlib.figure import Figure
from scipy.stats import gmean

import bayes_neuron as bn
from benchmarks import runners
from benchmarks.machine import use_cores
from benchmarks.other_models import MODELS
from benchmarks.results import Record, create_parser, measure_cases, open_page
from benchmarks.tables import FORMULAS, Problem, list_problems

SEEDS = (1, 2, 3)
SLOW_CHAIN_SECONDS = 2
MIN_SLOW_ESS = 100
# A slow chain that misses that ESS is replaced by four, unless it took longer than this.
MAX_RETRY_SECONDS = 15
MAX_DENSE_WEIGHTS = 500
# Above this, nutpie's low-rank adaptation takes many minutes and loses to its diagonal one.
MAX_LOW_RANK_DIMENSION = 300
LEARNED_ALPHA_TABLES = ("german", "sonar")
PROJECT_SAMPLERS = ["langevin", "step"]
NUTPIE_SAMPLERS = {"nutpie diagonal": "diag", "nutpie low-rank": "low_rank"}

type Preparers = dict[str, Callable[..., runners.Runner]]


def flatten_draws(idata: Any, names: list[str]) -> np.ndarray:
    parts = [idata.posterior[name].to_numpy() for name in names]
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=2)


def compute_min_ess(draws: np.ndarray) -> float:
    values = np.moveaxis(draws, -1, 0)
    return min(array_stats.ess(values).min(), array_stats.ess(values, method="tail", prob=0.95).min())


def measure_sampler(prepare: Callable[[], runners.Runner], names: list[str]) -> list[tuple[Record, np.ndarray]]:
    start_time = time.perf_counter()
    run = prepare()
    setup_seconds = time.perf_counter() - start_time
    pilot = run(1, 0)
    is_slow = pilot[1] > SLOW_CHAIN_SECONDS
    runs = [pilot] if is_slow else [run(4, seed) for seed in SEEDS]
    if is_slow and compute_min_ess(flatten_draws(pilot[0], names)) < MIN_SLOW_ESS and pilot[1] < MAX_RETRY_SECONDS:
        runs = [run(4, SEEDS[0])]
    results = []
    for idata, call_seconds in runs:
        draws = flatten_draws(idata, names)
        ess = compute_min_ess(draws)
        seconds = idata.attrs.get(runners.SAMPLING_SECONDS, call_seconds)
        record = {"chains": len(draws), "setup": setup_seconds, "call": call_seconds, "seconds": seconds, "ess": ess}
        passes = ess >= MIN_SLOW_ESS if is_slow else bn.diagnose(idata).ok
        results.append((record | {"rate": ess / seconds, "passes": bool(passes)}, draws))
    return results


def measure_samplers(model: Any, preparers: Preparers, names: list[str]) -> list[Record]:
    """Return a record for each run of `preparers`, and of nutpie on `model`."""
    import nutpie

    compiled_model = nutpie.compile_pymc_model(model)
    for name, adaptation in NUTPIE_SAMPLERS.items():
        if adaptation == "diag" or compiled_model.n_dim <= MAX_LOW_RANK_DIMENSION:
            preparers[name] = partial(runners.prepare_nutpie, compiled_model, adaptation)
    results = []
    for name, prepare in preparers.items():
        # A NUTS that fails every run gets smaller steps, as its user would give it.
        for options in [{}] if name in PROJECT_SAMPLERS else [{}, {"target_accept": 0.95}]:
            runs = measure_sampler(partial(prepare, **options), names)
            if any(record["passes"] or record["chains"] == 1 for record, _ in runs):
                break
        results += [({"sampler": name} | record, draws) for record, draws in runs]
    for record, draws in results:
        # Our runs are checked against the peer with the largest ESS, and the peers against ours.
        is_peer = record["sampler"] not in PROJECT_SAMPLERS
        references = [result for result in results if (result[0]["sampler"] in PROJECT_SAMPLERS) == is_peer]
        record["agrees"] = bool(bn.agreement(draws, max(references, key=lambda result: result[0]["ess"])[1]).ok)
    return [record for record, _ in results]


def measure_problem(load_problem: Callable[[], Problem]) -> list[Record]:
    problem = load_problem()
    model = bn.neuron_model(*problem)
    preparers: Preparers = {
        "langevin": partial(runners.prepare_langevin, problem),
        "step": partial(runners.prepare_step, model),
    }
    if problem[0].shape[1] <= MAX_DENSE_WEIGHTS:
        preparers["BlackJAX dense"] = partial(runners.prepare_blackjax, problem)
    return measure_samplers(model, preparers, ["w"])


def measure_formula(load_table: Callable[[], pd.DataFrame], formula: str, **options: Any) -> list[Record]:
    fit_table = partial(bn.fit, load_table(), formula=formula, cores=1, progress=False, **options)
    model = fit_table(draws=10).build_pymc_model()
    return measure_samplers(model, {"langevin": partial(runners.prepare_fit, fit_table)}, ["w", "sd"])


def measure_model(build_model: Callable[[], Any]) -> list[Record]:
    model = build_model()
    names = [variable.name for variable in model.free_RVs]
    return measure_samplers(model, {"step": partial(runners.prepare_step, model)}, names)


def plot_ratios(ratios: pd.Series) -> Figure:
    figure = Figure(figsize=(6.4, 1.2 + 0.25 * len(ratios)))
    axes = figure.subplots()
    ratios = ratios.sort_values()
    axes.plot(ratios, ratios.index, "o")
    for index, ratio in enumerate(ratios):
        label = f"{ratio:.{int(ratio < 10)}f}×"
        axes.annotate(label, (ratio, index), xytext=(7, 0), textcoords="offset points", va="center")
    axes.axvline(1, color="0.3")
    axes.set(xscale="log", xlim=(min(0.8, 0.8 * ratios.min()), 2.5 * ratios.max()))
    axes.set_xlabel("Effective draws per second, over the best NUTS")
    axes.xaxis.set_major_formatter("{x:g}×")
    return figure


def main() -> None:
    parser = create_parser("benchmark", __doc__)
    parser.add_argument("--data", type=Path, help="a directory of extra CSVs, each with a 0/1 column y")
    arguments = parser.parse_args()
    use_cores(1)
    problems = list_problems(arguments.data)
    cases: dict[str, Any] = {name: partial(measure_problem, load) for name, load in problems.items()}
    cases |= {name: partial(measure_formula, *case) for name, case in FORMULAS.items()}
    for path in sorted(arguments.data.glob("*.csv")) if arguments.data else []:
        if path.stem in LEARNED_ALPHA_TABLES:
            cases[f"{path.stem}, α learned"] = partial(
                measure_formula, partial(pd.read_csv, path), "y ~ .", alpha="learn"
            )
    cases |= {name: partial(measure_model, build) for name, build in MODELS.items()}
    runs = measure_cases(cases, arguments)
    rates = runs[runs["passes"] & runs["agrees"]].pivot_table("rate", "case", "sampler", "median")
    rates = rates.reindex(runs["case"].unique(), columns=[*PROJECT_SAMPLERS, *NUTPIE_SAMPLERS, "BlackJAX dense"])
    compiled_ratios = rates["langevin"] / rates.drop(columns=PROJECT_SAMPLERS).max(axis=1)
    ratios = pd.DataFrame(
        {
            "fixed priors / best peer": compiled_ratios.filter(problems),
            "learned precisions / nutpie": compiled_ratios.drop(list(problems), errors="ignore"),
            "step / nutpie": rates["step"] / rates[list(NUTPIE_SAMPLERS)].max(axis=1),
        }
    )
    ratios.loc["Geometric mean"] = gmean(ratios, nan_policy="omit")
    step_times = runs[runs["sampler"] == "step"].groupby("case", sort=False)[["setup", "call", "seconds"]].median()
    print(rates.round().to_string(), ratios.round(1).to_string(), sep="\n\n")
    with open_page(arguments.out, "Sampler benchmark", "numba", "pymc", "nutpie", "blackjax") as page:
        page.add_table(ratios, "Ratios of effective draws per second")
        if compiled_ratios.notna().any():
            page.add_figure("speed", plot_ratios(compiled_ratios.dropna()), "Further right is faster.")
        page.add_table(rates.round(), "Effective draws per second: the median of the runs that pass and agree")
        page.add_table(
            step_times, "The PyMC step: median seconds to compile, in the whole pm.sample call, and sampling"
        )
        page.add_table(runs, "Every run")


if __name__ == "__main__":
    main()
