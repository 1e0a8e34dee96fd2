"""The start and the end of a cluster, and of its threads."""

from tcsim.machine import clocks
from tcsim.machine.agents import Role
from tcsim.machine.causes import Cause
from tcsim.machine.clocks import Clock
from tcsim.machine.faults import report
from tcsim.machine.instructions.wgmma import end_chain
from tcsim.machine.marking import settle
from tcsim.machine.registers import Usage
from tcsim.machine.rules import Rule
from tcsim.machine.shadow import site_of
from tcsim.machine.state import clear
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import copy_bytes, erase, erase_records, lowest_bit, start_of, zero_bytes
from tcsim.numerics.records import Record
from tcsim.numerics.routines import routine
from tcsim.ptx.engine import divergence, flags, lane_races, unwritten
from tcsim.ptx.engine.cluster import (
    EXITS,
    NOTHING_HELD,
    NOTHING_RELEASED,
    Backlog,
    Cluster,
    Scheduler,
    Warp,
    cluster_barrier_slot,
    cta_slot,
    slot_count,
)
from tcsim.ptx.engine.operands import register, set_lanes
from tcsim.ptx.engine.ops import ALL_LANES, NoOperands, Result
from tcsim.ptx.engine.turns import note_progress
from tcsim.ptx.engine.unwritten import Origin

_SCHEDULER_BYTES = 8 * Scheduler.word_count
_PEER_MAY_BE_GONE = Cause(
    Rule.RACE,
    "reaches the shared memory of the cluster's CTA {value}, which may have exited by then. "
    "That CTA must wait for it, as in a last barrier.cluster.",
)
_STILL_PENDING = Cause(
    Rule.PENDING_AT_EXIT,
    "may still be using shared memory when its CTA exits, and the next CTA takes it over. "
    "Wait for the copy first.",
)


class Trap(Record):
    cause: int


class ReadClock(Record):
    result: Result


def trap_cause(what: str) -> Cause:
    return Cause(Rule.TRAP, what + " The first to come to it is {thread}.", ends_run=True)


@routine
def trap(cluster: Cluster, warp: Warp, op: Trap, active: int) -> int:
    report(warp.issuer, op.cause, lane=lowest_bit(active))
    return 0


@routine
def read_clock(cluster: Cluster, warp: Warp, op: ReadClock, active: int) -> int:
    """Gives the warp's count of instructions, which stands in for time."""
    set_lanes(register(warp, op.result), active, warp.executed)
    return 0


@routine
def leave(cluster: Cluster, warp: Warp, op: NoOperands, active: int) -> int:
    """Ends the active lanes. Barriers that stop waiting for a warp still come after it."""
    warp.live &= ~active
    warp.stalled = 0
    note_progress(cluster)
    if not warp.live:
        divergence.settle(warp)
        lane_races.synchronise(cluster, warp)  # which leaves none of its accesses to a later CTA
        agent, exits = warp.issuer.agent, cta_slot(cluster, warp.issuer.cta, EXITS)
        clocks.release(cluster.state.clocks, cluster_barrier_slot(cluster), agent)
        clocks.release(cluster.state.clocks, exits, agent)
        clocks.complete(cluster.state.clocks, exits)
    return 0


@routine
def check_exits(cluster: Cluster) -> None:
    """Reports what may still use a CTA's memory when the CTA ends.

    It runs after every warp has exited, so that the order in which they did plays no part.
    """
    shadow, issuer = cluster.state.shadow, cluster.warps[0].issuer
    for index in range(shadow.track_count):
        track = shadow.tracks[index]
        at_exit = cluster.state.clocks.completed[cta_slot(cluster, track.cta, EXITS), Clock.ORDERED]
        role, awaited = track.role, clocks.stamp_in(cluster.state.clocks, at_exit, track.agent)
        if track.latest_stamp <= awaited or Role.WARP < role < Role.BULK_COPY:
            continue
        settle(shadow, index)
        latest = 0
        for line in range(track.first_line, track.end_line):
            latest = max(latest, shadow.marks[index, line])
        issuer.site = site_of(latest)
        report(issuer, _PEER_MAY_BE_GONE if role == Role.WARP else _STILL_PENDING, value=track.cta)


@inlined
def end_chains(cluster: Cluster) -> None:
    """Does what the warpgroups have put off, while its plans are still there."""
    for index in range(len(cluster.warps)):
        if cluster.warps[index].warpgroup.chain.count:
            end_chain(cluster.warps[index].warpgroup)


@inlined
def is_next_prepared(backlog: Backlog) -> bool:
    """Returns whether there is another cluster, which can start with no help from Python."""
    place = (backlog.next_index - backlog.first_prepared) // backlog.step
    return backlog.next_index < backlog.end and place < len(backlog.own_values)


@routine
def start_next(cluster: Cluster) -> None:
    """Makes it the backlog's next cluster, at its first instruction."""
    backlog = cluster.backlog
    if cluster.has_run:
        _reset(cluster)
    cluster.has_run, cluster.index = True, backlog.next_index
    backlog.next_index += backlog.step
    values = backlog.own_values[(cluster.index - backlog.first_prepared) // backlog.step]
    for index in range(len(cluster.warps)):
        warp = cluster.warps[index]
        for number in range(len(backlog.own_rows)):
            row = register(warp, backlog.own_rows[number])
            set_lanes(row, ALL_LANES, values[number, warp.issuer.cta])
        for undefined in cluster.undefined_rows:
            taint = unwritten.taint_of(ALL_LANES, Origin.REGISTER, undefined)
            unwritten.set_taint(warp, undefined, ALL_LANES, taint)


@internal
def _reset(cluster: Cluster) -> None:
    """Clears what a cluster has left, so that the next one runs as if it were the first."""
    state = cluster.state
    clear(state, cluster.warps_per_cta)
    for slot in range(slot_count(state.ctas)):
        clocks.clear_slot(state.clocks, len(state.mbarriers) + slot)
    erase_records(cluster.barriers, 0, len(cluster.barriers))
    erase_records(cluster.pairings, 0, len(cluster.pairings))
    flags.forget(cluster.flags)
    erase(cluster.global_numbers)
    cluster.global_agent_count, cluster.has_acquisitions = 0, False
    cluster.has_acquired_a_map = False
    erase(cluster.local_memory)
    erase(cluster.local_written)
    for index in range(len(cluster.warps)):
        _reset_warp(cluster, cluster.warps[index])
    fresh, scheduler = cluster.fresh_warps, cluster.scheduler
    copy_bytes(cluster.warps[0].location, start_of(fresh), 8 * fresh.shape[0] * fresh.shape[1])
    zero_bytes(scheduler.location, _SCHEDULER_BYTES)
    scheduler.oldest_held, scheduler.released = NOTHING_HELD, NOTHING_RELEASED


@internal
def _reset_warp(cluster: Cluster, warp: Warp) -> None:
    for row in cluster.rows_to_clear:
        erase(register(warp, row))
    for row in cluster.watched_rows:
        warp.uses[row].usage = Usage.IDLE
    if warp.tainted_rows:
        erase(warp.taints)
