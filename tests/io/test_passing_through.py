"""What is not clustered on comes out as it went in, in one schema on both engines."""

import json
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmeans_spark.features.table import ArrowTable
from tests.io.samples import fit, saved

X = [0.0, 1.0, 9.0]


def parquet(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def output(cli, path, engine, *options):
    run = fit(cli, path, "--features", "x", "--engine", engine, *options)
    assert run.status == 0, run.stderr
    return run.out / "assignments.parquet"


def rows(path):
    return pq.read_table(path).sort_by("x")


@pytest.fixture
def engine(engine, request):
    yield engine
    if engine == "spark":
        request.getfixturevalue("spark").conf.unset("spark.sql.legacy.parquet.nanosAsLong")


@pytest.mark.spark35
@pytest.mark.parametrize(
    ("first", "second", "both"),
    [("int32", "int64", "int64"), ("int64", "double", "double")],
)
def test_a_column_is_one_whatever_its_case_or_width(cli, tmp_path, engine, first, second, both):
    parquet(tmp_path / "in/day=1/a.parquet", {"x": X[:2], "spend": pa.array([1, 2]).cast(first)})
    parquet(tmp_path / "in/day=2/a.parquet", {"Spend": pa.array([3]).cast(second), "x": X[2:]})
    table = rows(output(cli, tmp_path / "in", engine))
    assert table.column_names == ["x", "spend", "day", "cluster", "distance"]
    assert table["spend"].to_pylist() == [1, 2, 3] and table["spend"].type == both


@pytest.mark.spark35
def test_json_keys_are_one_column_whatever_their_case_or_width(cli, tmp_path, engine):
    saved(tmp_path / "in/day=1/a.json", '{"x": 0, "spend": 1}\n{"x": 1, "spend": 2}\n')
    saved(tmp_path / "in/day=2/a.json", '{"x": 9.5, "z": 1, "b": 2, "Spend": 3.5}\n')
    saved(tmp_path / "in/day=0/a.json", "\n")
    table = rows(output(cli, tmp_path / "in", engine))
    assert table.column_names == ["x", "spend", "b", "z", "day", "cluster", "distance"]
    assert table["spend"].to_pylist() == [1, 2, 3.5]


@pytest.mark.parametrize(("first", "second"), [(1, "a"), (2**60 + 1, 0.5)])
def test_types_that_cannot_be_one_are_refused_by_name(cli, tmp_path, engine, first, second):
    parquet(tmp_path / "in/a.parquet", {"x": X[:1], "code": [first]})
    parquet(tmp_path / "in/b.parquet", {"x": X[2:], "code": [second]})
    assert 'Column "code"' in fit(cli, tmp_path / "in", "--features", "x", "--engine", engine).error


@pytest.mark.spark35
def test_sparks_times_and_vectors_come_back_to_spark_unchanged(cli, spark, tmp_path):
    from pyspark.ml.feature import VectorAssembler

    late = "TIMESTAMP '9999-12-31 00:00:00.123456'"
    nested = [f"array({late}) AS times", f"map('a', struct({late} AS at)) AS events"]
    frame = spark.range(4).selectExpr("double(id * id) AS x", f"{late} AS until", *nested)
    frame = VectorAssembler(inputCols=["x"], outputCol="vector").transform(frame)
    frame.selectExpr("*", "'a' AS day").write.partitionBy("day").parquet(str(tmp_path / "in"))
    before = spark.read.parquet(str(tmp_path / "in"))
    outputs = [output(cli, tmp_path / "in", engine) for engine in ("local", "spark")]
    for path in outputs:
        after = spark.read.parquet(str(path)).drop("cluster", "distance")
        assert after.schema == before.schema
        assert sorted(after.collect()) == sorted(before.collect())
        assert rows(path)["until"][0].as_py().year == 9999
    assert rows(outputs[0]).to_pylist() == rows(outputs[1]).to_pylist()


@pytest.mark.spark35
def test_large_ids_and_nested_times_in_json_are_unchanged(cli, tmp_path, engine):
    at = "2024-03-01T10:00:00+05:30"
    for ids in ([1, 2, 3], [2**63 + 1, 2**63 + 2, 5]):
        records = [
            {"x": x, "id": key, "event": {"key": key, "at": at, "all": [at]}}
            for x, key in zip(X, ids, strict=True)
        ]
        path = saved(tmp_path / "in.jsonl", "\n".join(map(json.dumps, records)))
        assert rows(output(cli, path, engine)).select([0, 1, 2]).to_pylist() == records


@pytest.mark.spark35
def test_microseconds_reach_a_csv(cli, tmp_path, engine):
    at = datetime(2024, 3, 1, 10, 0, 0, 123456)
    path = parquet(tmp_path / "in.pq", {"x": X, "a": [at] * 3, "b": [at.replace(tzinfo=UTC)] * 3})
    row = fit(cli, path, "--engine", engine, "--out-format", "csv").assignments[0]
    assert row["a"] == "2024-03-01 10:00:00.123456"
    assert datetime.fromisoformat(row["b"]) == at.replace(tzinfo=UTC)


@pytest.mark.spark35
def test_nanosecond_times_are_kept_or_refused(cli, tmp_path, engine):
    times = pd.to_datetime(["2024-03-31 02:30:00.123456", "1901-01-01 00:00:00.000001", None])
    times = times.as_unit("ns")
    frame = pd.DataFrame({"x": X, "at": times, "utc": times.tz_localize("UTC")})
    frame.to_parquet(path := tmp_path / "in.parquet")
    after = rows(output(cli, path, engine)).select([0, 1, 2])
    assert after.to_pylist() == pq.read_table(path).to_pylist()
    frame.assign(at=times + pd.Timedelta(1, "ns")).to_parquet(path)
    if engine == "local":
        assert rows(output(cli, path, engine))["at"].equals(pq.read_table(path)["at"])
    else:
        assert '"at" has times in nanoseconds' in fit(cli, path, "--engine", engine).error


@pytest.mark.spark35
def test_tensors_are_clustered_as_lists(cli, tmp_path, engine):
    values = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(values)
    run = fit(cli, parquet(tmp_path / "in.parquet", {"v": tensors}), "--engine", engine, k=1)
    assert run.summary["clusters"][0]["center"] == {"v": [4, 5, 6, 7]}
    assert [row["v"] for row in run.assignments] == values.reshape(3, 4).tolist()
    if engine == "local":  # Spark writes no Arrow types
        assert pq.read_schema(run.out / "assignments.parquet").field("v").type == tensors.type


def test_tensors_in_memory_are_lists():
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((3, 2)))
    (field,) = ArrowTable(pa.table({"v": tensors})).fields(["v"])
    assert (field.kind, field.length) == ("list", 2)


