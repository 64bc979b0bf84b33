"""What sets each cluster apart, and what sets the clusters apart from each other."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kmeans_spark.core.block import Array, dense
from kmeans_spark.model.model import Model
from kmeans_spark.report.columns import ColumnProfile, column_profiles
from kmeans_spark.report.examples import Rows
from kmeans_spark.report.projection import Projection, project
from kmeans_spark.report.statistics import ClusterStatistics, mismatch_costs
from kmeans_spark.report.words import describe


class Profile:
    def __init__(self, model: Model, statistics: ClusterStatistics) -> None:
        self.model, self.statistics = model, statistics
        columns = column_profiles(model, statistics)
        self.features = [column for column in columns if column.position is not None]
        self.described = [column for column in columns if column.position is None]
        self.shown: list[int] = statistics.scope.shown.tolist()
        self.names = model.names or ("",) * model.k
        self.sample = statistics.sample()
        self.shares = statistics.sizes / statistics.sizes.sum()

    @cached_property
    def projection(self) -> Projection:
        return project(self.model, self.sample, self.statistics.scope.shown)

    def distinguishing(self, cluster: int, count: int) -> list[ColumnProfile]:
        """The features that most set the cluster apart, the strongest first."""
        return sorted(self.features, key=lambda c: -round(abs(float(c.effects[cluster])), 6))[
            :count
        ]

    @cached_property
    def descriptions(self) -> list[str]:
        sizes, weights = self.statistics.sizes, self.statistics.weights
        texts = describe(self.features, weights)
        for cluster in np.flatnonzero((sizes > 0) & (weights == 0)):
            texts[cluster] = "no rows of any weight"
        return texts

    def title(self, cluster: int) -> str:
        return " · ".join(filter(None, [self.names[cluster], self.descriptions[cluster]]))

    @cached_property
    def contributions(self) -> list[tuple[ColumnProfile, float]]:
        """Each feature's share of the variance between clusters, the greatest first."""
        whole = sum((c.between for c in self.features), self.statistics.scope.other_variance)
        shares = [(column, column.between / whole if whole else 0.0) for column in self.features]
        return sorted(shares, key=lambda pair: -round(pair[1], 9))

    def column_costs(self, rows: Rows) -> Array:
        """What each feature adds to each row's unclipped cost. Shape (rows, features)."""
        model, encoder, distance = self.model, self.model.encoder, self.model.objective.distance
        own = rows.encoded(replace(encoder, tails=encoder.tails and encoder.tails.unclipped()))
        centers = distance.as_block(model.centers[rows.labels])
        differences = (dense(own.numbers) - centers.numbers)[:, self.statistics.scope.positions]
        mismatches = mismatch_costs(model) * (own.codes != centers.codes)
        return np.hstack([distance.of_differences(differences), mismatches])

    def table(self, first: dict[str, Any]) -> dict[str, Any]:
        """The columns in `first`, then what each cluster holds in each of the table's columns."""
        columns = dict(first)
        for column in (*self.features, *self.described):
            for name, values in column.profile().items():
                while name in columns:  # the table may have a "size" of its own
                    name += "_"
                columns[name] = values
        return columns
