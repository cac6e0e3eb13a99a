"""Size limits, checked before memory is allocated."""

from bayes_neuron.common.errors import InputError

MAX_CELLS = 400_000_000
MAX_WEIGHTS = 50_000
MAX_DIMENSIONS = 5_000
MAX_CATEGORY_LEVELS = 1_000
MAX_GROUP_LEVELS = 200_000
MAX_DRAW_ELEMENTS = 900_000_000
STATISTICS_PER_DRAW = 8


def validate_cell_count(row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_CELLS:
        raise InputError(
            f"About {row_count:,} rows by {column_count:,} columns make {row_count * column_count:,} cells; the limit "
            f"is {MAX_CELLS:,}. Use fewer inputs, sample the rows, or merge equal rows and set `counts=`."
        )


def validate_design_size(row_count: int, weight_count: int) -> None:
    if weight_count > MAX_WEIGHTS:
        raise InputError(f"The model has {weight_count:,} weights; the limit is {MAX_WEIGHTS:,}. Use fewer inputs.")
    if min(row_count, weight_count) > MAX_DIMENSIONS:
        raise InputError(
            f"The model has {row_count:,} rows and {weight_count:,} weights; one of the two must be at most "
            f"{MAX_DIMENSIONS:,}. Use fewer inputs, or move a category with many levels to `groups=`."
        )
    validate_cell_count(row_count, weight_count)


def count_draw_elements(chain_count: int, draw_count: int, weight_count: int, level_count: int = 0) -> int:
    """Return the memory of a run in 4-byte elements: large group terms are stored in single precision."""
    return chain_count * draw_count * (2 * (weight_count + STATISTICS_PER_DRAW) + level_count)


def validate_draw_count(chain_count: int, draw_count: int, weight_count: int, level_count: int = 0) -> None:
    element_count = count_draw_elements(chain_count, draw_count, weight_count, level_count)
    if element_count > MAX_DRAW_ELEMENTS:
        raise InputError(
            f"{chain_count:,} chains of {draw_count:,} draws of {weight_count + level_count:,} weights need "
            f"{4e-9 * element_count:,.1f} GB; the limit is {4e-9 * MAX_DRAW_ELEMENTS:.1f} GB. "
            "Decrease `draws=` or `chains=`."
        )
