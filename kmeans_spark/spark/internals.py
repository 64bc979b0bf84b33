"""Every use of a private part of Spark in this package's engine. Check them at each new Spark."""

from __future__ import annotations

import gc
import inspect
import os
import socket
import sys
import threading
import time
import zipimport
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

MANY_OBJECTS = 20_000  # more live objects than this make each garbage collection noticeable
EVICTION_SECONDS = 5  # to wait for executors to drop a partition; if it stays, the pass retries
DEFAULT_PYTHON = "python3"  # what Spark starts when nothing names an interpreter

_lock = threading.Lock()
_overridden: list[Any] = []  # a SparkContext for each open `our_python` block, in any thread


def is_connect(spark: Any) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def with_low_latency(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a Python worker, and cut delays that outlast the work of a late pass."""
    # The worker and its JVM exchange small messages, which TCP holds back for 40 ms by default.
    if connection := _connection_to_jvm():
        with suppress(OSError):  # a Unix socket has neither the options nor the delay
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if sys.platform == "linux":
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
    result = function(*arguments)
    # Spark collects garbage after each task. Freezing spares it the objects that numba loaded.
    if len(gc.get_objects()) > MANY_OBJECTS:
        gc.collect()
        gc.freeze()
    # Before 4.1, Spark has each cached zip importer reread its archive at the start of each task.
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimport.zipimporter):
            del sys.path_importer_cache[path]
    return result


@cache
def _connection_to_jvm() -> socket.socket | None:
    """The socket that Spark's daemon gave this worker. Any other belongs to a user's function."""
    frame = inspect.currentframe()
    while frame and not frame.f_code.co_filename.endswith("pyspark/daemon.py"):
        frame = frame.f_back
    return frame.f_locals.get("sock") if frame else None


def executor_count(context: Any) -> int:
    """PySpark 3.5 has no public way to ask."""
    return int(context._jsc.sc().getExecutorIds().size())


def evict(rdd: Any, partitions: Collection[int]) -> None:
    """Drop some partitions from Spark's cache. `unpersist`, the public way, drops them all."""
    java, spark = rdd.context._jvm.java, rdd.context._jvm.org.apache.spark
    # Py4J cannot list SparkEnv's methods in every Spark release, so look up just this one.
    getter = java.lang.invoke.MethodHandles.publicLookup().findVirtual(
        spark.SparkEnv._java_lang_class,
        "blockManager",
        java.lang.invoke.MethodType.methodType(spark.storage.BlockManager._java_lang_class),
    )
    master = getter.invokeWithArguments([rdd.context._jsc.sc().env()]).master()
    blocks = [spark.storage.RDDBlockId(rdd.id(), partition) for partition in partitions]
    for block in blocks:
        master.removeBlock(block)
    deadline = time.monotonic() + EVICTION_SECONDS
    while any(master.contains(block) for block in blocks) and time.monotonic() < deadline:
        time.sleep(0.01)


@contextmanager
def our_python(spark: Any) -> Iterator[None]:
    """On a local master, functions made in this block run in the driver's own interpreter,
    which has this package, unless the user chose another."""
    context: Any = None if is_connect(spark) else spark.sparkContext
    with _lock:
        overrides = context in _overridden or (
            context is not None
            and "PYSPARK_PYTHON" not in os.environ
            and context.pythonExec == DEFAULT_PYTHON
            and context.master.startswith("local")
        )
        if overrides:
            _overridden.append(context)
            context.pythonExec = sys.executable
    try:
        yield
    finally:
        with _lock:
            if overrides:
                _overridden.remove(context)
                if context not in _overridden:
                    context.pythonExec = DEFAULT_PYTHON
