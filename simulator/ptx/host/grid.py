"""Runs the clusters of a grid on all cores, with a result that no thread count changes.

The grid is cut into shares, each some clusters that one runner takes in turn. The calling thread
goes through the shares in order. Meanwhile other threads run the shares ahead of it, each up to
its first atomic or other strong access to global memory. Only the calling thread goes on from
there, so such accesses happen in the same order as with one thread. It also audits their journals
in that order.
"""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial

import numpy as np

from tcsim.machine.findings import Reporter
from tcsim.machine.rules import Rule
from tcsim.numerics.threads import pool_of, thread_count
from tcsim.ptx.host.auditor import Auditor
from tcsim.ptx.host.launch import MAX_PRINTED_BYTES, Launch, Tally
from tcsim.ptx.host.runner import Progress, Runner
from tcsim.ptx.lowering.dead_loads import involve_only_lane_0
from tcsim.ptx.result import BankCount, Inexact, Result, Written

MAX_RESIDENT_CTAS = 256  # that wait for one another through global memory
_LEAST_SHARES = 16  # so that progress shows
_LARGEST_SHARE, _SHARES_LEFT_PER_THREAD = 32, 2
_ALONE_FOR = 0.002  # seconds; a launch that is over sooner is not worth more runners
# Shares that may be under way for each thread. One that has paused holds on to its runner.
_AHEAD, _AHEAD_IF_PAUSING = 4, 2


@dataclass
class _Job:
    """A share that has been started."""

    number: int
    clusters: range
    runner: Runner
    tally: Tally
    progress: Progress = Progress.RUNNING


class GuardedWriteError(Exception):
    """Says that a run has been given up, since the kernel writes to a guarded array."""

    def __init__(self, host: int, written: Written, clusters_done: int) -> None:
        self.host, self.written, self.clusters_done = host, written, clusters_done


