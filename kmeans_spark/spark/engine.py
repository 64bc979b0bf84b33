"""The Spark engine: send the task out, map partitions to statistics, and reduce them on the driver.

Rows cross into Python once, into scratch files on the executors. Where those cannot be used, each
pass reads the source again through the same task.
"""

from __future__ import annotations

import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from pyspark.sql import functions as F

from kmeans_spark.core.block import Block
from kmeans_spark.core.engine import Result, Shard
from kmeans_spark.core.errors import InputError, NoRows
from kmeans_spark.features.encoder import CHANGED
from kmeans_spark.spark.launchers import FrameLauncher, RddLauncher, map_partitions, results
from kmeans_spark.spark.shipping import is_connect
from kmeans_spark.spark.worker import Load, Outcome, Pass, Source, clean

MOST_TASKS = 2000  # per pass, where the cluster's size has no other bound
CONNECT_TASKS = 200  # Connect does not tell the cluster's size; this is Spark's own default width
TRIES = 5  # at finding a pass's blocks, before giving up on scratch files
SKEW, SKEWED_ROWS = (
    4,
    1_000_000,
)  # a partition this many times the fair share, and this big, is spread out
log = logging.getLogger("kmeans_spark")


class SparkEngine:
    name = "spark"

    def __init__(self, frame: Any, source: Source, once: bool = False) -> None:
        """With `once`, only one pass will be run, so nothing is stored."""
        self.spark, self.source, self.id = frame.sparkSession, source, uuid.uuid4().hex
        self._tasks = _task_count(self.spark)
        # The filter changes no row. It keeps this plan apart from all others in Spark's cache.
        self._frame = frame.where(F.lit(self.id).isNotNull())
        self._encoding: Callable[[Any], Block] | None = None
        self._seen: dict[str, int] = {}
        self._homes: set[str] = set()
        self._launcher: FrameLauncher | RddLauncher
        self._stored = self._wrote = False
        rows = self._frame.coalesce(self._tasks)
        if once:
            self._launcher = FrameLauncher(self._frame, self._tasks, pickles=False, persist=False)
        elif _setting(self.spark, "spark.io.encryption.enabled", "false").lower() != "false":
            self._read_each_pass(rows)
        else:
            self._store(rows)

    def encode(self, encoding: Callable[[Any], Block]) -> None:
        self._encoding = encoding

    def run(self, task: Callable[[Shard], Result], purpose: str, nbytes: int = 0) -> Result:
        with self._described(purpose):
            outcome = self._from_scratch(task, nbytes) if self._stored else None
            if outcome is None:
                outcome = self._launcher.launch(
                    partial(Pass(task, self._encoding).on_source, self.source), nbytes
                )
        if outcome.error:
            raise outcome.error
        if (
            not self._seen
            and self._tasks > SKEW
            and outcome.largest > max(SKEWED_ROWS, SKEW * outcome.rows / self._tasks)
        ):
            self._seen["rows"] = outcome.rows
            self._release()
            self._store(self._frame.repartition(self._tasks))
        measured = {"rows": outcome.rows} | (
            {"checksum": outcome.checksum} if self._encoding else {}
        )
        if any(self._seen.setdefault(name, value) != value for name, value in measured.items()):
            raise InputError(CHANGED)
        if outcome.value is None:
            raise NoRows
        return outcome.value

    def close(self) -> None:
        """Cancel what still runs, and drop the cache and the files. What is missed goes with its executor."""
        with suppress(Exception):
            if is_connect(self.spark):
                self.spark.interruptTag(self.id)
            else:
                self.spark.sparkContext.cancelJobsWithTag(self.id)
        with suppress(Exception):
            self._release()

    def _store(self, rows: Any) -> None:
        handles = map_partitions(rows, Load(self.id, self.source))
        if is_connect(self.spark):
            try:
                self._launcher = FrameLauncher(handles, self._tasks, pickles=True)
            except Exception:  # each platform that refuses to persist has its own error for it
                self._read_each_pass(rows)
                return
        else:
            self._launcher = RddLauncher(handles)
        self._stored = self._wrote = True

    def _read_each_pass(self, rows: Any) -> None:
        self._stored = False
        try:
            self._launcher = FrameLauncher(rows, self._tasks, pickles=False)
        except Exception:
            log.warning("Spark refused to persist the rows, so each pass reads the input again.")
            self._launcher = FrameLauncher(rows, self._tasks, pickles=False, persist=False)

    def _from_scratch(self, task: Callable[[Shard], Any], nbytes: int) -> Outcome | None:
        """None if the scratch files have to be given up."""
        outcome, only = Outcome(), None
        for attempt in range(TRIES):
            part = self._launcher.launch(Pass(task, self._encoding, only).on_stored, nbytes)
            self._homes |= part.homes
            outcome, only = outcome.merge(part), frozenset(part.missing)
            if isinstance(part.error, OSError):
                break
            if part.error or not only:
                return outcome
            if attempt:  # the first miss may be just a task that ran away from its blocks
                self._launcher.reload(only)
        log.warning(
            "Scratch files cannot be used (%s), so each pass reads the rows again.",
            part.error or "they keep vanishing",
        )
        self._release()
        self._read_each_pass(self._frame.coalesce(self._tasks))
        return None

    def _release(self) -> None:
        self._launcher.close()
        # Spark deals tasks round the executors, so a job as wide as the cluster usually visits all.
        tasks = min(self._tasks, max(self._launcher.partitions, 2))
        for attempt in range(3 if self._wrote else 0):
            with self._described("remove scratch files", tag=f"{self.id}-done"):
                sweep = self.spark.range(0, tasks << attempt, 1, tasks << attempt)
                self._homes -= set(results(map_partitions(sweep, partial(clean, self.id))))
            if not self._homes:
                break
        self._wrote = False

    @contextmanager
    def _described(self, purpose: str, tag: str = "") -> Iterator[None]:
        """Name and tag the jobs of this thread, and put back what the caller had."""
        tag = tag or self.id
        if is_connect(self.spark):
            self.spark.addTag(tag)
            try:
                yield
            finally:
                self.spark.removeTag(tag)
            return
        context = self.spark.sparkContext
        before = context.getLocalProperty("spark.job.description")
        context.setJobDescription(f"kmeans-spark: {purpose}")
        context.addJobTag(tag)
        try:
            yield
        finally:
            context.removeJobTag(tag)
            context.setLocalProperty("spark.job.description", before)


def _setting(spark: Any, name: str, default: str) -> str:
    try:
        return str(spark.conf.get(name, default))
    except Exception:  # serverless platforms hide most settings
        return "hidden"


def _task_count(spark: Any) -> int:
    """The cluster's cores, so that a pass is one wave of tasks however the input is partitioned."""
    if is_connect(spark):
        return CONNECT_TASKS
    conf = spark.sparkContext.getConf()
    executors = int(conf.get("spark.executor.instances", "0"))
    if conf.get("spark.dynamicAllocation.enabled", "false").lower() == "true":
        executors = int(conf.get("spark.dynamicAllocation.maxExecutors", str(MOST_TASKS)))
    promised = max(
        executors * int(conf.get("spark.executor.cores", "1")),
        int(conf.get("spark.cores.max", "0")),
    )
    return max(spark.sparkContext.defaultParallelism, min(promised, MOST_TASKS))
