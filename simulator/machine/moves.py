"""ldmatrix, stmatrix and movmatrix."""

from typing import Any

import numpy as np

from tcsim.fragments.lookup import in_registers
from tcsim.fragments.moves import ROW_BYTES
from tcsim.fragments.table import Layout
from tcsim.isa.errors import InvalidOperand
from tcsim.isa.instructions import MatrixMove
from tcsim.isa.targets import WARP_SIZE
from tcsim.machine import operands
from tcsim.machine.core import Call
from tcsim.machine.packing import pack, unpack
from tcsim.machine.regions import Region
from tcsim.numerics.arrays import DTYPES, Array, as_array


def ldmatrix(call: Call, form: MatrixMove, *, address: Any) -> Array:
    layout = _layout(call, form)
    rows = _row_addresses(call, form, address)
    shape = (*rows.shape, layout.shape[1])
    if not rows.size:
        return operands.new_registers(shape[:-2], layout.space)
    elements = call.load(_region(call, rows, layout))
    return pack(layout, elements.view(DTYPES[layout.format]).reshape(shape))


def stmatrix(call: Call, form: MatrixMove, *, address: Any, d: Any) -> None:
    layout = _layout(call, form)
    matrices, rows = (
        unpack(layout, operands.registers(d, "d", layout.space)),
        _row_addresses(call, form, address),
    )
    if matrices.shape[:-1] != rows.shape:
        raise InvalidOperand(
            f"The batch axes of d are {matrices.shape[:-2]}, and those of address are "
            f"{rows.shape[:-1]}. A store needs them equal."
        )
    addresses, counts = np.unique(rows, return_counts=True)
    if (counts > 1).any():
        call.report("race", f"stores several rows at shared byte {addresses[counts > 1][0]:#x}.")
    if rows.size:
        call.store(_region(call, rows, layout), matrices.reshape(1, -1).view(np.uint8))


def movmatrix(call: Call, form: MatrixMove, *, a: Any) -> Array:
    source = in_registers(form, "A", call.core.target)
    return pack(_layout(call, form), unpack(source, operands.registers(a, "a", source.space)))


def _layout(call: Call, form: MatrixMove) -> Layout:
    layout = in_registers(form, "D", call.core.target)
    layout.evidence.warn_if_assumed(f"The layout of {form}")
    return layout


def _region(call: Call, rows: Array, layout: Layout) -> Region:
    columns = np.arange(layout.shape[1]) * layout.format.bits
    return Region(rows[..., None] * 8 + columns, layout.format, call.core.target)


def _row_addresses(call: Call, form: MatrixMove, address: Any) -> Array:
    """Of the lanes that give one, checked."""
    given, needed = as_array(address, "address"), form.rows * form.count
    if given.shape[-2:] == (WARP_SIZE, 1):
        given = given[..., 0]
    if given.dtype.kind not in "iu" or given.shape[-1:] not in ((WARP_SIZE,), (needed,)):
        raise InvalidOperand(
            f"address is {given.dtype} {given.shape}. It must hold a shared-memory byte address, "
            f"as an integer, for each of {WARP_SIZE} lanes, or for the first {needed}."
        )
    # Turing checks the addresses of lanes that it does not use (PTX ISA, ldmatrix).
    used = given if call.core.target.sm == 75 else given[..., :needed]
    size = call.core.target.shared_bytes
    outside = (used < 0) | (used > size - ROW_BYTES)
    for rule, wrong, reason in (
        ("out-of-bounds", outside, f"{call.core.target} has {size:#x} bytes of shared memory"),
        ("misaligned", used % ROW_BYTES != 0, f"a row starts at a multiple of {ROW_BYTES} bytes"),
    ):
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0])
            call.report(rule, f"has byte address {used[index]:#x} in lane {index[-1]}: {reason}.")
    rows: Array = np.where(outside, size, used.astype(np.int64) // ROW_BYTES * ROW_BYTES)
    return rows[..., :needed]
