"""Everything that a report or the terminal shows of a fit. Each part is computed on first use."""

from functools import cached_property

import numpy as np
import pandas as pd

from bayes_neuron.analysis import effects, slices, summary, trust
from bayes_neuron.analysis.calculator import Calculator, build_calculator
from bayes_neuron.analysis.contributions import compute_contributions, compute_importances
from bayes_neuron.analysis.evaluation import DecisionRule, Evaluation, assign_risk_groups, score_predictions
from bayes_neuron.analysis.held_out import HeldOutPredictions, predict_by_folds, predict_held_out
from bayes_neuron.analysis.linear_predictor import compute_linear_predictor, compute_training_log_odds
from bayes_neuron.analysis.model_checks import check_fit, check_independence, is_checkable
from bayes_neuron.analysis.publication import build_publication_table
from bayes_neuron.analysis.ranking import Placements, rank_held_out
from bayes_neuron.analysis.sensitivity import Sensitivity, compute_sensitivity
from bayes_neuron.analysis.subsampling import sample_by_label
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.formatting import format_percentage, format_points, format_probability
from bayes_neuron.common.probability import compute_sigmoid
from bayes_neuron.design.variables import CategoricalVariable, Variable, is_discrete
from bayes_neuron.model.fitted import Draws, FittedModel
from bayes_neuron.model.training_data import TrainingData

MAX_COMPARED_WEIGHTS = 15
MAX_PUBLISHED_WEIGHTS = 60
MAX_EFFECT_ROWS = 1000
MAX_CHECK_ROWS = 2000
MAX_DRAW_COUNT = 500
MAX_LEVELS_PER_EFFECT = 6
FINDING_INPUT_COUNT = 2
MAX_ARM_COUNT = 20
MIN_CLEAR_BEST_SHARE = 0.95


