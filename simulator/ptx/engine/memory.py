"""Loads, stores, atomics and cp.async."""

from typing import Any

import numpy as np

from tcsim.isa.targets import MAX_WARPS, WARP_SIZE
from tcsim.machine import clocks
from tcsim.machine.state import ASYNC, ATOMIC, LINE_BYTES, POLL, READ, REWRITE, SMALL_COPY, WRITE
from tcsim.numerics.jit import inlined, internal
from tcsim.ptx.engine.calls import Illegal, illegal, mixed
from tcsim.ptx.engine.operands import combine, find_addresses, is_shared, locate, result, source
from tcsim.ptx.engine.raw import copy_bytes, fill, lowest_lane, peek, poke
from tcsim.ptx.engine.records import (
    FLAG_SLOT,
    LOCAL,
    LOW_WORD,
    SEGMENT_SHIFT,
    STAGING_BYTES,
    UNDEFINED,
    Op,
    Run,
    Warp,
)
from tcsim.ptx.engine.shared import count_banks, note, touch_noted

# Bits of `mode`. A strong access is volatile, relaxed or more: others may make it at the same time.
STRONG, RELEASES = 1, 2
_FLAG_SHIFT, _SEVERAL = 4, -1  # flags are told apart by their 16 bytes


def load(run: Run, op: Op, warp: Warp, active: int) -> int:
    size, span, count = op.size, op.size * op.count, 0
    spare = (64 - 8 * size) * op.signed
    find_addresses(run, op, warp, 0)
    for lane in range(WARP_SIZE):
        if active >> lane & 1:
            host = locate(run, warp, lane, run.addresses[0, lane], span, span, False)
            count = note(run, count, 0, host, span)
            for index in range(op.count):
                result(op, warp, index)[lane] = peek(host + index * size, size) << spare >> spare
    if count:
        count_banks(run, warp, active, span, False)
    touch_noted(run, warp, 0, count, POLL if op.mode & STRONG else READ, warp.agent, 0)
    if op.mode & STRONG:
        _subscribe(run, warp, active)
        _poll(run, warp, active)
    return 0


def store(run: Run, op: Op, warp: Warp, active: int) -> int:
    size, span, changes, repeats = op.size, op.size * op.count, 0, WARP_SIZE
    find_addresses(run, op, warp, 0)
    for lane in range(WARP_SIZE):
        if active >> lane & 1:
            host, changed = locate(run, warp, lane, run.addresses[0, lane], span, span, True), False
            for index in range(op.count):
                place = host + index * size
                before = peek(place, size)
                poke(place, size, source(op, warp, index)[lane])
                changed |= peek(place, size) != before
            if changed or op.mode & STRONG:
                changes = note(run, changes, 0, host, span)
            else:
                repeats = note(run, repeats, WARP_SIZE, host, span)
    if _lanes_disagree(run, op, warp, active):
        op.ran |= UNDEFINED
    if changes or repeats > WARP_SIZE:
        count_banks(run, warp, active, span, True)
    touch_noted(run, warp, 0, changes, ATOMIC if op.mode & STRONG else WRITE, warp.agent, 0)
    touch_noted(run, warp, WARP_SIZE, repeats, REWRITE, warp.agent, 0)
    if op.mode & RELEASES:
        _publish(run, warp, active)
    if run.addresses[0, lowest_lane(active)] >> SEGMENT_SHIFT != LOCAL:
        run.idle = 0
    return 0


@internal
def _lanes_disagree(run: Run, op: Op, warp: Warp, active: int) -> bool:
    """Whether two of them store different values at one address."""
    addresses, highest, spare = run.addresses[0], -1, 64 - 8 * op.size
    for lane in range(WARP_SIZE):
        address = addresses[lane]
        if not active >> lane & 1 or address >> SEGMENT_SHIFT == LOCAL:
            continue
        for other in range(lane if address <= highest else 0):
            for index in range(op.count if addresses[other] == address else 0):
                values = source(op, warp, index)
                if (values[lane] ^ values[other]) << spare and active >> other & 1:
                    return True
        highest = max(highest, address)
    return False


