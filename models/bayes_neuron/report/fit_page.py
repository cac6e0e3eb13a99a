"""The page of a fit: its finding, then the questions that readers ask, in order."""

import base64
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import pandas as pd

from bayes_neuron.analysis.evaluation import DecisionRule, Evaluation
from bayes_neuron.analysis.publication import format_equation
from bayes_neuron.analysis.report_data import MAX_EFFECT_ROWS, ReportData
from bayes_neuron.analysis.summary import INTERACTION_NOTE, summarize_odds_ratios
from bayes_neuron.analysis.trust import Status
from bayes_neuron.api.fit import Fit
from bayes_neuron.common.formatting import (
    convert_arguments_to_flags,
    format_count,
    format_list,
    format_number,
    format_percentage,
    format_probability,
    format_ratio,
)
from bayes_neuron.design.variables import is_discrete, is_grouping_only
from bayes_neuron.inference.convergence import MAX_RHAT, MIN_ESS
from bayes_neuron.report import evaluation_page, fit_files, methods, slice_figures
from bayes_neuron.report.diagnostic_figures import add_diagnostics
from bayes_neuron.report.fit_figures import MIN_CURVE_COUNT, FitFigures
from bayes_neuron.report.page import Page
from bayes_neuron.report.rendering import FigureBuilders
from bayes_neuron.tables.reading import Source
from bayes_neuron.tables.writing import write_csv

MAX_TABLE_WEIGHT_COUNT = 60
MAX_UNFOLDED_PAIRS = 2
_RATIO_FORMATS = dict.fromkeys(["odds ratio", "from", "to"], format_ratio) | {"P(ratio > 1)": format_probability}
_ARM_FORMATS = dict.fromkeys(["rate", "from", "to"], format_percentage) | {"P(highest)": format_probability}

type Test = Evaluation | Source | None


def _create_figures(fit: Fit, test: Test) -> tuple[FitFigures, Callable[[], Evaluation] | None]:
    if isinstance(test, Evaluation):
        return FitFigures(fit, lambda: test, len(test.roc) > 0), lambda: test
    if test is not None:
        return _create_figures(fit, fit.evaluate(test))
    get_held_out = cache(fit.evaluate) if fit.training else None
    return FitFigures(fit, get_held_out), get_held_out


def list_figures(fit: Fit, test: Test = None) -> FigureBuilders:
    return _create_figures(fit, test)[0].builders


def compose_page(page: Page, fit: Fit, test: Test = None, with_model: bool = False) -> None:
    figures, get_evaluation = _create_figures(fit, test)
    evaluation = get_evaluation() if get_evaluation else None
    data = fit.report_data
    page.title = f"What predicts {fit.model.spec.outcome}?"
    page.input_paths += [fit.path, *(evaluation.paths if evaluation else ())]
    if fit.model.metadata.source:
        page.convert_text = convert_arguments_to_flags
    if with_model:
        page.attachments |= fit_files.list_model_files(fit)
    page.add_results(**fit_files.summarize_fit(fit), **fit_files.summarize_checks(fit))
    page.add_block("finding", text=data.finding)
    _add_trust(page, data)
    page.add_heading("What matters?")
    _add_effects(page, figures)
    _add_groups(page, figures)
    _add_shapes(page, figures)
    if data.ranked_inputs:
        _add_boundary(page, figures)
        _add_calculator(page, data)
    _add_performance(page, fit, figures, evaluation)
    _add_prior(page, figures)
    _add_sampler(page, figures)
    _add_publication(page, data)
    methods.add_command(page, "fit", fit.model, fit.model.metadata.arguments)


def _add_trust(page: Page, data: ReportData) -> None:
    page.add_heading("Can I trust it?")
    checks = [check._replace(text=page.convert_text(check.text)) for check in data.trust_checks]
    page.add_block("checks", checks=checks, lines=[f"{check.topic}: {check.text}" for check in checks])
    page.add_list(
        note for note in data.model.verdict.notes if not any(note in check.text for check in data.trust_checks)
    )


def _describe_intervals(subject: str, table: pd.DataFrame, is_log_odds: bool = False) -> str:
    estimates = table["estimate"][:4]
    with np.errstate(over="ignore"):
        values = np.exp(estimates) if is_log_odds else estimates
    return f"{subject}, with 95% intervals: " + "; ".join(
        f"{name}, {format_number(value)}" for name, value in values.items()
    )


