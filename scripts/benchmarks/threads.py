"""How a default fit would share out among more cores than this machine has.

The fit cuts its work for 64 threads, but the parts run one after another and each is timed. The
longest path through them leaves out the GIL and the memory's bandwidth, so it is an estimate.
"""

import sys
from collections import defaultdict
from concurrent.futures import Future
from contextlib import ExitStack
from statistics import median
from time import thread_time
from types import SimpleNamespace
from unittest import mock

from benchmarks.harness import suite
from kmeans_spark import sklearn as ours
from kmeans_spark.core import engine
from kmeans_spark.core.engine import in_threads

THREADS = 64


def _run_now(function, item):
    future, share = Future(), vars(engine._share).copy()
    future.set_result(function(item))
    vars(engine._share).clear()  # as if another thread had run it
    vars(engine._share).update(share)
    return future


class _Timed:
    """Stands in for `in_threads`, which may be called from within itself."""

    def __init__(self):
        self.shared = self.saved = 0.0  # seconds spent in parts, and how many of them threads save
        self.parts = defaultdict(list)

    def __call__(self, function, items):
        paths = []

        def timed(item):
            began = thread_time() - self.saved
            result = function(item)
            paths.append(thread_time() - self.saved - began)
            return result

        began = thread_time() - self.shared
        results = list(in_threads(timed, items))
        if len(paths) > 1:
            self.shared = thread_time() - began
            self.saved += sum(paths) - max(*paths, sum(paths) / THREADS)
            self.parts[getattr(function, "func", function).__qualname__].append(len(paths))
        return iter(results)


@suite
def threads(bench, shapes=("table", "learned")):
    """the serial share of a default fit, and its parts per stage with 64 threads"""
    for name in shapes:
        rows, model, timed = bench.rows(name), ours.KMeans(bench.shape(name).k), _Timed()
        ours.KMeans(min(model.n_clusters, 100)).fit(rows[:5000])  # loads the kernels
        stand_ins = {
            in_threads: timed,
            engine.thread_count: lambda: THREADS,
            engine._pool: lambda *_: SimpleNamespace(submit=_run_now),
        }
        with ExitStack() as patches:
            for module in [m for n, m in sys.modules.items() if n.startswith("kmeans_spark")]:
                for real, stand_in in stand_ins.items():
                    if vars(module).get(real.__name__) is real:
                        patches.enter_context(mock.patch.object(module, real.__name__, stand_in))
            began = thread_time()
            model.fit(rows)
            seconds = thread_time() - began
        work = f"{name}, {1 - timed.shared / seconds:.0%} serial, estimate for {THREADS} threads"
        bench.measured.append((work, "its parts in turn", seconds - timed.saved, seconds, 1))
        for stage, parts in timed.parts.items():
            print(f"{name}: {len(parts)} x {stage}, {median(parts):g} parts", file=sys.stderr)
