"""What --out refuses, what it survives, and where it can be."""

import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from kmeans_spark.cli.backends import SparkBackend
from kmeans_spark.cli.job import Job
from kmeans_spark.cli.options import FitOptions
from kmeans_spark.core.errors import InputError
from kmeans_spark.io.stores import LocalStore
from tests.io.samples import INCOMES, as_text, fit, incomes, saved


@pytest.fixture
def data(tmp_path):
    return saved(tmp_path / "data/in.csv", as_text())


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_an_existing_folder_is_replaced_only_with_overwrite(cli, data):
    out = fit(cli, data).out
    refused = fit(cli, data, k=3, out=out)
    assert "--overwrite" in refused.error
    assert refused.stderr == refused.error  # no work was begun
    assert fit(cli, data, "--overwrite", k=3, out=out).summary["k"] == 3
    assert (out / "_SUCCESS").exists()
    assert sorted(path.name for path in out.parent.iterdir()) == ["data", out.name]


@pytest.mark.parametrize("name", ["out/notes.txt", "out/summary.json", "out/model/mine", "out"])
def test_overwrite_spares_what_the_program_did_not_write(cli, data, tmp_path, name):
    mine = saved(tmp_path / name, "{}")
    assert "not overwritten" in fit(cli, data, "--overwrite", out=tmp_path / "out").error
    assert mine.read_text() == "{}"


def test_overwrite_spares_a_file_at_any_depth_and_keeps_the_modes(cli, data, engine):
    out = fit(cli, data, "--engine", engine).out
    names = ["model/notes.txt", "model/.env", "model/data/mine.parquet", "model/centers.csv"]
    for name in names + ["assignments.csv/notes.txt"] * (engine == "spark"):
        mine = saved(out / name, "mine")
        assert f'"{name}"' in fit(cli, data, "--engine", engine, "--overwrite", out=out).error
        mine.unlink()
    modes = {out: 0o700, out / "model": 0o750, out / "centers.csv": 0o600}
    for path, mode in modes.items():
        path.chmod(mode)
    assert fit(cli, data, "--engine", engine, "--overwrite", k=3, out=out).summary["k"] == 3
    assert {path: path.stat().st_mode & 0o777 for path in modes} == modes


def test_overwrite_spares_a_file_added_during_the_run(cli, data, monkeypatch):
    out, recorded = fit(cli, data).out, Job.record

    def meanwhile(*arguments):
        saved(out / "notes.txt", "mine")
        return recorded(*arguments)

    monkeypatch.setattr(Job, "record", meanwhile)
    assert "notes.txt" in fit(cli, data, "--overwrite", out=out).error
    assert (out / "notes.txt").exists()


def test_overwrite_spares_the_input_and_the_model_in_use(cli, data, tmp_path):
    out = fit(cli, data).out
    before = files(out)
    (tmp_path / "link.csv").symlink_to(out / "centers.csv")
    for arguments in (
        ["fit", out / "centers.csv"],
        ["fit", tmp_path / "link.csv"],
        ["fit", tmp_path / "out-*" / "centers.csv"],
        ["fit", data, "--previous", out / "model"],
        ["fit", data, "--init", out / "centers.csv"],
        ["predict", data, "--model", out],
    ):
        assert "cannot be replaced" in cli(*arguments, "--overwrite", out=out).error
    assert files(out) == before


def test_a_place_that_cannot_serve_is_refused_before_any_work(cli, data):
    assert "inside the input" in fit(cli, data.parent, out=data.parent / "out").error
    assert "inside the input" in fit(cli, data.parent / "*", out=data.parent / "out").error
    run = fit(cli, data, out=data / "out")
    assert run.stderr == run.error and "not a writable folder" in run.error
    assert fit(cli, data.parent / "*.csv", out=data.parent / "out").status == 0


def test_a_full_disk_leaves_the_earlier_output(cli, data, monkeypatch):
    out = fit(cli, data).out
    before, write = files(out.parent), LocalStore.write

    def full(self, path, content):
        if path.endswith("centers.csv"):
            raise OSError(28, "No space left on device")
        write(self, path, content)

    monkeypatch.setattr(LocalStore, "write", full)
    run = fit(cli, data, "--overwrite", k=3, out=out)
    assert run.status == 1 and "No space left" in run.stderr
    assert files(out.parent) == before


