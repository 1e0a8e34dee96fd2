"""Registers that a wgmma or a tcgen05.ld is still using."""

import numpy as np
from numpy.typing import NDArray

from tcsim.machine.state import ACQUIRED, ORDERED
from tcsim.numerics.jit import inlined, internal
from tcsim.ptx.engine.calls import Ask, complain
from tcsim.ptx.engine.operands import entry
from tcsim.ptx.engine.records import IDLE, INPUT, MOVES, OUTPUT, ROW_BYTES, TOUCHED, Op, Run, Warp


@inlined
def _is_pending(run: Run, warp: Warp, row: int, kind: int) -> bool:
    use = run.uses[warp.index, row]
    return bool(use.kind == kind and use.stamp > run.state.clocks[ORDERED, warp.agent, use.queue])


@internal
def _use_early(run: Run, warp: Warp, row: int, writes: int) -> None:
    use = run.uses[warp.index, row]
    complain(run, warp, Ask.EARLY_READ.value, row, use.pc, writes)
    for kind in (ORDERED, ACQUIRED):  # ptxas puts a wait here
        run.state.clocks[kind, warp.agent, use.queue] = use.stamp


def watch(run: Run, op: Op, warp: Warp) -> int:
    """Before an instruction. A move only renames, so a pending result stays pending in its copy."""
    uses, moved = run.uses[warp.index], -1
    for index in range(op.results, op.results + op.sources):
        row = entry(op, index) // ROW_BYTES
        if not _is_pending(run, warp, row, OUTPUT):
            continue
        if op.watched == MOVES:
            moved = row
            continue
        _use_early(run, warp, row, 0)
    for index in range(op.results):
        row = entry(op, index) // ROW_BYTES
        if _is_pending(run, warp, row, INPUT):
            complain(run, warp, Ask.REWRITTEN.value, row, uses[row].pc, 0)
        if moved < 0 and _is_pending(run, warp, row, OUTPUT) and not uses[row].copied:
            _use_early(run, warp, row, 1)
        if moved >= 0:
            uses[row] = uses[moved]
            uses[row].copied = 1
        else:
            uses[row].kind, uses[row].stamp = IDLE if op.watched == MOVES else TOUCHED, warp.fences
    return 0


@internal
def hand_over(run: Run, warp: Warp, rows: NDArray[np.int32], kind: int, queue: int) -> bool:
    """To the queue's next work. Returns whether a wgmma.fence has followed their last use."""
    uses, stamp, fenced = run.uses[warp.index], run.state.now[queue], warp.fences > 0
    for row in rows:
        use = uses[np.uint64(row)]
        fenced &= use.kind != TOUCHED or use.stamp != warp.fences
        use.kind, use.queue, use.stamp, use.pc, use.copied = kind, queue, stamp, warp.pc, 0
    return bool(fenced)
