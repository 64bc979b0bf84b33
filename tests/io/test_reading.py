"""No guess about a delimited file loses a row, changes a cell or depends on the order of rows."""

import csv
import io
import random

import pandas as pd
import pytest
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st

from kmeans_spark.core.errors import InputError
from kmeans_spark.io.csv import parsing, sniffing
from kmeans_spark.io.csv.dialect import UnclearEscape
from kmeans_spark.io.csv.reading import reading_of
from kmeans_spark.io.options import ReadOptions
from tests.io.samples import as_text, fit, incomes, saved


def read(text, **options):
    """The names, the rows and the reading, as the command arrives at them."""
    options, data = ReadOptions.checked(options), text.encode()
    head = sniffing.head_text(io.BytesIO(data), options, "it")
    for settle in (False, True):
        reading = reading_of(
            head, options, "it", lambda f: [f(io.BytesIO(data), "it", True)], settle
        )
        try:
            batches = list(reading.batches(io.BytesIO(data), "it"))
        except InputError:
            if settle:
                raise
        else:
            rows = [list(row.values()) for batch in batches for row in batch.to_pylist()]
            return list(reading.fields), rows, reading


def notes(count=100, **cells):
    return [[str(at % 7), cells.get(f"row{at + 1}", f"note{at % 3}")] for at in range(count)]


def cells_of(run, name):
    return sorted(row[name] for row in run.assignments)


@pytest.mark.parametrize("delimiter", ",\t;|")
def test_apostrophes_swallow_no_rows(delimiter):
    rows = notes(row11="'90s music", row91="kids'", row50="'a'")
    assert read(as_text(rows, ["n", "note"], delimiter=delimiter))[1] == rows


def test_apostrophes_and_backslashes_come_out_as_they_went_in(cli, tmp_path, engine):
    rows = notes(row11="'90s music", row91="kids'", row3=r"C:\temp\new", row5="@")
    text = as_text(rows, ["n", "note"]).replace("@", r'"say \"hi\", \\o"')
    run = fit(cli, saved(tmp_path / "in.csv", text), "--engine", engine)
    rows[4][1] = r'say "hi", \o'
    assert cells_of(run, "note") == sorted(row[1] for row in rows)


def test_another_quote_must_be_named():
    text = "n,city\n1,'Leeds, UK'\n2,'Rome'\n3,'Oslo'\n"
    assert [row[1] for row in read(text, quote="'")[1]] == ["Leeds, UK", "Rome", "Oslo"]
    with pytest.raises(InputError, match="--quote"):
        read(text)


def test_quotes_that_may_be_text_do_not_swallow_rows_of_tabs():
    rows = notes(row11='"Quiet', row91='12"')
    text = "".join("\t".join(row) + "\n" for row in [["n", "note"], *rows])
    with pytest.raises(InputError, match="--quote none"):
        read(text)
    assert read(text, quote="none")[1] == rows
    assert len(read(text, quote='"')[1]) == 20


@pytest.mark.parametrize(
    ("other", "value"),
    [(r'"a \"b\" c"', r"x,\y"), ('"a ""b"" c"', r"x,\\y"), (r'"C:\a"', r"x,\\y")],
)
def test_a_backslash_that_reads_two_ways_follows_the_other_rows(other, value, monkeypatch):
    monkeypatch.setattr(sniffing, "HEAD_ROWS", 10)
    text = as_text(notes(row2="@", row90="%"), ["n", "note"]).replace("@", r'"x,\\y"')
    assert read(text.replace("%", other))[1][1][1] == value
    with pytest.raises(InputError, match="--backslash-escapes"):
        read(text)
    assert read(text, backslash_escapes=True)[1][1][1] == r"x,\y"


def test_a_quoted_cell_may_end_in_a_backslash():
    rows = [["1", '"'], ["2", ",\\"], ["3", ","], ["4", ",,"]]
    assert read(as_text(rows, ["n", "note"]))[1] == rows


def grouped(value, decimal):
    text = f"{value:,.2f}".removesuffix(".00")
    return text if decimal == "." else text.translate(str.maketrans(",.", ".,"))


SALARIES = [*(25 + at % 900 for at in range(1200)), *range(1001, 24000, 50)]
SORTED = {
    "thousands with a point": ([grouped(v, ",") for v in SALARIES], ";", ["--decimal", ","]),
    "a later decimal comma": ([grouped(v, ",") for v in [*SALARIES, 30.5]], ";", []),
    "thousands far down": ([grouped(v + 0.95, ".") for v in SALARIES], ",", []),
    "a currency far down": ([f"{'$' * (v > 999)}{v}" for v in SALARIES], ",", []),
}


