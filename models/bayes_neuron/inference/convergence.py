"""Convergence diagnostics, and the verdict that follows from them."""

import itertools
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import format_list
from bayes_neuron.common.messages import Message, Verdict, create_error

if TYPE_CHECKING:
    import xarray as xr

MAX_RHAT = 1.01
MIN_ESS = 400
MIN_BFMI = 0.3
MIN_BFMI_DRAW_COUNT = 100
MAX_DIVERGENT_SHARE = 0.002
MAX_DIAGNOSED_COUNT = 2000
DIAGNOSTIC_COLUMNS = ["r_hat", "ess_bulk", "ess_tail"]


def select_slowest(draws: Array, max_count: int) -> Array:
    """Return the quantities of draws (chains, draws, quantities) with the smallest relative jump distance."""
    chain_count, draw_count, size = draws.shape
    if size <= max_count or draw_count < 2:
        return np.arange(size)
    with np.errstate(all="ignore"):
        chunks = (draws[..., columns] for columns in iter_chunk_slices(size, chain_count * draw_count, 2_000_000))
        jump_distances = [np.diff(chunk, axis=1).var(axis=(0, 1)) / chunk.var(axis=(0, 1)) for chunk in chunks]
    return np.sort(np.argsort(np.nan_to_num(np.concatenate(jump_distances)))[:max_count])


def compute_diagnostics(draws: Array, names: list[str]) -> pd.DataFrame:
    """Return ArviZ's R-hat, bulk ESS and tail (5%, 95%) ESS; NaN for all but the MAX_DIAGNOSED_COUNT slowest."""
    from arviz_stats.base import array_stats

    chain_count, draw_count, size = draws.shape
    selected = select_slowest(draws, MAX_DIAGNOSED_COUNT)
    results = np.full((size, len(DIAGNOSTIC_COLUMNS)), np.nan)
    if draw_count >= 4:
        values = np.ascontiguousarray(np.moveaxis(draws, -1, 0)[selected], dtype=float)
        with np.errstate(all="ignore"):
            results[selected, 0] = array_stats.rhat(values) if chain_count > 1 else np.nan
            results[selected, 1] = array_stats.ess(values)
            results[selected, 2] = array_stats.ess(values, method="tail", prob=0.95)
    return pd.DataFrame(results, names, DIAGNOSTIC_COLUMNS).assign(
        is_frozen=(draws.min(axis=1) == draws.max(axis=1)).any(axis=0),
        is_diagnosed=np.isin(np.arange(size), selected),
    )


def _check_diagnostics(table: pd.DataFrame) -> list[Message]:
    problems = []
    if table["is_frozen"].any():
        names = format_list(table.index[table["is_frozen"]])
        problems.append(create_error("frozen", f"A chain never moved in {names}. Increase `tune=`."))
    table = table[table["is_diagnosed"]]
    r_hat = table["r_hat"]
    if r_hat.isna().any():
        text = (
            f"R-hat cannot be computed for {format_list(table.index[r_hat.isna()])}. "
            "It needs two or more chains of finite draws that move."
        )
        problems.append(create_error("r_hat_undefined", text))
    elif r_hat.max() > MAX_RHAT:
        text = (
            f"The chains disagree: R-hat is {r_hat.max():.3f} for {r_hat.idxmax()}, and should be at most {MAX_RHAT}. "
            "Increase `draws=`."
        )
        problems.append(create_error("r_hat", text))
    for column, region in (("ess_bulk", "centre"), ("ess_tail", "tails")):
        ess = table[column].fillna(0)
        if ess.min() < MIN_ESS:
            text = (
                f"Too few effective draws for the {region} of {ess.idxmin()}: {int(ess.min())}, where {MIN_ESS} are "
                "needed. Increase `draws=`."
            )
            problems.append(create_error(column, text))
    return problems


