"""Inputs on which clustering tools are known to go wrong, on both engines."""

import numpy as np
import pyarrow as pa
import pytest

from kmeans_spark.core.errors import InputError
from kmeans_spark.model.training import Progress
from tests.fits import blobs, columns, fit_locally, listed
from tests.reference import Reference

ALGORITHMS = {
    "kmeans": {"algorithm": "kmeans"},
    "kmedians": {"algorithm": "kmedians"},
    "kmodes": {"algorithm": "kmodes"},
    "kprototypes": {"algorithm": "kprototypes", "categorical": ["c1"]},
    "cosine": {"distance": "cosine"},
}
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=ALGORITHMS)
numeric_algorithms = pytest.mark.parametrize("algorithm", ["kmeans", "kmedians"])


@every_algorithm
def test_one_odd_row_gets_its_own_cluster(fit, algorithm):
    result = fit(columns([[1.0, 1.0]] * 248 + [[2.0, 3.0]]), k=2, **algorithm)
    assert [cluster["size"] for cluster in result.summary["clusters"]] == [248, 1]
    assert result.cost == pytest.approx(0, abs=1e-20)


@every_algorithm
@pytest.mark.parametrize(
    "how", [{}, {"bisecting": True}, {"init": "random"}, {"init": "k-means++"}], ids=str
)
def test_fewer_distinct_rows_than_k_give_fewer_clusters_and_the_reason(algorithm, how):
    result = fit_locally(columns([[0.1, 1.0], [0.7, 2.0], [5.3, 3.0]] * 7), k=5, **algorithm, **how)
    assert (result.summary["k"], result.cost) == (3, pytest.approx(0, abs=1e-20))
    assert "k is 3, not 5: the data has only 3 distinct rows." in result.summary["warnings"]


def test_surplus_given_centers_are_dropped(fit):
    result = fit({"x": [0.1, 0.7, 5.3] * 7}, centers=[[0.0], [1.0], [2.0], [3.0], [4.0]])
    assert sorted(result.centers.ravel()) == [0.1, 0.7, 5.3]


def test_no_rows_and_no_usable_rows_are_errors(fit):
    with pytest.raises(InputError, match="no rows"):
        fit({"x": pa.array([], pa.float64())}, k=2)
    with pytest.raises(InputError, match=r'No row is usable.*"y"'):
        fit({"x": [1.0, 2.0], "y": [np.nan, None]}, k=2, missing="skip")
    with pytest.raises(InputError, match='"y" has no number in any usable row'):
        fit({"x": [1.0, 2.0], "y": [np.nan, None]}, k=2)
    with pytest.raises(InputError, match="every weight is zero"):
        fit({"x": [1.0, 2.0], "w": [0.0, 0.0]}, k=2, weight="w")


@every_algorithm
def test_any_partitioning_order_and_engine_give_one_model(spark, algorithm):
    from tests.fits import fit_with

    rows = blobs(100, 3, 4, spread=2).round(algorithm.get("algorithm") != "kmodes")
    settings = {"k": 5, "scale": "standard", **algorithm}
    expected = fit_locally(columns(rows), **settings)
    for partitions in (1, 7, 200):
        shuffled = np.random.default_rng(partitions).permutation(rows)
        result = fit_with(spark, columns(shuffled), partitions=partitions, **settings)
        assert result.model.id == expected.model.id


@numeric_algorithms
def test_a_sampled_fit_is_the_same_for_any_order_and_thread_count(fit, algorithm, monkeypatch):
    rows = blobs(70_000, 3, 9, spread=2)
    settings = {"k": 6, "scale": "standard", "algorithm": algorithm, "max_iter": 5}
    expected = fit(columns(rows), **settings)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert fit_locally(columns(rows[::-1]), **settings).model.id == expected.model.id


