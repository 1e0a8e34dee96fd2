"""Compilation targets, the chips behind them and the cards that carry those chips."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tcsim.isa.errors import UnknownTarget, suggestion

WARP_SIZE, ILUVATAR_WARP_SIZE = 32, 64
WARPGROUP_WARPS = 4
MAX_WARPS = 32  # in one CTA
# CUDA C++ Programming Guide, "Compute Capabilities". Clusters above 8 CTAs are not portable.
MAX_GRID, MAX_BLOCK, MAX_CLUSTER = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 16


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """What ptxas is told to assemble for: sm_90 and sm_90a are two targets on one chip."""

    name: str
    sm: int  # the chip: ten times its compute capability, or the number of an ivcore
    suffix: str  # "a" unlocks the chip's own instructions, "f" those of its family
    shared_bytes: int  # the shared addresses that one CTA can have

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return find_target, (self.name,)  # targets are compared by identity

    @property
    def is_iluvatar(self) -> bool:
        return self.name.startswith("ivcore")

    @property
    def has_tensor_memory(self) -> bool:
        return self.sm in (100, 103)

    @property
    def chip(self) -> "Target":
        """The target that has every instruction of this chip."""
        return TARGETS.get(f"sm_{self.sm}a", self)


# Chip: KiB of shared memory in an SM (CUDA C++ Programming Guide, "Compute Capabilities"),
# target suffixes, card names.
_CHIPS = {
    70: (96, "", "v100 titanv"),
    75: (64, "", "t4 rtx2060 rtx2070 rtx2080 rtx2080ti"),
    80: (164, "", "a100 a800 a30"),
    86: (100, "", "a2 a10 a10g a16 a40 rtxa6000 rtx3060 rtx3070 rtx3080 rtx3090"),
    87: (164, "", "orin"),
    89: (100, "", "ada l4 l20 l40 l40s rtx6000ada rtx4060 rtx4070 rtx4080 rtx4090"),
    90: (228, "a", "h100 h200 h800 h20 gh200"),
    100: (228, "af", "b100 b200 gb200"),
    103: (228, "af", "b300 gb300"),
    120: (100, "af", "rtxpro6000 rtx5060 rtx5070 rtx5070ti rtx5080 rtx5090"),
}

# No instruction of theirs that tcsim knows reads shared memory.
ILUVATAR = Target("ivcore10", 10, "", 0), Target("ivcore11", 11, "", 0)
TARGETS = {target.name: target for target in ILUVATAR} | {
    f"sm_{sm}{suffix}": Target(f"sm_{sm}{suffix}", sm, suffix, kibibytes * 1024)
    for sm, (kibibytes, suffixes, _) in _CHIPS.items()
    for suffix in ("", *suffixes)
}
CHIPS = tuple(TARGETS[f"sm_{sm}"].chip for sm in _CHIPS)
CARDS = {card: chip for chip in CHIPS for card in _CHIPS[chip.sm][2].split()}
CARDS["bi-v150"] = ILUVATAR[1]
ALL_CHIPS = *CHIPS, *ILUVATAR
_BY_SPELLING = {re.sub("[_-]", "", name): target for name, target in (TARGETS | CARDS).items()}


def since(sm: int) -> frozenset[Target]:
    """Every target from that chip on."""
    return frozenset(target for target in TARGETS.values() if target.sm >= sm)


def only(*chips: int, suffixes: str = "af") -> frozenset[Target]:
    """The chip- and family-specific targets of those chips."""
    return frozenset(t for t in TARGETS.values() if t.sm in chips and t.suffix in tuple(suffixes))


def find_target(target: str | Target) -> Target:
    """Look up a target or a card, in any letter case."""
    if isinstance(target, Target):
        return target
    if not isinstance(target, str):
        raise UnknownTarget(f"target = {target!r}: give a name such as 'sm_90a' or 'h100'.")
    return _named(target)


@lru_cache(maxsize=256)
def _named(name: str) -> Target:
    spelling = re.sub(r"nvidia|iluvatar|geforce|tesla|[\s_-]", "", name.lower()).replace(
        "compute", "sm"
    )
    if spelling not in _BY_SPELLING:
        raise UnknownTarget(
            f"target = {name[:40]!r}: tcsim has no model of it."
            f"{suggestion(name.lower(), TARGETS | CARDS)} The targets are "
            f"{', '.join(TARGETS)}; a card's name, such as h100, works too."
        )
    return _BY_SPELLING[spelling]
