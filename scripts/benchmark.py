"""Time kmeans-spark beside its peers, and print a Markdown table.

    python scripts/benchmark.py [--seed N] [--shrink F] SUITE[:SHAPE] ...

Run it on a quiet machine. docs/performance.md gives the method and the figures.
"""

import argparse
import os
import sys
import tempfile
import warnings
from pathlib import Path

# These pin an old BLAS kernel on some machines, which would slow the peers.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

from benchmarks import command_line, in_process, on_spark  # noqa: E402, F401
from benchmarks.harness import SUITES, Bench  # noqa: E402


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "suites", nargs="+", help="\n".join(f"{n}: {f.__doc__}" for n, f in SUITES.items())
    )
    parser.add_argument("--seed", type=int, default=0, help="for the generated data")
    parser.add_argument(
        "--shrink", type=float, default=1, help="divide the rows by this, for a trial"
    )
    parser.add_argument("--repeats", type=int, default=2, help="in process; the fastest counts")
    arguments = parser.parse_args()
    if unknown := {suite.partition(":")[0] for suite in arguments.suites} - SUITES.keys():
        sys.exit(f"There is no suite {', '.join(unknown)}.")
    warnings.simplefilter("ignore")
    print(
        "| Work | Ours, s | Peer | Peer, s | Speed-up | Our cost / "
        "peer's |\n|---|--:|---|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.seed, arguments.shrink, arguments.repeats)
        for suite in arguments.suites:
            name, _, shapes = suite.partition(":")
            SUITES[name](bench, *([shapes.split(",")] if shapes else []))


if __name__ == "__main__":
    main()
