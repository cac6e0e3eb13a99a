"""The linear predictor and the log likelihood. All analysis reaches the model through these and `refit`."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache
from statistics import NormalDist

import numpy as np

from bayes_neuron.common.arrays import Array, iter_chunk_slices
from bayes_neuron.design.expressions import Inputs
from bayes_neuron.design.model_data import ModelData
from bayes_neuron.design.variables import CategoricalVariable
from bayes_neuron.model.fitted import Draws
from bayes_neuron.model.spec import ModelSpec

# A row with missing values is completed this many times, and each draw uses one completion.
COMPLETION_COUNT = 64
PRODUCT_HEIGHT = 16
WIDE_PRODUCT_HEIGHT = 96
WIDE_COLUMN_COUNT = 64


def multiply_in_blocks(columns: Array, weights: Array) -> Array:
    """Return columns @ weights.T. Every product has one shape, so a row's rounding ignores the rows around it."""
    row_count, column_count = columns.shape
    height = PRODUCT_HEIGHT if column_count < WIDE_COLUMN_COUNT else WIDE_PRODUCT_HEIGHT
    padded = np.zeros((-(-row_count // height) * height, column_count))
    padded[:row_count] = columns
    return (padded.reshape(-1, height, column_count) @ weights.T).reshape(-1, len(weights))[:row_count]


@cache
def get_new_level_scores(draw_count: int, term_index: int) -> Array:
    """Return stratified standard normal scores in a fixed random order, so that predictions repeat."""
    scores = np.array([NormalDist().inv_cdf((index + 0.5) / draw_count) for index in range(draw_count)])
    return np.random.default_rng(term_index).permutation(scores)


def _add_group_effects(spec: ModelSpec, draws: Draws, inputs: Inputs, log_odds: Array) -> None:
    draw_count = log_odds.shape[1]
    for index, term in enumerate(spec.group_terms):
        levels, inverse = np.unique(term.find_levels(inputs), return_inverse=True)
        is_new = levels < 0
        effects = np.empty((len(levels), draw_count))
        effects[~is_new] = draws.levels[index][draws.level_rows[None, :], levels[~is_new, None]]
        positions = (np.arange(draw_count) - 1 - levels[is_new, None]) % draw_count
        effects[is_new] = get_new_level_scores(draw_count, index)[positions] * draws.group_sds[:, index]
        log_odds += effects[inverse] * term.build_columns(inputs) if term.factors else effects[inverse]


def compute_complete_log_odds(spec: ModelSpec, draws: Draws, inputs: Inputs, columns: Array) -> Array:
    """Return the log odds (rows, draws) of rows without gaps, whose reported columns are `columns`."""
    log_odds = multiply_in_blocks(columns, draws.weights)
    _add_group_effects(spec, draws, inputs, log_odds)
    if spec.offsets:
        log_odds += spec.compute_offset(inputs)[:, None]
    return log_odds


def _compute_imputed(spec: ModelSpec, draws: Draws, values: Array) -> Array:
    draw_count = len(draws.weights)
    inputs = spec.complete_inputs(values, COMPLETION_COUNT)
    columns = spec.build_completed_columns(inputs, COMPLETION_COUNT)
    if draw_count < COMPLETION_COUNT:
        log_odds = compute_complete_log_odds(spec, draws, inputs, columns)
        return log_odds.reshape(len(values), COMPLETION_COUNT, draw_count).mean(axis=1)
    completions = np.arange(draw_count) % COMPLETION_COUNT
    log_odds = np.empty((len(values), draw_count))
    for completion in range(COMPLETION_COUNT):
        selected = slice(completion, None, COMPLETION_COUNT)
        log_odds[:, selected] = multiply_in_blocks(columns[selected], np.ascontiguousarray(draws.weights[selected]))
    if spec.offsets:
        log_odds += spec.compute_offset(inputs).reshape(len(values), -1)[:, completions]
    # A varying slope takes the mean of its input's completions.
    mean_values = inputs.values.reshape(len(values), COMPLETION_COUNT, -1).mean(axis=1)
    for index, variable in enumerate(spec.variables if spec.group_terms else ()):
        if isinstance(variable, CategoricalVariable):
            mean_values[:, index] = np.where(np.isnan(values[:, index]), variable.typical_value, values[:, index])
    _add_group_effects(spec, draws, spec.create_inputs(mean_values), log_odds)
    return log_odds


def iter_linear_predictor(spec: ModelSpec, draws: Draws, values: Array) -> Iterator[tuple[Array, Array]]:
    """Yield row indices and their log odds (rows, draws), in chunks that fit in the cache."""
    draw_count, column_count = draws.weights.shape
    is_incomplete = np.isnan(values).any(axis=1)
    complete_rows = np.flatnonzero(~is_incomplete)
    chunk_height = max(1, 65_000 // draw_count // PRODUCT_HEIGHT) * PRODUCT_HEIGHT
    if column_count >= WIDE_COLUMN_COUNT or spec.group_terms:
        chunk_height = max(chunk_height, 2 * WIDE_PRODUCT_HEIGHT)
    # Building columns has a cost per term, so it covers many chunks at once.
    for block in iter_chunk_slices(len(complete_rows), column_count, max(500_000, 400 * column_count)):
        rows = complete_rows[block]
        block_values = values[block] if len(complete_rows) == len(values) else values[rows]
        columns = spec.build_columns(spec.create_inputs(block_values))
        for chunk in iter_chunk_slices(len(rows), 1, chunk_height):
            inputs = spec.create_inputs(block_values[chunk])
            yield rows[chunk], compute_complete_log_odds(spec, draws, inputs, columns[chunk])
    incomplete_rows = np.flatnonzero(is_incomplete)
    elements_per_row = max(draw_count, COMPLETION_COUNT * column_count)
    for chunk in iter_chunk_slices(len(incomplete_rows), elements_per_row, 4_000_000):
        yield incomplete_rows[chunk], _compute_imputed(spec, draws, values[incomplete_rows[chunk]])


def compute_linear_predictor(spec: ModelSpec, draws: Draws, values: Array) -> Array:
    """Return the log odds (rows, draws) of rows of variable values, imputing any NaN."""
    result = np.empty((len(values), len(draws.weights)))
    for rows, log_odds in iter_linear_predictor(spec, draws, values):
        result[rows] = log_odds
    return result


def compute_training_log_odds(data: ModelData, draws: Draws) -> Array:
    """Return the log odds (rows, draws) of training rows, exactly as they entered the likelihood."""
    log_odds = data.design @ draws.weights.T
    for group, levels in zip(data.groups, draws.levels, strict=True):
        log_odds += levels[draws.level_rows[None, :], group.levels[:, None]] * group.multipliers[:, None]
    return log_odds if data.offset is None else log_odds + data.offset[:, None]


def compute_log_likelihood(data: ModelData, draws: Draws) -> Array:
    """Return the log likelihood (rows, draws) of one case of each row."""
    return -np.logaddexp(0, compute_training_log_odds(data, draws) * (1 - 2 * data.labels[:, None]))


def restrict_model(spec: ModelSpec, draws: Draws, names: Collection[str]) -> tuple[ModelSpec, Draws, list[int]]:
    """Return the bias and the terms that involve `names` as a model, with the indices of its variables."""
    term_indices = sorted({index for name in names for index in spec.term_indices_by_variable[name]})
    terms = [spec.terms[index] for index in term_indices]
    offsets = [offset for offset in spec.offsets if not set(names).isdisjoint(offset.variable_names)]
    used_names = {*names, *(name for term in terms for name in term.variable_names)}
    used_names.update(name for offset in offsets for name in offset.variable_names)
    variable_indices = sorted(spec.variable_indices[name] for name in used_names)
    dense_count = len(spec.dense_terms)
    columns = np.r_[(0, *(spec.get_term_columns(index) for index in term_indices if index < dense_count))]
    groups = [index - dense_count for index in term_indices if index >= dense_count]
    levels = tuple(draws.levels[index] for index in groups)
    variables = [spec.variables[index] for index in variable_indices]
    return (
        replace(spec, variables=variables, terms=terms, offsets=offsets, imputer=None, observed_combinations=[]),
        Draws(draws.weights[:, columns], draws.group_sds[:, groups], levels, draws.level_rows),
        variable_indices,
    )


class Counterfactual:
    """Log odds of complete rows with some variables changed. Terms that involve none of them are computed once.

    `draws` must give a new level no effect, since `restrict_model` renumbers the terms on which such draws depend.
    """

    def __init__(self, spec: ModelSpec, draws: Draws, inputs: Inputs, log_odds: Array, names: Collection[str]) -> None:
        self._spec, self._draws, indices = restrict_model(spec, draws, names)
        self._values = inputs.values[:, indices]
        # A missing-value indicator keeps its value, so it stays in the remainder.
        self._remainder = log_odds - compute_linear_predictor(self._spec, self._draws, self._values)

    def compute_log_odds(self, changes: dict[str, Array | float]) -> Array:
        """Return log odds (rows, draws). With a single fixed row, each change may be an array of values."""
        row_count = max(len(self._values), *map(np.size, changes.values()))
        values = np.array(np.broadcast_to(self._values, (row_count, self._values.shape[1])), order="F")
        for name, new_values in changes.items():
            values[:, self._spec.variable_indices[name]] = new_values
        return self._remainder + compute_linear_predictor(self._spec, self._draws, values)


def remove_level_effects(draws: Draws, term_indices: Collection[int] = ()) -> Draws:
    """Return draws in which a new level has no effect, nor has any level of the group terms at `term_indices`."""
    levels = tuple(
        np.broadcast_to(0.0, values.shape) if index in term_indices else values
        for index, values in enumerate(draws.levels)
    )
    return draws._replace(group_sds=0 * draws.group_sds, levels=levels)