# Sends itself a signal after the nth call of a method of the store.
STOPPED = """
import os, sys
from kmeans_spark.cli.main import main
from kmeans_spark.io.stores import LocalStore

signal, method, nth, *arguments = sys.argv[1:]
original, calls = getattr(LocalStore, method), []

def counted(*given):
    original(*given)
    calls.append(given)
    if len(calls) == int(nth):
        os.kill(os.getpid(), int(signal))

setattr(LocalStore, method, counted)
main(arguments)
"""


@pytest.mark.parametrize(
    ("stop", "method", "nth", "k"),
    [
        (signal.SIGKILL, "write", 2, 2),
        (signal.SIGKILL, "rename", 1, 2),
        (signal.SIGKILL, "rename", 2, 3),
        (signal.SIGTERM, "rename", 1, 2),
    ],
)
def test_a_kill_while_writing_loses_nothing(cli, data, stop, method, nth, k):
    out = fit(cli, data).out
    arguments = [stop.value, method, nth, "fit", data, "--k", 3, "--no-report", "--overwrite"]
    command = [sys.executable, "-c", STOPPED, *map(str, arguments), "--out", out]
    status = subprocess.run(command, capture_output=True).returncode
    assert status == (1 if stop == signal.SIGTERM else -stop)
    assert cli("predict", data, "--model", out / "model").summary["k"] == k
    assert "already exists" in fit(cli, data, out=out).error
    assert json.loads((out / "summary.json").read_text())["k"] == k
    assert (out / "_SUCCESS").exists()
    assert fit(cli, data, "--overwrite", out=out).status == 0
    assert not list(out.parent.glob(".*"))


@pytest.fixture
def program(capsys, exit_status):
    """For an --out that is a URI. Gives the status and all that was printed."""
    return lambda *arguments: (exit_status(*arguments), "".join(capsys.readouterr()))


def test_every_path_may_be_on_a_file_system_that_only_spark_sees(cli, program, spark, data):
    root, setting = data.parent, "fs.viewfs.mounttable.shelf.link./box"
    spark._jsc.hadoopConfiguration().set(setting, root.as_uri())
    box = "viewfs://shelf/box"
    first = ["fit", f"{box}/in.csv", "--k", 2, "--no-report", "--out", f"{box}/a"]
    assert program(*first)[0] == 0
    assert "already exists" in program(*first)[1]
    (root / "a").chmod(0o750)
    assert program(*first, "--overwrite", "--no-assignments")[0] == 0
    assert (root / "a").stat().st_mode & 0o777 == 0o750
    assert program("predict", data, "--model", f"{box}/a/model", "--out", f"{box}/b")[0] == 0
    assert len(list((root / "b/assignments.csv").glob("part-*"))) == 1
    assert (root / "b/_SUCCESS").exists()
    assert [p.name for p in sorted(root.iterdir())] == ["a", "b", "in.csv"]
    assert incomes(fit(cli, data, "--init", f"{box}/a/centers.csv")) == pytest.approx(INCOMES)
    assert "no model" in cli("predict", data, "--model", f"{box}/none").error


def test_a_password_in_a_uri_is_neither_recorded_nor_printed(cli, spark, data):
    run = fit(cli, f"file://me:hunter2@{data}", "--engine", "local")
    assert run.summary["settings"]["input"] == f"file://me:***@{data}"
    assert not any(b"hunter2" in content for content in files(run.out).values())
    refused = fit(cli, "nowhere://me:hunter2@shelf/in.csv")
    assert "nowhere" in refused.error and "hunter2" not in refused.stderr


def test_over_connect_a_uri_as_out_is_refused_without_connecting(program, data):
    status, text = program("fit", data, "--remote", "sc://127.0.0.1:1", "--out", "viewfs://shelf/a")
    assert status == 2 and "cannot be reached over Spark Connect" in text


def test_a_local_out_that_the_server_cannot_see_is_refused(tmp_path):
    def text(path):
        raise FileNotFoundError(path)

    backend = SparkBackend(
        FitOptions(input="in.csv", out=str(tmp_path / "out"), remote="sc://127.0.0.1:1")
    )
    backend.spark = SimpleNamespace(read=SimpleNamespace(text=text))
    with pytest.raises(InputError, match="Spark cannot reach it"):
        backend.check_shared()
    assert not list(tmp_path.iterdir())
