"""Where kernels are cached when the package comes from a zip, and when the cache is stale."""

import os
import shutil
import subprocess
import sys
import zipfile

import numba
import pytest

from kmeans_spark.core.kernels.compiling import inlined, reordered
from kmeans_spark.core.kernels.sums import two_sum
from tests.spark.processes import ROOT, environment

PROGRAM = """
import numpy as np
from kmeans_spark.core import block
assert ".zip" in block.__file__
print(block.Block.of(np.ones((1, 1))).hashes()[0], len(block._hash_dense.stats.cache_hits))
"""


@pytest.fixture
def package(tmp_path):
    command = [sys.executable, ROOT / "scripts/package", "--zip-only", "--out", tmp_path]
    subprocess.run(command, check=True)
    return tmp_path / "kmeans_spark.zip"


def run(package, **variables):
    """A kernel's result, and whether it came from the cache."""
    env = environment(PYTHONPATH=package, **variables)
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=env, cwd=package.parent)
    value, hits = printed.split()
    return value, hits != b"0"


def test_a_zip_finds_its_kernels_again_under_another_path(package, tmp_path):
    value, was_cached = run(package, HOME=tmp_path)
    assert not was_cached
    assert run(package.rename(tmp_path / "other.zip"), HOME=tmp_path) == (value, True)


def test_with_nowhere_to_write_kernels_still_run(package):
    assert run(package, HOME=os.devnull)[1] is False


def test_a_change_to_what_a_kernel_inlines_from_another_file_is_noticed(package, tmp_path):
    run(package, HOME=tmp_path)
    with zipfile.ZipFile(package) as archive:
        archive.extractall(tmp_path / "source")
    with (tmp_path / "source/kmeans_spark/core/kernels/simd.py").open("a") as file:
        file.write("import numba, numpy\nbits_of = numba.njit(lambda value: numpy.uint64(1))\n")
    shutil.make_archive(package.with_suffix(""), "zip", tmp_path / "source")
    assert run(package, HOME=tmp_path)[1] is False


RACE = """
import os, sys, time
import numpy as np
from kmeans_spark.core import block
replace = os.replace

def replace_together(*paths):
    open(f"ready-{sys.argv[1]}", "w").close()
    for _ in range(600):
        if os.path.exists("ready-f4") and os.path.exists("ready-f8"):
            return replace(*paths)
        time.sleep(0.1)

os.replace = replace_together
print(block.Block.of(np.ones((1, 1), sys.argv[1])).hashes()[0])
print(len(block._hash_dense.stats.cache_hits))
"""


def test_processes_that_save_two_types_of_a_kernel_at_once_leave_both_usable(tmp_path):
    def together():
        env = environment(PYTHONPATH=ROOT, NUMBA_CACHE_DIR=tmp_path)
        options = {"env": env, "cwd": tmp_path, "stdout": subprocess.PIPE}
        started = [
            subprocess.Popen([sys.executable, "-c", RACE, dtype], **options)
            for dtype in ("f4", "f8")
        ]
        return [process.communicate()[0].split() for process in started]

    [(value, _), _] = together()
    assert together() == [[value, b"1"]] * 2


def test_all_kernels_lie_in_the_layers_that_stamp_the_cache():
    package = ROOT / "kmeans_spark"
    layers = {
        f.relative_to(package).parts[0]
        for f in package.rglob("*.py")
        if b"@kernel" in f.read_bytes()
    }
    assert layers == {"core", "features"}


def test_an_exact_sum_stays_exact_inside_a_reordered_one():
    exact = inlined(two_sum.py_func)  # a fresh copy, which is first compiled for the caller below
    lost = reordered(lambda a, b: exact(a, b)[1])
    assert numba.njit(lambda a, b: lost(a, b))(1.0, 1e-30) == 1e-30
