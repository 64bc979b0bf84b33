"""Delimited text on executors: Spark cuts the files into lines, and our one parser reads them."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans_spark.core.errors import InputError
from kmeans_spark.io.csv.evidence import numbers_among
from kmeans_spark.io.csv.reading import Reading
from kmeans_spark.spark.worker import Batches

LINE, FILE, OFFSET, PARTITIONS = range(4)  # the columns of the lines; partition values come last


class _Stream(io.RawIOBase):
    """Consecutive pieces of bytes as a file."""

    def __init__(self, pieces: Iterator[Any]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        while not self._rest and (piece := next(self._pieces, None)) is not None:
            self._rest = memoryview(piece).cast("B")
        count = min(len(target), len(self._rest))
        target[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def rejoined(batches: Batches, line_end: bytes) -> Any:
    """The bytes that these lines came from, as a binary stream."""

    def pieces() -> Iterator[Any]:
        for batch in batches:
            lines = batch.column(LINE).cast(pa.binary())
            together = pa.ListArray.from_arrays([0, len(lines)], lines)
            yield pc.binary_join(together, line_end)[0].as_buffer()
            yield line_end

    return io.BufferedReader(_Stream(pieces()), 1 << 20)


def _splits(batches: Batches, line_end: bytes) -> Iterator[tuple[Any, bool, pa.RecordBatch]]:
    """For each part of a file: its bytes, whether it is the first part, and its first lines."""
    for (_, offset), run in groupby(_cut(batches), _split_of):
        first = next(run)
        yield rejoined(chain([first], run), line_end), offset == 0, first  # noqa: B031


def scanned(
    function: Callable[[Any, str, bool], Any], line_end: bytes, name: str, _: int, batches: Batches
) -> list[Any]:
    """A function of each part of a file in one partition, or the error that the input raised."""
    try:
        return [
            function(stream, name, is_first) for stream, is_first, _ in _splits(batches, line_end)
        ]
    except InputError as error:
        return [error]


@dataclass(frozen=True)
class LineDecoder:
    reading: Reading
    line_end: bytes
    partitions: tuple[str, ...]
    name: str  # of the input, for messages

    @property
    def names(self) -> list[str]:
        return [*self.reading.fields, *self.partitions]

    def by_position(self, numbers: Sequence[str], batches: Batches) -> Batches:
        """The columns, then those in `numbers` as numbers. `mapInArrow` cannot take every name."""
        for batch in self(batches):
            typed = [numbers_among(batch.column(name), self.reading.cells) for name in numbers]
            columns = [*batch.columns, *typed]
            yield pa.record_batch(columns, names=[f"_{at}" for at in range(len(columns))])

    def __call__(self, batches: Batches) -> Batches:
        for stream, is_first, lines in _splits(batches, self.line_end):
            for batch in self.reading.batches(stream, self.name, is_first):
                values = [pa.repeat(c[0], batch.num_rows) for c in lines.columns[PARTITIONS:]]
                yield pa.RecordBatch.from_arrays([*batch.columns, *values], names=self.names)


def _split_of(batch: pa.RecordBatch) -> tuple[int, int]:
    return batch.column(FILE)[0].as_py(), batch.column(OFFSET)[0].as_py()


def _cut(batches: Batches) -> Batches:
    """Cut the batches wherever another file, or another part of one, begins."""
    for batch in batches:
        files, offsets = batch.column(FILE).to_numpy(), batch.column(OFFSET).to_numpy()
        changes = np.flatnonzero((files[1:] != files[:-1]) | (offsets[1:] != offsets[:-1])) + 1
        for start, stop in pairwise([0, *changes, len(files)]):
            if stop > start:
                yield batch.slice(start, stop - start)
