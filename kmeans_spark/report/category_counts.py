"""The weight of each category, flag or code in each cluster, for the pairs that occur."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans_spark.core.block import Array
from kmeans_spark.features.unsuitable import CODE_NAME

FEW_VALUES = 3  # a numeric column with no more is a flag or a code, whatever its name
MOST_CODES = 10_000  # values that are counted in a column that is named like a code
HEAD_ROWS = 64  # enough to rule out nearly every column of amounts without reading it


@dataclass(frozen=True)
class CategoryCounts:
    """One categorical column. With more than `limit` pairs of value and cluster, it keeps none."""

    k: int
    limit: int
    values: pa.Array | None  # None past the limit
    pairs: Array  # rising: the position in `values` x k + the cluster
    weights: Array

    @staticmethod
    def of(
        k: int, limit: int, values: pa.Array, pairs: Array, weights: Array | None
    ) -> CategoryCounts:
        """From pairs that may repeat. Their weights are positive, or None when all are 1."""
        if k * len(values) <= len(pairs):
            totals = np.bincount(pairs, weights)
            pairs, totals = np.flatnonzero(totals), totals[totals > 0]
        else:
            pairs, same = np.unique(pairs, return_inverse=True)
            totals = np.bincount(same, weights)
        if len(pairs) > limit:
            return CategoryCounts(k, limit, None, np.empty(0, int), np.empty(0))
        return CategoryCounts(k, limit, values, pairs, totals.astype(np.float64))

    def merge(self, other: CategoryCounts) -> CategoryCounts:
        if self.values is None or other.values is None:
            return self if self.values is None else other
        values = pa.concat_arrays([self.values, other.values]).unique()
        pairs = np.concatenate([self._pairs_in(values), other._pairs_in(values)])
        weights = np.concatenate([self.weights, other.weights])
        return CategoryCounts.of(self.k, self.limit, values, pairs, weights)

    def in_order(self) -> CategoryCounts:
        """With the values sorted, so that nothing depends on which block came first."""
        if self.values is None:
            return self
        values = self.values.sort()
        return CategoryCounts.of(self.k, self.limit, values, self._pairs_in(values), self.weights)

    def _pairs_in(self, values: pa.Array) -> Array:
        positions = np.from_dlpack(pc.index_in(self.values, values)).astype(np.int64)
        return positions[self.pairs // self.k] * self.k + self.pairs % self.k


@dataclass(frozen=True)
class CodeCounts:
    """The counts of those numeric columns that hold flags or codes, by name."""

    columns: dict[str, CategoryCounts]

    @staticmethod
    def of(
        names: Sequence[str], numbers: Array, labels: Array, weights: Array | None, k: int
    ) -> CodeCounts:
        head = np.sort(numbers[:HEAD_ROWS], axis=0)
        in_head = ((head[1:] > head[:-1]) & np.isfinite(head[1:]) & np.isfinite(head[:-1])).sum(
            axis=0
        ) + 1
        columns = {}
        for name, column, distinct in zip(names, numbers.T, in_head, strict=True):
            if distinct > _most_values(name):
                continue
            column = np.add(column, 0.0, dtype=float)  # a copy in which -0.0 is 0.0
            known = slice(None) if np.isfinite(column).all() else np.isfinite(column)
            coded = pa.array(column[known]).dictionary_encode()
            if len(coded.dictionary) <= _most_values(name):
                pairs = coded.indices.to_numpy().astype(np.int64) * k + labels[known]
                own = None if weights is None else weights[known]
                columns[name] = CategoryCounts.of(k, sys.maxsize, coded.dictionary, pairs, own)
        return CodeCounts(columns)

    def merge(self, other: CodeCounts) -> CodeCounts:
        both = {n: c.merge(other.columns[n]) for n, c in self.columns.items() if n in other.columns}
        return CodeCounts({n: c for n, c in both.items() if len(c.values or ()) <= _most_values(n)})


def _most_values(name: str) -> int:
    return MOST_CODES if CODE_NAME.search(name) else FEW_VALUES
