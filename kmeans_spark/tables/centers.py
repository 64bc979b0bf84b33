"""centers.csv: writing it so that a spreadsheet runs nothing in it, and reading it back for --init."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kmeans_spark.core.errors import InputError
from kmeans_spark.features.cells import PLAIN_NUMBER
from kmeans_spark.model.model import Model
from kmeans_spark.model.start import Start
from kmeans_spark.tables.options import ReadOptions
from kmeans_spark.tables.sniffing import head_text, sniff
from kmeans_spark.tables.spelling import cell_format

# Text that a spreadsheet would run gets an apostrophe in front. So does such text that already has
# some, so that exactly one can be taken off again.
_FORMULA = re.compile(rf"(?!{PLAIN_NUMBER}$)'*(\s*[-+=@]|[\t\r])")


def _as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _as_written(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def _cell(value: Any) -> str:
    return "" if value is None else _as_text(value) if isinstance(value, str) else json.dumps(value)


def centers_csv(model: Model, number_column: str) -> bytes:
    table, text = model.center_table(), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_as_text, [number_column, *table.column_names]))
    writer.writerows(
        [number, *map(_cell, row.values())] for number, row in enumerate(table.to_pylist())
    )
    return text.getvalue().encode()


def read_centers(
    data: bytes, name: str, input_names: Sequence[str], number_column: str
) -> tuple[Start, list[str]]:
    """The centers in a Parquet or delimited file, and the input's columns that they name.

    Centers whose file has no header are taken by position.
    """
    if data.startswith(b"PAR1"):
        table = pq.ParquetFile(pa.BufferReader(data)).read()
        return Start(table), _shared(table, input_names, number_column, name)
    csv.field_size_limit(max(csv.field_size_limit(), len(data)))  # one cell holds a whole list
    options = ReadOptions()
    head = head_text(io.BytesIO(data), options, name)
    if head.startswith(
        f"{_as_text(number_column)},"
    ):  # our own layout, whatever the cells look like
        options = ReadOptions(delimiter=",", header=True, decimal=".", skip_rows=0)
    layout, first_cells = sniff(head, options, name)
    schema = pa.schema([(column, pa.string()) for column in layout.names])
    table = pa.Table.from_batches(layout.batches(io.BytesIO(data), name), schema)
    cells = cell_format(first_cells, options.decimal, (), layout.dialect.delimiter)
    columns = {
        _as_written(column): [_as_written(cell) for cell in table[column].to_pylist()]
        for column in layout.names
    }
    table = pa.table({column: pa.array(values, pa.string()) for column, values in columns.items()})
    start = Start(table, replace(cells, trim=options.header is None), by_position=not layout.header)
    return start, _shared(table, input_names, number_column, name) if layout.header else []


def _shared(
    table: pa.Table, input_names: Sequence[str], number_column: str, name: str
) -> list[str]:
    shared = [
        column for column in table.column_names if column in input_names and column != number_column
    ]
    if not shared:
        raise InputError(
            f"None of the columns of {name} ({', '.join(table.column_names[:8])}) is in the input."
        )
    return shared
