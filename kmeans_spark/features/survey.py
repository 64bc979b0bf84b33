"""The first look at all the loaded rows: their number, and what each column holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kmeans_spark.core.block import Array, dense, frozen, matrix_bytes
from kmeans_spark.core.engine import Shard
from kmeans_spark.core.kernels.compiling import kernel
from kmeans_spark.features.reader import RawBlock

MOST_CATEGORIES = 100_000  # per column; postal codes and product codes fit
LEAST_KEPT = 4096  # of a column's values; enough to tell whether they ever repeat
# A phone number has at least 7 digits, and a card number 15.
LONG_NUMBER, VERY_LONG_NUMBER = 1e6, 1e14
PRESENT, FRACTIONAL, LONG, VERY_LONG, LEAST, GREATEST = range(6)


class Numbers(NamedTuple):
    """Of one column's finite values."""

    present: float
    fractional: float  # how many are not whole
    long: float  # how many reach LONG_NUMBER
    very_long: float
    least: float
    greatest: float
    smallest: Array | None  # the least few in order, unless some block shows a fraction or a repeat


@dataclass(frozen=True)
class Vocabulary:
    values: pa.Array
    counts: Array

    def counted(self) -> dict[str, int]:
        return dict(zip(self.values.to_pylist(), self.counts.tolist(), strict=True))


@dataclass(frozen=True)
class Survey:
    rows: int
    nbytes: int
    complete: bool
    vocabularies: dict[str, Vocabulary | None]  # None past MOST_CATEGORIES
    plain: dict[str, int]  # the plain numeric columns, when asked for, and their place below
    ranges: Array  # (6, d), by the names above
    smallest: list[Array | None]

    def numbers(self, name: str) -> Numbers:
        at = self.plain[name]
        return Numbers._make([*self.ranges[:, at].tolist(), self.smallest[at]])

    def counts(self, name: str) -> dict[str, int]:
        vocabulary = self.vocabularies[name]
        assert vocabulary is not None
        return vocabulary.counted()

    def merge(self, other: Survey) -> Survey:
        ranges = self.ranges + other.ranges
        ranges[LEAST] = np.minimum(self.ranges[LEAST], other.ranges[LEAST])
        ranges[GREATEST] = np.maximum(self.ranges[GREATEST], other.ranges[GREATEST])
        return Survey(
            self.rows + other.rows,
            self.nbytes + other.nbytes,
            self.complete and other.complete,
            {
                name: _union(mine, other.vocabularies[name])
                for name, mine in self.vocabularies.items()
            },
            self.plain,
            ranges,
            [
                None if a is None or b is None else _smallest(np.concatenate([a, b]))
                for a, b in zip(self.smallest, other.smallest, strict=True)
            ],
        )


def survey(with_ranges: bool, shard: Shard) -> Survey:
    raw: RawBlock = shard.raw
    vocabularies = {}
    for name in raw.reader.categorical:
        codes, values = raw.categories_of(name)
        vocabularies[name] = _within_limit(values, np.bincount(codes, minlength=len(values)))
    plain = (
        [column for column in raw.reader.numeric if column.length is None] if with_ranges else []
    )
    ranges = np.repeat([[0], [0], [0], [0], [np.inf], [-np.inf]], len(plain), axis=1)
    smallest: list[Array | None] = [None] * len(plain)
    if plain:
        numbers = dense(raw.numbers_of(plain))
        _ranges(frozen(numbers), ranges)
        has_room = ranges[GREATEST] - ranges[LEAST] + 1 >= ranges[PRESENT]
        for at in np.flatnonzero((has_room & (ranges[FRACTIONAL] == 0)) | (ranges[PRESENT] == 0)):
            smallest[at] = _smallest(numbers[:, at][np.isfinite(numbers[:, at])])
    nbytes = matrix_bytes(raw.numbers) + raw.codes.nbytes
    places = {column.name: at for at, column in enumerate(plain)}
    return Survey(len(raw), nbytes, raw.complete, vocabularies, places, ranges, smallest)


def _smallest(values: Array) -> Array:
    if len(values) > LEAST_KEPT:
        values = np.partition(values, LEAST_KEPT)[:LEAST_KEPT]
    return np.sort(values)


def _union(a: Vocabulary | None, b: Vocabulary | None) -> Vocabulary | None:
    if a is None or b is None:
        return None
    both = pa.concat_arrays([a.values, b.values]).dictionary_encode()
    counts = np.bincount(both.indices.to_numpy(), np.concatenate([a.counts, b.counts]))
    return _within_limit(both.dictionary, counts.astype(np.int64))


def _within_limit(values: pa.Array, counts: Array) -> Vocabulary | None:
    return Vocabulary(values, counts) if len(values) <= MOST_CATEGORIES else None


@kernel
def _ranges(numbers: Array, ranges: Array) -> None:
    for row in range(numbers.shape[0]):
        for column in range(numbers.shape[1]):
            value = np.float64(numbers[row, column])
            known = abs(value) < np.inf
            ranges[PRESENT, column] += known
            ranges[FRACTIONAL, column] += known & (np.floor(value) != value)
            ranges[LONG, column] += known & (value >= LONG_NUMBER)
            ranges[VERY_LONG, column] += known & (value >= VERY_LONG_NUMBER)
            ranges[LEAST, column] = min(ranges[LEAST, column], value if known else np.inf)
            ranges[GREATEST, column] = max(ranges[GREATEST, column], value if known else -np.inf)
