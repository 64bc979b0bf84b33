"""Whether the clusters reflect structure in the data, judged against rows that have none."""

from enum import StrEnum

import numpy as np

from kmeans_spark.core.block import Array, Block
from kmeans_spark.core.init.breathing import SETTLED
from kmeans_spark.core.init.sampling import Sample
from kmeans_spark.core.init.seeding import plus_plus
from kmeans_spark.core.lloyd import lloyd
from kmeans_spark.core.problem import Problem
from kmeans_spark.core.selection.quality import Scores, Silhouette
from kmeans_spark.core.selection.stability import quick_search

STRONG_SILHOUETTE = 0.7  # Kaufman and Rousseeuw's mark
SLIGHT_MARGIN = 0.05  # a silhouette no further than this above that of noise may be chance
SURE_MARGIN = 0.15  # this far above it, there are gaps between the clusters
SPARSE_NOISE = 0.005  # unrelated sparse rows are all about equally far apart, and score 0
CHANCE_GAIN = 1.5  # over the root of the number of rows: what unrelated columns gain by luck
SHUFFLES = 3  # their mean cost varies less than the cost that it is compared with
NOISE_ROWS, NOISE_CLUSTERS = 1000, 20  # more of either hardly changes the score of noise
FEWEST_PER_CLUSTER = 10  # in a thinner sample, a low silhouette says nothing of the data
BOX_COLUMNS = 64  # beyond this, finding the principal axes takes too long
# A tiny cluster holds less than both this share of the weight, and this share of an even split.
TINY_SHARE, TINY_OF_EVEN = 0.03, 0.1


class Structure(StrEnum):
    NONE = "no clear structure"
    UNEVEN = "uneven"  # a few rows against the rest, which flatters every score
    OVERLAPPING = "overlapping"  # real patterns, with no gaps between them
    CLEAR = "clear"
    VERY_CLEAR = "very clear"


def tiny_clusters(weights: Array) -> Array:
    limit = min(TINY_SHARE, TINY_OF_EVEN / len(weights))
    return np.flatnonzero((weights / weights.sum()).astype(np.float32) < np.float32(limit))


def verdict(problem: Problem, sample: Sample, scores: Scores, weights: Array) -> Structure | None:
    """None where the sample cannot tell. `weights` are those of the clusters."""
    k, silhouette, uneven = scores.k, scores.silhouette, tiny_clusters(weights).size
    thin = not sample.complete and len(sample.block) < FEWEST_PER_CLUSTER * k
    if silhouette is None or thin:
        return Structure.UNEVEN if uneven else None
    # Clusters that cost nothing are exact, whatever noise would score.
    margin = silhouette - noise_silhouette(problem, sample, k) if scores.cost else np.inf
    if sample.block.sparse:
        noise = margin < SPARSE_NOISE
    else:
        noise = margin < SLIGHT_MARGIN and not _columns_go_together(problem, sample, k)
    if noise:
        return Structure.NONE
    if uneven:
        return Structure.UNEVEN
    if margin < SURE_MARGIN:
        return Structure.OVERLAPPING
    return Structure.CLEAR if silhouette < STRONG_SILHOUETTE else Structure.VERY_CLEAR


def _columns_go_together(problem: Problem, sample: Sample, k: int) -> bool:
    """Whether the rows cluster at a lower cost than they do with each column shuffled."""
    rng, count = np.random.default_rng(0), int(min(sample.copies.sum(), NOISE_ROWS))
    ends = np.cumsum(sample.block.weights)
    rows = sample.block.take(np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1]))

    def cost(numbers: Array, codes: Array) -> float:
        block = _as_block(numbers, codes, problem.objective.unit_rows)
        return quick_search(problem, block, min(k, NOISE_CLUSTERS), rng).cost

    real = cost(rows.numbers, rows.codes)
    shuffled = [
        cost(rng.permuted(rows.numbers, axis=0), rng.permuted(rows.codes, axis=0))
        for _ in range(SHUFFLES)
    ]
    return bool(real < np.mean(shuffled) * (1 - CHANCE_GAIN / np.sqrt(count)))


def noise_silhouette(problem: Problem, sample: Sample, k: int) -> float:
    """What rows with no structure would score.

    A fixed mark will not do: in two columns any cloud cuts into pieces that score 0.35, and in a
    hundred, distinct clusters may score 0.1.
    """
    if sample.block.sparse:
        return 0.0
    rng = np.random.default_rng(0)
    count = int(min(sample.copies.sum(), NOISE_ROWS))
    noise = _noise_like(sample.block, count, problem.objective.unit_rows, rng)
    start = plus_plus(noise, problem.objective, min(k, NOISE_CLUSTERS), rng, batched=True)
    fitted = lloyd(problem.on_driver(noise, len(start)), start, SETTLED)
    silhouette = Silhouette(problem.objective, Sample(noise, noise.weights, complete=True))
    return silhouette.of(fitted.centers) or 0.0


def _noise_like(block: Block, count: int, unit_rows: bool, rng: np.random.Generator) -> Block:
    """Rows with no clusters: shuffled columns, or if few, a uniform box of equal covariance."""
    fractions = block.weights / block.weights.sum()

    def shuffled(values: Array) -> Array:
        rows = rng.choice(len(block), count, p=fractions)
        return rng.permuted(values[rows], axis=0)

    numbers = shuffled(block.numbers).astype(np.float64)
    if 0 < numbers.shape[1] <= BOX_COLUMNS:
        mean = fractions @ block.numbers
        gaps = block.numbers - mean
        variances, axes = np.linalg.eigh((gaps.T * fractions) @ gaps)
        box = rng.uniform(-1, 1, numbers.shape) * np.sqrt(3 * np.maximum(variances, 0))
        numbers = mean + box @ axes.T
    return _as_block(numbers, shuffled(block.codes), unit_rows)


def _as_block(numbers: Array, codes: Array, unit_rows: bool) -> Block:
    if unit_rows:
        lengths = np.linalg.norm(numbers, axis=1, keepdims=True)
        numbers = numbers / np.where(lengths > 0, lengths, 1)
    return Block.of(numbers, codes, np.ones(len(codes)))
