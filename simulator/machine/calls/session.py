"""What a `Machine` keeps between calls, and the context of one call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from tcsim.isa.errors import InvalidOperand, user_frame
from tcsim.isa.pasted import integer
from tcsim.isa.targets import MAX_WARPS, Feature, Target
from tcsim.machine import clocks, regions
from tcsim.machine.agents import AGENTS_PER_CTA, Role
from tcsim.machine.causes import stopping_grades
from tcsim.machine.faults import NO_SITE, Access, FaultLog, Issuer, forget_faults, new_log
from tcsim.machine.findings import Reporter, Site
from tcsim.machine.footprints import LINE_BYTES, WHOLE_LINE
from tcsim.machine.incidents import Incident
from tcsim.machine.instructions import fences
from tcsim.machine.instructions.fences import Order
from tcsim.machine.regions import Region
from tcsim.machine.rules import Rule
from tcsim.machine.shadow import SITE_BITS
from tcsim.machine.state import State, new_state
from tcsim.machine.transfer import bytes_in
from tcsim.numerics.arrays import Array
from tcsim.numerics.kernels.workspace import workspace_address

Kept = TypeVar("Kept")
Returned = TypeVar("Returned")
Operands = ParamSpec("Operands")


class Session:
    """The state of one `Machine`, and the sites of the calls that have been made on it."""

    def __init__(self, target: Target, ctas: int, reporter: Reporter) -> None:
        self.target, self.ctas, self.reporter = target, ctas, reporter
        self.issuer = Issuer(log=new_log(stopping_grades(reporter)))
        self.sites: list[Site] = []
        self.calls = 0
        # `execute` puts barriers around its instruction. They are run only once they matter, so
        # that one barrier serves both the instruction before it and the one after.
        self.owes_a_barrier = False
        self.described: tuple[int, ...] = ()  # the call that `issuer` stands for, if any
        self._site_numbers: dict[tuple[str, str, int], int] = {}
        self._kept: dict[object, Any] = {}

    @cached_property
    def state(self) -> State:
        return new_state(self.target, self.ctas)

    def kept(self, kind: Callable[[], Kept], key: object = None) -> Kept:
        """Returns what some calls remember beside the state. It is made on first use."""
        if (kind, key) not in self._kept:
            self._kept[kind, key] = kind()
        return self._kept[kind, key]  # type: ignore[no-any-return]

    def raw_view(self, cta: int, start: int, size: int) -> Array:
        """Returns bytes of a CTA's memory. Writes to them go unseen, so all count as written."""
        first = cta * self.state.bytes_per_cta + start
        self.state.shadow.written[first // LINE_BYTES : (first + size) // LINE_BYTES] = WHOLE_LINE
        return self.state.memory[first : first + size]

    def number_of(self, operation: str, file: str, line: int) -> int:
        """Returns the number of a site."""
        site = operation, file, line
        if site not in self._site_numbers:
            if len(self.sites) == 1 << SITE_BITS:
                raise InvalidOperand(f"One machine can tell {len(self.sites):,} call sites apart.")
            self._site_numbers[site] = len(self.sites)
            self.sites.append(Site(*site))
        return self._site_numbers[site]

    def nameless_issuer(self) -> Issuer:
        """Returns the issuer for a product in registers, which needs no warp and no site."""
        issuer, self.described = self.issuer, ()
        issuer.site, issuer.workspace = NO_SITE, workspace_address()
        return issuer

    def run_barrier(self) -> None:
        """Runs a barrier of all warps, with tcgen05's fences around it."""
        self.owes_a_barrier, self.described = False, ()
        self._fence_all(Order.FENCE_BEFORE_SYNC)
        clocks.barrier(self.state.clocks, 0, self.ctas)
        self._fence_all(Order.FENCE_AFTER_SYNC)

    def _fence_all(self, order: Order) -> None:
        if self.target.has(Feature.TENSOR_MEMORY):
            for cta in range(self.ctas):
                self.issuer.agent, self.issuer.warps = cta * AGENTS_PER_CTA, MAX_WARPS
                fences.run(self.state, self.issuer, order, Role.WARP, 0)


@dataclass
class Call:
    """One operation, by `warps` warps of a CTA from `warp` on."""

    session: Session
    operation: str
    cta: int
    warp: int
    warps: int
    synchronised: bool  # under `execute`, which supplies the barriers, fences and waits
    _site_number: int = NO_SITE

    @property
    def site(self) -> Site:
        return self.session.sites[self.site_number]

    @property
    def site_number(self) -> int:
        if self._site_number == NO_SITE:
            self._site_number = self.session.number_of(self.operation, *user_frame()[1:])
        return self._site_number

    @property
    def target(self) -> Target:
        return self.session.target

    @property
    def agent(self) -> int:
        return self.cta * AGENTS_PER_CTA + self.warp

    def report(self, rule: Rule, what: str, *related: Site) -> None:
        self.session.reporter.report(rule, self.site, what, *related)

    def synchronise(self) -> None:
        """Under `execute`, puts a barrier of all warps at this point."""
        self.session.owes_a_barrier |= self.synchronised

    def run(
        self,
        instruction: Callable[Concatenate[State, Issuer, Operands], Returned],
        *given: Operands.args,
        **named: Operands.kwargs,
    ) -> Returned:
        """Runs a function of the machine for this call's warps, and delivers its faults."""
        session, issuer = self.session, self.session.issuer
        if session.owes_a_barrier:
            session.run_barrier()
        described = self.cta, self.warp, self.warps, self.site_number, workspace_address()
        if described != session.described:
            issuer.cta, issuer.warp, issuer.warps, issuer.site, issuer.workspace = described
            issuer.agent, session.described = self.agent, described
        result = instruction(session.state, issuer, *given, **named)
        if issuer.log.count:
            self.deliver(issuer.log)
        return result

    def order(self, order: Order, role: Role = Role.WARP, pending: int = 0) -> None:
        self.run(fences.run, order, role, pending)

    def deliver(self, log: FaultLog) -> None:
        """Empties a log, and reports, warns or raises for each of its faults."""
        session, notices = self.session, []
        for index in range(log.count):
            fault = log.faults[index]
            if fault.site == NO_SITE:  # the quickest calls look their site up only now
                fault.site = self.site_number
            notices.append(Incident(fault, session.state, session.sites, self.target).notice())
        forget_faults(log)
        for notice in notices:
            notice.deliver(session.reporter)

    def load(self, region: Region) -> Array:
        """Returns a region's elements as [1, bytes], read by ordinary loads."""
        elements = np.empty((1, bytes_in(region.places)), np.uint8)
        self._move(region, Access.READ, elements)
        return elements

    def store(self, region: Region, elements: Array) -> None:
        """Writes one copy of a region's elements to all of its copies, by ordinary stores."""
        self._move(region, Access.WRITE, np.resize(elements, bytes_in(region.places)))

    def _move(self, region: Region, access: Access, elements: Array) -> None:
        self.synchronise()
        self.run(regions.load_or_store, region, access, elements.ctypes.data)
        self.synchronise()


def machine_integer(value: Any, name: str) -> int:
    """Returns an argument as an integer that compiled code can take, and then check."""
    number = integer(value, name)
    if abs(number) >> 62:
        raise InvalidOperand(f"{name} has {number.bit_length()} bits, and is out of range.")
    return number
