"""The pyspark.ml interface."""

import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pyspark.ml.clustering as mllib
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.evaluation import ClusteringEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import functions as F

import kmeans_spark as ours
import kmeans_spark.sklearn as in_process

both_libraries = pytest.mark.parametrize("library", [mllib, ours], ids=["mllib", "ours"])
both_classes = pytest.mark.parametrize("name", ["KMeans", "BisectingKMeans"])


@pytest.fixture(scope="module")
def points(spark):
    rows = [
        (Vectors.dense(0, 0), 2.0),
        (Vectors.sparse(2, {1: 1}), 2.0),
        (Vectors.dense(9, 8), 1.0),
        (Vectors.dense(8, 9), 1.0),
        (Vectors.dense(8.5, 8.5), 1.0),
    ]
    return spark.createDataFrame(rows, ["features", "w"])


def predicted(model, frame):
    return [row.prediction for row in model.transform(frame).collect()]


@pytest.mark.spark35
@both_libraries
@both_classes
def test_one_program_runs_on_both_libraries(points, tmp_path, library, name):
    estimator = getattr(library, name)(k=3).setK(2).setSeed(1).setWeightCol("w").setMaxIter(10)
    estimator.save(str(tmp_path / "estimator"))
    model = type(estimator).load(str(tmp_path / "estimator")).fit(points).setPredictionCol("group")
    centers = model.clusterCenters()
    np.testing.assert_allclose(sorted(map(list, centers)), [[0, 0.5], [8.5, 8.5]])
    groups = [row.group for row in model.transform(points).collect()]
    assert groups == [model.predict(row.features) for row in points.collect()]
    assert dict(model.transform(points).dtypes)["group"] == "int"
    summary = model.summary
    assert (model.hasSummary, summary.k, sorted(summary.clusterSizes)) == (True, 2, [2, 3])
    assert (summary.featuresCol, summary.predictionCol, summary.cluster.count()) == (
        "features",
        "prediction",
        5,
    )
    assert summary.predictions.columns == ["features", "w", "prediction"]
    assert summary.trainingCost == pytest.approx(2)
    assert summary.numIter >= 1
    assert (model.getK(), model.getDistanceMeasure(), model.uid) == (2, "euclidean", estimator.uid)
    path = str(tmp_path / "model")
    model.save(path)
    with pytest.raises(Exception, match="already exists"):
        model.save(path)
    model.write().overwrite().save(path)
    loaded = type(model).load(path)
    assert (loaded.hasSummary, loaded.getPredictionCol(), loaded.uid) == (False, "group", model.uid)
    np.testing.assert_array_equal(loaded.clusterCenters(), centers)
    with pytest.raises(Exception, match="manhattan"):
        estimator.setDistanceMeasure("manhattan").fit(points)


@both_classes
def test_every_public_name_of_mllibs_classes_is_there(points, name):
    theirs, mine = getattr(mllib, name)(), getattr(ours, name)()
    pairs = [(theirs, mine), (theirs.fit(points), mine.fit(points))]
    for a, b in [*pairs, (pairs[1][0].summary, pairs[1][1].summary)]:
        assert {n for n in dir(a) if not n.startswith("_")} - set(dir(b)) == set()
    assert theirs.getK() == mine.getK()


