"""Which bytes of shared and tensor memory hold data, and how that came there."""

from tcsim.machine import stripes
from tcsim.machine.footprints import MASK_BYTES, STRIPE_LINES, Footprint, first_line_of, masks_at
from tcsim.machine.shadow import (
    BY_BULK_COPY,
    BY_STORE,
    WRITER_BITS,
    Shadow,
    WrittenFootprint,
    first_byte,
)
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import erase, lowest_bit, mixed, part, start_of


@internal
def note_written(shadow: Shadow, footprint: Footprint, origin: int, site: int, writer: int) -> None:
    """Notes that a footprint now holds data, and how it came there."""
    if footprint.in_tensor_memory:
        shadow.written_blocks |= footprint.column_blocks
    # Tensor memory has only one kind of writer, so writing it again changes nothing here.
    is_plain = footprint.in_tensor_memory and not shadow.has_doubts
    if is_plain and _is_known_written(shadow, footprint, origin):
        return
    _note_whole(shadow, footprint, origin)
    code = site << WRITER_BITS | writer if writer != BY_STORE else 0
    written, writers = shadow.written, shadow.writers
    shadow.writers_so_far |= 1 << writer
    masks = start_of(footprint.masks)
    for stripe in part(footprint.stripes, 0, footprint.count):
        stripes.note_written((written, writers, origin + stripe * STRIPE_LINES, masks, code))
        masks += MASK_BYTES
    for entry in range(footprint.count if shadow.has_doubts else 0):
        first = origin + first_line_of(footprint, entry)
        for line in range(STRIPE_LINES):
            shadow.doubted[first + line] &= ~footprint.masks[entry, line]


@inlined
def forget_written(shadow: Shadow, first: int, lines: int) -> None:
    """Makes some lines hold nothing again."""
    erase(part(shadow.written, first, lines))
    shadow.erasures += 1


@internal
def first_unwritten_byte(shadow: Shadow, footprint: Footprint, origin: int) -> int:
    """Returns the first byte of the footprint that nothing wrote, or -1."""
    if _is_known_written(shadow, footprint, origin):
        return -1
    written = part(shadow.written, origin, 0)
    if stripes.are_written((written, footprint.stripes, footprint.masks, footprint.count)):
        _note_whole(shadow, footprint, origin)
        return -1
    for entry in range(footprint.count):
        first = origin + first_line_of(footprint, entry)
        found = stripes.unwritten((shadow.written, first, masks_at(footprint, entry)))
        if found:
            line = lowest_bit(found)
            missing = footprint.masks[entry, line] & ~shadow.written[first + line]
            return first_byte(first + line, missing)
    return -1


@internal
def first_line_of_another_swizzle(
    shadow: Shadow, footprint: Footprint, origin: int, expected: int
) -> int:
    """Returns the first line that a tensor copy wrote under another swizzle, or -1."""
    kinds, least = (1 << WRITER_BITS) - 1, BY_BULK_COPY + 1
    other_swizzles = -1 << least & ~(1 << expected)
    if expected < least or not shadow.writers_so_far & other_swizzles:
        return -1
    for entry in range(footprint.count):
        first, masks = origin + first_line_of(footprint, entry), masks_at(footprint, entry)
        found = stripes.written_otherwise((shadow.writers, first, masks, kinds, least, expected))
        if found:
            return first + lowest_bit(found)
    return -1


@inlined
def _is_known_written(shadow: Shadow, footprint: Footprint, origin: int) -> bool:
    """Returns whether `_note_whole` has been called for a footprint, and still holds."""
    known = _entry_for(shadow, footprint, origin)
    is_its_own = known.identity == footprint.identity and known.origin == origin
    return footprint.identity != 0 and is_its_own and known.erasures == shadow.erasures


@inlined
def _note_whole(shadow: Shadow, footprint: Footprint, origin: int) -> None:
    """Notes that all of a footprint is written, which spares the next look at it."""
    if footprint.identity:
        known = _entry_for(shadow, footprint, origin)
        known.identity, known.origin, known.erasures = footprint.identity, origin, shadow.erasures


@inlined
def _entry_for(shadow: Shadow, footprint: Footprint, origin: int) -> WrittenFootprint:
    table = shadow.written_footprints
    return table[mixed(origin, footprint.identity) & len(table) - 1]
