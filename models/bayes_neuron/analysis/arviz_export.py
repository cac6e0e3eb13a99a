"""A fit as a DataTree with every group that ArviZ's functions need."""

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.sparse.linalg import splu

from bayes_neuron.analysis.estimation import build_training_weight_map
from bayes_neuron.analysis.linear_predictor import compute_log_likelihood, compute_training_log_odds
from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.messages import logger
from bayes_neuron.common.probability import compute_sigmoid
from bayes_neuron.design.model_data import ModelData
from bayes_neuron.model.fitted import Draws, FittedModel, get_sd_unit_scales
from bayes_neuron.model.posterior import FIXED
from bayes_neuron.model.training_data import TrainingData
from bayes_neuron.model.weight_map import WeightMap

MAX_ELEMENTS = 100_000_000
MIN_DRAW_COUNT = 400
PRIOR_DRAW_COUNT = 500


def _compute_log_prior(weight_map: WeightMap, weights: Array) -> Array:
    """Return the log density, up to a constant, of the weights whose prior is fixed."""
    root = weight_map.matrix @ sparse.diags_array(weight_map.precisions**-0.5)
    # The least-norm scores, from the augmented system: the covariance of a year's powers is singular in rounding.
    system = sparse.block_array([[sparse.eye_array(root.shape[1]), root.T], [root, None]], format="csc")
    right_sides = np.vstack([np.zeros((root.shape[1], len(weights))), (weights - weight_map.shift).T])
    scores = splu(system).solve(right_sides)[: root.shape[1]].T
    return -0.5 * (scores[:, weight_map.sd_indices == FIXED] ** 2).sum(axis=1)


def _draw_from_prior(model: FittedModel, weight_map: WeightMap, rng: np.random.Generator) -> tuple[Draws, Array]:
    sds = rng.exponential(size=(PRIOR_DRAW_COUNT, len(model.spec.sd_names)))
    scales = np.column_stack([sds, np.ones(len(sds))])[:, weight_map.sd_indices] / np.sqrt(weight_map.precisions)
    group_sds = sds[:, sds.shape[1] - len(model.spec.group_terms) :]
    levels = tuple(
        sd[:, None] * rng.standard_normal((len(sds), term.level_count))
        for sd, term in zip(group_sds.T, model.spec.group_terms, strict=True)
    )
    weights = weight_map.convert_weights(scales * rng.standard_normal(scales.shape))
    return Draws(weights, group_sds, levels, np.arange(len(sds))), sds


def _simulate_outcomes(data: ModelData, draws: Draws, rng: np.random.Generator) -> Array:
    outcomes = np.empty((len(draws.weights), len(data.labels)), np.int8 if data.counts is None else int)
    for rows in iter_chunk_slices(len(data.labels), len(draws.weights)):
        probabilities = compute_sigmoid(compute_training_log_odds(data.select_rows(rows), draws)).T
        if data.counts is None:
            outcomes[:, rows] = rng.random(probabilities.shape) < probabilities
        else:
            outcomes[:, rows] = rng.binomial(data.counts[rows].astype(int), probabilities)
    return outcomes


def export_to_arviz(model: FittedModel, training: TrainingData) -> xr.DataTree:
    """Counted rows are written out as cases, so that ArviZ leaves out one case at a time, as `evaluate` does."""
    data = training.build_model_data(model.spec)
    max_case_count = MAX_ELEMENTS // MIN_DRAW_COUNT
    if len(data.labels) > max_case_count:
        raise InputError(
            f"to_arviz takes at most {max_case_count:,} rows, not {len(data.labels):,}. Use evaluate or compare_models."
        )
    if data.counts is not None and data.counts.sum() <= max_case_count:
        data = data.select_rows(np.repeat(np.arange(len(data.labels)), data.counts.astype(int)))._replace(counts=None)
    elif data.counts is not None:
        logger.warning(
            f"Beyond {max_case_count:,} cases, each observation is a whole counted row, which az.loo leaves out at "
            "once."
        )
    chain_count, draw_count = model.idata["posterior"]["w"].shape[:2]
    stride = -(-chain_count * draw_count * len(data.labels) // MAX_ELEMENTS)
    groups = {
        name: model.idata[name].to_dataset().isel(draw=slice(None, None, stride)) for name in model.idata.children
    }
    draws = model.draws.select(np.arange(chain_count * draw_count).reshape(chain_count, -1)[:, ::stride].ravel())
    posterior = groups["posterior"]
    shape = (chain_count, posterior.sizes["draw"])
    rng = np.random.default_rng(model.metadata.arguments["seed"])
    weight_map = build_training_weight_map(model.spec, training)
    log_likelihood = np.empty((len(draws.weights), len(data.labels)))
    for rows in iter_chunk_slices(len(data.labels), len(draws.weights)):
        log_likelihood[:, rows] = compute_log_likelihood(data.select_rows(rows), draws).T * data.frequencies[rows]
    prior_draws, prior_sds = _draw_from_prior(model, weight_map, rng)
    name = model.spec.outcome.target.replace("/", "_")
    observation = {"observation": np.arange(len(data.labels))}
    sample_dims = ("chain", "draw")
    coordinates = {dimension: posterior[dimension] for dimension in sample_dims}
    prior_coordinates = {"chain": [0], "draw": np.arange(PRIOR_DRAW_COUNT)}

    def create_outcome_group(values: Array, sample_coordinates: dict) -> xr.Dataset:
        values = values.reshape(len(sample_coordinates["chain"]), -1, len(data.labels))
        return xr.Dataset({name: ((*sample_dims, "observation"), values)}, sample_coordinates | observation)

    prior_weights = prior_draws.weights[None, :, : posterior.sizes["weight"]]
    prior = xr.Dataset({"w": (posterior["w"].dims, prior_weights)}, prior_coordinates | {"weight": posterior["weight"]})
    log_prior = xr.Dataset(
        {"w": (sample_dims, _compute_log_prior(weight_map, draws.weights).reshape(shape))}, coordinates
    )
    if model.spec.sd_names:
        scales = get_sd_unit_scales(model.spec)
        prior["sd"] = xr.DataArray(
            prior_sds[None] * scales, prior_coordinates | {"term": posterior["term"]}, posterior["sd"].dims
        )
        log_prior["sd"] = -(posterior["sd"] / scales).sum("term")
    groups |= {
        "log_likelihood": create_outcome_group(log_likelihood, coordinates),
        "log_prior": log_prior,
        "observed_data": xr.Dataset({name: ("observation", (data.labels * data.frequencies).astype(int))}, observation),
        "posterior_predictive": create_outcome_group(_simulate_outcomes(data, draws, rng), coordinates),
        "prior": prior,
        "prior_predictive": create_outcome_group(_simulate_outcomes(data, prior_draws, rng), prior_coordinates),
    }
    return xr.DataTree.from_dict(groups)
