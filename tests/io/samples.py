"""A small table of two groups of shoppers, and ways to save and fit it."""

import csv
import io
import random

import pyarrow as pa

NAMES = ["id", "joined", "city", "income", "score"]
FEATURES = {"numeric": ["income", "score"], "categorical": ["city"]}


def shoppers(count=30):
    """Rows of text. The odd ones earn far more."""
    draw = random.Random(1)
    return [
        [
            f"{at + 1:04d}",
            f"2024-{at % 12 + 1:02d}-{at % 28 + 1:02d}",
            draw.choice(["New York", "Zürich"]) if at % 2 else "São Paulo",
            f"{draw.gauss(30000 + at % 2 * 40000, 3000):.2f}",
            f"{draw.gauss(at % 2 * 6 - 3, 1):.1f}",
        ]
        for at in range(count)
    ]


ROWS = shoppers()
# The centers' incomes, by plain arithmetic.
INCOMES = [sum(float(row[3]) for row in ROWS[group::2]) / 15 for group in (0, 1)]


def as_text(rows=None, names=NAMES, **dialect):
    text = io.StringIO()
    lines = [*([names] if names else []), *(ROWS if rows is None else rows)]
    csv.writer(text, **({"lineterminator": "\n"} | dialect)).writerows(lines)
    return text.getvalue()


def as_arrow(rows=ROWS):
    columns = dict(zip(NAMES, zip(*rows, strict=True), strict=True))
    return pa.table({n: [*map(float, c)] if n in NAMES[3:] else c for n, c in columns.items()})


def changed(rows, at, column, cell):
    rows = [list(row) for row in rows]
    rows[at][NAMES.index(column)] = cell
    return rows


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def fit(cli, path, *options, k=2, **out):
    return cli("fit", path, "--no-report", *(["--k", k] if k else []), *options, **out)


def incomes(run, name="income"):
    return sorted(cluster["center"][name] for cluster in run.summary["clusters"])
