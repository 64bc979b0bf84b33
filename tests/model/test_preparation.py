"""`scale auto`, `log`, `missing auto`, feature weights, and the columns that a model can add."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from kmeans_spark.core.block import Block
from kmeans_spark.core.errors import InputError
from kmeans_spark.features.histograms import distributions
from kmeans_spark.model.evaluation import Assessment, check_batch
from kmeans_spark.model.outputs import OUTPUTS, predict_columns
from kmeans_spark.model.storage import data_row, from_data
from tests.fits import blobs, columns, fit_locally

GROUP = np.arange(900) % 3


def shoppers(seed=0):
    """Three groups, in skewed spending and visits, beside a balance that may be negative."""
    rng = np.random.default_rng(seed)
    return {
        "spend": np.exp(rng.normal(4 + 1.5 * GROUP, 0.5)).round(2),
        "visits": np.exp(rng.normal(3 + (GROUP == 1) * 2, 0.4)).round(),
        "balance": (np.exp(rng.normal(6 + GROUP, 0.6)) - 600).round(),
    }


def prepared(data, k=3, **settings):
    return fit_locally(data, k=k, scale="auto", **settings)


def outputs(model, data, kinds=tuple(OUTPUTS)):
    table, reader = pa.table(data), model.encoder.reader()
    found = predict_columns(model, reader, kinds, [table[n].combine_chunks() for n in reader.names])
    assert [column.type for column in found] == [OUTPUTS[kind] for kind in kinds]
    return dict(zip(kinds, (column.to_pylist() for column in found), strict=True))


@given(st.integers(0, 99), st.sampled_from([0, 1.7e9]), st.sampled_from([1.0, 1e18]))
def test_the_histogram_gives_percentiles_even_beside_a_wild_value(seed, offset, wild):
    values = np.r_[offset + np.random.default_rng(seed).lognormal(0, 2, 3000) - 1, wild]
    blocks = Block.of(values[:, None]).split(3)

    def scan(function, _):
        a, b, c = map(function, blocks)
        return c.merge(a).merge(b)

    [found] = distributions(scan, np.zeros(1, int), values.min()[None], values.max()[None])
    assert found.weights.sum() == len(values)
    for share in (0.05, 0.25):
        low, high = found.between(share)
        assert np.mean(values < low) == pytest.approx(share, abs=0.08)
        assert np.mean(values > high) == pytest.approx(share, abs=0.08)


def test_long_tails_do_not_decide_and_centers_keep_their_units():
    data = shoppers()
    result = prepared(data)
    assert adjusted_rand_score(GROUP, result.labels) > 0.9
    assert adjusted_rand_score(GROUP, fit_locally(data, k=3).labels) < 0.5
    assert all(done["compressed"] for done in result.model.encoder.preparation().values())
    means = [np.mean(data["spend"][group == GROUP]) for group in range(3)]
    assert sorted(result.centers[:, 0]) == pytest.approx(means, rel=0.1)


@pytest.mark.parametrize("factor", [1000, 1.02, 1e-6])
@pytest.mark.parametrize("name", ["spend", "balance"])
def test_a_unit_changes_no_label(name, factor):
    data = shoppers() | {"city": np.array(["a", "b"])[np.arange(900) % 2]}
    changed = prepared(data | {name: data[name] * factor}, k=7)
    assert changed.labels.tolist() == prepared(data, k=7).labels.tolist()


def test_an_age_does_not_outweigh_ratings_at_any_unit():
    rng = np.random.default_rng(0)
    ratings = np.clip((rng.normal(size=(900, 6)) + 2 + 2 * (GROUP == 0)[:, None]).round(), 1, 5)
    age = rng.uniform(18, 70, 900)
    for factor in (0.05, 0.1, 0.5, 1, 1.02):
        labels = prepared(columns(ratings) | {"age": age * factor}, k=2).labels
        assert adjusted_rand_score(GROUP == 0, labels) > 0.9


def test_like_ranges_and_lists_are_left_alone():
    rows = np.random.default_rng(0).random((500, 2)) * [1, 1.2]
    assert prepared(columns(rows)).cost == fit_locally(columns(rows), k=3).cost
    lists = {"v": list(np.exp(3 * rows) * [1, 1000])}
    assert prepared(lists).cost == fit_locally(lists, k=3).cost


def test_the_weight_of_a_column_changes_gradually_with_its_range():
    rows = np.random.default_rng(0).random((500, 2))
    variances = []
    for factor in 1.02 ** np.arange(30):
        encoder = prepared(columns(rows * [1, factor]), k=1).model.encoder
        scale = encoder.scale if encoder.scaled else np.ones(2)
        variances.append((factor / scale[1] * scale[0]) ** 2)
    assert np.abs(np.diff(np.log(variances))).max() < 0.1


@pytest.mark.parametrize("share", [0.5, 0.02])
@pytest.mark.parametrize("kind", [int, bool, str])
def test_one_flag_neither_takes_over_nor_buys_a_cluster(share, kind):
    flag = (np.random.default_rng(1).random(900) < share).astype(kind)
    result = prepared(shoppers() | {"flag": flag})
    assert adjusted_rand_score(GROUP, result.labels) > 0.85


def test_a_code_does_not_split_the_groups():
    code = np.random.default_rng(1).integers(1, 9, 900)
    assert (
        adjusted_rand_score(GROUP, prepared(shoppers() | {"region_code": code}, "auto").labels)
        > 0.85
    )


def test_a_far_group_of_a_few_percent_is_not_clipped_away():
    rng, big = np.random.default_rng(1), np.arange(1000) < 40
    spend = np.where(big, rng.normal(50_000, 5000, 1000), rng.normal(500, 100, 1000))
    labels = prepared({"spend": spend, "visits": rng.normal(20, 4, 1000)}).labels
    assert (labels == labels[0]).tolist() == big.tolist()


def test_whole_numbers_do_not_each_get_a_cluster():
    rng, big = np.random.default_rng(1), np.arange(1000) < 300
    spend = np.where(big, rng.normal(50_000, 5000, 1000), rng.normal(500, 100, 1000))
    assert (
        prepared({"spend": spend, "visits": rng.normal(20, 4, 1000).round()}, "auto").model.k == 2
    )
    ratings = prepared(columns(rng.integers(1, 6, (800, 2))), "auto").summary
    assert ratings["k"] <= 6 and ratings["k_choice"]["method"] == "elbow"


def test_a_checkbox_is_a_flag_and_not_a_mostly_empty_column():
    boxes = {f"p{group}": np.where(group == GROUP, "yes", "") for group in range(3)}
    result = prepared(boxes | {"age": np.r_[np.nan, np.arange(899) % 50]}, features=[])
    assert (result.summary["left_out"], result.summary["rows_skipped"]) == ({}, 0)


def test_a_wild_value_pulls_no_center_but_is_seen_as_far_out():
    data = columns(blobs(600, 2, 3) * [1, 50])
    before, data["c0"][0] = prepared(data).centers, 1e9
    result = prepared(data)
    assert np.sort(result.centers[:, 0]) == pytest.approx(np.sort(before[:, 0]), abs=0.2)
    found = outputs(result.model, data)
    assert found["distance"][0] > 1e6 and found["outlier"][0]
    assert sum(found["outlier"]) < 6


def test_a_wild_value_in_a_compressed_column_is_an_outlier_among_skipped_rows():
    data = shoppers()
    data["spend"][0] = data["visits"][0] = np.nan
    data["spend"][5] *= 1000
    found = outputs(prepared(data).model, data)
    assert found["outlier"][:6] == [None, False, False, False, False, True]
    assert found["distance"][5] == max(found["distance"][1:])


def test_both_engines_and_any_partitioning_agree(fit):
    data = shoppers() | {"w": np.arange(900) % 3 * 1.0, "city": np.array(["a", "b"])[GROUP % 2]}
    data["spend"][::7] = np.nan
    options = {"k": 4, "scale": "auto", "weight": "w", "feature_weights": "visits=2,city=3"}
    here, there = fit_locally(data, **options), fit(data, partitions=7, **options)
    assert there.labels.tolist() == here.labels.tolist()
    np.testing.assert_allclose(
        there.centers[:, :3].astype(float), here.centers[:, :3].astype(float)
    )


def test_weights_prepare_like_repeated_rows():
    data, copies = shoppers(), np.arange(900) % 4
    data["spend"][0] = 1e12  # of weight 0
    weighted = prepared(data | {"w": copies}, weight="w").model.encoder
    repeated = prepared({n: values.repeat(copies) for n, values in data.items()}).model.encoder
    np.testing.assert_allclose(weighted.scale, repeated.scale)
    np.testing.assert_allclose(weighted.tails.knee, repeated.tails.knee)


def test_logs_can_be_named_or_turned_off():
    def compressed(**settings):
        encoder = fit_locally(shoppers(), k=3, **settings).model.encoder
        return [name for name, done in encoder.preparation().items() if done["compressed"]]

    assert compressed(scale="auto", log="none") == compressed(scale="standard") == []
    assert compressed(scale="auto", log="spend") == ["spend"]
    assert compressed(scale="standard", log="auto") == ["spend", "visits", "balance"]
    one = fit_locally(shoppers(), k=1, scale="standard", log="spend")
    assert one.cost == pytest.approx(3 * 900)
    assert one.centers[0, 0] < shoppers()["spend"].mean() / 1.5
    with pytest.raises(InputError, match='--log names "spnd"'):
        compressed(log="spnd")


@pytest.mark.parametrize("algorithm", ["kmeans", "kmedians", "kprototypes"])
def test_a_feature_weight_multiplies_its_share_of_the_cost(algorithm):
    data = {"x": [0.0, 2.0], "y": [0.0, 2.0]} | ({"c": ["a", "b"]} if "proto" in algorithm else {})
    weights = dict(zip(data, [3, 0.5, 7], strict=False))
    settings = {"gamma": 1} if "c" in data else {}
    result = fit_locally(data, k=1, algorithm=algorithm, feature_weights=weights, **settings)
    assert result.cost == pytest.approx(2 * 3 + 2 * 0.5 + 7 * ("c" in data))
    assert result.centers[0, :2].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("weights", "message"), [("z=2", 'names "z"'), ("x=0", "greater than 0"), ("x", "name=number")]
)
def test_bad_feature_weights_are_refused(weights, message):
    with pytest.raises(InputError, match=message):
        fit_locally({"x": [0.0, 2.0]}, k=1, feature_weights=weights)


def test_a_row_with_most_of_its_values_gets_a_cluster(fit):
    data = shoppers() | {"note": np.where(np.arange(900) < 300, np.arange(900) % 7, np.nan)}
    data["spend"][:2] = data["visits"][1] = np.nan
    result = fit(data, k=3, scale="auto", features=[])
    assert result.summary["left_out"] == {"note": "mostly empty"}
    assert (result.labels[:3] >= 0).tolist() == [True, False, True]


@pytest.mark.parametrize("name", ["spend", "city"])
def test_a_batch_that_lost_a_column_is_refused_by_name(name):
    data = shoppers() | {"city": np.array(["a", "b"])[GROUP % 2]}
    model = prepared(data).model

    def check(share):
        gaps = pa.array(data[name], mask=np.arange(900) < share * 900)
        raw = model.encoder.reader().read(pa.table(data | {name: gaps}).to_batches())
        assigned = model.assign(raw)
        assert assigned.usable is None
        check_batch(model, Assessment.of(model, raw, assigned), None)

    check(0.05)
    with pytest.raises(InputError, match=f'"{name}" is missing in 60% of the rows, against 0%'):
        check(0.6)


def test_a_column_that_had_many_gaps_is_still_missed_when_it_is_gone():
    data = shoppers()
    data["spend"][:600] = np.nan
    model = prepared(data).model
    raw = model.encoder.reader().read(pa.table(data | {"spend": np.full(900, np.nan)}).to_batches())
    with pytest.raises(InputError, match='"spend" is missing in 100%'):
        check_batch(model, Assessment.of(model, raw, model.assign(raw)), None)


def test_serial_numbers_with_gaps_are_no_feature_but_dense_measurements_are():
    rng = np.random.default_rng(0)
    data = {"X": rng.choice(3000, 900, replace=False) + 61000, "pay": rng.integers(3000, size=900)}
    assert list(fit_locally(data, k=2, features=[]).summary["left_out"]) == ["X"]


def test_margin_and_names_are_as_defined():
    result = fit_locally({"x": [0.0, 0, 0, 10, 10, 30]}, k=3, cluster_names='0=Low,"2=High, rare"')
    found = outputs(result.model, {"x": [4.0, 11, 28, None]})
    assert found["margin"] == [2, 10, 16, None]
    assert found["name"] == ["Low", "cluster 1", "High, rare", None]
    assert found["model_id"] == [result.summary["model_id"]] * 4
    with pytest.raises(InputError, match="names cluster 3, but k is 3"):
        fit_locally({"x": [0.0, 1, 2]}, k=3, cluster_names="3=None")


def test_a_saved_or_continued_model_keeps_all_of_this():
    data = shoppers() | {"city": np.array(["a", "b"])[GROUP % 2], "v": list(np.eye(3)[GROUP])}
    first = prepared(data, feature_weights="spend=2,city=2", cluster_names=["A", "B"])
    loaded, _ = from_data(data_row(first.model), str, "it")
    assert outputs(loaded, data) == outputs(first.model, data)
    assert data_row(first.model)["format_version"].to_pylist() == [2]
    again = fit_locally(data, previous=loaded, cluster_names="2=C")
    assert (again.model.names, again.cost) == (("A", "B", "C"), pytest.approx(first.cost))
    assert again.labels.tolist() == first.labels.tolist()


def test_a_model_that_needs_nothing_new_keeps_the_first_format():
    model = fit_locally(shoppers(), k=2, scale="standard", missing="impute").model
    assert data_row(model)["format_version"].to_pylist() == [1]
