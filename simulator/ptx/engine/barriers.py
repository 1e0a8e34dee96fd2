"""Named barriers, the cluster's barrier, fences, groups of asynchronous work, and exits."""

from tcsim.isa.targets import MAX_WARPS, WARP_SIZE, WARPGROUP_WARPS
from tcsim.machine import clocks
from tcsim.machine.state import MMA
from tcsim.numerics.jit import inlined, internal
from tcsim.ptx.engine.calls import Ask, Illegal, ask, complain, illegal
from tcsim.ptx.engine.operands import result, set_lanes, source, true_lanes
from tcsim.ptx.engine.raw import lane_count, lowest_lane
from tcsim.ptx.engine.records import (
    CLUSTER_SLOT,
    CTA_SLOTS,
    LOW_WORD,
    NAMED_BARRIERS,
    SLOTS_PER_CTA,
    Op,
    Run,
    Warp,
)

BARRIER_MODES = "sync", "arrive", "popc", "and", "or"
_SYNC, _ARRIVE, _COUNT, _AND, _OR = range(len(BARRIER_MODES))
EVERY_THREAD = LOW_WORD  # as a barrier's count

# The modes of `order`. `size` is a role, and `count` the groups that may stay pending.
COMMIT, WAIT, WAIT_ALL, PROXY_FENCE, FENCE_BEFORE, FENCE_AFTER, REGISTER_FENCE = range(7)


@inlined
def _slot(warp: Warp, number: int) -> int:
    return int(CTA_SLOTS + warp.cta * SLOTS_PER_CTA + number)


def named(run: Run, op: Op, warp: Warp, active: int) -> int:
    """The sources are the barrier's number, its count of threads and a reduction's predicate."""
    if not active & warp.released:
        lane = lowest_lane(active)
        number, threads = source(op, warp, 0)[lane] & LOW_WORD, source(op, warp, 1)[lane] & LOW_WORD
        if number >= NAMED_BARRIERS:
            illegal(run, warp, Illegal.BARRIER.value, number)
            return 0
        if threads != EVERY_THREAD and (threads % WARP_SIZE or not threads):
            illegal(run, warp, Illegal.THREADS.value, threads)
            return 0
        threads = WARP_SIZE * run.warps_per_cta if threads == EVERY_THREAD else threads
        warp.gathered |= active
        warp.votes |= true_lanes(source(op, warp, 2)) & active
        if warp.live & ~warp.gathered:
            return active
        barrier = run.barriers[warp.cta, number]
        if not warp.barrier:
            twice = barrier.warps >> warp.number & 1
            if twice or (barrier.warps and barrier.threads != threads):
                complain(run, warp, Ask.MISCOUNTED.value, barrier.last, number, twice)
            if not clocks.follows_completed(run.state, _slot(warp, number), warp.agent):
                complain(run, warp, Ask.UNORDERED.value, barrier.closed, number, 0)
            clocks.release(run.state, _slot(warp, number), warp.agent)
            barrier.warps |= 1 << warp.number
            barrier.threads, barrier.last = threads, warp.pc
            barrier.ones += lane_count(warp.votes)
            barrier.voters += lane_count(warp.live)
            warp.barrier, run.idle = number + 1, 0
            if op.mode == _ARRIVE:
                _let_go(warp, 0)
        _try_to_open(run, op, warp, number, threads)
    leaving = active & warp.released
    warp.released &= ~leaving
    if op.results:
        set_lanes(result(op, warp, 0), leaving, warp.verdict)
    return active & ~leaving  # type: ignore[no-any-return]


