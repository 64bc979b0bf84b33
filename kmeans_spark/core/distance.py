"""The cost of a row at a center, by direct float64 differences. Faster paths agree with it."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from kmeans_spark.core.block import Array, Block, Centers, frozen
from kmeans_spark.core.engine import in_slices
from kmeans_spark.core.kernels import sparse
from kmeans_spark.core.kernels.compiling import inlined, kernel, reordered

MANY_COLUMNS = 16  # from this many columns on, a vectorized sum beats adding them in order
CELL_WORK = 16  # a float64 difference takes as long as this many multiply-adds in the search


@dataclass(frozen=True, eq=False)
class Distance:
    """cost = the squared (or absolute) differences of the numbers + gamma x the category costs.

    Two categories cost 1 when they differ, or, if they have levels, the squared difference,
    times their column's weight.
    The square root of a squared cost, and an absolute cost itself, obey the triangle inequality;
    that is the `metric` in which bounds are kept.
    """

    squared: bool = True
    gamma: float = 1.0
    # The first code of each categorical column, and one past the last code.
    offsets: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    levels: Array = field(default_factory=lambda: np.empty(0))  # per code; NaN where it has none
    # Per categorical column, and positive; empty when every weight is 1.
    category_weights: Array = field(default_factory=lambda: np.empty(0))

    @cached_property
    def terms(self) -> tuple[bool, float, Array, Array]:
        """The terms of the formula, as the kernels take them."""
        weights = self.category_weights if len(self.category_weights) else [1] * self.categorical
        levels, weights = np.array(self.levels, np.float64), np.array(weights, np.float64)
        return self.squared, float(self.gamma), levels, weights

    def __reduce__(self) -> tuple[Any, ...]:
        return Distance, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    @property
    def categorical(self) -> int:
        return len(self.offsets) - 1

    def of_differences(self, differences: Array) -> Array:
        """What each difference in a numeric column adds to a cost."""
        return differences**2 if self.squared else np.abs(differences)

    def metric(self, costs: Array) -> Array:
        return np.sqrt(costs) if self.squared else costs

    def as_block(self, centers: Centers) -> Block:
        width = centers.shape[1] - self.categorical
        return Block.of(centers[:, :width], centers[:, width:])

    def costs(self, block: Block, centers: Centers, labels: Array) -> Array:
        """The cost of each row at the center it is labelled with. Shape (rows,)."""
        if block.sparse:
            return sparse.costs(block.numbers, centers, labels)
        costs, labels = np.empty(len(block)), frozen(labels, np.int32)
        fill = partial(_costs, frozen(centers), self.terms)
        in_slices(fill, CELL_WORK * centers.shape[1], block.numbers, block.codes, labels, costs)
        return costs

    def moves(self, before: Centers, after: Centers) -> Array:
        """The cost between each center's old and new position. Shape (k,)."""
        return self.costs(self.as_block(before), after, np.arange(len(after), dtype=np.int32))

    def matrix(self, block: Block, centers: Centers) -> Array:
        """The cost of each row at each center. Shape (rows, k)."""
        if block.sparse:
            return sparse.matrix(block.numbers, centers)
        costs = np.empty((len(block), len(centers)))
        fill = partial(_matrix, frozen(centers), self.terms)
        in_slices(fill, CELL_WORK * centers.size, block.numbers, block.codes, costs)
        return costs

    def pairwise(self, block: Block) -> Array:
        """The cost between each two rows. Shape (rows, rows)."""
        if block.sparse:
            return sparse.pairwise(block.numbers)
        return self.matrix(block, block.as_centers())


@inlined
def category_cost(a: int, b: int, levels: Array) -> float:
    if a < 0 or np.isnan(levels[a]):
        return 1.0 if a != b else 0.0
    return (levels[a] - levels[b]) ** 2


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
    squared, gamma, levels, weights = terms
    width = numbers.shape[1]
    total = 0.0
    if width >= MANY_COLUMNS:
        total = wide_cost(numbers, row, centers, center, width, squared)
    else:
        for column in range(width):
            gap = abs(numbers[row, column] - centers[center, column])
            total += gap * gap if squared else gap
    mismatch = 0.0
    for column in range(codes.shape[1]):
        own = int(centers[center, width + column])
        mismatch += weights[column] * category_cost(codes[row, column], own, levels)
    return total + gamma * mismatch


@kernel
def _costs(
    centers: Array, terms: Any, numbers: Array, codes: Array, labels: Array, out: Array
) -> None:
    for row in range(len(out)):
        out[row] = row_cost(numbers, codes, row, centers, np.int64(labels[row]), terms)


@kernel
def _matrix(centers: Array, terms: Any, numbers: Array, codes: Array, out: Array) -> None:
    for row in range(out.shape[0]):
        for center in range(out.shape[1]):
            out[row, center] = row_cost(numbers, codes, row, centers, center, terms)
