"""Named barriers, the cluster's barrier, fences, and groups of asynchronous work."""

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine import clocks
from tcsim.machine.agents import Role
from tcsim.machine.causes import Cause, illegal
from tcsim.machine.faults import report
from tcsim.machine.instructions import fences
from tcsim.machine.instructions.fences import Order
from tcsim.machine.rules import Rule
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import bit_count, lowest_bit
from tcsim.numerics.records import Code, Record
from tcsim.numerics.routines import routine
from tcsim.ptx.engine import divergence, lane_races
from tcsim.ptx.engine.cluster import (
    EXITS,
    NAMED_BARRIERS,
    NOWHERE,
    Cluster,
    Warp,
    cluster_barrier_slot,
    cta_slot,
)
from tcsim.ptx.engine.operands import register, set_lanes, true_lanes, word_of
from tcsim.ptx.engine.ops import LOW_WORD, NoOperands, Result, Source
from tcsim.ptx.engine.turns import note_progress

EVERY_THREAD = LOW_WORD  # as a barrier's count

_NO_SUCH_BARRIER = illegal(f"names barrier {{value}}; there are {NAMED_BARRIERS}.")
_BAD_COUNT = illegal(f"counts {{value}} threads; it must be a positive multiple of {WARP_SIZE}.")
_STILL_OPEN = ", while {other} is still open there."
_ARRIVES_TWICE = Cause(Rule.RACE, "arrives at barrier {value} a second time" + _STILL_OPEN)
_ANOTHER_COUNT = Cause(
    Rule.RACE, "arrives at barrier {value} with another count of threads" + _STILL_OPEN
)
_UNORDERED = Cause(
    Rule.RACE,
    "arrives at barrier {value}, and nothing orders it after the arrivals that completed it "
    "before, such as {other}. Which warps meet there depends on timing: check its count.",
)


_LANES_APART = Cause(
    Rule.PARTIAL_WARP,
    "runs only in lanes {value:#010x} of {warp_name}, while others wait at {other}. It is "
    ".aligned, so all lanes must run the same one.",
)
_ARRIVES_AGAIN = Cause(
    Rule.BARRIER_MISMATCH,
    "in {thread} arrives at the cluster's barrier a second time, with no barrier.cluster.wait in "
    "between.",
)


class BarrierMode(Code):
    SYNC = 0
    ARRIVE = 1
    POPC = 2
    AND = 3
    OR = 4


class Barrier(Record):
    mode: BarrierMode
    aligned: bool
    number: Source
    threads: Source
    vote: Source  # the predicate of a reduction
    result: Result


class ClusterArrive(Record):
    releases: bool


class Fence(Record):
    """The operands of `fences.run`."""

    order: Order
    role: Role = Role.WARP
    pending: int = 0


@inlined
def _threads_of(cluster: Cluster, warp: Warp, op: Barrier, lane: int) -> int:
    """Returns how many threads a lane counts at a named barrier."""
    threads = word_of(warp, op.threads, lane)
    return WARP_SIZE * cluster.warps_per_cta if threads == EVERY_THREAD else threads


@routine
def named(cluster: Cluster, warp: Warp, op: Barrier, active: int) -> int:
    """Runs a bar or a barrier. A warp arrives once all of its live lanes have come."""
    if not active & warp.past_barrier:
        number = word_of(warp, op.number, lowest_bit(active))
        threads = _threads_of(cluster, warp, op, lowest_bit(active))
        if number >= NAMED_BARRIERS:
            report(warp.issuer, _NO_SUCH_BARRIER, value=number)
            return 0
        if threads % WARP_SIZE or not threads:
            report(warp.issuer, _BAD_COUNT, value=threads)
            return 0
        if active & ~warp.at_barrier:
            if op.aligned and warp.at_barrier and warp.barrier_site != warp.pc:
                report(warp.issuer, _LANES_APART, value=active, other_site=warp.barrier_site)
            warp.barrier_site = warp.pc
        warp.at_barrier |= active
        warp.votes |= true_lanes(register(warp, op.vote)) & active
        if warp.live & ~warp.at_barrier:
            return active
        if warp.barrier == NOWHERE:
            has_no_count = word_of(warp, op.threads, lowest_bit(active)) == EVERY_THREAD
            warp.barrier_is_for_all = op.aligned and has_no_count
            divergence.note_arrival(cluster, warp)
            # No lane can access memory before it leaves, and meanwhile other warps need the log.
            lane_races.synchronise(cluster, warp)
            _arrive(cluster, warp, number, threads)
            if op.mode == BarrierMode.ARRIVE:
                _let_go(warp, 0)
        _try_to_open(cluster, warp, op, number, threads)
    leaving = active & warp.past_barrier
    warp.past_barrier &= ~leaving
    if leaving:
        lane_races.synchronise(cluster, warp)
    if op.mode >= BarrierMode.POPC:
        set_lanes(register(warp, op.result), leaving, warp.verdict)
    return active & ~leaving


