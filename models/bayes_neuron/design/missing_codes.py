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
# A code lies this many times further from the other values than any two neighbours among them lie apart.
MIN_GAP_RATIO = 4
# A 9 in more than this share of the rows is a value.
MAX_SINGLE_DIGIT_SHARE = 0.25


def _is_far(codes: Array, values: Array) -> Array:
    """Return which codes lie further from the sorted `values` than their range, or below non-negative ones."""
    # A 9 beside the scale 1 to 5 may be a count, so one digit needs twice the distance.
    margins = np.maximum(np.where(np.abs(codes) < 10, 2, 1) * np.ptp(values), MIN_GAP_RATIO * np.diff(values).max())
    return (codes > values[-1] + margins) | (codes < (0 if values[0] >= 0 else values[0] - margins))


def find_missing_codes(present_values: Array, counts: Array | None) -> list[float]:
    """Return the codes at either end of a column's values. `counts` holds the number of cases of each value."""
    if present_values.max() not in _CODE_SET and present_values.min() not in _CODE_SET:
        return []
    distinct, inverse = np.unique(present_values, return_inverse=True)
    sizes = np.bincount(inverse, counts)
    is_code = np.isin(distinct, CODES)
    ordinary = distinct[~is_code]
    # Among prices such as 199 and 499, 999 is a price too.
    if len(ordinary) < 2 or (ordinary % 10 >= 9).mean() > 0.5:
        return []
    is_plausible = (np.abs(distinct) > 10) | (
        (sizes > 1) & ((distinct < 0) | (sizes < MAX_SINGLE_DIGIT_SHARE * sizes.sum()))
    )
    is_missing = is_code & is_plausible & _is_far(distinct, ordinary)
    is_missing &= _is_far(distinct, distinct[~is_missing])
    return distinct[is_missing].tolist()
