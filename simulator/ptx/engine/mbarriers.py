"""mbarriers. Their counts and clocks are the machine's; shared memory holds only a token."""

import numpy as np

from tcsim.isa.targets import MAX_WARPS, WARP_SIZE
from tcsim.machine import clocks
from tcsim.machine.mbarriers import CONTENT, MAX_COUNT
from tcsim.machine.state import (
    AGENTS_PER_CTA,
    ASYNC,
    BYTES,
    DELIVERIES_PER_CTA,
    DELIVERY,
    EXPECTED,
    PENDING,
    PHASE,
    WRITE,
)
from tcsim.numerics.jit import internal
from tcsim.ptx.engine.calls import Ask, Full, Illegal, ask, complain, illegal
from tcsim.ptx.engine.operands import (
    SHARED_OFFSET,
    find_addresses,
    in_rank,
    locate,
    rank_of,
    result,
    source,
    void_of,
)
from tcsim.ptx.engine.raw import peek, poke
from tcsim.ptx.engine.records import LEDGER_ENTRIES, LOW_WORD, Op, Run, Warp
from tcsim.ptx.engine.shared import LOOK, note, touch_noted

_TOKEN, _SIZE = int(CONTENT.view(np.int64)[0, 0]), CONTENT.size
# Bits of the mode of `update`, whose sources are the arrivals, the bytes and a mask of CTAs.
DROPS, COMMITS, AFTER_COPIES, DELIVERS, MULTICASTS = (1 << bit for bit in range(5))
PENDING_SHIFT = 32  # an arrival's state is the phase, and above it the pending count


def initialise(run: Run, op: Op, warp: Warp, active: int) -> int:
    """With no source, it invalidates."""
    find_addresses(run, op, warp, 0)
    for lane in range(WARP_SIZE):
        if not active >> lane & 1:
            continue
        address = run.addresses[0, lane]
        host = locate(run, warp, lane, address, _SIZE, _SIZE, True)
        poke(host, _SIZE, _TOKEN if op.sources else 0)
        touch_noted(run, warp, 0, note(run, 0, 0, host, _SIZE), WRITE, warp.agent, 0)
        if not op.sources or host == void_of(run):
            continue
        count, index = source(op, warp, 0)[lane] & LOW_WORD, (address & SHARED_OFFSET) // _SIZE
        if not 1 <= count <= MAX_COUNT:
            illegal(run, warp, Illegal.COUNT.value, count)
            return 0
        if not run.slot_of[warp.cta, index]:
            if run.slots == len(run.mbarriers):
                return ask(run, warp, Ask.FULL.value, Full.MBARRIERS.value, 0, 0)
            run.slot_of[warp.cta, index], run.mbarriers[run.slots].agent = run.slots, 0
            run.slots += 1
        slot = run.slot_of[warp.cta, index]
        counts, notes = run.state.mbarriers[slot], run.mbarriers[slot]
        counts[EXPECTED], counts[PENDING], counts[PHASE], counts[BYTES] = count, count, 0, 0
        notes.address, notes.phase, notes.entries = address, 0, 0
    run.idle = 0
    return 0


