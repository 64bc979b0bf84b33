"""JSON Lines as one DataFrame, with the columns that the local engine gives them."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type

from kmeans_spark.core.errors import InputError
from kmeans_spark.io.sources.json_lines import ordered
from kmeans_spark.io.sources.listing import added_columns
from kmeans_spark.io.sources.schemas import merged
from kmeans_spark.io.sources.spark_files import SparkFiles
from kmeans_spark.spark.frames import column, refused_where, session_settings

_STRICT = {"mode": "FAILFAST"}


def json_frame(files: SparkFiles, first_keys: list[str]) -> Any:
    """`first_keys` are those of the first lines, in their order."""
    try:
        frame = files.load("json", **_STRICT)
        return frame.select(*map(column, _in_order(files, frame.columns, first_keys)))
    except Exception as error:
        if "COLUMN_ALREADY_EXISTS" not in str(error):
            raise
    with session_settings(files.spark, {"spark.sql.caseSensitive": "true"}):
        schema = files.spark.read.json(files.paths, recursiveFileLookup=True, **_STRICT).schema
    return _one_column_a_name(files, [schema[name] for name in ordered(schema.names, first_keys)])


def _in_order(files: SparkFiles, names: list[str], first_keys: list[str]) -> list[str]:
    added = [name for name in files.listing.columns if name in names and name not in first_keys]
    return [*ordered(set(names) - set(added), first_keys), *added]


def _one_column_a_name(files: SparkFiles, fields: list[Any]) -> Any:
    """Keys that differ only in case. They are parsed under their positions, and then joined."""
    lines = files.load("text", T.StructType().add("_line", "string"))
    lines = lines.where(F.col("_line").rlike(r"\S"))
    positions = T.StructType([T.StructField(f"_{at}", f.dataType) for at, f in enumerate(fields)])
    row = F.from_json("_line", T.StructType(fields), _STRICT).cast(positions)
    alike: dict[str, list[int]] = {}
    for at, field in enumerate(fields):
        alike.setdefault(field.name.lower(), []).append(at)
    columns = [
        _joined([fields[at] for at in group], [F.col(f"_row._{at}") for at in group])
        for group in alike.values()
    ]
    added = map(column, added_columns(files.listing.columns, alike))
    return lines.withColumn("_row", row).select(*columns, *added)


def _joined(fields: list[Any], values: list[Any]) -> Any:
    name = fields[0].name
    if len(fields) == 1:
        return values[0].alias(name)
    whole = merged({f.name: pa.schema([(name, to_arrow_type(f.dataType))]) for f in fields})
    value = F.coalesce(*(value.cast(from_arrow_type(whole.field(0).type)) for value in values))
    both = sum(value.isNotNull().cast("int") for value in values) > 1
    error = InputError(
        f'A row has the keys "{name}" and "{fields[1].name}", which Spark takes for one column. '
        "Rename one, or use --engine local."
    )
    return refused_where(both, error, value).alias(name)
