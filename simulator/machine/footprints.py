"""The bytes that an access touches in shared or tensor memory.

A line is 16 bytes, and a stripe is 8 lines. A footprint lists stripes, each with a mask of bytes
for each of its lines, so that one vector operation checks or records a whole stripe.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import or_
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from tcsim.fragments.spaces import CELL_BITS, COLUMNS
from tcsim.numerics.arrays import Array
from tcsim.numerics.jit import inlined
from tcsim.numerics.kernels.vectors import (
    I1,
    I8,
    I16,
    I32,
    I64,
    Value,
    Variable,
    branches,
    constant,
    constant_table,
    joined,
    lane_bits,
    lane_numbers,
    loop,
)
from tcsim.numerics.raw import part, start_of, untouched, zero_bytes
from tcsim.numerics.records import Int32s, Record
from tcsim.numerics.routines import routine

LINE_BYTES, STRIPE_LINES = 16, 8
STRIPE_BYTES = STRIPE_LINES * LINE_BYTES
STRIPES_IN_A_LANE = COLUMNS * CELL_BITS // 8 // STRIPE_BYTES  # of tensor memory
WHOLE_LINE = (1 << LINE_BYTES) - 1
MASK_BYTES = 2 * STRIPE_LINES  # of an entry's masks
_identities = itertools.count(1)


class Footprint(Record):
    """The bytes that an access touches, as masks by stripe. A stripe may be listed repeatedly."""

    stripes: Int32s
    masks: Annotated[NDArray[np.uint16], 2]  # [entry, line of its stripe]
    count: int = 0  # of the entries in use
    lowest: int = 0  # of their stripes
    highest: int = 0
    in_tensor_memory: bool = False
    # These are worked out only for one that never changes.
    identity: int = 0  # which no other has
    entries_in_first_cta: int = 0  # the others follow them, in the second of a pair
    first_within: int = 0  # the range of its lines in any one CTA's memory
    end_within: int = 1 << 31
    column_blocks: int = -1  # a bit for each stripe of a lane of tensor memory that it touches


def empty_footprint(capacity: int) -> Footprint:
    masks = untouched((capacity, STRIPE_LINES), np.uint16)
    return Footprint(stripes=untouched((capacity,), np.int32), masks=masks)


def footprint_of(
    bit_numbers: Array, bits: int, in_tensor_memory: bool, cta_bytes: int
) -> Footprint:
    """Returns the footprint of elements of that width."""
    if not bit_numbers.size:
        return empty_footprint(0)
    lowest = int(bit_numbers.min()) // (8 * STRIPE_BYTES)
    highest = (int(bit_numbers.max()) + bits - 1) // (8 * STRIPE_BYTES)
    touched = np.zeros((highest + 1 - lowest) * STRIPE_BYTES, bool)
    for bit in {*range(0, bits, 8), bits - 1 if bits % 8 else 0}:
        touched[(bit_numbers + bit >> 3) - lowest * STRIPE_BYTES] = True
    masks = np.packbits(touched, bitorder="little").view("<u2").reshape(-1, STRIPE_LINES)
    used = np.flatnonzero(masks.view(np.uint64).any(axis=1))
    ctas, within = np.divmod(lowest + used, cta_bytes // STRIPE_BYTES)
    return Footprint(
        entries_in_first_cta=int(np.count_nonzero(ctas == ctas[0])),
        first_within=int(within.min()) * STRIPE_LINES,
        end_within=(int(within.max()) + 1) * STRIPE_LINES,
        column_blocks=int(np.bitwise_or.reduce(1 << within % STRIPES_IN_A_LANE)),
        stripes=(lowest + used).astype(np.int32),
        masks=masks[used],
        count=len(used),
        lowest=lowest,
        highest=highest,
        in_tensor_memory=in_tensor_memory,
        identity=next(_identities),
    )


@routine
def add_line(footprint: Footprint, line: int, mask: int) -> None:
    """Adds bytes of one line. Neighbouring lanes mostly share a stripe."""
    stripe, count = line // STRIPE_LINES, footprint.count
    if not count:
        footprint.lowest = footprint.highest = stripe
    if not count or footprint.stripes[count - 1] != stripe:
        footprint.stripes[count] = stripe
        zero_bytes(masks_at(footprint, count), MASK_BYTES)
        footprint.lowest = min(footprint.lowest, stripe)
        footprint.highest = max(footprint.highest, stripe)
        footprint.count = count = count + 1
    footprint.masks[count - 1, line % STRIPE_LINES] |= mask


@inlined
def fill_with_stripes(footprint: Footprint, first: int, count: int) -> None:
    """Fills an empty footprint with whole stripes that follow one another."""
    stripes, masks = footprint.stripes, part(footprint.masks, 0, count * STRIPE_LINES)
    for entry in range(count):
        stripes[entry] = first + entry
    for line in range(len(masks)):
        masks[line] = WHOLE_LINE
    footprint.count, footprint.lowest, footprint.highest = count, first, first + count - 1


@contextmanager
def filling(footprint: Value, size: Value) -> Iterator[Callable[[Value], None]]:
    """Emits the filling of the empty footprint at an address, with what `add_line` would make.

    It yields a function that adds `size` bytes of one line, given the first. The entry under way
    stays in a register, since changing one of its masks in memory would stall the CPU.
    """
    fields = _fields_at(footprint)
    stripes, masks = (fields[name].load(I64, 0) for name in ("stripes", "masks"))
    last, current = Variable(size.like(-1)), Variable(size.like(-1))
    entry = Variable(constant(size.builder, I16, 0, STRIPE_LINES))
    mask = (size.like(1) << size.min(LINE_BYTES)) - 1
    # Each row picks a line. The last two keep all of an entry, and none of it.
    rows = np.array([*-np.eye(STRIPE_LINES, dtype=int), [-1] * STRIPE_LINES, [0] * STRIPE_LINES])
    choosers = constant_table(size.builder, I16, rows.ravel().tolist())

    def chooser(row: Value) -> Value:
        return (choosers + row * MASK_BYTES).load(I16, STRIPE_LINES)

    def add(byte: Value) -> None:
        stripe, line = byte >> _shift(STRIPE_BYTES), byte >> _shift(LINE_BYTES) & STRIPE_LINES - 1
        is_new, own = (~stripe.equals(current.get())).to(I64, unsigned=True), chooser(line)
        own &= (mask << (byte & LINE_BYTES - 1)).to(I16)
        entry.set(entry.get() & chooser(is_new + STRIPE_LINES) | own)
        last.set(last.get() + is_new)
        (stripes + last.get() * 4).store(stripe.to(I32))
        (masks + last.get() * MASK_BYTES).store(entry.get())
        current.set(stripe)

    yield add
    lowest, highest = (Variable(constant(size.builder, I32, x)) for x in ((1 << 31) - 1, 0))
    with loop(0, last.get() + 1) as index:
        stripe = (stripes + index * 4).load(I32, 0)
        lowest.set(lowest.get().min(stripe))
        highest.set(highest.get().max(stripe))
    fields["count"].store(last.get() + 1)
    fields["lowest"].store(lowest.get().to(I64))
    fields["highest"].store(highest.get().to(I64))


def fill_with_lines(footprint: Value, lines: Value, chosen: Value) -> None:
    """Emits what `filling` makes of whole lines, but with one turn of a loop for each entry.

    `lines` is a vector of their numbers. `chosen` is the mask of its first lanes, which count.
    """
    # In most copies, every eight lanes take one stripe, in an order that is at most swizzled.
    firsts = lines.pick(x - x % STRIPE_LINES for x in range(lines.lanes))
    in_order = lane_numbers(lines.builder, lines.lanes).to(I32) & STRIPE_LINES - 1
    are_whole = (lines ^ firsts ^ in_order).folded(or_).equals(0) & chosen.equals(-1)
    with branches(are_whole) as (whole, other):
        with whole:
            stripes = lines.pick(range(0, lines.lanes, STRIPE_LINES)) >> _shift(STRIPE_LINES)
            fields = _fields_at(footprint)
            fields["stripes"].load(I64, 0).store(stripes)
            fields["masks"].load(I64, 0).store(constant(lines.builder, I16, -1, lines.lanes))
            _note_extent(footprint, footprint.like(stripes.lanes), stripes)
        with other:
            _fill_with_any_lines(footprint, lines, chosen)


def _fill_with_any_lines(footprint: Value, lines: Value, chosen: Value) -> None:
    builder, fields = chosen.builder, _fields_at(footprint)
    stripes, masks = (fields[name].load(I64, 0) for name in ("stripes", "masks"))
    own_stripes, places = lines >> _shift(STRIPE_LINES), (lines & STRIPE_LINES - 1).to(I8)
    lanes_by_line = joined([places.equals(x).as_mask().spread(1) for x in range(STRIPE_LINES)])
    following = own_stripes.pick([*range(1, lines.lanes), 0])
    but_the_last, before_a_change = chosen >> 1, ~own_stripes.equals(following).as_mask()
    last_lanes = (before_a_change & but_the_last) | (chosen ^ but_the_last)  # of each entry
    count = chosen.wrap(builder.ctpop(last_lanes.ir)).to(I64)
    stripes.store(own_stripes)  # each entry's then moves down to its place
    ends, rest = Variable(last_lanes), Variable(chosen)
    with loop(0, count) as entry:
        up_to_its_end = ends.get() ^ (ends.get() - 1)
        own_lanes = rest.get() & up_to_its_end
        lane = chosen.wrap(builder.cttz(ends.get().ir, I1(1))).to(I64)
        (stripes + entry * 4).store((stripes + lane * 4).load(I32, 0))
        (masks + entry * MASK_BYTES).store((~(lanes_by_line & own_lanes).equals(0)).to(I16))
        ends.set(ends.get() & ends.get() - 1)
        rest.set(rest.get() ^ own_lanes)
    first = own_stripes.pick([0] * lines.lanes)
    counted = (lane_bits(builder).to(I32) & chosen).equals(0).select(first, own_stripes)
    _note_extent(footprint, count, counted)


def _note_extent(footprint: Value, count: Value, stripes: Value) -> None:
    fields = _fields_at(footprint)
    fields["count"].store(count)
    fields["lowest"].store(stripes.folded(Value.min).to(I64))
    fields["highest"].store(stripes.folded(Value.max).to(I64))


def _fields_at(footprint: Value) -> dict[str, Value]:
    return {name: footprint + 8 * field.word for name, field in Footprint.fields.items()}


def _shift(size: int) -> int:
    return size.bit_length() - 1


@routine
def entries_before(footprint: Footprint, line: int) -> int:
    """Returns how many of the first entries surely lie before a line."""
    low, high = 0, footprint.count if footprint.identity else 0  # only such a one is in order
    while low < high:
        middle = (low + high) // 2
        is_before = first_line_of(footprint, middle) + STRIPE_LINES <= line
        low, high = (middle + 1, high) if is_before else (low, middle)
    return low


@inlined
def first_line_of(footprint: Footprint, entry: int) -> int:
    return int(footprint.stripes[entry]) * STRIPE_LINES


@inlined
def masks_at(footprint: Footprint, entry: int) -> int:
    """Returns the address of an entry's masks."""
    return start_of(footprint.masks) + MASK_BYTES * entry
