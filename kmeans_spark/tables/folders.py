"""Writing a folder so that it appears whole or not at all, and an earlier one is never lost.

The new folder is built beside its place as `.NAME.partial-ID`. To commit, any earlier folder steps
aside as `.NAME.previous`, the new one takes its name, and only then is the earlier one deleted.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from kmeans_spark.tables.stores import Store

SUCCESS = "_SUCCESS"
_STARTED = "_STARTED"  # in a staging folder, to show that it has been there from the start


@dataclass
class Staging:
    folder: str  # where to write
    success: bool = True  # whether the result gets its _SUCCESS


def beside(path: str, suffix: str) -> str:
    parent, _, name = path.rpartition("/")
    return f"{parent}/.{name}.{suffix}"


def scratch_beside(path: str) -> str:
    return beside(path, f"partial-{uuid.uuid4().hex[:8]}")


def recover(store: Store, path: str) -> None:
    """Finish or undo a commit that was cut short."""
    previous = beside(path, "previous")
    if not store.exists(previous):
        return
    if not store.exists(path):
        store.rename(previous, path)
    elif store.is_atomic(path) or store.exists(f"{path}/{SUCCESS}"):
        _discard(store, previous, path)
    else:  # a copy was under way, in one direction or the other: keep both
        store.rename(previous, beside(path, f"previous-{uuid.uuid4().hex[:8]}"))


def was_interrupted(store: Store, path: str) -> bool:
    """Whether the folder may be half of a copy of ours, on a store that renames by copying."""
    if store.is_atomic(path) or store.exists(f"{path}/{SUCCESS}"):
        return False
    return bool(_leftovers(store, path, "partial-") or _leftovers(store, path, "previous-"))


def _leftovers(store: Store, path: str, kind: str) -> list[str]:
    parent, _, prefix = beside(path, kind).rpartition("/")
    return [
        f"{parent}/{name}" for name in store.list(f"{parent}/") or [] if name.startswith(prefix)
    ]


@contextmanager
def staged(store: Store, path: str, replace: bool) -> Iterator[Staging]:
    """Commits the staging folder if the block ends without an error."""
    staging = Staging(scratch_beside(path))
    started = f"{staging.folder}/{_STARTED}"
    try:
        store.write(started, b"")
        yield staging
        if not store.exists(started):
            raise OSError(f'Another run wrote "{path}" meanwhile, so this one is dropped.')
        store.delete(started)
        _commit(store, staging.folder, path, replace, staging.success)
    finally:
        store.delete(staging.folder)
    for folder in _leftovers(store, path, "partial-"):  # of a run that was killed or overtaken
        with suppress(OSError):
            store.delete(f"{folder}/{_STARTED}")
            _discard(store, folder, path)


def _commit(store: Store, staging: str, path: str, replace: bool, success: bool) -> None:
    previous, atomic = beside(path, "previous"), store.is_atomic(path)
    if success and atomic:
        store.write(f"{staging}/{SUCCESS}", b"")
    recover(store, path)
    try:
        if replace and store.exists(path):
            if not atomic:  # while it is copied away, the earlier folder must not look whole
                store.delete(f"{path}/{SUCCESS}")
            store.rename(path, previous)
        store.rename(staging, path)
        if success and not atomic:
            store.write(f"{path}/{SUCCESS}", b"")
    except BaseException:
        recover(store, path)
        raise
    if store.exists(previous):
        _discard(store, previous, path)


def _discard(store: Store, previous: str, path: str) -> None:
    """Renamed first, so that a half-deleted folder is never taken for an earlier result."""
    doomed = scratch_beside(path) if store.is_atomic(path) else previous
    if doomed != previous:
        store.rename(previous, doomed)
    store.delete(doomed)
