"""Trying several values of k: a quick fit of each on the sample, and a full fit of the best."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kmeans_spark.core.assignment import measure
from kmeans_spark.core.block import Centers
from kmeans_spark.core.init.bisecting import Node
from kmeans_spark.core.init.breathing import Breathing
from kmeans_spark.core.init.sampling import Sample
from kmeans_spark.core.lloyd import lloyd
from kmeans_spark.core.problem import Problem
from kmeans_spark.core.selection.choosing import Choice, by_peak_or_elbow, by_score
from kmeans_spark.core.selection.quality import Scores, Silhouette, scores_of
from kmeans_spark.core.stopping import Limits, Run, best_of

# The patience of breathing for each k of a sweep, by whether the sample is all the rows.
SWEEP_PATIENCE = {True: 2.0, False: 0.5}

Start = tuple[Centers, Node | None]  # centers, and the tree that they are the leaves of


class Candidate(NamedTuple):
    run: Run
    tree: Node | None = None


def best_candidate(starts: Iterable[Start], run: Callable[[Centers], Run]) -> Candidate:
    return best_of((Candidate(run(centers), tree) for centers, tree in starts), lambda c: c.run)


@dataclass(frozen=True)
class Sweep:
    problem: Problem
    sample: Sample
    silhouette: Silhouette
    starts: Callable[[int, float], Iterable[Start]]  # for a k, with this effort
    run: Callable[[Centers], Run]  # Lloyd's loop on all the rows
    seed: int

    def over(
        self, ks: Sequence[int], limits: Limits, automatic: bool
    ) -> tuple[Candidate, tuple[Scores, ...], Choice]:
        """The chosen fit, the scores of every k, and how the choice was made."""
        problem, block = self.problem, self.sample.block
        effort = SWEEP_PATIENCE[self.sample.complete] / problem.objective.patience
        fits = []
        for k in ks:
            on_sample = partial(lloyd, problem.on_driver(block, k), limits=limits)
            fits.append(best_candidate(self.starts(k, effort), on_sample))
        if automatic:  # the cost curve begins at one cluster, which is no candidate
            any_row = block.take(slice(1)).as_centers()
            fits.append(Candidate(lloyd(problem.on_driver(block, 1), any_row, Limits(max_iter=1))))
        for at, totals in enumerate(measure(problem, [fit.run.centers for fit in fits])):
            fits[at] = fits[at]._replace(run=replace(fits[at].run, totals=totals))
        cost_of_one = problem.objective.reported_cost(fits.pop().run.cost) if automatic else None
        self._never_rise(fits)
        tried = [scores_of(fit.run, self.silhouette) for fit in fits]
        if cost_of_one is None:
            best, choice = by_score(problem, self.silhouette.sample, tried)
        else:
            best, choice = by_peak_or_elbow(problem, self.silhouette.sample, tried, cost_of_one)
        starts, quick = [(fits[best].run.centers, fits[best].tree)], fits.copy()
        if self.sample.complete and effort < 1:  # the chosen k gets the whole search
            starts += self.starts(ks[best], 1.0)
        fits[best] = best_candidate(starts, self.run)
        self._never_rise(fits)
        for at, fit in enumerate(fits):
            if fit is not quick[at]:
                tried[at] = scores_of(fit.run, self.silhouette)
        return fits[best], tuple(tried), choice

    def _never_rise(self, fits: list[Candidate]) -> None:
        """Refit any k that costs more than k - 1, from the centers of k - 1 plus one."""
        for at in range(1, len(fits)):
            fewer = fits[at - 1].run
            if fewer.beats(fits[at].run):
                rng = np.random.default_rng([self.seed, at])
                search = Breathing(self.problem, self.sample.block, len(fewer.centers), rng)
                fits[at] = Candidate(self.run(search.breathe_in(fewer, 1)))
