"""Runs a tcgen05.mma. It acts as if it ran at once; whatever could tell is a finding.

In a kernel, its arithmetic may wait for that of the next ones; see `deferred`.
"""

import numpy as np

from tcsim.isa.evidence import EMULATORS
from tcsim.isa.formats import F32
from tcsim.isa.targets import WARPGROUP_WARPS
from tcsim.machine import clocks, deferred, regions
from tcsim.machine.agents import PIPELINED, Role, queue_of
from tcsim.machine.causes import Cause, assumption
from tcsim.machine.deferred import Deferred
from tcsim.machine.faults import Access, Issuer, Operand, is_stopped, report, report_each
from tcsim.machine.instructions import arithmetic, deferring, direct, tensor_moves
from tcsim.machine.instructions.cta_groups import check_group, record_group
from tcsim.machine.instructions.memory_operands import MemoryOperand, check_reads, record_reads
from tcsim.machine.instructions.tensor_mma_plan import CollectorUse, Plan, Scaling
from tcsim.machine.rules import Rule
from tcsim.machine.state import COLLECTORS, State
from tcsim.machine.transfer import SPARE, matrix_of, negate
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import copy_bytes, peek, poke, same_bytes, start_of, view
from tcsim.numerics.routines import code_of, routine

# PTX ISA, "Pipelined tcgen05 Instructions": an MMA follows all of these in issue order.
_FOLLOWS = sum(1 << role for role in PIPELINED)
_BUFFERS = len(COLLECTORS)
_F32_FRACTION_BITS, _F32_BIAS = F32.fraction_bits, 1 - F32.min_exponent

_OVERWRITES_INPUT = Cause(Rule.RACE, "writes D over its own {operand_name} in tensor memory.")
_NOT_FILLED = Cause(
    Rule.COLLECTOR_MISUSE,
    "needs a fill of collector {collector} that no lastuse or discard has ended. An MMA with no "
    ".collector discards.",
)
_FILLED_ELSEWHERE = Cause(Rule.COLLECTOR_MISUSE, "names another {operand_name} than {other} did.")
_CHANGED = Cause(Rule.COLLECTOR_MISUSE, "finds {operand_name} changed since {other}.")
_COPIES_DIFFER = assumption(
    EMULATORS,
    "The copies of {operand_name} differ, against PTX. That each 32 lanes read their own",
)


@routine
def run(state: State, issuer: Issuer, plan: Plan, adds: bool) -> None:
    """Issues one MMA. It adds the old D only if `adds`."""
    queue, waiting = queue_of(issuer.agent, Role.MMA), state.deferred
    is_plain = not plan.shifts_a and len(plan.d_quarters) == 0
    may_wait = is_plain and deferring.can_wait(waiting, plan.direct)
    deferring.make_room(waiting, issuer, plan.direct, adds, may_wait)
    report_each(issuer, plan.cautions)
    _check(state, issuer, plan, adds, queue)
    if is_stopped(issuer):
        return
    for index in range(len(plan.inputs)):
        found = plan.inputs[index]
        regions.gather(state, issuer, found.region, matrix_of(issuer, found.operand))
    _check_collector(state, issuer, plan)
    if is_stopped(issuer):
        return
    differing, is_stored = _input_whose_copies_differ(issuer, plan), False
    if differing != Operand.NONE:
        report(issuer, _COPIES_DIFFER, operand=differing)
        multiplied = _multiply_by_quarters(state, issuer, plan, adds)
    elif may_wait:
        _modify_inputs(issuer, plan)
        finisher = code_of(_finish_deferred)
        deferred.leave_to(waiting, finisher, issuer, plan.location, state.location)
        deferring.defer(waiting, issuer, plan.direct, adds)
        multiplied = is_stored = True
    else:
        _modify_inputs(issuer, plan)
        storage = regions.storage_of(state, issuer, plan.new_d)
        done = direct.multiply(issuer, plan.direct, storage if adds else 0, storage)
        is_stored = done == plan.arithmetic.m
        multiplied = is_stored or _multiply(state, issuer, plan, adds, done)
    if not multiplied:
        return
    _update_collector(state, issuer, plan)
    record_group(state, issuer, plan.cta_group)
    record_reads(state, issuer, plan.inputs, queue)
    if adds:
        regions.record(state, issuer, plan.new_d, Access.READ, queue)
    regions.record(state, issuer, plan.new_d, Access.WRITE, queue)
    clocks.enqueue(state.clocks, queue, _FOLLOWS)
    if not is_stored:
        regions.scatter(state, issuer, matrix_of(issuer, Operand.D), plan.new_d)
    if plan.d_is_f16:
        regions.doubt_upper_halves(state, issuer, plan.new_d)
    if plan.shifts_a:
        tensor_moves.start_copy(state, issuer, plan.shift)


