"""Squared Euclidean costs of sparse rows, in time proportional to their stored values."""

from typing import Any

import numpy as np

from kmeans_spark.core.block import Array, Centers, Matrix, csr_parts, frozen
from kmeans_spark.core.kernels.compiling import inlined, kernel
from kmeans_spark.core.kernels.simd import FAR, TINY, prefetch
from kmeans_spark.core.pruning.bounds import ROUND_DOWN, ROUND_UP, Bounds

# |x|^2 - 2 x.c + |c|^2 loses digits when the cost is far below the norms. Under this fraction of
# them, the cost is computed again by direct differences, which keeps ten digits or more.
CANCELLED = 1e-5
TRANSPOSED = 2048  # columns transposed at a time, so that they stay in the cache
PREFETCH_VALUES = 24  # how far ahead to prefetch, in stored values
MATRIX_CELLS = 1 << 16  # costs held at once while looking for the nearest centers
Arranged = tuple[Array, Array, Array]  # the centers by row and by column, and their squared norms


def _norms(centers: Centers) -> Array:
    return np.einsum("ij,ij->i", centers, centers)


def arrange(centers: Centers) -> Arranged:
    by_column = np.empty(centers.shape[::-1])
    for start in range(0, len(by_column), TRANSPOSED):
        by_column[start : start + TRANSPOSED] = centers[:, start : start + TRANSPOSED].T
    return frozen(centers), frozen(by_column), _norms(centers)


def costs(numbers: Matrix, centers: Centers, labels: Array) -> Array:
    out = np.empty(numbers.shape[0])
    _costs(csr_parts(numbers), frozen(centers), _norms(centers), frozen(labels, np.int32), out)
    return out


def matrix(numbers: Matrix, centers: Centers) -> Array:
    out = np.empty((numbers.shape[0], len(centers)))
    _matrix(csr_parts(numbers), np.arange(len(out), dtype=np.int32), *arrange(centers), out)
    return out


def pairwise(numbers: Matrix) -> Array:
    products = (numbers @ numbers.T).toarray()
    norms = products.diagonal()
    return np.maximum(norms[:, None] + norms - 2 * products, 0)


def search(
    numbers: Matrix, rows: Array, arranged: Arranged, bounds: Bounds, scale: float
) -> tuple[Array, int]:
    """Tighten these rows' bounds. Returns their nearest centers, and how many of them are tied."""
    labels, parts, k = np.empty(len(rows), np.int32), csr_parts(numbers), len(arranged[0])
    step, tied = max(1, MATRIX_CELLS // k), 0
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        out = np.empty((len(some), k))
        _matrix(parts, some, *arranged, out)
        tied += _two_least(out, some, scale, bounds, labels[start:])
    return labels, tied


@inlined
def _checked(cost: float, norms: float, csr: tuple, row: int, center: Array) -> float:
    """The cost, or where it has lost too many digits, the cost by direct differences."""
    if cost >= CANCELLED * norms:
        return cost
    values, columns, starts = csr
    at, total = starts[row], 0.0
    for column in range(len(center)):
        gap = center[column]
        if at < starts[row + 1] and columns[at] == column:
            gap -= values[at]
            at += 1
        total += gap * gap
    return total


@kernel
def _costs(csr: tuple, centers: Array, norms: Array, labels: Array, out: Array) -> None:
    values, columns, starts = csr
    for row in range(len(out)):
        center, own, product = centers[labels[row]], 0.0, 0.0
        for at in range(starts[row], starts[row + 1]):
            own += values[at] * values[at]
            product += values[at] * center[columns[at]]
        both = own + norms[labels[row]]
        out[row] = _checked(both - 2 * product, both, csr, row, center)


@kernel
def _matrix(
    csr: tuple, rows: Array, centers: Array, by_column: Array, norms: Array, out: Array
) -> None:
    values, columns, starts = csr
    for i in range(len(out)):
        row, products, own = rows[i], out[i], 0.0
        for center in range(len(products)):
            products[center] = 0.0
        for at in range(starts[row], starts[row + 1]):
            soon = columns[min(at + PREFETCH_VALUES, len(columns) - 1)] * len(products)
            for line in range(0, min(len(products) + 7, 64), 8):
                prefetch(by_column, soon + line)
            value, across = values[at], by_column[np.uint32(columns[at])]
            own += value * value
            for center in range(len(products)):
                products[center] += value * across[center]
        for center in range(len(products)):
            both = own + norms[center]
            cost = both - 2 * products[center]
            products[center] = _checked(cost, both, csr, row, centers[center])


@kernel
def _two_least(costs: Array, rows: Array, scale: float, bounds: Any, labels: Array) -> int:
    tied = 0
    for i in range(len(costs)):
        label, best, runner_up = 0, np.inf, np.inf
        for center in range(costs.shape[1]):
            cost = costs[i, center]
            runner_up = min(runner_up, max(best, cost))
            label = center if cost < best else label
            best = min(best, cost)
        labels[i] = label
        tied += best == runner_up
        upper, lower = np.sqrt(best) * scale + TINY, min(np.sqrt(runner_up) * scale, FAR)
        bounds.upper[rows[i]] = upper * ROUND_UP - bounds.drift[label] * ROUND_DOWN
        for group in range(len(bounds.lower) if bounds.lower.size else 0):
            moved = bounds.drift[group - len(bounds.lower)]
            bounds.lower[group, rows[i]] = (lower + moved) * ROUND_DOWN
    return tied
