"""Arrays that hold nothing yet, as those of `torch.empty` and `cudaMalloc` do."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tcsim.machine.address_space import Mapping
from tcsim.numerics.arrays import Array
from tcsim.numerics.raw import untouched
from tcsim.numerics.records import Records

_EMPTY_TABLE = Records(Mapping, 0)


class Unwritten:
    """Remembers which bytes of an array kernels have written, from one launch to the next.

    Pass the same record in the `unwritten` of each launch. Using a value that none of them has
    written is then a finding. Writes from Python are not seen.

    Parameters
    ----------
    array
        A NumPy array that holds nothing yet.

    Attributes
    ----------
    array : ndarray
        That array.
    start : int
        The host address of its lowest byte.
    end : int
        The host address just past its highest byte.
    flags : ndarray
        A uint8 for each byte from `start` to `end`, which is 1 once the byte is written. The
        gaps between the elements of a strided array count as written.
    """

    def __init__(self, array: Array) -> None:
        self.array = array
        self.start, self.end = byte_bounds(array) if array.size else (0, 0)
        self.flags = untouched((self.end - self.start,), np.uint8)  # one for a written byte
        if not array.flags.forc:  # what lies between its elements is not its own
            self.flags.fill(1)
            self._own_flags()[...] = 0

    def _own_flags(self) -> Array:
        array = self.array
        shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
        return np.ndarray(shape, np.uint8, self.flags, array.ctypes.data - self.start, strides)


def table_of(declared: Sequence[Unwritten]) -> Records[Mapping]:
    """Returns the table in which compiled code finds the flags for a host address."""
    if not declared:
        return _EMPTY_TABLE
    table, ordered = Records(Mapping, len(declared)), sorted(declared, key=lambda x: x.start)
    table.column("start")[:] = [x.start for x in ordered]
    table.column("end")[:] = [x.end for x in ordered]
    table.column("host")[:] = [x.flags.ctypes.data for x in ordered]
    table.column("reach")[:] = np.maximum.accumulate(table.column("end"))
    return table
