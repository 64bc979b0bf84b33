"""Giving every peer its best BLAS kernel, and refusing to time one on a lesser kernel.

OpenBLAS picks a kernel by the processor's model number, so an old copy, such as the one inside
faiss-cpu, takes a new processor for a very old one and runs several times slower.
"""

import ctypes
import os
import sys
from pathlib import Path

from threadpoolctl import threadpool_info

# From the widest vectors down: the processor's flags, and OpenBLAS's kernels that use them.
X86_KERNELS = (
    (
        {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"},
        ("SkylakeX", "Cooperlake", "SapphireRapids"),
    ),
    ({"avx2", "fma"}, ("Haswell", "Zen")),
    ({"avx"}, ("Sandybridge",)),
)
# What OpenBLAS falls back to when it does not know the processor.
GENERIC = {"katmai", "prescott", "barcelona", "nehalem", "armv8", "generic", "unknown"}
_printed = set()


def processor_flags():
    """Only Linux lists them, and only for x86 under this name."""
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    return next((set(line.split()) for line in lines if line.startswith("flags")), set())


def best_kernels(flags):
    return next((kernels for needed, kernels in X86_KERNELS if needed <= flags), ())


def choose_kernel():
    """Call this before any library loads OpenBLAS. Child processes and JVMs inherit the choice."""
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    if kernels := best_kernels(processor_flags()):
        os.environ["OPENBLAS_CORETYPE"] = kernels[0]


def check_kernels():
    """Print the kernel of each BLAS that is newly loaded, and stop if any is not the best."""
    best = {kernel.lower() for kernel in best_kernels(processor_flags())}
    for library in threadpool_info():
        if library["user_api"] != "blas":
            continue
        name = "/".join(Path(library["filepath"]).parts[-2:])
        kernel = library.get("architecture") or "unknown"
        if name not in _printed:
            _printed.add(name)
            print(f"BLAS: {name}, version {library['version']}, kernel {kernel}", file=sys.stderr)
        is_lesser = kernel.lower() not in best if best else kernel.lower() in GENERIC
        if library["internal_api"] == "openblas" and is_lesser:
            sys.exit(f"{name} runs on the {kernel} kernel, which is slow here. No time is given.")


def require_native_blas():
    """For MLlib, which loads the system's BLAS. Loading it here too lets its kernel be checked."""
    if sys.platform != "linux":
        return
    try:
        ctypes.CDLL("libblas.so.3").openblas_get_corename  # noqa: B018
    except (OSError, AttributeError):
        sys.exit("MLlib is slow without OpenBLAS. Install it (Debian's libopenblas0-pthread).")
    check_kernels()
