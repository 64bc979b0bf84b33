"""Public files as people saved them, read with no option on their layout."""

import pytest

from tests.io.samples import fit

SKIP = "--missing", "skip"  # so that the summary counts the rows with gaps
# rows, skipped rows, numeric columns, categorical columns
READINGS = {
    "penguins.csv": (344, 2, 5, 3),
    "crx.data": (690, 24, 6, 10),
    "house-votes-84.data": (435, 0, 0, 17),
    "Mall_Customers.csv": (200, 0, 3, 1),
    "winequality-red.csv": (1599, 0, 12, 0),
    "AirQualityUCI.csv": (9357, 0, 13, 0),
    "s1.txt": (5000, 0, 2, 0),
    "kmeans_data.txt": (6, 0, 3, 0),
    "Skin_NonSkin.txt": (245_057, 0, 4, 0),
}


def reading(summary):
    return summary["rows"], summary["rows_skipped"], *map(len, summary["features"].values())


@pytest.mark.parametrize("name", READINGS)
def test_the_local_engine_reads_it_rightly(cli, public_data, name):
    assert reading(fit(cli, public_data / name, *SKIP).summary) == READINGS[name]


@pytest.mark.parametrize("name", ["crx.data", "house-votes-84.data", "s1.txt"])
def test_spark_finds_the_same_clusters(cli, spark, public_data, name):
    local, there = (
        fit(cli, public_data / name, *SKIP, "--no-assignments", "--engine", engine).summary
        for engine in ("local", "spark")
    )
    assert reading(there) == READINGS[name]
    assert there["cost"] == pytest.approx(local["cost"])
    assert [c["size"] for c in there["clusters"]] == [c["size"] for c in local["clusters"]]


def test_the_libsvm_sample_has_three_features(cli, spark, public_data):
    summary = fit(cli, public_data / "sample_kmeans_data.txt").summary
    assert [c["center"]["features"] for c in summary["clusters"]] == [
        pytest.approx([0.1] * 3),
        pytest.approx([9.1] * 3),
    ]


@pytest.mark.parametrize(
    ("name", "options"),
    [("bank.csv", []), ("AirQualityUCI.csv", ["--na-values=-200", "--missing", "impute"])],
)
def test_the_main_job_gives_the_same_rows_on_both_engines(cli, spark, public_data, name, options):
    local, there = (
        cli("fit", public_data / name, *options, "--engine", engine)
        for engine in ("local", "spark")
    )
    assert there.summary["cost"] == pytest.approx(local.summary["cost"])
    assert [row | {"distance": None} for row in there.assignments] == [
        row | {"distance": None} for row in local.assignments
    ]
