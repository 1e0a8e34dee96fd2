"""Loads, stores, atomics and st.bulk."""

from tcsim.fragments.spaces import BANK_BYTES, BANKS
from tcsim.isa.targets import WARP_SIZE
from tcsim.machine import lane_vectors
from tcsim.machine.accesses import add_bytes, locate, touch, void_of
from tcsim.machine.address_space import Space, is_shared, window_of
from tcsim.machine.causes import illegal
from tcsim.machine.faults import Access, report
from tcsim.machine.state import STAGING_BYTES
from tcsim.machine.warp_accesses import APART, add_lanes, find_hosts, prefetch_next
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import lowest_bit, peek, poke, start_of, zero_bytes
from tcsim.numerics.records import Int64s, Record
from tcsim.numerics.routines import routine
from tcsim.ptx.engine import flags, global_memory, lane_races, unwritten
from tcsim.ptx.engine.banks import count_banks
from tcsim.ptx.engine.cluster import Cluster, Warp
from tcsim.ptx.engine.operands import (
    OLD,
    OPERAND,
    REPLACEMENT,
    SAVED,
    combine,
    find_addresses,
    has_lane,
    lane_addresses,
    register,
    word_of,
)
from tcsim.ptx.engine.ops import LANE_BITS, Address, Outcome, Results, Source, Sources
from tcsim.ptx.engine.turns import lacks_grid_turn, note_poll, note_progress
from tcsim.ptx.races.journal import Reach, Use

_ZERO_UNIT = 8  # bytes
_BYTES_IN_A_PASS = BANKS * BANK_BYTES  # a wider store is split, in global memory too
BAD_SIZE = illegal("has a size of {value:,} bytes, which is too large or no multiple of its unit.")


class Load(Record):
    results: Results
    address: Address
    size: int  # of each result, in bytes
    signed: bool = False
    reach: Reach = Reach.NONE  # of a strong access, which others may meet
    acquires: Reach = Reach.NONE


class Store(Record):
    values: Sources
    address: Address
    size: int  # of each value, in bytes
    reach: Reach = Reach.NONE
    releases: Reach = Reach.NONE


class Atomic(Record):
    results: Results  # none for red
    values: Sources
    replacements: Sources  # those of a cas, whose values are what it compares with; else the same
    address: Address
    size: int
    use: Use
    reach: Reach
    acquires: Reach
    releases: Reach
    is_observed: bool = False  # something reads its result, so that it may serve to synchronise
    global_kernel: int  # the addresses of the scalar kernels that make the new value
    shared_kernel: int


class Zero(Record):
    address: Address
    size: Source


@routine
def load(cluster: Cluster, warp: Warp, op: Load, active: int) -> int:
    find_addresses(cluster, warp, op.address, 0)
    if not count_banks(cluster, warp, active):
        return active
    if _read(cluster, warp, op, active) or warp.has_stored:
        span = op.size * len(op.results)
        lane_races.note_accesses(cluster, warp, active, span, Access.READ, False)
        lane_races.check_copies(cluster, warp, active, span, Access.READ, False)
    return 0


@routine
def strong_load(cluster: Cluster, warp: Warp, op: Load, active: int) -> int:
    """Runs a load that has a `reach`, and so may be reading a flag."""
    addresses = lane_addresses(cluster, warp, op.address, 0)
    if lacks_grid_turn(cluster, addresses, active) or not count_banks(cluster, warp, active):
        return active
    _read(cluster, warp, op, active)
    flags.observe_all(cluster, warp, active, op.size, len(op.results), op.acquires)
    note_poll(cluster, warp, addresses, active)
    return 0


@routine
def _read(cluster: Cluster, warp: Warp, op: Load, active: int) -> bool:
    """Loads from `State.lane_addresses[0]`, and returns whether that may be shared memory."""
    state, issuer, size, results = cluster.state, warp.issuer, op.size, op.results
    addresses, span = state.lane_addresses[0], size * len(results)
    is_together = _locate_lanes(cluster, warp, active, span, False)
    for index in range(len(results)):
        row = register(warp, results[index])
        lane_vectors.load((state.hosts, index * size, size, op.signed, active, row))
    if warp.tainted_rows or state.local_bytes or len(cluster.declared):
        unwritten.after_load(cluster, warp, results, size, active, is_together)
    may_be_shared = not is_together or is_shared(addresses[lowest_bit(active)])
    if may_be_shared:
        add_lanes(state, state.footprint, active, span)
        access = Access.POLL if op.reach else Access.READ
        touch(state, issuer, state.footprint, access, issuer.agent)
    global_memory.finish(cluster, warp, Use.POLL if op.reach else Use.READ, op.reach, op.reach > 0)
    return may_be_shared


