"""Shadow state for global memory: the latest accesses to each byte that a launch has touched.

A page's bytes share cells. A cell is as large as all accesses so far allow, so a tile that is read
in rows of 128 bytes costs 16 bytes for each row, and yet every byte is told apart.
"""

import numpy as np

from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import copy_bytes, lowest_bit, start_of, view
from tcsim.numerics.records import Int32s, Int64s, Record, Records, caster, empty
from tcsim.numerics.routines import routine
from tcsim.ptx.races.journal import Entry

PAGE_BYTES = 1 << 12
# A cell has the last plain write, and three other accesses since: the latest, the latest by
# another agent of that cluster, and the latest by another cluster. Each is a mark's index, or zero.
# The writer's is negative if unordered agents have all stored the same value.
WRITER, LATEST, OTHER_AGENT, OTHER_CLUSTER = range(4)
SLOTS = 4
_CELL_BYTES, _WORD_BITS = 4 * SLOTS, 64
_ENTRY_BYTES = 8 * Entry.word_count


class Page(Record):
    host: int
    shift: int  # a cell stands for 2**shift bytes
    phase: int  # cells start at the offsets that are this much below a multiple of their size
    cells: int  # their address
    # These two are zero before the first write or atomic.
    values: int  # the address of what plain writes have stored
    written: int  # the address of a bit for each byte
    has_updates: bool  # something other than a plain read has touched it
    next_in_bucket: int
    made_before: int  # the address of another page


class Mark(Record):
    """What the audit keeps beside an entry that cells refer to."""

    held_bytes: int  # counted in every slot that has it; at zero the mark is free again
    cluster: int  # these two are its entry's, and lie here so that a plain read needs no more
    agent: int
    next_free: int
    serial: int  # its entry's place among those of all journals
    judged_for: int  # the serial number of the last entry that was compared with it
    verdict: int
    reported_for: int


class Cells(Record):
    """The shadow state of global memory, in pages that are made as memory is touched.

    Python supplies `room` and the lists of marks, and more of them when they run out.
    """

    buckets: Int64s = empty()  # the address of each one's first page
    newest_page: int = 0
    room: Int64s = empty()
    used_bytes: int = 0
    entries: Records[Entry]
    marks: Records[Mark]
    mark_count: int = 1
    free_mark: int = 0


page_at = caster(Page)
_PAGE_RECORD_BYTES = 8 * Page.word_count
MOST_FOR_A_PAGE = (
    _PAGE_RECORD_BYTES + PAGE_BYTES * (1 + _CELL_BYTES) + PAGE_BYTES // 8 + 4 * _CELL_BYTES
)


@inlined
def has_room_for_a_page(cells: Cells) -> bool:
    return cells.used_bytes + MOST_FOR_A_PAGE <= 8 * len(cells.room)


@inlined
def _take_room(cells: Cells, size: int) -> int:
    cells.used_bytes += size
    return start_of(cells.room) + cells.used_bytes - size


