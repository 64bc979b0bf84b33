"""Delimited files as a table, on Spark."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql import types as T

from kmeans_spark.features.cells import PLAIN_NUMBER
from kmeans_spark.features.reader import Reader
from kmeans_spark.spark.frames import column
from kmeans_spark.spark.shipping import our_python, shipped
from kmeans_spark.spark.worker import Renamed, Source
from kmeans_spark.tables.lines import LineDecoder
from kmeans_spark.tables.options import COMPRESSED, ReadOptions
from kmeans_spark.tables.sniffing import head_text, sniff
from kmeans_spark.tables.spark_tables import (
    SparkTable,
    first_lines,
    located_lines,
    text_files,
)
from kmeans_spark.tables.spelling import (
    cell_format,
)


class LinesTable(SparkTable):
    """Delimited text. Fitting reads the lines; `frame` is the parsed table, for writing it out."""

    delimited = True

    def __init__(self, spark: Any, path: str, options: ReadOptions, unsplit: bool) -> None:
        text, line_end, where = text_files(spark, path, options)
        files = text.inputFiles()
        name = f'"{path}"' if len(files) == 1 else f'a file of "{path}"'
        head = head_text(first_lines(text, options, line_end), options, name)
        layout, self.head = sniff(head, options, name)
        self.cells = cell_format(
            self.head, options.decimal, options.na_values, layout.dialect.delimiter
        )
        partitions = [field for field in text.schema.fields[1:] if field.name not in layout.names]
        added = tuple(field.name for field in partitions)
        self.file_count, self.may_cut_cells = len(files), not (unsplit or layout.multiline)
        self._lines = (
            located_lines(text, added)
            if self.may_cut_cells
            else _by_file(located_lines(text, added))
        )
        self._decode = LineDecoder(layout, line_end, added, name)
        # Rows, unlike lines, can be filtered, and spread out when one task has a whole file.
        self._by_lines = self.may_cut_cells and not any(map(COMPRESSED.search, files))
        super().__init__(self._parsed([*layout.names, *added], [f.dataType for f in partitions]))
        if where:
            self.frame, self._by_lines = self._filtered(where), False

    def source(self, reader: Reader) -> tuple[Any, Source]:
        if self._by_lines:
            return self._lines, Source(self._decode, reader, in_order=True)
        return super().source(reader)

    def _parsed(self, names: list[str], partition_types: list[Any]) -> Any:
        types = [T.StringType()] * (len(names) - len(partition_types)) + partition_types
        schema = T.StructType([T.StructField(f"_{at}", kind) for at, kind in enumerate(types)])
        decode, rename = shipped(self._decode), shipped(Renamed(tuple(schema.names)))

        def parse(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            yield from rename(decode(batches))

        with our_python(self._lines.sparkSession):
            return self._lines.mapInArrow(parse, schema).toDF(*names)

    def _filtered(self, where: str) -> Any:
        """The filter sees numbers as numbers and text unpadded; the cells stay as they are."""
        mentioned = [name for name in self.head if name.lower() in where.lower().replace("``", "`")]
        typed = {name: F.trim(column(name)) for name in mentioned}
        for name in (field.name for field in self.fields(mentioned) if field.kind == "number"):
            text = F.translate(typed[name], "\N{MINUS SIGN}", "-")
            digits = F.regexp_replace(text, rf"[^-+\dA-Za-z{self.cells.decimal}]", "")
            number = F.translate(digits, ",", ".")
            known = number.rlike(f"^{PLAIN_NUMBER}$") & ~F.lower(text).isin(*self.cells.missing)
            typed[name] = F.when(known, number.cast("double"))
        names = self.frame.columns
        kept = [column(name).alias(f"_kept_{at}") for at, name in enumerate(names)]
        seen = self.frame.select(
            *kept, *(typed.get(name, column(name)).alias(name) for name in names)
        )
        return seen.where(where).select(
            *(F.col(f"_kept_{at}").alias(name) for at, name in enumerate(names))
        )


def _by_file(lines: Any) -> Any:
    """Each file's lines in one task, in order. A split size would do it by changing the session."""
    numbered = lines.withColumn("at", F.monotonically_increasing_id())
    ordered = numbered.repartition("file").sortWithinPartitions("file", "offset", "at")
    return ordered.withColumn("offset", F.lit(0).cast("long")).drop("at")
