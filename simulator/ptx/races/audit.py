"""Checks each access in a journal against the earlier accesses to the same global bytes."""

from tcsim.machine.agents import AGENTS_PER_CTA
from tcsim.machine.causes import Cause
from tcsim.machine.faults import NO_SITE, Access, Issuer, report
from tcsim.machine.rules import Rule
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import copy_bytes, same_bytes, start_of
from tcsim.numerics.records import Code, Int32s, Int64s, Record, Records, empty
from tcsim.numerics.routines import routine
from tcsim.ptx.races.cells import (
    LATEST,
    OTHER_AGENT,
    OTHER_CLUSTER,
    PAGE_BYTES,
    SLOTS,
    WRITER,
    Cells,
    Ranges,
    bytes_alike,
    cell_at,
    has_room_for_a_page,
    let_go,
    new_mark,
    note_written,
    page_for,
    spread_cell,
)
from tcsim.ptx.races.fragments import join_columns
from tcsim.ptx.races.handovers import Handovers
from tcsim.ptx.races.journal import Entry, Journal, Stretch, Use
from tcsim.ptx.races.rules import ACCESS, NO_FAULT, fault_between, may_clash
from tcsim.ptx.races.views import NO_GAP, View, first_gap

_WORD_BYTES = 4
_IN_A_GAP = Cause(
    Rule.STORE_IN_VIEW_GAP,
    ACCESS + ". That array is a strided view, and this byte lies between its elements. Check the "
    "mask and the strides.",
)
_TOO_EARLY = Cause(
    Rule.EARLY_DEPENDENT_ACCESS,
    ACCESS + ", which the previous kernel writes. This warp must first run griddepcontrol.wait, "
    "or come after a warp that has.",
)
_REWRITTEN_MAP = " a tensor map at {place}, which {other} wrote, with no "
_MAP_NOT_ACQUIRED = Cause(
    Rule.MISSING_TENSOR_MAP_FENCE,
    "in {warp_name} uses" + _REWRITTEN_MAP + "fence.proxy.tensormap::generic.acquire on it since. "
    "The writer must release the map, and this thread must then acquire it.",
)
_MAP_NOT_RELEASED = Cause(
    Rule.MISSING_TENSOR_MAP_FENCE,
    "in {warp_name} acquires" + _REWRITTEN_MAP + "fence.proxy.tensormap::generic.release since.",
)


class Halt(Code):
    """Why the audit has returned."""

    DONE = 0
    FOUND_A_FAULT = 1
    NEEDS_ROOM = 2
    NEEDS_MARKS = 3


class Audit(Record):
    cells: Cells
    handovers: Handovers
    views: Records[View]
    earlier_output: Ranges  # what the previous kernel has written, in rising order
    issuer: Issuer  # stands for that of each entry in turn
    # [site]: a bit for each warp of a CTA whose plain load has a fault
    racing_readers: Int64s = empty()
    spare: Int64s  # for `join_columns`
    position: int = 0  # of the next entry in the journal
    serial: int = 1  # the number of that entry, among those of all journals
    is_misplaced: bool = False  # `_check_place` has reported it


@routine
def advance(audit: Audit, journal: Journal) -> Halt:
    """Audits entries from `Audit.position` on. One that runs out of room is safely redone."""
    while audit.position < journal.entry_count:
        halt = _take_entry(audit, journal, journal.entries[audit.position])
        if halt != Halt.DONE:
            return halt
        audit.position += 1
        # Only now, so that an entry which is redone reports nothing twice.
        audit.serial, audit.is_misplaced = audit.serial + 1, False
        if audit.issuer.log.count:
            return Halt.FOUND_A_FAULT
    return Halt.DONE


@internal
def _take_entry(audit: Audit, journal: Journal, entry: Entry) -> Halt:
    if entry.use == Use.WRITE and not entry.is_early and not len(audit.views):
        join_columns(audit.cells, journal, entry, audit.spare)
    mark = new_mark(audit.cells, entry)  # the index of a copy, which cells refer to
    if not mark:
        return Halt.NEEDS_MARKS
    audit.cells.marks[mark].serial = audit.serial
    audit.issuer.site, audit.issuer.agent = entry.site, entry.warp
    had_room = _audit_entry(audit, journal, entry, mark)
    let_go(audit.cells, mark, 1)
    return Halt.DONE if had_room else Halt.NEEDS_ROOM


