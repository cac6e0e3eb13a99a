"""Cross-validated log loss and fit time of `flexible=True` beside three boosting libraries, on the same folds."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

import bayes_neuron as bn
from benchmarks.machine import use_cores
from benchmarks.results import Record, create_parser, measure_cases, open_page
from benchmarks.tables import load_table

# Each table's sources, outcome and excluded columns.
TABLES: dict[str, tuple[str, list[str], str, list[str]]] = {
    "Titanic": ("carData", ["TitanicSurvival"], "survived", []),
    "credit_data": ("modeldata", ["credit_data"], "Status", []),
    "mlc_churn": ("modeldata", ["mlc_churn"], "churn", ["state"]),
    "Wells": ("carData", ["Wells"], "switch", []),
    "Pima": ("MASS", ["Pima.tr2", "Pima.te"], "type", []),
    "spam7": ("DAAG", ["spam7"], "yesno", []),
    "attrition": ("modeldata", ["attrition"], "Attrition", []),
    "birthwt": ("MASS", ["birthwt"], "low", ["bwt"]),
}


def predict_neuron(inputs: pd.DataFrame, y: np.ndarray, test: pd.DataFrame, flexible: bool) -> np.ndarray:
    fit = bn.fit(inputs.assign(y=y), "y", flexible=flexible, cores=1, seed=1, progress=False)
    # A row with an unseen level has no prediction, and is scored at the base rate.
    return fit.predict(test, level=None)["probability"].fillna(y.mean()).to_numpy()


def predict_catboost(inputs: pd.DataFrame, y: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    from catboost import CatBoostClassifier

    names = list(inputs.select_dtypes("category"))
    codes = [table.assign(**{name: table[name].cat.codes for name in names}) for table in (inputs, test)]
    model = CatBoostClassifier(cat_features=names, thread_count=1, verbose=False, allow_writing_files=False)
    return model.fit(codes[0], y).predict_proba(codes[1])[:, 1]


def predict_ebm(inputs: pd.DataFrame, y: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    from interpret.glassbox import ExplainableBoostingClassifier

    return ExplainableBoostingClassifier(outer_bags=4, n_jobs=1).fit(inputs, y).predict_proba(test)[:, 1]


def predict_histogram_boosting(inputs: pd.DataFrame, y: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    return HistGradientBoostingClassifier(early_stopping=True, random_state=0).fit(inputs, y).predict_proba(test)[:, 1]


METHODS: dict[str, Callable[[pd.DataFrame, np.ndarray, pd.DataFrame], np.ndarray]] = {
    "linear": partial(predict_neuron, flexible=False),
    "flexible": partial(predict_neuron, flexible=True),
    "CatBoost": predict_catboost,
    "EBM": predict_ebm,
    "HistGradientBoosting": predict_histogram_boosting,
}


def measure_table(name: str, methods: list[str]) -> list[Record]:
    package, sources, target, excluded = TABLES[name]
    table = pd.concat([load_table(package, source) for source in sources], ignore_index=True)
    y = pd.factorize(table[target], sort=True)[0]
    inputs = table.drop(columns=[target, *excluded])
    inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category"))
    records = []
    for method in methods:
        probabilities = np.empty(len(y))
        start_time = time.perf_counter()
        for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(inputs, y):
            probabilities[test] = METHODS[method](inputs.iloc[train], y[train], inputs.iloc[test])
        seconds = (time.perf_counter() - start_time) / 3
        records.append({"method": method, "log loss": log_loss(y, probabilities), "seconds": seconds})
    return records


def main() -> None:
    parser = create_parser("accuracy", __doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    use_cores(1)
    bn.fit(load_table("carData", "Wells"), "switch", flexible=True, draws=10, progress=False)  # loads compiled code
    runs = measure_cases({name: partial(measure_table, name, arguments.methods) for name in TABLES}, arguments)
    with open_page(arguments.out, "Accuracy benchmark", "catboost", "interpret-core", "scikit-learn") as page:
        for column, caption in (("log loss", "Three-fold log loss"), ("seconds", "Seconds per fold, one core")):
            table = runs.pivot_table(column, "case", "method", sort=False)
            table.loc["Geometric mean"] = gmean(table)
            page.add_table(table, caption)
            print(table.round(4).to_string())


if __name__ == "__main__":
    main()
