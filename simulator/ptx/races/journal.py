"""A cluster's accesses to global memory, written down for the audit."""

import numpy as np

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.footprints import LINE_BYTES
from tcsim.machine.state import STAGING_BYTES
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import copy_bytes, start_of, untouched
from tcsim.numerics.records import Bytes, Code, Int64s, Record, Records

VISIBLE_SHIFT = 32  # an item of `Journal.stamps` has Clock.VISIBLE above Clock.ORDERED
# A journal is full at these counts. It has room for one more instruction, however large.
_ENTRIES, _STRETCHES, _STAMPS, _VALUE_BYTES = 1 << 11, 1 << 14, 1 << 16, 1 << 20
_ENTRIES_OF_AN_INSTRUCTION = 2 * WARP_SIZE


class Use(Code):
    """What an instruction does to global memory."""

    READ = 0
    POLL = 1  # a strong load
    MAP_READ = 2  # a copy reads its tensor map
    MAP_FENCE = 3  # a fence acquires a tensor map
    WRITE = 4
    ATOMIC = 5  # an atomic update, or a strong store
    SWAP = 6  # atom.cas, which finds out for itself whether an earlier plain read was stale


class Reach(Code):
    """The threads that an operation synchronises with, which PTX calls its scope."""

    NONE = 0
    CTA = 1
    CLUSTER = 2
    GPU = 3


class Stretch(Record):
    """Bytes that follow one another."""

    address: int  # as the kernel has it
    host: int
    size: int


class Entry(Record):
    """One instruction's access, and what its warp knew at the time."""

    use: Use
    reach: Reach  # of a strong access
    observes: bool  # it is strong, and the warp looks at what it has read
    site: int
    cluster: int  # its index in the grid
    warp: int  # the agent that issued it
    agent: int  # the one that does the work
    # The access is over once a warp knows of either stamp. Agents that use global memory are
    # numbered afresh, in the order of their first access, which keeps their lists short.
    number: int
    stamp: int
    second_number: int
    second_stamp: int
    first_known: int  # the index in `Journal.stamps` of what is known of the agent numbered 0
    known_count: int
    seen: int  # the node of `handovers` for all that the warp has read flags of
    acquired: int  # likewise, for what it has also acquired
    is_early: bool  # no griddepcontrol.wait comes before it
    map_releases: int  # how many fences have released tensor maps in its cluster
    has_acquired_a_map: bool  # some fence in its cluster has
    first_stretch: int
    stretch_count: int
    first_value: int  # the index in `Journal.values` of the first byte that a WRITE stores


class Journal(Record):
    """Entries, with their parts in lists of their own. The one after the last is being written."""

    entries: Records[Entry]
    stretches: Records[Stretch]
    stamps: Int64s
    values: Bytes
    entry_count: int = 0
    stretch_count: int = 0
    stamp_count: int = 0
    value_count: int = 0
    is_full: bool = False


def new_journal(agents: int) -> Journal:
    most_bytes = WARP_SIZE * STAGING_BYTES
    return Journal(
        entries=Records(Entry, _ENTRIES + _ENTRIES_OF_AN_INSTRUCTION + 1),
        stretches=Records(Stretch, _STRETCHES + most_bytes // LINE_BYTES + WARP_SIZE),
        stamps=untouched((_STAMPS + _ENTRIES_OF_AN_INSTRUCTION * agents,), np.int64),
        values=untouched((_VALUE_BYTES + most_bytes,), np.uint8),
    )


def copy_of(journal: Journal) -> Journal:
    """Returns the entries so far, in no more memory than they need."""
    return Journal(
        entries=journal.entries.copy(journal.entry_count),
        stretches=journal.stretches.copy(journal.stretch_count),
        stamps=journal.stamps[: journal.stamp_count].copy(),
        values=journal.values[: journal.value_count].copy(),
        entry_count=journal.entry_count,
    )


def size_of(journal: Journal) -> int:
    arrays = journal.entries.words, journal.stretches.words, journal.stamps, journal.values
    return sum(array.nbytes for array in arrays)


def clear(journal: Journal) -> None:
    journal.entry_count = journal.stretch_count = journal.stamp_count = journal.value_count = 0
    journal.is_full = False
    journal.entries.words[0] = 0


@inlined
def open_entry(journal: Journal) -> Entry:
    return journal.entries[journal.entry_count]


@inlined
def add_stretch(journal: Journal, address: int, host: int, size: int) -> None:
    """Adds bytes to the open entry. Neighbouring lanes mostly share a stretch."""
    entry = open_entry(journal)
    if entry.stretch_count:
        last = journal.stretches[journal.stretch_count - 1]
        if address == last.address + last.size and host == last.host + last.size:
            last.size += size
            return
    stretch = journal.stretches[journal.stretch_count]
    stretch.address, stretch.host, stretch.size = address, host, size
    journal.stretch_count += 1
    entry.stretch_count += 1


@inlined
def add_values(journal: Journal, source: int, size: int) -> None:
    """Adds what a WRITE stores in the bytes that were added last."""
    copy_bytes(start_of(journal.values) + journal.value_count, source, size)
    journal.value_count += size


@inlined
def close_entry(journal: Journal) -> None:
    journal.entry_count += 1
    following = open_entry(journal)
    following.first_stretch, following.stretch_count = journal.stretch_count, 0
    following.observes = False
    following.first_value = journal.value_count
    has_many = journal.entry_count >= _ENTRIES or journal.stretch_count >= _STRETCHES
    is_long = journal.stamp_count >= _STAMPS or journal.value_count >= _VALUE_BYTES
    journal.is_full = has_many or is_long
