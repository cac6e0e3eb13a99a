"""Measurements that are saved as they are made, so that an interrupted benchmark resumes."""

import argparse
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

import bayes_neuron as bn
from benchmarks.machine import describe_machine

type Record = dict[str, Any]


def create_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", help="the cases to run")
    parser.add_argument("--out", type=Path, default=Path("reports") / name)
    return parser


def measure_cases(cases: dict[str, Callable[[], list[Record]]], arguments: argparse.Namespace) -> pd.DataFrame:
    """Run each case that has no checkpoint. A case holds all that it compares, so a ratio never spans two runs."""
    arguments.out.mkdir(parents=True, exist_ok=True)
    checkpoint_path = arguments.out / "checkpoint.json"
    results = json.loads(checkpoint_path.read_text()) if checkpoint_path.exists() else {}
    names = arguments.only or list(cases)
    for name in names:
        if name not in results:
            results[name] = cases[name]()
            temporary_path = checkpoint_path.with_suffix(".tmp")
            temporary_path.write_text(json.dumps(results, default=float))
            temporary_path.replace(checkpoint_path)
        print(name, pd.DataFrame(results[name]).round(4).to_string(index=False), sep="\n", flush=True)
    return pd.DataFrame([{"case": name} | record for name in names for record in results[name]])


@contextmanager
def open_page(output_directory: Path, title: str, *packages: str) -> Iterator[bn.Page]:
    """Write the benchmark's report, then delete its checkpoint."""
    with bn.Page(output_directory, title) as page:
        page.add_paragraph(describe_machine(*packages))
        yield page
    (output_directory / "checkpoint.json").unlink()
