"""What `fit` and `predict` share: opening the input, and recording the run."""

from __future__ import annotations

import json
import platform
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kmeans_spark import __version__
from kmeans_spark.cli.backends import backend_for
from kmeans_spark.cli.options import JobOptions
from kmeans_spark.cli.out_folder import PROGRAM, OutFolder
from kmeans_spark.cli.spark_errors import spark_errors_explained
from kmeans_spark.cli.terminal import Terminal
from kmeans_spark.core.errors import InputError
from kmeans_spark.features.encoder import Spelling
from kmeans_spark.features.roles import require
from kmeans_spark.io.commit import recover
from kmeans_spark.io.persistence.models import load_model
from kmeans_spark.io.sinks.assignments import Assignments
from kmeans_spark.io.sources.table import InputTable
from kmeans_spark.io.stores import without_secrets
from kmeans_spark.model.model import Model
from kmeans_spark.model.summary import Summary

LIBRARIES = "numpy", "numba", "pyarrow", "pyspark"  # whose versions are recorded, if loaded


class Job:
    model: Model | None = None  # the saved model in use, which knows how its table was spelled

    def __init__(self, options: JobOptions, in_use: dict[str, str | None]) -> None:
        """`in_use` has the paths, by option, that the output must not replace."""
        self.options, self.terminal = options, Terminal(options.quiet)
        self._began, self._timings = time.perf_counter(), dict[str, float]()
        self.backend = backend_for(options)
        self.store, self.out = self.backend.out
        self._folder = OutFolder(self.store, self.out, options)
        self._folder.check_writable()
        recover(self.store, self.out)
        for what, path in ({"the input": options.input} | in_use).items():
            if path is not None and self.backend.can_locate(path):
                self._folder.check_apart(what, self.backend.locate(path, what)[1])
        self._folder.check_replaceable()

    def run(self) -> int:
        with self.terminal:
            spelling = self.model.encoder.spelling if self.model else Spelling()
            table = self.backend.open(self.options.spelled_like(spelling))
            if table.remark:
                self.terminal.say(table.remark)
            while True:
                try:
                    with spark_errors_explained():
                        return self.on_table(table)
                except InputError as error:
                    # The first lines may have misled, or Spark may have cut a file inside quotes.
                    if not (table := table.reread(error)):
                        raise

    def load_model(self, path: str, option: str) -> Model:
        return load_model(*self.backend.locate(path, option))[0]

    def on_table(self, table: InputTable) -> int:
        raise NotImplementedError

    def assignments(self, table: InputTable) -> Assignments | None:
        """What to write for each row. Checked now, so that no fit is wasted."""
        options = self.options
        if options.no_assignments:
            return None
        require(options.keep or (), table.names, "--keep")
        kept = tuple(dict.fromkeys(table.names if options.keep is None else options.keep))
        added = self._added_columns(kept)
        form = options.out_format or ("csv" if table.delimited else "parquet")
        if form == "csv" and not table.delimited:
            for field in (field for field in table.fields(kept) if field.kind in ("list", "other")):
                raise InputError(
                    f'Column "{field.name}" cannot be written as CSV. '
                    "Use --out-format parquet, or --keep."
                )
        self.backend.check_shared()
        return Assignments(kept, added, form, options.nearest or 1)

    def _added_columns(self, kept: Sequence[str]) -> dict[str, str]:
        """Our columns' kinds by name. To Spark, names that differ only in case are the same."""
        options, taken, added = self.options, {name.lower() for name in kept}, {}
        columns = [
            ("cluster", options.prediction_col, "--prediction-col"),
            ("distance", options.distance_col, "--distance-col"),
        ]
        for kind, _, name in (item.partition("=") for item in dict.fromkeys(options.add_columns)):
            columns.append((kind, name or kind, f"--add-columns {kind}=cluster_{kind}"))
        if options.nearest:
            columns += [(kind, kind, "") for kind in ("nearest", "nearest_distances")]
        for kind, name, option in columns:
            if name.lower() in taken:
                remedy = f"Rename ours with {option}" if option else "Leave one out with --keep"
                raise InputError(f'The output would have two columns named "{name}". {remedy}.')
            taken.add(name.lower())
            added[name] = kind
        return added

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._timings[name] = round(time.perf_counter() - began, 3)

    def record(
        self, folder: str, summary: Summary, command: str, outcome: str, options: JobOptions
    ) -> None:
        """Write summary.json, with what a scheduler needs to know about the run."""
        self._folder.check_replaceable()  # it may have changed meanwhile
        settings = {
            name: without_secrets(value) if isinstance(value, str) else value
            for name, value in options.model_dump(mode="json").items()
        }
        versions = {PROGRAM: __version__, "python": platform.python_version()}
        versions |= {n: sys.modules[n].__version__ for n in LIBRARIES if n in sys.modules}
        timings = self._timings | {"total": round(time.perf_counter() - self._began, 3)}
        record = {"program": PROGRAM, "command": command, "outcome": outcome} | summary
        record |= {"settings": settings, "versions": versions, "timings": timings}
        text = json.dumps(record, indent=2, ensure_ascii=False)
        self.store.write(f"{folder}/summary.json", f"{text}\n".encode())
