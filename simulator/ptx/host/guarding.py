"""Spares a long launch the audit of the arrays that it only reads, since those reads cannot race.

The launch starts with a guess of its outputs: the arguments that its kernel wrote the last time.
The other arguments are its inputs, and every array but the outputs is guarded against writes. If
the kernel writes to one, the run is undone, and starts again with that array among the outputs.
So a guess changes only the time that a launch takes.
"""

import math
import time
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tcsim.machine.address_space import SEGMENT_SHIFT, Space, merged
from tcsim.machine.findings import Reporter
from tcsim.numerics.arrays import Array
from tcsim.numerics.raw import bytes_at
from tcsim.numerics.threads import run_chunks, thread_count
from tcsim.ptx.host.grid import GridRun, GuardedWriteError
from tcsim.ptx.host.launch import Launch
from tcsim.ptx.lowering.program import Program
from tcsim.ptx.result import Result, Written

_LEAST_CTAS = 16  # a smaller launch gains less than the guess costs
# With no guess yet, each output costs one cluster's time. That must be a small part of the whole.
_LEAST_CLUSTERS_PER_THREAD = 12
_MOST_WASTED = 0.25  # of a launch's time, after which it guesses no more
# The size of an array that is worth copying or looking through, for each second of the launch.
_BYTES_PER_SECOND, _MOST_BYTES = 200e6, 1 << 30
_COPIED_AT_ONCE = 4 << 20  # bytes

Progress = Callable[[int, int], object]


@dataclass
class _History:
    """What a kernel's runs have shown."""

    output_words: frozenset[int] = frozenset()  # the words of its parameters that point to outputs
    seconds_per_cluster: float = 0
    is_unpredictable: bool = False  # it has written where no parameter points

    def learn(self, output_words: set[int], seconds_per_cluster: float) -> None:
        self.output_words |= output_words
        self.seconds_per_cluster = seconds_per_cluster


_histories: WeakKeyDictionary[Program, _History] = WeakKeyDictionary()


class _Span(NamedTuple):
    """The host addresses of an array, or of several that overlap."""

    start: int
    end: int

    def meets(self, written: Written | None) -> bool:
        if written is None:
            return False
        before = written.ends.searchsorted(self.start, "right")
        return bool(before < written.starts.searchsorted(self.end))


def run_guarded(launch: Launch, reporter: Reporter, progress: Progress | None) -> Result:
    """Runs a launch, with the result that `GridRun` gives."""
    program, clusters = launch.program, math.prod(launch.geometry.clusters)
    if clusters * launch.geometry.ctas < _LEAST_CTAS or launch.sample:
        return GridRun(launch, reporter, progress).run()
    history, memory = _histories.setdefault(program, _History()), _Memory(launch)
    progress, wasted = _rising(progress) if progress else None, 0.0
    while True:
        attempt, backup = launch, _Backup(launch, ())
        expected = history.seconds_per_cluster * clusters
        if _can_guess(history, program, clusters) and wasted <= _MOST_WASTED * expected:
            most_bytes = min(_BYTES_PER_SECOND * expected, _MOST_BYTES)
            attempt, backup = memory.guess(history.output_words, most_bytes)
        run = GridRun(attempt, reporter, progress)  # which compiles, before the clock starts
        start = time.perf_counter()
        try:
            result = run.run(expected)
        except GuardedWriteError as refusal:
            seconds, words = time.perf_counter() - start, memory.words_into(refusal.host)
            backup.restore(refusal.written)
            history.learn(words, seconds / (refusal.clusters_done + thread_count()))
            history.is_unpredictable |= not words
            wasted += seconds
        else:
            seconds = time.perf_counter() - start
            history.learn(memory.words_meeting(result.written), seconds / clusters)
            return result


def _can_guess(history: _History, program: Program, clusters: int) -> bool:
    is_long = clusters >= _LEAST_CLUSTERS_PER_THREAD * thread_count()
    # A kernel with atomics often has an output that only its last cluster writes.
    can_find_out = is_long and not program.may_need_grid_turn
    return (can_find_out or bool(history.output_words)) and not history.is_unpredictable


def _rising(progress: Progress) -> Progress:
    """Returns a function that passes on only those counts that an undone run has not."""
    highest = 0

    def report(done: int, total: int) -> None:
        nonlocal highest
        if done > highest:
            highest = done
            progress(done, total)

    return report


