"""Asynchronous copies, and the tensor maps that a kernel builds."""

from typing import Any

from tcsim.isa.errors import IllegalInstruction, NotModelled
from tcsim.isa.tensor_map import MAP_BYTES
from tcsim.machine.state import ASYNC, BULK, MAX_PENDING_GROUPS
from tcsim.ptx import scalar
from tcsim.ptx.engine import barriers, bulk, mbarriers, memory
from tcsim.ptx.engine.records import GENERIC, GLOBAL, OWN_SHARED, SHARED
from tcsim.ptx.host import tensor_maps
from tcsim.ptx.lowering.builder import Builder, Draft, between, exactly, literal
from tcsim.ptx.lowering.memory import REDUCTIONS
from tcsim.ptx.lowering.values import Operands
from tcsim.ptx.lowering.words import (
    CACHE_HINT,
    HINTS,
    ON_MBARRIER,
    ORDERS,
    SCOPES,
    SHARED_SPACES,
    SPACES,
    Words,
)
from tcsim.ptx.text.tree import TYPE_BYTES

_RANKS = "1d", "2d", "3d", "4d", "5d"
ORDER_OF_SUM = "the order in which threads add to one place is not fixed"


def label_sum(draft: Draft, operation: str, type: str) -> None:
    if operation == "add" and type.startswith(("f", "bf")):
        draft.inexact = ORDER_OF_SUM


def copy(build: Builder, words: Words, operands: Operands) -> None:
    words.need("async")
    role = BULK if words.take("bulk") else ASYNC
    if action := words.take("commit_group", "wait_group", "wait_all"):
        words.drop("read")
        group(build, action, role, operands)
    elif words.take("prefetch"):
        words.left.clear()
    elif role == BULK:
        _bulk(build, words, operands)
    elif words.take("mbarrier"):
        words.need("arrive")
        words.need("b64")
        place = build.address(exactly(1, operands)[0], SPACES.get(words.take(*SPACES), SHARED))
        counts = [build.constant(x) for x in (int(bool(words.take("noinc"))), 0)]
        build.emit(mbarriers.update, (), counts, [place], mode=mbarriers.AFTER_COPIES)
    else:
        _small(build, words, operands)


def group(build: Builder, action: str, role: int, operands: Operands) -> None:
    pending = exactly(int(action == "wait_group"), operands)
    if action != "wait_group":
        build.emit(
            barriers.order, size=role, mode=barriers.COMMIT, aligned=role not in (ASYNC, BULK)
        )
    if action != "commit_group":
        count = literal(pending[0], range(MAX_PENDING_GROUPS), "The count") if pending else 0
        build.emit(barriers.order, size=role, mode=barriers.WAIT, count=count)


def _small(build: Builder, words: Words, operands: Operands) -> None:
    words.need("shared", "shared::cta")
    words.need("global")
    words.drop(*HINTS)
    target, origin, size, read = between(3, 4, operands[: -1 if words.take(CACHE_HINT) else None])
    build.emit(
        memory.copy_async, (), [build.source(size if read is None else read)],
        [build.address(target, OWN_SHARED), build.address(origin, GLOBAL)],
        size=literal(size, (4, 8, 16), "The size"), mode=build.is_predicate(read),
    )  # fmt: skip


