"""Times whole PTX kernels, with all checks on. It needs Triton. Give it folders of cases too."""

import os
import resource
import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import triton
import triton.language as tl
from host import python
from inputs import SIZE
from ml_dtypes import bfloat16
from startup import cold_command
from timing import Row, medians, print_table

import tcsim
from tcsim.ptx import compile_triton, read_case

OWN_CASES = Path(__file__).parents[1] / "tests/data/kernels"
TILE = {"BM": 128, "BN": 128, "BK": 64, "num_warps": 4, "num_stages": 3}


@triton.jit
def matmul(a, b, c, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    left, right = a + rows * K + tl.arange(0, BK), b + tl.arange(0, BK)[:, None] * N + columns
    total = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, K, BK):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left, right = left + BK, right + BK * N
    tl.store(c + rows * N + columns, total)


def against_matmul(tile: dict[str, int]) -> float:
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE)).astype(bfloat16)
    c, grid = np.zeros((SIZE, SIZE), np.float32), (SIZE // tile["BM"], SIZE // tile["BN"])
    kernel = compile_triton(matmul, grid, a, b, c, SIZE, SIZE, **tile)
    run, product = (
        partial(kernel.run, on_finding="collect"),
        partial(tcsim.matmul, a, b, target="h100"),
    )
    if not run().ok or c.tobytes() != product().tobytes():
        raise SystemExit("The kernel's result differs from matmul's.")
    ours, theirs = medians(run, product)
    return ours / theirs


def peak_growth() -> float:
    """The process's peak after 4,096 CTAs, over that after 16. All of them compute one tile."""
    a, b = np.ones((2, 128, 128), bfloat16)
    peaks = []
    for ctas in (16, 4096):
        c = np.zeros((128, 128), np.float32)
        compile_triton(matmul, (1, 1, ctas), a, b, c, 128, 128, **TILE).run(on_finding="collect")
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return peaks[1] / peaks[0]


def slowest_case(folders: Sequence[Path]) -> tuple[str, float]:
    """From reading the folder to comparing the outputs, once the interpreter is compiled."""

    def run(folder: Path) -> None:
        with warnings.catch_warnings(action="ignore"):
            read_case(folder).run(on_finding="collect")

    times = {}
    for launch in (path for folder in folders for path in folder.glob("*/launch.json")):
        [times[launch.parent.name]] = medians(partial(run, launch.parent), repeats=1)
    return max(times.items(), key=lambda item: item[1])


def cold_start() -> float:
    first_run = partial(cold_command, "run", str(OWN_CASES / "cuda_ping_pong"))
    [cold] = medians(first_run, repeats=1, wall=True)
    [numpy] = medians(partial(python, "import numpy"), wall=True)
    return cold / numpy


def rows(folders: Sequence[Path] = ()) -> Iterator[Row]:
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # Triton warns unless it is chosen
    tcsim.set_threads(1)
    yield Row(
        f"Triton bf16 {SIZE} cubed through the PTX runner, over `matmul`", against_matmul(TILE), 6
    )
    name, slowest = slowest_case([OWN_CASES, *folders])
    yield Row(f"The slowest kernel case, {name}, in seconds", slowest, 3)
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        yield Row(
            "Peak memory after 4,096 CTAs, over that after 16",
            fresh.submit(peak_growth).result(),
            1.05,
        )
    yield Row("A first `tcsim run` with a cold cache, over `import numpy`", cold_start(), 400)


if __name__ == "__main__":
    sys.exit(print_table(rows([Path(folder) for folder in sys.argv[1:]])))
