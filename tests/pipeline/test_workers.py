import multiprocessing
import os
import signal
import time
from functools import partial
from operator import call

import pytest

from radioloom.errors import InputError, RadioloomError
from radioloom.pipeline.workers import Workers


@pytest.mark.parametrize(
    ("task", "failure"),
    [
        (partial(int, "x"), ValueError),
        (partial(os.kill, os.getpid(), signal.SIGINT), KeyboardInterrupt),
        (partial(os._exit, 9), RadioloomError),
    ],
    ids=["an error", "Ctrl-C", "a killed worker"],
)
def test_a_failure_stops_the_tasks_in_hand(tmp_path, task, failure):
    slow, last = partial(time.sleep, 30), partial(os.mkdir, tmp_path / "went on")
    others = set(multiprocessing.active_children())
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(failure):
            Workers(2).run(call, [task, slow, slow, last], "Testing")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert not any(tmp_path.iterdir()) and set(multiprocessing.active_children()) <= others


def test_a_malformed_scheduler_address_is_named():
    with pytest.raises(InputError, match="--scheduler nonsense://"):
        Workers(scheduler="nonsense://127.0.0.1").run(abs, [1], "Testing")
