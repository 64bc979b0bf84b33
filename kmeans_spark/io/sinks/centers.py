"""centers.csv: writing it so that a spreadsheet runs nothing in it, and reading it for --init."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from kmeans_spark.core.errors import InputError, NoRows
from kmeans_spark.io.csv.parsing import decoded
from kmeans_spark.io.csv.reading import reading_of
from kmeans_spark.io.csv.sniffing import head_text
from kmeans_spark.io.options import ReadOptions
from kmeans_spark.io.sinks.csv_text import as_written, table_csv
from kmeans_spark.model.model import Model
from kmeans_spark.model.start import Start


def centers_csv(model: Model, number_column: str) -> bytes:
    table = model.center_table()
    while number_column in table.column_names:
        number_column += "_"
    return table_csv({number_column: range(model.k)} | table.to_pydict())


def read_centers(
    data: bytes, name: str, input_names: Sequence[str], number_column: str
) -> tuple[Start, list[str]]:
    """The centers in a Parquet or delimited file, and the input's columns that they name.

    Centers whose file has no header are taken by position.
    """
    if data.startswith(b"PAR1"):
        try:
            start = Start(pq.ParquetFile(pa.BufferReader(data)).read())
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(f"{name} cannot be read: {error}") from None
    else:
        csv.field_size_limit(max(csv.field_size_limit(), len(data)))  # a cell may hold a long list
        with decoded(io.BytesIO(data), "utf-8", name) as text:
            rows = [[*map(as_written, row)] for row in csv.reader(text) if row]
        if _is_ours(rows, input_names, number_column):
            table = pa.table({cells[0]: cells[1:] for cells in [*zip(*rows, strict=True)][1:]})
            return Start(table), table.column_names
        start = _any_table(data, name)
    if start.by_position:
        return start, []
    names = start.centers.column_names
    if not (shared := [n for n in names if n in input_names and n != number_column]):
        raise InputError(f"None of the columns of {name} ({', '.join(names[:8])}) is in the input.")
    return start, shared


def _is_ours(rows: list[list[str]], input_names: Sequence[str], number_column: str) -> bool:
    """Our own layout needs no guessing, whatever its cells look like."""
    if len(rows) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return False
    first, *names = rows[0]
    numbers = (number_column.rstrip("_"), "cluster")
    return first.rstrip("_") in numbers and bool(names) and set(names) <= set(input_names)


def _any_table(data: bytes, name: str) -> Start:
    options = ReadOptions.checked({"total_row": False})
    try:
        head = head_text(io.BytesIO(data), options, name)
        reading = reading_of(head, options, name, lambda f: [f(io.BytesIO(data), name, True)], True)
    except NoRows:
        raise InputError(f"The table of starting centers, {name}, is empty.") from None
    layout = reading.layout
    schema = pa.schema([(column, pa.string()) for column in layout.names])
    cells = pa.Table.from_batches(layout.batches(io.BytesIO(data), name), schema).to_pydict()
    table = pa.table({as_written(n): [*map(as_written, column)] for n, column in cells.items()})
    return Start(table, reading.cells, by_position=not layout.header)