def atomic(run: Run, op: Op, warp: Warp, active: int) -> int:
    """Lanes go in rising order. `target` combines in global memory, and `second` in shared."""
    size, span, count, rows, changed = op.size, op.size * op.count, 0, run.rows, False
    find_addresses(run, op, warp, 0)
    for lane in range(WARP_SIZE):
        if active >> lane & 1:
            address = run.addresses[0, lane]
            host = locate(run, warp, lane, address, span, span, True)
            count = note(run, count, 0, host, span)
            for index in range(op.count):
                rows[0, index] = rows[3, index] = peek(host + index * size, size)
                rows[1, index] = source(op, warp, index)[lane]
                rows[2, index] = source(op, warp, op.sources - 1)[lane]
            combine(run, op.second if is_shared(address) else op.target, (1 << op.count) - 1)
            for index in range(op.count):
                poke(host + index * size, size, rows[0, index])
                changed |= peek(host + index * size, size) != rows[3, index]
                if op.results:
                    result(op, warp, index)[lane] = rows[3, index]
    touch_noted(run, warp, 0, count, ATOMIC, warp.agent, 0)
    if op.results:
        _subscribe(run, warp, active)
    if op.mode & RELEASES:
        _publish(run, warp, active)
    if op.results and not changed:
        _poll(run, warp, active)
    run.idle = 0
    return 0


@inlined
def _flag(run: Run, lane: int) -> Any:
    return run.flags[mixed(0, run.addresses[0, lane] >> _FLAG_SHIFT) & len(run.flags) - 1]


@internal
def _publish(run: Run, warp: Warp, active: int) -> None:
    clocks.release(run.state, FLAG_SLOT, warp.agent)
    clocks.complete(run.state, FLAG_SLOT)
    for lane in range(WARP_SIZE):
        if active >> lane & 1:
            flag, place = _flag(run, lane), run.addresses[0, lane] >> _FLAG_SHIFT
            flag.place = place if flag.place in (0, place) else _SEVERAL
            flag.agent = warp.agent + 1 if flag.agent in (0, warp.agent + 1) else _SEVERAL
    run.published = 1


@internal
def _subscribe(run: Run, warp: Warp, active: int) -> None:
    """All flags share one clock, so a read of any that another warp released learns from all."""
    for lane in range(WARP_SIZE):
        flag = _flag(run, lane)
        released = flag.place in (_SEVERAL, run.addresses[0, lane] >> _FLAG_SHIFT)
        if active >> lane & 1 and released and flag.agent != warp.agent + 1:
            clocks.acquire(run.state, FLAG_SLOT, warp.agent)
            return


@internal
def _poll(run: Run, warp: Warp, active: int) -> None:
    """It may be waiting for another's store, so the others get a turn."""
    address = run.addresses[0, lowest_lane(active)]
    run.polls += address == warp.polled and not is_shared(address)
    warp.polled, run.idle = address, 0
    warp.stalled |= active


def zero(run: Run, op: Op, warp: Warp, active: int) -> int:
    """st.bulk."""
    find_addresses(run, op, warp, 0)
    for lane in range(WARP_SIZE):
        if active >> lane & 1:
            size, count = source(op, warp, 0)[lane] & LOW_WORD, 0
            if size % 8 or size > STAGING_BYTES:
                illegal(run, warp, Illegal.SIZE.value, size)
                return 0
            host = locate(run, warp, lane, run.addresses[0, lane], size, 8, True)
            fill(host, size, 0)
            for offset in range(0, size, 8):
                count = note(run, count, 0, host + offset, 8)
            touch_noted(run, warp, 0, count, WRITE, warp.agent, 0)
    return 0


def copy_async(run: Run, op: Op, warp: Warp, active: int) -> int:
    """The source is how many bytes to read, or if `mode` is set, whether to read none."""
    size, count, given = op.size, 0, source(op, warp, 0)
    find_addresses(run, op, warp, 0)
    find_addresses(run, op, warp, 1)
    for lane in range(WARP_SIZE):
        if active >> lane & 1:
            read = size * (~given[lane] & 1) if op.mode else given[lane] & LOW_WORD
            if read > size:
                illegal(run, warp, Illegal.SOURCE_SIZE.value, read)
                return 0
            host = locate(run, warp, lane, run.addresses[0, lane], size, size, True)
            count = note(run, count, 0, host, size)
            if read < size:
                fill(host, size, 0)
            if read:
                origin = locate(run, warp, lane, run.addresses[1, lane], read, size, False)
                if read == LINE_BYTES:
                    copy_bytes(host, origin, LINE_BYTES)
                else:
                    copy_bytes(host, origin, read)
    count_banks(run, warp, active, size, True)
    touch_noted(run, warp, 0, count, WRITE, warp.agent + ASYNC * MAX_WARPS, SMALL_COPY)
    return 0


def read_clock(run: Run, op: Op, warp: Warp, active: int) -> int:
    """The warp's count of instructions stands in for time."""
    result(op, warp, 0)[:] = np.int64(warp.executed)
    return 0
