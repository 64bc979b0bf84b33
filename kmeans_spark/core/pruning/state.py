"""What a block remembers between passes: its labels, bounds and sums, and the step they are for.

The memory is valid for any later step of its run, whichever passes it missed or saw twice. Where it
is lost, the block starts afresh and gives the same answer.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from kmeans_spark.core.engine import Shard
from kmeans_spark.core.kernels.nearest import Screen
from kmeans_spark.core.objectives.objective import Statistic
from kmeans_spark.core.pruning.bounds import WORD, Bounds
from kmeans_spark.core.statistics import Tally


@contextmanager
def tracked(
    shard: Shard, run: str, screen: Screen, renew: bool = False
) -> Iterator[tuple[Bounds, Statistic]]:
    """The shard's rows assigned to the screen's centers. With `renew`, all bounds are tight.

    The arrays may be views of its memory, valid until it is assigned to other centers.
    """
    block, k = shard.block, len(screen.centers)
    sums = block.numbers.shape[1] + len(screen.metric.scores) + 1
    with shard.memory(run, _memory_type(len(block), k, sums, screen.layout.groups)) as (
        memory,
        intact,
    ):
        bounds = Bounds(memory["labels"], memory["upper"], memory["lower"], screen.travel)
        tally, step = Tally(memory["sums"], memory["members"]), int(memory["step"])
        if not intact:
            tally.sums[:] = tally.members[:] = 0
            bounds.labels[:] = -1
        bounded = intact and not renew and screen.since <= step <= screen.step
        rows, labels, tied = screen.revisit(block, bounds, fresh=not bounded)
        changed = tally.move(block, rows, labels, bounds.labels)
        memory["step"] = screen.step
        if memory.base is not None:  # a mapped file, which a twin of this task may write to next
            tally = Tally(tally.sums.copy(), tally.members.copy())
        yield bounds, Statistic(tally, changed, intact and step == screen.step - 1, tied)


@lru_cache(maxsize=256)
def _memory_type(rows: int, k: int, sums: int, groups: int) -> np.dtype[Any]:
    return np.dtype(
        [
            ("sums", "f8", (k, 2, sums)),
            ("members", "i8", (k,)),
            ("step", "i8"),
            ("labels", "i4", (rows,)),
            ("upper", "f4", (rows,)),
            ("lower", "f4", (groups, rows)),
            ("overrun", "f4", (WORD,)),
        ],
        align=True,
    )
