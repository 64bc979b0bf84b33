"""Any input that Spark can read, as a table."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F
from pyspark.sql import types as T

from kmeans_spark.core.errors import InputError, NoRows
from kmeans_spark.features.reader import Column, Reader
from kmeans_spark.features.roles import Field
from kmeans_spark.io.csv.lines import rejoined
from kmeans_spark.io.csv.parsing import LONGEST_ROW
from kmeans_spark.io.csv.sniffing import HEAD_ROWS
from kmeans_spark.io.options import ReadOptions
from kmeans_spark.io.sources.listing import partition_columns
from kmeans_spark.io.sources.spark_files import SparkFiles
from kmeans_spark.spark.frames import FrameTable, column
from kmeans_spark.spark.launchers import map_partitions, results
from kmeans_spark.spark.worker import Batches, decoded_for


class SparkTable(FrameTable):
    delimited = False
    text_fields: Mapping[str, Field] = {}  # what columns of text turned out to hold

    def fields(self, names: Sequence[str]) -> list[Field]:
        return [self.text_fields.get(field.name, field) for field in super().fields(names)]

    @cached_property
    def file_count(self) -> int:
        return len(self.frame.inputFiles())

    def each_partition(
        self, names: Sequence[str], function: Callable[[Batches], Any], whole: bool = False
    ) -> list[Any]:
        """A function of each partition's batches; with `whole`, of all batches in order."""
        lists = {
            field.name: field.column
            for field in FrameTable.fields(self, names)
            if field.kind == "list"
        }
        frame, source = self.source(Reader(tuple(lists.get(name, Column(name)) for name in names)))
        task = partial(decoded_for, source, function)
        found = list(results(map_partitions(frame.coalesce(1) if whole else frame, task)))
        for error in (item for item in found if isinstance(item, InputError)):
            raise error
        return found


def _resolves(spark: Any, where: str, fields: list[Any]) -> bool:
    """Whether the filter needs only these columns."""
    try:
        return bool(fields and spark.createDataFrame([], T.StructType(fields)).where(where).columns)
    except AnalysisException:
        return False


def located_lines(text: Any, partitions: Sequence[str] = ()) -> Any:
    return text.select(
        column(text.columns[0]).cast("binary").alias("line"),
        F.xxhash64("_metadata.file_path").alias("file"),
        F.col("_metadata.file_block_start").alias("offset"),
        *(column(name).alias(f"_{at}") for at, name in enumerate(partitions)),
    )


def first_lines(text: Any, options: ReadOptions, line_end: bytes, count: int = HEAD_ROWS) -> Any:
    """The start of one file, as a binary stream."""
    starts = (
        located_lines(text)
        .where("offset = 0")
        .select(F.substring("line", 1, 4 * LONGEST_ROW), "file")
    )
    rows = starts.head(count + (options.skip_rows or 0))
    if not rows:
        raise NoRows
    lines = [bytes(row[0]) for row in takewhile(lambda row: row[1] == rows[0][1], rows)]
    return rejoined([pa.record_batch([pa.array(lines)], names=["line"])], line_end)


def text_files(spark: Any, path: str, options: ReadOptions) -> tuple[Any, bytes, str | None]:
    """The input's lines and partition columns, their line end, and the filter still to apply."""
    whole = bool(re.match("utf-(16|32)", options.encoding))  # a line end is then not one byte
    line_end, where = b"" if whole else b"\n", options.where
    files = SparkFiles(spark, path)
    line = "_line" if partition_columns(["value"], files.listing.columns) else "value"
    schema = T.StructType([T.StructField(line, T.StringType())])
    text = files.load("text", schema, lineSep="\n", wholetext=whole)
    if where and _resolves(spark, where, text.schema.fields[1:]):
        text, where = text.where(where), None  # on the partitions alone: read no others
    return text, line_end, where
