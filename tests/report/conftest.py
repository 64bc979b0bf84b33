from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from kmeans_spark.features.table import ArrowTable
from kmeans_spark.model.settings import Settings
from kmeans_spark.model.summary import fit_summary
from kmeans_spark.model.training import train
from kmeans_spark.report.view import Report


@pytest.fixture(scope="session")
def customers():
    return Path(__file__).parents[2] / "examples/customers.csv"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def fit():
    """`fit(columns, k=2)` gives the table, its model and the summary."""

    def run(columns, judged=False, **settings):
        table = ArrowTable(pa.table(columns)) if isinstance(columns, dict) else columns
        with train(table, Settings(**settings), judged=judged) as trained:
            return table, trained.model, fit_summary(trained)

    return run


@pytest.fixture(scope="session")
def report(fit):
    return lambda columns, **settings: Report.of(*fit(columns, **settings))


@pytest.fixture
def shops():
    """Two groups that can be worked by hand. Leeds is the mode of both."""
    return {
        "income": [9.0, 10, 10, 10, 11, 10, 49, 50, 51, 50],
        "spend": [8.0, 8, 7, 9, 8, 8, 2, 2, 2, 2],
        "city": ["Leeds"] * 4 + ["York"] * 2 + ["Leeds"] * 4,
    }
