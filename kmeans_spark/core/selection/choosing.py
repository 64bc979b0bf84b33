"""Choosing k among fitted candidates: by a score, or by a clear peak and failing that the elbow."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from kmeans_spark.core.init.sampling import Sample
from kmeans_spark.core.problem import Problem
from kmeans_spark.core.selection.quality import Scores
from kmeans_spark.core.selection.structure import SLIGHT_MARGIN, SURE_MARGIN, noise_silhouette

RUNNERS_UP = 2
LOOK_AHEAD = 3  # a peak is judged against at least this many larger k
SHARP = 1.5  # a peak this clear needs no other evidence; a poor fit can fake a lesser one
# On ratings, counts and categories the scores keep rising until each value is a cluster. There, the
# scores alone make a peak of no more clusters than this.
FEW_CLUSTERS = 8
COARSE_COPIES = 10  # rows per distinct value, in a column that counts as such
ELBOW_TOP = 12  # the elbow moves with the end of the curve, so the end is fixed
PRICE = 1.2  # at the elbow, one more cluster saves less than this many times the mean saving

Curve = dict[int, float]  # the cost by rising k, from 1


@dataclass(frozen=True)
class Choice:
    method: Literal["peak", "elbow", "score"]
    score: str = ""  # the field of `Scores` that decided, if one did
    ranking: tuple[int, ...] = ()  # otherwise, the values of k from the best down
    cost_of_one: float = 0.0  # and the cost of a single cluster

    def runners_up(self, sweep: Sequence[Scores], k: int) -> list[int]:
        ranking = self.ranking or [sweep[at].k for at in ranked(sweep, self.score)]
        return [other for other in dict.fromkeys(ranking) if other != k][:RUNNERS_UP]


def ranked(candidates: Sequence[Scores], score: str) -> list[int]:
    """Their positions from the highest score down, in float32 so that rounding breaks no ties."""

    def value(scores: Scores) -> float:
        if score == "calinski_harabasz" and not scores.cost:
            return np.inf
        return -np.inf if (found := getattr(scores, score)) is None else found

    return np.argsort(-np.array([*map(value, candidates)], np.float32), kind="stable").tolist()


def by_score(problem: Problem, sample: Sample, candidates: Sequence[Scores]) -> tuple[int, Choice]:
    """The position of the candidate with the best score.

    For k-means that is Calinski-Harabasz. But it keeps rising with k on one column or few rows, so
    where its favorite is not well clear of noise, the silhouette decides, as for other algorithms.
    """
    if problem.objective.minimizes_variance:
        at = ranked(candidates, "calinski_harabasz")[0]
        if _margin(problem, sample, candidates[at]) >= SURE_MARGIN:
            return at, Choice("score", "calinski_harabasz")
    return ranked(candidates, "silhouette")[0], Choice("score", "silhouette")


def by_peak_or_elbow(
    problem: Problem, sample: Sample, candidates: Sequence[Scores], cost_of_one: float
) -> tuple[int, Choice]:
    """The position of a candidate that stands out, or else of the one at the elbow.

    Where groups overlap, the scores favor 2, or any k by chance. So their favorite counts as a peak
    only if the cost curve, or a wide margin over noise, bears it out.
    """
    at = by_score(problem, sample, candidates)[0]
    favorite, curve = candidates[at], cost_curve(candidates, cost_of_one)
    if len(curve) == 1:  # the rows could not be split
        return at, Choice("elbow", ranking=(1,), cost_of_one=cost_of_one)
    clear, margin = clearness(curve, problem.rows), _margin(problem, sample, favorite)
    peaks = sorted((k for k in clear if clear[k] >= SHARP), key=lambda k: -np.float32(clear[k]))
    scored_apart = not favorite.cost or (
        margin >= SURE_MARGIN and (peaks or favorite.k not in clear)
    )
    if (
        favorite.k in peaks
        or (margin >= SLIGHT_MARGIN and clear.get(favorite.k, 0) >= 1)
        or (scored_apart and (favorite.k <= FEW_CLUSTERS or not _is_coarse(sample)))
    ):
        peaks.insert(0, favorite.k)
    bends = elbows(curve)
    ranking = (*peaks, *bends[:2], favorite.k, *bends[2:])
    choice = Choice("peak" if peaks else "elbow", ranking=ranking, cost_of_one=cost_of_one)
    return [scores.k for scores in candidates].index(ranking[0]), choice


def cost_curve(candidates: Sequence[Scores], cost_of_one: float) -> Curve:
    """Candidates share a k where bisecting stopped early; the first of them counts."""
    curve = {1: cost_of_one} | {scores.k: scores.cost for scores in reversed(candidates)}
    return dict(sorted(curve.items()))


def clearness(curve: Curve, rows: int) -> dict[int, float]:
    """By k; 1 or more where the cost falls into k far more steeply than it ever does after."""
    ks, logs = list(curve)[1:], np.log(np.maximum(list(curve.values()), 1e-300))
    falls = [before - after for before, after in pairwise(logs.tolist())]
    # Even on one cloud of rows the falls shrink, most at a small k, and vary if rows are few.
    return {
        k: falls[at] / max(*falls[at + 1 :], 1e-9) / (1.2 + 4.5 / k + 10 * k / rows)
        for at, k in enumerate(ks[:-LOOK_AHEAD])
    }


def elbows(curve: Curve) -> list[int]:
    """The values of k from the best down, when each cluster has a price."""
    ks = [k for k in curve if 1 < k <= ELBOW_TOP]
    price = PRICE * (curve[1] - curve[ks[-1]]) / (ks[-1] - 1)
    return sorted(ks, key=lambda k: np.float32((curve[k] + price * k) / (curve[1] or 1)))


def _margin(problem: Problem, sample: Sample, scores: Scores) -> float:
    """By how much the silhouette beats that of noise. Without one, nothing speaks against it."""
    if scores.silhouette is None:
        return np.inf
    return scores.silhouette - noise_silhouette(problem, sample, scores.k)


def _is_coarse(sample: Sample) -> bool:
    """Whether the rows have a category, or a number whose values mostly repeat."""
    if sample.block.sparse:
        return False
    rows = sample.copies.sum() if sample.complete else len(sample.block)
    distinct = 1 + np.count_nonzero(np.diff(np.sort(sample.block.numbers, axis=0), axis=0), axis=0)
    return bool(sample.block.codes.size or (distinct < rows / COARSE_COPIES).any())
