"""How the kernels of a direct product reach a matrix of f32, wherever it lies."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import product

from llvmlite import ir

from tcsim.numerics.kernels.byte_tiles import GROUP
from tcsim.numerics.kernels.steps import is_tame
from tcsim.numerics.kernels.transposed import COLUMNS_AT_ONCE
from tcsim.numerics.kernels.vectors import FLOAT, I32, I64, Value, Variable, constant, joined

STRIP = COLUMNS_AT_ONCE  # columns, which a fragment keeps in two registers of four lanes
RUN_BYTES = 32  # from a row's part of a register to the next row's


class Holding(IntEnum):
    """How a matrix of f32 lies, as the number of entries that its table has for each strip."""

    ROWS = 0  # the table has only the start of each row
    RUNS = 2  # a kernel's registers; see `transfer.Places`
    PAIRS = 4  # an array of registers, in which each lane has two neighbouring columns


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

    def _pieces(self, row: Value, column: Value) -> list[Value]:
        """Returns the addresses of the pieces that a row has in a strip, or in a whole panel."""
        if self.holding == Holding.ROWS:
            return [place_of(self.storage, self.table, row) + column * 4]
        first = (row * self.columns + column >> 3) * int(self.holding)
        return [place_of(self.storage, self.table, first + x) for x in range(self.holding)]

    def _all_pieces(self, row: Value, column: Value) -> list[Value]:
        """Returns the addresses of all pieces of a tile, row by row."""
        step = self.lanes if self.holding == Holding.ROWS else STRIP
        corners = product(range(GROUP), range(0, self.lanes, step))
        return [piece for x, y in corners for piece in self._pieces(row + x, column + y)]

    def load(self, row: Value, column: Value) -> Value:
        """Returns a tile, which has a panel's part of GROUP rows end to end."""
        if self.holding != Holding.RUNS:
            pieces = self._all_pieces(row, column)
            return joined([x.load(FLOAT, GROUP * self.lanes // len(pieces)) for x in pieces])
        strips, words = [], GROUP * STRIP
        for offset in range(0, self.lanes, STRIP):
            even, odd = (x.load(FLOAT, words) for x in self._pieces(row, column + offset))
            strips.append(even.pick((x & ~1 | x % 2 * words for x in range(words)), odd))
        return joined(strips).pick(_transposed_strips(len(strips), GROUP))

    def store(self, row: Value, column: Value, tile: Value) -> None:
        if self.holding != Holding.RUNS:
            pieces = self._all_pieces(row, column)
            for piece, part in zip(pieces, tile.cut(len(pieces)), strict=True):
                piece.store(part)
            return
        count = self.lanes // STRIP
        for index, strip in enumerate(tile.pick(_transposed_strips(GROUP, count)).cut(count)):
            even, odd = self._pieces(row, column + index * STRIP)
            even.store(strip)  # only the low half of a lane counts
            odd.store(strip.bitcast(I64) >> 32)


def _transposed_strips(rows: int, columns: int) -> list[int]:
    """Returns the lanes that transpose a matrix whose elements are a strip's lanes."""
    order = product(range(columns), range(rows), range(STRIP))
    return [(row * columns + column) * STRIP + lane for column, row, lane in order]


class Magnitudes:
    """The least and the greatest of the magnitudes so far, leaving zeros out."""

    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self._below_least = Variable(constant(builder, I32, -1, lanes))  # a zero wraps to the top
        self._greatest = Variable(constant(builder, I32, 0, lanes))

    def add(self, tile: Value) -> None:
        for bits in abs(tile).bitcast().cut(GROUP):
            self._below_least.set(self._below_least.get().intrinsic("umin", bits - 1))
            self._greatest.set(self._greatest.get().max(bits))

    def are_tame(self) -> Value:
        return is_tame(joined([self._below_least.get() + 1, self._greatest.get()]).bitcast()).all()
