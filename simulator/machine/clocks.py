"""What fences, waits and barriers make known to whom. Warps are `first` to `first + count`."""

import numpy as np
from numpy.typing import NDArray

from tcsim.isa.targets import MAX_WARPS
from tcsim.machine.state import (
    ACQUIRED,
    AGENTS_PER_CTA,
    BYTES,
    COMPLETED,
    DELIVERY,
    EXPECTED,
    FENCED,
    GATHERING,
    ISSUED,
    LOAD,
    MMA,
    ORDERED,
    PENDING,
    PHASE,
    RELEASED,
    WARP,
    State,
)  # fmt: skip
from tcsim.numerics.jit import compiled, inlined, internal


@inlined
def role_of(agent: int) -> int:
    return min(agent % AGENTS_PER_CTA // MAX_WARPS, DELIVERY)


@inlined
def warp_of(agent: int) -> int:
    return agent - role_of(agent) * MAX_WARPS


@inlined
def known(state: State, kind: int, first: int, count: int, other: int) -> int:
    """The latest stamp of `other` that all of the warps know of."""
    latest = 1 << 31
    for warp in range(first, first + count):
        own = kind == ORDERED and warp == other
        latest = min(latest, state.now[warp] if own else state.clocks[kind, warp, other])
    return latest


@internal
def pipelined_after(state: State, warp: int, follows: int, other: int) -> int:
    """The latest stamp of `other` that the warp's next work runs after, directly or through its own
    earlier work. `follows` is a mask of the roles that it is pipelined after."""
    latest = 0
    for role in range(MMA, LOAD):
        if follows >> role & 1:
            queue = warp + role * MAX_WARPS
            latest = max(latest, state.clocks[ISSUED, queue, other])
            if role_of(other) == role:
                issued = (
                    state.now[other] - 1 if other == queue else state.clocks[ISSUED, warp, other]
                )
                latest = max(latest, issued)
    return latest


@compiled
def enqueue(state: State, queue: int, follows: int) -> None:
    for other in range(len(state.now) if follows else 0):
        after = pipelined_after(state, warp_of(queue), follows, other)
        state.clocks[ISSUED, queue, other] = max(state.clocks[ISSUED, queue, other], after)
    state.now[queue] += 1


@compiled
def barrier(state: State, first: int, count: int) -> None:
    """Whatever one of the warps has done or knows of comes before what any of them does next."""
    for warp in range(first, first + count):
        if role_of(warp) == WARP:
            _tick(state, warp)
            for kind in range(ACQUIRED):
                _learn(state.clocks[kind, first], state.clocks[kind, warp])
    for warp in range(first + 1, first + count):
        for kind in range(ACQUIRED if role_of(warp) == WARP else 0):
            _learn(state.clocks[kind, warp], state.clocks[kind, first])


@compiled
def proxy_fence(state: State, first: int, count: int) -> None:
    """The stores that these warps know of become visible to asynchronous work that follows."""
    for warp in range(first, first + count):
        _tick(state, warp)
        _learn(state.clocks[FENCED, warp], state.clocks[ORDERED, warp])


@compiled
def commit_group(state: State, queue: int, holder: int) -> None:
    """Close a group of all the work issued so far. Warps that share a queue each hold their own."""
    groups = state.groups[holder]
    for age in range(len(groups) - 1, 0, -1):
        groups[age] = groups[age - 1]
    groups[0] = state.now[queue] - 1


@compiled
def wait_group(state: State, queue: int, holder: int, pending: int, first: int, count: int) -> None:
    """All but the newest `pending` groups are finished, and these warps know it."""
    for warp in range(first, first + count):
        before = state.clocks[ORDERED, warp, queue]
        state.clocks[ORDERED, warp, queue] = max(before, state.groups[holder, pending])


@compiled
def wait_all(state: State, role: int, first: int, count: int) -> None:
    """Each warp's own work of that kind is finished; it needs no fence to go on from there."""
    for warp in range(first, first + count):
        queue = warp + role * MAX_WARPS
        state.clocks[ORDERED, warp, queue] = state.now[queue] - 1
        state.clocks[ACQUIRED, warp, queue] = state.now[queue] - 1


@compiled
def fence_before_sync(state: State, first: int, count: int) -> None:
    for warp in range(first, first + count):
        if role_of(warp) == WARP:
            _learn(state.clocks[RELEASED, warp], state.clocks[ORDERED, warp])
            for role in range(MMA, LOAD):
                queue = warp + role * MAX_WARPS
                state.clocks[RELEASED, warp, queue] = state.now[queue] - 1


@compiled
def fence_after_sync(state: State, first: int, count: int) -> None:
    for warp in range(first, first + count):
        if role_of(warp) == WARP:
            _learn(state.clocks[ACQUIRED, warp], state.clocks[RELEASED, warp])


@compiled
def release(state: State, slot: int, warp: int) -> None:
    """Add what the warp has done or knows of to the phase that a barrier is gathering."""
    _tick(state, warp)
    for kind in range(ACQUIRED):
        _learn(state.barrier_clocks[slot, GATHERING, kind], state.clocks[kind, warp])


@compiled
def complete(state: State, slot: int) -> None:
    for kind in range(ACQUIRED):
        clocks = state.barrier_clocks[slot]
        _learn(clocks[COMPLETED, kind], clocks[GATHERING, kind])


@compiled
def acquire(state: State, slot: int, warp: int) -> None:
    """Learn from a barrier's completed phases."""
    for kind in range(ACQUIRED):
        _learn(state.clocks[kind, warp], state.barrier_clocks[slot, COMPLETED, kind])


@compiled
def follows_completed(state: State, slot: int, warp: int) -> bool:
    """Whether the warp comes after every arrival of a barrier's completed phases."""
    theirs, mine, behind = (
        state.barrier_clocks[slot, COMPLETED, ORDERED],
        state.clocks[ORDERED, warp],
        False,
    )
    for first in range(0, len(mine), AGENTS_PER_CTA):
        for other in range(first, first + MAX_WARPS):
            behind |= theirs[other] > mine[other]
    return not behind


@compiled
def vouch(state: State, slot: int, queue: int) -> None:
    """This phase completes after all of the queue's work so far."""
    state.barrier_clocks[slot, GATHERING, ORDERED, queue] = state.now[queue]
    state.now[queue] += 1


@compiled
def announce(state: State, slot: int, warp: int, commits: bool) -> None:
    """What an arrival makes known. That of a commit also vouches for the warp's tcgen05 work."""
    release(state, slot, warp)
    if commits:
        gathered = state.barrier_clocks[slot, GATHERING]
        for role in range(MMA, LOAD):
            queue = warp + role * MAX_WARPS
            for kind in (ORDERED, RELEASED):
                _learn(gathered[kind], state.clocks[ISSUED, queue])
                gathered[kind, queue] = state.now[queue] - 1
        _learn(gathered[RELEASED], state.clocks[ORDERED, warp])


@compiled
def count_down(state: State, slot: int, arrivals: int, size: int) -> None:
    """An mbarrier's phase completes once neither arrivals nor bytes are outstanding."""
    counts = state.mbarriers[slot]
    counts[PENDING] -= arrivals
    counts[BYTES] -= size
    if counts[PENDING] == 0 and counts[BYTES] == 0:
        counts[PENDING], counts[PHASE] = counts[EXPECTED], counts[PHASE] + 1
        complete(state, slot)


@compiled
def try_wait(state: State, slot: int, parity: int, first: int, count: int) -> bool:
    """Whether the last phase of that parity is complete. If so, the warps learn from it."""
    if state.mbarriers[slot, PHASE] % 2 == parity:
        return False
    for warp in range(first, first + count):
        acquire(state, slot, warp)
    return True


@internal
def _learn(mine: NDArray[np.int32], theirs: NDArray[np.int32]) -> None:
    for agent in range(len(mine)):
        mine[agent] = max(mine[agent], theirs[agent])


@internal
def _tick(state: State, warp: int) -> None:
    state.clocks[ORDERED, warp, warp] = state.now[warp]
    state.now[warp] += 1
    for role in range(MMA, LOAD):
        queue = warp + role * MAX_WARPS
        state.clocks[ISSUED, warp, queue] = state.now[queue] - 1
