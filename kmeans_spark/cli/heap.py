"""The heap for a Spark that runs all its tasks in one JVM on this machine."""

from __future__ import annotations

import os
import re

BASE_MB = 1024  # for the driver's own work, and the results that it collects
PER_CORE_MB = 512  # a task holds a Parquet row group as it reads, and another as it writes
LEAST_MB = 2048  # under this, the driver fetches fewer rows to iterate on


def heap_mb(master: str, memory: int) -> int:
    """For a master such as local[16]. Half of `memory`, in bytes, is left for Python."""
    named = re.match(r"local\[(\d+|\*)", master)
    cores = 1 if not named else (os.cpu_count() or 1) if named[1] == "*" else int(named[1])
    return max(LEAST_MB, min(BASE_MB + PER_CORE_MB * cores, memory // 2 >> 20))
