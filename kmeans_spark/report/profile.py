"""What sets each cluster apart, and what sets the clusters apart from each other."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kmeans_spark.core.block import Array, dense
from kmeans_spark.model.model import Model
from kmeans_spark.report.columns import ColumnProfile, column_profiles
from kmeans_spark.report.examples import Rows
from kmeans_spark.report.projection import Projection, project
from kmeans_spark.report.statistics import ClusterStatistics

if TYPE_CHECKING:
    import pandas as pd

NOTABLE = 0.45  # standard deviations from the mean; about Cohen's "medium" effect
MOST_PHRASES = 3  # in a description


class Profile:
    def __init__(self, model: Model, statistics: ClusterStatistics) -> None:
        self.model, self.statistics = model, statistics
        columns = column_profiles(model, statistics)
        self.features = [column for column in columns if column.position is not None]
        self.described = [column for column in columns if column.position is None]
        self.shown: list[int] = statistics.scope.shown.tolist()
        self.sample = statistics.sample()
        # Shape (k, features). Rounded, so that the order of summing breaks no ties.
        self._effect_sizes = np.column_stack([abs(c.effects) for c in self.features]).round(6)
        self.shares = statistics.sizes / statistics.sizes.sum()

    @cached_property
    def projection(self) -> Projection:
        return project(self.model, self.sample, self.statistics.scope.shown)

    def distinguishing(self, cluster: int, count: int) -> list[ColumnProfile]:
        """The features that most set the cluster apart, the strongest first."""
        order = np.argsort(-self._effect_sizes[cluster], kind="stable")
        return [self.features[at] for at in order[:count]]

    @cached_property
    def descriptions(self) -> list[str]:
        """One per cluster. Those that would read alike also give their values."""
        plain = [self._description(cluster, exact=False) for cluster in range(self.model.k)]
        phrases = [frozenset(text.split(", ")) for text in plain]
        uses = Counter(phrases)
        return [
            text if uses[phrases[cluster]] == 1 else self._description(cluster, exact=True)
            for cluster, text in enumerate(plain)
        ]

    def _description(self, cluster: int, exact: bool) -> str:
        if not self.statistics.weights[cluster]:
            return "no rows of any weight" if self.statistics.sizes[cluster] else "no rows"
        leading = self.distinguishing(cluster, MOST_PHRASES)
        if notable := [column for column in leading if abs(column.effects[cluster]) >= NOTABLE]:
            return ", ".join(column.phrase(cluster, exact) for column in notable)
        if not exact:
            return "close to the average"
        comparison = leading[0].comparison(cluster)
        return f"close to the average ({comparison.name} {comparison.value})"

    @cached_property
    def contributions(self) -> list[tuple[ColumnProfile, float]]:
        """Each feature's share of the variance between clusters, the greatest first."""
        whole = sum((c.between for c in self.features), self.statistics.scope.other_variance)
        shares = [(column, column.between / whole if whole else 0.0) for column in self.features]
        return sorted(shares, key=lambda pair: -round(pair[1], 9))

    def column_costs(self, rows: Rows) -> Array:
        """What each feature adds to each row's cost. Shape (rows, features)."""
        model, distance = self.model, self.model.objective.distance
        own, centers = rows.encoded(model.encoder), distance.as_block(model.centers[rows.labels])
        differences = (dense(own.numbers) - centers.numbers)[:, self.statistics.scope.positions]
        mismatches = model.gamma * (own.codes != centers.codes)
        return np.hstack([distance.of_differences(differences), mismatches])

    def frame(self) -> pd.DataFrame:
        import pandas as pd

        own: dict[str, Any] = {
            "size": self.statistics.sizes,
            "share": self.shares,
            "description": self.descriptions,
        }
        for column in (*self.features, *self.described):
            for name, values in column.profile().items():
                while name in own:  # the table may have a "size" of its own
                    name += "_"
                own[name] = values
        return pd.DataFrame(own).rename_axis("cluster")
