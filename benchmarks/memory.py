"""An f16 product of 4096 cubed: its memory, and its time for each product."""

import math
import sys
from collections.abc import Iterator

from host import python
from inputs import SIZE, hopper, pair
from timing import Row, medians, shown

LARGE = 4096
# In a process of its own, from the point where the kernels are loaded.
_GROWTH = f"""
import re, numpy, tcsim
from pathlib import Path

def kibibytes(field):
    return int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

tcsim.matmul(*numpy.ones((2, 512, 512), "f2"), target="h100")
before = kibibytes("VmRSS")
a, b = numpy.ones((2, {LARGE}, {LARGE}), "f2")
d = tcsim.matmul(a, b, target="h100")
print(1024 * (kibibytes("VmHWM") - before), a.nbytes + b.nbytes + d.nbytes)
"""


def rows() -> Iterator[Row]:
    what = f"Peak memory at {LARGE} cubed, over inputs plus output"
    if sys.platform == "linux":
        growth, arrays = map(int, python(_GROWTH).split())
        yield Row(what, growth / arrays, 3, f"{growth >> 20} MiB, {arrays >> 20} MiB")
    else:
        yield Row(what, math.nan, 3, "needs Linux")
    huge, large = medians(
        hopper(*pair("f16", LARGE, LARGE, LARGE)), hopper(*pair("f16")), repeats=3, loops=(1, 8)
    )
    ratio = huge / large / (LARGE / SIZE) ** 3
    yield Row(f"{LARGE} cubed, per product, over 1024 cubed", ratio, 1.3, shown(huge, large))
