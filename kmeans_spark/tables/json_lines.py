"""JSON Lines in this process, with the column types that Spark gives the same file."""

from __future__ import annotations

import io
import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.json

from kmeans_spark.core.errors import InputError, NoRows
from kmeans_spark.tables.delimited import decoded
from kmeans_spark.tables.spelling import HEAD_ROWS, Cells


def read(stream: Any, encoding: str, name: str) -> pa.Table:
    with decoded(stream, encoding, name) as text:
        data = text.read().encode()
    if not data.strip():
        raise NoRows
    options = pyarrow.json.ReadOptions(block_size=16 << 20)
    try:
        table = pyarrow.json.read_json(io.BytesIO(data), options)
    except pa.ArrowInvalid:
        return _with_mixed_columns(data, name)
    dates = [field.name for field in table.schema if pa.types.is_timestamp(field.type)]
    if not dates:
        return table
    as_text = pyarrow.json.ParseOptions(
        explicit_schema=pa.schema([(column, pa.string()) for column in dates])
    )
    return pyarrow.json.read_json(io.BytesIO(data), options, as_text).select(table.column_names)


def text_head(table: pa.Table, names: Sequence[str]) -> Cells:
    """The first cells of the text columns, which may hold numbers with a few words among them."""
    present = set(table.column_names)
    return {
        n: [str(v).strip() for v in table[n][:HEAD_ROWS].drop_null().to_pylist()]
        if n in present
        else []
        for n in names
    }


def _with_mixed_columns(data: bytes, name: str) -> pa.Table:
    """Arrow refuses a column of numbers and words. As text, the word can be named."""
    rows = []
    for number, line in enumerate(data.splitlines(), 1):
        try:
            rows += [dict(json.loads(line).items())] if line.strip() else []
        except (ValueError, AttributeError):
            start = line[:80].decode(errors="replace")
            raise InputError(
                f"Line {number} of {name} is not a JSON object: {start}. "
                "JSON input needs one object per line."
            ) from None
    columns = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(key) for row in rows]
        try:
            columns[key] = pa.array(values)
        except (pa.ArrowException, OverflowError):
            columns[key] = pa.array(
                [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
            )
    return pa.table(columns)
