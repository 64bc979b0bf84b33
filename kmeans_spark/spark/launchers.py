"""Two ways to run a function on every partition: by DataFrame, which works everywhere, and by RDD.

An RDD job starts about 30 ms sooner, has real broadcasts, and can load one lost partition again.
"""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel

from kmeans_spark.spark.shipping import our_python, shipped
from kmeans_spark.spark.worker import Outcome, combine

Function = Callable[[int, Iterable[Any]], Any]  # of a partition's number and its contents
DRIVER_BYTES = 96 << 20  # results that the driver takes at once; more are first merged on executors
BROADCAST_BYTES = 256 << 10  # a smaller function travels faster inside its task


def map_partitions(frame: Any, function: Function, pickles: bool = False) -> Any:
    """A DataFrame of one pickled result per partition. With `pickles`, `frame` is such a one too."""
    call = shipped(function)

    def on_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pyspark import TaskContext

        context = TaskContext.get()
        items = (
            (pickle.loads(cell.as_py()) for batch in batches for cell in batch[0])
            if pickles
            else batches
        )
        result = call(context.partitionId() if context else 0, items)
        yield pa.RecordBatch.from_arrays([pa.array([pickle.dumps(result, protocol=5)])], ["result"])

    with our_python(frame.sparkSession):
        return frame.mapInArrow(on_batches, "result binary")


def results(frame: Any) -> Iterator[Any]:
    return (pickle.loads(row[0]) for row in frame.collect())


def _fan_in(nbytes: int) -> int:
    return max(DRIVER_BYTES // max(nbytes, 1), 2)


class FrameLauncher:
    """Runs on a DataFrame of rows, or of pickled handles. Raises if it is to persist and cannot."""

    def __init__(self, frame: Any, partitions: int, pickles: bool, persist: bool = True) -> None:
        self.frame, self.partitions, self.pickles, self.persisted = (
            frame,
            partitions,
            pickles,
            persist,
        )
        if persist:
            frame.persist(StorageLevel.MEMORY_AND_DISK)

    def launch(self, function: Function, nbytes: int) -> Outcome:
        outcomes, count = map_partitions(self.frame, function, self.pickles), self.partitions
        while count > _fan_in(nbytes):
            count = math.ceil(count / max(_fan_in(nbytes), 8))
            outcomes = map_partitions(outcomes.repartition(count), combine, pickles=True)
        collected = list(results(outcomes))
        if count == self.partitions:
            self.partitions = len(collected)
        return combine(0, collected)

    def reload(self, partitions: Collection[int]) -> None:
        """A DataFrame's cache cannot be dropped in part, so all partitions are loaded again."""
        self.close()
        self.frame.persist(StorageLevel.MEMORY_AND_DISK)

    def close(self) -> None:
        if self.persisted:
            self.frame.unpersist(blocking=True)


class RddLauncher:
    """Runs on a cached RDD of pickled handles, whose place in the cache draws each task to its blocks."""

    def __init__(self, handles: Any) -> None:
        self.spark = handles.sparkSession
        self.rdd = handles.rdd.persist(StorageLevel.MEMORY_AND_DISK)
        self.partitions = self.rdd.getNumPartitions()

    def launch(self, function: Function, nbytes: int) -> Outcome:
        broadcasts: list[Any] = []
        call = shipped(function, partial(self._share, broadcasts))

        def on_rows(partition: int, rows: Iterable[Any]) -> list[Outcome]:
            return [call(partition, (pickle.loads(row[0]) for row in rows))]

        try:
            with our_python(self.spark):
                outcomes = self.rdd.mapPartitionsWithIndex(on_rows)
                if self.partitions <= _fan_in(nbytes):
                    return combine(0, outcomes.collect())
                depth = math.ceil(math.log(self.partitions, _fan_in(nbytes)))
                return outcomes.treeReduce(Outcome.merge, depth)
        finally:
            for broadcast in broadcasts:
                broadcast.destroy()

    def _share(self, broadcasts: list[Any], pickled: bytes) -> Any:
        if len(pickled) < BROADCAST_BYTES:
            return pickled
        broadcasts.append(self.rdd.context.broadcast(pickled))
        return broadcasts[-1]

    def reload(self, partitions: Collection[int]) -> None:
        """Evict these handles, so that the next job loads their partitions from the lineage."""
        context = self.rdd.context
        master = context._jsc.sc().env().blockManager().master()
        for partition in partitions:
            master.removeBlock(
                context._jvm.org.apache.spark.storage.RDDBlockId(self.rdd.id(), partition)
            )

    def close(self) -> None:
        self.rdd.unpersist(blocking=True)