class ReportData:
    def __init__(self, model: FittedModel, training: TrainingData | None) -> None:
        self.model = model
        self.spec = model.spec
        self.training = training
        self._held_out: dict[str | None, tuple[HeldOutPredictions, Placements]] = {}

    @cached_property
    def draws(self) -> Draws:
        return self.model.draws.thin(MAX_DRAW_COUNT)

    @cached_property
    def importances(self) -> Array:
        return compute_importances(self.model)

    @cached_property
    def variable_order(self) -> Array:
        return np.argsort(-self.importances, kind="stable")

    @cached_property
    def ranked_inputs(self) -> list[Variable]:
        """The variables other than pure group identifiers, the most important first."""
        variables = (self.spec.variables[index] for index in self.variable_order)
        return [variable for variable in variables if not getattr(variable, "accepts_new_levels", False)]

    def select_steps(self, max_count: int = MAX_COMPARED_WEIGHTS) -> list[summary.WeightStep]:
        return summary.select_weight_steps(self.model, self.variable_order, max_count)

    @cached_property
    def steps(self) -> list[summary.WeightStep]:
        return self.select_steps()

    @cached_property
    def weights(self) -> pd.DataFrame:
        return summary.summarize_model(self.model)

    @cached_property
    def levels(self) -> pd.DataFrame:
        return summary.summarize_levels(self.model)

    @cached_property
    def log_odds_ratios(self) -> pd.DataFrame:
        log_odds = summary.compute_step_log_odds(self.model.draws.weights, self.steps)
        return summary.summarize_intervals(log_odds, [step.label for step in self.steps])

    @cached_property
    def _effect_rows(self) -> tuple[Array, Array, Array]:
        assert self.training is not None
        observations = self.training.observations
        rows, weights = effects.subsample_rows(
            self.model, observations.values, observations.frequencies, MAX_EFFECT_ROWS
        )
        return rows, weights, compute_linear_predictor(self.spec, self.draws, rows)

    @cached_property
    def _effects_by_name(self) -> dict[str, pd.DataFrame]:
        return {}

    def get_effect(self, variable: Variable) -> pd.DataFrame:
        """Return the variable's contrasts as differences of probability, averaged over the training rows."""
        assert self.training is not None
        if variable.name not in self._effects_by_name:
            observations = self.training.observations
            column = observations.values[:, self.spec.variable_indices[variable.name]]
            values = effects.select_default_values(variable, column, observations.frequencies)
            if isinstance(variable, CategoricalVariable):
                others = 1 + np.argsort(np.negative(variable.shares[1:]), kind="stable")[: MAX_LEVELS_PER_EFFECT - 1]
                values = values[[0, *np.sort(others)]]
            rows, weights, log_odds = self._effect_rows
            probabilities = effects.compute_average_probabilities(
                self.spec, self.draws, rows, weights, variable.name, values, log_odds
            )
            table = effects.summarize_contrasts(variable, values, probabilities, "difference", 0.95)
            labels = [variable.format_value(value) for value in values]
            self._effects_by_name[variable.name] = table.assign(start=labels[0], end=labels[1:])
        return self._effects_by_name[variable.name]

    @cached_property
    def average_effects(self) -> pd.DataFrame:
        """Effects of the most important inputs, in percentage points."""
        tables: list[pd.DataFrame] = []
        for variable in self.ranked_inputs:
            if sum(map(len, tables)) >= MAX_COMPARED_WEIGHTS:
                break
            tables.append(100 * self.get_effect(variable)[["estimate", "lower", "upper"]])
        return pd.concat(tables).rename_axis(None)

    @cached_property
    def arms(self) -> pd.DataFrame | None:
        """For an A/B/n test, whose only input is discrete: each level's rate and probability of being the highest."""
        if self.training is None or len(self.ranked_inputs) != 1 or not is_discrete(variable := self.ranked_inputs[0]):
            return None
        rows, weights, _ = self._effect_rows
        values = effects.select_default_values(variable, rows[:, self.spec.variable_indices[variable.name]], weights)
        if len(values) > MAX_ARM_COUNT:
            return None
        rates = effects.compute_average_probabilities(self.spec, self.model.draws, rows, weights, variable.name, values)
        table = summary.summarize_intervals(rates.T, list(map(variable.format_value, values)))
        table = table.rename_axis(variable.name).assign(p_best=effects.compute_best_shares(rates))
        return table.sort_values(["p_best", "estimate"], ascending=False)

    def get_held_out(self, group_name: str | None = None) -> tuple[HeldOutPredictions, Placements]:
        assert self.training is not None
        if group_name not in self._held_out:
            held_out = predict_held_out(self.model, self.training, group_name)
            self._held_out[group_name] = held_out, rank_held_out(self.model, self.training, held_out)
        return self._held_out[group_name]

    def evaluate_held_out(self, rule: DecisionRule, group_name: str | None = None) -> Evaluation:
        assert self.training is not None
        held_out, placements = self.get_held_out(group_name)
        paths = (self.training.training_set.path,)
        return score_predictions(
            self.model,
            held_out.observations,
            held_out.probabilities,
            placements,
            held_out.method,
            rule,
            held_out.messages,
            paths,
        )

    @cached_property
    def linear_log_loss(self) -> float:
        """The held-out log loss, on the same folds, of the model from which a flexible fit started."""
        assert self.training is not None and self.training.base_spec is not None
        held_out = predict_by_folds(self.model, self.training, None, selects_terms=False)
        return float(np.average(held_out.losses, weights=held_out.observations.counts))

    @cached_property
    def term_importances(self) -> pd.Series:
        """The sd over the training rows of each term's contribution, with a curve and its slope taken together."""
        rows, weights, _ = self._effect_rows
        totals: dict[str, Array] = {}
        for name, values in list(compute_contributions(self.model, rows).items())[1:]:
            key = f"s({name})" if any(term.name == f"s({name})" for term in self.spec.terms) else name
            totals[key] = totals.get(key, 0) + values
        sds = {name: float(np.cov(values, aweights=weights, ddof=0)) ** 0.5 for name, values in totals.items()}
        return pd.Series(sds).sort_values(ascending=False)

    @cached_property
    def trust_checks(self) -> list[trust.TrustCheck]:
        model = self.model
        training = self.training
        topics = ("Predictive skill", "Fit", "Independence of rows")
        checks = [
            trust.TrustCheck(topic, trust.Status.UNCHECKED, "A saved model keeps no rows to check.") for topic in topics
        ]
        if training is not None:
            held_out, placements = self.get_held_out()
            checks[0] = trust.describe_skill(
                model, held_out.observations, held_out.probabilities, placements.auc, held_out.method
            )
            if self.arms is not None and checks[0].status is trust.Status.FAILED:
                text = "The model compares rates. It predicts single cases about as well as the base rate does."
                checks[0] = checks[0]._replace(status=trust.Status.UNCHECKED, text=text)
            if is_checkable(model, training):
                checks[1] = trust.describe_fit(model, check_fit(model, training, self.variable_order))
                checks[2] = trust.describe_independence(model, check_independence(model, training))
            else:
                checks[1:] = [
                    check._replace(text="There are too many weights to test the residuals.") for check in checks[1:]
                ]
        return [trust.describe_sampler(model), trust.describe_data(model), *checks, trust.describe_prior(model)]

    @cached_property
    def finding(self) -> str:
        """Two or three sentences: the most important inputs, their effects, and how well the model predicts."""
        outcome = self.spec.outcome
        inputs = self.ranked_inputs[:FINDING_INPUT_COUNT]
        if not inputs:
            return (
                f"The model has no ordinary input. {outcome} holds for {100 * self.model.metadata.base_rate:.3g}% of "
                "cases."
            )
        names = " and ".join(variable.name for variable in inputs)
        if self.training is None:
            return f"For {outcome}, {names} {'matter' if len(inputs) > 1 else 'matters'} most."
        if self.arms is not None:
            return self._describe_best_arm(self.arms)
        clauses: list[str] = []
        is_clear = False
        for variable in inputs:
            table = self.get_effect(variable)
            effect = table.iloc[int(table["estimate"].abs().to_numpy().argmax())]
            is_clear |= effect["lower"] * effect["upper"] > 0
            estimate, lower, upper = (format_points(effect[part]) for part in ("estimate", "lower", "upper"))
            unit = "" if clauses else " percentage points"
            clauses.append(
                f"{variable.name} from {effect['start']} to {effect['end']} by {estimate}{unit} ({lower} to {upper})"
            )
        has_skill = self.trust_checks[2].status is trust.Status.PASSED
        opening = f"For {outcome}, {names} {'matter' if len(inputs) > 1 else 'matters'} most."
        placements = self.get_held_out()[1]
        ranks_cases = placements.auc > 0.5 + 2 * placements.auc_standard_error
        if not (has_skill or ranks_cases) and (not is_clear or len(self.ranked_inputs) > FINDING_INPUT_COUNT):
            opening = f"These inputs tell little about {outcome}, and the largest effects may be noise."
        closing = "On cases that it has not seen, the model does not predict clearly better than the base rate."
        if has_skill:
            closing = (
                f"On cases that it has not seen, the model ranks an event above another case {placements.auc:.0%} of "
                "the time (AUC)."
            )
        return f"{opening} The probability changes with {', and with '.join(clauses)}. {closing}"

    def _describe_best_arm(self, arms: pd.DataFrame) -> str:
        best, second = arms.index[:2]
        rate, lower, upper = map(format_percentage, arms.iloc[0][["estimate", "lower", "upper"]])
        share = arms["p_best"].iloc[0]
        opening = (
            f"{arms.index.name} = {best} has" if share >= MIN_CLEAR_BEST_SHARE else f"No {arms.index.name} clearly has"
        )
        return (
            f"{opening} the highest rate of {self.spec.outcome}. The rate is {rate} ({lower} to {upper}) with {best}, "
            f"and {format_percentage(arms['estimate'].iloc[1])} with {second}. The probability that {best} is truly "
            f"the highest is {format_probability(share)}."
        )

    def compute_slice(
        self, variables: list[Variable], has_points: bool = False, margin: float = slices.MAP_MARGIN
    ) -> slices.Slice:
        observations = self.training.observations if self.training and has_points else None
        return slices.compute_slice(
            self.spec, self.draws, *slices.select_axes(self.spec, variables, margin), observations
        )

    @cached_property
    def boundary(self) -> slices.Slice:
        return self.compute_slice(self.ranked_inputs[:2], has_points=True)

    @cached_property
    def interacting_pairs(self) -> list[list[Variable]]:
        """The pairs of inputs that share a term, the most important first."""
        pairs = {}
        for term in self.spec.dense_terms:
            if len(term.variable_names) == 2:
                importance = self.term_importances[term.name] if self.training and term.has_learned_sd else np.inf
                pairs[frozenset(term.variable_names)] = importance
        ordered = sorted(pairs, key=lambda pair: -pairs[pair])
        return [[self.spec.get_variable(name) for name in sorted(pair)] for pair in ordered]

    @cached_property
    def calculator(self) -> Calculator:
        return build_calculator(self.model, self.variable_order)

    @cached_property
    def predictive_check(self) -> pd.DataFrame:
        """In groups of training cases, the observed share of events beside the shares that the model simulates."""
        assert self.training is not None
        observations = self.training.observations
        rng = np.random.default_rng(self.model.metadata.arguments["seed"])
        scores = effects.compute_ranking_scores(self.model, observations.values)
        rows, weights = sample_by_label(observations.labels, observations.frequencies, scores, MAX_CHECK_ROWS)
        probabilities = compute_sigmoid(
            compute_training_log_odds(self.training.build_model_data(self.spec, rows), self.draws)
        )
        groups = assign_risk_groups(probabilities.mean(axis=1), weights)
        members = weights * (groups == np.arange(groups.max() + 1)[:, None])
        sizes = members.sum(axis=1).round()
        # A group's events are simulated as one binomial, which is slightly wider than the sum over its rows.
        simulated = rng.binomial(
            sizes[:, None].astype(int), (members @ probabilities / members.sum(axis=1)[:, None]).clip(0, 1)
        )
        table = summary.summarize_intervals(simulated.T / sizes, list(map(str, range(1, len(sizes) + 1))))
        return table.assign(observed=members @ observations.labels[rows] / sizes, cases=sizes.astype(int))

    @cached_property
    def sensitivity(self) -> Sensitivity | None:
        if self.training is None or self.spec.learns_alpha or not self.steps:
            return None
        return compute_sensitivity(self.model, self.training, self.steps)

    @cached_property
    def publication_table(self) -> pd.DataFrame:
        assert self.training is not None
        return build_publication_table(self.model, self.training.observations, self.select_steps(MAX_PUBLISHED_WEIGHTS))
