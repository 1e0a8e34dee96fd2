"""What every instruction runs against: the state, and checked access to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tcsim.fragments.table import Layout
from tcsim.isa.errors import InvalidOperand, user_frame
from tcsim.isa.evidence import Evidence
from tcsim.isa.targets import MAX_WARPS, Target
from tcsim.machine import clocks, conflicts, hazards, operands
from tcsim.machine.findings import Reporter, Site
from tcsim.machine.regions import Region, describe_byte, region_of
from tcsim.machine.state import (
    AGENTS_PER_CTA,
    LINE_BYTES,
    READ,
    SITE_BITS,
    SWIZZLES,
    WARP,
    WRITE,
    State,
    bytes_per_cta,
    new_state,
    tensor_start,
)  # fmt: skip
from tcsim.numerics.arrays import Array

Record = TypeVar("Record")

_UPPER_HALVES = Evidence(
    "assumed", "no source says what a 16-bit write leaves there, and tcsim keeps the old bits"
)


class Core:
    def __init__(
        self, target: Target, ctas: int, reporter: Reporter, sites: Sequence[Site] = ()
    ) -> None:
        self.target, self.ctas, self.reporter = target, ctas, reporter
        self.bytes_per_cta = bytes_per_cta(target)
        self.shared_bytes = target.shared_bytes  # a launch has only what it asks for
        self.sites = list(sites)
        self.operations = 0
        self.viewed: set[tuple[int, int]] = set()  # the CTA and the start of each raw view
        self._site_numbers = {site: number for number, site in enumerate(sites)}
        self._records: dict[object, Any] = {}

    @cached_property
    def state(self) -> State:
        return new_state(self.ctas, self.target)

    def kept(self, kind: Callable[[], Record], key: object = None) -> Record:
        """What a family of instructions remembers beside the state, made on first use."""
        if (kind, key) not in self._records:
            self._records[kind, key] = kind()
        return self._records[kind, key]  # type: ignore[no-any-return]

    def forget(self) -> None:
        self._records.clear()

    def past_the_end(self, verb: str, end: int) -> str:
        owner = self.target if self.shared_bytes == self.target.shared_bytes else "the CTA"
        return (
            f"{verb} shared memory up to byte {end - 1:#x}, and {owner} has "
            f"{self.shared_bytes:#x} bytes. Check the address and the strides."
        )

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
    in_kernel: Site | None = None

    @cached_property
    def site(self) -> Site:
        return self.in_kernel or Site(self.operation, *user_frame()[1:])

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
        self, region: Region, access: int, role: int = WARP, subject: str = "", follows: int = 0,
        swizzle: str = "",
    ) -> None:  # fmt: skip
        """Changes nothing, so an operation that is refused leaves the machine as it was."""
        origin, verb = self._origin(region), conflicts.verb_of(access, subject)
        self._check_bounds(region, verb)
        touch = conflicts.Touch(
            region.lines, origin, region.in_tensor, access, self.agent(role), follows, self.first,
            self.warps, SWIZZLES.index(swizzle),
        )  # fmt: skip
        self.check_order(touch, verb, region.ctas > 1)
        if (
            access == READ
            and region.in_tensor
            and hazards.reads_unspecified(self.core.state, region.lines, origin)
        ):
            _UPPER_HALVES.warn_if_assumed(f"What {self.operation} reads in a cell's upper half")

    def check_order(self, touch: conflicts.Touch, verb: str, names_cta: bool) -> None:
        core = self.core
        for rule, byte, what, related in conflicts.faults(core.state, touch, core.sites):
            where = describe_byte(byte, core.target, names_cta)
            self.report(rule, f"{verb} {where}, {what}", *related)

    def record(self, region: Region, access: int, role: int = WARP) -> None:
        state, origin, site = self.core.state, self._origin(region), self.core.number_of(self.site)
        if not hazards.record(state, region.lines, origin, access, self.agent(role), site, 0):
            raise conflicts.too_many_agents()

    def doubt_upper_halves(self, region: Region) -> None:
        hazards.doubt_upper_halves(self.core.state, region.lines, self._origin(region))

    def gather(self, region: Region, negate: bool = False) -> Array:
        return operands.gather(self._memory(region), region.table, region.format, negate)

    def scatter(self, region: Region, elements: Array) -> None:
        operands.scatter(elements, region.table, region.format, self._memory(region))
        if region.end > self.core.target.shared_bytes:  # such bytes read as zero, if it goes on
            void = slice(self.core.target.shared_bytes, tensor_start(self.core.target))
            self.core.state.memory.reshape(self.core.ctas, -1)[:, void] = 0

    def _check_bounds(self, region: Region, verb: str) -> None:
        if region.end > self.core.shared_bytes:
            self.report("out-of-bounds", self.core.past_the_end(verb, region.end))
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
        if region.ctas > 1 and self.cta | 1 >= self.core.ctas:
            raise InvalidOperand(f"{self.operation} spans two CTAs: make the Machine with ctas=2.")
        if region.in_tensor and not self.core.target.has_tensor_memory:
            raise InvalidOperand(f"{self.core.target} has no tensor memory.")
        return self.cta if region.ctas == 1 else self.cta & ~1

    def _origin(self, region: Region) -> int:
        return self._first_cta(region) * self.core.bytes_per_cta // LINE_BYTES

    def _memory(self, region: Region) -> Array:
        return self.core.state.memory[None, self._origin(region) * LINE_BYTES :]
