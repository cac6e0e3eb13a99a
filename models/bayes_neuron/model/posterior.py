"""The posterior that a sampler receives, and its construction from a user's arrays."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayes_neuron.common.arrays import Array
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import format_list
from bayes_neuron.common.limits import validate_design_size
from bayes_neuron.design.model_data import ModelData

FIXED = -1
MAX_MAGNITUDE = 1e100


class Posterior(NamedTuple):
    """Logistic regression with independent zero-mean Gaussian priors.

    A design column has a fixed precision, or the precision 1/sd² of a learned sd. Each group term has its own
    learned sd, numbered after those of the columns. Every learned sd has an Exponential(1) prior.
    """

    data: ModelData
    precisions: Array  # (columns,); 1 where the sd is learned
    sd_indices: Array | None = None  # (columns,): FIXED, or the index of the learned sd

    @property
    def column_sd_indices(self) -> Array:
        return np.full(len(self.precisions), FIXED) if self.sd_indices is None else self.sd_indices

    @property
    def sd_count(self) -> int:
        return (0 if self.sd_indices is None else int(self.sd_indices.max()) + 1) + len(self.data.groups)

    @property
    def weight_sd_indices(self) -> Array:
        """FIXED or the index of the learned sd, for every weight including the group levels."""
        group_indices = np.arange(self.sd_count - len(self.data.groups), self.sd_count)
        level_counts = [group.level_count for group in self.data.groups]
        return np.concatenate([self.column_sd_indices, np.repeat(group_indices, level_counts)])

    def compute_weight_precisions(self, sds: Array) -> Array:
        """Return the prior precision of every weight, given the learned sds."""
        precisions = np.append(sds**-2.0, 1.0)[self.weight_sd_indices]
        precisions[: len(self.precisions)] *= self.precisions
        return precisions

    def replace_data(self, **changes: object) -> "Posterior":
        return self._replace(data=self.data._replace(**changes))  # type: ignore[arg-type]


def convert_to_floats(name: str, values: ArrayLike) -> Array:
    try:
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(float), np.nan)
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers only ({error}). For a table with text, use fit().") from error


def validate_inputs(X: ArrayLike, column_count: int | None = None) -> Array:
    if len(shape := getattr(X, "shape", ())) == 2:
        validate_design_size(*shape)
    inputs = convert_to_floats("X", X)
    if inputs.ndim != 2 or inputs.shape[1] == 0:
        raise InputError(f"X must have the shape (rows, weights), not {inputs.shape}. For one input, use X[:, None].")
    if column_count not in (None, inputs.shape[1]):
        raise InputError(f"X must have one column for each of the {column_count} weights, not {inputs.shape[1]}.")
    if inputs.size and not -MAX_MAGNITUDE < inputs.min() <= inputs.max() < MAX_MAGNITUDE:
        row, column = np.argwhere(~(np.abs(inputs) < MAX_MAGNITUDE))[0]
        raise InputError(f"X[{row}, {column}] is {inputs[row, column]}. Every input must be finite and below 1e100.")
    return inputs


def create_posterior(X: ArrayLike, t: ArrayLike, alpha: ArrayLike, counts: ArrayLike | None = None) -> Posterior:
    """Validate the arguments of the array functions."""
    inputs = validate_inputs(X)
    labels = convert_to_floats("t", t)
    precisions = convert_to_floats("alpha", alpha)
    frequencies = None if counts is None else convert_to_floats("counts", counts)
    row_count, column_count = inputs.shape
    if labels.shape != (row_count,):
        raise InputError(f"t must hold one label for each of the {row_count} rows of X, not the shape {labels.shape}.")
    if (is_invalid := (labels != 0) & (labels != 1)).any():
        raise InputError(f"t must hold only 0 and 1, but holds {format_list(np.unique(labels[is_invalid]))}.")
    if precisions.shape not in ((), (column_count,)) or not 0 < precisions.min() <= precisions.max() < np.inf:
        raise InputError(
            f"alpha is a precision: give one positive number, or one for each of the {column_count} columns of X."
        )
    if frequencies is not None and (
        frequencies.shape != (row_count,) or not (np.isfinite(frequencies) & (frequencies >= 0)).all()
    ):
        raise InputError(f"counts must hold one non-negative number for each of the {row_count} rows of X.")
    return Posterior(ModelData(inputs, labels, frequencies), np.full(column_count, precisions))


def validate_weight_names(names: Sequence[str] | None, column_count: int) -> list[str] | list[int]:
    if names is None:
        return list(range(column_count))
    if not isinstance(names, Collection) or not len(set(names)) == len(names) == column_count:
        raise InputError(f"names must give a unique name to each of the {column_count} columns of X.")
    return list(names)
