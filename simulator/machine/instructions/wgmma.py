"""wgmma.mma_async. It acts as if it ran at once; whatever could tell is a finding.

In a kernel, its arithmetic may wait for that of the next ones; see `deferred`.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tcsim.fragments.lookup import in_shared
from tcsim.isa.instructions import Mma
from tcsim.isa.smem_descriptor import SmemDescriptor
from tcsim.isa.targets import Target
from tcsim.machine import deferred, regions
from tcsim.machine.agents import wgmma_queue_of
from tcsim.machine.causes import Cause
from tcsim.machine.clocks import end_stamp
from tcsim.machine.deferred import Deferred
from tcsim.machine.faults import Access, Issuer, Operand, is_stopped, report
from tcsim.machine.fragments import IN_ARRAYS, Placement
from tcsim.machine.instructions import chains, deferring, mma
from tcsim.machine.instructions.chains import Chain, holds_any, new_chain
from tcsim.machine.instructions.memory_operands import (
    MemoryOperand,
    check_reads,
    memory_operand,
    record_reads,
)
from tcsim.machine.registers import (
    RESHAPED,
    RegisterUse,
    Usage,
    check_read,
    is_pending,
    lacks_a_fence,
    lend,
    use_early,
)
from tcsim.machine.rules import Rule
from tcsim.machine.state import State
from tcsim.machine.transfer import matrix_of, negate, signs_of
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.records import Int32s, Record, Records
from tcsim.numerics.routines import code_of, routine

_UNFENCED = Cause(
    Rule.MISSING_WGMMA_FENCE,
    "uses registers that other code has touched, with no wgmma.fence in between. "
    "ptxas would add one.",
)


class Immediates(NamedTuple):
    """The operands that PTX writes as constants."""

    selector: int = 0
    negate_a: bool = False
    negate_b: bool = False
    transpose_a: bool = False
    transpose_b: bool = False


class Plan(Record):
    product: mma.Plan
    tiles: Records[MemoryOperand]
    register_a_signs: int  # what `negate` needs for an A in registers
    register_a_bytes: int
    input_uses: Int32s  # indexes of each warp's `RegisterUse`s
    accumulator_uses: Int32s
    shape: int  # equal for wgmmas that may pass an accumulator on without waiting
    can_chain: bool  # see `chains`


class Warpgroup(Record):
    """The registers of the four warps that run a wgmma."""

    registers: mma.RegisterAddresses
    uses: Records[RegisterUse]  # [warp, register]; a `Machine` has those of the first warp only
    uses_per_warp: int
    chain: Chain  # that of the latest wgmma
    other_chain: Chain  # empty whenever `chain` is, between instructions
    deferred: Deferred  # some of the chain's products


def new_warpgroup(
    registers: mma.RegisterAddresses, uses: Records[RegisterUse], uses_per_warp: int
) -> Warpgroup:
    return Warpgroup(
        registers=registers,
        uses=uses,
        uses_per_warp=uses_per_warp,
        chain=new_chain(uses_per_warp),
        other_chain=new_chain(uses_per_warp),
        deferred=Deferred(),
    )


@lru_cache(maxsize=1024)
def prepare(
    form: Mma, target: Target, a: int | None, b: int, given: Immediates, placement: Placement
) -> Plan:
    """Returns the plan for those descriptors. `a` is None if A is in registers."""
    tiles = [_tile(form, target, Operand.B, b, given.transpose_b, given.negate_b)]
    inputs = list(placement.uses(Operand.METADATA)) if form.sparse else []
    if a is None:
        inputs += placement.uses(Operand.A)
    else:
        tiles.insert(0, _tile(form, target, Operand.A, a, given.transpose_a, given.negate_a))
    negates_registers, accumulator = given.negate_a and a is None, placement.uses(Operand.D)
    are_distinct = len({*accumulator} - {*inputs}) == len(accumulator)
    return Plan(
        product=mma.prepare(form, target, (given.selector,), placement, a is None),
        tiles=Records.of(MemoryOperand, tiles),
        register_a_signs=signs_of(form.a.sign_mask, form.a.itemsize) if negates_registers else 0,
        register_a_bytes=form.m * form.stored_k * form.a.itemsize,
        input_uses=np.array(inputs, np.int32),
        accumulator_uses=np.array(accumulator, np.int32),
        shape=form.n << 16 | form.k,
        can_chain=are_distinct and placement != IN_ARRAYS,
    )


def _tile(
    form: Mma, target: Target, operand: Operand, word: int, transposed: bool, negated: bool
) -> MemoryOperand:
    descriptor = SmemDescriptor.decode(word, target)
    layout = in_shared(form, operand.name, descriptor, transposed)
    return memory_operand(operand, layout, target, descriptor.swizzle, negated)


@routine
def run(state: State, issuer: Issuer, plan: Plan, warpgroup: Warpgroup, adds: bool) -> None:
    """Issues one wgmma for the issuer's four warps. It adds C only if `adds`."""
    queue, product, registers = wgmma_queue_of(issuer.agent), plan.product, warpgroup.registers
    only, waiting = product.parts[0], warpgroup.deferred
    may_wait = plan.can_chain and deferring.can_wait(waiting, only.direct)
    _choose_chain(warpgroup, plan)
    deferring.make_room(waiting, issuer, only.direct, adds, may_wait)
    _check_registers(state, issuer, plan, warpgroup)
    check_reads(state, issuer, plan.tiles, queue, 0)
    if is_stopped(issuer):
        return
    mma.gather_inputs(issuer, product, only, registers)
    negate(matrix_of(issuer, Operand.A), plan.register_a_bytes, plan.register_a_signs)
    for index in range(len(plan.tiles)):
        tile = plan.tiles[index]
        regions.gather(state, issuer, tile.region, matrix_of(issuer, tile.operand))
        negate(matrix_of(issuer, tile.operand), tile.size, tile.signs)
    if may_wait:
        finisher = code_of(mma.finish_deferred)
        deferred.leave_to(waiting, finisher, issuer, product.location, registers.location)
        deferring.defer(waiting, issuer, only.direct, adds)
    elif not mma.accumulate(issuer, product, only, registers, adds):
        return
    record_reads(state, issuer, plan.tiles, queue)
    _lend_registers(state, issuer, plan, warpgroup, queue)
    end_stamp(state.clocks, queue)


