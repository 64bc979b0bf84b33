"""Saving and loading pyspark.ml models, on a classic session and over Spark Connect.

Connect cannot rename or delete. There, an overwrite adds the model to `data` as a row of a higher
generation, which Spark commits as one file, so a failure leaves the earlier model whole.
"""

from __future__ import annotations

from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException, PySparkException
from pyspark.ml.util import MLReader, MLWriter

from kmeans_spark.core.errors import InputError
from kmeans_spark.io.commit import is_sparks_file
from kmeans_spark.io.persistence.models import load_model, save_model
from kmeans_spark.io.stores import locate
from kmeans_spark.model import storage
from kmeans_spark.model.model import Model
from kmeans_spark.spark.internals import is_connect


class ModelWriter(MLWriter):
    """`format("mllib")` writes a k-means model for MLlib's own KMeansModel.load."""

    def __init__(self, model: Model, stage: dict[str, Any]) -> None:
        super().__init__()
        self._model, self._stage, self._format = model, stage, "internal"

    def format(self, source: str) -> ModelWriter:
        self._format = source
        return self

    def save(self, path: str) -> None:
        spark, model = self.sparkSession, self._model
        if not is_connect(spark):
            files = storage.files_in(self._format, model, self._stage)
            save_model(*locate(str(path), spark), files, self.shouldOverwrite)
            return
        if self._format != "internal":
            raise InputError("Export for MLlib needs a classic session, or kmeans_spark.sklearn.")
        row = storage.data_row(model, self._stage, self._next_generation(spark, str(path)))
        spark.createDataFrame(row).coalesce(1).write.mode("append").parquet(f"{path}/data")
        line = spark.createDataFrame([(storage.metadata_line(model, self._stage),)], "value string")
        line.coalesce(1).write.mode("overwrite").text(f"{path}/metadata")

    def _next_generation(self, spark: Any, path: str) -> int:
        try:
            files = spark.read.format("binaryFile").option("recursiveFileLookup", True).load(path)
            held = files.select("path").head()
        except AnalysisException as error:
            if error.getCondition() != "PATH_NOT_FOUND":
                raise
            return 1
        if held is None:
            return 1
        if not self.shouldOverwrite:
            raise FileExistsError(
                f'"{path}" already exists. Use write().overwrite(), or another path.'
            )
        # Of the earlier model, only its metadata folder is deleted.
        for (file,) in files.select("path").where("path rlike '/metadata/[^/]+$'").collect():
            if not is_sparks_file(file.rpartition("/")[2]):
                raise InputError(f'"{file}" is no part of a model, so "{path}" is not overwritten.')
        try:
            return int(spark.read.parquet(f"{path}/data").agg({"generation": "max"}).head()[0]) + 1
        except PySparkException:
            raise InputError(
                f'"{path}" holds something other than a kmeans-spark model, which cannot be '
                "replaced over Spark Connect. Choose another path."
            ) from None


class ModelReader(MLReader[Any]):
    def __init__(self, cls: Any) -> None:
        super().__init__()
        self._cls = cls

    def load(self, path: str) -> Any:
        spark = self.sparkSession
        if not is_connect(spark):
            return self._cls._restored(*load_model(*locate(str(path), spark)))
        try:
            data: pa.Table = spark.read.parquet(f"{path}/data").toArrow()
        except PySparkException as error:
            raise storage.damaged(path, error) from None

        def metadata() -> str:
            return str(spark.read.text(f"{path}/metadata").collect()[0][0])

        return self._cls._restored(*storage.from_data(data, metadata, path))
