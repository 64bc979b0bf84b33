"""Bounds that let a pass skip a row (Hamerly's method), or most centers for it (Yinyang k-means).

Each row has an upper bound on the length to its own center, and for each group of centers a lower
bound on the length to the others in it. They are stored net of the distance that the centers had
travelled by then, so a skipped row is only read, never written.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kmeans_spark.core.block import Array
from kmeans_spark.core.kernels import simd as lanes
from kmeans_spark.core.kernels.compiling import kernel
from kmeans_spark.core.kernels.simd import LANES, ROUNDING

SCAN_ROWS = 1024  # bounds are read in runs that fit the first-level cache
WORD = 64  # rows tested at once; `lower` must be followed by this many readable values
# Travel is overstated when a bound is read and understated when it is stored, to cover rounding.
MORE, LESS = np.float32(1 + ROUNDING), np.float32(1 - ROUNDING)


class Bounds(NamedTuple):
    labels: Array  # (rows,) int32
    upper: Array  # (rows,) float32: the length to the row's center, less that center's travel
    lower: Array  # (groups, rows) float32: the length to the group's others, plus its travel
    travel: Array  # (k + groups,) float32: how far each center, then each group, has moved in all

    def margins(self) -> Array:
        """For each row, at least how much further its second center is than its own."""
        travel = self.travel * MORE
        nearest_other = (self.lower - travel[-len(self.lower) :, None]).min(axis=0)
        return nearest_other - (self.upper + travel.take(self.labels))

    def doubtful(self) -> Array:
        """The rows whose own center may now be no nearer than another."""
        rows = np.empty(len(self.labels), np.int32)
        return rows[: _doubtful(self, self.travel * MORE, np.zeros(SCAN_ROWS, np.float32), rows)]


@kernel
def _doubtful(bounds: Any, travel: Array, reach: Array, rows: Array) -> Any:
    total, groups, count = len(rows), len(bounds.lower), np.uint64(0)
    for start in range(0, total, SCAN_ROWS):
        size = min(SCAN_ROWS, total - start)
        labels, upper = bounds.labels[start:], bounds.upper[start:]
        for i in range(size):
            reach[i] = upper[i] + travel[np.uint32(labels[i])]
        for first in range(0, size, WORD):
            bits = np.uint64(0)
            for group in range(groups):
                moved, lower = lanes.filled(travel[group - groups]), group * total + start + first
                for at in range(0, WORD, LANES):
                    ceiling = lanes.add(lanes.repeated(reach, first + at), moved)
                    reached = lanes.at_most(lanes.repeated(bounds.lower, lower + at), ceiling)
                    bits |= reached << np.uint64(at)
            bits &= ~np.uint64(0) >> np.uint64(max(first + WORD - size, 0))
            while bits:
                rows[count] = start + first + lanes.lowest_bit(bits)
                bits &= bits - np.uint64(1)
                count += np.uint64(1)
    return count
