"""The distinct rows of highest priority, the same for any order or split of the rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from kmeans_spark.core.block import Array

Rows = TypeVar("Rows", bound=Any)  # a Block, or anything with its `take` and `join`


@dataclass(frozen=True)
class TopRows(Generic[Rows]):
    """In order of group, then falling priority, then key. Each array has one value per row."""

    rows: Rows
    keys: Array  # rows with equal keys are copies, and are kept once
    priorities: Array
    quotas: Array  # per group: how many rows to keep
    groups: Array
    copies: Array  # how many rows, or how much weight, each kept row stands for

    @staticmethod
    def among(
        rows: Rows, keys: Array, priorities: Array, quotas: Array,
        groups: Array | None = None, copies: Array | None = None,
    ) -> TopRows[Rows]:  # fmt: skip
        groups = np.zeros(len(keys), np.int32) if groups is None else groups
        _, first, copy_of = np.unique(keys, return_index=True, return_inverse=True)
        order, ranks = ranked(groups[first], -priorities[first])
        kept = order[ranks < quotas[groups[first[order]]]]
        at, copies = first[kept], np.bincount(copy_of, copies, len(first))[kept]
        return TopRows(rows.take(at), keys[at], priorities[at], quotas, groups[at], copies)

    def merge(self, other: TopRows[Rows]) -> TopRows[Rows]:
        keys, priorities, groups, copies = (
            np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("keys", "priorities", "groups", "copies")
        )
        rows = type(self.rows).join([self.rows, other.rows])
        return TopRows.among(rows, keys, priorities, self.quotas, groups, copies)


def ranked(groups: Array, values: Array) -> tuple[Array, Array]:
    """The stable order by group and value, and in that order each one's rank in its group."""
    order = np.argsort(values)  # several times quicker than a stable sort, and alike without ties
    if groups.any() or not np.diff(values[order]).all():
        order = np.lexsort((values, groups))
        return order, np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order, np.arange(len(order))


def contenders(priorities: Array, count: int) -> Array:
    """Without sorting, a few rows that include the top `count` distinct positive priorities."""
    taken = count + count // 4
    while taken < len(priorities):
        top = np.partition(priorities, -taken)[-taken:]
        if top[0] > 0 and len(np.unique(top)) >= count:
            return np.flatnonzero(priorities >= top[0])
        taken *= 4
    return np.flatnonzero(priorities > 0)
