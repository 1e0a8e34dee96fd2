"""Registers that a wgmma or a tcgen05.ld is still using, and the rules for touching them.

A kernel has a `RegisterUse` for each register of each warp. `Machine` has one for each array.
"""

from tcsim.machine.causes import Cause
from tcsim.machine.clocks import finished_for, learn_of_own_work
from tcsim.machine.faults import NO_SITE, Access, Issuer, is_stopped, report
from tcsim.machine.rules import Rule
from tcsim.machine.state import State
from tcsim.numerics.jit import inlined
from tcsim.numerics.records import Code, Record
from tcsim.numerics.routines import routine

_PENDING_RESULT = "{does} {register}, a result of the pending {other}. Wait for it first"
_USED_EARLY = Cause(
    Rule.EARLY_ACCUMULATOR_READ,
    _PENDING_RESULT + ". tcsim waits here, as ptxas does for a wgmma.",
)
RESHAPED = Cause(
    Rule.EARLY_ACCUMULATOR_READ,
    _PENDING_RESULT + ": only a wgmma of the same shape may take over a pending accumulator.",
)
REWRITTEN = Cause(
    Rule.PENDING_OPERAND_REWRITTEN,
    "writes {register}, which the pending {other} still reads. {wait_advice}",
)


class Usage(Code):
    """What last happened to a register."""

    IDLE = 0
    WRITTEN = 1  # by an ordinary instruction
    INPUT = 2  # of asynchronous work
    RESULT = 3  # of asynchronous work


class RegisterUse(Record):
    """The latest use of a register."""

    usage: Usage = Usage.IDLE
    fences: int = 0  # how many wgmma.fences its warp had passed when it was WRITTEN
    queue: int = 0  # the agent of the asynchronous work
    stamp: int = 0
    site: int = NO_SITE
    shape: int = 0  # equal for wgmmas that may pass an accumulator on
    is_copy: bool = False  # a move has made it another name for a pending result


@inlined
def is_pending(state: State, warp: int, use: RegisterUse, usage: Usage) -> bool:
    """Returns whether work that the warp has not waited for uses the register in that way."""
    return use.usage == usage and use.stamp > finished_for(state.clocks, warp, use.queue)


@inlined
def lacks_a_fence(state: State, warp: int, use: RegisterUse) -> bool:
    """Returns whether ordinary code has written the register since the last wgmma.fence."""
    return use.usage == Usage.WRITTEN and use.fences == state.fences[warp].count


@inlined
def lend(use: RegisterUse, usage: Usage, queue: int, stamp: int, site: int, shape: int) -> None:
    """Hands a register to asynchronous work."""
    use.usage, use.queue, use.stamp, use.site = usage, queue, stamp, site
    use.shape, use.is_copy = shape, False


@inlined
def note_write(state: State, warp: int, use: RegisterUse) -> None:
    use.usage, use.fences = Usage.WRITTEN, state.fences[warp].count


@routine
def use_early(
    state: State, issuer: Issuer, use: RegisterUse, row: int, access: Access, cause: int
) -> None:
    """Reports the use of a pending result, and then waits for it."""
    report(issuer, cause, access=access, register_row=row, other_site=use.site)
    if not is_stopped(issuer):
        for warp in range(issuer.agent, issuer.agent + issuer.warps):
            learn_of_own_work(state.clocks, warp, use.queue, use.stamp)


@inlined
def check_read(state: State, issuer: Issuer, warp: int, use: RegisterUse, row: int) -> None:
    """Applies the rules to an instruction that reads a register of one of the issuer's warps."""
    if is_pending(state, warp, use, Usage.RESULT):
        use_early(state, issuer, use, row, Access.READ, _USED_EARLY)


@inlined
def check_write(state: State, issuer: Issuer, use: RegisterUse, row: int) -> None:
    """Applies the rules to an ordinary instruction that writes a register."""
    check_input_kept(state, issuer, use, row)
    if is_pending(state, issuer.agent, use, Usage.RESULT) and not use.is_copy:
        use_early(state, issuer, use, row, Access.WRITE, _USED_EARLY)


@inlined
def check_input_kept(state: State, issuer: Issuer, use: RegisterUse, row: int) -> None:
    """Reports a write to a register that pending work still reads."""
    if is_pending(state, issuer.agent, use, Usage.INPUT):
        fences = state.fences[issuer.agent]
        wait_site = fences.wait_site if fences.has_waited else NO_SITE
        report(issuer, REWRITTEN, register_row=row, other_site=use.site, wait_site=wait_site)
