"""Applies the rules for registers that asynchronous work is using to ordinary instructions."""

import numpy as np

from tcsim.machine.agents import Role, queue_of, wgmma_queue_of
from tcsim.machine.clocks import finished_for
from tcsim.machine.instructions.wgmma import end_chain
from tcsim.machine.registers import (
    RegisterUse,
    Usage,
    check_input_kept,
    check_read,
    check_write,
    is_pending,
    lend,
    note_write,
)
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import view
from tcsim.numerics.routines import routine
from tcsim.ptx.engine.cluster import Cluster, Warp
from tcsim.ptx.engine.ops import ROW_BYTES, Op, Watch

_NO_ROW = -1


@routine
def watch(cluster: Cluster, warp: Warp, op: Op) -> None:
    """Runs before an instruction that has such a register.

    A move only renames, as ptxas sees it, so a pending result stays pending in its copy.
    """
    if warp.warpgroup.chain.count:
        end_chain(warp.warpgroup)
    state, issuer, moved = cluster.state, warp.issuer, _NO_ROW
    offsets = view(op.rows, op.result_count + op.source_count, np.int32)
    issuer.site = warp.pc
    for index in range(op.result_count, len(offsets)):
        row = offsets[index] // ROW_BYTES
        if op.watch != Watch.MOVES:
            check_read(state, issuer, issuer.agent, warp.uses[row], row)
        elif is_pending(state, issuer.agent, warp.uses[row], Usage.RESULT):
            moved = row
    for index in range(op.result_count):
        row = offsets[index] // ROW_BYTES
        use = warp.uses[row]
        if moved != _NO_ROW:
            check_input_kept(state, issuer, use, row)
            _copy_use(use, warp.uses[moved])
            continue
        check_write(state, issuer, use, row)
        _note_result(cluster, warp, op, use)


@inlined
def lends_nothing(cluster: Cluster, warp: Warp) -> bool:
    """Returns whether the warp has waited for all work that could be using its registers."""
    clocks, own = cluster.state.clocks, warp.issuer.agent
    queue = wgmma_queue_of(own) if cluster.state.has_wgmma else queue_of(own, Role.TENSOR_LOAD)
    return bool(finished_for(clocks, own, queue) >= clocks.now[queue] - 1)


@inlined
def note_results(cluster: Cluster, warp: Warp, op: Op) -> None:
    """Does what is left of `watch` while the warp lends nothing."""
    if warp.warpgroup.chain.count:
        end_chain(warp.warpgroup)
    if op.watch != Watch.READS:
        for offset in view(op.rows, op.result_count, np.int32):
            _note_result(cluster, warp, op, warp.uses[offset // ROW_BYTES])


@inlined
def _note_result(cluster: Cluster, warp: Warp, op: Op, use: RegisterUse) -> None:
    if op.watch == Watch.MOVES:
        use.usage = Usage.IDLE
    else:
        note_write(cluster.state, warp.issuer.agent, use)


@inlined
def _copy_use(use: RegisterUse, original: RegisterUse) -> None:
    lend(use, Usage.RESULT, original.queue, original.stamp, original.site, original.shape)
    use.is_copy = True
