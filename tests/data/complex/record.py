"""Records h100.npz: `python record.py h100.npz` on an H100, with nvcc and CuPy."""

import subprocess
import sys
import tempfile
from pathlib import Path

import cupy
import numpy as np

rng, arrays = np.random.default_rng(0), {}
with tempfile.TemporaryDirectory() as folder:
    source, cubin = Path(__file__).with_name("kernels.cu"), f"{folder}/kernels.cubin"
    subprocess.run(["nvcc", "-arch=sm_90a", "-cubin", source, "-o", cubin], check=True)
    module = cupy.RawModule(path=cubin)
    kernels = {name: module.get_function(name) for name in ("complex64", "complex128", "warpgroup")}


def noise(*shape):
    return rng.standard_normal(shape) * np.exp2(rng.integers(-6, 7, shape))


def run(name, threads, a, b, c, *integers):
    d = cupy.asarray(c)
    arguments = cupy.asarray(a), cupy.asarray(b), d, *map(np.int32, integers)
    kernels[name]((1,), (threads,), arguments)
    return d.get()


for dtype, parts in (("complex64", np.float32), ("complex128", np.float64)):
    inputs = [noise(*shape).astype(parts).view(dtype) for shape in ((32, 80), (40, 48), (32, 48))]
    if parts is np.float32:  # ties of the tf32 rounding, and subnormals, which it truncates
        words = inputs[0].view(np.uint32)
        words[:8] = words[:8] & ~np.uint32(0x1FFF) | 0x1000
        words[8:12] &= 0x807F_FFFF
        inputs[2][8:12] = 0
    arrays |= {f"{dtype}/{name}": values for name, values in zip("abc", inputs, strict=True)}
    for conj_a, conj_b in np.ndindex(2, 2):
        arrays[f"{dtype}/d{conj_a}{conj_b}"] = run(dtype, 32, *inputs, conj_a, conj_b)

a, b, c = (noise(2, 64, columns).astype(np.float32).view(np.uint32) for columns in (64, 32, 32))
a, b = ((x >> 16).astype(np.uint16) for x in (a, b))
arrays |= {"wgmma/a": a, "wgmma/b": b, "wgmma/c": c, "wgmma/d": run("warpgroup", 128, a, b, c)}
np.savez_compressed(sys.argv[1], **arrays)
