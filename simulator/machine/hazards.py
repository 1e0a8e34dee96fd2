"""The rules that order accesses to memory. They never depend on timing.

A footprint is [line, (its number, a mask of its bytes)]. Warps are `first` to `first + count`.
"""

import numpy as np
from numpy.typing import NDArray

from tcsim.machine.state import (
    AGENTS_PER_CTA,
    FENCED,
    LINE_BYTES,
    MASK_BITS,
    ORDERED,
    QUEUE,
    READ,
    SITE_BITS,
    WRITE,
    State,
)  # fmt: skip
from tcsim.numerics.jit import compiled

Footprint = NDArray[np.int32]

NONE, UNORDERED, UNFINISHED, UNFENCED = range(4)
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
    state: State, lines: Footprint, origin: int, access: int, agent: int, first: int, count: int
) -> tuple[int, int, int, int, int]:
    """An earlier access that this one may overtake: what is missing, and its kind, agent, site
    and byte. `origin` is the first line of the CTA's memory."""
    for earlier in (WRITE, READ):
        for other in range(len(state.now) if access == WRITE or earlier == WRITE else 0):
            if other == agent or not state.latest[earlier, other]:
                continue
            ordered = _known(state, ORDERED, first, count, other)
            crosses_proxy = _is_queue(agent) and not _is_queue(other) and earlier == WRITE
            safe = _known(state, FENCED, first, count, other) if crosses_proxy else ordered
            for index in range(len(lines) if state.latest[earlier, other] > safe else 0):
                mark = state.marks[earlier, other, origin + lines[index, 0]]
                stamp, common = mark >> _STAMP_SHIFT, mark & lines[index, 1]
                if stamp > safe and common:
                    missing = UNFENCED if stamp <= ordered else UNORDERED
                    if _is_queue(other) and stamp > state.clocks[ORDERED, other - QUEUE, other]:
                        missing = UNFINISHED
                    site = mark >> MASK_BITS & (1 << SITE_BITS) - 1
                    return missing, earlier, other, site, _first_byte(lines[index, 0], common)
    return NONE, 0, 0, 0, 0


@compiled
def first_unwritten(state: State, lines: Footprint, origin: int) -> int:
    """The address of a byte that nothing wrote, or -1."""
    for index in range(len(lines)):
        missing = np.int64(lines[index, 1]) & ~np.int64(state.written[origin + lines[index, 0]])
        if missing:
            return _first_byte(lines[index, 0], int(missing))
    return -1


@compiled
def record(state: State, lines: Footprint, origin: int, access: int, agent: int, site: int) -> None:
    stamp = np.int64(state.now[agent])
    state.latest[access, agent] = stamp
    marks = state.marks[access, agent]
    for index in range(len(lines)):
        line, mask = origin + lines[index, 0], np.int64(lines[index, 1])
        if access == WRITE:
            state.written[line] |= mask
        if marks[line] >> _STAMP_SHIFT == stamp:
            mask |= marks[line] & (1 << MASK_BITS) - 1
        marks[line] = stamp << _STAMP_SHIFT | site << MASK_BITS | mask


@compiled
def barrier(state: State, first: int, count: int) -> None:
    """Whatever one of the warps has done or knows of comes before what any of them does next."""
    for warp in range(first, first + count):
        if not _is_queue(warp):
            _tick(state, warp)
    for kind in (ORDERED, FENCED):
        joined = state.clocks[kind, first]
        for warp in range(first + 1, first + count):
            for agent in range(len(joined)):
                joined[agent] = max(joined[agent], state.clocks[kind, warp, agent])
        for warp in range(first + 1, first + count):
            for agent in range(len(joined)):
                state.clocks[kind, warp, agent] = joined[agent]


@compiled
def proxy_fence(state: State, first: int, count: int) -> None:
    """The stores that these warps know of become visible to asynchronous work that follows."""
    for warp in range(first, first + count):
        _tick(state, warp)
        for agent in range(len(state.now)):
            state.clocks[FENCED, warp, agent] = state.clocks[ORDERED, warp, agent]


@compiled
def commit(state: State, queue: int) -> None:
    """Close a group of all the work issued so far."""
    groups = state.groups[queue]
    for age in range(len(groups) - 1, 0, -1):
        groups[age] = groups[age - 1]
    groups[0] = state.now[queue] - 1


@compiled
def wait(state: State, queue: int, pending: int, first: int, count: int) -> None:
    """All but the newest `pending` groups are finished, and these warps know it."""
    for warp in range(first, first + count):
        known = state.clocks[ORDERED, warp, queue]
        state.clocks[ORDERED, warp, queue] = max(known, state.groups[queue, pending])


@compiled
def _tick(state: State, warp: int) -> None:
    state.clocks[ORDERED, warp, warp] = state.now[warp]
    state.now[warp] += 1


@compiled
def _known(state: State, kind: int, first: int, count: int, other: int) -> int:
    """The latest stamp of `other` that all of the warps know of."""
    known = 1 << 31
    for warp in range(first, first + count):
        own = kind == ORDERED and warp == other
        known = min(known, state.now[warp] if own else state.clocks[kind, warp, other])
    return known


@compiled
def _is_queue(agent: int) -> bool:
    return agent % AGENTS_PER_CTA >= QUEUE


@compiled
def _first_byte(line: int, mask: int) -> int:
    byte = 0
    while not mask >> byte & 1:
        byte += 1
    return line * LINE_BYTES + byte
