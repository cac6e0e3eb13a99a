"""Scores of predictions for cases that the model has not seen."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_neuron.analysis.ranking import Placements
from bayes_neuron.common.arrays import Array, find_unique_rows
from bayes_neuron.common.errors import InputError, validate_fraction, validate_positive
from bayes_neuron.common.messages import Message, Verdict
from bayes_neuron.design.observations import Observations
from bayes_neuron.design.outcome import Outcome
from bayes_neuron.model.fitted import FittedModel

MAX_GROUP_COUNT = 10
MIN_CASES_PER_GROUP = 25
DECISION_THRESHOLD_COUNT = 99


@dataclass(frozen=True)
class DecisionRule:
    threshold: float = 0.5
    costs: tuple[float, float] | None = None  # of a false positive and of a false negative

    @classmethod
    def from_arguments(
        cls, threshold: float | None, false_positive_cost: float | None, false_negative_cost: float | None
    ) -> "DecisionRule":
        if false_positive_cost is None and false_negative_cost is None:
            validate_fraction("threshold", 0.5 if threshold is None else threshold)
            return cls(0.5 if threshold is None else threshold)
        if false_positive_cost is None or false_negative_cost is None:
            raise InputError("Give both `false_positive_cost=` and `false_negative_cost=`, or neither.")
        if threshold is not None:
            raise InputError("The costs determine the threshold. Remove `threshold=`, or the costs.")
        validate_positive("false_positive_cost", false_positive_cost)
        validate_positive("false_negative_cost", false_negative_cost)
        costs = float(false_positive_cost), float(false_negative_cost)
        return cls(costs[0] / sum(costs), costs)


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Out-of-sample scores. `baseline` holds those of always predicting the training rows' base rate."""

    report_kind = "evaluation"

    outcome: Outcome
    method: str
    threshold: float
    cases: int
    metrics: dict[str, float]  # accuracy, precision, recall, auc, log_loss, brier; with costs, expected_cost
    baseline: dict[str, float]
    standard_errors: dict[str, float]
    expected_costs: dict[str, float]  # per case: model, treat_everyone, treat_no_one; empty without costs
    confusion: pd.DataFrame  # rows: observed; columns: predicted; the event last
    roc: pd.DataFrame
    calibration: pd.DataFrame
    decision_curve: pd.DataFrame  # net benefit by threshold
    predictions: pd.DataFrame  # on the table's index: row number, outcome (1 for the event), probability, count
    notes: list[Message]
    verdict: Verdict
    paths: tuple[Path | None, ...]

    def summary(self) -> pd.DataFrame:
        columns = {"model": self.metrics, "standard error": self.standard_errors, "base rate": self.baseline}
        return pd.DataFrame(columns).rename_axis(columns=str(self.outcome))

    def surprises(self, row_count: int = 10) -> pd.DataFrame:
        """Return the rows whose outcome was given the lowest probability.

        Parameters
        ----------
        row_count
            The number of rows.
        """
        errors = (self.predictions["outcome"] - self.predictions["probability"]).abs().to_numpy()
        return self.predictions.iloc[np.argsort(-errors)[:row_count]]

    def format_costs(self) -> str:
        costs = self.expected_costs
        return (
            f"Expected cost per case at threshold {self.threshold:.3g}: {costs['model']:.4g}, against "
            f"{costs['treat_everyone']:.4g} for treating everyone and {costs['treat_no_one']:.4g} for treating no one."
        )

    def __repr__(self) -> str:
        scores = self.summary().rename_axis(columns=None).to_string(float_format="{:.3f}".format, na_rep="")
        heading = f"Predicting {self.outcome}: {self.method}, {self.cases:,} cases, threshold {self.threshold:.3g}"
        sections = [f"{heading}\n{scores}", self.confusion.to_string()]
        return "\n\n".join(sections + ([self.format_costs()] if self.expected_costs else []))


def compute_mean_and_standard_error(values: Array, weights: Array) -> tuple[float, float]:
    mean = float(np.average(values, weights=weights))
    return mean, float(np.average((values - mean) ** 2, weights=weights) / weights.sum()) ** 0.5


def _compute_case_scores(labels: Array, probabilities: Array, rule: DecisionRule) -> dict[str, Array]:
    """Return the scores that are means over cases. Their standard errors need these per-case values."""
    errors = np.abs(labels - probabilities)
    is_correct = (probabilities >= rule.threshold) == labels
    scores = {"accuracy": is_correct, "log_loss": -np.log(np.maximum(1 - errors, 1e-16)), "brier": errors**2}
    if rule.costs:
        scores["expected_cost"] = ~is_correct * np.take(rule.costs, labels.astype(int))
    return scores


def _compute_metrics(
    labels: Array, probabilities: Array, weights: Array, auc: float, rule: DecisionRule
) -> tuple[dict[str, float], dict[str, float], Array]:
    """Return the metrics, their standard errors, and the confusion matrix."""
    cells = (2 * labels + (probabilities >= rule.threshold)).astype(int)
    confusion = np.bincount(cells, weights, 4).reshape(2, 2)
    moments = {
        name: compute_mean_and_standard_error(values, weights)
        for name, values in _compute_case_scores(labels, probabilities, rule).items()
    }
    with np.errstate(invalid="ignore"):
        metrics = {
            "accuracy": moments["accuracy"][0],
            "precision": float(confusion[1, 1] / confusion[:, 1].sum()),
            "recall": float(confusion[1, 1] / confusion[1].sum()),
            "auc": auc,
        }
    metrics |= {name: mean for name, (mean, _) in moments.items()}
    return metrics, {name: error for name, (_, error) in moments.items()}, confusion