@routine
def _locate_lanes(cluster: Cluster, warp: Warp, active: int, size: int, writes: bool) -> bool:
    """Fills `State.hosts`, and notes the global bytes. Returns whether the lanes are together."""
    distance = find_hosts(cluster.state, active, size, size, writes)
    if distance != APART:
        global_memory.note_together(cluster, 0, active, size, distance, writes)
        return True
    for lane in range(WARP_SIZE):
        if has_lane(active, lane):
            host = _locate_lane(cluster, warp, lane, size, writes)
            global_memory.note_bytes(cluster, cluster.state.lane_addresses[0, lane], host, size)
    return False


@inlined
def _locate_lane(cluster: Cluster, warp: Warp, lane: int, size: int, writes: bool) -> int:
    """Returns the host address of a lane's bytes, which stays in `State.hosts`."""
    state = cluster.state
    host = locate(state, warp.issuer, lane, state.lane_addresses[0, lane], size, size, writes)
    state.hosts[lane] = host
    return host


@routine
def store(cluster: Cluster, warp: Warp, op: Store, active: int) -> int:
    find_addresses(cluster, warp, op.address, 0)
    if not count_banks(cluster, warp, active):
        return active
    _write(cluster, warp, op, active)
    return 0


@routine
def strong_store(cluster: Cluster, warp: Warp, op: Store, active: int) -> int:
    """Runs a store that has a `reach`, and so may be setting a flag."""
    addresses = lane_addresses(cluster, warp, op.address, 0)
    if lacks_grid_turn(cluster, addresses, active) or not count_banks(cluster, warp, active):
        return active
    _write(cluster, warp, op, active)
    flags.publish_all(cluster, warp, active, op.size, len(op.values), op.releases)
    return 0


@routine
def _write(cluster: Cluster, warp: Warp, op: Store, active: int) -> None:
    """Stores at `State.lane_addresses[0]`."""
    state, issuer, size, values = cluster.state, warp.issuer, op.size, op.values
    addresses, span = state.lane_addresses[0], size * len(values)
    is_together = _locate_lanes(cluster, warp, active, span, True)
    warp.last_target = prefetch_next(state.hosts, 0, warp.last_target)
    staged = start_of(state.staging)
    for index in range(len(values)):
        row = register(warp, values[index])
        lane_vectors.stage((row, size, active, staged + index * size, span))
    changed = lane_vectors.store((staged, span, active, state.hosts, void_of(state)))
    global_memory.note_staged(cluster, active, span, is_together)
    if not is_together or is_shared(addresses[lowest_bit(active)]):
        new = active if op.reach else changed
        add_lanes(state, state.footprint, new, span)
        add_lanes(state, state.rewritten, active & ~new, span)
    if warp.tainted_rows or state.local_bytes:
        unwritten.after_store(cluster, warp, values, size, active)
    _check_lanes(cluster, warp, op, active, changed)
    access = Access.ATOMIC if op.reach else Access.WRITE
    touch(state, issuer, state.footprint, access, issuer.agent)
    touch(state, issuer, state.rewritten, Access.REWRITE, issuer.agent)
    global_memory.finish(cluster, warp, Use.ATOMIC if op.reach else Use.WRITE, op.reach, False)
    if window_of(addresses[lowest_bit(active)]) != Space.LOCAL:
        note_progress(cluster)


@inlined
def _check_lanes(cluster: Cluster, warp: Warp, op: Store, active: int, changed: int) -> None:
    """Applies the rules for the lanes of one warp to a store, which has changed some bytes."""
    state, lane = cluster.state, -1
    addresses, span = state.lane_addresses[0], op.size * len(op.values)
    if not lane_vectors.are_stored((state.staging, span, active, state.hosts)):
        lane = _lane_that_disagrees(warp, op, addresses, active, False)
    if lane >= 0:
        cluster.outcomes[warp.pc] |= Outcome.LANES_DISAGREED
        _store_again_in_gpu_order(cluster, warp, op, active)
    if op.reach:
        return
    if lane >= 0:
        worse = _lane_that_disagrees(warp, op, addresses, active, op.size == 4)
        cause = lane_races.SAME_ADDRESS if worse >= 0 else lane_races.ROUNDED_APART
        report(warp.issuer, cause, address=addresses[worse if worse >= 0 else lane])
    if changed:
        lane_races.check_copies(cluster, warp, changed, span, Access.WRITE, False)
        lane_races.note_accesses(cluster, warp, changed, span, Access.WRITE, False)
    if changed != active:
        lane_races.note_accesses(cluster, warp, active & ~changed, span, Access.REWRITE, False)


