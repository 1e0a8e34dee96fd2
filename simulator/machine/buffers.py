"""A caller's array that stands for a pointer."""

from typing import Any

import numpy as np

from tcsim.isa.errors import InvalidOperand
from tcsim.isa.formats import Format
from tcsim.numerics.arrays import DTYPES, Array, as_array


def typed_or_raw(memory: Any, format: Format) -> Array:
    array = as_array(memory, "memory")
    packs = array.dtype.kind == "i" and (array.itemsize == format.itemsize or format.bits < 8)
    if array.dtype != DTYPES[format] and array.dtype.kind != "u" and not packs:
        raise InvalidOperand(
            f"memory has dtype {array.dtype}, and the fragment has {format.dtype}. Convert it, or "
            "give its raw bytes as memory.view(np.uint8)."
        )
    return array


def require_writable(memory: Any, array: Array) -> None:
    on_host = isinstance(memory, np.ndarray) or str(getattr(memory, "device", "")) == "cpu"
    if not on_host or not (memory if isinstance(memory, np.ndarray) else array).flags.writeable:
        raise InvalidOperand("memory must be a writable array: a store changes it in place.")


def flat_words(memory: Any, format: Format, *, writable: bool = False) -> Array:
    """Its whole 32-bit words; a view, if it is to be written."""
    array = typed_or_raw(memory, format)
    if writable:
        require_writable(memory, array)
    if not array.flags.c_contiguous and (writable or array.ndim > 1):
        raise InvalidOperand("memory is a strided view, and tiles lie in a contiguous image.")
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    swapped = writable and isinstance(memory, np.ndarray) and not memory.dtype.isnative
    if swapped:
        raise InvalidOperand("memory is byte-swapped, so it cannot stand for a device's buffer.")
    return raw[: raw.size // 4 * 4].view(np.uint32)
