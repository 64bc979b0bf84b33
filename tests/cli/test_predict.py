"""predict: columns by name, drift, and empty batches."""

import math
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from tests.io.samples import NAMES, ROWS, as_arrow, as_text, changed, fit, saved


@pytest.fixture
def fitted(cli, tmp_path):
    return fit(cli, saved(tmp_path / "training.csv", as_text()))


@pytest.fixture
def predict(cli, fitted, tmp_path):
    def run(batch, *options):
        path = saved(tmp_path / "batch.csv", batch) if isinstance(batch, str) else batch
        return cli("predict", path, "--model", fitted.out / "model", *options)

    return run


def clusters(run):
    return [int(row["cluster"]) for row in run.assignments]


def test_columns_are_read_by_name_in_any_order_or_spelling(predict, fitted, engine):
    text = as_text([row[::-1] for row in ROWS], NAMES[::-1], delimiter=";").replace(".", ",")
    run = predict(text, "--engine", engine, "--fail-on-drift", 0.01)
    assert clusters(run) == clusters(fitted)
    assert run.summary["model_id"] == fitted.summary["model_id"]
    assert run.summary["drift"]["mean_cost"] == pytest.approx(fitted.summary["cost"] / 30)
    assert (run.status, (run.out / "_SUCCESS").exists()) == (0, True)


def test_a_model_from_text_assigns_parquet(predict, fitted, tmp_path):
    pq.write_table(as_arrow(), tmp_path / "batch.parquet")
    assert clusters(predict(tmp_path / "batch.parquet")) == clusters(fitted)


def test_an_unseen_category_gets_a_cluster_and_is_counted(predict, fitted, engine):
    run = predict(as_text(changed(ROWS, 0, "city", "75001")), "--engine", engine)
    assert clusters(run) == clusters(fitted)
    assert run.summary["drift"]["unseen_categories"] == {"city": 1}


def test_the_models_types_hold_whatever_the_batch_looks_like(predict, engine, tmp_path):
    run = predict(as_text(changed(ROWS[:1], 0, "income", "lots")), "--header", "--engine", engine)
    assert '"income" has the text "lots"' in run.error
    assert not run.out.exists() and not list(tmp_path.glob(".*"))


def test_a_missing_column_gets_the_near_miss(predict):
    assert 'Did you mean "Income"' in predict(as_text().replace("income", "Income")).error


def test_too_many_skipped_rows_fail(cli, tmp_path):
    model = fit(cli, saved(tmp_path / "in.csv", as_text()), "--missing", "skip").out
    batch = saved(tmp_path / "batch.csv", as_text(changed(ROWS[:4], 0, "income", "")))
    command = "predict", batch, "--model", model
    assert '"income"' in cli(*command).error
    assert cli(*command, "--max-skipped", 0.5).summary["rows_skipped"] == 1


def test_drift_exits_3_and_withholds_success(predict):
    run = predict(as_text(ROWS[:10] + ROWS[10::2]), "--fail-on-drift", 0.2)
    assert (run.status, run.summary["outcome"], len(run.assignments)) == (3, "drift", 20)
    assert not (run.out / "_SUCCESS").exists()
    index = run.summary["drift"]["population_stability_index"]
    assert index == pytest.approx(0.25 * math.log(3), rel=0.15)


@pytest.mark.parametrize("batch", ["header", "empty file", "empty folder"])
def test_an_empty_batch_needs_allow_empty(predict, tmp_path, engine, batch):
    (tmp_path / "late").mkdir()
    source = {"header": as_text([]), "empty file": "", "empty folder": tmp_path / "late"}[batch]
    assert "--allow-empty" in predict(source, "--engine", engine).error
    run = predict(source, "--engine", engine, "--allow-empty", "--fail-on-drift", 0.1)
    assert run.summary["rows"] == 0 and (run.out / "_SUCCESS").exists()


def test_drift_never_replaces_a_good_output(cli, fitted, engine, tmp_path):
    def predict(rows):
        batch = saved(tmp_path / "batch.csv", as_text(rows))
        options = ["--model", fitted.out, "--engine", engine, "--fail-on-drift", 0.2]
        return cli("predict", batch, *options, "--overwrite", "--quiet", out=tmp_path / "scores")

    good, aside = predict(ROWS), tmp_path / ".scores.drifted"
    good.out.chmod(0o700)
    before = good.assignments
    for rows in (ROWS[:10] + ROWS[10::2], ROWS[::2]):
        run = predict(rows)
        assert run.status == 3 and str(aside) in run.stderr.replace("\n", "")
        assert (good.assignments, good.summary["outcome"]) == (before, "success")
        assert (good.out / "_SUCCESS").exists() and not (aside / "_SUCCESS").exists()
        assert len(replace(run, out=aside).assignments) == len(rows)
        assert aside.stat().st_mode & 0o777 == 0o700
    assert list(tmp_path.glob(".*")) == [aside]
