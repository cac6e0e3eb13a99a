"""What is written of a fit with or without its page. Nothing here imports matplotlib."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from bayes_neuron.api.fit import Fit
from bayes_neuron.common.messages import Verdict
from bayes_neuron.report.output_directory import publish_files
from bayes_neuron.storage.netcdf import write_model
from bayes_neuron.storage.schema import encode_fields
from bayes_neuron.tables.writing import write_csv


def summarize_verdict(verdict: Verdict) -> dict[str, Any]:
    return {"ok": verdict.ok, "problems": verdict.problems, "notes": verdict.notes}


def summarize_metadata(fit: Fit) -> dict[str, Any]:
    metadata = encode_fields(fit.model.metadata)
    del metadata["event_log_odds"]
    identity = {"target": fit.model.spec.outcome.target, "event": fit.event, "formula": fit.formula}
    return identity | {"seed": fit.seed, "alpha": fit.alpha} | metadata


def summarize_fit(fit: Fit) -> dict[str, Any]:
    return {
        "kind": "fit",
        "verdict": summarize_verdict(fit.verdict),
        **summarize_metadata(fit),
        "weights": fit.report_data.weights,
    }


def summarize_checks(fit: Fit) -> dict[str, Any]:
    return {"finding": fit.report_data.finding, "checks": [check._asdict() for check in fit.report_data.trust_checks]}


def list_model_files(fit: Fit, is_checked: bool = True) -> dict[str, Callable[[Path], None]]:
    data = fit.report_data
    weights = data.weights.reset_index().assign(event=str(fit.model.spec.outcome))
    files: dict[str, Callable[[Path], None]] = {
        "model.nc": lambda path: write_model(fit.get_checked_model() if is_checked else fit.model, path),
        "weights.csv": lambda path: write_csv(weights, path),
    }
    if fit.model.spec.group_terms:
        files["groups.csv"] = lambda path: write_csv(data.levels.reset_index(), path)
    return files


def write_model_files(fit: Fit, directory: Path, **results: Any) -> None:
    with publish_files(directory, summarize_fit(fit) | results, [fit.path]) as staging_directory:
        for name, write_file in list_model_files(fit, is_checked="checks" in results).items():
            write_file(staging_directory / name)
