"""Runs a launch again from the same memory, with chosen instructions passing through Python.

A cluster that is observed gets its own table of instructions, in which the chosen ones have a
callback for their handler. The interpreter knows nothing of this, so observing changes no
schedule, and costs nothing when it is off.
"""

import ctypes
import warnings
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

import numpy as np

from tcsim.machine.causes import stopping_grades
from tcsim.machine.findings import Reporter
from tcsim.numerics.records import Records
from tcsim.ptx.debugging.memory import GlobalMemory
from tcsim.ptx.debugging.steps import ClusterView, ObservedStep
from tcsim.ptx.engine.cluster import Cluster, Pause
from tcsim.ptx.engine.ops import Op, OpKind
from tcsim.ptx.host.grid import GridRun
from tcsim.ptx.host.launch import Launch

_Handler = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4)
_ScalarKernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)

After = Callable[[int], None]  # takes the mask of the lanes that have run the instruction


class Observer(Protocol):
    """Looks at some instructions of one cluster."""

    @property
    def pcs(self) -> frozenset[int]: ...

    def before(self, step: ObservedStep) -> After | None:
        """Sees an instruction that is about to be tried, and returns what to do if it runs."""


ObserverFor = Callable[[ClusterView], Observer | None]


@cache
def scalar_kernel(address: int) -> Any:
    """Returns the compiled code of a scalar instruction, as a function that Python can call."""
    return _ScalarKernel(address)


class Replays:
    """Keeps what the memory of a launch holds before its first run."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.memory = launch, GlobalMemory(launch)
        self.initial = self.memory.saved()

    def run(self, observer_for: ObserverFor, until: Collection[int] = ()) -> None:
        """Runs the launch again, and then puts back what the memory held.

        It stops early once the clusters with the indexes in `until` have ended.
        """
        final, replay = self.memory.saved(), _Replay(self.launch, observer_for, until)
        try:
            self.memory.restore(self.initial)
            # Python drops an exception that leaves a callback, and Ctrl-C raises one on the main
            # thread only.
            with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(1) as pool:
                try:
                    pool.submit(replay.run).result()
                finally:
                    replay.stop()
        finally:
            self.memory.restore(final)


class _Replay:
    def __init__(self, launch: Launch, observer_for: ObserverFor, until: Collection[int]) -> None:
        self._launch, self._observer_for, self._awaited = launch, observer_for, set(until)
        self._callback = _Handler(self._call)
        self._address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        self._tables: dict[frozenset[int], Records[Op]] = {}
        self._running: dict[int, tuple[ClusterView, Observer | None]] = {}  # by address
        self._stopped = False
        self._error: Exception | None = None
        ops = launch.program.ops
        self._originals = np.column_stack(
            [ops.column(x) for x in ("kind", "code", "rows")]
        ).tolist()

    def run(self) -> None:
        reporter = Reporter("collect", (), strict=False)
        launch = replace(
            self._launch, stopping_grades=stopping_grades(reporter), on_start=self._start
        )
        GridRun(launch, reporter, None).run()
        if self._error:
            raise self._error

    def stop(self) -> None:
        self._stopped = True
        for view, _ in list(self._running.values()):
            view.cluster.log.stopped = True

    def _start(self, cluster: Cluster, index: int) -> None:
        previous = self._running.get(cluster.location)
        if previous and previous[0].index in self._awaited:
            self._awaited.remove(previous[0].index)
            self._stopped |= not self._awaited
        view = ClusterView(self._launch, cluster, index)
        observer = self._observer_for(view)
        self._running[cluster.location] = view, observer
        cluster.ops = self._table(observer.pcs if observer else frozenset())
        if self._stopped:
            self.stop()

    def _table(self, pcs: frozenset[int]) -> Records[Op]:
        if pcs not in self._tables:
            ops = self._launch.program.ops
            table = self._tables[pcs] = Records(Op, len(ops))
            table.words[:] = ops.words
            table.column("holders")[:] = table.column("rows")
            table.column("kind")[list(pcs)] = OpKind.HANDLED
            table.column("code")[list(pcs)] = self._address
        return self._tables[pcs]

    def _call(self, cluster: int, warp: int, operands: int, active: int) -> int:
        """Stands in for a handler, so it returns the lanes that must stay at the instruction."""
        view, observer = self._running[cluster]
        if self._stopped or not observer:
            return active
        try:
            step = view.step(warp, active)
            after, (kind, code, rows) = observer.before(step), self._originals[step.pc]
            staying = 0
            if kind == OpKind.SCALAR:
                scalar_kernel(code)(step.warp.registers, rows, active)
            else:
                staying = int(_Handler(code)(cluster, warp, operands, active))
                if view.cluster.pause != Pause.NONE or view.cluster.log.stopped:
                    return staying
            if after and active & ~staying:
                after(active & ~staying)
        except Exception as error:  # `run` raises it, on the other side of the compiled code
            self._error = error
            self.stop()
            return active
        return staying
