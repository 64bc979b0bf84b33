"""The command line beside scripts that do the same job."""

import contextlib
import io
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.blas import require_native_blas
from benchmarks.harness import MAIN, Shape, as_table, cost_at, suite
from benchmarks.in_process import contenders, read, start_of
from kmeans_spark.cli.main import main

ROOT = Path(__file__).parents[2]
PANDAS_SCRIPT = """
import sys
import matplotlib; matplotlib.use("Agg")
import matplotlib.pyplot as plt, pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
table = pd.read_csv(sys.argv[1])
rows = table.to_numpy()
model = KMeans(int(sys.argv[3]), n_init=int(sys.argv[4]), random_state=0).fit(rows)
table = table.assign(cluster=model.labels_, distance=model.transform(rows).min(axis=1))
table.to_csv(sys.argv[2] + ".csv", index=False)
plt.scatter(*PCA(2).fit_transform(rows[:5000]).T, c=model.labels_[:5000])
plt.savefig(sys.argv[2] + ".png")
"""
MLLIB_SCRIPT = """
import sys
from pyspark.ml.clustering import KMeans
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession
frame = SparkSession.builder.getOrCreate().read.parquet(sys.argv[1])
rows = VectorAssembler(inputCols=frame.columns, outputCol="features").transform(frame)
model = KMeans(k=int(sys.argv[3]), solver="block").fit(rows)
model.transform(rows).drop("features").write.mode("overwrite").parquet(sys.argv[2] + "/rows")
model.write().overwrite().save(sys.argv[2] + "/model")
"""


def run_here(*arguments):
    """The program in this process, so that it is as warm as the peers. Returns its centers."""
    with contextlib.redirect_stdout(io.StringIO()):
        main(list(map(str, arguments)))
    summary = json.loads(Path(arguments[arguments.index("--out") + 1], "summary.json").read_text())
    return [np.ravel(list(cluster["center"].values())) for cluster in summary["clusters"]]


def run_apart(*command, **variables):
    return subprocess.run(
        list(map(str, command)),
        check=True,
        capture_output=True,
        text=True,
        env=os.environ | variables,
    )


def _fit_arguments(bench, name):
    rows, path = bench.rows(name), bench.parquet(name)
    start = start_of(rows, bench.shape(name).k)
    pq.write_table(as_table(start), bench.folder / "start.parquet")
    options = (
        "--init",
        bench.folder / "start.parquet",
        "--max-iter",
        30,
        "--scale",
        "none",
        "--engine",
        "local",
    )
    output = (
        "--no-assignments",
        "--no-report",
        "--quiet",
        "--overwrite",
        "--out",
        bench.folder / "out",
    )
    return rows, start, ("fit", path, *options, *output)


@suite
def local(bench, shapes=MAIN):
    """the local engine from Parquet: same start, 30 iterations, loading included"""
    fits = contenders()
    for name in shapes:
        rows, start, arguments = _fit_arguments(bench, name)
        runs = {
            peer: partial(
                lambda fit, path, start: fit(read(path), start, 30), fit, arguments[1], start
            )
            for peer, fit in fits.items()
        }
        work = f"{name}, Parquet, 30 iterations"
        ours = {
            f"{work}, scikit-learn interface": runs.pop("ours"),
            f"{work}, command line": partial(run_here, *arguments),
        }
        bench.compare_all(ours, runs, partial(cost_at, rows))


@suite
def memory(bench, shapes=MAIN):
    """the local engine's peak memory (Linux)"""
    code = (
        "import atexit; atexit.register(lambda: "
        "print(open('/proc/self/status').read())); import kmeans_spark.__main__"
    )
    for name in shapes:
        rows, path = bench.rows(name), bench.parquet(name)
        options = (
            "--k",
            bench.shape(name).k,
            "--quiet",
            "--overwrite",
            "--out",
            bench.folder / "out",
        )
        status = run_apart(sys.executable, "-c", code, "fit", path, *options).stdout
        peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
        print(
            f"| {name}, whole command: peak {peak:.0f} MB for "
            f"{rows.nbytes / 2**20:.0f} MB of data | | | | | |",
            flush=True,
        )


def _against_script(bench, work, rows, k, starts, repeats):
    path, out = bench.folder / "rows.csv", bench.folder / "out"
    pyarrow.csv.write_csv(as_table(rows), path)
    ours = partial(
        run_apart,
        sys.executable,
        "-m",
        "kmeans_spark",
        "fit",
        path,
        "--k",
        k,
        "--overwrite",
        "--out",
        out,
    )
    script = partial(
        run_apart, sys.executable, "-c", PANDAS_SCRIPT, path, bench.folder / "peer", k, starts
    )
    bench.compare(
        work.format(megabytes=path.stat().st_size / 1e6),
        ours,
        {"pandas script": script},
        repeats=repeats,
    )
    return ours, script


@suite
def tiny_file(bench):
    """a whole command on 200 rows, warm and the first time"""
    rows = bench.rows(Shape(int(200 * bench.shrink), 4, 4, 3))
    ours, script = _against_script(bench, "200-row CSV, whole command with report", rows, 4, 10, 7)
    cold = partial(ours, NUMBA_CACHE_DIR=str(bench.folder / "no-cache-yet"))
    bench.compare("the same, first run ever", cold, {"pandas script": script}, repeats=1)


@suite
def big_file(bench):
    """a whole command on a 1 GB CSV"""
    _against_script(
        bench,
        "{megabytes:.0f} MB CSV, whole command with report",
        bench.rows(Shape(4_400_000, 12, 10, 2)),
        10,
        1,
        1,
    )


def spark_submit(*arguments):
    options = "--master", "local[2]", "--driver-memory", "8g", "--conf", "spark.ui.enabled=false"
    return run_apart(
        Path(sys.executable).with_name("spark-submit"),
        *options,
        *arguments,
        PYSPARK_PYTHON=sys.executable,
        SPARK_LOCAL_IP="127.0.0.1",
        OPENBLAS_NUM_THREADS="1",
    )


def submit_job(command, *arguments):
    return spark_submit(ROOT / "jobs" / f"{command}.py", *arguments)


@suite
def submit(bench):
    """a whole cold spark-submit on the table shape, with the output written"""
    path, k, script = bench.parquet("table"), bench.shape("table").k, bench.folder / "mllib_job.py"
    script.write_text(MLLIB_SCRIPT)
    require_native_blas()
    bench.compare(
        "table, whole spark-submit, defaults",
        partial(submit_job, "fit", path, "--k", k, "--overwrite", "--out", bench.folder / "out"),
        {"MLlib": partial(spark_submit, script, path, bench.folder / "peer", k)},
    )
