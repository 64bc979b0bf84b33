"""What a block remembers between passes: its labels, bounds and sums, and the centers they are for.

Because the memory names its own centers, it is valid for any later centers, whichever passes it
missed or saw twice. Where it is lost, the block starts afresh and gives the same answer.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from kmeans_spark.core.block import Array, Block, frozen
from kmeans_spark.core.bounds import WORD, Bounds, add_travel
from kmeans_spark.core.screen import Screen
from kmeans_spark.core.tally import Tally

LONGEST_TRAVEL = 1e4  # in typical distances between centers; past it, float32 bounds are too coarse


@dataclass(frozen=True)
class Tracked:
    """A block's assignment. The arrays are views of its memory, valid until the next pass."""

    labels: Array
    tally: Tally
    changed: int
    checksum: int
    tied: int


def memory_type(block: Block, screen: Screen) -> np.dtype[Any]:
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


def track(block: Block, screen: Screen, memory: Array, intact: bool) -> Tracked:
    """Bring `memory`, a record of `memory_type`, up to date with the screen's centers."""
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
            fresh = longest > LONGEST_TRAVEL
        if fresh:
            bounds.travel[:] = 0
        memory["centers"] = screen.centers
    rows, labels, tied = screen.revisit(block, bounds, fresh or block.sparse)
    changed, difference = tally.move(block, rows, labels, bounds.labels)
    memory["checksum"] = checksum = (int(memory["checksum"]) + difference) % 2**64
    return Tracked(bounds.labels, tally, changed, checksum, tied)
