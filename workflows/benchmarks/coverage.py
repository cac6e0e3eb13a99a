"""Bias, coverage and width of the default 95% intervals on simulated studies, beside maximum likelihood."""

import sys
import zlib
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from formulae import design_matrices
from scipy.special import expit
from scipy.stats import norm
from threadpoolctl import threadpool_limits

from benchmarks.machine import CORES
from benchmarks.results import Record, create_parser, measure_cases, open_page
from benchmarks.studies import PLAIN, STUDIES, Sample

DRAW_COUNT = 250
MIN_COVERAGE = 0.88
MIN_MEAN_COVERAGE = 0.93
MAX_PLAIN_WIDTH_RATIO = 1.1
# A precision this small changes no finite estimate, and keeps that of a level with one outcome finite.
FLAT_PRECISION = 1e-4
MAX_ITERATIONS = 25
TOLERANCE = 1e-4
MISSING_CODE = 999
QUANTITIES = ("log odds ratio", "risk difference")


class Interval(NamedTuple):
    estimate: float
    lower: float
    upper: float

    @classmethod
    def from_standard_error(cls, estimate: float, error: float) -> "Interval":
        return cls(estimate, *norm.interval(0.95, estimate, error))


def estimate_with_defaults(sample: Sample, seed: int) -> tuple[Interval, Interval]:
    """Return the intervals of the QUANTITIES."""
    fit = sample.fit(seed, draws=DRAW_COUNT)
    weight = fit.summary().loc["x", ["mean", "lower", "upper"]]
    effect = fit.estimate_effect("x", values=[0, 1]).iloc[0][["estimate", "lower", "upper"]]
    return Interval(*weight), Interval(*effect)


def maximize_likelihood(design: np.ndarray, events: np.ndarray, cases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the estimate and its covariance, by Newton's method as in R's glm."""
    weights = np.zeros(design.shape[1])
    for _ in range(MAX_ITERATIONS):
        probabilities = expit(design @ weights)
        information = (design.T * cases * probabilities * (1 - probabilities)) @ design
        covariance = np.linalg.inv(information + FLAT_PRECISION * np.eye(len(weights)))
        gradient = (events - cases * probabilities) @ design - FLAT_PRECISION * weights
        weights += covariance @ gradient
        if gradient @ covariance @ gradient < TOLERANCE:
            break
    return weights, covariance


def estimate_by_maximum_likelihood(sample: Sample) -> tuple[Interval, Interval]:
    """Return Wald intervals of the QUANTITIES, from the complete rows taken as independent."""
    table = sample.table
    if "z" in table:
        table = table[table["z"] != MISSING_CODE]
    table = table.dropna()
    others = design_matrices(f"y ~ {sample.reference_terms}", table).common.design_matrix[:, 1:].astype(float)
    others = others[:, others.std(axis=0) > 0]
    others = (others - others.mean(axis=0)) / others.std(axis=0)
    design = np.column_stack([table["x"], np.ones(len(table)), others])
    counts = table.get("count", pd.Series(1, table.index)).to_numpy()
    cases = counts * table.get("n", pd.Series(1, table.index)).to_numpy()
    events = counts * table["y"].to_numpy()
    weights, covariance = maximize_likelihood(design, events, cases)
    difference = 0.0
    gradient = np.zeros(len(weights))
    for value, sign in ((1, 1), (0, -1)):
        design[:, 0] = value
        probabilities = expit(design @ weights)
        difference += sign * np.average(probabilities, weights=cases)
        gradient += sign * (cases * probabilities * (1 - probabilities)) @ design / cases.sum()
    return (
        Interval.from_standard_error(weights[0], covariance[0, 0] ** 0.5),
        Interval.from_standard_error(difference, float(gradient @ covariance @ gradient) ** 0.5),
    )


def run_study_once(name: str, seed: int, run: int) -> list[Record]:
    rng = np.random.default_rng([seed, zlib.crc32(name.encode()), run])
    sample = STUDIES[name].simulate(rng, 1)
    truths = sample.log_odds_ratio, sample.risk_difference
    intervals = {"ours": estimate_with_defaults(sample, run), "ML": estimate_by_maximum_likelihood(sample)}
    return [
        {
            "method": method,
            "quantity": quantity,
            "bias": interval.estimate - truth,
            "coverage": interval.lower <= truth <= interval.upper,
            "width": interval.upper - interval.lower,
        }
        for method in intervals
        for quantity, interval, truth in zip(QUANTITIES, intervals[method], truths, strict=True)
    ]


def measure_study(executor: Executor, name: str, seed: int, run_count: int) -> list[Record]:
    runs = executor.map(partial(run_study_once, name, seed), range(run_count), chunksize=5)
    records = pd.DataFrame([record for run in runs for record in run])
    return records.groupby(["quantity", "method"], sort=False).mean().reset_index().to_dict("records")


def list_failures(results: pd.DataFrame) -> list[str]:
    """Return a sentence for each requirement that `results`, on the index (quantity, case), miss."""
    coverages = results["coverage", "ours"]
    failures = [f"{key}: coverage is {value:.1%}" for key, value in coverages[coverages < MIN_COVERAGE].items()]
    means = coverages.groupby("quantity").mean()
    failures += [f"{key}: mean coverage is {value:.1%}" for key, value in means[means < MIN_MEAN_COVERAGE].items()]
    for (quantity, name), ratio in (results["width", "ours"] / results["width", "ML"]).items():
        if STUDIES[name].kind == PLAIN and ratio > MAX_PLAIN_WIDTH_RATIO:
            failures.append(f"{quantity, name}: the interval is {ratio:.2f} times as wide as maximum likelihood's")
    return failures


def main() -> None:
    parser = create_parser("coverage", __doc__)
    parser.add_argument("--runs", type=int, default=200, help="the simulated tables of each study")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(len(CORES), initializer=threadpool_limits, initargs=(1,)) as executor:
        cases = {name: partial(measure_study, executor, name, arguments.seed, arguments.runs) for name in STUDIES}
        records = measure_cases(dict(cases), arguments)
    results = records.pivot_table(["bias", "coverage", "width"], ["quantity", "case"], "method", sort=False)
    failures = list_failures(results)
    with open_page(arguments.out, "Coverage benchmark", "numpy") as page:
        for quantity in QUANTITIES:
            table = results.loc[quantity]
            table = table.set_axis([", ".join(column) for column in table.columns], axis=1)
            table.loc["Mean"] = table.filter(like="coverage").mean()
            page.add_table(table, f"The {quantity}, over {arguments.runs} runs of each study")
            print(quantity, table.round(3).to_string(), sep="\n")
        page.add_paragraph(*(f"{failure}." for failure in failures or ["Every requirement is met"]))
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
