"""Each column of a portrait: what it holds in each cluster, against what it holds in all rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kmeans_spark.core.block import Array, Block, dense
from kmeans_spark.core.top_rows import ranked
from kmeans_spark.features.encoder import Encoder
from kmeans_spark.features.moments import Moments
from kmeans_spark.model.model import Model
from kmeans_spark.report.category_counts import Shares
from kmeans_spark.report.examples import Rows
from kmeans_spark.report.statistics import Portrait
from kmeans_spark.report.words import number, percent, short

VERY = 2.0  # standard deviations from the mean at which "high" becomes "very high"
FULL_BAR = 2.5  # standard deviations at which a bar or a color is at its strongest
MOST_LINES = 5  # categories of one column in the heat map
COMMON = 0.1  # a category with this share of all rows is shown even where it never stands out
_WORD = re.compile(r"[^\W\d_]{3}|[\u3040-\u9fff]{2}")
_VAGUE = re.compile(r"(?i)yes|true|false|(very )?(high|low)|medium|none|other|unknown|good|bad")


class Fact(NamedTuple):
    """One cluster against all rows. `lean` runs from -1, far below them, to 1, far above."""

    name: str
    value: str
    overall: str
    lean: float


@dataclass(frozen=True, eq=False)
class NumberTrait:
    """A plain column of numbers, or one position of a list. Arrays have a value per cluster."""

    name: str
    position: int | None  # among the model's numbers; None for a described column
    centers: Array
    means: Array
    mean: float
    deviation: float
    between: float  # the variance of the clusters' means, as the model sees it
    total: float  # the variance of the rows, likewise

    @cached_property
    def strengths(self) -> Array:
        """How far each cluster stands out, in standard deviations."""
        return np.nan_to_num(np.abs(self.means - self.mean) / (self.deviation or np.inf))

    def phrase(self, cluster: int, exact: bool) -> str:
        level = "high" if self.means[cluster] > self.mean else "low"
        text = f"{'very ' * bool(self.strengths[cluster] >= VERY)}{level} {short(self.name)}"
        return f"{text} ({self.fact(cluster).value})" if exact else text

    def fact(self, cluster: int) -> Fact:
        value, spread = self.centers[cluster], self.deviation
        lean = _lean((value - self.mean) / (spread or np.inf))
        return Fact(short(self.name), number(value, spread), number(self.mean, spread), lean)

    def lines(self, clusters: Sequence[int]) -> list[list[Fact]]:
        return [[self.fact(cluster) for cluster in clusters]]

    def cell(self, block: Block, row: int) -> str:
        return number(float(block.numbers[row, self.position]), self.deviation, digits=4)

    def costs(self, rows: Rows, model: Model) -> Array:
        """What this column adds to each row's cost."""
        numbers = dense(rows.block.numbers[:, [self.position]])[:, 0]
        gaps = np.nan_to_num(np.abs(numbers - self.centers[rows.labels]), posinf=0)
        gaps /= model.encoder.scale[self.position] if model.encoder.scaled else 1
        return model.objective.distance.of_differences(gaps)

    def profile(self) -> dict[str, Any]:
        return {self.name: self.centers}


@dataclass(frozen=True, eq=False)
class CategoryTrait:
    """A categorical column. Clusters often share a mode, so each is known by its standout: the
    category whose share most exceeds its share of all rows."""

    name: str
    position: int | None  # among the model's categorical columns; None for a described column
    values: list[str]
    pairs: Array  # as in Shares
    shares: Array  # of each pair in its cluster
    overall: Array  # of each value in all rows
    standouts: Array  # per cluster, a position in `values`; -1 for a cluster without rows
    between: float
    total: float
    coded: dict[int, str]  # the model's codes
    ambiguous: frozenset[str] = frozenset()  # values that another column has too

    def _share(self, value: Any, cluster: Any) -> Any:
        pair = value * len(self.standouts) + cluster
        at = np.minimum(np.searchsorted(self.pairs, pair), len(self.pairs) - 1)
        return np.where(self.pairs[at] == pair, self.shares[at], 0.0)

    @cached_property
    def _standout_shares(self) -> Array:
        return self._share(self.standouts, np.arange(len(self.standouts)))

    @cached_property
    def strengths(self) -> Array:
        return np.maximum(_effect(self._standout_shares, self.overall[self.standouts]), 0)

    def phrase(self, cluster: int, exact: bool) -> str:
        value, share = self.values[self.standouts[cluster]], self._standout_shares[cluster]
        text = f"{'all' if share > 1 - 1e-12 else 'mostly' if share > 0.5 else 'often'} "
        text += short(value)
        if value in self.ambiguous or _VAGUE.fullmatch(value) or not _WORD.search(value):
            text = f"{short(self.name)} {text}"
        return f"{text} ({percent(share)})" if exact else text

    def fact(self, cluster: int, value: int | None = None) -> Fact:
        value = self.standouts[cluster] if value is None else value
        share = float(self._share(value, cluster)) if self.standouts[cluster] >= 0 else np.nan
        name, overall = f"{short(self.name)}: {short(self.values[value])}", self.overall[value]
        return Fact(name, percent(share), percent(overall), _lean(_effect(share, overall)))

    def lines(self, clusters: Sequence[int]) -> list[list[Fact]]:
        """The clusters' standouts and the common values. Of two values, one says all."""
        values = [*self.standouts[clusters], *np.flatnonzero(self.overall >= COMMON)]
        values = list(dict.fromkeys(value for value in values if value >= 0))
        values = sorted(values[: 1 if len(self.values) == 2 else MOST_LINES])
        return [[self.fact(cluster, value) for cluster in clusters] for value in values]

    def cell(self, block: Block, row: int) -> str:
        return short(self.coded.get(int(block.codes[row, self.position]), "(unseen)"))

    def costs(self, rows: Rows, model: Model) -> Array:
        modes = model.objective.distance.as_block(model.centers[rows.labels]).codes
        return model.gamma * (rows.block.codes != modes)[:, self.position]

    def profile(self) -> dict[str, Any]:
        return {
            self.name: [self.values[at] if at >= 0 else None for at in self.standouts],
            f"{self.name} share": self._standout_shares,
        }


