"""Simulated studies in which the exposure `x` has a known effect on the outcome `y`.

Each simulator takes a generator and `scale`, the factor on its number of rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

import bayes_neuron as bn

POPULATION_GROUP_COUNT = 200_000
# From this many levels on, a larger table has more levels in place of larger ones.
MIN_GROWING_LEVEL_COUNT = 300


@dataclass(frozen=True)
class Sample:
    table: pd.DataFrame
    log_odds_ratio: float
    risk_difference: float  # between x = 1 and x = 0, averaged over the cases
    reference_terms: str  # the terms beside x of the maximum-likelihood model
    options: dict[str, Any] = field(default_factory=dict)

    def mask(self, name: str, is_missing: np.ndarray) -> "Sample":
        return replace(self, table=self.table.assign(**{name: self.table[name].mask(is_missing)}))

    def with_formula(self, terms: str) -> "Sample":
        return self.with_options(formula=f"y ~ x + {terms}")

    def with_options(self, **options: Any) -> "Sample":
        return replace(self, options=self.options | options)

    def fit(self, seed: int, **options: Any) -> bn.Fit:
        return bn.fit(self.table, "y", seed=seed, cores=1, progress=False, **self.options, **options)


def draw_labels(rng: Generator, log_odds: np.ndarray) -> np.ndarray:
    return rng.binomial(1, expit(log_odds))


def create_sample(
    rng: Generator, columns: dict[str, Any], baseline: np.ndarray, weight: float, reference_terms: str, trials: int = 1
) -> Sample:
    """`baseline` is each row's log odds at x = 0."""
    table = pd.DataFrame(columns)
    table["y"] = rng.binomial(trials, expit(baseline + weight * table["x"]))
    sample = Sample(table, weight, float(np.mean(expit(baseline + weight) - expit(baseline))), reference_terms)
    if trials == 1:
        return sample
    return replace(sample, table=table.assign(n=trials)).with_options(trials="n")


def draw_covariates(rng: Generator, row_count: int, column_count: int) -> pd.DataFrame:
    return pd.DataFrame(rng.standard_normal((row_count, column_count))).add_prefix("z")


def simulate_confounded(
    rng: Generator, scale: int, row_count: int = 800, weight: float = 0.5, bias: float = -0.7, is_binary: bool = True
) -> Sample:
    z = rng.standard_normal(scale * row_count)
    x = draw_labels(rng, 1.2 * z) if is_binary else 0.6 * z + 0.8 * rng.standard_normal(len(z))
    return create_sample(rng, {"x": x, "z": z}, bias + z, weight, "z")


def simulate_mixed_inputs(rng: Generator, scale: int) -> Sample:
    row_count = 1000 * scale
    age = rng.integers(20, 70, row_count)
    children = rng.poisson(1.5, row_count)
    income = rng.lognormal(0, 0.6, row_count)
    city = rng.integers(4, size=row_count)
    x = draw_labels(rng, 0.03 * (age - 45) + 0.3 * city - 0.8)
    columns = {"x": x, "age": age, "children": children, "income": income, "city": np.take(list("ABCD"), city)}
    baseline = 0.03 * (age - 45) + 0.2 * children - 0.4 * income + 0.3 * city - 0.8
    return create_sample(rng, columns, baseline, 0.5, "age + children + income + city")


def simulate_many_inputs(
    rng: Generator, scale: int, column_count: int = 20, slope: float = 0.15, weight: float = 0.5
) -> Sample:
    covariates = draw_covariates(rng, 1000 * scale, column_count)
    total = slope * covariates.sum(axis=1).to_numpy()
    columns = {"x": draw_labels(rng, total - 1.2), **covariates}
    return create_sample(rng, columns, total - 1, weight, " + ".join(covariates))


