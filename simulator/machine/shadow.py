"""Shadow memory: what is remembered about each 16-byte line of shared and tensor memory.

An access leaves a mark on every line that it touches: its stamp, its site and a mask of the
line's bytes. Marks lie in tracks. A track holds one agent's accesses of one kind to one CTA's
memory, so it remembers the latest such access to each line.
"""

from collections.abc import Callable
from operator import or_
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from tcsim.isa.targets import WARP_SIZE
from tcsim.isa.tensor_map import SWIZZLES
from tcsim.machine.agents import AGENTS_PER_CTA, Role
from tcsim.machine.faults import Access
from tcsim.machine.footprints import (
    LINE_BYTES,
    STRIPE_LINES,
    STRIPES_IN_A_LANE,
    Footprint,
)
from tcsim.numerics.jit import inlined
from tcsim.numerics.kernels.inline import emitted
from tcsim.numerics.kernels.vectors import I32, I64, Type, Value, Variable, lane_numbers, loop
from tcsim.numerics.raw import lowest_bit, part, untouched
from tcsim.numerics.records import Int32s, Int64s, Record, Records

SITE_BITS = 20
STAMP_SHIFT = LINE_BYTES + SITE_BITS
_STRIPES_AT_ONCE = 16
_WRITTEN_FOOTPRINTS = 512
OWED_SLOTS = 256
TRACKS_IN_A_WORD = 64
NO_WARP = -1
MAX_TRACKS = 8192  # a pair of CTAs cannot need as many

# How a line was last written: by a store, by a plain copy, or by a tensor copy under a swizzle.
WRITERS = "", "cp.async", "cp.async.bulk", *SWIZZLES
BY_STORE, BY_SMALL_COPY, BY_BULK_COPY = range(3)
WRITER_BITS = len(WRITERS).bit_length()


class Track(Record):
    """Whose marks a row of `Shadow.marks` holds, and where they are."""

    cta: int
    agent: int
    role: Role  # the agent's
    warp: int  # that issues the agent's work, or NO_WARP for a delivery
    access: Access
    latest_stamp: int
    first_line: int
    end_line: int
    has_marks: bool  # that are not just owed
    debts: int  # the address of the first in a list of its `OwedMark`s, or zero
    last_owed: int  # the latest mark, without its bytes, if that has been put off; or else zero


class OwedMark(Record):
    """A mark that a track has put off making on a footprint. See `marking`."""

    footprint: int  # its address, or zero for none
    origin: int
    mark: int  # without its bytes
    next: int  # the address of the track's next one, or zero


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
    written_blocks: int = 0  # the `Footprint.column_blocks` of all writes to tensor memory
    written_footprints: Records[WrittenFootprint]  # a hash table, in which a later one replaces
    writers: Int32s  # [line]: the site of the copy that wrote it last, above its index in WRITERS
    writers_so_far: int = 0  # a bit for each such index that any line has had
    marks: Annotated[Int64s, 2]  # [track, line of the track's CTA]
    # No mark of a track is later than these: [track, stripe], and [track, stripe of a tensor lane].
    stripe_stamps: Annotated[Int32s, 2]
    column_stamps: Annotated[Int32s, 2]
    tracks: Records[Track]
    track_count: int = 0
    track_numbers: Annotated[Int32s, 3]  # [cta, access, agent]: one more than its index, or zero
    track_sets: Annotated[Int64s, 3]  # [word, cta, access]: a bit for each of TRACKS_IN_A_WORD
    # [stripe]: the tracks that have made marks there, as bits that all words of `track_sets` share
    visitors: Int64s
    debtors: int = 0  # likewise, those that have put off marks in shared memory
    footprints_last: bool = False  # one that never changes lives until `marking.settle_all`
    owed: Records[OwedMark]  # [track, slot]
    # A 16-bit write to tensor memory may or may not change the cell's upper half.
    has_doubts: bool = False
    doubted: NDArray[np.uint16]  # [line]: a mask of such bytes
    doubted_cells: NDArray[np.uint32]  # what their cells held after that write


