"""Any input that Spark can read, as a table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F

from kmeans_spark.core.errors import InputError, NoRows
from kmeans_spark.features.reader import Column, Reader
from kmeans_spark.features.roles import Field
from kmeans_spark.io.csv.lines import rejoined
from kmeans_spark.io.csv.parsing import LONGEST_ROW
from kmeans_spark.io.csv.sniffing import HEAD_ROWS
from kmeans_spark.io.options import ReadOptions
from kmeans_spark.io.sources.table import InputTable
from kmeans_spark.spark.frames import FrameTable, column
from kmeans_spark.spark.launchers import map_partitions, results
from kmeans_spark.spark.worker import Batches, decoded_for


class SparkTable(FrameTable, InputTable):
    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__(frame)
        self.cells = options.cells

    def fields(self, names: Sequence[str]) -> list[Field]:
        return [self.text_fields.get(field.name, field) for field in super().fields(names)]

    @cached_property
    def file_count(self) -> int:
        return len(self.frame.inputFiles())

    def each_partition(
        self, names: Sequence[str], function: Callable[[Batches], Any], whole: bool = False
    ) -> list[Any]:
        """A function of each partition's batches; with `whole`, of all batches in order."""
        lists = {f.name: f.column for f in FrameTable.fields(self, names) if f.kind == "list"}
        frame, source = self.source(Reader(tuple(lists.get(name, Column(name)) for name in names)))
        task = partial(decoded_for, source, function)
        return without_errors(results(map_partitions(frame.coalesce(1) if whole else frame, task)))

    def in_order(self, names: Sequence[str], function: Callable[[Batches], Any]) -> Any:
        return self.each_partition(names, function, whole=True)[0]


def without_errors(found: Iterable[Any]) -> list[Any]:
    """Tasks return an InputError, which Spark would retry if they raised it. It is raised here."""
    found = list(found)
    for error in (item for item in found if isinstance(item, InputError)):
        raise error
    return found


def located_lines(text: Any, partitions: Sequence[str] = ()) -> Any:
    """Each line with its file, and the offset of the split that it was read in."""
    return text.select(
        column(text.columns[0]).cast("binary").alias("line"),
        F.xxhash64("_metadata.file_path").alias("file"),
        F.col("_metadata.file_block_start").alias("offset"),
        *(column(name).alias(f"_{at}") for at, name in enumerate(partitions)),
    )


def first_lines(text: Any, options: ReadOptions, line_end: bytes, count: int = HEAD_ROWS) -> Any:
    """The start of one file, as a binary stream."""
    starts = located_lines(text).where("offset = 0")
    starts = starts.select(F.substring("line", 1, 4 * LONGEST_ROW), "file")
    rows = starts.head(count + (options.skip_rows or 0))
    if not rows:
        raise NoRows
    lines = [bytes(row[0]) for row in takewhile(lambda row: row[1] == rows[0][1], rows)]
    return rejoined([pa.record_batch([pa.array(lines)], names=["line"])], line_end)
