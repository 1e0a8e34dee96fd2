"""What every instruction runs against: the state, and checked access to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tcsim.fragments.table import Layout
from tcsim.isa.errors import InvalidOperand, user_frame
from tcsim.isa.evidence import Evidence
from tcsim.isa.targets import MAX_WARPS, Target
from tcsim.machine import clocks, hazards, operands
from tcsim.machine.findings import Reporter, Site
from tcsim.machine.regions import Region, describe_byte, region_of
from tcsim.machine.state import (
    AGENTS_PER_CTA,
    LINE_BYTES,
    READ,
    SITE_BITS,
    WARP,
    WRITE,
    State,
    bytes_per_cta,
    new_state,
    tensor_start,
)  # fmt: skip
from tcsim.numerics.arrays import Array

Record = TypeVar("Record")

_VERBS = {READ: ("reads", "read"), WRITE: ("writes", "wrote")}
_UPPER_HALVES = Evidence(
    "assumed", "no source says what a 16-bit write leaves there, and tcsim keeps the old bits"
)


class Core:
    def __init__(self, target: Target, ctas: int, reporter: Reporter) -> None:
        self.target, self.ctas, self.reporter = target, ctas, reporter
        self.bytes_per_cta = bytes_per_cta(target)
        self.sites: list[Site] = []
        self.operations = 0
        self.viewed: set[tuple[int, int]] = set()  # the CTA and the start of each raw view
        self._site_numbers: dict[Site, int] = {}
        self._records: dict[object, Any] = {}

    @cached_property
    def state(self) -> State:
        return new_state(self.ctas, self.target)

    def kept(self, kind: Callable[[], Record], key: object = None) -> Record:
        """What a family of instructions remembers beside the state, made on first use."""
        if (kind, key) not in self._records:
            self._records[kind, key] = kind()
        return self._records[kind, key]  # type: ignore[no-any-return]

    def raw_view(self, cta: int, start: int, size: int) -> Array:
        """Writes through it cannot be seen, so all of it counts as written."""
        first = cta * self.bytes_per_cta + start
        lines = slice(first // LINE_BYTES, (first + size) // LINE_BYTES)
        self.viewed.add((cta, start))
        self.state.written[lines] = (1 << LINE_BYTES) - 1
        return self.state.memory[first : first + size]

    def number_of(self, site: Site) -> int:
        if site not in self._site_numbers:
            if len(self.sites) == 1 << SITE_BITS:
                raise InvalidOperand(f"One machine can tell {len(self.sites):,} call sites apart.")
            self._site_numbers[site] = len(self.sites)
            self.sites.append(site)
        return self._site_numbers[site]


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

    def agent(self, role: int) -> int:
        return self.first + role * MAX_WARPS

    def report(self, rule: str, what: str, *related: Site) -> None:
        self.core.reporter.report(rule, self.site, what, *related)

    def region(self, layout: Layout) -> Region:
        return region_of(layout, self.core.target)

    def synchronise(self) -> None:
        """Under `execute`, a barrier of all warps, with tcgen05's fences around it."""
        if self.synchronised:
            everyone = self.core.state, 0, self.core.ctas * AGENTS_PER_CTA
            if self.core.target.has_tensor_memory:
                clocks.fence_before_sync(*everyone)
            clocks.barrier(*everyone)
            if self.core.target.has_tensor_memory:
                clocks.fence_after_sync(*everyone)

    def load(self, region: Region) -> Array:
        """An ordinary read, checked."""
        self._ordinary(region, READ)
        return self.gather(region)

    def store(self, region: Region, elements: Array) -> None:
        self._ordinary(region, WRITE)
        self.scatter(region, elements)

    def _ordinary(self, region: Region, access: int) -> None:
        self.synchronise()
        self.check(region, access)
        self.record(region, access)
        self.synchronise()

    def check(
        self, region: Region, access: int, role: int = WARP, subject: str = "", follows: int = 0
    ) -> None:
        """Changes nothing, so an operation that is refused leaves the machine as it was."""
        state, target, origin = self.core.state, self.core.target, self._origin(region)
        verb = _VERBS[access][0] + f" {subject} at" * bool(subject)
        self._check_bounds(region, verb)

        def at(byte: int) -> str:
            return f"{verb} {describe_byte(byte, target, region.ctas > 1)}"

        missing, earlier, other, site, byte = hazards.find_conflict(
            state, region.lines, origin, region.in_tensor, access, self.agent(role), follows,
            self.first, self.warps,
        )  # fmt: skip
        if missing != hazards.NOTHING:
            that = self.core.sites[site]
            rule, mend = _diagnosis(missing, earlier, f"warp {other % MAX_WARPS}", that)
            self.report(rule, f"{at(byte)}, {mend}", that)
        if access == WRITE:
            return
        if (byte := hazards.first_unwritten(state, region.lines, origin)) >= 0:
            self.report(
                "unwritten-read",
                f"{at(byte)}, which nothing has written. A GPU gives whatever was left there.",
            )
        if region.in_tensor and hazards.reads_unspecified(state, region.lines, origin):
            _UPPER_HALVES.warn_if_assumed(f"What {self.operation} reads in a cell's upper half")

    def record(self, region: Region, access: int, role: int = WARP) -> None:
        state, origin, site = self.core.state, self._origin(region), self.core.number_of(self.site)
        hazards.record(state, region.lines, origin, access, self.agent(role), site)

    def doubt_upper_halves(self, region: Region) -> None:
        hazards.doubt_upper_halves(self.core.state, region.lines, self._origin(region))

    def gather(self, region: Region, negate: bool = False) -> Array:
        return operands.gather(self._memory(region), region.table, region.format, negate)

    def scatter(self, region: Region, elements: Array) -> None:
        operands.scatter(elements, region.table, region.format, self._memory(region))
        if region.beyond is not None:  # such bytes read as zero, when findings are only collected
            void = slice(self.core.target.shared_bytes, tensor_start(self.core.target))
            self.core.state.memory.reshape(self.core.ctas, -1)[:, void] = 0

    def _check_bounds(self, region: Region, verb: str) -> None:
        target = self.core.target
        if region.beyond is not None:
            self.report(
                "out-of-bounds",
                f"{verb} shared memory up to byte {region.beyond:#x}, and {target} has "
                f"{target.shared_bytes:#x} bytes. Check the address and the strides.",
            )
        if region.in_tensor:
            cta = self._first_cta(region)
            stray = region.columns & ~self.core.state.allocated[cta : cta + region.ctas]
            if stray.any():
                offset, column = np.argwhere(stray)[0].tolist()
                self.report(
                    "unallocated-tmem",
                    f"{verb} tensor-memory column {column} of CTA {cta + offset}, which is not "
                    "allocated. Use columns that tcgen05.alloc has given.",
                )

    def _first_cta(self, region: Region) -> int:
        if region.ctas > self.core.ctas:
            raise InvalidOperand(f"{self.operation} spans two CTAs: make the Machine with ctas=2.")
        if region.in_tensor and not self.core.target.has_tensor_memory:
            raise InvalidOperand(f"{self.core.target} has no tensor memory.")
        return self.cta if region.ctas == 1 else 0

    def _origin(self, region: Region) -> int:
        return self._first_cta(region) * self.core.bytes_per_cta // LINE_BYTES

    def _memory(self, region: Region) -> Array:
        return self.core.state.memory[None, self._origin(region) * LINE_BYTES :]


def _diagnosis(missing: int, earlier: int, warp: str, site: Site) -> tuple[str, str]:
    does, did = _VERBS[earlier]
    match missing:
        case hazards.THREAD_FENCE:
            return "missing-tcgen05-fence", (
                f"which {site} {did}. The barrier or wait between them needs "
                "tcgen05.fence::before_thread_sync (or a commit) before it, and "
                "tcgen05.fence::after_thread_sync after it."
            )
        case hazards.PIPELINE:
            return "unordered-tcgen05", (
                f"which the pending {site} {does}. PTX does not keep this pair in issue order."
            )
        case hazards.PROXY_FENCE:
            return "missing-proxy-fence", (
                f"which {site} wrote with no proxy fence since. The writers need "
                "fence.proxy.async, and then a barrier."
            )
        case hazards.WAIT:
            rule = "pending-operand-rewritten" if earlier == READ else "race"
            return rule, f"which the pending {site} still {does}. Wait for it first."
    return "race", f"which {warp} {did} in {site}, with no barrier in between."