def _count_groups(weights: Array) -> int:
    return int(np.clip(weights.sum() // MIN_CASES_PER_GROUP, 2, MAX_GROUP_COUNT))


def assign_risk_groups(scores: Array, weights: Array) -> Array:
    """Return each case's group: up to ten of about equal size, by ascending score."""
    group_count = _count_groups(weights)
    edges = np.quantile(scores, np.arange(1, group_count) / group_count, weights=weights, method="inverted_cdf")
    return np.unique(np.searchsorted(edges, scores), return_inverse=True)[1]


def _tie_frequent_rows(observations: Observations, scores: Array) -> Array:
    """Give one score to all cases of a frequent row of inputs, since only their labels would separate them."""
    weights = observations.frequencies
    patterns = find_unique_rows(observations.values)[1]
    sizes = np.bincount(patterns, weights)[patterns]
    is_frequent = sizes > weights.sum() / _count_groups(weights) / 4
    return np.where(is_frequent, np.bincount(patterns, weights * scores)[patterns] / sizes, scores)


def _compute_calibration(labels: Array, probabilities: Array, weights: Array, groups: Array) -> pd.DataFrame:
    """scikit-learn's calibration_curve takes no weights. The interval is Jeffreys'."""
    from scipy.special import betaincinv

    sizes, events, expected = (np.bincount(groups, weights * part) for part in (1, labels, probabilities))
    lower, upper = (betaincinv(events + 0.5, sizes - events + 0.5, tail) for tail in (0.025, 0.975))
    observed = events / sizes
    return pd.DataFrame(
        {
            "predicted": expected / sizes,
            "observed": observed,
            "lower": np.minimum(lower, observed),
            "upper": np.maximum(upper, observed),
            "cases": sizes.round().astype(int),
        }
    )


def _compute_decision_curve(labels: Array, probabilities: Array, weights: Array, threshold: float) -> pd.DataFrame:
    """Return Vickers and Elkin's net benefit: true positives, less false positives times the threshold's odds."""
    rate = np.average(labels, weights=weights)
    highest = np.quantile(probabilities, 0.9, weights=weights * (labels + 1e-12), method="inverted_cdf")
    limit = min(0.95, max(highest, 3 * rate, 1.2 * threshold if threshold != 0.5 else 0))
    thresholds = np.linspace(0, limit, DECISION_THRESHOLD_COUNT + 1)
    bins = np.searchsorted(thresholds, probabilities, "right") - 1
    true_positives, false_positives = (
        np.cumsum(np.bincount(bins, weights * part, len(thresholds))[::-1])[::-1] / weights.sum()
        for part in (labels, 1 - labels)
    )
    odds = thresholds / (1 - thresholds)
    return pd.DataFrame(
        {
            "threshold": thresholds,
            "model": true_positives - odds * false_positives,
            "treat_everyone": rate - odds * (1 - rate),
        }
    )


def score_predictions(
    model: FittedModel,
    observations: Observations,
    probabilities: Array,
    placements: Placements,
    method: str,
    rule: DecisionRule,
    notes: list[Message],
    paths: tuple[Path | None, ...],
) -> Evaluation:
    labels = observations.labels
    weights = observations.frequencies
    has_both_labels = 0 < labels.sum() < len(labels)
    if not has_both_labels:
        notes = [
            *notes,
            Message("one_outcome", "Only one outcome occurs in these rows, so there is no ROC curve or AUC."),
        ]
    metrics, standard_errors, confusion = _compute_metrics(labels, probabilities, weights, placements.auc, rule)
    base_rates = np.full(len(labels), model.metadata.base_rate)
    event_rate = float(np.average(labels, weights=weights))
    expected_costs = {}
    if rule.costs:
        expected_costs = {
            "model": metrics["expected_cost"],
            "treat_everyone": rule.costs[0] * (1 - event_rate),
            "treat_no_one": rule.costs[1] * event_rate,
        }
    names = model.spec.outcome.class_names
    false_positive_rates, true_positive_rates = placements.compute_roc_curve()
    groups = assign_risk_groups(_tie_frequent_rows(observations, placements.order), weights)
    return Evaluation(
        outcome=model.spec.outcome,
        method=method,
        threshold=rule.threshold,
        cases=round(weights.sum()),
        metrics=metrics,
        baseline=_compute_metrics(labels, base_rates, weights, 0.5 if has_both_labels else np.nan, rule)[0],
        standard_errors=standard_errors | {"auc": placements.auc_standard_error},
        expected_costs=expected_costs,
        confusion=pd.DataFrame(
            confusion.round().astype(int), [f"actual {name}" for name in names], [f"predicted {name}" for name in names]
        ),
        roc=pd.DataFrame({"false_positive_rate": false_positive_rates, "true_positive_rate": true_positive_rates}),
        calibration=_compute_calibration(labels, probabilities, weights, groups),
        decision_curve=_compute_decision_curve(
            labels, _tie_frequent_rows(observations, probabilities), weights, rule.threshold
        ),
        predictions=pd.DataFrame(
            {
                "row": observations.row_numbers,
                "outcome": labels.astype(int),
                "probability": probabilities,
                "count": weights,
            },
            observations.index,
        ),
        notes=notes,
        verdict=model.verdict,
        paths=paths,
    )
