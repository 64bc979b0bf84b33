"""Faults to wrap round a pass's task. Executors import this; each leaves a mark that it struck."""

import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path


def first_to_make(mark):
    try:
        Path(mark).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def kill_worker(mark, task, shard):
    result = task(shard)
    if first_to_make(mark):
        os.kill(os.getpid(), signal.SIGKILL)
    return result


def fail_afterwards(mark, task, shard):
    """The block's memory is then whole, and one pass ahead of the driver."""
    result = task(shard)
    if first_to_make(mark):
        raise RuntimeError("a planned failure")
    return result


def fail_halfway(mark, task, shard):
    """The block's memory is then nonsense."""
    whole = shard.memory

    @contextmanager
    def spoiled(run, dtype):
        with whole(run, dtype) as (memory, intact):
            yield memory, intact
            if first_to_make(mark):
                memory["sums"] += 1e6
                raise RuntimeError("a planned failure")

    shard.memory = spoiled
    return task(shard)


def hang(mark, task, shard):
    if first_to_make(mark):
        time.sleep(600)
    return task(shard)


def hold_core(mark, rows):
    """A stranger's task, which runs until its mark is removed."""
    Path(mark).touch()
    wait_for(lambda: not Path(mark).exists())
