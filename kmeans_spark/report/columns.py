"""The profile of one column: what it holds in each cluster, against what it holds in all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kmeans_spark.core.block import Array, Block
from kmeans_spark.core.top_rows import ranked
from kmeans_spark.features.moments import Moments
from kmeans_spark.model.model import Model
from kmeans_spark.report.category_counts import FEW_VALUES, CategoryCounts
from kmeans_spark.report.statistics import ClusterStatistics, mismatch_costs
from kmeans_spark.report.words import NOTABLE, level, number, percent, short

MOST_LINES = 5  # categories of one column in the heat map
COMMON = 0.1  # a category with this share of all rows is shown even where it never stands out
MANY_CODES = 12  # with more, such as zip codes, a cluster has a range of them and not a value


class Comparison(NamedTuple):
    """One cluster against all rows. `effect` is the difference in standard deviations."""

    name: str
    value: str
    overall: str
    effect: float


class Averages(NamedTuple):
    """A numeric column's average in each cluster, and in all rows."""

    clusters: Array
    overall: float
    deviation: float  # of all rows
    effects: Array  # (clusters - overall) / deviation, on the scale on which they were averaged

    def comparison(self, name: str, cluster: int) -> Comparison:
        texts = (number(value, self.deviation) for value in (self.clusters[cluster], self.overall))
        return Comparison(name, next(texts), next(texts), self.effects[cluster])


@dataclass(frozen=True, eq=False)
class NumericProfile:
    """A plain column of amounts, or one position of a list.

    A few huge values can put a cluster's mean on the other side of the overall mean from most of
    its rows. So descriptions go by `typical`: the mean as the model sees it, compressed and
    clipped, and taken back to the table's units.
    """

    name: str
    means: Averages  # of the values as the table has them
    typical: Averages
    between: float  # the variance of the clusters' means, as the model sees it
    total: float  # the variance of the rows, likewise
    position: int | None = None  # among the model's numbers; None for a described column
    compressed: bool = False

    @property
    def effects(self) -> Array:
        return self.typical.effects

    @cached_property
    def _mean_misleads(self) -> Array:
        return (self.means.effects * self.effects < 0) & (abs(self.effects) >= NOTABLE)

    def phrase(self, cluster: int, exact: bool) -> str:
        if np.isnan(self.means.clusters[cluster]):  # every value was filled in
            return f"{short(self.name)}: (empty)"
        text = f"{level(self.effects, cluster)} {short(self.name)}"
        text = "typically " * bool(self._mean_misleads[cluster]) + text
        return f"{text} ({self.comparison(cluster).value})" if exact else text

    def comparison(self, cluster: int) -> Comparison:
        if self._mean_misleads[cluster]:
            return self.typical.comparison(f"{short(self.name)}, typical", cluster)
        mean, effect = self.means.comparison(short(self.name), cluster), self.effects[cluster]
        return mean._replace(effect=effect) if effect * mean.effect > 0 else mean

    def lines(self, clusters: Sequence[int]) -> list[list[Comparison]]:
        named = {"": self.means} | ({", typical": self.typical} if self.has_typical else {})
        return [
            [averages.comparison(short(self.name) + suffix, cluster) for cluster in clusters]
            for suffix, averages in named.items()
        ]

    @property
    def has_typical(self) -> bool:
        """Whether the typical values are worth showing beside the means."""
        return self.compressed or bool(self._mean_misleads.any())

    def cell(self, block: Block, row: int) -> str:
        return number(float(block.numbers[row, self.position]), self.typical.deviation, digits=4)

    def profile(self) -> dict[str, Any]:
        typical = {f"{self.name} typical": self.typical.clusters} if self.compressed else {}
        return {self.name: self.means.clusters} | typical


