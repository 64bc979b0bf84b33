"""The local engine beside the libraries that run on one machine."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import scipy.sparse
import sklearn.cluster

from benchmarks.harness import MAIN, Shape, cost_at, public_data, suite
from kmeans_spark import sklearn as ours


def _estimator(cls, rows, start, iterations):
    return (
        cls(len(start), init=start, n_init=1, max_iter=iterations, tol=0).fit(rows).cluster_centers_
    )


def _faiss(rows, start, iterations):
    import faiss

    model = faiss.Kmeans(
        rows.shape[1], len(start), niter=iterations, max_points_per_centroid=len(rows)
    )
    model.train(np.ascontiguousarray(rows, "f4"), init_centroids=start.astype("f4"))
    return model.centroids


def contenders(sparse=False):
    """Ours and the peers, warm, as functions from rows, a start and iterations to centers."""
    import sklearnex.cluster

    fits = {
        "ours": partial(_estimator, ours.KMeans),
        "scikit-learn": partial(_estimator, sklearn.cluster.KMeans),
        "intelex": partial(_estimator, sklearnex.cluster.KMeans),
    } | ({} if sparse else {"faiss": _faiss})
    for fit in fits.values():
        for dtype in ("f4", "f8"):
            rows = np.random.default_rng(0).random((2000, 300)).astype(dtype)
            fit(scipy.sparse.csr_array(rows) if sparse else rows, rows[:3], 3)
    return fits


def start_of(rows, k):
    if scipy.sparse.issparse(rows):
        return rows[:k].toarray()
    return np.random.default_rng(0).permutation(np.unique(rows[: 50 * k], axis=0))[:k]


def read(path):
    table = pq.read_table(path)
    if table.column_names == ["v"]:
        return table["v"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    return np.concatenate([batch.to_tensor().to_numpy() for batch in table.to_batches()])


@suite
def converge(bench, shapes=MAIN):
    """from the same start until no label changes"""
    for name in shapes:
        rows = bench.rows(name)
        start, fits = start_of(rows, bench.shape(name).k), contenders(scipy.sparse.issparse(rows))
        # faiss has no such stop of its own, so every peer is told how many iterations are needed.
        needed = ours.KMeans(len(start), init=start).fit(rows).n_iter_
        runs = {peer: partial(fit, rows, start, needed) for peer, fit in fits.items()}
        bench.compare(
            f"{name}, same start, to convergence",
            runs.pop("ours"),
            runs,
            partial(cost_at, rows),
        )


def _default(cls, rows, k, **options):
    return cls(k, **options).fit(rows).cluster_centers_


@suite
def defaults(bench, shapes=MAIN):
    """our defaults against scikit-learn with ten starts"""
    contenders()
    for name in shapes:
        rows, k = bench.rows(name), bench.shape(name).k
        peer = partial(
            _default, sklearn.cluster.KMeans, rows, k, n_init=10, random_state=bench.seed
        )
        fit = partial(_default, ours.KMeans, rows, k, random_state=bench.seed)
        _default(ours.KMeans, rows[:50_000], min(k, 20))  # loads the kernels
        bench.compare(
            f"{name}, defaults", fit, {"scikit-learn, n_init=10": peer}, partial(cost_at, rows), 1
        )


@suite
def small(bench):
    """150 rows, warm"""
    for k in (3, 8):
        rows = bench.rows(Shape(int(150 * bench.shrink), 4, k, 2))
        peer = partial(
            _default, sklearn.cluster.KMeans, rows, k, n_init=10, random_state=bench.seed
        )
        fit = partial(_default, ours.KMeans, rows, k, random_state=bench.seed)
        bench.compare(
            f"150 rows, k = {k}, defaults",
            fit,
            {"scikit-learn, n_init=10": peer},
            partial(cost_at, rows),
            50,
        )


@suite
def predict(bench, shapes=MAIN):
    """predict in process"""
    for name in shapes:
        rows, k = bench.rows(name), bench.shape(name).k
        mine, theirs = (
            cls(k, init=start_of(rows, k), max_iter=1).fit(rows[: 20 * k])
            for cls in (ours.KMeans, sklearn.cluster.KMeans)
        )
        bench.compare(
            f"{name}, predict",
            partial(mine.predict, rows),
            {"scikit-learn": partial(theirs.predict, rows)},
            repeats=5,
        )


@suite
def ceiling(bench, shapes=MAIN):
    """a pass that skips nothing, against only reading the rows and only multiplying them"""
    for name in shapes:
        rows, k = bench.rows(name), bench.shape(name).k
        model = ours.KMeans(k, init=start_of(rows, k), max_iter=0).fit(rows[: 20 * k])
        # A square product runs at the processor's peak; this one has as many multiply-adds.
        flat, square = rows.ravel(), np.ones((round((rows.size * k) ** (1 / 3)),) * 2, "f4")
        for limit, operand in (("reading the rows", flat), ("float32 product", square)):
            peer = {limit: partial(np.dot, operand, operand)}
            bench.compare(f"{name}, a full pass", partial(model.predict, rows), peer, repeats=5)


@suite
def quality(bench):
    """the default search on public data, against bkmeans and kmodes"""
    from bkmeans import BKMeans
    from kmodes.kprototypes import KPrototypes

    folder = public_data()
    texts = {
        "testSet": 4,
        "s1": 15,
        "s2": 15,
        "s3": 15,
        "s4": 15,
        "a1": 20,
        "a2": 35,
        "unbalance": 8,
        "birch1": 100,
    }
    tables = {
        "iris": (0, 4, 3),
        "wine": (1, 14, 3),
        "spambase": (0, 58, 50),
        "letter-recognition": (1, 17, 26),
    }
    sets = [(np.loadtxt(folder / f"{name}.txt"), k) for name, k in texts.items()]
    sets += [
        (pd.read_csv(folder / f"{n}.data", header=None).iloc[:, a:b].to_numpy(float), k)
        for n, (a, b, k) in tables.items()
    ]

    def fit_all(cls):
        return [
            cls(n_clusters=k, random_state=bench.seed).fit(rows).cluster_centers_
            for rows, k in sets
        ]

    def typical_cost(fits):
        return np.exp(
            np.mean(
                [
                    np.log(cost_at(rows, centers))
                    for (rows, _), centers in zip(sets, fits, strict=True)
                ]
            )
        )

    bench.compare(
        "13 public sets, defaults",
        partial(fit_all, ours.KMeans),
        {"bkmeans": partial(fit_all, BKMeans)},
        typical_cost,
        3,
    )
    mixed = {
        "crx": pd.read_csv(folder / "crx.data", header=None, na_values={1: "?", 13: "?"}).iloc[
            :, :15
        ],
        "penguins": pd.read_csv(folder / "penguins.csv").fillna({"sex": "NA"}),
    }
    for name, frame in mixed.items():
        frame = frame.dropna()
        numeric = frame.select_dtypes("number")
        scaled = pd.concat(
            [(numeric - numeric.mean()) / numeric.std(ddof=0), frame.drop(columns=numeric.columns)],
            axis=1,
        )
        for k in (3, 8):
            gamma, categorical = (
                ours.KPrototypes(k).fit(frame).gamma_,
                list(range(numeric.shape[1], frame.shape[1])),
            )
            peer = KPrototypes(k, gamma=gamma, n_init=10, random_state=bench.seed)
            bench.compare(
                f"{name}, k-prototypes, k = {k}",
                partial(ours.KPrototypes(k, random_state=bench.seed).fit, frame),
                {
                    "kmodes, 10 runs": partial(
                        peer.fit, scaled.to_numpy(object), categorical=categorical
                    )
                },
                lambda model: getattr(model, "inertia_", None) or model.cost_,
                repeats=1,
            )


@suite
def family(bench):
    """k-modes, k-prototypes and k-medians, per iteration with set-up included"""
    from kmodes.kmodes import KModes
    from kmodes.kprototypes import KPrototypes
    from pyclustering.cluster.kmedians import kmedians
    from pyclustering.utils.metric import distance_metric, type_metric

    def iterations(model):
        return getattr(model, "n_iter_", 10)

    codes = bench.categories(100_000, 20)
    fit = partial(ours.KModes(8, init=codes[:8]).fit, codes)
    fit()
    bench.compare(
        "k-modes, 100,000 x 20, per iteration",
        fit,
        {"kmodes": partial(KModes(8, init=codes[:8], n_init=1).fit, codes)},
        repeats=1,
        per=iterations,
    )

    rows, categorical = (
        np.hstack([bench.rows(Shape(100_000, 10, 8)), codes[:, :10]]),
        list(range(10, 20)),
    )
    fit = partial(
        ours.KPrototypes(
            8, init=rows[:8], categorical=categorical, gamma=1, scale="none", max_iter=10
        ).fit,
        rows,
    )
    fit()
    peer = KPrototypes(8, init=[rows[:8, :10], codes[:8, :10]], n_init=1, gamma=1, max_iter=10)
    bench.compare(
        "k-prototypes, 100,000 x 20, per iteration",
        fit,
        {"kmodes": partial(peer.fit, rows, categorical=categorical)},
        repeats=1,
        per=iterations,
    )

    rows = bench.rows(Shape(200_000, 16, 32, 1.5))
    manhattan = distance_metric(type_metric.MANHATTAN)

    def with_pyclustering():
        return kmedians(
            rows, rows[:32], tolerance=0, ccore=True, metric=manhattan, itermax=10
        ).process()

    fit = partial(ours.KMedians(32, init=rows[:32], max_iter=10).fit, rows)
    fit()
    bench.compare(
        "k-medians, 200,000 x 16, per iteration",
        fit,
        {"pyclustering": with_pyclustering},
        per=iterations,
    )
