"""How well each cluster survives resampling: the clusterwise bootstrap (Hennig, 2007)."""

import numpy as np

from kmeans_spark.core.block import Array, Block, Centers
from kmeans_spark.core.init.breathing import SETTLED, Breathing
from kmeans_spark.core.init.sampling import Sample
from kmeans_spark.core.kernels.nearest import CenterIndex
from kmeans_spark.core.lloyd import lloyd
from kmeans_spark.core.problem import Problem
from kmeans_spark.core.stopping import Run, best_of

STABLE, FAIRLY_STABLE = 0.85, 0.6  # under 0.6, a cluster is not found again in its own right
ROUNDS = 8  # enough to tell the three words apart
QUICK_PATIENCE = 0.25  # one start and a few breaths
MOST_ROWS, FEWEST_ROWS, ROWS_PER_CLUSTER = 5000, 1000, 20
# In bytes of rows x centers. Wide rows are thinned towards the first. Past the second, or with more
# centers, resampling would take about as long as the fit, and nothing is measured.
USUAL_WORK, MOST_WORK, MOST_CLUSTERS = 1e8, 1e9, 100


def stability_word(figure: float) -> str:
    if figure >= STABLE:
        return "stable"
    return "fairly stable" if figure >= FAIRLY_STABLE else "unstable"


def cluster_stability(whole: Problem, sample: Sample, centers: Centers) -> tuple[float | None, ...]:
    """Each cluster's mean overlap with the most similar cluster of a refit, from 0 to 1.

    It is None for a cluster with no row in the sample. The result is empty if there is only one
    cluster, or too much work.
    """
    k, row_bytes = len(centers), sample.block.nbytes / len(sample.block)
    size = max(min(int(USUAL_WORK / (k * row_bytes)), MOST_ROWS), FEWEST_ROWS, ROWS_PER_CLUSTER * k)
    # An update of the centers, which are dense even for sparse rows, costs about 100 rows.
    work = k * (min(size, len(sample.block)) * row_bytes + 100 * centers[0].nbytes)
    if not 1 < k <= MOST_CLUSTERS or work > MOST_WORK:
        return ()
    if len(sample.block) > size:
        sample = sample.thinned(whole, size, 0)
    block, distance, rng = sample.block, whole.objective.distance, np.random.default_rng(0)
    # A center with no rows here would go and split another cluster, so it is left out.
    present, labels = np.unique(
        CenterIndex.of(distance, centers).labels(block), return_inverse=True
    )
    overlaps = []
    for _ in range(ROUNDS):
        # The Bayesian bootstrap: each copy of a row gets an exponentially distributed weight.
        drawn = block.weighted(block.weights * rng.gamma(sample.copies) / sample.copies)
        # Starting only from the fitted centers would make any cut of noise look stable.
        continued = lloyd(whole.on_driver(drawn, len(present)), centers[present], SETTLED)
        refit = best_of([continued, quick_search(whole, drawn, len(present), rng)])
        others = CenterIndex.of(distance, refit.centers).labels(block)
        overlaps.append(best_overlaps(labels, others, block.weights))
    figures = dict(zip(present.tolist(), np.mean(overlaps, axis=0).round(2).tolist(), strict=True))
    return tuple(map(figures.get, range(k)))


def quick_search(whole: Problem, block: Block, k: int, rng: np.random.Generator) -> Run:
    return Breathing(whole, block, k, rng).best(QUICK_PATIENCE / whole.objective.patience)


def best_overlaps(labels: Array, others: Array, weights: Array) -> Array:
    """For each cluster in `labels`, its highest weighted Jaccard index with one in `others`."""
    both = np.zeros((labels.max() + 1, others.max() + 1))
    np.add.at(both, (labels, others), weights)
    either = both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both
    return (both / either).max(axis=1)
