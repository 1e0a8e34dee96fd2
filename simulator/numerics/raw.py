"""Memory and functions by address, for compiled code. Callers have checked the addresses."""

import ctypes
import math
import mmap
import time
from collections.abc import Callable
from functools import reduce
from typing import Any, Protocol, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype
from numpy.typing import DTypeLike, NDArray

from tcsim.numerics.jit import inlined

Element = TypeVar("Element", bound=np.generic)

WORD = ir.IntType(64)
_BYTE = ir.IntType(8)
_LEAST_MAPPED_BYTES = 1 << 16


def untouched(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Returns an array of zeros whose pages take no memory until they are used."""
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    if size < _LEAST_MAPPED_BYTES:
        return np.zeros(shape, dtype)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype, count).reshape(shape)


def bytes_at(address: int, size: int) -> NDArray[np.uint8]:
    """Returns the memory at an address, for Python to use. Nothing keeps it alive."""
    return np.asarray((ctypes.c_uint8 * size).from_address(address), np.uint8)


def array_at(context: Any, builder: Any, type: Any, address: Any, shape: list[Any]) -> Any:
    """Emits a contiguous array that nothing owns."""
    strides = [WORD(as_dtype(type.dtype).itemsize)]
    for extent in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], extent))
    # Numba's own helper goes through memory, which takes the compiler several times as long.
    model, result = context.data_model_manager[type], context.get_value_type(type)(None)
    fields = {
        "nitems": reduce(builder.mul, shape),
        "itemsize": strides[-1],
        "data": builder.inttoptr(address, context.get_data_type(type.dtype).as_pointer()),
        "shape": cgutils.pack_array(builder, shape),
        "strides": cgutils.pack_array(builder, strides),
    }
    for name, value in fields.items():
        result = model.set(builder, result, value, name)
    return result


def _typed_view(context: Any, address: Any, count: Any, dtype: Any) -> Any:
    type = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return array_at(context, builder, type, values[0], [values[1]])

    return type(types.int64, types.int64, dtype), generate


def _typed_part(context: Any, array: Any, start: Any, count: Any) -> Any:
    type = types.Array(array.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        first = builder.ptrtoint(builder.gep(data, [values[1]]), WORD)
        return array_at(context, builder, type, first, [values[2]])

    return type(array, types.int64, types.int64), generate


def _typed_start(context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, WORD)

    return types.int64(array), generate


def _typed_erase(context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        cgutils.memset(builder, view.data, builder.mul(view.nitems, view.itemsize), 0)

    return types.none(array), generate


def _typed_erase_records(context: Any, records: Any, first: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        each = WORD(8 * records.element.word_count)
        start = builder.add(builder.extract_value(values[0], 0), builder.mul(values[1], each))
        pointer = builder.inttoptr(start, _BYTE.as_pointer())
        cgutils.memset(builder, pointer, builder.mul(values[2], each), 0)

    return types.none(records, types.int64, types.int64), generate


def _typed_copy(context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target, source = (builder.inttoptr(value, _BYTE.as_pointer()) for value in values[:2])
        cgutils.raw_memmove(builder, target, source, values[2], 1)

    return types.none(types.int64, types.int64, types.int64), generate


def _typed_call(context: Any, address: Any, arguments: Any) -> Any:
    wanted = [types.int64 if isinstance(x, types.Integer) else x for x in arguments]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [
            context.cast(builder, builder.extract_value(values[1], index), old, new)
            for index, (old, new) in enumerate(zip(arguments, wanted, strict=True))
        ]
        function = ir.FunctionType(WORD, [value.type for value in given])
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), given)

    return types.int64(types.int64, arguments), generate


def _typed_time(context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found, c_int = cgutils.alloca_once(builder, ir.ArrayType(WORD, 2)), ir.IntType(32)
        type = ir.FunctionType(c_int, [c_int, found.type])
        function = cgutils.get_or_insert_function(builder.module, type, "clock_gettime")
        builder.call(function, [c_int(time.CLOCK_MONOTONIC), found])
        seconds, nanoseconds = cgutils.unpack_tuple(builder, builder.load(found), 2)
        return builder.add(builder.mul(seconds, WORD(10**6)), builder.udiv(nanoseconds, WORD(1000)))

    return types.int64(), generate


def _counting(name: str, *extra: ir.Value) -> Any:
    """Returns an intrinsic that applies one of LLVM's bit counts to a 64-bit integer."""

    def typed(context: Any, mask: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, name)(values[0], *extra)

        return types.int64(types.int64), generate

    return intrinsic(typed)


class _View(Protocol):
    def __call__(self, address: int, count: int, dtype: type[Element], /) -> NDArray[Element]: ...


class _Part(Protocol):
    def __call__(self, array: NDArray[Element], start: int, count: int, /) -> NDArray[Element]: ...


# view(address, count, dtype) is the array that lies there.
view: _View = intrinsic(_typed_view)
# part(array, start, count) is array.ravel()[start : start + count], unchecked.
part: _Part = intrinsic(_typed_part)
# start_of(array) is the address of its first element.
start_of: Callable[[NDArray[Any]], int] = intrinsic(_typed_start)
# erase(array) and erase_records(records, first, count) fill with zeros.
erase: Callable[[NDArray[Any]], None] = intrinsic(_typed_erase)
erase_records: Callable[[Any, int, int], None] = intrinsic(_typed_erase_records)
# copy_bytes(target, source, size) is C's memmove.
copy_bytes: Callable[[int, int, int], None] = intrinsic(_typed_copy)
# call(address, arguments) calls a C function of integers and records.
call: Callable[[int, tuple[Any, ...]], int] = intrinsic(_typed_call)
lowest_bit: Callable[[int], int] = _counting("cttz", ir.IntType(1)(0))
bit_count: Callable[[int], int] = _counting("ctpop")

_memcmp = types.ExternalFunction("memcmp", types.intc(types.intp, types.intp, types.intp))
_memchr = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.intp))

