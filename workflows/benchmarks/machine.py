"""The cores that a benchmark may use, and a line that describes them."""

import os
import platform
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_limits

CORES = sorted(os.sched_getaffinity(0))


def use_cores(count: int) -> None:
    """Pin every thread of this process, and so its children, to `count` cores. Linux only."""
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):  # the thread has just ended
            os.sched_setaffinity(int(thread), CORES[-count:])
    threadpool_limits(1)


def describe_machine(*packages: str) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return f"{processor}, {len(CORES)} cores; Python {platform.python_version()}, {versions}"
