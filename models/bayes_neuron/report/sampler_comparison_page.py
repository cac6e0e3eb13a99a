"""The page that sets samplers side by side."""

from functools import cache, partial

import pandas as pd

from bayes_neuron.analysis.slices import Slice, compute_slice
from bayes_neuron.api.sampler_comparison import SamplerComparison
from bayes_neuron.common.formatting import format_number
from bayes_neuron.design.variables import is_discrete
from bayes_neuron.report import methods, slice_figures, style
from bayes_neuron.report.diagnostic_figures import add_diagnostics, list_diagnostic_figures
from bayes_neuron.report.fit_files import summarize_metadata, summarize_verdict
from bayes_neuron.report.page import NARROW_SUFFIX, Page
from bayes_neuron.report.rendering import FigureBuilders

MAX_TABLE_WEIGHT_COUNT = 12
_COLUMN_LABELS = {
    "r_hat": "R-hat",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "ess_per_second": "ESS per second",
    "ess_per_gradient": "ESS per gradient",
}
_SAMPLER_DESCRIPTIONS = {
    "langevin": "our Langevin method in a loop compiled for logistic regression. It is what fit uses.",
    "langevin-pymc": (
        "the same method as a step inside PyMC, which knows only the model's gradient and so suits any model."
    ),
    "nuts": "PyMC's No-U-Turn sampler, the standard method, as an independent check.",
    "nutpie": "the No-U-Turn sampler as nutpie implements it.",
}


def _compute_slices(comparison: SamplerComparison) -> dict[str, Slice]:
    """Return the boundary of the last two samplers, and of the single best fit."""
    data = comparison.first_fit.report_data
    compute = partial(
        compute_slice,
        data.spec,
        x=data.boundary.x,
        y=data.boundary.y,
        observations=data.training.observations if data.training else None,
    )
    slices = {name: compute(comparison.fits[name].report_data.draws) for name in list(comparison.fits)[-2:]}
    return slices | {"single best fit": compute(data.draws.select(slice(1))._replace(weights=comparison.mode[None]))}


def list_figures(comparison: SamplerComparison) -> FigureBuilders:
    data = comparison.first_fit.report_data
    outcome = data.spec.outcome
    get_slices = cache(partial(_compute_slices, comparison))
    builders: FigureBuilders = {}
    for suffix, options in {"": {}, NARROW_SUFFIX: {"width": style.HALF_WIDTH, "is_stacked": True}}.items():
        if data.ranked_inputs:
            builders[f"boundary{suffix}"] = lambda options=options: slice_figures.draw_slices(
                outcome, get_slices(), **options
            )  # type: ignore[misc]
        if len(data.ranked_inputs) > 1 and not any(map(is_discrete, data.boundary_inputs)):
            builders[f"uncertainty{suffix}"] = (
                lambda options=options: slice_figures.draw_interval_widths(  # type: ignore[misc]
                    outcome, dict(list(get_slices().items())[:-1]), **options
                )
            )
    return builders | list_diagnostic_figures(comparison.fits)


def compose_page(page: Page, comparison: SamplerComparison) -> None:
    fit = comparison.first_fit
    data = fit.report_data
    verdict = comparison.verdict
    figures = list_figures(comparison)
    weights = comparison.summary()
    weights = weights.set_axis([f"{name} {statistic}" for name, statistic in weights.columns], axis=1)
    weights["mode"] = pd.Series(
        comparison.mode[: len(data.spec.weight_names)], weights.index[: len(data.spec.weight_names)]
    )
    page.title = f"Samplers compared on {data.spec.outcome}"
    page.input_paths.append(fit.path)
    page.add_results(kind="comparison", verdict=summarize_verdict(verdict), **summarize_metadata(fit))
    page.add_results(
        samplers=comparison.table,
        agreement=vars(comparison.agreement) | {"ok": comparison.agreement.ok},
        weights=weights,
    )
    headline = "Every sampler converged, and they agree." if verdict.ok else verdict.headline
    page.add_block("finding", text=f"{headline} {comparison.format_speed()}")

    page.add_heading("Do the samplers agree?")
    page.add_paragraph(
        "Each sampler draws from the same posterior, so their results should differ only by sampling error."
    )
    page.add_list(f"{name} is {_SAMPLER_DESCRIPTIONS[name]}" for name in comparison.fits)
    page.add_block("verdict", ok=verdict.ok, text=comparison.format_agreement(), lines=verdict.problems)
    rows = [
        0,
        *(step.column for step in data.select_steps(MAX_TABLE_WEIGHT_COUNT)),
        *range(len(data.spec.weight_names), len(weights)),
    ]
    shown = weights.iloc[rows]
    columns = {
        name: [
            f"{format_number(mean)} ± {format_number(sd)}"
            for mean, sd in shown[[f"{name} mean", f"{name} sd"]].to_numpy()
        ]
        for name in comparison.fits
    }
    scope = "Each weight" if len(shown) == len(weights) else f"The leading {len(shown)} of {len(weights):,} weights"
    caption = f"{scope}: mean ± standard deviation, in log odds of {data.spec.outcome} for one unit of its input."
    page.add_table(pd.DataFrame(columns, shown.index).assign(**{"best fit": shown["mode"]}), caption)
    with page.fold("The data and the prior"):
        page.add_paragraph(methods.describe_data(fit.model), methods.describe_priors(fit.model))
        page.add_list(verdict.notes)

    page.add_heading("Which is faster?")
    page.add_paragraph(
        comparison.format_speed(),
        "The effective sample size (ESS) is the number of independent draws that a run is worth.",
    )
    table = comparison.table.rename(columns=_COLUMN_LABELS)
    page.add_table(
        table.loc[:, "seconds":], "Seconds include warm-up but not compiling; gradients are counted after warm-up."
    )
    page.add_table(
        table.loc[:, :"divergences"], "R-hat and the ESS are those of the worst weight.", {"R-hat": "{:.3f}".format}
    )

    if data.ranked_inputs:
        page.add_heading("Where is the boundary?")
        variables = [data.spec.variables[index] for index in data.variable_order]
        captions = {
            "boundary": (
                "The samplers average over all plausible weights; the single best fit ignores that uncertainty. "
            )
            + slice_figures.write_boundary_caption(data.boundary, variables, fit.model.metadata.rows_used),
            "uncertainty": (
                "The width of the 95% interval: the darker the map, the less sure the model is of its probability "
                "there."
            ),
        }
        for prefix, caption in captions.items():
            if prefix in figures:
                page.add_figures({name: figure for name, figure in figures.items() if name.startswith(prefix)}, caption)

    page.add_heading("Did each sampler work?")
    add_diagnostics(page, figures)
    methods.add_command(page, "compare", fit.model, comparison.arguments)
