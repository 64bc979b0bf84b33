"""With `spark.io.encryption.enabled`, no plain rows reach the disk."""

from unittest import mock

import numpy as np
import pytest
from pyspark import StorageLevel

from kmeans_spark.spark import resources, shipping
from tests.spark.fits import (
    Disturbed,
    assert_nothing_left,
    assert_one_set_of_rows_is_fitted,
    assert_undisturbed,
    frame,
    random_frames,
    table,
)
from tests.spark.processes import driver, inside, spark_folder


@pytest.fixture(scope="module")
def encrypted(tmp_path_factory):
    settings = {
        "spark.io.encryption.enabled": "true",
        "spark.sql.inMemoryColumnarStorage.compressed": "false",
        "spark.rdd.compress": "false",
    }
    with driver("local[2]", settings, tmp_path_factory.mktemp("encrypted")) as run:
        yield run


def on_disk_in_mid_fit(spark):
    contents = []

    def look(_):
        contents.extend(file.read_bytes() for file in spark_folder().rglob("*") if file.is_file())

    with mock.patch.object(StorageLevel, "MEMORY_AND_DISK", StorageLevel.DISK_ONLY):
        assert_undisturbed(Disturbed(frame(spark), {2: look}).fit())
    return contents


def hold_rows(contents):
    rows = np.column_stack(table()[1:4].columns)
    return any(run.tobytes() in data for data in contents for run in (rows, *rows.T))


@inside("encrypted")
def test_no_plain_rows_reach_the_disk(spark, folder):
    with mock.patch.object(shipping, "BROADCAST_BYTES", 0):
        contents = on_disk_in_mid_fit(spark)
    assert sum(map(len, contents)) > table().nbytes and not hold_rows(contents)
    assert_nothing_left(spark, spark_folder())
    with mock.patch.object(resources, "may_write_plain_rows", return_value=True):
        assert hold_rows(on_disk_in_mid_fit(spark)), "this test cannot see plain rows"


@inside("encrypted")
def test_random_rows_stay_the_same_in_sparks_cache(spark, folder):
    assert_one_set_of_rows_is_fitted(random_frames(spark)["random filter"])
