"""The passes of one run over the data: assigning rows, refilling empty clusters, moving centers."""

from __future__ import annotations

import math
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kmeans_spark.core.block import Array, Block, Centers
from kmeans_spark.core.engine import Engine, Shard
from kmeans_spark.core.kernels.nearest import Screen
from kmeans_spark.core.kernels.packing import Layout, group_count
from kmeans_spark.core.objectives.objective import Objective, Statistic
from kmeans_spark.core.objectives.quantiles import Windows
from kmeans_spark.core.pruning.active_set import Shortcut
from kmeans_spark.core.pruning.state import tracked

WORTH_FETCHING = 128 << 20  # bytes of rows that take about as long as ten empty jobs
MANY_CENTERS = 256  # with more, that many rows would keep the driver busy for longer than a job
STATISTICS_FETCHED = 4  # or as much as two passes bring from two tasks, if that is more
BORDER_BYTES = 32 << 20  # borders are fetched again and again, and larger ones last little longer
ROW_OVERHEAD = 8  # bytes for a weight or a place
FEW_BYTES = 15_000  # measuring the cost of so few rows is quicker than deriving it
REMEASURE = 1e-4  # a cost derived from sums is measured afresh once it falls to this share


@dataclass(frozen=True)
class Problem:
    """Rows to cluster, and by what."""

    engine: Engine
    objective: Objective
    rows: int
    nbytes: int  # of all blocks
    width: int = 0  # of a center's numbers
    sparse: bool = False

    def driver_share(self, k: int) -> float:
        """How much of the rows is worth bringing to the driver, to spare the engine passes."""
        statistic = 16 * k * (self.width + len(self.objective.metric.scores))
        worth = max(WORTH_FETCHING * min(MANY_CENTERS / k, 1), STATISTICS_FETCHED * statistic)
        return min(self.engine.room, worth) / (self.nbytes + ROW_OVERHEAD * self.rows)

    def measure(self, candidates: Sequence[Centers]) -> list[tuple[Array, int]]:
        """In one pass, each candidate's totals, of shape (3, k), and its number of tied rows."""
        screens = [Screen.of(self.objective.metric, centers) for centers in candidates]
        found = self.engine.run(partial(_measure, screens), "measure the clusters").arrays
        return list(zip(found[::2], found[1::2], strict=True))


@dataclass(frozen=True)
class Sums:
    """Arrays that merge by addition."""

    arrays: list[Any]

    def merge(self, other: Sums) -> Sums:
        return Sums([a + b for a, b in zip(self.arrays, other.arrays, strict=True)])


@dataclass(frozen=True)
class Furthest:
    """The distinct rows of highest cost, in order; equal costs go by hash."""

    block: Block
    costs: Array
    count: int

    @staticmethod
    def among(block: Block, costs: Array, count: int) -> Furthest:
        hashes, first = np.unique(block.hashes(), return_index=True)
        order = first[np.lexsort((hashes, -costs[first]))[:count]]
        return Furthest(block.take(order), costs[order], count)

    def merge(self, other: Furthest) -> Furthest:
        costs = np.concatenate([self.costs, other.costs])
        return Furthest.among(Block.join([self.block, other.block]), costs, self.count)


