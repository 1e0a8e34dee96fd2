"""Vector clocks: what fences, waits and barriers make known to whom.

Every agent counts its own time in stamps. A warp's clock holds, for each agent, the latest stamp
that is known to happen before whatever the warp does next. If warp 0 stores at its stamp 5 and
then meets warp 1 at a barrier, warp 1's clock for warp 0 becomes 5, and it may read that store.
"""

from typing import Annotated

import numpy as np

from tcsim.isa.targets import MAX_WARPS
from tcsim.machine.agents import AGENTS_PER_CTA, PIPELINED, Role, queue_of, role_of, warp_of
from tcsim.machine.faults import Issuer
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.kernels.inline import emitted
from tcsim.numerics.kernels.vectors import I32, Value, loop
from tcsim.numerics.raw import erase, part, untouched
from tcsim.numerics.records import Code, Int32s, Record
from tcsim.numerics.routines import routine

MAX_PENDING_GROUPS = 64
_AT_ONCE = 8  # columns, whose stamps make one vector


class Clock(Code):
    """A warp's clocks. Barriers pass on all but the last two."""

    # tcgen05 work that has started, which later work can follow in a pipeline. A queue has this
    # clock too: what its latest work is pipelined after.
    ISSUED = 0
    RELEASED = 1  # what tcgen05.fence::before_thread_sync or a commit has followed
    ORDERED = 2  # what has finished
    FENCED = 3  # what has finished, and a proxy fence has followed
    # Stores reach another CTA only through a release and an acquire whose scope is the cluster.
    VISIBLE = 4  # what has come through both
    OFFERED = 5  # what has come through the release
    ACQUIRED = 6  # RELEASED as it was at this warp's last tcgen05.fence::after_thread_sync
    PUBLISHED = 7  # VISIBLE as it was at this warp's last fence for the cluster


_CLOCKS = len(Clock)


class Clocks(Record):
    """The clocks of a cluster. Every barrier and mbarrier has a slot of clocks too."""

    # The clocks that barriers pass on. Most chips have no tcgen05, and a lone CTA has no scopes.
    first_passed: int
    end_passed: int
    now: Int32s  # [agent]: the stamp of its next access
    # Most agents never do anything, so one gets its column of the clocks only with its first stamp.
    # Until then it has column 0, which stays zero.
    columns: Int32s  # [agent]
    column_count: int = 1
    roles: Int32s  # [column]
    known: Annotated[Int32s, 3]  # [clock, agent, column]
    groups: Annotated[Int32s, 2]  # [queue, age]: the last stamp of each committed group
    gathering: Annotated[Int32s, 3]  # [slot, clock, column]: what this phase's arrivals know
    completed: Annotated[Int32s, 3]  # likewise, for the phases before it


def new_clocks(ctas: int, slots: int, has_tensor_memory: bool) -> Clocks:
    agents, end_passed = ctas * AGENTS_PER_CTA, int(Clock.ACQUIRED if ctas > 1 else Clock.VISIBLE)
    columns = agents + 2 * _AT_ONCE  # which keeps the rows aligned to the CPU's cache lines
    return Clocks(
        first_passed=Clock.ISSUED if has_tensor_memory else Clock.ORDERED,
        end_passed=end_passed,
        now=np.ones(agents, np.int32),
        columns=np.zeros(agents, np.int32),
        roles=np.zeros(columns, np.int32),
        known=untouched((_CLOCKS, agents, columns), np.int32),
        groups=untouched((agents, MAX_PENDING_GROUPS), np.int32),
        gathering=untouched((slots, end_passed, columns), np.int32),
        completed=untouched((slots, end_passed, columns), np.int32),
    )


@inlined
def stamp_in(clocks: Clocks, clock: Int32s, agent: int) -> int:
    """Returns the latest stamp of an agent that a clock knows of."""
    return int(clock[clocks.columns[agent]])


@inlined
def finished_for(clocks: Clocks, warp: int, agent: int) -> int:
    """Returns the latest stamp of an agent that a warp knows to have finished."""
    return stamp_in(clocks, clocks.known[Clock.ORDERED, warp], agent)


@inlined
def learn_stamp(clocks: Clocks, clock: Int32s, agent: int, stamp: int) -> None:
    if stamp > stamp_in(clocks, clock, agent):
        clock[clocks.columns[agent] or _new_column(clocks, agent)] = stamp


@routine
def _new_column(clocks: Clocks, agent: int) -> int:
    column = clocks.columns[agent] = clocks.column_count
    clocks.roles[column] = role_of(agent)
    clocks.column_count += 1
    return column


@internal
def clear_warp(clocks: Clocks, warp: int) -> None:
    """Makes a warp and its queues know nothing, as at the start of a CTA."""
    for role in range(Role.DELIVERY):
        queue = warp + role * MAX_WARPS
        erase(clocks.groups[queue])
        _forget(clocks, clocks.known[Clock.ISSUED, queue])
    for clock in range(_CLOCKS):
        _forget(clocks, clocks.known[clock, warp])


