"""Any input that Spark can read, as a table."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F
from pyspark.sql import types as T

from kmeans_spark.core.errors import InputError, NoRows
from kmeans_spark.features.cells import PLAIN_NUMBER, CellFormat
from kmeans_spark.features.reader import Column, Reader
from kmeans_spark.features.roles import Field
from kmeans_spark.spark.frames import FrameTable, column
from kmeans_spark.spark.launchers import map_partitions, results
from kmeans_spark.spark.shipping import our_python, shipped
from kmeans_spark.spark.worker import Batches, Renamed, Source, decoded_for
from kmeans_spark.tables import json_lines
from kmeans_spark.tables.lines import LineDecoder, rejoined
from kmeans_spark.tables.options import COMPRESSED, ReadOptions
from kmeans_spark.tables.sniffing import head_text, sniff
from kmeans_spark.tables.spelling import (
    HEAD_ROWS,
    Cells,
    cell_format,
    first_values,
    retyped,
)

LONGEST_LINE = 1 << 23  # bytes of one line that the driver looks at
FILE_FORMATS = ("text", "json", "parquet", "orc", "avro")


class SparkTable(FrameTable):
    """Text columns named in `head` may turn out to be numbers."""

    delimited = False
    may_cut_cells = False  # whether files are split at line ends that could lie inside quotes
    head: Cells = {}  # noqa: RUF012

    def fields(self, names: Sequence[str]) -> list[Field]:
        def search(unknown: list[str]) -> Cells:
            parts = self.each_partition(unknown, partial(first_values, unknown, self.cells))
            return {name: [cell for part in parts for cell in part[name]] for name in unknown}

        return retyped(super().fields(names), self.head, self.cells, search)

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


class LinesTable(SparkTable):
    """Delimited text. Fitting reads the lines; `frame` is the parsed table, for writing it out."""

    delimited = True

    def __init__(self, spark: Any, path: str, options: ReadOptions, unsplit: bool) -> None:
        whole = bool(re.match("utf-(16|32)", options.encoding))  # a line end is then not one byte
        line_end, where = b"" if whole else b"\n", options.where
        text = _load(spark, "text", path, lineSep="\n", wholetext=whole)
        if where and _resolves(spark, where, text.schema.fields[1:]):
            text, where = text.where(where), None  # on the partitions alone: read no others
        files = text.inputFiles()
        name = f'"{path}"' if len(files) == 1 else f'a file of "{path}"'
        head = head_text(_first_lines(text, options, line_end), options, name)
        layout, self.head = sniff(head, options, name)
        self.cells = cell_format(
            self.head, options.decimal, options.na_values, layout.dialect.delimiter
        )
        partitions = [field for field in text.schema.fields[1:] if field.name not in layout.names]
        added = tuple(field.name for field in partitions)
        self.file_count, self.may_cut_cells = len(files), not (unsplit or layout.multiline)
        self._lines = _lines(text, added) if self.may_cut_cells else _by_file(_lines(text, added))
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


def _load(spark: Any, form: str, path: str, **options: Any) -> Any:
    """Unless told, Spark passes over subfolders that are not partitions."""
    if form in FILE_FORMATS:
        options["recursiveFileLookup"] = len(spark.read.text(path).columns) == 1
    return spark.read.format(form).options(**options).load(path)


def _resolves(spark: Any, where: str, fields: list[Any]) -> bool:
    """Whether the filter needs only these columns."""
    try:
        return bool(fields and spark.createDataFrame([], T.StructType(fields)).where(where).columns)
    except AnalysisException:
        return False


def _by_file(lines: Any) -> Any:
    """Each file's lines in one task, in order. A split size would do it by changing the session."""
    numbered = lines.withColumn("at", F.monotonically_increasing_id())
    ordered = numbered.repartition("file").sortWithinPartitions("file", "offset", "at")
    return ordered.withColumn("offset", F.lit(0).cast("long")).drop("at")


def _lines(text: Any, partitions: Sequence[str] = ()) -> Any:
    return text.select(
        F.col("value").cast("binary").alias("line"),
        F.xxhash64("_metadata.file_path").alias("file"),
        F.col("_metadata.file_block_start").alias("offset"),
        *(column(name).alias(f"_{at}") for at, name in enumerate(partitions)),
    )


def _first_lines(text: Any, options: ReadOptions, line_end: bytes, count: int = HEAD_ROWS) -> Any:
    """The start of one file, as a binary stream."""
    starts = _lines(text).where("offset = 0").select(F.substring("line", 1, LONGEST_LINE), "file")
    rows = starts.head(count + (options.skip_rows or 0))
    if not rows:
        raise NoRows
    lines = [bytes(row[0]) for row in takewhile(lambda row: row[1] == rows[0][1], rows)]
    return rejoined([pa.record_batch([pa.array(lines)], names=["line"])], line_end)


def _json_table(spark: Any, path: str, options: ReadOptions) -> SparkTable:
    if options.encoding != "utf-8":
        raise InputError(
            "Spark reads JSON Lines only as UTF-8. Convert the file, or use --engine local."
        )
    start = _first_lines(_load(spark, "text", path), options, b"\n")
    first = json_lines.read(start, options.encoding, f'"{path}"')
    frame = _load(spark, "json", path, mode="FAILFAST")
    order = {name: at for at, name in enumerate(first.column_names)}  # Spark sorts them by name
    table = SparkTable(
        frame.select(*map(column, sorted(frame.columns, key=lambda n: order.get(n, len(order)))))
    )
    table.head = json_lines.text_head(
        first, [f.name for f in frame.schema if isinstance(f.dataType, T.StringType)]
    )
    table.cells = cell_format(table.head, options.decimal or ".", options.na_values)
    return table


def _format(spark: Any, path: str, options: ReadOptions) -> str:
    if options.format:
        return options.format
    text = _load(spark, "text", path)
    if not (files := text.inputFiles()):
        raise NoRows(f'There are no data files in "{path}".')
    name = unquote(min(files).rpartition("/")[2])
    by_name = options.format_of(name)
    return (
        options.format_of(name, _first_lines(text, options, b"\n", 1).read())
        if by_name == "csv"
        else by_name
    )


def open_on_spark(spark: Any, path: str, options: ReadOptions, unsplit: bool = False) -> SparkTable:
    """`unsplit` has each delimited file read by one task."""
    form = "table" if path.startswith("table:") else _format(spark, path, options)
    if form == "csv":
        return LinesTable(spark, path, options, unsplit)
    if form == "json":
        table = _json_table(spark, path, options)
    else:
        table = SparkTable(
            spark.table(path.removeprefix("table:"))
            if form == "table"
            else _load(spark, form, path, mergeSchema=form == "parquet")
        )
        table.cells = CellFormat(na_values=options.na_values)
    if form == "libsvm":  # its label is no feature
        table.not_features = ("label",)
    if options.where:
        table.frame = table.frame.where(options.where)
    return table
