"""What the lanes of a warp do together. An instruction's last source is its membermask."""

from tcsim.isa.targets import WARP_SIZE
from tcsim.numerics.jit import inlined, internal
from tcsim.ptx.engine.operands import combine, result, set_lanes, source, true_lanes
from tcsim.ptx.engine.raw import lowest_lane
from tcsim.ptx.engine.records import ALL_LANES, LOW_WORD, UNDEFINED, Op, Run, Warp

SHUFFLES = "up", "down", "bfly", "idx"
_UP, _DOWN, _BUTTERFLY, _ = range(len(SHUFFLES))
POLLS = "all", "any", "uni", "ballot", "match.any", "match.all", "elect", "redux"
_ALL, _ANY, _UNIFORM, _BALLOT, _MATCH_ANY, _MATCH_ALL, _ELECT, _REDUCE = range(len(POLLS))
_LANE = WARP_SIZE - 1


@inlined
def _op_of(run: Run, warp: Warp, lane: int) -> Op:
    """Members may meet at different instructions of one kind."""
    return run.ops[warp.pc if warp.present >> lane & 1 else warp.pcs[lane]]


@inlined
def _members(run: Run, warp: Warp, lane: int) -> int:
    own = _op_of(run, warp, lane)
    return int(source(own, warp, own.sources - 1)[lane] & ALL_LANES)


@internal
def _meet(run: Run, op: Op, warp: Warp, active: int) -> int:
    """The lanes whose members have all come or exited. Their first sources go to run.rows[3]."""
    arrived, ready = active, 0
    for lane in range(WARP_SIZE):
        if (active | warp.exchanging) >> lane & 1:
            own = _op_of(run, warp, lane)
            arrived |= (own.code == op.code and own.mode == op.mode) << lane
    missing = warp.live & ~arrived & ~warp.present
    for lane in range(WARP_SIZE):
        own = op
        if arrived >> lane & 1:
            own = _op_of(run, warp, lane)
            ready |= (_members(run, warp, lane) & missing == 0) << lane
        run.rows[3, lane] = source(own, warp, 0)[lane] & (-1 if op.size == 8 else LOW_WORD)
    return ready


@inlined
def _part(warp: Warp, active: int, ready: int) -> int:
    """Sends on those that were waiting elsewhere, and returns the lanes that must wait here."""
    elsewhere = ready & ~active
    for lane in range(WARP_SIZE if elsewhere else 0):
        warp.pcs[lane] += elsewhere >> lane & 1
    warp.stalled &= ~elsewhere
    warp.exchanging = (warp.exchanging | active) & ~ready
    return active & ~ready


def synchronise(run: Run, op: Op, warp: Warp, active: int) -> int:
    return _part(warp, active, _meet(run, op, warp, active))


def shuffle(run: Run, op: Op, warp: Warp, active: int) -> int:
    ready = _meet(run, op, warp, active)
    for lane in range(WARP_SIZE):
        if ready >> lane & 1:
            own = _op_of(run, warp, lane)
            given, limits = source(own, warp, 1)[lane] & _LANE, source(own, warp, 2)[lane]
            segment = limits >> 8 & _LANE
            bound = lane & segment | limits & _LANE & ~segment
            if op.mode == _UP:
                other = lane - given
            elif op.mode == _DOWN:
                other = lane + given
            else:
                other = lane ^ given if op.mode == _BUTTERFLY else lane & segment | given & ~segment
            inside = other >= bound if op.mode == _UP else other <= bound
            if inside and not ready >> other & 1:
                op.ran |= UNDEFINED
            result(own, warp, 0)[lane] = run.rows[3, other if inside else lane]
            result(own, warp, 1)[lane] = inside
    return _part(warp, active, ready)


def poll(run: Run, op: Op, warp: Warp, active: int) -> int:
    """vote, match, elect and redux."""
    ready, values = _meet(run, op, warp, active), run.rows[3]
    votes, last, value, flag = true_lanes(values), 0, 0, False
    for lane in range(WARP_SIZE):
        if not ready >> lane & 1:
            continue
        members = _members(run, warp, lane) & ready | 1 << lane
        if op.mode == _ELECT:
            value = lowest_lane(members)
            flag = value == lane
        elif op.mode == _REDUCE:
            value = value if members == last else _reduce(run, op.target, members)
        elif op.mode >= _MATCH_ANY:
            value = 0
            for other in range(WARP_SIZE):
                value |= (values[other] == values[lane]) << other & members
            flag = value == members
            value *= flag or op.mode == _MATCH_ANY
        elif op.mode == _BALLOT:
            value = votes & members
        else:
            some, every = votes & members != 0, votes & members == members
            value = some if op.mode == _ANY else every or (op.mode == _UNIFORM and not some)
        last, own = members, _op_of(run, warp, lane)
        result(own, warp, 0)[lane], result(own, warp, 1)[lane] = value, flag
    return _part(warp, active, ready)


@inlined
def _reduce(run: Run, kernel: int, members: int) -> int:
    rows, rest = run.rows, members & members - 1
    rows[0, 0] = rows[3, lowest_lane(members)]
    while rest:
        rows[1, 0] = rows[3, lowest_lane(rest)]
        combine(run, kernel, 1)
        rest &= rest - 1
    return int(rows[0, 0])


def active_mask(run: Run, op: Op, warp: Warp, active: int) -> int:
    set_lanes(result(op, warp, 0), active, active & ALL_LANES)
    return 0
