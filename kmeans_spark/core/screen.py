"""Finding each row's nearest center exactly, while doing as little as possible.

Lengths are screened in float32, sixteen centers at a time. Only where rounding leaves the winner
in doubt are the contenders compared in float64. Each row keeps an upper bound on the length to its
own center and a lower bound per group of other centers (Hamerly's and the Yinyang method), so that
later passes skip it, or most groups for it. Bounds are stored net of the distance that centers had
travelled by then, so a skipped row is never written to.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kmeans_spark.core import lanes, sparse
from kmeans_spark.core.block import Array, Block, Centers, frozen
from kmeans_spark.core.compiling import inlined, kernel
from kmeans_spark.core.lanes import LANES
from kmeans_spark.core.metric import Metric, row_cost
from kmeans_spark.core.panels import ROUNDING, Layout, Panels, aligned

ABREAST = 8  # rows screened together: enough independent sums to keep the multipliers busy
TILE_CELLS = 1 << 16  # a tile's rows and screened costs stay within the second-level cache
SCAN_ROWS = 1024  # bounds are read in runs that fit the first-level cache
AHEAD = 12  # rows between asking memory for one and needing it
INFINITY, LARGEST = np.float32(np.inf), np.float32(3e38)
MORE, LESS = np.float32(1 + ROUNDING), np.float32(1 - ROUNDING)


class Bounds(NamedTuple):
    labels: Array  # (rows,) int32
    upper: Array  # (rows,) float32: the length to the row's center, less that center's travel
    lower: Array  # (groups, rows) float32: the length to the group's others, plus its travel
    travel: Array  # (k + groups,) float32: how far each center, then each group, has moved in all


class _Tile(NamedTuple):
    rows: Array  # (tile, d) float32
    costs: Array  # (tile, slots) float32
    members: Array  # (groups, tile + ABREAST): the tile's rows that each group must be screened for
    counts: Array  # (groups,)
    wanted: Array  # (tile, groups + 1): the groups screened for each row; their number comes last
    least: Array  # (groups,) float32


@dataclass(frozen=True, eq=False)
class Screen:
    """Centers, ready to have rows assigned to them."""

    metric: Metric
    centers: Centers
    layout: Layout

    @staticmethod
    def of(metric: Metric, centers: Centers) -> Screen:
        return Screen(metric, centers, Layout.of(metric, centers))

    def __reduce__(self) -> tuple[Any, ...]:
        return Screen, (self.metric, self.centers, self.layout)

    @cached_property
    def panels(self) -> Panels:
        return self.layout.arrange(self.metric, self.centers)

    def labels(self, block: Block) -> Array:
        return self.nearest(block)[0]

    def nearest(self, block: Block) -> tuple[Array, Array]:
        """Each row's nearest center, and roughly its length to the second nearest."""
        if block.sparse:
            return sparse.nearest(block.numbers, self.centers)[:2]
        rows, groups = len(block), self.layout.groups
        bounds = Bounds(
            np.empty(rows, np.int32),
            np.empty(rows, np.float32),
            np.empty((groups, rows), np.float32),
            np.zeros(len(self.centers) + groups, np.float32),
        )
        labels = self.revisit(block, bounds, fresh=True)[1]
        second = bounds.lower[0] if groups == 1 else bounds.lower.min(axis=0)
        return labels, second / np.float64(self.layout.scale)

    def revisit(self, block: Block, bounds: Bounds, fresh: bool) -> tuple[Array, Array, int]:
        """Renew the bounds that no longer prove a row's label (all, if `fresh`).

        Returns those rows, their nearest centers, and how many of them are exactly tied.
        """
        if block.sparse:
            labels, _, tied = sparse.nearest(block.numbers, self.centers)
            return np.arange(len(block), dtype=np.int32), labels, tied
        if fresh:
            rows = np.arange(len(block), dtype=np.int32)
        else:
            rows = np.empty(len(block) + 1, np.int32)
            rows = rows[: _doubtful(bounds, np.empty((2, SCAN_ROWS), np.float32), rows)]
        width, slots, groups = (
            block.numbers.shape[1],
            len(self.layout.center_in),
            self.layout.groups,
        )
        size = min(max(TILE_CELLS // (width + slots // groups), ABREAST), 16 * groups + 48)
        tile = _Tile(
            np.empty((size, width), np.float32),
            aligned((size, slots)),
            np.empty((groups, size + ABREAST), np.int32),
            np.empty(groups, np.int64),
            np.empty((size, groups + 1), np.int32),
            np.empty(groups, np.float32),
        )
        labels = np.empty(len(rows), np.int32)
        exact = frozen(self.centers), self.metric.terms
        tied = _revisit(
            block.numbers, block.codes, rows, exact, self.panels, bounds, fresh, tile, labels
        )
        return rows, labels, tied


@kernel
def _doubtful(bounds: Any, scratch: Array, rows: Array) -> int:
    """List the rows whose own center may now be no nearer than another."""
    total, groups = len(bounds.labels), len(bounds.lower)
    travel, k = bounds.travel, len(bounds.travel) - groups
    floor, count = scratch[0], 0
    for start in range(0, total, SCAN_ROWS):
        size = min(SCAN_ROWS, total - start)
        labels, upper = bounds.labels[start:], bounds.upper[start:]
        for i in range(size):
            floor[i] = INFINITY
        for group in range(groups):
            lower, moved = bounds.lower[group, start:], travel[k + group] * MORE
            for i in range(size):
                floor[i] = min(floor[i], lower[i] - moved)
        for i in range(size):
            rows[np.uint64(count)] = start + i
            count += upper[i] + travel[np.uint32(labels[i])] * MORE >= floor[i]
    return count


@inlined
def _gather(numbers: Array, rows: Array, size: int, panels: Any, tile: Any) -> None:
    width = numbers.shape[1]
    for i in range(size):
        if i + AHEAD < len(rows):
            for column in range(0, min(width, 128), 64 // numbers.itemsize):
                lanes.prefetch(numbers, rows[i + AHEAD] * width + column)
        row = np.uint32(rows[i])
        for column in range(width):
            tile.rows[i, column] = (numbers[row, column] - panels.origin[column]) * panels.scale


@inlined
def _choose_groups(
    rows: Array, size: int, panels: Any, bounds: Any, fresh: bool, tile: Any
) -> None:
    groups, k = len(bounds.lower), len(panels.group_of)
    for i in range(size):
        tile.wanted[i, groups] = 0
    for group in range(groups):
        count, moved = 0, bounds.travel[k + group] * MORE
        for i in range(size):
            needed = True
            if groups > 1 and not fresh:
                row = np.uint32(rows[i])
                label = np.uint32(bounds.labels[row])
                reach = bounds.upper[row] + bounds.travel[label] * MORE
                needed = (reach >= bounds.lower[group, row] - moved) | (
                    panels.group_of[label] == group
                )
            tile.members[group, np.uint64(count)] = i
            tile.wanted[i, np.uint32(tile.wanted[i, groups])] = group
            count += needed
            tile.wanted[i, groups] += needed
        tile.counts[group] = count
        for spare in range(count, count + ABREAST):
            tile.members[group, spare] = 0 if count == 0 else tile.members[group, count - 1]


@inlined
def _step(total: Any, rows: Array, at: int, across: Any, squared: bool) -> Any:
    gap = lanes.subtract(across, lanes.spread(rows, at))
    return lanes.add_square(total, gap) if squared else lanes.add_size(total, gap)


@inlined
def _screen_numbers(members: Array, panel: int, panels: Any, squared: bool, tile: Any) -> None:
    """The costs of eight rows at one panel's centers, held in registers throughout."""
    x, width, slots = tile.rows, tile.rows.shape[1], tile.costs.shape[1]
    m0, m1, m2, m3 = members[0], members[1], members[2], members[3]
    m4, m5, m6, m7 = members[4], members[5], members[6], members[7]
    t0 = t1 = t2 = t3 = t4 = t5 = t6 = t7 = lanes.load(panels.start, panel * LANES)
    for column in range(width):
        across = lanes.load(panels.numbers, (panel * width + column) * LANES)
        t0 = _step(t0, x, m0 * width + column, across, squared)
        t1 = _step(t1, x, m1 * width + column, across, squared)
        t2 = _step(t2, x, m2 * width + column, across, squared)
        t3 = _step(t3, x, m3 * width + column, across, squared)
        t4 = _step(t4, x, m4 * width + column, across, squared)
        t5 = _step(t5, x, m5 * width + column, across, squared)
        t6 = _step(t6, x, m6 * width + column, across, squared)
        t7 = _step(t7, x, m7 * width + column, across, squared)
    lanes.store(tile.costs, m0 * slots + panel * LANES, t0)
    lanes.store(tile.costs, m1 * slots + panel * LANES, t1)
    lanes.store(tile.costs, m2 * slots + panel * LANES, t2)
    lanes.store(tile.costs, m3 * slots + panel * LANES, t3)
    lanes.store(tile.costs, m4 * slots + panel * LANES, t4)
    lanes.store(tile.costs, m5 * slots + panel * LANES, t5)
    lanes.store(tile.costs, m6 * slots + panel * LANES, t6)
    lanes.store(tile.costs, m7 * slots + panel * LANES, t7)


@inlined
def _screen_codes(codes: Array, row: int, i: int, panel: int, panels: Any, tile: Any) -> None:
    at, first = i * tile.costs.shape[1] + panel * LANES, panel * panels.categories.shape[1] + 1
    total = lanes.load(tile.costs, at)
    for column in range(codes.shape[1]):
        total = lanes.add(
            total, lanes.load(panels.categories, (first + codes[row, column]) * LANES)
        )
    lanes.store(tile.costs, at, total)


@inlined
def _best_slot(i: int, panels: Any, tile: Any) -> tuple[int, Any]:
    """The slot with the least screened cost for a tile's row, and that cost."""
    first, count = i * tile.costs.shape[1], tile.wanted[i, len(tile.counts)]
    least = lanes.splat(INFINITY)
    for nth in range(count):
        group = np.uint32(tile.wanted[i, nth])
        for panel in range(panels.edges[group], panels.edges[group + np.uint32(1)]):
            least = lanes.smaller(least, lanes.load(tile.costs, first + panel * LANES))
    cost, slot = lanes.least(least), 0
    for nth in range(count):
        group = np.uint32(tile.wanted[i, nth])
        for panel in range(panels.edges[group], panels.edges[group + np.uint32(1)]):
            lane = lanes.first_equal(lanes.load(tile.costs, first + panel * LANES), cost)
            slot = panel * LANES + lane if lane < LANES else slot
    return slot, cost


@inlined
def _least_of_others(i: int, slot: int, panels: Any, tile: Any) -> Any:
    """Note each screened group's least cost outside `slot`, and return the least of all."""
    first, second = i * tile.costs.shape[1], INFINITY
    for nth in range(tile.wanted[i, len(tile.counts)]):
        group, least = np.uint32(tile.wanted[i, nth]), lanes.splat(LARGEST)
        for panel in range(panels.edges[group], panels.edges[group + np.uint32(1)]):
            costs = lanes.load(tile.costs, first + panel * LANES)
            least = lanes.smaller(least, lanes.without(costs, slot - panel * LANES))
        tile.least[nth] = lanes.least(least)
        second = min(second, tile.least[nth])
    return second


@inlined
def _settle(
    numbers: Array, codes: Array, row: int, i: int, limit: float, exact: Any, panels: Any, tile: Any
) -> tuple[int, bool]:
    """Compare in float64 the centers screened at or under `limit`. The lowest number wins a tie."""
    centers, terms = exact
    best, winner, tied = np.inf, 0, False
    for nth in range(tile.wanted[i, len(tile.counts)]):
        group = tile.wanted[i, nth]
        for slot in range(panels.edges[group] * LANES, panels.edges[group + 1] * LANES):
            center = np.int64(panels.center_in[slot])
            if min(tile.costs[i, slot], LARGEST) <= limit and center >= 0:
                cost = row_cost(numbers, codes, row, centers, center, terms)
                tied = cost == best or (tied and cost > best)
                if cost < best or (cost == best and center < panels.center_in[winner]):
                    best, winner = cost, slot
    return winner, tied


@kernel
def _revisit(
    numbers: Array, codes: Array, rows: Array, exact: Any, panels: Any, bounds: Any,
    fresh: bool, tile: Any, labels: Array,
) -> int:  # fmt: skip
    squared, groups, k = exact[1][0], len(bounds.lower), len(panels.group_of)
    # A float32 sum of n terms is off by at most n / 2**24 of itself.
    error = np.float32((numbers.shape[1] + codes.shape[1] + 32) * 2.0**-24)
    more, less, ties = np.float32(1) + error, np.float32(1) - error, 0
    for start in range(0, len(rows), len(tile.rows)):
        batch, size = rows[start:], min(len(tile.rows), len(rows) - start)
        _gather(numbers, batch, size, panels, tile)
        _choose_groups(batch, size, panels, bounds, fresh, tile)
        for group in range(groups):
            members = tile.members[group]
            for panel in range(panels.edges[group], panels.edges[group + 1]):
                for at in range(0, tile.counts[group], ABREAST):
                    if squared:
                        _screen_numbers(members[at:], panel, panels, True, tile)
                    else:
                        _screen_numbers(members[at:], panel, panels, False, tile)
                for at in range(tile.counts[group] if codes.shape[1] else 0):
                    _screen_codes(codes, batch[members[at]], members[at], panel, panels, tile)
        for i in range(size):
            row = np.uint32(batch[i])
            slot, cost = _best_slot(i, panels, tile)
            second = _least_of_others(i, slot, panels, tile)
            slop = panels.slop[np.uint64(slot)]
            upper = (np.sqrt(cost) if squared else cost) * more + slop
            limit = (upper + slop) * more * more
            limit = limit * limit if squared else limit
            if second <= limit:
                slot, tied = _settle(numbers, codes, np.int64(row), i, limit, exact, panels, tile)
                _least_of_others(i, slot, panels, tile)
                upper += upper * error + slop  # keeps a tied row in doubt on every pass
                ties += tied
            label = np.uint32(panels.center_in[np.uint64(slot)])
            labels[start + i] = label
            bounds.upper[row] = upper - bounds.travel[label] * LESS
            for nth in range(tile.wanted[i, groups]):
                group, least = np.uint32(tile.wanted[i, nth]), tile.least[nth]
                lower = (np.sqrt(least) if squared else least) * less - slop
                bounds.lower[group, row] = lower + bounds.travel[k + group] * LESS
    return ties
