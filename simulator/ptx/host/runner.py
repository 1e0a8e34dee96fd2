"""Runs some clusters one after another, and does for them what only Python can do."""

import sys
from enum import Enum, auto
from functools import lru_cache

import numpy as np

from tcsim.fragments.banks import bank_conflicts
from tcsim.isa.errors import Error
from tcsim.machine.causes import Notice
from tcsim.machine.footprints import LINE_BYTES
from tcsim.machine.instructions import allocation
from tcsim.machine.rules import Rule
from tcsim.numerics.records import Record
from tcsim.ptx.engine import interpreter, plans
from tcsim.ptx.engine.banks import NO_PART, Wavefronts
from tcsim.ptx.engine.cluster import PLAN_KEY_WORDS, Pause
from tcsim.ptx.engine.interpreter import Status
from tcsim.ptx.host import deadlock, spares
from tcsim.ptx.host.auditor import Auditor
from tcsim.ptx.host.clusters import Shape
from tcsim.ptx.host.host_calls import PausedCall
from tcsim.ptx.host.launch import Launch, Tally
from tcsim.ptx.host.log_reader import LogReader, refusal
from tcsim.ptx.host.wording import KernelIncident, cta_name
from tcsim.ptx.lowering.drafts import BankAccess
from tcsim.ptx.races import journal

_PREPARED_CLUSTERS, _MOST_PLANS = 32, plans.CAPACITY
# A return to Python takes some 0.1 ms, since its code has left the CPU's caches by then.
_STEP_MICROSECONDS = 50_000
_MOST_WAITING_BYTES = 32 << 20  # of a share's journals; then it waits for the grid's turn


class Progress(Enum):
    """How far a runner has come with its clusters."""

    RUNNING = auto()
    NEEDS_GRID_TURN = auto()
    POLLING = auto()  # it seems to be waiting for a cluster of another runner
    DONE = auto()
    STOPPED = auto()  # by a fault that ends the launch, or by a write to a guarded array