def _add_effects(page: Page, figures: FitFigures) -> None:
    data = figures.data
    outcome = data.spec.outcome
    builders = figures.builders
    if not data.ranked_inputs:
        page.add_paragraph("The model has no ordinary input.")
        return
    if data.arms is not None:
        page.add_table(
            data.arms.set_axis(list(_ARM_FORMATS), axis=1),
            f"The rate of {outcome} at each level with its 95% interval, and the probability that it is the highest.",
            _ARM_FORMATS,
        )
    page.add_paragraph(
        "Inputs are ranked by how far they move the log odds as they vary over their training range.",
        "Each row changes one input and holds the others. These are associations, and need not be causes.",
    )
    if "effects" in builders:
        assert data.training is not None
        caption = (
            f"How far each change moves the probability of {outcome}, averaged over the training cases, with 95% "
            "intervals. A number goes from its lower to its upper quartile or, if they miss its curve, from its "
            "lowest to its highest point."
        )
        if len(data.training.observations.labels) > MAX_EFFECT_ROWS:
            caption += f" Up to {MAX_EFFECT_ROWS:,} weighted rows stand for all."
        page.add_figure(
            "effects",
            builders["effects"],
            caption,
            _describe_intervals("Changes in percentage points", data.average_effects),
        )
        page.add_results(effects=data.average_effects)
    else:
        page.add_paragraph("A saved model keeps no training rows, so this page has no average effects.")
    if not data.steps:
        return
    weight_count = len(data.spec.weight_names) - 1
    caption = f"Odds ratios for {outcome}, with 95% intervals. Above 1, the change makes it more likely."
    if any(len(term.factors) > 1 for term in data.spec.linear_terms):
        caption += f" {INTERACTION_NOTE}"
    if len(data.steps) < weight_count:
        caption += f" Only the {len(data.steps)} most influential of {weight_count:,} weights are shown."
    table = summarize_odds_ratios(data.model, data.steps).set_axis(list(_RATIO_FORMATS), axis=1)
    page.add_table(table, caption, _RATIO_FORMATS)
    with page.fold("The odds ratios as a figure, and every weight per unit"):
        description = _describe_intervals("Odds ratios", data.log_odds_ratios, is_log_odds=True)
        page.add_figure(
            "odds_ratios", builders["odds_ratios"], "An interval that crosses 1 leaves the direction open.", description
        )
        names = {"mean": "weight", "sd": "sd", "odds_ratio": "odds ratio", "odds_lower": "from", "odds_upper": "to"}
        rows = [0, *(step.column for step in data.select_steps(MAX_TABLE_WEIGHT_COUNT))]
        scope = (
            "Every weight"
            if len(rows) > weight_count
            else f"The leading {len(rows) - 1} weights (summary.json has all)"
        )
        page.add_table(
            data.weights.iloc[rows][list(names)].rename(columns=names).rename_axis(None),
            f"{scope}, for one unit of its input.",
            _RATIO_FORMATS,
        )


def _add_groups(page: Page, figures: FitFigures) -> None:
    terms = figures.data.spec.group_terms
    if not terms:
        return
    table = figures.data.weights.iloc[-len(terms) :][["mean", "lower", "upper"]].set_axis(["sd", "from", "to"], axis=1)
    table = table.assign(levels=[term.level_count for term in terms]).rename_axis(None)
    page.add_table(table, "How much the groups differ: the standard deviation of their effects on the log odds.")
    page.add_figures(
        {name: figures.builders[name] for name in figures.level_names},
        "Each level's effect with its 95% interval. Levels are not named here, since they may be people; groups.csv "
        "names them.",
        {
            name: f"The effects of the levels of {term_name}, in ascending order"
            for name, term_name in figures.level_names.items()
        },
    )


def _add_slices(page: Page, figures: FitFigures, slices: Sequence[tuple[str, tuple[str, ...]]], caption: str) -> None:
    if not slices:
        return
    outcome = figures.data.spec.outcome
    descriptions = {name: slice_figures.describe_slice(outcome, figures.get_slice(names)) for name, names in slices}
    for _, names in slices:
        if (axis := figures.get_slice(names).x).is_truncated:
            caption += f" Of {axis.variable.name}, only the commonest levels are drawn."
    for name in figures.data.spec.numeric_grouping_names:
        if any(name in names for _, names in slices):
            caption += f" Of {name}, only the slope is drawn: each value also has an effect of its own."
    page.add_figures({name: figures.builders[name] for name, _ in slices}, caption, descriptions)


