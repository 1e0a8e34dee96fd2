"""A two-stage ThunderKittens loop, and the same loop with its wait one group too lax."""

import numpy as np

import tcsim
from tcsim.tiles.kittens import Warpgroup

rng = np.random.default_rng(0)
a, b = (tcsim.convert(rng.standard_normal((64, 256)), "bf16") for _ in "ab")

for pending in (1, 2):
    group = Warpgroup(tcsim.Machine("sm_90a", on_finding="collect"))
    stages = [(group.st("bf16", (64, 64)), group.st("bf16", (64, 64))) for _ in range(2)]
    d = group.rt("f32", (64, 64))
    for step in range(4):
        left, right = stages[step % 2]
        left.write(a[:, 64 * step :][:, :64])
        right.write(b[:, 64 * step :][:, :64])
        (group.mma_ABt if step else group.mm_ABt)(d, left, right)
        group.mma_async_wait(pending)
    group.mma_async_wait()
    print(f"With {pending} pending:", *group.machine.findings[:1] or ["no findings"])
    assert d.read().tobytes() == tcsim.matmul(a, b.T, target="h100").tobytes()
    assert bool(group.machine.findings) == (pending == 2)
