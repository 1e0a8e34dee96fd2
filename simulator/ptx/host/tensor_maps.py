"""A tensor map's 128 bytes. The hardware's are opaque, so tcsim has a layout of its own, in which
each field of tensormap.replace has a place and keeps its value (PTX ISA, "tensormap.replace")."""

import numpy as np

from tcsim.fragments import tma
from tcsim.isa.errors import InvalidDescriptor, NotModelled
from tcsim.isa.tensor_map import TensorMap
from tcsim.machine.state import LINE_BYTES, SWIZZLES
from tcsim.ptx import scalar
from tcsim.ptx.engine.bulk import MAP_BYTES, Box
from tcsim.ptx.text.tokens import as_signed

ENCODING = np.dtype(
    [
        ("global_address", "<u8"),
        ("global_stride", "<u8", 4),
        *((name, "<u4", 5) for name in ("global_dim", "box_dim", "element_stride")),
        *((name, "<u4") for name in ("rank", "elemtype", "interleave_layout", "swizzle_mode")),
        *((name, "<u4") for name in ("swizzle_atomicity", "fill_mode")),
    ]
)
_TYPES = {
    0: ("uint8", "u8"),
    1: ("uint16", "u16"),
    2: ("uint32", "u32"),
    3: ("int32", "s32"),
    4: ("uint64", "u64"),
    5: ("int64", "s64"),
    6: ("float16", "f16"),
    7: ("float32", "f32"),
    9: ("float64", "f64"),
    10: ("bfloat16", "bf16"),
}
_LAST_TYPE = 15
_SWIZZLES = {(0, 0): "none", (1, 0): "32B", (2, 0): "64B", (3, 0): "128B", (3, 1): "128B_32B"}
_FILLS = "zero", "nan"


def encode(tensor_map: TensorMap, address: int) -> bytes:
    fields, rank = np.zeros((), ENCODING), len(tensor_map.dims)
    fields["global_address"], fields["rank"] = address + tensor_map.global_address, rank - 1
    fields["global_stride"][: rank - 1] = tensor_map.strides
    fields["global_dim"][:rank] = np.minimum(tensor_map.dims, 2**32 - 1)  # coordinates are signed
    fields["box_dim"][:rank] = tensor_map.box
    fields["element_stride"][:rank] = tensor_map.element_strides
    fields["elemtype"] = next(code for code, (x, _) in _TYPES.items() if x == tensor_map.dtype)
    codes = next(codes for codes, name in _SWIZZLES.items() if name == tensor_map.swizzle)
    fields["swizzle_mode"], fields["swizzle_atomicity"] = codes
    fields["fill_mode"] = _FILLS.index(tensor_map.oob_fill)
    return fields.tobytes().ljust(MAP_BYTES, b"\0")


def decode(content: bytes) -> tuple[TensorMap, str]:
    """Also the PTX type of its elements."""
    address, strides, dims, box, steps, rank, type, interleave, mode, atoms, fill = np.frombuffer(
        content, ENCODING, 1
    )[0].item()
    if rank > 4 or type > _LAST_TYPE or fill >= len(_FILLS) or not box[0]:
        raise InvalidDescriptor(
            "The 128 bytes are no tensor map. Pass one as (TensorMap, array), or build it with "
            "tensormap.replace; the bytes of a driver's CUtensorMap are opaque."
        )
    if type not in _TYPES or interleave or (mode, atoms) not in _SWIZZLES:
        raise NotModelled(
            f"The tensor map has elemtype {type}, interleave_layout {interleave}, swizzle_mode "
            f"{mode} and swizzle_atomicity {atoms}, of which tcsim has no model."
        )
    return TensorMap(
        dtype=_TYPES[type][0], dims=dims[: rank + 1], strides=strides[:rank], box=box[: rank + 1],
        swizzle=_SWIZZLES[mode, atoms], element_strides=steps[: rank + 1], oob_fill=_FILLS[fill],
        global_address=address,
    ), _TYPES[type][1]  # fmt: skip


def reduction(operation: str, type: str, in_global: bool) -> scalar.Scalar:
    return scalar.combining(operation, type, in_global=in_global, bulk=True)


def box_of(tensor_map: TensorMap, place: int, kernel: int) -> Box:
    """For a shared address that lies `place` bytes into the swizzle's period."""
    addresses = tma.addresses(tensor_map, place)[..., :: LINE_BYTES // tensor_map.itemsize]
    pieces = np.ascontiguousarray(addresses - place, np.int32).ravel()
    lists = {
        "dims": tensor_map.dims,
        "strides": (tensor_map.itemsize, *tensor_map.strides),
        "steps": tensor_map.steps,
        "shape": tensor_map.shape[::-1],
    }
    return Box(
        pieces=pieces, span=int(pieces.max()) + LINE_BYTES, kernel=kernel,
        swizzle=SWIZZLES.index(tensor_map.swizzle), start=as_signed(tensor_map.global_address),
        filling=int.from_bytes(bytes(tma.NAN_FILL), "little") * (tensor_map.oob_fill == "nan"),
        **{name: np.array(values, np.int64) for name, values in lists.items()},
    )  # fmt: skip
