"""Writing every input row with its cluster, its distance and any other columns of ours."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from kmeans_spark.core.engine import in_threads
from kmeans_spark.features.table import BatchTable
from kmeans_spark.io.sinks.csv_text import as_text, csv_lines
from kmeans_spark.io.sources.schemas import with_spark_notes
from kmeans_spark.model.evaluation import Assessment
from kmeans_spark.model.model import Model
from kmeans_spark.model.outputs import OUTPUTS, output_columns

if TYPE_CHECKING:
    from kmeans_spark.spark.frames import FrameTable

# Spark's defaults are INT96, which other readers take for nanoseconds, and to refuse old dates.
_PARQUET_TIMES = {
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
}
_CSV_TIME = "yyyy-MM-dd HH:mm:ss.SSSSSS"  # as Arrow writes it; Spark's default drops digits


@dataclass(frozen=True)
class Assignments:
    """What to write."""

    kept: tuple[str, ...]  # the input's columns
    added: dict[str, str]  # ours: the kind of output, by the column's name
    format: str  # csv or parquet
    num_nearest: int = 1

    @property
    def file_name(self) -> str:
        return f"assignments.{self.format}"

    @property
    def kinds(self) -> list[str]:
        return list(self.added.values())

    def with_safe_names(self, model: Model) -> Model:
        """The model, with cluster names that stay text when a spreadsheet opens the file."""
        if self.format != "csv" or "name" not in self.kinds:
            return model
        return model.named(dict(enumerate(map(as_text, model.cluster_names))))


def assign_locally(
    table: BatchTable, model: Model, wanted: Assignments | None, folder: str
) -> Assessment:
    """Predict, and write one file in the input's order if `wanted`."""
    reader, total = model.encoder.reader(table.cells), Assessment.empty(model)
    kept, added = (wanted.kept, wanted.added) if wanted else ((), {})
    model = wanted.with_safe_names(model) if wanted else model
    fields = [
        *(table.schema.field(name).with_nullable(True) for name in kept),
        *((name, OUTPUTS[kind]) for name, kind in added.items()),
    ]
    schema = with_spark_notes(pa.schema(fields), table.schema)

    def convert(run: tuple[list[pa.RecordBatch], int | None]) -> tuple[Assessment, Any]:
        raw = reader.read(*run)
        assigned = model.assign(raw)
        if wanted is None:
            return Assessment.of(model, raw, assigned), None
        ours = output_columns(model, assigned, wanted.kinds, wanted.num_nearest)
        columns = [
            *(pa.chunked_array([batch.column(name) for batch in run[0]]) for name in kept),
            *(pa.chunked_array([values]) for values in ours),
        ]
        is_csv = wanted.format == "csv"
        rows = csv_lines(columns) if is_csv else pa.Table.from_arrays(columns, schema=schema)
        return Assessment.of(model, raw, assigned), rows

    def converted() -> Iterable[Any]:
        nonlocal total
        names = list(dict.fromkeys([*kept, *reader.names]))
        for assessment, rows in in_threads(convert, table.runs(names)):
            total = total.merge(assessment)
            yield rows

    if wanted is None:
        for _ in converted():
            pass
    else:
        Path(folder).mkdir(parents=True, exist_ok=True)
        with open(Path(folder, wanted.file_name), "wb") as file:
            (_write_csv if wanted.format == "csv" else _write_parquet)(file, schema, converted())
            file.flush()
            os.fsync(file.fileno())
    return total


def _write_csv(file: Any, schema: pa.Schema, parts: Iterable[Any]) -> None:
    file.write(csv_lines([pa.chunked_array([[name]]) for name in schema.names]))
    file.writelines(parts)


def _write_parquet(file: Any, schema: pa.Schema, parts: Iterable[pa.Table]) -> None:
    repetitive = [
        field.name
        for field in schema
        if not (pa.types.is_floating(field.type) or pa.types.is_nested(field.type))
    ]
    with pq.ParquetWriter(file, schema, use_dictionary=repetitive) as writer:
        for part in parts:
            writer.write_table(part)


def write_on_spark(table: FrameTable, model: Model, wanted: Assignments, folder_uri: str) -> None:
    """A folder of parts."""
    from pyspark.sql.functions import to_json

    from kmeans_spark.spark.frames import by_rows, column, predictions, session_settings

    reader = model.encoder.reader(table.cells)
    model, kinds = wanted.with_safe_names(model), wanted.kinds
    ours = predictions(table.frame, model, reader, kinds, num_nearest=wanted.num_nearest)
    if wanted.format == "csv":
        lists = [pa.types.is_list(OUTPUTS[kind]) for kind in kinds]
        ours = [
            to_json(value) if is_list else value for value, is_list in zip(ours, lists, strict=True)
        ]
    named = [value.alias(name) for value, name in zip(ours, wanted.added, strict=True)]
    rows = by_rows(table.frame).select(*map(column, wanted.kept), *named)
    writer = rows.write.format(wanted.format)
    if wanted.format == "csv":
        writer = writer.options(
            header=True,
            escape='"',
            timestampFormat=f"{_CSV_TIME}XX",
            timestampNTZFormat=_CSV_TIME,
            emptyValue="",
            ignoreLeadingWhiteSpace=False,
            ignoreTrailingWhiteSpace=False,
        )
    with session_settings(table.frame.sparkSession, _PARQUET_TIMES):
        writer.save(f"{folder_uri}/{wanted.file_name}")
