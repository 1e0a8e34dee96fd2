"""An f16 product through Iluvatar's wmma layer, with a defect of the SDK and without it."""

import numpy as np

import tcsim
from tcsim.fragments import iluvatar

shape = (16, 32, 32)
a, b = np.ones((16, 32), np.float16), np.ones((32, 32), np.float16)

for intended in (False, True):
    warp = tcsim.wmma.Warp("ivcore11", on_finding="collect", intended=intended)
    left, right = (warp.fragment(use, shape, np.float16, "row") for use in "ab")
    c, d = (warp.fragment("accumulator", shape, np.float32) for _ in "cd")
    warp.load_matrix_sync(left, iluvatar.to_image(a, "row"), 32)
    warp.load_matrix_sync(right, iluvatar.to_image(b, "row"), 32)
    warp.fill_fragment(c, 0)
    warp.mma_sync(d, left, right, c)
    print(f"intended={intended}: D(0, 0) = {d.matrix()[0, 0]}", *warp.findings, sep="\n  ")
    assert d.matrix()[0, 0] == (32 if intended else 16)
