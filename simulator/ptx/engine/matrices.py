"""Hands mma, wgmma and the moves of matrices to the machine."""

from tcsim.isa.targets import WARPGROUP_WARPS
from tcsim.machine.address_space import Space, window_of
from tcsim.machine.causes import illegal
from tcsim.machine.faults import Access, is_stopped, report
from tcsim.machine.instructions import mma, moves, wgmma
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import start_of
from tcsim.numerics.records import Int32s, Record, caster, empty
from tcsim.numerics.routines import routine
from tcsim.ptx.engine import global_memory, lane_races, unwritten
from tcsim.ptx.engine.banks import count_banks
from tcsim.ptx.engine.cluster import NOWHERE, Cluster, Warp
from tcsim.ptx.engine.operands import lane_addresses, register, word_of
from tcsim.ptx.engine.ops import ALL_LANES, Address, PlanKey, Results, Source, Sources
from tcsim.ptx.engine.plans import plan_for
from tcsim.ptx.engine.turns import note_progress
from tcsim.ptx.races.journal import Reach, Use

_NO_WARPGROUP = illegal("needs a warpgroup of four warps, and the CTA has {value} in all.")
_OPERANDS_DIFFER = illegal(
    "has other descriptors or another scale-d in warp {value} than in the rest of its warpgroup."
)

_mma_plan_at, _wgmma_plan_at = caster(mma.Plan), caster(wgmma.Plan)


class Mma(Record):
    results: Results
    selectors: PlanKey  # of block scales, which may be in registers
    sources: Sources  # C's come last
    plan: mma.Plan = empty()  # if there are no such selectors


class Wgmma(Record):
    """The operands of a wgmma. Its other registers are in the plan, as they stay in use later."""

    descriptors: PlanKey
    adds: Source
    accumulator: Int32s  # its rows


class Move(Record):
    results: Results
    sources: Sources
    address: Address
    stride: Source
    plan: moves.Plan
    counts_banks: bool  # whether tcsim knows the wavefronts of this form


class Transpose(Record):
    results: Results
    sources: Sources
    plan: moves.Transposition


@routine
def multiply(cluster: Cluster, warp: Warp, op: Mma, active: int) -> int:
    plan = op.plan
    if len(op.selectors.rows):
        found = plan_for(cluster, warp, op.selectors, 0)
        if not found:
            return active
        plan = _mma_plan_at(found)
    mma.run(warp.issuer, plan, warp.register_addresses)
    return 0


@routine
def multiply_in_warpgroup(cluster: Cluster, warp: Warp, op: Wgmma, active: int) -> int:
    """Runs a wgmma. The last of the four warps to come does the work, which orders nothing."""
    if warp.wgmma_done:
        warp.wgmma_done = False
        return 0
    number, warps = warp.issuer.warp, cluster.warps
    if number | WARPGROUP_WARPS - 1 >= cluster.warps_per_cta:
        report(warp.issuer, _NO_WARPGROUP, value=cluster.warps_per_cta)
        return 0
    first, warp.wgmma_pc = warp.index - number % WARPGROUP_WARPS, warp.pc
    for index in range(first, first + WARPGROUP_WARPS):
        if warps[index].wgmma_pc != warp.pc:
            return active
    found = plan_for(cluster, warp, op.descriptors, 0)
    if not found:
        return active
    for index in range(first, first + WARPGROUP_WARPS):
        other = warps[index]
        other.wgmma_pc, other.wgmma_done = NOWHERE, index != warp.index
        if _operands_differ(op, warp, other):
            report(warp.issuer, _OPERANDS_DIFFER, value=other.issuer.warp)
    warp.group_issuer.site, adds = warp.pc, word_of(warp, op.adds, 0) & 1 != 0
    wgmma.run(cluster.state, warp.group_issuer, _wgmma_plan_at(found), warp.warpgroup, adds)
    for index in range(first, first if adds else first + WARPGROUP_WARPS):
        if warps[index].tainted_rows:
            for row in op.accumulator:
                unwritten.set_taint(warps[index], row, ALL_LANES, 0)
    note_progress(cluster)
    return 0


@inlined
def _operands_differ(op: Wgmma, warp: Warp, other: Warp) -> bool:
    differing = (word_of(warp, op.adds, 0) ^ word_of(other, op.adds, 0)) & 1
    for row in op.descriptors.rows:
        differing |= register(warp, row)[0] ^ register(other, row)[0]
    return differing != 0


@routine
def move(cluster: Cluster, warp: Warp, op: Move, active: int) -> int:
    lane_addresses(cluster, warp, op.address, 0)
    if op.counts_banks and not count_banks(cluster, warp, (1 << op.plan.lines) - 1):
        return active
    moves.run(cluster.state, warp.issuer, op.plan, warp.registers, word_of(warp, op.stride, 0))
    if not is_stopped(warp.issuer):
        _note_lines(cluster, warp, op.plan)
    return 0


@inlined
def _note_lines(cluster: Cluster, warp: Warp, plan: moves.Plan) -> None:
    """Applies the rules that only kernels have to the lines that a move has just used."""
    state, size, lines = cluster.state, plan.line_bytes, (1 << plan.lines) - 1
    access = Access.WRITE if plan.stores else Access.READ
    if plan.stores or warp.has_stored:
        lane_races.note_accesses(cluster, warp, lines, size, access, True)
    if not plan.stores:
        lane_races.check_copies(cluster, warp, lines, size, access, True)
    for line in range(plan.lines if plan.strided else 0):
        address, host = state.lane_addresses[0, line], state.hosts[line]
        if not plan.stores:
            global_memory.note_bytes(cluster, address, host, size)
        elif window_of(address) == Space.LOCAL:
            unwritten.note_local_store(cluster, host, size, True)
        else:
            staged = start_of(state.staging) + line * size
            global_memory.note_store(cluster, address, host, size, staged)
    global_memory.finish(cluster, warp, Use.WRITE if plan.stores else Use.READ, Reach.NONE, False)


@routine
def transpose(cluster: Cluster, warp: Warp, op: Transpose, active: int) -> int:
    moves.transpose(warp.issuer, op.plan, warp.registers, warp.registers)
    return 0
