"""Writing every input row with its cluster and distance."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kmeans_spark.core.engine import in_threads
from kmeans_spark.features.cells import characters
from kmeans_spark.features.table import BatchTable
from kmeans_spark.io.sources.schemas import with_spark_notes
from kmeans_spark.model.evaluation import Assessment
from kmeans_spark.model.model import Model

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
    added: tuple[str, str]  # the names of ours
    format: str  # csv or parquet

    @property
    def file_name(self) -> str:
        return f"assignments.{self.format}"


def assign_locally(
    table: BatchTable, model: Model, wanted: Assignments | None, folder: str
) -> Assessment:
    """Predict, and write one file in the input's order if `wanted`."""
    reader, total = model.encoder.reader(table.cells), Assessment.empty(model)
    kept = wanted.kept if wanted else ()
    fields = [
        *(table.schema.field(name).with_nullable(True) for name in kept),
        *zip(wanted.added if wanted else (), (pa.int32(), pa.float64()), strict=False),
    ]
    schema = with_spark_notes(pa.schema(fields), table.schema)

    def convert(run: tuple[list[pa.RecordBatch], int | None]) -> tuple[Assessment, Any]:
        raw = reader.read(*run)
        assigned = model.assign(raw)
        if wanted is None:
            return Assessment.of(model, raw, assigned), None
        columns = [
            *(pa.chunked_array([batch.column(name) for batch in run[0]]) for name in kept),
            *(pa.chunked_array([ours]) for ours in model.output(assigned)),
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


def csv_lines(columns: Sequence[pa.ChunkedArray]) -> pa.Buffer:
    """Rows as CSV, quoted only where needed. Arrow's writer would quote every cell of text."""
    cells = []
    for column in columns:
        text = column.cast(pa.string()).fill_null("").combine_chunks()
        data = characters(text)
        if any(special in data for special in (b",", b'"', b"\n", b"\r")):
            doubled = pc.replace_substring(text, '"', '""')
            quoted = pc.binary_join_element_wise('"', doubled, '"', "")
            text = pc.if_else(pc.match_substring_regex(text, '[,"\r\n]'), quoted, text)
        cells.append(text)
    cells[-1] = pc.binary_join_element_wise(cells[-1], "\n", "")
    lines = pc.binary_join_element_wise(*cells, ",")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()


def write_on_spark(table: FrameTable, model: Model, wanted: Assignments, folder_uri: str) -> None:
    """A folder of parts."""
    from kmeans_spark.spark.frames import by_rows, column, predictions, session_settings

    ours = predictions(
        table.frame, model, model.encoder.reader(table.cells), ["cluster", "distance"]
    )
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
