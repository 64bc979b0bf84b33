"""Checkpoints: the last iteration of each run, from which an interrupted fit resumes.

Everything between the runs is decided by the rows and the seed, so a resumed fit does it again.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kmeans_spark import __version__
from kmeans_spark.core.block import Centers
from kmeans_spark.core.errors import InputError
from kmeans_spark.core.stopping import Step
from kmeans_spark.io.stores import Store
from kmeans_spark.model.settings import Settings

FORMAT_VERSION = 1
MOST_OVERHEAD = 0.2  # of the fit's time may go to saving; iterations in between are not saved
_NAME = re.compile(r"run-(\d+)-iteration-(\d+)\.parquet")
Options = TypeVar("Options", bound=Settings)
_PARTIAL = ".partial-checkpoint"


class OtherFit(InputError):
    """The checkpoint's fingerprint is not this fit's."""


class Checkpoint:
    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._folder = store, folder
        self._saved: dict[int, tuple[list[Step], Centers]] = {}
        self._fingerprint, self._next_save = "", 0.0

    def possible_settings(self, settings: Options, has_start: bool) -> list[Options]:
        """What these settings meant to the release that saved the checkpoint.

        The first release wrote no "release" key, and had other defaults. Its `scale auto` chose
        between two methods by the data, so the fingerprint has to tell which it was.
        """
        try:
            first = pa.BufferReader(self._store.read(f"{self._folder}/{self._files()[0][2]}"))
            if "release" in json.loads(pq.read_schema(first).metadata[b"checkpoint"]):
                return [settings]
        except (OSError, ValueError, LookupError, TypeError):  # none, or `open` names the damage
            return [settings]
        old = {"missing": "skip"} if settings.missing == "auto" else {}
        old |= {"k": "2..20"} if settings.ks is None and not has_start else {}
        scales = ("standard", "none") if settings.scale == "auto" else (settings.scale,)
        return [*(settings.model_copy(update=old | {"scale": s}) for s in scales), settings]

    def open(self, fingerprint: str) -> None:
        """Read what an earlier fit saved, which must have had this fingerprint."""
        self._fingerprint = fingerprint
        if self._store.exists(self._folder) and self._store.list(self._folder) is None:
            raise InputError(f'--checkpoint "{self._folder}" is a file. Name a folder.')
        for run, _, name in self._files():
            path = f"{self._folder}/{name}"
            try:
                self._saved[run] = self._parsed(self._store.read(path))
            except InputError:
                raise
            except (OSError, ValueError, KeyError, TypeError) as error:
                raise InputError(
                    f'The checkpoint "{path}" is damaged ({error}). Delete it.'
                ) from None

    def _parsed(self, data: bytes) -> tuple[list[Step], Centers]:
        table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
        state = json.loads(table.schema.metadata[b"checkpoint"])
        if state["format_version"] > FORMAT_VERSION:
            raise InputError(
                f'The checkpoint in "{self._folder}" is of a newer format. Upgrade kmeans-spark.'
            )
        if state["fingerprint"] != self._fingerprint:
            raise OtherFit(
                f'The checkpoint in "{self._folder}" is from other data or settings. '
                "Delete it, or give --checkpoint another folder."
            )
        centers = np.array(table["centers"].to_numpy()).reshape(state["k"], -1)
        return [Step._make([*step[:3], step[4]]) for step in state["history"]], centers

    def recall(self, run: int) -> tuple[Sequence[Step], Centers] | None:
        return self._saved.get(run)

    def save(self, run: int, history: Sequence[Step], centers: Centers) -> None:
        began, path = time.monotonic(), f"{self._folder}/run-{run}-iteration-{len(history)}.parquet"
        if began < self._next_save or self._store.exists(path):
            return
        state = {
            "format_version": FORMAT_VERSION,
            "release": __version__,
            "fingerprint": self._fingerprint,
            "k": len(centers),
            "history": [(*step[:3], 0, step.centers_hash) for step in history],  # 0 is unused
        }
        sink = pa.BufferOutputStream()
        table = pa.table({"centers": centers.ravel()}, metadata={"checkpoint": json.dumps(state)})
        pq.write_table(
            table, sink, use_dictionary=False, write_statistics=False, write_page_checksum=True
        )
        self._store.write(f"{self._folder}/{_PARTIAL}", bytes(sink.getvalue()))
        self._store.rename(f"{self._folder}/{_PARTIAL}", path)
        for other_run, iteration, name in self._files():
            if other_run == run and iteration < len(history):
                self._store.delete(f"{self._folder}/{name}")
        self._next_save = began + (time.monotonic() - began) / MOST_OVERHEAD

    def clear(self) -> None:
        """The fit's output is committed, so the folder is free for another."""
        for name in (_PARTIAL, *(name for _, _, name in self._files())):
            self._store.delete(f"{self._folder}/{name}")

    def _files(self) -> list[tuple[int, int, str]]:
        found = (_NAME.fullmatch(name) for name in self._store.list(self._folder) or [])
        return sorted((int(match[1]), int(match[2]), match[0]) for match in found if match)
