"""Compilation with a disk cache that no edit can make stale.

Numba's own cache watches only the file that a function is in, so it misses a change to a callee
or to a table. This one is keyed on every source file of the package.
"""

import hashlib
import os
import pickle
import platform
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import numba
import platformdirs
from numba.core import caching, compiler, serialize
from numba.core.ccallback import CFunc

import tcsim
from tcsim import fragments, isa
from tcsim.files.atomic import write_whole
from tcsim.isa.errors import FileError

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def cache_folder() -> Path:
    digest = hashlib.sha256(
        repr((sys.version, platform.machine(), numba.__version__, llvmlite.__version__)).encode()
    )
    sources = {path for module in (tcsim, isa, fragments) for path in _sources(module.__path__[0])}
    for content in sorted(path.read_bytes() for path in sources):
        digest.update(hashlib.sha256(content).digest())
    root = os.environ.get("TCSIM_CACHE_DIR") or platformdirs.user_cache_dir("tcsim")
    return Path(root, digest.hexdigest()[:16])


def _sources(folder: str) -> list[Path]:
    return list(Path(folder).resolve().rglob("*.py"))


class _DiskCache(caching.NullCache):  # type: ignore[misc]
    """One file for each function, signature and CPU, so that processes never share an index."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _path(self, signature: object, codegen: Any) -> Path:
        key = repr((self.name, signature, codegen.magic_tuple(), numba.config.BOUNDSCHECK))
        return cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"

    def load_overload(self, signature: object, context: Any) -> Any:
        try:
            payload = pickle.loads(self._path(signature, context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        context.refresh()
        return compiler.CompileResult._rebuild(context, *payload)

    def save_overload(self, signature: object, result: Any) -> None:
        path = self._path(signature, result.codegen)
        with suppress(OSError, FileError):  # a full or read-only folder costs only time
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, serialize.dumps(result._reduce()))


def compiled(function: Function) -> Function:
    """A nopython function that releases the GIL, compiled on first use."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    dispatcher._cache = _DiskCache(f"{function.__module__}.{function.__qualname__}")
    return dispatcher  # type: ignore[no-any-return]


def compiled_callback(function: Callable[..., int], name: str, arguments: int) -> CFunc:
    """A C function of 64-bit integers. `name` must tell it from all others."""
    # The name goes into the symbol, which must be unique across the processes that share a cache.
    function.__qualname__ = f"kernel_{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    callback = CFunc(function, ((numba.int64,) * arguments, numba.int64), {}, {})
    callback._cache = _DiskCache(name)
    callback.compile()
    return callback
