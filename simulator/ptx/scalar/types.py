"""The types that an instruction can name (PTX ISA, "Fundamental Types" and "Packed Data Types")."""

from dataclasses import dataclass

from tcsim.isa.formats import BF16, E2M1, E2M3, E3M2, E4M3, E5M2, F16, F32, F64, TF32, UE8M0, Format


@dataclass(frozen=True, repr=False)
class Type:
    name: str
    bits: int  # that one element takes up
    count: int = 1  # of elements, packed from the low end
    floating: Format | None = None

    def __repr__(self) -> str:
        return self.name

    @property
    def format(self) -> Format:
        assert self.floating
        return self.floating

    @property
    def signed(self) -> bool:
        """Whether it is a signed integer."""
        return self.name.startswith("s")

    @property
    def least(self) -> int:
        return -self.signed << self.bits - 1

    @property
    def greatest(self) -> int:
        return (1 << self.bits - self.signed) - 1


def _packed(format: Format, count: int) -> Type:
    slot = 1 << (format.bits - 1).bit_length()
    return Type(f"{format.name}x{count}", slot, count, format)


_NARROW = E4M3, E5M2, E3M2, E2M3, E2M1
TYPES = {
    type.name: type
    for type in (
        Type("pred", 1),
        Type("b128", 128),
        Type("s2f6x2", 8, 2),
        *(Type(f"{kind}{bits}", bits) for kind in "bus" for bits in (8, 16, 32, 64)),
        *(Type(f"{kind}{bits}", bits) for kind in "us" for bits in (2, 4)),
        *(Type(f"{kind}16x2", 16, 2) for kind in "us"),
        *(Type(format.name, format.bits, 1, format) for format in (F16, BF16, TF32, F32, F64)),
        *(_packed(format, 2) for format in (F16, BF16, F32, UE8M0, *_NARROW)),
        *(_packed(format, 4) for format in _NARROW),
    )
}

# Lists for the syntax tables.
BITS = "b16 b32 b64"
UNSIGNED = "u16 u32 u64"
SIGNED = "s16 s32 s64"
INTEGERS = f"{UNSIGNED} {SIGNED}"
HALVES = "f16 f16x2"
BFLOATS = "bf16 bf16x2"


def pairs(firsts: str, seconds: str) -> str:
    """Every 'first.second'."""
    return " ".join(f"{first}.{second}" for first in firsts.split() for second in seconds.split())
