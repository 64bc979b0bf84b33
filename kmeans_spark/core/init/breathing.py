"""Local search for a better optimum, on rows that the driver holds, for any objective.

It follows breathing k-means (Fritzke, 2020): add centers where the cost is highest, settle, remove
as many of those that would be missed least, and settle again. The breaths get shallower as they
stop paying.
"""

from __future__ import annotations

import numpy as np

from kmeans_spark.core.assignment import Problem
from kmeans_spark.core.block import Array, Block, Centers
from kmeans_spark.core.init.sampling import in_process
from kmeans_spark.core.init.seeding import by_weight, spread_out
from kmeans_spark.core.kernels.nearest import Screen
from kmeans_spark.core.lloyd import Limits, Run, iterate

# Enough to see which centers are needed: iterations, and the least gain as a share of the whole
# cost and of one cluster's.
ROUGH_ITERATIONS, ROUGH_GAIN, ROUGH_CLUSTER_GAIN = 15, 1e-3, 0.05
SETTLED = Limits(max_iter=40, min_gain=1e-4)  # enough to compare two results
FINAL = Limits(max_iter=100)
WORTHWHILE = 1e-4  # a smaller gain is kept, but counts as a miss
STEP = 0.01  # of the way from a center to the drawn row
OUTLYING = 10  # a row of this many times its cluster's mean cost gets the center itself
BLUR = 0.35  # of a cluster's cost or usefulness, when ranking
FEW_ROWS = 200  # per cluster; with more, no single row is worth moving
SINGLE_ROW_EFFORT = 1e8  # the most to spend on trying
# Bounds one search, in row x center x column steps summed over its breaths: a second or two.
EFFORT = 8e9
USUAL_BREATHS, GREATEST_EFFORT = 8, 2e11  # many centers need this many, and get more time
FEWEST_BREATHS, MOST_BREATHS = 3, 60  # the most is per unit of the objective's patience
RESTART_EFFORT = 4e6  # a breath this cheap leaves time to start again, once per extra patience


