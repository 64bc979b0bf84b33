"""Estimators with the interface of `sklearn.cluster`. They run in this process, without Spark."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from os import PathLike, fspath
from typing import Any, ClassVar, Self, cast

import numpy as np
import pyarrow as pa
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from kmeans_spark.core.block import Array
from kmeans_spark.core.engine import LocalEngine, in_threads
from kmeans_spark.core.errors import InputError, Wording
from kmeans_spark.core.fit import SEEDINGS
from kmeans_spark.core.objectives import Objective
from kmeans_spark.core.stopping import MAX_ITER, best_of
from kmeans_spark.features.table import WEIGHT, ArrayTable, ArrowTable
from kmeans_spark.io.persistence.models import load_model, save_model
from kmeans_spark.io.sources.arrays import FEATURES, as_table, column_settings
from kmeans_spark.io.stores import locate
from kmeans_spark.model import storage
from kmeans_spark.model.findings import fit_warnings
from kmeans_spark.model.model import Assigned, Model
from kmeans_spark.model.naming import with_names
from kmeans_spark.model.outputs import nearest, output_columns
from kmeans_spark.model.settings import Settings
from kmeans_spark.model.start import Start
from kmeans_spark.model.summary import fit_summary
from kmeans_spark.model.training import Trained, train
from kmeans_spark.report.methods import Reportable
from kmeans_spark.report.words import described

__all__ = ["BisectingKMeans", "KMeans", "KMedians", "KModes", "KPrototypes"]

_AS_SETTINGS = (
    "max_iter",
    "tol",
    "quick",
    "scale",
    "distance",
    "gamma",
    "levels",
    "missing",
    "cluster_names",
)
_SETTING_OF = {"n_clusters": "k", "random_state": "seed"}  # other parameters are named alike


@dataclass(repr=False, eq=False)
class _Clusterer(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator, Reportable
):
    """The parameters are dataclass fields, stored unchanged as scikit-learn requires."""

    _algorithm: ClassVar[str] = "kmeans"
    _bisecting: ClassVar[bool] = False
    n_clusters: int | str = 8
    _: KW_ONLY
    init: Any = "auto"
    n_init: Any = "auto"
    max_iter: int = MAX_ITER
    tol: float = 0.0
    random_state: Any = None
    quick: bool = False
    feature_weights: Any = None
    cluster_names: Any = None
    compute_stability: bool = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        with self._wording.errors():
            table = as_table(self, self._kind, X, sample_weight, None)
            settings = self._settings(table, sample_weight is not None)
            if isinstance(settings.k, int) and table.rows < settings.k:
                raise InputError(f"n_samples={table.rows} should be >= n_clusters={settings.k}.")
            judged = bool(self.compute_stability)
            scored = judged or not isinstance(settings.k, int)

            def fit_from(start: Start) -> Trained:
                with train(table, settings, start, scored=scored, judged=judged) as trained:
                    return trained

            best = best_of(map(fit_from, self._starts(X, settings)), lambda t: t.fitted.run)
        for warning in fit_warnings(best):
            warnings.warn(self._wording.of(warning), ConvergenceWarning, stacklevel=2)
        self._adopt(best.model, table.schema if isinstance(table, ArrowTable) else None)
        self.summary_ = fit_summary(best, self._wording) if scored else None
        if judged:
            figures = best.fitted.stability or [None] * best.model.k
            self.stability_: Array | None = np.array(figures, float)
        model, engine = best.model, cast(LocalEngine, best.engine)
        labels = in_threads(lambda shard: _labels(model, model.assign(shard.raw)), engine.shards)
        self.labels_ = np.concatenate(list(labels))
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> Array:
        """Each row's cluster; -1 for a row that the `missing` rule skips."""
        return np.concatenate(self._each_block(X, None, _labels))

    def predict_name(self, X: Any) -> Array:
        """Each row's cluster as in `cluster_names_`; None for a skipped row."""
        return np.array([*self.cluster_names_, None], object)[self.predict(X)]

    def predict_nearest(self, X: Any, n: int) -> tuple[Array, Array]:
        """Each row's n nearest clusters, and its distances to them; -1 and NaN if it is skipped."""
        if not isinstance(n, numbers.Integral) or n < 1:
            raise InputError(f"n cannot be {n!r}: it should be a whole number from 1.")

        def both(model: Model, assigned: Assigned) -> tuple[Array, Array]:
            labels, distances = nearest(model, assigned, n)
            return assigned.per_raw_row(labels, -1), assigned.per_raw_row(distances, np.nan)

        labels, distances = zip(*self._each_block(X, None, both), strict=True)
        return np.concatenate(labels), np.concatenate(distances)

    def margin(self, X: Any) -> Array:
        """How much further each row's second-nearest center is; NaN for a skipped row."""
        return self._output(X, "margin", np.nan)

    def is_outlier(self, X: Any) -> Array:
        """Whether each row is far from its center; False for a skipped row."""
        return self._output(X, "outlier", False)

    @property
    def cluster_names_(self) -> list[str]:
        """Each cluster's name, or else a description of its center."""
        return described(self._named()).cluster_names

    @property
    def model_id_(self) -> str:
        """Equal for models that predict alike."""
        check_is_fitted(self)
        return self._model.id

    def transform(self, X: Any) -> Array:
        """Each row's distance to each center."""

        def distances(model: Model, assigned: Assigned) -> Array:
            costs = model.objective.distance.matrix(assigned.block, model.centers)
            return assigned.per_raw_row(model.objective.reported_distance(costs), np.nan)

        return np.concatenate(self._each_block(X, None, distances))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the cost of these rows."""

        def cost(model: Model, assigned: Assigned) -> float:
            costs = model.costs(assigned) * assigned.block.row_weights()
            return model.objective.reported_cost(float(costs.sum()))

        return -sum(self._each_block(X, sample_weight, cost))

    def save(
        self, path: str | PathLike[str], overwrite: bool = False, format: str = "internal"
    ) -> None:
        """Save for all three interfaces, or with format="mllib" for MLlib's KMeansModel."""
        files = storage.files_in(format, self._named())
        save_model(*locate(fspath(path)), files, overwrite)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """A model saved by any of the three interfaces, or by MLlib's KMeans."""
        model = load_model(*locate(fspath(path)))[0]
        model.require(cls._algorithm, cls.__name__)
        estimator, encoder = cls(), model.encoder
        saved = model.training.settings | {"distance": model.distance, "scale": encoder.scaling}
        saved |= {"n_clusters": model.k, "random_state": saved.get("seed")}
        saved["cluster_names"] = list(model.names) or None
        known = estimator.get_params().keys() & saved.keys() - {"algorithm"}
        estimator.set_params(**{name: saved[name] for name in known})
        estimator._adopt(model, None)
        estimator.n_features_in_ = model.centers.shape[1]
        named = encoder.names[0] not in (FEATURES, "x0")  # the names that an array is given
        if named and len(encoder.names) == estimator.n_features_in_:
            estimator.feature_names_in_ = np.array(encoder.names, object)
        return estimator

    def __sklearn_tags__(self) -> Any:
        tags, kind = super().__sklearn_tags__(), self._kind
        tags.input_tags.sparse = not kind.accepts.categories
        tags.input_tags.string = kind.accepts.categories
        tags.input_tags.allow_nan = (
            not kind.accepts.numbers or getattr(self, "missing", "error") != "error"
        )
        return tags

    @property
    def _wording(self) -> Wording:
        names = self.get_params(deep=False).keys() - {"algorithm"}  # scikit-learn's is not ours
        return Wording({_SETTING_OF.get(name, name): name for name in names})

    @property
    def _kind(self) -> type[Objective]:
        return Objective.named(self._algorithm)

    def _named(self) -> Model:
        """The model, with the names that `cluster_names` gives now."""
        check_is_fitted(self)
        with self._wording.errors():
            return with_names(self._model, self.cluster_names)

    def _adopt(self, model: Model, types: pa.Schema | None) -> None:
        self._model, self._n_features_out, self.n_clusters_ = model, model.k, model.k
        self.summary_ = None
        self.stability_ = None
        self.cluster_centers_ = model.center_array(types)
        if model.training.sizes:
            self.inertia_, self.n_iter_ = sum(model.training.costs), model.training.iterations
        if hasattr(self, "gamma"):
            self.gamma_ = model.gamma

    def _settings(self, table: Any, weighted: bool) -> Settings:
        method = self.init if isinstance(self.init, str) else "auto"
        if method not in ("auto", *SEEDINGS):
            raise InputError(
                f"init cannot be {method!r}: give auto, k-means++, random, an array or a function."
            )
        features = [name for name in table.names if not (weighted and name == WEIGHT)]
        seed = self.random_state
        if seed is not None and not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31)
        return Settings.checked(
            {name: getattr(self, name) for name in _AS_SETTINGS if hasattr(self, name)}
            | column_settings(self, features)
            | {
                "k": self.n_clusters,
                "algorithm": self._algorithm,
                "bisecting": self._bisecting,
                "features": features,
                "weight": WEIGHT if weighted else None,
                "init": method,
                "n_init": 1 if self.n_init == "auto" else self.n_init,
                "seed": int(seed or 0),
                "max_skipped": 1.0,
            }
        )

    def _starts(self, X: Any, settings: Settings) -> list[Start]:
        if isinstance(self.init, str):
            return [Start()]
        if not callable(self.init):
            given = [self.init]
        elif not isinstance(settings.k, int):
            raise InputError("A function as init needs a number as n_clusters.")
        else:
            state = np.random.RandomState(settings.seed % 2**32)
            given = [
                self.init(X, self.n_clusters, random_state=state) for _ in range(settings.n_init)
            ]
        return [
            Start(centers.toarray() if hasattr(centers, "toarray") else np.asarray(centers))
            for centers in given
        ]

    def _bound(self, X: Any, weights: Any) -> tuple[ArrayTable | ArrowTable, Model]:
        check_is_fitted(self)
        table = as_table(self, self._kind, X, weights, self._model)
        if isinstance(table, ArrowTable):
            return table, self._model
        return table, self._model.on_columns([field.column for field in table.fields([FEATURES])])

    def _each_block(
        self, X: Any, weights: Any, function: Callable[[Model, Assigned], Any]
    ) -> list[Any]:
        with self._wording.errors():
            table, model = self._bound(X, weights)
            reader = model.encoder.reader(weight=None if weights is None else WEIGHT)
            return table.each_block(reader, lambda raw: function(model, model.assign(raw)))

    def _output(self, X: Any, kind: str, if_skipped: float) -> Array:
        def values(model: Model, assigned: Assigned) -> Array:
            [column] = output_columns(model, assigned, [kind])
            return np.asarray(column.fill_null(if_skipped))

        return np.concatenate(self._each_block(X, None, values))

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if hasattr(self, "_model"):
            return Reportable._repr_mimebundle_(self)
        return super()._repr_mimebundle_(**options)

    def _report_inputs(self, data: Any) -> tuple[Any, Model, None]:
        if data is None:
            raise InputError("Pass the rows to describe; the estimator does not keep them.")
        table, model = self._bound(data, None)
        return table, with_names(model, self.cluster_names), None


