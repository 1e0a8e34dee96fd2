"""Runs the audit of global memory, on the calling thread, and gives it the memory it needs."""

from collections import deque

import numpy as np

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.faults import Fault, Issuer, new_log
from tcsim.machine.rules import Rule
from tcsim.machine.state import State
from tcsim.numerics.arrays import Array
from tcsim.numerics.raw import untouched
from tcsim.numerics.records import Records
from tcsim.ptx.host.launch import Launch, Tally
from tcsim.ptx.host.log_reader import LogReader
from tcsim.ptx.host.wording import GlobalIncident
from tcsim.ptx.lowering.dead_loads import is_used_only_outside
from tcsim.ptx.races import audit, cells
from tcsim.ptx.races.audit import Audit, Halt
from tcsim.ptx.races.cells import PAGE_BYTES, Cells, Mark, Ranges
from tcsim.ptx.races.handovers import NO_HANDOVERS, new_handovers
from tcsim.ptx.races.journal import Entry, Journal
from tcsim.ptx.races.views import views_of
from tcsim.ptx.result import Written

_FIRST_MARKS, _FIRST_ROOM_BYTES, _MOST_BUCKETS = 1 << 8, 1 << 20, 1 << 20
_MOST_KEPT_BYTES = 32 << 20
_NO_RANGES, _NO_VIEWS, _NO_COUNTS = Ranges(), views_of(()), np.zeros(0, np.int64)


class _Store:
    """The memory of an audit. Clearing it for another launch is quicker than getting it anew."""

    def __init__(self) -> None:
        self.cells = Cells(entries=Records(Entry, _FIRST_MARKS), marks=Records(Mark, _FIRST_MARKS))
        self.audit = Audit(
            cells=self.cells,
            handovers=NO_HANDOVERS,
            views=_NO_VIEWS,
            earlier_output=_NO_RANGES,
            issuer=Issuer(log=new_log(stopping=0)),
            spare=np.zeros(WARP_SIZE, np.int64),
        )
        self.written = Ranges(starts=np.zeros(1, np.int64), ends=np.zeros(1, np.int64))
        self._rooms: list[Array] = []  # which the cells point into
        self._rooms_in_use = 0
        self.add_room()

    def add_room(self) -> None:
        if self._rooms_in_use == len(self._rooms):
            size = _FIRST_ROOM_BYTES << len(self._rooms) // 2
            self._rooms.append(untouched((size // 8,), np.int64))
        self.cells.room, self.cells.used_bytes = self._rooms[self._rooms_in_use], 0
        self._rooms_in_use += 1

    def keep(self) -> None:
        """Clears it for a later launch, unless it has grown large."""
        cells = self.cells
        if sum(x.nbytes for x in (*self._rooms, cells.entries.words)) > _MOST_KEPT_BYTES:
            return
        cells.room[: cells.used_bytes // 8] = 0
        for room in self._rooms[: self._rooms_in_use - 1]:
            room.fill(0)
        self._rooms_in_use = cells.newest_page = cells.free_mark = 0
        cells.mark_count, self.audit.handovers = 1, NO_HANDOVERS
        self.add_room()
        _spare_stores.append(self)


_spare_stores: deque[_Store] = deque(maxlen=1)


class Auditor:
    """The shadow state of one run of a launch. Its findings go into a tally of their own."""

    def __init__(self, launch: Launch) -> None:
        self._launch, self.handovers = launch, new_handovers(launch.program.observes_flags)
        self.tally = Tally(_NO_COUNTS, _NO_COUNTS)
        try:
            self._store = _spare_stores.pop()
        except IndexError:
            self._store = _Store()
        self._cells, self._audit = self._store.cells, self._store.audit
        pages, before = launch.address_space.size // PAGE_BYTES, launch.earlier_output
        self._cells.buckets = untouched((min(1 << pages.bit_length(), _MOST_BUCKETS),), np.int64)
        self._reader = LogReader(self._audit.issuer.log, self.tally)
        strided = launch.address_space.strided()
        self._audit.handovers = self.handovers
        self._audit.views = views_of(strided) if strided else _NO_VIEWS
        self._audit.earlier_output = _NO_RANGES
        if before:
            self._audit.earlier_output = Ranges(starts=before.starts, ends=before.ends)
        self._audit.racing_readers = np.zeros(len(launch.program.sites), np.int64)

    def read(self, journal: Journal, state: State) -> None:
        """Audits a journal. `state` is that of any cluster, and only serves the messages."""

        def incident_of(fault: Fault) -> GlobalIncident:
            return GlobalIncident(fault, state, self._launch, fault.value)

        self._audit.position = 0
        while (halt := audit.advance(self._audit, journal)) != Halt.DONE:
            if halt == Halt.NEEDS_ROOM:
                self._store.add_room()
            elif halt == Halt.NEEDS_MARKS:
                count = 4 * len(self._cells.marks)  # of which only the used pages take memory
                self._cells.entries = self._cells.entries.copy(count)
                self._cells.marks = self._cells.marks.copy(count)
            self._reader.read(incident_of)

    def finish(self, outcomes: Array) -> Written:
        """Completes the tally, and returns the bytes that the launch has written. Call it last."""
        if self.tally.notices:
            self._reader.count_repeats()
            self._forgive_dead_loads(outcomes)
        ranges = self._store.written
        while (count := cells.list_written(self._cells, ranges)) > len(ranges.starts):
            ranges.starts, ranges.ends = np.zeros((2, 2 * count), np.int64)
        starts, ends = ranges.starts[:count].copy(), ranges.ends[:count].copy()
        starts.sort()
        ends.sort()
        self._store.keep()
        return Written(starts, ends, self._launch.address_space.arrays_within(starts, ends))

    def _forgive_dead_loads(self, outcomes: Array) -> None:
        """Drops the races of a load whose value only other warps than the racing ones use."""
        readers, drafts = self._audit.racing_readers, self._launch.program.drafts
        racing = np.flatnonzero(readers).tolist()
        dead = {pc for pc in racing if is_used_only_outside(drafts, pc, outcomes, int(readers[pc]))}
        self.tally.forgive((Rule.RACE, Rule.MISSING_ACQUIRE), lambda load, _: load in dead)
