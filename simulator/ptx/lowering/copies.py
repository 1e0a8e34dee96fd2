"""Lowers asynchronous copies, cluster launch control, and the building of tensor maps."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tcsim.isa.errors import IllegalInstruction, NotModelled
from tcsim.isa.tensor_map import IM2COL_BITS, MAP_BYTES
from tcsim.machine.address_space import Space
from tcsim.machine.agents import Role
from tcsim.machine.footprints import LINE_BYTES
from tcsim.machine.instructions.mbarriers import Signal
from tcsim.ptx import scalar
from tcsim.ptx.engine import bulk, mbarriers, memory, memory_fences, small_copies, tensor_copies
from tcsim.ptx.engine.deliveries import Delivery, Reduction
from tcsim.ptx.engine.ops import Company, Flow, NoOperands
from tcsim.ptx.lowering import synchronisation, tensor_maps
from tcsim.ptx.lowering.builder import Builder, Operands, as_rows, between, exactly, literal
from tcsim.ptx.lowering.drafts import ORDER_OF_SUM, BankAccess, sums_floats
from tcsim.ptx.lowering.words import (
    CACHE_HINT,
    HINTS,
    ON_MBARRIER,
    ORDERS,
    REDUCTIONS,
    SCOPES,
    SHARED_SPACES,
    SPACES,
    Words,
)
from tcsim.ptx.text.tree import TYPE_BYTES, Operand

_RANKS = "1d", "2d", "3d", "4d", "5d"
# The load modes of each kind of tensor copy. The first is the default.
_LOAD_MODES = "tile", "tile::gather4", "im2col"
_STORE_MODES = "tile", "tile::scatter4", "im2col_no_offs"
_WIDE_MODES = "im2col::w", "im2col::w::128"
_AXES = "x", "y", "z"


def copy(build: Builder, words: Words, operands: Operands) -> None:
    """Lowers every instruction whose first word is cp."""
    words.need("async")
    role = Role.BULK_COPY if words.take("bulk") else Role.SMALL_COPY
    if action := words.take("commit_group", "wait_group", "wait_all"):
        if role == Role.BULK_COPY and action == "wait_group" and not words.take("read"):
            role = Role.BULK_WRITE
        synchronisation.group(build, action, role, operands)
    elif words.take("prefetch"):
        # A prefetch changes no value, whatever its mode.
        words.drop("tensor", "L2", "global", "L2::evict_last", CACHE_HINT)
        words.drop(*_RANKS, *_LOAD_MODES, *_WIDE_MODES)
    elif role == Role.BULK_COPY:
        _bulk_copy(build, words, operands)
    elif words.take("mbarrier"):
        _arrive_after_copies(build, words, operands)
    else:
        _small_copy(build, words, operands)


def _arrive_after_copies(build: Builder, words: Words, operands: Operands) -> None:
    words.need("arrive")
    words.need("b64")
    zero = build.constant(0)
    op = mbarriers.Signalling(
        kind=Signal(after_small_copies=True),
        address=build.address(exactly(1, operands)[0], words.space(Space.CLUSTER_SHARED)),
        # Without .noinc it first raises the pending count, so the two cancel.
        arrivals=build.constant(1) if words.take("noinc") else zero,
        size=zero,
        cta_mask=zero,
        result=build.sink,
    )
    build.emit(mbarriers.signal, op)


def _small_copy(build: Builder, words: Words, operands: Operands) -> None:
    words.need("shared", "shared::cta")
    words.need("global")
    words.drop(*HINTS)
    target, origin, size, read = between(3, 4, operands[: -1 if words.take(CACHE_HINT) else None])
    op = small_copies.SmallCopy(
        bytes_read=build.source(size if read is None else read),
        target=build.address(target, Space.OWN_SHARED),
        source=build.address(origin, Space.GLOBAL),
        size=literal(size, (4, 8, 16), "The size"),
        ignores_source=build.is_predicate(read),
    )
    build.emit(small_copies.copy, op).bank_access = BankAccess("store", op.size)


class _Bulk(NamedTuple):
    """What the modifiers of a bulk copy say."""

    into: Space
    out_of: Space
    rank: int  # of the tensor, or zero for a plain copy
    mode: str  # of a tensor copy
    multicast: bool
    in_pairs: bool
    masks_bytes: bool
    operation: str  # of a reduction
    type: str  # of a plain reduction's elements

    @property
    def stores(self) -> bool:
        return self.into == Space.GLOBAL


def _bulk_copy(build: Builder, words: Words, operands: Operands) -> None:
    tensor = bool(words.take("tensor"))
    into, out_of = (SPACES[words.need("global", *SHARED_SPACES)] for _ in range(2))
    words.need("bulk_group" if into == Space.GLOBAL else ON_MBARRIER)
    words.drop("cta_group::1", "noftz")
    if wide := words.take(*_WIDE_MODES):
        raise NotModelled(
            f"tcsim has no model of .{wide}: no source says where its halo comes from."
        )
    modes = _STORE_MODES if into == Space.GLOBAL else _LOAD_MODES
    operation = words.need(*REDUCTIONS) if words.take("reduce") else ""
    form = _Bulk(
        into=into,
        out_of=out_of,
        rank=_RANKS.index(words.need(*_RANKS)) + 1 if tensor else 0,
        mode=words.take(*modes) or modes[0] if tensor else "",
        multicast=bool(words.take("multicast::cluster")),
        in_pairs=bool(words.take("cta_group::2")),
        masks_bytes=into == Space.GLOBAL
        and not (tensor or operation)
        and bool(words.take("cp_mask")),
        operation=operation,
        type=words.need(*TYPE_BYTES) if operation and not tensor else "b8",
    )
    hinted = bool(words.take(CACHE_HINT))
    words.finish()
    within_global = into == out_of == Space.GLOBAL
    odd_tensor_load = tensor and not form.stores and (out_of != Space.GLOBAL or operation)
    if within_global or odd_tensor_load:
        raise IllegalInstruction("It has no form for these two spaces.")
    count = 2 + (not tensor) + (not form.stores) + (form.mode == "im2col") + form.multicast + hinted
    target, origin, *rest = exactly(count + form.masks_bytes, operands)
    (_tensor_copy if tensor else _plain_copy)(build, form, target, origin, iter(rest))


def _plain_copy(
    build: Builder, form: _Bulk, target: Operand, origin: Operand, rest: Iterator[Operand]
) -> None:
    size, source, reduction = (
        build.source(next(rest)),
        build.address(origin, form.out_of),
        Reduction(),
    )
    if form.operation:
        combining = scalar.combining(form.operation, form.type, in_global=form.stores, bulk=True)
        reduction = Reduction(kernel=combining.kernel(), size=TYPE_BYTES[form.type])
    if form.stores:
        out = bulk.CopyOut(
            target=build.address(target, form.into),
            source=source,
            size=size,
            byte_mask=build.source([*rest][-1] if form.masks_bytes else bulk.EVERY_BYTE),
            reduction=reduction,
        )
        draft = build.emit(bulk.copy_out, out)
        draft.may_need_grid_turn = bool(form.operation)
    else:
        delivery = _delivery(build, form, target, rest, reduction)
        draft = build.emit(bulk.copy_in, bulk.CopyIn(source=source, size=size, delivery=delivery))
    if sums_floats(form.operation, form.type):
        draft.inexact = ORDER_OF_SUM


def _tensor_copy(
    build: Builder, form: _Bulk, target: Operand, origin: Operand, rest: Iterator[Operand]
) -> None:
    tensor: Any = target if form.stores else origin
    tensor_map = build.address(tensor, Space.GENERIC, rest=1)
    to_cluster = form.into == Space.CLUSTER_SHARED
    kind = tensor_maps.TensorCopy(
        build.target, form.rank, form.mode, form.stores, to_cluster, form.operation
    )
    if (kind.picks_rows and form.rank != 2) or (kind.is_im2col and form.rank not in IM2COL_BITS):
        raise IllegalInstruction(f"It has no form with .{form.mode} and {form.rank} dimensions.")
    count = 1 + tensor_maps.PICKED_ROWS if kind.picks_rows else form.rank
    coordinates = list(exactly(count, build.sources(tensor.rest[0]), "coordinate"))
    if form.stores:
        store = tensor_copies.TensorStore(
            tensor_map=tensor_map,
            coordinates=as_rows(coordinates),
            source=build.address(origin, form.out_of),
            reduces=bool(form.operation),
        )
        draft = build.emit(tensor_copies.store, store)
        draft.may_need_grid_turn = store.reduces
    else:
        mbarrier = next(rest)
        if kind.is_im2col:
            coordinates += exactly(form.rank - 2, build.sources(next(rest)), "offset")
        delivery = _delivery(build, form, target, iter([mbarrier, *rest]), Reduction())
        load = tensor_copies.TensorLoad(
            tensor_map=tensor_map, coordinates=as_rows(coordinates), delivery=delivery
        )
        draft = build.emit(tensor_copies.load, load)

    def prepare(place: int, *map_words: int) -> tensor_copies.Box:
        content = np.array(map_words, np.uint64).tobytes()
        return tensor_maps.prepare(content, kind, place)

    draft.prepare = prepare


def _delivery(
    build: Builder, form: _Bulk, target: Operand, rest: Iterator[Operand], reduction: Reduction
) -> Delivery:
    return Delivery(
        target=build.address(target, form.into),
        mbarrier=build.address(next(rest), Space.CLUSTER_SHARED if form.in_pairs else form.into),
        cta_mask=build.source(next(rest) if form.multicast else 0),
        multicast=form.multicast,
        in_pairs=form.in_pairs,
        reduction=reduction,
    )


def store_async(
    build: Builder,
    words: Words,
    operands: Operands,
    type: str,
    count: int,
    combining: scalar.Scalar | None = None,
) -> None:
    """Lowers a st.async, or a red.async that combines in that way."""
    if not words.take(ON_MBARRIER):
        raise NotModelled(f"PTX does not define it without .{ON_MBARRIER}.")
    words.drop("weak", "shared::cluster", *ORDERS, *SCOPES)
    (place, value, mbarrier), size = operands, min(8, TYPE_BYTES[type])
    if size * count > LINE_BYTES:
        raise IllegalInstruction(f"It stores at most {LINE_BYTES} bytes.")
    delivery = Delivery(
        target=build.address(place, Space.CLUSTER_SHARED),
        mbarrier=build.address(mbarrier, Space.CLUSTER_SHARED),
        cta_mask=build.constant(0),
        reduction=Reduction(kernel=combining.kernel(), size=size) if combining else Reduction(),
    )
    values = as_rows(exactly(count, build.sources(value, type), "value"))
    op = bulk.StoreAsync(values=values, size=size, delivery=delivery)
    build.emit(bulk.store_async, op).flow = Flow.STORED


def launch_control(build: Builder, words: Words, operands: Operands) -> None:
    """Lowers a clusterlaunchcontrol.try_cancel or query_cancel."""
    words.need("b128")
    if words.need("try_cancel", "query_cancel") == "query_cancel":
        _query_cancel(build, words, operands)
        return
    words.drop("async", "shared::cta", ON_MBARRIER)
    place, mbarrier = exactly(2, operands)
    delivery = Delivery(
        target=build.address(place, Space.OWN_SHARED),
        mbarrier=build.address(mbarrier, Space.OWN_SHARED),
        cta_mask=build.constant(0),
        to_all_ctas=bool(words.take("multicast::cluster::all")),
        reduction=Reduction(),
    )
    build.emit(bulk.try_cancel, bulk.TryCancel(delivery=delivery))


def _query_cancel(build: Builder, words: Words, operands: Operands) -> None:
    target, answer = exactly(2, operands)
    cta_id, cancelled = exactly(2, build.sources(answer), "64-bit value")
    question = words.need(
        "is_canceled", "get_first_ctaid", *(f"get_first_ctaid::{x}" for x in _AXES)
    )
    if question == "is_canceled":
        words.need("pred")
        build.compute("setp.ne.u64", build.result(target), cancelled, build.constant(0))
        return
    words.need("b32")
    if question == "get_first_ctaid":
        words.need("v4")
        results = dict(zip(_AXES, exactly(4, build.results(target), "register"), strict=False))
    else:
        results = {question[-1]: build.result(target)}
    for axis, result in results.items():
        field = map(build.constant, bulk.CTA_ID_FIELDS[_AXES.index(axis)])
        build.compute("bfe.u64", result, cta_id, *field)


def tensor_map(build: Builder, words: Words, operands: Operands) -> None:
    """Lowers a tensormap instruction to loads and stores, on tcsim's own layout of a map."""
    if words.need("replace", "cp_fenceproxy") == "cp_fenceproxy":
        _copy_tensor_map(build, words, operands)
        return
    fields: Any = tensor_maps.REPLACEABLE_FIELDS.fields
    if not words.take("tile"):
        raise NotModelled("Only tiled maps are modelled.")
    type, offset, *_ = fields[words.need(*fields)]
    words.drop("b1024", "b32", "b64")
    place, *axis, value = exactly(2 + len(type.shape), operands)
    if axis:
        dimension = literal(axis[0], range(len(_RANKS)), "The dimension")
        if dimension == type.shape[0]:
            raise NotModelled("A tensor map has four strides, and PTX does not define a fifth.")
        offset += type.base.itemsize * dimension
    if type.itemsize == 1:
        literal(value, range(256), "The value")
    address, values = build.address(place, words.space(), offset), as_rows([build.source(value)])
    build.emit(memory.store, memory.Store(values=values, address=address, size=type.base.itemsize))


def _copy_tensor_map(build: Builder, words: Words, operands: Operands) -> None:
    words.drop("global", "shared::cta", "tensormap::generic", "sync", "aligned", *ORDERS, *SCOPES)
    target, origin, size = exactly(3, operands)
    build.emit(memory_fences.converge, NoOperands()).company = Company.WHOLE_WARP
    rows = as_rows([build.temporary(), build.temporary()])
    for offset in range(0, literal(size, [MAP_BYTES], "The size"), LINE_BYTES):
        source = build.address(origin, Space.OWN_SHARED, offset)
        build.emit(memory.load, memory.Load(results=rows, address=source, size=8))
        place = build.address(target, Space.GLOBAL, offset)
        build.emit(memory.store, memory.Store(values=rows, address=place, size=8))
    build.emit(memory_fences.release_maps, NoOperands())
