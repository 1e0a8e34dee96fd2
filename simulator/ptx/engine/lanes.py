"""What the lanes of a warp do together: shuffles, votes, matches and reductions."""

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.causes import Cause
from tcsim.machine.faults import report
from tcsim.machine.lane_vectors import holding
from tcsim.machine.rules import Rule
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import lowest_bit
from tcsim.numerics.records import Code, Int64s, Record, caster
from tcsim.numerics.routines import routine
from tcsim.ptx.engine import lane_races, unwritten
from tcsim.ptx.engine.cluster import Cluster, Warp
from tcsim.ptx.engine.operands import (
    OLD,
    OPERAND,
    SAVED,
    combine,
    has_lane,
    register,
    set_lanes,
    true_lanes,
    word_of,
)
from tcsim.ptx.engine.ops import ALL_LANES, LOW_WORD, Outcome, Result, Source
from tcsim.ptx.engine.unwritten import Origin

_LAST_LANE = WARP_SIZE - 1
_NO_MEMBER = Cause(
    Rule.BAD_MEMBER_MASK, "runs in {thread}, whose lane is not in its mask, {value:#010x}."
)


class Exchanging(Code):
    """What the lanes work out. The names are PTX's modifiers."""

    SYNC = 0
    UP = 1
    DOWN = 2
    BFLY = 3
    IDX = 4
    ALL = 5
    ANY = 6
    UNI = 7
    BALLOT = 8
    MATCH_ANY = 9
    MATCH_ALL = 10
    ELECT = 11
    REDUX = 12


class Exchange(Record):
    """The operands of all these instructions. Those that one lacks are a constant, or the sink."""

    mode: Exchanging
    members: Source
    value: Source
    wide: bool = False  # the value has 64 bits
    lane: Source  # which lane a shuffle reads, or how far away
    limits: Source  # a shuffle's clamp and segment mask
    kernel: int = 0  # the address of the scalar kernel that a reduction combines with
    result: Result
    predicate: Result


class ActiveMask(Record):
    result: Result


_exchange_at = caster(Exchange)


@inlined
def _op_of(cluster: Cluster, warp: Warp, lane: int) -> Exchange:
    """Returns the instruction that a lane is at. Members may meet at different ones of a kind."""
    pc = warp.pc if has_lane(warp.present, lane) else warp.pcs[lane]
    return _exchange_at(cluster.ops[pc].operands)


@inlined
def _is_for_the_whole_warp(warp: Warp, op: Exchange, active: int) -> bool:
    """Returns whether all lanes run an instruction together, and all have the full mask."""
    return active & holding((register(warp, op.members), LOW_WORD, LOW_WORD)) == ALL_LANES


@routine
def _meet(cluster: Cluster, warp: Warp, op: Exchange, active: int) -> int:
    """Returns the lanes whose members have all come or exited, and saves every lane's value."""
    arrived, ready, strangers, values = active, 0, 0, cluster.scalar_rows[SAVED]
    if _is_for_the_whole_warp(warp, op, active):
        given = register(warp, op.value)
        for lane in range(WARP_SIZE):
            values[lane] = given[lane] & (-1 if op.wide else LOW_WORD)
        warp.exchanges += 1
        return active
    for lane in range(WARP_SIZE):
        if has_lane(warp.exchanging, lane) and _op_of(cluster, warp, lane).mode == op.mode:
            arrived |= 1 << lane
    missing, width = warp.live & ~arrived & ~warp.present, -1 if op.wide else LOW_WORD
    for lane in range(WARP_SIZE):
        own = op
        if has_lane(arrived, lane):
            own = _op_of(cluster, warp, lane)
            members = word_of(warp, own.members, lane)
            if not members & missing:
                ready |= 1 << lane
                strangers |= 1 << lane & ~members
        values[lane] = register(warp, own.value)[lane] & width
    if ready == warp.live:
        warp.exchanges += 1
    if strangers:
        lane = lowest_bit(strangers)
        members = word_of(warp, _op_of(cluster, warp, lane).members, lane)
        report(warp.issuer, _NO_MEMBER, lane=lane, value=members)
    return ready


@inlined
def _part(warp: Warp, active: int, ready: int) -> int:
    """Sends on those that were waiting elsewhere, and returns the lanes that must wait here."""
    elsewhere = ready & ~active
    if elsewhere:
        for lane in range(WARP_SIZE):
            warp.pcs[lane] += elsewhere >> lane & 1
    warp.stalled &= ~elsewhere
    warp.exchanging = (warp.exchanging | active) & ~ready
    return active & ~ready


@routine
def synchronise(cluster: Cluster, warp: Warp, op: Exchange, active: int) -> int:
    ready = _meet(cluster, warp, op, active)
    if ready:
        lane_races.synchronise(cluster, warp)
    return _part(warp, active, ready)


