"""Parquet files as one DataFrame, with the columns that the local engine gives them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type

from kmeans_spark.core.errors import InputError
from kmeans_spark.io.sources.files import opened
from kmeans_spark.io.sources.listing import added_columns
from kmeans_spark.io.sources.schemas import merged, parquet_schema, spellings
from kmeans_spark.io.sources.spark_files import SparkFiles
from kmeans_spark.spark.frames import column, refused_where

NANOS_AS_LONG = "spark.sql.legacy.parquet.nanosAsLong"
# Spark's errors about conflicting schemas or nanoseconds, on which `_by_schema` takes over.
_BEYOND_SPARK = ("CANNOT_MERGE", "Failed merging", "COLUMN_ALREADY_EXISTS", "NANOS")
EXACT_INTEGERS = 2**53  # a float64 holds every whole number up to this


def parquet_frame(files: SparkFiles) -> Any:
    """Spark merges the files' schemas where it can, which spares the driver their footers."""
    if files.spark.conf.get(NANOS_AS_LONG, "false") != "true":
        try:
            frame = files.load("parquet", mergeSchema=True)
            if frame.columns:  # Spark Connect looks at the files only now
                return frame
        except Exception as error:
            if not any(words in str(error) for words in _BEYOND_SPARK):
                raise
    return _by_schema(files)


def _by_schema(files: SparkFiles) -> Any:
    """Read each group of files with one schema apart, and bring it to the schema of all."""
    groups: dict[str, tuple[pa.Schema, list[str]]] = {}
    for path, schema in _schemas(files):
        key = str([(field.name, str(field.type)) for field in schema])
        groups.setdefault(key, (schema, []))[1].append(path)
    whole = merged({paths[0]: schema for schema, paths in groups.values()})
    names = spellings(schema.names for schema, _ in groups.values())
    for field in whole:
        if pa.types.is_nested(field.type) and "timestamp[ns" in str(field.type):
            raise _too_fine(field.name)
        if _in_nanoseconds(field.type):
            files.spark.conf.set(NANOS_AS_LONG, "true")  # no option of one read can say this
    frames = []
    for schema, paths in groups.values():
        frame = files.load("parquet", only=paths if len(groups) > 1 else None)
        own = [_conformed(frame, field, whole.field(names[field.name])) for field in schema]
        frames.append(frame.select(*own, *map(column, frame.columns[len(schema) :])))
    rows = reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), frames)
    added = added_columns(files.listing.columns, whole.names)
    return rows.select(*map(column, [*whole.names, *added]))


def _in_nanoseconds(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.unit == "ns")


def _too_fine(name: str) -> InputError:
    return InputError(
        f'Column "{name}" has times in nanoseconds, and Spark holds only microseconds. '
        "Round them, or use --engine local."
    )


def _conformed(frame: Any, own: pa.Field, wanted: pa.Field) -> Any:
    """One column in the table's type. A value that would change is refused, if it is used."""
    value = column(own.name)
    if _in_nanoseconds(own.type):
        nanoseconds = refused_where(value % 1000 != 0, _too_fine(own.name), value)
        micros = (nanoseconds.cast("decimal(19, 0)") / 1000).cast("long")
        value = F.timestamp_micros(micros) if own.type.tz else _without_zone(micros)
    elif own.type != wanted.type and not pa.types.is_nested(wanted.type):
        if pa.types.is_integer(own.type) and pa.types.is_floating(wanted.type):
            error = InputError(
                f'Column "{wanted.name}" has fractions in one file, and in another whole numbers '
                "too large to be held with them. Write it with one type in every file."
            )
            value = refused_where(~value.between(-EXACT_INTEGERS, EXACT_INTEGERS), error, value)
        if not pa.types.is_unsigned_integer(wanted.type):  # the union widens these itself
            value = value.cast(from_arrow_type(wanted.type, prefer_timestamp_ntz=True))
    return value.alias(wanted.name)


def _without_zone(micros: Any) -> Any:
    """A time without a zone. Added to the epoch, since a cast would use the session's zone."""
    microsecond = F.expr("INTERVAL '0.000001' SECOND")
    return F.expr("TIMESTAMP_NTZ '1970-01-01 00:00:00'") + microsecond * micros


def _schemas(files: SparkFiles) -> Iterator[tuple[str, pa.Schema]]:
    if files.on_this_machine:
        for path in files.listing.files:
            with opened(Path(path)) as stream:
                if stream.size():
                    yield path, parquet_schema(stream)
        return
    # A Parquet file ends with its footer, the footer's length (little-endian) and "PAR1".
    length = "concat(" + ", ".join(f"substring(content, {-at}, 1)" for at in range(5, 9)) + ")"
    footer = f"substring(content, -8 - cast(conv(hex({length}), 16, 10) AS int))"
    contents = files.spark.read.load(files.globs(files.listing.files), "binaryFile")
    schemas = {
        files.path_of(uri): parquet_schema(pa.BufferReader(b"PAR1" + bytes(end)))
        for uri, end in contents.selectExpr("path", footer).toLocalIterator()
    }
    yield from ((path, schemas[path]) for path in files.listing.files if path in schemas)
