"""The array type, chunked iteration, and aligned allocation."""

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

CACHE_LINE_BYTES = 64


def iter_chunk_slices(length: int, elements_per_item: int, max_elements: int = 250_000) -> Iterator[slice]:
    """Split `range(length)` into slices that each cover about `max_elements` array elements."""
    step = max(1, max_elements // max(1, elements_per_item))
    return (slice(start, start + step) for start in range(0, length, step))


def allocate_aligned(shape: tuple[int, ...], dtype: type = np.float64) -> Array:
    """Return zeros that start on a cache line, so that no vector load crosses one and no threads share one."""
    byte_count = np.dtype(dtype).itemsize * math.prod(shape)
    buffer = np.zeros(byte_count + 2 * CACHE_LINE_BYTES, np.uint8)
    start = -buffer.__array_interface__["data"][0] % CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype).reshape(shape)


def copy_aligned(values: Array, dtype: type = np.float64) -> Array:
    result = allocate_aligned(values.shape, dtype)
    result[...] = values
    return result


def find_unique_rows(values: Array) -> tuple[Array, Array]:
    """Return the index of each distinct row's first occurrence, and each row's position in that index."""
    if values.shape[1] == 0:
        return np.arange(min(1, len(values))), np.zeros(len(values), int)
    rows = np.ascontiguousarray(values)
    records = rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel()
    _, first_indices, inverse = np.unique(records, return_index=True, return_inverse=True)
    return first_indices, inverse


def count_usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