@pytest.mark.parametrize("case", SORTED)
def test_numbers_are_spelled_as_all_rows_show(cli, tmp_path, case):
    cells, delimiter, options = SORTED[case]
    rows = [[cell, at % 2] for at, cell in enumerate(cells)]
    path = saved(tmp_path / "in.csv", as_text(rows, ["income", "n"], delimiter=delimiter))
    run = fit(cli, path, *options, "--features", "income", "--scale", "none", k=1)
    assert incomes(run) == [pytest.approx(sum(SALARIES) / len(SALARIES), abs=3)]


def test_a_point_far_down_is_as_unclear_as_at_the_top(cli, tmp_path, engine):
    rows = [[grouped(value, ","), at % 2] for at, value in enumerate(SALARIES)]
    path = saved(tmp_path / "in.csv", as_text(rows, ["income", "n"], delimiter=";"))
    assert "--decimal" in fit(cli, path, "--engine", engine).error


@pytest.mark.parametrize("words", [600, 1200])
def test_words_at_the_top_of_a_column_of_numbers_are_no_category(cli, tmp_path, engine, words):
    rows = [["unknown" if at < words else at % 90, at % 2] for at in range(3000)]
    path = saved(tmp_path / "in.csv", as_text(rows, ["income", "n"]))
    assert '"unknown" among numbers' in fit(cli, path, "--engine", engine).error


def test_numbers_at_the_top_of_a_column_of_words_are_categories(cli, tmp_path, engine):
    rows = [[at % 3 if at < 1200 else "many", at % 2] for at in range(3000)]
    path = saved(tmp_path / "in.csv", as_text(rows, ["rooms", "n"]))
    run = fit(cli, path, "--engine", engine, "--no-assignments")
    assert run.summary["features"] == {"numeric": ["n"], "categorical": ["rooms"]}


def test_a_name_that_is_also_a_value_is_still_a_header():
    rows = [
        [("smoker", "non-smoker")[at % 2], "mf"[at % 3 > 0], "nsew"[at % 4]] for at in range(40)
    ]
    assert read(as_text(rows, ["smoker", "sex", "region"]))[:2] == (
        ["smoker", "sex", "region"],
        rows,
    )
    assert read(as_text(rows, None))[1] == rows
    with pytest.raises(InputError, match=r'"smoker", which comes again.*--header'):
        read(as_text([row[:2] for row in rows], ["smoker", "sex"]))


def test_a_rare_first_row_is_data_if_its_values_come_again_far_down():
    rows = [["z", "y", "x"], *[["a", "b", "c"], ["b", "c", "a"]] * 600, ["z", "y", "x"]]
    assert read(as_text(rows, None))[1] == rows


@pytest.mark.parametrize(
    "text",
    [
        "store,1,2,3,4\n" + "".join(f"S{at},{at},3,5,1\n" for at in range(9)),
        "400,410,420\n" + "0.5,0.25,1.5\n" * 9,
        "smoker,married\n" + "smoker,no\nno,married\n" * 9,
        "a,unknown,1.784\n" + "b,3,1.5\n" * 9,
    ],
)
def test_a_first_row_that_could_be_either_is_asked_about(text):
    with pytest.raises(InputError, match="--no-header"):
        read(text)


def test_gaps_at_the_top_do_not_make_a_header_doubtful():
    assert len(read("a,\n" * 1100 + "b,0.3\n" * 1500)[1]) == 2600


def test_tabs_are_not_taken_for_spaces():
    assert read('n\tnote\n1\t"x\ty z"\n2\ta\n3\tb\n')[1][0] == ["1", "x\ty z"]
    with pytest.raises(InputError, match="--quote none"):
        read('x\ty\tt\n1\t2\t"Heroes\n3\t4\ta\n5\t6\tvinyl 12"\n7\t9\tb\n2\t2\tc')


def test_spreadsheet_errors_are_missing_numbers(cli, tmp_path):
    cells = ["#DIV/0!", "#VALUE!", "#REF!", "#N/A", *map(str, range(40))]
    path = saved(tmp_path / "in.csv", as_text([[c, "a"] for c in cells], ["x", "y"]))
    run = fit(cli, path, "--missing", "skip", k=1)
    assert (run.summary["rows_skipped"], incomes(run, "x")) == (4, [19.5])


def test_a_gap_in_a_single_column_keeps_its_row(cli, tmp_path, engine):
    text = pd.DataFrame({"x": [1.5, None, *range(20), None]}).to_csv(index=False)
    run = fit(cli, saved(tmp_path / "in.csv", text), "--engine", engine)
    assert [bool(row["cluster"]) for row in run.assignments] == [True, False, *[True] * 20, False]


