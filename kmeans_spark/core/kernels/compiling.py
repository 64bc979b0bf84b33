"""How kernels are compiled: on first use, cached on disk, and free of the GIL.

Kernels allocate nothing; callers pass their buffers. That lets numba drop reference counting,
which otherwise costs more than the arithmetic in loops over narrow rows.
"""

import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

import numba
from numba.core import caching

Kernel = Callable[..., Any]
_njit: Any = numba.njit  # its declared signature lacks the options used here
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Kernel) -> Kernel:
    """Compile a function that Python calls."""
    compiled: Any = _njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # nowhere to write: compile once per process instead
        compiled._cache = _Cache(function)
    return compiled


def inlined(function: Kernel) -> Kernel:
    """Compile a function that only kernels call."""
    return _njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def reordered(function: Kernel) -> Kernel:
    """Like `inlined`, for a sum whose terms may be added in any order, so that it vectorizes."""
    return _njit(fastmath={"reassoc"}, no_cpython_wrapper=True, **_OPTIONS)(function)


@cache
def _sources_digest() -> str:
    """Of every file with compiled code. numba's own stamp misses a change to what is inlined."""
    digest, package = hashlib.sha256(), files("kmeans_spark")
    for layer in ("core", "features"):
        for file in sorted((package / layer).iterdir(), key=lambda file: file.name):
            source = file.read_bytes() if file.name.endswith(".py") else b""
            if b"core.compiling import" in source or b"numba" in source:
                digest.update(source)
    return digest.hexdigest()[:16]


@cache
def _cache_folder(source_folder: str) -> str | None:
    """The first that can be written: the user's choice, beside the source, home, Spark's scratch.

    The shared ones go by content, since a shipped zip has a new path in every Spark application.
    """
    own = os.path.join("kmeans-spark", _sources_digest())
    choices = [
        (os.environ.get("NUMBA_CACHE_DIR", ""), own),
        (source_folder if os.path.isdir(source_folder) else "", "__pycache__"),
        (os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), own),
        (os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0], own),
    ]
    for folder in (os.path.join(root, name) for root, name in choices if root):
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


class _Locator(caching._CacheLocator):
    def __init__(self, function: Kernel, file: str, folder: str) -> None:
        self._function, self._py_file, self._folder = function, file, folder

    @classmethod
    def from_function(cls, function: Kernel, file: str) -> "_Locator | None":
        folder = _cache_folder(os.path.dirname(file))
        return cls(function, file, folder) if folder else None

    def get_cache_path(self) -> str:
        return self._folder

    def get_source_stamp(self) -> str:
        return _sources_digest()

    def get_disambiguator(self) -> str:
        return str(self._function.__code__.co_firstlineno)


class _Results(caching.CompileResultCacheImpl):
    _locator_classes: Any = (_Locator,)


class _Files(caching.IndexDataCacheFile):
    """One file per signature, named by it and replaced in one step.

    numba numbers its files in a shared index, where two processes can take the same number.
    """

    def _name(self, key: Any) -> str:
        digest = hashlib.sha256(repr((self._version, key[:2])).encode()).hexdigest()
        return f"{self._index_name.removesuffix('.nbi')}.{digest[:16]}.nbc"

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name(key), (self._source_stamp, self._dump(data)))

    def load(self, key: Any) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):  # absent or cut short
            stamp, data = self._load_data(self._name(key))
            if stamp == self._source_stamp:
                return pickle.loads(data)
        return None


class _Cache(caching.FunctionCache):
    _impl_class = _Results

    def __init__(self, function: Kernel) -> None:
        super().__init__(function)
        self._cache_file = _Files(self._cache_path, self._impl.filename_base, _sources_digest())

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs only the next start's time
            super().save_overload(sig, data)
