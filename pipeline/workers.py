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
from multiprocessing.connection import Connection, wait
from typing import TypeVar
from unittest.mock import patch

from rich.console import Console
from rich.progress import Progress

from radioloom.errors import InputError, RadioloomError

Task = TypeVar("Task")
Result = TypeVar("Result")

# Each worker has one core, and these libraries would each take them all.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
# A worker that is stopped leaves Blosc's lock to the tracker, which frees it and would warn of that.
_QUIET_TRACKER = {"PYTHONWARNINGS": "ignore:resource_tracker"}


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
                for future in progress.track(as_completed(futures), len(futures), description=label):
                    future.result()
                return [future.result() for future in futures]


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    context = multiprocessing.get_context("spawn")
    theirs, ours = context.Pipe(duplex=False)
    try:
        with (
            theirs,
            ours,
            patch.dict(os.environ, _QUIET_TRACKER | dict(os.environ) | _ONE_THREAD),
            ProcessPoolExecutor(count, context, _follow_parent, (theirs,)) as pool,
        ):
            try:
                yield pool
            except BaseException:
                # The pool would wait for the tasks in hand, which can take hours.
                ours.close()
                raise
    except BrokenProcessPool:
        raise RadioloomError(
            "A worker was killed, perhaps for lack of memory. Try fewer --workers."
        ) from None


def _follow_parent(lifeline: Connection) -> None:
    """Leave Ctrl-C to the parent, and exit when it closes its end of `lifeline` or is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        wait([lifeline])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    from distributed import Client

    try:
        client = Client(address)
    except ValueError as error:
        raise InputError(f"--scheduler {address} is not an address like tcp://HOST:8786: {error}.") from None
    with client:
        executor = client.get_executor(pure=False)
        try:
            yield executor
        finally:
            executor.shutdown(wait=False)  # Cancels what is left.
