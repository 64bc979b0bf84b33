"""The first look at all the loaded rows: their number, and what each column holds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans_spark.core.block import Array, frozen, is_sparse, matrix_bytes
from kmeans_spark.core.compiling import kernel
from kmeans_spark.core.engine import Shard
from kmeans_spark.features.reader import RawBlock

MOST_CATEGORIES = 100_000  # per column; postal codes and product codes fit
PRESENT, FRACTIONAL, TOTAL, LEAST, GREATEST = range(5)


@dataclass(frozen=True)
class Survey:
    rows: int
    nbytes: int
    complete: bool
    vocabularies: dict[str, pa.Array | None]  # None past MOST_CATEGORIES
    filled: dict[str, int]  # rows whose category is not empty
    ranges: Array  # (5, d), by the names above, when it was asked for

    def values(self, name: str) -> list[str]:
        vocabulary = self.vocabularies[name]
        assert vocabulary is not None
        return list(vocabulary.to_pylist())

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
            {name: mine + other.filled[name] for name, mine in self.filled.items()},
            ranges,
        )


def survey(with_ranges: bool, shard: Shard) -> Survey:
    raw: RawBlock = shard.raw
    vocabularies, filled = {}, {}
    for name in raw.reader.categorical:
        codes, vocabulary = raw.categories_of(name)
        vocabularies[name] = vocabulary if len(vocabulary) <= MOST_CATEGORIES else None
        filled[name] = int(np.count_nonzero(codes != pc.index(vocabulary, "").as_py()))
    plain = (
        [column for column in raw.reader.numeric if column.length is None] if with_ranges else []
    )
    ranges = np.repeat([[0], [0], [0], [np.inf], [-np.inf]], len(plain), axis=1)
    if plain:
        numbers = raw.numbers_of(plain)
        _ranges(frozen(numbers.toarray() if is_sparse(numbers) else numbers), ranges)
    return Survey(
        len(raw),
        matrix_bytes(raw.numbers) + raw.codes.nbytes,
        raw.complete,
        vocabularies,
        filled,
        ranges,
    )


def _union(a: pa.Array | None, b: pa.Array | None) -> pa.Array | None:
    if a is None or b is None:
        return None
    both = pa.concat_arrays([a, b]).unique()
    return both if len(both) <= MOST_CATEGORIES else None


@kernel
def _ranges(numbers: Array, ranges: Array) -> None:
    for row in range(numbers.shape[0]):
        for column in range(numbers.shape[1]):
            value = np.float64(numbers[row, column])
            known = abs(value) < np.inf
            ranges[PRESENT, column] += known
            ranges[FRACTIONAL, column] += known & (np.floor(value) != value)
            ranges[TOTAL, column] += value if known else 0.0
            ranges[LEAST, column] = min(ranges[LEAST, column], value if known else np.inf)
            ranges[GREATEST, column] = max(ranges[GREATEST, column], value if known else -np.inf)
