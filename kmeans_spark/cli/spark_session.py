"""The command's SparkSession: the one it was given, untouched, or a quiet one of its own."""

from __future__ import annotations

import logging
import os
import re
import shutil
import sys
import tempfile
import warnings
from contextlib import suppress
from typing import Any

from kmeans_spark.cli.spark_errors import SparkFailed
from kmeans_spark.core.errors import InputError
from kmeans_spark.io.sources.sizes import memory_limit

BASE_HEAP_MB = 1024  # for the driver's own work, and the results that it collects
CORE_HEAP_MB = 512  # a task holds a Parquet row group as it reads, and another as it writes
LEAST_HEAP_MB = 2048  # with less, the driver could collect too few rows to iterate on by itself
_OWN_SESSION = {
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "32768",
}
_OWN_MACHINE = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.log.level": "OFF",
    "spark.ui.enabled": "false",
    "spark.python.unix.domain.socket.enabled": "true",  # saves 40 ms a pass, from Spark 4.1
}


def is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ or "SPARK_CONNECT_MODE_ENABLED" in os.environ


def spark_session(master: str | None, remote: str | None) -> Any:
    from pyspark.sql import SparkSession

    warnings.filterwarnings("ignore", category=FutureWarning, module="pyspark")
    _silence_loggers()
    logging.getLogger().addFilter(_is_not_from_py4j)
    builder = SparkSession.builder
    if not remote and (active := SparkSession.getActiveSession()):
        return active
    if not (master or remote) and (is_submitted() or "SPARK_REMOTE" in os.environ):
        return builder.getOrCreate()
    target = remote or master or "local[*]"
    builder = (builder.remote if remote else builder.master)(target).appName("kmeans-spark")
    if target.startswith("sc:"):
        return builder.getOrCreate()
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise InputError(
            "Spark needs Java 17 or later, and none was found. Install it, or use --engine local."
        )
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = builder.config(map=dict(_OWN_SESSION))
    if not target.startswith("local"):  # a cluster's log may be all that says why a job waits
        return builder.getOrCreate()
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    # Spark looks at this variable last, so a heap in spark-defaults.conf holds.
    os.environ.setdefault("SPARK_DRIVER_MEMORY", f"{heap_mb(target, memory_limit())}m")
    return _started_quietly(builder.config(map=dict(_OWN_MACHINE)))


def heap_mb(master: str, memory: int) -> int:
    """The JVM's heap for a master such as local[16]. Half of `memory` bytes is left for Python."""
    named = re.match(r"local\[(\d+|\*)", master)
    cores = 1 if not named else (os.cpu_count() or 1) if named[1] == "*" else int(named[1])
    return max(LEAST_HEAP_MB, min(BASE_HEAP_MB + CORE_HEAP_MB * cores, memory // 2 >> 20))


def _silence_loggers() -> None:
    """From Spark 4, these loggers print each error with its stack before it is raised."""
    with suppress(ImportError):
        from pyspark.logger import PySparkLogger

        for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
            PySparkLogger.getLogger(name).setLevel(logging.CRITICAL)


def _is_not_from_py4j(record: logging.LogRecord) -> bool:
    """When the JVM dies, Py4J logs a stack trace to the root logger for each call that fails."""
    return f"{os.sep}py4j{os.sep}" not in record.pathname


def _started_quietly(builder: Any) -> Any:
    """The JVM inherits a file for its standard error, which is shown only if it fails to start."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        ours = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            return builder.getOrCreate()
        except Exception as error:
            log.seek(0)
            reason = str(error).split("\n\t")[0]
            raise SparkFailed(f"Spark did not start: {reason}\n{log.read(2000)}".strip()) from None
        finally:
            os.dup2(ours, 2)
            os.close(ours)