@routine
def clear_slot(clocks: Clocks, slot: int) -> None:
    for clock in range(clocks.first_passed, clocks.end_passed):
        _forget(clocks, clocks.gathering[slot, clock])
        _forget(clocks, clocks.completed[slot, clock])


@inlined
def known_to_all(clocks: Clocks, clock: Clock, issuer: Issuer, other: int) -> int:
    """Returns the latest stamp of another agent that all of the issuer's warps know of."""
    latest, known, column = 1 << 31, clocks.known[clock], clocks.columns[other]
    for warp in range(issuer.agent, issuer.agent + issuer.warps):
        is_own = clock == Clock.ORDERED and warp == other
        latest = min(latest, clocks.now[warp] if is_own else known[warp, column])
    return latest


@routine
def pipelined_after(clocks: Clocks, warp: int, follows: int, other: int) -> int:
    """Returns the latest stamp of another agent that the warp's next work runs after.

    `follows` has a bit for each role that this work is pipelined after. The other agent's work
    may be of such a role itself, or precede the warp's own work of such a role.
    """
    latest = 0
    for role in PIPELINED:
        if follows >> role & 1:
            queue = queue_of(warp, role)
            latest = max(latest, stamp_in(clocks, clocks.known[Clock.ISSUED, queue], other))
            if other == queue:
                latest = max(latest, clocks.now[queue] - 1)
            elif role_of(other) == role:
                latest = max(latest, stamp_in(clocks, clocks.known[Clock.ISSUED, warp], other))
    return latest


@routine
def enqueue(clocks: Clocks, queue: int, follows: int) -> None:
    """Ends the queue's current piece of work, which is pipelined after the roles in `follows`."""
    warp, issued = warp_of(queue), clocks.known[Clock.ISSUED, queue]
    for role in PIPELINED:
        if follows >> role & 1:
            earlier = queue_of(warp, role)
            _learn(clocks, issued, clocks.known[Clock.ISSUED, earlier])
            learn_stamp(clocks, issued, earlier, clocks.now[earlier] - 1)
    heard_of, roles = clocks.known[Clock.ISSUED, warp], clocks.roles
    for column in range(clocks.column_count):
        issued[column] = max(issued[column], heard_of[column] * (follows >> roles[column] & 1))
    end_stamp(clocks, queue)


@routine
def barrier(clocks: Clocks, first_cta: int, ctas: int) -> None:
    """Orders all that any warp of those CTAs has done before all that any of them does next."""
    first = first_cta * AGENTS_PER_CTA
    for cta in range(first_cta, first_cta + ctas):
        for warp in range(cta * AGENTS_PER_CTA, cta * AGENTS_PER_CTA + MAX_WARPS):
            _tick(clocks, warp)
            for clock in range(clocks.first_passed, clocks.end_passed):
                _learn(clocks, clocks.known[clock, first], clocks.known[clock, warp])
    for cta in range(first_cta, first_cta + ctas):
        for warp in range(cta * AGENTS_PER_CTA, cta * AGENTS_PER_CTA + MAX_WARPS):
            for clock in range(clocks.first_passed, clocks.end_passed):
                _learn(clocks, clocks.known[clock, warp], clocks.known[clock, first])


@internal
def proxy_fence(clocks: Clocks, warp: int) -> None:
    """Makes the stores that the warp knows of visible to the asynchronous work that follows."""
    _tick(clocks, warp)
    _learn(clocks, clocks.known[Clock.FENCED, warp], clocks.known[Clock.ORDERED, warp])


@internal
def fence_before_sync(clocks: Clocks, warp: int) -> None:
    _learn(clocks, clocks.known[Clock.RELEASED, warp], clocks.known[Clock.ORDERED, warp])
    for role in PIPELINED:
        queue = queue_of(warp, role)
        learn_stamp(clocks, clocks.known[Clock.RELEASED, warp], queue, clocks.now[queue] - 1)


@internal
def fence_after_sync(clocks: Clocks, warp: int) -> None:
    _learn(clocks, clocks.known[Clock.ACQUIRED, warp], clocks.known[Clock.RELEASED, warp])


@inlined
def learn_of_own_work(clocks: Clocks, warp: int, queue: int, stamp: int) -> None:
    """Lets a warp know that its work is finished up to a stamp. It needs no fence after that."""
    for clock in (Clock.ORDERED, Clock.ACQUIRED):
        learn_stamp(clocks, clocks.known[clock, warp], queue, stamp)


@routine
def release(clocks: Clocks, slot: int, warp: int) -> None:
    """Adds what the warp has done or knows of to the phase that a barrier is gathering."""
    _tick(clocks, warp)
    for clock in range(clocks.first_passed, clocks.end_passed):
        _learn(clocks, clocks.gathering[slot, clock], clocks.known[clock, warp])


@routine
def release_to_peer(clocks: Clocks, slot: int, warp: int, reaches_it: bool) -> None:
    """Does `release` at another CTA's barrier. `reaches_it` says that its scope has that CTA."""
    _tick(clocks, warp)
    for clock in range(clocks.first_passed, Clock.VISIBLE):
        _learn(clocks, clocks.gathering[slot, clock], clocks.known[clock, warp])
    if clocks.end_passed > Clock.OFFERED:
        offered = Clock.VISIBLE if reaches_it else Clock.PUBLISHED
        _learn(clocks, clocks.gathering[slot, Clock.OFFERED], clocks.known[offered, warp])


