"""Accesses to shared memory, put to the machine's hazard rules."""

import numpy as np

from tcsim.machine import hazards
from tcsim.machine.state import LINE_BYTES, POLL, RAW_COPY, READ
from tcsim.numerics.jit import inlined
from tcsim.numerics.kernels.inline import address_of
from tcsim.ptx.engine.calls import Ask, Full, ask
from tcsim.ptx.engine.raw import call, view
from tcsim.ptx.engine.records import Run, Warp

LOOK = -1  # as an access: a read that leaves no mark
_FIRST_BIT = max(Ask) + 1  # of an instruction's `reported`; the faults of `complain` lie below
_UNWRITTEN, _SWIZZLED = 1 << hazards.WAIT + 1, 1 << hazards.WAIT + 2


def touch(
    run: Run, warp: Warp, footprint: int, count: int, origin: int, access: int, agent: int,
    first: int, warps: int, swizzle: int,
) -> int:  # fmt: skip
    """Checks and records the `count` lines at the address `footprint`. For a write, `swizzle`
    is that of the copy that makes it; for a read, what the reader takes it to be."""
    state, op, kind = run.state, run.ops[warp.pc], max(access, READ)
    lines = view(footprint, (count, 2), np.int32)
    missing = hazards.find_conflict(state, lines, origin, False, kind, agent, 0, first, warps)[0]
    faults = 1 << missing if missing else 0
    if kind in (READ, POLL) and hazards.first_unwritten(state, lines, origin) >= 0:
        faults |= _UNWRITTEN
    if kind == READ and swizzle > RAW_COPY:
        faults |= _SWIZZLED * (hazards.other_swizzle(state, lines, origin, swizzle) >= 0)
    if faults << _FIRST_BIT & ~op.reported:
        op.reported |= faults << _FIRST_BIT
        more = run.request[4:]
        more[0], more[1], more[2], more[3], more[4] = kind, agent, first, warps, swizzle
        ask(run, warp, Ask.CONFLICT.value, footprint, count, origin)
    if access != LOOK and not hazards.record(state, lines, origin, access, agent, warp.pc, swizzle):
        ask(run, warp, Ask.FULL.value, Full.AGENTS.value, 0, 0)
    return 0


@inlined
def note(run: Run, count: int, start: int, host: int, size: int) -> int:
    """Adds bytes of one line to the footprint run.lines[start:count], if they are shared memory."""
    memory, lines = run.state.memory, run.lines
    byte = host - address_of((memory,))
    if not 0 <= byte < len(memory):
        return count
    line, mask = byte >> 4, (1 << min(size, LINE_BYTES)) - 1 << (byte & LINE_BYTES - 1)
    if count > start and lines[count - 1, 0] == line:
        lines[count - 1, 1] |= mask
        return count
    lines[np.uint64(count), 0], lines[np.uint64(count), 1] = line, mask
    return count + 1


@inlined
def touch_noted(
    run: Run, warp: Warp, start: int, count: int, access: int, agent: int, swizzle: int
) -> None:
    if count > start:
        lines = address_of((run.lines,)) + 8 * start
        call(run.touch, (run, warp, lines, count - start, 0, access, agent, warp.agent, 1, swizzle))


@inlined
def count_banks(run: Run, warp: Warp, lanes: int, size: int, writes: bool) -> None:
    """Of the addresses in run.addresses[0]."""
    if run.counts_banks:
        ask(run, warp, Ask.BANKS.value, lanes, size, np.int64(writes))  # type: ignore[arg-type]
