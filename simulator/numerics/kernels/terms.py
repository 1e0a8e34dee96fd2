"""A kernel's view of the decoded operands: a few rows of A against a few columns of B."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.vectors import (
    DOUBLE,
    FLOAT,
    I16,
    I32,
    I64,
    LANES,
    Type,
    Value,
    joined,
)


@dataclass(frozen=True)
class Terms:
    """Loads the factors of one step's products from the workspace.

    A vector holds its `rows` end to end, so that LLVM interleaves their work. In the methods,
    `k` counts stored products from the start of the step.
    """

    a: Value  # the operands' addresses
    b: Value
    row: Value
    column: Value  # in the panel
    start: Value  # the step's first k in the slab
    lanes: int  # the columns that are taken at once
    picks: Value | None = None
    rows: int = ws.ROW_GROUP

    def indices(self, k: int) -> list[tuple[Value, Value]]:
        """Returns, for each row, the indices of product k's factors in A and in B."""
        first = self.row * ws.SLAB + self.start
        in_a = [first + (row * ws.SLAB + k) for row in range(self.rows)]
        if self.picks is None:
            in_b = self.start * LANES + self.column + k * LANES
            return [(index, in_b) for index in in_a]
        return [(x, (self.picks + x * 4).load(I32, 0).to(I64) + self.column) for x in in_a]

    def factors(self, k: int, plane: int = ws.VALUE, type: Type = FLOAT) -> tuple[Value, Value]:
        size, lanes, indices = 8 if type == DOUBLE else 4, self.lanes, self.indices(k)
        left = [(self.a + plane + x * size).load(type, 0).spread(lanes) for x, _ in indices]
        right = [(self.b + plane + x * size).load(type, lanes) for _, x in indices]
        return joined(left), joined(right)

    def product(self, k: int, plane: int) -> Value:
        """Returns product k, which is exact because no input has over 11 significant bits."""
        left, right = self.factors(k, plane)
        return left * right

    def exponent(self, k: int) -> Value:
        """Returns product k's exponent in 16-bit lanes. A zero's is below NO_EXPONENT / 2."""
        lanes, indices = self.lanes, self.indices(k)
        left = [(self.a + ws.EXPONENT + x * 4).load(I32, 0).spread(lanes // 2) for x, _ in indices]
        right = [(self.b + ws.EXPONENT + x * 2).load(I16, lanes) for _, x in indices]
        return joined(left).bitcast(I16) + joined(right)

    def largest_exponent(self, ks: Iterable[int]) -> Value:
        """Returns the largest exponent of those products, in 32-bit lanes."""
        return reduce(Value.max, map(self.exponent, ks)).to(I32)
