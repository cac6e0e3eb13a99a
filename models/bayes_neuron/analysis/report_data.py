"""Everything that a report or the terminal shows of a fit. Each part is computed on first use."""

from functools import cached_property

import numpy as np
import pandas as pd

from bayes_neuron.analysis import effects, finding, slices, summary, trust
from bayes_neuron.analysis.averaging import Population, compute_ranking_scores, subsample_rows
from bayes_neuron.analysis.calculator import Calculator, build_calculator
from bayes_neuron.analysis.contributions import compute_contributions, compute_importances, compute_marginal_quantiles
from bayes_neuron.analysis.evaluation import DecisionRule, Evaluation, assign_risk_groups, score_predictions
from bayes_neuron.analysis.held_out import HeldOutPredictions, assign_clusters, predict_by_folds, predict_held_out
from bayes_neuron.analysis.linear_predictor import compute_training_log_odds
from bayes_neuron.analysis.model_checks import check_fit, check_independence, check_level_confounding
from bayes_neuron.analysis.publication import build_publication_table
from bayes_neuron.analysis.ranking import Placements, rank_held_out
from bayes_neuron.analysis.residuals import is_checkable
from bayes_neuron.analysis.sensitivity import Sensitivity, compute_sensitivity
from bayes_neuron.analysis.subsampling import sample_by_label
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.messages import Message, create_warning
from bayes_neuron.common.probability import compute_sigmoid
from bayes_neuron.design.expressions import ROW_NAME
from bayes_neuron.design.variables import CategoricalVariable, Variable, is_constant, is_discrete, is_grouping_only
from bayes_neuron.inference.workers import limit_blas_threads
from bayes_neuron.model.fitted import Draws, FittedModel
from bayes_neuron.model.training_data import TrainingData

MAX_COMPARED_WEIGHTS = 15
MAX_PUBLISHED_WEIGHTS = 60
MAX_EFFECT_ROWS = 1000
MAX_CHECK_ROWS = 2000
MAX_DRAW_COUNT = 500
MAX_LEVELS_PER_EFFECT = 6
QUANTILE_COUNT = 200
MAX_ARM_COUNT = 20
NO_ROWS_TEXT = "A saved model keeps no rows to check."


