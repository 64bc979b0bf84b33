"""The engine and the command line over Spark Connect, with the server in a process of its own."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from kmeans_spark.core.errors import InputError
from kmeans_spark.spark import resources
from kmeans_spark.spark.frames import FrameTable
from tests.spark.fits import (
    FLAGS,
    Disturbed,
    assert_one_set_of_rows_is_fitted,
    assert_undisturbed,
    assert_undisturbed_output,
    fit,
    frame,
    random_frames,
    scratch,
    table,
)
from tests.spark.processes import (
    LOOPBACK,
    PATIENCE,
    SPARK_HOME,
    conf_flags,
    driver,
    environment,
    free_port,
    inside,
    running,
    spark_folder,
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    pytest.importorskip("grpc", reason="Spark Connect needs the connect extra")
    folder, port = tmp_path_factory.mktemp("connect"), free_port()
    settings = LOOPBACK | {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
    }
    command = [SPARK_HOME / "bin/spark-submit", "--master", "local[2]", *conf_flags(settings)]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    env = environment(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_DIRS=folder)
    with running([*command, "spark-internal"], folder / "log", env, "Connect server started"):
        yield f"sc://127.0.0.1:{port}", folder


@pytest.fixture(scope="module")
def client(server):
    url, folder = server
    with driver(url, {}, folder) as run:
        yield run


@contextmanager
def serverless(spark, hide_settings=True):
    """As on platforms that refuse to persist, and to show or change settings."""
    refusal = RuntimeError("not supported on serverless compute")
    conf = type(spark.conf)
    with (
        mock.patch.object(type(frame(spark)), "persist", side_effect=refusal) as persist,
        mock.patch.object(conf, "set", side_effect=refusal),
        mock.patch.object(conf, "get", refusing(refusal) if hide_settings else conf.get),
    ):
        yield
    assert persist.called


def refusing(error):
    """Every setting but those that PySpark's own client cannot do without."""
    from pyspark.sql.connect.conf import RuntimeConf

    get = RuntimeConf.get

    def hidden(conf, name, *default):
        if not name.startswith("spark.sql."):
            raise error
        return get(conf, name, *default)

    return hidden


def looking(seen):
    return lambda _: seen.append(scratch(spark_folder()))


@inside("client")
def test_the_rows_cross_once_and_give_the_same_model(spark, folder):
    seen = []
    assert_undisturbed(Disturbed(frame(spark), {1: looking(seen), 5: looking(seen)}).fit())
    assert len(seen[0]) == 2 and seen[0] == seen[1]
    assert not scratch(spark_folder(), "") and not spark.getTags()


@inside("client")
def test_lost_files_are_loaded_again(spark, folder):
    lose = {2: lambda _: shutil.rmtree(scratch(spark_folder())[0])}
    assert_undisturbed(Disturbed(frame(spark), lose).fit())
    assert not scratch(spark_folder(), "")


@inside("client")
def test_many_small_partitions_are_merged_to_the_servers_cores(spark, folder):
    seen = []
    assert_undisturbed(Disturbed(frame(spark, 12), {2: looking(seen)}).fit())
    assert len(seen[0]) == 2


@inside("client")
def test_large_results_are_merged_on_the_server(spark, folder):
    counts, collect = [], type(frame(spark)).collect

    def counting(rows):
        counts.append(len(collected := collect(rows)))
        return collected

    with (
        mock.patch.object(resources, "COLLECT_BYTES", 100),
        mock.patch.object(type(frame(spark)), "collect", counting),
    ):
        assert_undisturbed(fit(FrameTable(frame(spark))))
    assert set(counts) == {1}


@inside("client")
def test_the_model_is_the_same_where_persist_is_refused(spark, folder):
    for hide_settings in (False, True):
        seen = []
        with serverless(spark, hide_settings):
            assert_undisturbed(Disturbed(frame(spark), {2: looking(seen)}).fit())
        assert seen == [[]]


@inside("client")
def test_frames_that_are_not_deterministic_are_fitted_on_one_set_of_rows(spark, folder):
    for rows in random_frames(spark).values():
        assert_one_set_of_rows_is_fitted(rows)


@inside("client")
def test_changing_rows_are_an_error_where_nothing_can_be_stored(spark, folder):
    noise = F.expr("java_method('java.lang.Math', 'random')").cast("double")
    for rows in (*random_frames(spark).values(), frame(spark).withColumn("x", noise)):
        with serverless(spark), pytest.raises(InputError, match="not deterministic"):
            fit(FrameTable(rows))


@pytest.mark.spark
@pytest.mark.cluster
def test_the_command_line_fits_and_predicts_with_remote(server, tmp_path):
    pq.write_table(table(), tmp_path / "rows.parquet")
    for command in (
        ["fit", "rows.parquet", "--out", "fitted", *FLAGS],
        ["predict", "rows.parquet", "--out", "predicted", "--model", "fitted/model"],
    ):
        program = [sys.executable, "-m", "kmeans_spark", *command, "--remote", server[0]]
        subprocess.run(program, cwd=tmp_path, env=environment(), check=True, timeout=PATIENCE)
    for out in ("fitted", "predicted"):
        assert_undisturbed_output(tmp_path / out)
