"""The rules that order accesses to memory. They never depend on timing.

A footprint is [line, (its number, a mask of its bytes)], counted from the line `origin`. The access
is made by `agent`, for the warps `first` to `first + count`.
"""

import numpy as np
from numpy.typing import NDArray

from tcsim.machine.clocks import known, pipelined_after, role_of, warp_of
from tcsim.machine.state import (
    ACQUIRED,
    ASYNC,
    ATOMIC,
    COPY,
    DELIVERY,
    FENCED,
    LINE_BYTES,
    LOAD,
    MASK_BITS,
    MMA,
    ORDERED,
    RAW_COPY,
    READ,
    REWRITE,
    SHIFT,
    SITE_BITS,
    SMALL_COPY,
    SWIZZLE_BITS,
    WARP,
    WRITE,
    State,
)  # fmt: skip
from tcsim.numerics.jit import allocating, compiled, inlined

Footprint = NDArray[np.int32]

# What is missing between two accesses, from the mildest on.
NOTHING, THREAD_FENCE, ASYNC_FENCE, PIPELINE, PROXY_FENCE, BARRIER, WAIT = range(7)
_STAMP_SHIFT = MASK_BITS + SITE_BITS


@allocating
def footprint(bit_numbers: NDArray[np.int32], bits: int) -> Footprint:
    """Of elements that start at those bits."""
    lowest = bit_numbers.min() // 8 // LINE_BYTES
    masks = np.zeros((bit_numbers.max() + bits) // 8 // LINE_BYTES + 1 - lowest, np.int32)
    for number in bit_numbers:
        for byte in range(number // 8, (number + bits + 7) // 8):
            masks[byte // LINE_BYTES - lowest] |= 1 << byte % LINE_BYTES
    lines = np.empty((len(masks), 2), np.int32)
    count = 0
    for index in range(len(masks)):
        lines[count, 0], lines[count, 1] = lowest + index, masks[index]
        count += masks[index] != 0
    return lines[:count]


@compiled
def find_conflict(
    state: State, lines: Footprint, origin: int, in_tensor: bool, access: int, agent: int,
    follows: int, first: int, count: int,
) -> tuple[int, int, int, int, int, int]:  # fmt: skip
    """The worst earlier access that this one may overtake: what is missing; that access's kind,
    agent and site; and the first and last byte at which as much is missing.

    `follows` is a mask of the roles that it is pipelined after.
    """
    worst, culprit, culprit_site, first_byte, last_byte = NOTHING, 0, 0, 0, 0
    mine, per_cta = role_of(agent), state.marks.shape[1]
    lowest, highest = 1 << 31, -1
    for index in range(len(lines)):
        lowest, highest = min(lowest, lines[index, 0]), max(highest, lines[index, 0])
    for row in range(state.rows):
        owner = state.owners[row]
        other, earlier, shift = owner.agent, owner.access, origin - owner.cta * per_cta
        theirs = role_of(other)
        if (
            highest + shift < 0
            or lowest + shift >= per_cta
            or not _clash(earlier, access)
            or (access == REWRITE and earlier == WRITE and theirs == WARP)
            or (other == agent and mine != COPY and mine != SHIFT and mine != DELIVERY)
        ):
            continue
        own = theirs != DELIVERY and warp_of(other) == first
        ordered = safe = known(state, ORDERED, first, count, other)
        fence = THREAD_FENCE if in_tensor else ASYNC_FENCE if theirs == ASYNC else PROXY_FENCE
        if follows:
            ordered = max(ordered, pipelined_after(state, first, follows, other))
        if in_tensor and mine != WARP and theirs != WARP:
            safe = min(ordered, known(state, ACQUIRED, first, count, other))
            if own and theirs < LOAD:
                safe = max(safe, pipelined_after(state, first, follows, other))
        elif not in_tensor and access == READ and _is_generic(theirs) and not _is_generic(mine):
            safe = known(state, FENCED, first, count, other)
        if owner.latest <= safe:
            continue
        marks, least = state.marks[row], safe + 1 << _STAMP_SHIFT
        for index in range(len(lines)):
            line = np.uint64(lines[index, 0] + shift)
            if line >= np.uint64(per_cta) or marks[line] < least:
                continue
            stamp, common = marks[line] >> _STAMP_SHIFT, marks[line] & lines[index, 1]
            copy = state.delivered[origin + lines[index, 0]] & (1 << SWIZZLE_BITS) - 1
            if not common or (stamp <= ordered and copy > SMALL_COPY * (theirs == ASYNC)):
                continue  # what a later copy has replaced needs no fence
            missing = fence if stamp <= ordered else BARRIER
            if missing == BARRIER and theirs != WARP and not _is_awaited(state, other, stamp):
                missing = PIPELINE if own and MMA <= mine < LOAD and theirs < LOAD else WAIT
            if missing > worst:
                worst, culprit = missing, row
                culprit_site = marks[line] >> MASK_BITS & (1 << SITE_BITS) - 1
                first_byte = last_byte = _first_byte(lines[index, 0], common)
            if missing == worst:
                last_byte = max(last_byte, (lines[index, 0] + 1) * LINE_BYTES - 1)
                if missing == PROXY_FENCE:
                    first_byte = min(first_byte, _first_byte(lines[index, 0], common))
    owner = state.owners[culprit]
    return worst, owner.access, owner.agent, culprit_site, first_byte, last_byte


@inlined
def _clash(earlier: int, access: int) -> bool:
    if earlier == WRITE or access in (WRITE, REWRITE):
        return True
    return (earlier == READ and access == ATOMIC) or (earlier == ATOMIC and access == READ)


@inlined
def _is_generic(role: int) -> bool:
    """Whether it uses the same proxy as ordinary loads and stores."""
    return role in (WARP, ASYNC)


@inlined
def _is_awaited(state: State, queue: int, stamp: int) -> bool:
    return role_of(queue) != DELIVERY and stamp <= state.clocks[ORDERED, warp_of(queue), queue]


@compiled
def other_swizzle(state: State, lines: Footprint, origin: int, swizzle: int) -> int:
    """The index of a line that a tensor copy wrote under another swizzle, or -1."""
    delivered = state.delivered
    for index in range(len(lines)):
        theirs = delivered[origin + lines[index, 0]] & (1 << SWIZZLE_BITS) - 1
        if theirs > RAW_COPY and theirs != swizzle:
            return index
    return -1


@compiled
def first_unwritten(state: State, lines: Footprint, origin: int) -> int:
    """The address of a byte that nothing wrote, or -1."""
    for index in range(len(lines)):
        found = ~np.int64(state.written[origin + lines[index, 0]]) & lines[index, 1]
        if found:
            return _first_byte(lines[index, 0], found)
    return -1


@compiled
def reads_unspecified(state: State, lines: Footprint, origin: int) -> bool:
    """A cell that has changed since it was doubted was written through a raw view."""
    cells = state.memory.view(np.uint32)
    for index in range(len(lines)):
        line = origin + lines[index, 0]
        for cell in range(4 * line, 4 * line + 4):
            doubted = (state.unspecified[line] & lines[index, 1]) >> 4 * (cell % 4) & 0xF
            if doubted and cells[cell] == state.doubted_cells[cell]:
                return True
    return False


@compiled
def record(
    state: State, lines: Footprint, origin: int, access: int, agent: int, site: int, swizzle: int
) -> bool:
    """`swizzle` is a copy's, as an index of SWIZZLES. False if no row is left for marks."""
    access = WRITE if access == REWRITE else access
    stamp, per_cta = np.int64(state.now[agent]), state.marks.shape[1]
    written, unspecified, delivered = state.written, state.unspecified, state.delivered
    marks, start = state.marks[0], -per_cta
    for index in range(len(lines)):
        line, mask = origin + lines[index, 0], np.int64(lines[index, 1])
        if not start <= line < start + per_cta:
            cta = line // per_cta
            if not state.row_of[cta, access, agent]:
                if state.rows == len(state.owners):
                    return False
                fresh = state.owners[state.rows]
                fresh.cta, fresh.access, fresh.agent = cta, access, agent
                state.rows += 1
                state.row_of[cta, access, agent] = state.rows
            row = state.row_of[cta, access, agent] - 1
            state.owners[row].latest = stamp
            marks, start = state.marks[row], cta * per_cta
        if access in (WRITE, ATOMIC):
            written[np.uint64(line)] |= mask
            unspecified[np.uint64(line)] &= ~mask
            delivered[np.uint64(line)] = site << SWIZZLE_BITS | swizzle if swizzle else 0
        place = np.uint64(line - start)
        if marks[place] >> _STAMP_SHIFT == stamp:
            mask |= marks[place] & (1 << MASK_BITS) - 1
        marks[place] = stamp << _STAMP_SHIFT | site << MASK_BITS | mask
    return True


@compiled
def doubt_upper_halves(state: State, lines: Footprint, origin: int) -> None:
    """Of the cells whose lower halves are the footprint."""
    for index in range(len(lines)):
        line, upper = origin + lines[index, 0], lines[index, 1] << 2
        state.written[line] |= upper
        state.unspecified[line] |= upper
        for cell in range(4 * line, 4 * line + 4):
            if upper >> 4 * (cell % 4) & 0xF:
                state.doubted_cells[cell] = state.memory.view(np.uint32)[cell]


@inlined
def _first_byte(line: int, mask: int) -> int:
    byte = 0
    while not mask >> byte & 1:
        byte += 1
    return line * LINE_BYTES + byte
