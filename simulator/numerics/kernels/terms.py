"""A kernel's view of the decoded operands: one row of A against LANES columns of B."""

from dataclasses import dataclass

from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.vectors import DOUBLE, FLOAT, I16, I32, I64, LANES, Type, Value


@dataclass(frozen=True)
class Terms:
    """`k` counts stored products from the start of the step."""

    a: Value  # the operands' addresses
    b: Value
    row: Value
    start: Value  # the step's first k in the slab
    picks: Value | None = None

    def _indices(self, k: int) -> tuple[Value, Value]:
        in_a = self.row * ws.SLAB + self.start + k
        if self.picks is None:
            return in_a, (self.start + k) * LANES
        return in_a, (self.picks + in_a * 4).load(I32, 0).to(I64)

    def factors(self, k: int, plane: int = ws.VALUE, type: Type = FLOAT) -> tuple[Value, Value]:
        in_a, in_b = self._indices(k)
        size = 8 if type == DOUBLE else 4
        left = (self.a + plane + in_a * size).load(type, 0).spread()
        return left, (self.b + plane + in_b * size).load(type)

    def product(self, k: int, plane: int) -> Value:
        """Exact: no input has more than 11 significant bits."""
        left, right = self.factors(k, plane)
        return left * right

    def exponent(self, k: int) -> Value:
        """Of the product, in 16-bit lanes. Below NO_EXPONENT / 2 if the product is zero."""
        in_a, in_b = self._indices(k)
        left = (self.a + ws.EXPONENT_TWICE + in_a * 4).load(I32, 0).spread(LANES // 2).bitcast(I16)
        return left + (self.b + ws.EXPONENT + in_b * 2).load(I16)
