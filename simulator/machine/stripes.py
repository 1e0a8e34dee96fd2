"""Vector operations on the shadow state of one stripe, with a lane for each of its lines.

`masks` is the address of a footprint's masks for the stripe. The other arrays are those of
`shadow.Shadow`, and `first` is the index of the stripe's first line in them. A search returns a
bit for each line that it finds.
"""

from tcsim.machine.footprints import MASK_BYTES, STRIPE_LINES, WHOLE_LINE
from tcsim.numerics.kernels.inline import emitted
from tcsim.numerics.kernels.vectors import I16, I32, I64, Value, Variable, branches, constant, loop


def _as_bits(found: Value) -> Value:
    return found.as_mask().to(I64, unsigned=True)


def _masks(address: Value) -> Value:
    return address.load(I16, STRIPE_LINES)


def _is_whole(masks: Value) -> Value:
    """Tells whether all bytes are touched, so that nothing old need be fetched."""
    return (masks.load(I64, 0) & (masks + 8).load(I64, 0)).equals(-1)


@emitted
def marked_from(marks: Value, first: Value, masks: Value, least: Value) -> Value:
    """Finds the marks from `least` on that have some of the bytes."""
    found = (marks + first * 8).load(I64, STRIPE_LINES)
    return _as_bits((found >= least) & ~(found & _masks(masks).to(I64, unsigned=True)).equals(0))


@emitted
def unwritten(written: Value, first: Value, masks: Value) -> Value:
    """Finds the lines in which some of the bytes are not written."""
    return _as_bits(~(_masks(masks) & ~_masks(written + first * 2)).equals(0))


@emitted
def are_written(written: Value, stripes: Value, masks: Value, count: Value) -> Value:
    """Tells whether `unwritten` would find nothing in any of a footprint's entries."""
    missing = Variable(constant(count.builder, I16, 0, STRIPE_LINES))
    with loop(0, count) as entry:
        stripe = (stripes + entry * 4).load(I32, 0).to(I64)
        found = _masks(written + stripe * MASK_BYTES)
        missing.set(missing.get() | _masks(masks + entry * MASK_BYTES) & ~found)
    return missing.get().equals(0).all().to(I64, unsigned=True)


@emitted
def written_otherwise(
    writers: Value, first: Value, masks: Value, kind_mask: Value, least: Value, expected: Value
) -> Value:
    """Finds the lines whose kind of writer is from `least` on, and is not the expected one."""
    kinds = (writers + first * 4).load(I32, STRIPE_LINES) & kind_mask.to(I32)
    differs = (kinds >= least.to(I32)) & ~kinds.equals(expected.to(I32))
    return _as_bits(differs & ~_masks(masks).equals(0))


@emitted
def mark(marks: Value, first: Value, masks: Value, fresh: Value, least_of_stamp: Value) -> None:
    """Leaves a fresh mark on each line. An old one of the same stamp hands its bytes on."""
    place = marks + first * 8
    with branches(_is_whole(masks)) as (whole, partial):
        with whole:
            place.store((fresh | WHOLE_LINE).spread(STRIPE_LINES))
        with partial:
            old, touched = place.load(I64, STRIPE_LINES), _masks(masks).to(I64, unsigned=True)
            kept = (old >= least_of_stamp).select(old & WHOLE_LINE, 0)
            place.store_where(~touched.equals(0), touched | kept | fresh, old)


@emitted
def mark_late(
    marks: Value, first: Value, masks: Value, mark: Value, least: Value, end: Value
) -> None:
    """Makes a mark late. Those of its stamp go from `least` up to `end`.

    A line with a mark of that stamp keeps its site and gains the bytes. A later one is left alone.
    """
    place, touched = marks + first * 8, _masks(masks).to(I64, unsigned=True)
    old = place.load(I64, STRIPE_LINES)
    new = (old >= least).select(old, mark) | touched
    place.store_where(~touched.equals(0) & (old < end), new, old)


@emitted
def note_written(written: Value, writers: Value, first: Value, masks: Value, writer: Value) -> None:
    flags, place = written + first * 2, writers + first * 4
    new = writer.to(I32).spread(STRIPE_LINES)
    with branches(_is_whole(masks)) as (whole, partial):
        with whole:
            flags.store(_masks(masks))
            place.store(new)
        with partial:
            flags.store(_masks(flags) | _masks(masks))
            place.store_where(~_masks(masks).equals(0), new, place.load(I32, STRIPE_LINES))
