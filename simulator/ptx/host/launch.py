"""Runs the clusters of a grid, one after another."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from tcsim.machine.findings import Reporter
from tcsim.ptx.engine import interpreter
from tcsim.ptx.host import deadlock
from tcsim.ptx.host.arguments import Memory
from tcsim.ptx.host.cluster import Cluster
from tcsim.ptx.host.geometry import Geometry
from tcsim.ptx.host.step import Step, Stop
from tcsim.ptx.lowering.program import Program
from tcsim.ptx.result import BankCount, Result

MAX_RESIDENT_CTAS = 256


@dataclass
class Launch:
    program: Program
    geometry: Geometry
    memory: Memory
    reporter: Reporter
    limit: int
    counts_banks: bool
    banks: dict[int, BankCount] = field(default_factory=dict)
    overwritten: set[int] = field(default_factory=set)  # wgmmas whose registers have been reported

    def __post_init__(self) -> None:
        self.ops, self._instructions = self.program.ops(), 0
        self._resident: deque[Cluster] = deque()

    def run(self, progress: Callable[[int, int], object] | None) -> Result:
        completed = False
        try:
            with suppress(Stop):
                self._run_all(progress)
                completed = True
        finally:
            for cluster in self._resident:
                self._retire(cluster, close=True)
        inexact = self.program.labels(self.ops["ran"].tolist())
        banks = dict(sorted(self.banks.items()))
        return Result(self.reporter.findings, completed, inexact, banks, self._instructions)

    def _retire(self, cluster: Cluster, close: bool) -> None:
        self._instructions += int(cluster.run.warps["executed"].sum())
        if close:
            cluster.close()

    def _run_all(self, progress: Callable[[int, int], object] | None) -> None:
        """A cluster that keeps looking at one place in global memory may be waiting for a later
        one, so it is set aside, and that one starts."""
        total, resident, started = math.prod(self.geometry.clusters), self._resident, 0
        status = interpreter.POLLING
        while True:
            if status == interpreter.FINISHED:
                if progress:
                    progress(started - len(resident) + 1, total)
                self._retire(resident[0], close=started == total)
                if started < total:
                    resident[0].start(started)
                    started += 1
                else:
                    resident.popleft()
                    if not resident:
                        return
            elif status == interpreter.POLLING:
                resident.rotate(-1)
                if started < total and len(resident) * self.geometry.ctas < MAX_RESIDENT_CTAS:
                    resident.appendleft(Cluster(self))
                    resident[0].start(started)
                    started += 1
            elif status == interpreter.DEADLOCKED:
                deadlock.report(resident[0])
                raise Stop
            elif status == interpreter.OVER_LIMIT:
                self._over_limit(resident[0])
            status = resident[0].advance()

    def _over_limit(self, cluster: Cluster) -> None:
        index = int(cluster.run.warps["executed"].argmax())
        rank, number = divmod(index, self.geometry.warps)
        Step(cluster, index).stop(
            "instruction-limit",
            f"is where warp {number} of {cluster.cta_name(rank)} is after {self.limit:,} "
            "instructions. If the loop does end, raise max_instructions.",
        )
