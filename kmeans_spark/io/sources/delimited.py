"""Delimited files as a table, in this process."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from kmeans_spark.core.engine import in_threads
from kmeans_spark.core.errors import InputError
from kmeans_spark.features.cells import Misread
from kmeans_spark.io.csv.reading import reading_of
from kmeans_spark.io.csv.sniffing import head_text
from kmeans_spark.io.options import ReadOptions
from kmeans_spark.io.sources.files import Files, FileTable, opened


class DelimitedTable(FileTable):
    delimited = True

    def __init__(self, files: Files, options: ReadOptions, settle: bool = False) -> None:
        self.files, self._options = files, options
        largest = max(files, key=lambda path: path.stat().st_size)
        with opened(largest) as stream:
            head = head_text(stream, options, f'"{largest}"')
        self._reading = reading_of(head, options, f'"{largest}"', self._scan, settle)
        self.cells, self.text_fields = self._reading.cells, self._reading.fields
        super().__init__(files, pa.schema([(name, pa.string()) for name in self._reading.fields]))

    def reread(self, error: InputError) -> DelimitedTable | None:
        """The table as read in a more careful way that may avoid this error, if there is one."""
        if self._reading.settled or not isinstance(error, Misread):
            return None
        return DelimitedTable(self.files, self._options, settle=True)

    def read(self, path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
        with opened(path) as stream:
            yield from self._reading.batches(stream, f'"{path}"')

    def _scan(self, function: Callable[[Any, str, bool], Any]) -> list[Any]:
        def on_file(path: Path) -> Any:
            with opened(path) as stream:
                return function(stream, f'"{path}"', True)

        return list(in_threads(on_file, self.files))
