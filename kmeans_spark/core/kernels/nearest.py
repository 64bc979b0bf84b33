"""Finding each row's nearest center exactly, while doing as little as possible.

Costs are screened in float32, eight rows by sixteen centers at a time. Only where rounding leaves
the winner in doubt are the contenders compared in float64. A screened cost carries its center's
place in its lowest bits, so that the least cost also names the winner; such a value is a key.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np

from kmeans_spark.core.block import Array, Block, Centers, frozen, prefetch_row
from kmeans_spark.core.distance import Metric, row_cost
from kmeans_spark.core.kernels import simd as lanes
from kmeans_spark.core.kernels import sparse
from kmeans_spark.core.kernels.compiling import inlined, kernel
from kmeans_spark.core.kernels.packing import Layout, Panels, add_travel
from kmeans_spark.core.kernels.simd import LANES, ROWS
from kmeans_spark.core.pruning.bounds import LESS, MORE, Bounds

TILE_CELLS, TILE_ROWS = 1 << 18, 256  # a tile's rows stay within the second-level cache
NARROW = 8  # fewer columns than this are quicker to copy one column at a time
KEPT_TILES = 8  # each takes about a megabyte at most
INFINITE_KEY, LARGEST_KEY = 0x7F800000, 0x7F000000  # the bits of infinity, and of 1.7e38
INFINITY = np.float32(np.inf)
LONGEST_TRAVEL = 1e4  # in typical distances between centers; past it, float32 bounds are too coarse
NO_KEY = np.int32(2**31 - 1)


class _Tile(NamedTuple):
    """Room for the rows that are screened together. A group's members are those that need it."""

    numbers: Array  # (rows, d) float32, in the panels' frame
    codes: Array  # (rows, c) int32: positions in a panel's table of category costs
    starts: Array  # (2, rows + LANES) int64: where the members' numbers, and codes, start
    members: Array  # (groups, rows + LANES) uint32
    counts: Array  # (groups,)
    keys: Array  # (groups + 1, 2, rows + LANES) int32: each row's two least keys, and spare room
    best: Array  # (3, rows) int32: over all groups, the least key, the second, and its group
    slop: Array  # (rows,) float32
    lengths: Array  # (rows,) float32
    limits: Array  # (rows,) float32: a center screened at or under this may be the nearest


