"""Opening an input on Spark, whatever its format."""

from __future__ import annotations

from typing import Any
from urllib.parse import unquote

from pyspark.sql import types as T

from kmeans_spark.core.errors import InputError, NoRows
from kmeans_spark.features.cells import CellFormat
from kmeans_spark.spark.frames import column
from kmeans_spark.tables import json_lines
from kmeans_spark.tables.delimited_spark import LinesTable
from kmeans_spark.tables.options import ReadOptions
from kmeans_spark.tables.spark_tables import (
    SparkTable,
    first_lines,
    load,
)
from kmeans_spark.tables.spelling import (
    cell_format,
)


def _json_table(spark: Any, path: str, options: ReadOptions) -> SparkTable:
    if options.encoding != "utf-8":
        raise InputError(
            "Spark reads JSON Lines only as UTF-8. Convert the file, or use --engine local."
        )
    start = first_lines(load(spark, "text", path), options, b"\n")
    first = json_lines.read(start, options.encoding, f'"{path}"')
    frame = load(spark, "json", path, mode="FAILFAST")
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
    text = load(spark, "text", path)
    if not (files := text.inputFiles()):
        raise NoRows(f'There are no data files in "{path}".')
    name = unquote(min(files).rpartition("/")[2])
    by_name = options.format_of(name)
    return (
        options.format_of(name, first_lines(text, options, b"\n", 1).read())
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
            else load(spark, form, path, mergeSchema=form == "parquet")
        )
        table.cells = CellFormat(na_values=options.na_values)
    if form == "libsvm":  # its label is no feature
        table.not_features = ("label",)
    if options.where:
        table.frame = table.frame.where(options.where)
    return table
