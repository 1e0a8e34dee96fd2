"""Spares a long launch the audit of the arrays that it only reads, since those reads cannot race.

The launch starts with a guess of its outputs: the arguments that its kernel wrote the last time.
The other arguments are its inputs, and every array but the outputs is guarded against writes. If
the kernel writes to one, the run is undone, and starts again with that array among the outputs.
So a guess changes only the time that a launch takes.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from tcsim.machine.address_space import SEGMENT_SHIFT, Space, merged
from tcsim.machine.findings import Reporter
from tcsim.numerics.arrays import Array
from tcsim.numerics.raw import bytes_at
from tcsim.numerics.threads import thread_count
from tcsim.ptx.host.grid import GridRun, GuardedWriteError
from tcsim.ptx.host.launch import Launch
from tcsim.ptx.lowering.program import Program
from tcsim.ptx.result import Result, Written

_LEAST_CTAS = 16  # a smaller launch gains less than the guess costs
# With no guess yet, each output costs one cluster's time. That must be a small part of the whole.
_LEAST_CLUSTERS_PER_THREAD = 12
_ATTEMPTS = 4
_MOST_BYTES_PER_CTA = 1 << 20  # of an array that is worth copying or looking through

Progress = Callable[[int, int], object]

# For each kernel, the 64-bit words of its parameters that have pointed to its outputs.
_output_words: WeakKeyDictionary[Program, frozenset[int]] = WeakKeyDictionary()
_unpredictable: WeakSet[Program] = WeakSet()  # kernels that write where no parameter points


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
    ctas = min(clusters * launch.geometry.ctas, launch.sample or math.inf)
    if ctas < _LEAST_CTAS or program in _unpredictable:
        return GridRun(launch, reporter, progress).run()
    memory, progress = _Memory(launch, ctas * _MOST_BYTES_PER_CTA), progress and _rising(progress)
    is_long = clusters >= _LEAST_CLUSTERS_PER_THREAD * thread_count()
    result = None
    if is_long or program in _output_words:
        result = _try_guesses(memory, reporter, progress)
    result = result or GridRun(launch, reporter, progress).run()
    _remember(program, {word for word, x in memory.arguments.items() if x.meets(result.written)})
    return result


def _try_guesses(memory: "_Memory", reporter: Reporter, progress: Progress | None) -> Result | None:
    """Returns the launch's result, or None with its memory as it was."""
    program, arguments = memory.launch.program, memory.arguments
    for _ in range(_ATTEMPTS):
        outputs = {arguments[word] for word in _output_words.get(program, ()) if word in arguments}
        if not all(map(memory.is_small, outputs)):
            return None
        backup = _Backup(memory.launch, outputs)
        try:
            return GridRun(memory.guarded_but_for(outputs), reporter, progress).run()
        except GuardedWriteError as refusal:
            backup.restore(refusal.written)
            output = memory.span_at(refusal.host)
        if output not in arguments.values():
            _unpredictable.add(program)
            break
        _remember(program, {word for word, span in arguments.items() if span == output})
    return None


def _remember(program: Program, words: set[int]) -> None:
    _output_words[program] = _output_words.get(program, frozenset()) | words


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

    def __init__(self, launch: Launch, most_bytes: float) -> None:
        self.launch, self._most_bytes, table = launch, most_bytes, launch.mappings
        starts, ends, self._hosts = map(table.column, ("start", "end", "host"))
        bounds = zip(self._hosts.tolist(), (self._hosts + ends - starts).tolist(), strict=True)
        self._spans = [_Span(*span) for span in merged(bounds)]
        own = starts.searchsorted(Space.PARAM << SEGMENT_SHIFT)
        size = int(ends[own] - starts[own])
        words = bytes_at(int(self._hosts[own]), size - size % 8).view(np.int64)
        rows = starts.searchsorted(words, "right") - 1
        self.arguments = {
            word: self.span_at(int(self._hosts[rows[word]]))
            for word in np.flatnonzero((rows >= 0) & (words < ends[rows])).tolist()
        }

    def span_at(self, host: int) -> _Span:
        return self._spans[bisect_right(self._spans, host, key=lambda span: span.start) - 1]

    def is_small(self, span: _Span) -> bool:
        return span.end - span.start <= self._most_bytes

    def guarded_but_for(self, outputs: Collection[_Span]) -> Launch:
        table = self.launch.mappings.copy(len(self.launch.mappings))
        inputs = [x for x in set(self.arguments.values()) if x not in outputs and self._is_plain(x)]
        writable, is_output = table.column("writable"), self._lie_in(outputs)
        table.column("is_guarded")[:] = writable & ~is_output
        table.column("is_input")[:] = self._lie_in(inputs)
        writable &= is_output
        return replace(self.launch, mappings=table)

    def _lie_in(self, spans: Collection[_Span]) -> Array:
        """Returns whether each mapping lies in one of the spans."""
        bounds = np.array(sorted(spans), np.int64).ravel()
        return np.asarray(bounds.searchsorted(self._hosts, "right") % 2 == 1)

    def _is_plain(self, span: _Span) -> bool:
        """Returns whether only a write of this launch could make a read of a span a finding."""
        flags = (x.view(bool) for _, x in _flags_in(self.launch, span))
        is_written = all(self.is_small(span) and x.all() for x in flags)
        return is_written and not span.meets(self.launch.earlier_output)


def _flags_in(launch: Launch, span: _Span) -> Iterator[tuple[int, Array]]:
    """Yields the flags that the launch's `unwritten` has for a span, each with its first host."""
    for record in launch.unwritten:
        start, end = max(span.start, record.start), min(span.end, record.end)
        if start < end:
            yield start, record.flags[start - record.start : end - record.start]


class _Backup:
    """What the outputs hold before a run, and which of their bytes count as written."""

    def __init__(self, launch: Launch, outputs: Collection[_Span]) -> None:
        parts = [(start, bytes_at(start, end - start)) for start, end in outputs]
        parts += [part for span in outputs for part in _flags_in(launch, span)]
        self._parts = [(host, content, content.copy()) for host, content in parts]

    def restore(self, written: Written) -> None:
        """Undoes those writes. Other bytes stay, since another thread's launch may own them."""
        for host, content, saved in self._parts:
            ranges = np.column_stack((written.starts, written.ends)) - host
            for start, end in ranges.clip(0, len(content)).tolist():
                content[start:end] = saved[start:end]
