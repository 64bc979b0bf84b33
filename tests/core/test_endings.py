"""What a finished fit promises: a true fixed point, and clusters numbered by falling size."""

from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sklearn.cluster

from kmeans_spark import sklearn as estimators
from kmeans_spark.core import stopping
from kmeans_spark.core.block import Block
from kmeans_spark.core.distance import Distance
from kmeans_spark.core.engine import LocalShard
from kmeans_spark.core.objectives import Means, Medians
from tests.core.test_lloyd import problem_of, traced
from tests.fits import columns, fit_locally
from tests.reference import Reference

START = np.array([[1, 0.2, 0, 0], [-1, -0.2, 0, 0]])


def mirrored(half):
    """Each move of a row in the first half is undone by its mirror image in the second."""
    rows = np.random.default_rng(0).normal(size=(half, 4)) * [1, 1.3, 1, 1]
    return np.vstack([rows, -rows])


def textbook(rows):
    return sklearn.cluster.KMeans(2, init=START, tol=0).fit(rows)


@pytest.mark.parametrize("algorithm", ["kmeans", "kmedians"])
@pytest.mark.parametrize("fault", ["none", "tasks run twice", "labels are lost"])
def test_opposite_moves_in_two_blocks_do_not_end_a_run(algorithm, fault, monkeypatch):
    rows = mirrored(300)
    objective = Means(Distance()) if algorithm == "kmeans" else Medians(Distance(False))
    problem = problem_of(Block.of(rows), objective, [300])
    run_once = problem.engine.run

    def run_twice(*arguments):
        run_once(*arguments)
        return run_once(*arguments)

    @contextmanager
    def forgetful(shard, run, dtype):
        yield np.empty((), dtype), False

    if fault == "tasks run twice":
        monkeypatch.setattr(problem.engine, "run", run_twice)
    elif fault == "labels are lost":
        monkeypatch.setattr(LocalShard, "memory", forgetful)
    expected = Reference(algorithm).iterations(rows, np.ones(600), START)
    run, _ = traced(problem, START)
    assert (run.ending, run.history[-1].changed) == ("no label changed", 0)
    assert len(run.history) == len(expected) > 3
    np.testing.assert_array_equal(run.centers, expected[-1][0])


def test_centers_that_share_a_hash_are_no_cycle(monkeypatch):
    rows = mirrored(300)
    monkeypatch.setattr(stopping, "hash_of", lambda centers: 1)
    run, _ = traced(problem_of(Block.of(rows), Means(Distance())), START)
    assert (run.ending, len(run.history)) == ("no label changed", textbook(rows).n_iter_)


def test_mirrored_rows_converge_in_the_scikit_learn_estimator():
    rows = mirrored(40_000)
    ours, theirs = estimators.KMeans(2, init=START).fit(rows), textbook(rows)
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)


def test_mirrored_files_converge_on_the_command_line(cli, engine, request, tmp_path):
    if engine == "spark":
        request.getfixturevalue("on_executors")
    rows = mirrored(2000)
    rows[[0, 2000]] = START
    (tmp_path / "rows").mkdir()
    for at, half in enumerate(np.split(rows, 2)):
        pq.write_table(pa.table(columns(half)), tmp_path / f"rows/{at}.parquet")
    pq.write_table(pa.table(columns(START)), tmp_path / "start.parquet")
    options = ["--init", tmp_path / "start.parquet", "--no-report", "--no-assignments"]
    summary = cli("fit", tmp_path / "rows", *options, "--scale", "none", "--engine", engine).summary
    assert summary["iterations"] == textbook(rows).n_iter_


def test_mirrored_partitions_converge_in_the_spark_estimator(on_executors):
    from kmeans_spark.clustering import KMeans

    rows = mirrored(300)
    halves = on_executors.sparkContext.parallelize([(row,) for row in rows.tolist()], 2)
    model = KMeans(k=2, initialCenters=START.tolist()).fit(halves.toDF("features array<double>"))
    np.testing.assert_allclose(model.clusterCenters(), textbook(rows).cluster_centers_)


def codes(count, width):
    return np.random.default_rng(0).choice(list("abcd"), (count, width))


@pytest.mark.parametrize("options", [{}, {"max_iter": 1}, {"fit_rows": 500}, {"bisecting": True}])
def test_sizes_fall_though_ties_move_rows(options):
    result = fit_locally(columns(codes(3000, 9)), k=40, **options)
    sizes = np.bincount(result.labels).tolist()
    assert sizes == sorted(sizes, reverse=True) == result.model.training.sizes


def test_sizes_fall_on_each_engine(fit):
    sizes = np.bincount(fit(columns(codes(200, 5)), k=8, init="random").labels).tolist()
    assert sizes == sorted(sizes, reverse=True)


def test_sizes_fall_in_the_scikit_learn_estimator():
    sizes = np.bincount(estimators.KModes(40).fit(codes(3000, 9)).labels_).tolist()
    assert sizes == sorted(sizes, reverse=True)