@dataclass(frozen=True, eq=False)
class CategoricalProfile:
    """A column of categories, flags or codes. Clusters often share a mode, so each is known by its
    most distinctive value: the one whose share most exceeds its share of all rows."""

    name: str
    values: list[str]
    pairs: Array  # as in CategoryCounts
    shares: Array  # of each pair in its cluster
    overall: Array  # of each value in all rows
    distinctive: Array  # per cluster, a position in `values`; -1 for a cluster without rows
    between: float
    total: float
    position: int | None = None  # among the model's categories or numbers; None if only described
    coded: dict[int, str] = field(default_factory=dict)  # the value of each of the model's codes
    numbers: NumericProfile | None = None  # for flags and codes that the table has as numbers

    def _share(self, value: Any, cluster: Any) -> Any:
        pair = value * len(self.distinctive) + cluster
        at = np.minimum(np.searchsorted(self.pairs, pair), len(self.pairs) - 1)
        return np.where(self.pairs[at] == pair, self.shares[at], 0.0)

    @cached_property
    def _distinctive_shares(self) -> Array:
        return self._share(self.distinctive, np.arange(len(self.distinctive)))

    @cached_property
    def effects(self) -> Array:
        if self.numbers and len(self.values) > MANY_CODES:
            return abs(self.numbers.effects)
        return np.maximum(_cohens_h(self._distinctive_shares, self.overall[self.distinctive]), 0)

    @cached_property
    def _deciles(self) -> dict[int, Array]:
        """Per cluster with rows, the positions in `values` between which its middle 80% lie."""
        values, clusters = np.divmod(self.pairs, len(self.distinctive))
        order, present = np.argsort(clusters, kind="stable"), np.unique(clusters)
        below = np.cumsum(self.shares[order]).round(6)  # each cluster's shares add up to 1
        wanted = (np.arange(len(present))[:, None] + [0.1, 0.9]).round(6)
        return dict(zip(present.tolist(), values[order][below.searchsorted(wanted)], strict=True))

    def phrase(self, cluster: int, exact: bool) -> str:
        if self.distinctive[cluster] < 0:
            return f"{short(self.name)}: (empty)"
        if self.numbers and len(self.values) > MANY_CODES:
            low, high = (self.values[at] for at in self._deciles[cluster])
            return f"{short(self.name)}: mostly {low}" + f" to {high}" * (high != low)
        name, share, *_ = self.comparison(cluster)
        return name if share == "100%" else f"{name} ({share})"

    def comparison(self, cluster: int, value: int | None = None) -> Comparison:
        value = self.distinctive[cluster] if value is None else value
        share = float(self._share(value, cluster)) if self.distinctive[cluster] >= 0 else np.nan
        name, overall = f"{short(self.name)}: {short(self.values[value])}", self.overall[value]
        return Comparison(name, percent(share), percent(overall), _cohens_h(share, overall))

    def lines(self, clusters: Sequence[int]) -> list[list[Comparison]]:
        """Heat map lines for distinctive and common values. A two-valued column needs only one."""
        values = [*self.distinctive[clusters], *np.flatnonzero(self.overall >= COMMON)]
        values = list(dict.fromkeys(value for value in values if value >= 0))
        values = [1] if len(self.values) == 2 else sorted(values[:MOST_LINES])
        return [[self.comparison(cluster, value) for cluster in clusters] for value in values]

    def cell(self, block: Block, row: int) -> str:
        if self.numbers:
            return self.numbers.cell(block, row)
        return short(self.coded.get(int(block.codes[row, self.position]), "(unseen)"))

    def profile(self) -> dict[str, Any]:
        values = [self.values[at] if at >= 0 else None for at in self.distinctive]
        own = self.numbers.profile() if self.numbers else {}
        own[f"{self.name} value" if self.numbers else self.name] = values
        return own | {f"{self.name} share": self._distinctive_shares}


ColumnProfile = NumericProfile | CategoricalProfile


def column_profiles(model: Model, statistics: ClusterStatistics) -> list[ColumnProfile]:
    """The features and the described columns, except those with too many categories."""
    categories = [
        _categorical(name, counts.values.to_pylist(), counts)
        for name, counts in statistics.categories.items()
        if counts.values is not None
    ]
    for at in range(len(model.encoder.categorical)):  # the features come first
        categories[at] = _as_feature(categories[at], at, model, statistics.weights)
    names = [column.name for column in statistics.scope.described_numbers]
    numbers = *_numeric_features(model, statistics), *_numeric(names, statistics.described)
    return [*(_by_value(c, statistics.codes.columns.get(c.name)) for c in numbers), *categories]


def _cohens_h(share: Any, overall: Any) -> Any:
    """Cohen's h: the gap between two shares, on a scale like that of standard deviations."""
    return 2 * (np.arcsin(np.minimum(share, 1) ** 0.5) - np.arcsin(np.minimum(overall, 1) ** 0.5))


