"""Shadow memory: what is remembered about each 16-byte line of shared and tensor memory.

An access leaves a mark on every line that it touches: its stamp, its site and a mask of the
line's bytes. Marks lie in tracks. A track holds one agent's accesses of one kind to one CTA's
memory, so it remembers the latest such access to each line.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from tcsim.isa.errors import NotModelled
from tcsim.isa.tensor_map import SWIZZLES
from tcsim.machine import stripes
from tcsim.machine.agents import AGENTS_PER_CTA, Role, role_of
from tcsim.machine.causes import Cause
from tcsim.machine.faults import Access, Issuer, report
from tcsim.machine.footprints import (
    LINE_BYTES,
    STRIPE_LINES,
    STRIPES_IN_A_LANE,
    WHOLE_LINE,
    Footprint,
    first_line_of,
    masks_at,
)
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.kernels.inline import emitted
from tcsim.numerics.kernels.vectors import I32, I64, Value, Variable, lane_numbers, loop
from tcsim.numerics.raw import erase, lowest_bit, part, untouched
from tcsim.numerics.records import Int32s, Int64s, Record, Records
from tcsim.numerics.routines import routine

SITE_BITS = 20
STAMP_SHIFT = LINE_BYTES + SITE_BITS
_BLOCK_SHIFT = 6  # a block has 2**6 lines, and a stage of a pipeline has whole blocks
_BLOCKS_AT_ONCE = 8
_WRITTEN_FOOTPRINTS = 512
TRACKS_IN_A_WORD = 64
_MAX_TRACKS = 8192  # a pair of CTAs cannot need as many

# How a line was last written: by a store, by a plain copy, or by a tensor copy under a swizzle.
WRITERS = "", "cp.async", "cp.async.bulk", *SWIZZLES
BY_STORE, BY_SMALL_COPY, BY_BULK_COPY = range(3)
WRITER_BITS = len(WRITERS).bit_length()

_TOO_MANY_TRACKS = Cause(
    NotModelled, f"Over {_MAX_TRACKS:,} pairs of a warp and a CTA's memory meet in one cluster."
)


class Track(Record):
    """Whose marks a row of `Shadow.marks` holds, and where they are."""

    cta: int
    agent: int
    role: Role  # the agent's
    access: Access
    latest_stamp: int
    first_line: int
    end_line: int
    # A chain of MMAs marks one accumulator again and again. Only the first really does, and the
    # last is owed until something looks. Marks are given here without their bytes.
    repeated: int  # the identity of that footprint, or zero
    stored_mark: int  # the latest in tensor memory
    owed_mark: int  # or zero


class WrittenFootprint(Record):
    """A footprint that never changes, and that was found to be written whole."""

    identity: int
    origin: int
    erasures: int  # `Shadow.erasures` at that time


class Shadow(Record):
    """The shadow memory of a cluster, which records the accesses to each 16-byte line.

    Lines are counted from the start of the first CTA's memory.
    """

    lines_per_cta: int
    tensor_line: int  # the first of a CTA's tensor memory
    written: NDArray[np.uint16]  # [line]: a mask of its bytes
    erasures: int = 0  # how often bits have been cleared there
    written_footprints: Records[WrittenFootprint]  # a hash table, in which a later one replaces
    writers: Int32s  # [line]: the site of the copy that wrote it last, above its index in WRITERS
    writers_so_far: int = 0  # a bit for each such index that any line has had
    marks: Annotated[Int64s, 2]  # [track, line of the track's CTA]
    # [track, block]: the latest stamp in each part of shared memory, and of tensor memory's columns
    block_stamps: Annotated[Int32s, 2]
    column_stamps: Annotated[Int32s, 2]
    tracks: Records[Track]
    track_count: int = 0
    track_numbers: Annotated[Int32s, 3]  # [cta, access, agent]: one more than its index, or zero
    track_sets: Annotated[Int64s, 3]  # [word, cta, access]: a bit for each of TRACKS_IN_A_WORD
    # A 16-bit write to tensor memory may or may not change the cell's upper half.
    has_doubts: bool = False
    doubted: NDArray[np.uint16]  # [line]: a mask of such bytes
    doubted_cells: NDArray[np.uint32]  # what their cells held after that write


def new_shadow(ctas: int, bytes_per_cta: int, tensor_start: int) -> Shadow:
    agents, lines_per_cta = ctas * AGENTS_PER_CTA, bytes_per_cta // LINE_BYTES
    lines, marked_accesses = ctas * lines_per_cta, int(Access.REWRITE)
    tracks = min(ctas * marked_accesses * agents, _MAX_TRACKS)
    return Shadow(
        lines_per_cta=lines_per_cta,
        tensor_line=tensor_start // LINE_BYTES,
        written=np.zeros(lines, np.uint16),
        written_footprints=Records(WrittenFootprint, _WRITTEN_FOOTPRINTS),
        writers=untouched((lines,), np.int32),
        marks=untouched((tracks, lines_per_cta), np.int64),
        block_stamps=untouched(
            (tracks, (lines_per_cta >> _BLOCK_SHIFT) + _BLOCKS_AT_ONCE), np.int32
        ),
        column_stamps=untouched((tracks, STRIPES_IN_A_LANE), np.int32),
        tracks=Records(Track, tracks),
        track_numbers=np.zeros((ctas, marked_accesses, agents), np.int32),
        track_sets=np.zeros((-(-tracks // TRACKS_IN_A_WORD), ctas, marked_accesses), np.int64),
        doubted=np.zeros(lines, np.uint16),
        doubted_cells=untouched((lines * LINE_BYTES // 4,), np.uint32),
    )


@internal
def clear_marks(shadow: Shadow) -> None:
    """Forgets every access. The caller forgets what the lines hold."""
    for index in range(shadow.track_count):
        track = shadow.tracks[index]
        erase(part(shadow.marks[index], track.first_line, track.end_line - track.first_line))
        erase(shadow.block_stamps[index])
        erase(shadow.column_stamps[index])
        shadow.track_numbers[track.cta, track.access, track.agent] = 0
        shadow.track_sets[index // TRACKS_IN_A_WORD, track.cta, track.access] = 0
    shadow.track_count = 0
    if shadow.has_doubts:
        erase(shadow.doubted)
        shadow.has_doubts = False


@inlined
def site_of(mark: int) -> int:
    return mark >> LINE_BYTES & (1 << SITE_BITS) - 1


@inlined
def first_byte(line: int, mask: int) -> int:
    return line * LINE_BYTES + lowest_bit(mask)


@inlined
def stamp_near(shadow: Shadow, index: int, line: int) -> int:
    """Returns a stamp that a track's mark on a line of its CTA does not exceed."""
    if line >= shadow.tensor_line:
        return shadow.tracks[index].latest_stamp
    return int(shadow.block_stamps[index, line >> _BLOCK_SHIFT])


