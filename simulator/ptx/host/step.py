"""One warp at one instruction, as Python sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tcsim.isa.instructions import Instruction
from tcsim.isa.smem_descriptor import without_reserved_bits
from tcsim.isa.targets import WARP_SIZE
from tcsim.machine import allocation, clocks
from tcsim.machine.core import Call
from tcsim.machine.dispatch import handler_for
from tcsim.machine.findings import Site
from tcsim.numerics.arrays import UNSIGNED, Array
from tcsim.ptx.engine.records import FLAG_SLOT, OUTPUT

if TYPE_CHECKING:
    from tcsim.ptx.host.cluster import Cluster


class Stop(Exception):
    """The launch cannot go on; a finding has said why."""


@dataclass
class Step:
    cluster: "Cluster"
    index: int  # of the warp, in the cluster
    active: int = 0

    def __post_init__(self) -> None:
        self.warp = self.cluster.run.warps[self.index]
        self.pc, self.registers = int(self.warp["pc"]), self.cluster.registers[self.index]
        self.draft = self.cluster.program.drafts[self.pc]
        cta, number, site = int(self.warp["cta"]), int(self.warp["number"]), self.draft.site
        self.call = Call(self.cluster.core, site.operation, cta, number, 1, False, site)

    @property
    def lanes(self) -> list[int]:
        return [lane for lane in range(WARP_SIZE) if self.active >> lane & 1]

    @property
    def thread(self) -> str:
        return self.cluster.thread_name(self.index, self.lanes[0])

    def number(self, row: int, lane: int = 0, bits: int = 32) -> int:
        return int(self.registers[row, lane]) % (1 << bits)

    def descriptor(self, word: int) -> int:
        return without_reserved_bits(word, self.cluster.core.target)

    def read(self, rows: Sequence[int], bits: int) -> Array:
        """[thread, register]."""
        return np.ascontiguousarray(self.registers[list(rows)].T.astype(UNSIGNED[bits // 8]))

    def write(self, rows: Sequence[int], values: Array) -> None:
        self.registers[list(rows)] = values.T

    def lend(self, rows: Sequence[int], role: int) -> None:
        """They are the results of the warp's latest work of that kind."""
        queue = self.call.agent(role)
        stamp = self.cluster.core.state.now[queue] - 1
        self.cluster.run.uses[self.index, list(rows)] = OUTPUT, queue, stamp, self.pc, False

    def issue(self, form: Instruction, **operands: Any) -> Any:
        handler = handler_for(form)
        if not (cta_group := getattr(form, "cta_group", 0)):
            return handler.run(self.call, form, **operands)
        with allocation.in_group(self.call, cta_group):
            return handler.run(self.call, form, **operands)

    def meets_peer(self) -> bool:
        """Whether the other CTA of the pair has come as far. If so, each learns from the other."""
        core, cta, warp = self.cluster.core, self.call.cta, self.call.first
        mine, theirs = (core.kept(_Meetings, x) for x in (cta, cta ^ 1))
        if not mine.waits:
            mine.waits, mine.count = True, mine.count + 1
            clocks.release(core.state, FLAG_SLOT, warp)
            clocks.complete(core.state, FLAG_SLOT)
        if cta | 1 < core.ctas and theirs.count < mine.count:
            return False
        mine.waits = False
        clocks.acquire(core.state, FLAG_SLOT, warp)
        return True

    def stop(self, rule: str, what: str, *related: Site) -> None:
        self.cluster.core.reporter.report(rule, self.draft.site, what, *related, fatal=True)
        raise Stop


@dataclass
class _Meetings:
    count: int = 0
    waits: bool = False


Action = Callable[[Step], Any]  # which returns whether the warp must try again
