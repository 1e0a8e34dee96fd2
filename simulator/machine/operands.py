"""Users' registers, checked, and moved to and from matrices."""

import math
from typing import Any

import numpy as np

from tcsim.fragments.spaces import Space
from tcsim.fragments.table import Table
from tcsim.isa.errors import InvalidOperand
from tcsim.isa.formats import Format
from tcsim.machine import transfer
from tcsim.numerics.arrays import UNSIGNED, Array, as_array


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


def batch_of(**operands: Array | None) -> tuple[int, ...]:
    shapes = {name: x.shape[:-2] for name, x in operands.items() if x is not None and x.ndim > 2}
    try:
        return np.broadcast_shapes(*shapes.values()) if shapes else ()
    except ValueError:
        raise InvalidOperand(f"The batch axes {shapes} do not broadcast together.") from None


def as_items(array: Array) -> Array:
    """A contiguous [..., rows, columns] as [item, bytes], sharing its memory."""
    return array.reshape(-1, math.prod(array.shape[-2:])).view(np.uint8)


def flattened(table: Array) -> Table:
    flat = np.ascontiguousarray(table, np.int32).reshape(-1)
    flat.flags.writeable = False  # compiled code is specialised to this, so it must be uniform
    return flat


def gather(storage: Array, table: Table, format: Format, negate: bool = False) -> Array:
    """[item, bytes] of the elements that a flattened table names."""
    matrices = np.empty((len(storage), len(table) * format.itemsize), np.uint8)
    transfer.gather(_read_only(storage), table, format.bits, format.sign_mask * negate, matrices)
    matrices.flags.writeable = False
    return matrices


def scatter(matrices: Array, table: Table, format: Format, storage: Array) -> None:
    transfer.scatter(_read_only(matrices), table, format.bits, storage)


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
