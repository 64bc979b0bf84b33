"""Delimited files as a table, on Spark."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import functions as F
from pyspark.sql import types as T

from kmeans_spark.core.errors import InputError
from kmeans_spark.features.cells import Misread
from kmeans_spark.features.reader import Reader
from kmeans_spark.io.csv.lines import LineDecoder, scanned
from kmeans_spark.io.csv.parsing import BrokenRow
from kmeans_spark.io.csv.reading import reading_of
from kmeans_spark.io.csv.sniffing import head_text
from kmeans_spark.io.options import COMPRESSED, ReadOptions
from kmeans_spark.io.sources.listing import added_columns, partition_columns
from kmeans_spark.io.sources.spark_files import SparkFiles
from kmeans_spark.io.sources.spark_tables import (
    SparkTable,
    first_lines,
    located_lines,
    without_errors,
)
from kmeans_spark.spark.internals import our_python
from kmeans_spark.spark.launchers import map_partitions, results
from kmeans_spark.spark.shipping import shipped
from kmeans_spark.spark.worker import Source


class LinesTable(SparkTable):
    """Delimited text. Fitting reads the lines; `frame` is the parsed table, for writing it out."""

    delimited = True

    def __init__(
        self, source: SparkFiles, options: ReadOptions, unsplit: bool = False, settle: bool = False
    ) -> None:
        """`unsplit` has each file read by one task, which a line break inside quotes needs.
        `settle` has all rows decide the reading, and not just the first lines."""
        self._reopen = partial(LinesTable, source, options)
        text, line_end, where = _text_files(source, options)
        files = text.inputFiles()
        name = f'"{source.path}"' if len(files) == 1 else f'a file of "{source.path}"'
        head = head_text(first_lines(text, options, line_end), options, name)
        self._unsplit = unsplit
        scan = partial(self._scan, located_lines(text), line_end, name)
        # A filter would drop a misread number before any check could see it.
        self._reading = reading = reading_of(head, options, name, scan, settle or bool(where))
        self._unsplit |= reading.layout.multiline
        added = tuple(added_columns(text.columns[1:], reading.fields))
        lines = located_lines(text, added)
        self._lines = _by_file(lines) if self._unsplit else lines
        self._decode = LineDecoder(reading, line_end, added, name)
        # Lines reach Python fastest. But only parsed rows can be filtered, or be shuffled among
        # the executors when a single task has read a whole file.
        self._by_lines = not (where or self._unsplit or any(map(COMPRESSED.search, files)))
        frame = self._filtered(where) if where else self._parsed()
        super().__init__(frame.toDF(*self._decode.names), options)
        self.cells, self.text_fields, self.file_count = reading.cells, reading.fields, len(files)
        self.not_features = partition_columns(self.names, text.columns[1:])

    def reread(self, error: InputError) -> LinesTable | None:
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
        return without_errors(found)

    def source(self, reader: Reader) -> tuple[Any, Source]:
        if self._by_lines:
            return self._lines, Source(self._decode, reader, in_order=True)
        return super().source(reader)

    def _parsed(self, numbers: Sequence[str] = ()) -> Any:
        """Every column as text, then those in `numbers` as numbers. They are named _0, _1, ..."""
        kinds = ["string"] * len(self._decode.names) + ["double"] * len(numbers)
        schema = ", ".join(f"_{at} {kind}" for at, kind in enumerate(kinds))
        decode = shipped(partial(self._decode.by_position, numbers))
        with our_python(self._lines.sparkSession):
            return self._lines.mapInArrow(lambda batches: decode(batches), schema)

    def _filtered(self, where: str) -> Any:
        """The filter sees numbers as numbers and text unpadded; the cells stay as they are."""
        names, fields = self._decode.names, self._reading.fields
        mentioned = [name for name in fields if name.lower() in where.lower().replace("``", "`")]
        numbers = [name for name in mentioned if fields[name].kind == "number"]
        cells = {name: F.col(f"_{at}") for at, name in enumerate(names)}
        seen = cells | {name: F.trim(cells[name]) for name in mentioned}
        seen |= {name: F.col(f"_{at}") for at, name in enumerate(numbers, len(names))}
        kept = [f"_kept_{at}" for at in range(len(names))]
        both = self._parsed(numbers).select(*cells.values(), *seen.values()).toDF(*kept, *names)
        return both.where(where).select(*kept)


def _text_files(files: SparkFiles, options: ReadOptions) -> tuple[Any, bytes, str | None]:
    """The input's lines and partition columns, their line end, and the filter still to apply."""
    whole = bool(re.match("utf-(16|32)", options.encoding))  # a line end is then not one byte
    line_end, where = b"" if whole else b"\n", options.where
    line = "_line" if partition_columns(["value"], files.listing.columns) else "value"
    schema = T.StructType([T.StructField(line, T.StringType())])
    text = files.load("text", schema, lineSep="\n", wholetext=whole)
    if where and _resolves(files.spark, where, text.schema.fields[1:]):
        text, where = text.where(where), None  # on the partitions alone: read no others
    return text, line_end, where


def _resolves(spark: Any, where: str, fields: list[Any]) -> bool:
    """Whether the filter needs only these columns."""
    try:
        return bool(fields and spark.createDataFrame([], T.StructType(fields)).where(where).columns)
    except AnalysisException:
        return False


def _by_file(lines: Any) -> Any:
    """Each file's lines in one task, in order, without changing the session's split size."""
    numbered = lines.withColumn("at", F.monotonically_increasing_id())
    ordered = numbered.repartition("file").sortWithinPartitions("file", "offset", "at")
    return ordered.withColumn("offset", F.lit(0).cast("long")).drop("at")
