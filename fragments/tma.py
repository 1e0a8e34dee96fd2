"""Where a tiled TMA copy puts each element."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tcsim.fragments.shared import piece_of, swizzled
from tcsim.isa.errors import InvalidOperand, NotModelled
from tcsim.isa.pasted import integer
from tcsim.isa.smem_descriptor import SWIZZLE_BYTES
from tcsim.isa.tensor_map import BOX_ALIGNMENT, TensorMap

__all__ = ["addresses", "load"]

_MAX_BYTES = 1 << 18
NAN_FILL = (0xF7, 0x7F)  # the bytes that are repeated, whatever the type


def addresses(tensor_map: TensorMap, address: int = 0) -> NDArray[np.int64]:
    """The shared byte address of each element of the box, when the copy goes to `address`.

    A row that is narrower than the swizzle still takes its whole width.
    """
    if not isinstance(tensor_map, TensorMap):
        raise InvalidOperand(f"tensor_map is a {type(tensor_map).__name__}, not a TensorMap.")
    (*outer, inner), span = tensor_map.shape, SWIZZLE_BYTES[tensor_map.swizzle]
    start, pitch = integer(address, "address"), max(tensor_map.row_bytes, span)
    if start % BOX_ALIGNMENT or not 0 <= start <= _MAX_BYTES - pitch * math.prod(outer):
        raise InvalidOperand(
            f"address = {start} bytes: a TMA copy goes to a multiple of {BOX_ALIGNMENT}, and its "
            f"{pitch * math.prod(outer):,} bytes must fit in shared memory."
        )
    rows = np.arange(math.prod(outer)).reshape(*outer, 1)
    plain = start + pitch * rows + tensor_map.itemsize * np.arange(inner)
    return swizzled(plain, span, 0, piece_of(tensor_map.swizzle))


def load(
    tensor_map: TensorMap,
    tensor: Any,
    coordinates: Sequence[int],
    smem: NDArray[np.uint8],
    address: int = 0,
) -> None:
    """Copy the box at `coordinates`, innermost first, into a uint8 image of shared memory.

    `tensor` is the contiguous buffer that global_address counts from.
    """
    targets, size = addresses(tensor_map, address), tensor_map.itemsize
    if tensor_map.dtype.startswith("tfloat32"):
        raise NotModelled("This map rounds: convert the tensor to tf32, and copy it as float32.")
    corner = [integer(value, "coordinates") for value in np.ravel(coordinates)]
    if len(corner) != targets.ndim or corner[0] * size % 16 or max(map(abs, corner)) >= 1 << 31:
        raise InvalidOperand(
            f"coordinates = {corner}: they must be {targets.ndim} 32-bit integers, of which the "
            "first is at a multiple of 16 bytes."
        )
    source, image = np.asarray(tensor), np.asarray(smem)
    if not (source.flags.c_contiguous and source.dtype.isnative) or source.dtype.hasobject:
        raise InvalidOperand(
            "tensor must be a contiguous buffer; the map's strides describe the view."
        )
    if (
        image is not smem
        or image.dtype != np.uint8
        or image.ndim != 1
        or not image.flags.writeable
        or image.size <= targets.max()
    ):
        raise InvalidOperand(f"smem must be a writable uint8 image of over {targets.max()} bytes.")
    indices = [
        first + step * x
        for first, step, x in zip(
            corner, tensor_map.steps, np.indices(targets.shape)[::-1], strict=True
        )
    ]
    inside = np.all(
        [(x >= 0) & (x < extent) for x, extent in zip(indices, tensor_map.dims, strict=True)],
        axis=0,
    )
    strides = size, *tensor_map.strides
    offsets = float(tensor_map.global_address) + sum(
        x[inside] * float(s) for x, s in zip(indices, strides, strict=True)
    )
    if (last := int(np.max(offsets, initial=-size)) + size) > source.nbytes:
        raise InvalidOperand(
            f"The box reaches byte {last:,}, and tensor has {source.nbytes:,} bytes."
        )
    within = np.arange(size)
    image[targets[..., None] + within] = np.resize(NAN_FILL, size) * (tensor_map.oob_fill == "nan")
    sources = np.asarray(offsets, np.int64)[:, None] + within
    image[targets[inside][:, None] + within] = source.reshape(-1).view(np.uint8)[sources]
