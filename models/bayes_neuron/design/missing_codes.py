"""Numeric codes such as 999 and −999 that stand for a missing value."""

import numpy as np

from bayes_neuron.common.arrays import Array

_MAGNITUDES = [9.0, 99.9, 999.9, 99.99, 999.99] + [
    float(digits)
    for length in range(2, 10)
    for digits in ("9" * length, "9" * (length - 1) + "8", "9" * (length - 1) + "7", "8" * length, "7" * length)
]
CODES = np.sort([*_MAGNITUDES, *np.negative(_MAGNITUDES)])
_CODE_SET = frozenset(CODES.tolist())


def is_far_code(values: Array, minimum: float, maximum: float) -> Array:
    """Return which values are codes that lie further from the range than its width, or below a non-negative range."""
    width = maximum - minimum
    # A 9 beside the scale 1 to 5 may be a count, so one digit needs twice the distance.
    margins = np.where(np.abs(values) < 10, 2 * width, width)
    is_far = (values > maximum + margins) | (values < (0 if minimum >= 0 else minimum - margins))
    is_far[is_far] = np.isin(values[is_far], CODES)
    return is_far


def find_missing_codes(present_values: Array) -> list[float]:
    """Return the codes at either end of a column's values."""
    if present_values.max() not in _CODE_SET and present_values.min() not in _CODE_SET:
        return []
    distinct, counts = np.unique(present_values, return_counts=True)
    is_code = np.isin(distinct, CODES)
    ordinary = distinct[~is_code]
    # Among prices such as 199 and 499, 999 is a price too.
    if len(ordinary) < 2 or (ordinary % 10 >= 9).mean() > 0.5:
        return []
    is_missing = is_far_code(distinct, ordinary.min(), ordinary.max()) & ((np.abs(distinct) > 10) | (counts > 1))
    is_missing &= is_far_code(distinct, distinct[~is_missing].min(), distinct[~is_missing].max())
    return distinct[is_missing].tolist()
