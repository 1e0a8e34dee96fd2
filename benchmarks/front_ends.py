"""Times kernels as a test suite launches them, and under Triton's interpreter. It needs PyTorch."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from statistics import median

import torch
from host import python
from inputs import SIZE
from kernels import ATTENTION_TILE, HEADS, TARGETS, TILE, attention_on, gemm_on
from small import mma
from timing import Row, medians, shown
from triton_sources import mark

import tcsim

# Triton reads TRITON_INTERPRET when a kernel is defined, so this runs in a process of its own.
# The inputs are f16, since the interpreter works on NumPy, which has no bf16.
_INTERPRETED = f"""
import time, torch
from triton_sources import attention, matmul

def seconds(kernel, grid, *args, **tile):
    start = time.perf_counter()
    kernel[grid](*args, **tile)
    return time.perf_counter() - start

a, b = torch.randn(2, {SIZE}, {SIZE}, dtype=torch.float16)
grid = {SIZE // TILE["BM"], SIZE // TILE["BN"]}
print(seconds(matmul, grid, a, b, torch.zeros({SIZE}, {SIZE}), {SIZE}, {SIZE}, **{TILE}))
q, k, v, out = torch.randn(4, {HEADS}, {SIZE}, {ATTENTION_TILE["D"]}, dtype=torch.float16)
grid = {SIZE // ATTENTION_TILE["BM"], HEADS}
print(seconds(attention, grid, q, k, v, out, {SIZE}, **{ATTENTION_TILE}))
"""


def interpreter_rows() -> Iterator[Row]:
    """Each turn of the interpreter's is one process, which runs both kernels."""
    path = os.pathsep.join(sys.path)
    environment = {"TRITON_INTERPRET": "1", "PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    kernels = {"GEMM": gemm_on, "attention": attention_on}
    runs = {(name, target): kernels[name](target) for name in kernels for target in TARGETS}
    turns = []
    for _ in range(3):
        printed = map(float, python(_INTERPRETED, **environment).split())
        turn = dict(zip(kernels, printed, strict=True))
        turns.append(turn | dict(zip(runs, medians(*runs.values(), repeats=3), strict=True)))
    for name, target in runs:
        theirs, ours = (median(turn[key] for turn in turns) for key in (name, (name, target)))
        what = f"`TRITON_INTERPRET=1` over tcsim, {name} on {target}"
        yield Row(what, theirs / ours, 8, shown(theirs, ours), at_least=True)


def rows() -> Iterator[Row]:
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # Triton warns unless it is chosen
    yield from interpreter_rows()
    with tcsim.simulate("h100"):
        launch = partial(mark[(1,)], torch.zeros(64, device="cuda"), num_warps=2)
        launched, executed = medians(launch, mma(), loops=(100, 1000))
    what = "A repeated Triton launch of one small CTA under `simulate`, over one `execute`"
    yield Row(what, launched / executed, 100, shown(launched, executed))
