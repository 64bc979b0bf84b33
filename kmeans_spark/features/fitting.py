"""Learning an encoder from the loaded rows: vocabularies, fill values, scaling and gamma."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kmeans_spark.core.block import Array, Block
from kmeans_spark.core.engine import Engine, Shard
from kmeans_spark.core.errors import Advice, InputError, Setting
from kmeans_spark.core.objectives import Objective
from kmeans_spark.core.objectives.quantiles import Windows, quantiles
from kmeans_spark.features.categories import same_value
from kmeans_spark.features.cells import PLAIN_NUMBER
from kmeans_spark.features.encoder import Category, Encoder
from kmeans_spark.features.moments import Moments
from kmeans_spark.features.reader import spans
from kmeans_spark.features.survey import Survey

UNEVEN = 10  # `auto` scales when one column's standard deviation is over this many times another's
Levels = Mapping[str, float] | Mapping[str, Mapping[str, float]]


def categories(
    vocabularies: Mapping[str, Iterable[str]], levels: Levels | None
) -> tuple[Category, ...]:
    """Sort each column's values, and give them their scores.

    Scores for all columns apply to each column that has any of the scored values.
    """
    levels = levels or {}
    per_column: dict[str, Any] = {name: v for name, v in levels.items() if isinstance(v, Mapping)}
    for name in per_column.keys() - vocabularies.keys():
        raise InputError(Setting("levels"), f' names "{name}", which is not a categorical feature.')
    found = []
    for name, vocabulary in vocabularies.items():
        values = in_order(vocabulary)
        scores: Any = per_column.get(name, {}) if per_column else levels
        scores = {same_value(value): score for value, score in scores.items()}
        if not (per_column or scores.keys() & map(same_value, values)):
            scores = {}
        for value in (value for value in values if scores and same_value(value) not in scores):
            raise InputError(
                Setting("levels"),
                f' has no score for "{value}" in column "{name}". '
                "Add one, or give the levels per column.",
            )
        scored = tuple(float(scores[same_value(value)]) for value in values) if scores else None
        found.append(Category(name, values, scored))
    if levels and not any(category.scores for category in found):
        raise InputError(Setting("levels"), " matches no value of any categorical feature.")
    return tuple(found)


def in_order(values: Iterable[str]) -> tuple[str, ...]:
    """Rising, with codes such as 2 and 10 in numeric order."""
    ordered, number = sorted(set(values)), re.compile(PLAIN_NUMBER)
    if all(number.fullmatch(value) for value in ordered if value):
        ordered.sort(key=lambda value: float(value) if value else -np.inf)
    return tuple(ordered)


@dataclass(frozen=True)
class Census:
    """The usable rows."""

    rows: int
    weight: float
    gaps: Array  # rows that lack a number, per numeric column
    counters: Array  # the weight of each category
    moments: Moments | None
    ends: Array  # (2, d): the least value and minus the greatest, among rows of positive weight

    def merge(self, other: Census) -> Census:
        return Census(
            self.rows + other.rows,
            self.weight + other.weight,
            self.gaps + other.gaps,
            self.counters + other.counters,
            self.moments and other.moments and self.moments.merge(other.moments),
            np.minimum(self.ends, other.ends),
        )


def check_skipped(encoder: Encoder, rows: int, usable: int, gaps: Array, most: float) -> None:
    """Fail when no row is usable, or too large a share is not."""
    if usable and rows - usable <= most * rows:
        return
    worst = [at for at in np.argsort(-gaps, kind="stable")[:5] if gaps[at]]
    causes = [f'"{encoder.numeric[at].name}" lacks a number in {gaps[at]:,}' for at in worst]
    why = ", ".join(causes) or "they are all zeros, which have no direction"
    if not usable:
        raise InputError(
            f"No row is usable: of {rows:,} rows, {why}. Correct the data, or leave the column out."
        )
    raise InputError(
        f"{rows - usable:,} of {rows:,} rows would be skipped, over "
        f"the limit of {most:.1%}: {why}. "
        "Leave such columns out",
        Advice(", pass ", Setting("missing", "impute")),
        Advice(", or raise ", Setting("max_skipped")),
        ".",
    )


class Learner:
    """Measures only what the settings need, since each measure is a pass over the rows."""

    def __init__(
        self, engine: Engine, encoder: Encoder, survey: Survey, scaling: str, weighted: bool
    ) -> None:
        self.engine, self.encoder, self.survey, self.weighted = engine, encoder, survey, weighted
        # The encoder's choice of rows, with their numbers as they are.
        self._plain = replace(encoder, unit_rows=False)
        self._plain_columns = [
            at.start
            for c, at in zip(encoder.numeric, spans(encoder.numeric).values(), strict=True)
            if c.length is None
        ]
        mixed = bool(encoder.numeric and encoder.categorical)
        sparse = any(column.sparse for column in encoder.numeric)
        if sparse and (scaling not in ("auto", "none") or encoder.missing == "impute"):
            raise InputError(
                "Sparse rows cannot be scaled or imputed. Use ",
                Setting("scale", "none"),
                ", and skip missing rows.",
            )
        if not encoder.numeric or (
            scaling == "auto"
            and not mixed
            and (sparse or encoder.unit_rows or len(self._plain_columns) < 2)
        ):
            scaling = "none"
        self._scaling = "standard" if scaling == "auto" and mixed else scaling
        self._measured = mixed or self._scaling != "none" or encoder.missing == "impute"

    def usable_rows(self, most_skipped: float) -> int:
        if self.survey.complete and not (self.weighted or self.encoder.unit_rows):
            return self.survey.rows
        census = self._census
        check_skipped(self.encoder, self.survey.rows, census.rows, census.gaps, most_skipped)
        if not census.weight:
            raise InputError("No row is usable: every weight is zero.")
        return census.rows

    def learn(self, kind: type[Objective]) -> Encoder:
        encoder, scaling = self.encoder, self._scaling
        if encoder.missing == "impute" and encoder.numeric:
            if scaling == "robust":
                fill = self._quantile(0.5)
            else:
                fill = kind.typical_values(lambda: self._means, self._quantile)
            encoder = replace(encoder, fill=fill)
        if scaling == "auto":
            spreads = self._deviations[self._plain_columns]
            spreads = spreads[spreads > 0]
            scaling = (
                "standard" if len(spreads) and spreads.max() > UNEVEN * spreads.min() else "none"
            )
        if scaling == "none":
            return encoder
        if scaling == "minmax":
            shift, scale = self._census.ends[0], -self._census.ends.sum(axis=0)
        elif scaling == "robust":
            shift, spread = self._quantile(0.5), self._quantile(0.75) - self._quantile(0.25)
            scale = np.where(
                spread > 0, spread, self._deviations
            )  # a column that is mostly one value
        else:
            shift, scale = self._means, self._deviations
        return replace(encoder, scaling=scaling, shift=shift, scale=np.where(scale > 0, scale, 1.0))

    def gamma(self, encoder: Encoder) -> float:
        """The scaled numbers' mean variance over the mean share of rows off their mode."""
        if not (encoder.numeric and encoder.categorical):
            return 1.0
        variance = np.mean((self._deviations / (encoder.scale if encoder.scaled else 1)) ** 2)
        modes = np.maximum.reduceat(self._census.counters, encoder.offsets[:-1])
        off_mode = np.mean(1 - modes / self._census.weight)
        return float(f"{variance / off_mode:.10g}") if variance and off_mode > 1e-12 else 1.0

    @cached_property
    def _census(self) -> Census:
        encoder = self._plain if self._measured else self.encoder
        task = partial(_census, encoder, self._measured, self._scaling == "minmax")
        return self.engine.run(task, "count the usable rows")

    @cached_property
    def _means(self) -> Array:
        assert self._census.moments is not None
        means = self._census.moments.means[0]
        for name in (
            name for name, at in spans(self.encoder.numeric).items() if np.isnan(means[at]).any()
        ):
            raise InputError(f'Column "{name}" has no number to impute from. Leave it out.')
        return means

    @cached_property
    def _deviations(self) -> Array:
        task = partial(_on_rows, self._plain, partial(_moments, self._means))
        deviations = np.sqrt(
            self.engine.run(task, "measure the spread of each column").variances[0]
        )
        return np.where(deviations > 2e-16 * np.abs(self._means), deviations, 0)

    def _quantile(self, share: float) -> Array:
        def rescan(function: Callable[[Block, Array], Any], nbytes: int) -> Any:
            return self.engine.run(
                partial(_on_rows, self._plain, function), "find quantiles", nbytes
            )

        windows = Windows.around(self._means[None], self._deviations, self.survey.rows)
        return quantiles(rescan(windows.sketch, windows.nbytes), rescan, share)[0]


def _on_rows(encoder: Encoder, function: Callable[[Block, Array], Any], shard: Shard) -> Any:
    block = replace(encoder, categorical=()).encode(shard.raw).block
    return function(block, np.zeros(len(block), np.int32))


def _moments(origin: Array, block: Block, labels: Array) -> Moments:
    return Moments.of(block.numbers, block.weights, origin, labels)


def _census(encoder: Encoder, with_moments: bool, with_ends: bool, shard: Shard) -> Census:
    block = encoder.training_block(shard.raw)
    weights, ends = block.row_weights(), np.empty((2, 0))
    counters = np.zeros(encoder.offsets[-1])
    for column in block.codes.T:
        counters += np.bincount(column, weights, len(counters))
    if with_ends:
        counted = np.isfinite(block.numbers) & (weights > 0)[:, None]
        ends = np.array(
            [(sign * block.numbers).min(axis=0, where=counted, initial=np.inf) for sign in (1, -1)],
            float,
        )
    moments = (
        Moments.of(block.numbers, block.weights, np.zeros(encoder.width)) if with_moments else None
    )
    return Census(
        len(block), float(weights.sum()), encoder.gaps(shard.raw), counters, moments, ends
    )
