"""What a scikit-learn estimator is given, as a table: an array, a sparse matrix or a data frame."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from sklearn.utils.validation import check_array, validate_data

from kmeans_spark.core.block import Array, is_sparse
from kmeans_spark.core.errors import InputError, Setting
from kmeans_spark.core.objectives import Objective
from kmeans_spark.features.reader import checked_weights
from kmeans_spark.features.table import NARROW, WEIGHT, ArrayTable, ArrowTable, frame_as_table
from kmeans_spark.model.model import Model

FEATURES = "features"  # the column that an array becomes, named as Spark names it


def as_table(
    estimator: Any, kind: type[Objective], X: Any, weights: Any, model: Model | None
) -> ArrayTable | ArrowTable:
    """Checked against the model; without one, this sets the estimator's features."""
    fitting = model is None
    by_column = kind.accepts.categories or (
        _columns_differ(estimator, model) and not scipy.sparse.issparse(X)
    )
    names = list(X.columns) if hasattr(X, "iloc") and X.ndim == 2 else []
    if model is not None and set(model.encoder.names) <= set(names):
        frame = X[list(model.encoder.names)]
    elif by_column or (fitting and names and all(isinstance(n, str) for n in names)):
        frame = np.array(X, object) if isinstance(X, list) else X
        if not names:
            dtype = None if kind.accepts.categories else [np.float64, np.float32]
            frame = check_array(frame, dtype=dtype, ensure_all_finite=False)
        validate_data(estimator, frame, reset=fitting, skip_check_array=True)
    else:
        forms = {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "order": "C"}
        matrix = validate_data(estimator, X, reset=fitting, ensure_all_finite=False, **forms)
        if is_sparse(matrix):
            matrix = _from_sparse(
                matrix, kind.accepts.sparse if model is None else model.takes_sparse
            )
        return ArrayTable(FEATURES, matrix, _weights(weights, matrix.shape[0]))
    table = frame_as_table(frame, model.encoder.names if model else None)
    if weights is not None:
        table = table.append_column(WEIGHT, pa.array(_weights(weights, len(table))))
    return ArrowTable(table)


def _columns_differ(estimator: Any, model: Model | None) -> bool:
    """Whether an array's columns are treated one by one. If not, it is one list, and not copied."""
    if model is not None:
        return model.encoder.missing == "auto" and len(model.encoder.names) == model.encoder.width
    chosen = estimator.log is not None or estimator.feature_weights is not None
    return chosen or "auto" in (estimator.scale, estimator.missing)


def _from_sparse(matrix: Any, can_stay: bool) -> Any:
    if matrix.shape[1] <= NARROW:
        return matrix.toarray()
    if not can_stay:
        raise InputError("Sparse rows work only with k-means and cosine, unscaled.")
    matrix = scipy.sparse.csr_array(matrix, dtype=np.float64, copy=not matrix.has_canonical_format)
    matrix.sum_duplicates()
    return matrix


def column_settings(estimator: Any, features: Sequence[str]) -> dict[str, Any]:
    """The parameters that give columns by name or by position, with names throughout."""

    def name(column: Any, setting: str) -> Any:
        if not isinstance(column, Integral):
            return column
        if list(features) == [FEATURES] and estimator.n_features_in_ > 1:
            raise InputError("Sparse rows take no ", Setting(setting), ".")
        if not -len(features) <= int(column) < len(features):
            among = f" names column {column}, but there are {len(features)} columns."
            raise InputError(Setting(setting), among)
        return features[int(column)]

    settings: dict[str, Any] = {}
    for setting in ("categorical", "log", "feature_weights"):
        given = getattr(estimator, setting, None)
        if isinstance(given, str) or not isinstance(given, Collection):
            settings |= {} if given is None else {setting: given}  # for `Settings` to judge
        elif setting != "feature_weights":
            if len(given) and all(isinstance(item, bool | np.bool_) for item in given):
                if len(given) != len(features):
                    raise InputError(Setting(setting), f" as a mask needs {len(features)} values.")
                given = np.flatnonzero(list(given))
            settings[setting] = [name(column, setting) for column in given]
        elif hasattr(given, "items") or len(given) == len(features):
            pairs = given.items() if hasattr(given, "items") else enumerate(given)
            settings[setting] = {name(column, setting): weight for column, weight in pairs}
        else:
            counts = f" has {len(given)} weights, but there are {len(features)} columns."
            raise InputError(Setting(setting), counts)
    return settings


def _weights(weights: Any, rows: int) -> Array | None:
    if weights is None:
        return None
    values = np.asarray(weights, np.float64)
    if values.shape not in ((), (rows,)):
        raise InputError(f"sample_weight has the shape {values.shape}, but there are {rows} rows.")
    return checked_weights(np.broadcast_to(values, rows), WEIGHT, 1)
