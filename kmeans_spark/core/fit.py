"""A whole fit: sample, seed or search, run the loop, choose k, and number the clusters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from kmeans_spark.core.assignment import Problem
from kmeans_spark.core.block import Array, Block, Centers
from kmeans_spark.core.init.bisecting import Node, bisect
from kmeans_spark.core.init.breathing import Search
from kmeans_spark.core.init.sampling import Sample, draw_sample, within_reach
from kmeans_spark.core.init.seeding import plus_plus, random_rows
from kmeans_spark.core.lloyd import Limits, Run, Step, iterate
from kmeans_spark.core.objectives.objective import Objective
from kmeans_spark.core.selection import numbering
from kmeans_spark.core.selection.choosing import FAIR_SILHOUETTE, Scores, looks_like_noise, pick
from kmeans_spark.core.selection.quality import Silhouette, calinski_harabasz, silhouette_rows

# Rows per center, and the bytes that they may take; the larger sample counts. 200 place a center
# within a tenth of its cluster's spread, and under 32 the search cannot tell clusters from chance.
SAMPLE_SIZES = (200, 32 << 20), (32, 128 << 20)
FEWEST_SAMPLED = 30_000  # tables up to this size are their own sample
TELLING_ROWS = 10  # with fewer sampled per cluster, a low silhouette says nothing of the data
# The patience of the search for each candidate k, by whether the sample is all the rows.
SWEEP_PATIENCE = {True: 2.0, False: 0.5}

Seeding = Callable[[Block, Objective, int, np.random.Generator], Centers]
SEEDINGS: dict[str, Seeding] = {"random": random_rows, "k-means++": plus_plus}


@dataclass(frozen=True)
class Plan:
    ks: range
    init: str = "auto"  # or a key of SEEDINGS
    given: Centers | None = None  # start here, and keep these numbers
    earlier: Centers | None = None  # number the clusters after these
    bisecting: bool = False
    smallest_split: float = 0.0  # a weight, or under 1 a share of all the weight
    n_init: int = 1
    limits: Limits = field(default_factory=Limits)
    seed: int = 0
    fit_rows: int | None = None
    scored: bool = True


@dataclass(frozen=True)
class Fitted:
    run: Run
    tree: Node | None = None
    leaf_numbers: Array | None = None  # the cluster that each of the tree's leaves became
    scores: Scores | None = None
    sweep: tuple[Scores, ...] = ()
    chosen_by: str = ""  # the score that chose among the sweep
    weak: bool = False  # the data shows no clear structure


class Observer:
    """Hears of a fit's progress. Runs over all the rows are numbered in their fixed order."""

    def stage(self, text: str) -> None:
        """The fit moves on to something new."""

    def step(self, run: int, history: Sequence[Step], centers: Centers) -> None:
        """A run has assigned the rows to `centers`."""

    def recall(self, run: int) -> tuple[Sequence[Step], Centers] | None:
        """The last `step` of this run in an interrupted fit, if there was one."""
        return None


