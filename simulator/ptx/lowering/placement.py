"""Recasts the machine's tables of registers for a kernel's register file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tcsim.fragments.spaces import Space
from tcsim.machine.faults import Operand
from tcsim.machine.fragments import Placement
from tcsim.machine.transfer import MOST_RUNS, RUN_WORDS, Places
from tcsim.numerics.kernels.transposed import blocks_of
from tcsim.ptx.engine.ops import LANE_BITS, ROW_BYTES

_WORD_BITS = 32


@dataclass(frozen=True)
class InRows(Placement):
    """Each operand's registers are some rows of the warp's register file."""

    rows: tuple[tuple[int, ...], ...]  # [Operand]

    @classmethod
    def of(cls, rows: Mapping[Operand, Sequence[int]]) -> "InRows":
        return cls(tuple(tuple(rows.get(operand, ())) for operand in Operand))

    def move(self, operand: Operand, places: Places, space: Space) -> Places:
        if not places.count:
            return places
        lane, register, bit = np.unravel_index(places.table, space.extents)
        row = np.array(self.rows[operand])[register]
        table = (8 * ROW_BYTES * row + LANE_BITS * lane + bit).astype(np.int32)
        moved = Places(table=table, count=places.count, bits=places.bits)
        if len(table) == places.count:
            moved.blocks = blocks_of(table, places.bits, LANE_BITS)
        return _in_runs(moved)

    def uses(self, operand: Operand) -> tuple[int, ...]:
        return self.rows[operand]


def _in_runs(places: Places) -> Places:
    """Joins words that lie in neighbouring lanes, as those of a row of a fragment mostly do."""
    if places.bits != _WORD_BITS or len(places.table) != places.count:
        return places
    for runs in range(1, MOST_RUNS + 1):
        words = runs * RUN_WORDS
        if places.count % words == 0:
            table = places.table.reshape(-1, RUN_WORDS, runs)
            if (np.diff(table, axis=1) == LANE_BITS).all() and not (table % LANE_BITS).any():
                starts = table[:, 0].flatten()
                return Places(table=starts, count=len(table), bits=words * _WORD_BITS, runs=runs)
    return places
