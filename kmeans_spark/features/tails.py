"""Clipping wild values and compressing long tails, which come before a column's scaling."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kmeans_spark.core.block import Array, frozen
from kmeans_spark.core.kernels.compiling import kernel

# The search orders rows by a hash of their bits. Rounding a prepared value to a multiple of
# 1 / GRID removes the last digits, which are all that a change of unit would alter.
GRID = 2.0**24


@dataclass(frozen=True, eq=False)
class Tails:
    """x is held within [low, high], and then bent to ±log(1 + |x - origin| / knee).

    That is nearly straight up to the knee, and a logarithm beyond it. Each array has shape (d,).
    """

    origin: Array
    knee: Array  # 0 for a column that is not bent
    low: Array  # infinite for a column that is not clipped, and so not rounded either
    high: Array

    @staticmethod
    def none(width: int) -> Tails:
        return Tails(np.zeros(width), np.zeros(width), *np.repeat([[-np.inf], [np.inf]], width, 1))

    @property
    def clips(self) -> bool:
        return bool(np.isfinite(self.low).any())

    def unclipped(self) -> Tails:
        return replace(Tails.none(len(self.knee)), origin=self.origin, knee=self.knee)

    def scaled(self, numbers: Array, shift: Array, scale: Array) -> Array:
        """(bent - shift) / scale, for rows of shape (n, d). NaN and infinity stay."""
        scaled = np.empty(numbers.shape, numbers.dtype)
        terms = [self.origin, self.knee, self.low, self.high, shift, scale]
        _scale(frozen(numbers), np.array(terms, np.float64), scaled)
        return scaled

    def unbent(self, bent: Array) -> Array:
        away = np.expm1(np.abs(bent), where=self.knee > 0, out=np.zeros_like(bent))
        return np.where(self.knee > 0, self.origin + np.sign(bent) * self.knee * away, bent)

    def slopes(self, numbers: Array) -> Array:
        """How many of the table's units there are to one bent unit, at these values."""
        return np.where(self.knee > 0, self.knee + np.abs(numbers - self.origin), 1.0)


@kernel
def _scale(numbers: Array, terms: Array, scaled: Array) -> None:
    origin, knee, low, high, shift, scale = (
        terms[0],
        terms[1],
        terms[2],
        terms[3],
        terms[4],
        terms[5],
    )
    for row in range(numbers.shape[0]):
        for at in range(numbers.shape[1]):
            value = np.float64(numbers[row, at])
            if abs(value) < np.inf:
                value = min(max(value, low[at]), high[at])
            if knee[at] > 0:
                away = value - origin[at]
                value = np.copysign(np.log1p(abs(away) / knee[at]), away)
            value = (value - shift[at]) / scale[at]
            scaled[row, at] = np.rint(value * GRID) / GRID + 0.0 if low[at] > -np.inf else value
