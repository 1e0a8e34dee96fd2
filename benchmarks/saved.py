"""Times a square GEMM that `tcsim exec --save-cases` has saved, in turns with `matmul`."""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path

from inputs import pair
from timing import Row, medians, print_table, shown

import tcsim
from tcsim.ptx import read_case


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path, help="the folder of the GEMM's launch")
    parser.add_argument("inputs", help="the type of A and B, such as f16 or tf32")
    parser.add_argument("--size", type=int, default=2048, help="its M, N and K")
    options = parser.parse_args()
    case = read_case(options.case)
    target, tf32 = case.launch.target, "truncate" if options.inputs == "tf32" else None
    launch = partial(case.run, on_finding="collect", waive=["customary"])
    product = partial(
        tcsim.matmul, *pair(options.inputs, *[options.size] * 3), target=target, tf32=tf32
    )
    tcsim.set_threads(1)
    warnings.simplefilter("ignore", tcsim.UnverifiedWarning)
    if not launch().result.ok:
        raise SystemExit(f"{options.case} has an error.")
    kernel, alone = medians(launch, product, repeats=3)
    what = f"{options.case.name}, over `matmul`"
    return print_table([Row(what, kernel / alone, 3, shown(kernel, alone))])


if __name__ == "__main__":
    sys.exit(main())
