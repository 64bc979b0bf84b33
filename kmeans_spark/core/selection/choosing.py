"""Choosing k among fitted candidates, and telling whether the data has clear structure at all."""

from collections.abc import Sequence

import numpy as np

from kmeans_spark.core.block import Array, Block
from kmeans_spark.core.init.breathing import SETTLED
from kmeans_spark.core.init.sampling import Sample
from kmeans_spark.core.init.seeding import plus_plus
from kmeans_spark.core.lloyd import lloyd
from kmeans_spark.core.problem import Problem
from kmeans_spark.core.selection.quality import Scores, Silhouette

FAIR_SILHOUETTE = 0.25  # Kaufman and Rousseeuw's mark; a single fit above it is not questioned
CLEAR_MARGIN = 0.05  # by how much a silhouette must beat that of noise
SURE_MARGIN = 0.15  # and by how much for Calinski-Harabasz to be trusted over it
SPARSE_NOISE = 0.005  # unrelated sparse rows are all about equally far apart, and score 0
NOISE_ROWS, NOISE_CLUSTERS = 1000, 20  # more of either hardly changes the score of noise
FEWEST_PER_CLUSTER = 10  # in a thinner sample, a low silhouette says nothing of the data
BOX_COLUMNS = 64  # beyond this, finding the principal axes takes too long


def choose_k(problem: Problem, sample: Sample, candidates: Sequence[Scores]) -> tuple[int, str]:
    """The position of the best candidate, and the score that chose it.

    For k-means that is Calinski-Harabasz. But it keeps rising with k on one column or few rows, so
    where its favorite is not well clear of noise, the silhouette decides, as for other algorithms.
    """
    if problem.objective.minimizes_variance:
        at = _highest([s.calinski_harabasz if s.cost else np.inf for s in candidates])
        k, silhouette = candidates[at].k, candidates[at].silhouette
        if silhouette is None or silhouette >= noise_silhouette(problem, sample, k) + SURE_MARGIN:
            return at, "calinski_harabasz"
    return _highest([scores.silhouette for scores in candidates]), "silhouette"


def _highest(values: Sequence[float | None]) -> int:
    """The first of the highest, in float32 so that rounding breaks no ties."""
    return int(np.argmax(np.array([-np.inf if v is None else v for v in values], np.float32)))


def looks_like_noise(problem: Problem, sample: Sample, k: int, silhouette: float) -> bool:
    if not sample.complete and len(sample.block) < FEWEST_PER_CLUSTER * k:
        return False
    if sample.block.sparse:
        return silhouette < SPARSE_NOISE
    return silhouette < noise_silhouette(problem, sample, k) + CLEAR_MARGIN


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
    if unit_rows:
        numbers /= np.maximum(np.linalg.norm(numbers, axis=1, keepdims=True), 1e-300)
    return Block.of(numbers, shuffled(block.codes), np.ones(count))
