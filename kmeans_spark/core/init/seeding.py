"""Choosing starting centers among rows that the driver holds."""

import numpy as np

from kmeans_spark.core.block import Array, Block, Centers
from kmeans_spark.core.kernels.nearest import CenterIndex
from kmeans_spark.core.objectives import Objective

GROWTH = 8  # a batch adds one center for every this many so far; larger batches overlap


def by_weight(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Up to `count` different positions, drawn in turn in proportion to their weights."""
    positive = np.flatnonzero(weights > 0)
    # Exponential clocks: the order in which they ring is that of drawing without replacement.
    clocks = rng.standard_exponential(len(positive)) / weights[positive]
    if count < len(positive):
        first = np.argpartition(clocks, count)[:count]
        positive, clocks = positive[first], clocks[first]
    return positive[np.argsort(clocks)]


def random_rows(block: Block, objective: Objective, k: int, rng: np.random.Generator) -> Centers:
    return block.take(by_weight(block.weights, k, rng)).as_centers()


def plus_plus(
    block: Block, objective: Objective, k: int, rng: np.random.Generator, batched: bool = False
) -> Centers:
    """k-means++: each next center is a row drawn by weight x cost at the centers so far.

    If `batched`, several are drawn at a time, as in k-means||. Fewer than k centers come back when
    there are fewer distinct rows.
    """
    distance, chosen = objective.distance, list[int]()
    costs, chances = np.full(len(block), np.inf), block.weights
    while len(chosen) < k:
        batch = min(max(len(chosen) // GROWTH, 1), k - len(chosen)) if batched else 1
        rows = by_weight(chances, batch, rng)
        if not len(rows):
            break
        chosen.extend(rows)
        new, labels = block.take(rows).as_centers(), np.zeros(len(block), np.int32)
        if batch > 1:
            labels = CenterIndex.of(distance, new).labels(block)
        np.minimum(costs, distance.costs(block, new, labels), out=costs)
        chances = np.where(costs > objective.negligible, costs * block.weights, 0)
    return block.take(np.array(chosen)).as_centers()
