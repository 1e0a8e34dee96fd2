"""Hands each lane's mbarrier instruction to the machine."""

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.address_space import is_shared, rank_of
from tcsim.machine.causes import Cause, illegal
from tcsim.machine.faults import report
from tcsim.machine.instructions import mbarriers
from tcsim.machine.instructions.mbarriers import NO_MBARRIER
from tcsim.machine.lane_vectors import holding
from tcsim.machine.rules import Rule
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import lowest_bit
from tcsim.numerics.records import Record
from tcsim.numerics.routines import routine
from tcsim.ptx.engine import lane_races
from tcsim.ptx.engine.cluster import NOWHERE, Cluster, Warp
from tcsim.ptx.engine.operands import has_lane, lane_addresses, register, set_lanes, word_of
from tcsim.ptx.engine.ops import UNGUARDED, Address, OpKind, Result, Source
from tcsim.ptx.engine.turns import hold_back, note_progress

_LONGEST_LAP = 5
_FOREIGN_WAIT = illegal(
    "waits on an mbarrier of the cluster's CTA {value}. A CTA can wait only on its own."
)
_FOREIGN_COMMIT = Cause(
    Rule.FOREIGN_COMMIT,
    "runs in {thread}, and the work was issued by lane {value} of that warp. A commit covers only "
    "its own thread's work: let one lane do both.",
)


class Initialise(Record):
    address: Address
    count: Source
    invalidates: bool


class Signalling(Record):
    """The operands of every kind of arrival, of expect_tx and of complete_tx."""

    kind: mbarriers.Signal
    address: Address
    arrivals: Source
    size: Source  # in bytes
    delivers: bool = False  # those bytes have come, where otherwise they are expected
    cta_mask: Source
    result: Result


class Wait(Record):
    address: Address
    phase: Source  # a parity, or an arrival's result, whose lowest bit is its phase's parity
    result: Result
    reaches_peers: bool  # it acquires with the scope of the cluster


@routine
def initialise(cluster: Cluster, warp: Warp, op: Initialise, active: int) -> int:
    state, addresses = cluster.state, lane_addresses(cluster, warp, op.address, 0)
    for lane in range(WARP_SIZE):
        if not has_lane(active, lane):
            continue
        if op.invalidates:
            mbarriers.invalidate(state, warp.issuer, lane, addresses[lane])
        else:
            count = word_of(warp, op.count, lane)
            mbarriers.initialise(state, warp.issuer, lane, addresses[lane], count)
    note_progress(cluster)
    return 0


@routine
def signal(cluster: Cluster, warp: Warp, op: Signalling, active: int) -> int:
    addresses, first = lane_addresses(cluster, warp, op.address, 0), lowest_bit(active)
    sign, kind, previous = -1 if op.delivers else 1, op.kind, 0
    arrivals, size = word_of(warp, op.arrivals, first), sign * word_of(warp, op.size, first)
    if hold_back(cluster, warp, 0, active, kind.multicast, arrivals, size):
        return warp.present
    if kind.commit_group:
        if warp.issuing_lanes and not warp.issuing_lanes & active:
            report(warp.issuer, _FOREIGN_COMMIT, lane=first, value=lowest_bit(warp.issuing_lanes))
        warp.issuing_lanes = 0
    for lane in range(WARP_SIZE):
        if not has_lane(active, lane):
            continue
        register(warp, op.result)[lane] = mbarriers.signal(
            cluster.state,
            warp.issuer,
            kind,
            lane,
            addresses[lane],
            word_of(warp, op.cta_mask, lane),
            word_of(warp, op.arrivals, lane),
            sign * word_of(warp, op.size, lane),
            addresses[lane] == previous and not kind.multicast,
        )
        previous = addresses[lane]
    note_progress(cluster)
    return 0


@routine
def wait(cluster: Cluster, warp: Warp, op: Wait, active: int) -> int:
    """Runs a try_wait or a test_wait. Lanes that fail go on, but in their next turn."""
    state, addresses = cluster.state, lane_addresses(cluster, warp, op.address, 0)
    phases, results = register(warp, op.phase), register(warp, op.result)
    address, parity, passed, waits = 0, 0, False, 0
    warp.polling &= ~active
    first = lowest_bit(active)
    alike = holding((addresses, -1, addresses[first])) & holding((phases, 1, phases[first] & 1))
    are_alike = not active & ~alike  # as usual, so that the first lane stands for all
    for lane in range(first, first + 1 if are_alike else WARP_SIZE):
        if not has_lane(active, lane):
            continue
        if addresses[lane] != address or phases[lane] & 1 != parity:
            address, parity, waits = addresses[lane], phases[lane] & 1, waits + 1
            index = mbarriers.find(state, warp.issuer, lane, address)
            passed = index != NO_MBARRIER
            if passed and is_shared(address) and rank_of(address) != warp.issuer.cta:
                report(warp.issuer, _FOREIGN_WAIT, value=rank_of(address))
            if passed:
                passed = (
                    mbarriers.try_wait(state, warp.issuer, index, parity, op.reaches_peers) != 0
                )
            if passed:
                lane_races.synchronise(cluster, warp)
            if not passed:
                warp.stalled |= active
                if warp.awaited_pc == warp.pc:
                    warp.polling |= active
                warp.awaited_mbarrier, warp.awaited_pc = index, warp.pc
            elif warp.awaited_mbarrier == index:
                warp.awaited_pc = NOWHERE
        results[lane] = passed
    if are_alike:
        set_lanes(results, active, passed)
    is_alone = waits == 1 and (active | warp.exchanging) == warp.live and not cluster.is_replayed
    is_own = warp.awaited_mbarrier != NO_MBARRIER and rank_of(address) == warp.issuer.cta
    if is_alone and is_own and warp.polling & active:
        lap = _lap(cluster, warp.pc, op.result)
        if active == warp.live:
            warp.lap, warp.turn_steps = lap, lap + 1
        else:
            warp.lap_of_some = lap
        warp.awaited_phase = state.mbarriers[warp.awaited_mbarrier].phase
    return 0


@inlined
def _lap(cluster: Cluster, pc: int, result: int) -> int:
    """Returns the length of the loop that a failed wait is in, if only branches follow it there."""
    following = pc + 1
    for length in range(1, _LONGEST_LAP if cluster.ops[pc].guard == UNGUARDED else 0):
        op = cluster.ops[following]
        if following == pc:
            return length
        if op.kind != OpKind.BRANCH or op.guard not in (UNGUARDED, result):
            break
        is_taken = op.guard == UNGUARDED or op.guard_inversion != 0
        following = op.branch_target if is_taken else following + 1
    return 0
