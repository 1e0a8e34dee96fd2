"""What all the clusters of a launch have in common, and what each part of the grid reports."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field

from tcsim.machine.address_space import AddressSpace, Mapping
from tcsim.machine.causes import Notice
from tcsim.machine.faults import NO_SITE
from tcsim.numerics.arrays import Array
from tcsim.numerics.records import Records
from tcsim.ptx.engine.cluster import Cluster
from tcsim.ptx.geometry import Geometry
from tcsim.ptx.lowering.program import Program
from tcsim.ptx.races.journal import Journal
from tcsim.ptx.result import Written
from tcsim.ptx.unwritten import Unwritten

MAX_PRINTED_BYTES = 16 << 20  # of a launch


@dataclass(frozen=True)
class Launch:
    """A kernel with its arguments and options. Running it changes only the user's arrays."""

    program: Program
    geometry: Geometry
    address_space: AddressSpace
    mappings: Records[Mapping]
    stopping_grades: int  # see `faults.FaultLog.stopping`
    instruction_limit: int
    counts_banks: bool
    echoes: bool  # what the kernel prints goes to sys.stdout too
    earlier_output: Written | None = None  # of the launch that this one depends on
    unwritten: Sequence[Unwritten] = ()
    sample: int | None = None  # the number of CTAs that suffices
    on_stray: Callable[[int], str] | None = None  # has advice on an address that is out of bounds
    # In a replay, which has one thread: is called as each cluster starts, with its index.
    on_start: Callable[[Cluster, int], None] | None = None


@dataclass
class Tally:
    """What some clusters have found and counted."""

    outcomes: Array  # [pc]: bits of ops.Outcome
    bank_counts: Array  # as `Cluster.bank_counts`
    instructions: int = 0
    # By a key that is equal for notices which say the same, so that only the first is kept.
    notices: dict[Hashable, Notice] = field(default_factory=dict)
    counts: Counter[Hashable] = field(default_factory=Counter)  # by the same key
    sites: dict[Hashable, set[tuple[int, int]]] = field(default_factory=dict)  # of their faults
    printed: bytearray = field(default_factory=bytearray)
    journals: list[Journal] = field(default_factory=list)  # that wait for the audit
    refused_host: int = 0  # as in `State`

    def add_printed(self, text: bytes | bytearray) -> None:
        """Keeps what the kernel has printed, up to one byte past the limit."""
        self.printed += text[: MAX_PRINTED_BYTES + 1 - len(self.printed)]

    def forgive(self, rules: Container[object], is_harmless: Callable[[int, int], bool]) -> None:
        """Drops the notices of those rules whose two sites are harmless, in either order."""

        def is_forgiven(one: int, other: int) -> bool:
            return other != NO_SITE and (is_harmless(one, other) or is_harmless(other, one))

        for key, notice in list(self.notices.items()):
            pairs = self.sites.get(key)
            if notice.outcome in rules and pairs and all(is_forgiven(*pair) for pair in pairs):
                del self.notices[key]

    def add(self, notice: Notice, key: Hashable = None) -> Hashable:
        """Counts a notice, and returns its key."""
        key = key or notice.identity
        self.notices.setdefault(key, notice)
        self.counts[key] += 1
        return key
