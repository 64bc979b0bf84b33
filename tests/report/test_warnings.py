"""Each piece of advice is followed, and must then make its warning go away."""

import html
import re

import numpy as np
import pytest

from kmeans_spark.report.view import Report


def followed(warning):
    name, value = re.search(r"--([a-z-]+) (\S+?)\.?(?: |$)", warning).groups()
    return {name.replace("-", "_"): value}


@pytest.mark.parametrize(
    ("draw", "settings", "words"),
    [
        (lambda rng: rng.normal(0, 1e4, 500), {"scale": "none"}, "decides the clusters"),
        (lambda rng: rng.normal(0, 1e4, 500), {"distance": "cosine"}, "decides the clusters"),
        (lambda rng: rng.choice(["x", "y", "z"], 500), {"gamma": 50}, "decides the clusters"),
        (lambda rng: rng.lognormal(0, 2, 500), {"scale": "standard"}, "Heavy skew"),
        (lambda rng: rng.lognormal(0, 2, 500) - 5, {"scale": "standard"}, "Heavy skew"),
        (lambda rng: 100 - rng.lognormal(0, 2, 500), {"scale": "standard"}, "Heavy skew"),
    ],
)
def test_advice_works_when_followed(report, rng, draw, settings, words):
    columns = {"a": rng.normal(size=500), "b": draw(rng)}
    (warning,) = report(columns, k=3, **settings).warnings
    assert words in warning and '"b"' in warning and "logarithm" not in warning
    mended = report(columns, k=3, **settings | followed(warning))
    assert mended.warnings == []
    assert mended.profile()["share"].min() > 0.1


@pytest.mark.parametrize(
    ("settings", "remedy"), [({}, "categorical"), ({"algorithm": "kmedians"}, "exclude")]
)
def test_codes_are_known_by_their_name(report, rng, settings, remedy):
    columns = {"a": rng.normal(size=500), "region": rng.integers(1, 6, 500)}
    (warning,) = report(columns, k=3, **settings).warnings
    assert '"region" may be codes' in warning and warning.endswith(f"--{remedy}.")
    assert report(columns, k=3, **settings, **{remedy: "region"}).warnings == []


def test_survey_answers_counts_and_tails_need_no_advice_by_default(report, rng):
    answers = {name: rng.integers(1, 6, 500) for name in ("food", "seat", "travel class")}
    others = {"children": rng.integers(0, 4, 500), "spend": rng.lognormal(0, 2, 500)}
    assert report(answers | others, k=3).warnings == []


def test_clear_clusters_with_a_rare_flag_need_no_attention(report, rng):
    groups = rng.normal(size=(400, 2)) + 9 * (np.arange(400) % 2)[:, None]
    columns = {"a": groups[:, 0], "b": groups[:, 1], "flag": 1.0 * (np.arange(400) < 4)}
    assert "Needs attention" not in report(columns, k=2, scale="none").html()


def test_the_page_shows_each_warning_once(fit, rng):
    columns = {"a": np.r_[np.nan, rng.normal(size=499)], "zip": rng.integers(1, 9, 500)}
    table, model, summary = fit(columns, k=3, missing="skip", max_iter=1, init="random")
    made = Report.of(table, model, summary)
    summary["warnings"] += made.warnings
    page = html.unescape(made.html())
    for words in ("may be codes", "Not converged", "1 row was skipped"):
        assert page.count(words) == 1