@internal
def _store_again_in_gpu_order(cluster: Cluster, warp: Warp, op: Store, active: int) -> None:
    """Leaves at each address what an H100 does: the value of the lowest lane of the last pass.

    Triton relies on this race where it fuses a product into the first step of a sum across lanes.
    """
    lanes_in_a_pass = min(WARP_SIZE, _BYTES_IN_A_PASS // (op.size * len(op.values)))
    for turn in range(WARP_SIZE):
        lane = turn ^ (lanes_in_a_pass - 1)  # which reverses each pass
        if has_lane(active, lane):
            for index in range(len(op.values)):
                value = register(warp, op.values[index])[lane]
                poke(cluster.state.hosts[lane] + index * op.size, op.size, value)


@internal
def _lane_that_disagrees(
    warp: Warp, op: Store, addresses: Int64s, active: int, allows_rounding: bool
) -> int:
    """Returns a lane that stores another value than an earlier one at the same address, or -1."""
    highest, unused_bits = -1, LANE_BITS - 8 * op.size
    for lane in range(WARP_SIZE):
        address = addresses[lane]
        if not has_lane(active, lane) or window_of(address) == Space.LOCAL:
            continue
        if address > highest:  # the usual case, in which no earlier lane has this address
            highest = address
            continue
        for other in range(lane):
            if addresses[other] == address and has_lane(active, other):
                for row in op.values:
                    mine, theirs = register(warp, row)[lane], register(warp, row)[other]
                    is_allowed = allows_rounding and lane_races.differ_by_rounding(mine, theirs)
                    if (mine ^ theirs) << unused_bits and not is_allowed:
                        return lane
    return -1


@routine
def atomic(cluster: Cluster, warp: Warp, op: Atomic, active: int) -> int:
    """Runs an atom or a red. Lanes go in rising order."""
    state, issuer, size, rows = cluster.state, warp.issuer, op.size, cluster.scalar_rows
    addresses, count = lane_addresses(cluster, warp, op.address, 0), len(op.values)
    if lacks_grid_turn(cluster, addresses, active):
        return active
    changed = 0
    for lane in range(WARP_SIZE):
        if not has_lane(active, lane):
            continue
        host = _locate_lane(cluster, warp, lane, size * count, True)
        add_bytes(state, state.footprint, host, size * count)
        global_memory.note_bytes(cluster, addresses[lane], host, size * count)
        for index in range(count):
            rows[OLD, index] = rows[SAVED, index] = peek(host + index * size, size)
            rows[OPERAND, index] = register(warp, op.values[index])[lane]
            rows[REPLACEMENT, index] = register(warp, op.replacements[index])[lane]
        is_wide_swap = op.use == Use.SWAP and count == 2  # which needs both halves to match
        if is_wide_swap and (rows[OLD, 0] != rows[OPERAND, 0] or rows[OLD, 1] != rows[OPERAND, 1]):
            rows[REPLACEMENT, 0], rows[REPLACEMENT, 1] = rows[OLD, 0], rows[OLD, 1]
        kernel = op.shared_kernel if is_shared(addresses[lane]) else op.global_kernel
        combine(cluster, kernel, (1 << count) - 1)
        for index in range(count):
            poke(host + index * size, size, rows[OLD, index])
            changed |= (peek(host + index * size, size) != rows[SAVED, index]) << lane
        for index in range(len(op.results)):
            register(warp, op.results[index])[lane] = rows[SAVED, index]
    touch(state, issuer, state.footprint, Access.ATOMIC, issuer.agent)
    global_memory.finish(cluster, warp, op.use, op.reach, op.is_observed)
    if op.is_observed:
        flags.observe_all(cluster, warp, active, size, count, op.acquires)
    if changed:  # or else no reader can tell that it has happened
        flags.publish_all(cluster, warp, changed, size, count, op.releases)
    if len(op.results) and not changed:
        note_poll(cluster, warp, addresses, active)
    else:
        note_progress(cluster)
    return 0


@routine
def zero(cluster: Cluster, warp: Warp, op: Zero, active: int) -> int:
    """Runs a st.bulk."""
    state, issuer = cluster.state, warp.issuer
    addresses = lane_addresses(cluster, warp, op.address, 0)
    for lane in range(WARP_SIZE):
        if not has_lane(active, lane):
            continue
        size = word_of(warp, op.size, lane)
        if size % _ZERO_UNIT or size > STAGING_BYTES:
            report(issuer, BAD_SIZE, value=size)
            return 0
        host = locate(state, issuer, lane, addresses[lane], size, _ZERO_UNIT, True)
        zero_bytes(host, size)
        for offset in range(0, size, _ZERO_UNIT):
            add_bytes(state, state.footprint, host + offset, _ZERO_UNIT)
        touch(state, issuer, state.footprint, Access.WRITE, issuer.agent)
        global_memory.note_store(cluster, addresses[lane], host, size, host)
        global_memory.finish(cluster, warp, Use.WRITE, Reach.NONE, False)
    return 0