@internal
def _try_to_open(run: Run, op: Op, warp: Warp, number: int, threads: int) -> None:
    barrier, first = run.barriers[warp.cta, number], warp.index - warp.number
    live = 0
    for index in range(first, first + run.warps_per_cta):
        live |= (run.warps[index].live != 0) << index - first
    # Only a barrier of all threads stops waiting for those that exit.
    everyone = threads == WARP_SIZE * run.warps_per_cta
    if live & ~barrier.warps if everyone else WARP_SIZE * lane_count(barrier.warps) < threads:
        return
    verdict = barrier.ones
    if op.mode != _COUNT:
        verdict = barrier.ones > 0 if op.mode == _OR else barrier.ones == barrier.voters
    barrier.warps = barrier.ones = barrier.voters = run.idle = 0
    barrier.closed = barrier.last
    clocks.complete(run.state, _slot(warp, number))
    for index in range(first, first + run.warps_per_cta):
        other = run.warps[index]
        if other.barrier == number + 1:
            clocks.acquire(run.state, _slot(warp, number), other.agent)
            if everyone and lane_count(live) < run.warps_per_cta:
                clocks.acquire(run.state, _slot(warp, NAMED_BARRIERS), other.agent)
            _let_go(other, verdict)


@inlined
def _let_go(warp: Warp, verdict: int) -> None:
    warp.released, warp.verdict, warp.stalled = warp.live, verdict, 0
    warp.gathered = warp.votes = warp.barrier = 0


def cluster_arrive(run: Run, op: Op, warp: Warp, active: int) -> int:
    clocks.release(run.state, CLUSTER_SLOT, warp.agent)
    warp.cluster_arrived |= active
    run.idle = 0
    return 0


def cluster_wait(run: Run, op: Op, warp: Warp, active: int) -> int:
    if active & ~warp.cluster_passed:
        for index in range(len(run.warps)):
            if run.warps[index].live & ~run.warps[index].cluster_arrived:
                return active
        clocks.complete(run.state, CLUSTER_SLOT)
        for index in range(len(run.warps)):
            other = run.warps[index]
            other.cluster_passed, other.cluster_arrived = other.cluster_arrived, 0
    clocks.acquire(run.state, CLUSTER_SLOT, warp.agent)
    warp.cluster_passed &= ~active
    run.idle = 0
    return 0


def leave(run: Run, op: Op, warp: Warp, active: int) -> int:
    warp.live &= ~active
    warp.stalled = run.idle = 0
    if not warp.live:
        clocks.release(run.state, CLUSTER_SLOT, warp.agent)
        clocks.release(run.state, _slot(warp, NAMED_BARRIERS), warp.agent)
        clocks.complete(run.state, _slot(warp, NAMED_BARRIERS))
    return 0


def order(run: Run, op: Op, warp: Warp, active: int) -> int:
    state, queue = run.state, warp.agent + op.size * MAX_WARPS
    holder = queue
    if op.size == MMA:  # a warpgroup has one queue
        queue -= warp.number % WARPGROUP_WARPS
    if op.mode == COMMIT:
        # Lanes that have parted get a chance to meet here, or their group would count twice.
        if warp.present != warp.live and not active & warp.deferred:
            warp.deferred |= active
            return active
        warp.deferred &= ~active
        state.now[queue] += op.size != MMA  # the copies of one group share a stamp
        clocks.commit_group(state, queue, holder)
    elif op.mode == WAIT:
        clocks.wait_group(state, queue, holder, op.count, warp.agent, 1)
        if op.size == MMA:
            warp.last_wait = warp.pc + 1
    elif op.mode == WAIT_ALL:
        clocks.wait_all(state, op.size, warp.agent, 1)
    elif op.mode == PROXY_FENCE:
        clocks.proxy_fence(state, warp.agent, 1)
    elif op.mode == FENCE_BEFORE:
        clocks.fence_before_sync(state, warp.agent, 1)
    elif op.mode == FENCE_AFTER:
        clocks.fence_after_sync(state, warp.agent, 1)
    else:
        warp.fences += 1
    return 0


def in_python(run: Run, op: Op, warp: Warp, active: int) -> int:
    stay = ask(run, warp, Ask.EXECUTE.value, active, 0, 0)
    if not stay:
        run.idle = 0
    return stay
