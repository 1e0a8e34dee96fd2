"""Shares the compilation of many routines with other processes, since Numba uses one core.

Such a process reads symbols from its standard input, and answers each with its machine code. It
ends when that input does, so it never outlives the process that has started it by long.
"""

import gc
import importlib
import os
import pickle
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen

from tcsim.numerics import machine_code
from tcsim.numerics.machine_code import ROUTINE_PREFIX, MachineCode
from tcsim.numerics.threads import thread_count

_MOST_HELPERS = 3  # each takes 200 MB, and a test suite may have many processes that start some
_LEAST_FOR_A_HELPER = 6  # routines; it takes as long to start as a few of them take to compile
_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Batch:
    """Finds the code of some routines and of their callees, in the cache or by compiling it."""

    def __init__(self, compile_here: Callable[[str], MachineCode]) -> None:
        self._compile_here = compile_here
        self._found: dict[str, MachineCode] = {}
        self._wanted: set[str] = set()
        self._queue: deque[str] = deque()
        self._changed = threading.Condition()
        self._processes: list[Popen[bytes]] = []
        self._threads: list[threading.Thread] = []  # which talk to them
        self._is_over = False

    def run(self, symbols: Iterable[str]) -> dict[str, MachineCode]:
        self._want(symbols)
        try:
            while symbol := self._take():
                self._start_helpers()
                self._accept(symbol, self._compile_here(symbol))
        finally:
            self._stop_helpers()
        return self._found

    def _want(self, symbols: Iterable[str]) -> None:
        for symbol in symbols:
            if symbol in self._wanted or machine_code.is_loaded(symbol):
                continue
            self._wanted.add(symbol)
            if code := machine_code.from_cache(symbol):
                self._found[symbol] = code
                self._want(code.callees)
            else:  # callees come first, so that no long chain of them is left for the end
                self._queue.appendleft(symbol)

    def _take(self) -> str | None:
        """Waits for a routine to compile, and returns None once there can be no more."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._queue or self._is_over or len(self._found) == len(self._wanted)
            )
            return self._queue.popleft() if self._queue and not self._is_over else None

    def _accept(self, symbol: str, code: MachineCode) -> None:
        with self._changed:
            self._found[symbol] = machine_code.to_cache(symbol, code)
            self._want(code.callees)
            self._changed.notify_all()

    def _start_helpers(self) -> None:
        wanted = min(thread_count() - 1, _MOST_HELPERS, len(self._queue) // _LEAST_FOR_A_HELPER)
        # Without `site`, none of the user's start-up code runs.
        command = [str(sys.executable), "-I", "-S", "-c", _SERVE, *map(str, sys.path)]
        with suppress(OSError, RuntimeError):  # with no process or thread, this one does it all
            while len(self._processes) < wanted:
                self._processes.append(Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL))
                thread = threading.Thread(target=self._feed, args=self._processes[-1:], daemon=True)
                thread.start()
                self._threads.append(thread)

    def _feed(self, process: Popen[bytes]) -> None:
        """Keeps a helper busy. If it fails, its routine goes back, and shows its error here."""
        assert process.stdin
        assert process.stdout
        symbol = None
        with suppress(Exception):
            is_alike = pickle.load(process.stdout) == machine_code.entry_path()
            while is_alike and (symbol := self._take()):
                os.write(process.stdin.fileno(), f"{symbol}\n".encode())
                self._accept(symbol, pickle.load(process.stdout))
        with self._changed:
            self._queue.extend([symbol] if symbol else [])
            self._changed.notify_all()

    def _stop_helpers(self) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()
        for process in self._processes:
            process.kill()
        for thread in self._threads:
            thread.join()
        for process in self._processes:
            process.communicate()


def serve() -> None:
    """Runs a helper. Its first answer tells its sources and its CPU, which must be the same."""
    gc.disable()  # which would take a tenth of its short life

    def answer(content: object) -> None:
        pickle.dump(content, sys.stdout.buffer)
        sys.stdout.buffer.flush()

    answer(machine_code.entry_path())
    for line in sys.stdin:
        module, _, name = line.strip().removeprefix(ROUTINE_PREFIX).rpartition(".")
        answer(getattr(importlib.import_module(module), name).compile())
