"""A table as a Fit."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import version

import numpy as np
import pandas as pd
import xarray as xr

from bayes_neuron.analysis.estimation import convert_result, convert_to_draws
from bayes_neuron.analysis.sensitivity import compute_prior_energies, find_prior_driven_weights
from bayes_neuron.analysis.specification import Alpha
from bayes_neuron.analysis.unseen_rows import compute_event_log_odds
from bayes_neuron.api.fit import Fit
from bayes_neuron.api.preparation import PreparedModel, prepare_model
from bayes_neuron.common.formatting import format_list
from bayes_neuron.common.messages import Verdict, create_warning
from bayes_neuron.design.options import Names
from bayes_neuron.inference.convergence import (
    DIAGNOSTIC_COLUMNS,
    check_convergence,
    compute_diagnostics,
    select_slowest,
)
from bayes_neuron.inference.options import DEFAULT_DRAW_COUNT, SamplerOptions, resolve_seed
from bayes_neuron.inference.result import SamplingResult
from bayes_neuron.inference.sampling import build_datatree, run_sampler
from bayes_neuron.model.fitted import (
    FitMetadata,
    FittedModel,
    get_level_labels,
    get_level_variable_names,
    get_sd_unit_scales,
)
from bayes_neuron.model.priors import Prior
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.tables.reading import Source

# Of each group term's levels, and of the smooth terms' weights, the slowest are diagnosed.
MAX_DIAGNOSED_PER_BLOCK = 20
# Draws of a flexible model are costly, and the verdict adds more where these do not suffice.
FLEXIBLE_DRAW_COUNT = 500


def _diagnose_result(spec: ModelSpec, result: SamplingResult) -> tuple[pd.DataFrame, Verdict]:
    """Return the diagnostics of the summary's rows, and a verdict that also covers levels and smooth terms."""
    weight_count = len(spec.weight_names)
    summarized = result.weights[..., :weight_count]
    if spec.sd_names:
        summarized = np.concatenate([summarized, result.sds], axis=2)
    tables = [compute_diagnostics(summarized, spec.summary_names)]
    blocks = {
        "a smooth term's weight": result.weights[..., spec.smooth_columns],
        "a correction for missing values": result.weights[..., spec.correction_columns],
    }
    blocks |= {f"a level of {term.name}": levels for term, levels in zip(spec.group_terms, result.levels, strict=True)}
    for description, draws in blocks.items():
        if draws.shape[2]:
            draws = draws[..., :: 1 + draws.shape[2] // 5000]
            slowest = draws[..., select_slowest(draws, MAX_DIAGNOSED_PER_BLOCK)]
            tables.append(compute_diagnostics(slowest, [description] * slowest.shape[2]))
    return tables[0][DIAGNOSTIC_COLUMNS], check_convergence(pd.concat(tables), result.statistics)


def _build_idata(spec: ModelSpec, result: SamplingResult, options: SamplerOptions) -> xr.DataTree:
    def create_variable(values: np.ndarray, dimension: str, labels: list[str]) -> xr.DataArray:
        return xr.DataArray(values, {dimension: labels}, ("chain", "draw", dimension))

    weight_count = len(spec.weight_names)
    variables = {}
    if spec.sd_names:
        term_names = [name.removeprefix("sd(").removesuffix(")") for name in spec.summary_names[weight_count:]]
        variables["sd"] = create_variable(result.sds * get_sd_unit_scales(spec), "term", term_names)
    if spec.learns_alpha:
        variables["alpha"] = xr.DataArray(result.sds[..., 0] ** -2, dims=("chain", "draw"))
    for name, dimension, terms, columns in (
        ("smooth", "basis", spec.smooth_terms, spec.smooth_columns),
        ("correction", "corrected_weight", spec.correction_terms, spec.correction_columns),
    ):
        if terms:
            labels = [f"{term.name}[{column}]" for term in terms for column in term.column_names]
            variables[name] = create_variable(result.weights[..., columns], dimension, labels)
    for name, term, levels in zip(get_level_variable_names(spec), spec.group_terms, result.levels, strict=True):
        variables[name] = create_variable(levels, f"{name}_level", get_level_labels(spec, term))
    tree = build_datatree(
        np.ascontiguousarray(result.weights[..., :weight_count]), spec.weight_names, result, options, **variables
    )
    tree["posterior"].attrs["event"] = str(spec.outcome)
    return tree


@cache
def _get_versions() -> dict[str, str]:
    return {name: version(name) for name in ("bayes-neuron", "pymc", "arviz", "numba", "numpy")}


def sample_prepared_model(prepared: PreparedModel, options: SamplerOptions) -> Fit:
    spec = prepared.spec
    training_set = prepared.training.training_set
    observations = training_set.observations
    assessments = []
    prior_energies = []

    def transform_result(result: SamplingResult) -> SamplingResult:
        prior_energies.append(compute_prior_energies(spec, prepared.weight_map, result.weights))
        return convert_result(result, prepared.posterior, prepared.weight_map)

    def is_converged(result: SamplingResult) -> bool:
        assessments.append(_diagnose_result(spec, result))
        return assessments[-1][1].ok

    draw_count = DEFAULT_DRAW_COUNT if prepared.training.base_spec is None else FLEXIBLE_DRAW_COUNT
    result = run_sampler(prepared.posterior, options, transform_result, is_converged, draw_count)
    diagnostics, verdict = assessments[-1]
    changed_options = {
        name: getattr(options, name)
        for name in ("sampler", "chains", "tune", "draws")
        if getattr(options, name) != getattr(SamplerOptions, name)
    }
    metadata = FitMetadata(
        base_rate=float(np.average(observations.labels, weights=observations.counts)),
        case_count=int(observations.frequencies.sum()),
        event_log_odds=compute_event_log_odds(spec, convert_to_draws(result), observations),
        rows_read=training_set.rows_read,
        rows_used=training_set.rows_used,
        excluded_columns=training_set.excluded_columns,
        missing_counts=training_set.missing_counts,
        source=training_set.path.name if training_set.path else None,
        arguments=prepared.arguments | changed_options | {"seed": options.seed},
        versions=_get_versions(),
    )
    model = FittedModel(spec, _build_idata(spec, result, options), diagnostics, verdict, metadata)
    notes = prepared.messages + verdict.notes
    if names := find_prior_driven_weights(model, np.hstack(prior_energies).ravel()):
        text = f"The prior, more than the data, decides the effect of {format_list(names, 4)}."
        notes.append(create_warning("prior_decides", text))
    return Fit(replace(model, verdict=Verdict(verdict.problems, notes)), prepared.training, training_set.path)


def fit(
    table: Source,
    target: str | None = None,
    event: object = None,
    inputs: Names = None,
    counts: str | None = None,
    trials: str | None = None,
    alpha: Alpha = None,
    raw: bool = False,
    seed: int | None = None,
    *,
    formula: str | None = None,
    groups: Names = None,
    flexible: bool = False,
    priors: Mapping[str, Prior] | None = None,
    reference: Mapping[str, object] | None = None,
    missing: str = "impute",
    exclude: Names = None,
    categories: Names = None,
    sampler: str = "langevin",
    draws: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    tune: int | None = None,
    progress: bool = True,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    na_values: Iterable[object] | None = None,
) -> Fit:
    """Fit the probability of an event.

    Parameters
    ----------
    table
        A DataFrame, or the path of a CSV, TSV, xlsx, Parquet, Stata, SPSS or SAS file.
    target
        The outcome column. A `formula` names it instead.
    event
        The label to predict. Not needed for 0/1, true/false or yes/no.
    inputs, exclude, categories
        The columns to use (by default all that can serve), those to leave out, and coded numbers to treat as levels.
    counts, trials
        A column with each row's frequency; a column of trials, which makes the target a number of successes.
    alpha
        The prior's precision: a number, per standard deviation of each input; "evidence" to choose that number from
        the data; "learn" to sample it. By default a weak prior on robustly scaled inputs.
    raw
        Use the inputs unscaled, and put `alpha` (by default 1) on the bias too.
    seed
        By default a random one, which is kept in `Fit.seed`.
    formula
        The model, as in "y ~ log(a) * b + s(c) + (1 | g)".
    groups
        Columns with a varying intercept. By default they are detected; [] turns that off.
    flexible
        Add the curves and pairs of inputs that the data support.
    priors
        A NormalPrior or OddsRatioPrior by weight name.
    reference
        The reference level by column.
    missing
        "impute" keeps rows with missing inputs; "drop" leaves them out.
    sampler, chains, cores, tune, progress
        As in `sample`.
    draws
        The draws of each chain. By default 1,000, doubled up to 16,000 until the verdict passes.
    decimal, encoding, sheet
        For a file whose decimal mark, text encoding or sheet is ambiguous.
    na_values
        The markers of a missing value, in place of the defaults.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"arm": ["a", "b"], "sales": [120, 160], "visits": [1000, 1000]})
    >>> fit(table, "sales", trials="visits", seed=1).summary().index.tolist()
    ['bias', 'arm: b vs a']
    """
    options = SamplerOptions(resolve_seed(seed), sampler, draws, chains, cores, tune, progress)
    prepared = prepare_model(
        table,
        alpha,
        priors,
        cores,
        target=target,
        formula=formula,
        event=event,
        inputs=inputs,
        exclude=exclude,
        categories=categories,
        groups=groups,
        counts=counts,
        trials=trials,
        reference=reference,
        missing=missing,
        raw=raw,
        flexible=flexible,
        decimal=decimal,
        encoding=encoding,
        sheet=sheet,
        na_values=na_values,
    )
    return sample_prepared_model(prepared, options)
