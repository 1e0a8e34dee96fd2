"""Which bytes an instruction copies to which, for every instruction that moves data."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.address_space import RANK_SHIFT, rank_of
from tcsim.machine.footprints import LINE_BYTES
from tcsim.machine.instructions import tensor_moves
from tcsim.machine.regions import Region
from tcsim.machine.state import STAGING_BYTES
from tcsim.numerics.arrays import Array
from tcsim.ptx.debugging import boxes
from tcsim.ptx.debugging.memory import NO_HOST
from tcsim.ptx.debugging.steps import LANE_BYTES, ObservedStep, offsets_of
from tcsim.ptx.engine import bulk, matrices, memory, small_copies, tcgen05, tensor_copies
from tcsim.ptx.engine import lanes as exchanges
from tcsim.ptx.engine.deliveries import Delivery
from tcsim.ptx.engine.lanes import Exchanging
from tcsim.ptx.lowering.drafts import Draft
from tcsim.ptx.scalar.types import TYPES

_REDUCING = frozenset(("red", "reduce"))
_WORD_BYTES, _LAST_LANE = 4, WARP_SIZE - 1


class Transfer(NamedTuple):
    """The host addresses of bytes that an instruction copies, as a source for each target.

    A target whose source is NO_HOST is filled with a constant.
    """

    targets: Array
    sources: Array
    combining: str = ""  # for an atomic or a reduction: the PTX type in which the two combine


Transfers = Iterator[Transfer]
_Finder = Callable[[ObservedStep, Array], Transfers]
_FINDERS: dict[object, _Finder] = {}


def _finder_for(handler: object) -> Callable[[_Finder], _Finder]:
    return lambda finder: _FINDERS.setdefault(handler, finder)


def moves_data(draft: Draft) -> bool:
    return draft.operands is not None and draft.code in _FINDERS


def combines(draft: Draft) -> bool:
    """Returns whether it is an atomic or a reduction, which needs what its targets held."""
    return draft.code is memory.atomic or not _REDUCING.isdisjoint(draft.site.operation.split("."))


def transfers_of(step: ObservedStep, lanes: Array) -> list[Transfer]:
    """Returns what those lanes copy. It needs the registers as they were before the instruction.

    Raises an Error if a descriptor or a tensor map is illegal.
    """
    return [
        Transfer(targets.ravel(), sources.ravel(), combining)
        for targets, sources, combining in _FINDERS[step.draft.code](step, lanes)
    ]


def _opcode_type(step: ObservedStep) -> str:
    return [word for word in step.draft.site.operation.split(".") if word in TYPES][-1]


@_finder_for(memory.load)
@_finder_for(memory.strong_load)
def _load(step: ObservedStep, lanes: Array) -> Transfers:
    op = step.op
    sources = step.spans(op.address, lanes, op.size * len(op.results))
    yield Transfer(step.register_hosts(op.results, lanes, op.size), sources)


@_finder_for(memory.store)
@_finder_for(memory.strong_store)
def _store(step: ObservedStep, lanes: Array) -> Transfers:
    op = step.op
    targets = step.spans(op.address, lanes, op.size * len(op.values))
    yield Transfer(targets, step.register_hosts(op.values, lanes, op.size))


@_finder_for(memory.atomic)
def _atomic(step: ObservedStep, lanes: Array) -> Transfers:
    op = step.op
    places = step.spans(op.address, lanes, op.size * len(op.values))
    if len(op.results):
        yield Transfer(step.register_hosts(op.results, lanes, op.size), places)
    yield Transfer(places, step.register_hosts(op.replacements, lanes, op.size), _opcode_type(step))


@_finder_for(small_copies.copy)
def _small_copy(step: ObservedStep, lanes: Array) -> Transfers:
    op = step.op
    read = step.word(op.bytes_read, lanes)
    if op.ignores_source:
        read = np.where(read & 1, 0, op.size)
    is_read = np.arange(op.size) < read[:, None]
    sources = np.where(is_read, step.spans(op.source, lanes, op.size), NO_HOST)
    yield Transfer(step.spans(op.target, lanes, op.size), sources)


def _delivered(
    step: ObservedStep,
    delivery: Delivery,
    lane: int,
    offsets: Array,
    sources: Array,
    combining: str = "",
) -> Transfers:
    """Yields a copy to those offsets from the delivery's target, in each CTA that gets it."""
    address, ctas = int(step.addresses(delivery.target)[lane]), step.view.cluster.state.ctas
    own = rank_of(address)
    mask = (1 << ctas) - 1 if delivery.to_all_ctas else 1 << own
    if delivery.multicast:
        mask = int(step.word(delivery.cta_mask, lane))
    for rank in range(ctas):
        if mask >> rank & 1:
            targets = step.hosts(address + (rank - own << RANK_SHIFT) + offsets)
            yield Transfer(targets, sources, combining)


def _bulk_offsets(step: ObservedStep, lane: int) -> Array:
    return np.arange(min(int(step.word(step.op.size, lane)), STAGING_BYTES))


@_finder_for(bulk.copy_in)
def _copy_in(step: ObservedStep, lanes: Array) -> Transfers:
    op = step.op
    combining = _opcode_type(step) if op.delivery.reduction.kernel else ""
    for lane in lanes.tolist():
        offsets = _bulk_offsets(step, lane)
        sources = step.hosts(step.addresses(op.source)[lane] + offsets)
        yield from _delivered(step, op.delivery, lane, offsets, sources, combining)


