"""What the fitted models of both libraries offer for looking at their clusters."""

from typing import Any

from kmeans_spark.core.errors import Wording
from kmeans_spark.model.model import Model


class Reportable:
    _model: Model

    @property
    def _wording(self) -> Wording:
        raise NotImplementedError

    def _report_inputs(self, data: Any) -> tuple[Any, Model, dict[str, Any] | None]:
        """The table, the model as it reads that table, and its fit's summary if known."""
        raise NotImplementedError

    def report(self, data: Any = None) -> Any:
        """The HTML report. It shows in a notebook, and has `save(path)`."""
        from kmeans_spark.report.view import Report

        with self._wording.errors():
            return Report.of(*self._report_inputs(data), self._wording)

    def profile(self, data: Any = None) -> Any:
        """A pandas DataFrame with a row per cluster."""
        return self.report(data).profile()

    def plot(self, data: Any = None) -> Any:
        """A matplotlib Figure of the rows, colored by cluster."""
        return self.report(data).plot()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from kmeans_spark.report.page import model_html

        return {"text/plain": repr(self), "text/html": model_html(self._model)}
