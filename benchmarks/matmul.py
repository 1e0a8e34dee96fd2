"""Times `matmul`, end to end, beside NumPy's f32 product in the same run, on one thread each."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import tcsim

F16_LIMIT = 12  # times NumPy's time
TYPES = "f16", "bf16", "e4m3", "tf32", "s8", "f64"


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def typed(values: np.ndarray, name: str) -> np.ndarray:
    if name == "s8":
        return (values * 20).astype(np.int8)
    return values if name == "f64" else tcsim.convert(values, name)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    a, b = np.random.default_rng(0).standard_normal((2, options.size, options.size))
    yardstick = partial(np.matmul, a.astype(np.float32), b.astype(np.float32))
    tcsim.set_threads(1)

    print("| Inputs | tcsim, ms | NumPy f32, ms | Ratio |\n|---|---:|---:|---:|")
    ratios = {}
    for name in TYPES:
        product = partial(tcsim.matmul, typed(a, name), typed(b, name), target="h100")
        product()  # compiles
        with threadpool_limits(1):
            # In turns, so that a change in the machine's load hits both alike.
            pairs = [(seconds(product), seconds(yardstick)) for _ in range(options.repeats)]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        ratios[name] = ours / theirs
        print(f"| {name} | {ours * 1e3:.0f} | {theirs * 1e3:.0f} | {ratios[name]:.1f} |")
    return int(ratios["f16"] > F16_LIMIT)


if __name__ == "__main__":
    sys.exit(main())
