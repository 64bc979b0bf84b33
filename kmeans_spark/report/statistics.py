"""One pass that gathers all that the descriptions, the picture and the report say about the rows.

Its result is bounded whatever the number of rows, and does not depend on how they are partitioned.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kmeans_spark.core.block import Array, Block, Matrix, dense, is_sparse
from kmeans_spark.core.engine import Engine, Shard
from kmeans_spark.core.top_rows import TopRows
from kmeans_spark.features.encoder import Encoder
from kmeans_spark.features.moments import Moments
from kmeans_spark.features.reader import Column, RawBlock
from kmeans_spark.features.roles import Field
from kmeans_spark.model.model import Model
from kmeans_spark.report.category_counts import CategoryCounts, CodeCounts
from kmeans_spark.report.examples import Rows

MOST_SHOWN = 100  # clusters on a page; more would not be read
TYPICAL_ROWS, FURTHEST_ROWS = 3, 10
# Numeric dimensions to profile: 1,024 cover an embedding, and 8 still describe a cluster.
MOST_PROFILED, FEWEST_PROFILED = 1024, 8
PROFILED_CELLS = 1 << 19  # clusters x numbers, at 96 bytes each in every task's result
MOST_SAMPLED, FEWEST_SAMPLED = 5000, 200  # rows; more dots than this hide each other
SAMPLED_CELLS = 1 << 21  # wide rows are sampled more thinly, to keep a task's result small
SAMPLED_PER_CLUSTER = 20  # rows added to the uniform sample, so that a small cluster is visible
MOST_DESCRIBED_PAIRS = 500_000  # of a cluster and a category; a column with more is an identifier
CHUNK = 256  # centers worked on at a time, so that no copy of them all is made


@dataclass(frozen=True)
class Scope:
    """Which clusters, columns and rows the pass keeps, decided from the model alone."""

    shown: Array  # the largest clusters, in rising order of their numbers
    positions: Array  # of the numbers to profile: those on which the centers differ most
    names: list[str]  # of those numbers
    origin: Array  # the mean of the centers at those positions
    raw_origin: Array | None  # the same in the table's units; None if it needs no conversion
    other_variance: float  # the centers' variance, summed over all other positions
    described_numbers: tuple[Column, ...]
    described_categories: tuple[str, ...]
    sample_size: int

    @staticmethod
    def of(model: Model, described: Sequence[Field]) -> Scope:
        encoder, k = model.encoder, model.k
        weights = np.array(model.training.weights or np.ones(k), float)
        weights, numbers = weights / weights.sum(), model.centers[:, : encoder.width]
        mean, variances = weights @ numbers, np.zeros(encoder.width)
        for at in range(0, k, CHUNK):
            variances += weights[at : at + CHUNK] @ (numbers[at : at + CHUNK] - mean) ** 2
        at_most = np.clip(PROFILED_CELLS // k, FEWEST_PROFILED, MOST_PROFILED)
        positions = greatest(variances, at_most)
        width = sum(MOST_PROFILED if c.sparse else c.width for c in encoder.numeric)
        affordable = SAMPLED_CELLS // (width + len(encoder.categorical))
        extras = [extra for extra in dict.fromkeys(described) if extra.name not in encoder.names]
        converts = encoder.scaled or (encoder.fill is not None and not encoder.unit_rows)
        return Scope(
            largest_clusters(model),
            positions,
            number_names(encoder, positions),
            mean[positions],
            encoder.unscaled(mean)[positions] if converts else None,
            float(np.delete(variances, positions).sum()),
            tuple(extra.column for extra in extras if extra.kind == "number"),
            tuple(extra.name for extra in extras if extra.kind != "number"),
            int(np.clip(affordable, FEWEST_SAMPLED, MOST_SAMPLED)),
        )


@dataclass(frozen=True)
class ClusterStatistics:
    scope: Scope
    sizes: Array  # (k,)
    weights: Array  # (k,)
    categories: dict[str, CategoryCounts]  # features and described columns
    encoded: Moments  # of the profiled numbers, as the model sees them
    raw: Moments  # of the same numbers as the table has them, without their gaps
    described: Moments
    codes: CodeCounts  # of the profiled and the described numbers
    typical: TopRows[Rows]  # the rows nearest to each center
    furthest: TopRows[Rows]
    uniform: TopRows[Rows]  # a uniform sample of the distinct rows
    stratified: TopRows[Rows]  # a few rows of each cluster, drawn in the same random order

    def merge(self, other: ClusterStatistics) -> ClusterStatistics:
        sums = "encoded", "raw", "described", "codes"
        mergeable = *sums, "typical", "furthest", "uniform", "stratified"
        return ClusterStatistics(
            self.scope,
            self.sizes + other.sizes,
            self.weights + other.weights,
            {name: own.merge(other.categories[name]) for name, own in self.categories.items()},
            **{name: getattr(self, name).merge(getattr(other, name)) for name in mergeable},
        )

    def sample(self) -> Rows:
        """Rows of every cluster, weighted so that each cluster has its true weight."""
        rows = Rows.join([self.uniform.rows, self.stratified.rows])
        distinct = np.unique(rows.hashes, return_index=True)[1]
        rows, copies = rows.take(distinct), np.r_[self.uniform.copies, self.stratified.copies]
        drawn = np.bincount(rows.labels, copies[distinct])[rows.labels]
        weights = copies[distinct] / drawn * self.weights[rows.labels]
        return replace(rows, block=rows.block.weighted(weights))


def number_names(encoder: Encoder, positions: Sequence[int] | Array) -> list[str]:
    starts = np.cumsum([0] + [column.width for column in encoder.numeric])
    owners = np.searchsorted(starts, positions, "right") - 1
    return [
        encoder.numeric[at].name + f"[{position - starts[at]}]" * bool(encoder.numeric[at].length)
        for position, at in zip(positions, owners, strict=True)
    ]


def mismatch_costs(model: Model) -> Array:
    """What a mismatch costs in each categorical column."""
    return model.gamma * np.array(
        model.encoder.category_weights or [1] * len(model.encoder.categorical)
    )


def greatest(values: Array, count: int) -> Array:
    """The positions of the `count` greatest values, in rising order."""
    return np.sort(np.argsort(-values, kind="stable")[:count])


def largest_clusters(model: Model) -> Array:
    """The clusters to show. A model from MLlib has no sizes, and shows its first ones."""
    return greatest(np.array(model.training.sizes or np.ones(model.k)), MOST_SHOWN)


def gather(engine: Engine, model: Model, described: Sequence[Field] = ()) -> ClusterStatistics:
    """The engine's raw blocks must hold the features and the described columns."""
    scope = Scope.of(model, described)
    nbytes = 96 * model.k * len(scope.positions) + 8 * scope.sample_size * model.centers.shape[1]
    task = partial(_of_block, model, scope)
    found = engine.run(task, "describe the clusters", min(nbytes, 112 * PROFILED_CELLS))
    return replace(found, categories={name: c.in_order() for name, c in found.categories.items()})