def _labels(model: Model, assigned: Assigned) -> Array:
    return assigned.per_raw_row(assigned.labels, -1)


@dataclass(repr=False, eq=False, kw_only=True)
class _OfNumbers(_Clusterer):
    scale: str = "none"
    log: Any = None
    missing: str = "error"


@dataclass(repr=False, eq=False, kw_only=True)
class _Means(_OfNumbers):
    distance: str = "euclidean"
    verbose: int = 0
    copy_x: bool = True
    algorithm: str = "lloyd"


class KMeans(_Means):
    """k-means. `verbose`, `copy_x` and `algorithm` are accepted for scikit-learn's sake and unused.

    `init` is "auto" (search for the best optimum), "k-means++", "random", an array of centers, or
    a function of (X, n_clusters, random_state). `distance` is "euclidean" or "cosine". `scale` is
    "none", "standard", "robust", "minmax" or "auto", and `missing` is "error", "skip", "impute" or
    "auto". `n_clusters` may be "auto" or a range such as "2..12". `log` is "auto", "none" or the
    columns to compress. `feature_weights` is a weight per column, or a dict by name or position.
    `cluster_names` is a list or a dict by number. `compute_stability` sets `stability_`.
    `quick` gives a good clustering soon, which may be no fixed point.
    """


@dataclass(repr=False, eq=False, kw_only=True)
class BisectingKMeans(_Means):
    """k-means grown by splitting the cluster whose split lowers the cost most.

    The parameters are KMeans's. `init` and `bisecting_strategy` have no effect.
    """

    _bisecting = True
    bisecting_strategy: str = "biggest_inertia"


class KMedians(_OfNumbers):
    """k-medians: Manhattan distance, which outliers sway far less. The parameters are KMeans's."""

    _algorithm = "kmedians"


@dataclass(repr=False, eq=False, kw_only=True)
class KModes(_Clusterer):
    """k-modes: every column is a category. `levels` gives ordered categories scores, as a dict."""

    _algorithm = "kmodes"
    levels: Any = None


@dataclass(repr=False, eq=False, kw_only=True)
class KPrototypes(_OfNumbers):
    """k-prototypes. Text, boolean and categorical columns are categories, as are those that
    `categorical` gives by name or position. `gamma` weighs a mismatch; `gamma_` is the one used."""

    _algorithm = "kprototypes"
    categorical: Any = None
    gamma: float | None = None
    levels: Any = None
    scale: str = "standard"
