"""Arrow batches to raw blocks: numbers in their own units, and categories coded per block."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans_spark.core.block import BLOCK_BYTES, BLOCK_ROWS, Array, Matrix, frozen, is_sparse
from kmeans_spark.core.errors import Advice, InputError, Setting
from kmeans_spark.core.kernels.compiling import kernel, reordered
from kmeans_spark.features.cells import CellFormat, row_note, to_categories, to_matrix, to_numbers

LARGEST_NUMBER = 1e140  # its square, summed over any table, still fits a float64
COPY_CELLS = (
    1 << 16
)  # columns are interleaved into rows this many values at a time, within the cache


@dataclass(frozen=True)
class Column:
    """A column of numbers: plain, or lists of one length."""

    name: str
    length: int | None = None
    sparse: bool = False

    @property
    def width(self) -> int:
        return 1 if self.length is None else self.length


def spans(columns: Sequence[Column]) -> dict[str, slice]:
    """Where each column's values lie in a row of numbers."""
    ends = np.cumsum([column.width for column in columns]).tolist()
    return {c.name: slice(end - c.width, end) for c, end in zip(columns, ends, strict=True)}


@dataclass(frozen=True)
class RawBlock:
    reader: Reader
    numbers: Matrix  # (rows, d); NaN where missing
    codes: Array  # (c, rows) int32: positions in `vocabularies`
    vocabularies: tuple[pa.Array, ...]
    weights: Array | None
    complete: bool  # every number is finite
    first_row: int | None  # counted from 1, where it is known

    @staticmethod
    def of_numbers(
        reader: Reader, numbers: Matrix, weights: Array | None, first_row: int | None
    ) -> RawBlock:
        no_codes = np.empty((0, numbers.shape[0]), np.int32)
        return RawBlock(reader, numbers, no_codes, (), weights, _complete(numbers), first_row)

    def __len__(self) -> int:
        return int(self.numbers.shape[0])

    def take(self, rows: Array | slice, first_row: int | None = None) -> RawBlock:
        weights = None if self.weights is None else self.weights[rows]
        numbers, codes = self.numbers[rows], self.codes[:, rows]
        return replace(self, numbers=numbers, codes=codes, weights=weights, first_row=first_row)

    def split(self, parts: int) -> list[RawBlock]:
        step = -(-len(self) // parts)
        return [
            self.take(slice(at, at + step), self.first_row and self.first_row + at)
            for at in range(0, len(self), step)
        ]

    def numbers_of(self, columns: Sequence[Column]) -> Matrix:
        if [c.name for c in columns] == [c.name for c in self.reader.numeric]:
            return self.numbers
        where = spans(self.reader.numeric)
        wanted = np.r_[(np.empty(0, int), *(where[column.name] for column in columns))]
        if not is_sparse(self.numbers):
            return np.take(self.numbers, wanted, axis=1)
        chosen = self.numbers[:, wanted].sorted_indices()
        return chosen if any(column.sparse for column in columns) else chosen.toarray()

    def categories_of(self, name: str) -> tuple[Array, pa.Array]:
        at = self.reader.categorical.index(name)
        return self.codes[at], self.vocabularies[at]

    def empty(self, name: str) -> Array:
        """Whether each row lacks this category."""
        codes, vocabulary = self.categories_of(name)
        return codes == pc.index(vocabulary, "").as_py()


@dataclass(frozen=True)
class Reader:
    """Which columns to read, and as what."""

    numeric: tuple[Column, ...] = ()
    categorical: tuple[str, ...] = ()
    weight: str | None = None
    cells: CellFormat = field(default_factory=CellFormat)

    @property
    def names(self) -> list[str]:
        weight = [] if self.weight is None else [self.weight]
        return list(dict.fromkeys([*(c.name for c in self.numeric), *self.categorical, *weight]))

    def read(self, batches: Sequence[pa.RecordBatch], first_row: int | None = None) -> RawBlock:
        """One block from consecutive batches that have at least the columns in `names`."""
        starts = np.cumsum([0] + [batch.num_rows for batch in batches]).tolist()
        firsts = [None if first_row is None else first_row + start for start in starts]
        parts = [
            [self._numbers(b, c, first) for c in self.numeric]
            for b, first in zip(batches, firsts, strict=False)
        ]
        numbers = (
            _sparse_rows(parts)
            if any(c.sparse for c in self.numeric)
            else _dense_rows(parts, starts)
        )
        codes, vocabularies = np.empty((len(self.categorical), starts[-1]), np.int32), []
        for at, name in enumerate(self.categorical):
            coded = to_categories(_whole(batches, name), name, self.cells)
            codes[at] = coded.indices
            vocabularies.append(coded.dictionary)
        weights = None
        if self.weight is not None:
            values = to_numbers(_whole(batches, self.weight), self.weight, self.cells, first_row)
            weights = checked_weights(values, self.weight, first_row)
        return RawBlock(
            self, numbers, codes, tuple(vocabularies), weights, _complete(numbers), first_row
        )

    def _numbers(self, batch: pa.RecordBatch, column: Column, first_row: int | None) -> Matrix:
        values = batch.column(column.name)
        if column.length is None:
            return to_numbers(values, column.name, self.cells, first_row)[:, None]
        return to_matrix(values, column.name, column.length, column.sparse, first_row)


def picked_rows(numbers: Sequence[int], batches: Iterable[pa.RecordBatch]) -> pa.Table:
    """The rows with these numbers, counted from 1, in the order given."""
    found, seen = dict[int, pa.RecordBatch](), 0
    for batch in batches:
        found |= {
            n: batch.take([n - seen - 1]) for n in numbers if seen < n <= seen + batch.num_rows
        }
        if (seen := seen + batch.num_rows) >= max(numbers):
            return pa.Table.from_batches([found[number] for number in numbers])
    raise InputError(
        Setting("init_rows"), f" names row {max(numbers)}, but the input has {seen} rows."
    )


def gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[list[pa.RecordBatch], int]]:
    """Runs of batches of about one block's size, each with the number of its first row."""
    run: list[pa.RecordBatch] = []
    first, rows, nbytes = 1, 0, 0
    for batch in batches:
        row_bytes = max(batch.nbytes // max(batch.num_rows, 1), 1)
        step = max(min(BLOCK_BYTES // row_bytes, BLOCK_ROWS), 1)
        for start in range(0, batch.num_rows, step):
            run.append(batch.slice(start, step))
            rows, nbytes = rows + run[-1].num_rows, nbytes + run[-1].num_rows * row_bytes
            if max(rows / BLOCK_ROWS, nbytes / BLOCK_BYTES) > 0.9:
                yield run, first
                run, first, rows, nbytes = [], first + rows, 0, 0
    if run:
        yield run, first


def checked_weights(values: Array, name: str, first_row: int | None) -> Array:
    bad = np.flatnonzero(~((values >= 0) & (values < np.inf)))
    if len(bad):
        value = "a missing value" if np.isnan(values[bad[0]]) else f"the value {values[bad[0]]:g}"
        raise InputError(
            f'The weight column "{name}" has {value}{row_note(first_row, int(bad[0]))}. '
            "Every weight must be a finite number, 0 or more."
        )
    return np.asarray(values, np.float64)


def _whole(batches: Sequence[pa.RecordBatch], name: str) -> pa.Array:
    return pa.chunked_array([batch.column(name) for batch in batches]).combine_chunks()


def _dense_rows(parts: list[list[Array]], starts: list[int]) -> Array:
    dtype = np.result_type(np.float32, *{piece.dtype for part in parts for piece in part})
    width = sum(piece.shape[1] for piece in parts[0])
    numbers = np.empty((starts[-1], width), dtype if width else np.float64)
    step = max(COPY_CELLS // max(width, 1), 2048)
    for part, start in zip(parts, starts, strict=False):
        for at in range(0, len(part[0]) if part else 0, step):
            pieces = [piece[at : at + step] for piece in part]
            np.concatenate(pieces, axis=1, out=numbers[start + at : start + at + len(pieces[0])])
    return numbers


def _sparse_rows(parts: list[list[Matrix]]) -> Matrix:
    import scipy.sparse

    grid = [[scipy.sparse.csr_array(piece) for piece in part] for part in parts]
    return scipy.sparse.block_array(grid, format="csr", dtype=np.float64).sorted_indices()


def _complete(numbers: Matrix) -> bool:
    values = numbers.data if is_sparse(numbers) else numbers.reshape(-1)
    if _sum_of_squares(frozen(values)) < LARGEST_NUMBER**2:
        return True
    finite = np.isfinite(values)
    if (largest := float(np.abs(values[finite]).max(initial=0))) > LARGEST_NUMBER:
        raise InputError(
            f"The data has a value of size {largest:g}, and the limit is {LARGEST_NUMBER:g}.",
            Advice(" If it marks a missing value, name it in ", Setting("na_values"), "."),
        )
    return bool(finite.all())


@reordered
def _squares(values: Array) -> Any:
    total = 0.0
    for at in range(len(values)):
        total += np.float64(values[at]) ** 2
    return total


@kernel
def _sum_of_squares(values: Array) -> Any:
    return _squares(values)
