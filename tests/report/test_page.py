import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from kmeans_spark.core.selection.structure import Structure
from kmeans_spark.features.table import ArrayTable
from kmeans_spark.report.charts import Leaf, tree
from kmeans_spark.report.page import STRUCTURES, model_html
from kmeans_spark.report.view import Report

MARKUP = "<script>document.title='x'</script> $x$ [bold]"
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
MEASURE = """<script>onload = () => document.body.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    scripts: page.scripts.length,
    picture: page.images[0].naturalWidth,
    cards: page.querySelectorAll("article").length,
    text: page.body.innerText,
  })))</script>"""


def sections(page):
    return set(re.findall(r'<section id="(\w+)"', page))


@pytest.fixture
def awkward(rng):
    groups = np.arange(90) % 3
    return {
        MARKUP: groups + rng.random(90),
        "年收入" * 40: groups * 1e6 + rng.random(90),
        "W" * 200: np.array([MARKUP, "北京" * 50, "W" * 200])[groups],
        "<i>about": np.array(["<i>", "b", "c"])[groups],
        "<u>label": np.array(["<u>", "b", "c"])[groups],
    }


def test_chromium_shows_names_as_text_and_nothing_overflows_a_phone(report, awkward, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    columns = {"describe": "<i>about", "label": "<u>label", "cluster_names": ["=<b>$a$"]}
    page = report(awkward, k="3..5", bisecting=True, judged=True, **columns).html()
    frames = "".join(
        f'<iframe width={w} srcdoc="{html.escape(page)}"></iframe>' for w in (360, 1200)
    )
    (tmp_path / "frames.html").write_text(f"<meta charset=utf-8>{MEASURE}{frames}", "utf-8")
    command = [chromium, *CHROMIUM_FLAGS, f"--user-data-dir={tmp_path / 'user'}", "--dump-dom"]
    dom = subprocess.run(
        [*command, (tmp_path / "frames.html").as_uri()],
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        check=True,
    ).stdout
    phone, desktop = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))
    for seen in (phone, desktop):
        assert (seen["overflow"], seen["scripts"], seen["cards"]) == (0, 0, 3)
        assert seen["picture"] > 1000
        assert all(text in seen["text"] for text in (MARKUP, "<i>about: <i>", "against <u>label"))
        assert "=<b>$a$" in seen["text"]


def test_the_page_says_how_far_the_fit_can_be_trusted_and_how_it_was_prepared(fit, rng):
    groups = np.arange(300) % 3
    spend = rng.lognormal(groups, 0.5)
    spend[:15] = np.nan
    columns = {"spend": spend, "age": rng.normal(20 + 20 * groups, 2)}
    table, model, summary = fit(columns, k="auto", judged=True)
    text = html.unescape(re.sub("<[^>]*>", " ", Report.of(table, model, summary).html()))
    text, choice = " ".join(text.split()), summary["k_choice"]
    assert f"{choice['text']} Runners-up: k = {choice['runners_up'][0]}" in text
    assert STRUCTURES[summary["structure"]] in text
    for cluster in summary["clusters"]:
        assert f"{cluster['stability']['word']}, {cluster['stability']['figure']:.2f}" in text
    assert re.search(r"spend compressed \S+ \S+ 5.0%", text)


def test_every_verdict_has_its_words():
    assert set(STRUCTURES) == {verdict.value for verdict in Structure}


def test_the_page_refers_to_nothing_outside_itself(report, shops):
    page = report(shops, k=2).html()
    assert set(re.findall(r'(?:src|href)="(.{5})|url\(|@import', page)) == {"data:"}


def test_each_option_brings_its_section_and_a_loaded_model_has_none_of_them(fit, awkward):
    table, model, summary = fit(awkward, k="2..4", bisecting=True, label="<u>label")
    with_fit, without = (sections(Report.of(table, model, s).html()) for s in (summary, None))
    assert with_fit - without == {"sweep", "tree", "labels", "iterations"}
    always = {"picture", "clusters", "contributions", "centers", "furthest", "settings"}
    assert without == always | {"preparation"}


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "kmeans"},
        {"algorithm": "kmedians", "scale": "robust", "missing": "impute"},
        {"algorithm": "kmodes"},
        {"algorithm": "kprototypes", "bisecting": True},
        {"distance": "cosine"},
        {"features": "city"},
        {"features": "income,same"},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_every_algorithm_gets_a_card_per_cluster_and_no_nan(report, shops, settings, k):
    page = report(shops | {"same": [0.1] * 10}, k=k, **settings).html()
    assert page.count("<article") == page.count("<h4>Typical rows") == k
    assert not re.search(r"\b(nan|inf|None)\b", re.sub('base64,[^"]*', "", page))


def test_many_wide_clusters_stay_under_3_mb_and_the_page_says_what_it_shows(report, rng):
    table = ArrayTable("嵌" * 50, rng.normal(size=(1000, 768)).astype(np.float32))
    made = report(table, k=150, init="random", bisecting=True, max_iter=2)
    page = made.html()
    assert len(page.encode()) < 3_000_000
    assert "shows the 100 largest of 150 clusters" in page
    assert (page.count("<article"), len(made.profile())) == (100, 150)


def test_the_furthest_rows_show_the_feature_in_which_they_are_far(report, rng):
    columns = {f"feature {n}": rng.normal(size=200) + 9 * (np.arange(200) % 2) for n in range(40)}
    page = report(columns | {"odd": np.r_[33.25, np.zeros(199)]}, k=2, scale="none").html()
    assert "<td>33.25</td>" in page.partition('id="furthest"')[2]


def test_the_tree_puts_each_split_midway_between_its_halves():
    nodes = [(None, 1, None), (0, None, 0), (0, 2, None), (2, None, 2), (2, None, 1)]
    leaves, figure = tree(
        [{"node": n, "parent": p, "split": s, "cluster": c} for n, (p, s, c) in enumerate(nodes)]
    )
    assert leaves == [Leaf(0, 1), Leaf(2, 1), Leaf(1, 1)]
    # Each line runs from its parent's x to its own, then between the heights of its two halves.
    splits = [line.get_xydata() for line in figure.artists if line.get_xdata()[1] < 1]
    assert np.array(splits) * [3, 12] == pytest.approx(
        np.array([[[1, 4], [2, 4], [2, 6], [2, 2]], [[0, 7], [1, 7], [1, 10], [1, 4]]])
    )


def test_a_report_is_saved_and_shown_in_a_notebook(report, awkward, tmp_path):
    made = report(awkward, k=3)
    made.save(tmp_path / "report.html")
    framed = html.unescape(re.search('srcdoc="([^"]*)"', made._repr_html_())[1])
    assert framed == (tmp_path / "report.html").read_text("utf-8") == made.html()


def test_a_model_shows_its_sizes_and_centers_as_text(fit, shops):
    shops["<b>"] = shops.pop("city")
    cells = re.findall(r"<t[dh](?: [^>]*)?>([^<]*)<", model_html(fit(shops, k=2)[1]))
    assert " ".join(cells) == "cluster size income spend &lt;b&gt; 0 6 10 8 Leeds 1 4 50 2 Leeds"
