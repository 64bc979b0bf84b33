"""A value means the same in fit and predict, whichever format or type carried it."""

import json
import unicodedata
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import kmeans_spark
from kmeans_spark.sklearn import KMeans, KModes
from tests.fits import fit_locally
from tests.io.samples import as_text, fit, incomes, saved


def labels(run):
    return [
        None if row["cluster"] in ("", None) else int(row["cluster"]) for row in run.assignments
    ]


def predict(cli, path, fitted, *options):
    return cli("predict", path, "--model", fitted.out / "model", *options)


def test_the_model_remembers_missing_codes_and_the_decimal_mark(cli, tmp_path, engine):
    rows = [["-200" if at == 3 else f"{at % 2 * 8 + 1}.{at:03d}", at % 3] for at in range(30)]
    path = saved(tmp_path / "in.csv", as_text(rows, ["income", "n"], delimiter="\t"))
    first = fit(cli, path, "--na-values=-200", "--decimal", ",", "--missing", "skip")
    assert incomes(first)[0] > 1000 and labels(first)[3] is None
    again = predict(cli, path, first, "--engine", engine)
    assert (labels(again), again.summary["cost"]) == (
        labels(first),
        pytest.approx(first.summary["cost"]),
    )
    continued = fit(cli, path, "--previous", first.out / "model", "--engine", engine)
    assert (labels(continued), incomes(continued)) == (labels(first), incomes(first))
    assert labels(predict(cli, path, continued)) == labels(first)
    frame = pd.DataFrame({"income": [-200.0, 1000.0], "n": [0, 0]})
    assert KMeans.load(first.out / "model").predict(frame).tolist() == [-1, labels(first)[0]]


def test_a_file_that_shows_its_own_decimal_mark_is_believed(cli, tmp_path):
    first = fit(
        cli, saved(tmp_path / "a.csv", "x;y\n1,5;1\n1,5;2\n20,5;1\n20,5;2\n"), "--features", "x"
    )
    assert predict(cli, saved(tmp_path / "b.csv", "x\n1.5\n20.5\n"), first).summary["cost"] == 0


@pytest.fixture
def coded():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "flag": rng.random(60) < 0.5,
            "code": rng.integers(3, size=60),
            "size": rng.choice([1.0, 2.5, 1e15], 60),
            "day": pd.to_datetime("2024-01-01") + pd.to_timedelta(rng.integers(3, size=60), "D"),
        }
    )


@pytest.mark.parametrize("order", [1, -1], ids=["Parquet first", "CSV first"])
def test_categories_are_the_same_in_parquet_and_csv(cli, tmp_path, coded, engine, order):
    coded.to_parquet(tmp_path / "in.parquet", coerce_timestamps="us")
    coded.astype({"code": float}).to_csv(tmp_path / "in.csv", index=False)
    fitted, scored = [tmp_path / "in.parquet", tmp_path / "in.csv"][::order]
    first = fit(cli, fitted, "--algorithm", "kmodes", "--features", ",".join(coded), k=4)
    again = predict(cli, scored, first, "--engine", engine)
    assert (labels(again), again.summary["warnings"]) == (labels(first), [])


def test_the_libraries_know_a_category_in_another_type(coded, spark):
    coded = coded.drop(columns="day")
    other = coded.astype({"code": float, "flag": str})
    model = KModes(4).fit(coded)
    assert model.score(other) == model.score(coded)
    assert model.predict(other).tolist() == model.labels_.tolist()
    model = kmeans_spark.KModes(k=4, featuresCols=list(coded)).fit(spark.createDataFrame(coded))
    assert model.computeCost(spark.createDataFrame(other)) == model.summary.trainingCost


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_flags_and_named_times_are_numbers(cli, tmp_path, engine, form):
    start = datetime(2024, 1, 1, tzinfo=UTC)
    times = [start + timedelta(days=100 * (at % 2), seconds=0.5) for at in range(8)]
    frame, path = pd.DataFrame({"at": times, "flag": [True, False] * 4}), tmp_path / f"in.{form}"
    frame.to_csv(path, index=False) if form == "csv" else frame.to_parquet(
        path, coerce_timestamps="us"
    )
    options = "--features", "at,flag", "--algorithm", "kmeans", "--scale", "none"
    run = fit(cli, path, *options, "--engine", engine)
    assert incomes(run, "at") == [time.timestamp() for time in times[:2]]
    assert incomes(run, "flag") == [0, 1]


def test_stray_spellings_join_the_usual_one(cli, tmp_path, engine):
    decomposed = unicodedata.normalize("NFD", "Zürich")
    cities = ["leeds", "Ｌｅｅｄｓ", decomposed, *["Leeds", "Zürich"] * 12]
    path = saved(tmp_path / "in.csv", as_text([[city] for city in cities], ["city"]))
    run = cli("fit", path, "--k", 2, "--header", "--engine", engine)
    assert (run.summary["cost"], incomes(run, "city")) == (0, ["Leeds", "Zürich"])
    assert '"Leeds" and "leeds" and "Ｌｅｅｄｓ"' in run.stderr and "one category" in run.stderr
    assert [row["city"] for row in run.assignments] == cities
    assert [c["description"] for c in run.summary["clusters"]] == ["city: Leeds", "city: Zürich"]
    later = saved(tmp_path / "later.csv", "city\nLEEDS\nzürich\n")
    assert labels(predict(cli, later, run)) == [0, 1]


