"""The machine that the figures come from, and the BLAS kernel that is fastest on it."""

import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

# OpenBLAS goes by the CPU's model, and a virtual machine may claim an older one than it is.
_SETTING = "OPENBLAS_CORETYPE"
_NEEDS = {"Haswell": "AVX2", "SkylakeX": "AVX512_SKX"}
_FEATURES = """
import json
from numpy._core._multiarray_umath import __cpu_features__
print(json.dumps(__cpu_features__))
"""
_SGEMM = """
import timeit, numpy
a = numpy.ones((1024, 1024), "f4")
print(min(timeit.repeat(lambda: a @ a, number=1, repeat=10)))
"""


def python(code: str, **environment: str) -> str:
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def fastest_blas() -> dict[str, str]:
    """The environment that selects it. It must be set before NumPy loads; the user's own stands."""
    if _SETTING in os.environ:
        return {}
    features = json.loads(python(_FEATURES))
    choices = [{}, *({_SETTING: name} for name, needs in _NEEDS.items() if features.get(needs))]
    # Several rounds, so that one busy moment cannot hand NumPy a slower kernel.
    return min(3 * choices, key=lambda x: float(python(_SGEMM, OPENBLAS_NUM_THREADS="1", **x)))


def description() -> str:
    import numba
    import numpy as np
    from threadpoolctl import threadpool_info

    from tcsim.numerics.kernels.vectors import working_lanes

    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    blas = [f"{x['internal_api']}'s {x.get('architecture')} kernel" for x in threadpool_info()]
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores. "
        f"Python {platform.python_version()}; Numba {numba.__version__}, {working_lanes()} columns "
        f"at a time; NumPy {np.__version__} on {', '.join(blas) or 'an unknown BLAS'}."
    )
