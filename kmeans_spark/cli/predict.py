"""The `predict` command."""

from __future__ import annotations

from typing import Any

from kmeans_spark.cli.job import Job
from kmeans_spark.cli.options import PredictOptions
from kmeans_spark.core.errors import InputError, NoRows
from kmeans_spark.features.encoder import Spelling
from kmeans_spark.features.fitting import check_skipped
from kmeans_spark.features.roles import require
from kmeans_spark.io.commit import SUCCESS, beside, staged
from kmeans_spark.io.sinks.assignments import (
    Assignments,
    assess_on_spark,
    assign_locally,
    write_on_spark,
)
from kmeans_spark.io.stores import without_secrets
from kmeans_spark.model.evaluation import Assessment
from kmeans_spark.model.model import Model
from kmeans_spark.model.settings import Settings
from kmeans_spark.model.summary import predict_summary

DRIFT = 3
EMPTY = "The input has no rows, which usually means late data. Pass --allow-empty to accept that."


class Predict(Job):
    options: PredictOptions

    def __init__(self, options: PredictOptions) -> None:
        super().__init__(options, {"the model": options.model})
        self.model = self.places.model(options.model, "--model")
        if options.fail_on_drift is not None and not self.model.training.sizes:
            raise InputError(
                "--fail-on-drift needs the training sizes, which a model from MLlib lacks. "
                "Refit once with --previous."
            )

    @property
    def spelling(self) -> Spelling:
        return self.model.encoder.spelling

    def run(self) -> int:
        try:
            return super().run()
        except NoRows:
            return self._finish(None, self.model, None)  # not even a header to copy

    def on_table(self, table: Any) -> int:
        model, features = self.model, self.options.features
        if features:
            require(features, table.names, "--features")
            model = model.on_columns([field.column for field in table.fields(features)])
        require(model.encoder.names, table.names, "the model")
        return self._finish(table, model, self.assignments(table))

    def _finish(self, table: Any, model: Model, wanted: Assignments | None) -> int:
        options, on_spark = self.options, self.places.on_spark
        shown = options.out
        self.terminal.stage("Assigning the rows")
        with staged(self.store, self.out, options.overwrite) as staging:
            with self.timed("assignments"):
                if table is None:
                    assessment = Assessment.empty(model)
                elif on_spark:
                    assessment = assess_on_spark(table, model)
                else:
                    assessment = assign_locally(table, model, wanted, staging.folder)
                self._check(model, assessment)
                if wanted and on_spark:
                    write_on_spark(table, model, wanted, self.store.uri(staging.folder))
            summary = predict_summary(model, assessment, "spark" if on_spark else "local")
            index, limit = summary["drift"]["population_stability_index"], options.fail_on_drift
            staging.success = index is None or limit is None or index <= limit
            if not staging.success:
                summary["warnings"].append(
                    f"The cluster shares have drifted: their stability index is {index:.3g}, "
                    f"over the limit of {limit:g}."
                )
            if not staging.success and self.store.exists(f"{self.out}/{SUCCESS}"):
                staging.place = beside(self.out, "drifted")
                shown = without_secrets(staging.place)
                summary["warnings"].append(
                    f'The earlier output stays as it was. The drifted one is in "{shown}".'
                )
            summary = self.recorded(
                summary, "predict", "success" if staging.success else "drift", options
            )
            self.write_summary(staging.folder, summary)
        self.terminal.result(summary, shown)
        return 0 if staging.success else DRIFT

    def _check(self, model: Model, assessment: Assessment) -> None:
        options = self.options
        if not assessment.rows and not options.allow_empty:
            raise InputError(EMPTY)
        most = options.max_skipped
        if most is None:
            most = model.training.settings.get("max_skipped", Settings.checked({}).max_skipped)
        if assessment.rows:
            usable = int(assessment.totals.sizes.sum())
            check_skipped(model.encoder, assessment.rows, usable, assessment.gaps, most)
