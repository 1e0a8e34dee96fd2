"""mbarriers, and the tcgen05.commit that arrives on them. Addresses are generic ones."""

from tcsim.isa.errors import NotModelled
from tcsim.isa.targets import MAX_WARPS
from tcsim.machine import accesses, clocks
from tcsim.machine.accesses import add_bytes, locate, touch, void_of
from tcsim.machine.address_space import in_rank, rank_of, shared_offset
from tcsim.machine.agents import (
    AGENTS_PER_CTA,
    DELIVERIES_PER_CTA,
    Role,
    queue_of,
    wgmma_queue_of,
)
from tcsim.machine.causes import Cause, illegal
from tcsim.machine.clocks import Clock
from tcsim.machine.faults import Access, Issuer, Operand, is_stopped, report
from tcsim.machine.instructions.cta_groups import check_group, record_group
from tcsim.machine.rules import Rule
from tcsim.machine.shadow import BY_STORE
from tcsim.machine.state import (
    MBARRIER_BYTES,
    MBARRIERS_PER_CTA,
    TRANSFERS_PER_MBARRIER,
    State,
    Visit,
)
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import erase_records, peek, poke, start_of
from tcsim.numerics.records import Int32s, Record
from tcsim.numerics.routines import routine

NO_MBARRIER = -1
MAX_COUNT = (1 << 20) - 1
PENDING_SHIFT = 32  # an arrival returns the phase, and above it the pending count
_TOKEN = int.from_bytes(b"mbarrier", "little")
_MASK_BITS = 16

_BAD_COUNT = illegal(f"has a count of {{value:,}}; an mbarrier counts from 1 to {MAX_COUNT:,}.")
_SURPLUS_ARRIVALS = illegal("brings more arrivals than its mbarrier's phase still expects.")
_COMPLETES = illegal("completes its mbarrier's phase, which .noComplete promises not to do.")
_BAD_MASK = illegal("has the mask {value:#b}, which names CTAs that the cluster lacks.")
_TOO_MANY = Cause(NotModelled, f"A cluster can have {MBARRIERS_PER_CTA} mbarriers for each CTA.")
_TOO_MANY_DELIVERIES = Cause(
    NotModelled, f"Copies can complete on {DELIVERIES_PER_CTA} mbarriers in each CTA."
)
_NOT_THERE = Cause(
    Rule.RACE,
    "finds no mbarrier at shared byte {shared_byte:#x}: it has not been initialised before a "
    "barrier, or it has been invalidated or overwritten.",
)
_UNORDERED = Cause(
    Rule.UNORDERED_ARRIVAL,
    "arrives at an mbarrier, and nothing orders it after the arrivals that completed it before, "
    "such as {other}. Which warps meet there depends on timing: check its count.",
)
_STILL_AWAITED = Cause(
    Rule.RACE,
    "invalidates the mbarrier at shared byte {shared_byte:#x}, on which {other_warp} may still "
    "wait in {other}. A barrier must come between.",
)
_MISSED_PHASE = Cause(
    Rule.MISSED_PHASE,
    "may miss a phase of the mbarrier at shared byte {shared_byte:#x}: nothing makes {other_warp} "
    "pass this wait before {other} completes the next phase. If it is that late, it hangs. Have "
    "every waiter arrive, or meet at a barrier, before the next phase can complete.",
)


class Signal(Record):
    """What an arrival does beside counting."""

    drops: bool = False  # later phases expect that many fewer arrivals
    after_small_copies: bool = False  # it stands for the warp's cp.async so far
    commit_group: int = 0  # for tcgen05.commit, which stands for the warp's tcgen05 work
    multicast: bool = False
    reaches_peers: bool = True  # it releases with the scope of the cluster, or a wider one
    must_not_complete: bool = False


