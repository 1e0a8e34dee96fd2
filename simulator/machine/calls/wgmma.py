"""Calls of wgmma.mma_async, and of the fence and the wait that go with it.

A kernel names its registers. Here they are arrays, which are told apart by identity.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tcsim.isa.errors import InvalidDescriptor, InvalidOperand
from tcsim.isa.instructions import Control, Mma
from tcsim.isa.pasted import flag, integer, word
from tcsim.isa.targets import Target
from tcsim.machine.agents import Role
from tcsim.machine.calls.products import batch_of, checked_registers
from tcsim.machine.calls.session import Call
from tcsim.machine.clocks import MAX_PENDING_GROUPS
from tcsim.machine.faults import Issuer, Operand, is_stopped
from tcsim.machine.fragments import IN_ARRAYS, Fragment
from tcsim.machine.instructions import fences, mma, wgmma
from tcsim.machine.instructions.fences import Order
from tcsim.machine.registers import RegisterUse, Usage, check_read, is_pending, note_write
from tcsim.machine.rules import Rule
from tcsim.machine.state import State
from tcsim.numerics.arrays import Array, as_array
from tcsim.numerics.records import Records
from tcsim.numerics.routines import routine


class Pending:
    """The accumulator of a wgmma that `issue` has started. It can be the next wgmma's `c`."""

    def __init__(self, call: Call, registers: Array, use: RegisterUse) -> None:
        self._call, self._registers, self._use = call, registers, use

    @property
    def done(self) -> bool:
        """Whether a wgmma.wait_group has waited for the wgmma."""
        return not is_pending(self._call.session.state, self._call.agent, self._use, Usage.RESULT)

    def result(self) -> Array:
        """Returns the registers as [thread, register]. Doing so before the wait is a finding."""
        issued = self._call
        reading = Call(issued.session, "result()", issued.cta, issued.warp, issued.warps, False)
        reading.run(check_read, issued.agent, self._use, 0)
        _warpgroup_of(issued).unfenced[id(_owner(self._registers))] = self._registers
        return self._registers

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.result(), dtype, copy=copy)


class _Input(NamedTuple):
    """A caller's array that pending work reads."""

    work: Pending
    name: str
    array: Array
    original: Array  # its value at the issue


@dataclass
class _Warpgroup:
    """The arrays that one warpgroup's wgmmas have to do with."""

    unfenced: dict[int, Array] = field(default_factory=dict)  # what ordinary code has had
    inputs: list[_Input] = field(default_factory=list)
    last_executed: int = -1  # the number of the machine's call that was its last `execute`

    def __post_init__(self) -> None:
        uses = Records(RegisterUse, len(Operand))
        self.record = wgmma.new_warpgroup(mma.new_addresses(), uses, len(uses))


def _warpgroup_of(call: Call) -> _Warpgroup:
    return call.session.kept(_Warpgroup, call.agent)


def _owner(array: Array) -> object:
    """Returns the whole array, whose registers a slice stands for too."""
    return array if array.base is None else array.base