class Passes:
    """Assigns the rows to one set of centers after another, each pass building on the last."""

    def __init__(self, problem: Problem, centers: Centers) -> None:
        self.problem, self.objective = problem, problem.objective
        self._outcomes: deque[tuple[Centers, Array]] = deque(maxlen=2)  # centers and sizes
        self._start(centers)

    def _start(self, centers: Centers) -> None:
        k, width = centers.shape
        problem, metric = self.problem, self.objective.metric
        groups = 1 if problem.sparse else group_count(k, width, problem.rows, problem.nbytes)
        self._screen = Screen.of(metric, centers, Layout.of(metric, centers, groups))
        self._run = uuid.uuid4().hex
        self._previous: Centers | None = None
        self._anchor: tuple[float, Array] | None = None
        self._count = 0
        self._last: tuple[Screen, Statistic] | None = None
        self._shortcut = None
        # Where this is so, a pass needs nothing but sums from the rows.
        self._derives_cost = self.objective.squared and problem.nbytes > FEW_BYTES
        if problem.engine.room and self._derives_cost:
            share = min(problem.driver_share(k), BORDER_BYTES / problem.nbytes)
            self._shortcut = Shortcut(problem.engine, self._run, problem.rows, share)

    @property
    def statistic(self) -> Statistic:
        """Of the last assignment. It can be large, so it is dropped before the next is made."""
        assert self._last is not None
        return self._last[1]

    def assign(self, centers: Centers, measure: bool = False) -> Centers:
        """Label every row. Returns the centers, with any that drew no row moved or dropped."""
        self._assign(centers, measure)
        self._counted = self.statistic.consecutive
        while np.count_nonzero(members := self.statistic.tally.members) < len(members):
            empty = np.flatnonzero(members == 0)
            find = partial(_furthest, self.objective, centers, members > 1, len(empty))
            spare = self._rescan(find).block.as_centers()
            if len(spare):
                centers = centers.copy()
                centers[empty[: len(spare)]] = spare
            else:  # there are fewer distinct rows than centers
                centers = centers[members > 0]
                self._start(centers)
            self._assign(centers, measure)
            self._counted = False
        self._outcomes.append((centers, members))
        return centers

    def labels_repeat(self) -> bool:
        """Whether the last two calls of `assign` gave every row the same label.

        Blocks count their changes, but one that lost its labels or ran twice counts wrongly. Then
        the labels are compared in a pass of their own, unless the sizes already differ.
        """
        if len(self._outcomes) < 2:
            return False
        if self._counted:
            return self.statistic.changed == 0
        (before, sizes_before), (_, sizes) = self._outcomes
        if not np.array_equal(sizes_before, sizes):
            return False
        compare = partial(_count_changes, Screen.of(self.objective.metric, before))
        return not self._rescan(compare).arrays[0]

    def update(self) -> Centers:
        return self.objective.update(self.statistic, self._windows, self._rescan)

    def totals(self) -> Array:
        """Rows, weight and cost per cluster at the last assignment. Shape (3, k)."""
        if self.statistic.totals is not None:
            return self.statistic.totals
        return self._rescan(partial(_totals, self._screen)).arrays[0]

    def _assign(self, centers: Centers, measure: bool) -> None:
        objective = self.objective
        # A pass that is asked to measure is a run's last, so no update follows it.
        self._windows = (
            None if measure else objective.windows(centers, self._previous, self.problem.rows)
        )
        measure = measure or self._anchor is None or not self._derives_cost
        last = self._last if self._shortcut else None
        if self._count:
            self._screen = self._screen.then(centers)
        self._last = None
        self._previous = centers
        self._count += 1
        nbytes = 2 * centers.nbytes + 16 * len(centers) * len(objective.metric.scores)
        full_pass = partial(
            self.problem.engine.run,
            partial(_summarize, self._run, self._screen, self._windows, measure),
            f"assign rows to {len(centers)} centers, pass {self._count}",
            nbytes + (self._windows.nbytes if self._windows else 0),
        )
        if self._shortcut and not (measure and last):
            self._last = self._screen, self._shortcut.statistic(self._screen, last, full_pass)
        else:
            self._last = self._screen, full_pass()
        self.cost = self._cost(centers)

    def _cost(self, centers: Centers) -> float:
        """The measured cost, or else the last measured cost plus the change that the sums show."""
        totals, tally = self.statistic.totals, self.statistic.tally
        if totals is not None and not self._derives_cost:
            return math.fsum(totals[2].tolist())
        varying = tally.varying_costs(self.objective.metric, centers, self._screen.layout.origin)
        if totals is not None:
            self._anchor = float(totals[2].sum()), varying
        assert self._anchor is not None
        measured, then = self._anchor
        cost = max(measured + float((varying - then).sum()), 0.0)
        if cost < REMEASURE * measured:
            cost = float(self.totals()[2].sum())
            self._anchor = cost, varying
        return cost

    def _rescan(self, function: Callable[[Block, Array], Any], nbytes: int = 0) -> Any:
        task = partial(_with_labels, self._run, self._screen, function)
        return self.problem.engine.run(
            task, f"look again at the rows of pass {self._count}", nbytes
        )


def checksum(shard: Shard) -> Sums:
    return Sums([shard.block.checksum()])


def _summarize(
    run: str, screen: Screen, windows: Windows | None, measure: bool, shard: Shard
) -> Statistic:
    block = shard.block
    with tracked(shard, run, screen) as (bounds, found):
        totals = screen.metric.totals(block, screen.centers, bounds.labels) if measure else None
        sketch = windows.sketch(block, bounds.labels) if windows else None
        return Statistic(found.tally, found.changed, found.consecutive, found.tied, totals, sketch)


def _with_labels(
    run: str, screen: Screen, function: Callable[[Block, Array], Any], shard: Shard
) -> Any:
    with tracked(shard, run, screen) as (bounds, _):
        return function(shard.block, bounds.labels)


def _totals(screen: Screen, block: Block, labels: Array) -> Sums:
    return Sums([screen.metric.totals(block, screen.centers, labels)])


def _measure(screens: Sequence[Screen], shard: Shard) -> Sums:
    found = []
    for screen in screens:
        labels, tied = screen.labels_and_ties(shard.block)
        found += [screen.metric.totals(shard.block, screen.centers, labels), tied]
    return Sums(found)


def _count_changes(before: Screen, block: Block, labels: Array) -> Sums:
    return Sums([np.count_nonzero(before.labels(block) != labels)])


def _furthest(
    objective: Objective, centers: Centers, can_give: Array, count: int, block: Block, labels: Array
) -> Furthest:
    costs = objective.metric.costs(block, centers, labels)
    costs[~can_give[labels] | (block.row_weights() == 0)] = 0
    distinct = np.unique(costs[costs > objective.negligible])
    rows = np.flatnonzero(costs >= distinct[-count:].min(initial=np.inf))
    return Furthest.among(block.take(rows), costs[rows], count)
