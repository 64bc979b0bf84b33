"""The cost of a row at a center, by direct float64 differences. Faster paths defer to this."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kmeans_spark.core.block import Array, Block, Centers, frozen, weight_of
from kmeans_spark.core.kernels import sparse
from kmeans_spark.core.kernels.compiling import inlined, kernel, reordered

WIDE = 16  # from this many columns on, a vectorized sum beats adding them in order


@dataclass(frozen=True, eq=False)
class Metric:
    """cost = the squared (or absolute) differences of the numbers + gamma x the category costs.

    Two categories cost 1 when they differ, or their squared difference when they have scores.
    The square root of a squared cost, and an absolute cost itself, obey the triangle inequality;
    that is the `length` in which bounds are kept.
    """

    squared: bool = True
    gamma: float = 1.0
    # The first code of each categorical column, and one past the last code.
    offsets: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    scores: Array = field(default_factory=lambda: np.empty(0))  # per code; NaN where it has none

    @cached_property
    def terms(self) -> tuple[bool, float, Array]:
        """What the kernels need."""
        return self.squared, float(self.gamma), np.array(self.scores, np.float64)

    def __reduce__(self) -> tuple[Any, ...]:
        return Metric, (self.squared, self.gamma, self.offsets, self.scores)

    @property
    def categorical(self) -> int:
        return len(self.offsets) - 1

    def length(self, costs: Array) -> Array:
        return np.sqrt(costs) if self.squared else costs

    def as_block(self, centers: Centers) -> Block:
        width = centers.shape[1] - self.categorical
        return Block.of(centers[:, :width], centers[:, width:])

    def costs(self, block: Block, centers: Centers, labels: Array) -> Array:
        """The cost of each row at the center it is labelled with. Shape (rows,)."""
        if block.sparse:
            return sparse.costs(block.numbers, centers, labels)
        costs = np.empty(len(block))
        _costs(
            block.numbers, block.codes, frozen(centers), frozen(labels, np.int32), self.terms, costs
        )
        return costs

    def moves(self, before: Centers, after: Centers) -> Array:
        """The cost between each center and its later self. Shape (k,)."""
        return self.costs(self.as_block(before), after, np.arange(len(after), dtype=np.int32))

    def table(self, block: Block, centers: Centers) -> Array:
        """The cost of each row at each center. Shape (rows, k)."""
        if block.sparse:
            return sparse.table(block.numbers, centers)
        table = np.empty((len(block), len(centers)))
        _table(block.numbers, block.codes, frozen(centers), self.terms, table)
        return table

    def pairs(self, block: Block) -> Array:
        """The cost between each two rows. Shape (rows, rows)."""
        if block.sparse:
            return sparse.pairs(block.numbers)
        return self.table(block, block.as_centers())

    def totals(self, block: Block, centers: Centers, labels: Array) -> Array:
        """Per cluster: rows, weight and weighted cost. Shape (3, k)."""
        totals = np.zeros((3, len(centers)))
        _totals(frozen(labels), block.weights, self.costs(block, centers, labels), totals)
        return totals


@inlined
def category_cost(a: int, b: int, scores: Array) -> float:
    if a < 0 or np.isnan(scores[a]):
        return 1.0 if a != b else 0.0
    return (scores[a] - scores[b]) ** 2


@reordered
def wide_cost(
    numbers: Array, row: int, centers: Array, center: int, width: int, squared: bool
) -> float:
    total = 0.0
    for column in range(width):
        gap = abs(numbers[row, column] - centers[center, column])
        total += gap * gap if squared else gap
    return total


@inlined
def row_cost(
    numbers: Array, codes: Array, row: Any, centers: Array, center: Any, terms: Any
) -> float:
    squared, gamma, scores = terms
    width = numbers.shape[1]
    total = 0.0
    if width >= WIDE:
        total = wide_cost(numbers, row, centers, center, width, squared)
    else:
        for column in range(width):
            gap = abs(numbers[row, column] - centers[center, column])
            total += gap * gap if squared else gap
    mismatch = 0.0
    for column in range(codes.shape[1]):
        mismatch += category_cost(codes[row, column], int(centers[center, width + column]), scores)
    return total + gamma * mismatch


@kernel
def _costs(
    numbers: Array, codes: Array, centers: Array, labels: Array, terms: Any, out: Array
) -> None:
    for row in range(len(out)):
        out[row] = row_cost(numbers, codes, row, centers, np.int64(labels[row]), terms)


@kernel
def _table(numbers: Array, codes: Array, centers: Array, terms: Any, out: Array) -> None:
    for row in range(out.shape[0]):
        for center in range(out.shape[1]):
            out[row, center] = row_cost(numbers, codes, row, centers, center, terms)


@kernel
def _totals(labels: Array, weights: Array, costs: Array, totals: Array) -> None:
    for row in range(len(labels)):
        label, weight = labels[row], weight_of(weights, row)
        totals[0, label] += 1
        totals[1, label] += weight
        totals[2, label] += weight * costs[row]
