"""Delimited files as a table, on Spark."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql import types as T

from kmeans_spark.core.errors import InputError
from kmeans_spark.features.cells import PLAIN_NUMBER, Misread
from kmeans_spark.features.reader import Reader
from kmeans_spark.io.csv.lines import LineDecoder, scanned
from kmeans_spark.io.csv.parsing import BrokenRow
from kmeans_spark.io.csv.reading import reading_of
from kmeans_spark.io.csv.sniffing import head_text
from kmeans_spark.io.options import COMPRESSED, ReadOptions
from kmeans_spark.io.sources.listing import added_columns, partition_columns
from kmeans_spark.io.sources.spark_tables import (
    SparkTable,
    first_lines,
    located_lines,
    text_files,
)
from kmeans_spark.spark.frames import column
from kmeans_spark.spark.launchers import map_partitions, results
from kmeans_spark.spark.shipping import our_python, shipped
from kmeans_spark.spark.worker import Renamed, Source


class LinesTable(SparkTable):
    """Delimited text. Fitting reads the lines; `frame` is the parsed table, for writing it out."""

    delimited = True

    def __init__(
        self,
        spark: Any,
        path: str,
        options: ReadOptions,
        unsplit: bool = False,
        settle: bool = False,
    ) -> None:
        """`unsplit` has each file read by one task, which a line break inside quotes needs."""
        self._reopen = partial(LinesTable, spark, path, options)
        text, line_end, where = text_files(spark, path, options)
        files = text.inputFiles()
        name = f'"{path}"' if len(files) == 1 else f'a file of "{path}"'
        head = head_text(first_lines(text, options, line_end), options, name)
        self._unsplit = unsplit
        scan = partial(self._scan, located_lines(text), line_end, name)
        # A filter would drop a misread number before any check could see it.
        self._reading = reading = reading_of(head, options, name, scan, settle or bool(where))
        self._unsplit |= reading.layout.multiline
        self.cells, self.text_fields, self.file_count = reading.cells, reading.fields, len(files)
        added = tuple(added_columns(text.columns[1:], reading.fields))
        lines = located_lines(text, added)
        self._lines = _by_file(lines) if self._unsplit else lines
        self._decode = LineDecoder(reading, line_end, added, name)
        # Rows, unlike lines, can be filtered, and spread out when one task has a whole file.
        self._by_lines = not (self._unsplit or any(map(COMPRESSED.search, files)))
        super().__init__(self._parsed([*reading.fields, *added]))
        self.not_features = partition_columns(self.names, text.columns[1:])
        if where:
            self.frame, self._by_lines = self._filtered(where), False

    def reread(self, error: InputError) -> LinesTable | None:
        """The table as read in a more careful way that may avoid this error, if there is one."""
        if isinstance(error, BrokenRow) and not self._unsplit:
            return self._reopen(unsplit=True, settle=self._reading.settled)
        if isinstance(error, Misread) and not self._reading.settled:
            return self._reopen(unsplit=self._unsplit, settle=True)
        return None

    def _scan(self, lines: Any, line_end: bytes, name: str, function: Any) -> list[Any]:
        task = partial(scanned, function, line_end, name)
        parts = results(map_partitions(_by_file(lines) if self._unsplit else lines, task))
        found = [item for part in parts for item in part]
        if not self._unsplit and any(isinstance(item, BrokenRow) for item in found):
            self._unsplit = True
            return self._scan(lines, line_end, name, function)
        for error in (item for item in found if isinstance(item, InputError)):
            raise error
        return found

    def source(self, reader: Reader) -> tuple[Any, Source]:
        if self._by_lines:
            return self._lines, Source(self._decode, reader, in_order=True)
        return super().source(reader)

    def _parsed(self, names: list[str]) -> Any:
        schema = T.StructType([T.StructField(f"_{at}", T.StringType()) for at in range(len(names))])
        decode, rename = shipped(self._decode), shipped(Renamed(tuple(schema.names)))

        def parse(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            yield from rename(decode(batches))

        with our_python(self._lines.sparkSession):
            return self._lines.mapInArrow(parse, schema).toDF(*names)

    def _filtered(self, where: str) -> Any:
        """The filter sees numbers as numbers and text unpadded; the cells stay as they are."""
        mentioned = [
            name
            for name in self._reading.fields
            if name.lower() in where.lower().replace("``", "`")
        ]
        typed = {name: F.trim(column(name)) for name in mentioned}
        for name in (field.name for field in self.fields(mentioned) if field.kind == "number"):
            text = F.translate(typed[name], "\N{MINUS SIGN}", "-")
            digits = F.regexp_replace(text, rf"[^-+\dA-Za-z{self.cells.decimal or '.'}]", "")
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
