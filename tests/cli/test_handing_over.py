"""Cluster names, the added columns, segments.csv, and what the terminal says."""

import csv
import html
import json
import random
import re
import shlex

import pytest

from kmeans_spark.cli.options import FitOptions
from kmeans_spark.cli.rerun import rerun_command
from tests.io.samples import NAMES, ROWS, as_text, changed, fit, saved

ALL = ["--add-columns", "name,margin,outlier,model_id"]


@pytest.fixture
def data(tmp_path):
    return saved(tmp_path / "in.csv", as_text())


def segments(run):
    with open(run.out / "segments.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.spark35
def test_added_columns_by_hand_and_names_that_stay_text(cli, tmp_path, engine):
    training = saved(tmp_path / "in.csv", "x\n0\n1\n2\n10\n12\n")
    model = fit(cli, training, "--scale", "none", "--cluster-names", "0==1+1,1=Old")
    batch = saved(tmp_path / "batch.csv", "note,x\n=A1,2\n@b,40\n-c,\n")
    options = ["--model", model.out, "--engine", engine, "--max-skipped", 1, *ALL]
    run = cli("predict", batch, *options, "--cluster-names", "1=+5")
    identity = model.summary["model_id"]
    assert [list(row.values()) for row in run.assignments] == [
        ["=A1", "2", "0", number(engine, 1), "'=1+1", number(engine, 8), "false", identity],
        ["@b", "40", "1", number(engine, 29), "'+5", number(engine, 10), "true", identity],
        ["-c", "", "", "", "", "", "", identity],
    ]
    assert [cluster["name"] for cluster in run.summary["clusters"]] == ["=1+1", "+5"]


def number(engine, whole):
    return f"{whole}.0" if engine == "spark" else str(whole)


def test_parquet_has_the_names_as_they_were_given(cli, data):
    run = fit(cli, data, *ALL, "--cluster-names", "0==a,1=-b", "--out-format", "parquet")
    assert {(row["cluster"], row["name"]) for row in run.assignments} == {(0, "=a"), (1, "-b")}
    assert {row["outlier"] for row in run.assignments} == {False}


@pytest.mark.parametrize("report", [[], ["--no-report"]])
def test_segments_and_assignments_share_names_and_descriptions(cli, tmp_path, report):
    rows = [["=cmd()" if at % 2 else "@home", "+x" if at % 2 else "-y"] for at in range(40)]
    path = saved(tmp_path / "in.csv", as_text(rows, ["=a", "@b"]))
    options = ["--k", 2, "--add-columns", "name", "--cluster-names", "0=-1", *report]
    run = cli("fit", path, *options)
    first, second = segments(run)
    assert list(first)[:6] == ["cluster", "name", "size", "share", "description", "stability"]
    assert (first["name"], first["size"], float(first["share"])) == ("'-1", "20", 0.5)
    assert second["description"].lstrip("'") == run.summary["clusters"][1]["description"]
    assert {row["name"] for row in run.assignments} == {"'-1", second["description"]}
    assert [[row["=a"], row["@b"]] for row in run.assignments] == rows
    for name in ("segments.csv", "centers.csv"):
        cells = [cell for row in csv.reader((run.out / name).open()) for cell in row]
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    again = cli("predict", path, "--model", run.out, "--add-columns", "name")
    assert again.assignments == run.assignments
    assert cli("fit", path, *options, "--overwrite", out=run.out).status == 0


def test_a_clash_is_refused_before_any_work_and_the_advice_works(cli, tmp_path):
    path = saved(tmp_path / "in.csv", as_text(names=["Name", *NAMES[1:]]))
    run = fit(cli, path, *ALL)
    assert "--add-columns name=cluster_name" in run.error and "Iteration" not in run.stderr
    run = fit(cli, path, "--add-columns", "name=cluster_name")
    assert list(run.assignments[0])[-3:] == ["cluster", "distance", "cluster_name"]
    assert "none of name, margin" in fit(cli, path, "--add-columns", "rank").error


def test_predict_refuses_a_name_for_no_cluster(cli, data):
    model = fit(cli, data).out
    assert "0 to 1" in cli("predict", data, "--model", model, "--cluster-names", "2=x").error


def test_predict_names_a_column_that_is_far_emptier_than_in_training(cli, data, tmp_path):
    rows = ROWS
    for at in range(25):
        rows = changed(rows, at, "score", "")
    batch = saved(tmp_path / "batch.csv", as_text(rows))
    run = cli("predict", batch, "--model", fit(cli, data).out)
    assert 'Column "score" is missing in 83%' in run.error and not run.out.exists()


def test_the_terminal_the_summary_and_the_page_agree(cli, tmp_path):
    draw = random.Random(0)
    rows = [[round(draw.lognormvariate(0, 2), 3), round(draw.random(), 3)] for _ in range(400)]
    path = saved(tmp_path / "in.csv", as_text(rows, ["spend", "age"]))
    run = cli("fit", path, "--k", "2..5", "--cluster-names", "0=Loyal")
    assert "Long tails compressed: spend" in run.stderr
    first, summary = run.summary["clusters"][0], run.summary
    line = next(line for line in run.stdout.splitlines() if "Loyal" in line)
    assert first["stability"]["word"] in line and first["description"] in line
    assert summary["k_choice"]["text"] in run.stdout and summary["structure"] in run.stdout

    run = cli("fit", path, "--k", 3, "--scale", "none")
    page = html.unescape(re.sub("</?code>", "", (run.out / "report.html").read_text()))
    warnings = run.summary["warnings"]
    assert any('skew in "spend"' in warning for warning in warnings)  # the report finds this one
    assert [(run.stderr.count(w), page.count(w)) for w in warnings] == [(1, 1)] * len(warnings)


def test_the_rerun_command_repeats_the_options(cli, data, exit_status):
    given = {"cluster_names": '"0=Young, urban",1==b', "feature_weights": "income=2,city=0.5"}
    given |= {"log": "income", "add_columns": "name=segment,margin", "k": 2, "no_report": True}
    options = FitOptions.checked(given | {"input": str(data), "out": str(data.parent / "again")})
    assert exit_status(*shlex.split(rerun_command(options))[1:]) == 0
    settings = json.loads((data.parent / "again/summary.json").read_text())["settings"]
    assert {name: settings[name] for name in given} == options.model_dump(
        mode="json", include=set(given)
    )
