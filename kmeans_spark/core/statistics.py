"""Per-cluster sums that do not depend on the order of the rows.

Each sum is a pair of floats, the rounded sum and what rounding lost, which together hold about
106 bits. Rounded back to one float, the result is the same for any partitioning, and a row can be
taken out again without leaving a trace, so only rows that change cluster need be touched.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kmeans_spark.core.block import (
    Array,
    Block,
    Centers,
    csr_parts,
    frozen,
    prefetch_row,
    weight_of,
)
from kmeans_spark.core.distance import Metric, category_cost
from kmeans_spark.core.kernels.compiling import inlined, kernel, reordered
from kmeans_spark.core.kernels.simd import fma


@dataclass(frozen=True)
class Tally:
    sums: Array  # (k, 2, d + codes + 1): weighted numbers, the weight of each code, the weight
    members: Array  # (k,) int64: rows of positive weight

    def merge(self, other: Tally) -> Tally:
        return Tally(add_pairs(self.sums, other.sums), self.members + other.members)

    def weights(self) -> Array:
        return self.sums[:, 0, -1] + self.sums[:, 1, -1]

    def means(self, width: int) -> Array:
        """Of the numbers. The mean of copies is exactly their row."""
        means = np.empty((len(self.sums), width))
        _means(self.sums, means)
        return means

    def modes(self, width: int, offsets: Array) -> Array:
        """Each cluster's heaviest code in each categorical column; the first, if several are."""
        modes = np.empty((len(self.sums), len(offsets) - 1))
        _modes(self.sums, width, frozen(offsets), modes)
        return modes

    def varying_costs(self, metric: Metric, centers: Centers, origin: Array) -> Array:
        """Each cluster's squared cost at these centers, less a term that is fixed for each row.

        Around any origin o, rows of weight W and mean m cost
        sum(w |x - o|^2) + W (|c - m|^2 - |m - o|^2) at center c, and the first term is left out.
        """
        costs = np.empty(len(centers))
        _varying_costs(
            self.sums, frozen(centers), origin, metric.terms, frozen(metric.offsets), costs
        )
        return costs

    def move(self, block: Block, rows: Array, new: Array, labels: Array) -> int:
        """Give `rows` their `new` labels, in `labels` (where -1 is none yet) and in the sums.

        Returns how many changed.
        """
        old = np.empty(len(rows), np.int32)
        changed = _relabel(rows, new, old, labels, block.weights, self.members)
        moves = rows[:changed], old, new
        if block.sparse:
            _move_sparse(csr_parts(block.numbers), block.weights, moves, self.sums)
        else:
            _move_dense(block.numbers, block.codes, block.weights, moves, self.sums)
        return changed


def add_pairs(a: Array, b: Array) -> Array:
    """Add two arrays of pairs, of shape (n, 2, m)."""
    total = np.empty(a.shape)
    _add_pairs(frozen(a), frozen(b), total)
    return total


