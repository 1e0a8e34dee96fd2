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
from tcsim.numerics.kernels.vectors import I32, I64, Value, loop
from tcsim.numerics.raw import erase, part, untouched
from tcsim.numerics.records import Bytes, Code, Int32s, Record
from tcsim.numerics.routines import routine

MAX_PENDING_GROUPS = 64
_BAND = 8  # agents, whose stamps make one vector


class Clock(Code):
    """A warp's clocks. Barriers pass on all but the last two."""

    ORDERED = 0  # what has finished
    FENCED = 1  # what has finished, and a proxy fence has followed
    # tcgen05 work that has started, which later work can follow in a pipeline. A queue has this
    # clock too: what its latest work is pipelined after.
    ISSUED = 2
    RELEASED = 3  # what tcgen05.fence::before_thread_sync or a commit has followed
    # Stores reach another CTA only through a release and an acquire whose scope is the cluster.
    VISIBLE = 4  # what has come through both
    OFFERED = 5  # what has come through the release
    ACQUIRED = 6  # RELEASED as it was at this warp's last tcgen05.fence::after_thread_sync
    PUBLISHED = 7  # VISIBLE as it was at this warp's last fence for the cluster


_CLOCKS = len(Clock)


class Clocks(Record):
    """The clocks of a cluster. Every barrier and mbarrier has a slot of clocks too."""

    # How many of the clocks. A lone CTA needs none for scopes, and most chips none for tcgen05.
    passed_on: int
    now: Int32s  # [agent]: the stamp of its next access
    # Most agents never do anything. Every clock is zero outside the bands of those that have.
    busy: Int32s
    busy_count: int = 0
    is_busy: Bytes  # [band]
    known: Annotated[Int32s, 3]  # [clock, agent, other agent]
    groups: Annotated[Int32s, 2]  # [queue, age]: the last stamp of each committed group
    gathering: Annotated[Int32s, 3]  # [slot, clock, agent]: what this phase's arrivals know
    completed: Annotated[Int32s, 3]  # likewise, for the phases before it


