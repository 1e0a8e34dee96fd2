"""The rules for two accesses to the same bytes. They follow the clocks, and never timing.

`find_conflict` looks for earlier accesses that the clocks do not put safely before a new one. It
describes each as a `Pair`, and asks the rules of `ORDERING_RULES` in turn what the pair lacks.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tcsim.machine import stripes
from tcsim.machine.agents import AGENTS_PER_CTA, Role, is_pipelined, role_of
from tcsim.machine.causes import Cause
from tcsim.machine.clocks import Clock, Clocks, finished_for, known_to_all, pipelined_after
from tcsim.machine.faults import Access, Issuer
from tcsim.machine.footprints import (
    LINE_BYTES,
    STRIPE_LINES,
    Footprint,
    entries_before,
    first_line_of,
    masks_at,
)
from tcsim.machine.marking import settle, settle_stripe
from tcsim.machine.rules import Rule
from tcsim.machine.shadow import (
    BY_SMALL_COPY,
    BY_STORE,
    STAMP_SHIFT,
    TRACKS_IN_A_WORD,
    WRITER_BITS,
    Shadow,
    Track,
    first_byte,
    latest_stamp_near,
    site_of,
    stamp_near,
    tracks_near,
)
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import lowest_bit
from tcsim.numerics.records import Int64s, Record
from tcsim.numerics.routines import routine


class Pair(Record):
    """A new access, and an earlier one that lacks a wait, a barrier or a fence before it."""

    access: Access = Access.READ
    agent: int = 0
    role: Role = Role.WARP  # the agent's
    follows: int = 0  # a bit for each role that the new access is pipelined after
    in_tensor_memory: bool = False
    earlier_access: Access = Access.READ
    earlier_role: Role = Role.WARP
    same_warp: bool = False  # the earlier access was issued by the warp that issues this one
    ordered: bool = False  # it happens before this one, so that only a fence can be missing
    pending: bool = False  # it is asynchronous, and not even its own warp has waited for it
    last_writer: int = BY_STORE  # how the line was last written, as an index of shadow.WRITERS


class Conflict(Record):
    """The worst pair that an access is part of."""

    rank: int = 0  # of its rule: zero for none, and the higher the worse
    cause: int = 0
    earlier_agent: int = 0
    earlier_access: Access = Access.READ
    earlier_site: int = 0
    first_byte: int = 0
    end_byte: int = 0  # of all the lines that break the same rule


# The predicates see only pairs that lack something. So where a pair is `ordered`, what it lacks
# is a fence or a scope.


@inlined
def _both_in_one_pipeline(pair: Pair) -> bool:
    return pair.same_warp and is_pipelined(pair.role) and is_pipelined(pair.earlier_role)


@inlined
def lacks_a_wait(pair: Pair) -> bool:
    return not pair.ordered and pair.pending and not _both_in_one_pipeline(pair)


@inlined
def overwrites_a_pending_read(pair: Pair) -> bool:
    return lacks_a_wait(pair) and pair.earlier_access == Access.READ


@inlined
def lacks_a_barrier(pair: Pair) -> bool:
    return not pair.ordered and not pair.pending


@inlined
def lacks_a_wider_scope(pair: Pair) -> bool:
    return pair.ordered and pair.role == Role.WARP


@inlined
def lacks_a_proxy_fence(pair: Pair) -> bool:
    # A store needs no fence once a copy has overwritten it.
    stored = pair.earlier_role == Role.WARP and pair.last_writer == BY_STORE
    return pair.ordered and not pair.in_tensor_memory and stored


@inlined
def is_out_of_issue_order(pair: Pair) -> bool:
    return not pair.ordered and pair.pending and _both_in_one_pipeline(pair)


@inlined
def lacks_a_proxy_fence_after_cp_async(pair: Pair) -> bool:
    copied = pair.earlier_role == Role.SMALL_COPY and pair.last_writer <= BY_SMALL_COPY
    return pair.ordered and copied


@inlined
def lacks_a_tcgen05_fence(pair: Pair) -> bool:
    return pair.ordered and pair.in_tensor_memory


class OrderingRule(NamedTuple):
    """A rule, the predicate that says when a pair breaks it, and what the finding then says."""

    rule: Rule
    is_broken_by: Callable[[Pair], bool]
    message: str


_WAIT_FIRST = "which the pending {other} {other_origin} still {other_does}. {ordering_advice}"

# From the worst to the mildest. An access is reported for the worst that it breaks.
ORDERING_RULES = (
    OrderingRule(Rule.PENDING_OPERAND_REWRITTEN, overwrites_a_pending_read, _WAIT_FIRST),
    OrderingRule(Rule.RACE, lacks_a_wait, _WAIT_FIRST),
    OrderingRule(
        Rule.RACE,
        lacks_a_barrier,
        "which {other_warp} {other_did} in {other}, with no barrier in between.",
    ),
    OrderingRule(
        Rule.NARROW_SCOPE,
        lacks_a_wider_scope,
        "which {other_warp} wrote in {other}. {scope_advice}",
    ),
    OrderingRule(
        Rule.MISSING_PROXY_FENCE,
        lacks_a_proxy_fence,
        "which {other_warp} wrote in {other} with no proxy fence since; such bytes span "
        "{size:,} bytes from there. The writers need fence.proxy.async, and then a barrier.",
    ),
    OrderingRule(
        Rule.UNORDERED_TCGEN05,
        is_out_of_issue_order,
        "which the pending {other} {other_does}. PTX does not keep this pair in issue order. "
        "Commit the first, and wait for it before the second.",
    ),
    OrderingRule(
        Rule.MISSING_PROXY_FENCE_AFTER_CP_ASYNC,
        lacks_a_proxy_fence_after_cp_async,
        "which {other} wrote with no fence.proxy.async since. PTX asks for one, though "
        "production compilers leave it out.",
    ),
    OrderingRule(
        Rule.MISSING_TCGEN05_FENCE,
        lacks_a_tcgen05_fence,
        "which {other} {other_did}. The barrier or wait between them needs "
        "tcgen05.fence::before_thread_sync (or a commit) before it, and "
        "tcgen05.fence::after_thread_sync after it.",
    ),
)


def _judge_by(rules: Sequence[OrderingRule]) -> Callable[[Pair], tuple[int, int]]:
    """Returns a function that gives the rank and the cause of the first rule that a pair breaks.

    Compiled code cannot loop over functions, so each rule's test calls that of the next.
    """
    if not rules:
        return inlined(lambda pair: (0, 0))
    rule, is_broken_by, message = rules[0]
    rank, cause = len(rules), Cause(rule, "in {warp_name} {does} {place}, " + message)
    milder = _judge_by(rules[1:])
    return inlined(lambda pair: (rank, cause) if is_broken_by(pair) else milder(pair))


_judge = _judge_by(ORDERING_RULES)


@internal
def find_conflict(
    shadow: Shadow,
    clocks: Clocks,
    issuer: Issuer,
    footprint: Footprint,
    origin: int,
    pair: Pair,
    conflict: Conflict,
) -> None:
    """Fills `conflict` for the new access that `pair` describes, if it has one.

    The footprint's lines are counted from the line `origin`.
    """
    conflict.rank, first_cta, last_cta = 0, 0, 0
    if shadow.lines_per_cta < len(shadow.written):
        first_cta = (origin + footprint.lowest * STRIPE_LINES) // shadow.lines_per_cta
        last_cta = (origin + footprint.highest * STRIPE_LINES) // shadow.lines_per_cta
    near = tracks_near(shadow, footprint, origin)
    for first in range(0, shadow.track_count, TRACKS_IN_A_WORD):
        tracks = 0
        for cta in range(first_cta, last_cta + 1):
            tracks |= _clashing_tracks(
                shadow.track_sets[first // TRACKS_IN_A_WORD, cta], pair.access
            )
        tracks &= near
        while tracks:
            index, tracks = first + lowest_bit(tracks), tracks & tracks - 1
            if not _is_exempt(pair, shadow.tracks[index]):
                _compare(shadow, clocks, issuer, index, footprint, origin, pair, conflict)


@inlined
def _compare(
    shadow: Shadow,
    clocks: Clocks,
    issuer: Issuer,
    index: int,
    footprint: Footprint,
    origin: int,
    pair: Pair,
    conflict: Conflict,
) -> None:
    """Does `find_conflict` for the earlier accesses of one track."""
    track = shadow.tracks[index]
    latest = latest_stamp_near(shadow, index, footprint, origin)
    if not latest:
        return
    ordered = known_to_all(clocks, Clock.ORDERED, issuer, track.agent)
    if latest <= ordered and pair.access != Access.READ and not pair.in_tensor_memory:
        return  # since no fence can be missing
    pair.role = role_of(pair.agent)
    pair.earlier_access, pair.earlier_role = track.access, track.role
    pair.same_warp = track.warp == issuer.agent
    if pair.follows:
        ordered = max(ordered, pipelined_after(clocks, issuer.agent, pair.follows, track.agent))
    safe = _fenced_up_to(clocks, issuer, pair, track.agent, ordered)
    if safe < ordered and pair.earlier_role != Role.WARP:
        # Compilers often omit these fences, so stop at the first such mark, for speed.
        if not conflict.rank and latest > safe:
            _search(shadow, clocks, index, footprint, origin, pair, ordered, safe, conflict, True)
        safe = ordered
    if latest > safe:
        _search(shadow, clocks, index, footprint, origin, pair, ordered, safe, conflict, False)


@inlined
def _clashing_tracks(by_access: Int64s, later: Access) -> int:
    """Returns those tracks of a CTA whose kind of access can race with a later one."""
    tracks = by_access[Access.WRITE]
    if later in (Access.WRITE, Access.REWRITE):
        tracks |= by_access[Access.READ] | by_access[Access.ATOMIC] | by_access[Access.POLL]
    elif later == Access.ATOMIC:
        tracks |= by_access[Access.READ]
    elif later == Access.READ:
        tracks |= by_access[Access.ATOMIC]
    return int(tracks)


@inlined
def _is_exempt(pair: Pair, track: Track) -> bool:
    """Returns whether such a track cannot race with the new access all the same."""
    keeps_its_own_order = track.role not in (Role.TENSOR_COPY, Role.TENSOR_SHIFT, Role.DELIVERY)
    is_a_store = track.access == Access.WRITE and track.role == Role.WARP
    return (track.agent == pair.agent and keeps_its_own_order) or (
        pair.access == Access.REWRITE and is_a_store
    )


@inlined
def _fenced_up_to(clocks: Clocks, issuer: Issuer, pair: Pair, other: int, ordered: int) -> int:
    """Returns the other agent's latest stamp that is ordered and has the fences that it needs."""
    role, earlier_role = pair.role, pair.earlier_role
    if pair.in_tensor_memory:
        if role == Role.WARP or earlier_role == Role.WARP:
            return ordered
        fenced = min(ordered, known_to_all(clocks, Clock.ACQUIRED, issuer, other))
        if pair.same_warp and is_pipelined(earlier_role):
            fenced = max(fenced, pipelined_after(clocks, issuer.agent, pair.follows, other))
        return fenced
    crosses_proxies = _uses_generic_proxy(earlier_role) and not _uses_generic_proxy(role)
    if pair.access == Access.READ and crosses_proxies:
        return known_to_all(clocks, Clock.FENCED, issuer, other)
    loads_a_store = pair.access == Access.READ and role == earlier_role == Role.WARP
    if loads_a_store and other // AGENTS_PER_CTA != issuer.agent // AGENTS_PER_CTA:
        return min(ordered, known_to_all(clocks, Clock.VISIBLE, issuer, other))
    return ordered


