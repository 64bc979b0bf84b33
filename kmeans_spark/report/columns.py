"""The profile of one column: what it holds in each cluster, against what it holds in all rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kmeans_spark.core.block import Array, Block
from kmeans_spark.core.top_rows import ranked
from kmeans_spark.features.encoder import Encoder
from kmeans_spark.features.moments import Moments
from kmeans_spark.model.model import Model
from kmeans_spark.report.category_counts import CategoryCounts
from kmeans_spark.report.statistics import ClusterStatistics
from kmeans_spark.report.words import number, percent, short

VERY = 2.0  # standard deviations from the mean at which "high" becomes "very high"
MOST_LINES = 5  # categories of one column in the heat map
COMMON = 0.1  # a category with this share of all rows is shown even where it never stands out
_WORD = re.compile(r"[^\W\d_]{3}|[\u3040-\u9fff]{2}")
_VAGUE = re.compile(r"(?i)yes|true|false|(very )?(high|low)|medium|none|other|unknown|good|bad")


class Comparison(NamedTuple):
    """One cluster against all rows. `effect` is the difference in standard deviations."""

    name: str
    value: str
    overall: str
    effect: float


@dataclass(frozen=True, eq=False)
class NumericProfile:
    """A plain column of numbers, or one position of a list. Arrays have a value per cluster."""

    name: str
    centers: Array
    effects: Array  # (the cluster's mean - the mean of all rows) / the standard deviation
    mean: float
    deviation: float
    between: float  # the variance of the clusters' means, as the model sees it
    total: float  # the variance of the rows, likewise
    position: int | None = None  # among the model's numbers; None for a described column

    def phrase(self, cluster: int, exact: bool) -> str:
        level = "high" if self.effects[cluster] > 0 else "low"
        text = f"{'very ' * bool(abs(self.effects[cluster]) >= VERY)}{level} {short(self.name)}"
        return f"{text} ({self.comparison(cluster).value})" if exact else text

    def comparison(self, cluster: int) -> Comparison:
        value, spread = self.centers[cluster], self.deviation
        texts = number(value, spread), number(self.mean, spread)
        return Comparison(short(self.name), *texts, (value - self.mean) / (spread or np.inf))

    def lines(self, clusters: Sequence[int]) -> list[list[Comparison]]:
        return [[self.comparison(cluster) for cluster in clusters]]

    def cell(self, block: Block, row: int) -> str:
        return number(float(block.numbers[row, self.position]), self.deviation, digits=4)

    def profile(self) -> dict[str, Any]:
        return {self.name: self.centers}


@dataclass(frozen=True, eq=False)
class CategoricalProfile:
    """A categorical column. Clusters often share a mode, so each is known by its most
    distinctive category: the one whose share most exceeds its share of all rows."""

    name: str
    values: list[str]
    pairs: Array  # as in CategoryCounts
    shares: Array  # of each pair in its cluster
    overall: Array  # of each value in all rows
    distinctive: Array  # per cluster, a position in `values`; -1 for a cluster without rows
    between: float
    total: float
    uses: Counter[str]  # how many of the table's columns have each value
    position: int | None = None  # among the model's categories; None for a described column
    coded: dict[int, str] = field(default_factory=dict)  # the value of each of the model's codes

    def _share(self, value: Any, cluster: Any) -> Any:
        pair = value * len(self.distinctive) + cluster
        at = np.minimum(np.searchsorted(self.pairs, pair), len(self.pairs) - 1)
        return np.where(self.pairs[at] == pair, self.shares[at], 0.0)

    @cached_property
    def _distinctive_shares(self) -> Array:
        return self._share(self.distinctive, np.arange(len(self.distinctive)))

    @cached_property
    def effects(self) -> Array:
        return np.maximum(_cohens_h(self._distinctive_shares, self.overall[self.distinctive]), 0)

    def phrase(self, cluster: int, exact: bool) -> str:
        value, share = self.values[self.distinctive[cluster]], self._distinctive_shares[cluster]
        text = f"{'all' if share > 1 - 1e-12 else 'mostly' if share > 0.5 else 'often'} "
        text += short(value)
        if self.uses[value] > 1 or _VAGUE.fullmatch(value) or not _WORD.search(value):
            text = f"{short(self.name)} {text}"
        return f"{text} ({percent(share)})" if exact else text

    def comparison(self, cluster: int, value: int | None = None) -> Comparison:
        value = self.distinctive[cluster] if value is None else value
        share = float(self._share(value, cluster)) if self.distinctive[cluster] >= 0 else np.nan
        name, overall = f"{short(self.name)}: {short(self.values[value])}", self.overall[value]
        return Comparison(name, percent(share), percent(overall), _cohens_h(share, overall))

    def lines(self, clusters: Sequence[int]) -> list[list[Comparison]]:
        """Heat map lines for distinctive and common values. A two-valued column needs only one."""
        values = [*self.distinctive[clusters], *np.flatnonzero(self.overall >= COMMON)]
        values = list(dict.fromkeys(value for value in values if value >= 0))
        values = sorted(values[: 1 if len(self.values) == 2 else MOST_LINES])
        return [[self.comparison(cluster, value) for cluster in clusters] for value in values]

    def cell(self, block: Block, row: int) -> str:
        return short(self.coded.get(int(block.codes[row, self.position]), "(unseen)"))

    def profile(self) -> dict[str, Any]:
        return {
            self.name: [self.values[at] if at >= 0 else None for at in self.distinctive],
            f"{self.name} share": self._distinctive_shares,
        }


ColumnProfile = NumericProfile | CategoricalProfile


def number_names(encoder: Encoder, positions: Sequence[int] | Array) -> list[str]:
    starts = np.cumsum([0] + [column.width for column in encoder.numeric])
    owners = np.searchsorted(starts, positions, "right") - 1
    return [
        encoder.numeric[at].name + f"[{position - starts[at]}]" * bool(encoder.numeric[at].length)
        for position, at in zip(positions, owners, strict=True)
    ]


def column_profiles(model: Model, statistics: ClusterStatistics) -> list[ColumnProfile]:
    """The features and the described columns, except those with too many categories."""
    counts = statistics.categories
    texts = {name: c.values.to_pylist() for name, c in counts.items() if c.values is not None}
    uses = Counter(value for values in texts.values() for value in values)
    categories = [_categorical(n, texts[n], counts[n], uses, statistics.weights) for n in texts]
    for at in range(len(model.encoder.categorical)):  # the features come first
        categories[at] = _as_feature(categories[at], at, model, statistics.weights)
    names = [column.name for column in statistics.scope.described_numbers]
    numbers = *_numeric_features(model, statistics), *_numeric(names, statistics.described)
    return [*numbers, *categories]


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
    fields = zip(names, means.T, effects.T, mean, total**0.5, between, total, strict=True)
    return [NumericProfile(*own) for own in fields]


def _numeric_features(model: Model, statistics: ClusterStatistics) -> list[NumericProfile]:
    """With the model's own centers, and in the table's units."""
    encoder, positions = model.encoder, statistics.scope.positions
    columns = _numeric(number_names(encoder, positions), statistics.encoded)
    encoded = np.zeros((2, encoder.width))  # the mean of all rows, and one deviation above it
    encoded[:, positions] = [[c.mean for c in columns], [c.mean + c.deviation for c in columns]]
    (mean, above), centers = encoder.center_numbers(encoded), encoder.center_numbers(model.centers)
    deviation = above - mean
    return [
        replace(c, position=at, centers=centers[:, at], mean=mean[at], deviation=deviation[at])
        for c, at in zip(columns, positions.tolist(), strict=True)
    ]


def _categorical(
    name: str, texts: list[str], counts: CategoryCounts, uses: Counter[str], weights: Array
) -> CategoricalProfile:
    """The variances are those of one-hot rows, halved so that a mismatch costs 1."""
    values, clusters = np.divmod(counts.pairs, counts.k)
    shares, parts = counts.weights / weights[clusters], counts.weights / weights.sum()
    overall = np.bincount(values, parts, len(texts))
    order, ranks = ranked(clusters, np.round(overall[values] - shares, 9))
    distinctive = np.full(counts.k, -1)
    distinctive[clusters[order[ranks == 0]]] = values[order[ranks == 0]]
    alike = float(overall @ overall)  # the chance that two rows match
    between, total = max(float(parts @ shares) - alike, 0) / 2, (1 - alike) / 2
    per_value = texts, counts.pairs, shares, overall
    return CategoricalProfile(name, *per_value, distinctive, between, total, uses)


def _as_feature(
    column: CategoricalProfile, at: int, model: Model, weights: Array
) -> CategoricalProfile:
    """With the model's codes, and its variances weighted by gamma, on its levels if it has any."""
    category, between, total = model.encoder.categorical[at], column.between, column.total
    if category.scores:
        by_value = dict(zip(category.values, category.scores, strict=True))
        scores = np.array([by_value.get(value, 0.0) for value in column.values])
        scores -= column.overall @ scores
        values, clusters = np.divmod(column.pairs, model.k)
        means = np.bincount(clusters, column.shares * scores[values], model.k)
        between, total = weights @ means**2 / weights.sum(), column.overall @ scores**2
    coded = dict(enumerate(category.values, int(model.encoder.offsets[at])))
    gamma = model.gamma
    return replace(column, position=at, coded=coded, between=gamma * between, total=gamma * total)
