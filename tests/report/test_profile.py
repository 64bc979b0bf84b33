import html

import numpy as np
import pyarrow as pa
import pytest

from kmeans_spark.core.errors import InputError
from kmeans_spark.features.table import ArrowTable
from kmeans_spark.report.profile import Profile
from kmeans_spark.report.statistics import gather
from kmeans_spark.report.view import Report
from kmeans_spark.report.words import number, percent, short


def contributions(table, model, _):
    with table.load(model.encoder.reader()) as engine:
        profile = Profile(model, gather(engine, model))
    return {column.name: share for column, share in profile.contributions}


def test_a_description_names_what_stands_out_most(report, shops):
    assert report(shops, k=2).descriptions == [
        "low income, high spend",
        "high income, low spend, all Leeds",
    ]


def test_a_category_is_told_by_its_excess_share_and_not_by_the_mode(report, shops):
    profile = report(shops, k=2).profile()
    assert profile["city"].tolist() == ["York", "Leeds"]
    assert profile["city share"].tolist() == pytest.approx([1 / 3, 1])
    assert profile["income"].tolist() == pytest.approx([10, 50])
    assert profile["share"].tolist() == [0.6, 0.4]


def test_a_value_that_says_nothing_alone_comes_with_its_column(report):
    columns = {"vote": ["y"] * 3 + ["n"] * 2, "city": ["北京"] * 3 + [None] * 2}
    assert report(columns, k=2).descriptions == [
        "vote all y, all 北京",
        "vote all n, city all (empty)",
    ]


def test_descriptions_that_would_read_alike_give_their_values(report):
    made = report({"x": [0.0, 0, 0, 0, 10, 10, 10, 100, 100, 110]}, k=4)
    assert made.descriptions == ["low x (0)", "low x (10)", "high x (100)", "high x (110)"]


def test_described_columns_are_profiled_over_their_known_values(report, shops):
    extras = {"size": [1.0, 3, None, 2, 2, 2, 7, 7, 7, 7], "plan": ["a"] * 6 + ["b"] * 4}
    made = report(shops | extras, k=2, describe="size,plan")
    assert made.profile()[["size", "size_", "plan"]].values.tolist() == [[6, 2, "a"], [4, 7, "b"]]
    assert "plan" not in "".join(made.descriptions)


def test_contributions_are_shares_of_the_variance_between_clusters(fit):
    columns = {"a": [0.0, 0, 3, 3], "b": [0.0, 0, 1, 1], "c": ["p", "p", "q", "q"]}
    shares = contributions(*fit(columns, k=2, scale="none", gamma=6))
    assert shares == pytest.approx({"a": 9 / 16, "c": 6 / 16, "b": 1 / 16})


def test_scored_categories_contribute_by_their_scores(fit):
    columns = {"a": ["lo", "lo", "hi", "hi"], "b": ["lo", "lo", "mid", "mid"]}
    shares = contributions(*fit(columns, k=2, levels="lo=0,mid=1,hi=3"))
    assert shares == pytest.approx({"a": 0.9, "b": 0.1})


def test_new_rows_may_leave_a_cluster_empty_and_have_unseen_categories(fit, shops):
    _, model, _ = fit(shops, k=2)
    rows = pa.table({"income": [10.0], "spend": [8.0], "city": ["Hull"]})
    made = Report.of(ArrowTable(rows), model)
    assert made.descriptions == ["close to the average", "no rows"]
    assert "(unseen)" in made.html()


def test_a_table_without_a_feature_or_a_usable_row_is_refused(fit, shops):
    table, model, _ = fit(shops, k=2)
    with pytest.raises(InputError, match='no column "city"'):
        Report.of(ArrowTable(table.table.drop_columns("city")), model)
    with pytest.raises(InputError, match="No row is usable"):
        Report.of(ArrowTable(pa.table(shops | {"spend": [np.nan] * 10})), model)


@pytest.mark.parametrize(
    ("draw", "settings", "notice"),
    [
        (lambda rng: rng.normal(0, 1e4, 500), {"scale": "none"}, '"b" decides the clusters'),
        (lambda rng: rng.lognormal(0, 2, 500), {}, 'Heavy skew in "b"'),
        (lambda rng: rng.integers(1, 5, 500), {}, 'whole numbers in "b" may be codes'),
        (lambda rng: rng.normal(size=500), {"max_iter": 1, "init": "random"}, "Not converged"),
        (lambda rng: np.r_[np.nan, rng.normal(size=499)], {}, "1 row was skipped"),
    ],
)
def test_the_page_says_what_needs_attention(report, rng, draw, settings, notice):
    page = report({"a": rng.normal(size=500), "b": draw(rng)}, k=3, **settings).html()
    assert notice in html.unescape(page)


def test_clear_clusters_with_a_rare_flag_need_no_attention(report, rng):
    groups = rng.normal(size=(400, 2)) + 9 * (np.arange(400) % 2)[:, None]
    columns = {"a": groups[:, 0], "b": groups[:, 1], "flag": 1.0 * (np.arange(400) < 4)}
    assert "Needs attention" not in report(columns, k=2, scale="none").html()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (number(58372.4, 30_000), "58,372"),
        (number(1_700_000_010.26, 5), "1,700,000,010.3"),
        (number(0.012345), "0.0123"),
        (number(-1e-17, 1), "0"),
        (number(3e100), "3e+100"),
        (percent(0.9999), ">99%"),
        (percent(0.00001), "<0.1%"),
        (short("a\nb"), "a b"),
        (short("一二三四五六七八九十", 10), "一二三…十"),
    ],
)
def test_numbers_and_names_are_shown_briefly_and_truthfully(text, expected):
    assert text == expected