def test_a_saved_pipeline_predicts_the_same_in_a_new_process(spark, tmp_path):
    frame = spark.createDataFrame([(float(x), float(x % 2)) for x in (0, 1, 2, 30, 31)], ["a", "b"])
    stages = [VectorAssembler(inputCols=["a", "b"], outputCol="features"), ours.KMeans()]
    Pipeline(stages=stages).fit(frame).save(str(tmp_path / "pipeline"))
    code = f"""
import os
os.environ.pop("PYSPARK_PYTHON", None)
from pyspark.ml import PipelineModel
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
frame = spark.sql("SELECT * FROM VALUES (29.0, 0.0), (3.0, 0.0) AS t(a, b)")
model = PipelineModel.load({str(tmp_path / "pipeline")!r})
print([row.prediction for row in model.transform(frame).collect()])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "[1, 0]", done.stderr


def test_a_cross_validator_tunes_k(spark):
    rows = [(Vectors.dense(10 * (at % 3) + at / 100, 0),) for at in range(60)]
    estimator = ours.KMeans()
    grid = ParamGridBuilder().addGrid(estimator.k, [2, 3]).build()
    tuning = CrossValidator(
        estimator=estimator,
        estimatorParamMaps=grid,
        evaluator=ClusteringEvaluator(),
        numFolds=2,
        parallelism=2,
    )
    assert tuning.fit(spark.createDataFrame(rows, ["features"])).bestModel.getK() == 3


@pytest.mark.spark35
def test_plain_columns_of_any_type_and_name_work_and_others_pass_through(spark):
    schema = (
        "`a.b` decimal(6,2), `c d` boolean, `e``f` string, `年龄` short, "
        "code long, other map<string,date>"
    )
    low, high = (
        (Decimal("1.10"), True, "x", 1, 2**60 + 1, {"on": date(2020, 1, 1)}),
        (Decimal("9.25"), False, None, 9, None, None),
    )
    frame = spark.createDataFrame([low, low, high], schema)
    model = ours.KPrototypes(
        featuresCols=frame.columns[:5], categoricalCols=["code"], distanceCol="far"
    ).fit(frame)
    assert [list(center) for center in model.clusterCenters()] == [
        [1.1, "true", "x", 1, str(2**60 + 1)],
        [9.25, "false", None, 9, None],
    ]
    assert [tuple(row) for row in model.transform(frame).collect()] == [
        (*low, 0, 0),
        (*low, 0, 0),
        (*high, 1, 0),
    ]
    assert model.predict([9.0, False, None, 8, None]) == 1
    means = ours.KMeans(featuresCols=["a.b", "c d"]).fit(frame)
    assert np.array(means.clusterCenters()).tolist() == [[1.1, 1], [9.25, 0]]


@pytest.mark.spark35
def test_long_sparse_vectors_stay_sparse(spark):
    size = 2_000_000  # dense, a batch of these would not fit in memory
    rows = [
        (Vectors.sparse(size, {at % 2: 1.0, size - 1 - at % 2: 2.0 + at}),) for at in range(301)
    ]
    frame = spark.createDataFrame(rows, ["features"])
    model = ours.KMeans(distanceMeasure="cosine", initMode="k-means++").fit(frame)
    assert predicted(model, frame) == [at % 2 for at in range(301)]


@pytest.mark.spark35
def test_invalid_rows_follow_handle_invalid(spark):
    frame = spark.createDataFrame(
        [([0.0, 0.0],), ([5.0, 5.0],), ([5.0, None],), (None,)], "features array<float>"
    )
    with pytest.raises(ValueError, match=r'"features" has a missing.*handleInvalid'):
        ours.KMeans().fit(frame)
    model = ours.KMeans(handleInvalid="keep").fit(frame)
    assert predicted(model, frame) == [0, 1, None, None]
    assert predicted(model.setHandleInvalid("skip"), frame) == [0, 1]
    vectors = spark.createDataFrame([(Vectors.dense(5, 4),), (None,)], ["v"])
    assert predicted(model.setHandleInvalid("keep").setFeaturesCol("v"), vectors) == [1, None]


@pytest.mark.spark35
@pytest.mark.parametrize("size", [2, 1000])
def test_vectors_straight_from_parquet_or_the_cache_are_predicted(spark, cli, tmp_path, size):
    rows = [(at % 2, Vectors.sparse(size, {at % 2: 1.0})) for at in range(9)]
    spark.createDataFrame(rows, ["odd", "features"]).write.parquet(path := str(tmp_path / "rows"))
    frame = spark.read.parquet(path)
    for source in (frame, frame.select("features", "odd").cache()):
        for estimator in (ours.KMeans(), ours.KMeans(featuresCols=["odd"])):
            found = estimator.fit(source).transform(source).collect()
            assert len(found) == 9 and all(row.prediction == row.odd for row in found)
    source.unpersist()
    written = cli("fit", path, "--k", 2, "--engine", "spark", "--no-report").assignments
    assert len(written) == 9 and all(row["cluster"] == row["odd"] for row in written)


def test_dense_and_null_rows_among_sparse_vectors_are_read(spark):
    sparse = [(Vectors.sparse(1000, {at % 2: 1.0}),) for at in range(31)]
    frame = spark.createDataFrame(
        [*sparse, (Vectors.dense([0, 1] + [0] * 998),), (None,)], ["features"]
    )
    model = ours.KMeans(handleInvalid="keep").fit(frame)
    assert model.summary.trainingCost == 0
    assert predicted(model, frame)[-4:] == [0, 1, 0, None]


def test_transform_is_lazy_and_sends_only_the_features(spark, points):
    model = ours.KMeans().fit(points)
    failing = points.withColumn("never", F.raise_error("evaluated"))
    transformed = model.transform(failing)
    assert (
        transformed.select("prediction").count()
        == len(transformed.select("prediction").collect())
        == 5
    )


def test_a_stream_is_transformed(spark, tmp_path):
    frame = spark.createDataFrame([(1.0,), (2.0,), (50.0,)], "x double")
    frame.write.parquet(str(tmp_path / "in"))
    model = ours.KMedians(featuresCols=["x"]).fit(frame)
    stream = model.transform(spark.readStream.schema("x double").parquet(str(tmp_path / "in")))
    writer = stream.writeStream.format("memory").queryName("scored").trigger(availableNow=True)
    writer.option("checkpointLocation", str(tmp_path / "state")).start().awaitTermination()
    assert sorted(map(tuple, spark.table("scored").collect())) == [(1, 0), (2, 0), (50, 1)]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"k": 0}, "k cannot be 0"),
        ({"maxIter": -1}, "maxIter cannot be -1"),
        ({"initMode": "best"}, "initMode cannot be 'best'"),
        ({"solver": "fast"}, "solver cannot be 'fast'"),
        ({"featuresCol": "featurs"}, 'Did you mean "features"'),
        ({"predictionCol": "W"}, "already exists"),
        ({"k": 3, "initialCenters": [[0, 0], [1, 1]]}, "k is 3, but 2 starting"),
    ],
)
def test_a_bad_value_is_named(points, values, message):
    with pytest.raises(ValueError, match=message):
        ours.KMeans(**values).fit(points)


def test_given_centers_keep_their_numbers(points):
    model = ours.KMeans(initialCenters=[Vectors.dense(0, 0), np.array([9, 9])]).fit(points)
    assert predicted(model, points) == [0, 0, 1, 1, 1]
    assert model.computeCost(points) == pytest.approx(model.summary.trainingCost)


@pytest.mark.spark35
@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_models_move_from_and_to_mllib(spark, tmp_path, distance):
    rows = np.random.default_rng(0).normal(size=(60, 3))
    frame = spark.createDataFrame([(Vectors.dense(row),) for row in rows], ["v"])
    theirs = mllib.KMeans(k=4, featuresCol="v", distanceMeasure=distance, maxIter=2).fit(frame)
    theirs.save(str(tmp_path / "theirs"))
    expected, model = predicted(theirs, frame), ours.KMeansModel.load(str(tmp_path / "theirs"))
    assert predicted(model, frame) == expected
    assert in_process.KMeans.load(tmp_path / "theirs").predict(rows).tolist() == expected
    model.write().format("mllib").save(str(tmp_path / "back"))
    assert predicted(mllib.KMeansModel.load(str(tmp_path / "back")), frame) == expected


def test_the_command_line_takes_an_mllib_model(spark, points, cli, tmp_path):
    theirs = mllib.KMeans(seed=3).fit(points)
    theirs.save(str(tmp_path / "theirs"))
    points.coalesce(1).write.parquet(str(tmp_path / "rows"))
    for command in (["predict", "--model"], ["fit", "--no-report", "--previous"]):
        done = cli(command[0], tmp_path / "rows", *command[1:], tmp_path / "theirs")
        assert [row["cluster"] for row in done.assignments] == predicted(theirs, points)


def test_a_model_of_any_interface_predicts_the_same_in_the_others(spark, cli, tmp_path):
    import pandas as pd

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"kind": rng.choice(["a", "b", "c"], 50), "x": rng.normal(size=50)})
    table.to_csv(tmp_path / "rows.csv", index=False)
    frame = spark.createDataFrame(table)
    cli("fit", tmp_path / "rows.csv", "--k", 3, "--scale", "standard", out=tmp_path / "cli")
    ours.KPrototypes(k=3, featuresCols=["kind", "x"]).fit(frame).save(str(tmp_path / "spark"))
    fitted = in_process.KPrototypes(3).fit(table)
    fitted.save(tmp_path / "sklearn")
    for path in (tmp_path / "cli" / "model", tmp_path / "spark", tmp_path / "sklearn"):
        assigned = cli("predict", tmp_path / "rows.csv", "--model", path).assignments
        assert [int(row["cluster"]) for row in assigned] == fitted.labels_.tolist()
        assert predicted(ours.KPrototypesModel.load(str(path)), frame) == fitted.labels_.tolist()
        assert in_process.KPrototypes.load(path).predict(table).tolist() == fitted.labels_.tolist()


def test_fitted_models_of_both_libraries_show_their_clusters(points):
    rows = np.array([row.features.toArray() for row in points.collect()])
    on_spark, local = ours.KMeans().fit(points), in_process.KMeans(2).fit(rows)
    for model, data in ((on_spark, None), (on_spark, points), (local, rows)):
        assert model.profile(data)["size"].tolist() == [3, 2]
        assert "<table" in model._repr_mimebundle_()["text/html"]
    assert local.plot(rows).axes
    assert "<html" in on_spark.report().html()


@pytest.mark.spark
@pytest.mark.cluster
def test_the_estimators_work_over_spark_connect(tmp_path):
    script = __file__.replace("test_clustering.py", "over_connect.py")
    done = subprocess.run([sys.executable, script, str(tmp_path)], capture_output=True, text=True)
    assert done.stdout.strip().endswith("all checked"), done.stderr[-3000:]
