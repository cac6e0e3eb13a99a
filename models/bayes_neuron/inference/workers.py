"""Threads for the chains, with a progress bar on long runs and prompt cancellation on Ctrl-C."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

PROGRESS_DELAY_SECONDS = 2.0


class WorkerPool:
    def __init__(self, worker_count: int = 1, on_progress: Callable[[int], None] | None = None) -> None:
        self.worker_count = worker_count
        self._on_progress = on_progress
        self._is_cancelled = threading.Event()

    def map_indices[T](self, job: Callable[[int], T], count: int, is_parallel: bool = True) -> list[T]:
        if self.worker_count == 1 or not is_parallel:
            return [job(index) for index in range(count)]
        with ThreadPoolExecutor(self.worker_count) as executor:
            try:
                return list(executor.map(job, range(count)))
            except BaseException:
                self._is_cancelled.set()
                raise

    def report_progress(self, draw_count: int) -> None:
        """Jobs call this between chunks. It raises in every job once one has been interrupted."""
        if self._is_cancelled.is_set():
            raise CancelledError
        if self._on_progress:
            self._on_progress(draw_count)


class _DelayedProgressBar:
    def __init__(self, total: int, stack: ExitStack) -> None:
        self._total = total
        self._stack = stack
        self._lock = threading.Lock()
        self._start_time = 0.0
        self._completed = 0
        self._bar: Any = None

    def advance(self, draw_count: int) -> None:
        with self._lock:
            self._completed += draw_count
            self._start_time = self._start_time or time.monotonic()  # excludes compilation
            if self._bar is None and time.monotonic() - self._start_time > PROGRESS_DELAY_SECONDS:
                self._open_bar()
            self.set_completed(min(self._completed, self._total - 1))

    def set_completed(self, draw_count: int) -> None:
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=draw_count)

    def _open_bar(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        console = Console(file=sys.stderr)
        self._bar = self._stack.enter_context(Progress(console=console, redirect_stdout=False))
        self._bar.add_task("Sampling", total=self._total)
        if not (console.is_terminal or console.is_jupyter):
            console.print(f"Sampling: {self._completed:,} of about {self._total:,} draws so far")


@cache
def _get_blas_controller(has_scipy_blas: bool) -> ThreadpoolController:
    """SciPy brings a BLAS of its own, so the search is repeated once that is loaded."""
    return ThreadpoolController().select(user_api="blas")


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Use one BLAS thread, so that rounding is the same with any number of cores."""
    return _get_blas_controller("scipy.linalg" in sys.modules).limit(limits=1)


@contextmanager
def create_worker_pool(worker_count: int, total_draws: int, show_progress: bool) -> Iterator[WorkerPool]:
    with ExitStack() as stack:
        stack.enter_context(limit_blas_threads())
        bar = _DelayedProgressBar(total_draws, stack)
        yield WorkerPool(worker_count, bar.advance if show_progress else None)
        bar.set_completed(total_draws)
