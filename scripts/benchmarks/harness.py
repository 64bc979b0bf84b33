"""Generated inputs, and timing ours beside the peers."""

import json
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
from sklearn.metrics import pairwise_distances_argmin

from benchmarks.blas import check_kernels

SUITES = {}
MAIN = ("table", "points", "embeddings")
LEARNED = "model.safetensors of sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class MissingData(Exception):
    """A suite's input is not on this machine."""


def suite(function):
    SUITES[function.__name__.replace("_", "-")] = function
    return function


@dataclass(frozen=True)
class Shape:
    rows: int
    width: int
    k: int
    spread: float = 1.0  # of the components' middles; each has a spread of 1
    dtype: str = "f8"
    kind: str = "mixture"  # of 1.5 k overlapping Gaussians


SHAPES = {
    "table": Shape(4_000_000, 16, 32, 1.5),
    "points": Shape(10_000_000, 2, 20, 5),
    "embeddings": Shape(500_000, 128, 256, 0.7, "f4"),
    "uniform": Shape(1_500_000, 8, 50, kind="uniform"),
    "duplicates": Shape(2_000_000, 3, 12, 8, kind="rounded"),
    "skewed": Shape(2_000_000, 24, 40, 1.2, kind="skewed"),
    "wide": Shape(100_000, 768, 1024, 0.4, "f4"),
    "columns": Shape(300_000, 200, 16, 0.4),
    "text": Shape(200_000, 100_000, 20, kind="sparse"),
    "medium": Shape(20_000, 10, 8),
    "skin": Shape(245_057, 3, 16, kind="public"),
    "learned": Shape(250_037, 384, 1000, dtype="f4", kind="learned"),
}
DRAWN = {"drawn-narrow": (3, 32), "drawn-wide": (128, 512)}  # the range of their columns