@routine
def take_up_offers(clocks: Clocks, warp: int) -> None:
    """Acquires what other CTAs have released to the warp."""
    if clocks.end_passed > Clock.OFFERED:
        _learn(clocks, clocks.known[Clock.VISIBLE, warp], clocks.known[Clock.OFFERED, warp])


@routine
def cluster_fence(clocks: Clocks, warp: int) -> None:
    take_up_offers(clocks, warp)
    _tick(clocks, warp)
    _learn(clocks, clocks.known[Clock.PUBLISHED, warp], clocks.known[Clock.VISIBLE, warp])


@internal
def take_snapshot(clocks: Clocks, warp: int, snapshot: Annotated[Int32s, 2]) -> None:
    """Copies all that the warp would pass on at a barrier."""
    _tick(clocks, warp)
    for clock in range(clocks.first_passed, clocks.end_passed):
        _forget(clocks, snapshot[clock])
        _learn(clocks, snapshot[clock], clocks.known[clock, warp])


@internal
def learn_from_snapshot(
    clocks: Clocks, warp: int, other: int, snapshot: Annotated[Int32s, 2]
) -> None:
    latest = Clock.VISIBLE if clocks.end_passed > Clock.VISIBLE else Clock.ORDERED
    released = stamp_in(clocks, snapshot[Clock.ORDERED], other)
    if released > stamp_in(clocks, clocks.known[latest, warp], other):
        for clock in range(clocks.first_passed, clocks.end_passed):
            _learn(clocks, clocks.known[clock, warp], snapshot[clock])


@routine
def complete(clocks: Clocks, slot: int) -> None:
    """Ends a barrier's phase, so that those who wait for it can learn from it."""
    for clock in range(clocks.first_passed, clocks.end_passed):
        _learn(clocks, clocks.completed[slot, clock], clocks.gathering[slot, clock])


@routine
def acquire(clocks: Clocks, slot: int, warp: int) -> None:
    """Lets a warp learn from a barrier's completed phases."""
    for clock in range(clocks.first_passed, clocks.end_passed):
        _learn(clocks, clocks.known[clock, warp], clocks.completed[slot, clock])


@routine
def follows_completed(clocks: Clocks, slot: int, warp: int) -> bool:
    """Returns whether the warp comes after every arrival of a barrier's completed phases."""
    theirs, mine = clocks.completed[slot, Clock.ORDERED], clocks.known[Clock.ORDERED, warp]
    behind, roles = False, clocks.roles
    for column in range(clocks.column_count):
        behind |= (theirs[column] > mine[column]) & (roles[column] == Role.WARP)
    return not behind


@inlined
def vouch_for(clocks: Clocks, slot: int, queue: int) -> None:
    """Makes a barrier's phase complete only after all of the queue's work so far."""
    learn_stamp(clocks, clocks.gathering[slot, Clock.ORDERED], queue, clocks.now[queue])
    end_stamp(clocks, queue)


@internal
def vouch_for_pipeline(clocks: Clocks, slot: int, warp: int) -> None:
    """Makes a barrier's phase complete only after the warp's tcgen05 work, as a commit does."""
    for role in PIPELINED:
        queue = queue_of(warp, role)
        for clock in (Clock.ORDERED, Clock.RELEASED):
            _learn(clocks, clocks.gathering[slot, clock], clocks.known[Clock.ISSUED, queue])
            learn_stamp(clocks, clocks.gathering[slot, clock], queue, clocks.now[queue] - 1)
    _learn(clocks, clocks.gathering[slot, Clock.RELEASED], clocks.known[Clock.ORDERED, warp])


@inlined
def end_stamp(clocks: Clocks, agent: int) -> None:
    clocks.now[agent] += 1


@inlined
def _learn(clocks: Clocks, mine: Int32s, theirs: Int32s) -> None:
    _take_the_later((mine, theirs, clocks.column_count))


@inlined
def _forget(clocks: Clocks, clock: Int32s) -> None:
    erase(part(clock, 0, clocks.column_count))


@emitted
def _take_the_later(mine: Value, theirs: Value, count: Value) -> None:
    with loop(0, count * 4, 4 * _AT_ONCE) as offset:
        own, other = ((clock + offset).load(I32, _AT_ONCE) for clock in (mine, theirs))
        (mine + offset).store(own.max(other))


@internal
def _tick(clocks: Clocks, warp: int) -> None:
    """Ends the warp's current stamp, so that others can learn of all that it has done."""
    for clock in (Clock.ORDERED, Clock.VISIBLE):
        learn_stamp(clocks, clocks.known[clock, warp], warp, clocks.now[warp])
    end_stamp(clocks, warp)
    if clocks.first_passed == Clock.ISSUED:
        for role in PIPELINED:
            queue = queue_of(warp, role)
            learn_stamp(clocks, clocks.known[Clock.ISSUED, warp], queue, clocks.now[queue] - 1)
