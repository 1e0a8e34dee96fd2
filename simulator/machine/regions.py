"""The elements that an instruction touches, as places in a machine's flat memory."""

from functools import lru_cache

import numpy as np

from tcsim.fragments.spaces import COLUMNS, SHARED, TENSOR, Space, Tensor
from tcsim.fragments.table import Layout
from tcsim.isa.formats import Format
from tcsim.isa.targets import Target
from tcsim.machine import hazards, operands
from tcsim.machine.state import bytes_per_cta, tensor_start
from tcsim.numerics.arrays import Array


class Region:
    """Counted from the start of its CTA's memory, or of the first's if it spans a pair."""

    def __init__(
        self,
        bit_numbers: Array,
        format: Format,
        target: Target,
        space: Space = SHARED,
        ctas: int = 0,
    ) -> None:
        cta, bit = np.divmod(bit_numbers.ravel(), space.numbers(1, *[0] * len(space.axes[1:])))
        self.format, self.in_tensor = format, isinstance(space, Tensor)
        self.ctas = ctas or int(cta.max()) + 1
        self.end = 0 if self.in_tensor else -(-(int(bit.max()) + format.bits) // 8)  # in shared
        inside = slice(None)
        if self.in_tensor:
            self.columns = np.zeros((self.ctas, COLUMNS), bool)
            self.columns[cta, bit // TENSOR.extents[-1] % COLUMNS] = True
            bit = bit + 8 * tensor_start(target)
        elif self.end > target.shared_bytes:
            fits = bit + format.bits <= 8 * target.shared_bytes
            bit, inside = np.where(fits, bit, 8 * target.shared_bytes), np.flatnonzero(fits)  # type: ignore[assignment]
        self.table = operands.flattened(bit + cta * 8 * bytes_per_cta(target))
        touched = operands.flattened(self.table[inside])
        self.lines = hazards.footprint(touched, format.bits) if touched.size else _NO_LINES


_NO_LINES = np.zeros((0, 2), np.int32)


@lru_cache(maxsize=256)
def region_of(layout: Layout, target: Target) -> Region:
    return Region(layout.bit_numbers, layout.format, target, layout.space)


def describe_byte(byte: int, target: Target, pair: bool) -> str:
    cta, byte = divmod(byte, bytes_per_cta(target))
    where = f"shared byte {byte:#x}"
    if byte >= tensor_start(target):
        cell = TENSOR.location(8 * (byte - tensor_start(target)))
        where = f"tensor-memory lane {cell[0]}, column {cell[1]}"
    return where + f" of CTA {cta}" * pair