@routine
def initialise(state: State, issuer: Issuer, lane: int, address: int, count: int) -> None:
    if not 1 <= count <= MAX_COUNT:
        report(issuer, _BAD_COUNT, value=count)
    if is_stopped(issuer) or not _store_token(state, issuer, lane, address, _TOKEN):
        return
    index = index_at(state, address)
    if index == NO_MBARRIER:
        index = state.mbarrier_count
        if index == len(state.mbarriers):
            report(issuer, _TOO_MANY)
            return
        state.mbarrier_count += 1
        place = shared_offset(address) // MBARRIER_BYTES
        state.mbarrier_numbers[rank_of(address), place] = state.mbarrier_count
        state.mbarriers[index].delivery_agent = 0
    mbarrier, warps = state.mbarriers[index], state.ctas * MAX_WARPS
    mbarrier.address, mbarrier.expected, mbarrier.pending = address, count, count
    mbarrier.outstanding_bytes = mbarrier.phase = mbarrier.transfer_count = 0
    mbarrier.completed_at = 0
    clocks.clear_slot(state.clocks, index)
    erase_records(state.visits, index * warps, warps)


@routine
def invalidate(state: State, issuer: Issuer, lane: int, address: int) -> None:
    index, cta = index_at(state, address), rank_of(address)
    for number in range(MAX_WARPS if index != NO_MBARRIER and issuer.warps == 1 else 0):
        visit, warp = _visit(state, index, cta, number), cta * AGENTS_PER_CTA + number
        known = state.clocks.known[Clock.ORDERED, issuer.agent]
        if visit.has_waited and warp != issuer.agent and may_still_wait(state, known, warp, visit):
            report(issuer, _STILL_AWAITED, address=address, other_site=visit.site, other_agent=warp)
    _store_token(state, issuer, lane, address, 0)


@internal
def _store_token(state: State, issuer: Issuer, lane: int, address: int, token: int) -> bool:
    """Writes an mbarrier's bytes as an ordinary store does, and returns whether it could."""
    host = locate(state, issuer, lane, address, MBARRIER_BYTES, MBARRIER_BYTES, True)
    add_bytes(state, state.footprint, host, MBARRIER_BYTES)
    touch(state, issuer, state.footprint, Access.WRITE, issuer.agent)
    if is_stopped(issuer) or host == void_of(state):
        return False
    poke(host, MBARRIER_BYTES, token)
    return True


