"""On public tables, the command line with no options gives segments that an analyst would keep."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

# The numbers of segments that an analyst would accept, and the columns that only identify a row.
BUSINESS = {
    "rfm.csv": (range(3, 6), ["Customer ID"]),
    "wholesale.csv": (range(3, 6), []),
    "Mall_Customers.csv": (range(4, 7), ["CustomerID"]),
    "bank.csv": (range(3, 7), []),
    "bfi.csv": (range(3, 7), ["X"]),
}
# The adjusted Rand index at the true k, where columns are standardized if their spreads differ.
STANDARDIZED = {
    "iris": 0.73,
    "wine": 0.90,
    "breast_cancer": 0.68,
    "digits": 0.47,
    "ecoli.csv": 0.42,
    "new-thyroid.csv": 0.58,
    "wheat-seeds.csv": 0.77,
    "spambase.data": 0.00,
    "wholesale.csv": -0.03,
    "penguins.csv": 0.79,
}
# The label, and the index with standardized numbers.
MIXED = {"penguins.csv": ("species", 0.5538), "crx.data": ("c16", 0.3891)}
SHAPES = {"testSet": 4, "testSet2": 3, "s1": 15, "s2": 15, "s3": 15, "s4": 15, "a1": 20}
SHAPES["unbalance"] = 8


@pytest.fixture
def segment(cli):
    return lambda path, *options: cli("fit", path, "--engine", "local", "--no-report", *options)


def labels(finished):
    return np.array([int(row["cluster"] or -1) for row in finished.assignments])


def explained(table, clusters):
    """The share of each column's variance that lies between the clusters."""
    return table.groupby(clusters).transform("mean").var() / table.var()


@pytest.mark.parametrize("name", BUSINESS)
def test_a_business_table_gets_a_few_segments_of_useful_size(segment, public_data, name):
    (ks, identifiers), summary = BUSINESS[name], segment(public_data / name).summary
    assert summary["k"] in ks
    assert min(cluster["size"] for cluster in summary["clusters"]) >= 0.03 * summary["rows"]
    assert summary["rows_skipped"] <= 0.002 * summary["rows"]
    assert set(identifiers) <= set(summary["left_out"])
    assert summary["structure"] in ("overlapping", "clear")
    assert [text for text in summary["warnings"] if "skipped" not in text] == []


def test_rfm_is_segmented_on_logarithms(segment, public_data):
    summary = segment(public_data / "rfm.csv").summary
    assert all(summary["preparation"][name]["compressed"] for name in ("frequency", "monetary"))
    assert min(cluster["size"] for cluster in summary["clusters"]) >= 200


def test_wholesale_is_segmented_by_spending(segment, public_data):
    path = public_data / "wholesale.csv"
    table, clusters = pd.read_csv(path), labels(segment(path))
    assert explained(np.log(table[["Grocery", "Detergents_Paper"]]), clusters).min() > 0.5
    shares = explained(table, clusters)
    assert shares["Region"] < 0.1 and shares["Channel"] < 0.9
    summary = segment(path, "--label", "Channel", "--exclude", "Region", "--k", 2).summary
    assert summary["adjusted_rand_index"] >= 0.55


def test_mall_customers_are_segmented_by_income_score_and_age(segment, public_data):
    path = public_data / "Mall_Customers.csv"
    table, clusters = pd.read_csv(path), labels(segment(path))
    assert explained(table.iloc[:, 2:], clusters).min() > 0.4
    assert explained(table["Genre"] == "Male", clusters) < 0.1


def test_a_survey_is_segmented_by_its_answers(segment, public_data):
    path = public_data / "bfi.csv"
    shares = explained(pd.read_csv(path), labels(segment(path)))
    assert shares[["age", "gender", "education"]].max() < 0.1
    assert (shares["A1":"O5"] > 0.1).sum() > 25 / 2


@pytest.mark.parametrize("name", BUSINESS)
def test_other_rows_and_seeds_give_the_same_segments(segment, cli, public_data, tmp_path, name):
    header, *lines = (public_data / name).read_text().splitlines()
    ks, found = [], []
    for seed in range(1, 6):
        kept = np.random.default_rng(seed).permutation(len(lines))[: len(lines) * 4 // 5]
        (part := tmp_path / f"{seed}.csv").write_text("\n".join([header, *np.take(lines, kept)]))
        fitted = segment(part, "--seed", seed)
        ks.append(fitted.summary["k"])
        model = "--model", fitted.out / "model"
        found.append(labels(cli("predict", public_data / name, *model, "--engine", "local")))
    agreement = np.mean([adjusted_rand_score(*pair) for pair in combinations(found, 2)])
    assert np.bincount(ks).max() >= 4, ks
    assert agreement >= 0.8


def labelled(folder, name):
    """The features, and last the label."""
    if "." not in name:
        return getattr(datasets, f"load_{name}")(as_frame=True).frame
    if name == "wholesale.csv":
        return pd.read_csv(folder / name).iloc[:, [2, 3, 4, 5, 6, 7, 0]]
    if name == "penguins.csv":
        return pd.read_csv(folder / name).iloc[:, [2, 3, 4, 5, 0]]
    return pd.read_csv(folder / name, header=None).add_prefix("c")


def test_labelled_sets_are_recovered_at_the_true_k(segment, public_data, tmp_path):
    found = {}
    for name in STANDARDIZED:
        table = labelled(public_data, name)
        table.to_csv(path := tmp_path / f"{name}.csv", index=False)
        label = table.columns[-1]
        summary = segment(path, "--label", label, "--k", table[label].nunique()).summary
        found[name] = summary["adjusted_rand_index"]
    assert np.mean(list(found.values())) >= 0.68, found
    assert {name: index for name, index in found.items() if index < STANDARDIZED[name] - 0.08} == {}


@pytest.mark.parametrize(("name", "k"), [("penguins.csv", 3), ("crx.data", 2)])
def test_mixed_tables_are_recovered_no_worse_than_standardized(segment, public_data, name, k):
    label, standardized = MIXED[name]
    summary = segment(public_data / name, "--label", label, "--k", k).summary
    assert summary["adjusted_rand_index"] >= standardized


@pytest.mark.parametrize("name", SHAPES)
def test_auto_finds_the_true_k_where_there_is_one(segment, public_data, name):
    summary = segment(public_data / f"{name}.txt").summary
    assert (summary["k"], summary["k_choice"]["method"]) == (SHAPES[name], "peak")


def test_what_is_said_of_a_range_is_true_of_its_sweep(segment, public_data):
    summary = segment(public_data / "bank.csv", "--k", "2..20", "--scale", "standard").summary
    best = max(summary["sweep"], key=lambda scores: scores["silhouette"])["k"]
    claim = "has the best silhouette" if best == summary["k"] else "scores higher"
    assert f"k = {best} {claim}" in summary["k_choice"]["text"]


def test_the_range_advised_for_many_small_groups_finds_them(segment, public_data):
    [warning] = segment(public_data / "a2.txt").summary["warnings"]
    assert warning.endswith("--k 2..60.")
    assert segment(public_data / "a2.txt", "--k", "2..60").summary["k"] == 35
