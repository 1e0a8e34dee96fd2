"""What the lanes of a warp do together. An instruction's last source is its membermask."""

from tcsim.isa.targets import WARP_SIZE
from tcsim.numerics.jit import inlined, internal
from tcsim.ptx.engine.operands import combine, result, set_lanes, source, true_lanes
from tcsim.ptx.engine.raw import lowest_lane
from tcsim.ptx.engine.records import ALL_LANES, LOW_WORD, Op, Run, Warp

SHUFFLES = "up", "down", "bfly", "idx"
_UP, _DOWN, _BUTTERFLY, _ = range(len(SHUFFLES))
POLLS = "all", "any", "uni", "ballot", "match.any", "match.all", "elect", "redux"
_ALL, _ANY, _UNIFORM, _BALLOT, _MATCH_ANY, _MATCH_ALL, _ELECT, _REDUCE = range(len(POLLS))
_LANE = WARP_SIZE - 1


@internal
def _complete(op: Op, warp: Warp, lanes: int, arrived: int) -> int:
    """Those of the lanes whose members have all arrived or exited."""
    members, missing = source(op, warp, op.sources - 1), warp.live & ~arrived
    for lane in range(WARP_SIZE if missing else 0):
        if members[lane] & missing:
            lanes &= ~(1 << lane)
    return lanes


def synchronise(run: Run, op: Op, warp: Warp, active: int) -> int:
    """bar.warp.sync, whose members may be at different ones."""
    warp.syncing |= active & ~warp.synced
    ready = _complete(op, warp, active & warp.syncing, warp.syncing)
    members = source(op, warp, 0)
    for lane in range(WARP_SIZE):
        if ready >> lane & 1:
            warp.synced |= (members[lane] | 1 << lane) & warp.syncing
    warp.syncing &= ~warp.synced
    stay = active & ~warp.synced
    warp.synced &= ~active
    warp.stalled &= ~warp.synced
    return stay  # type: ignore[no-any-return]


def shuffle(run: Run, op: Op, warp: Warp, active: int) -> int:
    ready, values = _complete(op, warp, active, warp.present), run.rows[0]
    for lane in range(WARP_SIZE):
        values[lane] = source(op, warp, 0)[lane] & LOW_WORD
    for lane in range(WARP_SIZE):
        if ready >> lane & 1:
            given, limits = source(op, warp, 1)[lane] & _LANE, source(op, warp, 2)[lane]
            segment = limits >> 8 & _LANE
            bound = lane & segment | limits & _LANE & ~segment
            if op.mode == _UP:
                other = lane - given
            elif op.mode == _DOWN:
                other = lane + given
            else:
                other = lane ^ given if op.mode == _BUTTERFLY else lane & segment | given & ~segment
            inside = other >= bound if op.mode == _UP else other <= bound
            result(op, warp, 0)[lane] = values[other if inside else lane]
            result(op, warp, 1)[lane] = inside
    return active & ~ready


def poll(run: Run, op: Op, warp: Warp, active: int) -> int:
    """vote, match, elect and redux."""
    ready, values = _complete(op, warp, active, warp.present), run.rows[3]
    for lane in range(WARP_SIZE):
        values[lane] = source(op, warp, 0)[lane] & (LOW_WORD if op.size == 4 else -1)
    votes, last, value, flag = true_lanes(values), 0, 0, False
    for lane in range(WARP_SIZE):
        if not ready >> lane & 1:
            continue
        members = source(op, warp, op.sources - 1)[lane] & active | 1 << lane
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
        last = members
        result(op, warp, 0)[lane], result(op, warp, 1)[lane] = value, flag
    return active & ~ready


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
