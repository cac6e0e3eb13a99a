"""How the compiled sampler's time grows with columns and levels, and falls with cores."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import bayes_neuron as bn
from benchmarks.machine import use_cores
from benchmarks.results import Record, create_parser, measure_cases, open_page
from benchmarks.scaling import simulate_table
from benchmarks.tables import FORMULAS, list_problems, load_table, standardize_table

ROW_COUNT = 10_000
ROWS_PER_LEVEL = 4
SEEDS = (1, 2, 3)

type Sampler = Callable[..., Any]  # takes `cores` and `seed`, and returns a DataTree


def prepare_columns(input_count: int) -> Sampler:
    problem = standardize_table(simulate_table(ROW_COUNT, input_count), "y", 1, 1.0)
    return partial(bn.sample, *problem, progress=False)


def prepare_formula(table: pd.DataFrame, formula: str) -> Sampler:
    return lambda **options: bn.fit(table, formula=formula, progress=False, **options).idata


def prepare_levels(level_count: int) -> Sampler:
    rng = np.random.default_rng(1)
    levels = np.repeat(np.arange(level_count), ROWS_PER_LEVEL)
    x = rng.standard_normal(len(levels))
    y = rng.random(len(x)) < expit(x + rng.standard_normal(level_count)[levels])
    return prepare_formula(pd.DataFrame({"x": x, "level": levels, "y": y}), "y ~ x + (1 | level)")


def prepare_ratings() -> Sampler:
    table = load_table("lme4", "InstEval")
    return prepare_formula(table.assign(y=table["y"] >= 4), "y ~ service + (1 | s) + (1 | d)")


CASES: dict[str, Callable[[], Sampler]] = {
    **{f"{count} columns": partial(prepare_columns, count) for count in (20, 200)},
    **{f"{count:,} levels": partial(prepare_levels, count) for count in (1000, 10_000)},
    "Caravan": lambda: partial(bn.sample, *list_problems(None)["Caravan"](), progress=False),
    "VerbAgg": lambda: prepare_formula(load_table("lme4", "VerbAgg"), FORMULAS["VerbAgg groups"][1]),
    "InstEval": prepare_ratings,
}


def measure_case(prepare_sampler: Callable[[], Sampler]) -> list[Record]:
    run_sampler = prepare_sampler()
    seconds: dict[int, list[float]] = {1: [], 2: []}
    for seed in SEEDS:
        for core_count, times in seconds.items():
            use_cores(core_count)
            idata = run_sampler(cores=core_count, seed=seed)
            times.append(idata.posterior.attrs["sampling_time"])
    record = {
        "seconds, one core": median(seconds[1]),
        "steps per draw": float(idata.sample_stats["n_steps"].mean()),
        "gain from two cores": median(np.divide(seconds[1], seconds[2])),
    }
    return [record]


def main() -> None:
    arguments = create_parser("growth", __doc__).parse_args()
    runs = measure_cases({name: partial(measure_case, prepare) for name, prepare in CASES.items()}, arguments)
    with open_page(arguments.out, "Columns, levels and cores", "numba") as page:
        page.add_table(runs.set_index("case"), "Sampling time of 4 chains × 1,000 draws: the median of three seeds")


if __name__ == "__main__":
    main()
