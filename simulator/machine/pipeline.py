"""Gather, arithmetic and scatter in one compiled call, for an instruction whose D is in registers.

A batch goes through it item by item, so its matrices never leave the nearest cache.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tcsim.fragments.table import Table
from tcsim.machine.transfer import Bytes, gather_at, scatter_at
from tcsim.numerics.arrays import Array
from tcsim.numerics.batches import ABSENT
from tcsim.numerics.jit import compiled
from tcsim.numerics.kernels.driver import multiply_tile
from tcsim.numerics.kernels.inline import address_of, entry_point, matrix_at
from tcsim.numerics.kernels.plan import PLAN
from tcsim.numerics.kernels.workspace import GATHERED, GATHERED_BYTES, workspace

INPUTS = "a", "b", "c", "metadata", "block_scale_a", "block_scale_b"
_D = len(INPUTS)
# An operand's table has `count` entries for each part.
_PLACES = np.dtype([(name, np.int64) for name in ("table", "count", "bits")])


def places_of(tables: Sequence[tuple[Table, int] | None], parts: int) -> Array:
    """From the table and width of each input and of D. The caller keeps the tables alive."""
    return np.array(
        [(x[0].ctypes.data, len(x[0]) // parts, x[1]) if x else (0, 0, 0) for x in tables], _PLACES
    )


@compiled
def _run(
    plans: Any, spare: Bytes, places: Any, in_registers: int, a: Bytes, b: Bytes, c: Bytes,
    positions: Bytes, scale_a: Bytes, scale_b: Bytes, d: Bytes, m: int, n: int, parts: int,
    first: int, last: int,
) -> bool:  # fmt: skip
    """Items `first` to `last`. An input is a matrix already, unless its bit is in the mask.

    Scales are always in registers, and positions never.
    """
    gathered = address_of((spare,)) + GATHERED
    for item in range(first, last):
        given = (
            matrix_at(a, item), matrix_at(b, item), matrix_at(c, item), matrix_at(positions, item),
            matrix_at(scale_a, item), matrix_at(scale_b, item),
        )  # fmt: skip
        for part in range(parts):
            for index in range(_D):
                if in_registers >> index & 1:
                    one = places[index]
                    gather_at((
                        given[index], one.table + 4 * one.count * part, one.count, one.bits, 0,
                        gathered + index * GATHERED_BYTES,
                    ))  # fmt: skip
            result, one = gathered + _D * GATHERED_BYTES, places[_D]
            if not multiply_tile(
                plans[0], spare,
                gathered if in_registers & 1 else given[0],
                gathered + GATHERED_BYTES if in_registers & 2 else given[1],
                gathered + 2 * GATHERED_BYTES if in_registers & 4 else given[2],
                result, given[3], gathered + 4 * GATHERED_BYTES, gathered + 5 * GATHERED_BYTES,
                m, n, plans[0].k, 0, 0, 0,
            ):  # fmt: skip
                return False
            table = one.table + 4 * one.count * part
            scatter_at((result, one.count, table, one.count, one.bits, matrix_at(d, item)))
    return True


@cache
def runner() -> Callable[..., bool]:
    plan, places = np.zeros(1, PLAN), np.zeros(1, _PLACES)
    return entry_point(_run, plan, workspace(), places, 0, *[ABSENT] * 7, *[0] * 5)