def _add_shapes(page: Page, figures: FitFigures) -> None:
    data = figures.data
    spec = data.spec
    if "importance" in figures.builders:
        linear_names = [v.name for v in data.ranked_inputs if not is_discrete(v) and v.name not in figures.curved_names]
        page.add_paragraph(
            f"These numbers turned out linear: {format_list(linear_names, 20)}."
            if linear_names
            else "No number turned out linear."
        )
        description = f"The terms by importance, led by {format_list(data.term_importances.index[:3])}"
        page.add_figure(
            "importance",
            figures.builders["importance"],
            "The terms by importance. A curve includes its slope.",
            description,
        )
    curve_caption = (
        "The probability and its 95% interval as one input changes, the others held at their mean or commonest value."
    )
    if len(spec.weight_names) > data.model.metadata.case_count:
        curve_caption += " With more inputs than cases, no real case is near the mean in all of them."
    pair_caption = (
        "Interactions: the probability as two inputs change together, the others held at their mean or commonest value."
    )
    curves = list(figures.curve_names.items())
    pairs = list(figures.pair_names.items())
    # Straight slopes repeat the table, so only a model with curves or functions shows them unfolded.
    is_curved = any(term.has_learned_sd or not term.factors[0].expression.is_variable for term in spec.dense_terms)
    unfolded_count = MIN_CURVE_COUNT if is_curved else 0
    _add_slices(page, figures, curves[:unfolded_count], curve_caption)
    _add_slices(page, figures, pairs[:MAX_UNFOLDED_PAIRS], pair_caption)
    if curves[unfolded_count:] or pairs[MAX_UNFOLDED_PAIRS:]:
        with page.fold("More curves and pairs" if is_curved else "The probability against each leading input"):
            _add_slices(page, figures, curves[unfolded_count:], curve_caption)
            _add_slices(page, figures, pairs[MAX_UNFOLDED_PAIRS:], pair_caption)


def _add_boundary(page: Page, figures: FitFigures) -> None:
    data = figures.data
    page.add_heading("Where is the boundary, and how sure is it?")
    variables = [data.spec.variables[index] for index in data.variable_order]
    row_count = len(data.training.observations.labels) if data.training else 0
    caption = slice_figures.write_boundary_caption(data.boundary, variables, row_count)
    page.add_figure(
        "boundary",
        figures.builders["boundary"],
        caption,
        slice_figures.describe_slice(data.spec.outcome, data.boundary),
    )
    if "uncertainty" in figures.builders:
        with page.fold("The uncertainty as a map"):
            caption = (
                "The width of the 95% interval: the darker the map, the less sure the model is of its probability "
                "there."
            )
            page.add_figure("uncertainty", figures.builders["uncertainty"], caption)


def _add_calculator(page: Page, data: ReportData) -> None:
    calculator = data.calculator
    page.add_heading("Try a case")
    sentences = ["Type a case to see its probability."]
    group_names = [v.name for v in calculator.fixed_variables if is_grouping_only(v)]
    if group_names:
        sentences.append(f"It is for a new level of {format_list(group_names)}.")
    if names := data.spec.numeric_grouping_names:
        sentences.append(
            f"Of {format_list(names)} it follows the slope, and averages over the effects of single values."
        )
    if fixed_variables := [v for v in calculator.fixed_variables if v.name not in group_names]:
        sentences.append(f"To keep the page small, it holds {slice_figures.describe_typical_values(fixed_variables)}.")
    if len(calculator.draws) < len(data.model.draws.weights):
        sentences.append(f"It uses {len(calculator.draws):,} of the {len(data.model.draws.weights):,} draws.")
    page.add_paragraph(*sentences)
    # Only the deviations may be in single precision, so that inputs far from zero lose no digits.
    means = calculator.draws.mean(axis=0)
    model = {
        "event": str(data.spec.outcome),
        "inputs": calculator.inputs,
        "constants": list(calculator.constants.items()),
        "terms": calculator.terms,
        "offsets": calculator.offsets,
        "means": means.tolist(),
        "dtype": calculator.dtype,
        "deviations": base64.b64encode((calculator.draws - means).astype(calculator.dtype).tobytes()).decode(),
    }
    page.add_block("calculator", model=model)


def _add_performance(page: Page, fit: Fit, figures: FitFigures, evaluation: Evaluation | None) -> None:
    data = figures.data
    page.add_heading("How well does it predict?")
    if evaluation:
        evaluation_page.add_performance(page, evaluation, figures.builders)
    if data.training is None:
        omitted = "no posterior-predictive check" if evaluation else "no scores"
        page.add_paragraph(f"A saved model keeps no training rows, so this page has {omitted}.")
        return
    if data.training.base_spec is not None:
        held_out = data.get_held_out()[0]
        log_loss = np.average(held_out.losses, weights=held_out.observations.counts)
        page.add_paragraph(
            f"On the same folds, the flexible model has a log loss of {log_loss:.3f} and the linear model "
            f"{data.linear_log_loss:.3f}."
        )
        page.add_results(linear_log_loss=data.linear_log_loss)
    if data.spec.group_terms:
        new_groups = data.evaluate_held_out(DecisionRule(), data.main_group_name)
        metrics = new_groups.metrics
        page.add_paragraph(
            f"With whole groups left out ({new_groups.method}), the log loss is {metrics['log_loss']:.3f} and the AUC "
            f"{metrics['auc']:.2f}.",
            *new_groups.notes,
        )
        page.add_results(new_groups={"method": new_groups.method, "metrics": metrics})
    with page.fold("The posterior-predictive check"):
        caption = (
            "The model simulates its own training outcomes. Several marks outside their bars suggest a term that it "
            "lacks."
        )
        page.add_figure("predictive_check", figures.builders["predictive_check"], caption)
    page.add_results(predictive_check=data.predictive_check)


