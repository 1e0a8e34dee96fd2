"""Adds direct products to a `Deferred`, and multiplies them all in one pass."""

from tcsim.machine.deferred import Deferred, finish
from tcsim.machine.faults import Issuer, Operand
from tcsim.machine.instructions.direct import ROOM, Direct, advance
from tcsim.machine.transfer import matrix_of
from tcsim.numerics.jit import inlined
from tcsim.numerics.kernels.driver import flushes_subnormals
from tcsim.numerics.raw import call, copy_bytes, same_bytes, start_of
from tcsim.numerics.records import caster
from tcsim.numerics.routines import routine

DEFERRED_BYTES = (256 + 256) * ROOM * 4  # for the most rows and columns, of tf32
_direct_at = caster(Direct)


@inlined
def can_wait(deferred: Deferred, plan: Direct) -> bool:
    """Returns whether a product in place may be deferred, since it will have nothing to report."""
    is_silent = plan.advance != 0 and len(plan.cautions) == 0 and not flushes_subnormals()
    return is_silent and len(deferred.operands) != 0


@inlined
def make_room(deferred: Deferred, issuer: Issuer, plan: Direct, adds: bool, waits: bool) -> None:
    """Finishes the products that wait, unless a new one that `waits` too can join them."""
    if deferred.count and not (waits and _can_join(deferred, issuer, plan, adds)):
        finish(deferred)


@inlined
def _can_join(deferred: Deferred, issuer: Issuer, plan: Direct, adds: bool) -> bool:
    """Returns whether a product can go in one pass with those that wait, of which some do."""
    first, table = _direct_at(deferred.direct), plan.d_table
    is_alike = first.decode == plan.decode and first.advance == plan.advance and first.n == plan.n
    has_room = (deferred.count + 1) * plan.k <= plan.room
    if not (adds and is_alike and has_room and deferred.issuer == issuer.location):
        return False
    size = 4 * len(table)
    return first.m == plan.m and same_bytes(start_of(first.d_table), start_of(table), size)


@inlined
def defer(deferred: Deferred, issuer: Issuer, plan: Direct, adds: bool) -> None:
    """Keeps the workspace's A and B for later."""
    if not deferred.count:
        deferred.direct, deferred.adds = plan.location, adds
    a, b, end = _kept_operands(deferred, deferred.count)
    copy_bytes(a, matrix_of(issuer, Operand.A), b - a)
    copy_bytes(b, matrix_of(issuer, Operand.B), end - b)
    deferred.count += 1


@inlined
def recall(deferred: Deferred, issuer: Issuer, index: int) -> bool:
    """Puts a product's A and B back in the workspace, and returns whether it adds C."""
    a, b, end = _kept_operands(deferred, index)
    copy_bytes(matrix_of(issuer, Operand.A), a, b - a)
    copy_bytes(matrix_of(issuer, Operand.B), b, end - b)
    return deferred.adds or index > 0


@inlined
def _kept_operands(deferred: Deferred, index: int) -> tuple[int, int, int]:
    """Returns the addresses of a product's A, of its B, and of the end of that."""
    plan = _direct_at(deferred.direct)
    a_bytes, b_bytes = plan.m * plan.k * plan.itemsize, plan.k * plan.n * plan.itemsize
    a = start_of(deferred.operands) + index * (a_bytes + b_bytes)
    return a, a + a_bytes, a + a_bytes + b_bytes


@routine
def multiply(
    deferred: Deferred, issuer: Issuer, storage: int, warps: int = 1, warp_bytes: int = 0
) -> int:
    """Does `direct.multiply` for all that wait. Each is left to do from the row that it returns."""
    plan = _direct_at(deferred.direct)
    if flushes_subnormals():
        return 0
    for index in range(deferred.count):
        a, b, _ = _kept_operands(deferred, index)
        if not call(plan.decode, (issuer.workspace, a, b, plan.m, plan.n, index * plan.k, 0, 0)):
            return 0
    c = storage if deferred.adds else 0
    return advance(issuer, plan, deferred.count * plan.k, c, storage, warps, warp_bytes)
