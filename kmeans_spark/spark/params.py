"""The pyspark.ml Params, and what each means as a setting."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pyspark.ml.param import Param, Params, TypeConverters

from kmeans_spark.core.errors import InputError, Wording
from kmeans_spark.core.stopping import MAX_ITER
from kmeans_spark.model.settings import Settings

Class = TypeVar("Class", bound=type)
UNSET = object()
NOT_NEEDED = "accepted for MLlib's sake, and not needed"

# A Param's name by its setting's name.
SETTINGS = {
    "k": "k",
    "max_iter": "maxIter",
    "tol": "tol",
    "seed": "seed",
    "n_init": "nInit",
    "quick": "quick",
    "scale": "scale",
    "weight": "weightCol",
    "distance": "distanceMeasure",
    "min_split": "minDivisibleClusterSize",
    "categorical": "categoricalCols",
    "gamma": "gamma",
    "levels": "levels",
    "fit_rows": "fitRows",
    "log": "logCols",
    "feature_weights": "featureWeights",
    "cluster_names": "clusterNames",
}
_PARAM_OF = SETTINGS | {"features": "featuresCols", "missing": "handleInvalid", "init": "initMode"}
_OUTPUT_PARAMS = {
    "cluster": "predictionCol",
    "distance": "distanceCol",
    "name": "nameCol",
    "margin": "marginCol",
    "outlier": "outlierCol",
    "model_id": "modelIdCol",
    "nearest": "nearestCol",
}
_CHOICES: dict[str, dict[str, str]] = {
    "initMode": {"k-means||": "auto", "auto": "auto", "k-means++": "k-means++", "random": "random"},
    "handleInvalid": {
        "error": "error",
        "skip": "skip",
        "keep": "skip",
        "impute": "impute",
        "auto": "auto",
    },
    "solver": {"auto": "", "row": "", "block": ""},
}


def _centers(value: Any) -> list[list[Any]]:
    """Plain lists, which can be saved as JSON."""
    rows = (row.toArray() if hasattr(row, "toArray") else row for row in value)
    return [[cell.item() if hasattr(cell, "item") else cell for cell in row] for row in rows]


def _k(value: Any) -> int | str:
    return value if isinstance(value, str) else TypeConverters.toInt(value)


def _columns_or_word(value: Any) -> list[str] | str:
    return value if isinstance(value, str) else TypeConverters.toListString(value)


def _weights(value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise TypeError("give a dict from column name to weight")
    return {name: TypeConverters.toFloat(weight) for name, weight in value.items()}


def _cluster_names(value: Any) -> dict[int, str] | list[str]:
    """A saved dict comes back from JSON with its numbers as text."""
    if isinstance(value, Mapping):
        return {int(number): TypeConverters.toString(name) for number, name in value.items()}
    return TypeConverters.toListString(value)


def declares(**params: tuple[Callable[[Any], Any], Any, str]) -> Callable[[Class], Class]:
    """Give a class these Params, each as (converter, default, doc), with getters and setters."""

    def declare(cls: Any) -> Any:
        cls.defaults = {
            name: default for name, (_, default, _) in params.items() if default is not UNSET
        }
        for name, (converter, _, doc) in params.items():
            setattr(cls, name, Param(Params._dummy(), name, doc, converter))
            title = name[0].upper() + name[1:]
            setattr(cls, f"get{title}", lambda self, name=name: self.getOrDefault(name))
            setattr(cls, f"set{title}", lambda self, value, name=name: self._set(**{name: value}))
        return cls

    return declare


_text, _int, _float = TypeConverters.toString, TypeConverters.toInt, TypeConverters.toFloat
_names = TypeConverters.toListString


@declares(
    featuresCol=(_text, "features", "a Vector or array column of features"),
    featuresCols=(_names, UNSET, "plain columns of features, used instead of featuresCol"),
    predictionCol=(_text, "prediction", "the column of cluster numbers to add"),
    distanceCol=(_text, UNSET, "a column of distances to the center, to add"),
    nameCol=(_text, UNSET, "a column of cluster names, or else descriptions, to add"),
    marginCol=(_text, UNSET, "a column of how much further the second-nearest center is, to add"),
    outlierCol=(_text, UNSET, "a column that is true for rows far from their center, to add"),
    modelIdCol=(_text, UNSET, "a column with the model's id, to add"),
    nearestCol=(_text, UNSET, "a column of the nearest clusters, each with its distance, to add"),
    numNearest=(_int, 2, "how many clusters nearestCol lists"),
    clusterNames=(_cluster_names, UNSET, "names for the clusters: a list, or a dict by number"),
    weightCol=(_text, UNSET, "a column of row weights"),
    k=(_k, 2, "the number of clusters, a range such as 2..12, or auto"),
    maxIter=(_int, MAX_ITER, "the most center updates"),
    tol=(_float, 0.0, "also stop when no center moves further than this"),
    seed=(_int, 0, "the same rows and seed give the same model"),
    initMode=(_text, "k-means||", "k-means|| or auto (search for the best), k-means++ or random"),
    initialCenters=(_centers, UNSET, "centers to start from, in the features' own units"),
    nInit=(_int, 1, "restarts; the lowest cost wins"),
    quick=(TypeConverters.toBoolean, False, "a good clustering soon, which may be no fixed point"),
    fitRows=(_int, UNSET, "fit on a sample of this many rows"),
    scale=(_text, "none", "none, standard, robust, minmax or auto"),
    logCols=(_columns_or_word, UNSET, "columns whose long tails to compress, or auto or none"),
    featureWeights=(_weights, UNSET, "a dict of factors for columns' parts of the cost"),
    computeStability=(TypeConverters.toBoolean, False, "measure each cluster's stability"),
    handleInvalid=(_text, "error", "missing numbers: error, skip, keep (as null), impute or auto"),
    initSteps=(_int, 2, NOT_NEEDED),
    solver=(_text, "auto", NOT_NEEDED),
    maxBlockSizeInMB=(_float, 0.0, NOT_NEEDED),
    intermediateStorageLevel=(_text, "MEMORY_AND_DISK", NOT_NEEDED),
)
class ClusteringParams(Params):
    """What all five estimators and their models have."""

    algorithm = "kmeans"
    bisecting = False

    def __init__(self) -> None:
        super().__init__()
        for cls in reversed(type(self).__mro__):
            self._setDefault(**vars(cls).get("defaults", {}))

    def _value(self, name: str) -> Any:
        """None where the Param is absent, unset or an empty name."""
        value = self.getOrDefault(name) if self.hasParam(name) and self.isDefined(name) else None
        return None if value in ("", []) else value

    def _feature_names(self) -> list[str]:
        return list(self._value("featuresCols") or [self._value("featuresCol")])

    def _added(self, dataset: Any) -> dict[str, str]:
        """The names of the columns to add, by their kind of output."""
        taken, added = {name.lower() for name in dataset.columns}, {}
        for kind, param in _OUTPUT_PARAMS.items():
            if name := self._value(param):
                if name.lower() in taken:
                    raise InputError(f'Column "{name}" already exists. Rename ours with {param}.')
                taken.add(name.lower())
                added[kind] = name
        return added

    def _choice(self, name: str) -> str:
        value, choices = self.getOrDefault(name), _CHOICES[name]
        if str(value).lower() not in choices:
            raise InputError(
                f"{name} cannot be {value!r}: it should be one of {', '.join(choices)}."
            )
        return choices[value.lower()]

    @property
    def _wording(self) -> Wording:
        return Wording({name: param for name, param in _PARAM_OF.items() if self.hasParam(param)})

    def _settings(self) -> Settings:
        self._choice("solver")
        for name, least in (("initSteps", 1), ("maxBlockSizeInMB", 0)):
            if (value := self.getOrDefault(name)) < least:
                raise InputError(f"{name} cannot be {value!r}: it should be {least} or more.")
        values = {setting: self._value(name) for setting, name in SETTINGS.items()}
        if values["min_split"] == 1:  # every cluster of two rows may split, whatever their weight
            values["min_split"] = None
        if self._value("initialCenters") is not None and not self.isSet("k"):
            values["k"] = None
        values |= {
            "algorithm": self.algorithm,
            "bisecting": self.bisecting,
            "features": self._feature_names(),
            "init": self._choice("initMode"),
            "missing": self._choice("handleInvalid"),
            "max_skipped": 1.0,
        }
        return Settings.checked(
            {name: value for name, value in values.items() if value is not None}
        )


@declares(distanceMeasure=(_text, "euclidean", "euclidean or cosine"))
class KMeansParams(ClusteringParams):
    pass


@declares(
    k=(_k, 4, "the number of clusters, a range such as 2..12, or auto"),
    minDivisibleClusterSize=(_float, 1.0, "split no cluster of fewer rows (under 1: a fraction)"),
)
class BisectingParams(KMeansParams):
    bisecting = True


class KMediansParams(ClusteringParams):
    algorithm = "kmedians"


@declares(levels=(TypeConverters.identity, UNSET, "scores for ordered categories, as a dict"))
class KModesParams(ClusteringParams):
    algorithm = "kmodes"


@declares(
    categoricalCols=(_names, UNSET, "numeric columns to treat as categories"),
    gamma=(_float, UNSET, "the weight of a mismatch; by default both kinds of column weigh alike"),
    scale=(_text, "standard", "none, standard, robust, minmax or auto"),
)
class KPrototypesParams(KModesParams):
    algorithm = "kprototypes"
