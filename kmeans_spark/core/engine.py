"""An engine runs a task on every block and merges the results.

`LocalEngine` does so with threads. Spark's engine is in `spark/engine.py`.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from threading import Lock
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from kmeans_spark.core.block import Array, Block


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self: ...


Result = TypeVar("Result", bound=Mergeable)
Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Sum(Generic[Value]):
    """A result that merges with `+`: a number, an array, a Counter, or a list to extend."""

    value: Value

    def merge(self, other: Self) -> Self:
        return type(self)(self.value + other.value)  # type: ignore[operator]


@dataclass(frozen=True)
class Each(Generic[Result]):
    """Several results of one pass."""

    results: list[Result]

    def merge(self, other: Self) -> Self:
        return type(self)([a.merge(b) for a, b in zip(self.results, other.results, strict=True)])


class Shard(Protocol):
    """One block where it lives, and its memory between passes."""

    @property
    def raw(self) -> Any:
        """The rows as they were loaded."""

    @property
    def block(self) -> Block:
        """The rows as encoded for clustering."""

    def memory(self, run: str, dtype: np.dtype[Any]) -> AbstractContextManager[tuple[Array, bool]]:
        """A NumPy record to update, and whether it still holds what this run last wrote."""


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def fetch_limit(self) -> int:
        """The most bytes of rows that may be brought to the driver to save passes."""

    def encode(self, encoding: Callable[[Any], Block]) -> None:
        """Set how loaded rows become blocks."""

    def run(self, task: Callable[[Shard], Result], purpose: str, nbytes: int = 0) -> Result:
        """One pass: broadcast, map, reduce. `nbytes` is about the size of one large result."""


_fetching = Lock()


def fetch(engine: Engine, task: Callable[[Shard], Result], purpose: str) -> Result:
    """A pass that brings rows to the driver. Concurrent fits take turns, to bound its memory."""
    with _fetching:
        return engine.run(task, purpose)


def checksum(shard: Shard) -> Sum[int]:
    """A task whose total, modulo 2**64, is the same for any order or split of the same rows."""
    return Sum(shard.block.checksum())


def thread_count() -> int:
    """The cores this process may use, or fewer where OMP_NUM_THREADS says so, as joblib does."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores or 1, int(limit))) if limit.isdigit() else cores or 1


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, thread_name_prefix="kmeans-spark")


def in_threads(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Map in order, holding only a few items and results at a time."""
    threads = thread_count()
    if threads == 1 or (isinstance(items, Sequence) and len(items) == 1):
        yield from map(function, items)
        return
    pool = _pool(threads, os.getpid())
    pending: deque[Future[Value]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > 2 * threads:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def merged(results: Iterable[Result]) -> Result:
    return reduce(lambda a, b: a.merge(b), results)


class LocalShard:
    def __init__(self, raw: Any) -> None:
        self.raw = self.block = raw
        self._run, self._memory = "", np.empty(0)

    @contextmanager
    def memory(self, run: str, dtype: np.dtype[Any]) -> Iterator[tuple[Array, bool]]:
        intact, self._run = self._run == run, ""
        if self._memory.dtype != dtype:
            self._memory = np.empty((), dtype)
        yield self._memory, intact
        self._run = run


class LocalEngine:
    """Holds the rows in this process. They are blocks already, unless `encode` is called."""

    name = "local"
    fetch_limit = 0

    def __init__(self, loaded: Iterable[Any]) -> None:
        self.shards = [LocalShard(raw) for raw in loaded]

    def encode(self, encoding: Callable[[Any], Block]) -> None:
        blocks = in_threads(lambda shard: encoding(shard.raw), self.shards)
        for shard, block in zip(self.shards, blocks, strict=True):
            shard.block = block

    def run(self, task: Callable[[Shard], Result], purpose: str, nbytes: int = 0) -> Result:
        if len(self.shards) == 1:  # small tables make thousands of passes, so overhead counts
            return task(self.shards[0])
        return merged(in_threads(task, self.shards))
