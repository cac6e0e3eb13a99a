"""Logging, error handling and process settings around a command."""

import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from bayes_neuron.cli import commands
from bayes_neuron.cli.commands import ExitStatus
from bayes_neuron.cli.parser import build_parser
from bayes_neuron.common.errors import InputError
from bayes_neuron.common.formatting import convert_arguments_to_flags
from bayes_neuron.common.messages import logger

# Importing creates a million long-lived objects, and searching them for cycles would take a fifth of a short run.
GARBAGE_COLLECTION_THRESHOLD = 1_000_000
# xarray, ArviZ and bs4 import these wherever they are installed, which takes over a second. No command uses them.
UNUSED_PACKAGES = ("dask", "distributed", "jax", "soupsieve")


class _FilteredPathFinder(PathFinder):
    """Finds every module except UNUSED_PACKAGES."""

    @classmethod
    def find_spec(cls, fullname: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        return None if fullname in UNUSED_PACKAGES else super().find_spec(fullname, path, target)


class _FlagFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return convert_arguments_to_flags(super().format(record))


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    arguments = vars(build_parser().parse_args(argv))
    run_command = getattr(commands, "run_" + arguments.pop("command").replace("-", "_"))
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_FlagFormatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        status = run_command(**arguments)
        sys.stdout.flush()
        return int(status)
    except InputError as error:
        logger.error("Error: %s", error)
    except MemoryError:
        logger.error("Error: out of memory. Use fewer inputs or draws, or merge equal rows and set `counts=`.")
    except KeyboardInterrupt:
        logger.error("Stopped. Earlier results are unchanged.")
        return ExitStatus.INTERRUPTED
    except OSError as error:
        # Unwritten output would fail again when the interpreter exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # the reader, such as `head`, has closed the pipe
            return ExitStatus.DONE
        logger.error("Error: cannot write %s: %s. Free disk space.", error.filename or "the output", error.strerror)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    return ExitStatus.BAD_INPUT


def run_console_script() -> None:
    """Call `main` with the settings that suit a process of its own."""
    os.environ["MPLBACKEND"] = "agg"
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    # matplotlib warns about a read-only home and a failed font cache, and works all the same.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that staged files are removed
    if "PYTENSOR_FLAGS" not in os.environ:  # they may select the JAX back end
        sys.meta_path = [_FilteredPathFinder if finder is PathFinder else finder for finder in sys.meta_path]
        warnings.filterwarnings("ignore", "The soupsieve package")
    gc.set_threshold(GARBAGE_COLLECTION_THRESHOLD)
    status = main()
    gc.freeze()
    sys.exit(status)
