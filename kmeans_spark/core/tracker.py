"""What a block remembers between passes: its labels, bounds and sums, and the centers they are for.

Because the memory names its own centers, it is valid for any later centers, whichever passes it
missed or saw twice. Where it is lost, the block starts afresh and gives the same answer.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from kmeans_spark.core.block import Array, Block, frozen
from kmeans_spark.core.bounds import WORD, Bounds, add_travel
from kmeans_spark.core.engine import Shard
from kmeans_spark.core.objectives import Statistic
from kmeans_spark.core.quantiles import Sketch
from kmeans_spark.core.screen import Screen
from kmeans_spark.core.tally import Tally

OWN_PLACES = frozen(np.empty(0), np.int32)
LONGEST_TRAVEL = 1e4  # in typical distances between centers; past it, float32 bounds are too coarse


@dataclass(frozen=True)
class Tracked:
    """A block's assignment. The arrays are views of its memory."""

    bounds: Bounds
    tally: Tally
    changed: int
    checksum: int
    tied: int

    @property
    def labels(self) -> Array:
        return self.bounds.labels

    def statistic(self, totals: Array | None = None, sketch: Sketch | None = None) -> Statistic:
        tally = Tally(self.tally.sums.copy(), self.tally.members.copy())
        return Statistic(tally, self.changed, self.checksum, self.tied, totals, sketch)


@contextmanager
def tracked(
    shard: Shard, run: str, screen: Screen, renew: bool = False, places: Array = OWN_PLACES
) -> Iterator[Tracked]:
    """The shard's rows assigned to the screen's centers. With `renew`, all bounds are tight.

    `places` are the rows' positions for the checksum, if they were taken from other blocks.
    """
    with shard.memory(run, _memory_type_of(shard.block, screen)) as (memory, intact):
        yield _track(shard.block, screen, memory, intact, renew, places)


def _memory_type_of(block: Block, screen: Screen) -> np.dtype[Any]:
    k, width = screen.centers.shape
    sums = block.numbers.shape[1] + len(screen.metric.scores) + 1
    if block.sparse:  # sparse rows keep no bounds
        return _memory_type(len(block), 0, k, 0, sums, 0)
    return _memory_type(len(block), len(block), k, width, sums, screen.layout.groups)


@lru_cache(maxsize=256)
def _memory_type(
    rows: int, bounded: int, k: int, width: int, sums: int, groups: int
) -> np.dtype[Any]:
    return np.dtype(
        [
            ("sums", "f8", (k, 2, sums)),
            ("centers", "f8", (k, width)),
            ("members", "i8", (k,)),
            ("checksum", "u8"),
            ("travel", "f4", (k + groups,)),
            ("labels", "i4", (rows,)),
            ("upper", "f4", (bounded,)),
            ("lower", "f4", (groups, bounded)),
            ("overrun", "f4", (WORD,)),
        ],
        align=True,
    )


def _track(
    block: Block, screen: Screen, memory: Array, intact: bool, renew: bool, places: Array
) -> Tracked:
    bounds = Bounds(memory["labels"], memory["upper"], memory["lower"], memory["travel"])
    tally = Tally(memory["sums"], memory["members"])
    fresh = not intact
    if fresh:
        tally.sums[:] = tally.members[:] = memory["checksum"] = 0
        bounds.labels[:] = -1
    if not block.sparse:
        if intact:
            after, terms = frozen(screen.centers), screen.metric.terms
            longest = add_travel(memory["centers"], after, terms, screen.panels, bounds.travel)
            fresh = renew or longest > LONGEST_TRAVEL
        if fresh:
            bounds.travel[:] = 0
        memory["centers"] = screen.centers
    rows, labels, tied = screen.revisit(block, bounds, fresh or block.sparse)
    changed, difference = tally.move(block, rows, labels, bounds.labels, places)
    memory["checksum"] = checksum = (int(memory["checksum"]) + difference) % 2**64
    return Tracked(bounds, tally, changed, checksum, tied)
