"""Compilation with a disk cache that no edit can make stale.

Numba's own cache watches only the file that a function is in, so it misses a change to a callee
or to a table. This one is keyed on every source file of the package.
"""

import hashlib
import os
import pickle
import platform
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import numba
import platformdirs
from numba.core import caching, compiler, serialize, types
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


class _NoEngine:
    """Stands in for the code generator of a library that has no machine code."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, name: str, environment: object) -> None:
        """Only Python wrappers read it."""


class _ForLinking(compiler.Compiler):  # type: ignore[misc]
    """Stops at LLVM's IR. Callers optimise and compile their own copy anyway."""

    def __init__(self, typing: Any, target: Any, library: Any, *others: Any) -> None:
        library = target.codegen().create_library("internal")
        library._codegen = _NoEngine(library._codegen)
        library._optimize_final_module = lambda: None
        library._optimize_functions = lambda module: None
        library._finalize_final_module = lambda: setattr(library, "_finalized", True)
        super().__init__(typing, target, library, *others)


_INTERNAL = {"no_cpython_wrapper": True, "pipeline_class": _ForLinking}


def compiled(function: Function) -> Function:
    """A nopython function that releases the GIL, compiled on first use. It cannot allocate."""
    return _cached(function, _nrt=False)


def allocating(function: Function) -> Function:
    """Like `compiled`, at the price of counting references to every array."""
    return _cached(function)


def internal(function: Function) -> Function:
    """Like `compiled`, for what only compiled code calls; its callers' cache files hold it."""
    return _dispatcher(function, _nrt=False, **_INTERNAL)  # type: ignore[no-any-return]


def inlined(function: Function) -> Function:
    """Like `internal`, for what runs once for each lane or element."""
    # Only with reference counts may it return an array. LLVM drops those of a bundle's arrays.
    return _dispatcher(function, _nrt=True, forceinline=True, **_INTERNAL)  # type: ignore[no-any-return]


def _cached(function: Function, **options: bool) -> Function:
    dispatcher = _dispatcher(function, nogil=True, **options)
    dispatcher._cache = _DiskCache(f"{function.__module__}.{function.__qualname__}")
    # Compiled callers link a twin, so that they wait for no Python wrapper.
    twin = _dispatcher(function, **options, **_INTERNAL)
    dispatcher.get_call_template, dispatcher.get_overload = (
        twin.get_call_template,
        twin.get_overload,
    )
    return dispatcher  # type: ignore[no-any-return]


def _dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    template = dispatcher.get_call_template

    def plain(type: Any) -> Any:
        return numba.int64 if isinstance(type, types.Integer) else types.unliteral(type)

    # Numba would compile it again for each constant and each width that a caller passes.
    dispatcher.get_call_template = lambda given, named: template(tuple(map(plain, given)), named)
    return dispatcher


def compiled_callback(function: Callable[..., int], name: str, arguments: Sequence[Any]) -> CFunc:
    """A C function that returns a 64-bit integer. `name` must tell it from all others."""
    # The name goes into the symbol, which must be unique across the processes that share a cache.
    function.__qualname__ = f"kernel_{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    options = {"_nrt": False, "error_model": "numpy"}
    callback = CFunc(function, (tuple(arguments), numba.int64), {}, options)
    callback._cache = _DiskCache(name)
    callback.compile()
    return callback