class Search:
    def __init__(self, whole: Problem, block: Block, k: int, rng: np.random.Generator) -> None:
        self.block, self.k, self.rng = block, k, rng
        self.problem, self.objective = in_process(whole, block, k), whole.objective
        # The cost of one breath. The constants stand for per-row and per-center overheads.
        stored = block.nbytes / len(block) / 8 if block.sparse else 0
        width = block.numbers.shape[1] + block.codes.shape[1]
        sums = 100 * width + 20 * len(self.objective.metric.scores)
        self.work = (k + 16) * (len(block) * ((4 * stored or width) + 8) + sums) + 2e5

    def best(self, effort: float = 1.0) -> Run:
        """Seed and improve. A patient objective starts several times, where that is cheap."""
        patience = self.objective.patience
        starts = 1 + int((patience - 2) * min(RESTART_EFFORT / self.work, 1) * effort)
        best: Run | None = None
        for _ in range(starts):
            run = self.improve(spread_out(self.block, self.objective, self.k, self.rng)[0], effort)
            best = run if best is None or run.beats(best) else best
        assert best is not None
        return best

    def improve(self, centers: Centers, effort: float = 1.0) -> Run:
        best = iterate(self.problem, centers, SETTLED)
        k, patience = len(best.centers), self.objective.patience
        depth = min(max(k // 8, 6), k // 2 + 1, len(self.block) - k) if k > 1 else 0
        affordable = max(EFFORT / self.work, min(USUAL_BREATHS, GREATEST_EFFORT / self.work))
        useful = min(
            MOST_BREATHS * patience, (k * patience) ** 2 // 12
        )  # few centers have few optima
        breaths = int(max(min(effort * affordable, useful), FEWEST_BREATHS))
        current, misses = best, 0
        rough = Limits(ROUGH_ITERATIONS, min_gain=max(ROUGH_GAIN, ROUGH_CLUSTER_GAIN / k))
        for _ in range(breaths):
            if not depth or not best.cost:
                break
            grown = iterate(self.problem, self.breathe_in(current, depth), rough)
            current = iterate(self.problem, self.breathe_out(grown.centers, k), SETTLED)
            # Coming back to the very same optimum is stronger evidence than finding a worse one.
            misses += (not current.beats(best, WORTHWHILE)) + (
                not best.beats(current) and not current.beats(best)
            )
            best = current if current.beats(best) else best
            if misses >= patience * effort:
                depth, misses = depth * 3 // 4, 0
        if best.ending != "no label changed":
            best = iterate(self.problem, best.centers, FINAL)
        small = len(self.block) <= FEW_ROWS * k and k * self.work <= SINGLE_ROW_EFFORT
        return self._move_single_rows(best) if small and self.objective.variance_based else best

    def breathe_in(self, run: Run, count: int) -> Centers:
        """Add a center to each of the costliest clusters, at or towards a row drawn by its cost."""
        labels = Screen.of(self.objective.metric, run.centers).labels(self.block)
        costs = self.objective.metric.costs(self.block, run.centers, labels) * self.block.weights
        ranking = np.argsort(-run.totals[2] * self._noise(len(run.centers)))
        rows: list[int] = []
        for cluster in ranking[:count]:
            members = np.flatnonzero(labels == cluster)
            rows.extend(members[by_weight(costs[members], 1, self.rng)])
        chosen = np.array(rows, np.intp)
        added, own = self.block.take(chosen).as_centers(), labels[chosen]
        if not self.objective.metric.categorical:
            # In many columns a row draws only itself, while a step towards it halves the cluster.
            far = (
                costs[chosen] * run.totals[1, own]
                > OUTLYING * run.totals[2, own] * self.block.weights[chosen]
            )
            added[~far] = (run.centers[own] + STEP * (added - run.centers[own]))[~far]
        return np.concatenate([run.centers, added])

    def breathe_out(self, centers: Centers, k: int) -> Centers:
        """Keep k centers. A removed center's nearest neighbor stays, as it takes over its rows."""
        metric = self.objective.metric
        kept, needed = np.ones(len(centers), bool), np.zeros(len(centers), bool)
        order = np.argsort(self._usefulness(centers) * self._noise(len(centers)), kind="stable")
        excess = len(centers) - k
        for center in order:
            if excess <= 0:
                break
            if not needed[center]:
                kept[center], excess = False, excess - 1
                gaps = metric.table(metric.as_block(centers[center : center + 1]), centers)[0]
                needed[np.argmin(np.where(kept, gaps, np.inf))] = True
        return centers[kept]

    def _noise(self, count: int) -> Array:
        """Factors that blur a ranking, so that a failed breath is not simply repeated."""
        return self.rng.uniform(1 - BLUR, 1 + BLUR, count)

    def _move_single_rows(self, run: Run) -> Run:
        """Hartigan's step. In a small cluster of means, a row draws its own center towards itself,
        so moving it can lower the cost although that center is its nearest."""
        weights, rows = self.block.weights[:, None], np.arange(len(self.block))
        for _ in range(len(run.centers)):
            costs, totals = self.objective.metric.table(self.block, run.centers), run.totals[1]
            own = costs.argmin(axis=1)
            rest = totals[own] - weights[:, 0]
            saved = (
                costs[rows, own] * totals[own] / np.where(rest > 1e-9 * totals[own], rest, np.inf)
            )
            gains = weights * (saved[:, None] - costs * totals / (totals + weights))
            gains[rows, own] = 0
            row, to = divmod(int(gains.argmax()), len(totals))
            if gains[row, to] <= WORTHWHILE * run.cost:
                break
            centers, moved = (
                run.centers.copy(),
                self.block.take(slice(row, row + 1)).as_centers()[0],
            )
            for cluster, change in ((own[row], -weights[row]), (to, weights[row])):
                centers[cluster] += change * (moved - centers[cluster]) / (totals[cluster] + change)
            run = iterate(self.problem, centers, FINAL)
        return run

    def _usefulness(self, centers: Centers) -> Array:
        """How much the cost would rise without each center."""
        metric = self.objective.metric
        labels, second = Screen.of(metric, centers).nearest(self.block)
        rise = (second**2 if metric.squared else second) - metric.costs(self.block, centers, labels)
        return np.bincount(labels, rise * self.block.weights, len(centers))
