"""One line each on the sampler, the data, predictive skill, fit, independence of rows, and the prior."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from bayes_neuron.analysis.evaluation import compute_mean_and_standard_error
from bayes_neuron.analysis.held_out import HeldOutPredictions
from bayes_neuron.analysis.model_checks import Remedy, ResidualCheck
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.formatting import format_count, format_list, format_number
from bayes_neuron.common.messages import select_warnings
from bayes_neuron.design.expressions import ROW_NAME
from bayes_neuron.design.term_specs import format_formula
from bayes_neuron.model.fitted import FittedModel
from bayes_neuron.model.training_data import TrainingData

# The held-out log loss must beat the base rate's by this many standard errors of their paired difference.
MIN_SKILL_SCORE = 1.645
SKILL_TOPIC = "Predictive skill"
FIT_TOPIC = "Fit"
INDEPENDENCE_TOPIC = "Independence of rows"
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


def describe_skill(model: FittedModel, held_out: HeldOutPredictions, auc: float, clusters: Array) -> TrustCheck:
    """`clusters` is each held-out row's group if whole groups were left out, and otherwise empty."""
    observations = held_out.observations
    rate = model.metadata.base_rate
    base_losses = -np.log(np.where(observations.labels == 1, rate, 1 - rate))
    gains = base_losses - held_out.losses
    gain, error = compute_mean_and_standard_error(gains, observations.frequencies)
    if len(clusters):
        totals = np.bincount(clusters, observations.frequencies * (gains - gain))
        error = max(error, float(np.linalg.norm(totals) / observations.frequencies.sum()))
    base_loss = float(np.average(base_losses, weights=observations.counts))
    has_skill = gain > MIN_SKILL_SCORE * error
    comparison = "predicts better than" if has_skill else "does not predict clearly better than"
    digits = int(np.clip(1 - np.floor(np.log10(abs(gain) + 1e-12)), 3, 6)) if has_skill else 3
    text = (
        f"The model {comparison} the base rate: log loss {base_loss - gain:.{digits}f} against {base_loss:.{digits}f}, "
        f"AUC {auc:.2f} ({held_out.method})."
    )
    return TrustCheck.create(SKILL_TOPIC, has_skill, text)


def _suggest_formula(training: TrainingData, remedy: Remedy) -> str:
    assert remedy.added is not None
    specs = [spec for spec in training.specs if spec != remedy.removed] + [remedy.added]
    return f'Fit again with `formula="{format_formula(training.training_set.outcome.target, specs)}"`.'


def describe_fit(training: TrainingData, check: ResidualCheck) -> TrustCheck:
    if check.remedy and check.remedy.added is None:
        text = (
            f"The effect of {check.remedy.subject} by more than imputation explains. If the gaps depend on the "
            "outcome, the effects are biased: compare a fit without the incomplete input."
        )
        return TrustCheck.create(FIT_TOPIC, False, text)
    if check.remedy:
        text = f"The residuals show {check.remedy.subject} that the model lacks."
        return TrustCheck.create(FIT_TOPIC, False, f"{text} {_suggest_formula(training, check.remedy)}")
    if not check.candidate_count:
        return TrustCheck.create(FIT_TOPIC, True, "There is no further curve or interaction to test.")
    return TrustCheck.create(
        FIT_TOPIC, True, f"The residuals show no missing curve or interaction ({check.candidate_count} tested)."
    )


def describe_independence(
    model: FittedModel, training: TrainingData, clustering: ResidualCheck, confounding: ResidualCheck
) -> TrustCheck:
    if remedy := clustering.remedy:
        text = f"The residuals cluster by {remedy.subject}, so the intervals may be too narrow."
        if remedy.subject == ROW_NAME:
            text = (
                "The rows' rates vary more than their trials explain (overdispersion), so the intervals are too narrow."
            )
        return TrustCheck.create(INDEPENDENCE_TOPIC, False, f"{text} {_suggest_formula(training, remedy)}")
    if remedy := confounding.remedy:
        text = f"The effect of {remedy.subject}: it differs within and between the levels."
        return TrustCheck.create(INDEPENDENCE_TOPIC, False, f"{text} {_suggest_formula(training, remedy)}")
    names = dict.fromkeys(name for term in model.spec.group_terms for name in term.grouping_names)
    sentences = [f"Group terms account for clustering by {format_list(names)}."] if names else []
    if clustering.candidate_count:
        other = "other " if names else ""
        sentences.append(f"The residuals cluster by no {other}column ({clustering.candidate_count} tested).")
    text = " ".join(sentences) or "No column marks clusters, so the rows are taken as independent."
    return TrustCheck.create(INDEPENDENCE_TOPIC, True, text)


def describe_prior(model: FittedModel) -> TrustCheck:
    """The one verdict on the prior, which the fit computes and a saved model keeps."""
    notes = model.verdict.notes
    problems = [note for note in notes if note.code == "prior_decides"] or [
        note for note in notes if note.code in _SEPARATION_CODES
    ]
    if problems:
        return TrustCheck.create("Prior", False, problems[0])
    if model.spec.learns_alpha:
        return TrustCheck.create("Prior", True, "α is learned from the data.")
    return TrustCheck.create("Prior", True, "The data, not the prior, decide the reported effects.")
