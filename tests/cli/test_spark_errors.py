"""Spark's errors come back as one message, of the right class, and its heap is large enough."""

import subprocess
import sys

import pytest
from pyspark.errors import PythonException

from kmeans_spark.cli.spark_errors import SparkFailed, spark_errors_explained
from kmeans_spark.cli.spark_session import heap_mb
from kmeans_spark.core.errors import InputError, NoRows
from tests.io.samples import as_text, saved
from tests.spark.processes import ROOT, environment


class Grandchild(NoRows):
    pass


@pytest.mark.parametrize("kind", [InputError, NoRows, Grandchild])
def test_an_input_error_on_an_executor_keeps_its_class(kind):
    trace = f"Traceback:\n  File x\n{kind.__module__}.{kind.__name__}: Row 3: bad.\n\tat Task.run"
    with pytest.raises(InputError) as raised, spark_errors_explained():
        raise PythonException(trace)
    assert (type(raised.value), str(raised.value)) == (kind, "Row 3: bad.")


@pytest.mark.parametrize(
    "text", ["java.lang.OutOfMemoryError: Java heap space", "Reason: Command exited with code 52"]
)
def test_an_executor_out_of_heap_is_not_blamed_on_the_input(text):
    with pytest.raises(SparkFailed, match="out of memory"), spark_errors_explained():
        raise PythonException(f"[FAILED_READ_FILE.NO_HINT] Could not read a.parquet.\n{text}")


@pytest.mark.parametrize(
    ("master", "memory_gb", "heap_gb"),
    [
        ("local", 64, 2),
        ("local[2]", 64, 2),
        ("local[16]", 64, 9),
        ("local[16,3]", 64, 9),
        ("local[*]", 64, 17),
        ("local[*]", 8, 4),
    ],
)
def test_the_heap_follows_the_cores_within_the_memory(monkeypatch, master, memory_gb, heap_gb):
    monkeypatch.setattr("os.cpu_count", lambda: 32)
    assert heap_mb(master, memory_gb << 30) == heap_gb << 10


# Prints the heap of the command's own JVM, and kills that JVM as the fit begins.
KILLING = """
import sys
from kmeans_spark.cli import fit
from kmeans_spark.cli import main
from kmeans_spark.cli import spark_session

spark_session.memory_limit = lambda: 64 << 30
train = fit.train

def killing(table, *rest, **named):
    context = table.frame.sparkSession.sparkContext
    print(context.getConf().get("spark.driver.memory"))
    print(round(context._jvm.java.lang.Runtime.getRuntime().maxMemory() / 2**30))
    context._gateway.proc.kill()
    return train(table, *rest, **named)

fit.train = killing
main.main(sys.argv[1:])
"""


@pytest.mark.spark
@pytest.mark.spark35
def test_the_jvm_gets_that_heap_and_its_death_is_explained(tmp_path):
    arguments = ["fit", saved(tmp_path / "in.csv", as_text()), "--k", "2", "--master", "local[6]"]
    command = [sys.executable, "-c", KILLING, *arguments, "--quiet", "--out", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), cwd=ROOT)
    assert (done.returncode, done.stdout.split()) == (1, ["4096m", "4"]), done.stderr
    assert done.stderr.startswith("Error: Spark's JVM was killed"), done.stderr
    assert not (tmp_path / "out").exists()