@internal
def _audit_entry(audit: Audit, journal: Journal, entry: Entry, mark: int) -> bool:
    cells, writes = audit.cells, entry.use >= Use.WRITE
    values = start_of(journal.values) + entry.first_value
    for index in range(entry.first_stretch, entry.first_stretch + entry.stretch_count):
        stretch, done = journal.stretches[index], 0
        if (entry.is_early or writes) and not audit.is_misplaced:
            audit.is_misplaced = _check_place(audit, entry, stretch)
        while done < stretch.size:
            if not has_room_for_a_page(cells):
                return False
            host = stretch.host + done
            offset = host & PAGE_BYTES - 1
            end = min(offset + stretch.size - done, PAGE_BYTES)
            page = page_for(cells, host, stretch.address + done, end - offset, writes)
            page.has_updates |= entry.use != Use.READ
            if writes:
                note_written(page, offset, end - offset)
            while offset < end:
                size, cell = bytes_alike(page, offset, end - offset), cell_at(page, offset)
                address = stretch.address + done
                if entry.use == Use.WRITE:
                    same = _same_at_first(page.values + offset, values, size) if cell[WRITER] else 0
                    _write(audit, journal, mark, cell, address, size, same)
                    copy_bytes(page.values + offset, values, size)
                    values += size
                elif page.has_updates:
                    _read_or_update(audit, journal, mark, cell, address, size)
                else:
                    _make_latest(cells, mark, cell, size, False)
                spread_cell(page, offset, size)
                offset, done = offset + size, done + size
    return True


@inlined
def _same_at_first(old: int, new: int, size: int) -> int:
    """Returns `size` if two hosts hold the same bytes, or else where a word first differs."""
    if same_bytes(old, new, size):
        return size
    offset = 0
    while offset + _WORD_BYTES < size and same_bytes(old + offset, new + offset, _WORD_BYTES):
        offset += _WORD_BYTES
    return offset


@internal
def _check_place(audit: Audit, entry: Entry, stretch: Stretch) -> bool:
    """Applies the rules that need no earlier access, and returns whether one is broken."""
    if entry.use >= Use.WRITE and len(audit.views):
        gap = first_gap(audit.views, stretch.address, stretch.size)
        if gap != NO_GAP:
            _report(audit, _IN_A_GAP, entry, gap, 0)
            return True
    if not entry.is_early or entry.use == Use.MAP_FENCE:
        return False
    starts, ends, low = audit.earlier_output.starts, audit.earlier_output.ends, 0
    high = len(ends)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ends[middle] <= stretch.host else (low, middle)
    if low < len(ends) and starts[low] < stretch.host + stretch.size:
        _report(audit, _TOO_EARLY, entry, stretch.address + max(starts[low] - stretch.host, 0), 0)
        return True
    return False


@internal
def _write(
    audit: Audit, journal: Journal, mark: int, cell: Int32s, address: int, size: int, same: int
) -> None:
    """Checks and records a plain write. One that repeats an unordered write is harmless.

    Its first `same` bytes repeat the last write, so a race with that is reported after them.
    """
    cells, writer = audit.cells, abs(cell[WRITER])
    entry = cells.entries[mark]
    repeats = same == size and (
        cell[WRITER] < 0 or _fault(audit, journal, entry, writer) != NO_FAULT
    )
    if not repeats:
        _check(audit, journal, entry, writer, address + same)
    for slot in range(LATEST, SLOTS):
        if not repeats or cells.entries[cell[slot]].use >= Use.WRITE:
            _check_slot(audit, journal, entry, cell, slot, address)
    for slot in range(LATEST, LATEST if repeats else SLOTS):
        let_go(cells, cell[slot], size)
        cell[slot] = 0
    cells.marks[mark].held_bytes += size
    let_go(cells, writer, size)
    cell[WRITER] = -mark if repeats else mark


@internal
def _read_or_update(
    audit: Audit, journal: Journal, mark: int, cell: Int32s, address: int, size: int
) -> None:
    """Checks and records any access but a plain write: a read, an atomic or a map's fence."""
    cells = audit.cells
    entry = cells.entries[mark]
    # A negative writer stands for several that stored one value. A read may be ordered after
    # any of them, and the cell keeps only one, so reads are not checked against it.
    if cell[WRITER] > 0 or entry.use >= Use.WRITE:
        _check(audit, journal, entry, abs(cell[WRITER]), address)
    for slot in range(LATEST, SLOTS):
        _check_slot(audit, journal, entry, cell, slot, address)
    if cell[WRITER] and entry.use in (Use.MAP_READ, Use.MAP_FENCE):
        _check_map_fences(audit, entry, cell, address)
    # An agent's read must not hide its own update, if the spare slot has only a plain read.
    hides_an_update = cells.entries[cell[LATEST]].use >= Use.ATOMIC and entry.use < Use.WRITE
    keeps_own = hides_an_update and cells.entries[cell[OTHER_AGENT]].use == Use.READ
    _make_latest(cells, mark, cell, size, keeps_own)