class Runner:
    """A place for one cluster at a time. Any thread can run it, but only one at once."""

    def __init__(self, launch: Launch, auditor: Auditor) -> None:
        self._launch, self._auditor = launch, auditor
        self._memory = spares.take(
            Shape(launch.program, launch.geometry, launch.stopping_grades, launch.counts_banks)
        )
        self._memory.serve(launch, auditor.handovers)
        self._cluster = self._memory.cluster
        self._index = sys.maxsize  # of the current cluster
        self._reader: LogReader

    def begin(self, clusters: range) -> Tally:
        """Starts on the clusters with those indexes, and returns what will be their tally."""
        cluster, backlog = self._cluster, self._cluster.backlog
        backlog.next_index, backlog.step, backlog.end = clusters.start, clusters.step, clusters.stop
        cluster.outcomes = np.zeros(cluster.outcomes.shape, np.int64)
        if self._launch.counts_banks:
            cluster.bank_counts = np.zeros_like(cluster.bank_counts)
        self._tally, self._waiting_bytes = Tally(cluster.outcomes, cluster.bank_counts), 0
        if self._index < clusters.start:
            self._reader.go_on_with(self._tally)
        else:
            self._reader = LogReader(cluster.log, self._tally)
        self._start_next_cluster()
        return self._tally

    def step(self, has_grid_turn: bool, is_wanted_soon: bool) -> Progress:
        """Runs for a short while, and a shorter one if the thread has others to keep busy.

        Only the calling thread has the grid's turn.
        """
        progress, entries = self._run(has_grid_turn, is_wanted_soon), self._cluster.journal
        if entries.is_full or (progress != Progress.RUNNING and entries.entry_count):
            if has_grid_turn:
                self._auditor.read(entries, self._cluster.state)
            else:
                self._tally.journals.append(journal.copy_of(entries))
                self._waiting_bytes += journal.size_of(self._tally.journals[-1])
            journal.clear(entries)
        must_wait = not has_grid_turn and self._waiting_bytes > _MOST_WAITING_BYTES
        return Progress.NEEDS_GRID_TURN if must_wait and progress == Progress.RUNNING else progress

    def retire(self) -> None:
        """Lets later launches use its memory, once it is idle. A replay has changed that."""
        if not self._launch.on_start:
            spares.give_back(self._memory)

    def hand_in(self, tally: Tally) -> None:
        """Has the journals audited that this runner left in a tally on another thread."""
        for entries in tally.journals:
            self._auditor.read(entries, self._cluster.state)
        tally.journals.clear()

    def hand_in_the_rest(self) -> None:
        """Has the journal audited that it was still writing, since it runs no further."""
        self._auditor.read(self._cluster.journal, self._cluster.state)

    def _run(self, has_grid_turn: bool, is_wanted_soon: bool) -> Progress:
        cluster = self._cluster
        cluster.has_grid_turn = has_grid_turn
        self._memory.use_this_thread()
        status = interpreter.advance(cluster, 0 if is_wanted_soon else _STEP_MICROSECONDS)
        self._index = cluster.index
        if cluster.state.refused_host:
            self._tally.refused_host = cluster.state.refused_host
            return Progress.STOPPED
        if cluster.log.count:
            self._reader.read(lambda x: KernelIncident(x, cluster.state, self._launch, self._index))
        pause, cluster.pause = cluster.pause, Pause.NONE
        if not cluster.log.stopped:
            if status == Status.DEADLOCKED:
                self._stop(deadlock.notice(self._launch, cluster, self._index))
            elif status == Status.OVER_LIMIT:
                self._stop(self._over_limit())
            elif pause in (Pause.PLAN, Pause.BANK_COUNT):
                self._add_plan(pause)
            elif pause == Pause.PRINT:
                PausedCall(self._launch, self._memory, self._index).print(self._tally)
            elif pause == Pause.FAILED_ASSERT:
                self._stop(PausedCall(self._launch, self._memory, self._index).failed_assertion())
        if cluster.log.stopped:
            self.count_instructions()
            return Progress.STOPPED
        if status == Status.FINISHED:
            return self._finish_cluster()
        if pause == Pause.GRID_TURN:
            return Progress.NEEDS_GRID_TURN
        return Progress.POLLING if status == Status.POLLING else Progress.RUNNING

    def clusters_done(self, share: range) -> int:
        """Returns how many clusters of its share come before the current one."""
        return share.index(self._index)

    def count_instructions(self) -> None:
        """Adds the counts up to the current cluster's to the tally, since it runs no further."""
        cluster = self._cluster
        self._reader.count_repeats()
        executed = sum(cluster.warps.column("executed").tolist())
        self._tally.instructions += cluster.executed + executed
        cluster.executed = 0

    def _start_next_cluster(self) -> None:
        backlog = self._cluster.backlog
        self._index = backlog.next_index
        rest = range(self._index, backlog.end, backlog.step)
        # A replay looks at each cluster as it starts.
        self._memory.start(rest[: 1 if self._launch.on_start else _PREPARED_CLUSTERS])
        if self._launch.on_start:
            self._launch.on_start(self._cluster, self._index)

    def _finish_cluster(self) -> Progress:
        state, backlog = self._cluster.state, self._cluster.backlog
        self.count_instructions()
        if state.cta_group and allocation.holds_columns(state):
            for notice in allocation.leaks(state, self._launch.program.sites):
                self._tally.add(notice)
        if backlog.next_index >= backlog.end:
            return Progress.DONE
        self._start_next_cluster()
        return Progress.RUNNING

    def _stop(self, notice: Notice) -> None:
        self._tally.add(notice)
        self._cluster.log.stopped = True

    def _over_limit(self) -> Notice:
        warp = self._cluster.warps[self._cluster.scheduler.next_warp]
        cta = cta_name(self._launch, self._index, warp.issuer.cta)
        limit = self._launch.instruction_limit
        what = (
            f"is where warp {warp.issuer.warp} of {cta} is after {limit:,} instructions. If the "
            "loop does end, raise max_instructions."
        )
        site = self._launch.program.sites[min(warp.pc, len(self._cluster.ops) - 1)]
        return Notice(Rule.INSTRUCTION_LIMIT, site, what, ends_run=True)

    def _add_plan(self, pause: Pause) -> None:
        """Prepares what the engine has looked for in vain."""
        table, drafts = self._cluster.plans, self._launch.program.drafts
        first, words = int(table.key[0]), table.key[1 : table.key_length]
        if pause == Pause.BANK_COUNT:
            plan: Record = _wavefronts(drafts[~first].bank_access, words.tobytes())
        else:
            prepare = drafts[first].prepare
            assert prepare
            try:
                plan = prepare(*words.view(np.uint64).tolist())
            except Error as error:
                self._stop(refusal(drafts[first].site, error))
                return
        if table.count == _MOST_PLANS:
            plans.forget_all(self._cluster)
            self._memory.plans.clear()
        self._memory.plans.append(plan)
        plans.add(table, plan.location)


@lru_cache(maxsize=4096)
def _wavefronts(access: BankAccess | None, key: bytes) -> Wavefronts:
    if access is None:  # one of the loads and stores that a tensormap instruction becomes
        return Wavefronts(count=0, ideal=0)
    offsets = np.frombuffer(key, np.int64, PLAN_KEY_WORDS - 1)
    absent = NO_PART if access.size else 0  # a move wants an address from every lane
    aligned = np.where(offsets == NO_PART, absent, offsets & -(access.size or LINE_BYTES))
    report = bank_conflicts(access.kind, aligned, access.size)
    return Wavefronts(count=report.wavefronts, ideal=len(report.phases))
