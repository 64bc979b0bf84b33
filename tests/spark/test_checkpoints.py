"""Resuming from `--checkpoint`, and the checkpoint's format."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmeans_spark.core.errors import InputError
from kmeans_spark.core.stopping import Step
from kmeans_spark.io.persistence import checkpoints
from kmeans_spark.io.persistence.checkpoints import Checkpoint
from kmeans_spark.io.stores import LocalStore

VERSION_1 = Path(__file__).with_name("checkpoint-v1")
FILE = "run-0-iteration-2.parquet"


@pytest.fixture
def rows(tmp_path):
    rng = np.random.default_rng(0)
    columns = {"x": rng.random(600), "y": 100 * rng.random(600), "c": rng.choice(list("abc"), 600)}
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    return tmp_path / "rows.parquet"


@pytest.fixture
def interrupted(cli, rows, tmp_path, monkeypatch):
    """Start a fit and stop it after this many saved iterations. Gives the command to resume it."""
    monkeypatch.setattr(checkpoints, "MOST_OVERHEAD", np.inf)

    def run(saves, *options):
        command, save = ["fit", rows, "--checkpoint", tmp_path / "saved", *options], Checkpoint.save
        count = iter(range(saves - 1, -1, -1))

        def saving(*arguments):
            save(*arguments)
            if not next(count):
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Checkpoint, "save", saving)
            assert cli(*command).status == 1
        return command

    return run


@pytest.mark.parametrize(
    ("saves", "options"),
    [
        (3, "--k 7 --init random --features x,y"),
        (3, "--k 7 --init random --features x,y --algorithm kmedians"),
        (3, "--k 7 --init random --features x,y --fit-rows 400"),
        (7, "--k 7 --init random --n-init 3 --max-iter 4"),
        (2, "--k 1 --init random"),
        (1, "--k 2..4"),
        (1, "--k 5 --bisecting"),
    ],
)
def test_a_resumed_fit_gives_the_uninterrupted_model(cli, rows, interrupted, saves, options):
    resumed = cli(*interrupted(saves, *options.split(), "--no-report"))
    whole = cli("fit", rows, *options.split(), "--no-report")
    assert "Resuming from iteration" in resumed.stderr
    assert resumed.assignments == whole.assignments
    assert resumed.summary["iterations"] == whole.summary["iterations"]
    assert not list(rows.with_name("saved").iterdir())


def test_a_fit_resumes_on_the_other_engine(cli, rows, interrupted, spark, on_executors):
    options = ["--k", 7, "--init", "random", "--max-iter", 6, "--no-report", "--no-assignments"]
    resumed = cli(*interrupted(3, *options), "--engine", "spark")
    assert "Resuming from iteration 3" in resumed.stderr
    centers = (cli("fit", rows, *options).out / "centers.csv").read_text()
    assert (resumed.out / "centers.csv").read_text() == centers


@pytest.mark.parametrize("change", ["--k 6", "--seed 1", "--scale minmax", "--features x,y"])
def test_a_checkpoint_from_other_settings_is_refused(cli, interrupted, change):
    command = interrupted(2, "--k", 7, "--init", "random")
    assert "is from other data or settings" in cli(*command, *change.split()).error


def test_a_checkpoint_from_other_rows_is_refused(cli, rows, interrupted):
    command = interrupted(2, "--k", 7, "--init", "random", "--scale", "none", "--features", "x,y")
    table = pq.read_table(rows)
    pq.write_table(table.set_column(0, "x", [table["x"].to_numpy()[::-1]]), rows)
    assert "is from other data or settings" in cli(*command).error


def test_a_file_is_no_checkpoint_folder(cli, rows):
    assert "is a file" in cli("fit", rows, "--k", 2, "--checkpoint", rows).error


def opened(folder):
    checkpoint = Checkpoint(LocalStore(), str(folder))
    checkpoint.open("fingerprint")
    return checkpoint


def test_a_checkpoint_of_format_1_still_opens():
    history, centers = opened(VERSION_1).recall(0)
    assert history == [Step(9.5, 80, 0.25, 7), Step(4.25, 3, 0.125, 2**63)]
    assert centers.tolist() == [[0.1, -2.0, 3.0], [1e300, 5.0, 6.0]]


def test_a_fit_resumes_from_what_the_first_release_saved(cli, tmp_path):
    """That folder was left by an interrupted fit of its rows.csv, with these options."""
    folder = shutil.copytree(VERSION_1.with_name("interrupted-v1"), tmp_path / "saved")
    command = ["fit", folder / "rows.csv", "--k", 5, "--init", "random", "--no-report"]
    resumed, whole = cli(*command, "--checkpoint", folder), cli(*command, "--scale", "standard")
    assert "Resuming from iteration 3" in resumed.stderr
    assert resumed.assignments == whole.assignments
    assert resumed.summary["iterations"] == whole.summary["iterations"] > 3


def test_a_newer_format_is_refused(tmp_path):
    table = pq.read_table(VERSION_1 / FILE)
    newer = table.replace_schema_metadata({"checkpoint": json.dumps({"format_version": 2})})
    pq.write_table(newer, tmp_path / FILE)
    with pytest.raises(InputError, match="newer format"):
        opened(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-20], lambda data: data.replace(np.float64(5).tobytes()[-2:], b"\x15@", 1)],
    ids=["cut short", "one number changed"],
)
def test_a_damaged_checkpoint_is_refused(tmp_path, damage):
    (tmp_path / FILE).write_bytes(damage((VERSION_1 / FILE).read_bytes()))
    with pytest.raises(InputError, match="is damaged"):
        opened(tmp_path)


def test_only_the_last_iteration_is_kept_and_other_files_are_left_alone(tmp_path):
    shutil.copy(VERSION_1 / FILE, tmp_path)
    (tmp_path / "notes.txt").touch()
    checkpoint = opened(tmp_path)
    history, centers = checkpoint.recall(0)
    checkpoint.save(0, [*history, history[-1]], centers)
    assert LocalStore().list(tmp_path) == ["notes.txt", "run-0-iteration-3.parquet"]
    checkpoint.clear()
    assert LocalStore().list(tmp_path) == ["notes.txt"]
