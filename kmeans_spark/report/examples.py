"""Real rows to show in the report, chosen the same way for any order or split of the table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kmeans_spark.core.block import Array, Block
from kmeans_spark.core.top_rows import TopRows
from kmeans_spark.features.encoder import Encoder
from kmeans_spark.features.reader import RawBlock

STRIDE = 16  # one row in so many is ranked first, which rules out most others without a sort
FEW_ROWS = 4096  # up to this many rows are simply sorted


@dataclass(frozen=True)
class Rows:
    """Rows with their numbers in the table's own units. Each array has one value per row."""

    block: Block
    labels: Array
    costs: Array
    hashes: Array

    def take(self, at: Array) -> Rows:
        return Rows(self.block.take(at), self.labels[at], self.costs[at], self.hashes[at])

    @staticmethod
    def join(parts: Sequence[Rows]) -> Rows:
        arrays = zip(*((part.labels, part.costs, part.hashes) for part in parts), strict=True)
        return Rows(Block.join([part.block for part in parts]), *map(np.concatenate, arrays))

    def encoded(self, encoder: Encoder) -> Block:
        """The rows as the model sees them."""
        numeric = replace(encoder, categorical=())
        raw = RawBlock.of_numbers(numeric.reader(), self.block.numbers, None, None)
        return Block.of(numeric.encode(raw).block.numbers, self.block.codes)

    def top(self, priorities: Array, quotas: Array) -> TopRows[Rows]:
        """`quotas` says how many rows to keep: one number per cluster, or a single one for all."""
        groups = self.labels if len(quotas) > 1 else np.zeros(len(priorities), np.int32)
        at = _candidates(self.hashes, priorities, quotas, groups)
        rows = self.take(at)
        weights = rows.block.row_weights()
        return TopRows.among(rows, rows.hashes, priorities[at], quotas, groups[at], weights)


def _candidates(keys: Array, priorities: Array, quotas: Array, groups: Array) -> Array:
    """Once a subset of the rows fills a group's quota, rows of lower priority cannot be kept."""
    if len(keys) <= FEW_ROWS:
        return np.flatnonzero(quotas[groups])
    at = STRIDE * _candidates(keys[::STRIDE], priorities[::STRIDE], quotas, groups[::STRIDE])
    top = TopRows.among(at, keys[at], priorities[at], quotas, groups[at])
    lowest = np.full(len(quotas), np.inf)
    np.minimum.at(lowest, top.groups, top.priorities)
    lowest[np.bincount(top.groups, minlength=len(quotas)) < quotas] = -np.inf
    return np.flatnonzero(priorities >= lowest[groups])
