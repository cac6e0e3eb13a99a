"""A directory of results, replaced as a whole."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_neuron.common.errors import InputError
from bayes_neuron.common.files import stage_output_files

# Names that a user's own files may also have.
_GENERIC_NAMES = {"report.html", "summary.json", "weights.csv", "odds_ratios.csv", "groups.csv"}
# An earlier run's files that would be outdated beside a new run that does not write them.
_TRANSIENT_NAMES = ("report.html", "odds_ratios.csv")


def convert_to_json(value: Any) -> Any:
    """Convert a result to strict JSON, in which NaN and infinity become null."""
    if isinstance(value, pd.DataFrame):
        drops_index = isinstance(value.index, pd.RangeIndex)
        value = value.reset_index(drop=drops_index, names=value.index.name or "name", allow_duplicates=True).to_dict(
            "records"
        )
    elif is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(convert_to_json, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def read_previous_summary(directory: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError, KeyError):
        summary = json.loads((directory / "summary.json").read_bytes())
        if summary["made_by"] == "bayes-neuron":
            return summary
    return {}


def reject_unmanaged_files(directory: Path, names: Iterable[str]) -> None:
    """Refuse to replace a file with a generic name that no earlier run wrote."""
    previous = read_previous_summary(directory)
    managed_names = ["summary.json", *previous.get("files", [])] if previous else []
    for name in sorted(_GENERIC_NAMES.intersection(names).difference(managed_names)):
        if (directory / name).exists():
            raise InputError(
                f"{directory / name} is not from an earlier report, and would be overwritten. "
                "Move it, or choose another output directory."
            )


@contextmanager
def publish_files(directory: Path, summary: dict[str, Any], input_paths: Iterable[Path | None]) -> Iterator[Path]:
    """Yield a staging directory. Afterwards `directory` has its files, and no outdated file of an earlier run."""
    previous_names = read_previous_summary(directory).get("files", [])
    with stage_output_files(directory, input_paths) as staging_directory:
        yield staging_directory
        names = sorted(path.relative_to(staging_directory).as_posix() for path in staging_directory.rglob("*.*"))
        reject_unmanaged_files(directory, ["summary.json", *names])
        record = {"made_by": "bayes-neuron", **convert_to_json(summary), "files": names}
        (staging_directory / "summary.json").write_text(
            json.dumps(record, indent=1, ensure_ascii=False), encoding="utf-8"
        )
    outdated_names = [*_TRANSIENT_NAMES, *(["groups.csv"] if "model.nc" in names else [])]
    for path in [*(directory / name for name in outdated_names), *directory.glob("figures/*.png")]:
        name = path.relative_to(directory).as_posix()
        if name in previous_names and name not in names:
            path.unlink(missing_ok=True)
