"""A model's clusters as a table, a picture and a page. Each is made when it is first asked for."""

from __future__ import annotations

import html
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from kmeans_spark.core.errors import FLAGS, InputError, Wording
from kmeans_spark.features.roles import Roles, require
from kmeans_spark.features.table import ArrayTable, Table
from kmeans_spark.model.model import Model
from kmeans_spark.model.summary import Summary
from kmeans_spark.report.profile import Profile
from kmeans_spark.report.statistics import ClusterStatistics, gather
from kmeans_spark.report.warnings import feature_warnings

if TYPE_CHECKING:
    import pandas as pd

    from kmeans_spark.report.picture import Picture


class Report:
    def __init__(
        self,
        model: Model,
        statistics: ClusterStatistics,
        summary: Summary | None = None,
        source: str | None = None,
        command: str | None = None,
        wording: Wording = FLAGS,
    ) -> None:
        """Without the fit's summary, the page leaves out what only a fit knows."""
        if not statistics.weights.any():
            raise InputError("No row is usable, so there is nothing to report on.")
        self._profile, self._summary = Profile(model, statistics), summary or {}
        self._origin, self._wording = {"source": source, "command": command}, wording
        self._png = b""

    @classmethod
    def of(
        cls, table: Table, model: Model, summary: Summary | None = None, wording: Wording = FLAGS
    ) -> Report:
        """Takes one pass. The fit's weight and described columns count, if the table has them."""
        encoder, settings = model.encoder, model.training.settings
        if not isinstance(table, ArrayTable):  # an array's columns go by position
            require(encoder.names, table.names, "the model")
        weight = settings.get("weight") if settings.get("weight") in table.names else None
        described = table.fields([n for n in settings.get("describe", ()) if n in table.names])
        roles = Roles(encoder.names, encoder.numeric, frozenset())
        with table.load(roles.reader(table.cells, weight, described, None)) as engine:
            return cls(model, gather(engine, model, described), summary, wording=wording)

    @property
    def descriptions(self) -> list[str]:
        """A few words on each cluster."""
        return self._profile.descriptions

    @cached_property
    def warnings(self) -> list[str]:
        """What in the features may have misled the fit. The summary has the fit's own warnings."""
        return [self._wording.of(warning) for warning in feature_warnings(self._profile)]

    def profile(self) -> pd.DataFrame:
        """A row per cluster: its size, share and description, and what it holds in each column."""
        import pandas as pd

        names = {"name": self._profile.names} if self._profile.model.names else {}
        return pd.DataFrame(self._profile.table(names | self._overview)).rename_axis("cluster")

    def segments(self) -> pa.Table:
        """The profile with each cluster's number, name and stability, for segments.csv."""
        model = self._profile.model.described(self.descriptions)
        found = [cluster.get("stability") for cluster in self._summary.get("clusters", [])]
        found = [stability or {} for stability in found or [None] * model.k]
        first = {"cluster": np.arange(model.k), "name": model.cluster_names} | self._overview
        first["stability"] = pa.array([own.get("word") for own in found], pa.string())
        first["stability_figure"] = pa.array([own.get("figure") for own in found], pa.float64())
        columns = self._profile.table(first)
        return pa.table({name: pa.array(own, from_pandas=True) for name, own in columns.items()})

    @property
    def _overview(self) -> dict[str, Any]:
        sizes, shares = self._profile.statistics.sizes, self._profile.shares
        return {"size": sizes, "share": shares, "description": self.descriptions}

    def plot(self) -> Picture:
        """A new matplotlib Figure, of which pyplot knows nothing."""
        from kmeans_spark.report.picture import draw

        return draw(self._profile)

    def png(self) -> bytes:
        self._png = self._png or self.plot()._repr_png_()
        return self._png

    def html(self) -> str:
        """The whole page, which needs no other file and no network."""
        from kmeans_spark.report.page import page

        warnings = list(dict.fromkeys([*self._summary.get("warnings", []), *self.warnings]))
        return page(
            self._profile, self._summary, self.png(), warnings, self._wording, **self._origin
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page."""
        Path(path).write_text(self.html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's leave each other alone."""
        return (
            f'<iframe title="Cluster report" sandbox srcdoc="{html.escape(self.html())}" '
            'style="width: 100%; height: 720px; border: 1px solid #cbd2d9"></iframe>'
        )