@inlined
def latest_stamp_near(shadow: Shadow, index: int, footprint: Footprint, origin: int) -> int:
    """Returns a stamp that none of a track's marks on a footprint exceeds. It is often zero."""
    track, latest = shadow.tracks[index], 0
    start = origin - track.cta * shadow.lines_per_cta
    first = max(start + footprint.lowest * STRIPE_LINES, footprint.first_within, track.first_line)
    end = min(start + (footprint.highest + 1) * STRIPE_LINES, footprint.end_within, track.end_line)
    if first >= end:
        return 0
    if footprint.in_tensor_memory:
        for block in range(STRIPES_IN_A_LANE):
            is_touched = footprint.column_blocks >> block & 1
            latest = max(latest, shadow.column_stamps[index, block] * is_touched)
    else:
        end_block = (end - 1 >> _BLOCK_SHIFT) + 1
        latest = _greatest((shadow.block_stamps[index], first >> _BLOCK_SHIFT, end_block))
    return latest


@emitted
def _greatest(stamps: Value, first: Value, end: Value) -> Value:
    """Returns the greatest of some stamps. The CPU could not predict the end of a plain loop."""
    lanes = lane_numbers(first.builder, _BLOCKS_AT_ONCE).to(I32)
    greatest = Variable(lanes.like(0))
    with loop(first, end, _BLOCKS_AT_ONCE) as block:
        found = (stamps + block * 4).load(I32, _BLOCKS_AT_ONCE)
        greatest.set((lanes < (end - block).to(I32)).select(found, 0).max(greatest.get()))
    return greatest.get().folded(Value.max).to(I64)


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
    lines, marks, least = shadow.lines_per_cta, shadow.marks, stamp << STAMP_SHIFT
    fresh, entry = least | issuer.site << LINE_BYTES, 0
    while entry < footprint.count:
        first = origin + first_line_of(footprint, entry)
        cta = first // lines if first >= lines else 0  # a division takes long
        index = _track_for(shadow, cta, access, agent)
        if index < 0:
            report(issuer, _TOO_MANY_TRACKS)
            return
        track, block_stamps = shadow.tracks[index], shadow.block_stamps[index]
        lowest, highest = track.first_line, track.end_line - STRIPE_LINES
        for block in range(STRIPES_IN_A_LANE if footprint.in_tensor_memory else 0):
            if footprint.column_blocks >> block & 1:
                shadow.column_stamps[index, block] = stamp
        track.latest_stamp = stamp
        if footprint.in_tensor_memory and _owes(shadow, index, footprint, fresh):
            # Such a footprint lies in one CTA, or in a pair.
            entry = footprint.count if entry else footprint.entries_in_first_cta
            continue
        while entry < footprint.count:
            first = origin + first_line_of(footprint, entry) - cta * lines
            if not 0 <= first < lines:
                break
            stripes.mark((marks, index * lines + first, masks_at(footprint, entry), fresh, least))
            part(block_stamps, first >> _BLOCK_SHIFT, 1)[0] = stamp
            lowest, highest, entry = min(lowest, first), max(highest, first), entry + 1
        track.first_line, track.end_line = lowest, highest + STRIPE_LINES


