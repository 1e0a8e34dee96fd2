"""Takes plain reads out of a journal before its turn comes, so that long journals need not wait.

It is for kernels whose clusters have no way to meet. A read is taken only while nothing is known
to update its pages. If something does later, that update meets the read and reports the race, where
in the order of the grid the read might have met the update. All else keeps that order.
"""

import numpy as np

from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import start_of, view
from tcsim.numerics.routines import routine
from tcsim.ptx.races.audit import Audit, Halt, take_entry
from tcsim.ptx.races.cells import (
    OTHER_CLUSTER,
    PAGE_BYTES,
    SLOTS,
    Cells,
    find_page,
    halves_of,
    has_room_for_a_page,
    page_at,
    page_for,
)
from tcsim.ptx.races.journal import Entry, Journal, Stretch, Use


@routine
def advance(audit: Audit, journal: Journal) -> Halt:
    """Goes through the entries from `Audit.position` on. Those that it takes lose their bytes."""
    cells = audit.cells
    while audit.position < journal.entry_count:
        entry = journal.entries[audit.position]
        is_free, is_known = entry.use == Use.READ and not entry.is_early, True
        for index in range(entry.first_stretch, entry.first_stretch + entry.stretch_count):
            is_free = is_free and not _may_be_updated(cells, journal.stretches[index])
            is_known = is_known and is_free and _is_read_widely(cells, journal.stretches[index])
        if not is_free:
            halt = _hold_pages(cells, journal, entry)
        else:
            halt = Halt.DONE if is_known else take_entry(audit, journal, entry)
        if halt != Halt.DONE:
            return halt
        if is_free:
            entry.stretch_count = 0
        audit.position += 1
    return Halt.DONE


@inlined
def _may_be_updated(cells: Cells, stretch: Stretch) -> bool:
    for start in range(stretch.host & -PAGE_BYTES, stretch.host + stretch.size, PAGE_BYTES):
        found = find_page(cells, start)
        if found and page_at(found).has_updates:
            return True
    return False


@inlined
def _is_read_widely(cells: Cells, stretch: Stretch) -> bool:
    """Returns whether two clusters have read each byte, so that any write races with one."""
    found, offset = find_page(cells, stretch.host & -PAGE_BYTES), stretch.host & PAGE_BYTES - 1
    if not found or offset + stretch.size > PAGE_BYTES:
        return False
    halves = halves_of(page_at(found), offset, stretch.size)
    slots, index = view(start_of(halves), 2 * len(halves), np.int32), OTHER_CLUSTER
    while index < len(slots) and slots[index]:
        index += SLOTS
    return index >= len(slots)


@internal
def _hold_pages(cells: Cells, journal: Journal, entry: Entry) -> Halt:
    """Keeps later reads from overtaking an entry that stays in its journal."""
    for index in range(entry.first_stretch, entry.first_stretch + entry.stretch_count):
        stretch, done = journal.stretches[index], 0
        while done < stretch.size:
            if not has_room_for_a_page(cells):
                return Halt.NEEDS_ROOM
            host = stretch.host + done
            size = min(stretch.size - done, PAGE_BYTES - host % PAGE_BYTES)
            page_for(cells, host, stretch.address + done, size, False).has_updates = True
            done += size
    return Halt.DONE
