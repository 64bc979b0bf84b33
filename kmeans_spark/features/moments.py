"""Weighted means and variances per cluster and column, the same for any order of the rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kmeans_spark.core.block import Array, frozen, weight_of
from kmeans_spark.core.kernels.compiling import kernel
from kmeans_spark.core.kernels.sums import accumulate, add_pairs


@dataclass(frozen=True)
class Moments:
    """Sums of the finite values around an origin, which a variance needs near the mean."""

    origin: Array  # (d,)
    sums: Array  # (3 k, 2, d): pairs of floats for each cluster's weight, then sum, then squares

    @staticmethod
    def of(
        numbers: Array, weights: Array, origin: Array, labels: Array | None = None, k: int = 1
    ) -> Moments:
        """`weights` is empty when all are 1."""
        sums = np.zeros((3 * k, 2, len(origin)))
        labels = np.zeros(len(numbers), np.int32) if labels is None else labels
        _moments(frozen(numbers), frozen(weights), frozen(origin), frozen(labels, np.int32), sums)
        return Moments(origin, sums)

    def merge(self, other: Moments) -> Moments:
        return Moments(self.origin, add_pairs(self.sums, other.sums))

    @property
    def weights(self) -> Array:
        """Shape (k, d), like the two below, which are NaN where this is 0."""
        return self.sums[0::3].sum(axis=1)

    @property
    def means(self) -> Array:
        return self.origin + self._average(1)

    @property
    def variances(self) -> Array:
        return np.maximum(self._average(2) - self._average(1) ** 2, 0)

    def _average(self, power: int) -> Array:
        return self.sums[power::3].sum(axis=1) / np.where(self.weights > 0, self.weights, np.nan)


@kernel
def _moments(numbers: Array, weights: Array, origin: Array, labels: Array, sums: Array) -> None:
    for row in range(len(labels)):
        weight = weight_of(weights, row)
        for power in range(3):
            high, low = sums[3 * labels[row] + power, 0], sums[3 * labels[row] + power, 1]
            for column in range(len(origin)):
                gap = numbers[row, column] - origin[column]
                term = 1.0 if power == 0 else gap if power == 1 else gap * gap
                accumulate(high, low, column, weight, term if abs(gap) < np.inf else 0.0)