@inlined
def _uses_generic_proxy(role: Role) -> bool:
    return role in (Role.WARP, Role.SMALL_COPY)


@routine
def _search(
    shadow: Shadow,
    clocks: Clocks,
    index: int,
    footprint: Footprint,
    origin: int,
    pair: Pair,
    ordered: int,
    safe: int,
    conflict: Conflict,
    stops_at_first: bool,
) -> None:
    """Judges the track's marks that share bytes with the footprint and are later than `safe`."""
    track = shadow.tracks[index]
    if not stops_at_first:
        settle(shadow, index)
    awaited = 0  # the last stamp of this asynchronous work that its own warp has waited for
    if pair.earlier_role != Role.DELIVERY:
        awaited = finished_for(clocks, track.warp, track.agent)
    least_unsafe, judged, rank, cause = safe + 1 << STAMP_SHIFT, 0, 0, 0
    marks, start = shadow.marks[index], track.cta * shadow.lines_per_cta
    lowest, end = start + track.first_line, start + track.end_line
    for entry in range(entries_before(footprint, lowest - origin), footprint.count):
        first, found = origin + first_line_of(footprint, entry), 0
        if lowest <= first < end and stamp_near(shadow, index, first - start) > safe:
            if track.debts:
                settle_stripe(shadow, index, first)
            masks = masks_at(footprint, entry)
            found = stripes.marked_from((marks, first - start, masks, least_unsafe))
        while found:
            line, mask = first + lowest_bit(found), footprint.masks[entry, lowest_bit(found)]
            found &= found - 1
            mark, writer = marks[line - start], shadow.writers[line] & (1 << WRITER_BITS) - 1
            if mark != judged or writer != pair.last_writer:  # neighbours are mostly alike
                judged, pair.last_writer, stamp = mark, writer, mark >> STAMP_SHIFT
                pair.ordered = stamp <= ordered
                pair.pending = pair.earlier_role != Role.WARP and stamp > awaited
                rank, cause = _judge(pair)
            if rank < max(conflict.rank, 1):
                continue
            byte = first_byte(line, mark & mask)
            if rank > conflict.rank:
                conflict.rank, conflict.cause, conflict.earlier_site = rank, cause, site_of(mark)
                conflict.earlier_agent, conflict.earlier_access = track.agent, track.access
                conflict.first_byte = conflict.end_byte = byte
            conflict.end_byte = max(conflict.end_byte, (line + 1) * LINE_BYTES)
            if pair.ordered:  # a missing fence is reported for all the bytes that lack it
                conflict.first_byte = min(conflict.first_byte, byte)
            if stops_at_first:
                return
