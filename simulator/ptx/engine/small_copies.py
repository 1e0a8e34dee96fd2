"""cp.async, by which each lane copies up to 16 bytes from global to shared memory."""

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine import lane_vectors
from tcsim.machine.accesses import locate, touch_as_copy, void_of
from tcsim.machine.agents import Role, queue_of
from tcsim.machine.causes import illegal
from tcsim.machine.faults import Access, report
from tcsim.machine.shadow import BY_SMALL_COPY
from tcsim.machine.warp_accesses import APART, add_lanes, distance_of, find_hosts, prefetch_next
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import copy_bytes, zero_bytes
from tcsim.numerics.records import Record
from tcsim.numerics.routines import routine
from tcsim.ptx.engine import global_memory, lane_races
from tcsim.ptx.engine.banks import count_banks
from tcsim.ptx.engine.cluster import Cluster, Warp
from tcsim.ptx.engine.operands import find_addresses, has_lane, register, word_of
from tcsim.ptx.engine.ops import LOW_WORD, Address, Source
from tcsim.ptx.races.journal import Use

_TARGET, _SOURCE = range(2)  # rows of `State.lane_addresses`
_IRREGULAR = -1
_READS_TOO_MUCH = illegal("reads {value} bytes, which is more than it copies.")


class SmallCopy(Record):
    target: Address
    source: Address
    size: int
    bytes_read: Source  # or, with `ignores_source`, a predicate that says to read none
    ignores_source: bool


@routine
def copy(cluster: Cluster, warp: Warp, op: SmallCopy, active: int) -> int:
    """Runs a cp.async. Bytes that it does not read are zero."""
    state = cluster.state
    find_addresses(cluster, warp, op.target, _TARGET)
    find_addresses(cluster, warp, op.source, _SOURCE)
    if not count_banks(cluster, warp, active):
        return active
    size, reading, distance = op.size, _reading_lanes(warp, op, active), APART
    if reading != _IRREGULAR and find_hosts(state, active, size, size, True) != APART:
        distance = distance_of(state, _SOURCE, reading, size, size, False) if reading else 0
    if distance == APART:
        _note_targets(cluster, warp, _copy_lane_by_lane(cluster, warp, op, active), size)
    else:
        sources = state.lane_addresses[_SOURCE]
        warp.last_source = prefetch_next(sources, distance, warp.last_source)
        warp.last_target = prefetch_next(state.hosts, 0, warp.last_target)
        _note_targets(cluster, warp, active, size)
        if reading:
            global_memory.note_together(cluster, _SOURCE, reading, size, distance, False)
        lane_vectors.copy((sources, distance, reading, size, active, state.hosts))
    queue = queue_of(warp.issuer.agent, Role.SMALL_COPY)
    global_memory.finish_async(cluster, warp, Use.READ, queue, queue)
    return 0


@inlined
def _reading_lanes(warp: Warp, op: SmallCopy, active: int) -> int:
    """Returns the lanes that read all of their bytes, or _IRREGULAR if another reads some."""
    bits, whole, none = (1, 0, 1) if op.ignores_source else (LOW_WORD, op.size, 0)
    row = register(warp, op.bytes_read)
    reading = lane_vectors.holding((row, bits, whole)) & active
    if reading != active and active & ~reading & ~lane_vectors.holding((row, bits, none)):
        return _IRREGULAR
    return reading


@internal
def _note_targets(cluster: Cluster, warp: Warp, lanes: int, size: int) -> None:
    """Checks and records the writes at `State.hosts`."""
    state, queue = cluster.state, queue_of(warp.issuer.agent, Role.SMALL_COPY)
    add_lanes(state, state.footprint, lanes, size)
    lane_races.note_copies(cluster, warp, lanes, size)
    touch_as_copy(state, warp.issuer, state.footprint, Access.WRITE, queue, BY_SMALL_COPY)


@internal
def _copy_lane_by_lane(cluster: Cluster, warp: Warp, op: SmallCopy, active: int) -> int:
    """Returns the lanes that have copied to shared memory, at what is then in `State.hosts`."""
    state, issuer, size, copied = cluster.state, warp.issuer, op.size, 0
    for lane in range(WARP_SIZE):
        if not has_lane(active, lane):
            continue
        read = word_of(warp, op.bytes_read, lane)
        if op.ignores_source:
            read = 0 if read & 1 else size
        if read > size:
            report(issuer, _READS_TOO_MUCH, value=read)
            break
        target, source = state.lane_addresses[_TARGET, lane], state.lane_addresses[_SOURCE, lane]
        host = state.hosts[lane] = locate(state, issuer, lane, target, size, size, True)
        found = locate(state, issuer, lane, source, read, size, False) if read else void_of(state)
        global_memory.note_bytes(cluster, source, found, read)
        zero_bytes(host, size)
        copy_bytes(host, found, read)
        copied |= (host != void_of(state)) << lane
    return copied
