"""The sentences that open a report: which inputs matter, by how much, and how well the model predicts."""

from statistics import NormalDist
from typing import NamedTuple

import pandas as pd

from bayes_neuron.analysis import trust
from bayes_neuron.common.formatting import format_percentage, format_points, format_probability
from bayes_neuron.common.messages import Message
from bayes_neuron.common.probability import NORMAL_QUANTILE_975
from bayes_neuron.design.expressions import ROW_NAME
from bayes_neuron.design.outcome import Outcome

INPUT_COUNT = 2
MIN_CLEAR_BEST_SHARE = 0.95
_QUALIFIERS = {
    trust.FIT_TOPIC: "The model fails its check of fit, so what follows may be biased.",
    trust.INDEPENDENCE_TOPIC: (
        "The model fails its check that the rows are independent, so what follows may be biased or too certain."
    ),
}


class Contrast(NamedTuple):
    """The change of the probability as an input goes from `start` to `end`, with its 95% interval."""

    name: str
    start: str
    end: str
    estimate: float
    lower: float
    upper: float
    is_turning: bool = False  # whether `start` and `end` are the low and high points of a curve
    has_levels: bool = False  # whether the input is a number whose values have effects of their own

    @property
    def is_clear(self) -> bool:
        return self.lower * self.upper > 0

    def is_clear_among(self, contrast_count: int) -> bool:
        """Return whether the effect stays clear after Bonferroni's correction."""
        factor = NormalDist().inv_cdf(1 - 0.025 / contrast_count) / NORMAL_QUANTILE_975
        margin = min(abs(self.estimate - self.lower), abs(self.upper - self.estimate))
        return self.is_clear and abs(self.estimate) > factor * margin

    def format_clause(self, unit: str) -> str:
        estimate, lower, upper = map(format_points, (self.estimate, self.lower, self.upper))
        change = f"from {self.start} to {self.end}"
        if self.is_turning and self.has_levels:
            change += ", its values of lowest and of highest risk,"
        elif self.is_turning:
            change = f"along a curve, from its lowest near {self.start} to its highest near {self.end},"
        return f"{self.name} {change} by {estimate}{unit} ({lower} to {upper})"


class Skill(NamedTuple):
    is_clear: bool
    auc: float
    group_name: str | None  # the column whose groups were left out


def select_leading_contrasts(contrasts: list[list[Contrast]]) -> list[Contrast]:
    """Return the largest contrast of each of the first inputs: the clear ones, if there are any."""
    largest = [max(items, key=lambda item: (item.is_clear, abs(item.estimate))) for items in contrasts]
    return ([item for item in largest if item.is_clear] or largest)[:INPUT_COUNT]


def describe_leading_inputs(outcome: Outcome, leading: list[Contrast]) -> str:
    if not leading[0].is_clear:
        return f"No input has a clear average effect on {outcome}."
    names = " and ".join(item.name for item in leading)
    return f"For {outcome}, {names} {'matter' if len(leading) > 1 else 'matters'} most."


def describe_effects(outcome: Outcome, leading: list[Contrast], contrast_count: int, skill: Skill) -> str:
    opening = describe_leading_inputs(outcome, leading)
    if leading[0].is_clear and not (skill.is_clear or any(item.is_clear_among(contrast_count) for item in leading)):
        opening = f"These inputs tell little about {outcome}, and the largest effects may be noise."
    clauses = [item.format_clause("" if index else " percentage points") for index, item in enumerate(leading)]
    subject = "cases that it has not seen"
    if skill.group_name not in (None, ROW_NAME):
        subject = f"new groups of {skill.group_name}"
    closing = f"On {subject}, the model does not predict clearly better than the base rate."
    if skill.is_clear:
        closing = f"On {subject}, the model ranks an event above another case {skill.auc:.0%} of the time (AUC)."
    return f"{opening} The probability changes with {', and with '.join(clauses)}. {closing}"


def describe_best_arm(outcome: Outcome, arms: pd.DataFrame) -> str:
    best, second = arms.index[:2]
    rate, lower, upper = map(format_percentage, arms.iloc[0][["estimate", "lower", "upper"]])
    share = arms["p_best"].iloc[0]
    name = arms.index.name
    opening = f"{name} = {best} has" if share >= MIN_CLEAR_BEST_SHARE else f"No {name} clearly has"
    return (
        f"{opening} the highest rate of {outcome}. The rate is {rate} ({lower} to {upper}) with {best}, "
        f"and {format_percentage(arms['estimate'].iloc[1])} with {second}. The probability that {best} is truly "
        f"the highest is {format_probability(share)}."
    )


def qualify_finding(finding: str, failed_checks: list[Message]) -> str:
    return " ".join([*(_QUALIFIERS[check.code] for check in failed_checks), finding])
