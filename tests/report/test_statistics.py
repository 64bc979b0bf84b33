import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from kmeans_spark.core.block import Block
from kmeans_spark.core.engine import LocalEngine, merged
from kmeans_spark.features.encoder import Encoder
from kmeans_spark.features.reader import Column
from kmeans_spark.features.table import ArrayTable
from kmeans_spark.model.model import Model
from kmeans_spark.report import statistics as gathering
from kmeans_spark.report.examples import Rows
from kmeans_spark.report.statistics import gather
from kmeans_spark.report.view import Report


def statistics_of(table, model):
    with table.load(model.encoder.reader()) as engine:
        return gather(engine, model)


def model_at(centers, sparse=False):
    encoder = Encoder(("x",), (Column("x", centers.shape[1], sparse),))
    return Model("kmeans", "euclidean", 1.0, encoder, centers)


@given(st.integers(0, 99), st.sampled_from([5, 300, 50_000]), st.integers(1, 4))
def test_top_rows_are_the_lowest_distinct_rows_with_the_weight_of_all_copies(seed, distinct, parts):
    values = np.random.default_rng(seed).integers(0, distinct, 20_000)
    rows = Rows(Block.of(values[:, None] * 1.0), values % 3, values // 10, values.astype(np.uint64))
    quotas = np.array([4, 0, 7])
    pieces = [rows.take(at) for at in np.array_split(np.arange(len(values)), parts)]
    picked = merged(piece.top(-piece.costs, quotas) for piece in pieces)
    expected = [v for g in range(3) for v in np.unique(values[values % 3 == g])[: quotas[g]]]
    assert picked.keys.tolist() == expected
    assert picked.copies.tolist() == np.bincount(values)[expected].tolist()


def test_the_page_does_not_depend_on_the_order_or_the_split_of_the_rows(fit, rng):
    columns = {
        "x": rng.integers(0, 90, 12_000) * 1.0,
        "y": np.where(rng.random(12_000) < 0.02, np.nan, rng.integers(0, 90, 12_000)),
        "kind": rng.choice(list("abcdef"), 12_000),
    }
    table, model, _ = fit(columns, k=5, init="random")

    def page(order, parts):
        batches = table.table.take(order).to_batches(len(order) // parts)
        engine = LocalEngine(model.encoder.reader().read([batch]) for batch in batches)
        return Report(model, gather(engine, model)).html()

    assert page(np.arange(12_000), 1) == page(rng.permutation(12_000), 7)


def test_a_tiny_cluster_is_in_the_bounded_sample_at_its_true_weight(rng):
    numbers = np.concatenate([rng.normal(size=(200_000, 2)), [[99.0, 99], [99, 98]]])
    model = model_at(np.array([[0.0, 0], [99, 99]]))
    sample = statistics_of(ArrayTable("x", numbers), model).sample()
    assert len(sample.labels) <= gathering.MOST_SAMPLED + 2
    assert np.bincount(sample.labels, sample.block.weights) == pytest.approx([200_000, 2])


def test_typical_and_furthest_rows_are_real_rows_in_their_own_units(fit):
    table, model, _ = fit({"x": [0.0, 9, 10, 12, 30, 1000, 1001, 1003]}, k=2, scale="standard")
    statistics = statistics_of(table, model)
    assert statistics.typical.rows.block.numbers.ravel().tolist() == [12, 10, 9, 1001, 1000, 1003]
    assert statistics.furthest.rows.block.numbers.ravel().tolist()[:2] == [30, 0]


def test_weights_describe_like_repeated_rows(report, shops):
    weights = [1, 2, 3, 0, 2, 1, 4, 1, 0, 2]
    shops["tenure"], options = list(range(10)), {"k": 2, "describe": "tenure"}
    weighted = report(shops | {"w": weights}, weight="w", **options).profile()
    repeated = report({n: np.repeat(v, weights) for n, v in shops.items()}, **options).profile()
    assert weighted["size"].tolist() == [6, 4]
    pd.testing.assert_frame_equal(weighted.iloc[:, 2:], repeated.iloc[:, 2:])


def test_a_block_without_a_usable_row_changes_nothing(fit, shops):
    table, model, _ = fit(shops, k=2, missing="skip")
    gaps = pa.record_batch({"income": [np.nan], "spend": [1.0], "city": ["Hull"]})
    blocks = [model.encoder.reader().read([b]) for b in (gaps, *table.table.to_batches())]
    statistics = gather(LocalEngine(blocks), model)
    assert statistics.sizes.tolist() == [6, 4]
    assert Report(model, statistics).descriptions == Report.of(table, model).descriptions


def test_sparse_rows_describe_like_dense_ones(rng):
    numbers = rng.random((300, 400)) * (rng.random((300, 400)) < 0.05)
    weights, centers = rng.random(300), numbers[:3] / 10
    sparse = ArrayTable("x", scipy.sparse.csr_array(numbers), weights)
    as_dense = Report.of(ArrayTable("x", numbers, weights), model_at(centers))
    as_sparse = Report.of(sparse, model_at(centers, sparse=True))
    pd.testing.assert_frame_equal(as_sparse.profile(), as_dense.profile())
    assert as_sparse.plot().axes[0].get_xlabel() == as_dense.plot().axes[0].get_xlabel()


def test_wide_sparse_rows_stay_sparse_and_their_telling_columns_are_found(rng):
    columns = np.column_stack([rng.integers(0, 90_000, 600), np.repeat([99_998, 99_999], 300)])
    numbers = scipy.sparse.csr_array((np.ones(1200), columns.ravel(), np.arange(0, 1201, 2)))
    centers = np.array([numbers[:300].mean(axis=0), numbers[300:].mean(axis=0)])
    model = model_at(centers, sparse=True)
    statistics = statistics_of(ArrayTable("x", numbers), model)
    assert statistics.sample().block.sparse
    assert statistics.encoded.means.shape == (2, gathering.MOST_PROFILED)
    assert Report(model, statistics).descriptions[0] == "high x[99998], low x[99999]"


def test_many_clusters_measure_fewer_columns(rng):
    scope = gathering.Scope.of(model_at(rng.normal(size=(20_000, 100))), ())
    assert 20_000 * len(scope.positions) <= gathering.PROFILED_CELLS
    assert len(scope.shown) == gathering.MOST_SHOWN


def test_a_described_identifier_is_given_up_and_the_page_says_so(report, shops, monkeypatch):
    monkeypatch.setattr(gathering, "MOST_DESCRIBED_PAIRS", 9)
    made = report(shops | {"who": list("abcdefghij")}, k=2, describe="who")
    assert "who" not in made.profile()
    assert "Too many distinct values to describe" in made.html()


def test_a_clipped_row_is_the_furthest_by_its_true_distance(fit, rng):
    x, y = rng.random((2, 500))
    x[0], x[1], y[1] = 1e6, 5, 50  # the second row is the further one once both are clipped
    table, model, _ = fit({"x": x, "y": y}, k=2)
    furthest = statistics_of(table, model).furthest.rows
    assert furthest.block.numbers[:2, 0].tolist() == [1e6, 5]
    assert furthest.costs[0] > 1e11


def test_codes_are_counted_alike_for_any_split(fit):
    columns = {"flag": [0.0, -0.0, 1, 1] * 3, "rating": np.repeat([1.0, 2, 3, 4], 3)}
    table, model, _ = fit(columns, k=2)
    blocks = [model.encoder.reader().read([batch]) for batch in table.table.to_batches(3)]
    split, whole = gather(LocalEngine(blocks), model), statistics_of(table, model)
    assert list(split.codes.columns) == list(whole.codes.columns) == ["flag"]
    assert Report(model, split).segments() == Report(model, whole).segments()
