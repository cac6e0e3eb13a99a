"""The figures of a fit, by name. Listing them computes nothing that depends on the training rows."""

from collections.abc import Callable
from functools import cache, partial

import pandas as pd
from matplotlib.figure import Figure

from bayes_neuron.analysis.evaluation import Evaluation
from bayes_neuron.analysis.report_data import ReportData
from bayes_neuron.analysis.sensitivity import summarize_prior
from bayes_neuron.analysis.slices import CURVE_MARGIN, Slice
from bayes_neuron.api.fit import Fit
from bayes_neuron.design.variables import Variable, is_discrete
from bayes_neuron.report import interval_figures, slice_figures, style
from bayes_neuron.report.diagnostic_figures import list_diagnostic_figures
from bayes_neuron.report.evaluation_page import list_performance_figures
from bayes_neuron.report.rendering import FigureBuilders

# Curves share their scale, unless one would fill less than this share of it.
MIN_SHARED_SCALE_SHARE = 0.2
MIN_CURVE_COUNT = 4
MAX_CURVE_COUNT = 24
MAX_PAIR_COUNT = 20
MAX_GROUP_FIGURE_COUNT = 8
MAX_RANKED_TERMS = 15


class FitFigures:
    def __init__(self, fit: Fit, get_evaluation: Callable[[], Evaluation] | None, has_roc_curve: bool = True) -> None:
        self.data: ReportData = fit.report_data
        self.get_slice = cache(self._compute_slice)
        spec = self.data.spec
        inputs = self.data.ranked_inputs
        self.curved_names = {
            term.variable_names[0] for term in spec.dense_terms if term.has_learned_sd and len(term.variable_names) == 1
        }
        self.curve_inputs = [
            v for rank, v in enumerate(inputs) if rank < MIN_CURVE_COUNT or v.name in self.curved_names
        ][:MAX_CURVE_COUNT]
        self.curve_names = {f"curve_{index + 1}": (v.name,) for index, v in enumerate(self.curve_inputs)}
        pairs = self.data.interacting_pairs[:MAX_PAIR_COUNT]
        self.pair_names = {f"interaction_{index + 1}": tuple(v.name for v in pair) for index, pair in enumerate(pairs)}
        terms = spec.group_terms[:MAX_GROUP_FIGURE_COUNT]
        self.level_names = {f"levels_{index + 1}": term.name for index, term in enumerate(terms)}
        self.builders = self._list_builders()
        if get_evaluation:
            self.builders |= list_performance_figures(get_evaluation, has_roc_curve)
        self.builders |= list_diagnostic_figures({"": fit})

    def _compute_slice(self, names: tuple[str, ...]) -> Slice:
        variables: list[Variable] = list(map(self.data.spec.get_variable, names))
        return self.data.compute_slice(variables, margin=CURVE_MARGIN)

    def get_prior_series(self) -> dict[str, pd.DataFrame]:
        return {"prior": summarize_prior(self.data.model, self.data.steps), "posterior": self.data.log_odds_ratios}

    def get_sensitivity_series(self) -> dict[str, pd.DataFrame]:
        assert self.data.sensitivity is not None
        return {
            f"α = {alpha:.3g}" + (" (used)" if alpha == self.data.spec.alpha else ""): table
            for alpha, table in self.data.sensitivity.intervals.items()
        }

    def _draw_curve(self, names: tuple[str, ...]) -> Figure:
        maximum = slice_figures.get_scale_maximum(*map(self.get_slice, self.curve_names.values()))
        curve_maximum = slice_figures.get_scale_maximum(self.get_slice(names))
        if curve_maximum < MIN_SHARED_SCALE_SHARE * maximum:
            maximum = curve_maximum
        return slice_figures.draw_curve(self.data.spec.outcome, self.get_slice(names), maximum)

    def _draw_pair(self, names: tuple[str, ...]) -> Figure:
        return slice_figures.draw_slices(self.data.spec.outcome, {"": self.get_slice(names)}, style.HALF_WIDTH)

    def _draw_levels(self, name: str) -> Figure:
        return interval_figures.draw_levels(name, self.data.levels.loc[name])

    def _list_builders(self) -> FigureBuilders:
        data = self.data
        outcome = data.spec.outcome
        draw_ratios = partial(
            interval_figures.draw_forest, title=f"Odds ratio for {style.format_label(outcome, 22)}", is_log_odds=True
        )
        builders: FigureBuilders = {}
        if data.steps:
            builders["odds_ratios"] = lambda: draw_ratios({"": data.log_odds_ratios})
            builders["prior_posterior"] = lambda: draw_ratios(self.get_prior_series(), colors=(style.GREY, style.BLUE))
        if inputs := data.ranked_inputs:
            builders["boundary"] = lambda: slice_figures.draw_slices(outcome, {"": data.boundary})
            if len(inputs) > 1 and not any(map(is_discrete, data.boundary_inputs)):
                builders["uncertainty"] = lambda: slice_figures.draw_interval_widths(outcome, {"": data.boundary})
        builders |= {name: partial(self._draw_curve, names) for name, names in self.curve_names.items()}
        builders |= {name: partial(self._draw_pair, names) for name, names in self.pair_names.items()}
        builders |= {name: partial(self._draw_levels, term_name) for name, term_name in self.level_names.items()}
        if data.training is None:
            return builders
        builders["predictive_check"] = lambda: interval_figures.draw_predictive_check(
            data.predictive_check, str(outcome)
        )
        if inputs:
            title = "Change in probability, percentage points"
            builders["effects"] = lambda: interval_figures.draw_forest({"": data.average_effects}, title, False)
        if data.training.base_spec is not None:
            builders["importance"] = lambda: interval_figures.draw_importances(data.term_importances[:MAX_RANKED_TERMS])
        if data.steps and not data.spec.learns_alpha:
            colors = (style.ORANGE, style.BLUE, style.GREEN)
            builders["sensitivity"] = lambda: draw_ratios(self.get_sensitivity_series(), colors=colors)
        return builders