@routine
def _finish_deferred(waiting: Deferred, issuer: Issuer, plan: Plan, state: State) -> None:
    """Runs the products that wait, as `deferred.finish` asks."""
    done = deferring.multiply(waiting, issuer, regions.storage_of(state, issuer, plan.new_d))
    for index in range(waiting.count if done < plan.arithmetic.m else 0):
        if _multiply(state, issuer, plan, deferring.recall(waiting, issuer, index), done):
            regions.scatter(state, issuer, matrix_of(issuer, Operand.D), plan.new_d)


@internal
def _check(state: State, issuer: Issuer, plan: Plan, adds: bool, queue: int) -> None:
    check_group(state, issuer, plan.cta_group)
    check_reads(state, issuer, plan.inputs, queue, _FOLLOWS)
    if adds:
        regions.check(state, issuer, plan.new_d, Access.READ, queue, _FOLLOWS, Operand.D)
    regions.check(state, issuer, plan.new_d, Access.WRITE, queue, _FOLLOWS, Operand.D)
    if plan.overwritten_input != Operand.NONE:
        report(issuer, _OVERWRITES_INPUT, operand=plan.overwritten_input)
    if plan.shifts_a:
        regions.check(state, issuer, plan.shift.target, Access.WRITE, queue, _FOLLOWS)


@internal
def _check_collector(state: State, issuer: Issuer, plan: Plan) -> None:
    """Reports an MMA that uses a collector buffer which does not hold its operand as it is now.

    The hardware may use the buffer or read the operand again, so both must give the same.
    """
    if plan.collector_use not in (CollectorUse.USE, CollectorUse.LASTUSE):
        return
    index, found = issuer.cta * _BUFFERS + plan.collector, plan.inputs[plan.collected_input]
    collector, gathered = state.collectors[index], matrix_of(issuer, found.operand)
    if not collector.filled:
        report(issuer, _NOT_FILLED, value=plan.collector)
    elif collector.place != plan.collected_place:
        report(issuer, _FILLED_ELSEWHERE, operand=found.operand, other_site=collector.site)
    elif not same_bytes(start_of(state.collected[index]), gathered, found.copies * found.size):
        report(issuer, _CHANGED, operand=found.operand, other_site=collector.site)


@internal
def _update_collector(state: State, issuer: Issuer, plan: Plan) -> None:
    index = issuer.cta * _BUFFERS + plan.collector
    collector = state.collectors[index]
    if plan.collector_use == CollectorUse.FILL:
        collector.filled, collector.site, collector.place = True, issuer.site, plan.collected_place
        region = plan.inputs[plan.collected_input].region
        regions.gather(state, issuer, region, start_of(state.collected[index]))
    elif plan.collector_use != CollectorUse.USE:
        collector.filled = False


@internal
def _input_whose_copies_differ(issuer: Issuer, plan: Plan) -> Operand:
    for index in range(len(plan.inputs)):
        found = plan.inputs[index]
        first = matrix_of(issuer, found.operand)
        if not same_bytes(first, first + found.size, (found.copies - 1) * found.size):
            return found.operand
    return Operand.NONE


@routine
def _modify_inputs(issuer: Issuer, plan: Plan) -> None:
    for index in range(len(plan.inputs)):
        found = plan.inputs[index]
        negate(matrix_of(issuer, found.operand), found.size, found.signs)
        if found.operand == Operand.B:
            _zero_columns(issuer, plan, found)


