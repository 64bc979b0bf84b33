"""What a fit says of itself: why this k, how stable each cluster is, the verdict, and warnings."""

import re

import numpy as np
import pyarrow as pa
import pytest

from kmeans_spark.core.fit import Plan
from kmeans_spark.core.selection.choosing import Choice, clearness, elbows
from kmeans_spark.core.selection.quality import Scores
from kmeans_spark.core.selection.stability import best_overlaps
from kmeans_spark.core.stopping import Limits
from kmeans_spark.features.table import ArrowTable
from kmeans_spark.model.findings import choice_text
from kmeans_spark.model.settings import Settings
from kmeans_spark.model.summary import fit_summary
from kmeans_spark.model.training import Progress, train
from tests.fits import blobs, columns, fit_locally

KINDS = [
    {},
    {"distance": "cosine"},
    {"algorithm": "kmedians"},
    {"algorithm": "kmodes"},
    {"categorical": "c0", "gamma": 1},
    {"bisecting": True},
]


def judge(rows, table=ArrowTable, progress=None, **settings):
    """The summary of a judged fit, unscaled and on every column."""
    data = columns(rows)
    settings = Settings.checked({"scale": "none", "features": list(data)} | settings)
    with train(table(pa.table(data)), settings, progress=progress, judged=True) as trained:
        return fit_summary(trained)


def stability(summary, part="word"):
    return [cluster["stability"] and cluster["stability"][part] for cluster in summary["clusters"]]


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def groups(count, rows=600, width=12):
    """Each group has its own value in each column, and one cell in ten is off by one."""
    rng = np.random.default_rng(0)
    middles = rng.permuted(np.tile(np.arange(count), (width, 1)), axis=1).T * 10.0 - 15
    return middles[np.arange(rows) % count] + (rng.random((rows, width)) < 0.1)