@inlined
def two_sum(a: float, b: float) -> tuple[float, float]:
    """Knuth's error-free sum: the rounded result, and exactly what it lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inlined
def accumulate(high: Array, low: Array, at: Any, weight: float, value: float) -> None:
    product = weight * value
    high[at], lost = two_sum(high[at], product)
    low[at] += lost + fma(weight, np.float64(value), -product)


@kernel
def _add_pairs(a: Array, b: Array, total: Array) -> None:
    for i in range(total.shape[0]):
        for at in range(total.shape[2]):
            total[i, 0, at], lost = two_sum(a[i, 0, at], b[i, 0, at])
            total[i, 1, at] = a[i, 1, at] + (lost + b[i, 1, at])


@inlined
def _mean(sums: Array, cluster: int, column: int) -> float:
    weight, weight_low = two_sum(sums[cluster, 0, -1], sums[cluster, 1, -1])
    high, low = two_sum(sums[cluster, 0, column], sums[cluster, 1, column])
    guess = high / weight
    remainder = fma(-guess, weight, high) + low - guess * weight_low
    return guess + remainder / weight if weight > 0 else 0.0


@inlined
def _total(sums: Array, cluster: int, at: int) -> float:
    return sums[cluster, 0, at] + sums[cluster, 1, at]


@kernel
def _means(sums: Array, means: Array) -> None:
    for cluster in range(len(means)):
        for column in range(means.shape[1]):
            means[cluster, column] = _mean(sums, cluster, column)


@kernel
def _modes(sums: Array, width: int, offsets: Array, modes: Array) -> None:
    for cluster in range(len(modes)):
        for column in range(modes.shape[1]):
            greatest = -np.inf
            for code in range(offsets[column], offsets[column + 1]):
                weight = _total(sums, cluster, width + code)
                if weight > greatest:
                    greatest, modes[cluster, column] = weight, code


@inlined
def _varying_term(mean: float, center: float, origin: float) -> float:
    return (origin - center) * ((center - origin) + 2 * (mean - center))


@reordered
def _varying_numbers(sums: Array, centers: Array, origin: Array, cluster: int) -> float:
    total = 0.0
    for column in range(len(origin)):
        total += _varying_term(
            _mean(sums, cluster, column), centers[cluster, column], origin[column]
        )
    return total


@kernel
def _varying_costs(
    sums: Array, centers: Array, origin: Array, terms: Any, offsets: Array, costs: Array
) -> None:
    width, (_, gamma, scores) = len(origin), terms
    for cluster in range(len(centers)):
        weight, mismatch = _total(sums, cluster, -1), 0.0
        for column in range(len(offsets) - 1):
            own = int(centers[cluster, width + column])
            if np.isnan(scores[own]):
                mismatch += weight - _total(sums, cluster, width + own)
                continue
            for code in range(offsets[column], offsets[column + 1]):
                mismatch += _total(sums, cluster, width + code) * category_cost(code, own, scores)
        costs[cluster] = (
            weight * _varying_numbers(sums, centers, origin, cluster) + gamma * mismatch
        )


@kernel
def _relabel(
    rows: Array,
    new: Array,
    old: Array,
    labels: Array,
    weights: Array,
    members: Array,
) -> int:
    """Store the new labels, and move the rows that changed to the front of `rows`, `new`, `old`."""
    changed = 0
    for i in range(len(rows)):
        row, at = np.uint32(rows[i]), np.uint64(changed)
        rows[at], new[at], old[at] = row, new[i], labels[row]
        changed += old[at] != new[at]
    for i in range(changed):
        row = np.uint32(rows[i])
        labels[row] = new[i]
        counted = weight_of(weights, row) > 0
        members[np.uint32(new[i])] += counted
        if old[i] >= 0:
            members[np.uint32(old[i])] -= counted
    return changed


@kernel
def _move_dense(numbers: Array, codes: Array, weights: Array, moves: Any, sums: Array) -> None:
    rows, old, new = moves
    width, last = numbers.shape[1], np.uint64(sums.shape[2] - 1)
    for labels, sign in ((old, -1.0), (new, 1.0)):
        for i in range(len(rows)):
            if labels[i] < 0:
                continue
            prefetch_row(numbers, rows, i)
            row, label = np.uint32(rows[i]), np.uint32(labels[i])
            high, low, weight = sums[label, 0], sums[label, 1], sign * weight_of(weights, row)
            for column in range(width):
                accumulate(high, low, column, weight, numbers[row, column])
            for column in range(codes.shape[1]):
                accumulate(high, low, np.uint64(width + codes[row, column]), weight, 1.0)
            accumulate(high, low, last, weight, 1.0)


@kernel
def _move_sparse(csr: Any, weights: Array, moves: Any, sums: Array) -> None:
    values, columns, starts = csr
    rows, old, new = moves
    for labels, sign in ((old, -1.0), (new, 1.0)):
        for i in range(len(rows)):
            if labels[i] < 0:
                continue
            row, high, low = rows[i], sums[labels[i], 0], sums[labels[i], 1]
            weight = sign * weight_of(weights, row)
            for at in range(starts[row], starts[row + 1]):
                accumulate(high, low, columns[at], weight, values[at])
            accumulate(high, low, len(high) - 1, weight, 1.0)
