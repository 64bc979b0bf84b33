"""How kernels are compiled: on first use, cached on disk, and free of the GIL.

Kernels allocate nothing; callers pass their buffers. That lets numba drop reference counting,
which otherwise costs more than the arithmetic in loops over narrow rows.
"""

from collections.abc import Callable
from typing import Any

import numba

Kernel = Callable[..., Any]
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Kernel) -> Kernel:
    """Compile a function that Python calls."""
    try:
        compiled: Any = numba.njit(cache=True, **_OPTIONS)(function)
        compiled._cache._impl.locator.ensure_cache_path()  # numba skips this check for a zip
    except (RuntimeError, OSError):  # nowhere to write: compile once per process instead
        compiled = numba.njit(**_OPTIONS)(function)
    return compiled


def inlined(function: Kernel) -> Kernel:
    """Compile a function that only kernels call."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def reordered(function: Kernel) -> Kernel:
    """Like `inlined`, for a sum whose terms may be added in any order, so that it vectorizes."""
    return numba.njit(fastmath={"reassoc"}, no_cpython_wrapper=True, **_OPTIONS)(function)
