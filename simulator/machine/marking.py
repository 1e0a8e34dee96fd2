"""Leaves the marks of accesses in shadow memory.

A kernel's MMAs mark the same large footprints again and again, and a correct one seldom needs
those marks: the stamps of whole stripes show its other accesses to be safe. So a track only *owes*
its latest mark on each footprint that never changes, until a search has to look at its lines.
"""

from tcsim.isa.errors import NotModelled
from tcsim.machine import stripes
from tcsim.machine.agents import Role, role_of, warp_of
from tcsim.machine.causes import Cause
from tcsim.machine.faults import Access, Issuer, report
from tcsim.machine.footprints import (
    LINE_BYTES,
    MASK_BYTES,
    STRIPE_LINES,
    STRIPES_IN_A_LANE,
    Footprint,
    entries_before,
    first_line_of,
    masks_at,
)
from tcsim.machine.shadow import (
    MAX_TRACKS,
    NO_WARP,
    OWED_SLOTS,
    STAMP_SHIFT,
    TRACKS_IN_A_WORD,
    OwedMark,
    Shadow,
    stamp_columns,
)
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import erase, part
from tcsim.numerics.records import Int32s, caster
from tcsim.numerics.routines import routine

_TOO_MANY_TRACKS = Cause(
    NotModelled, f"Over {MAX_TRACKS:,} pairs of a warp and a CTA's memory meet in one cluster."
)
_ALL_ENTRIES = 1 << 31
_footprint_at, _owed_at = caster(Footprint), caster(OwedMark)


@internal
def mark(
    shadow: Shadow,
    issuer: Issuer,
    footprint: Footprint,
    origin: int,
    access: Access,
    agent: int,
    stamp: int,
) -> None:
    """Leaves an access's marks on a footprint, whose lines are counted from the line `origin`."""
    lines, fresh, entry = shadow.lines_per_cta, stamp << STAMP_SHIFT | issuer.site << LINE_BYTES, 0
    can_wait = footprint.identity != 0 and shadow.footprints_last
    while entry < footprint.count:
        first = origin + first_line_of(footprint, entry)
        cta = first // lines if first >= lines else 0  # a division takes long
        index = _track_for(shadow, cta, access, agent)
        if index < 0:
            report(issuer, _TOO_MANY_TRACKS)
            return
        track = shadow.tracks[index]
        if footprint.in_tensor_memory:
            stamp_columns((shadow.column_stamps[index], footprint.column_blocks, stamp))
        # Only the first instruction of a stamp may wait, so that stamps tell which mark is later.
        if can_wait and (stamp > track.latest_stamp or fresh == track.last_owed):
            _put_off(shadow, index, footprint, origin, fresh)
            # Such a footprint lies in one CTA, or in a pair.
            entry = footprint.count if entry else footprint.entries_in_first_cta
        else:
            entry = _mark_now(shadow, index, footprint, origin, fresh, entry)
        track.latest_stamp = stamp


@routine
def _mark_now(
    shadow: Shadow, index: int, footprint: Footprint, origin: int, fresh: int, entry: int
) -> int:
    """Marks the entries from that one on, and returns the first that lies in another CTA."""
    track, stripes_per_cta = shadow.tracks[index], shadow.lines_per_cta // STRIPE_LINES
    start = origin // STRIPE_LINES - track.cta * stripes_per_cta  # stripes count from the CTA's
    listed, end = footprint.stripes, footprint.count
    lowest, highest = start + footprint.lowest, start + footprint.highest
    if lowest < 0 or highest >= stripes_per_cta:  # some entries lie in another CTA
        lowest, highest, end = stripes_per_cta, 0, entry
        while end < footprint.count and 0 <= start + listed[end] < stripes_per_cta:
            lowest, highest = min(lowest, start + listed[end]), max(highest, start + listed[end])
            end += 1
    track.first_line = min(track.first_line, lowest * STRIPE_LINES)
    track.end_line = max(track.end_line, (highest + 1) * STRIPE_LINES)
    track.has_marks, track.last_owed = True, 0
    marks, stamps = shadow.marks[index], shadow.stripe_stamps[index]
    visitors = part(shadow.visitors, track.cta * stripes_per_cta, stripes_per_cta)
    stamp, masks = fresh >> STAMP_SHIFT, masks_at(footprint, entry)
    for own in range(entry, end):
        stripe = start + listed[own]
        stripes.mark((marks, stripe * STRIPE_LINES, masks, fresh, stamp << STAMP_SHIFT))
        stamps[stripe] = stamp
        visitors[stripe] |= 1 << index % TRACKS_IN_A_WORD
        masks += MASK_BYTES
    return end


