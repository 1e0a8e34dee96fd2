"""Memory and functions by address. Callers have checked the addresses."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tcsim.numerics.bundles import array_at
from tcsim.numerics.jit import inlined

_WORD, _BYTES = ir.IntType(64), ir.IntType(8).as_pointer()


def _typed_view(context: Any, address: Any, shape: Any, dtype: Any) -> Any:
    rank = len(shape) if isinstance(shape, types.BaseTuple) else 1
    type = types.Array(dtype.instance_type, rank, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        extents = cgutils.unpack_tuple(builder, values[1]) if rank > 1 else [values[1]]
        return array_at(context, builder, type, values[0], extents)

    extents = types.UniTuple(types.int64, rank) if rank > 1 else types.int64
    return type(types.int64, extents, dtype), generate


def _typed_copy(context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target, source = (builder.inttoptr(value, _BYTES) for value in values[:2])
        cgutils.raw_memmove(builder, target, source, values[2], 1)

    return types.none(types.int64, types.int64, types.int64), generate


def _typed_call(context: Any, address: Any, arguments: Any) -> Any:
    wanted = [types.int64 if isinstance(x, types.Integer | types.Boolean) else x for x in arguments]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [
            context.cast(builder, builder.extract_value(values[1], index), old, new)
            for index, (old, new) in enumerate(zip(arguments, wanted, strict=True))
        ]
        function = ir.FunctionType(_WORD, [value.type for value in given])
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), given)

    return types.int64(types.int64, arguments), generate


def _counting(name: str, *extra: ir.Value) -> Any:
    def typed(context: Any, mask: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, name)(values[0], *extra)

        return types.int64(types.int64), generate

    return intrinsic(typed)


def reinterpreter(type: Any) -> Any:
    """A function from an address to the bundle of that Numba type which lies there."""
    return intrinsic(lambda context, address: (type(types.int64), lambda *given: given[3][0]))


view = intrinsic(_typed_view)  # address, shape, dtype
copy_bytes = intrinsic(_typed_copy)  # to, from, size
call = intrinsic(_typed_call)  # address, a tuple of arguments
lowest_lane, lane_count = _counting("cttz", ir.IntType(1)(0)), _counting("ctpop")


@inlined
def peek(address: int, size: int) -> int:
    """Unsigned, and little-endian as every CPU that Numba runs on is."""
    if size == 4:
        return int(np.int64(view(address, 1, np.uint32)[0]))
    if size == 2:
        return int(np.int64(view(address, 1, np.uint16)[0]))
    if size == 8:
        return int(view(address, 1, np.int64)[0])
    return int(np.int64(view(address, 1, np.uint8)[0]))


@inlined
def poke(address: int, size: int, value: int) -> None:
    if size == 4:
        view(address, 1, np.uint32)[0] = value
    elif size == 2:
        view(address, 1, np.uint16)[0] = value
    elif size == 8:
        view(address, 1, np.int64)[0] = value
    else:
        view(address, 1, np.uint8)[0] = value


@inlined
def fill(address: int, size: int, pair: int) -> None:
    """With two bytes, over and over."""
    target = view(address, size, np.uint8)
    for index in range(size):
        target[index] = pair >> 8 * (index & 1)
