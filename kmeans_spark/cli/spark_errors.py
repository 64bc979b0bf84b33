"""Spark's errors, each as one message without its stack traces."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from kmeans_spark.core.errors import InputError

MOST_LINES = 30  # of a failure that is not understood
_BAD_INPUT = re.compile(
    r"\[(PATH_NOT_FOUND|MALFORMED_\w+|FAILED_READ_FILE[.\w]*|CANNOT_READ_FILE_FOOTER"
    r"|CANNOT_MERGE_\w+|DATA_SOURCE_NOT_FOUND|CAST_INVALID_INPUT|INVALID_JSON_RECORD_TYPE)\].*"
    r"|No FileSystem for scheme.*|Class \S+FileSystem not found"
    r"|Unexpected end of input stream"
)


class SparkFailed(Exception):
    """Spark failed, and the input is not at fault."""


@contextmanager
def spark_errors_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(("pyspark", "py4j")):
            raise
        raise _explained(error) from None


def _with_subclasses(kind: type[InputError]) -> Iterator[type[InputError]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


def _explained(error: Exception) -> Exception:
    from kmeans_spark.spark.shipping import MISSING_LIBRARY

    text = str(error)
    kinds = {kind.__name__: kind for kind in _with_subclasses(InputError)}
    if found := re.search(rf"\.({'|'.join(kinds)}): (.*)", text):  # raised on an executor
        return kinds[found[1]](found[2])
    if found := re.search(f"ImportError: ({MISSING_LIBRARY}.*)", text):
        return SparkFailed(found[1])
    if "Malformed records are detected" in text:
        return InputError(
            "A line of the input is not a JSON object. JSON input needs one object per line; "
            "--engine local names the line."
        )
    if found := _BAD_INPUT.search(text):
        return InputError(f"Spark: {found[0]}")
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("\t")]
    if type(error).__name__ in ("AnalysisException", "ParseException"):
        return InputError(f"Spark: {lines[0]}")
    return SparkFailed("Spark failed: " + "\n".join(lines[:MOST_LINES]))
