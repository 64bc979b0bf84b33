"""One pass that gathers all that the descriptions, the picture and the report say about the rows.

Its result is bounded whatever the number of rows, and does not depend on how they are partitioned.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kmeans_spark.core.block import Array, Block
from kmeans_spark.core.engine import Engine, Shard
from kmeans_spark.features.moments import Moments
from kmeans_spark.features.reader import Column, RawBlock
from kmeans_spark.features.roles import Field
from kmeans_spark.model.model import Model
from kmeans_spark.report.category_counts import Shares
from kmeans_spark.report.examples import Picks, Rows

MOST_SHOWN = 100  # clusters on a page; more would not be read
TYPICAL_ROWS, FURTHEST_ROWS = 3, 10
MOST_MEASURED = 1024  # numbers per row: a whole embedding, or the telling part of a vocabulary
FEWEST_MEASURED = 8  # enough for a description
MEASURED_CELLS = 1 << 19  # clusters x numbers, at 48 bytes each in every task's result
MOST_SAMPLED, FEWEST_SAMPLED = 5000, 200  # rows; more dots than this hide each other
SAMPLED_CELLS = 1 << 21  # wide rows are sampled more thinly, to keep a task's result small
SAMPLED_PER_CLUSTER = 20  # at most, beside the even sample, so that a small cluster has a shape
MOST_DESCRIBED_PAIRS = 500_000  # of a cluster and a category; a column with more is an identifier
CHUNK = 256  # centers worked on at a time, so that no copy of them all is made


@dataclass(frozen=True)
class Focus:
    """What the pass looks at, decided from the model alone."""

    shown: Array  # the largest clusters, in rising order of their numbers
    measured: Array  # the positions of the numbers on which the centers differ most
    origin: Array  # the mean of the centers at those positions
    unmeasured: float  # the centers' variance, summed over all other positions
    described_numbers: tuple[Column, ...]
    described_categories: tuple[str, ...]
    sampled: int

    @staticmethod
    def of(model: Model, described: Sequence[Field]) -> Focus:
        encoder, k = model.encoder, model.k
        weights = np.array(model.training.weights or np.ones(k), float)
        weights, numbers = weights / weights.sum(), model.centers[:, : encoder.width]
        mean = weights @ numbers
        spread = np.zeros(encoder.width)
        for at in range(0, k, CHUNK):
            spread += weights[at : at + CHUNK] @ (numbers[at : at + CHUNK] - mean) ** 2
        count = np.clip(MEASURED_CELLS // k, FEWEST_MEASURED, MOST_MEASURED)
        measured = _greatest(spread, count)
        stored = sum(MOST_MEASURED if c.sparse else c.width for c in encoder.numeric)
        affordable = SAMPLED_CELLS // (stored + len(encoder.categorical))
        extras = [extra for extra in dict.fromkeys(described) if extra.name not in encoder.names]
        return Focus(
            largest(model),
            measured,
            mean[measured],
            float(np.delete(spread, measured).sum()),
            tuple(extra.column for extra in extras if extra.kind == "number"),
            tuple(extra.name for extra in extras if extra.kind != "number"),
            int(np.clip(affordable, FEWEST_SAMPLED, MOST_SAMPLED)),
        )

    def quotas(self, k: int, rows: int) -> Array:
        """So many rows from each cluster that is shown, and none from the others."""
        return rows * np.isin(np.arange(k), self.shown)


@dataclass(frozen=True)
class Portrait:
    focus: Focus
    rows: int  # skipped ones too
    sizes: Array  # (k,)
    weights: Array  # (k,)
    numbers: Moments  # of the measured numbers, as the model sees them
    described: Moments
    categories: dict[str, Shares]  # features and described columns
    typical: Picks
    furthest: Picks
    even: Picks  # an even sample of the distinct rows
    of_each: Picks  # the same order of rows, continued until each cluster has some

    def merge(self, other: Portrait) -> Portrait:
        return Portrait(
            self.focus,
            self.rows + other.rows,
            self.sizes + other.sizes,
            self.weights + other.weights,
            self.numbers.merge(other.numbers),
            self.described.merge(other.described),
            {name: mine.merge(other.categories[name]) for name, mine in self.categories.items()},
            self.typical.merge(other.typical),
            self.furthest.merge(other.furthest),
            self.even.merge(other.even),
            self.of_each.merge(other.of_each),
        )

    def sample(self) -> Rows:
        """Rows of every cluster, weighted so that each cluster has its true weight."""
        rows = Rows.join([self.even.rows, self.of_each.rows])
        rows = rows.take(np.unique(rows.hashes, return_index=True)[1])
        drawn = np.bincount(rows.labels, rows.block.weights)[rows.labels]
        weights = rows.block.weights / drawn * self.weights[rows.labels]
        return replace(rows, block=rows.block.weighted(weights))


def largest(model: Model) -> Array:
    """The clusters to show. A model from MLlib has no sizes, and shows its first ones."""
    return _greatest(np.array(model.training.sizes or np.ones(model.k)), MOST_SHOWN)


def portray(engine: Engine, model: Model, described: Sequence[Field] = ()) -> Portrait:
    """The engine's raw blocks must hold the features and the described columns."""
    focus = Focus.of(model, described)
    nbytes = 48 * model.k * len(focus.measured) + 8 * focus.sampled * model.centers.shape[1]
    task = partial(_portrait, model, focus)
    portrait = engine.run(task, "describe the clusters", min(nbytes, 64 * MEASURED_CELLS))
    categories = {name: shares.in_order() for name, shares in portrait.categories.items()}
    return replace(portrait, categories=categories)