@inlined
def _continues(chain: Chain, plan: Plan) -> bool:
    return plan.can_chain and chains.is_on(chain, plan.accumulator_uses, plan.shape)


@inlined
def _choose_chain(warpgroup: Warpgroup, plan: Plan) -> None:
    """Makes `Warpgroup.chain` the one that a wgmma continues, or none. The other may go on."""
    uses = warpgroup.uses
    if not _continues(warpgroup.chain, plan):
        deferred.finish(warpgroup.deferred)
        warpgroup.chain, warpgroup.other_chain = warpgroup.other_chain, warpgroup.chain
        if not _continues(warpgroup.chain, plan):
            _end(warpgroup, warpgroup.chain)
    other = warpgroup.other_chain
    if other.count:
        overlaps = not warpgroup.chain.count and holds_any(other, uses, plan.accumulator_uses)
        if overlaps or holds_any(other, uses, plan.input_uses) or not plan.can_chain:
            _end(warpgroup, other)


@routine
def _end(warpgroup: Warpgroup, chain: Chain) -> None:
    chains.end(chain, warpgroup.uses, warpgroup.uses_per_warp)


@routine
def end_chain(warpgroup: Warpgroup) -> None:
    """Brings the warpgroup's registers and their uses up to date, so that others may look."""
    deferred.finish(warpgroup.deferred)
    _end(warpgroup, warpgroup.chain)
    _end(warpgroup, warpgroup.other_chain)


@internal
def _check_registers(state: State, issuer: Issuer, plan: Plan, warpgroup: Warpgroup) -> None:
    unfenced = False
    for number in range(len(warpgroup.uses) // warpgroup.uses_per_warp):
        warp, first = issuer.agent + number, number * warpgroup.uses_per_warp
        unfenced |= state.fences[warp].count == 0
        for row in plan.input_uses:
            use = warpgroup.uses[first + row]
            unfenced |= lacks_a_fence(state, warp, use)
            check_read(state, issuer, warp, use, row)
        if warpgroup.chain.count:
            continue
        for row in plan.accumulator_uses:
            use = warpgroup.uses[first + row]
            unfenced |= lacks_a_fence(state, warp, use)
            if use.shape != plan.shape and is_pending(state, warp, use, Usage.RESULT):
                use_early(state, issuer, use, row, Access.ATOMIC, RESHAPED)
    if unfenced:
        report(issuer, _UNFENCED)


@internal
def _lend_registers(
    state: State, issuer: Issuer, plan: Plan, warpgroup: Warpgroup, queue: int
) -> None:
    stamp, chain, rows = state.clocks.now[queue], warpgroup.chain, plan.accumulator_uses
    uses, site, shape = warpgroup.uses, issuer.site, plan.shape
    for first in range(0, len(uses), warpgroup.uses_per_warp):
        for row in plan.input_uses:
            lend(uses[first + row], Usage.INPUT, queue, stamp, site, shape)
        if chain.count:
            continue
        for row in rows:
            lend(uses[first + row], Usage.RESULT, queue, stamp, site, shape)
    if chain.count:
        chain.owed_stamp, chain.owed_site = stamp, issuer.site
    elif plan.can_chain:
        chains.start(chain, rows, shape, stamp)
