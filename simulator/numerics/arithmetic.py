"""Records that say how an instruction adds. The reference and the kernels read nothing else.

docs/arithmetic.md gives each rule in full.
"""

from dataclasses import dataclass
from typing import Literal

from tcsim.isa.formats import F16, F32, F64, S32, Format

Rounding = Literal["toward_zero", "nearest_even", "down", "up"]


@dataclass(frozen=True)
class BlockSum:
    """Products and C are aligned to the largest exponent, cut, added exactly and rounded once."""

    block_size: int  # products in one sum
    fraction_bits: int  # kept below the largest exponent
    floor: int | None  # the least that the largest exponent can be
    accumulator: Format = F32
    rounding: Rounding = "toward_zero"
    result_bits: int = 23  # fraction bits that the result keeps
    f16_c: bool = False  # the first block takes C as the f16 it was given, subnormals and all

    def __str__(self) -> str:
        floor = "no floor" if self.floor is None else f"floor {self.floor}"
        bits = f" to {self.result_bits} bits" * (self.result_bits < self.accumulator.fraction_bits)
        return (
            f"blocks of {self.block_size}, {self.fraction_bits} fraction bits, {floor}, "
            f"rounded {self.rounding}{bits}{', C as f16' * self.f16_c}"
        )


@dataclass(frozen=True)
class WidenedFp8:
    """fp8 as f16: one sum over k mod 4 < 2, one over the rest, then an IEEE addition of C."""

    half: BlockSum

    @property
    def accumulator(self) -> Format:
        return self.half.accumulator

    def __str__(self) -> str:
        return f"as f16 in two {self.half}; then C is added"


@dataclass(frozen=True)
class RunSum:
    """Runs of fp4 products are summed exactly and scaled; the runs are the terms of a block."""

    run: int
    block: BlockSum

    @property
    def accumulator(self) -> Format:
        return self.block.accumulator

    def __str__(self) -> str:
        return f"exact runs of {self.run}, in {self.block}"


@dataclass(frozen=True)
class ScalarChain:
    """No tensor core: chains of f32 FMAs from `start`, added to C in turn, and one conversion."""

    accumulator: Format
    length: int  # products in one chain
    start: Literal["+0", "-0"]  # -0 leaves the first product as it is

    def __str__(self) -> str:
        return f"chains of {self.length} f32 FMAs, added to C in turn"


@dataclass(frozen=True)
class DoubleChain:
    """IEEE f64 FMAs from C."""

    rounding: Rounding = "nearest_even"
    accumulator: Format = F64

    def __str__(self) -> str:
        return f"a chain of f64 FMAs from C, rounded {self.rounding}"


@dataclass(frozen=True)
class SingleChain:
    """IEEE f32 FMAs from C."""

    accumulator: Format = F32

    def __str__(self) -> str:
        return "a chain of f32 FMAs from C"


@dataclass(frozen=True)
class IntegerSum:
    """Each block is added to C exactly, then wrapped or clamped to 32 bits."""

    block_size: int
    saturate: bool = False
    xor: bool = False  # single bits, of which those that differ count
    accumulator: Format = S32

    def __str__(self) -> str:
        return f"exact sums of {self.block_size}, {'clamped' if self.saturate else 'wrapped'}"


Arithmetic = BlockSum | WidenedFp8 | RunSum | ScalarChain | SingleChain | DoubleChain | IntegerSum

# The NaN that an f64 FMA makes itself, and the bit that quiets one that it passes on.
F64_DEFAULT_NAN = 0xFFF8_0000_0000_0000
F64_QUIET_BIT = 1 << 51


@dataclass(frozen=True)
class Recipe:
    """All that decides the bits of one instruction's dot products."""

    arithmetic: Arithmetic
    k: int  # products in one instruction: the stored ones, if sparse
    a: Format
    b: Format
    c: Format
    d: Format
    sparse: bool = False
    scale: Format | None = None
    scales_per_row: int = 0


def f16_block(block_size: int, fraction_bits: int, floor: int | None) -> BlockSum:
    """f16 results round to nearest even, straight from the sum."""
    return BlockSum(block_size, fraction_bits, floor, F16, "nearest_even", F16.fraction_bits)