def new_shadow(ctas: int, bytes_per_cta: int, tensor_start: int) -> Shadow:
    agents, lines_per_cta = ctas * AGENTS_PER_CTA, bytes_per_cta // LINE_BYTES
    lines, marked_accesses = ctas * lines_per_cta, int(Access.REWRITE)
    tracks = min(ctas * marked_accesses * agents, MAX_TRACKS)
    return Shadow(
        lines_per_cta=lines_per_cta,
        tensor_line=tensor_start // LINE_BYTES,
        written=np.zeros(lines, np.uint16),
        written_footprints=Records(WrittenFootprint, _WRITTEN_FOOTPRINTS),
        writers=untouched((lines,), np.int32),
        marks=untouched((tracks, lines_per_cta), np.int64),
        stripe_stamps=untouched(
            (tracks, lines_per_cta // STRIPE_LINES + _STRIPES_AT_ONCE), np.int32
        ),
        column_stamps=untouched((tracks, STRIPES_IN_A_LANE), np.int32),
        tracks=Records(Track, tracks),
        track_numbers=np.zeros((ctas, marked_accesses, agents), np.int32),
        track_sets=np.zeros((-(-tracks // TRACKS_IN_A_WORD), ctas, marked_accesses), np.int64),
        visitors=np.zeros(lines // STRIPE_LINES + _STRIPES_AT_ONCE, np.int64),
        owed=Records(OwedMark, tracks * OWED_SLOTS),
        doubted=np.zeros(lines, np.uint16),
        doubted_cells=untouched((lines * LINE_BYTES // 4,), np.uint32),
    )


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
        block = line // STRIPE_LINES % STRIPES_IN_A_LANE
        return int(shadow.column_stamps[index, block])
    return int(shadow.stripe_stamps[index, line // STRIPE_LINES])


@inlined
def tracks_near(shadow: Shadow, footprint: Footprint, origin: int) -> int:
    """Returns bits as in `Shadow.visitors`, of all tracks that may have marks on a footprint."""
    if footprint.in_tensor_memory:  # where footprints are wide, and tracks are few
        return -1
    tracks, visitors, start = shadow.debtors, shadow.visitors, origin // STRIPE_LINES
    if _is_taken_as_a_range(footprint):
        return tracks | _union((visitors, start + footprint.lowest, start + footprint.highest + 1))
    for entry in range(footprint.count):
        tracks |= visitors[start + footprint.stripes[entry]]
    return tracks


@inlined
def latest_stamp_near(shadow: Shadow, index: int, footprint: Footprint, origin: int) -> int:
    """Returns a stamp that none of a track's marks on a footprint exceeds. It is often zero."""
    track, stamps = shadow.tracks[index], shadow.stripe_stamps[index]
    start = origin - track.cta * shadow.lines_per_cta
    first = start + footprint.lowest * STRIPE_LINES
    end = start + (footprint.highest + 1) * STRIPE_LINES
    if end <= track.first_line or first >= track.end_line:
        return 0
    if footprint.in_tensor_memory:
        return _greatest_of_columns((shadow.column_stamps[index], footprint.column_blocks))
    if _is_taken_as_a_range(footprint) or first < 0 or end > shadow.lines_per_cta:
        first = max(first, footprint.first_within, track.first_line)
        end = min(end, footprint.end_within, track.end_line)
        return _greatest((stamps, first // STRIPE_LINES, end // STRIPE_LINES))
    latest = 0
    for stripe in part(footprint.stripes, 0, footprint.count):
        latest = max(latest, stamps[start // STRIPE_LINES + stripe])
    return latest


@inlined
def _is_taken_as_a_range(footprint: Footprint) -> bool:
    """Returns whether it is too long to go by its entries. A warp's lanes may lie far apart."""
    return footprint.count > (_STRIPES_AT_ONCE if footprint.identity else WARP_SIZE)


def _chosen_columns(blocks: Value) -> Value:
    numbers = lane_numbers(blocks.builder, STRIPES_IN_A_LANE).to(I32)
    return (numbers.like(blocks.to(I32)) >> numbers & 1) > 0


@emitted
def stamp_columns(stamps: Value, blocks: Value, stamp: Value) -> None:
    """Gives those blocks a stamp, in a row of `Shadow.column_stamps`."""
    old = stamps.load(I32, STRIPES_IN_A_LANE)
    stamps.store_where(_chosen_columns(blocks), old.like(stamp.to(I32)), old)


@emitted
def _greatest_of_columns(stamps: Value, blocks: Value) -> Value:
    found = stamps.load(I32, STRIPES_IN_A_LANE)
    return _chosen_columns(blocks).select(found, 0).folded(Value.max).to(I64)


@emitted
def _greatest(stamps: Value, first: Value, end: Value) -> Value:
    return _folded(Value.max, I32, stamps, first, end).to(I64)


@emitted
def _union(sets: Value, first: Value, end: Value) -> Value:
    return _folded(or_, I64, sets, first, end)


def _folded(
    combine: Callable[[Value, Value], Value], type: Type, items: Value, first: Value, end: Value
) -> Value:
    """Combines some items with zero. The CPU could not predict the end of a plain loop."""
    lanes = lane_numbers(first.builder, _STRIPES_AT_ONCE).to(type)
    total = Variable(lanes.like(0))
    with loop(first, end, _STRIPES_AT_ONCE) as index:
        found = (items + index * (type.width // 8)).load(type, _STRIPES_AT_ONCE)
        total.set(combine((lanes < (end - index).to(type)).select(found, 0), total.get()))
    return total.get().folded(combine)
