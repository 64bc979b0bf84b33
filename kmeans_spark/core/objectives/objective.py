"""Objectives: all that differs between the algorithms. A new algorithm is a class here."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from kmeans_spark.core.block import Array, Centers
from kmeans_spark.core.distance import Metric
from kmeans_spark.core.objectives.quantiles import Rescan, Sketch, Windows, quantiles
from kmeans_spark.core.statistics import Tally


@dataclass(frozen=True)
class Statistic:
    """What one pass learns about the rows, merged over blocks."""

    tally: Tally
    changed: int
    consecutive: bool  # every block counted its changes from the pass just before
    tied: int  # rows equally near two centers
    totals: Array | None = None  # (3, k): rows, weight and cost, when the pass measured them
    sketch: Sketch | None = None

    def merge(self, other: Statistic) -> Statistic:
        return Statistic(
            self.tally.merge(other.tally),
            self.changed + other.changed,
            self.consecutive and other.consecutive,
            self.tied + other.tied,
            None if self.totals is None else self.totals + other.totals,
            self.sketch and other.sketch and self.sketch.merge(other.sketch),
        )


@dataclass(frozen=True)
class Objective:
    """The common ground: the mean of the numbers and the mode of the categories."""

    metric: Metric

    squared: ClassVar[bool] = (
        True  # then the tally alone gives the new centers, and a change of cost
    )
    takes_numbers: ClassVar[bool] = True
    takes_categories: ClassVar[bool] = False
    takes_sparse: ClassVar[bool] = False
    unit_rows: ClassVar[bool] = False  # rows are brought to unit length first
    variance_based: ClassVar[bool] = False  # the Calinski-Harabasz score applies
    cost_unit: ClassVar[float] = 1.0  # reported cost per unit of the metric's cost
    negligible: ClassVar[float] = 0.0  # a row at no more than this cost is on its center
    patience: ClassVar[int] = 2  # how hard the search tries; some objectives have more local optima

    def windows(self, centers: Centers, previous: Centers | None, rows: int) -> Windows | None:
        """What to sketch while assigning rows, if sums are not enough for the update."""
        return None

    def update(self, statistic: Statistic, windows: Windows | None, rescan: Rescan) -> Centers:
        tally, offsets = statistic.tally, self.metric.offsets
        width = tally.sums.shape[2] - 1 - int(offsets[-1])
        if not self.metric.categorical:
            return tally.means(width)
        return np.concatenate([tally.means(width), tally.modes(width, offsets)], axis=1)

    def distances(self, costs: Array) -> Array:
        """The distance that users see, from the metric's cost."""
        return costs * self.cost_unit


class Means(Objective):
    takes_sparse = variance_based = True

    def distances(self, costs: Array) -> Array:
        return np.sqrt(costs)


class Cosine(Objective):
    """Between unit vectors, 1 - cosine is half the squared distance."""

    takes_sparse = unit_rows = True
    cost_unit = 0.5
    negligible = 1e-13  # float32 unit rows are up to 1e-7 off unit length

    def update(self, statistic: Statistic, windows: Windows | None, rescan: Rescan) -> Centers:
        means = super().update(statistic, windows, rescan)
        means[~means.any(axis=1), 0] = 1  # rows that cancel out cost the same in every direction
        return means / np.linalg.norm(means, axis=1, keepdims=True)


class Modes(Objective):
    takes_numbers, takes_categories = False, True
    patience = 8


class Prototypes(Objective):
    takes_categories = True
    patience = 10


class Medians(Objective):
    squared = False
    patience = 6

    def windows(self, centers: Centers, previous: Centers | None, rows: int) -> Windows:
        # A median seldom moves much further than it, or its cluster's others, just did.
        moves = np.zeros_like(centers) if previous is None else np.abs(centers - previous)
        return Windows.around(centers, 2 * (moves + moves.mean(axis=1, keepdims=True)), rows)

    def update(self, statistic: Statistic, windows: Windows | None, rescan: Rescan) -> Centers:
        assert windows is not None and statistic.sketch is not None
        return quantiles(windows, statistic.sketch, rescan)


# By algorithm and distance, as the settings name them.
OBJECTIVES: dict[tuple[str, str], type[Objective]] = {
    ("kmeans", "euclidean"): Means,
    ("kmeans", "cosine"): Cosine,
    ("kmedians", "euclidean"): Medians,
    ("kmodes", "euclidean"): Modes,
    ("kprototypes", "euclidean"): Prototypes,
}
