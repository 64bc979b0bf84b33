"""Two ways to run a function on every partition: by DataFrame, which works everywhere, and by RDD.

An RDD job starts about 30 ms sooner, and can run or load just the partitions that need it.
"""

from __future__ import annotations

import math
import pickle
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import StorageLevel

from kmeans_spark.spark.resources import driver_bytes
from kmeans_spark.spark.shipping import (
    Share,
    broadcasts,
    missing_library_explained,
    our_python,
    shipped,
)
from kmeans_spark.spark.worker import Outcome, combine

Function = Callable[[int, Iterable[Any]], Any]  # of a partition's number and its contents
Only = Collection[int] | None  # the partitions that the function has work for, if not all
FAN_IN = 16  # results that one task merges; it holds only two of them at a time
UNKNOWN_BYTES = 512 << 10  # taken as the size of a result that the caller does not estimate
EVICTION_SECONDS = 5  # to wait for executors to drop a handle; one that stays costs another try


def map_partitions(
    frame: Any, function: Function, pickles: bool = False, share: Share | None = None
) -> Any:
    """A DataFrame of one pickled result per partition. With `pickles`, `frame` is one too."""
    call = shipped(function, share)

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


def tree_levels(count: int, nbytes: int, room: int) -> Iterator[int]:
    """How many results are left after each round of merging, until the driver has room for them."""
    while count > max(room // (nbytes or UNKNOWN_BYTES), 1):
        count = math.ceil(count / FAN_IN)
        yield count


class FrameLauncher:
    """Runs on a DataFrame of rows, or of pickled handles, of at most `tasks` partitions."""

    def __init__(self, frame: Any, tasks: int, pickles: bool) -> None:
        self.frame, self.tasks, self.pickles = frame, tasks, pickles
        self._room, self._persisted = driver_bytes(frame.sparkSession), False

    def persist(self) -> bool:
        """Whether Spark agreed."""
        try:
            self.frame.persist(StorageLevel.MEMORY_AND_DISK)
        except Exception:  # each platform that refuses has its own error for it
            return False
        self._persisted = True
        return True

    def launch(self, function: Function, nbytes: int, only: Only = None) -> Outcome:
        with broadcasts(self.frame.sparkSession) as share:
            outcomes = map_partitions(self.frame, function, self.pickles, share)
            for count in tree_levels(self.tasks, nbytes, self._room):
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
    """Runs on an RDD of pickled handles, whose places in the cache draw tasks to their blocks."""

    def __init__(self, handles: Any) -> None:
        self.spark = handles.sparkSession
        self.rdd = handles.rdd.persist(StorageLevel.MEMORY_AND_DISK)
        self.tasks, self._room = self.rdd.getNumPartitions(), driver_bytes(self.spark)

    def launch(self, function: Function, nbytes: int, only: Only = None) -> Outcome:
        with broadcasts(self.spark) as share, our_python(self.spark), missing_library_explained():
            call = shipped(function, share)

            def on_rows(partition: int, rows: Iterable[Any]) -> list[Outcome]:
                return [call(partition, (pickle.loads(row[0]) for row in rows))]

            outcomes = self.rdd.mapPartitionsWithIndex(on_rows)
            levels = list(tree_levels(len(only) if only else self.tasks, nbytes, self._room))
            for count in levels:
                outcomes = _merged(outcomes, count)
            if levels or not only:
                return combine(0, outcomes.collect())
            # Beside tasks with nothing to do, these would look slow and draw speculative twins.
            return combine(0, self.rdd.context.runJob(outcomes, iter, sorted(only)))

    def reload(self, partitions: Collection[int]) -> None:
        """Evict these handles, so that the next job loads their partitions from the lineage."""
        try:
            _evict(self.rdd, partitions)
        except Py4JError:  # a platform that hides Spark's internals: load all partitions again
            self.close()
            self.rdd.persist(StorageLevel.MEMORY_AND_DISK)

    def close(self) -> None:
        self.rdd.unpersist(blocking=True)


def _evict(rdd: Any, partitions: Collection[int]) -> None:
    java, storage = rdd.context._jvm.java, rdd.context._jvm.org.apache.spark.storage
    # Py4J cannot list SparkEnv's methods in every Spark release, so look up just this one.
    getter = java.lang.invoke.MethodHandles.publicLookup().findVirtual(
        rdd.context._jvm.org.apache.spark.SparkEnv._java_lang_class,
        "blockManager",
        java.lang.invoke.MethodType.methodType(storage.BlockManager._java_lang_class),
    )
    master = getter.invokeWithArguments([rdd.context._jsc.sc().env()]).master()
    blocks = [storage.RDDBlockId(rdd.id(), partition) for partition in partitions]
    for block in blocks:
        master.removeBlock(block)
    deadline = time.monotonic() + EVICTION_SECONDS
    while any(master.contains(block) for block in blocks) and time.monotonic() < deadline:
        time.sleep(0.01)


def _merged(outcomes: Any, count: int) -> Any:
    call = shipped(combine)
    keyed = outcomes.mapPartitionsWithIndex(lambda at, items: ((at, item) for item in items))
    groups = keyed.partitionBy(count, int).values()
    return groups.mapPartitionsWithIndex(lambda at, items: [call(at, items)])
