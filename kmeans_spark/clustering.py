"""Estimators and models with the interface of `pyspark.ml.clustering`.

Saved Pipelines record this module's path, so it never moves.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from pyspark.ml import Estimator, Model
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable, MLReadable, MLWritable
from pyspark.sql import functions as F

from kmeans_spark.core.errors import InputError, near_miss
from kmeans_spark.features.reader import Column
from kmeans_spark.features.roles import require
from kmeans_spark.features.table import array_as_table
from kmeans_spark.io.persistence.pyspark_ml import ModelReader, ModelWriter
from kmeans_spark.model import model as plain
from kmeans_spark.model.evaluation import assess
from kmeans_spark.model.naming import with_names
from kmeans_spark.model.outputs import predict_columns
from kmeans_spark.model.start import Start
from kmeans_spark.model.summary import Summary, fit_summary
from kmeans_spark.model.training import train
from kmeans_spark.report.methods import Reportable
from kmeans_spark.report.words import described
from kmeans_spark.spark import params
from kmeans_spark.spark.frames import FrameTable, by_rows, column, kind_of, predictions


@dataclass(frozen=True)
class ClusteringSummary:
    """How the fit went. `details` has what the command line writes to summary.json."""

    details: Summary
    _model: Any
    _dataset: Any

    @property
    def predictions(self) -> Any:
        return self._model.transform(self._dataset)

    @property
    def cluster(self) -> Any:
        return self.predictions.select(column(self.predictionCol))

    @property
    def predictionCol(self) -> str:
        return str(self._model.getPredictionCol())

    @property
    def featuresCol(self) -> str:
        return str(self._model.getFeaturesCol())

    @property
    def k(self) -> int:
        return int(self.details["k"])

    @property
    def clusterSizes(self) -> list[int]:
        return [cluster["size"] for cluster in self.details["clusters"]]

    @property
    def numIter(self) -> int:
        return int(self.details["iterations"])

    @property
    def trainingCost(self) -> float:
        return float(self.details["cost"])

    @property
    def clusterStability(self) -> list[float | None]:
        """From 0 to 1, if the fit had `computeStability`."""
        return [(cluster["stability"] or {}).get("figure") for cluster in self.details["clusters"]]


class ClusteringModel(Model, params.ClusteringParams, MLWritable, MLReadable[Any], Reportable):
    def __init__(self, model: plain.Model) -> None:
        super().__init__()
        self._fitted = model
        self._summary: ClusteringSummary | None = None

    def __repr__(self) -> str:
        sizes = f"k={self._fitted.k}, numFeatures={self.numFeatures}"
        return f"{type(self).__name__}: uid={self.uid}, {sizes}"

    @property
    def _model(self) -> plain.Model:  # type: ignore[override]
        """With the names that `clusterNames` gives now."""
        with self._wording.errors():
            return with_names(self._fitted, self._value("clusterNames"))

    @property
    def modelId(self) -> str:
        """Equal for models that predict alike."""
        return self._fitted.id

    @property
    def numFeatures(self) -> int:
        return int(self._fitted.centers.shape[1])

    @property
    def hasSummary(self) -> bool:
        return self._summary is not None

    @property
    def summary(self) -> ClusteringSummary:
        if self._summary is None:
            raise RuntimeError(f"No training summary available for this {type(self).__name__}")
        return self._summary

    def clusterCenters(self) -> list[Any]:
        """One array per cluster, in the features' own units and order."""
        return list(self._fitted.center_array())

    def predict(self, value: Any) -> int:
        """The cluster of one Vector, or of one sequence of the features' values."""
        encoder = self._fitted.encoder
        values = value.toArray() if hasattr(value, "toArray") else value
        with self._wording.errors():
            row = np.array([list(values)], object if encoder.categorical else np.float64)
            table = array_as_table(row, encoder.names, encoder.numeric, "The features")
            reader = encoder.reader()
            columns = [table[name].combine_chunks() for name in reader.names]
            return predict_columns(self._fitted, reader, ["cluster"], columns)[0][0].as_py()

    def computeCost(self, dataset: Any) -> float:
        """The cost of these rows at their nearest centers."""
        with self._wording.errors():
            model = self._reading(dataset)
            with FrameTable(dataset).load(model.encoder.reader(), once=True) as engine:
                totals = engine.run(partial(assess, model), "compute the cost").totals
        return model.objective.reported_cost(totals.cost)

    def write(self) -> ModelWriter:
        stage = {
            "class": f"{__name__}.{type(self).__name__}",
            "uid": self.uid,
            "paramMap": {param.name: value for param, value in self._paramMap.items()},
        }
        return ModelWriter(self._model, stage)

    @classmethod
    def read(cls) -> ModelReader:
        return ModelReader(cls)

    @classmethod
    def _restored(cls, model: plain.Model, stage: dict[str, Any]) -> Self:
        """Params come from the model itself where another interface saved it."""
        model.require(cls.algorithm, cls.__name__)
        restored, encoder = cls(model), model.encoder
        names = list(encoder.names)
        is_list = len(names) == len(encoder.numeric) == 1 and encoder.numeric[0].length
        values: dict[str, Any] = {
            "featuresCol" if is_list else "featuresCols": names[0] if is_list else names,
            "k": model.k,
            "distanceMeasure": model.distance,
            "scale": encoder.scaling,
            "handleInvalid": "keep" if encoder.missing == "skip" else encoder.missing,
        }
        if model.names:
            values["clusterNames"] = list(model.names)
        if stage:
            restored._resetUid(stage["uid"])
            values = stage["paramMap"]
        return restored._set(**{name: values[name] for name in values if restored.hasParam(name)})

    def _transform(self, dataset: Any) -> Any:
        names = self._added(dataset)
        with self._wording.errors():
            model = self._reading(dataset)
        if "name" in names:  # described in the words of the columns that it was fitted on
            model = model.described(described(self._fitted).descriptions)
        dataset = by_rows(dataset)
        kinds = ["cluster", *(kind for kind in names if kind not in ("cluster", "model_id"))]
        kinds += ["nearest_distances"] * ("nearest" in names)
        if (count := self.getOrDefault("numNearest")) < 1:
            raise InputError(f"numNearest cannot be {count}: it should be 1 or more.")
        columns = predictions(dataset, model, model.encoder.reader(), kinds, self._wording, count)
        values = dict(zip(kinds, columns, strict=True)) | {"model_id": F.lit(self.modelId)}
        if "nearest" in names:
            pairs = F.arrays_zip(values["nearest"], values["nearest_distances"])
            values["nearest"] = pairs.cast("array<struct<cluster: int, distance: double>>")
        if self.getOrDefault("handleInvalid") == "skip":
            dataset = dataset.where(values["cluster"].isNotNull())
        return dataset.select("*", *(values[kind].alias(name) for kind, name in names.items()))

    def _reading(self, dataset: Any) -> plain.Model:
        """The model, set to read the columns and follow the rule that the Params now name."""
        model, names = self._model, self._feature_names()
        encoder = model.encoder
        require(names, dataset.columns, "the features")
        if set(names) != set(encoder.names):
            if len(names) == 1 and kind_of(dataset.schema[names[0]].dataType) == "list":
                sparse = any(column.sparse for column in encoder.numeric)
                model = model.on_columns([Column(names[0], encoder.width, sparse)])
            elif not encoder.categorical and len(names) == encoder.width:
                model = model.on_columns([Column(name) for name in names])
            else:
                model = model.renamed(names)
        missing = self._choice("handleInvalid")
        if missing in ("impute", "auto") and encoder.numeric and encoder.fill is None:
            if missing == "impute" or model.training.settings.get("missing") != "auto":
                raise InputError(
                    f"handleInvalid can be {missing} only if the fit learned values to fill in. "
                    "Fit again with it."
                )
            missing = "skip"  # what auto came to in the fit, on a single column or sparse rows
        return replace(model, encoder=replace(model.encoder, missing=missing))

    def _report_inputs(self, data: Any) -> tuple[Any, plain.Model, Summary | None]:
        if data is not None:
            return FrameTable(data), self._reading(data), None
        if self._summary is None:
            raise InputError("A loaded model has no rows of its own. Pass a DataFrame.")
        return FrameTable(self._summary._dataset), self._model, self._summary.details