@internal
def _arrive(cluster: Cluster, warp: Warp, number: int, threads: int) -> None:
    issuer, slot = warp.issuer, cta_slot(cluster, warp.issuer.cta, number)
    barrier = cluster.barriers[issuer.cta * NAMED_BARRIERS + number]
    if barrier.arrived >> issuer.warp & 1:
        report(issuer, _ARRIVES_TWICE, value=number, other_site=barrier.latest_site)
    elif barrier.arrived and barrier.threads != threads:
        report(issuer, _ANOTHER_COUNT, value=number, other_site=barrier.latest_site)
    if not clocks.follows_completed(cluster.state.clocks, slot, issuer.agent):
        report(issuer, _UNORDERED, value=number, other_site=barrier.opening_site)
    clocks.release(cluster.state.clocks, slot, issuer.agent)
    barrier.arrived |= 1 << issuer.warp
    barrier.threads, barrier.latest_site = threads, warp.pc
    barrier.true_votes += bit_count(warp.votes)
    barrier.voters += bit_count(warp.live)
    warp.barrier, warp.barrier_threads = number, threads
    note_progress(cluster)


@internal
def _try_to_open(cluster: Cluster, warp: Warp, op: Barrier, number: int, threads: int) -> None:
    cta, first, live = warp.issuer.cta, warp.index - warp.issuer.warp, 0
    barrier, slot = cluster.barriers[cta * NAMED_BARRIERS + number], cta_slot(cluster, cta, number)
    for index in range(cluster.warps_per_cta):
        if cluster.warps[first + index].live:
            live |= 1 << index
    # Only a barrier of all threads stops waiting for those that exit.
    for_everyone = threads == WARP_SIZE * cluster.warps_per_cta
    if for_everyone and live & ~barrier.arrived:
        return
    if not for_everyone and WARP_SIZE * bit_count(barrier.arrived) < threads:
        return
    verdict = barrier.true_votes
    if op.mode == BarrierMode.OR:
        verdict = min(barrier.true_votes, 1)
    elif op.mode == BarrierMode.AND:
        verdict = 1 if barrier.true_votes == barrier.voters else 0
    barrier.arrived = barrier.true_votes = barrier.voters = 0
    barrier.opening_site = barrier.latest_site
    clocks.complete(cluster.state.clocks, slot)
    note_progress(cluster)
    if for_everyone:
        divergence.note_meeting(cluster, first, number)
    for index in range(first, first + cluster.warps_per_cta):
        other = cluster.warps[index]
        if other.barrier == number:
            clocks.acquire(cluster.state.clocks, slot, other.issuer.agent)
            if for_everyone and bit_count(live) < cluster.warps_per_cta:
                exits = cta_slot(cluster, cta, EXITS)
                clocks.acquire(cluster.state.clocks, exits, other.issuer.agent)
            _let_go(other, verdict)


@inlined
def _let_go(warp: Warp, verdict: int) -> None:
    warp.past_barrier, warp.verdict, warp.barrier = warp.live, verdict, NOWHERE
    warp.at_barrier = warp.votes = warp.stalled = 0


@routine
def cluster_arrive(cluster: Cluster, warp: Warp, op: ClusterArrive, active: int) -> int:
    again = active & (warp.at_cluster_barrier | warp.past_cluster_barrier)
    if again:
        report(warp.issuer, _ARRIVES_AGAIN, lane=lowest_bit(again))
    slot = cluster_barrier_slot(cluster)
    clocks.release_to_peer(cluster.state.clocks, slot, warp.issuer.agent, op.releases)
    warp.at_cluster_barrier |= active
    note_progress(cluster)
    return 0


@routine
def cluster_wait(cluster: Cluster, warp: Warp, op: NoOperands, active: int) -> int:
    warps, slot = cluster.warps, cluster_barrier_slot(cluster)
    if active & ~warp.past_cluster_barrier:
        for index in range(len(warps)):
            if warps[index].live & ~warps[index].at_cluster_barrier:
                return active
        clocks.complete(cluster.state.clocks, slot)
        for index in range(len(warps)):
            other = warps[index]
            other.past_cluster_barrier, other.at_cluster_barrier = other.at_cluster_barrier, 0
    clocks.acquire(cluster.state.clocks, slot, warp.issuer.agent)
    clocks.take_up_offers(cluster.state.clocks, warp.issuer.agent)
    lane_races.synchronise(cluster, warp)
    warp.past_cluster_barrier &= ~active
    note_progress(cluster)
    return 0


@routine
def fence(cluster: Cluster, warp: Warp, op: Fence, active: int) -> int:
    """Runs a fence, or the commit or the wait of a group."""
    if op.order == Order.COMMIT_GROUP:
        # Lanes that have parted get a chance to meet here, or their group would count twice.
        if warp.present != warp.live and not active & warp.deferred:
            warp.deferred |= active
            return active
        warp.deferred &= ~active
    fences.run(cluster.state, warp.issuer, op.order, op.role, op.pending)
    return 0
