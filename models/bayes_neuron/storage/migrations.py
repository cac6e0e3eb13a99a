"""Each function converts the JSON of one released format to the next. They use no class of the current code."""

from collections.abc import Callable
from typing import Any

type Record = dict[str, Any]


def _convert_version_1_column(column: Record, is_raw: bool) -> tuple[Record, Record]:
    """Return the column's variable and its term."""
    name = column["name"]
    factor: Record = {"expression": ["variable", name]}
    if "levels" in column:
        level_count = len(column["levels"])
        variable = {"name": name, "levels": column["levels"], "shares": column["shares"], "group": False}
        factor |= {
            "kind": "category",
            "codes": list(map(float, range(level_count))),
            "levels": column["levels"],
            "centers": [0.0] * level_count if is_raw else column["shares"],
        }
    else:
        variable = {
            "name": name,
            "mean": column["mean"],
            "sd": column["sd"],
            "min": column["low"],
            "max": column["high"],
            "binary": column["two_valued"],
            "symbol": column.get("symbol", ""),
            "decimal": None,
            "missing_codes": False,
            "date": False,
            "day_first": None,
        }
        scale = column["high"] - column["low"] if column["two_valued"] else column["sd"]
        factor |= {
            "kind": "number",
            "center": 0.0 if is_raw else column["mean"],
            "scale": 1.0 if is_raw else scale,
            "origin": 0.0,
        }
    return variable, {"kind": "linear", "name": name, "factors": [factor]}


def _migrate_version_1(record: Record) -> Record:
    is_raw = record["encoding"]["raw"]
    columns = [_convert_version_1_column(column, is_raw) for column in record["encoding"]["columns"]]
    outcome = dict(record["outcome"])
    fit = dict(record["record"])
    fit["event_log_odds"] = fit.pop("event_activation")
    # With these, the recorded arguments still repeat the fit.
    fit["arguments"] = fit["arguments"] | {"missing": "drop", "groups": []}
    messages = [{"severity": "error", "code": "format_1", "text": text} for text in record["verdict"]["problems"]]
    for text in record["verdict"]["notes"]:
        severity = "warning" if text.startswith("WARNING: ") else "note"
        messages.append({"severity": severity, "code": "format_1", "text": text.removeprefix("WARNING: ")})
    return {
        "formula": f"`{outcome['target']}` ~ " + " + ".join(f"`{variable['name']}`" for variable, _ in columns),
        "outcome": outcome | {"other_labels": [outcome["other"]], "categorical": False},
        "variables": [variable for variable, _ in columns],
        "terms": [term for _, term in columns],
        "offsets": [],
        "imputation": None,
        "observed_combinations": [],
        "prior": {
            "scaling": "raw" if is_raw else "standard",
            "alpha": fit["alpha"],
            "alpha_learned": False,
            "informative": {},
        },
        "fit": fit,
        "messages": messages,
        "diagnostics": record["diagnostics"],
    }


def _list_version_2_codes(minimum: float, maximum: float) -> list[float]:
    """Return the values that a model of format 2 takes for missing in a column with this training range."""
    magnitudes = [9.0, 99.9, 999.9, 99.99, 999.99]
    for length in range(2, 10):
        nines = 10.0**length - 1
        magnitudes += [nines, nines - 1, nines - 2, nines / 9 * 8, nines / 9 * 7]
    codes = []
    for magnitude in magnitudes:
        margin = (maximum - minimum) * (2 if magnitude < 10 else 1)
        lower_limit = 0 if minimum >= 0 else minimum - margin
        codes += [code for code in (magnitude, -magnitude) if not lower_limit <= code <= maximum + margin]
    return sorted(codes)


def _convert_version_2_variable(variable: Record) -> Record:
    if "levels" in variable:
        return variable | {"gaps": False}
    codes = _list_version_2_codes(variable["min"], variable["max"]) if variable["missing_codes"] else []
    return variable | {"missing_codes": codes}


def _migrate_version_2(record: Record) -> Record:
    return record | {
        "variables": list(map(_convert_version_2_variable, record["variables"])),
        "terms": [term | {"center": 0.0} if term["kind"] == "linear" else term for term in record["terms"]],
        "failed_checks": [],
    }


_MIGRATIONS: dict[int, Callable[[Record], Record]] = {1: _migrate_version_1, 2: _migrate_version_2}
FORMAT_VERSION = max(_MIGRATIONS) + 1


def migrate_record(record: Record, version: int) -> Record:
    for step in range(version, FORMAT_VERSION):
        record = _MIGRATIONS[step](record)
    return record