def multiply(
    call: Call,
    form: Mma,
    *,
    a: Any,
    b: Any,
    c: Any = None,
    metadata: Any = None,
    selector: int = 0,
    scale_d: int = 1,
    scale_a: int = 1,
    scale_b: int = 1,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Array | Pending:
    in_registers = not isinstance(a, int) and (isinstance(a, Pending) or as_array(a, "a").size > 1)
    fixed = None if in_registers else a, b, selector, scale_a, scale_b, trans_a, trans_b
    try:
        plan, fragments = _cached_plan(form, call.target, *fixed)
    except TypeError:  # an array cannot be hashed
        plan, fragments = _plan(form, call.target, *fixed)
    given = {Operand.A: a if in_registers else None, Operand.C: c, Operand.METADATA: metadata}
    chained = isinstance(c, Pending) and _warpgroup_of(c._call) is _warpgroup_of(call)
    registers = {
        operand: checked_registers(
            c._registers if chained and operand == Operand.C else value, operand, fragments[operand]
        )
        for operand, value in given.items()
        if value is not None
    }
    adds, group = bool(integer(scale_d, "scale_d")) and c is not None, _warpgroup_of(call)
    if call.synchronised:
        _order_before(call, group)
    _describe_uses(call, group, given, c if chained else None)
    d = _run(call, plan, group.record, registers, fragments[Operand.D], adds)
    if call.synchronised:
        _report_changed_inputs(call, group)
        call.synchronise()
        group.last_executed = call.session.calls
        return d
    use = Records.of(RegisterUse, [group.record.uses[Operand.D]])[0]
    work = Pending(call, d, use)
    for operand, value in given.items():
        if isinstance(value, np.ndarray):
            group.inputs.append(_Input(work, operand.name.lower(), value, value.copy()))
    return work


def _plan(
    form: Mma,
    target: Target,
    a: Any,
    b: Any,
    selector: int,
    scale_a: int,
    scale_b: int,
    trans_a: int,
    trans_b: int,
) -> tuple[wgmma.Plan, dict[Operand, Fragment]]:
    """Checks the descriptors and immediates. `a` is None if A is in registers."""
    given = wgmma.Immediates(
        selector=integer(selector, "selector"),
        negate_a=_negates(form, scale_a, "scale_a"),
        negate_b=_negates(form, scale_b, "scale_b"),
        transpose_a=flag(trans_a, "trans_a"),
        transpose_b=flag(trans_b, "trans_b"),
    )
    if a is None and given.transpose_a:
        raise InvalidOperand("trans_a = 1, but only an A in shared memory can be transposed.")
    descriptors = None if a is None else _descriptor(a, "a"), _descriptor(b, "b")
    plan = wgmma.prepare(form, target, *descriptors, given, IN_ARRAYS)
    return plan, mma.fragments_of(form, target, (given.selector,))


_cached_plan = lru_cache(maxsize=256, typed=True)(_plan)


def _negates(form: Mma, scale: int, name: str) -> bool:
    legal = (1, -1) if form.negatable else (1,)
    if integer(scale, name) not in legal:
        raise InvalidOperand(
            f"{name} = {scale}: for {form.a} it must be {' or '.join(map(str, legal))}."
        )
    return bool(scale == -1)


def _descriptor(value: Any, name: str) -> int:
    if isinstance(value, np.ndarray):
        if value.size != 1:
            raise InvalidOperand(
                f"{name} has shape {value.shape}, but must be one 64-bit descriptor."
            )
        value = value.reshape(())
    return word(value, "descriptor", 64, InvalidDescriptor)


def _order_before(call: Call, group: _Warpgroup) -> None:
    """Supplies the barrier and the fences that `execute` promises."""
    if group.last_executed == call.session.calls - 1:
        # Nothing has happened since the same warps waited for their last wgmma.
        call.session.owes_a_barrier = False
        group.unfenced.clear()
        return
    call.synchronise()
    call.order(Order.PROXY_FENCE)
    _fence(call)


def _describe_uses(
    call: Call, group: _Warpgroup, given: dict[Operand, Any], chained: Pending | None
) -> None:
    """Fills the warpgroup's table of uses with what is known of this wgmma's arrays."""
    uses = group.record.uses
    uses.words.fill(0)
    if chained:
        uses[Operand.D] = chained._use
    for operand, value in given.items() if group.unfenced else ():
        if isinstance(value, np.ndarray) and id(_owner(value)) in group.unfenced:
            row = Operand.D if operand == Operand.C else operand
            note_write(call.session.state, call.agent, uses[row])


def _run(
    call: Call,
    plan: wgmma.Plan,
    warpgroup: wgmma.Warpgroup,
    registers: dict[Operand, Array],
    result: Fragment,
    adds: bool,
) -> Array:
    """Returns D's registers, after one wgmma for each item of the batch."""
    batch, addresses = batch_of(registers), warpgroup.registers.addresses
    d = np.empty(batch + result.extents, result.dtype)
    if call.synchronised and not d.size:  # it still waits for earlier wgmmas
        call.order(Order.COMMIT_GROUP, Role.MMA)
        call.order(Order.WAIT_GROUP, Role.MMA)
    if batch:
        registers = {x: np.broadcast_to(y, batch + y.shape[-2:]) for x, y in registers.items()}
    for item in np.ndindex(batch) if batch else [()]:
        for operand, array in (*registers.items(), (Operand.D, d)):
            addresses[operand] = array[item].ctypes.data
        call.run(_run_and_wait if call.synchronised else wgmma.run, plan, warpgroup, adds)
    return d


@routine
def _run_and_wait(
    state: State, issuer: Issuer, plan: wgmma.Plan, warpgroup: wgmma.Warpgroup, adds: bool
) -> None:
    wgmma.run(state, issuer, plan, warpgroup, adds)
    if not is_stopped(issuer):
        fences.run(state, issuer, Order.COMMIT_GROUP, Role.MMA, 0)
        fences.run(state, issuer, Order.WAIT_GROUP, Role.MMA, 0)


def rewrite_registers(call: Call, old: Array | Pending, new: Array | Pending) -> None:
    """Notes that ordinary code puts `new` into the registers that held `old`."""
    group = _warpgroup_of(call)
    if isinstance(old, Pending):
        users = [old]
    else:
        users = [x.work for x in group.inputs if _owner(x.array) is _owner(old)]
    if pending := [work._call.site for work in users if not work.done]:
        what = f"changes registers that the pending {pending[-1]} uses. Wait for it first."
        call.report(Rule.PENDING_OPERAND_REWRITTEN, what, pending[-1])
    if not isinstance(new, Pending):
        group.unfenced[id(_owner(new))] = new


def fence(call: Call, form: Control) -> None:
    _fence(call)


def _fence(call: Call) -> None:
    call.order(Order.WGMMA_FENCE)
    _warpgroup_of(call).unfenced.clear()


def wait_group(call: Call, form: Control, *, pending: int) -> None:
    if not 0 <= integer(pending, "pending") < MAX_PENDING_GROUPS:
        raise InvalidOperand(
            f"pending = {pending} groups: it must be 0 to {MAX_PENDING_GROUPS - 1}."
        )
    call.order(Order.WAIT_GROUP, Role.MMA, int(pending))
    _report_changed_inputs(call, _warpgroup_of(call))


def _report_changed_inputs(call: Call, group: _Warpgroup) -> None:
    """Reports, after a wait, the arrays that have changed. Only their values can show that."""
    changed = []
    inputs, group.inputs = group.inputs, []
    for entry in inputs:
        if (entry.array != entry.original).any():
            changed.append(entry)
        elif not entry.work.done:
            group.inputs.append(entry)
    for work, name, array, original in changed:
        index, site = np.argwhere(array != original)[0].tolist(), work._call.site
        call.report(
            Rule.PENDING_OPERAND_REWRITTEN,
            f"finds that {name}{index} was changed while {site} was pending. "
            "Wait for that wgmma before rewriting its registers.",
            site,
        )
