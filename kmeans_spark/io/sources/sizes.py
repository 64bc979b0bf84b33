"""How much memory local files take once read, and how much this process may use."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from kmeans_spark.io.options import COMPRESSED
from kmeans_spark.io.sources.files import opened, unpacked_bytes

CELL_BYTES = 8  # a float64, however short its text
SAMPLED_FILES = 4  # the largest; the others are taken to be like them
SAMPLE_BYTES = 1 << 20  # of a file as it is stored
MOST_UNPACKED = 128 << 20  # stop unpacking a sample here; the ratio is known by then


def loaded_bytes(files: Sequence[Path], form: str) -> int:
    """About how much memory these files take once read."""
    if form == "parquet":
        return sum(map(_parquet_bytes, files))
    total = 0
    for packed in (False, True):
        sizes = {f: f.stat().st_size for f in files if bool(COMPRESSED.search(f.name)) == packed}
        if sample := sorted(sizes, key=sizes.__getitem__)[-SAMPLED_FILES:]:
            loaded = sum(map(_text_bytes, sample))
            total += loaded * sum(sizes.values()) // sum(sizes[file] for file in sample)
    return total


def _parquet_bytes(path: Path) -> int:
    with opened(path) as stream:
        return 2 * unpacked_bytes(pq.read_metadata(stream))


def _text_bytes(path: Path) -> int:
    """By the number of cells where they are short, and by the length of the text where not."""
    with opened(path) as stream:
        start = bytes(stream.read(SAMPLE_BYTES))
        size = _unpacked_size(path) if COMPRESSED.search(path.name) else path.stat().st_size
    delimiters = max(map(start.count, (b",", b";", b"\t", b"|")))
    cells = delimiters + start.count(b"\n") if delimiters else len(start.split())
    return max(2 * size, CELL_BYTES * cells * size // max(len(start), 1))


def _unpacked_size(path: Path) -> int:
    """From how far the file's start unpacks. A gzip file also ends with its size, modulo 4 GB."""
    size, unpacked, noted = path.stat().st_size, 0, 0
    with pa.OSFile(str(path)) as stored:
        if path.suffix == ".gz":
            noted = int.from_bytes(stored.read_at(4, max(size - 4, 0)), "little")
            stored.seek(0)
        stream = pa.CompressedInputStream(stored, pa.Codec.detect(str(path)).name)
        while stored.tell() <= SAMPLE_BYTES and unpacked < MOST_UNPACKED:
            if not (count := len(stream.read(SAMPLE_BYTES))):
                return unpacked
            unpacked += count
        return max(noted, unpacked * size // stored.tell())


def memory_limit(system: Path = Path("/")) -> int:
    """The machine's memory, or the lowest limit on this process's control groups."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    groups = {"": "/", "memory": "/"}  # by controller; version 2 names none
    with suppress(OSError):
        for line in (system / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), path)
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        group = Path(groups[controller].lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such group here, or "max"
                limit = system / "sys/fs/cgroup" / controller / folder / name
                limits.append(int(limit.read_text()))
    return min(limits)
