"""Each column's distribution over all rows, the same for any partitioning and any unit.

Bins widen away from an origin, 32 to each doubling of the distance, so they resolve both the bulk
of a skewed column and its tail. Each keeps its least and greatest value, which makes a column of
few values exact.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from kmeans_spark.core.block import Array, Block, frozen, weight_of
from kmeans_spark.core.kernels.compiling import kernel
from kmeans_spark.core.kernels.simd import bits_of

OCTAVES, OCTAVE_BITS = 32, 5
HALF = OCTAVES << OCTAVE_BITS  # bins on each side of the origin
OFF_EDGE = 0.7390851332151607  # an odd factor, so that round values do not fall on a bin's edge
COLUMNS_PER_PASS = 512  # at 49 kB each
FEWEST_BINS, MOST_ZOOMS = 16, 2  # with its middle in fewer bins, a column is measured again
ROUNDING = 1e-9  # of a sum of weights, whose last digits depend on the order of the rows
WEIGHT, LEAST, GREATEST = range(3)

# Calls a function on every block of usable rows and merges its results, which have this many bytes.
Scan = Callable[[Callable[[Block], "Histograms"], int], "Histograms"]


class Distribution(NamedTuple):
    values: Array  # distinct and rising
    weights: Array

    def between(self, share: float) -> tuple[float, float]:
        """The ends that are left when up to this share of the weight is dropped on each side."""
        dropped = (share + ROUNDING) * self.weights.sum()
        low, high = (
            self.values[::side][np.searchsorted(np.cumsum(self.weights[::side]), dropped, "right")]
            for side in (1, -1)
        )
        return low, high

    def where(self, chosen: Array) -> Distribution:
        return Distribution(self.values[chosen], self.weights[chosen])


@dataclass(frozen=True)
class Histograms:
    bins: Array  # (columns, 2 HALF + 1, 3): WEIGHT, LEAST and GREATEST

    @staticmethod
    def of(columns: Array, origins: Array, widths: Array, block: Block) -> Histograms:
        bins = np.tile([0.0, np.inf, -np.inf], (len(columns), 2 * HALF + 1, 1))
        factors = OFF_EDGE / np.where(widths > 0, widths, 1)
        _count(block.numbers, block.weights, frozen(columns), frozen(origins), factors, bins)
        return Histograms(bins)

    def merge(self, other: Histograms) -> Histograms:
        bins = self.bins + np.where([True, False, False], other.bins, 0)
        bins[..., LEAST] = np.minimum(bins[..., LEAST], other.bins[..., LEAST])
        bins[..., GREATEST] = np.maximum(bins[..., GREATEST], other.bins[..., GREATEST])
        return Histograms(bins)


def distributions(scan: Scan, columns: Array, least: Array, greatest: Array) -> list[Distribution]:
    """Of these columns, which have these ends. Half of a bin's weight lies at each of its ends."""
    origins, widths = np.minimum(np.maximum(least, 0), greatest), greatest - least
    found: dict[int, Distribution] = {}
    waiting = list(range(len(columns)))
    for _ in range(1 + MOST_ZOOMS):
        again = []
        for start in range(0, len(waiting), COLUMNS_PER_PASS):
            part = waiting[start : start + COLUMNS_PER_PASS]
            count = partial(Histograms.of, columns[part], origins[part], widths[part])
            for at, bins in zip(part, scan(count, 48 * HALF * len(part)).bins, strict=True):
                bins = bins[bins[:, WEIGHT] > 0]
                values, same = np.unique(bins[:, LEAST:].ravel(), return_inverse=True)
                found[at] = Distribution(values, np.bincount(same, bins[:, WEIGHT].repeat(2) / 2))
                low, high = found[at].between(0.05)
                middle = bins[(bins[:, GREATEST] >= low) & (bins[:, LEAST] <= high)]
                if len(middle) < FEWEST_BINS and (middle[:, LEAST] < middle[:, GREATEST]).any():
                    origins[at], widths[at] = low, middle[-1, GREATEST] - low
                    again.append(at)
        waiting = again
    return [found[at] for at in range(len(columns))]


@kernel
def _count(
    numbers: Array, weights: Array, columns: Array, origins: Array, factors: Array, bins: Array
) -> None:
    for row in range(len(numbers)):
        weight = weight_of(weights, row)
        for at in range(len(columns)):
            value = np.float64(numbers[row, columns[at]])
            if weight > 0 and abs(value) < np.inf:
                offset = (value - origins[at]) * factors[at]
                # The top bits of a float are its logarithm, in steps of one bin.
                level = int(np.int64(bits_of(abs(offset)))) >> (52 - OCTAVE_BITS)
                away = min(max(level - ((1023 - OCTAVES) << OCTAVE_BITS), 0), HALF)
                cell = bins[at, HALF - away if offset < 0 else HALF + away]
                cell[WEIGHT] += weight
                cell[LEAST] = min(cell[LEAST], value)
                cell[GREATEST] = max(cell[GREATEST], value)
