"""Functions that are compiled once, and that Python and other compiled code both call.

Numba normally copies a callee into every caller and optimises it again there. A routine is linked
by its name instead, so `Machine` and the PTX engine run the very same machine code.
"""

import ctypes
import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, update_wrapper
from inspect import signature
from typing import Any, Generic, ParamSpec, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, models, register_model

from tcsim.numerics import jit, machine_code
from tcsim.numerics.compilers import Batch
from tcsim.numerics.machine_code import ROUTINE_PREFIX, MachineCode
from tcsim.numerics.records import numba_type

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


class _RoutineType(types.ExternalFunction):  # type: ignore[misc]
    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        """Returns the only signature. Numba takes keywords and defaults from its `pysig`."""
        return self.sig


register_model(_RoutineType)(models.OpaqueModel)


class Routine(Generic[Parameters, Returned]):
    """A function of integers, enums and records. It releases the GIL, and cannot allocate."""

    def __init__(self, function: Callable[Parameters, Returned]) -> None:
        update_wrapper(self, function)
        self._function, self._signature = function, signature(function)
        self._symbol = f"{ROUTINE_PREFIX}{function.__module__}.{function.__name__}"
        # Python 3.11's cached_property has a lock, which could deadlock with the compiler's.
        self._address = 0
        self._from_python: Any = None
        _routines[self._symbol] = self
        jit.routine_linkers[self._symbol] = lambda: self.address

    @property
    def address(self) -> int:
        """The address of its machine code, which is compiled or read from the cache just once."""
        self._address = self._address or link([self])[0]
        return self._address

    def compile(self) -> MachineCode:
        """Returns its machine code, with C's calling convention. No callee need be compiled."""
        with global_compiler_lock, _collector_paused():
            result = jit.to_ir(self._function, self._typed.replace(pysig=None))
            modules = _entry_module(self._symbol, result), result.library._final_module
            # Most loops here have few turns, so unrolling would only fill the CPU's caches.
            return machine_code.compile_module(self._symbol, *modules, unrolls=False)

    @cached_property
    def _typed(self) -> Any:
        def word(annotation: Any) -> Any:
            return types.int64 if annotation is bool else numba_type(annotation)

        returned = self._signature.return_annotation
        arguments = [word(x.annotation) for x in self._signature.parameters.values()]
        typed = (types.none if returned is None else word(returned))(*arguments)
        return typed.replace(pysig=self._signature)

    @property
    def _numba_type_(self) -> Any:
        return _RoutineType(self._symbol, self._typed)

    def _foreign_function(self) -> Any:
        words = [ctypes.c_int64] * len(self._signature.parameters)
        returns = None if self._signature.return_annotation is None else ctypes.c_int64
        return ctypes.CFUNCTYPE(returns, *words)(self.address)

    def __call__(self, *given: Parameters.args, **named: Parameters.kwargs) -> Returned:
        function = self._from_python = self._from_python or self._foreign_function()
        if named or len(given) < len(function.argtypes):
            bound = self._signature.bind(*given, **named)
            bound.apply_defaults()
            return cast(Returned, function(*bound.args))
        return cast(Returned, function(*given))


routine = Routine
_routines: dict[str, Routine[..., Any]] = {}


def link(routines: Iterable[Routine[..., Any]]) -> list[int]:
    """Returns the addresses of some routines. Those that need compiling share the CPU's cores."""
    symbols = [x._symbol for x in routines]
    with global_compiler_lock:
        found = Batch(lambda symbol: _routines[symbol].compile()).run(symbols)
        return [machine_code.load(symbol, found.__getitem__) for symbol in symbols]


def _typed_address(context: Any, routine: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [context.get_value_type(x) for x in (routine.sig.return_type, *routine.sig.args)]
        type = ir.FunctionType(words[0], words[1:])
        function = cgutils.get_or_insert_function(builder.module, type, routine.symbol)
        return builder.ptrtoint(function, context.get_value_type(types.int64))

    return types.int64(routine), generate


# code_of(routine) is `Routine.address` for compiled code.
code_of: Callable[[Routine[..., Any]], int] = intrinsic(_typed_address)


def every_routine() -> list[Routine[..., Any]]:
    """Returns those of the modules that have been imported."""
    return list(_routines.values())


def _entry_module(symbol: str, result: Any) -> ir.Module:
    """Returns the module with the function that others call, around the one that Numba has made."""
    context, made, module = result.target_context, result.fndesc, machine_code.new_module()
    # No routine allocates, so Numba's own library functions need not count references either.
    for name in ("NRT_incref", "NRT_decref"):
        nothing = ir.Function(module, ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t]), name)
        ir.IRBuilder(nothing.append_basic_block()).ret_void()
    words = [context.get_value_type(type) for type in (made.restype, *made.argtypes)]
    entry = ir.Function(module, ir.FunctionType(words[0], words[1:]), symbol)
    builder = ir.IRBuilder(entry.append_basic_block())
    callee = context.declare_function(module, made)
    status, returned = context.call_conv.call_function(
        builder, callee, made.restype, made.argtypes, entry.args
    )
    with builder.if_then(status.is_error, likely=False):  # as under NUMBA_BOUNDSCHECK
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        python.err_set_string("PyExc_RuntimeError", f"{symbol} has failed.")
        python.err_write_unraisable(python.borrow_none())
        python.gil_release(lock)
    builder.ret(returned)
    return module


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pauses Python's collector of cycles, which would take a tenth of the compiler's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
