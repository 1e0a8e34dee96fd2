"""What a launch reports. Its values are in the arrays that it was given."""

from dataclasses import dataclass
from typing import NamedTuple

from tcsim.machine.findings import Finding


class Inexact(NamedTuple):
    """An instruction that ran, and whose bits a GPU need not match."""

    line: int
    opcode: str
    reason: str


class BankCount(NamedTuple):
    """Of one line's shared-memory accesses. Without conflicts, `wavefronts` equals `ideal`."""

    accesses: int
    wavefronts: int
    ideal: int


@dataclass(frozen=True)
class Result:
    findings: list[Finding]
    completed: bool  # False if a finding, such as a deadlock, ended the run
    inexact: list[Inexact]
    banks: dict[int, BankCount]  # by PTX line, if they were asked for
    instructions: int  # counted for each warp

    @property
    def ok(self) -> bool:
        """It ran to its end with no error."""
        return self.completed and all(found.severity != "error" for found in self.findings)

    @property
    def bit_exact(self) -> bool:
        return not self.inexact
