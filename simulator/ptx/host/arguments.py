"""A launch's arguments as parameter bytes, and its arrays as segments of the address space."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tcsim.isa.errors import InvalidOperand
from tcsim.isa.pasted import integer
from tcsim.isa.tensor_map import TensorMap
from tcsim.numerics.arrays import Array, as_array, is_on_host
from tcsim.ptx.engine.records import CONST, DRIVER, FIRST_BUFFER, PARAM, SEGMENT, SEGMENT_SHIFT
from tcsim.ptx.host import tensor_maps
from tcsim.ptx.host.variables import Variables, laid_out
from tcsim.ptx.structs import Struct
from tcsim.ptx.text.tree import Function, Variable

MAX_PARAMETER_BYTES = 32764  # PTX ISA, ".entry"
_ALIGNMENT = 256  # of what cudaMalloc returns
_BY_VALUE = " An array is passed as its address; to pass it by value, give its tobytes()."
_FLOATS = {"f16": np.float16, "f32": np.float32, "f64": np.float64}


class Memory:
    def __init__(self, variables: Variables, kernel: Function, args: Any) -> None:
        if not isinstance(args, Sequence) or isinstance(args, str | bytes):
            raise InvalidOperand(f"args is a {type(args).__name__}; it must be a list.")
        if len(args) != len(kernel.parameters):
            listed = ", ".join(
                f".{x.type}" + f"[{x.size}]" * bool(x.shape) for x in kernel.parameters
            )
            raise InvalidOperand(
                f"args has {len(args)} items, and {kernel.name}, at line {kernel.line}, has "
                f"{len(kernel.parameters)} parameters: {listed or 'none'}."
            )
        offsets, size = laid_out(kernel.parameters)
        if size > MAX_PARAMETER_BYTES:
            raise InvalidOperand(
                f"{kernel.name}, at line {kernel.line}, has {size:,} bytes of parameters; the most "
                f"is {MAX_PARAMETER_BYTES:,}."
            )
        self.names = [""] * FIRST_BUFFER
        self._segments = [(0, 0, 0, False)] * FIRST_BUFFER
        self._numbers: dict[tuple[int, int, int, bool], int] = {}
        self._alive: list[Array] = []
        for name, array in variables.globals:
            self._segments.append((array.ctypes.data, 0, array.size, True))
            self.names.append(name)
        parameters = np.zeros(size, np.uint8)
        for index, (parameter, value) in enumerate(zip(kernel.parameters, args, strict=True)):
            content = self._bytes(value, parameter, f"args[{index}]")
            parameters.data[offsets[parameter] : offsets[parameter] + parameter.size] = content
        for number, name, array in (
            (PARAM, "the parameters", parameters),
            (CONST, "constant memory", variables.constants),
            (DRIVER, "the driver's workspace", np.zeros(8, np.uint8)),
        ):
            self._alive.append(array)
            self.names[number] = name
            self._segments[number] = array.ctypes.data, 0, array.size, number == DRIVER
        self.segments = np.array(self._segments, SEGMENT)

    def _bytes(self, value: Any, parameter: Variable, name: str) -> bytes:
        content = self._content(value, name)
        if content is None:
            content = _number(value, parameter, name)
        if len(content) != parameter.size:
            raise InvalidOperand(
                f"{name} makes {len(content)} bytes, and the parameter {parameter.name}, at line "
                f"{parameter.line}, has {parameter.size}."
                + _BY_VALUE
                * isinstance(value, np.ndarray)
            )
        return content

    def _content(self, value: Any, name: str) -> bytes | None:
        """Of what is no plain number."""
        match value:
            case bytes() | bytearray():
                return bytes(value)
            case (TensorMap() as tensor_map, array):
                return tensor_maps.encode(tensor_map, self._address(array, name))
            case Struct():
                return self._filled(value, name)
            case TensorMap():
                raise InvalidOperand(f"{name} needs its tensor: give (TensorMap, array).")
            case list():
                content = b"".join(self._entry(x, f"{name}[{i}]") for i, x in enumerate(value))
                value = np.frombuffer(bytearray(content), np.uint8)
            case None:
                return bytes(8)
            case int() | float() | np.generic():
                return None
        return self._address(value, name).to_bytes(8, "little")

    def _filled(self, struct: Struct, name: str) -> bytes:
        if not isinstance(struct.content, bytes | bytearray) or not isinstance(
            struct.fields, Mapping
        ):
            raise InvalidOperand(f"{name}: a Struct is bytes, and a dict from offsets to fields.")
        content = bytearray(struct.content)
        for key, value in struct.fields.items():
            offset, field = integer(key, f"An offset in {name}"), f"{name}.fields[{key}]"
            part = value.tobytes() if isinstance(value, np.generic) else self._content(value, field)
            if part is None:
                raise InvalidOperand(f"{field} = {value} has no width: give a NumPy scalar.")
            if not 0 <= offset <= len(content) - len(part):
                raise InvalidOperand(
                    f"{field} has {len(part)} bytes, and does not lie in the {len(content)}."
                )
            content[offset : offset + len(part)] = part
        return bytes(content)

    def _entry(self, value: Any, name: str) -> bytes:
        if isinstance(value, list) or (content := self._content(value, name)) is None:
            raise InvalidOperand(
                f"{name}: a list holds arrays, None, bytes, structs or tensor maps."
            )
        return content

    def _address(self, value: Any, name: str) -> int:
        if not is_on_host(value):
            raise InvalidOperand(
                f"{name} is a {type(value).__name__}. It must be an array in this computer's "
                "memory, a number, bytes, a Struct, a list of arrays, or (TensorMap, array)."
            )
        array = np.asarray(value) if isinstance(value, np.ndarray) else as_array(value, name)
        if array.dtype.hasobject or not array.dtype.isnative:
            raise InvalidOperand(
                f"{name} has dtype {array.dtype}; a GPU has only little-endian bits."
            )
        low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        # A view is as well aligned as it would be in a buffer on a GPU.
        start = (low - byte_bounds(owner)[0]) % _ALIGNMENT
        segment = low - start, start, start + high - low, array.flags.writeable
        if segment not in self._numbers:
            self._numbers[segment] = len(self._segments)
            self._segments.append(segment)
            self.names.append(name)
            self._alive.append(array)
        return (self._numbers[segment] << SEGMENT_SHIFT) + start + array.ctypes.data - low


def _number(value: Any, parameter: Variable, name: str) -> bytes:
    size, type = parameter.size, parameter.type
    if type in _FLOATS and not parameter.shape and isinstance(value, Real):
        with np.errstate(over="ignore"), suppress(OverflowError):
            return np.array(value, _FLOATS[type]).tobytes()
    if isinstance(value, int | np.integer | np.bool_):
        if not -(1 << 8 * size) // 2 <= int(value) < 1 << 8 * size:
            raise InvalidOperand(f"{name} does not fit the {size} bytes of {parameter.name}.")
        return (int(value) % (1 << 8 * size)).to_bytes(size, "little")
    if type[0] == "b" and isinstance(value, np.generic) and value.itemsize == size:
        return value.tobytes()
    if type in ("b32", "b64") and not parameter.shape and isinstance(value, float):
        return _number(value, replace(parameter, type=f"f{type[1:]}"), name)
    raise InvalidOperand(f"{name} = {value!r:.60}, and the parameter {parameter.name} is .{type}.")