def _bulk(build: Builder, words: Words, operands: Operands) -> None:
    tensor = bool(words.take("tensor"))
    into, out_of = (SPACES[words.need("global", *SHARED_SPACES)] for _ in range(2))
    stores, multicasts = into == GLOBAL, bool(words.take("multicast::cluster"))
    words.need("bulk_group" if stores else ON_MBARRIER)
    words.drop("cta_group::1", "noftz")
    in_pairs = bool(words.take("cta_group::2"))
    operation = words.need(*REDUCTIONS) if words.take("reduce") else ""
    type = words.need(*TYPE_BYTES) if operation and not tensor else "b8"
    rank = _RANKS.index(words.need(*_RANKS)) + 1 if tensor else 0
    hinted = bool(words.take(CACHE_HINT))
    words.drop("tile")
    words.finish()
    if (stores and out_of == GLOBAL) or (tensor and not stores and (out_of != GLOBAL or operation)):
        raise IllegalInstruction("It has no form for these two spaces.")

    given: list[Any] = list(
        exactly(2 + (not tensor) + (not stores) + multicasts + hinted, operands)
    )
    sides = [(given[0], into), (given[1], out_of)]
    addresses = [
        build.address(x, GENERIC, rest=1) if tensor and space == GLOBAL else build.address(x, space)
        for x, space in sides
    ]
    sources = [build.source(given[-1 - hinted] if multicasts else 0)]
    if tensor:
        sources += exactly(rank, build.sources(given[not stores].rest[0]), "coordinate")
    else:
        sources.append(build.source(given[2]))
    if not stores:
        addresses.append(build.address(given[3 - tensor], SHARED if in_pairs else into))
    mode = bulk.STORES * stores | bulk.MULTICASTS * multicasts | bulk.IN_PAIRS * in_pairs
    code = bulk.copy_tensor if tensor else bulk.copy
    draft = build.emit(code, (), sources, addresses, mode=mode, size=TYPE_BYTES[type])
    draft.form = operation
    if operation and not tensor:
        draft.fields["target"] = scalar.combining(operation, type, in_global=stores, bulk=True)
        label_sum(draft, operation, type)


def store_async(
    build: Builder, words: Words, operands: Operands, type: str, count: int,
    reduction: scalar.Scalar | None = None,
) -> None:  # fmt: skip
    """st.async and red.async."""
    words.need(ON_MBARRIER)
    words.drop("weak", "shared::cluster", *ORDERS, *SCOPES)
    place, value, barrier = operands
    size, target = min(8, TYPE_BYTES[type]), build.address(place, SHARED)
    if size * count > 16:
        raise IllegalInstruction("It stores at most 16 bytes.")
    sources = [build.constant(0), *exactly(count, build.sources(value, type), "value")]
    addresses = [target, target, build.address(barrier, SHARED)]
    build.emit(bulk.store_async, (), sources, addresses, size=size, count=count, target=reduction)


def launch_control(build: Builder, words: Words, operands: Operands) -> None:
    """Every request to cancel a cluster fails, as any may; so each cluster is launched."""
    zero = build.constant(0)
    if words.need("try_cancel", "query_cancel") == "query_cancel":
        words.left.clear()
        for row in build.results(exactly(2, operands)[0]):
            build.compute("mov.b64", row, zero)
        return
    words.drop("async", "shared::cta", ON_MBARRIER, "b128")
    place, barrier = (build.address(x, OWN_SHARED) for x in exactly(2, operands))
    mode = bulk.TO_ALL * bool(words.take("multicast::cluster::all"))
    build.emit(
        bulk.store_async, (), [zero] * 3, [place, place, barrier], size=8, count=2, mode=mode
    )


def tensor_map(build: Builder, words: Words, operands: Operands) -> None:
    """tcsim's own layout of a map has a place for each field, so these are loads and stores."""
    if words.need("replace", "cp_fenceproxy") == "cp_fenceproxy":
        words.drop(
            "global", "shared::cta", "tensormap::generic", "sync", "aligned", *ORDERS, *SCOPES
        )
        target, origin, size = exactly(3, operands)
        rows, shape = [build.temporary(), build.temporary()], {"size": 8, "count": 2, "mode": 0}
        for offset in range(0, literal(size, [MAP_BYTES], "The size"), 16):
            build.emit(memory.load, rows, (), [build.address(origin, OWN_SHARED, offset)], **shape)
            build.emit(memory.store, (), rows, [build.address(target, GLOBAL, offset)], **shape)
        return
    fields: Any = tensor_maps.ENCODING.fields
    if not words.take("tile"):
        raise NotModelled("Only tiled maps are modelled.")
    type, offset, *_ = fields[words.need(*fields)]
    words.drop("b1024", "b32", "b64")
    place, *axis, value = exactly(2 + len(type.shape), operands)
    if axis:
        offset += type.base.itemsize * literal(axis[0], range(type.shape[0]), "The dimension")
    address = build.address(place, SPACES.get(words.take(*SPACES), GENERIC), offset)
    build.emit(
        memory.store, (), [build.source(value)], [address], size=type.base.itemsize, count=1, mode=0
    )
