"""Runs tcgen05.mma on operands that are placed by plain formulas or by given tables."""

import json

import numpy as np

import tcsim
from support.bits import bits
from tcsim.isa import InstructionDescriptor, SmemDescriptor

B_START = 0x8000


def allocated(ctas=1, **options):
    machine = tcsim.Machine("sm_100a", ctas=ctas, **options)
    assert machine.execute(f"tcgen05.alloc.cta_group::{ctas}.sync.aligned.b32", columns=512) == 0
    return machine


def idesc(kind="f16", m=128, n=16, inputs="f16", **fields):
    return InstructionDescriptor(
        kind=kind, m=m, n=n, **{"a_type": inputs, "b_type": inputs} | fields
    )


def tile(start=0, **fields):
    """Unswizzled and K-major: 8 rows of 16 bytes in a block, and room for 64 bytes of K."""
    strides = {"leading_byte_offset": 128, "stride_byte_offset": 512}
    return SmemDescriptor(start_address=start, target="sm_100a", **strides | fields)


def row_bytes(matrix, width=8, padded=False):
    """[row, byte]. Narrow elements are packed; if padded, 16 of them start every 16 bytes."""
    raw = np.ascontiguousarray(matrix).view(np.uint8)
    if width >= 8:
        return raw
    single_bits = np.unpackbits(raw[..., None], axis=-1, count=width, bitorder="little")
    units = np.packbits(single_bits.reshape(len(raw), -1, 16 * width), axis=-1, bitorder="little")
    return np.pad(units, ((0, 0), (0, 0), (0, padded * (16 - 2 * width)))).reshape(len(raw), -1)


def put_tile(smem, start, rows):
    row, byte = np.indices(rows.shape)
    smem[start + row // 8 * 512 + row % 8 * 16 + byte // 16 * 128 + byte % 16] = rows


def put_cells(machine, table, values, width):
    """`table` has lane, column, bit and perhaps cta, each [copy, ...] or as `values`."""
    words = np.broadcast_to(bits(values), table["lane"].shape).astype(np.uint32)
    for index, cta in enumerate(machine.ctas):
        mine = np.broadcast_to(table.get("cta", index) == index, words.shape)
        where, shift = (
            (table["lane"][mine], table["column"][mine]),
            table["bit"][mine].astype(np.uint32),
        )
        np.bitwise_and.at(cta.tmem, where, ~(np.uint32((1 << width) - 1) << shift))
        np.bitwise_or.at(cta.tmem, where, words[mine] << shift)


def get_cells(machine, table, dtype):
    memory = np.stack([cta.tmem for cta in machine.ctas])
    words = memory[table.get("cta", 0), table["lane"], table["column"]]
    return words.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def cells(**coordinates):
    names = ["bit", *coordinates.keys() - {"bit"}]
    return dict(
        zip(names, np.broadcast_arrays(*(coordinates.get(x, 0) for x in names)), strict=True)
    )


def oracle(data, name):
    """Each case, with its arrays."""
    folder = data / "tcgen05-oracle"
    cases = json.loads((folder / f"{name}.json").read_text())
    by_id = {case["id"]: case for case in cases}
    for case in cases:
        case["given"] = dict(case)  # an array may have the name of a field
    if (folder / f"{name}.npz").exists():
        with np.load(folder / f"{name}.npz") as file:
            for key in file.files:
                case, array = key.split(".")
                by_id[case][array] = file[key].astype(np.int64)
    assert cases
    return cases