@inlined
def _put_off(shadow: Shadow, index: int, footprint: Footprint, origin: int, fresh: int) -> None:
    """Notes only the range of a footprint's lines, and that the track owes their marks."""
    track = shadow.tracks[index]
    owed = shadow.owed[index * OWED_SLOTS + footprint.identity % OWED_SLOTS]
    if not owed.footprint:
        owed.next, track.debts = track.debts, owed.location
    elif owed.footprint != footprint.location or owed.origin != origin:
        _pay(shadow, index, owed, 0, _ALL_ENTRIES)
    owed.footprint, owed.origin, owed.mark = footprint.location, origin, fresh
    track.last_owed = fresh
    track.first_line = min(track.first_line, footprint.first_within)
    track.end_line = max(track.end_line, footprint.end_within)
    if not footprint.in_tensor_memory:
        shadow.debtors |= 1 << index % TRACKS_IN_A_WORD
        stamps = _of_lines(
            shadow.stripe_stamps[index], footprint.first_within, footprint.end_within
        )
        for stripe in range(len(stamps)):
            stamps[stripe] = fresh >> STAMP_SHIFT


@inlined
def _of_lines(stamps: Int32s, first: int, end: int) -> Int32s:
    return part(stamps, first // STRIPE_LINES, (end - first) // STRIPE_LINES)


@routine
def _pay(shadow: Shadow, index: int, owed: OwedMark, first_entry: int, end_entry: int) -> None:
    """Makes an owed mark on some of its footprint's entries. To do so again changes nothing."""
    footprint, lines = _footprint_at(owed.footprint), shadow.lines_per_cta
    start, stamp = owed.origin - shadow.tracks[index].cta * lines, owed.mark >> STAMP_SHIFT
    shadow.tracks[index].has_marks = True
    least, end = stamp << STAMP_SHIFT, stamp + 1 << STAMP_SHIFT
    for entry in range(first_entry, min(end_entry, footprint.count)):
        first, masks = start + first_line_of(footprint, entry), masks_at(footprint, entry)
        if 0 <= first < lines:
            stripes.mark_late((shadow.marks[index], first, masks, owed.mark, least, end))


@routine
def settle(shadow: Shadow, index: int) -> None:
    """Makes the marks that a track owes."""
    track = shadow.tracks[index]
    while track.debts:
        owed = _owed_at(track.debts)
        _pay(shadow, index, owed, 0, _ALL_ENTRIES)
        track.debts, track.last_owed, owed.footprint = owed.next, 0, 0


@routine
def settle_stripe(shadow: Shadow, index: int, first_line: int) -> None:
    """Makes those of them that lie on one stripe."""
    debt = shadow.tracks[index].debts
    while debt:
        owed = _owed_at(debt)
        footprint, line = _footprint_at(owed.footprint), first_line - owed.origin
        block = line % shadow.lines_per_cta // STRIPE_LINES % STRIPES_IN_A_LANE
        is_in_range = footprint.lowest <= line // STRIPE_LINES <= footprint.highest
        if is_in_range and footprint.column_blocks >> block & 1:
            entry = entries_before(footprint, line)
            _pay(shadow, index, owed, entry, entry + 1)
        debt = owed.next


@routine
def settle_all(shadow: Shadow) -> None:
    """Makes all marks that are owed, so that their footprints can be freed."""
    for index in range(shadow.track_count):
        settle(shadow, index)


@inlined
def _track_for(shadow: Shadow, cta: int, access: Access, agent: int) -> int:
    """Returns the index of a track, which is made on first use, or -1 if there is no room."""
    number = int(shadow.track_numbers[cta, access, agent])
    return number - 1 if number else _new_track(shadow, cta, access, agent)


@routine
def _new_track(shadow: Shadow, cta: int, access: Access, agent: int) -> int:
    index = shadow.track_count
    if index == len(shadow.tracks):
        return -1
    track = shadow.tracks[index]
    track.cta, track.access, track.agent, track.role = cta, access, agent, role_of(agent)
    track.warp = NO_WARP if track.role == Role.DELIVERY else warp_of(agent)
    track.first_line, track.end_line = shadow.lines_per_cta, 0
    track.latest_stamp, track.has_marks, track.last_owed = 0, False, 0
    shadow.track_sets[index // TRACKS_IN_A_WORD, cta, access] |= 1 << index % TRACKS_IN_A_WORD
    shadow.track_count = shadow.track_numbers[cta, access, agent] = index + 1
    return index


@internal
def clear_marks(shadow: Shadow) -> None:
    """Forgets every access. The caller forgets what the lines hold."""
    for index in range(shadow.track_count):
        track = shadow.tracks[index]
        if track.has_marks:
            erase(part(shadow.marks[index], track.first_line, track.end_line - track.first_line))
        erase(_of_lines(shadow.stripe_stamps[index], track.first_line, track.end_line))
        erase(shadow.column_stamps[index])
        while track.debts:
            owed = _owed_at(track.debts)
            track.debts, owed.footprint = owed.next, 0
        shadow.track_numbers[track.cta, track.access, track.agent] = 0
        shadow.track_sets[index // TRACKS_IN_A_WORD, track.cta, track.access] = 0
    if shadow.track_count:
        erase(shadow.visitors)
    shadow.track_count = shadow.debtors = 0
    if shadow.has_doubts:
        erase(shadow.doubted)
        shadow.has_doubts = False