@pytest.mark.parametrize("name", ["kmeans", "kmedians", "kprototypes"])
def test_both_engines_follow_the_reference_iteration_for_iteration(fit, name):
    rows, seen = blobs(200, 3, 4, spread=2).round(), []
    rows[:, 2] %= 3
    rows = rows + 0.0

    class Watching(Progress):
        def step(self, run, history, centers):
            seen.append(centers)

    mixed = {"categorical": ["c2"], "gamma": 2.0} if name == "kprototypes" else {}
    result = fit(columns(rows), centers=rows[:5], progress=Watching(), algorithm=name, **mixed)
    expected = Reference(name, len(mixed) // 2, 2.0).iterations(rows, np.ones(200), rows[:5])
    np.testing.assert_array_equal(seen, [centers for centers, _, _ in expected])
    np.testing.assert_array_equal(result.labels, expected[-1][1])


@numeric_algorithms
def test_a_center_that_attracts_no_row_moves_to_the_furthest(fit, algorithm):
    result = fit(
        {"x": [0.0, 1, 2, 10, 11, 12, 30]}, centers=[[1.0], [1000.0], [11.0]], algorithm=algorithm
    )
    assert result.centers.tolist() == [[1], [30], [11]]


@pytest.mark.parametrize("scale", ["standard", "robust", "minmax"])
def test_one_row_and_a_constant_column_cost_nothing(fit, scale):
    assert fit({"x": [3.0]}, k=1, scale=scale).centers.tolist() == [[3]]
    result = fit({"x": [0.0, 0, 4, 4, 4], "same": [0.1] * 5}, k=2, scale=scale)
    assert (result.centers.tolist(), result.cost) == ([[4, 0.1], [0, 0.1]], 0)


@pytest.mark.parametrize("width", [1, 200])
def test_float32_rows_far_from_zero_go_to_their_nearest_center(fit, width):
    rng = np.random.default_rng(0)
    rows = (100_000 + rng.integers(2, size=(400, 1)) + rng.normal(size=(400, width)) / 2).astype(
        "f4"
    )
    result = fit(listed(rows), k=2)
    nearest = ((rows[:, None].astype("f8") - result.centers) ** 2).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(result.labels, nearest)
    assert [cluster["size"] for cluster in result.summary["clusters"]] == np.bincount(
        nearest
    ).tolist()


@numeric_algorithms
@pytest.mark.parametrize("kind", [float, int])
def test_unix_times_cluster_as_they_do_near_zero(fit, algorithm, kind):
    seconds = np.repeat([0, 10, 20], [50, 40, 30]) + np.random.default_rng(0).integers(3, size=120)
    near, far = (
        fit({"t": (seconds + offset).astype(kind)}, k=3, algorithm=algorithm)
        for offset in (0, 1_700_000_000)
    )
    np.testing.assert_array_equal(near.labels, far.labels)
    assert far.cost == pytest.approx(near.cost, rel=1e-9)


def test_a_tiny_cost_is_not_lost_to_rounding(fit):
    values = np.array([-1.0001, -0.9999, 0.9999, 1.0001], "f4")
    assert fit({"x": values}, k=2).cost == pytest.approx(4e-8, rel=0.01)


def test_missing_numbers_follow_the_rule(fit):
    data = {"x": [1.0, 3.0, None, np.nan, np.inf, 8.0], "y": [1.0] * 6}
    skipped = fit(data, k=1, missing="skip", max_skipped=0.5)
    assert (skipped.centers.tolist(), skipped.summary["rows_skipped"]) == ([[4, 1]], 3)
    assert skipped.labels.tolist() == [0, 0, -1, -1, -1, 0]
    imputed = fit(data, k=3, missing="impute")
    assert imputed.centers[:, 0].tolist() == [3.75, 1, 8]
    assert imputed.model.encoder.fill.tolist() == [4, 1]
    with pytest.raises(InputError, match='"x" has a missing'):
        fit(data, k=1, missing="error")
    with pytest.raises(InputError, match=r'3 of 6 rows would be skipped.*"x"'):
        fit(data, k=1, missing="skip")


def test_lists_of_different_lengths_are_an_error_that_gives_both(fit):
    with pytest.raises(InputError, match=r"list of 2 values.* where 3 are expected"):
        fit({"v": [[1.0, 2.0, 3.0], [1.0, 2.0]]}, k=1)


def test_cosine_ignores_length_and_skips_a_zero_row(fit):
    rows = blobs(60, 4, 3)
    expected = fit(columns(rows), k=3, distance="cosine")
    rows[7] *= 1000
    result = fit(columns([*rows, np.zeros(4)]), k=3, distance="cosine")
    np.testing.assert_allclose(result.centers, expected.centers, atol=1e-12)
    assert (result.summary["rows_skipped"], result.labels[-1]) == (1, -1)
    cosines = (rows / np.linalg.norm(rows, axis=1, keepdims=True)) @ result.centers.T
    assert result.cost == pytest.approx((1 - cosines.max(axis=1)).sum())


def test_a_median_is_taken_per_column(fit):
    result = fit(columns([[0.0, 9], [1, 0], [2, 5]]), k=1, algorithm="kmedians")
    assert (result.centers.tolist(), result.cost) == ([[1, 5]], 11)


def test_gross_outliers_move_means_but_not_medians():
    rows = np.concatenate([blobs(300, 2, 1, spread=0), blobs(300, 2, 1, spread=0) + 200])
    spoiled, start = [*rows, *[[-90.0, -90.0]] * 20], [[0.0, 0.0], [200.0, 200.0]]
    shifts = {
        name: np.abs(
            fit_locally(columns(spoiled), centers=start, algorithm=name).centers - start
        ).max()
        for name in ("kmeans", "kmedians")
    }
    assert shifts["kmedians"] < 0.3 < 5 < shifts["kmeans"]


@numeric_algorithms
@pytest.mark.parametrize("init", ["auto", "k-means++"])
def test_seeding_goes_by_weight(algorithm, init):
    data = {"x": [1.0, 1, 5, 5, 100, 100], "w": [1e8] * 4 + [1e-8] * 2}
    for seed in range(10):
        result = fit_locally(data, k=2, weight="w", seed=seed, init=init, algorithm=algorithm)
        np.testing.assert_allclose(sorted(result.centers.ravel()), [1, 5])


@pytest.mark.parametrize("scale", ["none", "standard", "robust", "minmax"])
def test_a_row_of_no_weight_changes_nothing_but_gets_a_cluster(fit, scale):
    values = blobs(50, 1, 2).ravel()
    without = fit_locally({"x": values}, k=2, scale=scale)
    result = fit({"x": [*values, 1e9], "w": [1.0] * 50 + [0.0]}, k=2, weight="w", scale=scale)
    np.testing.assert_array_equal(np.sort(result.centers, axis=0), np.sort(without.centers, axis=0))
    assert result.labels[-1] == result.centers.argmax()


@every_algorithm
def test_whole_weights_equal_repeated_rows(fit, algorithm):
    rows, weights = (
        blobs(80, 3, 4, spread=2).round() + 0.5,
        np.random.default_rng(0).integers(1, 5, 80),
    )
    settings = {"centers": rows[:4], "scale": "standard", **algorithm}
    weighted = fit(columns(rows) | {"w": weights}, weight="w", **settings)
    repeated = fit_locally(columns(np.repeat(rows, weights, axis=0)), **settings)
    np.testing.assert_allclose(weighted.model.centers, repeated.model.centers, atol=1e-12)
    assert (weighted.cost, weighted.model.gamma) == pytest.approx(
        (repeated.cost, repeated.model.gamma)
    )


@pytest.mark.parametrize("bad", [-1.0, None, np.inf])
def test_a_bad_weight_is_an_error_that_names_the_column(fit, bad):
    with pytest.raises(InputError, match='weight column "mass"'):
        fit({"x": [1.0, 2.0], "mass": [1.0, bad]}, k=1, weight="mass")


def test_null_is_a_category_apart_from_the_words_for_it(fit):
    result = fit({"c": [None, None, "", "None", "None", "nan"]}, k=3)
    assert (result.centers.ravel().tolist(), result.cost) == ([None, "None", "nan"], 0)


def test_a_tied_mode_is_the_smallest_value():
    assert fit_locally(
        {"c": [10, 9], "d": ["b", "a"]}, k=1, algorithm="kmodes"
    ).centers.tolist() == [["9", "a"]]


@pytest.mark.parametrize("levels", [None, {"a": 0, "b": 5}])
def test_an_unseen_category_mismatches_every_center(levels):
    result = fit_locally({"c": ["a", "a", "b"], "d": ["x", "x", "y"]}, k=2, levels=levels)
    assert result.predict({"c": ["new", "new"], "d": ["y", "new"]}).tolist() == [1, 0]


@pytest.mark.parametrize("k", [10, 20, 30])
def test_prototypes_keep_k_clusters_on_skewed_numbers(k):
    rng = np.random.default_rng(k)
    data = {"x": rng.lognormal(0, 4, 400), "c": rng.choice(["a", "b"], 400)}
    result = fit_locally(data, k=k, scale="standard")
    assert len(set(result.labels)) == k


def test_gamma_ignores_an_offset(fit):
    rows, kinds = blobs(200, 2, 3).round(3), np.random.default_rng(0).choice(["a", "b", "b"], 200)
    near, far = (
        fit(columns(rows + np.array([0, offset])) | {"c": kinds}, k=3) for offset in (0, 1e6)
    )
    off_mode = np.mean(kinds != "b")
    assert near.model.gamma == far.model.gamma == pytest.approx(rows.var(axis=0).mean() / off_mode)
    np.testing.assert_array_equal(near.labels, far.labels)


def test_a_small_far_group_gets_its_own_cluster(fit):
    rows = np.concatenate([blobs(300_000, 2, 4, seed=1), blobs(20, 2, 1, spread=0) + 10_000])
    assert fit(columns(rows), k=5).summary["clusters"][-1]["size"] == 20


def test_copies_count_as_their_weight():
    rows = blobs(60_000, 2, 6, spread=4)
    copies = fit_locally(columns([*rows, *[rows[0]] * 60_000]), k=5)
    weighted = fit_locally(columns(rows) | {"w": [60_001] + [1] * 59_999}, k=5, weight="w")
    assert copies.cost == pytest.approx(weighted.cost, rel=1e-3)


def test_a_tied_row_goes_to_the_lowest_number_after_numbering():
    for seed in range(20):
        rows = np.random.default_rng(seed).integers(3, size=(60, 4))
        result = fit_locally(columns(rows), k=4, algorithm="kmodes", init="random", seed=seed)
        centers = result.centers.astype(int)
        labels = (rows[:, None] != centers).sum(axis=2).argmin(axis=1)
        assert [cluster["size"] for cluster in result.summary["clusters"]] == np.bincount(
            labels
        ).tolist()
        modes = [
            [np.bincount(column).argmax() for column in rows[labels == at].T] for at in range(4)
        ]
        assert centers.tolist() == modes
