"""A Triton kernel tested in CI with no GPU: pytest examples/test_triton_matmul.py"""

import numpy as np
import pytest
import triton
import triton.language as tl
from ml_dtypes import bfloat16

import tcsim
from tcsim.ptx import launch_triton


@triton.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        ks = start + tl.arange(0, BK)
        x = tl.load(a + rows * K + ks[None, :], (rows < M) & (ks[None, :] < K), 0.0)
        y = tl.load(b + ks[:, None] * N + columns, (ks[:, None] < K) & (columns < N), 0.0)
        acc = tl.dot(x, y, acc)
    tl.store(c + rows * N + columns, acc, (rows < M) & (columns < N))


@pytest.mark.parametrize(("m", "n", "k"), [(128, 64, 128), (70, 45, 99)])
def test_matmul_gives_an_h100s_bits(m, n, k):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(bfloat16) for shape in ((m, k), (k, n)))
    c = np.full((m, n), np.nan, np.float32)

    def grid(meta):
        return triton.cdiv(m, meta["BM"]), triton.cdiv(n, meta["BN"])

    result = launch_triton(
        matmul, grid, a, b, c, m, n, k, BM=64, BN=64, BK=32, target="h100", on_finding="collect"
    )

    assert result.ok, result.findings  # no race, no access out of bounds, no deadlock
    assert c.tobytes() == tcsim.matmul(a, b, target="h100").tobytes()