@pytest.mark.parametrize("form", ["[{}, {}]", "[ {}  {}]"])
def test_vectors_written_as_text_are_lists(cli, tmp_path, engine, form):
    rows = [[form.format(0.5 * (at % 2), -1e-7)] for at in range(10)]
    run = fit(cli, saved(tmp_path / "in.csv", as_text(rows, ["v"])), "--engine", engine)
    assert incomes(run, "v") == [[0, -1e-7], [0.5, -1e-7]]
    assert cells_of(run, "v") == sorted(row[0] for row in rows)


def test_a_date_that_reads_two_ways_is_no_number(cli, tmp_path):
    path = saved(tmp_path / "in.csv", "day,n\n01/02/2024,1\n03/02/2024,2\n04/02/2024,4\n")
    assert "2024-12-31" in fit(cli, path, "--features", "day,n").error
    assert fit(cli, path, "--features", "day,n", "--categorical", "day").status == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1," * 6000, "line of over 10,000"),
        ("a,b\n" + "1,2\n" * 2000 + "3," + "x" * 12_000, "line of over 10,000"),
        ("a,b\n" + "1,2\n" * 2000 + '3,"' + "x\n" * 12_000 + '"', "never closes"),
        ("1," * 600 + "1", "601 columns, and the limit is 500"),
    ],
    ids=["one line", "one cell", "one cell of many lines", "columns"],
)
def test_a_file_past_a_limit_is_refused(text, message, monkeypatch):
    monkeypatch.setattr(parsing, "LONGEST_ROW", 10_000)
    monkeypatch.setattr(parsing, "CHUNK_CHARACTERS", 3000)
    monkeypatch.setattr(sniffing, "MOST_COLUMNS", 500)
    with pytest.raises(InputError, match=message):
        read(text)


TEXTS = st.text("ab 1,;|\t\"'\\\n\r#é", max_size=6)
COLUMNS = [
    TEXTS,
    st.sampled_from(["Ann Lee", "Bo Ray", "a;b", "'tis", "it's", '5"', "", "x|y"]),
    st.integers(-5000, 5000).map(str),
    st.floats(-1e6, 1e6).map(repr) | st.just(""),
]
NAMES = ["alpha", "beta gamma", "d,e", "f"]


@st.composite
def tables(draw):
    columns = draw(st.lists(st.sampled_from(COLUMNS), min_size=1, max_size=4))
    rows = draw(st.lists(st.tuples(*columns).map(list), min_size=2, max_size=25))
    return NAMES[: len(columns)], [row for row in rows if "".join(row).strip()]


def by_csv(names, rows):
    csv.writer(text := io.StringIO()).writerows([names, *rows])
    return text.getvalue()


def by_pandas(names, rows):
    assume(not any("\r" in cell for row in rows for cell in row))  # pandas may leave it unquoted
    return pd.DataFrame(rows, columns=names).to_csv(index=False)


def outcome(text):
    """The rows and the columns' kinds, or None for a refusal that names an option."""
    try:
        names, rows, reading = read(text)
    except UnclearEscape:  # a cell that ends in a backslash may seem to go on into the next row
        reject()
    except InputError as error:
        assert "--" in str(error)
        return None
    return names, rows, reading.fields


@settings(max_examples=300)
@given(tables(), st.sampled_from([by_csv, by_pandas]), st.integers(5, 200))
def test_a_written_table_is_read_whole_or_refused_in_any_order(table, write, chunk):
    names, rows = table
    assume(len(rows) > 1)
    shuffled = random.Random(chunk).sample(rows, len(rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "CHUNK_CHARACTERS", chunk)
        first, second = outcome(write(names, rows)), outcome(write(names, shuffled))
    assert first is None or first[:2] == (names, rows)
    assert second == (first and (names, shuffled, first[2]))


def test_what_spark_writes_is_read_alike_by_both_engines(cli, spark, tmp_path):
    draw = random.Random(0)
    texts = ["".join(draw.choices("ab,;\"'\\\n", k=draw.randrange(6))) for _ in range(300)]
    rows = [(at, f"x{text}x", draw.gauss(at % 2 * 9, 1)) for at, text in enumerate(texts)]
    frame = spark.createDataFrame(rows, "id int, note string, x double").repartition(2)
    frame.write.csv(str(tmp_path / "in"), header=True)
    local, there = (
        sorted(
            (int(row["id"]), row["note"], float(row["x"]), row["cluster"], tuple(row))
            for row in fit(cli, tmp_path / "in", "--features", "x", "--engine", engine).assignments
        )
        for engine in ("local", "spark")
    )
    assert [row[:3] for row in local] == rows
    assert there == local
