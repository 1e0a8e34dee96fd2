"""CUTLASS's complex product: its passes, and how its two tf32 roundings differ on a tie."""

import numpy as np

from tcsim.tiles import cutlass

op = cutlass.MmaComplexTensorOp(np.complex64, (16, 8), target="a100", conj_b=True)
print(*op.issued, sep="\n")

a, b = np.complex64([[1 + 2**-11]]), np.complex64([[1j]])
for rounding, expected in (("half_ulp", 1 + 2**-10), ("nearest_even", 1)):
    d = cutlass.complex_matmul(a, b, target="h100", tf32=rounding)
    print(rounding, d[0, 0])
    assert d[0, 0] == expected * 1j
