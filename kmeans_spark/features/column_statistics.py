"""Statistics of each column over all usable rows. Each takes a pass, when first asked for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kmeans_spark.core.block import Array, Block
from kmeans_spark.core.engine import Engine, Shard
from kmeans_spark.core.errors import InputError
from kmeans_spark.core.objectives.quantiles import Windows, quantiles
from kmeans_spark.features.encoder import Encoder
from kmeans_spark.features.histograms import Distribution, distributions
from kmeans_spark.features.moments import Moments
from kmeans_spark.features.reader import spans
from kmeans_spark.features.survey import Survey


@dataclass(frozen=True)
class Census:
    rows: int
    weight: float
    gaps: Array  # rows that lack a number, per numeric column; skipped rows count here
    category_weights: Array
    moments: Moments | None
    # (2, d): the minimums, and the maximums negated so that np.minimum merges both. Rows of
    # weight 0 do not count.
    ends: Array

    def merge(self, other: Census) -> Census:
        return Census(
            self.rows + other.rows,
            self.weight + other.weight,
            self.gaps + other.gaps,
            self.category_weights + other.category_weights,
            self.moments and other.moments and self.moments.merge(other.moments),
            np.minimum(self.ends, other.ends),
        )


@dataclass(frozen=True)
class ColumnStatistics:
    """Of the numbers as this encoder gives them."""

    engine: Engine
    encoder: Encoder
    survey: Survey
    # What the census gathers beside its counts, which saves a later pass.
    with_means: bool = False
    with_ends: bool = False

    @cached_property
    def census(self) -> Census:
        task = partial(_census, self.encoder, self.with_means, self.with_ends)
        return self.engine.run(task, "count the usable rows")

    @cached_property
    def means(self) -> Array:
        assert self.census.moments is not None
        means = self.census.moments.means[0]
        for name, at in spans(self.encoder.numeric).items():
            if np.isnan(means[at]).any():
                raise InputError(_no_number(name))
        return means

    @cached_property
    def deviations(self) -> Array:
        moments = self._scan("measure each column's variance", partial(_moments, self.means))
        deviations = np.sqrt(moments.variances[0])
        return np.where(deviations > 2e-16 * np.abs(self.means), deviations, 0)

    def quantile(self, share: float) -> Array:
        def rescan(function: Callable[[Block, Array], Any], nbytes: int) -> Any:
            return self._scan("find quantiles", partial(_as_one_cluster, function), nbytes)

        windows = Windows.around(self.means[None], self.deviations, self.survey.rows)
        return quantiles(rescan(windows.sketch, windows.nbytes), rescan, share)[0]

    def distributions(self, names: list[str]) -> list[Distribution]:
        """Of plain columns, in the table's units."""
        where = spans(self.encoder.numeric)
        columns = np.array([where[name].start for name in names])
        if self.with_ends:
            least, greatest = self.census.ends[:, columns] * [[1], [-1]]
        else:
            surveyed = map(self.survey.numbers, names)
            least, greatest = np.array([(found.least, found.greatest) for found in surveyed]).T
        for at in np.flatnonzero(least > greatest):
            raise InputError(_no_number(names[at]))
        scan = partial(self._scan, "measure each column's distribution")
        return distributions(scan, columns, least, greatest)

    def _scan(self, purpose: str, function: Callable[[Block], Any], nbytes: int = 0) -> Any:
        encoder = self.encoder
        if encoder.missing != "auto":  # only that rule looks at the categories to skip a row
            encoder = replace(encoder, categorical=())
        return self.engine.run(partial(_on_block, encoder, function), purpose, nbytes)


def _no_number(name: str) -> str:
    return f'Column "{name}" has no number in any usable row. Leave it out.'


def _on_block(encoder: Encoder, function: Callable[[Block], Any], shard: Shard) -> Any:
    return function(encoder.encode(shard.raw).block)


def _as_one_cluster(function: Callable[[Block, Array], Any], block: Block) -> Any:
    return function(block, np.zeros(len(block), np.int32))


def _moments(origin: Array, block: Block) -> Moments:
    return Moments.of(block.numbers, block.weights, origin)


def _census(encoder: Encoder, with_means: bool, with_ends: bool, shard: Shard) -> Census:
    block = encoder.training_block(shard.raw)
    weights, ends = block.row_weights(), np.empty((2, 0))
    category_weights = np.zeros(encoder.offsets[-1])
    for column in block.codes.T:
        category_weights += np.bincount(column, weights, len(category_weights))
    if with_ends:
        counted = np.isfinite(block.numbers) & (weights > 0)[:, None]
        ends = np.array(
            [(sign * block.numbers).min(axis=0, where=counted, initial=np.inf) for sign in (1, -1)],
            float,
        )
    moments = _moments(np.zeros(encoder.width), block) if with_means else None
    gaps = encoder.gaps(shard.raw)
    return Census(len(block), float(weights.sum()), gaps, category_weights, moments, ends)
