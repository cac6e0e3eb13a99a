"""Each command as a whole process beside Bambi, and each Python call."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd

import bayes_neuron as bn
from benchmarks.machine import use_cores
from benchmarks.processes import time_command, time_python
from benchmarks.results import Record, create_parser, measure_cases, open_page
from benchmarks.tables import load_flights, load_pima

ROUND_COUNT = 5
MAX_CALL_COUNT = 25
MAX_CALL_SECONDS = 2
BAMBI_SCRIPT = """
import sys, arviz, bambi, pandas
formula = "type['Yes'] ~ npreg + glu + bp + skin + bmi + ped + age"
model = bambi.Model(formula, pandas.read_csv(sys.argv[1]), family="bernoulli")
print(arviz.summary(model.fit(inference_method="nutpie", chains=4, cores=int(sys.argv[2]), progressbar=False)))
"""


def measure_processes(core_count: int, directory: Path) -> list[Record]:
    use_cores(core_count)
    path = directory / "pima.csv"
    load_pima().to_csv(path, index=False)
    fit_arguments = ("fit", path, "--target", "type", "--out", directory)
    cache_directory = str(directory / f"cache{core_count}")
    tasks = {
        "Bambi with nutpie: fit and summary": partial(time_python, "-c", BAMBI_SCRIPT, path, core_count),
        "fit with its report": partial(time_command, *fit_arguments),
        "fit --no-report": partial(time_command, *fit_arguments, "--no-report"),
        "predict": partial(time_command, "predict", directory / "model.nc", path),
        "--help": partial(time_command, "--help"),
    }
    # The tasks alternate, so that drift in the machine's speed cancels. The first round fills the caches.
    rounds = pd.DataFrame([{task: run().seconds for task, run in tasks.items()} for _ in range(1 + ROUND_COUNT)])[1:]
    rounds["first fit, which compiles"] = time_command(*fit_arguments, NUMBA_CACHE_DIR=cache_directory).seconds
    return [
        {"task": task, "seconds": seconds.median(), "share of Bambi": (seconds / rounds.iloc[:, 0]).median()}
        for task, seconds in rounds.items()
    ]


def time_call(call: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < MAX_CALL_COUNT and sum(times) < MAX_CALL_SECONDS:
        start_time = time.perf_counter()
        call()
        times.append(time.perf_counter() - start_time)
    return median(times)


def measure_calls(load_table: Callable[[], pd.DataFrame], target: str, directory: Path) -> list[Record]:
    use_cores(1)
    table = load_table()
    path = directory / "table.csv"
    table.to_csv(path, index=False)
    fit = bn.fit(path, target, progress=False)
    fit.save(directory / "model.nc")
    calls: dict[str, Callable[[], object]] = {
        "fit a CSV": lambda: bn.fit(path, target, progress=False),
        "evaluate by leave-one-out": fit.evaluate,
        "estimate_effect": lambda: fit.estimate_effect(table.columns[1]),
        "predict every row": lambda: fit.predict(table),
        "predict one row, loaded model": partial(bn.load(directory / "model.nc").predict, table[:1]),
        "save": lambda: fit.save(directory / "model.nc"),
        "load": lambda: bn.load(directory / "model.nc"),
        "write_report": lambda: bn.write_report(fit, directory),
    }
    return [{"task": task, "seconds": time_call(call)} for task, call in calls.items()]


def main() -> None:
    arguments = create_parser("interfaces", __doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        cases: dict[str, Callable[[], list[Record]]] = {
            "one core": partial(measure_processes, 1, Path(directory)),
            "two cores": partial(measure_processes, 2, Path(directory)),
            "Pima": partial(measure_calls, load_pima, "type", Path(directory)),
            "flights": partial(measure_calls, load_flights, "late", Path(directory)),
        }
        runs = measure_cases(cases, arguments)
    with open_page(arguments.out, "Command and call times", "numba", "bambi", "nutpie") as page:
        for case, table in runs.groupby("case", sort=False):
            page.add_table(table.set_index("task").drop(columns="case").dropna(axis=1), str(case))


if __name__ == "__main__":
    main()
