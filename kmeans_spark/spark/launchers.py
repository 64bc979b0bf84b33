"""Two ways to map partitions and reduce the results: by DataFrame, which works everywhere, or RDD.

An RDD job starts about 30 ms sooner, and can run or load just the partitions that need it.
"""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import StorageLevel

from kmeans_spark.spark.internals import evict, our_python
from kmeans_spark.spark.resources import collect_limit
from kmeans_spark.spark.shipping import missing_library_explained, shipped
from kmeans_spark.spark.worker import Outcome, combine

Function = Callable[[int, Iterable[Any]], Any]  # of a partition's number and its contents
Only = Collection[int] | None  # the partitions that the function has work for, if not all
FAN_IN = 16  # results that one task merges; it holds only two of them at a time
UNKNOWN_BYTES = 512 << 10  # taken as the size of a result that the caller does not estimate


def map_partitions(frame: Any, function: Function, pickles: bool = False) -> Any:
    """A DataFrame of one pickled result per partition. With `pickles`, `frame` is one too."""
    return _map_shipped(frame, shipped(function), pickles)


def _map_shipped(frame: Any, call: Function, pickles: bool) -> Any:
    def on_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pyspark import TaskContext

        context = TaskContext.get()
        items = (
            (pickle.loads(cell.as_buffer()) for batch in batches for cell in batch[0])
            if pickles
            else batches
        )
        result = call(context.partitionId() if context else 0, items)
        yield pa.RecordBatch.from_arrays([pa.array([pickle.dumps(result, protocol=5)])], ["result"])

    with our_python(frame.sparkSession):
        return frame.mapInArrow(on_batches, "result binary")


def results(frame: Any) -> Iterator[Any]:
    with missing_library_explained():
        rows = frame.collect()
    return (pickle.loads(row[0]) for row in rows)


def tree_levels(count: int, nbytes: int, limit: int) -> Iterator[int]:
    """How many results are left after each round of merging, until they fit the driver's limit."""
    while count > max(limit // (nbytes or UNKNOWN_BYTES), 1):
        count = math.ceil(count / FAN_IN)
        yield count


class FrameLauncher:
    """Runs on a DataFrame of rows, or of pickled handles, of at most `tasks` partitions."""

    def __init__(self, frame: Any, tasks: int, pickles: bool) -> None:
        self.frame, self.tasks, self.pickles = frame, tasks, pickles
        self._limit, self._persisted = collect_limit(frame.sparkSession), False

    def persist(self) -> bool:
        """Whether Spark agreed."""
        try:
            self.frame.persist(StorageLevel.MEMORY_AND_DISK)
        except Exception:  # each platform that refuses has its own error for it
            return False
        self._persisted = True
        return True

    def map(self, call: Function) -> Any:
        return _map_shipped(self.frame, call, self.pickles)

    def reduce(self, outcomes: Any, nbytes: int, only: Only) -> Outcome:
        for count in tree_levels(self.tasks, nbytes, self._limit):
            outcomes = map_partitions(outcomes.repartition(count), combine, pickles=True)
        outcome = combine(0, results(outcomes))
        if only is None and not outcome.missing:
            self.tasks = outcome.tasks
        return outcome

    def reload(self, partitions: Collection[int]) -> None:
        """A DataFrame's cache cannot be dropped in part, so all partitions are loaded again."""
        self.close()
        self.persist()

    def close(self) -> None:
        if self._persisted:
            self.frame.unpersist(blocking=True)


class RddLauncher:
    """Runs on a cached RDD of pickled handles. Spark sends a task to the executor that caches
    its handle, which is the one that has the scratch files."""

    def __init__(self, handles: Any) -> None:
        self.spark = handles.sparkSession
        self.rdd = handles.rdd.persist(StorageLevel.MEMORY_AND_DISK)
        self.tasks, self._limit = self.rdd.getNumPartitions(), collect_limit(self.spark)

    def map(self, call: Function) -> Any:
        return self.rdd.mapPartitionsWithIndex(
            lambda at, rows: [call(at, (pickle.loads(row[0]) for row in rows))]
        )

    def reduce(self, outcomes: Any, nbytes: int, only: Only) -> Outcome:
        levels = list(tree_levels(len(only) if only else self.tasks, nbytes, self._limit))
        with our_python(self.spark), missing_library_explained():
            for count in levels:
                outcomes = _merged(outcomes, count)
            if levels or not only:
                return combine(0, outcomes.collect())
            # Start no idle tasks: next to those, Spark would take the real ones for stragglers.
            return combine(0, self.rdd.context.runJob(outcomes, iter, sorted(only)))

    def reload(self, partitions: Collection[int]) -> None:
        """Evict these handles, so that the next job loads their partitions from the lineage."""
        try:
            evict(self.rdd, partitions)
        except Py4JError:  # a platform that hides Spark's internals: load all partitions again
            self.close()
            self.rdd.persist(StorageLevel.MEMORY_AND_DISK)

    def close(self) -> None:
        self.rdd.unpersist(blocking=True)


def _merged(outcomes: Any, count: int) -> Any:
    call = shipped(combine)
    keyed = outcomes.mapPartitionsWithIndex(lambda at, items: ((at, item) for item in items))
    groups = keyed.partitionBy(count, int).values()
    return groups.mapPartitionsWithIndex(lambda at, items: [call(at, items)])
