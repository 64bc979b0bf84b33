"""What `fit` and `predict` share: opening the input, and recording the run."""

from __future__ import annotations

import json
import platform
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kmeans_spark import __version__
from kmeans_spark.cli.backends import Places
from kmeans_spark.cli.options import JobOptions
from kmeans_spark.cli.out_folder import PROGRAM, check_apart, check_replaceable, check_writable
from kmeans_spark.cli.spark_errors import spark_errors_explained
from kmeans_spark.cli.terminal import Terminal
from kmeans_spark.core.errors import InputError
from kmeans_spark.features.encoder import Spelling
from kmeans_spark.features.roles import require
from kmeans_spark.io.commit import recover
from kmeans_spark.io.sinks.assignments import Assignments
from kmeans_spark.io.stores import without_secrets
from kmeans_spark.model.summary import Summary


class Job:
    def __init__(self, options: JobOptions, in_use: dict[str, str | None]) -> None:
        """`in_use` has the paths, by option, that the output must not replace."""
        self.options, self.terminal = options, Terminal(options.quiet)
        self._began, self._timings = time.perf_counter(), dict[str, float]()
        self.places = Places(options)
        self.store, self.out = self.places.locate(options.out, "--out")
        check_writable(self.store, self.out, options)
        recover(self.store, self.out)
        for what, path in ({"the input": options.input} | in_use).items():
            if path is not None and self.places.can_locate(path):
                check_apart(self.store, self.out, options, what, self.places.locate(path, what)[1])
        check_replaceable(self.store, self.out, options)

    def run(self) -> int:
        with self.terminal:
            table = self.places.table(self.spelling)
            while True:
                try:
                    with spark_errors_explained():
                        return self.on_table(table)
                except InputError as error:
                    # The first lines may have misled, or Spark may have cut a file inside quotes.
                    if not (table.delimited and (table := table.reread(error))):
                        raise

    @property
    def spelling(self) -> Spelling:
        """What the model in use, if any, remembers of its own table."""
        raise NotImplementedError

    def on_table(self, table: Any) -> int:
        raise NotImplementedError

    def assignments(self, table: Any) -> Assignments | None:
        """What to write for each row. Checked now, so that no fit is wasted."""
        options = self.options
        added = options.prediction_col, options.distance_col
        if options.no_assignments:
            return None
        require(options.keep or (), table.names, "--keep")
        kept = tuple(dict.fromkeys(table.names if options.keep is None else options.keep))
        taken = {name.lower() for name in kept}
        for name, option in zip(added, ("--prediction-col", "--distance-col"), strict=True):
            if name.lower() in taken:
                raise InputError(
                    f'The output would have two columns named "{name}". Rename ours with {option}.'
                )
            taken.add(name.lower())
        form = options.out_format or ("csv" if table.delimited else "parquet")
        if form == "csv" and not table.delimited:
            for field in (field for field in table.fields(kept) if field.kind in ("list", "other")):
                raise InputError(
                    f'Column "{field.name}" cannot be written as CSV. '
                    "Use --out-format parquet, or --keep."
                )
        if self.places.on_spark:
            self.places.check_shared(self.store, self.out)
        return Assignments(kept, added, form)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._timings[name] = round(time.perf_counter() - began, 3)

    def recorded(
        self, summary: Summary, command: str, outcome: str, options: JobOptions
    ) -> Summary:
        """The summary, with what a scheduler needs to know about the run."""
        settings = options.model_dump(mode="json")
        libraries = {
            name: sys.modules[name].__version__
            for name in ("numpy", "numba", "pyarrow", "pyspark")
            if name in sys.modules
        }
        return (
            {"program": PROGRAM, "command": command, "outcome": outcome}
            | summary
            | {
                "settings": {
                    name: without_secrets(value) if isinstance(value, str) else value
                    for name, value in settings.items()
                },
                "versions": {PROGRAM: __version__, "python": platform.python_version()} | libraries,
                "timings": self._timings | {"total": round(time.perf_counter() - self._began, 3)},
            }
        )

    def write_summary(self, folder: str, summary: Summary) -> None:
        check_replaceable(self.store, self.out, self.options)  # it may have changed meanwhile
        self.store.write(
            f"{folder}/summary.json",
            json.dumps(summary, indent=2, ensure_ascii=False).encode() + b"\n",
        )