def simulate_daily_test(rng: Generator, scale: int, row_sd: float = 0.0, day_sd: float = 0.0) -> Sample:
    day_count = 14 * scale
    days = np.repeat(np.arange(day_count), 2)
    columns: dict[str, Any] = {"x": np.tile([0, 1], day_count)}
    if day_sd:
        columns["date"] = (pd.Timestamp("2024-03-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")
    baseline = -2.5 + rng.normal(0, row_sd, len(days)) + rng.normal(0, day_sd, day_count)[days]
    return create_sample(rng, columns, baseline, 0.0, "1", trials=5000)


def simulate_gap(
    rng: Generator, scale: int, mechanism: str, name: str = "z", row_count: int = 1500, **options: Any
) -> Sample:
    sample = simulate_confounded(rng, scale, row_count, **options)
    table = sample.table
    rates = {
        "random": 0.35,
        "exposure": expit(table["x"] - 1),
        "own value": expit(table["z"] - 0.7),
        "outcome": 0.25 + 0.2 * table["y"],
    }
    return sample.mask(name, rng.random(len(table)) < rates[mechanism])


def simulate_not_applicable(rng: Generator, scale: int) -> Sample:
    x = rng.binomial(1, 0.5, 2500 * scale)
    cigarettes = np.where(rng.random(len(x)) < 0.35, rng.gamma(4, 3 + 2 * x).round() + 1, np.nan)
    baseline = 0.06 * np.nan_to_num(cigarettes) - 1.5
    return create_sample(rng, {"x": x, "cigarettes": cigarettes}, baseline, 0.0, "cigarettes")


def simulate_curved_gap(rng: Generator, scale: int, terms: str, other_count: int = 0) -> Sample:
    z = rng.standard_normal(2000 * scale)
    others = draw_covariates(rng, len(z), other_count)
    columns = {"x": draw_labels(rng, z**2 - 1), "z": z, **others}
    sample = create_sample(rng, columns, 0.7 * z**2 - 1, 0.0, " + ".join(["z + I(z**2)", *others]))
    return sample.mask("z", rng.random(len(z)) < 0.4).with_formula(" + ".join([terms, *others]))


def simulate_interacting_gap(rng: Generator, scale: int) -> Sample:
    z, w = rng.standard_normal((2, 2000 * scale))
    sample = create_sample(rng, {"x": draw_labels(rng, z * w), "z": z, "w": w}, 0.8 * z * w - 0.5, 0.3, "z * w")
    return sample.mask("z", rng.random(len(z)) < 0.4).with_formula("z * w")


def simulate_gap_with_curved_mean(rng: Generator, scale: int) -> Sample:
    x = rng.standard_normal(2000 * scale)
    z = 0.6 * x**2 + rng.standard_normal(len(x))
    sample = create_sample(rng, {"x": x, "z": z}, 0.8 * z - 1, 0.3, "z")
    return sample.mask("z", rng.random(len(z)) < expit(1.5 * x - 0.7))


def simulate_category_gap(rng: Generator, scale: int) -> Sample:
    levels = rng.integers(4, size=1500 * scale)
    effects = np.array([-1.0, 0.2, 1.2, -0.3])[levels]
    columns = {"x": draw_labels(rng, effects), "stage": np.take(["I", "II", "III", "IV"], levels)}
    sample = create_sample(rng, columns, effects - 0.5, 0.4, "stage")
    return sample.mask("stage", rng.random(len(levels)) < np.array([0.15, 0.3, 0.6, 0.3])[levels])


def simulate_many_gaps(rng: Generator, scale: int, column_count: int, share: float) -> Sample:
    sample = simulate_many_inputs(rng, scale, column_count, slope=1.1 / column_count**0.5)
    for index in range(column_count):
        sample = sample.mask(f"z{index}", rng.random(len(sample.table)) < share)
    return sample


def simulate_missing_code(rng: Generator, scale: int) -> Sample:
    sample = simulate_gap(rng, scale, "random")
    table = sample.table.assign(z=(50 + 10 * sample.table["z"]).round(1).fillna(999))
    return replace(sample, table=table)


def simulate_tripled_doses(rng: Generator, scale: int) -> Sample:
    x = rng.choice([1, 3, 9], 400 * scale)
    return create_sample(rng, {"x": x}, np.full(len(x), -1.5), 0.25, "1")


def simulate_clusters(
    rng: Generator,
    scale: int,
    level_count: int,
    level_size: int,
    name: str = "hospital",
    is_text: bool = True,
    sd: float = 1.0,
    confounding: float = 1.2,
) -> Sample:
    """Both the exposure's rate and the outcome's depend on the level."""
    row_count = scale * level_count * level_size
    if level_count >= MIN_GROWING_LEVEL_COUNT:
        level_count *= scale
    levels = rng.integers(level_count, size=row_count)
    effects = rng.standard_normal(level_count)[levels]
    labels = np.char.add("h", levels.astype(str)) if is_text else levels + 1
    z = rng.standard_normal(len(levels))
    columns = {"x": draw_labels(rng, confounding * effects), "z": z, name: labels}
    return create_sample(rng, columns, sd * effects + 0.5 * z - 0.5, 0.0, f"z + C({name})")


def simulate_cluster_trial(rng: Generator, scale: int, name: str, level_count: int, covariate_count: int) -> Sample:
    """The exposure is assigned to whole levels."""
    level_count *= scale
    levels = np.repeat(np.arange(level_count), 960 * scale // level_count)
    covariates = draw_covariates(rng, len(levels), covariate_count)
    columns = {"x": (rng.permutation(level_count) % 2)[levels], name: levels + 1, **covariates}
    baseline = rng.normal(0, 0.5, level_count)[levels] + 0.2 * covariates.sum(axis=1).to_numpy() - 0.5
    return create_sample(rng, columns, baseline, 0.5, " + ".join(covariates))


def simulate_schooling(rng: Generator, scale: int) -> Sample:
    years = rng.integers(0, 19, 1000 * scale)
    columns = {"x": draw_labels(rng, 0.2 * (years - 9)), "school": years}
    return create_sample(rng, columns, 0.2 * years - 2, 0.5, "school")


def simulate_varying_slope(rng: Generator, scale: int) -> Sample:
    def compute_log_odds(level_count: int) -> tuple[np.ndarray, np.ndarray]:
        intercepts = rng.normal(-1, 0.6, level_count)
        slopes = rng.normal(-0.6, 0.5, level_count)
        return intercepts - slopes / 2, intercepts + slopes / 2

    level_count = 15 * scale
    events = rng.binomial(300, expit(np.concatenate(compute_log_odds(level_count))))
    table = pd.DataFrame({"x": np.repeat([0, 1], level_count), "study": np.tile(np.arange(level_count), 2)})
    control, treated = expit(compute_log_odds(POPULATION_GROUP_COUNT)).mean(axis=1)
    sample = Sample(table.assign(y=events, n=300), -0.6, treated - control, "C(study)", {"trials": "n"})
    return sample.with_formula("(1 + x | study)")


def simulate_powers(rng: Generator, scale: int, start: int, degree: int, as_columns: bool = False) -> Sample:
    """The confounder is a polynomial in a number far from zero."""
    t = rng.uniform(start, start + 30, 1200 * scale).round(1)
    centered = (t - start - 15) / 15
    curve = 2.5 * centered**2 - 0.8 if degree == 2 else 4 * centered**3 - 2.4 * centered
    columns = {"x": draw_labels(rng, 1.5 * curve), "t": t}
    reference_terms = " + ".join(f"I((t - {start + 15})**{power})" for power in range(1, degree + 1))
    if as_columns:
        return create_sample(rng, columns | {"t2": t**2}, curve - 0.5, 0.0, reference_terms)
    sample = create_sample(rng, columns, curve - 0.5, 0.0, reference_terms)
    return sample.with_formula(" + ".join(["t", *(f"I(t**{power})" for power in range(2, degree + 1))]))


def simulate_indicator_columns(rng: Generator, scale: int) -> Sample:
    sample = simulate_clusters(rng, scale, 60, 30)
    table = pd.get_dummies(sample.table, columns=["hospital"], drop_first=True, dtype=int)
    return replace(sample, table=table, reference_terms=" + ".join(table.columns.drop(["x", "y"])))


def simulate_curved_confounder(rng: Generator, scale: int) -> Sample:
    z = rng.uniform(-2, 2, 1000 * scale)
    curve = np.sin(2 * z)
    return create_sample(rng, {"x": draw_labels(rng, 1.5 * curve), "z": z}, curve - 0.5, 0.5, "bs(z, df=6)")


def simulate_counted_curve(rng: Generator, scale: int) -> Sample:
    age = rng.integers(20, 70, 3000 * scale)
    curve = np.sin(age / 8)
    sample = create_sample(rng, {"x": draw_labels(rng, curve), "age": age}, curve - 0.5, 0.5, "bs(age, df=6)")
    table = sample.table.value_counts().reset_index()
    return replace(sample, table=table).with_options(counts="count").with_formula("s(age)")


def simulate_product(rng: Generator, scale: int, terms: str) -> Sample:
    """The model has an interaction without one or both of its main effects."""
    a, b = rng.uniform(0, 4, (2, 1000 * scale))
    arm = rng.choice(["control", "drug"], len(a))
    confounder = 0.3 * a * b - 1.2 if terms == "a:b" else a * (0.2 + 0.6 * (arm == "drug")) - 1
    columns = {"x": draw_labels(rng, confounder), "a": a, "b": b, "arm": arm}
    reference_terms = "I(a * b)" if terms == "a:b" else "a:arm"
    return create_sample(rng, columns, confounder - 0.3, 0.3, reference_terms).with_formula(terms)


def simulate_unlabelled_rows(rng: Generator, scale: int) -> Sample:
    sample = simulate_clusters(rng, scale, 25, 60)
    return sample.mask("hospital", rng.random(len(sample.table)) < 0.4)


def simulate_clustered_gap(rng: Generator, scale: int) -> Sample:
    levels = rng.integers(40, size=1600 * scale)
    effects = rng.standard_normal(40)[levels]
    z = 0.7 * rng.standard_normal(40)[levels] + 0.7 * rng.standard_normal(len(levels))
    columns = {"x": draw_labels(rng, effects + z), "z": z, "clinic": np.char.add("c", levels.astype(str))}
    sample = create_sample(rng, columns, 0.8 * effects + z - 0.5, 0.4, "z + C(clinic)")
    return sample.mask("z", rng.random(len(z)) < expit(effects - 0.7))


def simulate_clustered_trials(rng: Generator, scale: int) -> Sample:
    levels = np.repeat(np.arange(20 * scale), 6)
    effects = rng.standard_normal(20 * scale)[levels]
    columns = {"x": draw_labels(rng, effects), "store": np.char.add("s", levels.astype(str))}
    baseline = 0.6 * effects + rng.normal(-1.5, 0.3, len(levels))
    return create_sample(rng, columns, baseline, 0.2, "C(store)", trials=200)


type Simulator = Callable[[Generator, int], Sample]


def add_options(simulate: Simulator, **options: Any) -> Simulator:
    return lambda rng, scale: simulate(rng, scale).with_options(**options)


class Study(NamedTuple):
    kind: str
    simulate: Simulator


PLAIN = "Plain"
_SIMULATORS: dict[str, dict[str, Simulator]] = {
    PLAIN: {
        "One confounder": simulate_confounded,
        "150 rows": partial(simulate_confounded, row_count=150),
        "Numeric exposure": partial(simulate_confounded, is_binary=False),
        "Rare outcome": partial(simulate_confounded, row_count=2500, bias=-4.0),
        "Integers, a skewed number and a category": simulate_mixed_inputs,
        "20 confounders": simulate_many_inputs,
        "Years of `school`": simulate_schooling,
        "A/B test by day, binomial": simulate_daily_test,
    },
    "Gaps": {
        "Confounder missing at random, no effect": partial(simulate_gap, mechanism="random", weight=0.0),
        "Missing by exposure": partial(simulate_gap, mechanism="exposure"),
        "Missing by its own value": partial(simulate_gap, mechanism="own value"),
        "Missing by outcome": partial(simulate_gap, mechanism="outcome"),
        "Exposure missing": partial(simulate_gap, mechanism="own value", name="x"),
        "Missing, with a rare outcome": partial(simulate_gap, mechanism="random", row_count=3000, bias=-4.0),
        "Blank means not applicable": simulate_not_applicable,
        "U-shaped confounder among ten": partial(simulate_curved_gap, terms="z + I(z**2)", other_count=10),
        "Interacting confounder": simulate_interacting_gap,
        "Confounder curved in the exposure": simulate_gap_with_curved_mean,
        "Category missing by its level": simulate_category_gap,
        "8 inputs, 15% missing in each": partial(simulate_many_gaps, column_count=8, share=0.15),
        "20 inputs, 5% missing in each": partial(simulate_many_gaps, column_count=20, share=0.05),
        "Missing coded as 999": simulate_missing_code,
        "Doses of 1, 3 and 9": simulate_tripled_doses,
    },
    "Prior": {
        "Category of 100 levels": add_options(
            partial(simulate_clusters, level_count=100, level_size=20), formula="y ~ x + z + C(hospital)"
        ),
        "Category of 200 levels, 8 rows each": add_options(
            partial(simulate_clusters, level_count=200, level_size=8), formula="y ~ x + z + C(hospital)"
        ),
        "60 indicator columns": simulate_indicator_columns,
        "Square of an age": partial(simulate_powers, start=65, degree=2),
        "Cube of a year": partial(simulate_powers, start=1990, degree=3),
        "Square of a year, as a column": partial(simulate_powers, start=1990, degree=2, as_columns=True),
        "Flexible, among 20 noise inputs": add_options(
            partial(simulate_many_inputs, slope=0.0, weight=0.92), flexible=True
        ),
        "Flexible, curved confounder": add_options(simulate_curved_confounder, flexible=True),
    },
    "Groups": {
        "300 levels of 6 rows, confounding": partial(simulate_clusters, level_count=300, level_size=6),
        "40 levels of 25 rows, confounding": partial(simulate_clusters, level_count=40, level_size=25),
        "40 levels, no confounding": partial(simulate_clusters, level_count=40, level_size=25, confounding=0.0),
        "`site_id` with 4 levels": partial(
            simulate_clusters, level_count=4, level_size=250, name="site_id", is_text=False
        ),
        "Unnamed codes, 4 levels": partial(simulate_clusters, level_count=4, level_size=250, name="lab", is_text=False),
        "Unnamed codes, 30 levels": partial(
            simulate_clusters, level_count=30, level_size=40, name="SCHOOLID", is_text=False
        ),
        "Unnamed codes, weak clustering": partial(
            simulate_clusters, level_count=12, level_size=80, name="actor", is_text=False, sd=0.3
        ),
        "Cluster trial, 12 levels, 8 covariates": partial(
            simulate_cluster_trial, name="clinic", level_count=12, covariate_count=8
        ),
        "Cluster trial, unnamed codes": partial(simulate_cluster_trial, name="unit", level_count=30, covariate_count=1),
        "A/B test by day, overdispersed": partial(simulate_daily_test, row_sd=0.15),
        "A/B test by day, slightly overdispersed": partial(simulate_daily_test, row_sd=0.05),
        "A/B test with shared days": partial(simulate_daily_test, row_sd=0.05, day_sd=0.2),
        "Varying slope, 15 studies": simulate_varying_slope,
    },
    "Formulas": {
        "`a:b` alone": partial(simulate_product, terms="a:b"),
        "`a + a:arm`": partial(simulate_product, terms="a + a:arm"),
    },
    "Combined": {
        "Group labels missing": simulate_unlabelled_rows,
        "Gaps with groups": simulate_clustered_gap,
        "Gaps with a spline": partial(simulate_curved_gap, terms="s(z)"),
        "Counts with a spline": simulate_counted_curve,
        "Overdispersed trials in groups": simulate_clustered_trials,
    },
}
STUDIES = {name: Study(kind, simulate) for kind, items in _SIMULATORS.items() for name, simulate in items.items()}
