"""centers.csv, --init and --init-rows."""

import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.io.samples import INCOMES, as_text, fit, incomes, saved


def test_its_own_centers_give_the_same_clusters(cli, tmp_path, engine):
    path = saved(tmp_path / "in.csv", as_text())
    first = fit(cli, path, k=4)
    again = fit(cli, path, "--init", first.out / "centers.csv", "--engine", engine, k=None)
    assert [row["cluster"] for row in again.assignments] == [
        r["cluster"] for r in first.assignments
    ]
    assert again.summary["cost"] == pytest.approx(first.summary["cost"])


def test_formulas_stay_text_and_odd_categories_are_read_back(cli, tmp_path):
    values = ["=1+1", "'=x", "@a", "-b", "\t+c", "-5", "'q'", " pad ", "a\rb", 'x\\"', "None", None]
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"=name": values * 2}), path)
    first = fit(cli, path, "--features", "=name", k=len(values))
    with open(first.out / "centers.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["cluster", "'=name"]
    assert {row[1] for row in rows} == {*(f"'{v}" for v in values[:5]), *values[5:-1], ""}
    again = fit(cli, path, "--init", first.out / "centers.csv", "--max-iter", 0, k=None)
    assert again.summary["cost"] == 0
    assert again.assignments == first.assignments


def test_null_is_not_merged_with_the_text_none(cli, tmp_path, engine):
    pq.write_table(
        pa.table({"c": [None, None, "", "None", "None", "nan"]}), tmp_path / "in.parquet"
    )
    run = fit(cli, tmp_path / "in.parquet", "--engine", engine, "--no-assignments", k=3)
    assert [cluster["size"] for cluster in run.summary["clusters"]] == [3, 2, 1]


def test_lists_and_a_feature_named_cluster_are_read_back(cli, tmp_path):
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"cluster": [5.0, 7.0, 30.0], "v": [[0, 1], [2, 1], [9, 9]]}), path)
    first = fit(cli, path, "--no-assignments")
    options = "--no-assignments", "--init", first.out / "centers.csv", "--max-iter", 0
    assert [c["center"] for c in fit(cli, path, *options).summary["clusters"]] == [
        {"cluster": 6, "v": [1, 1]},
        {"cluster": 30, "v": [9, 9]},
    ]


@pytest.mark.parametrize("text", ["score;income\n2,5;70000\n-3;30000\n", "70000 2.5\n30000 -3\n"])
def test_a_table_of_centers_is_taken_by_name_or_position(cli, tmp_path, text):
    path, centers = saved(tmp_path / "in.csv", as_text()), saved(tmp_path / "centers.txt", text)
    run = fit(cli, path, "--init", centers, "--features", "income,score", k=None)
    assert [c["center"]["income"] for c in run.summary["clusters"]] == pytest.approx(INCOMES[::-1])


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "empty"), ("p,q\n1,2\n", "None of the columns"), ("PAR1", "cannot be read")],
)
def test_bad_centers_are_refused(cli, tmp_path, text, message):
    path, centers = saved(tmp_path / "in.csv", as_text()), saved(tmp_path / "centers", text)
    assert message in fit(cli, path, "--init", centers, k=None).error


def test_init_rows_start_the_clusters_in_their_order(cli, tmp_path, engine):
    path = saved(tmp_path / "in.csv", as_text())
    run = fit(cli, path, "--init-rows", "4,1", "--engine", engine, "--no-assignments", k=None)
    assert run.summary["clusters"][0]["center"]["income"] == pytest.approx(INCOMES[1])
    assert incomes(run) == pytest.approx(INCOMES)
    assert "has 30 rows" in fit(cli, path, "--init-rows", "1,31", "--engine", engine).error
