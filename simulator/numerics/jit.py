"""Compilation by Numba, with the disk cache of `cache.py`.

This uses Numba's private APIs, so it runs only with the releases that it has been tested on.
"""

import pickle
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType
from typing import Any, ClassVar, TypeVar

import numba

from tcsim.isa.errors import Error
from tcsim.numerics.cache import read_entry, write_entry

OLDEST_NUMBA, FIRST_UNTESTED_NUMBA = (0, 62), (0, 69)  # as in pyproject.toml

if not OLDEST_NUMBA <= numba.version_info.short < FIRST_UNTESTED_NUMBA:
    _WANTED = "numba>={}.{},<{}.{}".format(*OLDEST_NUMBA, *FIRST_UNTESTED_NUMBA)
    raise Error(
        f"Numba is {numba.__version__}, and tcsim works only with the releases that it has been "
        f"tested on, since it uses their private APIs. Run: pip install '{_WANTED}'"
    )

from numba.core import caching, compiler, serialize, typed_passes, types, untyped_passes  # noqa: E402
from numba.core.compiler_machinery import PassManager  # noqa: E402

from tcsim.numerics.lowering import Lowering  # noqa: E402
from tcsim.numerics.machine_code import callees_of, entry_path  # noqa: E402

Function = TypeVar("Function", bound=Callable[..., Any])

# Code calls routines by their symbols, so each must be linked before its caller loads.
routine_linkers: dict[str, Callable[[], object]] = {}
# Numba's other passes are for closures, reference counts and the like, and only cost time.
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    Lowering,
    typed_passes.NoPythonBackend,
)


class _DiskCache(caching.NullCache):  # type: ignore[misc]
    """Keeps a function that Python calls, in one file for each signature."""

    def __init__(self, name: str) -> None:
        self.name = name

    def load_overload(self, signature: object, context: Any) -> Any:
        stored = read_entry(entry_path(self.name, signature))
        if stored is None:
            return None
        callees, payload = pickle.loads(stored)
        _link(callees)
        context.refresh()
        return compiler.CompileResult._rebuild(context, *payload)

    def save_overload(self, signature: object, result: Any) -> None:
        payload = result._reduce()  # this links the library, so its IR then has every call
        callees = callees_of(result.library._final_module)
        write_entry(entry_path(self.name, signature), serialize.dumps((callees, payload)))


def _link(symbols: Iterable[str]) -> None:
    for symbol in symbols:
        routine_linkers[symbol]()


class _ForPython(compiler.Compiler):  # type: ignore[misc]
    """A compiler that links the routines which a function calls, before it loads the function."""

    def __init__(self, typing: Any, target: Any, library: Any, *others: Any) -> None:
        library = target.codegen().create_library("for_python")
        library.enable_object_caching()
        finish = library._finalize_final_module

        def link_and_finish() -> None:
            _link(callees_of(library._final_module))
            finish()

        library._finalize_final_module = link_and_finish
        super().__init__(typing, target, library, *others)


class _RemembersCalls:
    """Stands in for Numba's typing context, which tries every overload at each `+` or `min`."""

    _signatures: ClassVar[dict[Any, Any]] = {}

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, given: Any, named: Any) -> Any:
        if named or not isinstance(function, types.Function | BuiltinFunctionType):
            return self._context.resolve_function_type(function, given, named)
        key = function, tuple(given)
        if key not in self._signatures:
            self._signatures[key] = self._context.resolve_function_type(function, given, named)
        return self._signatures[key]


class _NoEngine:
    """Stands in for the code generator of a library that has no machine code."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, name: str, environment: object) -> None:
        """Does nothing, since only Python wrappers read the environment."""


class _ForLinking(compiler.Compiler):  # type: ignore[misc]
    """A compiler that stops at LLVM's IR, since callers optimise and compile their own copy."""

    def __init__(self, typing: Any, target: Any, library: Any, *others: Any) -> None:
        library = target.codegen().create_library("internal")
        library._codegen = _NoEngine(library._codegen)
        library._optimize_final_module = lambda: None
        library._optimize_functions = lambda module: None
        library._finalize_final_module = lambda: setattr(library, "_finalized", True)
        super().__init__(typing, target, library, *others)
        self.state.typingctx = _RemembersCalls(typing)

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("tcsim")
        for step in _PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]


_INTERNAL = {"no_cpython_wrapper": True, "pipeline_class": _ForLinking}


def compiled(function: Function) -> Function:
    """Compiles a function for Python to call. It releases the GIL, and cannot allocate."""
    return _cached(function, _nrt=False)


def allocating(function: Function) -> Function:
    """Compiles a function that may allocate, at the price of counting references to arrays."""
    return _cached(function)


def internal(function: Function) -> Function:
    """Makes a function callable from compiled code. Python still runs the original."""
    return _also_compiled(function, _nrt=False)


def inlined(function: Function) -> Function:
    """Does the same as `internal`, and makes LLVM inline the function."""
    # Numba's typing lets a function return an array only with `_nrt`, which `Lowering` then drops.
    return _also_compiled(function, _nrt=True, forceinline=True)


def _also_compiled(function: Function, **options: bool) -> Function:
    dispatcher = _dispatcher(function, **options, **_INTERNAL)
    # Numba finds the compiled form by `_numba_type_`, a weak reference; `_dispatcher` keeps it.
    vars(function).update(_numba_type_=types.Dispatcher(dispatcher), _dispatcher=dispatcher)
    return function


def _cached(function: Function, **options: bool) -> Function:
    dispatcher = _dispatcher(function, nogil=True, pipeline_class=_ForPython, **options)
    dispatcher._cache = _DiskCache(f"{function.__module__}.{function.__qualname__}")
    # Compiled callers link a second copy, so that no Python wrapper is compiled for them.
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


def to_ir(function: Callable[..., Any], signature: Any) -> Any:
    """Returns Numba's result for a function that cannot allocate, with its library's IR linked."""
    dispatcher = _dispatcher(function, _nrt=False, **_INTERNAL)
    dispatcher.compile(signature)
    [result] = dispatcher.overloads.values()
    result.library._ensure_finalized()
    return result
