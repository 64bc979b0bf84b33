"""Local files as a table: Parquet, JSON Lines and delimited text, alone or in partitioned folders."""

from __future__ import annotations

import glob
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from kmeans_spark.core.block import BLOCK_BYTES
from kmeans_spark.core.errors import InputError, NoRows
from kmeans_spark.features.cells import CellFormat, is_text
from kmeans_spark.features.roles import Field
from kmeans_spark.features.table import BatchTable
from kmeans_spark.tables import json_lines
from kmeans_spark.tables.options import ReadOptions
from kmeans_spark.tables.sniffing import head_text, sniff
from kmeans_spark.tables.spelling import Cells, cell_format, first_values, text_fields


def find_files(pattern: Path) -> dict[Path, dict[str, str | None]]:
    """The data files that a file, folder or glob names, in order, each with its partition values."""
    found: dict[Path, dict[str, str | None]] = {}
    for match in [pattern] if pattern.exists() else map(Path, sorted(glob.glob(str(pattern)))):
        if not match.is_dir():
            found |= {match: {}} if match == pattern or not _hidden(match.name) else {}
            continue
        for file in sorted(match.rglob("*")):
            parts = file.relative_to(match).parts
            if file.is_file() and not any(map(_hidden, parts)):
                pairs = (part.split("=", 1) for part in parts[:-1] if "=" in part)
                found[file] = {
                    unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v)
                    for k, v in pairs
                }
    if not found:
        raise (
            NoRows(f'There are no data files in "{pattern}".')
            if pattern.is_dir()
            else InputError(f'The input "{pattern}" does not exist.')
        )
    return {file: values for file, values in found.items() if file.stat().st_size} or found


def has_data(folder: Path) -> bool:
    try:
        return bool(find_files(folder))
    except NoRows:
        return False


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

    def __init__(self, files: dict[Path, dict[str, str | None]], schema: pa.Schema) -> None:
        self.files, self.numbered, self._own = files, len(files) == 1, set(schema.names)
        self.file_count = len(files)
        if len(self._own) < len(schema.names):
            raise InputError(
                f'"{next(iter(files))}" has two columns with the same name. Rename one.'
            )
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

        texts = {
            f.name: f
            for f in text_fields(
                [n for n in names if n in self.head], self.head, self.cells, search
            )
        }
        return [texts.get(field.name, field) for field in super().fields(names)]


def _typed(values: list[str | None]) -> pa.Array:
    """Partition values as integers, decimals or dates if all are, as Spark reads them."""
    text = pa.array(values, pa.string())
    for kind in (pa.int64(), pa.float64(), pa.date32()):
        with suppress(pa.ArrowInvalid):
            return text.cast(kind)
    return text


class DelimitedTable(FileTable):
    delimited = True

    def __init__(self, files: dict[Path, dict[str, str | None]], options: ReadOptions) -> None:
        first = max(files, key=lambda path: path.stat().st_size)
        with opened(first) as stream:
            self.layout, self.head = sniff(
                head_text(stream, options, f'"{first}"'), options, f'"{first}"'
            )
        self.cells = cell_format(
            self.head, options.decimal, options.na_values, self.layout.dialect.delimiter
        )
        super().__init__(files, pa.schema([(name, pa.string()) for name in self.layout.names]))

    def read(self, path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
        with opened(path) as stream:
            yield from self.layout.batches(stream, f'"{path}"')


class ParquetTable(FileTable):
    def __init__(self, files: dict[Path, dict[str, str | None]], options: ReadOptions) -> None:
        self.cells = CellFormat(na_values=options.na_values)
        with opened(next(iter(files))) as stream:
            super().__init__(files, pq.read_schema(stream))

    def read(self, path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
        with opened(path) as stream:
            file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            for name in (name for name in names if name not in file.schema_arrow.names):
                raise InputError(
                    f'"{path}" has no column "{name}", though other files of the input do.'
                )
            row_bytes = _unpacked_bytes(file.metadata) // max(file.metadata.num_rows, 1) + 1
            # pyarrow reads "a.b" as field b of a, so such a name needs every column read.
            columns = None if any("." in name for name in names) else names
            yield from file.iter_batches(
                min(max(BLOCK_BYTES // 4 // row_bytes, 16), 1 << 17), columns=columns
            )


def _unpacked_bytes(metadata: Any) -> int:
    """At least four bytes a value, however well the file is packed."""
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    return sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)


class JsonTable(FileTable):
    """Read whole, since any line may bring a new column."""

    def __init__(self, files: dict[Path, dict[str, str | None]], options: ReadOptions) -> None:
        self._tables = {}
        for path in files:
            with opened(path) as stream:
                self._tables[path] = json_lines.read(
                    io.BytesIO(stream.read()), options.encoding, f'"{path}"'
                )
        try:
            schema = pa.unify_schemas(
                [table.schema for table in self._tables.values()], promote_options="permissive"
            )
        except pa.ArrowException as error:
            raise InputError(f"The JSON files disagree on a column's type: {error}") from None
        first = next(iter(self._tables.values()))
        self.head = json_lines.text_head(
            first, [field.name for field in schema if is_text(field.type)]
        )
        self.cells = cell_format(self.head, options.decimal or ".", options.na_values)
        super().__init__(files, schema)

    def read(self, path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
        table = self._tables[path]
        columns = [table[n] if n in table.schema.names else pa.nulls(len(table)) for n in names]
        yield from pa.table(
            [c.cast(self.schema.field(n).type) for c, n in zip(columns, names, strict=True)],
            names=names,
        ).to_batches()


READERS = {"csv": DelimitedTable, "parquet": ParquetTable, "json": JsonTable}


def loaded_bytes(files: Sequence[Path], form: str) -> int:
    """About how much memory these files take once read."""
    total = 0
    for path in files:
        if form == "parquet":
            with opened(path) as stream:
                total += 2 * _unpacked_bytes(pq.read_metadata(stream))
        else:
            total += path.stat().st_size * (10 if re.search(r"\.(gz|bz2|zst)$", path.name) else 2)
    return total