def test_common_spellings_are_kept_apart_and_named(cli, tmp_path):
    path = saved(tmp_path / "in.csv", "gene\n" + "Aa\n" * 20 + "aa\n" * 9 + "AA\n")
    run = fit(cli, path, k=3)
    assert incomes(run, "gene") == ["AA", "Aa", "aa"]
    assert '"Aa" and "aa" and "AA" are kept apart' in run.stderr


def test_the_libraries_keep_case_apart():
    assert KModes(2).fit([["Leeds"]] * 30 + [["leeds"]]).labels_[-2:].tolist() == [0, 1]


@pytest.mark.parametrize("names", [["name", "email", "ssn", "card"], ["a", "b", "c", "d"]])
@pytest.mark.parametrize("customers", [40, 300])
def test_identifiers_that_repeat_stay_out_of_the_model(cli, tmp_path, names, customers):
    rng = np.random.default_rng(0)
    people = [
        [
            f"Zq{at} Xw{at}",
            f"zq{at}@example.org",
            f"{900 + at % 99}-00-{at:04d}",
            4 * 10**15 + 7919 * at,
        ]
        for at in range(customers)
    ]
    rows = [
        [*people[at % customers], rng.choice(["web", "shop"]), round(rng.random(), 3)]
        for at in range(5 * customers)
    ]
    path = saved(tmp_path / "in.csv", as_text(rows, [*names, "contact", "spend"]))
    run = cli("fit", path, "--k", 3)
    assert run.summary["features"] == {"numeric": ["spend"], "categorical": ["contact"]}
    model = pd.read_parquet(run.out / "model/data")["description"][0]
    written = model + (run.out / "report.html").read_text() + json.dumps(run.summary)
    assert "@example" not in written and " Xw1" not in written
    named = fit(cli, path, "--features", f"{names[1]},spend")
    assert named.summary["features"]["categorical"] == [names[1]]


def test_many_common_categories_and_large_measurements_are_features(cli, tmp_path):
    rows = [[f"S{at % 50}", 1_700_000_000_000 + at * at, at % 4, at % 9] for at in range(1000)]
    run = fit(cli, saved(tmp_path / "in.csv", as_text(rows, ["state", "millis", "email", "phone"])))
    assert run.summary["left_out"] == {}


@pytest.mark.parametrize(
    ("fitted", "scored", "cost"),
    [
        ("x;y\n2,5;1\n8,5;2\n", "x,y\n2.500,1\n8.500,2\n", 0),
        ("x,y\n2.5,1\n8.5,2\n", "x;y\n1.022;1\n", None),
    ],
)
def test_a_file_with_another_delimiter_does_not_take_the_models_mark(
    cli, tmp_path, fitted, scored, cost
):
    first = fit(cli, saved(tmp_path / "a.csv", fitted), "--features", "x")
    run = predict(cli, saved(tmp_path / "b.csv", scored), first)
    assert "--decimal" in run.error if cost is None else run.summary["cost"] == cost


def test_a_database_export_has_the_same_flags_and_nulls():
    model = KModes(3).fit(pd.DataFrame({"flag": [True, False, True], "city": ["a", "a", None]}))
    assert model.score(pd.DataFrame({"flag": ["t", "0", "1"], "city": ["a", "a", "\\N"]})) == 0


def test_a_column_in_another_unit_is_named(cli, tmp_path):
    rows = [[at * at, at % 7] for at in range(60)]
    first = fit(cli, saved(tmp_path / "a.csv", as_text(rows, ["spend", "n"])))
    cents = saved(tmp_path / "b.csv", as_text([[1000 * x, n] for x, n in rows], ["spend", "n"]))
    assert predict(cli, tmp_path / "a.csv", first).summary["warnings"] == []
    assert 'Most values of "spend" lie far outside' in predict(cli, cents, first).stderr


AT = np.arange(1500)
BUYER = np.minimum(np.random.default_rng(0).zipf(1.3, 1500), 400)
IDENTIFIERS = {
    **dict.fromkeys(
        ["SocialSecurityNumber", "HomePhone", "mobile_no", "tel"], 7 * 10**8 + AT % 300 * 977
    ),
    **dict.fromkeys(["cust_no", "custid", "acct_nbr", "employee_number"], 100 + AT % 300 * 7),
    "phone": (AT > 0) * (5_550_000_000 + AT % 300 * 977),
    "paid_with": (AT > 0) * (4 * 10**15 + AT % 300 * 977),
    "who": [f"P{at}" for at in BUYER],
    "billing_name": [f"P{at % 12}" for at in AT],
    "sender": [f"P <p{at % 9}@example.org>" if at % 3 else f"p{at % 9}" for at in AT],
}
FEATURES = {
    "income_band": [f"{at % 6 + 1}0000-{at % 6 + 1}9999" for at in AT],
    "account": [f"tier{at % 6}" for at in AT],
    "credit_card": [f"brand{at % 6}" for at in AT],
    "savings_account": 100_000 + AT % 70 * 977,
    "order_num": AT % 5,
    "gdp": 10**12 + AT % 70 * 10**11,
}


def test_identifiers_are_told_from_columns_that_only_resemble_them():
    left_out = fit_locally(IDENTIFIERS | FEATURES, k=2, features=[]).summary["left_out"]
    assert set(left_out) == set(IDENTIFIERS)
