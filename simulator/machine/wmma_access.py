"""wmma.load and wmma.store, on a caller's buffer or on shared memory."""

from typing import Any

import numpy as np

from tcsim.fragments.lookup import in_registers
from tcsim.fragments.wmma import in_memory
from tcsim.isa.errors import InvalidOperand
from tcsim.isa.instructions import WmmaAccess
from tcsim.isa.pasted import integer
from tcsim.machine import buffers, operands
from tcsim.machine.core import Call
from tcsim.machine.packing import pack, typed, unpack
from tcsim.machine.regions import Region
from tcsim.numerics.arrays import DTYPES, UNSIGNED, Array, bits_of

_ALIGNMENT = 16  # bytes, of every row or column (CUDA C++ Programming Guide, load_matrix_sync)
_MAX_OFFSET = 1 << 40  # of a stride or an address


def load(
    call: Call, form: WmmaAccess, *, memory: Any = None, stride: int | None = None, address: int = 0
) -> Array:
    layout = in_registers(form, form.operand, call.core.target)
    if memory is None:
        return pack(layout, typed(call.load(_shared(call, form, stride, address)), layout))
    words, index, bit = _buffer(call, form, memory, stride, address)
    elements = np.zeros(form.shape, UNSIGNED[form.format.itemsize])
    inside = index < words.size
    elements[inside] = words.flat[index[inside]]
    if form.format.bits < 8:
        elements = (elements >> bit & (1 << form.format.bits) - 1).astype(np.uint8)
    return pack(layout, elements.view(DTYPES[form.format]))


def store(
    call: Call, form: WmmaAccess, *, d: Any, memory: Any = None, stride: int | None = None,
    address: int = 0,
) -> None:  # fmt: skip
    layout = in_registers(form, "D", call.core.target)
    matrix = unpack(layout, operands.registers(d, "d", layout.space, batch=False))
    if stride is not None and 0 <= integer(stride, "stride") < form.default_stride:
        call.report(
            "race",
            f"has a stride of {stride} elements, so its lines of {form.default_stride} overlap.",
        )
    if memory is None:
        call.store(_shared(call, form, stride, address), operands.as_items(matrix))
        return
    buffers.require_writable(memory, form.format)
    words, index, _ = _buffer(call, form, memory, stride, address)
    inside = index < words.size
    words.flat[index[inside]] = bits_of(matrix)[inside]


def _bit_offsets(call: Call, form: WmmaAccess, stride: int | None, address: int) -> Array:
    bits = form.format.bits
    stride = form.default_stride if stride is None else integer(stride, "stride")
    address = integer(address, "address")
    for name, value in (("stride", stride), ("address", address)):
        if not 0 <= value <= _MAX_OFFSET:
            raise InvalidOperand(f"{name} = {value}: it must be from 0 to {_MAX_OFFSET:,}.")
    if address % form.format.itemsize:
        raise InvalidOperand(f"address = {address} bytes is in the middle of a {form.format}.")
    unit = min(8 * _ALIGNMENT, form.default_stride * bits)
    if 8 * address % unit or stride * bits % unit:
        call.report(
            "misaligned",
            f"has address {address} bytes and stride {stride} elements. They must be multiples "
            f"of {unit // 8} bytes and of {unit // bits} elements.",
        )
    return 8 * int(address) + in_memory(form, stride) * bits


def _shared(call: Call, form: WmmaAccess, stride: int | None, address: int) -> Region:
    if form.space == "global":
        raise InvalidOperand(f"{form} needs memory, the array that it reads or writes.")
    offsets, limit = _bit_offsets(call, form, stride, address), 8 * call.core.target.shared_bytes
    return Region(np.minimum(offsets, limit), form.format, call.core.target)


def _buffer(
    call: Call, form: WmmaAccess, memory: Any, stride: int | None, address: int
) -> tuple[Array, Array, Array]:
    """The array's words in memory order, and each element's word and bit."""
    array, format = buffers.typed_or_raw(memory, form.format), form.format
    offsets = _bit_offsets(call, form, stride, address)
    one_in_a_byte = array.dtype.type is DTYPES[format].type and format.bits < 8
    width = format.bits if one_in_a_byte else 8 * format.itemsize
    index, inside = offsets // width, np.ones(form.shape, bool)
    words = buffers.as_words(array, format.itemsize)
    if words.ndim > 1 and not words.flags.c_contiguous:
        # A window such as matrix[16:, 32:] stands for a pointer to its corner.
        pitch = (form.default_stride if stride is None else int(stride)) * format.bits // width
        words = words.T if words.strides[0] == words.itemsize else words
        if not pitch or words.strides != (pitch * format.itemsize, format.itemsize):
            raise InvalidOperand(
                f"memory is a view with strides of {array.strides} bytes, which disagree with "
                "stride. Give a contiguous array, or a window with lines stride elements apart."
            )
        line, index = np.divmod(index, pitch)
        inside, index = index < words.shape[1], line * words.shape[1] + index
    index = np.where(inside, index, words.size)
    if (index >= words.size).any():
        row, column = np.argwhere(index >= words.size)[0].tolist()
        call.report(
            "out-of-bounds",
            f"has element ({row}, {column}) at byte {offsets[row, column] // 8}, outside memory, "
            f"which is {array.dtype} {array.shape}.",
        )
    return words, index, offsets % width
