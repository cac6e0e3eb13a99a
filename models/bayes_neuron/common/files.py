"""Atomic output: a failed run leaves earlier files intact, and no input is overwritten."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayes_neuron.common.errors import InputError

STAGING_PREFIX = ".writing-"
# A staging directory unmodified for this long belongs to a process that was killed.
STALE_STAGING_SECONDS = 3600


def validate_output_paths(output_paths: Iterable[Path], input_paths: Iterable[Path | None]) -> None:
    existing_inputs = [path for path in input_paths if path and path.exists()]
    for output_path in output_paths:
        if output_path.is_dir():
            raise InputError(f"The output file {output_path} is a directory. Choose another name.")
        if output_path.exists() and any(output_path.samefile(path) for path in existing_inputs):
            raise InputError(f"Writing {output_path} would overwrite an input. Choose another output path.")


def validate_output_directory(directory: Path) -> None:
    """Reject a directory that cannot be written, before any computation."""
    ancestor = next(path for path in (directory, *directory.absolute().parents) if os.path.exists(path))
    if not ancestor.is_dir():
        raise InputError(f"Cannot write to {directory}: {ancestor} is not a directory. Choose another output path.")
    if not os.access(ancestor, os.W_OK):
        raise InputError(f"Cannot write to {directory}: {ancestor} is read-only. Choose another output path.")


def _remove_stale_staging_directories(directory: Path) -> None:
    for staging_directory in directory.glob(f"{STAGING_PREFIX}*"):
        with suppress(OSError):  # another process may remove it first
            last_write = max(path.stat().st_mtime for path in [staging_directory, *staging_directory.rglob("*")])
            if time.time() - last_write > STALE_STAGING_SECONDS:
                shutil.rmtree(staging_directory)


@contextmanager
def stage_output_files(directory: Path, input_paths: Iterable[Path | None] = ()) -> Iterator[Path]:
    """Yield a temporary directory whose files move to `directory` once all of them are complete."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        _remove_stale_staging_directories(directory)
        with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=directory) as staging_directory:
            yield Path(staging_directory)
            staged_paths = [path for path in Path(staging_directory).rglob("*") if path.is_file()]
            destinations = [directory / path.relative_to(staging_directory) for path in staged_paths]
            validate_output_paths(destinations, input_paths)
            for destination in destinations:
                destination.parent.mkdir(exist_ok=True)
            for path, destination in zip(staged_paths, destinations, strict=True):
                path.replace(destination)
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror or error}. Free disk space or choose another output path."
        ) from error
