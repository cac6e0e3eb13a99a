"""The declaration of every model in PyMC."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from bayes_neuron.common.arrays import Array
from bayes_neuron.model.posterior import FIXED, Posterior, create_posterior, validate_weight_names


def _declare_outcome(log_odds: Any, labels: Array, counts: Array | None, row_count: Any) -> None:
    observed = labels.astype(np.int64)
    if counts is None:
        pm.Bernoulli("t", logit_p=log_odds, observed=observed, shape=row_count, dims="row")
        return

    # The counts belong to the distribution, so that pm.compute_log_likelihood includes them.
    def compute_logp(value: Any, logit_p: Any) -> Any:
        return counts * pm.logp(pm.Bernoulli.dist(logit_p=logit_p), value)

    def create_distribution(logit_p: Any, size: Any) -> Any:
        return pm.Bernoulli.dist(logit_p=logit_p, size=size)

    options = {"observed": observed, "shape": row_count, "dims": "row", "dtype": "int64"}
    pm.CustomDist("t", log_odds, dist=create_distribution, logp=compute_logp, **options)


def declare_model(posterior: Posterior, column_names: Sequence[Any] | None = None, weights_name: str = "w") -> pm.Model:
    """Declare the posterior. Weights with a learned sd are non-centred.

    The free variables are `weights_name` or, with learned sds, `sd`, `standardized` and `standardized_levels_<i>`.
    In both cases `weights_name` and `levels_<i>` hold the weights of the design columns and of each group term.
    """
    data = posterior.data
    column_dimension = "weight" if weights_name == "w" else "column"
    with pm.Model(coords={column_dimension: column_names or range(len(posterior.precisions))}) as model:
        design = pm.Data("X", data.design, dims=("row", column_dimension))
        if posterior.sd_count:
            sds = pm.Exponential("sd", 1.0, shape=posterior.sd_count)
            standardized = pm.Normal("standardized", dims=column_dimension)
            column_sds = posterior.precisions**-0.5
            if (posterior.column_sd_indices != FIXED).any():
                column_sds = column_sds * pt.concatenate([sds, [1.0]])[posterior.column_sd_indices]
            weights = pm.Deterministic(weights_name, column_sds * standardized, dims=column_dimension)
        else:
            weights = pm.Normal(weights_name, mu=0.0, tau=posterior.precisions, dims=column_dimension)
        log_odds = design @ weights
        for index, group in enumerate(data.groups):
            standardized = pm.Normal(f"standardized_levels_{index}", shape=group.level_count)
            levels = pm.Deterministic(f"levels_{index}", sds[index - len(data.groups)] * standardized)
            is_intercept = (group.multipliers == 1).all()
            log_odds += levels[group.levels] if is_intercept else levels[group.levels] * group.multipliers
        if data.offset is not None:
            log_odds += data.offset
        _declare_outcome(log_odds, data.labels, data.counts, design.shape[0])
    return model


def neuron_model(
    X: ArrayLike,
    t: ArrayLike,
    alpha: ArrayLike = 1.0,
    *,
    counts: ArrayLike | None = None,
    names: Sequence[str] | None = None,
) -> pm.Model:
    """Declare P(t = 1 | x, w) = σ(w·x), with the prior w ~ Normal(0, 1/alpha).

    For new rows, call `pm.set_data({"X": new})` and then `pm.sample_posterior_predictive`.

    Parameters
    ----------
    X
        The inputs (rows, weights), used as given. Include a column of ones for a bias.
    t
        The labels, 0 or 1.
    alpha
        The prior precision: one number, or one for each column.
    counts
        The frequency of each row.
    names
        The names of the weights.
    """
    posterior = create_posterior(X, t, alpha, counts)
    return declare_model(posterior, validate_weight_names(names, len(posterior.precisions)))