Trait = NumberTrait | CategoryTrait


def number_names(encoder: Encoder, positions: Sequence[int] | Array) -> list[str]:
    starts = np.cumsum([0] + [column.width for column in encoder.numeric])
    owners = np.searchsorted(starts, positions, "right") - 1
    return [
        encoder.numeric[at].name + f"[{position - starts[at]}]" * bool(encoder.numeric[at].length)
        for position, at in zip(positions, owners, strict=True)
    ]


def traits_of(model: Model, portrait: Portrait) -> list[Trait]:
    """The features, then the described columns, except those with too many categories."""
    encoder, focus = model.encoder, portrait.focus
    numbers = [
        _as_feature(trait, int(position), model)
        for trait, position in zip(
            _numbers(number_names(encoder, focus.measured), portrait.numbers),
            focus.measured,
            strict=True,
        )
    ]
    categories = {
        name: _category(name, shares, portrait.weights)
        for name, shares in portrait.categories.items()
        if shares.values is not None
    }
    uses = Counter(value for trait in categories.values() for value in trait.values)
    ambiguous = frozenset(value for value, count in uses.items() if count > 1)
    features = [
        _as_coded(replace(categories.pop(c.name), ambiguous=ambiguous), at, model, portrait.weights)
        for at, c in enumerate(encoder.categorical)
    ]
    described = _numbers([column.name for column in focus.described_numbers], portrait.described)
    return [*numbers, *features, *described, *categories.values()]


def _effect(share: Any, overall: Any) -> Any:
    """Cohen's h: the gap between two shares, on a scale like that of standard deviations."""
    return 2 * (np.arcsin(np.minimum(share, 1) ** 0.5) - np.arcsin(np.minimum(overall, 1) ** 0.5))


def _lean(deviations: float) -> float:
    return 0.0 if np.isnan(deviations) else max(-1.0, min(1.0, float(deviations) / FULL_BAR))


def _numbers(names: Sequence[str], moments: Moments) -> list[NumberTrait]:
    weights, means = moments.weights, moments.means
    weights = weights / np.where(weights.any(axis=0), weights.sum(axis=0), np.nan)
    mean = (weights * np.nan_to_num(means)).sum(axis=0)
    between = (weights * np.nan_to_num(means - mean) ** 2).sum(axis=0)
    total = between + (weights * np.nan_to_num(moments.variances)).sum(axis=0)
    varies = np.sqrt(total) > 1e-14 * np.abs(mean)  # less is the rounding of a constant
    between, total = np.where(varies, between, 0), np.where(varies, total, 0)
    return [
        NumberTrait(name, None, own, own, mean[at], total[at] ** 0.5, between[at], total[at])
        for at, (name, own) in enumerate(zip(names, means.T, strict=True))
    ]


def _as_feature(trait: NumberTrait, position: int, model: Model) -> NumberTrait:
    """With the model's own centers, and back in the table's units."""
    encoder = model.encoder
    scaled = encoder.scaled
    shift, scale = (encoder.shift[position], encoder.scale[position]) if scaled else (0.0, 1.0)
    return replace(
        trait,
        position=position,
        centers=model.centers[:, position] * scale + shift,
        means=trait.means * scale + shift,
        mean=trait.mean * scale + shift,
        deviation=trait.deviation * scale,
    )


def _category(name: str, counts: Shares, weights: Array) -> CategoryTrait:
    """A mismatch is half the squared distance of one-hot rows, which gives the two variances."""
    assert counts.values is not None
    values, clusters = np.divmod(counts.pairs, counts.k)
    shares, parts = counts.weights / weights[clusters], counts.weights / weights.sum()
    overall = np.bincount(values, parts, len(counts.values))
    order, ranks = ranked(clusters, np.round(overall[values] - shares, 9))
    standouts = np.full(counts.k, -1)
    standouts[clusters[order[ranks == 0]]] = values[order[ranks == 0]]
    alike = float(overall @ overall)  # the chance that two rows match
    between, total = max(float(parts @ shares) - alike, 0) / 2, (1 - alike) / 2
    texts = counts.values.to_pylist()
    return CategoryTrait(
        name, None, texts, counts.pairs, shares, overall, standouts, between, total, {}
    )


def _as_coded(trait: CategoryTrait, at: int, model: Model, weights: Array) -> CategoryTrait:
    """With the model's codes, and its variances at the model's weight and scores."""
    category, between, total = model.encoder.categorical[at], trait.between, trait.total
    if category.scores:
        by_value = dict(zip(category.values, category.scores, strict=True))
        scores = np.array([by_value.get(value, 0.0) for value in trait.values])
        scores -= trait.overall @ scores
        values, clusters = np.divmod(trait.pairs, model.k)
        means = np.bincount(clusters, trait.shares * scores[values], model.k)
        between, total = weights @ means**2 / weights.sum(), trait.overall @ scores**2
    coded = dict(enumerate(category.values, int(model.encoder.offsets[at])))
    gamma = model.gamma
    return replace(trait, position=at, coded=coded, between=gamma * between, total=gamma * total)