def new_clocks(ctas: int, slots: int, has_tensor_memory: bool) -> Clocks:
    agents = ctas * AGENTS_PER_CTA
    for_a_lone_cta = Clock.VISIBLE if has_tensor_memory else Clock.ISSUED
    passed_on = int(Clock.ACQUIRED if ctas > 1 else for_a_lone_cta)
    return Clocks(
        passed_on=passed_on,
        now=np.ones(agents, np.int32),
        busy=np.zeros(agents // _BAND, np.int32),
        is_busy=np.zeros(agents // _BAND, np.uint8),
        known=untouched((_CLOCKS, agents, agents), np.int32),
        groups=untouched((agents, MAX_PENDING_GROUPS), np.int32),
        gathering=untouched((slots, passed_on, agents), np.int32),
        completed=untouched((slots, passed_on, agents), np.int32),
    )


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
    for clock in range(clocks.passed_on):
        _forget(clocks, clocks.gathering[slot, clock])
        _forget(clocks, clocks.completed[slot, clock])


@inlined
def known_to_all(clocks: Clocks, clock: Clock, issuer: Issuer, other: int) -> int:
    """Returns the latest stamp of another agent that all of the issuer's warps know of."""
    latest = 1 << 31
    for warp in range(issuer.agent, issuer.agent + issuer.warps):
        if clock == Clock.ORDERED and warp == other:
            latest = min(latest, clocks.now[warp])
        else:
            latest = min(latest, clocks.known[clock, warp, other])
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
            latest = max(latest, clocks.known[Clock.ISSUED, queue, other])
            if other == queue:
                latest = max(latest, clocks.now[queue] - 1)
            elif role_of(other) == role:
                latest = max(latest, clocks.known[Clock.ISSUED, warp, other])
    return latest


@routine
def enqueue(clocks: Clocks, queue: int, follows: int) -> None:
    """Ends the queue's current piece of work, which is pipelined after the roles in `follows`."""
    warp, issued = warp_of(queue), clocks.known[Clock.ISSUED, queue]
    for role in PIPELINED:
        if follows >> role & 1:
            earlier = queue_of(warp, role)
            _learn(clocks, issued, clocks.known[Clock.ISSUED, earlier])
            for first in range(role * MAX_WARPS, len(issued), AGENTS_PER_CTA):
                heard_of = clocks.known[Clock.ISSUED, warp]
                for agent in range(first, first + MAX_WARPS):
                    issued[agent] = max(issued[agent], heard_of[agent])
            issued[earlier] = clocks.now[earlier] - 1
    end_stamp(clocks, queue)


@routine
def barrier(clocks: Clocks, first_cta: int, ctas: int) -> None:
    """Orders all that any warp of those CTAs has done before all that any of them does next."""
    first = first_cta * AGENTS_PER_CTA
    for cta in range(first_cta, first_cta + ctas):
        for warp in range(cta * AGENTS_PER_CTA, cta * AGENTS_PER_CTA + MAX_WARPS):
            _tick(clocks, warp)
            for clock in range(clocks.passed_on):
                _learn(clocks, clocks.known[clock, first], clocks.known[clock, warp])
    for cta in range(first_cta, first_cta + ctas):
        for warp in range(cta * AGENTS_PER_CTA, cta * AGENTS_PER_CTA + MAX_WARPS):
            for clock in range(clocks.passed_on):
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
        clocks.known[Clock.RELEASED, warp, queue] = clocks.now[queue] - 1


@internal
def fence_after_sync(clocks: Clocks, warp: int) -> None:
    _learn(clocks, clocks.known[Clock.ACQUIRED, warp], clocks.known[Clock.RELEASED, warp])


@inlined
def learn_of_own_work(clocks: Clocks, warp: int, queue: int, stamp: int) -> None:
    """Lets a warp know that its work is finished up to a stamp. It needs no fence after that."""
    for clock in (Clock.ORDERED, Clock.ACQUIRED):
        clocks.known[clock, warp, queue] = max(clocks.known[clock, warp, queue], stamp)


@routine
def release(clocks: Clocks, slot: int, warp: int) -> None:
    """Adds what the warp has done or knows of to the phase that a barrier is gathering."""
    _tick(clocks, warp)
    for clock in range(clocks.passed_on):
        _learn(clocks, clocks.gathering[slot, clock], clocks.known[clock, warp])


@routine
def release_to_peer(clocks: Clocks, slot: int, warp: int, reaches_it: bool) -> None:
    """Does `release` at another CTA's barrier. `reaches_it` says that its scope has that CTA."""
    _tick(clocks, warp)
    for clock in range(min(clocks.passed_on, Clock.VISIBLE)):
        _learn(clocks, clocks.gathering[slot, clock], clocks.known[clock, warp])
    if clocks.passed_on > Clock.OFFERED:
        offered = Clock.VISIBLE if reaches_it else Clock.PUBLISHED
        _learn(clocks, clocks.gathering[slot, Clock.OFFERED], clocks.known[offered, warp])


@routine
def take_up_offers(clocks: Clocks, warp: int) -> None:
    """Acquires what other CTAs have released to the warp."""
    if clocks.passed_on > Clock.OFFERED:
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
    for clock in range(clocks.passed_on):
        _forget(clocks, snapshot[clock])
        _learn(clocks, snapshot[clock], clocks.known[clock, warp])


@internal
def learn_from_snapshot(
    clocks: Clocks, warp: int, other: int, snapshot: Annotated[Int32s, 2]
) -> None:
    latest = Clock.VISIBLE if clocks.passed_on > Clock.VISIBLE else Clock.ORDERED
    if snapshot[Clock.ORDERED, other] > clocks.known[latest, warp, other]:
        for clock in range(clocks.passed_on):
            _learn(clocks, clocks.known[clock, warp], snapshot[clock])


@routine
def complete(clocks: Clocks, slot: int) -> None:
    """Ends a barrier's phase, so that those who wait for it can learn from it."""
    for clock in range(clocks.passed_on):
        _learn(clocks, clocks.completed[slot, clock], clocks.gathering[slot, clock])


@routine
def acquire(clocks: Clocks, slot: int, warp: int) -> None:
    """Lets a warp learn from a barrier's completed phases."""
    for clock in range(clocks.passed_on):
        _learn(clocks, clocks.known[clock, warp], clocks.completed[slot, clock])


@routine
def follows_completed(clocks: Clocks, slot: int, warp: int) -> bool:
    """Returns whether the warp comes after every arrival of a barrier's completed phases."""
    theirs, mine = clocks.completed[slot, Clock.ORDERED], clocks.known[Clock.ORDERED, warp]
    behind = False
    for first in range(0, len(mine), AGENTS_PER_CTA):
        for other in range(first, first + MAX_WARPS):
            behind |= theirs[other] > mine[other]
    return not behind


@inlined
def vouch_for(clocks: Clocks, slot: int, queue: int) -> None:
    """Makes a barrier's phase complete only after all of the queue's work so far."""
    clocks.gathering[slot, Clock.ORDERED, queue] = clocks.now[queue]
    end_stamp(clocks, queue)


@internal
def vouch_for_pipeline(clocks: Clocks, slot: int, warp: int) -> None:
    """Makes a barrier's phase complete only after the warp's tcgen05 work, as a commit does."""
    for role in PIPELINED:
        queue = queue_of(warp, role)
        for clock in (Clock.ORDERED, Clock.RELEASED):
            _learn(clocks, clocks.gathering[slot, clock], clocks.known[Clock.ISSUED, queue])
            clocks.gathering[slot, clock, queue] = clocks.now[queue] - 1
    _learn(clocks, clocks.gathering[slot, Clock.RELEASED], clocks.known[Clock.ORDERED, warp])


@inlined
def end_stamp(clocks: Clocks, agent: int) -> None:
    """Starts an agent's next stamp. Only from now on can a clock know of the agent."""
    clocks.now[agent] += 1
    band = agent // _BAND
    if not clocks.is_busy[band]:
        clocks.is_busy[band], clocks.busy[clocks.busy_count] = True, band
        clocks.busy_count += 1


@inlined
def _learn(clocks: Clocks, mine: Int32s, theirs: Int32s) -> None:
    _take_the_later((mine, theirs, clocks.busy, clocks.busy_count))


@inlined
def _forget(clocks: Clocks, clock: Int32s) -> None:
    for band in part(clocks.busy, 0, clocks.busy_count):
        erase(part(clock, band * _BAND, _BAND))


@emitted
def _take_the_later(mine: Value, theirs: Value, bands: Value, count: Value) -> None:
    with loop(0, count) as index:
        offset = (bands + index * 4).load(I32, 0).to(I64) * (4 * _BAND)
        own, other = ((clock + offset).load(I32, _BAND) for clock in (mine, theirs))
        (mine + offset).store(own.max(other))


@internal
def _tick(clocks: Clocks, warp: int) -> None:
    """Ends the warp's current stamp, so that others can learn of all that it has done."""
    for clock in (Clock.ORDERED, Clock.VISIBLE):
        clocks.known[clock, warp, warp] = clocks.now[warp]
    end_stamp(clocks, warp)
    for role in PIPELINED:
        queue = queue_of(warp, role)
        clocks.known[Clock.ISSUED, warp, queue] = clocks.now[queue] - 1
