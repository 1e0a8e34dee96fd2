"""Turns LLVM's IR into machine code, keeps that in the cache, and loads it into this process.

Loading needs nothing of Numba's compiler, which takes half a second to set up.
"""

import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from tcsim.numerics.cache import ENTRY_SUFFIX, cache_folder, read_entry, write_entry

ROUTINE_PREFIX = "routine."  # of the symbols by which one piece of code calls another

_addresses: dict[str, int] = {}


class MachineCode(NamedTuple):
    """An object file that defines one function."""

    content: bytes
    callees: list[str]  # the symbols of the routines that must be loaded before it


def code_generator() -> Any:
    return cpu_target.target_context.codegen()


def entry_path(*key: object) -> Path:
    """Returns the cache's file for some code on this CPU. Processes never share an index."""
    text = repr((*key, code_generator().magic_tuple(), numba.config.BOUNDSCHECK))
    return cache_folder() / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}{ENTRY_SUFFIX}"


def callees_of(module: binding.ModuleRef) -> list[str]:
    declared = (function.name for function in module.functions if function.is_declaration)
    return [name for name in declared if name.startswith(ROUTINE_PREFIX)]


def new_module() -> ir.Module:
    return code_generator()._create_empty_module("tcsim")


def compile_module(
    symbol: str, source: ir.Module, *linked: binding.ModuleRef, unrolls: bool = True
) -> MachineCode:
    """Compiles the function with that symbol, and all that it calls in the modules."""
    module = binding.parse_assembly(str(source))
    for other in linked:
        module.link_in(other, preserve=True)
    for defined in (*module.functions, *module.global_variables):
        if not defined.is_declaration and defined.name != symbol:
            defined.linkage = "internal"
    module.verify()
    options, target = binding.create_pipeline_tuning_options(2), code_generator()._tm
    options.loop_vectorization, options.slp_vectorization = True, False
    options.loop_unrolling = options.loop_interleaving = unrolls
    builder = binding.create_pass_builder(target, options)
    builder.getModulePassManager().run(module, builder)
    return MachineCode(target.emit_object(module), callees_of(module))


def from_cache(symbol: str) -> MachineCode | None:
    stored = read_entry(entry_path(symbol))
    return None if stored is None else MachineCode(*pickle.loads(stored))


def to_cache(symbol: str, code: MachineCode) -> MachineCode:
    write_entry(entry_path(symbol), pickle.dumps(tuple(code)))
    return code


def load(symbol: str, find: Callable[[str], MachineCode]) -> int:
    """Returns a function's address, once it and its callees are loaded. `find` gives their code."""
    with global_compiler_lock:
        if symbol not in _addresses:
            code, engine = find(symbol), code_generator()._engine._ee
            for callee in code.callees:
                load(callee, find)
            engine.add_object_file(binding.ObjectFileRef.from_data(code.content))
            engine.finalize_object()
            _addresses[symbol] = engine.get_function_address(symbol)
        return _addresses[symbol]


def is_loaded(symbol: str) -> bool:
    return symbol in _addresses
