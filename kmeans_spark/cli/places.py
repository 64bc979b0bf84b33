"""Where a job runs and where its files are: the engine, the SparkSession, and the stores."""

from __future__ import annotations

import os
import re
import shutil
import sys
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

from kmeans_spark.cli.options import JobOptions
from kmeans_spark.core.errors import InputError
from kmeans_spark.model.model import Model
from kmeans_spark.tables import files
from kmeans_spark.tables.folders import scratch_beside
from kmeans_spark.tables.models import load_model
from kmeans_spark.tables.options import LOCAL_FORMATS
from kmeans_spark.tables.stores import LocalStore, Store, local_path, locate

MEMORY_SHARE = 0.3  # of the machine's memory that loaded rows may take; scaling makes a second copy
_OWN_SESSION = {
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "32768",
}
_OWN_MACHINE = {
    "spark.driver.memory": "2g",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.python.unix.domain.socket.enabled": "true",  # saves 40 ms a pass, from Spark 4.1
}


class Places:
    def __init__(self, options: JobOptions) -> None:
        self.options = options
        self.submitted = (
            "PYSPARK_GATEWAY_PORT" in os.environ or "SPARK_CONNECT_MODE_ENABLED" in os.environ
        )
        if options.master and options.remote:
            raise InputError("Give --master or --remote, not both.")

    @cached_property
    def on_spark(self) -> bool:
        options, path = self.options, local_path(self.options.input)
        causes = {
            "--master": options.master,
            "--remote": options.remote,
            "--where": options.where,
            "a table or URI as input": path is None,
            "a URI as --out": local_path(options.out) is None,
        }
        if options.engine == "spark" or (self.submitted and options.engine is None):
            return True
        if (
            path is not None
            and path.is_dir()
            and not any(causes.values())
            and not files.has_data(path)
        ):
            return False
        if path is not None and not any(causes.values()):
            causes[f"the format {self._format}"] = self._format not in LOCAL_FORMATS
        cause = next((cause for cause, applies in causes.items() if applies), None)
        if options.engine == "local" and cause:
            raise InputError(f"--engine local cannot be used with {cause}, which needs Spark.")
        if options.engine or cause:
            return cause is not None
        return files.loaded_bytes(list(self._files), self._format) > MEMORY_SHARE * _memory()

    @cached_property
    def _files(self) -> dict[Path, dict[str, str | None]]:
        return files.find_files(local_path(self.options.input) or Path())

    @cached_property
    def _format(self) -> str:
        first = next(iter(self._files))
        return self.options.format_of(first.name, files.first_bytes(first))

    @cached_property
    def spark(self) -> Any:
        from pyspark.sql import SparkSession

        options, builder = self.options, SparkSession.builder
        warnings.filterwarnings("ignore", category=FutureWarning, module="pyspark")
        target = options.remote or options.master or "local[*]"
        if self.submitted and not (options.master or options.remote):
            return builder.getOrCreate()
        if not target.startswith("sc:") and not (
            os.environ.get("JAVA_HOME") or shutil.which("java")
        ):
            raise InputError(
                "Spark needs Java 17 or later, and none was found. Install it, or use --engine local."
            )
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        settings = {} if target.startswith("sc:") else _OWN_SESSION
        if target.startswith("local"):
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
            settings = settings | _OWN_MACHINE
        builder = builder.remote(target) if options.remote else builder.master(target)
        return builder.appName("kmeans-spark").config(map=dict(settings)).getOrCreate()

    @property
    def is_connect(self) -> bool:
        from kmeans_spark.spark.shipping import is_connect

        return is_connect(self.spark)

    def table(self, unsplit: bool = False) -> Any:
        if not self.on_spark:
            return files.READERS[self._format](self._files, self.options)
        from kmeans_spark.tables.spark_tables import open_on_spark

        path, local = self.options.input, local_path(self.options.input)
        if local is not None and local.exists():  # a real name, whatever glob characters it has
            path = re.sub(
                r"([\[\]{}*?\\])", r"\\\1", str(local.absolute()) if self.is_connect else path
            )
        return open_on_spark(self.spark, path, self.options, unsplit)

    def locate(self, path: str, option: str) -> tuple[Store, str]:
        is_local = local_path(path) is not None
        if not self.on_spark and is_local:
            return locate(path)
        if not self.is_connect:
            return locate(path, self.spark)
        if not is_local:
            raise InputError(
                f'{option} "{path}" cannot be reached over Spark Connect, which has no file operations. '
                "Use a folder that this machine and the server both mount, or run under spark-submit."
            )
        return locate(path)

    def model(self, path: str, option: str) -> Model:
        return load_model(*self.locate(path, option))[0]

    def check_shared(self, store: Store, out: str) -> None:
        """Executors write the assignments, so a local folder must be one that they see too."""
        if not isinstance(store, LocalStore) or not (
            self.is_connect or not self.spark.sparkContext.master.startswith("local")
        ):
            return
        marker = scratch_beside(out)
        store.write(f"{marker}/probe", b"probe\n")
        try:
            self.spark.read.text(store.uri(f"{marker}/probe")).collect()
        except Exception as error:
            raise InputError(
                f'--out "{out}" is on this machine, and Spark cannot reach it ({str(error).splitlines()[0][:120]}). '
                "Use storage that the cluster and this machine share."
            ) from None
        finally:
            store.delete(marker)


def _memory() -> int:
    """The machine's memory, or the container's limit if that is lower."""
    limit = Path("/sys/fs/cgroup/memory.max")
    allowed = limit.read_text().strip() if limit.exists() else ""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical, int(allowed)) if allowed.isdigit() else physical


def explained(error: Exception) -> tuple[str, bool] | None:
    """One message for an error of Spark's, and whether the input is at fault. None for other errors."""
    if not type(error).__module__.startswith(("pyspark", "py4j")):
        return None
    from kmeans_spark.spark.shipping import MISSING_LIBRARY

    text = str(error)
    if found := re.search(
        rf"(?:InputError|BrokenRow): (.*)|ImportError: ({MISSING_LIBRARY}.*)", text
    ):
        return found[1] or found[2], found[1] is not None
    bad_input = r"\[(PATH_NOT_FOUND|MALFORMED_\w+|FAILED_READ_FILE[.\w]*|CANNOT_READ_FILE_FOOTER|DATA_SOURCE_NOT_FOUND|CAST_INVALID_INPUT)\].*|No FileSystem for scheme.*"
    if found := re.search(bad_input, text):
        return f"Spark: {found[0]}", True
    lines = [
        line
        for line in text.splitlines()
        if line.strip() and not line.startswith(("\tat ", "\t..."))
    ]
    if type(error).__name__ in ("AnalysisException", "ParseException"):
        return f"Spark: {lines[0]}", True
    return "Spark failed: " + "\n".join(lines[:30]), False
