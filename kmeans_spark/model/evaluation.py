"""Passes that compare a model's clusters with labels, a previous model, or training."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from kmeans_spark.core.block import Array
from kmeans_spark.core.engine import Shard, Sum
from kmeans_spark.core.errors import Advice, InputError, Setting
from kmeans_spark.core.statistics import Totals
from kmeans_spark.features.fitting import MAX_SKIPPED, check_skipped
from kmeans_spark.features.reader import RawBlock
from kmeans_spark.model.model import Assigned, Model

GAP_GROWTH = 1.5  # a column may have this many times its gaps, if two thirds of its values stay


def count_labels(model: Model, label: str, shard: Shard) -> Sum[Counter[tuple[int, str]]]:
    """The rows of each cluster and label."""
    assigned = model.assign(shard.raw)
    codes, vocabulary = shard.raw.categories_of(label)
    codes, values = codes[... if assigned.usable is None else assigned.usable], vocabulary.tolist()
    pairs, counts = np.unique(
        assigned.labels.astype(np.int64) * len(values) + codes, return_counts=True
    )
    cells = [(pair // len(values), values[pair % len(values)]) for pair in pairs.tolist()]
    return Sum(Counter(dict(zip(cells, counts.tolist(), strict=True))))


def count_switched(model: Model, previous: Model, shard: Shard) -> Sum[Array]:
    """How many rows both models place, and how many of those they place differently."""
    missing = "skip" if previous.encoder.fill is None else "impute"
    lenient = replace(previous, encoder=replace(previous.encoder, missing=missing))
    now, then = (
        a.per_raw_row(a.labels, -1) for a in (model.assign(shard.raw), lenient.assign(shard.raw))
    )
    both = (now >= 0) & (then >= 0)
    return Sum(np.array([both.sum(), (both & (now != then)).sum()]))


@dataclass(frozen=True)
class Assessment:
    """What a model made of new rows."""

    rows: int
    totals: Totals
    gaps: Array  # rows that lack a number, per numeric column
    empty_cells: Array  # rows that lack a category, per categorical column
    wild: Array  # rows with a clipped value, per number
    unseen: Array  # rows with a category that training never saw, per categorical column

    @staticmethod
    def empty(model: Model) -> Assessment:
        encoder = model.encoder
        return Assessment(
            0,
            Totals(*np.zeros((3, model.k))),
            np.zeros(len(encoder.numeric), int),
            np.zeros(len(encoder.categorical), int),
            np.zeros(encoder.width, int),
            np.zeros(len(encoder.categorical), int),
        )

    @staticmethod
    def of(model: Model, raw: RawBlock, assigned: Assigned) -> Assessment:
        totals = Totals.of(model.index, assigned.block, assigned.labels)
        encoder, unseen = model.encoder, (assigned.block.codes < 0).sum(axis=0)
        empty = np.array([raw.empty(category.name).sum() for category in encoder.categorical], int)
        wild = np.bincount(encoder.wild(raw)[1], minlength=encoder.width)
        return Assessment(len(raw), totals, encoder.gaps(raw), empty, wild, unseen)

    def merge(self, other: Assessment) -> Assessment:
        return Assessment(
            self.rows + other.rows,
            self.totals.merge(other.totals),
            self.gaps + other.gaps,
            self.empty_cells + other.empty_cells,
            self.wild + other.wild,
            self.unseen + other.unseen,
        )


def assess(model: Model, shard: Shard) -> Assessment:
    return Assessment.of(model, shard.raw, model.assign(shard.raw))


def check_batch(model: Model, assessment: Assessment, max_skipped: float | None) -> None:
    """Fail when too many rows are skipped, or a column is far emptier than it was in training.

    Filling in such a column would give every row a cluster, and hide a broken feed.
    """
    encoder, rows = model.encoder, assessment.rows
    if max_skipped is None:
        max_skipped = model.training.settings.get("max_skipped", MAX_SKIPPED)
    if not rows:
        return
    check_skipped(encoder, rows, int(assessment.totals.sizes.sum()), assessment.gaps, max_skipped)
    counts = [*assessment.gaps, *assessment.empty_cells]
    gaps = dict(zip(encoder.reader().names, counts, strict=True))
    for name, share in zip(encoder.names, encoder.gap_shares, strict=False):
        expected = min(GAP_GROWTH * share, share + (1 - share) / 3)
        # The last term allows for chance in a small batch.
        if gaps[name] > rows * (expected + max_skipped) + 2 * rows**0.5:
            raise InputError(
                f'Column "{name}" is missing in {gaps[name] / rows:.0%} of the rows, against '
                f"{share:.0%} in training. Correct the input",
                Advice(", or accept it by raising ", Setting("max_skipped")),
                ".",
            )
