"""Preparation, names, extra outputs, automatic k and stability, in both libraries."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from pyspark.ml import Pipeline, PipelineModel

import kmeans_spark as on_spark
from kmeans_spark.sklearn import KMeans, KModes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
LINE = np.array([[0.0], [1], [2], [10], [12]])  # the centers are 1 and 11


@pytest.fixture(scope="module")
def shoppers():
    """Three groups, with a long tail in money. Row 0 has a gap, and row 1 lacks most values."""
    rng, group = np.random.default_rng(0), np.repeat([0, 1, 2], [120, 100, 80])
    table = pd.DataFrame(
        {
            "money": np.exp(rng.normal(2.0 * group, 0.4)),
            "age": rng.normal(np.array([25, 65, 45])[group], 2),
            "visits": rng.normal(np.array([30, 20, 5])[group], 1),
        }
    )
    table.loc[0, "money"] = table.loc[1, ["money", "age"]] = np.nan
    return table, [0, -1, *group[2:]]


@pytest.mark.parametrize("as_array", [False, True])
def test_a_frame_or_an_array_is_prepared_and_its_k_found(shoppers, tmp_path, as_array):
    table, groups = shoppers
    rows = table.to_numpy() if as_array else table
    fitted = KMeans("auto", scale="auto", missing="auto", compute_stability=True).fit(rows)
    assert fitted.n_clusters_ == 3 and fitted.labels_.tolist() == groups
    assert fitted.summary_["k_choice"]["method"] == "peak" and fitted.stability_.min() > 0.9
    fitted.save(tmp_path / "model")
    for copy in (KMeans.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert copy.predict(rows).tolist() == groups and copy.model_id_ == fitted.model_id_
    assert fitted.predict_name(rows)[1] is None and not fitted.is_outlier(rows)[1]
    assert np.isnan(fitted.margin(rows)).tolist() == [group < 0 for group in groups]
    fitted.set_params(n_clusters=3, compute_stability=False).fit(rows)
    assert fitted.summary_ is None and fitted.stability_ is None


def test_margins_and_outliers_worked_by_hand():
    fitted = KMeans(2).fit(LINE)
    assert fitted.margin([[1.0], [5], [6], [20]]).tolist() == [10, 2, 0, 10]
    assert fitted.is_outlier([[11.0], [13.9], [14.1]]).tolist() == [False, False, True]


@pytest.mark.parametrize("weights", [[4, 1], np.array([4, 1]), {0: 4}, {"x0": 4}])
def test_a_weight_of_four_is_a_column_twice_as_large(weights):
    rows = np.random.default_rng(0).normal(size=(200, 2))
    weighted = KMeans(3, init=rows[:3], feature_weights=weights).fit(rows)
    stretched = KMeans(3, init=rows[:3] * [2, 1]).fit(rows * [2, 1])
    assert weighted.predict(rows).tolist() == stretched.labels_.tolist()
    assert weighted.inertia_ == pytest.approx(stretched.inertia_)


def test_log_takes_names_or_positions(shoppers):
    table = shoppers[0].dropna()
    by_name, by_position = KMeans(3, log=["money"]), KMeans(3, log=[0])
    assert by_name.fit(table).inertia_ == by_position.fit(table.to_numpy()).inertia_
    assert by_name.inertia_ != KMeans(3).fit(table).inertia_


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"log": [3]}, "log names column 3, but there are 1"),
        ({"log": 3.5}, "log"),
        ({"feature_weights": [1, 2]}, "feature_weights has 2 weights"),
        ({"feature_weights": {0: -1}}, "feature_weights cannot be"),
        ({"cluster_names": list("abc")}, "cluster_names names cluster 2"),
        ({"n_clusters": "auto", "init": lambda *_: None}, "needs a number as n_clusters"),
    ],
)
def test_a_bad_parameter_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).set_params(**parameters).fit(LINE)


def test_sparse_rows_take_no_weights_by_position():
    with pytest.raises(ValueError, match="Sparse rows take no feature_weights"):
        KMeans(2, feature_weights={0: 2}).fit(scipy.sparse.eye(5, format="csr"))


def test_names_can_change_after_the_fit_and_are_saved(tmp_path):
    rows = pd.DataFrame({"city": ["York", "York", "Leeds"]})
    fitted = KModes(2, cluster_names=["North", "West"]).fit(rows)
    assert fitted.predict_name(rows).tolist() == ["North", "North", "West"]
    fitted.set_params(cluster_names={0: "Old town"}).save(tmp_path / "model")
    named, unnamed = KModes.load(tmp_path / "model").cluster_names_
    assert named == "Old town" and "Leeds" in unnamed
    with pytest.raises(ValueError, match="cluster_names names cluster 5"):
        fitted.set_params(cluster_names={5: "None such"}).predict_name(rows)


def test_a_name_for_a_cluster_that_the_fit_did_not_find_is_dropped():
    fitted = KMeans(3, cluster_names=list("abc")).fit([[0.0], [0.0], [1.0]])
    assert fitted.cluster_names_ == ["a", "b"]


@pytest.mark.spark35
def test_a_saved_pipeline_adds_what_scikit_learn_gives(spark, shoppers, tmp_path):
    table, groups = shoppers
    frame = spark.createDataFrame(table.to_numpy().tolist(), list(table))
    added = {f"{kind}Col": kind for kind in ("name", "margin", "outlier", "modelId")}
    estimator = on_spark.KMeans(k="auto", featuresCols=list(table), scale="auto", **added)
    estimator.setParams(handleInvalid="auto", logCols=["money"], featureWeights={"age": 2})
    estimator.setParams(clusterNames={0: "Young"}, computeStability=True)
    Pipeline(stages=[estimator]).save(str(tmp_path / "unfitted"))
    pipeline = Pipeline.load(str(tmp_path / "unfitted")).fit(frame)
    [model] = pipeline.stages
    assert (model.getK(), model.getClusterNames()) == (3, {0: "Young"})
    assert min(model.summary.clusterStability) > 0.9
    model.setClusterNames({1: "=Old"})
    pipeline.save(str(tmp_path / "fitted"))
    scored = PipelineModel.load(str(tmp_path / "fitted")).transform(frame).collect()

    local = KMeans("auto", scale="auto", missing="auto", log=["money"], feature_weights={"age": 2})
    local.set_params(cluster_names={1: "=Old"}).fit(table)
    assert [-1 if row.prediction is None else row.prediction for row in scored] == groups
    assert [row.name for row in scored] == local.predict_name(table).tolist()
    assert [bool(row.outlier) for row in scored] == local.is_outlier(table).tolist()
    margins = np.array([row.margin for row in scored], float)
    np.testing.assert_allclose(margins, local.margin(table), rtol=1e-6)
    assert {row.modelId for row in scored} == {model.modelId}
    [stage] = (tmp_path / "fitted/stages").iterdir()
    assert KMeans.load(stage).cluster_names_ == local.cluster_names_


def test_auto_skips_gaps_in_one_column_and_needs_a_fit_that_had_it(spark):
    frame = spark.createDataFrame([([0.0, 0.0],), ([5.0, 5.0],), ([5.0, None],)], ["features"])
    model = on_spark.KMeans(handleInvalid="auto", modelIdCol="id").fit(frame)
    scored = model.setFeaturesCol("v").transform(frame.toDF("v")).collect()
    assert [row[1:] for row in scored] == [(at, model.modelId) for at in (0, 1, None)]
    with pytest.raises(ValueError, match="handleInvalid can be auto only if"):
        on_spark.KMeans().fit(frame.limit(2)).setHandleInvalid("auto").transform(frame)
