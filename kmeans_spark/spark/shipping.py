"""Sending a function to executors, and saying what is missing if they cannot load it."""

from __future__ import annotations

import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from kmeans_spark.spark.internals import is_connect, with_low_latency

MISSING_LIBRARY = "kmeans-spark cannot run on an executor"
BROADCAST_BYTES = 256 << 10  # a smaller function travels faster inside its task
_ADVICE = tuple(  # for a missing library, and for this package
    f"{MISSING_LIBRARY}: its Python cannot import {{}}. Install kmeans-spark on every node, "
    f"or ship {what} (scripts/package builds it; see docs/clusters.md)."
    for what in ("environment.tar.gz with --archives", "kmeans_spark.zip with --py-files")
)


def shipped(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, in a form that travels inside a task."""
    pickled = pickle.dumps(partial(with_low_latency, function), protocol=5)
    return _loaded_on_call(partial(pickle.loads, pickled))


@contextmanager
def broadcast(spark: Any, function: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """The function, sent once to each executor if it is large. Connect has no broadcasts."""
    if is_connect(spark) or _pickled_bytes(function) <= BROADCAST_BYTES:
        yield shipped(function)
        return
    variable = spark.sparkContext.broadcast(partial(with_low_latency, function))
    try:
        yield _loaded_on_call(partial(getattr, variable, "value"))
    finally:
        with suppress(Exception):  # if the JVM is gone, the job's own error says more
            variable.destroy()


def _loaded_on_call(load: Callable[[], Any]) -> Callable[..., Any]:
    """A closure that needs only the standard library, so it can report a missing import."""
    loaded: list[Any] = []
    advice = _ADVICE  # the closure must not refer to this module

    def call(*arguments: Any) -> Any:
        try:
            if not loaded:
                loaded.append(load())
            return loaded[0](*arguments)  # some libraries are imported only when needed
        except ModuleNotFoundError as error:
            ours = (error.name or "").startswith("kmeans_spark")
            raise ImportError(advice[ours].format(error.name)) from None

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
    """The size of a value's pickle, measured without copying its arrays."""
    arrays: list[pickle.PickleBuffer] = []
    others = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    return len(others) + sum(memoryview(array).nbytes for array in arrays)
