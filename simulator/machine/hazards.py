"""The rules that order accesses to memory. They never depend on timing.

A footprint is [line, (its number, a mask of its bytes)], counted from the line `origin`. The access
is made by `agent`, for the warps `first` to `first + count`.
"""

import numpy as np
from numpy.typing import NDArray

from tcsim.machine.clocks import known, pipelined_after, role_of, warp_of
from tcsim.machine.state import (
    ACQUIRED,
    COPY,
    FENCED,
    LINE_BYTES,
    LOAD,
    MASK_BITS,
    MMA,
    ORDERED,
    READ,
    SHIFT,
    SITE_BITS,
    WARP,
    WRITE,
    State,
)  # fmt: skip
from tcsim.numerics.jit import compiled

Footprint = NDArray[np.int32]

# What is missing between two accesses, from the mildest on.
NOTHING, THREAD_FENCE, PIPELINE, PROXY_FENCE, BARRIER, WAIT = range(6)
_STAMP_SHIFT = MASK_BITS + SITE_BITS


@compiled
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
) -> tuple[int, int, int, int, int]:  # fmt: skip
    """The worst earlier access that this one may overtake: what is missing, and that access's kind,
    agent, site and byte. `follows` is a mask of the roles that it is pipelined after."""
    worst = NOTHING, 0, 0, 0, 0
    for earlier in (WRITE, READ):
        for other in range(len(state.now) if access == WRITE or earlier == WRITE else 0):
            mine, theirs, own = role_of(agent), role_of(other), warp_of(other) == first
            overtakes_itself = mine in (COPY, SHIFT)
            if not state.latest[earlier, other] or (other == agent and not overtakes_itself):
                continue
            ordered = safe = known(state, ORDERED, first, count, other)
            fence = THREAD_FENCE if in_tensor else PROXY_FENCE
            if follows:
                ordered = max(ordered, pipelined_after(state, first, follows, other))
            if in_tensor and mine != WARP and theirs != WARP:
                acquired = known(state, ACQUIRED, first, count, other)
                safe = min(ordered, acquired)
                if own and theirs < LOAD:
                    safe = max(safe, pipelined_after(state, first, follows, other))
            elif not in_tensor and mine != WARP and theirs == WARP and earlier == WRITE:
                safe = known(state, FENCED, first, count, other)
            for index in range(len(lines) if state.latest[earlier, other] > safe else 0):
                mark = state.marks[earlier, other, origin + lines[index, 0]]
                stamp, common = mark >> _STAMP_SHIFT, mark & lines[index, 1]
                if stamp <= safe or not common:
                    continue
                missing = fence if stamp <= ordered else BARRIER
                if (
                    stamp > ordered
                    and theirs != WARP
                    and stamp > state.clocks[ORDERED, warp_of(other), other]
                ):
                    missing = PIPELINE if own and MMA <= mine < LOAD and theirs < LOAD else WAIT
                if missing > worst[0]:
                    site = mark >> MASK_BITS & (1 << SITE_BITS) - 1
                    worst = missing, earlier, other, site, _first_byte(lines[index, 0], common)
    return worst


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
def record(state: State, lines: Footprint, origin: int, access: int, agent: int, site: int) -> None:
    stamp = np.int64(state.now[agent])
    state.latest[access, agent] = stamp
    marks = state.marks[access, agent]
    for index in range(len(lines)):
        line, mask = origin + lines[index, 0], np.int64(lines[index, 1])
        if access == WRITE:
            state.written[line] |= mask
            state.unspecified[line] &= ~mask
        if marks[line] >> _STAMP_SHIFT == stamp:
            mask |= marks[line] & (1 << MASK_BITS) - 1
        marks[line] = stamp << _STAMP_SHIFT | site << MASK_BITS | mask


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


@compiled
def _first_byte(line: int, mask: int) -> int:
    byte = 0
    while not mask >> byte & 1:
        byte += 1
    return line * LINE_BYTES + byte
