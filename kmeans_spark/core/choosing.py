"""Choosing k among fitted candidates, and telling whether the data has clear structure at all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kmeans_spark.core.block import Block, Centers
from kmeans_spark.core.objectives import Objective
from kmeans_spark.core.passes import Problem
from kmeans_spark.core.sampling import Sample
from kmeans_spark.core.scores import Silhouette
from kmeans_spark.core.search import Search

WEAK_SILHOUETTE = 0.25  # Kaufman and Rousseeuw's mark for "no substantial structure"
CLEAR_MARGIN = 0.05  # by how much a silhouette must beat that of structureless data
NOISE_COLUMNS = 16  # in more columns than this, noise scores under WEAK_SILHOUETTE anyway


@dataclass(frozen=True)
class Scores:
    k: int
    cost: float
    silhouette: float | None
    calinski_harabasz: float | None


def pick(objective: Objective, candidates: Sequence[Scores]) -> int:
    """The position of the best: by Calinski-Harabasz for k-means, otherwise by silhouette."""

    def merit(scores: Scores) -> float:
        if objective.variance_based and not scores.cost:
            return np.inf
        value = scores.calinski_harabasz if objective.variance_based else scores.silhouette
        return -np.inf if value is None else float(np.float32(value))  # rounding breaks no ties

    return int(np.argmax([merit(scores) for scores in candidates]))


def looks_like_noise(problem: Problem, sample: Sample, centers: Centers, silhouette: float) -> bool:
    """Whether evenly spread rows would score about as well.

    In few columns any cloud cuts into pieces with a fair silhouette, so the sample is compared with
    uniform noise that has the same variance along each principal axis.
    """
    block, objective = sample.block, problem.objective
    if block.sparse or block.codes.size or objective.unit_rows or centers.shape[1] > NOISE_COLUMNS:
        return False
    rng = np.random.default_rng(0)
    covariance = np.atleast_2d(np.cov(block.numbers.T, aweights=block.weights, bias=True))
    spreads = np.sqrt(np.maximum(np.linalg.eigvalsh(covariance), 0))
    ones = np.ones(1000)
    noise = Block.of(rng.random((len(ones), len(spreads))) * spreads, weights=ones)
    fitted = Search(problem, noise, len(centers), rng).best(effort=0)
    score = Silhouette(objective, Sample(noise, ones, True)).of(fitted.centers)
    return score is not None and silhouette < score + CLEAR_MARGIN
