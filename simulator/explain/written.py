"""How a tile was written, in any of the ways that people say it, as a table of addresses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tcsim.explain.cute_text import MAX_ELEMENTS, parse_cute
from tcsim.explain.triton_text import is_triton, triton_addresses
from tcsim.fragments import tma
from tcsim.fragments.spaces import SHARED, Shared
from tcsim.fragments.table import Layout
from tcsim.isa.errors import InvalidOperand
from tcsim.isa.evidence import Evidence
from tcsim.isa.formats import RAW
from tcsim.isa.pasted import integer, without_comments
from tcsim.isa.tensor_map import TensorMap

Addresses = NDArray[np.int64]
_GIVEN = Evidence("documented", "the caller's description")


class Written(NamedTuple):
    addresses: Addresses  # [M or N, K], in bytes
    notes: list[str]


def written_layout(
    written: Any, bits: int, *, address: int | None = None, shape: tuple[int, int] | None = None
) -> Layout:
    """A tile's description as a layout, for look-ups and pictures. Elements have `bits` bits."""
    if integer(bits, "bits") not in (8, 16, 32):
        raise InvalidOperand(f"bits = {bits}: it must be 8, 16 or 32.")
    table = read_written(written, int(bits), address, shape).addresses
    return Layout(SHARED, (8 * table[None]).astype(np.int32), RAW[int(bits)], _GIVEN)


def read_written(
    written: Any, bits: int, address: int | None, shape: tuple[int, int] | None, *,
    is_b: bool = False, mn_major: bool = False,
) -> Written:  # fmt: skip
    """Triton's B is K x N, and a tensor map's contiguous dimension is M or N if it is MN-major."""
    start, notes = 0 if address is None else integer(address, "address"), []
    if not 0 <= start < SHARED.extents[1]:
        raise InvalidOperand(f"address = {start} bytes is outside shared memory.")
    if shape is not None:
        if (
            np.shape(shape) != (2,)
            or min(integer(x, "shape") for x in shape) < 1
            or int(shape[0]) * int(shape[1]) > MAX_ELEMENTS
        ):
            raise InvalidOperand(
                f"shape = {shape}: it must be (M or N, K), of at most {MAX_ELEMENTS:,} elements."
            )
        shape = int(shape[0]), int(shape[1])
    table: Any
    if isinstance(written, TensorMap):
        table = _from_box(written, bits, start)
        table = table.T if mn_major else table
    elif isinstance(written, str) and is_triton(text := without_comments(written)):
        given = shape and (shape[::-1] if is_b else shape)
        table = triton_addresses(text, given, bits, start)
        table = table.T if is_b else table
    elif isinstance(written, str):
        cute = parse_cute(without_comments(written))
        if cute.pointer_bits not in (0, bits):
            raise InvalidOperand(
                f"The layout's elements have {cute.pointer_bits} bits, and the operand's {bits}."
            )
        table = cute.addresses(bits, (cute.pointer or 0) if address is None else start)
        notes.append(cute.describe(bits))
    elif isinstance(written, Layout) and isinstance(written.space, Shared):
        table = start + (written.bit_numbers[0].T if is_b else written.bit_numbers[0]) // 8
    else:
        table = tabulated(written, shape) if callable(written) else written
        table = start + integer_table(table, "written", 2)
    if table.min() < 0 or table.max() >= SHARED.extents[1]:
        raise InvalidOperand(
            f"written has addresses from {table.min()} to {table.max()}, outside shared memory."
        )
    return Written(np.asarray(table, np.int64), notes)


def tabulated(function: Callable[[int, int], Any], shape: tuple[int, ...] | None) -> list[Any]:
    if shape is None:
        raise InvalidOperand("A function has no shape: give shape=(rows, columns).")
    return [[function(row, column) for column in range(shape[1])] for row in range(shape[0])]


def integer_table(values: Any, name: str, axes: int) -> Addresses:
    try:
        table = np.asarray(values)
    except ValueError:
        table = np.zeros(0)
    if table.dtype.kind not in "iu" or table.ndim != axes or not 0 < table.size <= 4 * MAX_ELEMENTS:
        raise InvalidOperand(
            f"{name} gives {table.dtype} {table.shape}, and must give integers with {axes} axes."
        )
    return table.astype(np.int64)


def _from_box(tensor_map: TensorMap, bits: int, address: int) -> Addresses:
    """[row, element]. Dimension 1 is the rows; later ones are panels that extend dimension 0."""
    box = np.atleast_2d(tma.addresses(tensor_map, address))
    rows = np.moveaxis(box, -2, 0).reshape(box.shape[-2], -1)
    every_byte = (rows[..., None] + np.arange(tensor_map.itemsize)).reshape(len(rows), -1)
    return np.asarray(every_byte[:, np.arange(every_byte.shape[1] * 8 // bits) * bits // 8])