@inlined
def index_at(state: State, address: int) -> int:
    """Returns the index of the mbarrier that was last initialised there, or NO_MBARRIER."""
    rank, offset = rank_of(address), shared_offset(address)
    if rank >= state.ctas or offset >= state.shared_end:
        return NO_MBARRIER
    return int(state.mbarrier_numbers[rank, offset // MBARRIER_BYTES] - 1)


@inlined
def _visit(state: State, index: int, cta: int, warp: int) -> Visit:
    return state.visits[(index * state.ctas + cta) * MAX_WARPS + warp]


@routine
def find(state: State, issuer: Issuer, lane: int, address: int) -> int:
    """Returns the index of the mbarrier at an address, or reports why there is none."""
    host = locate(state, issuer, lane, address, MBARRIER_BYTES, MBARRIER_BYTES, False)
    if host == void_of(state):
        return NO_MBARRIER
    index = index_at(state, address)
    if index == NO_MBARRIER or peek(host, MBARRIER_BYTES) != _TOKEN:
        report(issuer, _NOT_THERE, address=address)
        return NO_MBARRIER
    visit, footprint = _visit(state, index, issuer.cta, issuer.warp), state.footprint
    if issuer.warps > 1 or not visit.follows_init:
        add_bytes(state, footprint, host, MBARRIER_BYTES)
        visit.follows_init = accesses.check(
            state, issuer, footprint, 0, Access.POLL, issuer.agent, 0, Operand.NONE, BY_STORE
        )
        footprint.count = 0
    return NO_MBARRIER if is_stopped(issuer) else index


@inlined
def checked_mask(state: State, issuer: Issuer, given: int) -> int:
    """Returns a multicast's mask of CTAs, or zero if it is illegal."""
    mask = given & (1 << _MASK_BITS) - 1
    if mask >> state.ctas:
        report(issuer, _BAD_MASK, value=mask)
        return 0
    return mask


@routine
def signal(
    state: State,
    issuer: Issuer,
    kind: Signal,
    lane: int,
    address: int,
    cta_mask: int,
    arrivals: int,
    expected_bytes: int,
    repeats: bool,
) -> int:
    """Runs any arrive, expect_tx, complete_tx or commit for one lane, and returns its state.

    `expected_bytes` is negative for bytes that have come. `repeats` says that an earlier lane has
    just signalled the same mbarrier, so that the clocks have nothing new to learn.
    """
    if max(arrivals, abs(expected_bytes)) > MAX_COUNT:
        report(issuer, _BAD_COUNT, value=max(arrivals, abs(expected_bytes)))
    if kind.commit_group:
        check_group(state, issuer, kind.commit_group)
    mask, before = checked_mask(state, issuer, cta_mask) if kind.multicast else 1, 0
    for cta in range(state.ctas):
        if not mask >> cta & 1 or is_stopped(issuer):
            continue
        index = find(state, issuer, lane, in_rank(address, cta) if kind.multicast else address)
        if index != NO_MBARRIER and (repeats or _announce(state, issuer, kind, index, arrivals)):
            mbarrier = state.mbarriers[index]
            before = mbarrier.pending << PENDING_SHIFT | mbarrier.phase
            if kind.drops:
                mbarrier.expected -= arrivals
            is_last = mbarrier.pending == arrivals and not mbarrier.outstanding_bytes
            if kind.must_not_complete and is_last:
                report(issuer, _COMPLETES)
            _count_down(state, issuer, index, arrivals, expected_bytes)
    if kind.commit_group and not is_stopped(issuer):
        record_group(state, issuer, kind.commit_group)
    return before


@internal
def _announce(state: State, issuer: Issuer, kind: Signal, index: int, arrivals: int) -> bool:
    """Tells the mbarrier's clocks what the signal stands for, unless a fault refuses it."""
    if arrivals and not clocks.follows_completed(state.clocks, index, issuer.agent):
        report(issuer, _UNORDERED, other_site=state.mbarriers[index].completed_by)
    if is_stopped(issuer):
        return False
    if rank_of(state.mbarriers[index].address) == issuer.cta or kind.commit_group:
        clocks.release(state.clocks, index, issuer.agent)
    else:
        clocks.release_to_peer(state.clocks, index, issuer.agent, kind.reaches_peers)
    if kind.commit_group:
        clocks.vouch_for_pipeline(state.clocks, index, issuer.agent)
    if kind.after_small_copies:
        clocks.vouch_for(state.clocks, index, queue_of(issuer.agent, Role.SMALL_COPY))
    return True


@routine
def delivery_agent(state: State, issuer: Issuer, index: int) -> int:
    """Returns the agent that stands for the copies which complete on an mbarrier."""
    mbarrier = state.mbarriers[index]
    cta = rank_of(mbarrier.address)
    if not mbarrier.delivery_agent:
        if state.delivery_counts[cta] == DELIVERIES_PER_CTA:
            report(issuer, _TOO_MANY_DELIVERIES)
            return issuer.agent
        first = queue_of(cta * AGENTS_PER_CTA, Role.DELIVERY)
        mbarrier.delivery_agent = first + state.delivery_counts[cta]
        state.delivery_counts[cta] += 1
    return mbarrier.delivery_agent


@routine
def deliver(state: State, issuer: Issuer, index: int, size: int) -> None:
    """Completes a copy of `size` bytes, which its delivery agent has made, on an mbarrier."""
    clocks.release(state.clocks, index, issuer.agent)
    clocks.vouch_for(state.clocks, index, state.mbarriers[index].delivery_agent)
    _count_down(state, issuer, index, 0, -size)


@routine
def _count_down(
    state: State, issuer: Issuer, index: int, arrivals: int, expected_bytes: int
) -> None:
    """Counts, and completes the phase once neither arrivals nor bytes are outstanding."""
    mbarrier = state.mbarriers[index]
    if arrivals > mbarrier.pending:
        report(issuer, _SURPLUS_ARRIVALS)
        return
    if expected_bytes:
        _note_transfer(state, issuer, index, expected_bytes)
    mbarrier.pending -= arrivals
    mbarrier.outstanding_bytes += expected_bytes
    if mbarrier.pending or mbarrier.outstanding_bytes:
        return
    _check_waiters(state, issuer, index)
    state.completions += 1
    mbarrier.phase += 1
    mbarrier.pending, mbarrier.transfer_count = mbarrier.expected, 0
    mbarrier.completed_by, mbarrier.completed_at = issuer.site, state.completions
    clocks.complete(state.clocks, index)


@internal
def _note_transfer(state: State, issuer: Issuer, index: int, size: int) -> None:
    mbarrier, first = state.mbarriers[index], index * TRANSFERS_PER_MBARRIER
    for entry in range(first, first + mbarrier.transfer_count):
        transfer = state.transfers[entry]
        if transfer.site == issuer.site and transfer.cta == issuer.cta:
            transfer.size += size
            return
    if mbarrier.transfer_count < TRANSFERS_PER_MBARRIER:
        transfer = state.transfers[first + mbarrier.transfer_count]
        transfer.site, transfer.cta, transfer.size = issuer.site, issuer.cta, size
        mbarrier.transfer_count += 1


@internal
def _check_waiters(state: State, issuer: Issuer, index: int) -> None:
    """Reports, at their waits, the warps that the completing phase could have overtaken."""
    mbarrier, own_site = state.mbarriers[index], issuer.site
    cta, known = rank_of(mbarrier.address), state.clocks.gathering[index, Clock.ORDERED]
    for number in range(MAX_WARPS):
        visit, warp = _visit(state, index, cta, number), cta * AGENTS_PER_CTA + number
        saw_this_phase = visit.has_waited and visit.phases_seen == mbarrier.phase
        if saw_this_phase and may_still_wait(state, known, warp, visit):
            issuer.site, address = visit.site, mbarrier.address
            report(issuer, _MISSED_PHASE, address=address, other_site=own_site, other_agent=warp)
            issuer.site = own_site


@inlined
def may_still_wait(state: State, known: Int32s, warp: int, visit: Visit) -> bool:
    """Returns whether a clock knows of nothing that has followed a warp's wait."""
    # A wgmma needs all four warps, so one that has finished vouches for the waits of them all.
    finished_wgmma = clocks.stamp_in(state.clocks, known, wgmma_queue_of(warp))
    after_its_wgmma = state.has_wgmma and finished_wgmma >= visit.wgmma_stamp
    return clocks.stamp_in(state.clocks, known, warp) < visit.stamp and not after_its_wgmma


@inlined
def is_as_it_was(state: State, issuer: Issuer, index: int, phase: int) -> bool:
    """Returns whether a wait that has failed in that phase would fail again, and report nothing."""
    mbarrier = state.mbarriers[index]
    byte = rank_of(mbarrier.address) * state.bytes_per_cta + shared_offset(mbarrier.address)
    is_intact = peek(start_of(state.memory) + byte, MBARRIER_BYTES) == _TOKEN
    is_checked = _visit(state, index, issuer.cta, issuer.warp).follows_init
    return mbarrier.phase == phase and is_intact and is_checked


@routine
def try_wait(
    state: State, issuer: Issuer, index: int, parity: int, reaches_peers: bool = True
) -> bool:
    """Returns whether the last phase of that parity is complete. If so, the warps learn of it."""
    phase, now = state.mbarriers[index].phase, state.clocks.now
    if phase % 2 == parity:
        return False
    visit = _visit(state, index, issuer.cta, issuer.warp)
    is_news = issuer.warps > 1 or not (visit.has_waited and visit.phases_seen == phase)
    for warp in range(issuer.agent, issuer.agent + issuer.warps):
        if is_news:
            clocks.acquire(state.clocks, index, warp)
        if reaches_peers:
            clocks.take_up_offers(state.clocks, warp)
    # A wait of a whole `Machine` stands for whichever of its warps go on to use the result.
    if is_news and issuer.warps == 1:
        visit.has_waited, visit.phases_seen, visit.site = True, phase, issuer.site
        visit.stamp, visit.wgmma_stamp = now[issuer.agent], now[wgmma_queue_of(issuer.agent)]
    return True
