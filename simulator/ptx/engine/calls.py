"""Calls that cross the engine's edge: to its functions by address, and from it to Python."""

from collections.abc import Callable
from enum import IntEnum, auto
from functools import cache
from inspect import signature

import numba

from tcsim.numerics.jit import compiled_callback, inlined, internal
from tcsim.ptx.engine.raw import call
from tcsim.ptx.engine.records import OP, WARP, Run, Warp

_TYPES = {"run": Run._numba_type_, "op": numba.from_dtype(OP), "warp": numba.from_dtype(WARP)}
REQUEST_WORDS = 10
_MIXER = 0x2545F4914F6CDD1D


class Ask(IntEnum):
    """Each is a method of `host.answers.Answers`."""

    CONFLICT = auto()
    OUT_OF_BOUNDS = auto()
    MISALIGNED = auto()
    READ_ONLY = auto()
    NO_MBARRIER = auto()
    ILLEGAL = auto()
    EARLY_READ = auto()
    REWRITTEN = auto()
    UNFENCED = auto()
    RAGGED = auto()
    UNORDERED = auto()
    MISCOUNTED = auto()
    FULL = auto()
    TILE = auto()
    TENSOR_MAP = auto()
    POSITIONS = auto()
    BANKS = auto()
    EXECUTE = auto()


class Illegal(IntEnum):
    DIVERGENT = auto()
    BARRIER = auto()
    THREADS = auto()
    COUNT = auto()
    SURPLUS_ARRIVALS = auto()
    SIZE = auto()
    SOURCE_SIZE = auto()
    CTA_MASK = auto()
    FOREIGN_MBARRIER = auto()
    CORNER = auto()
    NEGATIVE = auto()
    NO_WARPGROUP = auto()
    DESCRIPTORS_DIFFER = auto()


class Full(IntEnum):
    AGENTS = auto()
    MBARRIERS = auto()
    DELIVERIES = auto()
    SUBNORMALS = auto()


@cache
def _callback(function: Callable[..., int]) -> numba.core.ccallback.CFunc:
    arguments = [_TYPES.get(name, numba.int64) for name in signature(function).parameters]
    return compiled_callback(function, f"{function.__module__}.{function.__name__}", arguments)


def code_of(function: Callable[..., int]) -> int:
    """Its address, once compiled. Parameters not named run, op or warp are integers."""
    return int(_callback(function).address)


@internal
def ask(run: Run, warp: Warp, what: int, first: int, second: int, third: int) -> int:
    """The answer, or zero if the run is to stop. Python clears `stopped` unless it is."""
    if run.stopped:
        return 0
    request = run.request
    request[0], request[1], request[2], request[3] = warp.index, first, second, third
    run.answer, run.stopped = 0, 1
    call(run.callback, (what,))
    return run.answer


@internal
def complain(run: Run, warp: Warp, what: int, first: int, second: int, third: int) -> None:
    """Once for each instruction and kind of fault."""
    op = run.ops[warp.pc]
    if not op.reported >> what & 1:
        op.reported |= 1 << what
        ask(run, warp, what, first, second, third)


@inlined
def illegal(run: Run, warp: Warp, what: int, value: int) -> None:
    ask(run, warp, Ask.ILLEGAL.value, what, value, 0)


@inlined
def mixed(key: int, word: int) -> int:
    product = (key ^ word) * _MIXER
    return product ^ product >> 29 & (1 << 35) - 1


@internal
def prepared(run: Run, warp: Warp, what: int, kind: int, key: int, detail: int) -> int:
    """The address of a bundle that depends on nothing but `kind` and `key`."""
    entry = run.prepared[mixed(mixed(0, kind), key) & len(run.prepared) - 1]
    if not entry.address or entry.kind != kind or entry.key != key:
        entry.kind, entry.key, entry.address = kind, key, ask(run, warp, what, kind, key, detail)
    return entry.address  # type: ignore[no-any-return]
