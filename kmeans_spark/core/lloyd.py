"""The fit loop: assign each row to its nearest center, move the centers, and repeat."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from kmeans_spark.core.assignment import Passes, Problem
from kmeans_spark.core.block import Array, Centers, hash_of

Ending = Literal["no label changed", "tol", "cycle", "max_iter"]


@dataclass(frozen=True)
class Limits:
    max_iter: int = 300
    tol: float = 0.0  # stop once no center moves further than this
    min_gain: float = 0.0  # stop once an iteration lowers the cost by less than this share


class Step(NamedTuple):
    """One iteration's assignment."""

    cost: float
    changed: int
    seconds: float
    labels_checksum: int  # a field of saved checkpoints, which nothing reads
    centers_checksum: int


@dataclass(frozen=True)
class Run:
    centers: Centers
    totals: Array  # (3, k): rows, weight and cost of each cluster at these centers
    history: tuple[Step, ...]
    ending: Ending
    tied: int = 0  # rows equally near two centers

    @cached_property
    def cost(self) -> float:
        return float(self.totals[2].sum())

    @property
    def converged(self) -> bool:
        return self.ending in ("no label changed", "tol")

    def beats(self, other: Run, margin: float = 1e-12) -> bool:
        """The default margin keeps rounding from choosing between equal results."""
        return self.cost < other.cost * (1 - margin)


# Hears of each iteration: the history so far, and the centers of its last step.
Watcher = Callable[[Sequence[Step], Centers], None]


def iterate(
    problem: Problem,
    centers: Centers,
    limits: Limits,
    watch: Watcher | None = None,
    earlier: Sequence[Step] = (),
    changed: int = 0,
) -> Run:
    """Run from `centers` to a fixed point or a limit.

    To resume, give the `earlier` steps, and the labels `changed` by the one to come.
    """
    passes, history = Passes(problem, centers), list(earlier)
    ending: Ending | None = None
    began = time.perf_counter()
    while True:
        spent = ending is not None or len(history) >= limits.max_iter
        centers = passes.assign(centers, measure=spent)
        now = time.perf_counter()
        step = Step(passes.cost, passes.statistic.changed, now - began, 0, hash_of(centers))
        began = now
        if earlier and len(history) == len(earlier):
            step = step._replace(changed=changed)
            settled = not (changed or spent) and np.array_equal(passes.update(), centers)
        else:
            settled = passes.labels_repeat()
        if settled:
            step, ending = step._replace(changed=0), "no label changed"
        elif _cycles(passes, centers, step, history):
            ending = "cycle"
        elif limits.min_gain and history and step.cost > history[-1].cost * (1 - limits.min_gain):
            ending = "tol"
        if not spent:  # otherwise this pass only describes the final centers
            history.append(step)
            if watch:
                watch(history, centers)
        if spent or ending:
            return Run(
                centers,
                passes.totals(),
                tuple(history),
                ending or "max_iter",
                passes.statistic.tied,
            )
        before, centers = centers, passes.update()
        if limits.tol and _furthest_move(problem, before, centers) <= limits.tol:
            ending = "tol"


def _cycles(passes: Passes, centers: Centers, step: Step, history: Sequence[Step]) -> bool:
    """A hash that was seen before suggests a cycle. Going round it once more proves it."""
    hashes = [before.centers_checksum for before in reversed(history)]
    if step.centers_checksum not in hashes:
        return False
    passes.assign(centers)
    for _ in range(hashes.index(step.centers_checksum) + 1):
        reached = passes.assign(passes.update())
    passes.assign(centers)
    return np.array_equal(reached, centers)


def _furthest_move(problem: Problem, before: Centers, after: Centers) -> float:
    objective = problem.objective
    return float(objective.distances(objective.metric.moves(before, after)).max())
