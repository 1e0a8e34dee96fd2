"""Lowers loads, stores and atomics."""

from typing import NamedTuple

from tcsim.isa.errors import IllegalInstruction, NotModelled
from tcsim.machine.address_space import Space
from tcsim.machine.footprints import LINE_BYTES
from tcsim.ptx import scalar
from tcsim.ptx.engine import memory
from tcsim.ptx.engine.ops import Flow
from tcsim.ptx.lowering import copies
from tcsim.ptx.lowering.builder import Builder, Operands, as_rows, exactly, literal
from tcsim.ptx.lowering.drafts import ORDER_OF_SUM, BankAccess, sums_floats
from tcsim.ptx.lowering.synchronisation import reach_of
from tcsim.ptx.lowering.words import CACHE_HINT, HINTS, ORDERS, REDUCTIONS, Words
from tcsim.ptx.races.journal import Reach, Use
from tcsim.ptx.text.tree import TYPE_BYTES

_MAX_BYTES = 32


class _Shape(NamedTuple):
    """What each lane moves: some registers of `size` bytes each."""

    type: str
    size: int
    registers: int


class _Manner(NamedTuple):
    """What the modifiers say beside the shape."""

    space: Space
    reach: Reach  # NONE for a weak access
    acquires: Reach
    releases: Reach
    operands: Operands  # without a cache policy

    @property
    def may_reach_other_clusters(self) -> bool:
        return self.space in (Space.GENERIC, Space.GLOBAL)


def _shape(words: Words) -> _Shape:
    count, type = int(words.take("v2", "v4", "v8")[1:] or 1), words.need(*TYPE_BYTES)
    size = min(8, TYPE_BYTES[type])
    if type == "pred" or count * TYPE_BYTES[type] > _MAX_BYTES:
        raise IllegalInstruction(f"It moves at most {_MAX_BYTES} bytes, and no predicates.")
    return _Shape(type, size, count * TYPE_BYTES[type] // size)


def _manner(words: Words, operands: Operands, count: int, usual_order: str = "weak") -> _Manner:
    order, reach = words.take("weak", "volatile", *ORDERS) or usual_order, reach_of(words, "gpu")
    words.drop(*HINTS, "mmio")
    given = exactly(count + bool(words.take(CACHE_HINT)), operands)[:count]
    acquires = reach if order in ("acquire", "acq_rel") else Reach.NONE
    releases = reach if order in ("release", "acq_rel") else Reach.NONE
    if order == "volatile":  # one SM keeps its own accesses in order, and older kernels rely on it
        releases = Reach.CTA
    return _Manner(
        words.space(), Reach.NONE if order == "weak" else reach, acquires, releases, given
    )


def load(build: Builder, words: Words, operands: Operands) -> None:
    (type, size, count), manner = _shape(words), _manner(words, operands, 2)
    target, place = manner.operands
    op = memory.Load(
        results=as_rows(exactly(count, build.results(target), "register")),
        address=build.address(place, manner.space),
        size=size,
        signed=type[0] == "s",
        reach=manner.reach,
        acquires=manner.acquires,
    )
    draft = build.emit(memory.strong_load if op.reach else memory.load, op)
    draft.flow = Flow.BY_HANDLER
    draft.bank_access = BankAccess("load", min(size * count, LINE_BYTES))
    draft.may_need_grid_turn = bool(manner.reach) and manner.may_reach_other_clusters


def store(build: Builder, words: Words, operands: Operands) -> None:
    if words.take("bulk"):
        _zero(build, words, operands)
        return
    type, size, count = _shape(words)
    if words.take("async") and len(operands) == 3:
        copies.store_async(build, words, operands, type, count)
        return
    manner = _manner(words, operands, 2)
    place, value = manner.operands
    op = memory.Store(
        values=as_rows(exactly(count, build.sources(value, type), "value")),
        address=build.address(place, manner.space),
        size=size,
        reach=manner.reach,
        releases=manner.releases,
    )
    draft = build.emit(memory.strong_store if op.reach else memory.store, op)
    draft.flow = Flow.BY_HANDLER
    draft.bank_access = BankAccess("store", min(size * count, LINE_BYTES))
    draft.may_need_grid_turn = bool(manner.reach) and manner.may_reach_other_clusters


def _zero(build: Builder, words: Words, operands: Operands) -> None:
    words.drop("weak")
    space = Space.OWN_SHARED if words.take("shared::cta") else Space.GENERIC
    place, size, value = exactly(3, operands)
    literal(value, [0], "The value")
    op = memory.Zero(size=build.source(size), address=build.address(place, space))
    build.emit(memory.zero, op)


def atomic(build: Builder, words: Words, operands: Operands) -> None:
    """Lowers an atom or a red."""
    operation, (type, size, count) = words.need(*REDUCTIONS, "exch", "cas"), _shape(words)
    noftz = bool(words.take("noftz"))
    in_halves = type == "b128" and operation in ("exch", "cas")
    word_type = "b64" if in_halves else type
    in_global = scalar.combining(operation, word_type, in_global=True, noftz=noftz)
    in_shared = scalar.combining(operation, word_type, in_global=False, noftz=noftz)
    if words.first == "red" and words.take("async") and len(operands) == 3:
        copies.store_async(build, words, operands, type, count, in_shared)
        return
    returns, compares = words.first == "atom", operation == "cas"
    if compares and size * count > TYPE_BYTES[type]:
        raise NotModelled("cas takes no vector.")
    if returns and not compares and len(operands) == 4 and CACHE_HINT not in words.left:
        raise NotModelled("PTX defines a fourth operand only for cas and for a cache hint.")
    manner = _manner(words, operands, 2 + returns + compares, "relaxed")
    place, *given = manner.operands[returns:]
    values = [row for value in given for row in build.sources(value, type)]
    results = exactly(count, build.results(manner.operands[0]), "register") if returns else ()
    op = memory.Atomic(
        results=as_rows(results),
        values=as_rows(exactly(count * len(given), values, "value")[:count]),
        replacements=as_rows(values[-count:]),
        address=build.address(place, manner.space),
        size=size,
        use=Use.SWAP if compares else Use.ATOMIC,
        reach=manner.reach,
        acquires=manner.acquires,
        releases=manner.releases,
        global_kernel=in_global.kernel(),
        shared_kernel=in_shared.kernel(),
    )
    draft = build.emit(memory.atomic, op)
    draft.flow = Flow.REPLACED if operation == "exch" else Flow.STORED
    draft.may_need_grid_turn = manner.may_reach_other_clusters
    if sums_floats(operation, type):
        draft.inexact = ORDER_OF_SUM
