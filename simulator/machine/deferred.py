"""Products that a kernel has issued, and whose arithmetic waits until something needs it.

A run of MMAs on one accumulator then goes through it in one pass. Every check is made as an MMA is
issued, and its operands are copied then, so nothing can tell.
"""

from tcsim.machine.faults import Issuer
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import call
from tcsim.numerics.records import Bytes, Record, empty


class Deferred(Record):
    """The waiting products of one accumulator. `instructions.deferring` adds to them."""

    operands: Bytes = empty()  # each one's A and B, end to end; with no room, none can wait
    count: int = 0
    adds: bool = False  # the first adds the old accumulator, as all others do
    direct: int = 0  # the address of the first one's `Direct`
    # The address of the routine that runs them all, and of the records that it takes.
    finisher: int = 0
    issuer: int = 0
    plan: int = 0
    storage: int = 0


@inlined
def leave_to(deferred: Deferred, finisher: int, issuer: Issuer, plan: int, storage: int) -> None:
    """Names the routine for `finish`, if no product waits yet."""
    if not deferred.count:
        deferred.finisher, deferred.issuer = finisher, issuer.location
        deferred.plan, deferred.storage = plan, storage


@inlined
def finish(deferred: Deferred) -> None:
    """Brings the accumulator up to date. It uses the workspace, so it goes before any gathering."""
    if deferred.count:
        call(deferred.finisher, (deferred, deferred.issuer, deferred.plan, deferred.storage))
        deferred.count = 0