class ReportData:
    def __init__(self, model: FittedModel, training: TrainingData | None) -> None:
        self.model = model
        self.spec = model.spec
        self.training = training
        self._held_out: dict[str | None, tuple[HeldOutPredictions, Placements]] = {}
        self._populations: dict[tuple[int, ...], Population] = {}
        self._effects_by_name: dict[str, pd.DataFrame] = {}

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
        return [variable for variable in variables if not is_grouping_only(variable) and not is_constant(variable)]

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

    def _get_population(self, variable: Variable) -> Population:
        """Return the rows over which a variable's effect is averaged. A saved model has only a typical one."""
        indices = effects.select_new_terms(self.spec, variable.name, None, None)
        if tuple(indices) not in self._populations:
            rows, weights = self.spec.typical_values[None], np.ones(1)
            if self.training is not None:
                rows, weights = self.training.observations.values, self.training.observations.frequencies
            draws = self.model.draws if self._has_arms else self.draws
            self._populations[tuple(indices)] = Population(self.spec, draws, rows, weights, MAX_EFFECT_ROWS, indices)
        return self._populations[tuple(indices)]

    def _get_values(self, variable: Variable) -> tuple[Array, Array]:
        """Return a variable's weighted training values, or for a saved model its stored quantiles."""
        if self.training is None:
            probabilities = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
            return compute_marginal_quantiles(self.spec, variable, probabilities), np.ones(QUANTILE_COUNT)
        observations = self.training.observations
        return observations.values[:, self.spec.variable_indices[variable.name]], observations.frequencies

    def _compute_effect(self, variable: Variable) -> pd.DataFrame:
        population = self._get_population(variable)
        values = effects.find_turning_points(self.spec, population, variable, *self._get_values(variable))
        is_turning = values is not None
        if values is None:
            values = effects.select_default_values(variable, *self._get_values(variable))
        if isinstance(variable, CategoricalVariable):
            others = 1 + np.argsort(np.negative(variable.shares[1:]), kind="stable")[: MAX_LEVELS_PER_EFFECT - 1]
            values = values[[0, *np.sort(others)]]
        probabilities = population.compute_average_probabilities(variable.name, values)
        table = effects.summarize_contrasts(variable, values, probabilities, "difference", 0.95)
        labels = [variable.format_value(value) for value in values]
        table = table.assign(name=variable.name, start=labels[0], end=labels[1:], is_turning=is_turning)
        return table.assign(has_levels=variable.name in self.spec.numeric_grouping_names)

    def get_effect(self, variable: Variable) -> pd.DataFrame:
        """Return the variable's contrasts as differences of probability, averaged over the training rows."""
        if variable.name not in self._effects_by_name:
            self._effects_by_name[variable.name] = self._compute_effect(variable)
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

    @property
    def _has_arms(self) -> bool:
        if self.training is None or len(self.ranked_inputs) != 1 or not is_discrete(variable := self.ranked_inputs[0]):
            return False
        return not isinstance(variable, CategoricalVariable) or len(variable.levels) <= MAX_ARM_COUNT

    @cached_property
    def arms(self) -> pd.DataFrame | None:
        """For an A/B/n test, whose only input is discrete: each level's rate and probability of being the highest."""
        if not self._has_arms:
            return None
        variable = self.ranked_inputs[0]
        values = effects.select_default_values(variable, *self._get_values(variable))
        rates = self._get_population(variable).compute_average_probabilities(variable.name, values)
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
        assert self.training is not None
        observations = self.training.observations
        rows, weights = subsample_rows(
            self.spec, self.draws, observations.values, observations.frequencies, MAX_EFFECT_ROWS
        )
        totals: dict[str, Array] = {}
        for name, values in list(compute_contributions(self.model, rows).items())[1:]:
            key = f"s({name})" if any(term.name == f"s({name})" for term in self.spec.terms) else name
            totals[key] = totals.get(key, 0) + values
        sds = {name: float(np.cov(values, aweights=weights, ddof=0)) ** 0.5 for name, values in totals.items()}
        return pd.Series(sds).sort_values(ascending=False)

    @property
    def main_group_name(self) -> str | None:
        """The grouping column of the term with the largest sd, from which a model could memorise the most."""
        sds = self.model.draws.group_sds.mean(axis=0)
        names = [self.spec.group_terms[index].grouping_names[0] for index in np.argsort(-sds, kind="stable")]
        return next((name for name in names if name != ROW_NAME), names[0] if names else None)

    @cached_property
    def skill_check(self) -> trust.TrustCheck:
        """With group terms the scores are for new groups, since a model can memorise the known ones."""
        if self.training is None:
            return trust.TrustCheck(trust.SKILL_TOPIC, trust.Status.UNCHECKED, NO_ROWS_TEXT)
        name = self.main_group_name
        held_out, placements = self.get_held_out(name)
        clusters = np.zeros(0, int)
        if name is not None:
            clusters = assign_clusters(held_out.observations.values[:, self.spec.variable_indices[name]])
        check = trust.describe_skill(self.model, held_out, placements.auc, clusters)
        if self._has_arms and check.status is trust.Status.FAILED:
            text = "The model compares rates. It predicts single cases about as well as the base rate does."
            return check._replace(status=trust.Status.UNCHECKED, text=text)
        return check

    @cached_property
    def residual_checks(self) -> list[trust.TrustCheck]:
        """The checks of fit and of independence. A saved model keeps those that failed."""
        model = self.model
        training = self.training
        topics = (trust.FIT_TOPIC, trust.INDEPENDENCE_TOPIC)
        if training is None:
            failed = {item.code: trust.TrustCheck.create(item.code, False, item.text) for item in model.failed_checks}
            return [
                failed.get(topic, trust.TrustCheck(topic, trust.Status.UNCHECKED, NO_ROWS_TEXT)) for topic in topics
            ]
        if not is_checkable(self.spec, training.observations):
            text = "There are too many weights to test the residuals."
            return [trust.TrustCheck(topic, trust.Status.UNCHECKED, text) for topic in topics]
        with limit_blas_threads():
            fit = check_fit(model, training, self.variable_order)
            clustering = check_independence(model, training)
            confounding = check_level_confounding(model, training)
        return [
            trust.describe_fit(training, fit),
            trust.describe_independence(model, training, clustering, confounding),
        ]

    @property
    def failed_checks(self) -> list[Message]:
        """The failed residual checks, each with its topic as its code."""
        checks = (check for check in self.residual_checks if check.status is trust.Status.FAILED)
        return [create_warning(check.topic, check.text) for check in checks]

    @property
    def prior_check(self) -> trust.TrustCheck:
        return trust.describe_prior(self.model)

    @cached_property
    def trust_checks(self) -> list[trust.TrustCheck]:
        checks = [trust.describe_sampler(self.model), trust.describe_data(self.model), self.skill_check]
        return [*checks, *self.residual_checks, self.prior_check]

    def _describe_results(self) -> str:
        outcome = self.spec.outcome
        if not self.ranked_inputs:
            rate = f"{100 * self.model.metadata.base_rate:.3g}%"
            return f"The model has no ordinary input. {outcome} holds for {rate} of cases."
        if self.arms is not None:
            return finding.describe_best_arm(outcome, self.arms)
        contrasts: list[list[finding.Contrast]] = []
        for variable in self.ranked_inputs[:MAX_COMPARED_WEIGHTS]:
            table = self.get_effect(variable)[list(finding.Contrast._fields)]
            contrasts.append([finding.Contrast(*row) for row in table.itertuples(index=False)])
            if sum(any(item.is_clear for item in items) for items in contrasts) == finding.INPUT_COUNT:
                break
        leading = finding.select_leading_contrasts(contrasts)
        if self.training is None:
            return finding.describe_leading_inputs(outcome, leading)
        has_skill = self.skill_check.status is trust.Status.PASSED
        skill = finding.Skill(has_skill, self.get_held_out(self.main_group_name)[1].auc, self.main_group_name)
        return finding.describe_effects(outcome, leading, max(len(self.spec.weight_names) - 1, 1), skill)

    @cached_property
    def finding(self) -> str:
        """A few sentences: any failed check, the most important inputs, their effects, and the model's skill."""
        return finding.qualify_finding(self._describe_results(), self.failed_checks)

    def compute_slice(
        self, variables: list[Variable], has_points: bool = False, margin: float = slices.MAP_MARGIN
    ) -> slices.Slice:
        observations = self.training.observations if self.training and has_points else None
        return slices.compute_slice(
            self.spec, self.draws, *slices.select_axes(self.spec, variables, margin), observations
        )

    @property
    def boundary_inputs(self) -> list[Variable]:
        """The two leading inputs. A number with levels comes last, since a map shows only its slope."""
        return sorted(self.ranked_inputs, key=lambda item: item.name in self.spec.numeric_grouping_names)[:2]

    @cached_property
    def boundary(self) -> slices.Slice:
        return self.compute_slice(self.boundary_inputs, has_points=True)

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
        scores = compute_ranking_scores(self.spec, self.draws, observations.values)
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
