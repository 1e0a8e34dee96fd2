"""What a claim about the hardware rests on."""

from dataclasses import dataclass
from typing import Literal, get_args

from tcsim.isa.errors import UnverifiedWarning, warn

Level = Literal["measured", "published", "documented", "assumed"]


@dataclass(frozen=True)
class Evidence:
    """measured: tcsim's own recordings. published: others' hardware results.
    documented: a specification or the vendor's code. assumed: none of these."""

    level: Level
    source: str

    @property
    def weakness(self) -> int:
        return get_args(Level).index(self.level)

    def warn_if_assumed(self, subject: str) -> None:
        if self.level == "assumed":
            warn(UnverifiedWarning(f"{subject} is assumed, not verified: {self.source}."))


H100_RECORDINGS = Evidence("measured", "recorded on an H100")
PTXAS_OUTPUT = Evidence("documented", "the code that ptxas emits")
PTX_ISA = Evidence("documented", "PTX ISA")
