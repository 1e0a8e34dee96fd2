"""Gives the warps of a cluster their turns, and within a warp runs the lowest pc first."""

from tcsim.machine.causes import Cause, illegal
from tcsim.machine.faults import report
from tcsim.machine.instructions.allocation import holds_columns
from tcsim.machine.instructions.mbarriers import is_as_it_was
from tcsim.machine.lane_vectors import holding
from tcsim.machine.rules import Rule
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import call, lowest_bit, monotonic_microseconds, part
from tcsim.numerics.records import Code
from tcsim.numerics.routines import routine
from tcsim.ptx.engine import lifetime, unwritten
from tcsim.ptx.engine.cluster import NEVER, NOTHING_HELD, NOTHING_RELEASED, Cluster, Pause, Warp
from tcsim.ptx.engine.operands import register, set_lanes, true_lanes
from tcsim.ptx.engine.ops import OUTCOME_BITS, UNGUARDED, Company, Op, OpKind, Outcome, Watch
from tcsim.ptx.engine.turns import note_progress
from tcsim.ptx.engine.watch import lends_nothing, note_results, watch

_TURN = 2048  # instructions, unless the warp has to wait sooner
_SLICE = 1 << 15  # instructions, after which Python may get to see a Ctrl-C
_IDLE_ROUNDS = 3  # after these, every warp has looked at its barriers and is really waiting
_PATIENCE = 1024  # rounds, after which a held warp goes on regardless, or waiting is a deadlock
_POLLS = 64  # of one place in global memory, after which another cluster gets the grid's turn

ONLY_SOME_LANES = illegal(
    "runs only in lanes {value:#010x}, and all lanes of the warp must run it."
)


_WITHOUT_THE_REST = Cause(
    Rule.PARTIAL_WARP,
    "runs only in lanes {value:#010x} of {warp_name}. It is .aligned, so all lanes must run it "
    "together.",
)


class Status(Code):
    """Why the interpreter has returned."""

    RUNNING = 0
    INTERRUPTED = 1  # by a fault in the log, a full journal, or `Cluster.pause`
    POLLING = 2  # the cluster seems to be waiting for another one
    FINISHED = 3
    DEADLOCKED = 4
    OVER_LIMIT = 5


@routine
def advance(cluster: Cluster, microseconds: int) -> Status:
    """Runs one slice, and then more until that much time has passed."""
    deadline = monotonic_microseconds() + microseconds if microseconds else 0
    while True:
        status = _run_slice(cluster)
        if status != Status.RUNNING or not deadline or monotonic_microseconds() >= deadline:
            return status


@inlined
def _run_slice(cluster: Cluster) -> Status:
    """Runs for a short while, and goes on to the next cluster if Python has nothing to do first."""
    log, executed_before = cluster.log, cluster.executed
    while True:
        status = _run_rounds(cluster)
        if status != Status.FINISHED:
            return status
        if log.count:  # the checks below need room in the log
            return Status.INTERRUPTED
        lifetime.end_chains(cluster)
        lifetime.check_exits(cluster)
        needs_python = log.count or holds_columns(cluster.state)
        if needs_python or not lifetime.is_next_prepared(cluster.backlog):
            return status
        for index in range(len(cluster.warps)):
            cluster.executed += cluster.warps[index].executed
        lifetime.start_next(cluster)
        if cluster.executed - executed_before >= _SLICE:
            return Status.RUNNING


@internal
def _run_rounds(cluster: Cluster) -> Status:
    """Runs one cluster. Where it is interrupted makes no difference to what runs when."""
    scheduler, status = cluster.scheduler, Status.RUNNING
    while status == Status.RUNNING and scheduler.steps < _SLICE:
        while scheduler.next_warp < len(cluster.warps):
            warp = cluster.warps[scheduler.next_warp]
            is_due = scheduler.turn_left or (warp.live and not _skip_turn(cluster, warp))
            if is_due and not _take_turn(cluster, warp):
                return Status.INTERRUPTED
            if warp.executed > cluster.instruction_limit:
                return Status.OVER_LIMIT
            scheduler.next_warp += 1
        status = _end_round(cluster)
    scheduler.steps = scheduler.repeated_polls = 0
    return status


@inlined
def _skip_turn(cluster: Cluster, warp: Warp) -> bool:
    """Only counts a turn that would repeat the warp's last, and returns whether it is one."""
    scheduler = cluster.scheduler
    if warp.lap:
        if warp.lap_holds_at != scheduler.turns:
            index, phase = warp.awaited_mbarrier, warp.awaited_phase
            if not is_as_it_was(cluster.state, warp.issuer, index, phase):
                return False
            warp.lap_holds_at = scheduler.turns
        warp.executed += warp.lap
    else:
        may_go_on = warp.idle_at != scheduler.events or warp.oldest_held <= scheduler.released
        if may_go_on or _is_desperate(cluster):
            return False
        scheduler.oldest_held = min(scheduler.oldest_held, warp.oldest_held)
    scheduler.steps += warp.turn_steps
    return True


