"""The exception for invalid input, and validators for scalar arguments.

Messages write an argument as `name=` or `name=value` in backticks. The command line shows it as a flag.
"""

import math
import os
from collections.abc import Collection
from numbers import Integral, Real
from pathlib import Path


class InputError(ValueError):
    """Invalid input. The message names the cause and the remedy."""


def validate_integer(name: str, value: object, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"`{name}=` must be an integer of at least {minimum}, not {value!r}.")


def validate_finite(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"`{name}=` must be a finite number, not {value!r}.")


def validate_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"`{name}=` must be a positive number, not {value!r}.")


def validate_fraction(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"`{name}=` must lie between 0 and 1, not {value!r}.")


def validate_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"`{name}=` must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def validate_boolean(name: str, value: object) -> None:
    if type(value).__name__ != "bool":  # NumPy's bool has the same name
        raise InputError(f"`{name}=` must be True or False, not {value!r}.")


def reject_unknown_arguments(arguments: Collection[str], allowed: Collection[str]) -> None:
    for name in arguments:
        if name not in allowed:
            raise InputError(f"There is no argument {name!r}. The remaining arguments are {', '.join(allowed)}.")


def parse_path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"`{name}=` must be a path, not a {type(value).__name__}.")
    return Path(value).expanduser()
