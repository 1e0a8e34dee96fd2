"""The arguments of cuTensorMapEncodeTiled, and the limits in the CUDA Driver API's manual."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tcsim.isa.errors import InvalidDescriptor, NotModelled, either
from tcsim.isa.formats import FORMATS
from tcsim.isa.pasted import integer
from tcsim.isa.smem_descriptor import SWIZZLE_BYTES

_FLOATS = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
_FLOATS |= dict.fromkeys(("float32_ftz", "tfloat32", "tfloat32_ftz"), 4)
_SIZES = _FLOATS | {"uint8": 1, "uint16": 2, "uint32": 4, "int32": 4, "uint64": 8, "int64": 8}
# Elements that are packed in global memory: their bits there, and their room in shared memory.
_PACKED = {"16u4_align8b": (4, 4), "16u4_align16b": (4, 8), "16u6_align16b": (6, 8)}
_PADDED_ROW = 128  # elements, where there are gaps
# The driver has no such types, so kernels copy them as bytes.
_BYTES = "int8", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"
_SWIZZLES = {name.lower(): name for name in SWIZZLE_BYTES} | {"128b_atom_32b": "128B_32B"}
_SWIZZLES |= {"0": "none", "32": "32B", "64": "64B", "128": "128B"}
_FILLS = {"zero": "zero", "none": "zero", "nan": "nan", "nan_request_zero_fma": "nan"}
_MAX_RANK, _UNIT = 5, 16
MAP_BYTES, MAP_ALIGNMENT = 128, 64  # of a CUtensorMap
BOX_ALIGNMENT = 128  # bytes, in shared memory (PTX ISA, cp.async.bulk.tensor)


@dataclass(frozen=True, kw_only=True)
class TensorMap:
    """Lists start at the innermost dimension. `strides` are in bytes, and leave that one out.

    dtype, swizzle and oob_fill also take the driver's names, such as CU_TENSOR_MAP_SWIZZLE_128B.
    """

    dtype: Any
    dims: Sequence[int]
    strides: Sequence[int] = ()
    box: Sequence[int]
    swizzle: Any = "none"
    element_strides: Sequence[int] | None = None
    oob_fill: str = "zero"
    global_address: int = 0
    interleave: str = "none"

    def __post_init__(self) -> None:
        name = _word(getattr(self.dtype, "__name__", self.dtype), "data_type_").removeprefix(
            "torch."
        )
        name = "tfloat32" if name == "tf32" else FORMATS[name].dtype if name in FORMATS else name
        if _word(self.interleave, "interleave_") != "none":
            raise NotModelled("tcsim has no tensor maps that interleave their elements.")
        fields: dict[str, Any] = {
            "dtype": _choice(
                "dtype", "uint8" if name in _BYTES else name, {x: x for x in (*_SIZES, *_PACKED)}
            ),
            "swizzle": _choice("swizzle", _word(self.swizzle, "swizzle_"), _SWIZZLES),
            "oob_fill": _choice("oob_fill", _word(self.oob_fill, "fill_"), _FILLS),
            "dims": _integers("dims", self.dims, None, 1, 1 << 32),
            "global_address": integer(self.global_address, "global_address"),
            "interleave": "none",
        }
        rank = len(fields["dims"])
        steps = (1,) * rank if self.element_strides is None else self.element_strides
        fields["strides"] = _integers("strides", self.strides, rank - 1, 0, (1 << 40) - 1)
        fields["box"] = _integers("box", self.box, rank, 1, 256)
        fields["element_strides"] = _integers("element_strides", steps, rank, 1, 8)
        vars(self).update(fields)

        self._check_packing()
        sizes = {"global_address": self.global_address, "box[0]": self.row_bytes}
        for key, size in (sizes | {f"strides[{i}]": x for i, x in enumerate(self.strides)}).items():
            if size % _UNIT or size < 0:
                raise InvalidDescriptor(
                    f"{key} is {size} bytes, and must be a multiple of {_UNIT} bytes."
                )
        if self.swizzle != "none" and self.row_bytes > (span := SWIZZLE_BYTES[self.swizzle]):
            raise InvalidDescriptor(
                f"box[0] is {self.row_bytes} bytes, and the {self.swizzle} swizzle allows {span}. "
                f"Copy {8 * span // self.bits[1]} elements at a time, "
                "or split the dimension in two."
            )
        if self.oob_fill == "nan" and self.dtype not in _FLOATS:
            raise InvalidDescriptor(f"oob_fill = nan is for floats, and dtype is {self.dtype}.")

    def _check_packing(self) -> None:
        packed, room = self.bits
        if packed == room:
            if self.dims[0] * packed % 8 or self.box[0] * packed % 8:
                raise InvalidDescriptor(f"With {self.dtype}, dims[0] and box[0] must be even.")
        elif self.box[0] != _PADDED_ROW or self.dims[0] % _PADDED_ROW:
            raise InvalidDescriptor(
                f"With {self.dtype}, box[0] must be {_PADDED_ROW}, and dims[0] a multiple of it."
            )
        elif any(size % (2 * _UNIT) for size in (self.global_address, *self.strides)):
            raise InvalidDescriptor(
                f"With {self.dtype}, the address and strides are multiples of {2 * _UNIT} bytes."
            )

    @property
    def bits(self) -> tuple[int, int]:
        """That an element takes up in global memory, and in shared memory."""
        return _PACKED.get(self.dtype) or (8 * self.itemsize,) * 2

    @property
    def itemsize(self) -> int:
        if self.dtype in _PACKED:
            raise NotModelled(
                f"The elements of {self.dtype} have no byte addresses, so only a kernel's copies "
                "take it. Describe the same bytes as uint8 here."
            )
        return _SIZES[self.dtype]

    @property
    def row_bytes(self) -> int:
        """In shared memory."""
        return self.box[0] * self.bits[1] // 8

    @property
    def steps(self) -> tuple[int, ...]:
        """Between the elements that are copied. The hardware ignores element_strides[0]."""
        return 1, *(self.element_strides or ())[1:]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of what one copy moves, outermost dimension first, as NumPy has it."""
        return tuple(-(-size // step) for size, step in zip(self.box, self.steps, strict=True))[
            ::-1
        ]


def _word(value: Any, prefix: str) -> str:
    return str(getattr(value, "name", value)).strip().lower().rpartition(prefix)[2]


def _choice(name: str, word: str, choices: dict[str, str]) -> str:
    if word not in choices:
        raise InvalidDescriptor(
            f"{name} = {word[:40]!r}: it must be {either(dict.fromkeys(choices.values()))}."
        )
    return choices[word]


def _integers(name: str, values: Any, count: int | None, low: int, high: int) -> tuple[int, ...]:
    counts = range(1, _MAX_RANK + 1) if count is None else (count,)
    if (
        not hasattr(values, "__len__")
        or getattr(values, "ndim", 1) != 1
        or len(values) not in counts
    ):
        raise InvalidDescriptor(
            f"{name} = {values!r:.60}: it must be a list of {either(counts)} integers."
        )
    numbers = tuple(integer(value, name) for value in values)
    for index, number in enumerate(numbers):
        if not low <= number <= high:
            raise InvalidDescriptor(
                f"{name}[{index}] = {number}: it must be from {low} to {high:,}."
            )
    return numbers