def _greatest(values: Array, count: int) -> Array:
    return np.sort(np.argsort(-values, kind="stable")[:count])


def _portrait(model: Model, focus: Focus, shard: Shard) -> Portrait:
    raw: RawBlock = shard.raw
    k, assigned = model.k, model.assign(raw)
    block, labels, costs = assigned.block, assigned.labels, model.costs(assigned)
    sizes = np.bincount(labels, minlength=k)
    at: Array | slice = slice(None) if assigned.usable is None else np.flatnonzero(assigned.usable)
    if not block.weights.all():  # a row without weight has a cluster, but says nothing about it
        counted = np.flatnonzero(block.weights)
        block, labels, costs = block.take(counted), labels[counted], costs[counted]
        at = np.arange(len(raw))[at][counted]
    weights = block.weights if block.weights.size else None

    features = {category.name: category for category in model.encoder.categorical}

    def shares(name: str, most: int) -> Shares:
        codes, values = raw.categories_of(name)
        if name in features:
            spelled = features[name].respelled(values, model.encoder.spelling.typed)
            merged = spelled.dictionary_encode()
            codes, values = merged.indices.to_numpy()[codes], merged.dictionary
        return Shares.of(k, most, values, codes[at].astype(np.int64) * k + labels, weights)

    own_units = Block.of(raw.numbers_of(model.encoder.numeric)[at], block.codes, weights)
    rows = Rows(own_units, labels, costs, own_units.hashes())
    chance, per_cluster = rows.hashes.astype(float), min(focus.sampled // k, SAMPLED_PER_CLUSTER)
    return Portrait(
        focus,
        len(raw),
        sizes,
        np.bincount(labels, weights, k).astype(float),
        _measured(block, labels, k, focus),
        _described(raw, at, block.weights, labels, k, focus),
        # The features' pairs are no more than the counters that the fit itself has held.
        {name: shares(name, sys.maxsize) for name in features}
        | {name: shares(name, MOST_DESCRIBED_PAIRS) for name in focus.described_categories},
        Picks.among(rows, costs, focus.quotas(k, TYPICAL_ROWS)),
        Picks.among(rows, -costs, np.array([FURTHEST_ROWS])),
        Picks.among(rows, chance, np.array([focus.sampled])),
        Picks.among(rows, chance, np.full(k, per_cluster) if per_cluster else focus.quotas(k, 1)),
    )


def _measured(block: Block, labels: Array, k: int, focus: Focus) -> Moments:
    width = len(focus.measured)
    numbers = block.numbers if width == block.numbers.shape[1] else block.numbers[:, focus.measured]
    if not block.sparse:
        return _moments(numbers, block.weights, focus.origin, labels, k)
    stored, weights, sums = numbers.tocoo(), block.row_weights(), np.zeros((3 * k, 2, width))
    cells = labels[stored.row].astype(np.int64) * width + stored.col
    sums[0::3, 0] = np.bincount(labels, weights, k)[:, None]
    for power in (1, 2):
        terms = weights[stored.row] * stored.data.astype(float) ** power
        sums[power::3, 0] = np.bincount(cells, terms, k * width).reshape(k, width)
    return Moments(np.zeros(width), sums)


def _described(
    raw: RawBlock, at: Array | slice, weights: Array, labels: Array, k: int, focus: Focus
) -> Moments:
    columns = focus.described_numbers
    return _moments(raw.numbers_of(columns)[at], weights, np.zeros(len(columns)), labels, k)


def _moments(numbers: Array, weights: Array, origin: Array, labels: Array, k: int) -> Moments:
    if not len(origin):  # spares a fit of categories from compiling the kernel
        return Moments(origin, np.zeros((3 * k, 2, 0)))
    return Moments.of(numbers, weights, origin, labels, k)