@inlined
def _make_latest(cells: Cells, mark: int, cell: Int32s, size: int, keeps_own: bool) -> None:
    """Records an access. The same agent's last one is dropped, unless it `keeps_own`."""
    new, latest, slot = cells.marks[mark], cells.marks[cell[LATEST]], LATEST
    if cell[LATEST] and latest.cluster != new.cluster:
        slot = OTHER_CLUSTER
    elif (cell[LATEST] and latest.agent != new.agent) or keeps_own:
        slot = OTHER_AGENT
    new.held_bytes += size
    let_go(cells, cell[slot], size)
    cell[slot] = cell[LATEST]
    cell[LATEST] = mark


@internal
def _check_map_fences(audit: Audit, entry: Entry, cell: Int32s, address: int) -> None:
    """Applies the rules for a tensor map that this launch has written."""
    entries, index = audit.cells.entries, abs(cell[WRITER])
    if entry.use == Use.MAP_FENCE:
        writer = entries[index]
        if writer.cluster == entry.cluster and writer.map_releases == entry.map_releases:
            _report(audit, _MAP_NOT_RELEASED, entry, address, index)
        return
    # Other uses of the map may have pushed this cluster's fence out of the cell, so any will do.
    follows_a_fence = False
    for slot in range(LATEST, SLOTS):
        follows_a_fence |= entries[cell[slot]].use in (Use.MAP_READ, Use.MAP_FENCE)
    if not (follows_a_fence and entry.has_acquired_a_map):
        _report(audit, _MAP_NOT_ACQUIRED, entry, address, index)


@inlined
def _check_slot(
    audit: Audit, journal: Journal, entry: Entry, cell: Int32s, slot: int, address: int
) -> None:
    is_atomic = audit.cells.entries[cell[slot]].use >= Use.ATOMIC
    is_plain = entry.use in (Use.READ, Use.WRITE)
    if not (is_atomic and is_plain and _has_observed(audit, journal, entry, cell, cell[slot])):
        _check(audit, journal, entry, cell[slot], address)


@internal
def _has_observed(audit: Audit, journal: Journal, entry: Entry, cell: Int32s, index: int) -> bool:
    """Returns whether an entry follows a strong read that has seen the update with that mark.

    So the CTA that finds itself the last to count may reset the counter with a plain store.
    """
    cells = audit.cells
    for slot in range(LATEST, SLOTS):
        other = cell[slot]
        is_later = cells.marks[other].serial > cells.marks[index].serial
        if is_later and cells.entries[other].observes and not _fault(audit, journal, entry, other):
            return True
    return False


@inlined
def _check(audit: Audit, journal: Journal, entry: Entry, index: int, address: int) -> None:
    """Reports what an entry and the earlier one with that mark break, once for the two."""
    if index and may_clash(entry.use, audit.cells.entries[index].use):
        cause = _fault(audit, journal, entry, index)
        if cause != NO_FAULT and audit.cells.marks[index].reported_for != audit.serial:
            audit.cells.marks[index].reported_for = audit.serial
            _report(audit, cause, entry, address, index)
            for side in (entry, audit.cells.entries[index]):
                if side.use == Use.READ:
                    audit.racing_readers[side.site] |= 1 << side.warp % AGENTS_PER_CTA


@routine
def _fault(audit: Audit, journal: Journal, entry: Entry, index: int) -> int:
    mark = audit.cells.marks[index]
    if mark.judged_for != audit.serial:
        mark.judged_for = audit.serial
        mark.verdict = fault_between(journal, audit.handovers, entry, audit.cells.entries[index])
    return mark.verdict


@inlined
def _access(use: Use) -> Access:
    if use == Use.WRITE:
        return Access.WRITE
    return Access.ATOMIC if use > Use.WRITE else Access.READ


@routine
def _report(audit: Audit, cause: int, entry: Entry, address: int, index: int) -> None:
    """Logs a fault. Its `value` and its `expected` are the clusters of its two sides."""
    earlier = audit.cells.entries[index]
    report(
        audit.issuer,
        cause,
        access=_access(entry.use),
        address=address,
        value=entry.cluster,
        expected=earlier.cluster,
        other_site=earlier.site if index else NO_SITE,
        other_agent=earlier.agent,
        other_access=_access(earlier.use),
    )
