"""Local Parquet, JSON Lines and delimited files as a table, alone or in partitioned folders."""

from __future__ import annotations

import glob
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from kmeans_spark.core.block import BLOCK_BYTES
from kmeans_spark.core.errors import InputError
from kmeans_spark.features.cells import CellFormat, is_text
from kmeans_spark.features.roles import Field
from kmeans_spark.features.table import BatchTable
from kmeans_spark.tables import json_lines
from kmeans_spark.tables.options import COMPRESSED, ReadOptions
from kmeans_spark.tables.spelling import (
    Cells,
    cell_format,
    first_values,
    retyped,
)

Files = dict[Path, dict[str, str | None]]  # in order, each with its partition values


def find_files(pattern: Path) -> Files:
    """The data files that a file, folder or glob names. An empty folder has none."""
    found: Files = {}
    matches = [pattern] if pattern.exists() else [*map(Path, sorted(glob.glob(str(pattern))))]
    if not matches:
        raise InputError(f'The input "{pattern}" does not exist.')
    for match in matches:
        if match.is_dir():
            found |= _files_in(match)
        elif not match.is_file():
            raise InputError(f'"{match}" is not a plain file, and the input is read twice.')
        elif match == pattern or not _hidden(match.name):
            found[match] = {}
    return {file: values for file, values in found.items() if file.stat().st_size}


def _files_in(folder: Path) -> Files:
    if (folder / "_delta_log").is_dir():  # its files include the rows that were deleted
        raise InputError(f'"{folder}" is a Delta table. Pass --format delta.')
    found: Files = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not _hidden(name)]
        pairs = (part.split("=", 1) for part in Path(parent).relative_to(folder).parts)
        values = {
            unquote(pair[0]): None if pair[1] == "__HIVE_DEFAULT_PARTITION__" else unquote(pair[1])
            for pair in pairs
            if len(pair) == 2
        }
        found |= {Path(parent, name): values for name in names if not _hidden(name)}
    return dict(sorted(found.items()))


def _hidden(name: str) -> bool:
    """As in Spark."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The file's bytes, unpacked if its name says so. Damage becomes a message."""
    try:
        with pa.input_stream(str(path)) as stream:
            yield stream
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f'"{path}" cannot be read: {error}') from None


def first_bytes(path: Path) -> bytes:
    with opened(path) as stream:
        return bytes(stream.read(1 << 16))


class FileTable(BatchTable):
    """Subclasses read one file. Text columns named in `head` may turn out to be numbers."""

    delimited = False
    head: Cells = {}  # noqa: RUF012

    def __init__(self, files: Files, schema: pa.Schema) -> None:
        self.files, self.numbered, self._own = files, len(files) == 1, set(schema.names)
        self.file_count = len(files)
        keys = dict.fromkeys(
            key for values in files.values() for key in values if key not in self._own
        )
        self._partitions = {
            key: _typed([values.get(key) for values in files.values()]) for key in keys
        }
        self.schema = pa.schema(
            [*schema, *((key, values.type) for key, values in self._partitions.items())]
        )

    def read(self, path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        own = [name for name in names if name in self._own] or self.schema.names[:1]
        for at, path in enumerate(self.files):
            for batch in self.read(path, own):
                columns = [
                    batch.column(n)
                    if n in self._own
                    else pa.repeat(self._partitions[n][at], batch.num_rows)
                    for n in names
                ]
                yield pa.RecordBatch.from_arrays(columns, names=list(names))

    def fields(self, names: Sequence[str]) -> list[Field]:
        def search(unknown: list[str]) -> Cells:
            return first_values(unknown, self.cells, self.batches(unknown))

        return retyped(super().fields(names), self.head, self.cells, search)

    def conformed(self, rows: Any, names: list[str]) -> pa.Table:
        """One file's rows in the types of all. A column that the file lacks is null."""
        columns = [rows[n] if n in rows.schema.names else pa.nulls(len(rows)) for n in names]
        typed = [c.cast(self.schema.field(n).type) for c, n in zip(columns, names, strict=True)]
        return pa.table(typed, names=names)


def _merged(schemas: list[pa.Schema]) -> pa.Schema:
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The columns of the input do not agree: {error}.") from None


def _typed(values: list[str | None]) -> pa.Array:
    """Partition values as integers, decimals or dates if all are, as Spark reads them."""
    text = pa.array(values, pa.string())
    for kind in (pa.int64(), pa.float64(), pa.date32()):
        with suppress(pa.ArrowInvalid):
            return text.cast(kind)
    return text


class ParquetTable(FileTable):
    def __init__(self, files: Files, options: ReadOptions) -> None:
        self.cells = CellFormat(na_values=options.na_values)
        schemas = []
        for path in files:
            with opened(path) as stream:
                schemas.append(pq.read_schema(stream))
        super().__init__(files, _merged(schemas))

    def read(self, path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
        with opened(path) as stream:
            file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            row_bytes = _unpacked_bytes(file.metadata) // max(file.metadata.num_rows, 1) + 1
            rows = min(max(BLOCK_BYTES // 4 // row_bytes, 16), 1 << 17)
            # pyarrow reads "a.b" as field b of a, so such a name needs every column read.
            columns = None if any("." in name for name in names) else names
            for batch in file.iter_batches(rows, columns=columns):
                yield from self.conformed(batch, names).to_batches()


def _unpacked_bytes(metadata: Any) -> int:
    """At least four bytes a value, however well the file is packed."""
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    return sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)


class JsonTable(FileTable):
    """Read whole, since any line may bring a new column."""

    def __init__(self, files: Files, options: ReadOptions) -> None:
        self._tables = {}
        for path in files:
            with opened(path) as stream:
                self._tables[path] = json_lines.read(
                    io.BytesIO(stream.read()), options.encoding, f'"{path}"'
                )
        schema = _merged([table.schema for table in self._tables.values()])
        first = next(iter(self._tables.values()))
        self.head = json_lines.text_head(
            first, [field.name for field in schema if is_text(field.type)]
        )
        self.cells = cell_format(self.head, options.decimal or ".", options.na_values)
        super().__init__(files, schema)

    def read(self, path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
        yield from self.conformed(self._tables[path], names).to_batches()


def loaded_bytes(files: Sequence[Path], form: str) -> int:
    """About how much memory these files take once read."""
    total = 0
    for path in files:
        if form == "parquet":
            with opened(path) as stream:
                total += 2 * _unpacked_bytes(pq.read_metadata(stream))
        else:
            total += path.stat().st_size * (10 if COMPRESSED.search(path.name) else 2)
    return total
