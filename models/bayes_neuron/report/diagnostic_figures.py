"""ArviZ's diagnostic plots, for a few weights."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from bayes_neuron.api.fit import Fit
from bayes_neuron.common.arrays import Array
from bayes_neuron.report import style
from bayes_neuron.report.page import Page
from bayes_neuron.report.rendering import FigureBuilders

SHOWN_COUNT = 3
MAX_CHAIN_COUNT = 6
MAX_DRAW_COUNT = 1000
MIN_DRAW_COUNT = 20
ROW_HEIGHT = 1.15
SINGLE_ROW_HEIGHT = 2.3
# These plots look for poor mixing, so they show the weight that mixed worst.
_WORST_WEIGHT_KINDS = ("rank", "autocorr")
_CAPTIONS = {
    "trace": "Trace: each colour is a chain. They should overlap as one band, with no drift and no flat stretches.",
    "rank": "Rank: each line is one chain's departure from its share of ranks. Dots would mark a significant one.",
    "autocorr": "Autocorrelation: the sooner it falls to zero, the more each draw is worth.",
    "pair": "Pairs: the posterior of two weights at a time. A slanted cloud means that one can stand in for the other.",
    "energy": "Energy: the two curves should be about equally wide, and each chain's BFMI above the line at 0.3.",
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "trace": {"col_wrap": 1, "visuals": {"trace": {"linewidth": 0.4, "alpha": 0.7}}},
    "rank": {"visuals": {"ecdf_lines": {"linewidth": 1}}},
    "autocorr": {"max_lag": 25, "visuals": {"lines": {"linewidth": 1}, "credible_interval": False}},
    "pair": {"focus_var": "w0", "visuals": {"scatter": {"size": 3, "alpha": 0.25, "width": 0}}},
    "energy": {},
}


def _get_monitored_draws(fit: Fit, indices: Array) -> Array:
    posterior = fit.idata["posterior"]
    weight_count = posterior.sizes["weight"]
    columns = [
        posterior["w"].data[..., i] if i < weight_count else posterior["sd"].data[..., i - weight_count]
        for i in indices
    ]
    return np.stack(columns, axis=-1)[:MAX_CHAIN_COUNT, :MAX_DRAW_COUNT]


def _select_monitored(fits: list[Fit]) -> Array:
    """Return the summary row that mixed worst under any of the fits, and the most important weights."""
    ess = np.min([fit.model.diagnostics[["ess_bulk", "ess_tail"]].min(axis=1).fillna(np.inf) for fit in fits], axis=0)
    leading_columns = [step.column for step in fits[0].report_data.steps]
    return np.array(list(dict.fromkeys([int(ess.argmin()), *leading_columns, 0]))[:SHOWN_COUNT])


def _draw_plot(kind: str, fit: Fit, indices: Array, title: str) -> Figure:
    import arviz_plots
    from arviz_base.labels import MapLabeller
    from matplotlib import pyplot

    if kind in _WORST_WEIGHT_KINDS:
        indices = indices[:1]
    draws = _get_monitored_draws(fit, indices)
    statistics = fit.idata["sample_stats"].to_dataset()[["energy", "diverging"]]
    statistics = statistics.isel(chain=slice(MAX_CHAIN_COUNT), draw=slice(MAX_DRAW_COUNT))
    variables = {f"w{index}": (("chain", "draw"), draws[..., index]) for index in range(len(indices))}
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset(variables, statistics.coords), "sample_stats": statistics})
    names = style.format_labels(
        (fit.model.spec.summary_names[index] for index in indices), *((14, 2) if kind == "pair" else (36, 1))
    )
    height = 0.45 + ROW_HEIGHT * len(indices) if kind == "trace" else SINGLE_ROW_HEIGHT
    with warnings.catch_warnings(), pyplot.ioff():
        warnings.simplefilter("ignore")  # ArviZ's own deprecations; the verdict reports on the draws
        plot = getattr(arviz_plots, "plot_pair_focus" if kind == "pair" else f"plot_{kind}")(
            tree,
            backend="matplotlib",
            labeller=MapLabeller(var_name_map=dict(zip(variables, names, strict=True))),
            figure_kwargs={"figsize": (style.HALF_WIDTH, height)},
            **_OPTIONS[kind] | ({"var_names": list(variables)[1:]} if kind == "pair" else {}),
        )
    figure = plot.viz["figure"].item()
    pyplot.close(figure)
    for axes in figure.axes:
        axes.tick_params(labelsize=9)
        axes.title.set_fontsize(10)
        if kind in ("trace", "autocorr", "pair"):
            axes.locator_params(nbins=2 if kind == "pair" else 3)
        if kind == "trace" and axes is not figure.axes[-1]:
            axes.set_xlabel("")
    if kind == "energy":
        figure.axes[0].set(title="BFMI", yticks=range(len(draws)), ylim=(-0.5, len(draws) - 0.5))
        figure.axes[0].set_xlim(0, 1.2 * figure.axes[0].get_xlim()[1])
        figure.axes[-1].set_title("Energy")
    if title:
        figure.suptitle(title, x=0.01, ha="left", fontsize=11, fontweight="bold")
    return figure


def list_diagnostic_figures(fits: dict[str, Fit]) -> FigureBuilders:
    """Return each of ArviZ's plots, for each fit under its name; none if a chain is too short or never moved."""
    indices = _select_monitored(list(fits.values()))
    all_draws = [_get_monitored_draws(fit, indices) for fit in fits.values()]
    if not all(draws.shape[1] >= MIN_DRAW_COUNT and np.ptp(draws, axis=1).all() for draws in all_draws):
        return {}
    skipped = {"rank": len(all_draws[0]) < 2, "pair": len(indices) < 2}
    return {
        f"{kind}_{name}" if name else kind: partial(_draw_plot, kind, fit, indices, name)
        for kind in _CAPTIONS
        if not skipped.get(kind)
        for name, fit in fits.items()
    }


def add_diagnostics(page: Page, figures: FigureBuilders) -> None:
    kinds = {name: name.split("_")[0] for name in figures if name.split("_")[0] in _CAPTIONS}
    if not kinds:
        page.add_paragraph("There are no diagnostic plots, because the chains are too short or did not move.")
        return
    with page.fold("ArviZ's diagnostic plots"):
        page.add_paragraph(
            "The plots show the weight that mixed worst. Traces and pairs add the most important ones. "
            f"Each has up to {MAX_CHAIN_COUNT} chains of {MAX_DRAW_COUNT:,} draws."
        )
        for kind, caption in _CAPTIONS.items():
            if row := {name: figures[name] for name in kinds if kinds[name] == kind}:
                page.add_figures(row, caption)