@lru_cache(maxsize=KEPT_TILES)
def _tile(thread: int, width: int, categorical: int, groups: int) -> _Tile:
    """Each thread keeps its own from pass to pass."""
    size = min(max(TILE_CELLS // (width + 1), 4 * ROWS), TILE_ROWS)
    return _Tile(
        np.empty((size, width), np.float32),
        np.empty((size, categorical), np.int32),
        np.empty((2, size + LANES), np.int64),
        np.empty((groups, size + LANES), np.uint32),
        np.empty(groups, np.int64),
        np.empty((groups + 1, 2, size + LANES), np.int32),
        np.empty((3, size), np.int32),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
    )


@dataclass(frozen=True, eq=False)
class Screen:
    """Centers, ready to have rows assigned to them."""

    metric: Metric
    centers: Centers
    layout: Layout
    travel: Array  # as in `Bounds`, since the screen of step `since`
    since: int = 0
    step: int = 0

    @staticmethod
    def of(metric: Metric, centers: Centers, layout: Layout | None = None, step: int = 0) -> Screen:
        layout = layout or Layout.of(metric, centers)
        travel = np.zeros(len(centers) + layout.groups, np.float32)
        return Screen(metric, frozen(centers), layout, travel, step, step)

    def __reduce__(self) -> tuple[Any, ...]:
        return Screen, (self.metric, self.centers, self.layout, self.travel, self.since, self.step)

    def then(self, centers: Centers) -> Screen:
        """A run's next screen, to which this one's bounds carry over."""
        metric, layout, step = self.metric, self.layout, self.step + 1
        centers, travel = frozen(centers), self.travel.copy()
        frame = layout.center_in, layout.edges, len(layout.origin), layout.scale
        if add_travel(self.centers, centers, metric.terms, frame, travel) > LONGEST_TRAVEL:
            return Screen.of(metric, centers, layout, step)
        return Screen(metric, centers, layout, travel, self.since, step)

    @cached_property
    def panels(self) -> Panels:
        return self.layout.arrange(self.metric, self.centers)

    @cached_property
    def _for_sparse(self) -> tuple[Array, Array, Array]:
        return sparse.arrange(self.centers)

    def labels(self, block: Block) -> Array:
        return self.labels_and_ties(block)[0]

    def labels_and_ties(self, block: Block) -> tuple[Array, int]:
        return self.revisit(block, self._new_bounds(len(block), 0), fresh=True)[1:]

    def nearest(self, block: Block) -> tuple[Array, Array]:
        """Each row's nearest center, and roughly its length to the second nearest."""
        bounds = self._new_bounds(len(block), len(block))
        labels = self.revisit(block, bounds, fresh=True)[1]
        return labels, bounds.lower.min(axis=0) / np.float64(self.layout.scale)

    def _new_bounds(self, rows: int, with_lower: int) -> Bounds:
        lower = np.empty((self.layout.groups, with_lower), np.float32)
        travel = np.zeros_like(self.travel)
        return Bounds(np.empty(0, np.int32), np.empty(rows, np.float32), lower, travel)

    def revisit(self, block: Block, bounds: Bounds, fresh: bool) -> tuple[Array, Array, int]:
        """Renew the bounds that no longer prove a row's label (all, if `fresh`).

        Returns those rows, their nearest centers, and how many of them are exactly tied.
        """
        rows = np.arange(len(block), dtype=np.int32) if fresh else bounds.doubtful()
        if block.sparse:
            return rows, *sparse.revisit(
                block.numbers, rows, self._for_sparse, bounds, self.layout.scale
            )
        tile = _tile(get_ident(), block.numbers.shape[1], block.codes.shape[1], self.layout.groups)
        labels = np.empty(len(rows), np.int32)
        exact = block.numbers, block.codes, frozen(self.centers), self.metric.terms
        return rows, labels, _revisit(exact, rows, self.panels, bounds, fresh, tile, labels)


@kernel
def _revisit(
    exact: Any, rows: Array, panels: Any, bounds: Any, fresh: bool, tile: Any, labels: Array
) -> int:
    numbers, codes, _, (squared, _, _) = exact
    # A float32 sum of n terms is off by at most n / 2**24 of itself.
    error, ties = np.float32((numbers.shape[1] + codes.shape[1] + 32) * 2.0**-24), 0
    for start in range(0, len(rows), len(tile.slop)):
        batch, size = rows[start:], min(len(tile.slop), len(rows) - start)
        _gather(numbers, codes, batch, size, panels, tile)
        _choose_members(batch, size, panels, bounds, fresh, tile)
        for group in range(len(tile.counts)):
            _screen_group(group, size, squared, panels, tile)
        ties += _decide(exact, batch, size, error, panels, bounds, tile, labels[start:])
        if bounds.lower.size:
            _store_lower(batch, size, squared, error, panels, bounds, tile)
    return ties


@inlined
def _gather(numbers: Array, codes: Array, rows: Array, size: int, panels: Any, tile: Any) -> None:
    narrow = numbers.shape[1] < NARROW
    for column in range(numbers.shape[1] if narrow else 0):
        origin = panels.origin[column]
        for i in range(size):
            tile.numbers[i, column] = (numbers[np.uint32(rows[i]), column] - origin) * panels.scale
    for i in range(0 if narrow else size):
        prefetch_row(numbers, rows, i)
        row = np.uint32(rows[i])
        for column in range(numbers.shape[1]):
            tile.numbers[i, column] = (numbers[row, column] - panels.origin[column]) * panels.scale
    for i in range(size if codes.shape[1] else 0):
        for column in range(codes.shape[1]):
            tile.codes[i, column] = (codes[np.uint32(rows[i]), column] + 1) * LANES


@inlined
def _choose_members(
    rows: Array, size: int, panels: Any, bounds: Any, fresh: bool, tile: Any
) -> None:
    """A row needs its own group, and each group whose lower bound its upper bound reaches."""
    groups, own, reach = len(tile.counts), tile.best[2], tile.lengths
    choosy = groups > 1 and not fresh
    for i in range(size if choosy else 0):
        row = np.uint32(rows[i])
        label = np.uint32(bounds.labels[row])
        reach[i], own[i] = bounds.upper[row] + bounds.travel[label] * MORE, panels.group_of[label]
    for group in range(groups):
        members, count = tile.members[group], np.uint64(0)
        lower, moved = bounds.lower[group], bounds.travel[group - groups] * MORE
        for i in range(size if choosy else 0):
            members[count] = i
            count += np.uint64((reach[i] >= lower[np.uint32(rows[i])] - moved) | (own[i] == group))
        for i in range(0 if choosy else size):
            members[i] = i
        tile.counts[group] = np.int64(count) if choosy else size
    for i in range(size):
        tile.best[0, i] = tile.best[1, i] = NO_KEY


@inlined
def _panel_costs(panel: int, at: int, squared: bool, panels: Any, tile: Any) -> Any:
    """The grid of costs of the eight members from `at` on, at one panel's centers."""
    width = tile.numbers.shape[1]
    total = lanes.repeated(panels.start, panel * LANES)
    for column in range(width):
        centers = lanes.repeated(panels.numbers, (panel * width + column) * LANES)
        cells = lanes.spread(tile.numbers, tile.starts, at, column)
        total = (
            lanes.add_squared_gap(total, centers, cells)
            if squared
            else lanes.add_gap(total, centers, cells)
        )
    table, at = panels.categories[np.uint64(panel)], at + tile.starts.shape[1]
    for column in range(tile.codes.shape[1]):
        total = lanes.add(total, lanes.looked_up(table, tile.codes, tile.starts, at, column))
    return total


@inlined
def _screen_group(group: int, size: int, squared: bool, panels: Any, tile: Any) -> None:
    members, count = tile.members[group], tile.counts[group]
    found, first_panel = tile.keys[group if count == size else -1], panels.edges[group]
    for at in range(ROWS):
        members[count + at] = 0  # spare places hold the tile's first row
    for at in range(count + ROWS):
        member = np.int64(members[at])
        tile.starts[0, at], tile.starts[1, at] = (
            member * tile.numbers.shape[1],
            member * tile.codes.shape[1],
        )
    for at in range(0, count, ROWS):
        first = second = lanes.filled(lanes.float_of(NO_KEY))
        for nth in range(panels.edges[group + 1] - first_panel):
            costs = _panel_costs(first_panel + nth, at, squared, panels, tile)
            keys = lanes.tagged(costs, panels.tag_mask, nth * LANES)
            first, second = (
                lanes.smaller(first, keys),
                lanes.smaller(second, lanes.larger(first, keys)),
            )
        lanes.store_two_least(first, second, found, at, at + found.shape[1])
    # From here on rows are in tile order, so that the loops vectorize and cannot mispredict.
    firsts, seconds = tile.keys[group, 0], tile.keys[group, 1]
    if count < size:
        for i in range(size):
            firsts[i] = seconds[i] = NO_KEY
        for at in range(count):
            firsts[members[at]], seconds[members[at]] = found[0, at], found[1, at]
    least, runner_up, winner = tile.best[0], tile.best[1], tile.best[2]
    for i in range(size):
        key, before = firsts[i], least[i]
        runner_up[i] = min(runner_up[i], max(before, key), seconds[i])
        least[i], winner[i] = min(before, key), np.int32(group) if key < before else winner[i]


@inlined
def _cost_under(key: int, panels: Any) -> Any:
    return lanes.float_of(min(np.int32(key & ~panels.tag_mask), np.int32(LARGEST_KEY)))


@inlined
def _decide(
    exact: Any,
    rows: Array,
    size: int,
    error: Any,
    panels: Any,
    bounds: Any,
    tile: Any,
    labels: Array,
) -> int:
    """Store each row's nearest center and its upper bound. Returns how many rows are tied."""
    squared, more, ties = exact[3][0], np.float32(1) + error, 0
    keys, seconds, groups = tile.best[0], tile.best[1], tile.best[2]
    slops, uppers, limits = tile.slop, tile.lengths, tile.limits
    for i in range(size):
        slot = np.uint64(panels.edges[np.uint32(groups[i])] * LANES + (keys[i] & panels.tag_mask))
        labels[i], slops[i] = panels.center_in[slot], panels.slop[slot]
    doubts = 0
    for i in range(size):  # on its own, this loop vectorizes
        cost = lanes.float_of(min(np.int32(keys[i] | panels.tag_mask), np.int32(INFINITE_KEY)))
        uppers[i] = (np.sqrt(cost) if squared else cost) * more + slops[i]
        limit = (uppers[i] + slops[i]) * more * more
        limits[i] = limit * limit if squared else limit
        doubts += _cost_under(seconds[i], panels) <= limits[i]
    for i in range(size if doubts else 0):
        if _cost_under(seconds[i], panels) <= limits[i]:
            labels[i], tied = _settle(exact, np.int64(rows[i]), i, limits[i], panels, tile)
            groups[i] = -1  # no group's least is ruled out, so the row stays in doubt
            ties += tied
    for i in range(size):
        bounds.upper[np.uint32(rows[i])] = uppers[i] - bounds.travel[np.uint32(labels[i])] * LESS
    return ties


@inlined
def _settle(exact: Any, row: int, i: int, limit: Any, panels: Any, tile: Any) -> tuple[Any, bool]:
    """Compare in float64 the centers screened at or under `limit`. The lowest number wins a tie."""
    numbers, codes, centers, terms = exact
    for at in range(ROWS):
        tile.starts[0, at], tile.starts[1, at] = i * numbers.shape[1], i * codes.shape[1]
    limits = lanes.filled(limit if limit < lanes.float_of(LARGEST_KEY) else INFINITY)
    best, winner, tied = np.inf, np.int32(0), False
    for panel in range(panels.edges[-1]):
        bits = lanes.at_most(_panel_costs(panel, 0, terms[0], panels, tile), limits)
        while bits:
            center = panels.center_in[panel * LANES + lanes.lowest_bit(bits)]
            bits &= bits - np.uint64(1)
            cost = (
                row_cost(numbers, codes, row, centers, np.int64(center), terms)
                if center >= 0
                else np.inf
            )
            tied = cost == best < np.inf or (tied and cost > best)
            if cost < best or (cost == best and center < winner and tied):
                best, winner = cost, center
    return winner, tied


@inlined
def _store_lower(
    rows: Array, size: int, squared: bool, error: Any, panels: Any, bounds: Any, tile: Any
) -> None:
    groups, less = len(tile.counts), np.float32(1) - error
    for group in range(groups):
        firsts, seconds, winner = tile.keys[group, 0], tile.keys[group, 1], tile.best[2]
        moved = bounds.travel[group - groups] * LESS
        for i in range(size):
            first, second = firsts[i], seconds[i]
            cost = _cost_under(second if winner[i] == group else first, panels)
            tile.lengths[i] = (np.sqrt(cost) if squared else cost) * less - tile.slop[i] + moved
        members, lower = tile.members[group], bounds.lower[group]
        for at in range(tile.counts[group]):
            lower[np.uint32(rows[members[at]])] = tile.lengths[members[at]]
