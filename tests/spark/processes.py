"""Separate Spark processes on loopback, and tests that run inside a driver of their own."""

import importlib
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyspark
import pytest

from kmeans_spark.spark.resources import FETCH_SETTING
from tests.spark.faults import wait_for

ROOT = Path(__file__).resolve().parents[2]
SPARK_HOME = Path(pyspark.__file__).parent
PATIENCE = 400  # seconds; only a hung test takes this long
LOOPBACK = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    FETCH_SETTING: "0",  # these tests are about passes on executors, though their tables are small
}
_session = None  # in a driver process


def environment(**more):
    """This process's variables, without any that tell Spark or Python where things are."""
    hints = ("PYSPARK_", "PYTHONPATH", "SPARK_", "NUMBA_", "XDG_CACHE_HOME")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(hints)}
    ours = {
        "SPARK_HOME": SPARK_HOME,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # short lives: start fast
    }
    return kept | {name: str(value) for name, value in (ours | more).items()}


def conf_flags(settings):
    return [word for name, value in settings.items() for word in ("--conf", f"{name}={value}")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_tree(pid):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def running(command, log, env, ready=""):
    """A process, once its log says `ready`. It and its children end with the block."""
    with log.open("w") as file:
        process = subprocess.Popen(
            list(map(str, command)), stdout=file, stderr=file, env=env, cwd=log.parent
        )
    try:
        wait_for(lambda: ready in log.read_text() or process.poll() is not None)
        assert ready in log.read_text(), log.read_text()
        yield process
    finally:
        if process.poll() is None:
            kill_tree(process.pid)
        process.wait()


@contextmanager
def driver(target, settings, folder, **variables):
    """A process with a SparkSession. Gives a function that runs an `inside` test in it."""
    env = environment(SPARK_LOCAL_DIRS=folder, SPARK_WORKER_DIR=folder, **variables)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pid = pool.submit(os.getpid).result(PATIENCE)
        try:
            pool.submit(_start, target, settings, env, folder).result(PATIENCE)
            yield lambda *test: pool.submit(_run, *test).result(PATIENCE)
            pool.submit(_stop).result(PATIENCE)
        finally:
            kill_tree(pid)


def inside(fixture):
    """Run `test(spark, folder)` in the `driver` of this fixture. The folder is new and empty."""

    def decorate(test):
        def outside(request):
            request.getfixturevalue(fixture)(test.__module__, test.__name__)

        outside.body, outside.__doc__ = test, test.__doc__
        return pytest.mark.cluster(pytest.mark.spark(outside))

    return decorate


def spark_folder():
    """In a driver process: where all of Spark's local folders lie."""
    return Path(os.environ["SPARK_LOCAL_DIRS"])


def _start(target, settings, env, folder):
    global _session
    from pyspark.sql import SparkSession

    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    builder = SparkSession.builder
    if target.startswith("sc:"):
        _session = builder.remote(target).getOrCreate()
    else:
        settings = LOOPBACK | {"spark.executorEnv.PYTHONPATH": str(ROOT)} | settings
        _session = builder.master(target).config(map=settings).getOrCreate()


def _run(module, name):
    with tempfile.TemporaryDirectory() as folder:
        try:
            getattr(importlib.import_module(module), name).body(_session, Path(folder))
        except BaseException:  # Spark's errors cannot be pickled
            raise AssertionError(traceback.format_exc()) from None


def _stop():
    _session.stop()


def bare_python(folder):
    """The bin folder of a Python that has only the standard library."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin"
