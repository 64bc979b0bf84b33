"""Saving and loading a model's folder."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kmeans_spark.core.errors import InputError
from kmeans_spark.io.commit import beside, foreign_file, recover, staged
from kmeans_spark.io.sources.listing import is_hidden
from kmeans_spark.io.stores import Store
from kmeans_spark.model.model import Model
from kmeans_spark.model.storage import damaged, from_data

MODEL_FOLDERS = ("data", "metadata")


def write_files(store: Store, folder: str, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        store.write(f"{folder}/{name}", data)


def save_model(store: Store, path: str, files: Mapping[str, bytes], overwrite: bool) -> None:
    """Only a model, or an empty folder, is ever overwritten."""
    recover(store, path)
    if store.exists(path):
        if not overwrite:
            raise FileExistsError(
                f'"{path}" already exists. Ask to overwrite it, or choose another path.'
            )
        foreign = foreign_file(store, path, MODEL_FOLDERS)
        if foreign or store.list(path) in (None, ["data"]):
            raise InputError(
                f'"{path}" holds something other than a model, so it is not overwritten.'
                + (f' It holds "{foreign}".' if foreign else "")
            )
    with staged(store, path, overwrite) as staging:
        write_files(store, staging.folder, files)


def load_model(store: Store, path: str) -> tuple[Model, dict[str, Any]]:
    """The model, and its pyspark uid and params. `path` may also be the output folder of a fit."""
    parent, _, name = path.rpartition("/")
    # An overwrite that was killed between its two renames leaves the earlier folder aside.
    aside, fit_aside = beside(path, "previous"), beside(parent, "previous")
    choices = [path, f"{path}/model", aside, f"{aside}/model", f"{fit_aside}/{name}"]
    folder = next((choice for choice in choices if store.list(f"{choice}/data") is not None), None)
    if folder is None:
        missing = InputError(f'There is no model at "{path}".')
        raise damaged(path, "it has no data folder") if store.exists(path) else missing

    def contents(part: str) -> list[bytes]:
        names = store.list(f"{folder}/{part}") or []
        return [store.read(f"{folder}/{part}/{name}") for name in names if not is_hidden(name)]

    try:
        tables = [pq.ParquetFile(pa.BufferReader(data)).read() for data in contents("data")]
        data = pa.concat_tables(tables, promote_options="permissive")
    except (OSError, ValueError, pa.ArrowException) as error:
        raise damaged(path, error) from None
    return from_data(data, lambda: b"".join(contents("metadata")).decode(), path)