def _add_prior(page: Page, figures: FitFigures) -> None:
    data = figures.data
    if not data.steps:
        return
    page.add_heading("Does the prior matter?")
    check = data.prior_check
    sensitivity = data.sensitivity
    sentences = ["Yes." if check.status is Status.FAILED else "Hardly.", page.convert_text(check.text)]
    if sensitivity:
        sentences.append("A figure below repeats the fit with α ten times smaller (looser) and larger (tighter).")
        if sensitivity.is_approximate:
            sentences.append("To save time, these refits use the Laplace approximation.")
        sentences += [f"The refit at α = {alpha:.3g} did not converge." for alpha in sensitivity.unconverged_alphas]
    page.add_paragraph(*sentences)
    with page.fold("The prior beside the posterior"):
        caption = (
            "95% intervals before and after seeing the data. Where the posterior is much the narrower, the data have "
            "decided."
        )
        page.add_figure("prior_posterior", figures.builders["prior_posterior"], caption)
        page.add_results(log_odds_ratios=figures.get_prior_series())
        if sensitivity:
            caption = "The same fit under three priors. The tighter one is far stronger than the one used."
            page.add_figure("sensitivity", figures.builders["sensitivity"], caption)
            page.add_results(sensitivity=figures.get_sensitivity_series())


def _add_sampler(page: Page, figures: FitFigures) -> None:
    model = figures.data.model
    statistics = model.idata["sample_stats"]
    worst = {
        "r_hat": model.diagnostics["r_hat"].max(),
        "ess_bulk": model.diagnostics["ess_bulk"].min(),
        "ess_tail": model.diagnostics["ess_tail"].min(),
        "acceptance": float(statistics["acceptance_rate"].mean()),
        "divergences": int(statistics["diverging"].sum()),
    }
    page.add_heading("Did the sampler work?")
    page.add_paragraph(
        "Yes." if model.verdict.ok else "No.",
        f"Over all weights, R-hat is at most {worst['r_hat']:.3f} (the limit is {MAX_RHAT}), and the "
        f"{len(model.draws.weights):,} draws are worth at least {format_number(worst['ess_bulk'])} independent ones "
        f"in the centre and {format_number(worst['ess_tail'])} in the tails ({MIN_ESS} are needed). The acceptance "
        f"rate is {worst['acceptance']:.0%}, with {format_count(worst['divergences'], 'divergence')}.",
    )
    page.add_results(diagnostics=worst)
    add_diagnostics(page, figures.builders)


def _format_interval(estimate: float, lower: float, upper: float) -> str:
    if np.isnan(lower):
        return "" if np.isnan(estimate) else "1"
    return f"{format_ratio(estimate)} ({format_ratio(lower)} to {format_ratio(upper)})"


def _add_publication(page: Page, data: ReportData) -> None:
    page.add_heading("What goes in a paper?")
    if data.training is not None and data.steps:
        table = data.publication_table
        page.attachments["odds_ratios.csv"] = partial(write_csv, table)
        shown = table.iloc[:, :4].assign(input=table["input"].mask(table["input"] == table["input"].shift(), ""))
        for kind in ("crude", "adjusted"):
            shown[f"{kind} odds ratio"] = [_format_interval(*row) for row in table.filter(like=kind).to_numpy()]
        with page.fold("The table of crude and adjusted odds ratios (also in odds_ratios.csv)"):
            caption = (
                f"Odds ratios for {data.spec.outcome}, with 95% intervals. A crude ratio is the maximum-likelihood "
                "estimate from the rows that have that input, with no other input; it is blank where infinite."
            )
            page.add_table(shown, caption)
    with page.fold("The model's equation"):
        page.add_block("code", text=format_equation(data.model))
        page.add_paragraph("Weights are posterior means. A bracket is 1 where its condition holds, and 0 elsewhere.")
    with page.fold("A methods paragraph"):
        page.add_paragraph(methods.describe_methods(data.model))