class _Memory:
    """A launch's arrays, and those of them that its parameters point into."""

    def __init__(self, launch: Launch) -> None:
        self._launch, table = launch, launch.mappings
        starts, ends, self._hosts = map(table.column, ("start", "end", "host"))
        bounds = zip(self._hosts.tolist(), (self._hosts + ends - starts).tolist(), strict=True)
        self._spans = [_Span(*span) for span in merged(bounds)]
        own = starts.searchsorted(Space.PARAM << SEGMENT_SHIFT)
        size = int(ends[own] - starts[own])
        words = bytes_at(int(self._hosts[own]), size - size % 8).view(np.int64)
        rows = starts.searchsorted(words, "right") - 1
        self._arguments = {
            word: self._span_at(int(self._hosts[rows[word]]))
            for word in np.flatnonzero((rows >= 0) & (words < ends[rows])).tolist()
        }

    def words_into(self, host: int) -> set[int]:
        return {word for word, span in self._arguments.items() if span == self._span_at(host)}

    def words_meeting(self, written: Written | None) -> set[int]:
        return {word for word, span in self._arguments.items() if span.meets(written)}

    def guess(self, output_words: Collection[int], most_bytes: float) -> tuple[Launch, "_Backup"]:
        """Returns the launch with its guards, or as it is if they would not pay."""
        launch, arguments = self._launch, self._arguments
        outputs = {span for word, span in arguments.items() if word in output_words}
        if sum(end - start for start, end in outputs) > most_bytes:
            return launch, _Backup(launch, ())
        inputs = [x for x in {*arguments.values()} - outputs if self._needs_no_audit(x, most_bytes)]
        if outputs and not inputs:
            return launch, _Backup(launch, ())
        table = launch.mappings.copy(len(launch.mappings))
        writable, is_output = table.column("writable"), self._lie_in(outputs)
        table.column("is_guarded")[:] = writable & ~is_output
        table.column("is_input")[:] = self._lie_in(inputs)
        writable &= is_output
        return replace(launch, mappings=table), _Backup(launch, outputs)

    def _span_at(self, host: int) -> _Span:
        return self._spans[bisect_right(self._spans, host, key=lambda span: span.start) - 1]

    def _lie_in(self, spans: Collection[_Span]) -> Array:
        """Returns whether each mapping lies in one of the spans: after a start, and not its end."""
        bounds = np.array(sorted(spans), np.int64).ravel()
        return np.asarray(bounds.searchsorted(self._hosts, "right") % 2 == 1)

    def _needs_no_audit(self, span: _Span, most_bytes: float) -> bool:
        """Returns whether only a write of this launch could make a read of a span a finding."""
        flags = (x.view(bool) for _, x in _flags_in(self._launch, span))
        is_written = all(len(x) <= most_bytes and x.all() for x in flags)
        return is_written and not span.meets(self._launch.earlier_output)


def _flags_in(launch: Launch, span: _Span) -> Iterator[tuple[int, Array]]:
    """Yields the flags that the launch's `unwritten` has for a span, each with its first host."""
    for record in launch.unwritten:
        start, end = max(span.start, record.start), min(span.end, record.end)
        if start < end:
            yield start, record.flags[start - record.start : end - record.start]


def _copy_of(content: Array) -> Array:
    """Returns a copy of some bytes, made on all threads, which would otherwise wait for it."""
    saved = np.empty_like(content)

    def copy(first: int, end: int) -> None:
        saved[first:end] = content[first:end]

    run_chunks(copy, len(content), _COPIED_AT_ONCE, lengthy=False)
    return saved


class _Backup:
    """What the outputs hold before a run, and which of their bytes count as written."""

    def __init__(self, launch: Launch, outputs: Collection[_Span]) -> None:
        parts = [(start, bytes_at(start, end - start)) for start, end in outputs]
        parts += [part for span in outputs for part in _flags_in(launch, span)]
        self._parts = [(host, content, _copy_of(content)) for host, content in parts]

    def restore(self, written: Written) -> None:
        """Undoes those writes. Other bytes stay, since another thread's launch may own them."""
        for host, content, saved in self._parts:
            ranges = np.column_stack((written.starts, written.ends)) - host
            for start, end in ranges.clip(0, len(content)).tolist():
                content[start:end] = saved[start:end]
