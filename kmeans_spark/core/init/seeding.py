"""Choosing starting centers among rows that the driver holds."""

import numpy as np

from kmeans_spark.core.block import Array, Block, Centers
from kmeans_spark.core.kernels.nearest import Screen
from kmeans_spark.core.objectives.objective import Objective

GROWTH = 8  # quick seeding adds one center per round for every this many it has


def by_weight(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Up to `count` different positions, drawn in turn in proportion to their weights."""
    positive = np.flatnonzero(weights > 0)
    clocks = rng.standard_exponential(len(positive)) / weights[positive]
    if count < len(positive):
        first = np.argpartition(clocks, count)[:count]
        positive, clocks = positive[first], clocks[first]
    return positive[np.argsort(clocks)]


def random_rows(block: Block, objective: Objective, k: int, rng: np.random.Generator) -> Centers:
    return block.take(by_weight(block.weights, k, rng)).as_centers()


def plus_plus(block: Block, objective: Objective, k: int, rng: np.random.Generator) -> Centers:
    """k-means++: each next center is a row drawn by weight x cost at the centers so far."""
    return spread_out(block, objective, k, rng, quick=False)[0]


def spread_out(
    block: Block, objective: Objective, k: int, rng: np.random.Generator, quick: bool = True
) -> tuple[Centers, Array]:
    """k-means++, or if `quick` in growing batches like k-means||. Also returns the rows' costs.

    Fewer than k centers come back when there are fewer distinct rows.
    """
    metric, chosen = objective.metric, list[int]()
    costs, chances = np.full(len(block), np.inf), block.weights
    while len(chosen) < k:
        batch = min(max(len(chosen) // GROWTH, 1), k - len(chosen)) if quick else 1
        rows = by_weight(chances, batch, rng)
        if not len(rows):
            break
        chosen.extend(rows)
        new = block.take(rows).as_centers()
        labels = (
            Screen.of(metric, new).labels(block) if batch > 1 else np.zeros(len(block), np.int32)
        )
        np.minimum(costs, metric.costs(block, new, labels), out=costs)
        chances = np.where(costs > objective.negligible, costs * block.weights, 0)
    return block.take(np.array(chosen)).as_centers(), costs
