"""A bounded, weighted sample that depends only on the rows and the seed.

Each row's random number is a hash of its content, so partitioning and order do not matter. This is
priority sampling: keep the rows with the highest importance / random number, and divide each
weight by the row's chance of being kept. A first draw goes by weight. A second mends its two blind
spots: small far clusters, by drawing in proportion to cost, and rows with very many copies, which
share one random number and so are taken or left together.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kmeans_spark.core.assignment import Problem
from kmeans_spark.core.block import Array, Block, frozen, weight_of
from kmeans_spark.core.engine import LocalEngine, Shard, fetch
from kmeans_spark.core.init.seeding import spread_out
from kmeans_spark.core.kernels.compiling import kernel
from kmeans_spark.core.kernels.nearest import Screen

BUCKETS = (
    1 << 16
)  # per table of the count-min sketch; it finds rows above 1 in 16,000 of the weight
TABLES = 3
CROWDED = 4  # a bucket of this many times the mean weight holds a row with many copies
PART_BYTES = 128 << 20  # larger parts leave threads idle
PART_CELLS = 1 << 20  # row x center x column steps that make a second thread worth its hand-over


@dataclass(frozen=True)
class Sample:
    """Distinct rows of positive weight, in hash order. Their weights stand for all the rows."""

    block: Block
    copies: Array  # how many rows of the table had these values
    complete: bool  # whether these are all the distinct rows

    def problem(self, whole: Problem, k: int) -> Problem:
        return in_process(whole, self.block, k)

    def thinned(self, whole: Problem, size: int, seed: int) -> Sample:
        fewer = draw_sample(self.problem(whole, 1), size, seed)
        copies = self.copies[np.searchsorted(self.block.hashes(), fewer.block.hashes())]
        return Sample(fewer.block, copies, self.complete and fewer.complete)


def in_process(whole: Problem, block: Block, k: int) -> Problem:
    """The same objective on rows that the driver holds. The split ignores the number of threads."""
    width = block.numbers.shape[1] + block.codes.shape[1]
    parts = 2 if len(block) * k * (width + 16) > 32 * PART_CELLS else 1
    # Each part keeps its own sums and centers, which must not outweigh the rows many times over.
    affordable = max(block.nbytes, PART_BYTES) // (24 * k * max(width, 1))
    parts = max(min(parts * (1 + block.nbytes // PART_BYTES), affordable), 1)
    engine = LocalEngine(block.split(parts))
    return replace(whole, engine=engine, rows=len(block), nbytes=block.nbytes)


def within_reach(problem: Problem, k: int) -> Problem:
    """A table that the driver has room for is brought there, which saves all further jobs."""
    if problem.driver_share(k) < 1:
        return problem
    return in_process(
        problem, Block.join(fetch(problem.engine, _block, "fetch the rows").blocks), k
    )


@dataclass(frozen=True)
class _Blocks:
    blocks: tuple[Block, ...]

    def merge(self, other: _Blocks) -> _Blocks:
        return _Blocks(self.blocks + other.blocks)


def _block(shard: Shard) -> _Blocks:
    return _Blocks((shard.block,))


@dataclass(frozen=True)
class _Draw:
    """The rows of highest priority. Copies are kept once, and counted."""

    block: Block
    keys: Array
    priorities: Array
    copies: Array
    size: int
    buckets: Array

    def trimmed(self) -> _Draw:
        """One more row than `size` is kept: its priority is the threshold for the others."""
        _, first, inverse = np.unique(self.keys, return_index=True, return_inverse=True)
        kept = np.argsort(-self.priorities[first])[: self.size + 1]
        rows, copies = first[kept], np.bincount(inverse, self.copies, len(first))[kept]
        return _Draw(
            self.block.take(rows),
            self.keys[rows],
            self.priorities[rows],
            copies,
            self.size,
            self.buckets,
        )

    def merge(self, other: _Draw) -> _Draw:
        return _Draw(
            Block.join([self.block, other.block]),
            np.concatenate([self.keys, other.keys]),
            np.concatenate([self.priorities, other.priorities]),
            np.concatenate([self.copies, other.copies]),
            self.size,
            self.buckets + other.buckets,
        ).trimmed()

    @property
    def threshold(self) -> float:
        return float(self.priorities[self.size]) if len(self.keys) > self.size else 0.0


@dataclass(frozen=True)
class _Importance:
    """How much each row matters to one draw."""

    seed: int
    crowds: Array | None = None  # (TABLES, BUCKETS): a bucket's weight if it is crowded, else 0
    screen: Screen | None = None
    mean_cost: float = 0.0

    def of(self, block: Block) -> Array:
        weights = block.row_weights()
        if self.crowds is not None:
            buckets = _buckets(block.keys(self.seed - 1))  # as the first draw filled them
            crowd = np.minimum.reduce(
                [table[at] for table, at in zip(self.crowds, buckets, strict=True)]
            )
            weights = np.where(weights > 0, np.maximum(weights, crowd), 0)
        if self.screen is None:
            return weights
        costs = self.screen.metric.costs(block, self.screen.centers, self.screen.labels(block))
        return weights * (costs + self.mean_cost)


def draw_sample(problem: Problem, size: int, seed: int, k: int = 0) -> Sample:
    """About `size` distinct rows. With `k`, rows far from k rough centers are favored."""
    row_bytes = problem.nbytes // problem.rows + 32

    def draw(importance: _Importance, count: int, sketch: bool) -> _Draw:
        task = partial(_draw, importance, count, sketch)
        return problem.engine.run(task, "draw a sample", count * row_bytes + (8 * TABLES * BUCKETS))

    if problem.rows <= size:
        return _distinct(draw(_Importance(2 * seed), size, False), 1.0, complete=True)
    by_weight = _Importance(2 * seed)
    first = draw(by_weight, size // 2 if k else size, True)
    if not first.threshold:
        return _distinct(first, 1.0, complete=True)
    crowds = _crowds(first.buckets, float(np.median(first.block.row_weights())))
    by_cost, first = _Importance(2 * seed + 1, crowds), _head(first)
    chance = np.minimum(by_weight.of(first.block) / first.threshold, 1)
    if not k and by_cost.crowds is None:
        return _distinct(first, chance, complete=False)
    if k:
        rough = _distinct(first, chance, complete=False).block
        metric = problem.objective.metric
        centers, costs = spread_out(rough, problem.objective, k, np.random.default_rng(seed))
        mean_cost = float(np.average(costs, weights=rough.weights))
        by_cost = replace(by_cost, screen=Screen.of(metric, centers), mean_cost=mean_cost or 1e-300)
    second = _head(draw(by_cost, size - size // 2, False))
    kept = [first, second]
    _, once = np.unique(np.concatenate([part.block.keys(0) for part in kept]), return_index=True)
    block = Block.join([part.block for part in kept]).take(once)
    copies = np.concatenate([part.copies for part in kept])[once]
    a, b = (
        np.minimum(importance.of(block) / part.threshold, 1) if part.threshold else 1.0
        for importance, part in ((by_weight, first), (by_cost, second))
    )
    return _distinct(replace(first, block=block, copies=copies), a + b * (1 - a), complete=False)


def _head(draw: _Draw) -> _Draw:
    """Without the row that only sets the threshold."""
    return replace(draw, block=draw.block.take(slice(draw.size)), copies=draw.copies[: draw.size])


def _distinct(draw: _Draw, chance: Array | float, complete: bool) -> Sample:
    """Join rows that differ only in weight, and scale the weights up to the whole table."""
    _, first, inverse = np.unique(draw.block.hashes(), return_index=True, return_inverse=True)
    weights = np.bincount(inverse, draw.block.row_weights() * draw.copies / chance)
    return Sample(
        draw.block.take(first).weighted(weights), np.bincount(inverse, draw.copies), complete
    )


def _buckets(keys: Array) -> list[Array]:
    return [keys.view(np.uint16)[table::4] for table in range(TABLES)]


def _crowds(buckets: Array, one_row: float) -> Array | None:
    """Rounded to powers of two, so that the order in which weights were summed cannot matter."""
    coarse = buckets.astype(np.float32)
    crowded = coarse > np.float32(CROWDED * max(buckets.mean(), CROWDED * one_row))
    found = crowded.any(axis=1).all()
    return np.where(crowded, np.ldexp(0.5, np.frexp(coarse)[1]), 0) if found else None


def _draw(importance: _Importance, size: int, sketch: bool, shard: Shard) -> _Draw:
    block = shard.block
    keys, priorities = block.keys(importance.seed), np.empty(len(block))
    buckets = np.zeros((TABLES if sketch else 0, BUCKETS))
    plain = importance.crowds is None and importance.screen is None
    _prioritize(keys, block.weights if plain else frozen(importance.of(block)), priorities, buckets)
    rows = np.flatnonzero(priorities >= _cutoff(priorities, size + 1))
    draw = _Draw(block.take(rows), keys[rows], priorities[rows], np.ones(len(rows)), size, buckets)
    return draw.trimmed()


@kernel
def _prioritize(keys: Array, importances: Array, priorities: Array, buckets: Array) -> None:
    for row in range(len(keys)):
        chance = (np.int64(keys[row] >> np.uint64(11)) + 1) * 2.0**-53
        priorities[row] = weight_of(importances, row) / chance
    for table in range(len(buckets)):
        for row in range(len(keys)):
            buckets[table, np.uint16(keys[row] >> np.uint64(16 * table))] += weight_of(
                importances, row
            )


def _cutoff(priorities: Array, count: int) -> float:
    """A positive priority that at least `count` distinct ones reach, if that many are positive."""
    taken = count + count // 4
    while taken < len(priorities):
        top = np.partition(priorities, -taken)[-taken:]
        if top[0] > 0 and len(np.unique(top)) >= count:
            return float(top[0])
        taken *= 4
    return 5e-324