@inlined
def _note_quiet_turn(cluster: Cluster, warp: Warp, executed: int, steps: int) -> None:
    """Notes whether later turns will repeat one that ran through with no event and no fault."""
    if cluster.is_replayed or warp.deferred or warp.lap:
        return
    if not executed:
        warp.idle_at, warp.turn_steps = cluster.scheduler.events, steps
    elif executed == warp.lap_of_some:
        warp.lap, warp.turn_steps = executed, steps


@inlined
def _is_desperate(cluster: Cluster) -> bool:
    """Returns whether a deadlock is so near that lanes should give up waiting for one another."""
    return cluster.scheduler.stuck_rounds > _PATIENCE // 2


@inlined
def _end_round(cluster: Cluster) -> Status:
    scheduler, live = cluster.scheduler, 0
    for index in range(len(cluster.warps)):
        live = cluster.warps[index].live
        if live:
            break
    scheduler.released = NOTHING_RELEASED
    if scheduler.oldest_held != NOTHING_HELD:
        scheduler.held_rounds += 1
        scheduler.stuck_rounds = 0
        if scheduler.idle_rounds >= _IDLE_ROUNDS or scheduler.held_rounds > _PATIENCE:
            scheduler.released, scheduler.held_rounds = scheduler.oldest_held, 0
    scheduler.next_warp, scheduler.oldest_held = 0, NOTHING_HELD
    scheduler.idle_rounds += 1
    scheduler.stuck_rounds += 1
    if not live:
        return Status.FINISHED
    if scheduler.stuck_rounds > _PATIENCE:
        return Status.DEADLOCKED
    return Status.POLLING if scheduler.repeated_polls > _POLLS else Status.RUNNING


@internal
def _take_turn(cluster: Cluster, warp: Warp) -> bool:
    """Runs a warp until it has to wait or has had its share. Returns False if interrupted."""
    scheduler, log, ops, outcomes = cluster.scheduler, cluster.log, cluster.ops, cluster.outcomes
    journal, ran = cluster.journal, Outcome.RAN | 1 << OUTCOME_BITS + warp.issuer.warp
    step = _TURN - scheduler.turn_left if scheduler.turn_left else 0
    is_fresh, executed_before = not scheduler.turn_left, warp.executed
    news_before = scheduler.events + log.reports
    scheduler.turns += 1
    if is_fresh:
        warp.stalled = warp.lap = warp.lap_of_some = 0
        warp.idle_at, warp.oldest_held = NEVER, NOTHING_HELD
    while step < _TURN:
        if log.count or journal.is_full:
            scheduler.turn_left = _TURN - step
            return False
        if warp.stalled == warp.live or (warp.diverged and not _choose_lanes(warp)):
            scheduler.turn_left = 0
            scheduler.steps += step + 1
            if is_fresh and scheduler.events + log.reports == news_before:
                _note_quiet_turn(cluster, warp, warp.executed - executed_before, step + 1)
            return True
        op, present = ops[warp.pc], warp.present
        is_together = present == warp.live and not (warp.diverged or warp.stalled)
        count = _run_plain_scalars(cluster, warp, ran, _TURN - step) if is_together else 0
        if count:
            step += count
            continue
        active, staying, taken = present, 0, 0
        if op.guard != UNGUARDED:
            active &= _guarded_lanes(warp, op)
        if active and present != warp.live and _waits_for_the_rest(cluster, warp, op):
            staying = present
        elif _is_followed(warp, op):
            unwritten.follow(cluster, warp, op, active)
        if active and not staying:
            part(outcomes, warp.pc, 1)[0] |= ran | Outcome.RAN_BEYOND_LANE_0 * (active > 1)
            if op.watch != Watch.NONE:
                watch(cluster, warp, op)
            if op.kind == OpKind.SCALAR:
                call(op.code, (warp.registers, op.holders, active))
            elif op.kind == OpKind.BRANCH:
                taken = active
            else:
                staying = _run_handler(cluster, warp, op, active)
                if cluster.pause != Pause.NONE:
                    scheduler.turn_left = _TURN - step
                    return False
        _move_on(warp, op, present, staying, taken)
        step += 1
    scheduler.turn_left = 0
    scheduler.steps += _TURN
    note_progress(cluster)
    return True


