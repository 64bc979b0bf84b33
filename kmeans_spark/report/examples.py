"""The few distinct rows of lowest priority, overall or per cluster, whatever the rows' order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kmeans_spark.core.block import Array, Block
from kmeans_spark.core.top_rows import TopRows, ranked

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

    @staticmethod
    def join(parts: Sequence[Rows]) -> Rows:
        arrays = zip(*((part.labels, part.costs, part.hashes) for part in parts), strict=True)
        return Rows(Block.join([part.block for part in parts]), *map(np.concatenate, arrays))


@dataclass(frozen=True)
class Picks:
    """In order of cluster, if picked per cluster, then priority. A row weighs as all its copies."""

    top: TopRows[Rows]

    @staticmethod
    def among(rows: Rows, priorities: Array, quotas: Array) -> Picks:
        """`quotas` says how many rows to keep: one number per cluster, or a single one for all."""
        groups = rows.labels if len(quotas) > 1 else np.zeros(len(rows), np.int32)
        at = _candidates(groups, priorities, rows.hashes, quotas)
        rows = rows.take(at)
        weights = rows.block.row_weights()
        return Picks(TopRows.among(rows, rows.hashes, -priorities[at], quotas, groups[at], weights))

    def merge(self, other: Picks) -> Picks:
        return Picks(self.top.merge(other.top))

    @cached_property
    def rows(self) -> Rows:
        return replace(self.top.rows, block=self.top.rows.block.weighted(self.top.copies))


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
