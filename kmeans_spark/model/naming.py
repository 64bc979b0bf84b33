"""Cluster names as the libraries hold them: in a parameter that may change after the fit."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from kmeans_spark.model.model import Model
from kmeans_spark.model.settings import Settings


def with_names(model: Model, given: Any) -> Model:
    """With exactly these names, in any form that `Settings` takes. None changes nothing."""
    if given is None:
        return model
    names = Settings.checked({"cluster_names": given}).cluster_names or {}
    # A fit that ended with fewer clusters than it had names for has already warned of the rest.
    at_fit = model.training.settings.get("cluster_names") or {}
    used = {at: name for at, name in names.items() if at < model.k or at_fit.get(str(at)) != name}
    return replace(model, names=()).named(used)