@inlined
def _owes(shadow: Shadow, index: int, footprint: Footprint, fresh: int) -> bool:
    """Returns whether a track can put off the marking of a footprint in tensor memory."""
    track = shadow.tracks[index]
    is_later = fresh >> STAMP_SHIFT > max(track.stored_mark, track.owed_mark) >> STAMP_SHIFT
    if is_later and footprint.identity and footprint.identity == track.repeated:
        track.owed_mark = fresh
        return True
    settle(shadow, index)
    track.repeated, track.stored_mark = footprint.identity if is_later else 0, fresh
    return False


@routine
def settle(shadow: Shadow, index: int) -> None:
    """Makes the marks that a track owes."""
    track = shadow.tracks[index]
    stored, owed = track.stored_mark, track.owed_mark
    if owed:
        marks = part(shadow.marks[index], shadow.tensor_line, track.end_line - shadow.tensor_line)
        for line in range(len(marks)):
            marks[line] ^= stored ^ owed if marks[line] & ~WHOLE_LINE == stored else 0
        track.stored_mark, track.owed_mark = owed, 0


@inlined
def _track_for(shadow: Shadow, cta: int, access: Access, agent: int) -> int:
    """Returns the index of a track, which is made on first use, or -1 if there is no room."""
    if not shadow.track_numbers[cta, access, agent]:
        if shadow.track_count == len(shadow.tracks):
            return -1
        track = shadow.tracks[shadow.track_count]
        track.cta, track.access, track.agent, track.role = cta, access, agent, role_of(agent)
        track.first_line, track.end_line = shadow.lines_per_cta, 0
        track.repeated = track.stored_mark = track.owed_mark = 0
        word, bit = divmod(shadow.track_count, TRACKS_IN_A_WORD)
        shadow.track_sets[word, cta, access] |= 1 << bit
        shadow.track_count += 1
        shadow.track_numbers[cta, access, agent] = shadow.track_count
    return int(shadow.track_numbers[cta, access, agent] - 1)