@routine
def _guarded_lanes(warp: Warp, op: Op) -> int:
    """Returns those that its guard lets run. Inlined, its vectors would be saved at every call."""
    return true_lanes(register(warp, op.guard)) ^ op.guard_inversion


@inlined
def _is_followed(warp: Warp, op: Op) -> bool:
    """Returns whether an instruction may have an operand that nothing has written."""
    return warp.tainted_rows != 0 and (op.is_suspect or warp.follows_every_value)


@inlined
def _is_plain(op: Op) -> bool:
    """Returns whether an instruction only computes, in every lane that is present."""
    return (op.kind == OpKind.SCALAR) & (op.guard == UNGUARDED)


@inlined
def _run_plain_scalars(cluster: Cluster, warp: Warp, ran: int, most: int) -> int:
    """Runs such instructions in a row, for a warp that is together, and returns how many.

    It stops before one that could break a rule.
    """
    ops, outcomes, registers, lanes = cluster.ops, cluster.outcomes, warp.registers, warp.present
    first = pc = warp.pc
    has_waited = False  # for all work on its registers, which is asked only once it matters
    while pc < first + most and _is_plain(ops[pc]) and not _is_followed(warp, ops[pc]):
        op = ops[pc]
        if op.watch != Watch.NONE:
            has_waited = has_waited or lends_nothing(cluster, warp)
            if not has_waited:
                break
            note_results(cluster, warp, op)
        part(outcomes, pc, 1)[0] |= ran | Outcome.RAN_BEYOND_LANE_0 * (lanes > 1)
        call(op.code, (registers, op.holders, lanes))
        pc += 1
    warp.pc = pc
    warp.executed += pc - first
    return pc - first


@inlined
def _waits_for_the_rest(cluster: Cluster, warp: Warp, op: Op) -> bool:
    """Returns whether lanes wait for the others. Those that can give up before a deadlock."""
    if op.aligned or op.company == Company.ANY:
        return op.aligned
    if op.company == Company.LIVE_LANES and warp.polling & warp.live & ~warp.present:
        return True  # the lanes that are missing are in the deadlock, and not its cause
    warp.has_parted |= _is_desperate(cluster)
    return not warp.has_parted


@inlined
def _run_handler(cluster: Cluster, warp: Warp, op: Op, active: int) -> int:
    warp.issuer.site = warp.pc
    if op.aligned and active != warp.launched:
        report(warp.issuer, ONLY_SOME_LANES, value=active)
    if op.company != Company.ANY:
        expected = warp.launched if op.company == Company.WHOLE_WARP else warp.live
        if active != expected:
            report(warp.issuer, _WITHOUT_THE_REST, value=active)
    if cluster.log.stopped:
        return active
    return call(op.code, (cluster, warp, op.operands, active))


@inlined
def _move_on(warp: Warp, op: Op, present: int, staying: int, taken: int) -> None:
    """Sends the lanes that were present to their next instructions."""
    if staying != present:
        warp.executed += 1
    some_part = staying not in (0, present) or taken not in (0, present) or present != warp.live
    # Lanes that have just polled go on in `pcs` only, so that a finding can name that poll.
    if warp.diverged or some_part or (warp.stalled and not staying):
        _move_apart(warp, op, present, staying, taken)
    elif staying:
        warp.stalled = staying
    else:
        warp.pc = op.branch_target if taken else warp.pc + 1


@routine
def _move_apart(warp: Warp, op: Op, present: int, staying: int, taken: int) -> None:
    """Does the rest of `_move_on`, for a warp whose lanes each have their own pc."""
    set_lanes(warp.pcs, present, warp.pc + 1 if staying != present else warp.pc)
    if staying != present and staying:
        set_lanes(warp.pcs, staying, warp.pc)
    if taken:
        set_lanes(warp.pcs, taken, op.branch_target)
    warp.stalled |= staying
    warp.diverged = True


@routine
def _choose_lanes(warp: Warp) -> bool:
    """Picks the lowest pc at which lanes are ready, and returns whether there is one.

    Lanes that wait at an instruction are taken along when others come to it.
    """
    ready = warp.live & ~warp.stalled
    if not ready:
        return False
    pc, present, rest = 1 << 62, 0, ready
    while rest:
        other = warp.pcs[lowest_bit(rest)]
        there = holding((warp.pcs, -1, other))
        pc, present = (other, there) if other < pc else (pc, present)
        rest &= ~there
    warp.pc, warp.present = pc, present & warp.live
    warp.stalled &= ~present
    warp.diverged = warp.present != warp.live
    return True