# monotonic_microseconds() is the time of `time.monotonic`.
monotonic_microseconds: Callable[[], int] = intrinsic(_typed_time)

_MIXER = 0x2545F4914F6CDD1D


@inlined
def peek(address: int, size: int) -> int:
    """Returns the unsigned number of 1, 2, 4 or 8 bytes that lies at an address."""
    if size == 4:
        return int(np.int64(view(address, 1, np.uint32)[0]))
    if size == 2:
        return int(np.int64(view(address, 1, np.uint16)[0]))
    if size == 8:
        return int(view(address, 1, np.int64)[0])
    return int(np.int64(view(address, 1, np.uint8)[0]))


@inlined
def poke(address: int, size: int, value: int) -> None:
    """Stores the low 1, 2, 4 or 8 bytes of a number at an address."""
    if size == 4:
        view(address, 1, np.uint32)[0] = value
    elif size == 2:
        view(address, 1, np.uint16)[0] = value
    elif size == 8:
        view(address, 1, np.int64)[0] = value
    else:
        view(address, 1, np.uint8)[0] = value


@inlined
def zero_bytes(address: int, size: int) -> None:
    erase(view(address, size, np.uint8))


@inlined
def same_bytes(one: int, other: int, size: int) -> bool:
    """Returns whether two addresses hold the same `size` bytes."""
    return bool(_memcmp(one, other, size) == 0)


@inlined
def first_zero(values: NDArray[np.uint8]) -> int:
    """Returns the index of the first byte that is zero, or the length if none is."""
    found = _memchr(start_of(values), 0, len(values))
    return found - start_of(values) if found else len(values)


@inlined
def mixed(key: int, word: int) -> int:
    """Returns a hash that takes one more word into account."""
    product = (key ^ word) * _MIXER
    return product ^ (product >> 29 & (1 << 35) - 1)
