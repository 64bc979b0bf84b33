"""A new algorithm is one class: these two are defined here, and no other file knows of them."""

from typing import NamedTuple

import numpy as np
import pytest

from kmeans_spark.core.errors import InputError
from kmeans_spark.core.objectives import Objective
from tests.fits import blobs, columns, fit_locally
from tests.reference import Reference

WEIGHTS = {"c0": 9.0, "c1": 0.25, "c2": 1.0}


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    monkeypatch.setattr(Objective, "registry", dict(Objective.registry))


def test_a_mean_with_a_weight_per_column(fit):
    class WeightedMeans(Objective, name="weighted"):
        @classmethod
        def column_factors(cls, names):
            return np.sqrt([WEIGHTS[name] for name in names])

    rows, factors = blobs(120, 3, 3, spread=2), np.sqrt(list(WEIGHTS.values()))
    result = fit(columns(rows), centers=rows[:3], algorithm="weighted")
    steps = Reference("kmeans").iterations(rows * factors, np.ones(120), rows[:3] * factors)
    centers, labels, cost = steps[-1]
    np.testing.assert_allclose(result.centers, centers / factors, rtol=1e-12)
    np.testing.assert_array_equal(result.labels, labels)
    assert result.cost == pytest.approx(cost)
    assert (labels != fit_locally(columns(rows), centers=rows[:3]).labels).any()


def test_an_update_from_a_statistic_of_its_own():
    class Ends(NamedTuple):
        least: np.ndarray
        greatest: np.ndarray

        def merge(self, other):
            return Ends(np.fmin(self.least, other.least), np.fmax(self.greatest, other.greatest))

    class Midranges(Objective, name="midranges"):
        def update(self, statistic, rescan):
            def ends(block, labels):
                found = Ends(*np.full((2, len(statistic.sums.counts), 2), np.nan))
                np.fmin.at(found.least, labels, block.numbers)
                np.fmax.at(found.greatest, labels, block.numbers)
                return found

            return np.mean(rescan(ends, 0), axis=0)

    rows = blobs(2000, 2, 3)
    result = fit_locally(columns(rows), k=3, algorithm="midranges")
    clusters = [rows[result.labels == label] for label in range(3)]
    np.testing.assert_allclose(result.centers, [(c.min(0) + c.max(0)) / 2 for c in clusters])


def test_an_unknown_algorithm_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match="'kmeans', 'kmedians', 'kmodes' or 'kprototypes'"):
        fit_locally(columns(blobs(9, 2, 2)), algorithm="cosine")
