"""A test table as observations, and how far its rows are known to be unseen."""

import numpy as np
import pandas as pd

from bayes_neuron.analysis.linear_predictor import compute_linear_predictor
from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import format_list
from bayes_neuron.common.messages import Message, create_warning
from bayes_neuron.design.expressions import ROW_NAME
from bayes_neuron.design.new_rows import NewRows
from bayes_neuron.design.observations import Observations
from bayes_neuron.model.fitted import Draws, FittedModel
from bayes_neuron.model.spec import ModelSpec
from bayes_neuron.tables.table import Table

# Equal rows show reuse only if at most this share of the training rows equal one another.
MAX_DUPLICATE_SHARE = 0.05
# Matches up to this many times the training rows' own rate of duplicates are coincidence.
COINCIDENCE_FACTOR = 3


def hide_row_levels(spec: ModelSpec, observations: Observations) -> Observations:
    """Return training rows as they would be read from a new table, in which a row's own level is unknown."""
    if ROW_NAME not in spec.variable_indices:
        return observations
    values = observations.values.copy()
    values[:, spec.variable_indices[ROW_NAME]] = spec.get_variable(ROW_NAME).typical_value
    return observations._replace(values=values)


def compute_event_log_odds(spec: ModelSpec, draws: Draws, observations: Observations) -> float:
    """Return the mean log odds of the complete events: a fingerprint of the table that reveals no row."""
    rows = np.flatnonzero(observations.labels)
    rows = rows[~np.isnan(observations.values).any(axis=1)[rows]]
    weights = observations.frequencies[rows]
    values = hide_row_levels(spec, observations.select_rows(rows)).values
    log_odds = compute_linear_predictor(spec, draws.compute_mean(), values)[:, 0]
    return float(weights @ log_odds / max(weights.sum(), 1))


def is_training_table(model: FittedModel, observations: Observations) -> bool:
    metadata = model.metadata
    if observations.frequencies.sum() != metadata.case_count:
        return False
    base_rate = np.average(observations.labels, weights=observations.counts)
    fingerprint = base_rate, compute_event_log_odds(model.spec, model.draws, observations)
    is_thinned = bool(model.draws.levels) and len(model.draws.levels[0]) < len(model.draws.weights)
    expected = (metadata.base_rate, metadata.event_log_odds)
    return np.allclose(fingerprint, expected, rtol=1e-9, atol=[0, 0.01 * is_thinned])


def extract_observations(model: FittedModel, table: Table, rows: NewRows) -> tuple[Observations, list[Message]]:
    outcome = model.spec.outcome
    is_record = ~table.find_empty_rows() & ~table.frame.index.isin(list(table.short_rows))
    records = table.select_rows(is_record)
    counts = outcome.count_cases(records)
    is_unlabelled = np.isnan(counts.totals)
    is_used = rows.is_usable[is_record] & ~is_unlabelled
    messages = []
    if outcome.counts and not table.has_column(outcome.counts):
        text = f"The table has no column {outcome.counts!r} of counts, so each row is taken as one case."
        messages.append(create_warning("counts_absent", text))
    reasons = [
        *np.where(is_unlabelled, "no outcome", rows.notes[is_record])[~is_used],
        *(f"the row {description}" for description in table.short_rows.values()),
    ]
    if reasons:
        described = format_list(
            (f"{reason} ({count:,})" for reason, count in pd.Series(reasons).value_counts().items()), 5
        )
        messages.append(
            Message(
                "rows_unscored",
                f"{len(reasons):,} of {is_used.sum() + len(reasons):,} rows could not be scored: {described}.",
            )
        )
    if not counts.totals[is_used].any():
        raise InputError(
            " ".join(["The table has no row to score.", *messages, "It needs the inputs and the outcome."])
        )
    values = rows.values[is_record][is_used]
    for term in {term.grouping_names: term for term in model.spec.group_terms}.values():
        name = ":".join(term.grouping_names)
        new_count = (term.find_levels(model.spec.create_inputs(values)) < 0).sum()
        text = (
            f"{new_count:,} of the rows are in new groups of {name}, and {len(values) - new_count:,} in known groups."
        )
        messages.append(Message("group_novelty", text))
    return Observations.from_counts(values, counts, records.frame.index, np.flatnonzero(is_used)), messages


def _hash_rows(observations: Observations) -> Array:
    frame = pd.DataFrame(np.nan_to_num(observations.values, nan=np.pi).astype(np.float32) + 0.0)
    return pd.util.hash_pandas_object(frame.assign(label=observations.labels), index=False).to_numpy()


def find_training_rows(observations: Observations, training: Observations | None) -> tuple[Array, Message]:
    """Return which observations are training rows, and a message that says what was checked."""
    none_seen = np.zeros(len(observations.labels), bool)
    unchecked = "so only the whole training table would have been recognised. Keep training rows out of a test table."
    if training is None:
        return none_seen, Message("overlap_unchecked", f"A saved model keeps no rows, {unchecked}")
    hashes = pd.Series(_hash_rows(training))
    duplicate_share = hashes.duplicated(keep=False).mean()
    if duplicate_share > MAX_DUPLICATE_SHARE or training.counts is not None:
        return none_seen, Message("overlap_unchecked", f"Equal rows are common in these data, {unchecked}")
    is_seen = pd.Series(_hash_rows(observations)).isin(hashes).to_numpy()
    if is_seen.mean() <= COINCIDENCE_FACTOR * (duplicate_share + 1 / len(hashes)):
        return none_seen, Message(
            "overlap_checked", "The rows were compared with the training rows, and do not repeat them."
        )
    text = f"{is_seen.sum():,} of the {len(is_seen):,} rows equal a training row, and were not scored as test rows."
    return is_seen, create_warning("training_rows_excluded", text)
