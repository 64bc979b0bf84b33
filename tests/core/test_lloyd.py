"""The loop, with every objective, against the naive reference."""

import pickle
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from hypothesis import assume, example, given
from hypothesis import strategies as st

from kmeans_spark.core import assignment
from kmeans_spark.core.block import Block
from kmeans_spark.core.distance import Distance
from kmeans_spark.core.engine import LocalEngine, LocalShard
from kmeans_spark.core.kernels.nearest import CenterIndex
from kmeans_spark.core.kernels.simd import PACK
from kmeans_spark.core.lloyd import lloyd
from kmeans_spark.core.objectives import Means, Medians, Modes, Objective, Prototypes
from kmeans_spark.core.problem import Problem
from kmeans_spark.core.pruning.state import assigned
from kmeans_spark.core.stopping import History, Limits
from tests.fits import blobs
from tests.reference import Ambiguous, Reference

ALGORITHMS = ["kmeans", "cosine", "kmedians", "kmodes", "kprototypes"]
LEVELS = 4  # categories per column


def problem_of(block, objective, cuts=()):
    edges = [0, *sorted(cuts), len(block)]
    blocks = [block.take(slice(a, b)) for a, b in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    return Problem(
        LocalEngine(blocks),
        objective,
        len(block),
        block.nbytes,
        block.numbers.shape[1],
        block.sparse,
    )


def traced(problem, centers, max_iter=300):
    """A run as on a large table, where the steps' costs are derived from the sums."""
    seen = []
    with mock.patch.object(assignment, "FEW_BYTES", 0):
        history = History(lambda steps, at: seen.append((at, steps[-1])))
        run = lloyd(problem, centers, Limits(max_iter), history)
    return run, seen


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@example(
    seed=1, count=150, width=2, k=50, groups=4, on_grid=False, weighted=True, single=False, cuts=[9]
)
@given(
    seed=st.integers(0, 2**32),
    count=st.integers(1, 150) | st.integers(100, 150),
    width=st.integers(1, 9),
    k=st.integers(1, 16) | st.integers(17, 70),
    groups=st.integers(1, 5),  # of bounds; a table this small would get only one by itself
    on_grid=st.booleans(),  # which makes ties and duplicates
    weighted=st.booleans(),
    single=st.booleans(),
    cuts=st.lists(st.integers(0, 150), max_size=4),
)
def test_each_iteration_matches_the_reference(
    algorithm, seed, count, width, k, groups, on_grid, weighted, single, cuts
):
    rng = np.random.default_rng(seed)
    numbers = blobs(count, width, 4, seed, spread=2)
    if algorithm == "cosine":  # rounding decides its ties, so it gets none
        numbers = blobs(count, width + 1, 4, seed, spread=2)
        numbers /= np.linalg.norm(numbers, axis=1, keepdims=True)
    else:
        numbers = (numbers.round() if on_grid else numbers).astype("f4" if single else "f8")
    categorical = width if Objective.registry[algorithm].accepts.categories else 0
    numbers = numbers[:, :0] if algorithm == "kmodes" else numbers
    codes = rng.integers(LEVELS, size=(count, categorical)) + LEVELS * np.arange(categorical)
    weights = rng.integers(4, size=count) / 2 if weighted else np.ones(count)
    weights[0] = 1
    block = Block.of(numbers, codes, weights if weighted else None)
    rows = block.as_centers()
    start = rows[rng.permutation(count)[:k]]
    by_column = rng.choice([0.125, 1, 3, 20], categorical) if seed % 2 else None
    reference = Reference(algorithm, categorical, 0.75, category_weights=by_column)
    try:
        expected = reference.iterations(rows, weights, start)
    except Ambiguous:
        assume(False)
    offsets, scores = LEVELS * np.arange(categorical + 1), np.full(LEVELS * categorical, np.nan)
    objective = Objective.registry[algorithm].of(0.75, offsets, scores, by_column)
    with mock.patch.object(assignment, "group_count", lambda k, *_: min(groups, -(-k // PACK))):
        run, seen = traced(problem_of(block, objective, [min(cut, count) for cut in cuts]), start)
    assert run.ending == "no label changed"
    assert len(seen) == len(expected)
    for (centers, step), (right_centers, labels, cost) in zip(seen, expected, strict=True):
        np.testing.assert_allclose(
            centers, right_centers, rtol=0, atol=1e-14 * (algorithm == "cosine")
        )
        np.testing.assert_array_equal(
            CenterIndex.of(objective.distance, centers).labels(block), labels
        )
        assert step.cost == pytest.approx(cost, rel=1e-7, abs=1e-9)
    assert run.cost == pytest.approx(expected[-1][2], rel=1e-12, abs=1e-20)


@given(seed=st.integers(0, 2**32))
def test_scored_categories_match_the_reference_until_they_cycle(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(LEVELS, size=(60, 3)) + LEVELS * np.arange(3)
    scores, block = rng.normal(size=3 * LEVELS), Block.of(np.empty((60, 0)), codes)
    rows = block.as_centers()
    by_column = rng.uniform(0.1, 5, 3) if seed % 2 else None
    reference = Reference("kmodes", 3, 1.0, scores, by_column)
    try:
        expected = reference.iterations(rows, np.ones(60), rows[:3], 50)
    except Ambiguous:
        assume(False)
    objective = Modes.of(1.0, LEVELS * np.arange(4), scores, by_column)
    run, seen = traced(problem_of(block, objective), rows[:3])
    assert run.ending == ("cycle" if len(expected) == 50 else "no label changed")
    for (centers, step), (right, _, cost) in zip(seen, expected, strict=False):
        np.testing.assert_array_equal(centers, right)
        assert step.cost == pytest.approx(cost, rel=1e-9)


@given(seed=st.integers(0, 2**32))
def test_an_unseen_category_costs_the_weight_of_its_column(seed):
    rng, offsets = np.random.default_rng(seed), LEVELS * np.arange(4)
    codes, by_column = rng.integers(LEVELS, size=(80, 3)) + offsets[:3], 8.0 ** rng.normal(size=3)
    codes[20:][rng.random((60, 3)) < 0.4] = -1
    block = Block.of(rng.normal(size=(80, 2)), codes)
    rows = block.as_centers()
    distance = Prototypes.of(0.5, offsets, np.full(3 * LEVELS, np.nan), by_column).distance
    distance = pickle.loads(pickle.dumps(distance))
    right = Reference("kprototypes", 3, 0.5, category_weights=by_column).costs(rows, rows[:20])
    np.testing.assert_allclose(distance.matrix(block, rows[:20]), right, rtol=1e-12)
    labels, second = CenterIndex.of(distance, rows[:20]).labels_and_second(block)
    np.testing.assert_array_equal(labels, right.argmin(axis=1))
    np.testing.assert_allclose(second, np.sort(right)[:, 1], rtol=1e-2)


@pytest.mark.parametrize("by_column", [[1], [1, 0], [1, np.nan], [np.inf, 1]])
def test_unfit_category_weights_are_refused(by_column):
    with pytest.raises(ValueError, match="one positive weight"):
        Modes.of(1.0, np.array([0, 2, 4]), np.full(4, np.nan), by_column)


@pytest.mark.parametrize(("count", "width", "k"), [(5000, 2, 100), (4000, 16, 32), (3000, 130, 70)])
def test_skipping_rows_and_groups_keeps_the_path_of_scikit_learn(count, width, k):
    rows = blobs(count, width, k + 9, spread=8 / width**0.5)
    theirs = sklearn.cluster.KMeans(k, init=rows[:k], tol=0).fit(rows)
    run, _ = traced(problem_of(Block.of(rows), Means(Distance()), [700]), rows[:k])
    np.testing.assert_allclose(run.centers, theirs.cluster_centers_, atol=1e-9)
    assert len(run.history) == theirs.n_iter_ > 5


@given(
    seed=st.integers(0, 2**32),
    power=st.integers(-100, 100),
    offset=st.sampled_from([0, 1e5, 1e12]),
    far=st.sampled_from([1, 1e8, 1e38]),
    squared=st.booleans(),
)
def test_the_float32_search_is_exact_at_any_magnitude(seed, power, offset, far, squared):
    rows = blobs(200, 3, 5, seed, spread=2) + offset
    rows[::40] *= far
    rows *= 10.0**power
    objective = Means(Distance()) if squared else Medians(Distance(False))
    reference = Reference("kmeans" if squared else "kmedians")
    run, _ = traced(problem_of(Block.of(rows), objective), rows[:35])
    table = reference.costs(rows, run.centers)
    np.testing.assert_array_equal(run.totals.sizes, np.bincount(table.argmin(axis=1)))
    assert run.cost == pytest.approx(table.min(axis=1).sum(), rel=1e-12, abs=0)


@given(
    seed=st.integers(0, 2**32),
    offset=st.sampled_from([0, 1.7e9]),
    unit=st.sampled_from([1e-60, 1, 1e60]),
)
def test_sparse_rows_give_what_their_dense_form_gives(seed, offset, unit):
    rows = blobs(300, 40, 5, seed, 1) * (np.random.default_rng(seed).random((300, 40)) < 0.2)
    rows[:, 3] += offset
    rows *= unit
    runs = [
        traced(problem_of(Block.of(form), Means(Distance()), [100]), rows[:6])[0]
        for form in (rows, scipy.sparse.csr_array(rows))
    ]
    np.testing.assert_array_equal(runs[0].centers, runs[1].centers)
    assert runs[0].cost == pytest.approx(runs[1].cost, rel=1e-9)


@given(seed=st.integers(0, 2**32), order=st.lists(st.integers(0, 11), min_size=2, max_size=12))
def test_a_block_may_miss_repeat_or_go_back_in_its_passes(seed, order):
    rows = blobs(400, 2, 5, seed, spread=1)
    indexes, shard = [CenterIndex.of(Distance(), rows[:6])], LocalShard(Block.of(rows))
    for jump in np.random.default_rng(seed).normal(size=(11, 6, 2)):
        indexes.append(indexes[-1].moved_to(indexes[-1].centers + jump / 5))
    for index in (indexes[at] for at in order):
        right = Reference("kmeans").costs(rows, index.centers).argmin(axis=1)
        with assigned(shard, "run", index) as (bounds, statistic):
            np.testing.assert_array_equal(bounds.labels, right)
            np.testing.assert_array_equal(statistic.sums.counts, np.bincount(right, minlength=6))


def test_a_run_out_of_iterations_says_so_and_describes_its_last_centers():
    rows = blobs(500, 2, 3, spread=1)
    run, _ = traced(problem_of(Block.of(rows), Means(Distance())), rows[:8], max_iter=2)
    assert (run.ending, run.converged, len(run.history)) == ("max_iter", False, 2)
    centers, _, cost = Reference("kmeans").iterations(rows, np.ones(500), rows[:8], 3)[-1]
    np.testing.assert_array_equal(run.centers, centers)
    assert run.cost == pytest.approx(cost)


def test_tol_stops_at_the_first_small_move():
    rows = blobs(2000, 2, 3, spread=1)
    problem = problem_of(Block.of(rows), Means(Distance()))
    path = [centers for centers, _ in traced(problem, rows[:8])[1]]
    moves = np.linalg.norm(np.diff(path, axis=0), axis=2).max(axis=1)
    run = lloyd(problem, rows[:8], Limits(tol=0.05))
    assert (run.ending, len(run.history)) == ("tol", np.argmax(moves <= 0.05) + 1)
