"""Squared distances of wide rows from 16-bit products: |x|^2 + |c|^2 - 2 x.c, with a known error.

An instruction multiplies twice as many 16-bit integers as floats, and there is nothing to subtract.
A row or a center is *quantized*: two integers to each float32 cell, then a cell with the step that
an integer stands for, then one with its squared length. That length is understated by the most
that rounding can add to a cost, so that an estimate is never above the true cost.
"""

from typing import Any

import numpy as np

from kmeans_spark.core.block import Array, Centers
from kmeans_spark.core.distance import Distance
from kmeans_spark.core.kernels import simd
from kmeans_spark.core.kernels.compiling import inlined, kernel, reordered
from kmeans_spark.core.kernels.simd import PACK, ROUNDING

FEWEST_COLUMNS, FEWEST_CENTERS = 64, 48  # with fewer, quantizing a row takes what it would save
MOST_COLUMNS = 8192  # the error grows with the width, and wider rows are mostly sparse
STEPS = 32_000  # in a vector's length, so that a cell fits 16 bits and a product 32
LONGEST = 1e30  # a greater squared length is cut to this, which only brings two vectors nearer
PROBES = 5  # centers whose nearest neighbor is measured
CLEARANCE = 100  # errors that must fit between neighbors, or too many rows would be in doubt


def many_and_wide(distance: Distance, k: int, width: int) -> bool:
    plain = distance.squared and not distance.categorical
    return plain and FEWEST_COLUMNS <= width <= MOST_COLUMNS and k >= FEWEST_CENTERS


def origin_for(distance: Distance, centers: Centers) -> Array | None:
    """The point to measure from, or None if products would not pay or not tell centers apart."""
    if not many_and_wide(distance, *centers.shape):
        return None
    origin, probes = centers.mean(axis=0), centers[:: len(centers) // PROBES + 1]
    neighbors = np.partition(distance.matrix(distance.as_block(centers), probes), 1, axis=0)[1]
    doubts = 4 * _error(len(origin)) * ((probes - origin) ** 2).sum(axis=1)
    return origin if np.mean(neighbors > CLEARANCE * doubts) > 0.5 else None


def cells(width: int) -> int:
    return (width + 1) // 2 + 2


@kernel
def _error(width: int) -> float:
    """Of a cost, as a fraction of |x|^2 + |c|^2. Each integer is off by at most half a step."""
    off = 0.5 * width**0.5 / STEPS
    return off * (2 + off) + 2 * ROUNDING


@reordered
def _squared_length(vector: Array, origin: Array, scale: float) -> float:
    total = 0.0
    for column in range(len(origin)):
        value = simd.fma(vector[column] - origin[column], scale, 0.0)  # cannot be reordered
        total += value * value
    return total


@inlined
def quantize(vector: Array, origin: Array, scale: float, out: Array) -> None:
    """Write (vector - origin) x scale into the cells `out`."""
    size, integers = _squared_length(vector, origin, scale), out.view(np.int16)
    factor = scale * STEPS / np.sqrt(max(size, 1e-60))
    out[-3] = 0  # an odd width leaves half of this cell unused
    for column in range(len(origin)):
        integers[column] = np.int32(np.rint((vector[column] - origin[column]) * factor))
    size = min(size, LONGEST)
    out[-2], out[-1] = np.sqrt(2 * size) / STEPS, size * (1 - _error(len(origin)))


@inlined
def costs(pack: int, at: int, packed: Any, tile: Any) -> Any:
    """The grid of estimates for the eight members from `at` on, at one pack's centers."""
    pairs = tile.numbers.shape[1] - 2
    first, products = pack * (pairs + 2) * PACK, simd.filled(np.float32(0))
    for cell in range(pairs):
        centers = simd.repeated(packed.numbers, first + cell * PACK)
        rows = simd.splat_cells(tile.numbers, tile.starts, at, cell)
        products = simd.add_pair_products(products, centers, rows)
    total = simd.multiply(
        simd.as_floats(products), simd.splat_cells(tile.numbers, tile.starts, at, pairs)
    )
    total = simd.multiply(total, simd.repeated(packed.numbers, first + pairs * PACK))
    sizes = simd.add(
        simd.repeated(packed.start, pack * PACK),
        simd.splat_cells(tile.numbers, tile.starts, at, pairs + 1),
    )
    return simd.larger(simd.subtract(sizes, total), simd.filled(np.float32(0)))


@inlined
def shortfall(i: int, slot: int, packed: Any, tile: Any) -> float:
    """The most by which the cost of the tile's row `i` at this slot can exceed its estimate."""
    sizes, error = tile.numbers[i, -1] + packed.start[slot], _error(len(packed.origin))
    return sizes * 2 * error / (1 - error) if sizes < LONGEST / 2 else np.inf