TEXTS = ["", " a ", "007", "null", 'q"\\/', "two\nlines", "é收😀", "2024-01-01T00:00:00+02:00"]
JSON_CELLS = {
    "whole": lambda draw: draw.randint(-(2**63), 2**63 - 1),
    "fraction": lambda draw: draw.randint(-999, 999) / 8 + 1 / 16,
    "text": lambda draw: draw.choice(TEXTS),
    "day": lambda draw: f"2024-01-{draw.randint(10, 28)}",
    "flag": lambda draw: draw.random() < 0.5,
    "list": lambda draw: [draw.randint(0, 9) for _ in range(draw.randint(1, 3))],
    "object": lambda draw: {"z": draw.randint(0, 9), "a": [draw.choice(TEXTS)]},
}
PARQUET_CELLS = JSON_CELLS | {
    "bytes": lambda draw: draw.randbytes(3),
    "money": lambda draw: Decimal(draw.randint(10**6, 10**7 - 1)) / 100 + Decimal("0.00"),
    "date": lambda draw: date(1970, 1, 1) + timedelta(draw.randint(0, 2_900_000)),
    "time": lambda draw: datetime(1970, 1, 1, tzinfo=UTC) + timedelta(draw.uniform(0, 2_900_000)),
}


def random_records(seed, form):
    """Rows with gaps, in two far groups by x."""
    draw, cells = random.Random(seed), PARQUET_CELLS if form == "parquet" else JSON_CELLS
    names = draw.sample(sorted(cells), draw.randint(len(cells) // 2, len(cells)))
    return [
        {"x": at + 0.5 + 1000 * (at > 3)}
        | {name: cells[name](draw) if at < 2 or draw.random() < 0.7 else None for name in names}
        for at in range(draw.randint(10, 30))
    ]


def written_by_pandas(records, folder, form):
    folder.mkdir()
    for part in range(2):
        frame = pd.DataFrame(records[part::2], dtype=object)
        if form == "parquet":
            frame.to_parquet(folder / f"{part}.parquet")
        else:
            frame.to_json(folder / f"{part}.json", orient="records", lines=True)
    return folder


def assert_every_cell(table, records):
    assert table.select(list(records[0])).to_pylist() == records
    assert table["cluster"].to_pylist() == [int(row["x"] < 1000) for row in records]


@pytest.mark.parametrize("form", ["parquet", "json"])
@pytest.mark.parametrize("seed", range(10))
def test_every_cell_that_pandas_writes_comes_out(cli, tmp_path, form, seed):
    records = random_records(seed, form)
    path = written_by_pandas(records, tmp_path / "in", form)
    assert_every_cell(rows(output(cli, path, "local")), records)


@pytest.mark.spark35
@pytest.mark.parametrize("form", ["parquet", "json"])
@pytest.mark.parametrize(("writer", "seed"), [("pandas", 10), ("spark", 12)])
def test_the_engines_agree_on_rows_labels_and_schema(cli, spark, tmp_path, form, writer, seed):
    records, path = random_records(seed, form), tmp_path / "in"
    if writer == "pandas":
        written_by_pandas(records, path, form)
    else:
        source = parquet(tmp_path / "source.parquet", pa.Table.from_pylist(records))
        spark.read.parquet(str(source)).repartition(3).write.format(form).save(str(path))
    here, there = (output(cli, path, engine) for engine in ("local", "spark"))
    assert_every_cell(rows(here), records)
    assert_every_cell(rows(there), records)
    assert spark.read.parquet(str(here)).schema == spark.read.parquet(str(there)).schema
    assert rows(here).schema.types == rows(there).schema.types
