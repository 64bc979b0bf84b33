"""The rules of `scale auto`: from each column's distribution to its clipping, bend and scale.

They look only at percentiles and skewness, so a column's unit makes no difference, and each fades
in gradually, so that a small change to a table makes a small change to its clusters.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kmeans_spark.core.block import Array
from kmeans_spark.features.histograms import ROUNDING, Distribution
from kmeans_spark.features.tails import Tails

TAIL = 0.005  # of the weight lies beyond each end of a column's core, which is scaled to length 1
GROUP = 0.025  # far values with more than this share of the weight are a group, and not errors
WILD = 10.0  # fewer values, this many times the range of the others away, are no part of the core
FENCE = 0.25  # of the core: values are clipped this far beyond it
MILD_SKEW = 0.75  # a tail is compressed down to this skewness; an exponential distribution has 2
LEAST_KNEE = 0.05  # share of the values; a smaller knee would give the smallest a tail of their own
STRAIGHT_KNEE = 1000.0  # cores; with a knee this far out, the bend cannot be told from a line
FEW_VALUES = 12  # flags, codes and ratings have no tail
LONGEST_STEP = 0.2  # between neighboring values, so a flag spans a fifth of what an amount does
RARE = 0.2  # a column with less than this share off its commonest value is shortened in proportion
ALIKE, UNLIKE = (
    1.25,
    1.5,
)  # ranges within the first ratio are left alone; evening ends at the second
FAR = 3.0  # a column whose whole range is this many cores has wild values


class Prepared(NamedTuple):
    """One column. The first four fields are as in `Tails`."""

    origin: float = 0.0
    knee: float = 0.0
    low: float = -np.inf
    high: float = np.inf
    shift: float = 0.0
    scale: float = 1.0

    @property
    def tails(self) -> Tails:
        return Tails(*np.array([self.origin, self.knee, self.low, self.high])[:, None])

    def scaled(self, values: Array) -> Array:
        return self.tails.scaled(values[:, None], np.array([self.shift]), np.array([self.scale]))[
            :, 0
        ]

    def unscaled(self, values: Array) -> Array:
        return self.tails.unbent(values * self.scale + self.shift)


def bend(column: Distribution, forced: bool) -> Prepared:
    """The weakest compression that makes the column's longer tail mild, or none if it is mild.

    When `forced`, the strongest compression of the upper tail.
    """
    low, high = _core(column)
    held = np.clip(column.values, low, high)
    side = 1 if forced or _skewness(held, column.weights) > 0 else -1
    origin = low if side > 0 else high
    # A heap at the origin, such as the customers who spent nothing, is no sign of a tail.
    tail = Distribution(np.abs(held - origin)[::side], column.weights[::side])
    if not len((tail := tail.where(tail.values > 0)).values):
        return Prepared()
    strongest = tail.between(LEAST_KNEE)[0]
    if forced:
        return Prepared(origin, strongest)
    if _count(column, low, high) <= FEW_VALUES or _skewness(*tail) <= MILD_SKEW or _has_gap(tail):
        return Prepared()
    mild, skewed = np.log(strongest / (high - low)), np.log(STRAIGHT_KNEE)
    for _ in range(16):  # bisect the knee's logarithm
        middle = (mild + skewed) / 2
        bent = np.log1p(tail.values / (high - low) / np.exp(middle))
        mild, skewed = (
            (mild, middle) if _skewness(bent, tail.weights) > MILD_SKEW else (middle, skewed)
        )
    return Prepared(origin, np.exp(mild) * (high - low))


def prepared(
    columns: Sequence[Distribution], bends: Sequence[Prepared], alone: bool, codes: Sequence[bool]
) -> list[Prepared] | None:
    """The bent columns, clipped and scaled. None if they are best left as they are.

    That can only be if they are `alone`, with no category or list to be weighed against.
    A column in `codes` spans no more than a flag, since its differences mean little.
    """
    found = [_scaled(*column) for column in zip(columns, bends, codes, strict=True)]
    varied = [at for at, column in enumerate(columns) if len(column.values) > 1]
    reach = np.array([np.ptp(columns[at].values) / np.ptp(_core(columns[at])) for at in varied])
    if not alone or any(bent.knee for bent in bends) or (reach > FAR).any():
        return found
    scales = np.array([found[at].scale for at in varied])
    # By their cores or by their whole ranges, whichever are more alike.
    ratio = min(s.max() / s.min() for s in (scales, scales * reach)) if varied else 1.0
    if ratio <= ALIKE:
        return None
    evened = min(np.log(ratio / ALIKE) / np.log(UNLIKE / ALIKE), 1.0)
    for at in varied:
        found[at] = found[at]._replace(
            scale=found[at].scale ** evened * scales.max() ** (1 - evened)
        )
    return found


def _scaled(column: Distribution, bent: Prepared, is_code: bool) -> Prepared:
    if len(column.values) == 1:  # every center is at 0, so other values change no label later
        return Prepared(shift=column.values[0])
    low, high = _core(column)
    start, stop = bent.scaled(np.array([low, high]))
    fences = bent.unscaled(np.array([start, stop]) + np.array([-FENCE, FENCE]) * (stop - start))
    off_mode = 1 - column.weights.max() / column.weights.sum()
    steps = 1 if is_code else _count(column, low, high) - 1
    length = min(1.0, LONGEST_STEP * steps, max(LONGEST_STEP, off_mode / RARE))
    return bent._replace(low=fences[0], high=fences[1], shift=start, scale=(stop - start) / length)


def _core(column: Distribution) -> tuple[float, float]:
    low, high = column.between(GROUP)
    if low < high:
        reach = WILD * (high - low)
        column = column.where((column.values >= low - reach) & (column.values <= high + reach))
    low, high = column.between(TAIL)
    return (low, high) if low < high else (column.values[0], column.values[-1])


def _count(column: Distribution, low: float, high: float) -> int:
    return int(np.count_nonzero((column.values >= low) & (column.values <= high)))


def _skewness(values: Array, weights: Array) -> float:
    if values.min() == values.max():
        return 0.0
    gaps = values - values @ weights / weights.sum()
    gaps /= np.abs(gaps).max()  # so that the cubes cannot overflow
    squares = gaps * gaps * weights / weights.sum()
    return float(squares @ gaps / squares.sum() ** 1.5)


def _has_gap(tail: Distribution) -> bool:
    """Whether a third of the range is empty, with a group on each side. That is no tail."""
    below = np.cumsum(tail.weights)[:-1] / tail.weights.sum()
    wide = np.diff(tail.values) > tail.values[-1] / 3
    return bool((wide & (np.abs(below - 0.5) <= 0.5 - GROUP + ROUNDING)).any())