def check_convergence(table: pd.DataFrame, statistics: dict[str, Array]) -> Verdict:
    """Return the verdict for a `compute_diagnostics` table and the sampler's statistics, each (chains, draws)."""
    from arviz_stats.base import array_stats

    if "log_odds" in statistics and (row_count := statistics["log_odds"].shape[2]):
        names = [f"the log odds of monitored row {index + 1}" for index in range(row_count)]
        table = pd.concat([table, compute_diagnostics(statistics["log_odds"], names)])
    problems = _check_diagnostics(table)
    notes = []
    if not table["is_diagnosed"].all():
        text = (
            f"Of {len(table):,} quantities, the {table['is_diagnosed'].sum():,} that moved most slowly were diagnosed."
        )
        notes.append(Message("diagnosed_subset", text))
    if "diverging" in statistics and (is_divergent := statistics["diverging"]).any():
        text = f"{is_divergent.sum():,} of {is_divergent.size:,} proposals diverged and were rejected"
        if is_divergent.mean() > MAX_DIVERGENT_SHARE:
            remedy = "Rescale the model or tighten its prior; in PyMC, raise target_accept."
            problems.append(create_error("divergences", f"{text}, so part of the posterior may be missing. {remedy}"))
        else:
            notes.append(Message("divergences", f"{text}."))
    energy = statistics.get("energy")
    if energy is not None and energy.shape[1] >= MIN_BFMI_DRAW_COUNT and np.ptp(energy, axis=1).all():
        bfmi = array_stats.bfmi(energy).min()
        if bfmi < MIN_BFMI:
            text = (
                f"A chain moves too slowly between energy levels (BFMI {bfmi:.2f}, below {MIN_BFMI}), as in a funnel. "
                "Reparameterise the model, or increase `tune=`."
            )
            problems.append(create_error("bfmi", text))
    return Verdict(problems, notes)


def _extract_statistics(idata: "xr.DataTree") -> dict[str, Array]:
    """Return the statistics as (chains, draws) arrays. With several steps, a divergence of any step counts."""
    statistics = {}
    for name, values in idata["sample_stats"].data_vars.items() if "sample_stats" in idata.children else ():
        array = values.transpose("chain", "draw", ...).to_numpy()
        if name == "diverging":
            statistics["diverging"] = array.any(axis=tuple(range(2, array.ndim)))
        elif name in ("moved", "accepted", "acceptance_rate"):
            is_stuck = (array < 1e-12).all(axis=1).any()
            statistics["has_stuck_step"] = statistics.get("has_stuck_step", np.False_) | is_stuck
        elif array.ndim == 2 or name == "log_odds":
            statistics[str(name)] = array
    return statistics


def diagnose(idata: "xr.DataTree") -> Verdict:
    """Check the convergence of every variable in a posterior, from any sampler.

    A quantity with one value in all chains is taken for a constant, such as a reference level or an observed part
    of an imputed variable, unless nothing moves or some step never accepted a proposal.

    Parameters
    ----------
    idata
        An ArviZ DataTree, as `sample` and `pm.sample` return.
    """
    if "posterior" not in getattr(idata, "children", ()) or not idata["posterior"].data_vars:
        raise InputError("`idata=` must be a DataTree with a posterior group, as sample() and pm.sample() return.")
    statistics = _extract_statistics(idata)
    blocks = []
    names = []
    constant_masks = []
    for name, variable in idata["posterior"].data_vars.items():
        variable = variable.transpose("chain", "draw", ...)
        blocks.append(variable.to_numpy().reshape(*variable.shape[:2], -1))
        coordinates = itertools.product(*(variable[dimension].to_numpy() for dimension in variable.dims[2:]))
        names += [f"{name}[{', '.join(map(str, labels))}]" if labels else str(name) for labels in coordinates]
        minimum = blocks[-1].min(axis=(0, 1)).astype(float)
        maximum = blocks[-1].max(axis=(0, 1)).astype(float)
        may_be_constant = blocks[-1].dtype.kind != "f" or not (name == "w" or statistics.get("has_stuck_step"))
        # The tolerance covers rounding, as on the diagonal of a correlation matrix.
        constant_masks.append(may_be_constant & (maximum - minimum <= 1e-14 * np.abs(maximum)))
    draws = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=2)
    is_constant = np.concatenate(constant_masks)
    notes = []
    if is_constant.any() and not is_constant.all():
        text = f"The same in every draw, so not diagnosed: {format_list(np.array(names)[is_constant])}."
        notes.append(Message("constant_quantities", text))
        draws = draws[..., ~is_constant]
        names = np.array(names)[~is_constant].tolist()
    verdict = check_convergence(compute_diagnostics(draws, names), statistics)
    return Verdict(verdict.problems, verdict.notes + notes)
