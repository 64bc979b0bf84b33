"""Where the libraries save a model, and what they replace."""

from pathlib import Path

import pytest
from pyspark.ml.linalg import Vectors

import kmeans_spark
from kmeans_spark import sklearn as library
from kmeans_spark.core.errors import InputError


@pytest.mark.parametrize(
    "path",
    ["s3://bucket/m", Path("s3://bucket/m"), "dbfs:/m", "gs://me:hunter2@shelf/m", "table:m"],
)
def test_without_spark_a_uri_is_refused(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    for use in (library.KMeans(1).fit([[1.0]]).save, library.KMeans.load):
        with pytest.raises(InputError, match="not a local path") as refused:
            use(path)
        assert "hunter2" not in str(refused.value)
    assert not list(tmp_path.iterdir())


def test_a_file_uri_is_a_local_path(tmp_path):
    library.KMeans(1).fit([[3.0]]).save((tmp_path / "a model").as_uri())
    assert library.KMeans.load(tmp_path / "a model").cluster_centers_.tolist() == [[3.0]]


@pytest.fixture
def writer(spark):
    rows = spark.createDataFrame([(Vectors.dense(x),) for x in (1.0, 2.0)], ["features"])
    return kmeans_spark.KMeans(k=2).fit(rows).write().overwrite()


def assert_spares_files_and_keeps_the_mode(save, path):
    save(str(path))
    for name in (".env", "data/mine.parquet", "metadata/notes.txt"):
        (path / name).write_text("mine")
        with pytest.raises(InputError, match=name):
            save(str(path))
        (path / name).unlink()
    path.chmod(0o700)
    save(str(path))
    assert path.stat().st_mode & 0o777 == 0o700


def test_scikit_learn_overwrites_only_a_model(tmp_path):
    model = library.KMeans(1).fit([[1.0]])
    assert_spares_files_and_keeps_the_mode(lambda to: model.save(to, True), tmp_path / "m")


def test_pyspark_overwrites_only_a_model(writer, tmp_path):
    assert_spares_files_and_keeps_the_mode(writer.save, tmp_path / "m")


def test_the_way_of_saving_over_connect_spares_a_file_too(writer, tmp_path, monkeypatch):
    writer.save(str(tmp_path))
    monkeypatch.setattr("kmeans_spark.io.persistence.pyspark_ml.is_connect", lambda _: True)
    writer.save(str(tmp_path))
    (mine := tmp_path / "metadata/notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        writer.save(str(tmp_path))
    assert mine.exists()
