"""How the kernels of a direct product reach a matrix of f32, wherever it lies."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import product

from llvmlite import ir

from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.steps import is_tame
from tcsim.numerics.kernels.transposed import COLUMNS_AT_ONCE
from tcsim.numerics.kernels.vectors import I32, I64, Value, Variable, constant, joined

STRIP = COLUMNS_AT_ONCE  # columns, which a fragment keeps in two registers of four lanes
_LEAST_AT_ONCE = 32  # results, which hide one another's latency
_RUN_BYTES = 32  # from a row's part of a register to the next row's
_LOW_WORD = (1 << 32) - 1


class Holding(IntEnum):
    """How a matrix of f32 lies, as the number of entries that its table has for each strip."""

    ROWS = 0  # the table has only the start of each row
    RUNS = 2  # a kernel's registers; see `transfer.Places`
    PAIRS = 4  # an array of registers, in which each lane has two neighbouring columns


def rows_at_once(lanes: int) -> int:
    return max(ws.ROW_GROUP, _LEAST_AT_ONCE // lanes)


def place_of(storage: Value, table: Value, index: Value | int) -> Value:
    """Returns the address that an entry of a table of bit numbers stands for."""
    return storage + ((table + index * 4).load(I32, 0).to(I64, unsigned=True) >> 3)


@dataclass(frozen=True)
class Accumulators:
    """A matrix of f32 in some storage, and the address of the table of its `Places`."""

    holding: Holding
    storage: Value
    table: Value
    columns: Value
    lanes: int

    def _strips(self, row: Value, column: Value) -> Iterator[list[Value]]:
        """Yields the addresses of each strip's pieces, for a panel's part of a group of rows."""
        for x, offset in product(range(rows_at_once(self.lanes)), range(0, self.lanes, STRIP)):
            if self.holding == Holding.ROWS:
                yield [place_of(self.storage, self.table, row + x) + (column + offset) * 4]
                continue
            strip = (row * self.columns + column >> 3) + (self.columns * x + offset >> 3)
            entries = (strip * int(self.holding) + piece for piece in range(self.holding))
            yield [place_of(self.storage, self.table, entry) for entry in entries]

    def load(self, row: Value, column: Value) -> Value:
        strips = []
        for pieces in self._strips(row, column):
            if self.holding == Holding.RUNS:
                if self.lanes > STRIP:  # so many registers may have left the CPU's caches
                    for piece in pieces:
                        (piece + rows_at_once(self.lanes) * _RUN_BYTES).prefetch()
                even, odd = (piece.load(I32, STRIP) for piece in pieces)
                strips.append(even.pick((x & ~1 | x % 2 * STRIP for x in range(STRIP)), odd))
            else:
                strips.append(joined([piece.load(I32, STRIP // len(pieces)) for piece in pieces]))
        return joined(strips).bitcast()

    def store(self, row: Value, column: Value, total: Value) -> None:
        for index, pieces in enumerate(self._strips(row, column)):
            first, length = index * STRIP, STRIP // len(pieces)
            if self.holding == Holding.RUNS:
                pairs = total.pick(range(first, first + STRIP)).bitcast(I64)
                pieces[0].store(pairs & _LOW_WORD)
                pieces[1].store(pairs >> 32)
            else:
                for start, piece in zip(range(first, first + STRIP, length), pieces, strict=True):
                    piece.store(total.pick(range(start, start + length)))


class Magnitudes:
    """The least and the greatest of the magnitudes so far, leaving zeros out."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self._below_least = Variable(constant(builder, I32, -1, STRIP))  # a zero wraps to the top
        self._greatest = Variable(constant(builder, I32, 0, STRIP))

    def add(self, values: Value) -> None:
        for first in range(0, values.lanes, STRIP):
            bits = abs(values).bitcast().pick(range(first, first + STRIP))
            self._below_least.set(self._below_least.get().intrinsic("umin", bits - 1))
            self._greatest.set(self._greatest.get().max(bits))

    def are_tame(self) -> Value:
        return is_tame(joined([self._below_least.get() + 1, self._greatest.get()]).bitcast()).all()
