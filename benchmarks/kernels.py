"""Times whole PTX kernels, with all checks on. It needs Triton. Give it folders of cases too."""

import os
import resource
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from host import python
from inputs import SIZE
from ml_dtypes import bfloat16
from small import mma
from startup import cold_command, command
from timing import Row, medians, print_table, shown
from triton_sources import attention, matmul

import tcsim
from tcsim.ptx import Module, compile_triton, read_case
from tcsim.ptx.triton import TritonLaunch

OWN_CASES = Path(__file__).parents[1] / "tests/data/kernels"
TILE = {"BM": 128, "BN": 128, "BK": 64, "num_warps": 4, "num_stages": 3}
ATTENTION_TILE, HEADS = {"BM": 128, "BN": 64, "D": 128, "num_warps": 4, "num_stages": 2}, 4
# A target, a tile's M, N and K, and the most that its GEMM should take over `matmul`.
GEMMS = (
    ("sm_90a", 128, 128, 64, 3),
    ("sm_90a", 32, 64, 32, 6),
    ("sm_80", 128, 128, 32, 4),
    ("sm_100a", 128, 128, 64, 3),
)
TARGETS = "sm_90a", "sm_100a"
ONE_STORE = """.version 8.0
.target sm_90a
.entry k(.param .u64 out) {
  .reg .b32 t; .reg .b64 at;
  mov.u32 t, %tid.x; ld.param.u64 at, [out]; mad.wide.u32 at, t, 4, at; st.global.b32 [at], t;
}"""


def checked(kernel: TritonLaunch, is_right: Callable[[], bool]) -> Callable[[], object]:
    """Returns a call that runs a kernel, once it has given a right result with no error."""
    run = partial(kernel.run, on_finding="collect")
    if not run().ok or not is_right():
        raise SystemExit(f"{kernel.name} has an error, or a wrong result.")
    return run


def gemm_operands(size: int = SIZE) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((2, size, size)).astype(bfloat16)


def gemm_on(target: str, size: int = SIZE, **tile: int) -> Callable[[], object]:
    (a, b), c, tile = gemm_operands(size), np.zeros((size, size), np.float32), TILE | tile
    grid = size // tile["BM"], size // tile["BN"]
    kernel = compile_triton(matmul, grid, a, b, c, size, size, target=target, **tile)
    return checked(kernel, lambda: c.tobytes() == tcsim.matmul(a, b, target=target).tobytes())