@internal
def find(run: Run, warp: Warp, lane: int, address: int) -> int:
    """The slot of the mbarrier at a shared address, or zero."""
    host = locate(run, warp, lane, address, _SIZE, _SIZE, False)
    if host == void_of(run):
        return 0
    slot = np.int64(run.slot_of[rank_of(address), (address & SHARED_OFFSET) // _SIZE])
    if not slot or peek(host, _SIZE) != _TOKEN:
        complain(run, warp, Ask.NO_MBARRIER.value, address, 0, 0)
        return 0
    touch_noted(run, warp, 0, note(run, 0, 0, host, _SIZE), LOOK, warp.agent, 0)
    return int(slot)


@internal
def agent_of(run: Run, warp: Warp, slot: int) -> int:
    """Of the copies that complete on it."""
    notes = run.mbarriers[slot]
    if not notes.agent:
        cta = rank_of(notes.address)
        if run.deliveries[cta] == DELIVERIES_PER_CTA:
            return ask(run, warp, Ask.FULL.value, Full.DELIVERIES.value, 0, 0)
        notes.agent = cta * AGENTS_PER_CTA + DELIVERY * MAX_WARPS + run.deliveries[cta]
        run.deliveries[cta] += 1
    return int(notes.agent)


@internal
def count(run: Run, warp: Warp, slot: int, arrivals: int, size: int) -> None:
    """`size` is in bytes: positive if they are announced, and negative if delivered."""
    counts, notes = run.state.mbarriers[slot], run.mbarriers[slot]
    phase = counts[PHASE]
    if notes.phase != phase:
        notes.phase, notes.entries = phase, 0
    if size:
        index, ledger = 0, notes.ledger
        while index < notes.entries and (ledger[index, 0], ledger[index, 1]) != (warp.pc, warp.cta):
            index += 1
        if index == notes.entries < LEDGER_ENTRIES:
            ledger[index, 0], ledger[index, 1], ledger[index, 2] = warp.pc, warp.cta, 0
            notes.entries += 1
        if index < LEDGER_ENTRIES:
            ledger[index, 2] += size
    if arrivals > counts[PENDING]:
        illegal(run, warp, Illegal.SURPLUS_ARRIVALS.value, slot)
    clocks.count_down(run.state, slot, arrivals, -size)
    if counts[PHASE] != phase:
        # On a GPU a phase lasts a while. Its waiters get a turn before the next can complete.
        warp.stalled |= warp.present
        notes.closed = warp.pc
    run.idle = 0


def update(run: Run, op: Op, warp: Warp, active: int) -> int:
    """Every kind of arrival, expect_tx and complete_tx."""
    state, last, slot = run.state, -1, 0
    find_addresses(run, op, warp, 0)
    for lane in range(WARP_SIZE):
        if not active >> lane & 1:
            continue
        arrivals, size = source(op, warp, 0)[lane] & LOW_WORD, source(op, warp, 1)[lane] & LOW_WORD
        given = run.addresses[0, lane]
        if max(arrivals, size) > MAX_COUNT:
            illegal(run, warp, Illegal.COUNT.value, max(arrivals, size))
            return 0
        ctas = cta_mask(run, warp, source(op, warp, 2)[lane]) if op.mode & MULTICASTS else 1
        for cta in range(len(run.deliveries)):
            if not ctas >> cta & 1:
                continue
            address = in_rank(given, cta) if op.mode & MULTICASTS else given
            slot = slot if address == last else find(run, warp, lane, address)
            if slot and address != last:
                if arrivals and not clocks.follows_completed(state, slot, warp.agent):
                    complain(run, warp, Ask.UNORDERED.value, run.mbarriers[slot].closed, -1, 0)
                clocks.announce(state, slot, warp.agent, op.mode & COMMITS != 0)
                if op.mode & AFTER_COPIES:
                    clocks.vouch(state, slot, warp.agent + ASYNC * MAX_WARPS)
            last, counts = address, state.mbarriers[slot]
            if op.results:
                result(op, warp, 0)[lane] = (
                    counts[PHASE] | np.int64(counts[PENDING]) << PENDING_SHIFT
                )
            if slot:
                counts[EXPECTED] -= arrivals if op.mode & DROPS else 0
                count(run, warp, slot, arrivals, -size if op.mode & DELIVERS else size)
    return 0


@internal
def cta_mask(run: Run, warp: Warp, given: int) -> int:
    if (given & 0xFFFF) >> len(run.deliveries):
        illegal(run, warp, Illegal.CTA_MASK.value, given & 0xFFFF)
        return 0
    return given & 0xFFFF


def wait(run: Run, op: Op, warp: Warp, active: int) -> int:
    """try_wait and test_wait. A state's lowest bit is its phase's parity."""
    last, last_parity, done = -1, 0, False
    find_addresses(run, op, warp, 0)
    for lane in range(WARP_SIZE):
        if not active >> lane & 1:
            continue
        address, parity = run.addresses[0, lane], source(op, warp, 0)[lane] & 1
        if address != last or parity != last_parity:
            last, last_parity, slot = address, parity, find(run, warp, lane, address)
            done = slot != 0 and clocks.try_wait(run.state, slot, parity, warp.agent, 1)
            if not done:
                warp.awaited, warp.awaited_at = slot, warp.pc + 1
            elif warp.awaited == slot:
                warp.awaited_at = 0
        result(op, warp, 0)[lane] = done
        if not done:
            warp.stalled |= active
    return 0
