"""Seeded operands, and the two products that others are measured against."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

import tcsim
from tcsim.isa.formats import FORMATS
from tcsim.numerics.arrays import DTYPES, Array

SIZE = 1024


@cache
def normal(name: str, *shape: int, seed: int = 0) -> Array:
    """Normally distributed floats, or integers from the type's whole range."""
    format, rng = FORMATS[name], np.random.default_rng(seed)
    if not format.is_float:
        low = -(format.signed << format.bits - 1)
        return rng.integers(low, low + (1 << format.bits), shape).astype(DTYPES[format])
    values = rng.standard_normal(shape, np.float32)
    return tcsim.convert(values, name) if name == "tf32" else values.astype(DTYPES[format])


def pair(name: str, m: int = SIZE, n: int = SIZE, k: int = SIZE) -> tuple[Array, Array]:
    return normal(name, m, k), normal(name, k, n, seed=1)


def hopper(a: Array, b: Array, c: Array | None = None) -> Callable[[], Array]:
    return partial(tcsim.matmul, a, b, c, target="h100")


def sgemm() -> Callable[[], Array]:
    return partial(np.matmul, *pair("f32"))
