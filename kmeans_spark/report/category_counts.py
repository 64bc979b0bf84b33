"""The weight of each category in each cluster, kept only for the pairs that occur."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans_spark.core.block import Array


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
