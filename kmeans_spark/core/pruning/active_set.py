"""Iterating on the driver, with only the rows that lie near a border between clusters.

A row's margin is how much further its second center is than its first. It keeps its label until two
centers together have moved that far. So while the centers stay within some margin of where they
were, the rows inside that margin and the sums of all others give exactly what a full pass would.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter

import numpy as np

from kmeans_spark.core.block import Block, Centers
from kmeans_spark.core.engine import Engine, LocalEngine, Shard, fetch, thread_count
from kmeans_spark.core.kernels.nearest import Screen
from kmeans_spark.core.objectives.objective import Statistic
from kmeans_spark.core.pruning.bounds import LESS
from kmeans_spark.core.pruning.state import tracked
from kmeans_spark.core.statistics import Tally

HORIZON = 60  # iterations at the present pace; a wider margin is seldom used up
CROSSING = 4  # at most one in this many of the rows within a move's length changes label


@dataclass(frozen=True)
class Border:
    blocks: tuple[Block, ...]
    margin: float  # every row that is left out has at least this one
    widest: float  # the margin that there would have been room for

    def merge(self, other: Border) -> Border:
        return Border(
            self.blocks + other.blocks,
            min(self.margin, other.margin),
            min(self.widest, other.widest),
        )


class Shortcut:
    """Stands in for a run's passes when that saves time. It never changes their result."""

    def __init__(self, engine: Engine, run: str, rows: int, share: float) -> None:
        """The driver has room for this `share` of the rows."""
        self._engine, self._run, self._rows, self._share = engine, run, rows, min(share, 0.5)
        self._held: _Held | None = None
        self._widest: float | None = None
        self._fetch_seconds = self._pass_seconds = 0.0

    def statistic(
        self,
        screen: Screen,
        last: tuple[Screen, Statistic] | None,
        full_pass: Callable[[], Statistic],
    ) -> Statistic:
        """At the screen's centers, given the `last` assignment."""
        if last and not self._covers(screen):
            margin = self._worthwhile_margin(_drift(last[0], screen.centers), last[1].changed)
            # Even an empty fetch brings the blocks' labels up to date, for counting the changes.
            if margin or self._held:
                self._fetch(*last, margin)
        if self._held and self._covers(screen):
            return self._held.statistic(screen)
        self._held, began = None, perf_counter()
        statistic = full_pass()
        self._pass_seconds = perf_counter() - began
        self._fetch_seconds = self._fetch_seconds or self._pass_seconds  # both skip no row
        return statistic

    def _covers(self, screen: Screen) -> bool:
        held = self._held
        return held is not None and _drift(held.anchor, screen.centers) < held.margin

    def _worthwhile_margin(self, pace: float, changed: int) -> float:
        """0 unless a border should last for more passes than fetching it costs."""
        needed = 1 + self._fetch_seconds / self._pass_seconds
        if self._widest is None:
            pays = needed * CROSSING * changed < self._share * self._rows
        else:
            pays = needed * pace < self._widest
        return HORIZON * pace if pays else 0.0

    def _fetch(self, screen: Screen, whole: Statistic, margin: float) -> None:
        self._held, began = None, perf_counter()
        task = partial(_border, self._run, screen, margin, self._share)
        border = fetch(self._engine, task, "fetch the rows near a border")
        self._held, self._widest = _Held(border, screen, whole), border.widest
        self._fetch_seconds = perf_counter() - began


class _Held:
    """A border's rows, and the statistic of all the others."""

    def __init__(self, border: Border, anchor: Screen, whole: Statistic) -> None:
        self.anchor, self.margin = anchor, border.margin
        block, threads = Block.join(border.blocks), thread_count()
        cuts = np.arange(threads + 1) * len(block) // threads
        self._engine = LocalEngine(block.take(rows) for rows in map(slice, cuts, cuts[1:]))
        own = self._assign(anchor)
        self._others = replace(
            whole,
            tally=whole.tally.merge(Tally(-own.tally.sums, -own.tally.members)),
            changed=0,
            consecutive=True,
            tied=0,
            totals=None,
        )

    def statistic(self, screen: Screen) -> Statistic:
        return self._others.merge(self._assign(screen))

    def _assign(self, screen: Screen) -> Statistic:
        def summarize(shard: Shard) -> Statistic:
            with tracked(shard, "border", screen) as (_, statistic):
                return statistic

        return self._engine.run(summarize, "assign the rows near a border")


def _drift(before: Screen, after: Centers) -> float:
    """The most that any row's margin can have shrunk."""
    metric = before.metric
    return float(np.sort(metric.length(metric.moves(before.centers, after)))[-2:].sum())


def _border(run: str, screen: Screen, margin: float, share: float, shard: Shard) -> Border:
    """The rows within `margin`, or within less where those are over the `share` of this block."""
    with tracked(shard, run, screen, renew=True) as (bounds, _):
        margins = bounds.margins()
    allowed, scale = int(share * len(margins)), screen.layout.scale
    widest = np.partition(margins, allowed)[allowed] if len(margins) else np.float32(np.inf)
    limit = min(widest, np.float32(min(margin * scale, 1e30)))
    rows = np.flatnonzero(margins < limit)
    return Border((shard.block.take(rows),), float(limit * LESS) / scale, float(widest) / scale)
