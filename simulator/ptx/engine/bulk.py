"""Bulk copies, tensor copies and st.async.

Each passes through run.staging, and happens when it is issued. Whatever could tell is a finding.
"""

import numpy as np

from tcsim.isa.smem_descriptor import SWIZZLE_PERIOD
from tcsim.isa.targets import MAX_WARPS, WARP_SIZE
from tcsim.isa.tensor_map import BOX_ALIGNMENT, MAP_ALIGNMENT, MAP_BYTES
from tcsim.machine import clocks
from tcsim.machine.state import ATOMIC, BULK, LINE_BYTES, RAW_COPY, READ, WRITE
from tcsim.numerics.bundles import Bundle, array, number
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.kernels.inline import address_of
from tcsim.ptx.engine import mbarriers
from tcsim.ptx.engine.calls import Ask, Illegal, complain, illegal, mixed, prepared
from tcsim.ptx.engine.operands import (
    combine,
    find_addresses,
    in_rank,
    is_shared,
    locate,
    rank_of,
    source,
    staging_of,
    void_of,
)
from tcsim.ptx.engine.raw import copy_bytes, fill, peek, poke, reinterpreter
from tcsim.ptx.engine.records import LOW_WORD, STAGING_BYTES, Op, Run, Warp
from tcsim.ptx.engine.shared import note, touch_noted

# The addresses are the target, the origin and an mbarrier; a tensor map stands for its tensor.
# Source 0 is a mask of CTAs. These are bits of `mode`; `target` is a reduction's kernel.
MULTICASTS, TO_ALL, IN_PAIRS, STORES = (1 << bit for bit in range(4))


class Box(Bundle):
    """A tensor map's copy, to or from a shared address with a given place in the swizzle."""

    pieces = array(np.int32)  # the shared offset of each 16 bytes
    piece_bytes = number()  # that are data; packed elements may leave a gap
    span = number()  # from the first of them to the end of the last
    swizzle = number()
    start = number()  # the address of the tensor
    dims = array(np.int64)
    bits = number()  # of an element in global memory
    strides = array(np.int64)
    steps = array(np.int64)
    shape = array(np.int64)
    filling = number()
    kernel = number()  # that combines what is stored, or rounds what is loaded


_box_at = reinterpreter(Box._numba_type_)


def copy(run: Run, op: Op, warp: Warp, active: int) -> int:
    """Source 1 is the size."""
    for index in range(2 if op.mode & STORES else 3):
        find_addresses(run, op, warp, index)
    for lane in range(WARP_SIZE):
        if not active >> lane & 1:
            continue
        size, origin = source(op, warp, 1)[lane] & LOW_WORD, run.addresses[1, lane]
        if size % LINE_BYTES or size > STAGING_BYTES:
            illegal(run, warp, Illegal.SIZE.value, size)
            return 0
        host, agent = locate(run, warp, lane, origin, size, LINE_BYTES, False), _own_queue(warp)
        if is_shared(origin) and not op.mode & STORES:
            slot = mbarriers.find(run, warp, lane, run.addresses[2, lane])
            agent = mbarriers.agent_of(run, warp, slot) if slot else agent
        _stage(run, warp, host, 0, size, agent, RAW_COPY)
        if op.mode & STORES:
            host = locate(run, warp, lane, run.addresses[0, lane], size, LINE_BYTES, True)
            _put(run, op.target, op.size, host, staging_of(run), size)
        else:
            _deliver(run, op, warp, lane, 0, size, LINE_BYTES, size, LINE_BYTES, RAW_COPY)
    return 0


def store_async(run: Run, op: Op, warp: Warp, active: int) -> int:
    """The values are the sources from 1 on."""
    size = op.size * op.count
    find_addresses(run, op, warp, 0)
    find_addresses(run, op, warp, 2)
    for lane in range(WARP_SIZE):
        if active >> lane & 1:
            for index in range(op.count):
                poke(staging_of(run) + index * op.size, op.size, source(op, warp, 1 + index)[lane])
            _deliver(run, op, warp, lane, 0, size, size, size, size, RAW_COPY)
    return 0


def copy_tensor(run: Run, op: Op, warp: Warp, active: int) -> int:
    """The coordinates are the sources from 1 on."""
    stores = op.mode & STORES != 0
    for index in range(2 if stores else 3):
        find_addresses(run, op, warp, index)
    for lane in range(WARP_SIZE):
        if not active >> lane & 1:
            continue
        tile, map_address = run.addresses[np.int64(stores), lane], run.addresses[1 - stores, lane]
        host = locate(run, warp, lane, map_address, MAP_BYTES, MAP_ALIGNMENT, False)
        if host == void_of(run):
            continue
        key, place = 0, tile & SWIZZLE_PERIOD - BOX_ALIGNMENT
        for offset in range(0, MAP_BYTES, 8):
            key = mixed(key, peek(host + offset, 8))
        found = prepared(
            run, warp, Ask.TENSOR_MAP.value, warp.pc * SWIZZLE_PERIOD + place, key, host
        )
        if not found:
            return 0
        box = _box_at(found)
        pieces, size = address_of((box.pieces,)), box.piece_bytes * len(box.pieces)
        if stores:
            host = locate(run, warp, lane, tile, box.span, BOX_ALIGNMENT, False)
            _stage(run, warp, host, pieces, size, _own_queue(warp), box.swizzle)
        _walk(run, op, warp, lane, box)
        if not stores:
            _deliver(
                run, op, warp, lane, pieces, size, box.piece_bytes, box.span, BOX_ALIGNMENT,
                box.swizzle,
            )  # fmt: skip
    return 0