def _of_block(model: Model, scope: Scope, shard: Shard) -> ClusterStatistics:
    raw: RawBlock = shard.raw
    k, assigned = model.k, model.assign(raw)
    block, labels, costs = assigned.block, assigned.labels, model.unclipped_costs(assigned)
    sizes = np.bincount(labels, minlength=k)
    at: Array | slice = slice(None) if assigned.usable is None else np.flatnonzero(assigned.usable)
    if not block.weights.all():  # a row of weight 0 counts towards its cluster's size only
        counted = np.flatnonzero(block.weights)
        block, labels, costs = block.take(counted), labels[counted], costs[counted]
        at = np.arange(len(raw))[at][counted]
    weights = block.weights if block.weights.size else None
    features = {category.name: category for category in model.encoder.categorical}

    def counts(name: str) -> CategoryCounts:
        (codes, values), limit = raw.categories_of(name), MOST_DESCRIBED_PAIRS
        if name in features:  # no limit: the fit has already held a counter for each such pair
            merged = features[name].respelled(values, model.encoder.spelling.typed)
            merged, limit = merged.dictionary_encode(), sys.maxsize
            codes, values = merged.indices.to_numpy()[codes], merged.dictionary
        return CategoryCounts.of(k, limit, values, codes[at].astype(np.int64) * k + labels, weights)

    unscaled = Block.of(raw.numbers_of(model.encoder.numeric)[at], block.codes, weights)
    rows = Rows(unscaled, labels, costs, unscaled.hashes())
    described = dense(raw.numbers_of(scope.described_numbers)[at])
    whole = len(scope.positions) == model.encoder.width
    encoded, own = (
        b.numbers if whole else b.numbers[:, scope.positions] for b in (block, unscaled)
    )
    moments = raw_moments = _moments(encoded, scope.origin, rows, k)
    if scope.raw_origin is not None and (model.encoder.scaled or not raw.complete):
        raw_moments = _moments(own, scope.raw_origin, rows, k)
    codes = CodeCounts.of([c.name for c in scope.described_numbers], described, labels, weights, k)
    if not block.sparse:
        codes = CodeCounts(
            codes.columns | CodeCounts.of(scope.names, own, labels, weights, k).columns
        )
    random_order, shown = -rows.hashes.astype(float), np.isin(np.arange(k), scope.shown)
    per_cluster = min(scope.sample_size // k, SAMPLED_PER_CLUSTER)
    return ClusterStatistics(
        scope,
        sizes,
        np.bincount(labels, weights, k).astype(float),
        {name: counts(name) for name in (*features, *scope.described_categories)},
        moments,
        raw_moments,
        _moments(described, np.zeros(described.shape[1]), rows, k),
        codes,
        rows.top(-costs, shown * TYPICAL_ROWS),
        rows.top(costs, np.array([FURTHEST_ROWS])),
        rows.top(random_order, np.array([scope.sample_size])),
        rows.top(random_order, np.maximum(shown, per_cluster)),
    )


def _moments(numbers: Matrix, origin: Array, rows: Rows, k: int) -> Moments:
    """Of some columns of the rows. Sparse ones are summed around 0, over their stored values."""
    width, labels = len(origin), rows.labels
    if width and not is_sparse(numbers):
        return Moments.of(numbers, rows.block.weights, origin, labels, k)
    sums = np.zeros((3 * k, 2, width))
    if width:  # with no numbers, no kernel needs to be compiled
        stored, weights = numbers.tocoo(), rows.block.row_weights()
        cells = labels[stored.row].astype(np.int64) * width + stored.col
        sums[0::3, 0] = np.bincount(labels, weights, k)[:, None]
        for power in (1, 2):
            terms = weights[stored.row] * stored.data.astype(float) ** power
            sums[power::3, 0] = np.bincount(cells, terms, k * width).reshape(k, width)
    return Moments(np.zeros(width), sums)
