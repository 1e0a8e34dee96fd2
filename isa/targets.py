"""Compilation targets, the chips behind them and the cards that carry those chips."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from tcsim.isa.errors import IllegalInstruction, UnknownTarget, suggestion

WARP_SIZE, ILUVATAR_WARP_SIZE, AMD_WAVE_SIZE = 32, 64, 64
WARPGROUP_WARPS = 4
MAX_WARPS = 32  # in one CTA
SM_REGISTERS = 1 << 16  # of 32 bits; each warp of a warpgroup draws on its own quarter
THREAD_REGISTER_COUNTS = range(24, 257, 8)  # that setmaxnreg can ask for
# CUDA C++ Programming Guide, "Compute Capabilities". Clusters above 8 CTAs are not portable.
MAX_GRID, MAX_BLOCK, MAX_CLUSTER = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 16
_KIB = 1024


class Vendor(StrEnum):
    """The maker of a chip. A member equals its name in lower case."""

    NVIDIA = "nvidia"
    ILUVATAR = "iluvatar"
    AMD = "amd"


class Feature(Enum):
    """Something that only some chips have or do. All the targets of a chip share its features."""

    CLUSTERS = auto()
    WARPGROUP_MMA = auto()
    TENSOR_MEMORY = auto()
    # tcgen05.mma takes the operand scale-input-d.
    SCALED_INPUT_D = auto()
    # tcgen05.mma can take K = 96, and a descriptor's leading offset can be an address.
    K96 = auto()
    # Arithmetic on f32x2 is one machine instruction, and not two.
    PAIRED_SINGLES = auto()
    # Tensor maps can have 4- and 6-bit elements, and swizzles whose atoms are over 16 bytes.
    PACKED_TENSOR_MAPS = auto()
    # A load through such a map can name .shared::cluster.
    PACKED_LOADS_TO_CLUSTER = auto()
    # A store of 6-bit elements can have rows of 64, and tensor maps have a 96-byte swizzle.
    SHORT_FP6_STORES = auto()
    # Each pair of lane quads computes its own part of a product, from its own copy of A and B.
    QUAD_PAIR_CORES = auto()
    # ldmatrix wants a valid address from every lane, even from those whose rows it does not load.
    CHECKS_UNUSED_ROW_ADDRESSES = auto()
    # The s32 accumulator of wmma m8n32k16 is not the transpose of that of m32n8k16.
    UNTRANSPOSED_INTEGER_WMMA = auto()
    # Its 8-bit floats are e4m3fnuz and e5m2fnuz, and not the OCP formats.
    FNUZ_FP8 = auto()
    # In an f64 product, the bits of blgp negate A, B and C.
    NEGATED_F64 = auto()
    # Every 16 lanes hold all of A and B, and a 16-bit result takes half a register of its own.
    REPEATED_INPUTS = auto()
    # No source gives its arithmetic, so tcsim only decodes its instructions and shows layouts.
    UNKNOWN_ARITHMETIC = auto()


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """A compilation target. For example, sm_90 and sm_90a are two targets on one chip.

    Attributes
    ----------
    name
        The compiler's name for it, such as "sm_90a" or "gfx942".
    sm
        The number of the chip: ten times its compute capability, or another vendor's number.
    suffix
        "a" unlocks the chip's own instructions, and "f" those of its family. It may be empty.
    shared_bytes
        The size of the shared addresses that one CTA can have. It is 0 for other vendors than
        NVIDIA.
    vendor
        The maker of the chip.
    warp_size
        The usual number of threads in a warp or wave.
    features
        What this chip has or does that some others do not.
    max_shared_per_cta
        The most static and dynamic bytes of shared memory that a launch may ask for.
    reserved_shared_bytes
        The address at which a CTA's own shared memory starts.
    shared_unit
        A CTA is given shared memory in multiples of this many bytes.
    known_as
        Its best-known card, where few would know the target's own name.
    """

    name: str
    sm: int
    suffix: str
    shared_bytes: int
    vendor: Vendor = Vendor.NVIDIA
    warp_size: int = WARP_SIZE
    features: frozenset[Feature] = frozenset()
    max_shared_per_cta: int = 0
    reserved_shared_bytes: int = 0
    shared_unit: int = 128
    known_as: str = ""

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return find_target, (self.name,)  # targets are compared by identity

    def has(self, feature: Feature) -> bool:
        """Returns whether the chip has that feature."""
        return feature in self.features

    @property
    def is_iluvatar(self) -> bool:
        """Whether it is an Iluvatar CoreX chip."""
        return self.vendor is Vendor.ILUVATAR

    @property
    def has_tensor_memory(self) -> bool:
        """Whether the chip has tensor memory, and so the tcgen05 instructions."""
        return Feature.TENSOR_MEMORY in self.features

    @property
    def chip(self) -> "Target":
        """The target that has every instruction of this chip."""
        return TARGETS.get(f"sm_{self.sm}a", self)


class _Chip(NamedTuple):
    """An NVIDIA chip. Sizes are in KiB (CUDA C++ Programming Guide, "Compute Capabilities")."""

    sm: int
    suffixes: str
    shared_per_sm: int
    shared_per_cta: int
    cards: str


_NVIDIA = (
    _Chip(70, "", 96, 96, "v100 titanv"),
    _Chip(75, "", 64, 64, "t4 rtx2060 rtx2070 rtx2080 rtx2080ti"),
    _Chip(80, "", 164, 163, "a100 a800 a30"),
    _Chip(86, "", 100, 99, "a2 a10 a10g a16 a40 rtxa6000 rtx3060 rtx3070 rtx3080 rtx3090"),
    _Chip(87, "", 164, 163, "orin"),
    _Chip(88, "", 100, 99, ""),
    _Chip(89, "", 100, 99, "ada l4 l20 l40 l40s rtx6000ada rtx4060 rtx4070 rtx4080 rtx4090"),
    _Chip(90, "a", 228, 227, "h100 h200 h800 h20 gh200"),
    _Chip(100, "af", 228, 227, "b100 b200 gb200"),
    _Chip(103, "af", 228, 227, "b300 gb300"),
    _Chip(110, "af", 228, 227, "thor"),
    _Chip(120, "af", 100, 99, "rtxpro6000 rtx5060 rtx5070 rtx5070ti rtx5080 rtx5090"),
    _Chip(121, "af", 100, 99, "gb10 dgxspark"),
)
_CHIPS_WITH = {
    Feature.CLUSTERS: (90, 100, 103, 110, 120, 121),
    Feature.WARPGROUP_MMA: (90,),
    Feature.TENSOR_MEMORY: (100, 103, 110),
    Feature.SCALED_INPUT_D: (100, 103),
    Feature.K96: (103,),
    Feature.PAIRED_SINGLES: (100, 103),
    Feature.PACKED_TENSOR_MAPS: (100, 103, 110, 120, 121),
    Feature.PACKED_LOADS_TO_CLUSTER: (100, 103, 110),
    Feature.SHORT_FP6_STORES: (103,),
    Feature.QUAD_PAIR_CORES: (70,),
    Feature.CHECKS_UNUSED_ROW_ADDRESSES: (75,),
    Feature.UNTRANSPOSED_INTEGER_WMMA: (75,),
}
_FIRST_WITH_RESERVED_ADDRESSES = 90  # before it, the driver's KiB comes after the CTA's own bytes
_FIRST_WITH_SMALL_SHARED_UNIT = 80  # PTX ISA, "%total_smem_size"
_BRANDS = "nvidia|geforce|tesla|iluvatar|amd|instinct|radeon(ai)?(pro)?|:(sramecc|xnack)[+]?"
_RENAMED = {101: 110}  # in PTX 9.0


def _targets_of(chip: _Chip) -> Iterator[Target]:
    for suffix in ("", *chip.suffixes):
        yield Target(
            name=f"sm_{chip.sm}{suffix}",
            sm=chip.sm,
            suffix=suffix,
            shared_bytes=chip.shared_per_sm * _KIB,
            features=frozenset(x for x, chips in _CHIPS_WITH.items() if chip.sm in chips),
            max_shared_per_cta=chip.shared_per_cta * _KIB,
            reserved_shared_bytes=_KIB if chip.sm >= _FIRST_WITH_RESERVED_ADDRESSES else 0,
            shared_unit=128 if chip.sm >= _FIRST_WITH_SMALL_SHARED_UNIT else 256,
        )


# Their shared_bytes is 0, since none of their instructions that tcsim knows reads shared memory.
ILUVATAR = tuple(
    Target(f"ivcore{number}", number, "", 0, Vendor.ILUVATAR, ILUVATAR_WARP_SIZE)
    for number in (10, 11)
)
_CDNA3_FEATURES = Feature.FNUZ_FP8, Feature.NEGATED_F64
# Name, number, usual wave size, features, and its cards, of which the best known comes first.
_AMD = (
    ("gfx908", 908, 64, (), "mi100 cdna1"),
    ("gfx90a", 910, 64, (), "mi250x mi250 mi210 mi200 cdna2"),
    ("gfx942", 942, 64, _CDNA3_FEATURES, "mi300x mi300a mi300 mi325x cdna3"),
    ("gfx950", 950, 64, (Feature.NEGATED_F64, Feature.UNKNOWN_ARITHMETIC), "mi355x mi350x cdna4"),
    ("gfx1100", 1100, 32, (Feature.REPEATED_INPUTS,), "w7900 w7800 rx7900xt rx7900xtx rdna3"),
    ("gfx1201", 1201, 32, (), "r9700 rx9070 rx9070xt rdna4"),
)
AMD = tuple(
    Target(
        name,
        number,
        "",
        0,
        Vendor.AMD,
        lanes,
        frozenset(features),
        known_as=cards.split()[0].upper(),
    )
    for name, number, lanes, features, cards in _AMD
)
TARGETS = {target.name: target for target in (*AMD, *ILUVATAR)} | {
    target.name: target for chip in _NVIDIA for target in _targets_of(chip)
}
CHIPS = tuple(TARGETS[f"sm_{chip.sm}"].chip for chip in _NVIDIA)
CARDS = {card: TARGETS[f"sm_{chip.sm}"].chip for chip in _NVIDIA for card in chip.cards.split()}
CARDS["bi-v150"] = ILUVATAR[1]
CARDS |= {card: TARGETS[name] for name, *_, cards in _AMD for card in cards.split()}
ALL_CHIPS = *CHIPS, *ILUVATAR, *AMD
COMPUTING_CHIPS = tuple(chip for chip in ALL_CHIPS if not chip.has(Feature.UNKNOWN_ARITHMETIC))
_BY_SPELLING = {re.sub("[_-]", "", name): target for name, target in (TARGETS | CARDS).items()}
_BY_SPELLING |= {
    f"sm{old}{suffix}": TARGETS[f"sm_{new}{suffix}"]
    for old, new in _RENAMED.items()
    for suffix in ("", "a", "f")
}


def since(sm: int) -> frozenset[Target]:
    """Returns every NVIDIA target from that chip on."""
    return frozenset(x for x in TARGETS.values() if x.vendor is Vendor.NVIDIA and x.sm >= sm)


def only(*chips: int, suffixes: str = "af") -> frozenset[Target]:
    """Returns the chip-specific and family-specific targets of those chips."""
    return frozenset(t for t in TARGETS.values() if t.sm in chips and t.suffix in tuple(suffixes))


def find_target(target: str | Target) -> Target:
    """Looks up a target or a card, in any letter case."""
    if isinstance(target, Target):
        return target
    if not isinstance(target, str):
        raise UnknownTarget(f"target = {target!r}: give a name such as 'sm_90a' or 'h100'.")
    return _named(target)


@lru_cache(maxsize=256)
def _named(name: str) -> Target:
    spelling = re.sub(_BRANDS, "", re.sub(r"[\s_-]", "", name.lower())).replace("compute", "sm")
    if spelling not in _BY_SPELLING:
        raise UnknownTarget(
            f"target = {name[:40]!r}: tcsim has no model of it."
            f"{suggestion(name.lower(), TARGETS | CARDS)} The targets are "
            f"{', '.join(TARGETS)}; a card's name, such as h100, works too."
        )
    return _BY_SPELLING[spelling]


@lru_cache(maxsize=256)
def require_runs_on(ptx_target: str, chip: Target) -> None:
    """Raises unless a driver would load PTX with that `.target` on the chip.

    Plain PTX runs on its own chip and on every later one, that of an "f" target on the later
    chips of its family, and that of an "a" target on its own chip alone (PTX ISA, ".target").
    tcsim need not have a model of `ptx_target`.
    """
    if chip.vendor is not Vendor.NVIDIA:
        raise UnknownTarget(f"target = {chip}: it runs no PTX.")
    spelt = re.fullmatch(r"(?:sm|compute)_([0-9]{2,3})([af]?)", ptx_target)
    if spelt is None:
        raise UnknownTarget(f".target {ptx_target[:40]} names no GPU. It must be such as sm_90a.")
    sm, suffix = int(spelt[1]), spelt[2]
    if suffix:
        sm = _RENAMED.get(sm, sm)
    if suffix == "a":
        runs, homes = chip.sm == sm, f"sm_{sm}"
    elif suffix == "f":
        runs = chip.sm // 10 == sm // 10 and chip.sm >= sm
        homes = f"sm_{sm} and the later chips of the sm_{sm // 10}x family"
    else:
        runs, homes = chip.sm >= sm, f"sm_{sm} and later chips"
    if not runs:
        raise IllegalInstruction(
            f"PTX with .target {ptx_target} runs only on {homes}, and the target is {chip}. "
            f"Compile the kernel for {chip.chip}, or name a GPU that can run it."
        )
