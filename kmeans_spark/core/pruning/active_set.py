"""Iterating on the driver with an active set: the rows that may soon change cluster.

A row's margin is how much further its second center is than its first. It keeps its label until two
centers together have moved that far. So while the centers stay within some margin of where they
were, the rows inside that margin and the sums of all others give exactly what a full pass would.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from kmeans_spark.core.block import Block
from kmeans_spark.core.engine import LocalEngine, Shard, fetch, thread_count
from kmeans_spark.core.kernels.nearest import CenterIndex
from kmeans_spark.core.problem import Problem
from kmeans_spark.core.pruning.bounds import ROUND_DOWN
from kmeans_spark.core.pruning.state import assigned
from kmeans_spark.core.statistics import PartialSums, Statistic

MOST_BYTES = 32 << 20  # a set is fetched many times in a run, and a larger one lasts little longer
HORIZON = 60  # ask for a margin of this many times the last move; a wider one is seldom used up
ROWS_PER_CHANGE = 4  # to last an iteration, a set needs about this many rows per changed label


class ActiveSet:
    """Stands in for a run's full passes when that saves time. It never changes their result."""

    def __init__(self, problem: Problem, run_id: str, k: int) -> None:
        self._problem, self._run_id = problem, run_id
        self._fraction = min(problem.driver_fraction(k), MOST_BYTES / problem.nbytes, 0.5)
        self._last: tuple[CenterIndex, Statistic] | None = None
        self._held: _Held | None = None
        self._widest: float | None = None  # as in `_Active`, at the last fetch
        self._fetch_seconds = self._pass_seconds = 0.0

    def statistic(
        self, index: CenterIndex, full_pass: Callable[[], Statistic], needs_all_rows: bool
    ) -> Statistic:
        if needs_all_rows:
            self._held = None
        elif self._last and not (self._held and self._held.covers(index)):
            self._refetch(*self._last, index)
        if self._held and self._held.covers(index):
            statistic = self._held.statistic(index)
        else:
            self._held, began = None, perf_counter()
            statistic = full_pass()
            self._pass_seconds = perf_counter() - began
            # Until one is timed, a fetch is taken to cost as much as the first, unpruned pass.
            self._fetch_seconds = self._fetch_seconds or self._pass_seconds
        self._last = index, statistic
        return statistic

    def _refetch(self, last: CenterIndex, statistic: Statistic, index: CenterIndex) -> None:
        """Fetch a set at the last centers, if it should save more passes than it costs."""
        move, passes = _margin_lost(last, index), 1 + self._fetch_seconds / self._pass_seconds
        if self._widest is None:
            rows = passes * ROWS_PER_CHANGE * statistic.changed
            pays = rows < self._fraction * self._problem.rows
        else:
            pays = passes * move < self._widest
        margin = HORIZON * move if pays else 0.0
        # After passes on the driver the blocks' labels are stale. Even an empty fetch renews them.
        if margin or self._held:
            self._held, began = None, perf_counter()
            task = partial(_active_rows, self._run_id, last, margin, self._fraction)
            active = fetch(self._problem.engine, task, "fetch the active set")
            self._held, self._widest = _Held(active, last, statistic.sums), active.widest
            self._fetch_seconds = perf_counter() - began


class _Active(NamedTuple):
    blocks: list[Block]
    margin: float  # every row that is left out has at least this one
    widest: float  # the margin at which the rows would have filled their allowance

    def merge(self, other: _Active) -> _Active:
        margin, widest = min(self.margin, other.margin), min(self.widest, other.widest)
        return _Active(self.blocks + other.blocks, margin, widest)


def _active_rows(
    run_id: str, index: CenterIndex, margin: float, fraction: float, shard: Shard
) -> _Active:
    """The block's rows within `margin`; within less, if they would exceed `fraction` of it."""
    with assigned(shard, run_id, index, tighten=True) as (bounds, _):
        margins = bounds.margins()
    allowed, scale = int(fraction * len(margins)), index.packing.scale
    widest = np.partition(margins, allowed)[allowed] if len(margins) else np.float32(np.inf)
    limit = min(widest, np.float32(min(margin * scale, 1e30)))
    rows = shard.block.take(np.flatnonzero(margins < limit))
    return _Active([rows], float(limit * ROUND_DOWN) / scale, float(widest) / scale)


class _Held:
    """The active rows on the driver, and the fixed sums of all the others."""

    def __init__(self, active: _Active, index: CenterIndex, sums: PartialSums) -> None:
        self._fetched_at, self._margin = index, active.margin
        block = Block.join(active.blocks)
        self._engine = LocalEngine(block.split(thread_count()) if len(block) else [block])
        own = self._assign(index).sums
        self._others = Statistic(sums.merge(PartialSums(-own.pairs, -own.counts)), 0, True, 0)

    def covers(self, index: CenterIndex) -> bool:
        return _margin_lost(self._fetched_at, index) < self._margin

    def statistic(self, index: CenterIndex) -> Statistic:
        return self._others.merge(self._assign(index))

    def _assign(self, index: CenterIndex) -> Statistic:
        def task(shard: Shard) -> Statistic:
            with assigned(shard, "active", index) as (_, statistic):
                return statistic

        return self._engine.run(task, "assign the active set")


def _margin_lost(before: CenterIndex, after: CenterIndex) -> float:
    """The most that any row's margin can have shrunk: the two longest moves of a center."""
    distance = before.distance
    return float(np.sort(distance.metric(distance.moves(before.centers, after.centers)))[-2:].sum())
