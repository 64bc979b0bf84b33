"""Fitting columns of values on either engine, and making rows to fit."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kmeans_spark.features.table import ArrowTable
from kmeans_spark.model.model import Model
from kmeans_spark.model.outputs import predict_columns
from kmeans_spark.model.settings import Settings
from kmeans_spark.model.start import Start
from kmeans_spark.model.summary import fit_summary
from kmeans_spark.model.training import train


def blobs(rows, width, groups, seed=0, spread=10.0):
    rng = np.random.default_rng(seed)
    middles = rng.normal(size=(groups, width)) * spread
    return middles[rng.integers(groups, size=rows)] + rng.normal(size=(rows, width))


def columns(rows):
    return {f"c{at}": values for at, values in enumerate(np.asarray(rows).T)}


def listed(rows):
    return {
        "v": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1]).cast(
            pa.list_(pa.from_numpy_dtype(rows.dtype))
        )
    }


@dataclass
class Result:
    model: Model
    summary: dict
    table: pa.Table

    @property
    def centers(self):
        return self.model.center_array()

    @property
    def cost(self):
        return self.summary["cost"]

    @property
    def labels(self):
        return self.predict(self.table)

    def predict(self, data):
        table, reader = pa.table(data), self.model.encoder.reader()
        arrays = [table[name].combine_chunks() for name in reader.names]
        return np.array(predict_columns(self.model, reader, ["cluster"], arrays)[0].fill_null(-1))


def fit_with(spark, data, centers=None, previous=None, partitions=3, progress=None, **settings):
    """Unscaled and on every column, unless the settings say otherwise."""
    table = pa.table(data)
    if previous is None:
        apart = {settings.get("weight"), settings.get("label")}
        settings = {
            "scale": "none",
            "features": [n for n in table.column_names if n not in apart],
        } | settings
    if spark is None:
        source = ArrowTable(table)
    else:
        from kmeans_spark.spark.frames import FrameTable

        source = FrameTable(spark.createDataFrame(table).repartition(partitions))
    start = Start(None if centers is None else np.array(centers, object), previous=previous)
    with train(source, Settings.checked(settings), start, progress) as trained:
        return Result(trained.model, fit_summary(trained), table)


def fit_locally(data, **options):
    return fit_with(None, data, **options)