def gradient(rows=1500):
    """Columns that rise together, with no gaps."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, 1)) + 0.6 * rng.normal(size=(rows, 6))


def advised(summary, flag):
    return re.search(rf"{flag} (auto|\d+\.\.\d+)", " ".join(summary["warnings"]))[1]


@pytest.mark.parametrize("settings", KINDS, ids=str)
def test_auto_takes_a_clear_peak_and_finds_it_stable(settings):
    summary = judge(groups(6), **settings)
    assert (summary["k"], summary["k_choice"]["method"], summary["warnings"]) == (6, "peak", [])
    assert stability(summary) == ["stable"] * 6
    assert summary["structure"] == "very clear"


def test_auto_takes_the_elbow_where_the_scores_say_two():
    summary, by_score = judge(gradient()), judge(gradient(), k="2..20")
    assert (by_score["k"], by_score["k_choice"]["method"]) == (2, "score")
    assert (summary["k"], summary["k_choice"]["method"]) == (3, "elbow")
    assert sorted(summary["k_choice"]["runners_up"]) == [2, 4]
    assert summary["structure"] == "overlapping"
    assert summary["warnings"] == by_score["warnings"] == []


@pytest.mark.parametrize("rows", [gradient(), groups(4)], ids=["elbow", "peak"])
def test_the_figures_in_the_sentence_are_those_of_the_sweep(rows):
    summary, one = judge(rows), ((rows - rows.mean(axis=0)) ** 2).sum()
    less, most = re.search(r"removes (\d+)% .* ([\d.]+)%", summary["k_choice"]["text"]).groups()
    later = [scores["cost"] for scores in summary["sweep"] if scores["k"] >= summary["k"]]
    assert int(less) == round(100 * (1 - summary["cost"] / one))
    assert float(most) - 0.1 < 100 * -np.diff(later).min() / one <= float(most)


def test_a_score_is_called_the_best_only_if_it_still_is():
    sweep = [Scores(2, 9, 0.2, None), Scores(3, 7, 0.4, None), Scores(4, 6, 0.3, None)]
    choice = Choice("score", "silhouette")
    assert choice_text(choice, sweep, 3) == "k = 3 has the best silhouette of 2..4."
    assert choice_text(choice, sweep, 4).endswith("after its full fit k = 3 scores higher.")
    assert choice.runners_up(sweep, 4) == [3, 2]


def test_a_smooth_curve_has_an_elbow_and_no_peak():
    smooth = {k: 1 / k for k in range(1, 21)}
    assert max(clearness(smooth, 1000).values()) < 1
    assert elbows(smooth)[0] == 3  # the 3rd saves 1/6, the 4th 1/12, and the price is 1/10
    stepped = clearness({k: cost / (3 if k >= 7 else 1) for k, cost in smooth.items()}, 1000)
    assert [k for k, clear in stepped.items() if clear >= 1] == [7]


@pytest.mark.parametrize("settings", [*KINDS, {"bisecting": True, "min_split": 0.9}], ids=str)
@pytest.mark.parametrize("distinct", [1, 2, 3])
def test_auto_copes_with_few_distinct_rows(distinct, settings):
    summary = judge(groups(3)[:distinct].repeat(40, axis=0), **settings)
    assert summary["k"] == distinct or "min_split" in settings
    assert summary["k_choice"]["text"].startswith(f"k = {summary['k']} ")


def test_overlaps_are_weighted_jaccard_indexes():
    labels, others = np.array([0, 0, 0, 1, 1]), np.array([1, 1, 0, 0, 2])
    found = best_overlaps(labels, others, np.array([1.0, 1, 2, 1, 3]))
    assert found.tolist() == [2 / 4, 3 / 4]


@pytest.mark.parametrize("settings", KINDS[:4], ids=str)
def test_noise_has_no_structure_and_unstable_clusters(settings):
    rows = noise(1500, 10)
    summary = judge(rows.round() if settings == {"algorithm": "kmodes"} else rows, k=4, **settings)
    assert summary["structure"] == "no clear structure"
    assert stability(summary) == ["unstable"] * 4
    assert "no clear structure" in summary["warnings"][0]
    assert summary["warnings"][1].startswith("Clusters 0, 1, 2 and 3 are unstable")


def test_only_the_group_that_was_cut_is_unstable_and_the_advice_mends_it():
    rows = noise(1200, 10) + 30 * np.eye(10)[np.arange(1200) % 6 // 2 % 3]
    rows[np.arange(1200) % 6 < 2] *= 2  # the widest group is the one to cut
    summary = judge(rows, k=5)
    assert stability(summary) == ["stable"] * 2 + ["unstable"] * 3
    assert judge(rows, k=advised(summary, "--k"))["warnings"] == []


def test_a_few_extreme_rows_are_uneven_and_the_advice_mends_it():
    rows = np.exp(2.5 * gradient()[:, :2])
    summary = judge(rows, k=2)
    assert summary["scores"]["silhouette"] > 0.9
    assert summary["structure"] == "uneven"
    assert summary["warnings"][0].startswith("Cluster 1 is tiny")
    assert judge(rows, k=2, scale=advised(summary, "--scale"))["warnings"] == []


@pytest.mark.parametrize("ks", ["2..4", "8..10"])
def test_the_range_advised_at_an_edge_finds_the_groups(ks):
    assert judge(groups(6), k=advised(judge(groups(6), k=ks), "--k"))["k"] == 6


def test_a_cluster_too_small_for_the_resamples_does_not_unsettle_the_others():
    rows = np.vstack([blobs(60_000, 10, 3), noise(1, 10) + 1e4])
    assert stability(judge(rows, k=4)) == ["stable"] * 3 + [None]


def test_a_fit_of_one_k_is_judged_only_on_demand():
    summary = fit_locally(columns(noise(300, 10)), k=3).summary
    assert (stability(summary), summary["structure"]) == ([None] * 3, None)


def test_both_engines_say_the_same_for_any_order(on_executors):
    from kmeans_spark.spark.frames import FrameTable

    def on_spark(table):
        return FrameTable(on_executors.createDataFrame(table).repartition(3))

    rows = gradient(6000)
    local, spark = judge(rows), judge(rows[::-1], on_spark)
    for key in ("k", "k_choice", "structure", "warnings"):
        assert local[key] == spark[key]
    assert stability(local, "figure") == stability(spark, "figure")


def test_a_checkpoint_of_the_same_range_with_another_k_is_not_resumed():
    class Saving(Progress):
        def step(self, run, history, centers):
            saved[run] = list(history), centers

    class Resuming(Progress):
        def recall(self, run):
            return saved.get(run)

    saved, plan = {}, {"ks": range(2, 21), "limits": Limits()}
    assert repr(Plan(**plan, auto_k=True, judged=True)) == repr(Plan(**plan))
    assert judge(gradient(), progress=Saving(), k="2..20")["k"] == 2
    assert judge(gradient(), progress=Resuming())["cost"] == judge(gradient())["cost"]


def test_the_summary_has_the_names_and_the_preparation():
    summary = judge(np.exp(2.5 * gradient()[:, :2]), k=2, scale="auto", cluster_names="1=Big")
    assert [cluster.get("name") for cluster in summary["clusters"]] == [None, "Big"]
    assert summary["preparation"]["c0"]["compressed"]
