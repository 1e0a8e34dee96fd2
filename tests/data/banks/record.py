"""Records h100.json: `python record.py h100.json` on an H100, with CuPy and Nsight Compute.

Each launch is one warp that repeats one access. An address of -1 is an inactive lane.
"""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

METRIC, REPEATS = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum", 256
VECTORS = {
    1: ".u8 %0",
    2: ".u16 %0",
    4: ".u32 %0",
    8: ".v2.u32 {%0,%1}",
    16: ".v4.u32 {%0,%1,%2,%3}",
}
KERNEL = """
extern "C" __global__ void access(int* addresses, int repeats, int zero) {
  __shared__ __align__(128) char tile[8192];
  int a = 1, b = 2, c = 3, d = 4, sum = 0, at = addresses[threadIdx.x];
  if (at < 0) return;
  at += __cvta_generic_to_shared(tile);
  #pragma unroll 1
  for (int i = 0; i < repeats; ++i) {
    asm volatile("ACCESS" : "+r"(a), "+r"(b), "+r"(c), "+r"(d) : "r"(at) : "memory");
    sum += a + b + c + d, at += zero * sum;
  }
  addresses[threadIdx.x] = sum;
}"""
ACCESSES = {}
for size, vector in VECTORS.items():
    suffix, registers = vector.split()
    ACCESSES["load", size] = f"ld.volatile.shared{suffix} {registers}, [%4];"
    ACCESSES["store", size] = f"st.volatile.shared{suffix} [%4], {registers};"
for count, registers in ((1, "{%0}"), (2, "{%0,%1}"), (4, "{%0,%1,%2,%3}")):
    for trans in ("", ".trans"):
        text = f"matrix.sync.aligned.m8n8.x{count}{trans}.shared.b16"
        ACCESSES[f"ld{text}", 16] = f"ld{text} {registers}, [%4];"
        ACCESSES[f"st{text}", 16] = f"st{text} [%4], {registers};"


def cases():
    rng, lane = np.random.default_rng(0), np.arange(32)
    for access, size in ACCESSES:
        for number in range(6 if "matrix" in access else 60 if size > 4 else 8):
            units = (
                lane * rng.choice([1, 2, 4, 8, 9]),
                rng.integers(0, rng.choice([4, 16, 200]), 32),
            )[number % 2]
            if number % 3:  # lanes that share addresses, in all of the warp or in half of it
                shares = (
                    lane
                    & ~rng.choice([1, 2, 3, 4, 8, 16, 17, 31], 2)[lane // 16 * (number % 5 == 0)]
                )
                units = np.where(lane < rng.choice([16, 32, 32, 32]), units[shares], units)
            active = (rng.random(32) < rng.choice([1, 1, 1, 0.6, 0.2])) & (
                lane < rng.choice([32, 32, 32, 16, 8])
            )
            active |= ("matrix" in access) | (lane == 0)
            yield {
                "access": access,
                "bytes": size,
                "addresses": np.where(active, units * size, -1).tolist(),
            }


def launch_all():
    import cupy

    for case in cases():
        source = KERNEL.replace("ACCESS", ACCESSES[case["access"], case["bytes"]])
        addresses = cupy.asarray(case["addresses"], np.int32)
        cupy.RawKernel(source, "access")((1,), (32,), (addresses, np.int32(REPEATS), np.int32(0)))
    cupy.cuda.Device().synchronize()


if sys.argv[1] == "launch":
    launch_all()
else:
    options = (
        "--clock-control",
        "none",
        "--cache-control",
        "none",
        "--csv",
        "-k",
        "access",
        "--metrics",
        METRIC,
    )
    printed = subprocess.check_output(
        ["ncu", *options, sys.executable, __file__, "launch"], text=True
    )
    rows = csv.reader(line for line in printed.splitlines() if METRIC in line)
    counts = [int(row[-1].replace(",", "")) for row in rows]
    lines = (
        json.dumps(case | {"wavefronts": round(n / REPEATS)}, separators=",:")
        for case, n in zip(cases(), counts, strict=True)
    )
    Path(sys.argv[1]).write_text("[\n" + ",\n".join(lines) + "\n]\n")
    print("Counts beyond whole repeats:", sorted({n % REPEATS for n in counts}))
