"""Growing clusters by splitting, always the one whose split lowers the cost most."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, field
from itertools import count, takewhile

import numpy as np

from kmeans_spark.core.block import Block, Centers
from kmeans_spark.core.init.breathing import SETTLED
from kmeans_spark.core.init.seeding import plus_plus
from kmeans_spark.core.kernels.nearest import CenterIndex
from kmeans_spark.core.lloyd import lloyd
from kmeans_spark.core.problem import Problem
from kmeans_spark.core.stopping import Limits, Run, best_of

MOST_TRIES = 6  # starts per split; two clusters have few local optima


@dataclass
class Node:
    """A cluster as it was when it was made, measured on the sample."""

    center: Centers  # (1, width)
    weight: float
    cost: float
    children: list[Node] = field(default_factory=list)
    split: int = 0  # 1 for the first node that was split, 2 for the second, and so on

    def leaves(self) -> list[Node]:
        found, pending = [], [self]
        while pending:
            node = pending.pop()
            pending.extend(reversed(node.children))
            if not node.children:
                found.append(node)
        return found


def bisect(
    whole: Problem, block: Block, k: int, rng: np.random.Generator, smallest: float = 0
) -> Node:
    """Split until there are k leaves, or none of weight `smallest` or more can be split."""
    queue: list[tuple[float, int, Node, Block, Run]] = []
    serial = count()  # breaks ties in the queue

    def offer(node: Node, rows: Block) -> None:
        halves = _best_split(whole, rows, rng) if node.weight >= smallest else None
        if halves:
            heapq.heappush(queue, (halves.cost - node.cost, next(serial), node, rows, halves))

    any_row = block.take(slice(1)).as_centers()
    [root] = _nodes(lloyd(whole.on_driver(block, 1), any_row, Limits(max_iter=1)))
    offer(root, block)
    for split in range(1, k):
        if not queue:
            break
        _, _, node, rows, halves = heapq.heappop(queue)
        node.split, node.children = split, _nodes(halves)
        labels = CenterIndex.of(whole.objective.distance, halves.centers).labels(rows)
        for side, child in enumerate(node.children if split < k - 1 else []):
            offer(child, rows.take(np.flatnonzero(labels == side)))
    return root


def _nodes(run: Run) -> list[Node]:
    weights, costs = run.totals.weights.tolist(), run.totals.costs.tolist()
    return [Node(center[None], weights[at], costs[at]) for at, center in enumerate(run.centers)]


def _best_split(whole: Problem, block: Block, rng: np.random.Generator) -> Run | None:
    problem, tries = whole.on_driver(block, 2), min(whole.objective.patience + 1, MOST_TRIES)
    seeded = (plus_plus(block, whole.objective, 2, rng) for _ in range(tries))
    starts = list(takewhile(lambda centers: len(centers) == 2, seeded))
    if len(starts) < tries:  # the rows are all alike
        return None
    best = best_of(lloyd(problem, start, SETTLED) for start in starts)
    return best if len(best.centers) == 2 else None
