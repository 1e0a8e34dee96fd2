"""Records h100.npz: `python record.py h100.npz` on an H100, with CuPy and cuda-bindings.

Random arguments go to cuTensorMapEncodeTiled. Each map that it accepts loads one box into 8 KiB of
shared memory, which starts as 0xEE. Byte i of the tensor is (i * 37 + i // 251) % 127 + 1.
"""

import ctypes
import json
import sys

import cupy
import numpy as np
from cuda.bindings import driver

TYPES = {
    "UINT8": 1,
    "UINT16": 2,
    "FLOAT16": 2,
    "BFLOAT16": 2,
    "FLOAT32": 4,
    "INT32": 4,
    "FLOAT64": 8,
}
SOURCE = r"""
extern "C" __global__ void load(void* map, int* at, int rank, int offset, int bytes, char* out) {
  __shared__ __align__(1024) char tile[8192];
  __shared__ __align__(8) long long arrived;
  for (int i = 0; i < 8192; ++i) tile[i] = 0xEE;
  unsigned to = __cvta_generic_to_shared(tile) + offset, bar = __cvta_generic_to_shared(&arrived);
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
               "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
               :: "r"(bar), "r"(bytes) : "memory");
#define COPY(N, AT) if (rank == N) asm volatile( \
    "cp.async.bulk.tensor." #N "d.shared::cluster.global" \
    ".mbarrier::complete_tx::bytes [%0], [%1, {" AT "}], [%2];" :: "r"(to), "l"(map), "r"(bar), \
    "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]) : "memory");
  COPY(1, "%3") COPY(2, "%3,%4") COPY(3, "%3,%4,%5")
  COPY(4, "%3,%4,%5,%6") COPY(5, "%3,%4,%5,%6,%7")
  int done = 0;
  for (int tries = 0; tries < 1000 && !done; ++tries)
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0, 1000;"
                 "selp.u32 %0, 1, 0, p;}" : "=r"(done) : "r"(bar) : "memory");
  for (int i = 0; i < 8192; ++i) out[i] = tile[i];
  out[8192] = done;
}
"""
rng, kernel, index = np.random.default_rng(0), cupy.RawKernel(SOURCE, "load"), np.arange(1 << 22)
tensor = cupy.asarray(((index * 37 + index // 251) % 127 + 1).astype(np.uint8))


def pick(*choices):
    return choices[rng.integers(len(choices))]


def draw():
    dtype, rank, swizzle = (
        pick(*TYPES),
        pick(1, 2, 2, 2, 3, 3, 4, 5),
        pick("NONE", "32B", "64B", "128B"),
    )
    span = 128 if swizzle == "NONE" else int(swizzle[:-1])
    box = [
        pick(span, span, span, span // 2, 16) // TYPES[dtype],
        pick(3, 8, 9),
        pick(1, 2),
        pick(1, 2),
        1,
    ]
    dims = [pick(20, 64, 100), pick(5, 12), pick(1, 3), pick(2, 3), 2][:rank]
    strides = (np.cumprod((dims[1:-1] and [1, *dims[1:-1]]) or [1]) * 16 * pick(50, 51))[
        : rank - 1
    ].tolist()
    steps = [pick(1, 1, 1, 2, 3) for _ in dims]
    fill = pick("NONE", "NAN_REQUEST_ZERO_FMA") if "FLOAT" in dtype else "NONE"
    case = {"dtype": dtype, "dims": dims, "strides": strides, "box": box[:rank], "swizzle": swizzle}
    return case | {"element_strides": steps, "oob_fill": fill, "global_address": 16 * pick(0, 1, 8)}


def spoil(case):
    key = pick("dims", "strides", "box", "element_strides", "oob_fill", "global_address")
    limits = {"dims": (0, 2**32, 2**32 + 1), "strides": (0, 8, 16, 2**40 - 16, 2**40)}
    limits |= {"box": (0, 3, 24, 96, 256, 257), "element_strides": (0, 8, 9)}
    if key not in limits:
        case[key] = pick(8, 16) if key == "global_address" else "NAN_REQUEST_ZERO_FMA"
    elif case[key]:
        case[key][rng.integers(len(case[key]))] = pick(*limits[key])
    return case


def encode(case):
    status, tensor_map = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{case['dtype']}"),
        len(case["dims"]),
        tensor.data.ptr + case["global_address"],
        *([driver.cuuint64_t(x) for x in case[key] or [0]] for key in ("dims", "strides")),
        *([driver.cuuint32_t(x) for x in case[key]] for key in ("box", "element_strides")),
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{case['swizzle']}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
        getattr(driver.CUtensorMapFloatOOBfill, f"CU_TENSOR_MAP_FLOAT_OOB_FILL_{case['oob_fill']}"),
    )
    return None if status else np.frombuffer(ctypes.string_at(tensor_map.getPtr(), 128), np.uint8)


limits = [
    {"map": case, "accepted": encode(case) is not None}
    for case in (spoil(draw()) for _ in range(600))
]
loads, images = [], []
for case in (draw() for _ in range(300)):
    unit, encoded = 16 // TYPES[case["dtype"]], cupy.asarray(encode(case))
    at = [unit * pick(0, 0, 1, -1), *(pick(0, 0, 1, -1) for _ in range(4))]
    counts = [
        case["box"][0],
        *(-(-x // s) for x, s in zip(case["box"][1:], case["element_strides"][1:], strict=True)),
    ]
    address, out = 128 * pick(0, 0, 1, 2, 5, 8), cupy.zeros(8193, np.uint8)
    numbers = map(np.int32, (len(counts), address, np.prod(counts) * TYPES[case["dtype"]]))
    kernel((1,), (1,), (encoded, cupy.asarray(at, np.int32), *numbers, out))
    images.append(out.get()[:-1])
    loads.append(
        {"map": case, "coordinates": at[: len(counts)], "address": address, "done": int(out[-1])}
    )
header = np.frombuffer(json.dumps({"limits": limits, "loads": loads}).encode(), np.uint8)
np.savez_compressed(sys.argv[1], header=header, images=images)
