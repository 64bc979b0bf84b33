"""Growing clusters by splitting, always the one whose split lowers the cost most."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, field

import numpy as np

from kmeans_spark.core.assignment import Problem
from kmeans_spark.core.block import Block, Centers
from kmeans_spark.core.init.breathing import SETTLED
from kmeans_spark.core.init.sampling import in_process
from kmeans_spark.core.init.seeding import plus_plus
from kmeans_spark.core.kernels.nearest import Screen
from kmeans_spark.core.lloyd import Limits, Run, iterate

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
    made = 0

    def offer(node: Node, rows: Block) -> None:
        nonlocal made
        made += 1
        halves = _best_split(whole, rows, rng) if node.weight >= smallest else None
        if halves:
            heapq.heappush(queue, (halves.cost - node.cost, made, node, rows, halves))

    [root] = _nodes(
        iterate(in_process(whole, block, 1), block.take(slice(1)).as_centers(), Limits(1))
    )
    offer(root, block)
    for split in range(1, k):
        if not queue:
            break
        _, _, node, rows, halves = heapq.heappop(queue)
        node.split, node.children = split, _nodes(halves)
        labels = Screen.of(whole.objective.metric, halves.centers).labels(rows)
        for side, child in enumerate(node.children if split < k - 1 else []):
            offer(child, rows.take(np.flatnonzero(labels == side)))
    return root


def _nodes(run: Run) -> list[Node]:
    _, weights, costs = run.totals.tolist()
    return [Node(center[None], weights[at], costs[at]) for at, center in enumerate(run.centers)]


def _best_split(whole: Problem, block: Block, rng: np.random.Generator) -> Run | None:
    problem, best = in_process(whole, block, 2), None
    for _ in range(min(whole.objective.patience + 1, MOST_TRIES)):
        start = plus_plus(block, whole.objective, 2, rng)
        if len(start) < 2:
            return None
        run = iterate(problem, start, SETTLED)
        best = run if best is None or run.beats(best) else best
    return best if best and len(best.centers) == 2 else None
