"""Follows values that nothing wrote, and reports them when they are stored or steer control.

Each register has a *taint*: a mask of the lanes whose whole value is undefined, below the origin
of that value. What is only partly undefined counts as defined, so that no report is false.
"""

import numpy as np

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.address_space import Space, window_of
from tcsim.machine.causes import Cause
from tcsim.machine.faults import NO_SITE, report
from tcsim.machine.rules import Rule
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import first_zero, lowest_bit, start_of, view
from tcsim.numerics.records import Bytes, Code
from tcsim.numerics.routines import routine
from tcsim.ptx.engine.cluster import Cluster, Warp
from tcsim.ptx.engine.operands import has_lane, register, true_lanes
from tcsim.ptx.engine.ops import ALL_LANES, ROW_BYTES, UNGUARDED, Flow, Op, OpKind, Results, Sources
from tcsim.ptx.races.journal import Use, open_entry

_KIND_BITS = 2


class Origin(Code):
    REGISTER = 0
    LOAD = 1
    SHUFFLE = 2


def _causes(what: str) -> tuple[Cause, Cause, Cause]:
    """Returns the cause for each Origin."""
    start = f"in {{thread}} {what} a value that comes from "
    return (
        Cause(Rule.UNWRITTEN_READ, start + "{register}, which nothing has written."),
        Cause(Rule.UNWRITTEN_READ, start + "{other}, which read memory that nothing has written."),
        Cause(Rule.UNWRITTEN_READ, start + "{other}, which read a lane that takes no part in it."),
    )


_STORED, _STEERS = (tuple(map(int, _causes(what))) for what in ("stores", "is steered by"))
_COPIED = Cause(
    Rule.UNWRITTEN_READ,
    "in {warp_name} reads {spot}. Nothing has written it, so a GPU gives what was left there.",
)


@inlined
def taint_of(lanes: int, origin: Origin, number: int) -> int:
    """Returns a taint. `number` is the row of the register, or the site of the instruction."""
    return (number << _KIND_BITS | origin) << WARP_SIZE | lanes


@inlined
def set_taint(warp: Warp, row: int, active: int, taint: int) -> None:
    """Gives the active lanes of a register their part of a taint."""
    old = warp.taints[row]
    kept = old & ~active
    new = taint & (active | ~ALL_LANES) | kept & ALL_LANES if taint & active else kept
    warp.taints[row] = new
    warp.tainted_rows += int(new & ALL_LANES != 0) - int(old & ALL_LANES != 0)


@inlined
def add_taint(warp: Warp, row: int, lane: int, origin: Origin) -> None:
    """Notes that the current instruction has given a lane an undefined value."""
    set_taint(warp, row, 1 << lane, taint_of(1 << lane, origin, warp.pc))
    warp.follows_every_value = True


@routine
def check(warp: Warp, row: int, lanes: int, is_stored: bool) -> None:
    """Reports a register that is undefined in one of those lanes."""
    taint = warp.taints[row]
    if taint & lanes:
        number, origin = divmod(taint >> WARP_SIZE, 1 << _KIND_BITS)
        warp.issuer.site = warp.pc
        report(
            warp.issuer,
            _STORED[origin] if is_stored else _STEERS[origin],
            lane=lowest_bit(taint & lanes),
            register_row=number,
            other_site=NO_SITE if origin == Origin.REGISTER else number,
        )


