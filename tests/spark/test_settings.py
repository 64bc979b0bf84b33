"""The settings in conf/, a site's own settings, and the versions that an install admits."""

import json
import subprocess
import sys
import tomllib
from importlib import metadata
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from kmeans_spark.spark import resources
from tests.spark.processes import ROOT, environment

PRINTS_SETTINGS = """
import json, pyspark
pyspark.SparkContext._ensure_initialized()
print(json.dumps(dict(pyspark.SparkConf().getAll())))
"""


@pytest.mark.spark
@pytest.mark.spark35
def test_our_settings_are_added_to_the_sites(tmp_path):
    (tmp_path / "spark-defaults.conf").write_text("spark.io.encryption.enabled true\n")
    (job := tmp_path / "job.py").write_text(PRINTS_SETTINGS)
    ours = (ROOT / "conf/spark-yarn.conf").read_text() + "spark.a=b c\r\nspark.d  $(e) * f"
    (file := tmp_path / "our settings.conf").write_text(ours)
    later = ["--master", "local", "--conf", "spark.locality.wait=1s"]
    printed = subprocess.check_output(
        [ROOT / "scripts/submit", file, *later, job],
        env=environment(SPARK_CONF_DIR=tmp_path, PYSPARK_PYTHON=sys.executable),
    )
    expected = {
        "spark.io.encryption.enabled": "true",
        "spark.yarn.maxAppAttempts": "1",
        "spark.locality.wait": "1s",
        "spark.a": "b c",
        "spark.d": "$(e) * f",
    }
    settings = json.loads(printed.splitlines()[-1])
    assert {name: settings.get(name) for name in expected} == expected


@pytest.mark.parametrize("platform", ["standalone", "yarn", "kubernetes"])
def test_an_executors_heap_follows_its_cores(platform):
    lines = (ROOT / f"conf/spark-{platform}.conf").read_text().splitlines()
    settings = dict(line.split() for line in lines if line.startswith("spark."))
    needed = (1 + int(settings["spark.executor.cores"])) * 512 << 20
    assert resources._bytes(settings["spark.executor.memory"]) >= needed


@pytest.mark.parametrize(("cpus", "tasks"), [("1", 12), ("2", 6), ("0.5", 24), ("0.1", 120)])
def test_a_task_may_take_a_part_of_a_core(cpus, tasks, monkeypatch):
    conf = {"spark.executor.instances": "3", "spark.executor.cores": "4", "spark.task.cpus": cpus}
    monkeypatch.setattr(resources, "executor_count", lambda _: 1)
    context = SimpleNamespace(master="yarn", getConf=lambda: conf, defaultParallelism=4)
    assert resources.task_count(SimpleNamespace(sparkContext=context)) == tasks


def applying(lines, **where):
    """The ranges of versions, by library."""
    parsed = map(Requirement, lines)
    return {r.name: r.specifier for r in parsed if not r.marker or r.marker.evaluate(where)}


DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def test_the_oldest_libraries_that_we_admit_are_new_enough_for_spark():
    ours, sparks = applying(DECLARED), applying(metadata.requires("pyspark"), extra="sql")
    for name in ("numpy", "pandas", "pyarrow"):
        [oldest] = [bound.version for bound in ours[name] if bound.operator == ">="]
        assert oldest in sparks[name], name


@pytest.mark.parametrize(("python", "admitted"), [("3.11", True), ("3.12", False), ("3.13", False)])
def test_spark_35_is_admitted_only_where_python_has_distutils(python, admitted):
    versions = applying(DECLARED, python_version=python)["pyspark"]
    assert ("3.5.7" in versions) == admitted and "4.0.0" in versions