def attention_on(target: str) -> Callable[[], object]:
    """Four heads of 1024 x 128 have as many products as a GEMM of 1024 cubed."""
    shape = 3, HEADS, SIZE, ATTENTION_TILE["D"]
    q, k, v = np.random.default_rng(0).standard_normal(shape).astype(np.float16)
    out, grid = np.zeros_like(q), (SIZE // ATTENTION_TILE["BM"], HEADS)
    kernel = compile_triton(attention, grid, q, k, v, out, SIZE, target=target, **ATTENTION_TILE)
    shares = np.exp2(0.1275 * np.float32(q) @ np.float32(k).transpose(0, 2, 1))
    expected = shares @ np.float32(v) / shares.sum(axis=2, keepdims=True)
    # Only a guard against timing the wrong work; the tests compare bits.
    return checked(kernel, lambda: np.allclose(out, expected, atol=0.01))


def on_threads(count: int, run: Callable[[], object]) -> None:
    before = tcsim.set_threads(count)
    run()
    tcsim.set_threads(before)


def speed_rows() -> Iterator[Row]:
    def product_on(target: str) -> Callable[[], object]:
        return partial(tcsim.matmul, *gemm_operands(), target=target)

    for target, m, n, k, limit in GEMMS:
        kernel, alone = medians(gemm_on(target, BM=m, BN=n, BK=k), product_on(target))
        name = f"Triton's GEMM on {target}, tiles of {m} x {n} x {k}, over `matmul`"
        yield Row(name, kernel / alone, limit, shown(kernel, alone))
    for target in TARGETS:
        kernel, alone = medians(attention_on(target), product_on(target))
        name = f"Triton's attention on {target}, over `matmul`"
        yield Row(name, kernel / alone, 4, shown(kernel, alone))
    for name, kernel_on in (("GEMM", gemm_on), ("attention", attention_on)):
        hopper, blackwell = medians(*map(kernel_on, TARGETS))
        times = shown(blackwell, hopper)
        yield Row(f"Triton's {name} on sm_100a, over sm_90a", blackwell / hopper, 1.5, times)
    launch = partial(Module(ONE_STORE).launch, 1, 64, [np.zeros(64, np.uint32)])
    launched, executed = medians(launch, mma(), loops=(100, 1000))
    name = "A repeated launch of one small CTA, over one m16n8k16 `execute`"
    yield Row(name, launched / executed, 30, shown(launched, executed))


def thread_rows() -> Iterator[Row]:
    cases = [(target, SIZE, 2, 1.7, 7) for target in TARGETS]
    if (os.cpu_count() or 1) >= 16:
        cases.append(("sm_90a", 4096, 16, 11, 1))
    for target, size, threads, least, repeats in cases:
        runs = gemm_on(target, size), partial(tcsim.matmul, *gemm_operands(size), target=target)
        calls = (partial(on_threads, count, run) for run in runs for count in (1, threads))
        one, many, *product = medians(*calls, repeats=repeats, wall=True)
        times = f"{shown(one, many)}; `matmul` gains {product[0] / product[1]:.2f}"
        name = f"Triton's GEMM of {size} cubed on {target}, one thread over {threads}"
        yield Row(name, one / many, least, times, at_least=True)


def peak_growth() -> float:
    """Returns the process's peak after 4,096 CTAs, over that after 16."""
    a, b = np.ones((2, 128, 128), bfloat16)
    peaks = []
    for ctas in (16, 4096):
        c = np.zeros((128, 128), np.float32)
        compile_triton(matmul, (1, 1, ctas), a, b, c, 128, 128, **TILE).run(on_finding="collect")
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return peaks[1] / peaks[0]


def slowest_case(folders: Sequence[Path]) -> tuple[str, float]:
    """Returns the slowest case, and its time from reading the folder to comparing the outputs."""

    def run(folder: Path) -> None:
        with warnings.catch_warnings(action="ignore"):
            read_case(folder).run(on_finding="collect")

    times = {}
    for launch in (path for folder in folders for path in folder.glob("*/launch.json")):
        [times[launch.parent.name]] = medians(partial(run, launch.parent), repeats=1)
    return max(times.items(), key=lambda item: item[1])


def start_rows() -> Iterator[Row]:
    arguments = "run", str(OWN_CASES / "cuda_ping_pong")
    [cold] = medians(partial(cold_command, *arguments), repeats=1, wall=True)
    warm, numpy = medians(partial(command, *arguments), partial(python, "import numpy"), wall=True)
    for cache, time, limit in (("cold", cold, 100), ("warm", warm, 12)):
        name = f"A first `tcsim run` with a {cache} cache, over `import numpy`"
        yield Row(name, time / numpy, limit, shown(time, numpy))


def rows(folders: Sequence[Path] = ()) -> Iterator[Row]:
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # Triton warns unless it is chosen
    tcsim.set_threads(1)
    yield from speed_rows()
    yield from thread_rows()
    name, slowest = slowest_case([OWN_CASES, *folders])
    yield Row(f"The slowest kernel case, {name}, in seconds", slowest, 3)
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        yield Row(
            "Peak memory after 4,096 CTAs, over that after 16",
            fresh.submit(peak_growth).result(),
            1.05,
        )
    yield from start_rows()


if __name__ == "__main__":
    sys.exit(print_table(rows([Path(folder) for folder in sys.argv[1:]])))