class Fitting:
    def __init__(self, problem: Problem, plan: Plan, observer: Observer) -> None:
        self.whole, self.plan, self.observer = within_reach(problem, plan.ks[-1]), plan, observer
        self.objective, self._runs = problem.objective, 0

    def fit(self) -> Fitted:
        plan = self.plan
        if len(plan.ks) > 1:
            fitted = self._sweep()
        elif plan.given is not None:
            fitted = Fitted(self._run(plan.given))
        else:
            fitted = self._fit(self._starts(plan.ks[0], 1.0))
        if plan.given is None:
            fitted = self._numbered(fitted, self._rerun)
        if self.problem is not self.whole:
            fitted = replace(fitted, run=self._on_all_rows(fitted.run))
            if plan.given is None and plan.earlier is None:
                fitted = self._numbered(fitted, self._on_all_rows)
        return self._scored(fitted) if plan.scored else fitted

    @cached_property
    def problem(self) -> Problem:
        """The rows that the loop runs on: all, or those that `fit_rows` allows."""
        size, k = self.plan.fit_rows, self.plan.ks[-1]
        if not size or size >= self.whole.rows:
            return self.whole
        self.observer.stage(f"Drawing {size:,} rows to fit on")
        return draw_sample(self.whole, size, self.plan.seed, min(k, 256)).problem(self.whole, k)

    @cached_property
    def sample(self) -> Sample:
        problem, k = self.problem, self.plan.ks[-1]
        size = max(
            min(
                max(per_center * k, FEWEST_SAMPLED), nbytes * problem.rows // max(problem.nbytes, 1)
            )
            for per_center, nbytes in SAMPLE_SIZES
        )
        size = max(size, 3 * k)
        self.observer.stage("Looking for good starting centers")
        return draw_sample(problem, size, self.plan.seed, min(k, 256))

    @cached_property
    def silhouette(self) -> Silhouette:
        size = silhouette_rows(self.whole.nbytes / self.whole.rows)
        seed, held = self.plan.seed + 1, self.__dict__.get("sample")
        if held and self.problem is self.whole and self.whole.rows > size:  # this saves a pass
            return Silhouette(self.objective, held.thinned(self.whole, size, seed))
        return Silhouette(self.objective, draw_sample(self.whole, size, seed))

    def _starts(self, k: int, effort: float) -> list[tuple[Centers, Node | None]]:
        plan, block, starts = self.plan, self.sample.block, []
        for attempt in range(plan.n_init):
            rng, tree = np.random.default_rng([plan.seed, k, attempt]), None
            if plan.bisecting:
                smallest = plan.smallest_split * (
                    block.weights.sum() if plan.smallest_split < 1 else 1
                )
                tree = bisect(self.problem, block, k, rng, smallest)
                centers = np.concatenate([leaf.center for leaf in tree.leaves()])
            elif plan.init in SEEDINGS:
                centers = SEEDINGS[plan.init](block, self.objective, k, rng)
            else:
                centers = Search(self.problem, block, k, rng).best(effort).centers
            starts.append((centers, tree))
        return starts

    def _fit(self, starts: list[tuple[Centers, Node | None]], on: Problem | None = None) -> Fitted:
        """The best of several starts, run on all the rows unless `on` names a sample of them."""
        best: Fitted | None = None
        for centers, tree in starts:
            run = iterate(on, centers, self.plan.limits) if on else self._run(centers)
            best = Fitted(run, tree) if best is None or run.beats(best.run) else best
        assert best is not None
        return best

    def _run(self, centers: Centers, history: Sequence[Step] = (), changed: int = 0) -> Run:
        """With a history, `changed` is the next step's count, as the old labels are not at hand."""
        number, self._runs = self._runs, self._runs + 1
        if saved := self.observer.recall(number):
            (*history, last), centers = saved
            changed = last.changed
        watch = partial(self.observer.step, number)
        return iterate(self.problem, centers, self.plan.limits, watch, history, changed)

    def _sweep(self) -> Fitted:
        """Fit each k on the sample, measure all in one pass, and run the best on all the rows."""
        block = self.sample.block
        ks = [k for k in self.plan.ks if k <= len(block)] or [len(block)]
        effort = SWEEP_PATIENCE[self.sample.complete] / self.objective.patience
        self.observer.stage(f"Trying k = {ks[0]} to {ks[-1]}")
        fits = [
            self._fit(self._starts(k, effort), self.sample.problem(self.problem, k)) for k in ks
        ]
        measured = self.problem.measure([fit.run.centers for fit in fits])
        fits = [
            replace(f, run=replace(f.run, totals=t))
            for f, (t, _) in zip(fits, measured, strict=True)
        ]
        self._never_rise(fits)
        best, score = pick(
            self.whole, self.silhouette.sample, [self._scores(fit.run) for fit in fits]
        )
        starts = [(fits[best].run.centers, fits[best].tree)]
        if self.sample.complete and effort < 1:  # the chosen k gets the whole search
            starts += self._starts(ks[best], 1.0)
        fits[best] = self._fit(starts)
        self._never_rise(fits)
        return replace(
            fits[best], sweep=tuple(self._scores(fit.run) for fit in fits), chosen_by=score
        )

    def _never_rise(self, fits: list[Fitted]) -> None:
        """Refit any k that costs more than k - 1, from the centers of k - 1 plus one."""
        for at in range(1, len(fits)):
            fewer = fits[at - 1].run
            if fewer.beats(fits[at].run):
                rng = np.random.default_rng([self.plan.seed, at])
                search = Search(self.problem, self.sample.block, len(fewer.centers), rng)
                fits[at] = Fitted(self._run(search.breathe_in(fewer, 1)))

    def _numbered(self, fitted: Fitted, reassign: Callable[[Run], Run]) -> Fitted:
        """Tied rows go to the lowest number, so new numbers can change the sizes, and so on.

        This ends: rows only move to lower numbers, until the centers change and lower the cost.
        """
        run, earlier, leaves = fitted.run, self.plan.earlier, fitted.leaf_numbers
        while True:
            if earlier is None:
                order = numbering.by_size(run.centers, run.totals[0])
            else:
                metric = self.objective.metric
                order = numbering.matching(metric, run.centers, run.totals[0], earlier)
            leaves = np.argsort(order) if leaves is None else np.argsort(order)[leaves]
            run = replace(run, centers=run.centers[order], totals=run.totals[:, order])
            if not run.tied or (order == np.arange(len(order))).all():
                break
            run = reassign(run)
            if earlier is not None:
                break
        return replace(fitted, run=run, leaf_numbers=leaves)

    def _rerun(self, run: Run) -> Run:
        """Redo the last assignment, and go on from there."""
        redone = run.ending == "no label changed" and not run.history[-1].changed
        before = run.history[:-1] if redone else run.history
        history = [step._replace(centers_checksum=0) for step in before]
        return self._run(run.centers, history, run.tied)

    def _on_all_rows(self, run: Run) -> Run:
        [(totals, tied)] = self.whole.measure([run.centers])
        return replace(run, totals=totals, tied=tied)

    def _scores(self, run: Run) -> Scores:
        variance = (
            calinski_harabasz(run.centers, run.totals) if self.objective.variance_based else None
        )
        cost = run.cost * self.objective.cost_unit
        return Scores(len(run.centers), cost, self.silhouette.of(run.centers), variance)

    def _scored(self, fitted: Fitted) -> Fitted:
        scores, weak = self._scores(fitted.run), False
        silhouette = scores.silhouette
        if (
            silhouette is not None
            and scores.cost
            and (fitted.sweep or silhouette < FAIR_SILHOUETTE)
        ):
            sample = self.silhouette.sample
            telling = sample.complete or len(sample.block) >= TELLING_ROWS * scores.k
            weak = telling and looks_like_noise(self.whole, sample, scores.k, silhouette)
        sweep = fitted.sweep
        if self.problem is self.whole:
            sweep = tuple(scores if tried.k == scores.k else tried for tried in sweep)
        return replace(fitted, scores=scores, sweep=sweep, weak=weak)