@dataclass
class Bench:
    folder: Path
    seed: int
    shrink: float
    repeats: int
    measured: list = field(default_factory=list)

    def shape(self, name):
        """Two shapes are drawn from the seed, so that they cannot have been tuned to."""
        if name not in DRAWN:
            return SHAPES[name]
        rng = np.random.default_rng([self.seed, 1])
        width, k = (int(np.exp(rng.uniform(*np.log(span)))) for span in (DRAWN[name], (8, 200)))
        rows = min(3_000_000_000 // (k * (width + 8)), 50_000_000 // width, 5_000_000)
        return Shape(rows, width, k, rng.uniform(4, 9) / width**0.5, rng.choice(["f4", "f8"]))

    def rows(self, shape):
        shape = self.shape(shape) if isinstance(shape, str) else shape
        if shape.kind == "public":
            return np.loadtxt(public_data() / "Skin_NonSkin.txt", usecols=range(shape.width))
        rng, count = np.random.default_rng(self.seed), int(shape.rows / self.shrink)
        components = shape.k * 3 // 2
        if shape.kind == "learned":
            rows = rng.permutation(word_embeddings())[:count]
            return rows / np.linalg.norm(rows, axis=1, keepdims=True)
        if shape.kind == "uniform":
            return rng.random((count, shape.width))
        shares = 1 / np.arange(1, components + 1) ** (1.5 * (shape.kind == "skewed"))
        members = rng.choice(components, count, p=shares / shares.sum())
        if shape.kind == "sparse":  # 50 words a row, half of them from its topic
            words = (rng.random((count, 50)) ** 4 * shape.width).astype("i4")
            words[:, :25] = (words[:, :25] + members[:, None] * 3001) % shape.width
            starts = np.arange(0, words.size + 1, 50, dtype="i4")
            matrix = scipy.sparse.csr_array(
                (rng.random(words.size), words.ravel(), starts), (count, shape.width)
            )
            matrix.sum_duplicates()
            return matrix
        middles = (rng.normal(size=(components, shape.width)) * shape.spread).astype(shape.dtype)
        rows = middles[members] + rng.standard_normal((count, shape.width), shape.dtype)
        return rows.round() if shape.kind == "rounded" else rows

    def categories(self, count, width, levels=6, groups=12):
        """Codes that follow their group's mode half of the time."""
        rng, count = np.random.default_rng(self.seed), int(count / self.shrink)
        codes = rng.integers(levels, size=(groups, width), dtype="i4")[
            rng.integers(groups, size=count)
        ]
        return np.where(
            rng.random(codes.shape, "f4") < 0.5,
            codes,
            rng.integers(levels, size=codes.shape, dtype="i4"),
        )

    def parquet(self, name, table=None):
        """Four files. Float32 shapes are one list column, and the others plain columns."""
        path = self.folder / name
        if not path.exists():
            table = as_table(self.rows(name)) if table is None else table
            path.mkdir()
            step = -(-len(table) // 4)
            for part in range(4):
                pq.write_table(
                    table.slice(part * step, step), path / f"{part}.parquet", use_dictionary=False
                )
        return path

    def compare(self, work, ours, peers, *options, **named):
        self.compare_all({work: ours}, peers, *options, **named)

    def compare_all(self, ours, peers, cost=None, repeats=None, per=None):
        """Time each in turn, and record a row for each of ours against the fastest peer.

        `cost` gives a result's cost, and `per` how many units of work it stands for.
        """
        seconds, results = {}, {}
        check_kernels()
        for _ in range(repeats or self.repeats):
            for name, run in (ours | peers).items():
                began = time.perf_counter()
                results[name] = run()
                spent = (time.perf_counter() - began) / (per(results[name]) if per else 1)
                seconds[name] = min(spent, seconds.get(name, spent))
        check_kernels()  # a peer may have loaded its BLAS only when it ran
        peer = min(peers, key=seconds.get)
        for work in ours:
            ratio = cost(results[work]) / cost(results[peer]) if cost else np.nan
            self.measured.append((work, peer, seconds[work], seconds[peer], ratio))


def print_rows(measured):
    """One row per comparison, from each seed's list of them."""
    for same in zip(*measured, strict=True):
        works, peers, *figures = zip(*same, strict=True)
        ours, theirs, cost = np.exp(np.log(figures).mean(axis=1))
        speedups = np.divide(figures[1], figures[0])
        spread = f" ({speedups.min():.2g} to {speedups.max():.3g})" * (len(same) > 1)
        cells = (
            works[0],
            f"{ours:.3g}",
            " or ".join(dict.fromkeys(peers)),
            f"{theirs:.3g}",
            f"{theirs / ours:.3g}x{spread}",
            "" if np.isnan(cost) else f"{cost:.4f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def as_table(rows):
    if rows.dtype == np.float32:
        starts = np.arange(0, rows.size + 1, rows.shape[1], dtype="i4")
        return pa.table({"v": pa.ListArray.from_arrays(starts, rows.ravel())})
    return pa.table({f"c{at}": column for at, column in enumerate(rows.T)})


def cost_at(rows, centers):
    """The sum of squared distances, by the same code for every contender."""
    centers, total = np.asarray(centers, float), 0.0
    for start in range(0, rows.shape[0], 200_000):
        part = rows[start : start + 200_000].astype(float)
        labels = pairwise_distances_argmin(part, centers)
        if scipy.sparse.issparse(part):
            products = (part @ centers.T)[np.arange(len(labels)), labels]
            total += (
                (part.data**2).sum() - 2 * products.sum() + (centers**2).sum(axis=1)[labels].sum()
            )
        else:
            total += ((part - centers[labels]) ** 2).sum()
    return total


def public_data():
    if not (folder := os.environ.get("KMEANS_SPARK_DATA")):
        raise MissingData("it needs KMEANS_SPARK_DATA to name the folder of public data sets.")
    return Path(folder)


def word_embeddings():
    """From a safetensors file: the length of a JSON header, the header, and then the tensors."""
    path = Path(os.environ.get("KMEANS_SPARK_EMBEDDINGS", ""))
    if not path.is_file():
        raise MissingData(f"it needs KMEANS_SPARK_EMBEDDINGS to name {LEARNED}.")
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        [tensor] = (header[name] for name in header if name.endswith("word_embeddings.weight"))
        start = file.tell() + tensor["data_offsets"][0]
    dtype = {"F16": "f2", "F32": "f4"}[tensor["dtype"]]
    return np.array(np.memmap(path, dtype, "r", start, tuple(tensor["shape"])), "f4")
