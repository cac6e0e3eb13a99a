"""Numbers, lists and argument names formatted for a terminal or a page."""

import math
import re
from collections.abc import Iterable
from numbers import Integral

_ARGUMENT = re.compile(r"`([a-z_]+)=([^`]*)`")
_FLAG_NAMES = {"priors": "prior"}


def format_number(value: float) -> str:
    """Return three significant digits, or all digits of the integer part."""
    if math.isnan(value):
        return "\N{EN DASH}"
    if isinstance(value, Integral) or 99.95 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value else "0"


def format_value(value: float) -> str:
    """Format a value of an input variable."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def format_ratio(value: float) -> str:
    """Return enough digits to distinguish the ratio from 1: an odds ratio per dollar may be 1.000021."""
    if 1e-12 < abs(value - 1) < 0.1:
        return f"{value:.{1 - math.floor(math.log10(abs(value - 1)))}f}"
    return format_number(value)


def format_probability(value: float) -> str:
    """Format a probability estimated from draws, which cannot establish exactly 0 or 1."""
    if value < 0.001:
        return "<0.001"
    if value > 0.999:
        return ">0.999"
    return f"{value:.3f}"


def format_percentage(share: float) -> str:
    return f"{100 * share:#.3g}".rstrip(".") + "%"


def format_points(difference: float) -> str:
    """Format a difference of probabilities in percentage points, with two significant digits below 1."""
    points = 100 * difference
    if abs(points) >= 1 or abs(points) < 1e-9:
        return f"{points:+.1f}"
    return f"{points:+.{1 - math.floor(math.log10(abs(points)))}f}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Join items with commas, truncating a long list."""
    texts = [str(item) for item in items]
    if len(texts) <= max_count + 1:
        return ", ".join(texts)
    return f"{', '.join(texts[:max_count])} and {len(texts) - max_count:,} more"


def format_flag(argument_name: str) -> str:
    return "--" + _FLAG_NAMES.get(argument_name, argument_name).replace("_", "-")


def convert_arguments_to_flags(text: str) -> str:
    """Rewrite each `name=value` in a message as the command line's --name value."""

    def convert_match(match: re.Match[str]) -> str:
        name, value = match.groups()
        if value in ("", "True", "[]"):
            return format_flag(name)
        if re.fullmatch(r'"[\w.,]+"', value):
            value = value.strip('"')
        return f"{format_flag(name)} {value}"

    return _ARGUMENT.sub(convert_match, text)


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Append a number to each name that repeats an earlier one."""
    result: dict[str, None] = {}
    for name in names:
        candidate = name
        suffix = 1
        while candidate in result:
            suffix += 1
            candidate = f"{name} ({suffix})"
        result[candidate] = None
    return list(result)
