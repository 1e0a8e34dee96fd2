"""Fences, and the commits and waits of asynchronous work. They only move clocks."""

from tcsim.machine import clocks
from tcsim.machine.agents import Role, queue_of, wgmma_queue_of
from tcsim.machine.clocks import MAX_PENDING_GROUPS, Clock
from tcsim.machine.faults import Issuer
from tcsim.machine.state import State
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.records import Code
from tcsim.numerics.routines import routine


class Order(Code):
    """What an instruction orders."""

    COMMIT_GROUP = 0
    WAIT_GROUP = 1
    WAIT_ALL = 2
    PROXY_FENCE = 3
    FENCE_BEFORE_SYNC = 4
    FENCE_AFTER_SYNC = 5
    WGMMA_FENCE = 6


# By the `action` of an instruction's table: what it orders, and whose work.
ORDERS = {
    "commit_group": (Order.COMMIT_GROUP, Role.MMA),
    "wait_group": (Order.WAIT_GROUP, Role.MMA),
    "wait_loads": (Order.WAIT_ALL, Role.TENSOR_LOAD),
    "wait_stores": (Order.WAIT_ALL, Role.TENSOR_STORE),
    "proxy_fence": (Order.PROXY_FENCE, Role.WARP),
    "fence_before": (Order.FENCE_BEFORE_SYNC, Role.WARP),
    "fence_after": (Order.FENCE_AFTER_SYNC, Role.WARP),
    "wgmma_fence": (Order.WGMMA_FENCE, Role.WARP),
}


@routine
def run(state: State, issuer: Issuer, order: Order, role: Role, pending: int) -> None:
    """Runs in each of the issuer's warps. A wait may leave the newest `pending` groups open."""
    for warp in range(issuer.agent, issuer.agent + issuer.warps):
        if order == Order.COMMIT_GROUP:
            _commit_group(state, warp, role)
            if role == Role.BULK_COPY:
                _commit_group(state, warp, Role.BULK_WRITE)
        elif order == Order.WAIT_GROUP:
            _wait_group(state, warp, role, pending, issuer.site)
            if role == Role.BULK_WRITE:  # which comes after the copy's reads
                _wait_group(state, warp, Role.BULK_COPY, pending, issuer.site)
        elif order == Order.WAIT_ALL:
            queue = queue_of(warp, role)
            clocks.learn_of_own_work(state.clocks, warp, queue, state.clocks.now[queue] - 1)
        elif order == Order.PROXY_FENCE:
            clocks.proxy_fence(state.clocks, warp)
        elif order == Order.FENCE_BEFORE_SYNC:
            clocks.fence_before_sync(state.clocks, warp)
        elif order == Order.FENCE_AFTER_SYNC:
            clocks.fence_after_sync(state.clocks, warp)
        else:
            state.fences[warp].count += 1


@inlined
def _working_queue(warp: int, role: Role) -> int:
    """Returns the queue whose work a group holds. Warps that share one each count their groups."""
    return wgmma_queue_of(warp) if role == Role.MMA else queue_of(warp, role)


@internal
def _commit_group(state: State, warp: int, role: Role) -> None:
    queue, groups = _working_queue(warp, role), state.clocks.groups[queue_of(warp, role)]
    if role != Role.MMA:  # the copies of one group share a stamp, where each wgmma has its own
        clocks.end_stamp(state.clocks, queue)
    for age in range(MAX_PENDING_GROUPS - 1, 0, -1):
        groups[age] = groups[age - 1]
    groups[0] = state.clocks.now[queue] - 1


@internal
def _wait_group(state: State, warp: int, role: Role, pending: int, site: int) -> None:
    queue, known = _working_queue(warp, role), state.clocks.known[Clock.ORDERED, warp]
    clocks.learn_stamp(
        state.clocks, known, queue, state.clocks.groups[queue_of(warp, role), pending]
    )
    if role == Role.MMA:
        state.fences[warp].has_waited, state.fences[warp].wait_site = True, site