@inlined
def _own_queue(warp: Warp) -> int:
    return int(warp.agent + BULK * MAX_WARPS)


@inlined
def _coordinate(op: Op, warp: Warp, lane: int, axis: int) -> int:
    return int(source(op, warp, 1 + axis)[lane] << 32 >> 32)


@internal
def _walk(run: Run, op: Op, warp: Warp, lane: int, box: Box) -> None:
    """Between the tensor and run.staging, a row at a time."""
    itemsize, stores = box.bits // 8, op.mode & STORES != 0
    left, spare = divmod(_coordinate(op, warp, lane, 0) * box.bits, 8)
    if left % LINE_BYTES or spare:
        illegal(run, warp, Illegal.CORNER.value, left)
        return
    width = box.shape[0] * box.bits // 8
    start, end = max(0, -left), min(width, box.dims[0] * box.bits // 8 - left)
    if stores:  # as measured on an H100
        for axis in range(len(box.dims)):
            if _coordinate(op, warp, lane, axis) < 0:
                illegal(run, warp, Illegal.NEGATIVE.value, axis)
                return
        if end > 0 and end % LINE_BYTES:
            complain(run, warp, Ask.RAGGED.value, -end % LINE_BYTES, 0, 0)
            end += -end % LINE_BYTES
    for row in range(box.piece_bytes * len(box.pieces) // width):
        address, rest, inside = box.start + left + start, row, start < end
        for axis in range(1, len(box.dims)):
            index = _coordinate(op, warp, lane, axis) + rest % box.shape[axis] * box.steps[axis]
            inside &= 0 <= index < box.dims[axis]
            address, rest = address + index * box.strides[axis], rest // box.shape[axis]
        staged = staging_of(run) + row * width
        if not stores and not (inside and end - start == width):
            fill(staged, width, box.filling)
        if inside:
            host = locate(run, warp, lane, address, end - start, 1, stores)
            if stores:
                _put(run, box.kernel, itemsize, host, staged + start, end - start)
            else:
                copy_bytes(staged + start, host, end - start)
                if box.kernel:
                    _put(run, box.kernel, itemsize, staged + start, host, end - start)


@inlined
def _piece(pieces: int, index: int) -> int:
    """Where that piece of run.staging lies. With no table they are in order."""
    return peek(pieces + 4 * index, 4) if pieces else LINE_BYTES * index


@internal
def _stage(
    run: Run, warp: Warp, host: int, pieces: int, size: int, agent: int, swizzle: int
) -> None:
    count = 0
    for offset in range(0, size, LINE_BYTES):
        place = host + _piece(pieces, offset // LINE_BYTES)
        copy_bytes(staging_of(run) + offset, place, LINE_BYTES)
        count = note(run, count, 0, place, LINE_BYTES)
    touch_noted(run, warp, 0, count, READ, agent, swizzle)


@internal
def _put(run: Run, kernel: int, itemsize: int, target: int, origin: int, size: int) -> None:
    if not kernel:
        copy_bytes(target, origin, size)
        return
    for start in range(0, size, WARP_SIZE * itemsize):
        count = min(WARP_SIZE, (size - start) // itemsize)
        for lane in range(count):
            run.rows[0, lane] = peek(target + start + lane * itemsize, itemsize)
            run.rows[1, lane] = peek(origin + start + lane * itemsize, itemsize)
        combine(run, kernel, (1 << count) - 1)
        for lane in range(count):
            poke(target + start + lane * itemsize, itemsize, run.rows[0, lane])


@internal
def _deliver(
    run: Run, op: Op, warp: Warp, lane: int, pieces: int, size: int, step: int, span: int,
    alignment: int, swizzle: int,
) -> None:  # fmt: skip
    """From run.staging to shared memory in pieces of `step` bytes, completing on an mbarrier."""
    state, everyone = run.state, len(run.deliveries)
    several, ctas = op.mode & (MULTICASTS | TO_ALL), 1
    if op.mode & MULTICASTS:
        ctas = mbarriers.cta_mask(run, warp, source(op, warp, 0)[lane])
    elif op.mode & TO_ALL:
        ctas = (1 << everyone) - 1
    for cta in range(everyone):
        if not ctas >> cta & 1:
            continue
        target, barrier = run.addresses[0, lane], run.addresses[2, lane]
        in_pair = np.int64(op.mode & IN_PAIRS != 0)  # then either CTA's mbarrier will do
        if several:
            target = in_rank(target, cta)
            barrier = in_rank(barrier, cta & ~in_pair | rank_of(barrier) & in_pair)  # type: ignore[arg-type]
        host, slot = locate(run, warp, lane, target, span, alignment, True), 0
        if host != void_of(run) and rank_of(target) | in_pair != rank_of(barrier) | in_pair:
            illegal(run, warp, Illegal.FOREIGN_MBARRIER.value, rank_of(barrier))
        else:
            slot = mbarriers.find(run, warp, lane, barrier)
        agent, count = mbarriers.agent_of(run, warp, slot) if slot else 0, 0
        for index in range(size // step):
            place, offset = host + _piece(pieces, index), index * step
            if step == LINE_BYTES and not op.target:
                copy_bytes(place, staging_of(run) + offset, LINE_BYTES)
            else:
                _put(run, op.target, op.size, place, staging_of(run) + offset, step)
            count = note(run, count, 0, place, step)
        if agent:
            touch_noted(run, warp, 0, count, ATOMIC if op.target else WRITE, agent, swizzle)
            clocks.release(state, slot, warp.agent)
            clocks.vouch(state, slot, agent)
            mbarriers.count(run, warp, slot, 0, -size)
