"""Whole processes, timed from start to exit."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def time_python(*arguments: object, **environment: str) -> Cost:
    """Return the time and peak memory of `python arguments`."""
    environment["PYTHONDONTWRITEBYTECODE"] = ""  # an installed package has its bytecode
    # A child starts with its parent's peak memory, so it is started by a small launcher.
    command = [sys.executable, "-S", __file__, *map(str, arguments)]
    return Cost(*map(float, subprocess.check_output(command, env=os.environ | environment, text=True).split()))


def time_command(*arguments: object, **environment: str) -> Cost:
    return time_python("-m", "bayes_neuron", *arguments, **environment)


if __name__ == "__main__":
    import resource

    started = time.perf_counter()
    process = subprocess.run([sys.executable, *sys.argv[1:]], capture_output=True, text=True)
    print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
    sys.exit(process.stderr if process.returncode else 0)