@routine
def _multiply(state: State, issuer: Issuer, plan: Plan, adds: bool, first_row: int) -> bool:
    """Computes the workspace's D, from a row on."""
    addend = matrix_of(issuer, Operand.D) if adds else 0
    if adds:
        regions.gather(state, issuer, plan.old_d, addend)
        if plan.scaling.exponent:
            addend = _scale_old_d(issuer, plan)
    return arithmetic.multiply(issuer, plan.arithmetic, addend, first_row)


@inlined
def _zero_columns(issuer: Issuer, plan: Plan, b: MemoryOperand) -> None:
    first, row_bytes = matrix_of(issuer, Operand.B), plan.arithmetic.n * b.itemsize
    for column in plan.zeroed_columns:
        for row_start in range(first, first + b.size, row_bytes):
            poke(row_start + column * b.itemsize, b.itemsize, 0)


@internal
def _scale_old_d(issuer: Issuer, plan: Plan) -> int:
    """Fills the workspace's C with its D divided by a power of two, and returns C's address."""
    count, size = plan.arithmetic.m * plan.arithmetic.n, plan.arithmetic.result_bytes
    old, scaled = matrix_of(issuer, Operand.D), view(matrix_of(issuer, Operand.C), count, np.uint32)
    for index in range(count):
        scaled[index] = _scaled(issuer, plan.scaling, peek(old + index * size, size))
    return start_of(scaled)


@inlined
def _scaled(issuer: Issuer, scaling: Scaling, bits: int) -> int:
    """Returns the bits of an f32. It is exact, unless it is below f32's normal range and is cut."""
    highest_field, one = (1 << scaling.exponent_bits) - 1, 1 << _F32_FRACTION_BITS
    sign = bits >> scaling.fraction_bits + scaling.exponent_bits << 31
    field = bits >> scaling.fraction_bits & highest_field
    fraction = bits << _F32_FRACTION_BITS - scaling.fraction_bits & one - 1
    if field == highest_field:  # Inf or NaN
        return sign | 2 * _F32_BIAS + 1 << _F32_FRACTION_BITS | fraction
    significand = fraction | one if field else fraction
    if not significand:
        return sign
    if field <= scaling.exponent:
        report(issuer, scaling.underflows)
    exponent = max(field, 1) - highest_field // 2 + _F32_BIAS - scaling.exponent
    while significand < one and exponent > 1:
        significand, exponent = significand << 1, exponent - 1
    if exponent < 1:
        significand, exponent = significand >> 1 - exponent, 1
    return sign | (exponent - 1 << _F32_FRACTION_BITS) + significand


@internal
def _multiply_by_quarters(state: State, issuer: Issuer, plan: Plan, adds: bool) -> bool:
    """Computes the workspace's D where copies differ: each 32 lanes read their own copy."""
    size, d, total = plan.arithmetic.result_bytes, matrix_of(issuer, Operand.D), state.staging
    for quarter in range(WARPGROUP_WARPS * plan.cta_group):
        for index in range(len(plan.inputs)):
            _gather_copy(state, issuer, plan.inputs[index], quarter)
        _modify_inputs(issuer, plan)
        if not _multiply(state, issuer, plan, adds, 0):
            return False
        for element in range(len(plan.d_quarters)):
            if plan.d_quarters[element] == quarter:
                poke(start_of(total) + element * size, size, peek(d + element * size, size))
    copy_bytes(d, start_of(total), len(plan.d_quarters) * size)
    return True


@internal
def _gather_copy(state: State, issuer: Issuer, found: MemoryOperand, quarter: int) -> None:
    """Gathers each element from its copy in that quarter, or from its first if it has none."""
    matrix, copies, size = (
        matrix_of(issuer, found.operand),
        matrix_of(issuer, SPARE),
        found.itemsize,
    )
    regions.gather(state, issuer, found.region, copies)
    copy_bytes(matrix, copies, found.size)
    elements = found.size // size
    for index in range(len(found.quarters) - 1, -1, -1):
        if found.quarters[index] == quarter:
            poke(matrix + index % elements * size, size, peek(copies + index * size, size))
