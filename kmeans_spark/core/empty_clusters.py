"""A center that draws no row moves to the furthest row of a cluster that has others."""

from functools import partial

import numpy as np

from kmeans_spark.core.assignment import Assigner
from kmeans_spark.core.block import Array, Block, Centers
from kmeans_spark.core.objectives import Objective
from kmeans_spark.core.top_rows import TopRows, contenders


def refill_empty_clusters(assigner: Assigner) -> None:
    """Move centers and assign the rows again, until every cluster has a row of positive weight."""
    while np.count_nonzero(counts := assigner.statistic.sums.counts) < len(counts):
        centers, empty = assigner.centers.copy(), np.flatnonzero(counts == 0)
        find = partial(_furthest, assigner.problem.objective, centers, counts > 1, len(empty))
        spare = assigner.rescan(find).rows.as_centers()
        if len(spare):
            centers[empty[: len(spare)]] = spare
        else:  # there are fewer distinct rows than centers, so k shrinks
            centers = centers[counts > 0]
            assigner.restart(centers)
        assigner.assign(centers, assigner.final)


def _furthest(
    objective: Objective, centers: Centers, can_give: Array, count: int, block: Block, labels: Array
) -> TopRows[Block]:
    costs = objective.distance.costs(block, centers, labels)
    costs[~can_give[labels] | (block.row_weights() == 0) | (costs <= objective.negligible)] = 0
    at = contenders(costs, count)
    rows = block.take(at)
    return TopRows.among(rows, rows.hashes(), costs[at], np.array([count]))