@inlined
def page_for(cells: Cells, host: int, address: int, size: int, writes: bool) -> Page:
    """Returns the page that has those bytes, with cells that start and end where they do.

    Cells are aligned as the kernel's addresses are, which host addresses need not be.
    """
    start, offset = host & -PAGE_BYTES, host & PAGE_BYTES - 1
    found = _find_page(cells, start) or _new_page(cells, start, address - host & PAGE_BYTES - 1)
    page, end = page_at(found), offset + size
    edges = (offset + page.phase if offset else 0) | (end + page.phase if end < PAGE_BYTES else 0)
    if lowest_bit(edges | PAGE_BYTES) < page.shift:
        _divide_cells(cells, page, lowest_bit(edges | PAGE_BYTES))
    if writes and not page.values:
        page.values = _take_room(cells, PAGE_BYTES)
        page.written = _take_room(cells, PAGE_BYTES // 8)
    return page


@inlined
def _bucket_of(cells: Cells, host: int) -> int:
    return host // PAGE_BYTES & len(cells.buckets) - 1


@inlined
def _find_page(cells: Cells, host: int) -> int:
    """Returns the address of the page that starts there, or zero."""
    found = int(cells.buckets[_bucket_of(cells, host)])
    while found and page_at(found).host != host:
        found = page_at(found).next_in_bucket
    return found


@internal
def _new_page(cells: Cells, host: int, phase: int) -> int:
    page, bucket = page_at(_take_room(cells, _PAGE_RECORD_BYTES)), _bucket_of(cells, host)
    page.host, page.shift, page.phase = host, lowest_bit(PAGE_BYTES), phase
    page.cells = _take_room(cells, 2 * _CELL_BYTES)
    page.next_in_bucket, page.made_before = cells.buckets[bucket], cells.newest_page
    cells.buckets[bucket] = cells.newest_page = page.location
    return page.location


@internal
def _divide_cells(cells: Cells, page: Page, shift: int) -> None:
    first, last = page.phase >> shift, page.phase + PAGE_BYTES - 1 >> shift
    finer = _take_room(cells, _CELL_BYTES * (last + 1 - first))
    for index in range(first, last + 1):
        coarse = cell_at(page, max((index << shift) - page.phase, 0))
        copy_bytes(finer + _CELL_BYTES * (index - first), start_of(coarse), _CELL_BYTES)
    page.cells, page.shift = finer, shift


@inlined
def cell_at(page: Page, offset: int) -> Int32s:
    index = (offset + page.phase >> page.shift) - (page.phase >> page.shift)
    return view(page.cells + _CELL_BYTES * index, SLOTS, np.int32)


@inlined
def _halves_of(page: Page, offset: int, size: int) -> Int64s:
    """Returns the cells of those bytes, with two words for each."""
    first = offset + page.phase
    count = (first + size - 1 >> page.shift) + 1 - (first >> page.shift)
    return view(start_of(cell_at(page, offset)), 2 * count, np.int64)


@inlined
def bytes_alike(page: Page, offset: int, most: int) -> int:
    """Returns how many bytes from an offset on have equal cells."""
    halves, index = _halves_of(page, offset, most), 2
    while index < len(halves) and halves[index] == halves[0] and halves[index + 1] == halves[1]:
        index += 2
    before = offset + page.phase & (1 << page.shift) - 1  # in the first of those cells
    return min((index >> 1 << page.shift) - before, most)


@internal
def is_untouched(cells: Cells, host: int, size: int) -> bool:
    """Returns whether no cell of those bytes has an access."""
    end = host + size
    while host < end:
        found, offset = _find_page(cells, host & -PAGE_BYTES), host & PAGE_BYTES - 1
        count = min(end - host, PAGE_BYTES - offset)
        if found:
            for half in _halves_of(page_at(found), offset, count):
                if half:
                    return False
        host += count
    return True


@inlined
def spread_cell(page: Page, offset: int, size: int) -> None:
    """Copies the cell at an offset to all those of the bytes that follow."""
    halves = _halves_of(page, offset, size)
    low, high = halves[0], halves[1]
    for index in range(1, len(halves) // 2):
        halves[2 * index], halves[2 * index + 1] = low, high


@inlined
def new_mark(cells: Cells, entry: Entry) -> int:
    """Returns the index of a copy of an entry, or zero if there is no room. It holds one byte."""
    index = cells.free_mark
    if index:
        cells.free_mark = cells.marks[index].next_free
    elif cells.mark_count < len(cells.marks):
        index = cells.mark_count
        cells.mark_count += 1
    else:
        return 0
    copy_bytes(cells.entries[index].location, entry.location, _ENTRY_BYTES)
    mark = cells.marks[index]
    mark.held_bytes, mark.judged_for, mark.cluster, mark.agent = 1, 0, entry.cluster, entry.agent
    return index


@inlined
def let_go(cells: Cells, index: int, size: int) -> None:
    """Notes that the cells of `size` bytes no longer have a mark."""
    if index:
        mark = cells.marks[index]
        mark.held_bytes -= size
        if not mark.held_bytes:
            mark.next_free, cells.free_mark = cells.free_mark, index


class Ranges(Record):
    """Host addresses, from each start up to its end."""

    starts: Int64s = empty()
    ends: Int64s = empty()


@inlined
def note_written(page: Page, offset: int, size: int) -> None:
    words, end = view(page.written, PAGE_BYTES // _WORD_BITS, np.int64), offset + size
    while offset < end:
        word, bit = divmod(offset, _WORD_BITS)
        count = min(_WORD_BITS - bit, end - offset)
        words[word] |= (2 << count - 1) - 1 << bit
        offset += count


@routine
def list_written(cells: Cells, ranges: Ranges) -> int:
    """Fills as many ranges of written bytes as there is room for, and returns their number."""
    count, address = 0, cells.newest_page
    while address:
        page, end = page_at(address), 0
        while page.written and end < PAGE_BYTES:
            start = _next_byte(page, end, True)
            end = _next_byte(page, start, False)
            if start < end and count < len(ranges.starts):
                ranges.starts[count], ranges.ends[count] = page.host + start, page.host + end
            count += start < end
        address = page.made_before
    return count


@inlined
def _next_byte(page: Page, offset: int, is_written: bool) -> int:
    """Returns the offset of the first such byte from an offset on, or else the page's end."""
    words = view(page.written, PAGE_BYTES // _WORD_BITS, np.int64)
    while offset < PAGE_BYTES:
        word, bit = divmod(offset, _WORD_BITS)
        found = (words[word] if is_written else ~words[word]) >> bit
        if found:
            return offset + lowest_bit(found)
        offset += _WORD_BITS - bit
    return PAGE_BYTES
