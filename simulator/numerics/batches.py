"""Hands a batch of checked matrices to the kernels, in chunks if it is large."""

import numpy as np

from tcsim.numerics import threads
from tcsim.numerics.arrays import Array
from tcsim.numerics.kernels import driver
from tcsim.numerics.kernels.plan import Plan
from tcsim.numerics.kernels.workspace import TILE_COLUMNS, TILE_ROWS, workspace

_PRODUCTS_PER_CHUNK = 1 << 25  # a few milliseconds
ABSENT = np.zeros((1, 0), np.uint8)
ABSENT.flags.writeable = False


def as_bytes(array: Array | None, batch: tuple[int, ...]) -> Array:
    """[matrix, bytes], with one matrix or all of the batch's."""
    if array is None:
        return ABSENT
    rows, columns = array.shape[-2:]
    if array.size != rows * columns and array.shape[:-2] != batch:
        array = np.broadcast_to(array, (*batch, rows, columns))
    flat = np.ascontiguousarray(array).reshape(-1, rows * columns).view(np.uint8)
    flat.flags.writeable = False  # so that read-only arrays need no second compilation
    return flat


def run(plan: Plan, inputs: list[Array], d: Array, k: int, chunk: int) -> None:
    """Fill d from `as_bytes` of A, B, C, the positions and scales. k counts stored elements."""
    m, n = d.shape[-2:]
    output = d.reshape(-1, m * n).view(np.uint8)
    a, b, c, positions, scale_a, scale_b = inputs

    def work(first: int, last: int) -> None:
        if not driver.multiply_tiles(
            plan, workspace(), a, b, c, output, positions, scale_a, scale_b, m, n, k, chunk,
            first, last,
        ):  # fmt: skip
            raise driver.flushing_error()

    tiles = len(output) * driver.tile_count(m, n)
    cost = max(8, min(m, TILE_ROWS)) * max(32, min(n, TILE_COLUMNS)) * max(k, 32)
    if tiles * cost <= _PRODUCTS_PER_CHUNK:
        work(0, tiles)
    else:
        threads.run_chunks(work, tiles, max(1, _PRODUCTS_PER_CHUNK // cost))
