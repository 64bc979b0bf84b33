"""The lowest costs known on public data sets, reached with the default search."""

import numpy as np
import pandas as pd
import pytest

from kmeans_spark.sklearn import BisectingKMeans, KMeans, KMedians, KModes
from tests.fits import columns, fit_locally

# File, columns, k and the reference cost.
KMEANS = [
    ("testSet.txt", None, 4, 149.954305),
    ("testSet2.txt", None, 3, 106.749499),
    ("s1.txt", None, 15, 8.917650e12),
    ("s2.txt", None, 15, 1.327932e13),
    ("s3.txt", None, 15, 1.688960e13),
    ("s4.txt", None, 15, 1.570557e13),
    ("a1.txt", None, 20, 1.214634e10),
    ("a2.txt", None, 35, 2.028674e10),
    ("unbalance.txt", None, 8, 2.144921e11),
    ("birch1.txt", None, 100, 9.277286e13),
    ("iris.data", slice(4), 3, 78.940841),
    ("wine.data", slice(1, 14), 3, 2370689.687),
]
RUGGED = [
    ("spambase.data", slice(58), 50, 5748856),
    ("letter-recognition.data", slice(1, 17), 26, 610795),
]
OTHERS = [
    (KMedians, "testSet.txt", None, 4, 119.094124),
    (KMedians, "iris.data", slice(4), 3, 159.3),
    (KMedians, "wine.data", slice(1, 14), 3, 18953.616),
    (KModes, "house-votes-84.data", slice(1, 17), 2, 1701),
    (KModes, "soybean-small.data", slice(35), 4, 199),
    (KModes, "zoo.data", slice(1, 17), 7, 137),
    (KModes, "agaricus-lepiota.data", slice(1, 23), 2, 62474),
    (KModes, "agaricus-lepiota.data", slice(1, 23), 16, 34478),
]


def load(path, chosen):
    return np.loadtxt(path) if chosen is None else pd.read_csv(path, header=None).iloc[:, chosen]


def costs(estimator, rows, k, seeds):
    return np.array([estimator(k, random_state=seed).fit(rows).inertia_ for seed in range(seeds)])


@pytest.mark.parametrize(("name", "chosen", "k", "reference"), KMEANS)
def test_kmeans_reaches_the_reference_with_every_seed(public_data, name, chosen, k, reference):
    assert costs(KMeans, load(public_data / name, chosen), k, 20).max() <= 1.002 * reference


@pytest.mark.parametrize(("name", "chosen", "k", "reference"), RUGGED)
def test_kmeans_comes_close_where_optima_are_many(public_data, name, chosen, k, reference):
    assert costs(KMeans, load(public_data / name, chosen), k, 5).mean() <= 1.005 * reference


@pytest.mark.parametrize(("estimator", "name", "chosen", "k", "reference"), OTHERS)
def test_medians_and_modes_reach_the_reference(public_data, estimator, name, chosen, k, reference):
    assert (
        costs(estimator, load(public_data / name, chosen), k, 10) <= reference * (1 + 1e-7)
    ).sum() >= 9


@pytest.mark.parametrize(("name", "k"), [(name, k) for name, _, k, _ in KMEANS[:9]])
def test_a_sweep_picks_the_true_k(public_data, name, k):
    summary = fit_locally(
        columns(np.loadtxt(public_data / name)), k=f"2..{max(20, k + 10)}"
    ).summary
    assert (summary["k"], summary["warnings"]) == (k, [])


def test_bisecting_reaches_the_reference(public_data):
    assert BisectingKMeans(3).fit(
        np.loadtxt(public_data / "testSet2.txt")
    ).inertia_ == pytest.approx(106.749499)


def test_the_four_groups_come_out_on_both_engines(public_data, cli, engine):
    options = "--k", 4, "--init", "random", "--n-init", 10, "--scale", "none", "--engine", engine
    summary = cli("fit", public_data / "testSet.txt", *options, "--no-report").summary
    expected = [(-3.38237, -2.94734), (-2.46154, 2.78738), (2.62653, 3.10868), (2.80293, -2.73151)]
    assert summary["cost"] == pytest.approx(149.954305)
    np.testing.assert_allclose(
        [list(c["center"].values()) for c in summary["clusters"]], expected, atol=1e-5
    )


@pytest.mark.parametrize(("levels", "cost"), [(["--levels", "y=1,?=0,n=-1"], 5648), ([], 1706)])
def test_the_votes_example(public_data, cli, engine, levels, cost):
    options = "--label", "c1", "--init-rows", "3,9", "--engine", engine, "--no-report"
    summary = cli("fit", public_data / "house-votes-84.data", *options, *levels).summary
    assert summary["label_table"] == {
        "0": {"democrat": 222, "republican": 14},
        "1": {"democrat": 45, "republican": 154},
    }
    assert ["".join(c["center"].values()) for c in summary["clusters"]] == [
        "ynynnnyyynnnnnyy",
        "nynyyynnnynyyyny",
    ]
    assert summary["cost"] == cost
    assert not levels or summary["iterations"] == 4
