"""Takes the warps of a cluster in turn, and the lanes of a warp by their lowest pc first."""

import numpy as np

from tcsim.isa.targets import WARP_SIZE
from tcsim.numerics.jit import compiled, inlined, internal
from tcsim.ptx.engine.calls import Illegal, illegal
from tcsim.ptx.engine.operands import true_lanes
from tcsim.ptx.engine.raw import call, view
from tcsim.ptx.engine.records import ALL_LANES, BRANCH, RAN, SCALAR, UNGUARDED, Run, Warp

RUNNING, FINISHED, STOPPED, DEADLOCKED, POLLING, OVER_LIMIT = range(6)
_TURN = 2048  # instructions, unless the warp has to wait sooner
_BETWEEN_RETURNS = 1 << 14  # instructions, so that Ctrl-C is seen
_IDLE_ROUNDS = 1024  # a warp may look at a barrier this often before it does something else
_POLLS = 64


@compiled
def advance(run: Run) -> int:
    """Runs for a short while, and says how things stand."""
    steps = 0
    while steps < _BETWEEN_RETURNS:
        run.idle += 1
        live = 0
        for index in range(len(run.warps)):
            warp = run.warps[index]
            if warp.live:
                steps += _take_turn(run, warp)
                if run.stopped:
                    return STOPPED
                if warp.executed > run.limit:
                    return OVER_LIMIT
            live |= warp.live
        if not live:
            return FINISHED
        if run.idle > _IDLE_ROUNDS:
            return DEADLOCKED
        if run.polls > _POLLS:
            return POLLING
    return RUNNING


@internal
def _take_turn(run: Run, warp: Warp) -> int:
    ops, registers = run.ops, warp.registers
    warp.stalled = 0
    for step in range(_TURN):
        if warp.split and not _choose_lanes(warp):
            return step + 1
        op, present = ops[warp.pc], warp.present
        active, stay, taken = present, 0, 0
        if op.guard != UNGUARDED:
            active &= (
                true_lanes(view(registers + op.guard, WARP_SIZE, np.int64)) ^ ALL_LANES * op.negated
            )
        if active and op.aligned and present != warp.live:
            stay = present
        elif active:
            op.ran |= RAN
            if op.watched:
                call(run.watch, (run, op, warp))
            if op.kind == SCALAR:
                call(op.code, (registers, op.operands, active))
            elif op.kind == BRANCH:
                taken = active
            else:
                if op.aligned and active != present:
                    illegal(run, warp, Illegal.DIVERGENT.value, active)
                stay = call(op.code, (run, op, warp, active))
            if run.stopped:
                return step + 1
        warp.executed += stay != present
        together = taken == 0 or taken == present
        if together and not (warp.split | stay | warp.stalled | present ^ warp.live):
            warp.pc = op.target if taken else warp.pc + 1
            continue
        for lane in range(WARP_SIZE):
            if present >> lane & 1:
                warp.pcs[lane] = op.target if taken >> lane & 1 else warp.pc + (~stay >> lane & 1)
        warp.stalled |= stay
        warp.split = 1
    run.idle = 0
    return _TURN


@inlined
def _choose_lanes(warp: Warp) -> bool:
    """Lanes that wait at an instruction are taken along when others come to it."""
    ready, pc, present = warp.live & ~warp.stalled, 1 << 62, 0
    if not ready:
        return False
    for lane in range(WARP_SIZE):
        if ready >> lane & 1:
            pc = min(pc, warp.pcs[lane])
    for lane in range(WARP_SIZE):
        present |= (warp.pcs[lane] == pc) << lane
    warp.pc, warp.present = pc, present & warp.live
    warp.stalled &= ~present
    warp.split = warp.present != warp.live
    return True
