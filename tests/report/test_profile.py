import re

import numpy as np
import pyarrow as pa
import pytest

from kmeans_spark.core.errors import InputError
from kmeans_spark.features.table import ArrowTable
from kmeans_spark.report.profile import Profile
from kmeans_spark.report.statistics import gather
from kmeans_spark.report.view import Report
from kmeans_spark.report.words import described, number, percent, short


def contributions(table, model, _):
    with table.load(model.encoder.reader()) as engine:
        profile = Profile(model, gather(engine, model))
    return {column.name: share for column, share in profile.contributions}


def test_a_description_names_what_stands_out_most(report, shops):
    assert report(shops, k=2).descriptions == [
        "low income, high spend",
        "high income, low spend, city: Leeds",
    ]


def test_a_category_is_told_by_its_excess_share_and_not_by_the_mode(report, shops):
    profile = report(shops, k=2).profile()
    assert profile["city"].tolist() == ["York", "Leeds"]
    assert profile["city share"].tolist() == pytest.approx([1 / 3, 1])
    assert profile["income"].tolist() == pytest.approx([10, 50])
    assert profile["share"].tolist() == [0.6, 0.4]


def test_a_value_comes_with_its_column(report):
    columns = {"vote": ["y"] * 3 + ["n"] * 2, "city": ["北京"] * 3 + [None] * 2}
    assert report(columns, k=2).descriptions == [
        "vote: y, city: 北京",
        "vote: n, city: (empty)",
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
    assert made.descriptions == ["all rows", "no rows"]
    assert "(unseen)" in made.html()


def test_a_table_without_a_feature_or_a_usable_row_is_refused(fit, shops):
    table, model, _ = fit(shops, k=2, missing="skip")
    with pytest.raises(InputError, match='no column "city"'):
        Report.of(ArrowTable(table.table.drop_columns("city")), model)
    with pytest.raises(InputError, match="No row is usable"):
        Report.of(ArrowTable(pa.table(shops | {"spend": [np.nan] * 10})), model)


def test_the_largest_cluster_and_one_in_the_middle_are_described_too(report, rng):
    noise = rng.normal(size=400)
    heavy = report(
        {"usage": noise + 30 * (np.arange(400) < 20), "age": noise[::-1]}, k=2, scale="none"
    )
    assert heavy.descriptions == ["low usage", "very high usage"]
    steps = report({"usage": noise + np.repeat([-30, 0, 30], [60, 280, 60])}, k=3)
    assert steps.descriptions[0] == "medium usage"


@pytest.mark.parametrize(
    ("name", "values", "phrase"),
    [("member", [0, 1], "member: 1"), ("tier", [1, 2, 3], "tier: 3"), ("zip", range(9), "zip: 8")],
)
def test_flags_and_codes_are_told_by_their_values(report, rng, name, values, phrase):
    codes = np.r_[rng.choice(values[:-1], 60), np.full(40, values[-1])] * 1.0
    codes[3] = np.nan
    made = report({"spend": rng.normal(size=100) + 50 * (np.arange(100) >= 60), name: codes}, k=2)
    assert phrase in made.descriptions[1].split(", ")
    assert not re.search(f"(high|medium|low) {name}", str(made.descriptions))
    assert made.profile()[name].tolist() == pytest.approx([np.nanmean(codes[:60]), values[-1]])


def test_a_cluster_with_many_codes_is_told_by_their_range(report):
    made = report({"zip": [*range(10_001, 10_021), *range(90_001, 90_011)] * 2}, k=2)
    assert made.descriptions == ["zip: mostly 10002 to 10018", "zip: mostly 90001 to 90009"]


def test_a_column_that_only_begins_like_a_flag_is_an_amount(report):
    made = report({"x": [0.0] * 100 + [50.0, 51, 52, 53] * 10}, k=2)
    assert made.descriptions == ["low x", "high x"]


def test_the_profile_has_the_means_of_the_known_raw_values(fit, rng):
    spend = rng.lognormal(5, 1.5, 600)
    spend[:30], spend[30] = np.nan, 1e9
    table, model, _ = fit({"spend": spend, "age": rng.normal(40, 9, 600)}, k=4)
    labels = model.assign(model.encoder.reader().read(table.table.to_batches())).labels
    made = Report.of(table, model)
    means = [np.nanmean(spend[labels == cluster]) for cluster in range(4)]
    assert made.profile()["spend"].tolist() == pytest.approx(means)


def test_a_description_says_so_where_a_wild_value_puts_the_mean_above_it(report, rng):
    spend, age = rng.normal(size=(2, 400)) + 20 * np.array([[1, 1, 0, 0], [0, 1, 0, 1]]).repeat(
        100, 1
    )
    spend[0] = 1e9
    made = report({"spend": spend, "age": age}, k=4)
    phrases = {frozenset(text.split(", ")) for text in made.descriptions}
    assert {"high spend", "low age"} in phrases and {"typically high spend", "high age"} in phrases
    assert "spend, typical" in made.html()


def test_segments_start_with_what_a_reader_looks_for(fit, shops):
    table, model, summary = fit(shops, k=2, cluster_names={1: "Rich"})
    summary["clusters"][0]["stability"] = {"figure": 0.9, "word": "stable"}
    first, second = Report.of(table, model, summary).segments().to_pylist()
    assert list(first.items())[:8] == [
        ("cluster", 0),
        ("name", "low income, high spend"),
        ("size", 6),
        ("share", 0.6),
        ("description", "low income, high spend"),
        ("stability", "stable"),
        ("stability_figure", 0.9),
        ("income", pytest.approx(10)),
    ]
    assert (second["name"], second["city"]) == ("Rich", "Leeds")
    assert Report.of(table, model).segments()["stability"].null_count == 2


def test_a_model_is_described_from_its_centers_alone(fit, shops):
    shops |= {"city": ["York"] * 6 + ["Leeds"] * 4, "tier": [1] * 6 + [2] * 4}
    model = fit(shops, k=2, features="income,tier,city")[1]
    phrases = [set(text.split(", ")) for text in described(model).descriptions]
    assert phrases[1] == {"high income", "tier: 2", "city: Leeds"}
    assert "low income" in phrases[0]
    assert described(model.described(["a", "b"])).descriptions == ("a", "b")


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
