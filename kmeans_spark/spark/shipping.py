"""Sending a function to executors, so that a missing library gives a message that says what to ship."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kmeans_spark.spark.worker import rest

MISSING_LIBRARY = "kmeans-spark cannot run on an executor"


def shipped(
    function: Callable[..., Any], share: Callable[[bytes], Any] | None = None
) -> Callable[..., Any]:
    """Wrap a function in a closure that needs only the standard library until it is called.

    `share` may turn the pickled function into a broadcast.
    """
    pickled = pickle.dumps((function, rest), protocol=5)
    parcel: Any = share(pickled) if share else pickled
    opened: list[Any] = []
    headline = MISSING_LIBRARY

    def call(*arguments: Any) -> Any:
        if not opened:
            try:
                opened.extend(pickle.loads(parcel if isinstance(parcel, bytes) else parcel.value))
            except ImportError as error:
                ours = (error.name or "").startswith("kmeans_spark")
                what = (
                    "kmeans_spark.zip with --py-files"
                    if ours
                    else "the packed environment with --archives"
                )
                raise ImportError(
                    f"{headline}: {sys.executable} there cannot import {error.name}. Install kmeans-spark "
                    f"on every node, or ship {what} (scripts/package builds it; see docs/clusters.md)."
                ) from None
        result = opened[0](*arguments)
        opened[1]()
        return result

    return call


def is_connect(spark: Any) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


@contextmanager
def our_python(spark: Any) -> Iterator[None]:
    """Functions made in this block run in this interpreter on a local master, unless the user chose one."""
    context = None if is_connect(spark) else spark.sparkContext
    if (
        context is None
        or "PYSPARK_PYTHON" in os.environ
        or context.pythonExec != "python3"
        or not context.master.startswith("local")
    ):
        yield
        return
    context.pythonExec = sys.executable
    try:
        yield
    finally:
        context.pythonExec = "python3"
