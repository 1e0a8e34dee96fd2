"""Users' values as Triton specialises on them, and then as the PTX's parameters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import ml_dtypes
import numpy as np

from tcsim.isa.errors import InvalidOperand, NotModelled
from tcsim.isa.tensor_map import TensorMap
from tcsim.numerics.arrays import Array, as_array

_SCALARS: dict[str, Any] = {
    **{f"{kind}{bits}": f"{kind}{bits // 8}" for kind in "iu" for bits in (8, 16, 32, 64)},
    **{f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{"i1": "u1", "u1": "u1", "bf16": ml_dtypes.bfloat16},
}
_SWIZZLES = "none", "32B", "64B", "128B"  # in the order of CUtensorMapSwizzle


@dataclass(frozen=True, eq=False)
class Descriptor:
    """Triton's `TensorDescriptor.from_tensor`, for an array. Gluon's also takes a `layout`."""

    array: Any
    block_shape: Sequence[int]
    padding: str = "zero"
    layout: Any = None


class _Tensor(np.ndarray[Any, Any]):
    """An array with the methods of a PyTorch tensor that Triton and heuristics call."""

    def data_ptr(self) -> int:
        return int(self.ctypes.data)

    def stride(self, axis: int | None = None) -> Any:
        strides = tuple(stride // self.itemsize for stride in self.strides)
        return strides if axis is None else strides[axis]

    def numel(self) -> int:
        return self.size

    def element_size(self) -> int:
        return self.itemsize


@dataclass(frozen=True, eq=False)
class _PointerTable:
    """To the kernel it is an int64 tensor of addresses, as a grouped GEMM takes."""

    arrays: list[Array]
    dtype = np.dtype(np.int64)

    def data_ptr(self) -> int:
        return 0


def for_triton(value: Any, name: str) -> Any:
    if isinstance(value, Descriptor):
        return _descriptor(value, name)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple):
        items = [for_triton(item, name) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, list) and value and all(map(_is_array, value)):
        return _PointerTable([_array(item, name) for item in value])
    return _tensor(value, name) if _is_array(value) else value


def parameters(signature: Mapping[str, Any], values: Mapping[str, Any], metadata: Any) -> list[Any]:
    """As Triton's launcher passes them: tuples flattened, constants left out."""
    tiles = iter(getattr(metadata, "tensordesc_meta", None) or ())
    return [x for name, kind in signature.items() for x in _flat(kind, values[name], name, tiles)]


def _is_array(value: Any) -> bool:
    torch = any(kind.__module__ == "torch" for kind in type(value).__mro__)
    return isinstance(value, np.ndarray) or (torch and hasattr(value, "data_ptr"))


def _array(value: Any, name: str) -> Array:
    """Over the caller's own memory, since results are written in place."""
    if not isinstance(value, np.ndarray) and value.device.type != "cpu":
        raise InvalidOperand(f"{name} is on {value.device}. Give a CPU tensor or a NumPy array.")
    if isinstance(value, np.ndarray) and not value.dtype.isnative:
        raise InvalidOperand(f"{name} is byte-swapped. Convert it: .astype({value.dtype.name!r}).")
    return as_array(value, name)


def _tensor(value: Any, name: str) -> _Tensor:
    array = _array(value, name)
    try:
        import_module("triton._utils").canonicalize_dtype(array.dtype)
    except KeyError:
        raise InvalidOperand(
            f"{name} has dtype {array.dtype}, which Triton lacks. It takes e8m0 scales as "
            ".view(np.uint8), and 4-bit types packed two to a uint8."
        ) from None
    return array.view(_Tensor)


def _descriptor(given: Descriptor, name: str) -> Any:
    if not _is_array(given.array):
        raise InvalidOperand(f"{name}: a Descriptor takes an array, not {given.array!r:.40}.")
    if given.padding not in ("zero", "nan"):
        raise InvalidOperand(f"{name}: padding = {given.padding!r:.40} must be 'zero' or 'nan'.")
    base = _tensor(given.array, name)
    plain = given.layout is None
    module = (
        "triton.tools.tensor_descriptor" if plain else "triton.experimental.gluon.nvidia.hopper"
    )
    try:
        descriptor = import_module(module).TensorDescriptor.from_tensor(
            base, list(given.block_shape), *([] if plain else [given.layout])
        )
    except (AssertionError, TypeError, ValueError) as error:
        raise InvalidOperand(
            f"{name}: Triton refuses a descriptor with block_shape {given.block_shape} of "
            f"{base.dtype} {base.shape} with strides of {base.strides} bytes: {error!s:.80}"
        ) from None
    descriptor.padding = given.padding  # the constructor would ask for a PyTorch dtype
    return descriptor


def _flat(kind: Any, value: Any, name: str, tiles: Iterator[Any]) -> Iterator[Any]:
    if isinstance(kind, tuple):
        for item_kind, item in zip(kind, value, strict=True):
            yield from _flat(item_kind, item, name, tiles)
    elif kind.startswith("tensordesc"):
        yield from _expanded(value, name, next(tiles, None))
    elif kind in _SCALARS:
        try:
            yield np.dtype(_SCALARS[kind]).type(value)
        except (OverflowError, TypeError, ValueError):
            raise InvalidOperand(f"{name} = {value!r:.40} is not of its type, {kind}.") from None
    elif isinstance(value, _PointerTable):
        yield value.arrays
    elif kind != "constexpr":
        # triton.reinterpret wraps a tensor to give it another type.
        memory = value.base if type(value).__name__ == "TensorWrapper" else value
        yield _array(memory, name) if _is_array(memory) else memory


def _expanded(descriptor: Any, name: str, tile: Mapping[str, Any] | None) -> list[Any]:
    array, shape, strides = _array(descriptor.base, name), descriptor.shape, descriptor.strides
    rounds = getattr(descriptor, "round_f32_to_tf32", None)  # newer releases have it
    wide = [np.int64(x) for x in (*shape, *strides)]
    sizes = [*map(np.int32, shape), *map(np.int64, strides)]
    if tile is None:  # without TMA, Triton turns a descriptor into pointer arithmetic
        flags = [descriptor.padding == "nan", *([] if rounds is None else [rounds])]
        return [array, *wide, *map(np.uint8, flags), *sizes]
    if tile.get("is_im2col"):
        raise NotModelled(f"{name}: tcsim has no tensor maps that do im2col.")
    dtype = {"int16": "uint16", "bool": "uint8"}.get(array.dtype.name, array.dtype.name)
    dims = list(shape[::-1])
    if tile["fp4_padded"]:
        dtype, dims[0] = "16u4_align16b", 2 * dims[0]
    tensor_map = TensorMap(
        dtype="tfloat32" if rounds else dtype,
        dims=dims,
        strides=[stride * array.itemsize for stride in strides[-2::-1]],
        box=tile["block_size"][::-1],
        swizzle=_SWIZZLES[tile["swizzle"]],
        oob_fill=descriptor.padding,
    )
    return [(tensor_map, array), *sizes]