def _sample(launch: Launch) -> list[int] | None:
    """Returns the indexes of the clusters that stand for the grid, or None if all must run.

    They are spread evenly, and the last is among them, since it has the ragged edges. A kernel
    that reads flags in global memory may wait for any other cluster, so none can be left out.
    """
    if launch.sample is None or launch.program.observes_flags:
        return None
    total, count = math.prod(launch.geometry.clusters), -(-launch.sample // launch.geometry.ctas)
    if count >= total:
        return None
    last = total - 1
    return [last * step // (count - 1) for step in range(count - 1)] + [last]


def _shares(launch: Launch, threads: int, shows_progress: bool) -> Iterator[range]:
    """Yields the indexes of each share's clusters. A cluster can cancel the rest of its share."""
    total, program = math.prod(launch.geometry.clusters), launch.program
    if program.cancels_clusters:
        wave = min(total, max(1, launch.geometry.sm_count // launch.geometry.ctas))
        if not program.may_need_grid_turn:  # no cluster can count on another being launched
            wave = min(wave, -(-total // 2))
        return (range(first, total, wave) for first in range(wave))
    if program.may_need_grid_turn:
        return _shrinking_shares(total, 1, threads)
    if shows_progress:
        return _shrinking_shares(total, min(total // _LEAST_SHARES, _LARGEST_SHARE), threads)
    return (
        _shrinking_shares(total, _LARGEST_SHARE, threads) if threads > 1 else iter([range(total)])
    )


def _shrinking_shares(total: int, largest: int, threads: int) -> Iterator[range]:
    """Yields large shares first, which need little Python, and last small ones for idle threads."""
    first = 0
    while first < total:
        size = max(min((total - first) // (_SHARES_LEFT_PER_THREAD * threads), largest), 1)
        yield range(first, first + size)
        first += size


class GridRun:
    """One run of a launch."""

    def __init__(
        self, launch: Launch, reporter: Reporter, progress: Callable[[int, int], object] | None
    ) -> None:
        self._launch, self._reporter, self._report_progress = launch, reporter, progress
        self._sample = sample = _sample(launch)
        self._threads = threads = 1 if launch.on_start else thread_count()
        singly = (range(x, x + 1) for x in sample or ())
        shares = singly if sample else _shares(launch, threads, progress is not None)
        self._shares = enumerate(shares)
        self._cluster_count = len(sample) if sample else math.prod(launch.geometry.clusters)
        self._ahead: deque[Future[_Job]] = deque()
        self._waiting: deque[_Job] = deque()  # set aside while they poll
        self._idle_runners: list[Runner] = []
        self._abandoned = False
        self._auditor = Auditor(launch)
        ops = len(launch.program.ops)  # which compiles, before the clock starts
        self._alone_until = time.perf_counter() + _ALONE_FOR
        self._total = Tally(np.zeros(ops, np.int64), np.zeros((ops * launch.counts_banks, 3), int))
        self._unmerged: dict[int, Tally] = {}
        self._merged_shares = self._clusters_done = 0

    def run(self, expected_seconds: float = 0) -> Result:
        """Runs the grid. If it is expected to take long, the other threads start at once."""
        self._alone_until -= expected_seconds
        try:
            completed = self._run_in_order()
        finally:  # no thread may go on writing the user's arrays
            self._abandoned = True
            if self._ahead:
                wait([future for future in self._ahead if not future.cancel()])
        for runner in self._idle_runners:
            runner.retire()
        for tally in self._unmerged.values():
            if tally.refused_host:
                written = self._all_that_was_written()
                raise GuardedWriteError(tally.refused_host, written, self._clusters_done)
        for job in self._waiting:
            job.runner.count_instructions()
            self._unmerged[job.number] = job.tally
        for number in sorted(self._unmerged):
            self._merge(self._unmerged[number])
        written, printed = self._auditor.finish(self._total.outcomes), self._printed()
        drafts, outcomes = self._launch.program.drafts, self._total.outcomes
        self._total.forgive((Rule.LANE_RACE,), partial(involve_only_lane_0, drafts, outcomes))
        self._merge_notices(self._auditor.tally)
        for key, notice in self._total.notices.items():
            notice.deliver(self._reporter, self._total.counts[key])
        return Result(
            findings=self._reporter.findings,
            completed=completed,
            inexact=self._inexact(),
            banks=self._banks() if self._launch.counts_banks else {},
            instructions=self._total.instructions,
            waived=self._reporter.waived,
            printed=printed,
            kernel=self._launch.program.name,
            written=written,
            sampled=self._sample is not None,
        )

    def _all_that_was_written(self) -> Written:
        """Returns the bytes that the run has written, counting the shares that it has abandoned."""
        for job in (future.result() for future in self._ahead if not future.cancelled()):
            job.runner.hand_in(job.tally)
            if job.progress == Progress.RUNNING:
                job.runner.hand_in_the_rest()
        return self._auditor.finish(self._total.outcomes)

    def _run_in_order(self) -> bool:
        """Returns whether every cluster has run to its end.

        A cluster that keeps looking at one place in global memory may be waiting for a later one,
        so it is set aside, and that one starts.
        """
        ctas, job = self._launch.geometry.ctas, self._next_job()
        while job:
            while job.progress in (Progress.RUNNING, Progress.NEEDS_GRID_TURN):
                self._look_ahead()
                job.progress = job.runner.step(has_grid_turn=True, is_wanted_soon=self._threads > 1)
                if job.progress == Progress.DONE:
                    self._idle_runners.append(job.runner)
            if job.progress == Progress.STOPPED:
                self._unmerged[job.number] = job.tally
                self._count_done(job.runner.clusters_done(job.clusters))
                return False
            if job.progress == Progress.POLLING:
                job.progress = Progress.RUNNING
                self._waiting.append(job)
            else:
                self._finish(job)
            has_room = len(self._waiting) * ctas < MAX_RESIDENT_CTAS
            job = self._next_job() if has_room else None
            if not job and self._waiting:
                job = self._waiting.popleft()
        return True

    def _next_job(self) -> _Job | None:
        self._look_ahead()
        if self._ahead:
            job = self._ahead[0].result()
            self._ahead.popleft()
            job.runner.hand_in(job.tally)
            return job
        share = next(self._shares, None)
        return share and self._begin(*share)

    def _begin(self, number: int, clusters: range) -> _Job:
        try:
            runner = self._idle_runners.pop()
        except IndexError:
            runner = Runner(self._launch, self._auditor)
        return _Job(number, clusters, runner, runner.begin(clusters))

    def _look_ahead(self) -> None:
        """Keeps the other threads busy with the next shares."""
        if self._threads == 1 or time.perf_counter() < self._alone_until:
            return
        each = _AHEAD_IF_PAUSING if self._launch.program.may_need_grid_turn else _AHEAD
        while len(self._ahead) < each * self._threads and (share := next(self._shares, None)):
            self._ahead.append(pool_of(self._threads).submit(self._run_ahead, *share))

    def _run_ahead(self, number: int, clusters: range) -> _Job:
        job = self._begin(number, clusters)
        while job.progress == Progress.RUNNING and not self._abandoned:
            job.progress = job.runner.step(has_grid_turn=False, is_wanted_soon=False)
        if job.progress == Progress.DONE:
            self._idle_runners.append(job.runner)
        return job

    def _finish(self, job: _Job) -> None:
        """Merges the tallies that no earlier share's is missing before, and reports progress."""
        self._unmerged[job.number] = job.tally
        while self._merged_shares in self._unmerged:
            self._merge(self._unmerged.pop(self._merged_shares))
            self._merged_shares += 1
        self._count_done(len(job.clusters))

    def _count_done(self, clusters: int) -> None:
        first, self._clusters_done = self._clusters_done, self._clusters_done + clusters
        if self._report_progress:
            for done in range(first + 1, self._clusters_done + 1):
                self._report_progress(done, self._cluster_count)

    def _merge(self, tally: Tally) -> None:
        self._total.outcomes |= tally.outcomes
        if self._launch.counts_banks:
            self._total.bank_counts += tally.bank_counts
        self._total.instructions += tally.instructions
        self._total.add_printed(tally.printed)
        self._merge_notices(tally)

    def _merge_notices(self, tally: Tally) -> None:
        if tally.counts:
            self._total.counts.update(tally.counts)
        for key, notice in tally.notices.items():
            self._total.notices.setdefault(key, notice)
            self._total.sites.setdefault(key, set()).update(tally.sites.get(key, ()))

    def _inexact(self) -> list[Inexact]:
        """Returns one reason for each instruction."""
        labels = *self._unsettled(), *self._launch.program.inexact(self._total.outcomes)
        return sorted({label[:2]: label for label in labels}.values())

    def _unsettled(self) -> Iterator[Inexact]:
        """Yields the instructions whose values a race in global memory decides on a GPU."""
        for notice in self._auditor.tally.notices.values():
            if isinstance(notice.outcome, Rule) and notice.outcome.severity == "error":
                reason = f"timing decides what it finds or leaves ({notice.outcome})"
                yield Inexact(notice.site.line, notice.site.operation, reason)

    def _printed(self) -> str:
        """Returns what the kernel has printed, and writes it out. A GPU too does so at the end."""
        text = self._total.printed[:MAX_PRINTED_BYTES].decode(errors="replace")
        if len(self._total.printed) > MAX_PRINTED_BYTES:
            text += f"\n[tcsim keeps only the first {MAX_PRINTED_BYTES:,} bytes of printf.]\n"
        if text and self._launch.echoes and not self._launch.on_start:  # a replay is silent
            encoding = sys.stdout.encoding or "utf-8"
            print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
        return text

    def _banks(self) -> dict[int, BankCount]:
        by_line: dict[int, np.ndarray] = {}
        for pc in np.flatnonzero(self._total.bank_counts[:, 1]).tolist():
            line = self._launch.program.sites[pc].line
            by_line[line] = by_line.get(line, 0) + self._total.bank_counts[pc]
        return {line: BankCount(*counts.tolist()) for line, counts in sorted(by_line.items())}
