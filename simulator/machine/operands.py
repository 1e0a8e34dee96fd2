"""Users' registers, checked, and moved to and from matrices."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tcsim.fragments.spaces import Space
from tcsim.fragments.table import Table
from tcsim.isa.errors import InvalidOperand
from tcsim.isa.formats import Format
from tcsim.machine import transfer
from tcsim.numerics.arrays import UNSIGNED, Array, as_array
from tcsim.numerics.kernels.inline import entry_point

_BYTE = UNSIGNED[1]
_ITEMS, _TABLE = np.zeros((1, 1), _BYTE), np.zeros(1, np.int32)  # examples of their types


def registers(value: Any, name: str, space: Space, *, batch: bool = True) -> Array:
    """[..., thread, register], unsigned and contiguous. A lone register needs no axis."""
    array = as_array(value, name)
    threads, count, bits = space.extents
    if array.dtype.kind not in "ui" or array.itemsize * 8 != bits:
        raise InvalidOperand(
            f"{name} has dtype {array.dtype}, and registers are uint{bits} [thread, register]. "
            f"Reinterpret the bits with {name}.view(np.uint{bits}), or make registers from a "
            "matrix with tcsim.pack."
        )
    if array.shape[-2:] != (threads, count):
        if count != 1 or array.shape[-1:] != (threads,):
            raise InvalidOperand(
                f"{name} has shape {array.shape}, and must be [..., {threads}, {count}]: "
                f"{threads} threads with {count} register{'s' * (count > 1)} each."
            )
        array = array[..., None]
    if array.ndim > 2 and not batch:
        raise InvalidOperand(
            f"{name} has batch axes {array.shape[:-2]}, and here it can have none."
        )
    return np.ascontiguousarray(array).view(UNSIGNED[array.itemsize])


def new_registers(batch: tuple[int, ...], space: Space) -> Array:
    threads, count, bits = space.extents
    return np.zeros((*batch, threads, count), UNSIGNED[bits // 8])


def batch_of(operands: dict[str, Array]) -> tuple[int, ...]:
    shapes = {name: x.shape[:-2] for name, x in operands.items() if x.ndim > 2}
    try:
        return np.broadcast_shapes(*shapes.values()) if shapes else ()
    except ValueError:
        raise InvalidOperand(f"The batch axes {shapes} do not broadcast together.") from None


def as_items(array: Array) -> Array:
    """A contiguous [..., rows, columns] as [item, bytes], sharing its memory."""
    shape = array.shape
    return array.reshape(-1, shape[-2] * shape[-1]).view(_BYTE)


def flattened(table: Array) -> Table:
    flat = np.ascontiguousarray(table, np.int32).reshape(-1)
    flat.flags.writeable = False  # it is cached, and compiled code trusts it
    return flat


def coarsened(table: Table, bits: int) -> tuple[Table, int]:
    """The table and width that move the same bits in fewer, wider elements."""
    while bits in (8, 16, 32) and len(table) % 2 == 0:
        if (table[1::2] != table[::2] + bits).any():
            break
        table, bits = table[::2], 2 * bits
    return flattened(table), bits


def gather(storage: Array, table: Table, format: Format, negate: bool = False) -> Array:
    """[item, bytes] of the elements that a flattened table names."""
    return gather_bits(storage, table, format.bits, format.sign_mask * negate)


def gather_bits(storage: Array, table: Table, bits: int, flip: int) -> Array:
    matrices = np.empty((len(storage), len(table) * (bits + 7 >> 3)), _BYTE)
    _gather()(storage, table, bits, flip, matrices)
    return matrices


def scatter(matrices: Array, table: Table, format: Format, storage: Array) -> None:
    _scatter()(matrices, table, format.bits, storage)


@cache
def _gather() -> Callable[..., None]:
    return entry_point(transfer.gather, _ITEMS, _TABLE, 0, 0, _ITEMS)


@cache
def _scatter() -> Callable[..., None]:
    return entry_point(transfer.scatter, _ITEMS, _TABLE, 0, _ITEMS)
