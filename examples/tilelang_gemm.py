"""TileLang's tile GEMM with M = 64, which becomes tcgen05.mma.ws."""

import numpy as np

import tcsim
from tcsim.tiles import tilelang

rng, mbarrier = np.random.default_rng(0), 0x10000
a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((64, 32), (32, 128)))

with tcsim.Machine("sm_100a") as machine:
    columns = machine.execute("tcgen05.alloc.cta_group::1.sync.aligned.b32", columns=64)
    machine.execute("mbarrier.init.shared::cta.b64", address=mbarrier, count=1)
    left, right = (tilelang.shared_tile(machine, x.dtype, x.shape) for x in (a, b))
    left.write(a)
    right.write(b)
    machine.issue("fence.proxy.async")
    c = tilelang.accumulator(machine, columns, (64, 128))
    print(*tilelang.tcgen5mma_gemm_ss(left, right, c, mbarrier, clear_accum=True), sep="\n")
    machine.issue("mbarrier.try_wait.parity.shared::cta.b64", address=mbarrier, parity=0)
    assert c.read().tobytes() == tcsim.matmul(a, b, target="b200").tobytes()
    machine.execute("tcgen05.dealloc.cta_group::1.sync.aligned.b32", address=columns, columns=64)
