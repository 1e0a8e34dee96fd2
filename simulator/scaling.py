"""Preparing block-scaled operands: quantise them, and lay their scales out."""

import math
from typing import Any

import numpy as np

from tcsim.fragments.scales import blocked_offsets, blocked_shape
from tcsim.isa.errors import InvalidOperand, either, suggestion
from tcsim.isa.formats import E2M1, E2M3, E3M2, E4M3, E5M2, UE4M3, UE8M0, Format
from tcsim.isa.pasted import integer
from tcsim.numerics.arrays import DTYPES, SCALE, Array, as_array, format_of
from tcsim.numerics.conversions import convert, exact_values

__all__ = ["dequantize", "from_blocked", "quantize", "to_blocked"]

# Name: elements, scales, elements that share a scale.
FORMATS = {
    "mxfp8": (E4M3, UE8M0, 32),
    "mxfp8_e5m2": (E5M2, UE8M0, 32),
    "mxfp6": (E3M2, UE8M0, 32),
    "mxfp6_e2m3": (E2M3, UE8M0, 32),
    "mxfp4": (E2M1, UE8M0, 32),
    "nvfp4": (E2M1, UE4M3, 16),
}


def quantize(
    values: Any, format: str, *, axis: int = -1, scale_rounding: str = "floor"
) -> tuple[Array, Array]:
    """The elements and the scales, as `matmul` takes them. Blocks run along K: for B, axis=-2.

    An MX scale is the power of two that puts the block's largest value in the element type's top
    binade, where it may saturate ("floor", the OCP rule), or the least that avoids saturation
    ("ceil"). An NVFP4 scale is the largest value over 6, to nearest; any scale for the whole tensor
    is the caller's to divide out first. A block with Inf or NaN gets a NaN scale.
    """
    name = str(format).strip().lower()
    if name not in FORMATS:
        raise InvalidOperand(
            f"format = {name[:40]!r}: it must be {either(FORMATS)}.{suggestion(name, FORMATS)}"
        )
    if scale_rounding not in ("floor", "ceil"):
        raise InvalidOperand(f"scale_rounding = {scale_rounding!r}: it must be 'floor' or 'ceil'.")
    (element, scale, size), exact = FORMATS[name], _k_last(exact_values(values), axis, "values")
    *rows, k = exact.shape
    blocks = np.pad(exact, [(0, 0)] * len(rows) + [(0, -k % size)]).reshape(
        *rows, -(-k // size), size
    )
    largest = np.abs(blocks).max(axis=-1)
    finite = np.isfinite(largest)
    largest = np.where(finite, largest, 0)
    if scale is UE8M0:
        exponent = np.frexp(largest)[1] - 1 - element.max_exponent
        if scale_rounding == "ceil":
            exponent += np.ldexp(largest, -exponent) > _largest(element)
        exponent = np.where(largest > 0, exponent, scale.min_exponent)
        scales = np.ldexp(1.0, exponent.clip(scale.min_exponent, scale.max_exponent))
    else:
        scales = convert(largest / _largest(element), E4M3.name).astype(np.float64)
    usable = (finite & (scales > 0))[..., None]
    ratios = np.divide(blocks, scales[..., None], out=np.zeros_like(blocks), where=usable)
    elements = convert(ratios.reshape(*rows, blocks.shape[-2] * size)[..., :k], element.name)
    typed_scales = np.where(finite, scales, np.nan).astype(DTYPES[scale])
    return np.moveaxis(elements, -1, axis), np.moveaxis(typed_scales, -1, axis)


def dequantize(elements: Any, scales: Any, block_size: int, *, axis: int = -1) -> Array:
    """The exact values, as float64."""
    values, factors = (_k_last(exact_values(x), axis, "elements") for x in (elements, scales))
    size, k = integer(block_size, "block_size"), values.shape[-1]
    if size < 1 or factors.shape != (*values.shape[:-1], -(-k // size)):
        raise InvalidOperand(
            f"scales is {np.shape(scales)}, which is not one for every {size} of the "
            f"{np.shape(elements)} elements along axis {axis}."
        )
    with np.errstate(invalid="ignore"):
        return np.moveaxis(values * factors[..., np.arange(k) // min(size, k or 1)], -1, axis)


def to_blocked(scales: Any) -> Array:
    """From [rows, blocks] to the order in which cuBLAS and CUTLASS keep scales; for B, transpose.

    The result is [row tile, block tile, 512], padded with zero bits. Each 512 bytes are what one
    tcgen05.cp.32x128b.warpx4 moves: 128 rows x 4 scales.
    """
    matrix = as_array(scales, "scales")
    format_of(matrix.dtype, "scales", SCALE)
    if matrix.ndim != 2:
        raise InvalidOperand(f"scales has shape {matrix.shape}, and must be [rows, blocks].")
    blocked = np.zeros(blocked_shape(*matrix.shape), np.uint8)
    blocked.reshape(-1)[blocked_offsets(*matrix.shape)] = matrix.view(np.uint8)
    return blocked.view(matrix.dtype)


def from_blocked(blocked: Any, rows: int, blocks: int) -> Array:
    """Undoes `to_blocked`. The input may have any shape."""
    flat = as_array(blocked, "blocked").reshape(-1)
    rows, blocks = integer(rows, "rows"), integer(blocks, "blocks")
    size = math.prod(blocked_shape(rows, blocks))
    if min(rows, blocks) < 0 or flat.size != size or flat.itemsize != 1:
        raise InvalidOperand(
            f"blocked is {flat.size} of {flat.dtype}; {rows} x {blocks} scales are {size} bytes."
        )
    return flat[blocked_offsets(rows, blocks)]


def _largest(format: Format) -> float:
    return float(np.array(format.largest, np.uint8).view(DTYPES[format]))


def _k_last(array: Array, axis: int, name: str) -> Array:
    if not -array.ndim <= integer(axis, "axis") < array.ndim:
        raise InvalidOperand(f"axis = {axis}, and {name} has shape {array.shape}.")
    return np.moveaxis(array, axis, -1)
