"""One line each on the sampler, the data, predictive skill, fit, independence of rows, and the prior."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from bayes_neuron.analysis.evaluation import compute_mean_and_standard_error
from bayes_neuron.analysis.model_checks import TABLE_ROW, ResidualCheck
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.formatting import format_count, format_list, format_number
from bayes_neuron.common.messages import select_warnings
from bayes_neuron.design.expressions import quote_name
from bayes_neuron.design.observations import Observations
from bayes_neuron.model.fitted import FittedModel

# The held-out log loss must beat the base rate's by this many standard errors of their paired difference.
MIN_SKILL_SCORE = 1.645
_SUSPECT_DATA_CODES = ("outcome_copy", "separation")
_SEPARATION_CODES = (*_SUSPECT_DATA_CODES, "partial_separation", "joint_separation", "more_weights_than_rows")


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNCHECKED = "unchecked"


class TrustCheck(NamedTuple):
    topic: str
    status: Status
    text: str

    @classmethod
    def create(cls, topic: str, is_passed: bool, text: str) -> "TrustCheck":
        return cls(topic, Status.PASSED if is_passed else Status.FAILED, text)


def describe_sampler(model: FittedModel) -> TrustCheck:
    if not model.verdict.ok:
        return TrustCheck.create("Sampler", False, " ".join([model.verdict.headline, *model.verdict.problems]))
    ess = model.diagnostics[["ess_bulk", "ess_tail"]].min(axis=None)
    text = (
        f"R-hat is at most {model.diagnostics['r_hat'].max():.3f}, with at least {format_number(ess)} effective draws."
    )
    return TrustCheck.create("Sampler", True, f"{model.verdict.headline} {text}")


def describe_data(model: FittedModel) -> TrustCheck:
    metadata = model.metadata
    problems = select_warnings(model.verdict.notes) + [
        note for note in model.verdict.notes if note.code in _SUSPECT_DATA_CODES
    ]
    problems = [problem for problem in problems if problem.code != "prior_decides"]
    event_count = round(metadata.base_rate * metadata.case_count)
    cases = f" ({metadata.case_count:,} cases)" if metadata.case_count != metadata.rows_used else ""
    text = (
        f"{metadata.rows_used:,} of {metadata.rows_read:,} rows are used{cases}, with "
        f"{format_count(event_count, 'event')} "
        f"({100 * metadata.base_rate:.3g}%)."
    )
    return TrustCheck.create("Data", not problems, " ".join([text, *problems]))


def describe_skill(
    model: FittedModel, observations: Observations, probabilities: Array, auc: float, method: str
) -> TrustCheck:
    labels = observations.labels
    rate = model.metadata.base_rate
    losses = -np.log(np.maximum(np.where(labels == 1, probabilities, 1 - probabilities), 1e-16))
    base_losses = -np.log(np.where(labels == 1, rate, 1 - rate))
    gain, error = compute_mean_and_standard_error(base_losses - losses, observations.frequencies)
    base_loss = float(np.average(base_losses, weights=observations.counts))
    has_skill = gain > MIN_SKILL_SCORE * error
    comparison = "predicts better than" if has_skill else "does not predict clearly better than"
    digits = int(np.clip(1 - np.floor(np.log10(abs(gain) + 1e-12)), 3, 6)) if has_skill else 3
    text = (
        f"The model {comparison} the base rate: log loss {base_loss - gain:.{digits}f} against {base_loss:.{digits}f}, "
        f"AUC {auc:.2f} ({method})."
    )
    return TrustCheck.create("Predictive skill", has_skill, text)


def _extend_formula(model: FittedModel, term: str, removed_name: str | None) -> str:
    target, right_side = model.spec.formula.split(" ~ ", 1)
    terms = [item for item in right_side.split(" + ") if removed_name is None or item != quote_name(removed_name)]
    return f'`formula="{target} ~ {" + ".join([*terms, term])}"`'


def describe_fit(model: FittedModel, check: ResidualCheck) -> TrustCheck:
    if check.finding and check.term:
        text = (
            f"The residuals show {check.finding} that the model lacks. Fit again with "
            f"{_extend_formula(model, check.term, check.replaced_name)}."
        )
        return TrustCheck.create("Fit", False, text)
    if not check.candidate_count:
        return TrustCheck.create("Fit", True, "There is no further curve or interaction to test.")
    return TrustCheck.create(
        "Fit", True, f"The residuals show no missing curve or interaction ({check.candidate_count} tested)."
    )


def describe_independence(model: FittedModel, check: ResidualCheck) -> TrustCheck:
    topic = "Independence of rows"
    if check.finding == TABLE_ROW:
        text = (
            "The rows' rates vary more than their trials explain (overdispersion), so the intervals are too narrow. "
            "Add a column that numbers the rows, and give it in `groups=`."
        )
        return TrustCheck.create(topic, False, text)
    if check.finding and check.term:
        text = (
            f"The residuals cluster by {check.finding}, so the intervals may be too narrow. "
            f"Fit again with {_extend_formula(model, check.term, check.replaced_name)}."
        )
        return TrustCheck.create(topic, False, text)
    names = dict.fromkeys(name for term in model.spec.group_terms for name in term.grouping_names)
    sentences = [f"Group terms account for clustering by {format_list(names)}."] if names else []
    if check.candidate_count:
        other = "other " if names else ""
        sentences.append(f"The residuals cluster by no {other}column ({check.candidate_count} tested).")
    return TrustCheck.create(
        topic, True, " ".join(sentences) or "No column marks clusters, so the rows are taken as independent."
    )


def describe_prior(model: FittedModel) -> TrustCheck:
    notes = model.verdict.notes
    problems = [note for note in notes if note.code == "prior_decides"] or [
        note for note in notes if note.code in _SEPARATION_CODES
    ]
    if problems:
        return TrustCheck.create("Prior", False, problems[0])
    return TrustCheck.create("Prior", True, "The data, not the prior, decide the reported effects.")
