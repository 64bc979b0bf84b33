"""The checks on `--out`, made before any work, so that no run is wasted and no file is lost."""

from __future__ import annotations

import json
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from kmeans_spark.cli.options import JobOptions
from kmeans_spark.core.errors import InputError
from kmeans_spark.io.commit import SUCCESS, foreign_file, was_interrupted
from kmeans_spark.io.persistence.models import MODEL_FOLDERS
from kmeans_spark.io.stores import LocalStore, Store

PROGRAM = "kmeans-spark"
OUR_FILES = {
    "assignments.csv",
    "assignments.parquet",
    "centers.csv",
    "summary.json",
    "model",
    "report.html",
    "clusters.png",
    SUCCESS,
}


def _refusal(options: JobOptions, reason: str) -> InputError:
    return InputError(f'--out "{options.out}" {reason}')


def check_writable(store: Store, out: str, options: JobOptions) -> None:
    """The output is built beside its place and then renamed, so the parent must take it."""
    if not isinstance(store, LocalStore):
        return
    if os.path.ismount(out):
        raise _refusal(options, "is a mount point, which cannot be replaced. Name a folder in it.")
    parent = next(parent for parent in Path(out).parents if os.path.exists(parent))
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise _refusal(options, f'cannot be written: "{parent}" is not a writable folder.')


def check_apart(store: Store, out: str, options: JobOptions, what: str, path: str) -> None:
    """`path`, which may be a glob, is in use as `what`."""
    ours, theirs = out.split("/"), path.split("/")
    for name, pattern in zip(ours, theirs, strict=False):
        if name != pattern and not fnmatchcase(name, re.sub(r"\{.*\}", "*", pattern)):
            return
    if len(theirs) >= len(ours) and (store.exists(out) or what == "--checkpoint"):
        raise _refusal(
            options, f'holds {what}, "{path}", so it cannot be replaced. Choose another folder.'
        )
    if what == "the input" and len(theirs) <= len(ours) and path != out:
        raise _refusal(
            options, "lies inside the input, so the next run would read it. Choose another folder."
        )


def check_replaceable(store: Store, out: str, options: JobOptions) -> None:
    if not store.exists(out):
        return
    if not options.overwrite:
        raise _refusal(
            options, "already exists. Pass --overwrite to replace it, or choose another folder."
        )
    refusal = f"is not just an output of {PROGRAM}, so it is not overwritten."
    names = store.list(out)
    for name in names or ():
        if name not in OUR_FILES and not name.endswith((".crc", ".DS_Store")):
            raise _refusal(options, f'{refusal} It holds "{name}".')
        if found := foreign_file(store, f"{out}/{name}", MODEL_FOLDERS if name == "model" else ()):
            raise _refusal(options, f'{refusal} It holds "{name}/{found}".')
    if names is None or (names and not (_is_ours(store, out) or was_interrupted(store, out))):
        raise _refusal(options, refusal)


def _is_ours(store: Store, out: str) -> bool:
    try:
        return bool(json.loads(store.read(f"{out}/summary.json"))["program"] == PROGRAM)
    except (OSError, ValueError, KeyError, TypeError):
        return False
