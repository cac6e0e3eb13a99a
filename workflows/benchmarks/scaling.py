"""Tall and wide tables, from file to report to predictions, beside pandas and scikit-learn on one core."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
from scipy.special import expit

from benchmarks.machine import use_cores
from benchmarks.processes import time_command, time_python
from benchmarks.results import Record, create_parser, measure_cases, open_page

SHAPES = [(100_000, 20), (1_000_000, 20), (10_000_000, 20), (200, 20_000)]
SCIKIT_LEARN_SCRIPT = """
import sys, pandas, sklearn.linear_model
table = pandas.read_csv(sys.argv[1])
sklearn.linear_model.LogisticRegression().fit(table.drop(columns="y"), table["y"])
"""
READ_AND_WRITE_SCRIPT = "import sys, pandas; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"


def simulate_table(row_count: int, input_count: int) -> pd.DataFrame:
    """Return inputs that all correlate at 0.5, and an outcome that they explain in part."""
    rng = np.random.default_rng(1)
    w = rng.normal(0, input_count**-0.5, input_count)
    X = ((rng.standard_normal((row_count, input_count)) + rng.standard_normal((row_count, 1))) / np.sqrt(2)).round(6)
    return pd.DataFrame(X).add_prefix("x").assign(y=(rng.random(row_count) < expit(X @ w - 0.5)).astype(int))


def measure_shape(row_count: int, input_count: int) -> list[Record]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        model_path = path.with_name("model.nc")
        output_path = path.with_name("predictions.csv")
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(simulate_table(row_count, input_count)), path)
        costs = {
            "fit and report": time_command("fit", path, "--target", "y", "--out", directory, "--seed", 1),
            "pandas and scikit-learn": time_python("-c", SCIKIT_LEARN_SCRIPT, path),
            "predict": time_command("predict", model_path, path, "--out", output_path),
            "pandas reading and writing": time_python("-c", READ_AND_WRITE_SCRIPT, path, output_path),
        }
    return [{"task": task} | cost._asdict() for task, cost in costs.items()]


def main() -> None:
    arguments = create_parser("scaling", __doc__).parse_args()
    use_cores(1)
    cases: dict[str, Callable[[], list[Record]]] = {
        f"{row_count}x{input_count}": partial(measure_shape, row_count, input_count)
        for row_count, input_count in SHAPES
    }
    runs = measure_cases(cases, arguments)
    with open_page(arguments.out, "Large tables", "numba", "pandas", "scikit-learn") as page:
        for column, caption in (("seconds", "Seconds, one core"), ("megabytes", "Peak memory, MB")):
            page.add_table(runs.pivot_table(column, "task", "case", sort=False), caption)


if __name__ == "__main__":
    main()
