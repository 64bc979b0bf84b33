"""Delimited files as a table, in this process."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from kmeans_spark.tables.files import Files, FileTable, opened
from kmeans_spark.tables.options import ReadOptions
from kmeans_spark.tables.sniffing import head_text, sniff
from kmeans_spark.tables.spelling import cell_format


class DelimitedTable(FileTable):
    delimited = True

    def __init__(self, files: Files, options: ReadOptions) -> None:
        largest = max(files, key=lambda path: path.stat().st_size)
        with opened(largest) as stream:
            name = f'"{largest}"'
            self.layout, self.head = sniff(head_text(stream, options, name), options, name)
        self.cells = cell_format(
            self.head, options.decimal, options.na_values, self.layout.dialect.delimiter
        )
        super().__init__(files, pa.schema([(name, pa.string()) for name in self.layout.names]))

    def read(self, path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
        with opened(path) as stream:
            yield from self.layout.batches(stream, f'"{path}"')
