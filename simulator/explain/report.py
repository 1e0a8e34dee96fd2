"""What a check of a layout found."""

from dataclasses import dataclass, field

from tcsim.isa.errors import user_frame
from tcsim.isa.smem_descriptor import SmemDescriptor
from tcsim.machine.findings import Finding, Severity


@dataclass
class LayoutReport:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Those that read the tile rightly, for each step of K; empty if there are none.
    descriptors: list[SmemDescriptor] = field(default_factory=list)
    transpose: bool = False  # whether they need the operand to be MN-major

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join([*self.notes, *map(str, self.findings)])

    def add(self, rule: str, message: str, severity: Severity = "error") -> None:
        self.findings.append(Finding(rule, severity, user_frame()[2], (), message))
