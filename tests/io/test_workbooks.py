"""A sheet gives what the same sheet saved as CSV gives."""

import datetime

import openpyxl
import pytest

from tests.io.samples import INCOMES, NAMES, ROWS, as_text, changed, fit, incomes, saved

COVER = [["Shopper survey"], [], ["Made by", "Sales"], ["Version", 2]]


def typed(rows):
    return [
        [number, datetime.date.fromisoformat(day), city, float(income), float(score)]
        for number, day, city, income, score in rows
    ]


def workbook(path, hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def outcome(run):
    """All but the spelling of the numbers: a sheet stores 1.50 as 1.5."""
    cells = [[row[name] for name in (*NAMES[:3], "cluster")] for row in run.assignments]
    return cells, [run.summary[key] for key in ("features", "left_out", "clusters")]


def test_titles_gaps_errors_dates_and_a_total_read_as_in_csv(cli, tmp_path):
    def sheet(rows):
        rows[3][3], rows[5][2] = "#DIV/0!", 'Zürich, "Altstadt"\\\n'
        total = ["Total", "", "", 1500000, 0]
        title, gap = ["Shoppers in 2024", "", "", "", ""], [""] * 5
        return [title, gap, NAMES, *rows[:9], gap, *rows[9:], gap, total]

    rows = typed(ROWS)
    rows[7][3] = f" {rows[7][3]:,.2f}"  # typed as text
    book = workbook(tmp_path / "in.xlsx", Data=sheet(rows))
    text = saved(tmp_path / "in.csv", as_text(sheet([*map(list, ROWS)]), names=None))
    assert "--total-row" in fit(cli, book).error
    run = fit(cli, book, "--total-row")
    assert outcome(run) == outcome(fit(cli, text, "--total-row"))
    assert run.summary["rows"] == 30 and run.assignments[3]["income"] == "#DIV/0!"


def test_the_first_visible_sheet_with_a_table_is_read_unless_one_is_named(cli, tmp_path):
    few = [NAMES, *typed(ROWS[:6])]
    sheets = {"Empty": [], "Cover": COVER, "Old": few, "Data": [NAMES, *typed(ROWS)], "Few": few}
    book = workbook(tmp_path / "in.xlsx", hidden=["Old"], **sheets)
    run = fit(cli, book)
    assert incomes(run) == pytest.approx(INCOMES) and 'Sheet: "Data"' in run.stderr
    assert fit(cli, book, "--sheet", "Old").summary["rows"] == 6
    assert 'Did you mean "Data"' in fit(cli, book, "--sheet", "Dat").error
    assert 'no rows in the sheet "Empty"' in fit(cli, book, "--sheet", "Empty").error


def test_skip_rows_counts_the_sheets_own_rows(cli, tmp_path):
    rows = [[], [], [None, *"abcde"], *([None, *row] for row in [NAMES, *typed(ROWS)])]
    run = fit(cli, workbook(tmp_path / "in.xlsx", Data=rows), "--skip-rows", 3)
    assert list(run.assignments[0]) == [*NAMES, "cluster", "distance"]


def test_each_type_of_cell_comes_out_as_its_value(cli, tmp_path):
    cells = {
        "1234567890123": 1234567890123.0,
        "TRUE": True,
        "2024-03-01 08:30:00": datetime.datetime(2024, 3, 1, 8, 30),
        "08:30:00": datetime.time(8, 30),
        "26:05:00": datetime.timedelta(hours=26, minutes=5),
        "007": "007",
    }
    book = workbook(tmp_path / "in.xlsx", Data=[["x", "cell"], *enumerate(cells.values())])
    assert [row["cell"] for row in fit(cli, book, "--features", "x").assignments] == list(cells)


def test_a_stored_number_is_never_read_by_another_decimal_mark(cli, tmp_path):
    model = fit(
        cli, saved(tmp_path / "in.csv", "x;y\n1,5;0\n1,25;0\n1,75;0\n900,5;0\n901,5;0\n")
    ).out
    book = workbook(tmp_path / "in.xlsx", Data=[["x", "y"], [1.234, 0], [1.125, 1]])
    for options in ([], ["--decimal", ","]):
        run = cli("predict", book, "--model", model, *options)
        assert {row["cluster"] for row in run.assignments} == {"0"}


def test_a_word_far_down_is_named(cli, tmp_path):
    rows = changed(typed(ROWS * 40), 1100, "income", "soon")
    error = fit(cli, workbook(tmp_path / "in.xlsx", Data=[NAMES, *rows])).error
    assert '"soon"' in error and "row 1101" in error


def test_other_files_get_advice(cli, tmp_path):
    assert "as a workbook" in fit(cli, saved(tmp_path / "cut.xlsx", b"PK\x03\x04\x14\x00")).error
    misnamed = workbook(tmp_path / "in.csv", Data=[NAMES, *typed(ROWS)])
    assert "--format xlsx" in fit(cli, misnamed).error
    assert fit(cli, misnamed, "--format", "xlsx").summary["rows"] == 30
    assert "--sheet" in fit(cli, saved(tmp_path / "a.csv", as_text()), "--sheet", "Data").error


def test_spark_says_how_to_read_a_workbook(cli, spark, tmp_path, monkeypatch):
    book = workbook(tmp_path / "in.xlsx", Data=[NAMES, *typed(ROWS)])
    monkeypatch.setattr("kmeans_spark.cli.backends.is_submitted", lambda: True)
    assert "--engine local" in fit(cli, book).error
    assert fit(cli, book, "--engine", "local").summary["rows"] == 30
