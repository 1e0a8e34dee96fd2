"""What every instruction runs against: the state, and checked access to it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tcsim.fragments.table import Layout, Table
from tcsim.isa.errors import InvalidOperand, user_frame
from tcsim.isa.formats import Format
from tcsim.isa.targets import Target
from tcsim.machine import hazards, operands
from tcsim.machine.findings import Reporter, Site
from tcsim.machine.state import (
    AGENTS_PER_CTA,
    LINE_BYTES,
    QUEUE,
    READ,
    SITE_BITS,
    WRITE,
    State,
    new_state,
)  # fmt: skip
from tcsim.numerics.arrays import Array

_VERBS = {READ: ("reads", "read"), WRITE: ("writes", "wrote")}


class Core:
    def __init__(self, target: Target, ctas: int, reporter: Reporter) -> None:
        self.target, self.ctas, self.reporter = target, ctas, reporter
        self.bytes_per_cta = target.shared_bytes
        self.sites: list[Site] = []
        self._site_numbers: dict[Site, int] = {}
        self.queues: dict[int, Any] = {}  # what a family keeps on the work that a warp has issued

    @cached_property
    def state(self) -> State:
        return new_state(self.ctas, self.bytes_per_cta)

    def memory(self, cta: int) -> Array:
        return self.state.memory[cta * self.bytes_per_cta :][: self.bytes_per_cta]

    def raw_view(self, cta: int, start: int, size: int) -> Array:
        """Writes through it cannot be seen, so all of it counts as written."""
        first = (cta * self.bytes_per_cta + start) // LINE_BYTES
        self.state.written[first : first + size // LINE_BYTES] = (1 << LINE_BYTES) - 1
        return self.memory(cta)[start : start + size]

    def number_of(self, site: Site) -> int:
        if site not in self._site_numbers:
            if len(self.sites) == 1 << SITE_BITS:
                raise InvalidOperand(f"One machine can tell {len(self.sites):,} call sites apart.")
            self._site_numbers[site] = len(self.sites)
            self.sites.append(site)
        return self._site_numbers[site]


class Region:
    """Elements of a CTA's memory that an instruction touches."""

    def __init__(self, bit_numbers: Table, format: Format) -> None:
        self.table, self.format = operands.flattened(bit_numbers), format
        self.lines = hazards.footprint(self.table, format.bits)
        self.end = -(-(int(self.table.max()) + format.bits) // 8)  # in bytes


@lru_cache(maxsize=1024)
def region_of(layout: Layout) -> Region:
    return Region(layout.bit_numbers, layout.format)


@dataclass
class Call:
    """One operation, by warps `warp` to `warp + warps` of a CTA."""

    core: Core
    operation: str
    cta: int
    warp: int
    warps: int
    synchronised: bool  # `execute`, which supplies the fences and waits that the operation needs

    @cached_property
    def site(self) -> Site:
        return Site(self.operation, *user_frame()[1:])

    @property
    def first(self) -> int:
        """The first warp's number as an agent."""
        return self.cta * AGENTS_PER_CTA + self.warp

    @property
    def queue(self) -> int:
        return self.first + QUEUE

    def report(self, rule: str, what: str, *related: Site) -> None:
        self.core.reporter.report(rule, self.site, what, *related)

    def synchronise(self) -> None:
        """Under `execute`, a barrier of all warps."""
        if self.synchronised:
            hazards.barrier(self.core.state, 0, self.core.ctas * AGENTS_PER_CTA)

    def load(self, region: Region) -> Array:
        """An ordinary read, checked."""
        self.synchronise()
        self.check(region, READ, self.first)
        self.record(region, READ, self.first)
        self.synchronise()
        return self.gather(region)

    def store(self, region: Region, elements: Array) -> None:
        self.synchronise()
        self.check(region, WRITE, self.first)
        self.record(region, WRITE, self.first)
        self.synchronise()
        self.scatter(region, elements)

    def check(self, region: Region, access: int, agent: int, subject: str = "") -> None:
        """Changes nothing, so an operation that is refused leaves the machine as it was."""
        core, verb = self.core, _VERBS[access][0] + (f" {subject} from" if subject else "")
        if region.end > core.target.shared_bytes:
            self.report(
                "out-of-bounds",
                f"{verb} shared memory up to byte {region.end - 1:#x}, and {core.target} has "
                f"{core.target.shared_bytes:#x} bytes. Check the address and the strides.",
            )
        lines = self._inside(region)
        missing, earlier, other, site, byte = hazards.find_conflict(
            core.state, lines, self._origin, access, agent, self.first, self.warps
        )
        if missing != hazards.NONE:
            that = core.sites[site]
            rule, mend = _diagnosis(missing, earlier, f"warp {other % QUEUE}", that)
            self.report(rule, f"{verb} shared byte {byte:#x}, {mend}", that)
        if (
            access == READ
            and (byte := hazards.first_unwritten(core.state, lines, self._origin)) >= 0
        ):
            self.report(
                "unwritten-read",
                f"{verb} shared byte {byte:#x}, which nothing has written. tcsim gives zeros; "
                "a GPU gives whatever was left there.",
            )

    def record(self, region: Region, access: int, agent: int) -> None:
        site = self.core.number_of(self.site)
        hazards.record(self.core.state, self._inside(region), self._origin, access, agent, site)

    def gather(self, region: Region, negate: bool = False) -> Array:
        return operands.gather(self._padded(region)[None], region.table, region.format, negate)

    def scatter(self, region: Region, elements: Array) -> None:
        memory, padded = self.core.memory(self.cta), self._padded(region)
        operands.scatter(elements, region.table, region.format, padded[None])
        if len(padded) > len(memory):
            memory[:] = padded[: len(memory)]

    @property
    def _origin(self) -> int:
        return self.cta * self.core.bytes_per_cta // LINE_BYTES

    def _inside(self, region: Region) -> hazards.Footprint:
        size = self.core.bytes_per_cta
        lines = region.lines
        return lines if region.end <= size else lines[lines[:, 0] < size // LINE_BYTES]

    def _padded(self, region: Region) -> Array:
        """When findings are only collected, bytes out of bounds read as zero and are not kept."""
        memory = self.core.memory(self.cta)
        excess = region.end - len(memory)
        return memory if excess <= 0 else np.pad(memory, (0, excess + -excess % LINE_BYTES))


def _diagnosis(missing: int, earlier: int, warp: str, site: Site) -> tuple[str, str]:
    does, did = _VERBS[earlier]
    if missing == hazards.UNFENCED:
        return "missing-proxy-fence", (
            f"which {site} wrote with no proxy fence since. The writers need fence.proxy.async, "
            "and then a barrier."
        )
    if missing == hazards.UNFINISHED:
        rule = "pending-operand-rewritten" if earlier == READ else "race"
        return rule, f"which the pending {site} still {does}. Commit it and wait for it first."
    return "race", f"which {warp} {did} in {site}, with no barrier in between."