class ClusteringEstimator(
    Estimator[Any], params.ClusteringParams, DefaultParamsWritable, DefaultParamsReadable[Any]
):
    """Takes any of its Params as a keyword; `explainParams()` lists them."""

    model_class: ClassVar[type[ClusteringModel]]

    def __init__(self, **values: Any) -> None:
        super().__init__()
        self.setParams(**values)

    def setParams(self, **values: Any) -> Self:
        for name in (name for name in values if not self.hasParam(name)):
            hint = near_miss(name, (param.name for param in self.params))
            raise TypeError(f"{type(self).__name__} has no parameter {name!r}.{hint}")
        return self._set(**{name: value for name, value in values.items() if value is not None})

    def _fit(self, dataset: Any) -> Any:
        self._added(dataset)
        centers = self._value("initialCenters")
        start = Start(None if centers is None else np.array(centers, object))
        table, judged = FrameTable(dataset), self.getOrDefault("computeStability")
        with self._wording.errors(), train(table, self._settings(), start, judged=judged) as fit:
            model, details = self.model_class(fit.model), fit_summary(fit, self._wording)
        self._copyValues(model._resetUid(self.uid))
        if isinstance(self.getOrDefault("k"), str):
            model._set(k=fit.model.k)
        model._summary = ClusteringSummary(details, model.copy(), dataset)
        for warning in details["warnings"]:
            logging.getLogger("kmeans_spark").warning(warning)
        return model


class KMeansModel(ClusteringModel, params.KMeansParams):
    """Also loads a model that MLlib's KMeans saved, and keeps its cluster numbers."""


class BisectingKMeansModel(ClusteringModel, params.BisectingParams):
    """Predicts by the nearest center."""


class KMediansModel(ClusteringModel, params.KMediansParams):
    """Centers are per-column medians."""


class KModesModel(ClusteringModel, params.KModesParams):
    """Centers are per-column modes, as text."""


class KPrototypesModel(ClusteringModel, params.KPrototypesParams):
    """Centers are the means of the numbers and the modes of the categories."""

    def getGamma(self) -> float:
        """The gamma that the fit used."""
        return self._fitted.gamma


class KMeans(ClusteringEstimator, params.KMeansParams):
    """k-means, by Euclidean or cosine distance."""

    model_class = KMeansModel


class BisectingKMeans(ClusteringEstimator, params.BisectingParams):
    """k-means grown by splitting the cluster whose split lowers the cost most."""

    model_class = BisectingKMeansModel


class KMedians(ClusteringEstimator, params.KMediansParams):
    """k-medians: Manhattan distance, which outliers sway far less."""

    model_class = KMediansModel


class KModes(ClusteringEstimator, params.KModesParams):
    """k-modes, for categories."""

    model_class = KModesModel


class KPrototypes(ClusteringEstimator, params.KPrototypesParams):
    """k-prototypes, for numbers and categories together."""

    model_class = KPrototypesModel
