"""An opcode's modifiers. ptxas takes them in almost any order."""

from tcsim.isa.errors import IllegalInstruction, NotModelled, either
from tcsim.ptx.engine.records import CONST, GLOBAL, LOCAL, OWN_SHARED, PARAM, SHARED

SHARED_SPACES = {"shared": OWN_SHARED, "shared::cta": OWN_SHARED, "shared::cluster": SHARED}
SPACES = SHARED_SPACES | {"global": GLOBAL, "local": LOCAL, "const": CONST}
SPACES |= dict.fromkeys(("param", "param::entry", "param::func"), PARAM)
SCOPES = "cta", "cluster", "gpu", "sys"
ORDERS = "relaxed", "acquire", "release", "acq_rel"
CACHE_HINT = "L2::cache_hint"
ON_MBARRIER = "mbarrier::complete_tx::bytes"
# They steer caches, and change no value.
HINTS = (
    *("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "L2::64B", "L2::128B", "L2::256B"),
    *(f"L{level}::evict_{when}" for level in (1, 2) for when in ("normal", "first", "last")),
    *("L1::evict_unchanged", "L2::evict_unchanged", "L1::no_allocate"),
)


class Words:
    def __init__(self, opcode: str) -> None:
        self.first, *self.left = opcode.split(".")

    def take(self, *choices: str) -> str:
        """The first that is one of these, or nothing."""
        found = next((word for word in self.left if word in choices), "")
        if found:
            self.left.remove(found)
        return found

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise IllegalInstruction(f"It needs {either(f'.{word}' for word in choices)}.")

    def drop(self, *choices: str) -> None:
        self.left = [word for word in self.left if word not in choices]

    def finish(self) -> None:
        if self.left:
            raise NotModelled(f"tcsim has no model of it with .{self.left[0][:40]}.")