@_finder_for(bulk.copy_out)
def _copy_out(step: ObservedStep, lanes: Array) -> Transfers:
    op = step.op
    for lane in lanes.tolist():
        offsets = _bulk_offsets(step, lane)
        offsets = offsets[int(step.word(op.byte_mask, lane)) >> offsets % LINE_BYTES & 1 == 1]
        ends = (step.hosts(step.addresses(x)[lane] + offsets) for x in (op.target, op.source))
        yield Transfer(next(ends), next(ends), _opcode_type(step) if op.reduction.kernel else "")


@_finder_for(bulk.store_async)
def _store_async(step: ObservedStep, lanes: Array) -> Transfers:
    op = step.op
    combining = _opcode_type(step) if op.delivery.reduction.kernel else ""
    for lane, sources in zip(lanes, step.register_hosts(op.values, lanes, op.size), strict=True):
        yield from _delivered(step, op.delivery, lane, np.arange(len(sources)), sources, combining)


@_finder_for(tensor_copies.load)
def _tensor_load(step: ObservedStep, lanes: Array) -> Transfers:
    for lane in lanes.tolist():
        if box := boxes.box_of(step, lane, step.op.delivery.target):
            yield from _delivered(step, step.op.delivery, lane, box.offsets, box.hosts)


@_finder_for(tensor_copies.store)
def _tensor_store(step: ObservedStep, lanes: Array) -> Transfers:
    for lane in lanes.tolist():
        if box := boxes.box_of(step, lane, step.op.source):
            sources = step.hosts(step.addresses(step.op.source)[lane] + box.offsets)
            yield Transfer(box.hosts, sources, box.type if step.op.reduces else "")


def _copies(targets: Array, sources: Array) -> Transfer:
    """Returns the transfer of a matrix to all of its copies."""
    return Transfer(targets, np.resize(sources, len(targets)))


@_finder_for(matrices.move)
def _matrix_move(step: ObservedStep, lanes: Array) -> Transfers:
    plan, starts = step.op.plan, step.addresses(step.op.address)
    if plan.strided:
        bits = int(step.word(step.op.stride, 0)) * plan.element_bits
        starts = starts[0] + (np.arange(plan.lines) * bits >> 3)
    lines = step.hosts(starts[: plan.lines, None] + np.arange(plan.line_bytes)).ravel()
    in_memory = lines[offsets_of(plan.in_lines)]
    in_registers = step.warp.registers + offsets_of(plan.in_registers)
    yield _copies(in_memory, in_registers) if plan.stores else _copies(in_registers, in_memory)


@_finder_for(matrices.transpose)
def _transposition(step: ObservedStep, lanes: Array) -> Transfers:
    plan, start = step.op.plan, step.warp.registers
    yield _copies(start + offsets_of(plan.result), start + offsets_of(plan.source))


def _region_hosts(step: ObservedStep, region: Region) -> Array:
    return np.asarray(step.storage_of(region) + offsets_of(region.places))


@_finder_for(tcgen05.move)
def _tensor_move(step: ObservedStep, lanes: Array) -> Transfers:
    plan = step.plan(step.op.address, 0)
    cells, held = _region_hosts(step, plan.cells), step.warp.registers + offsets_of(step.op.places)
    if plan.reduction.registers:
        cells = _with_reductions(step, cells.reshape(WARP_SIZE, -1, _WORD_BYTES)).ravel()
    yield _copies(cells, held) if plan.stores else _copies(held, cells)


def _with_reductions(step: ObservedStep, cells: Array) -> Array:
    """Takes the last register of a tcgen05.ld.red for a copy of its thread's first NaN."""
    content = step.view.cluster.state.memory
    values = content[cells - content.ctypes.data].view(np.float32)
    firsts = np.isnan(values).argmax(axis=1, keepdims=True)
    return np.concatenate([cells, np.take_along_axis(cells, firsts, axis=1)], axis=1)


def tensor_copy(step: ObservedStep, plan: tensor_moves.Copy) -> Transfer:
    return _copies(_region_hosts(step, plan.target), _region_hosts(step, plan.source))


@_finder_for(tcgen05.copy)
def _tensor_copies(step: ObservedStep, lanes: Array) -> Transfers:
    return (tensor_copy(step, step.plan(step.op.operands, lane)) for lane in lanes.tolist())


def _between_lanes(step: ObservedStep, lanes: Array, others: Any) -> Transfer:
    op = step.op
    size = LANE_BYTES if op.wide else _WORD_BYTES
    sources = step.register_hosts([op.value], others, size)
    return Transfer(step.register_hosts([op.result], lanes, size), sources)


@_finder_for(exchanges.shuffle)
def _shuffle(step: ObservedStep, lanes: Array) -> Transfers:
    op = step.op
    given, limits = step.word(op.lane, lanes) & _LAST_LANE, step.word(op.limits, lanes)
    segment = limits >> 8 & _LAST_LANE
    bound = lanes & segment | limits & _LAST_LANE & ~segment
    others = {
        Exchanging.UP: lanes - given,
        Exchanging.DOWN: lanes + given,
        Exchanging.BFLY: lanes ^ given,
        Exchanging.IDX: lanes & segment | given & ~segment,
    }[op.mode]
    inside = others >= bound if op.mode == Exchanging.UP else others <= bound
    yield _between_lanes(step, lanes, np.where(inside, others, lanes))


@_finder_for(exchanges.poll)
def _reduction_of_lanes(step: ObservedStep, lanes: Array) -> Transfers:
    """Takes a redux.sync of floats for a copy from each lane's first member that has a NaN."""
    op = step.op
    if op.mode == Exchanging.REDUX and _opcode_type(step) == "f32":
        values = step.word(op.value, lanes).astype(np.uint32).view(np.float32)
        is_member = step.word(op.members, lanes)[:, None] >> lanes & 1 == 1
        yield _between_lanes(step, lanes, lanes[(is_member & np.isnan(values)).argmax(axis=1)])