def _numeric(names: Sequence[str], moments: Moments) -> list[NumericProfile]:
    weights, means = moments.weights, moments.means
    weights = weights / np.where(weights.any(axis=0), weights.sum(axis=0), np.nan)
    mean = (weights * np.nan_to_num(means)).sum(axis=0)
    between = (weights * np.nan_to_num(means - mean) ** 2).sum(axis=0)
    total = between + (weights * np.nan_to_num(moments.variances)).sum(axis=0)
    varies = np.sqrt(total) > 1e-14 * np.abs(mean)  # less is the rounding of a constant
    between, total = np.where(varies, between, 0), np.where(varies, total, 0)
    effects = np.nan_to_num((means - mean) / np.where(varies, total**0.5, np.inf))
    averages = map(Averages, means.T, mean, total**0.5, effects.T)
    return [
        NumericProfile(names[at], own, own, between[at], total[at])
        for at, own in enumerate(averages)
    ]


def _numeric_features(model: Model, statistics: ClusterStatistics) -> list[NumericProfile]:
    encoder, names, positions = model.encoder, statistics.scope.names, statistics.scope.positions
    columns, raw = _numeric(names, statistics.encoded), _numeric(names, statistics.raw)
    typical = statistics.encoded.means
    overall = np.array([[c.means.overall + n * c.means.deviation for c in columns] for n in (0, 1)])
    if encoder.scaled:
        encoded = np.zeros((model.k + 2, encoder.width))
        encoded[:, positions] = np.vstack([overall, typical])
        overall, typical = np.split(encoder.unscaled(encoded)[:, positions], [2])
    # Medians, and directions for the cosine distance, are known only from the centers.
    from_centers = model.objective.typical_name != "mean" or at_unit_length(model)
    centers = encoder.center_numbers(model.centers) if from_centers else None
    for at, position in enumerate(positions.tolist()):
        (mean, above), means = overall[:, at], raw[at].means
        if centers is not None:
            effects = (centers[:, position] - means.overall) / (means.deviation or np.inf)
            means = means._replace(clusters=centers[:, position], effects=effects)
        columns[at] = replace(
            columns[at],
            means=means,
            typical=Averages(typical[:, at], mean, above - mean, columns[at].effects),
            position=position,
            compressed=bool(encoder.tails and encoder.tails.knee[position]),
        )
    return columns


def at_unit_length(model: Model) -> bool:
    """Whether the profile is of rows at unit length, and not in the table's own units."""
    return model.encoder.unit_rows and not model.encoder.scaled


def _by_value(column: NumericProfile, counts: CategoryCounts | None) -> ColumnProfile:
    """A flag or code is told by its values, since "high Channel" would mean nothing."""
    if counts is None or (values := (counts := counts.in_order()).values) is None:
        return column
    numbers = values.to_pylist()
    if not numbers or (len(numbers) > FEW_VALUES and any(value % 1 for value in numbers)):
        return column
    texts = [f"{value:.7g}" if value % 1 else f"{value:.15g}" for value in numbers]
    own = _categorical(column.name, texts, counts)
    own = replace(own, between=column.between, total=column.total)
    return replace(own, position=column.position, numbers=column)


def _categorical(name: str, texts: list[str], counts: CategoryCounts) -> CategoricalProfile:
    """The variances are those of one-hot rows, halved so that a mismatch costs 1."""
    values, clusters = np.divmod(counts.pairs, counts.k)
    weights = np.bincount(clusters, counts.weights)
    shares, parts = counts.weights / weights[clusters], counts.weights / weights.sum()
    overall = np.bincount(values, parts, len(texts))
    order, ranks = ranked(clusters, np.round(overall[values] - shares, 9))
    distinctive = np.full(counts.k, -1)
    distinctive[clusters[order[ranks == 0]]] = values[order[ranks == 0]]
    alike = float(overall @ overall)  # the chance that two rows match
    between, total = max(float(parts @ shares) - alike, 0) / 2, (1 - alike) / 2
    per_value = texts, counts.pairs, shares, overall
    return CategoricalProfile(name, *per_value, distinctive, between, total)


def _as_feature(
    column: CategoricalProfile, at: int, model: Model, weights: Array
) -> CategoricalProfile:
    """With the model's codes, and its variances as weighted in the cost, on its levels if any."""
    category, between, total = model.encoder.categorical[at], column.between, column.total
    if category.scores:
        by_value = dict(zip(category.values, category.scores, strict=True))
        scores = np.array([by_value.get(value, 0.0) for value in column.values])
        scores -= column.overall @ scores
        values, clusters = np.divmod(column.pairs, model.k)
        means = np.bincount(clusters, column.shares * scores[values], model.k)
        between, total = weights @ means**2 / weights.sum(), column.overall @ scores**2
    coded = dict(enumerate(category.values, int(model.encoder.offsets[at])))
    cost = mismatch_costs(model)[at]
    return replace(column, position=at, coded=coded, between=cost * between, total=cost * total)
