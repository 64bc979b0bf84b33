"""JSON Lines in this process, with the column types that Spark gives the same file."""

from __future__ import annotations

import io
import json
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from kmeans_spark.core.errors import InputError, NoRows
from kmeans_spark.io.csv.parsing import decoded

LONG_DIGITS, MOST_DIGITS = 20, 38  # of the decimals that hold any int64, and of the widest
_BLOCKS = pyarrow.json.ReadOptions(block_size=16 << 20)


def as_utf8(stream: Any, encoding: str, name: str) -> bytes:
    with decoded(stream, encoding, name) as text:
        return text.read().encode()


def parsed(data: bytes, name: str) -> pa.Table:
    if not data.strip():
        raise NoRows
    try:
        table = pyarrow.json.read_json(io.BytesIO(data), _BLOCKS)
        if any(_may_be_rounded(part) for column in table.columns for part in column.chunks):
            return _value_by_value(data, name)
        schema = pa.schema([(field.name, _as_in_spark(field.type)) for field in table.schema])
        plain = [f for f in schema if f.type != table[f.name].type != pa.null()]
        if plain:
            again = pyarrow.json.ParseOptions(explicit_schema=schema)
            table = pyarrow.json.read_json(io.BytesIO(data), _BLOCKS, again)
        return table.cast(schema)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return _value_by_value(data, name)


def ordered(names: Iterable[str], first_keys: Sequence[str]) -> list[str]:
    """The keys of the first file's first lines in their order, then any others by name."""
    position = {name: at for at, name in enumerate(first_keys)}
    return sorted(names, key=lambda name: (position.get(name, len(position)), name))


def _as_in_spark(kind: pa.DataType) -> pa.DataType:
    """Times stay text, with their offsets and digits. An object's fields are sorted."""
    if pa.types.is_struct(kind):
        return pa.struct(sorted((field.name, _as_in_spark(field.type)) for field in kind))
    if pa.types.is_list(kind):
        return pa.list_(_as_in_spark(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) or pa.types.is_null(kind) else kind


def _may_be_rounded(values: pa.Array) -> bool:
    """Arrow reads whole numbers beyond int64 as floats. It also keeps objects with no field."""
    if pa.types.is_struct(values.type):
        return not values.type.num_fields or any(map(_may_be_rounded, values.flatten()))
    if pa.types.is_list(values.type):
        return _may_be_rounded(values.flatten())
    return pa.types.is_floating(values.type) and (pc.max(pc.abs(values)).as_py() or 0) >= 2**63


def _value_by_value(data: bytes, name: str) -> pa.Table:
    """Slower, for what Arrow refuses or would change."""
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
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = {key: _column([row.get(key) for row in rows]) for key in keys}
    return pa.table({key: values for key, values in columns.items() if values is not None})


def _column(values: list[Any]) -> pa.Array | None:
    """Values of several kinds become text, so that a word among numbers can be named.

    None for objects that never have a field, which Parquet cannot hold.
    """
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    absent = pa.array([value is None for value in values], pa.bool_())
    if kinds == {dict}:
        keys = sorted({key for value in present for key in value})
        parts = {key: _column([(value or {}).get(key) for value in values]) for key in keys}
        parts = {key: part for key, part in parts.items() if part is not None}
        return pa.StructArray.from_arrays(parts.values(), [*parts], mask=absent) if parts else None
    if kinds == {list}:
        items = _column([item for value in present for item in value])
        ends = pc.cumulative_sum(pa.array([0, *(len(value or ()) for value in values)], pa.int32()))
        return None if items is None else pa.ListArray.from_arrays(ends, items, mask=absent)
    if kinds == {int}:
        large = [value for value in present if not -(2**63) <= value < 2**63]
        if not large:
            return pa.array(values, pa.int64())
        digits = max(len(str(max(map(abs, large)))), LONG_DIGITS * (len(large) < len(present)))
        if digits <= MOST_DIGITS:
            return pa.array([v if v is None else Decimal(v) for v in values], pa.decimal128(digits))
    elif kinds in ({float}, {int, float}):
        return pa.array([value if value is None else float(value) for value in values])
    elif kinds == {bool}:
        return pa.array(values)
    return pa.array(map(_as_text, values), pa.string())


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
