"""Sending a function to executors: in which interpreter, how, and what to say if it cannot load."""

from __future__ import annotations

import os
import pickle
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kmeans_spark.spark.worker import hurry, rest

Share = Callable[[Any], Any]  # from a value to a broadcast of it
MISSING_LIBRARY = "kmeans-spark cannot run on an executor"
BROADCAST_BYTES = 256 << 10  # a smaller function travels faster inside its task
SPARKS_PYTHON = "python3"  # what Spark starts when nothing names an interpreter
_ADVICE = tuple(  # for a missing library, and for this package
    f"{MISSING_LIBRARY}: its Python cannot import {{}}. Install kmeans-spark on every node, "
    f"or ship {what} (scripts/package builds it; see docs/clusters.md)."
    for what in ("environment.tar.gz with --archives", "kmeans_spark.zip with --py-files")
)

_lock = threading.Lock()
_borrowers: list[Any] = []  # a SparkContext for each `our_python` block that is open, in any thread


def shipped(function: Callable[..., Any], share: Share | None = None) -> Callable[..., Any]:
    """Wrap a function in a closure that needs only the standard library until it is called."""
    content = hurry, function, rest
    large = share is not None and _pickled_bytes(content) > BROADCAST_BYTES
    parcel: Any = share(content) if share and large else pickle.dumps(content, protocol=5)
    opened: list[Any] = []
    advice = _ADVICE  # the closure must not refer to this module

    def call(*arguments: Any) -> Any:
        try:
            if not opened:
                opened.extend(parcel.value if large else pickle.loads(parcel))
            before, work, after = opened
            before()
            result = work(*arguments)  # some libraries are imported only when needed
        except ModuleNotFoundError as error:
            ours = (error.name or "").startswith("kmeans_spark")
            raise ImportError(advice[ours].format(error.name)) from None
        after()
        return result

    return call


@contextmanager
def missing_library_explained() -> Iterator[None]:
    """Spark's worker needs pyarrow and pandas itself, so it may fail before our code runs."""
    try:
        yield
    except Exception as error:
        text = str(error) if type(error).__module__.startswith(("pyspark", "py4j")) else ""
        if ours := re.search(f"{MISSING_LIBRARY}.*", text):
            raise OSError(ours[0]) from error
        if sparks := re.search(r"No module named '(numpy|pandas|pyarrow)'", text):
            raise OSError(_ADVICE[0].format(sparks[1])) from error
        raise


def _pickled_bytes(value: Any) -> int:
    """Without copying the arrays."""
    arrays: list[pickle.PickleBuffer] = []
    others = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    return len(others) + sum(memoryview(array).nbytes for array in arrays)


@contextmanager
def broadcasts(spark: Any) -> Iterator[Share | None]:
    """A way to broadcast values for as long as this block lasts. Connect has none."""
    made: list[Any] = []

    def share(value: Any) -> Any:
        made.append(spark.sparkContext.broadcast(value))
        return made[-1]

    try:
        yield None if is_connect(spark) else share
    finally:
        for broadcast in made:
            with suppress(Exception):  # if the JVM is gone, the job's own error says more
                broadcast.destroy()


def is_connect(spark: Any) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


@contextmanager
def our_python(spark: Any) -> Iterator[None]:
    """On a local master, functions made in this block run in the driver's own interpreter.

    An interpreter that the user chose is left alone.
    """
    context: Any = None if is_connect(spark) else spark.sparkContext
    with _lock:
        borrows = context in _borrowers or (
            context is not None
            and "PYSPARK_PYTHON" not in os.environ
            and context.pythonExec == SPARKS_PYTHON
            and context.master.startswith("local")
        )
        if borrows:
            _borrowers.append(context)
            context.pythonExec = sys.executable
    try:
        yield
    finally:
        with _lock:
            if borrows:
                _borrowers.remove(context)
                if context not in _borrowers:
                    context.pythonExec = SPARKS_PYTHON
