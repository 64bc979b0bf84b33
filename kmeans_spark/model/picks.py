"""The few distinct rows of lowest priority, overall or per cluster, whatever the rows' order."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kmeans_spark.core.block import Array, Block

STRIDE = 16  # every so-manyth row of a large block is sorted first, to rule out most of the others
FEW_ROWS = 4096  # a block of up to this many rows is simply sorted


@dataclass(frozen=True)
class Rows:
    """Rows with their numbers in the table's own units. Each array has one value per row."""

    block: Block
    labels: Array
    costs: Array
    hashes: Array

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, at: Array) -> Rows:
        return Rows(self.block.take(at), self.labels[at], self.costs[at], self.hashes[at])

    def join(self, other: Rows) -> Rows:
        return Rows(
            Block.join([self.block, other.block]),
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.costs, other.costs]),
            np.concatenate([self.hashes, other.hashes]),
        )


@dataclass(frozen=True)
class Picks:
    """In order of cluster, if picked per cluster, then priority. A row weighs as all its copies."""

    rows: Rows
    priorities: Array
    quotas: Array  # how many rows to keep: one number per cluster, or a single one for all

    @staticmethod
    def among(rows: Rows, priorities: Array, quotas: Array) -> Picks:
        groups = rows.labels if len(quotas) > 1 else np.zeros(len(rows), np.int32)
        at = _candidates(groups, priorities, rows.hashes, quotas)
        hashes, first, copy_of = np.unique(rows.hashes[at], return_index=True, return_inverse=True)
        weights = rows.block.weights[at] if rows.block.weights.size else None
        weights, at = np.bincount(copy_of, weights, len(hashes)), at[first]
        order, ranks = ranked(groups[at], priorities[at])
        kept = order[ranks < quotas[groups[at[order]]]]
        picked = rows.take(at[kept])
        picked = replace(picked, block=picked.block.weighted(weights[kept]))
        return Picks(picked, priorities[at[kept]], quotas)

    def merge(self, other: Picks) -> Picks:
        priorities = np.concatenate([self.priorities, other.priorities])
        return Picks.among(self.rows.join(other.rows), priorities, self.quotas)


def ranked(groups: Array, priorities: Array) -> tuple[Array, Array]:
    """The stable order by group and priority, and in that order each one's rank in its group."""
    order = np.lexsort((priorities, groups))
    return order, np.arange(len(order)) - np.searchsorted(groups[order], groups[order])


def _candidates(groups: Array, priorities: Array, hashes: Array, quotas: Array) -> Array:
    """Where some of the rows already fill a quota, no row of higher priority can be picked."""
    bounds = np.where(quotas > 0, np.inf, -np.inf)
    if len(groups) > FEW_ROWS:
        some = STRIDE * _candidates(
            groups[::STRIDE], priorities[::STRIDE], hashes[::STRIDE], quotas
        )
        some = some[np.unique(hashes[some], return_index=True)[1]]
        order, ranks = ranked(groups[some], priorities[some])
        last = some[order][ranks + 1 == quotas[groups[some[order]]]]
        bounds[groups[last]] = priorities[last]
    return np.flatnonzero(priorities <= bounds[groups])
