"""Short and thin f16 products: their time for each product, over that of the 1024-cubed one."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from inputs import SIZE, hopper, normal, pair
from timing import Row, medians, shown

import tcsim
from tcsim.numerics.arrays import Array

MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
WGMMA = "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16"
BATCH = 100_000

layout = partial(tcsim.fragments.layout, target="sm_90a")


def mma_operands(*batch: int) -> tuple[Array, Array, Array]:
    return normal("f16", *batch, 16, 16), normal("f16", *batch, 16, 8), normal("f32", *batch, 16, 8)


def mma(*batch: int) -> Callable[[], Array]:
    a, b, c = map(tcsim.pack, (layout(MMA, name) for name in "ABC"), mma_operands(*batch))
    return partial(tcsim.Machine("sm_90a").execute, MMA, a=a, b=b, c=c)


def wgmma() -> Callable[[], Array]:
    machine = tcsim.Machine("sm_90a")
    a, b = 0x4000_0040_0001_0000, 0x4000_0040_0001_0200  # with the 128B swizzle, 8 KiB apart
    for name, descriptor, matrix in zip("AB", (a, b), pair("f16", 64, 256, 16), strict=True):
        machine.write(layout(WGMMA, name, descriptor=descriptor), matrix)
    c = tcsim.pack(layout(WGMMA, "C"), normal("f32", 64, 256))
    assert np.array_equal(
        tcsim.unpack(layout(WGMMA, "D"), machine.execute(WGMMA, a=a, b=b, c=c)),
        hopper(*pair("f16", 64, 256, 16), normal("f32", 64, 256))(),
    )
    return partial(machine.execute, WGMMA, a=a, b=b, c=c)


def rows() -> Iterator[Row]:
    batched = f"{BATCH:,} batched m16n8k16 through"
    for what, call, loops, products, limit in (
        ("One m64n256k16 wgmma from descriptors", wgmma(), 300, 64 * 256 * 16, 3),
        (f"{batched} `matmul`", hopper(*mma_operands(BATCH)), 1, BATCH * 2048, 10),
        (f"{batched} `execute`", mma(BATCH), 1, BATCH * 2048, 10),
        ("1 x 4096 x 4096", hopper(*pair("f16", 1, 4096, 4096)), 3, 4096**2, 10),
    ):
        time, large = medians(call, hopper(*pair("f16")), loops=(loops, 1))
        ratio = time / products / (large / SIZE**3)
        yield Row(f"{what}, per product, over 1024 cubed", ratio, limit, shown(time, large))
