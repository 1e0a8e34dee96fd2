"""Loads, stores and atomics."""

from tcsim.isa.errors import IllegalInstruction, NotModelled
from tcsim.ptx import scalar
from tcsim.ptx.engine import memory
from tcsim.ptx.engine.records import GENERIC, OWN_SHARED
from tcsim.ptx.lowering import copies
from tcsim.ptx.lowering.builder import Builder, Draft, exactly, literal
from tcsim.ptx.lowering.values import Operands
from tcsim.ptx.lowering.words import CACHE_HINT, HINTS, ORDERS, SCOPES, SPACES, Words
from tcsim.ptx.text.tree import TYPE_BYTES

REDUCTIONS = "add", "min", "max", "and", "or", "xor", "inc", "dec"
UPDATES = *REDUCTIONS, "exch", "cas"
_MAX_BYTES = 32


def _shape(words: Words) -> tuple[str, int, int]:
    """The type, and the size and number of the registers."""
    count, type = int(words.take("v2", "v4", "v8")[1:] or 1), words.need(*TYPE_BYTES)
    size = min(8, TYPE_BYTES[type])
    if type == "pred" or count * TYPE_BYTES[type] > _MAX_BYTES:
        raise IllegalInstruction(f"It moves at most {_MAX_BYTES} bytes, and no predicates.")
    return type, size, count * TYPE_BYTES[type] // size


def _common(words: Words, operands: Operands, count: int) -> tuple[int, int, Operands]:
    """The space, the mode, and the operands without a cache policy."""
    order = words.take("weak", "volatile", *ORDERS)
    words.drop(*HINTS, *SCOPES, "mmio")
    mode = memory.STRONG * (order not in ("", "weak"))
    mode |= memory.RELEASES * (order in ("volatile", "release", "acq_rel"))
    operands = exactly(count + bool(words.take(CACHE_HINT)), operands)[:count]
    return SPACES.get(words.take(*SPACES), GENERIC), mode, operands


def load(build: Builder, words: Words, operands: Operands) -> None:
    (type, size, count), (space, mode, (target, place)) = _shape(words), _common(words, operands, 2)
    results = exactly(count, build.results(target), "register")
    build.emit(
        memory.load, results, (), [build.address(place, space)], size=size, count=count,
        signed=type[0] == "s", mode=mode,
    )  # fmt: skip


def store(build: Builder, words: Words, operands: Operands) -> None:
    if words.take("bulk"):
        words.drop("weak")
        space = OWN_SHARED if words.take("shared::cta") else GENERIC
        place, amount, value = exactly(3, operands)
        literal(value, [0], "The value")
        build.emit(memory.zero, (), [build.source(amount)], [build.address(place, space)])
        return
    type, size, count = _shape(words)
    if words.take("async") and len(operands) == 3:
        copies.store_async(build, words, operands, type, count)
        return
    space, mode, (place, value) = _common(words, operands, 2)
    sources = exactly(count, build.sources(value, type), "value")
    addresses = [build.address(place, space)]
    build.emit(memory.store, (), sources, addresses, size=size, count=count, mode=mode)


def atomic(build: Builder, words: Words, operands: Operands) -> None:
    """atom and red."""
    operation, (type, size, count) = words.need(*UPDATES), _shape(words)
    words.drop("noftz")
    in_global, in_shared = (scalar.combining(operation, type, in_global=x) for x in (True, False))
    if words.first == "red" and words.take("async") and len(operands) == 3:
        copies.store_async(build, words, operands, type, count, in_shared)
        return
    returns, compares = words.first == "atom", operation == "cas"
    if compares and count > 1:
        raise NotModelled("cas takes no vector.")
    space, mode, given = _common(words, operands, 2 + returns + compares)
    sources = [row for value in given[1 + returns :] for row in build.sources(value, type)]
    draft = build.emit(
        memory.atomic, exactly(count, build.results(given[0]), "register") if returns else (),
        exactly(count + compares, sources, "value"), [build.address(given[returns], space)],
        size=size, count=count, mode=mode | memory.STRONG, target=in_global, second=in_shared,
    )  # fmt: skip
    copies.label_sum(draft, operation, type)


def is_strong_write(draft: Draft) -> bool:
    writes = draft.code in (memory.store, memory.atomic)
    return writes and bool(draft.fields["mode"] & memory.STRONG)
