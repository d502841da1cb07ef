"""Runs a stage's tasks in this process, on local workers or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import TypeVar
from unittest.mock import patch

from rich.console import Console
from rich.progress import Progress

from radioloom.errors import RadioloomError

Task = TypeVar("Task")
Result = TypeVar("Result")

# Each worker has one core, and these libraries would each take them all.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Workers:
    """Where tasks run: on `count` local processes (default: one a core), or on the cluster at `scheduler`."""

    count: int | None = None
    scheduler: str | None = None

    def run(self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str) -> list[Result]:
        """The results in task order. The first failure stops the run. Everything must be picklable."""
        count = min(self.count or available_cores(), len(tasks))
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            if count <= 1 and not self.scheduler:
                return [function(task) for task in progress.track(tasks, description=label)]
            with _cluster(self.scheduler) if self.scheduler else _processes(count) as executor:
                futures = [executor.submit(function, task) for task in tasks]
                try:
                    for future in progress.track(as_completed(futures), len(futures), description=label):
                        future.result()
                finally:
                    for future in futures:
                        future.cancel()
                return [future.result() for future in futures]


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    context = multiprocessing.get_context("spawn")
    try:
        with patch.dict(os.environ, _ONE_THREAD), ProcessPoolExecutor(count, context, _follow_parent) as pool:
            yield pool
    except BrokenProcessPool:
        raise RadioloomError(
            "A worker was killed, perhaps for lack of memory. Try fewer --workers."
        ) from None


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and exit when the parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            wait([parent.sentinel])
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    from distributed import Client

    with Client(address) as client, client.get_executor(pure=False) as executor:
        yield executor