@routine
def shuffle(cluster: Cluster, warp: Warp, op: Exchange, active: int) -> int:
    ready, values = _meet(cluster, warp, op, active), cluster.scalar_rows[SAVED]
    taint, has_taints = warp.taints[op.value], warp.tainted_rows != 0
    if _is_for_the_whole_warp(warp, op, active) and not has_taints:
        _shuffle_all(cluster, warp, op)
        return _part(warp, active, ready)
    for lane in range(WARP_SIZE):
        if not has_lane(ready, lane):
            continue
        own = _op_of(cluster, warp, lane)
        given, limit = word_of(warp, own.lane, lane), word_of(warp, own.limits, lane)
        source, inside = _source(op.mode, lane, given, limit)
        register(warp, own.result)[lane] = values[source]
        register(warp, own.predicate)[lane] = inside
        if has_taints:
            moved = taint & ~ALL_LANES | (taint >> source & 1) << lane
            unwritten.set_taint(warp, own.result, 1 << lane, moved)
            unwritten.set_taint(warp, own.predicate, 1 << lane, 0)
        if source != lane and not has_lane(ready & word_of(warp, own.members, lane), source):
            cluster.outcomes[warp.pc] |= Outcome.READ_AN_ABSENT_LANE
            unwritten.add_taint(warp, own.result, lane, Origin.SHUFFLE)
    return _part(warp, active, ready)


@inlined
def _shuffle_all(cluster: Cluster, warp: Warp, op: Exchange) -> None:
    """Does the rest of `shuffle` where no lane can read an undefined value."""
    rows = cluster.scalar_rows
    values, sources, are_inside = rows[SAVED], rows[OLD], rows[OPERAND]
    operands, limits = register(warp, op.lane), register(warp, op.limits)
    result, predicate = register(warp, op.result), register(warp, op.predicate)
    for lane in range(WARP_SIZE):  # apart from the next loop, so that LLVM makes vectors of it
        sources[lane], are_inside[lane] = _source(op.mode, lane, operands[lane], limits[lane])
    for lane in range(WARP_SIZE):
        result[lane], predicate[lane] = values[sources[lane]], are_inside[lane]


@inlined
def _source(mode: Exchanging, lane: int, operand: int, limits: int) -> tuple[int, bool]:
    """Returns the lane that a shuffle reads, and whether the one that it names is in range."""
    given, segment = operand & _LAST_LANE, limits >> 8 & _LAST_LANE
    bound = lane & segment | limits & _LAST_LANE & ~segment
    if mode == Exchanging.UP:
        other = lane - given
    elif mode == Exchanging.DOWN:
        other = lane + given
    elif mode == Exchanging.BFLY:
        other = lane ^ given
    else:
        other = lane & segment | given & ~segment
    inside = other >= bound if mode == Exchanging.UP else other <= bound
    return other if inside else lane, inside


@routine
def poll(cluster: Cluster, warp: Warp, op: Exchange, active: int) -> int:
    """Runs a vote, a match, an elect or a redux."""
    ready, values = _meet(cluster, warp, op, active), cluster.scalar_rows[SAVED]
    votes, previous_members, value, flag = true_lanes(values), 0, 0, False
    for lane in range(WARP_SIZE):
        if not has_lane(ready, lane):
            continue
        own = _op_of(cluster, warp, lane)
        members = word_of(warp, own.members, lane) & ready | 1 << lane
        if op.mode == Exchanging.ELECT:
            value = lowest_bit(members)
            flag = value == lane
        elif op.mode == Exchanging.REDUX:
            if members != previous_members:
                value = _reduce(cluster, op.kernel, members)
        elif op.mode in (Exchanging.MATCH_ANY, Exchanging.MATCH_ALL):
            value = _lanes_with(values, values[lane]) & members
            flag = value == members
            if op.mode == Exchanging.MATCH_ALL and not flag:
                value = 0
        else:
            value = _vote(op.mode, votes & members, members)
        previous_members = members
        register(warp, own.result)[lane], register(warp, own.predicate)[lane] = value, flag
    return _part(warp, active, ready)


@inlined
def _lanes_with(values: Int64s, value: int) -> int:
    lanes = 0
    for lane in range(WARP_SIZE):
        lanes |= (values[lane] == value) << lane
    return lanes


@inlined
def _vote(mode: Exchanging, votes: int, members: int) -> int:
    if mode == Exchanging.BALLOT:
        return votes
    if mode == Exchanging.ANY:
        return int(votes != 0)
    return int(votes == members or (mode == Exchanging.UNI and votes == 0))


@inlined
def _reduce(cluster: Cluster, kernel: int, members: int) -> int:
    rows, rest = cluster.scalar_rows, members & members - 1
    rows[OLD, 0] = rows[SAVED, lowest_bit(members)]
    while rest:
        rows[OPERAND, 0] = rows[SAVED, lowest_bit(rest)]
        combine(cluster, kernel, 1)
        rest &= rest - 1
    return int(rows[OLD, 0])


@routine
def active_mask(cluster: Cluster, warp: Warp, op: ActiveMask, active: int) -> int:
    set_lanes(register(warp, op.result), active, active)
    return 0