@routine
def follow(cluster: Cluster, warp: Warp, op: Op, active: int) -> None:
    """Runs before an instruction that may have an undefined operand, or may replace one."""
    rows, taints = view(op.rows, op.result_count + op.source_count, np.int32), warp.taints
    if op.guard != UNGUARDED and op.kind != OpKind.SCALAR:
        check(warp, op.guard, warp.present, False)
    if op.flow == Flow.BY_HANDLER:
        return
    first, taint = op.result_count, 0
    if op.flow in (Flow.STORED, Flow.REPLACED):
        for index in range(first, len(rows)):
            check(warp, rows[index] // ROW_BYTES, active, True)
    elif op.flow == Flow.FROM_ANY:
        for index in range(first, len(rows)):
            taint = _joined(taint, taints[rows[index] // ROW_BYTES] & (active | ~ALL_LANES))
    elif op.flow == Flow.FROM_ALL:
        lanes = active
        for index in range(first, len(rows)):
            if not cluster.is_constant[rows[index] // ROW_BYTES]:
                taint = taints[rows[index] // ROW_BYTES]
                lanes &= taint
        taint &= lanes | ~ALL_LANES
    elif op.flow == Flow.FROM_CHOSEN:
        chooser = rows[first + 2] // ROW_BYTES
        holder = view(op.holders, len(rows), np.int32)[first + 2] // ROW_BYTES
        chosen = true_lanes(register(warp, holder))
        if_true = taints[rows[first] // ROW_BYTES] & (chosen | ~ALL_LANES)
        if_false = taints[rows[first + 1] // ROW_BYTES] & ~chosen
        taint = _joined(_joined(if_true, if_false), taints[chooser])
    for index in range(first):
        if op.flow == Flow.FROM_LAST:
            taint = taints[rows[len(rows) - first + index] // ROW_BYTES]
        set_taint(warp, rows[index] // ROW_BYTES, active, taint)


@inlined
def _joined(one: int, other: int) -> int:
    """Returns the lanes of both taints, with the origin of the first that has any."""
    return one | other & ALL_LANES if one & ALL_LANES else other


@internal
def after_load(
    cluster: Cluster, warp: Warp, results: Results, size: int, active: int, are_together: bool
) -> None:
    """Taints what a load has read at `State.lane_addresses[0]` and `State.hosts`."""
    state = cluster.state
    is_suspect = state.local_bytes != 0 or len(cluster.declared) != 0
    if is_suspect and are_together:
        is_suspect = _has_unwritten_bytes(cluster)
    for index in range(len(results)):
        set_taint(warp, results[index], active, 0)
        for lane in range(WARP_SIZE if is_suspect else 0):
            address, host = state.lane_addresses[0, lane], state.hosts[lane] + index * size
            if has_lane(active, lane) and _is_unwritten(cluster, address, host, size):
                add_taint(warp, results[index], lane, Origin.LOAD)


@inlined
def _has_unwritten_bytes(cluster: Cluster) -> bool:
    """Returns whether the journal's open entry has any."""
    journal = cluster.journal
    for index in range(open_entry(journal).first_stretch, journal.stretch_count):
        if _visit(cluster, journal.stretches[index].host, journal.stretches[index].size, False):
            return True
    return False


@internal
def after_store(cluster: Cluster, warp: Warp, values: Sources, size: int, active: int) -> None:
    """Checks what a store has written there. Local memory only keeps a value, as registers do."""
    state, local = cluster.state, 0
    for lane in range(WARP_SIZE if state.local_bytes else 0):
        if has_lane(active, lane) and window_of(state.lane_addresses[0, lane]) == Space.LOCAL:
            local |= 1 << lane
            for index in range(len(values)):
                is_defined = not has_lane(warp.taints[values[index]], lane)
                note_local_store(cluster, state.hosts[lane] + index * size, size, is_defined)
    for row in values:
        check(warp, row, active & ~local, True)


@internal
def _is_unwritten(cluster: Cluster, address: int, host: int, size: int) -> bool:
    """Returns whether a value in local or global memory is unwritten from end to end."""
    if window_of(address) == Space.LOCAL:
        flags, written = _local_flags(cluster, host, size), False
        for index in range(len(flags)):
            written |= flags[index] != 0
        return len(flags) > 0 and not written
    if window_of(address) != Space.GENERIC:
        return False
    last = host + size - 1
    return _visit(cluster, host, 1, False) == host and _visit(cluster, last, 1, False) == last


@routine
def note_local_store(cluster: Cluster, host: int, size: int, is_defined: bool) -> None:
    flags = _local_flags(cluster, host, size)
    for index in range(len(flags)):
        flags[index] = is_defined


@inlined
def _local_flags(cluster: Cluster, host: int, size: int) -> Bytes:
    offset = host - start_of(cluster.local_memory)
    inside = 0 <= offset < len(cluster.local_memory)  # or else it is the void
    return view(start_of(cluster.local_written) + offset, size if inside else 0, np.uint8)


@routine
def note_entry(cluster: Cluster, warp: Warp) -> None:
    """Applies the journal's open entry to the arrays that were declared unwritten.

    What a copy, a matrix's load or an update reads is not followed, and so is reported at once.
    """
    journal, flow = cluster.journal, cluster.ops[warp.pc].flow
    entry = open_entry(journal)
    uses_it_whole = entry.use != Use.WRITE and flow not in (Flow.BY_HANDLER, Flow.REPLACED)
    if entry.use == Use.MAP_FENCE or (entry.use < Use.WRITE and not uses_it_whole):
        return
    for index in range(entry.first_stretch, entry.first_stretch + entry.stretch_count):
        stretch = journal.stretches[index]
        first = _visit(cluster, stretch.host, stretch.size, entry.use >= Use.WRITE)
        if first and uses_it_whole:
            uses_it_whole = False  # an instruction counts once
            report(warp.issuer, _COPIED, address=stretch.address + first - stretch.host)


@routine
def _visit(cluster: Cluster, host: int, size: int, writes: bool) -> int:
    """Returns the host address of the first unwritten byte of those, or zero if there is none."""
    declared, first = cluster.declared, 0
    low, high = 0, len(declared)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if declared[middle].start < host + size else (low, middle)
    while low and declared[low - 1].reach > host:
        low -= 1
        array = declared[low]
        start, end = max(host, array.start), min(host + size, array.end)
        flags = view(array.host + start - array.start, max(end - start, 0), np.uint8)
        index = first_zero(flags)
        if index < len(flags):
            first = min(first or end, start + index)
            for later in range(index, len(flags) if writes else 0):
                flags[later] = 1
    return first
