"""An instruction's registers and addresses."""

import numpy as np
from numpy.typing import NDArray

from tcsim.isa.targets import WARP_SIZE
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.kernels.inline import address_of
from tcsim.ptx.engine.calls import Ask, complain
from tcsim.ptx.engine.raw import call, fill, view
from tcsim.ptx.engine.records import (
    GENERIC,
    GLOBAL,
    LOCAL,
    LOW_WORD,
    NARROW,
    NOT_GLOBAL,
    NOT_OWN,
    OWN_SHARED,
    RANK_SHIFT,
    SEGMENT_SHIFT,
    SHARED,
    Op,
    Run,
    Warp,
)

Row = NDArray[np.int64]
_OFFSET = (1 << SEGMENT_SHIFT) - 1
SHARED_OFFSET = (1 << RANK_SHIFT) - 1


@inlined
def entry(op: Op, index: int) -> int:
    return int(np.int64(view(op.operands + 4 * index, 1, np.int32)[0]))


@inlined
def result(op: Op, warp: Warp, index: int) -> Row:
    return view(warp.registers + entry(op, index), WARP_SIZE, np.int64)  # type: ignore[no-any-return]


@inlined
def source(op: Op, warp: Warp, index: int) -> Row:
    return result(op, warp, op.results + index)


@inlined
def true_lanes(row: Row) -> int:
    mask = 0
    for lane in range(WARP_SIZE):
        mask |= (row[lane] & 1) << lane
    return mask


@inlined
def set_lanes(row: Row, lanes: int, value: int) -> None:
    for lane in range(WARP_SIZE):
        if lanes >> lane & 1:
            row[lane] = value


@internal
def find_addresses(run: Run, op: Op, warp: Warp, index: int) -> None:
    """Fills run.addresses[index] with that address operand, as generic addresses."""
    first = op.results + op.sources + 3 * index
    base, offset, space = (
        result(op, warp, first),
        result(op, warp, first + 1)[0],
        entry(op, first + 2),
    )
    found, own = run.addresses[index], warp.cta << RANK_SHIFT
    width, space = LOW_WORD if space & NARROW else -1, space & ~NARROW
    for lane in range(WARP_SIZE):
        address = base[lane] + offset & width
        if space == GLOBAL:
            if SHARED <= address >> SEGMENT_SHIFT <= LOCAL:
                address = NOT_GLOBAL << SEGMENT_SHIFT | address & _OFFSET
        elif space == OWN_SHARED:
            rank = address & LOW_WORD & ~SHARED_OFFSET
            foreign = rank != 0 and rank != own
            address &= LOW_WORD
            address |= NOT_OWN << SEGMENT_SHIFT if foreign else SHARED << SEGMENT_SHIFT | own
        elif space != GENERIC:
            address = space << SEGMENT_SHIFT | address & LOW_WORD
        found[lane] = address


@inlined
def is_shared(address: int) -> bool:
    return address >> SEGMENT_SHIFT == SHARED


@inlined
def rank_of(address: int) -> int:
    return (address & _OFFSET) >> RANK_SHIFT


@inlined
def in_rank(address: int, rank: int) -> int:
    return address & ~_OFFSET | rank << RANK_SHIFT | address & SHARED_OFFSET


@inlined
def locate(
    run: Run, warp: Warp, lane: int, address: int, size: int, alignment: int, writes: bool
) -> int:
    """Where those bytes are on the host. If they have no place, that is reported, and they get
    one that holds zeros."""
    number, offset = address >> SEGMENT_SHIFT, address & _OFFSET
    if address & alignment - 1:
        return _stray(run, warp, Ask.MISALIGNED.value, lane, address, size, alignment)
    if number == SHARED:
        rank, offset, state = offset >> RANK_SHIFT, offset & SHARED_OFFSET, run.state
        if rank < len(state.allocated) and run.shared_start <= offset <= run.shared_bytes - size:
            start = address_of((state.memory,)) + rank * 16 * state.marks.shape[1]
            return int(start + offset)
    elif number == LOCAL:
        if offset + size <= run.local_bytes:
            return int(warp.local + lane * run.local_bytes + offset)
    elif 0 <= number < len(run.segments):
        segment = run.segments[number]
        if segment.start <= offset and offset + size <= segment.end:
            if segment.writable or not writes:
                return int(segment.host + offset)
            return _stray(run, warp, Ask.READ_ONLY.value, lane, address, size, size)
    return _stray(run, warp, Ask.OUT_OF_BOUNDS.value, lane, address, size, size)


@internal
def _stray(run: Run, warp: Warp, what: int, lane: int, address: int, size: int, detail: int) -> int:
    complain(run, warp, what, lane, address, detail)
    fill(void_of(run), size, 0)
    return void_of(run)


@inlined
def void_of(run: Run) -> int:
    return address_of((run.void,))


@inlined
def staging_of(run: Run) -> int:
    return address_of((run.staging,))


@inlined
def combine(run: Run, kernel: int, lanes: int) -> None:
    """Row 0 of run.rows becomes a scalar kernel's result on the rows from 0 on."""
    rows, offsets = address_of((run.rows,)), address_of((run.row_offsets,))
    call(kernel, (rows, offsets, lanes))
