"""Hands the tcgen05 instructions that use tensor memory to the machine."""

from tcsim.fragments.spaces import LANES
from tcsim.isa.evidence import Evidence
from tcsim.isa.targets import WARP_SIZE
from tcsim.machine import clocks, deferred
from tcsim.machine.agents import Role, queue_of
from tcsim.machine.causes import Cause, assumption, illegal
from tcsim.machine.faults import report
from tcsim.machine.instructions import allocation, tensor_mma, tensor_mma_plan, tensor_moves
from tcsim.machine.registers import Usage, lend
from tcsim.machine.rules import Rule
from tcsim.machine.transfer import Places
from tcsim.numerics.jit import inlined
from tcsim.numerics.records import Record, caster
from tcsim.numerics.routines import routine
from tcsim.ptx.engine.cluster import PAIR, Cluster, Warp, cta_slot
from tcsim.ptx.engine.operands import has_lane, lane_addresses, word_of
from tcsim.ptx.engine.ops import Address, PlanKey, Results, Source, Sources
from tcsim.ptx.engine.plans import has_plans, plan_for
from tcsim.ptx.engine.turns import note_progress

LANE_SHIFT = 16  # of the lane in an address of tensor memory
_ADDRESSES_DIFFER = illegal(
    "has the address {value:#x} in {thread}, and {expected:#x} in lane 0. All lanes must give the "
    "same one."
)
_NO_SUCH_LANE = Cause(
    Rule.WRONG_TMEM_LANES,
    f"names lane {{value}}, and a CTA has {LANES}. tcsim goes on with lane {{expected}}.",
)
_LANE_WRAPS = assumption(
    Evidence("assumed", "no source says so, but published kernels for the B200 rely on it"),
    f"That {{operation}} takes its lane modulo {LANES}",
)

_mma_plan_at = caster(tensor_mma_plan.Plan)
_move_plan_at, _copy_plan_at = caster(tensor_moves.Move), caster(tensor_moves.Copy)


class Mma(Record):
    operands: PlanKey
    adds: Source


class Move(Record):
    results: Results
    sources: Sources
    address: PlanKey
    places: Places  # of its registers


class Copy(Record):
    operands: PlanKey


class Alloc(Record):
    cta_group: int
    columns: Source
    address: Address


class Dealloc(Record):
    cta_group: int
    columns: Source
    address: Source


class Relinquish(Record):
    cta_group: int


@routine
def multiply(cluster: Cluster, warp: Warp, op: Mma, active: int) -> int:
    """Issues an MMA for each thread that runs it."""
    if not has_plans(cluster, warp, op.operands, active):
        return active
    for lane in range(WARP_SIZE):
        if has_lane(active, lane):
            plan = _mma_plan_at(plan_for(cluster, warp, op.operands, lane))
            tensor_mma.run(cluster.state, warp.issuer, plan, word_of(warp, op.adds, lane) & 1 != 0)
    warp.issuing_lanes |= active
    note_progress(cluster)
    return 0


@routine
def copy(cluster: Cluster, warp: Warp, op: Copy, active: int) -> int:
    """Issues a cp or a shift for each thread that runs it."""
    if not has_plans(cluster, warp, op.operands, active):
        return active
    deferred.finish(cluster.state.deferred)
    for lane in range(WARP_SIZE):
        if has_lane(active, lane):
            plan = _copy_plan_at(plan_for(cluster, warp, op.operands, lane))
            tensor_moves.run_copy(cluster.state, warp.issuer, plan)
    warp.issuing_lanes |= active
    note_progress(cluster)
    return 0


@routine
def move(cluster: Cluster, warp: Warp, op: Move, active: int) -> int:
    """Runs a ld or a st. A load's registers stay pending until the warp waits."""
    found = plan_for(cluster, warp, op.address, 0)
    if not found:
        return active
    _check_address(warp, op.address.rows[0])
    state, queue = cluster.state, queue_of(warp.issuer.agent, Role.TENSOR_LOAD)
    stamp = state.clocks.now[queue]
    deferred.finish(state.deferred)
    tensor_moves.run_move(state, warp.issuer, _move_plan_at(found), op.places, warp.registers)
    for row in op.results:
        lend(warp.uses[row], Usage.RESULT, queue, stamp, warp.pc, 0)
    note_progress(cluster)
    return 0


@inlined
def _check_address(warp: Warp, row: int) -> None:
    address = word_of(warp, row, 0)
    for lane in range(WARP_SIZE):
        if word_of(warp, row, lane) != address and has_lane(warp.live, lane):
            own = word_of(warp, row, lane)
            report(warp.issuer, _ADDRESSES_DIFFER, lane=lane, value=own, expected=address)
    first_lane = address >> LANE_SHIFT
    if first_lane >= LANES:
        report(warp.issuer, _NO_SUCH_LANE, value=first_lane, expected=first_lane % LANES)
        report(warp.issuer, _LANE_WRAPS)


@routine
def alloc(cluster: Cluster, warp: Warp, op: Alloc, active: int) -> int:
    columns = word_of(warp, op.columns, 0)
    lacks_room = allocation.must_wait(cluster.state, warp.issuer, op.cta_group, columns)
    warp.awaited_columns = columns if lacks_room else 0
    if lacks_room or (op.cta_group == 2 and not _meets_its_peer(cluster, warp, 0)):
        return active
    address = lane_addresses(cluster, warp, op.address, 0)[0]
    allocation.alloc(cluster.state, warp.issuer, op.cta_group, columns, address)
    note_progress(cluster)
    return 0


@routine
def dealloc(cluster: Cluster, warp: Warp, op: Dealloc, active: int) -> int:
    if op.cta_group == 2 and not _meets_its_peer(cluster, warp, 1):
        return active
    columns, address = word_of(warp, op.columns, 0), word_of(warp, op.address, 0)
    allocation.dealloc(cluster.state, warp.issuer, op.cta_group, columns, address)
    note_progress(cluster)
    return 0


@inlined
def _meets_its_peer(cluster: Cluster, warp: Warp, frees: int) -> bool:
    """Returns whether the pair's other CTA has come as far. Those that free learn of each other."""
    cta, agent = warp.issuer.cta, warp.issuer.agent
    own, slot = cluster.pairings[2 * cta + frees], cta_slot(cluster, cta & ~1, PAIR)
    if not own.waiting:
        own.waiting = True
        own.arrivals += 1
        if frees:
            clocks.release(cluster.state.clocks, slot, agent)
            clocks.complete(cluster.state.clocks, slot)
        note_progress(cluster)
    has_a_peer = cta | 1 < cluster.state.ctas
    if has_a_peer and cluster.pairings[2 * (cta ^ 1) + frees].arrivals < own.arrivals:
        return False
    own.waiting = False
    if frees:
        clocks.acquire(cluster.state.clocks, slot, agent)
    return True


@routine
def relinquish(cluster: Cluster, warp: Warp, op: Relinquish, active: int) -> int:
    allocation.relinquish(cluster.state, warp.issuer, op.cta_group)
    return 0
