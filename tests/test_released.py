"""Pickles and a Pipeline that the first release saved still load, and predict as they did."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest
from pyspark.ml import PipelineModel
from sklearn.base import clone

FOLDER = Path(__file__).parent / "fixtures/libraries"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
ROWS = pd.read_csv(FOLDER.parent / "models/rows.csv")


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"pipeline"}))
def test_a_pickled_estimator(name):
    estimator = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    rows = ROWS[estimator.feature_names_in_]
    assert estimator.predict(rows).tolist() == EXPECTED[name]["labels"]
    assert estimator.score(rows) == pytest.approx(EXPECTED[name]["score"], rel=1e-12)
    assert estimator.profile(rows)["size"].sum() == len(rows)
    assert clone(estimator).fit_predict(rows).tolist() == EXPECTED[name]["labels"]


@pytest.mark.spark35
def test_a_saved_pipeline(spark):
    rows = spark.createDataFrame(ROWS.to_numpy().tolist(), list(ROWS))
    scored = PipelineModel.load(str(FOLDER / "pipeline")).transform(rows).collect()
    for column, expected in EXPECTED["pipeline"].items():
        assert [row[column] for row in scored] == pytest.approx(expected, rel=1e-12)
