"""The several nearest clusters, through each interface."""

import json

import numpy as np
import pandas as pd
import pytest

import kmeans_spark
from kmeans_spark.sklearn import KMeans

ROWS = pd.DataFrame({"x": [0.0, 0, 0, 10, 10, 30]})
NEW = pd.DataFrame({"x": [4.0, 28, np.nan], "id": [1, 2, 3]})
CLUSTERS, DISTANCES = [[0, 1], [2, 1]], [[4, 6], [2, 18]]


def test_scikit_learn_gives_two_arrays_of_at_most_k_columns():
    model = KMeans(3, missing="skip").fit(ROWS)
    labels, distances = model.predict_nearest(NEW[["x"]], 2)
    assert labels.tolist() == [*CLUSTERS, [-1, -1]]
    np.testing.assert_array_equal(distances, [*DISTANCES, [np.nan] * 2])
    assert model.predict_nearest(ROWS, 9)[0].shape == (6, 3)


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_the_command_adds_two_lists(cli, tmp_path, engine, form):
    KMeans(3, missing="skip").fit(ROWS).save(tmp_path / "model")
    NEW.to_parquet(tmp_path / "in.parquet")
    options = "--nearest", 2, "--out-format", form, "--engine", engine
    run = cli("predict", tmp_path / "in.parquet", "--model", tmp_path / "model", *options)
    for name, expected in (("nearest", CLUSTERS), ("nearest_distances", DISTANCES)):
        cells = [row[name] for row in run.assignments]
        lists = [json.loads(cell or "null") for cell in cells] if form == "csv" else cells
        assert lists == [*expected, None]


@pytest.mark.spark35
def test_pyspark_adds_pairs(spark):
    estimator = kmeans_spark.KMeans(
        k=3, featuresCols=["x"], nearestCol="near", handleInvalid="keep"
    )
    scored = estimator.fit(spark.createDataFrame(ROWS)).transform(spark.createDataFrame(NEW))
    rows = scored.orderBy("id").select("near.cluster", "near.distance").collect()
    assert [*map(tuple, rows)] == [*zip(CLUSTERS, DISTANCES, strict=True), (None, None)]
