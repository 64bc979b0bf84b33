"""The weight of each category in each cluster, kept only for the pairs that occur."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans_spark.core.block import Array


@dataclass(frozen=True)
class Shares:
    """One categorical column. Past `most` pairs it gives up, and holds none."""

    k: int
    most: int
    values: pa.Array | None  # None once it has given up
    pairs: Array  # rising: the position in `values` x k + the cluster
    weights: Array

    @staticmethod
    def of(k: int, most: int, values: pa.Array, pairs: Array, weights: Array | None) -> Shares:
        """From pairs that may repeat. Their weights are positive, or None when all are 1."""
        if k * len(values) <= len(pairs):
            totals = np.bincount(pairs, weights)
            pairs, totals = np.flatnonzero(totals), totals[totals > 0]
        else:
            pairs, same = np.unique(pairs, return_inverse=True)
            totals = np.bincount(same, weights)
        if len(pairs) > most:
            return Shares(k, most, None, np.empty(0, int), np.empty(0))
        return Shares(k, most, values, pairs, totals.astype(np.float64))

    def merge(self, other: Shares) -> Shares:
        if self.values is None or other.values is None:
            return self if self.values is None else other
        values = pa.concat_arrays([self.values, other.values]).unique()
        pairs = np.concatenate([self._pairs_in(values), other._pairs_in(values)])
        weights = np.concatenate([self.weights, other.weights])
        return Shares.of(self.k, self.most, values, pairs, weights)

    def in_order(self) -> Shares:
        """With the values sorted, so that nothing depends on which block came first."""
        if self.values is None:
            return self
        values = self.values.sort()
        return Shares.of(self.k, self.most, values, self._pairs_in(values), self.weights)

    def _pairs_in(self, values: pa.Array) -> Array:
        positions = np.from_dlpack(pc.index_in(self.values, values)).astype(np.int64)
        return positions[self.pairs // self.k] * self.k + self.pairs % self.k
