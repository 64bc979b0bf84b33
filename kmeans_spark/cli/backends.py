"""Where a job runs and where its files are: the engine, the SparkSession, and the stores."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any

from kmeans_spark.cli.options import JobOptions
from kmeans_spark.cli.spark_session import is_submitted, spark_session
from kmeans_spark.core.errors import InputError, NoRows
from kmeans_spark.features.encoder import Spelling
from kmeans_spark.io.commit import scratch_beside
from kmeans_spark.io.options import LOCAL_FORMATS
from kmeans_spark.io.persistence.models import load_model
from kmeans_spark.io.sources import files
from kmeans_spark.io.sources.delimited import DelimitedTable
from kmeans_spark.io.sources.listing import escaped
from kmeans_spark.io.sources.sizes import loaded_bytes, memory_limit
from kmeans_spark.io.stores import LocalStore, Store, local_path, locate
from kmeans_spark.model.model import Model

READERS = {"csv": DelimitedTable, "parquet": files.ParquetTable, "json": files.JsonTable}
MEMORY_SHARE = 0.3  # of the machine's memory that loaded rows may take; scaling makes a second copy


class Places:
    def __init__(self, options: JobOptions) -> None:
        self.options = options
        if options.master and options.remote:
            raise InputError("Give --master or --remote, not both.")

    @cached_property
    def on_spark(self) -> bool:
        engine = self.options.engine
        if engine == "spark" or (engine is None and is_submitted()):
            return True
        cause = self._needs_spark()
        if engine == "local" and cause:
            raise InputError(f"--engine local cannot be used with {cause}, which needs Spark.")
        if engine or cause:
            return cause is not None
        return loaded_bytes(list(self._files), self._format) > MEMORY_SHARE * memory_limit()

    def _needs_spark(self) -> str | None:
        options = self.options
        causes = {
            "--master": options.master,
            "--remote": options.remote,
            "--where": options.where,
            "a table or URI as input": local_path(options.input) is None,
            "a URI as --out": local_path(options.out) is None,
        }
        for cause in (cause for cause, applies in causes.items() if applies):
            return cause
        return None if self._format in LOCAL_FORMATS else f"the format {self._format}"

    @cached_property
    def _files(self) -> files.Files:
        return files.find_files(local_path(self.options.input) or Path())

    @cached_property
    def _format(self) -> str:
        if self.options.format or not self._files:
            return self.options.format or "csv"
        first = next(iter(self._files))
        return self.options.format_of(first.name, files.first_bytes(first))

    @cached_property
    def spark(self) -> Any:
        return spark_session(self.options.master, self.options.remote)

    @property
    def is_connect(self) -> bool:
        from kmeans_spark.spark.shipping import is_connect

        return bool(self.options.remote) or is_connect(self.spark)

    def table(self, spelling: Spelling) -> Any:
        options = self.options.spelled_like(spelling)
        if not self.on_spark:
            if not self._files:
                raise NoRows(f'The input "{self.options.input}" has no rows.')
            return READERS[self._format](self._files, options)
        from kmeans_spark.io.sources.spark_opening import open_on_spark

        path, local = self.options.input, local_path(self.options.input)
        if local is not None and (local.exists() or not self.is_connect):
            store, path = self.locate(path, "the input")
            if isinstance(store, LocalStore):
                path = store.uri(str(local.absolute()))  # a link keeps its own name
                if local.exists():  # a real name, whatever glob characters it has
                    path = escaped(path)
        return open_on_spark(self.spark, path, options)

    def can_locate(self, path: str) -> bool:
        if local_path(path) is not None:
            return True
        return not (path.startswith("table:") or self.is_connect)

    def locate(self, path: str, option: str) -> tuple[Store, str]:
        if local_path(path) is not None and (not self.on_spark or self.is_connect):
            return locate(path)
        if not self.can_locate(path):
            raise InputError(
                f'{option} "{path}" must be a file or folder, not a table.'
                if path.startswith("table:")
                else f'{option} "{path}" cannot be reached over Spark Connect, which has no file '
                "operations. Use a folder that this machine and the server both mount, or run "
                "under spark-submit."
            )
        return locate(path, self.spark)

    def model(self, path: str, option: str) -> Model:
        return load_model(*self.locate(path, option))[0]

    def check_shared(self, store: Store, out: str) -> None:
        """Executors write the assignments, so a local folder must be one that they see too."""
        on_this_machine = not self.is_connect and self.spark.sparkContext.master.startswith("local")
        if on_this_machine or not isinstance(store, LocalStore):
            return
        marker = scratch_beside(out)
        store.write(f"{marker}/probe", b"probe\n")
        try:
            self.spark.read.text(store.uri(f"{marker}/probe")).collect()
        except Exception as error:
            raise InputError(
                f'--out "{out}" is on this machine, and Spark cannot reach it '
                f"({str(error).splitlines()[0][:120]}). "
                "Use storage that the cluster and this machine share."
            ) from None
        finally:
            store.delete(marker)
