"""Random shared-memory descriptors: those that a kernel would write, and any that are legal."""

from numpy.random import Generator

from tcsim.hardware.batch import IMAGE_ALIGNMENT
from tcsim.isa.instructions import Mma
from tcsim.isa.smem_descriptor import SWIZZLE_BYTES, SmemDescriptor

_SWIZZLES = "none", "32B", "64B", "128B"
_UNIT = 16  # bytes
_ROWS = 8  # of a swizzle pattern


def random_descriptor(
    rng: Generator, form: Mma, operand: str, mn_major: bool, first_byte: int, spread: int
) -> tuple[SmemDescriptor, int]:
    """A descriptor of a tile at or above `first_byte`, and a byte that the tile stays below.

    Half are irregular: their start, strides and base offset are anything, so elements may overlap.
    A stride of theirs spans up to `spread` bytes in all.
    """
    lines, depth = (form.m, form.stored_k) if operand == "a" else (form.n, form.k)
    contiguous, rows = (lines, depth) if mn_major else (depth, lines)
    contiguous = contiguous * form.container_bits // 8
    swizzle = _SWIZZLES[rng.integers(len(_SWIZZLES))]
    width = SWIZZLE_BYTES[swizzle]
    across, down, atom = -(-contiguous // width), rows // _ROWS, _ROWS * width

    base_offset = 0
    if rng.random() < 0.5:
        start = contiguous * int(rng.integers(max(width // contiguous, 1)))
        step_across, step_down = (
            (atom, across * atom) if rng.random() < 0.5 else (down * atom, atom)
        )
    else:
        start, step_across, step_down = (
            _UNIT * int(rng.integers(limit // _UNIT))
            for limit in (IMAGE_ALIGNMENT, spread // across, spread // down)
        )
        base_offset = int(rng.integers(8))
    size = start + (across - 1) * step_across + (down - 1) * step_down + atom + contiguous
    if mn_major and swizzle == "none":
        step_across, step_down = step_down, step_across
    descriptor = SmemDescriptor(
        start_address=first_byte + start, leading_byte_offset=step_across,
        stride_byte_offset=step_down, base_offset=base_offset, swizzle=swizzle,
    )  # fmt: skip
    return descriptor, first_byte + size + -size % IMAGE_ALIGNMENT
