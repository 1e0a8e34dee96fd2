"""The addresses that a kernel sees, and the allocations that lie at them.

Addresses come in segments of 2**40 bytes. The first few are windows onto the state spaces, such
as shared memory. Each later one holds one allocation, so an access that strays never lands in a
neighbour. An allocation can also be reached at its host address, which is what a pointer means
that the user has written into a table or a struct.
"""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tcsim.isa.errors import InvalidOperand, NotModelled
from tcsim.numerics.arrays import Array
from tcsim.numerics.jit import inlined
from tcsim.numerics.records import Code, Record, Records

SEGMENT_SHIFT, WINDOW_BITS = 40, 32
RANK_SHIFT = 24  # a shared address has its CTA's rank in the cluster above its offset
ALIGNMENT = 256  # of what cudaMalloc returns
MAX_ALLOCATIONS = 1 << 22
_NEAR_A_HOST_ARRAY = 64  # bytes; beyond that, a host address is more likely another array's


class Space(Code):
    """A state space, numbered by the segment that is its window.

    The last two have no window. Their segments stand for addresses that do not belong in them.
    """

    GENERIC = 0
    CLUSTER_SHARED = 1
    LOCAL = 2
    PARAM = 3
    CONST = 4
    OWN_SHARED = 5
    GLOBAL = 6


DRIVER_SEGMENT = len(Space)  # holds the words in which cooperative groups count a grid's arrivals
FIRST_FREE_SEGMENT = DRIVER_SEGMENT + 1
_WINDOW_ENDS = {x: (x << SEGMENT_SHIFT) + (1 << WINDOW_BITS) for x in map(int, Space)}


@inlined
def window_of(address: int) -> int:
    """Returns the Space whose window has a generic address, or else Space.GENERIC."""
    segment, offset = address >> SEGMENT_SHIFT, address & (1 << SEGMENT_SHIFT) - 1
    return segment if 0 <= segment < DRIVER_SEGMENT and not offset >> WINDOW_BITS else Space.GENERIC


@inlined
def shared_address(rank: int, offset: int) -> int:
    """Returns the generic address of a byte in the shared memory of the CTA with that rank."""
    return Space.CLUSTER_SHARED << SEGMENT_SHIFT | rank << RANK_SHIFT | offset


@inlined
def is_shared(address: int) -> bool:
    return address >> WINDOW_BITS == Space.CLUSTER_SHARED << SEGMENT_SHIFT - WINDOW_BITS


@inlined
def rank_of(address: int) -> int:
    return (address & (1 << WINDOW_BITS) - 1) >> RANK_SHIFT


@inlined
def shared_offset(address: int) -> int:
    return address & (1 << RANK_SHIFT) - 1


@inlined
def in_rank(address: int, rank: int) -> int:
    """Returns the same place in another CTA's shared memory, as mapa does."""
    return address ^ (rank_of(address) ^ rank) << RANK_SHIFT


class Allocation(NamedTuple):
    """A named array, at the addresses from `start` up to `end`."""

    start: int
    end: int
    host: int  # where `start` lies in this process
    writable: bool
    name: str


class Strided(NamedTuple):
    """The shape of an array that is not contiguous, and its lowest address."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int


class Mapping(Record):
    """An allocation as compiled code sees it."""

    start: int = 0
    end: int = 0
    host: int = 0
    writable: bool = False
    reach: int = 0  # the furthest end of this and all that start before it; views may overlap
    # A launch may count on its not being written; see `ptx/host/guarding.py`.
    is_guarded: bool = False  # that alone is why it is not `writable`
    is_input: bool = False  # no read of it can be a finding


class AddressSpace:
    """The arrays that a launch can reach, and the addresses at which its kernel sees them.

    The arrays are used in place, and kept alive.

    Examples
    --------
    Each array gets a segment of 2**40 bytes, so an access that overruns one never hits another:

    >>> import numpy as np
    >>> from tcsim.machine.address_space import AddressSpace
    >>> space = AddressSpace()
    >>> x, y = space.add("x", np.zeros(4)), space.add("y", np.zeros(4))
    >>> y - x == 2**40
    True
    >>> table = space.seal()
    >>> space.nearest(x + 100).name
    'x'
    """

    def __init__(self) -> None:
        self._allocations: list[Allocation] = []
        self._at_host_addresses: list[Allocation] = []
        self._starts: dict[tuple[int, int, int, bool], int] = {}
        self.arrays: list[tuple[str, Array]] = []  # with their names
        self._host_bounds: list[tuple[int, int]] = []  # of each of those
        self._shapes: dict[int, set[Strided | None]] = {}  # of the arrays at each start
        self._next_segment = FIRST_FREE_SEGMENT

    def add_at(self, segment: int, name: str, content: Array, writable: bool) -> None:
        """Puts a contiguous array at the start of a segment that has been set aside for it."""
        start = segment << SEGMENT_SHIFT
        self._next_segment = max(self._next_segment, segment + 1)
        host = self._keep(name, content, _bounds(content))
        self._allocations.append(Allocation(start, start + content.nbytes, host, writable, name))

    def _keep(self, name: str, array: Array, bounds: tuple[int, int]) -> int:
        """Lists an array, and returns the host address of its lowest byte."""
        self.arrays.append((name, array))
        self._host_bounds.append(bounds)
        return bounds[0]

    def add_placed(self, name: str, address: int, content: Array) -> None:
        """Puts a contiguous array at an address that a front end has chosen."""
        if address % (1 << SEGMENT_SHIFT):  # it is an address of this process or of another
            host = self._keep(name, content, _bounds(content))
            end, writable = address + content.nbytes, content.flags.writeable
            self._at_host_addresses.append(Allocation(address, end, host, writable, name))
        else:
            self.add_at(address >> SEGMENT_SHIFT, name, content, content.flags.writeable)

    def add(self, name: str, array: Array) -> int:
        """Gives an array a segment, and returns the address of its first element.

        A view is as well aligned as it would be in a buffer on a GPU.
        """
        low, high = _bounds(array)
        offset, writable = (low - _start_of_buffer(array)) % ALIGNMENT, array.flags.writeable
        key = low, high, offset, writable
        if key not in self._starts:
            start = self._starts[key] = self._next_segment << SEGMENT_SHIFT | offset
            self._next_segment += 1
            self._allocations.append(Allocation(start, start + high - low, low, writable, name))
            self.add_at_host_address(name, array)
        start = self._starts[key]
        strided = Strided(start, array.shape, array.strides, array.itemsize)
        self._shapes.setdefault(start, set()).add(None if array.flags.forc else strided)
        return start + array.ctypes.data - low

    def strided(self) -> list[Strided]:
        """Returns the arrays that may have gaps, unless another shares their addresses."""
        return [x for shapes in self._shapes.values() if len(shapes) == 1 for x in shapes if x]

    def add_at_host_address(self, name: str, array: Array) -> None:
        """Lets a kernel reach an array at the address that it has in this process."""
        if len(self.arrays) == MAX_ALLOCATIONS:
            raise InvalidOperand(f"{name}: a launch can have {MAX_ALLOCATIONS:,} arrays.")
        low, high = _bounds(array)
        self._keep(name, array, (low, high))
        self._at_host_addresses.append(Allocation(low, high, low, array.flags.writeable, name))

    @property
    def size(self) -> int:
        """The bytes of all arrays, which count once for each time that they were added."""
        return sum(high - low for low, high in self._host_bounds)

    def arrays_within(self, starts: Array, ends: Array) -> list[Array]:
        """Returns the arrays that share bytes with some sorted ranges of host addresses."""
        lows, highs = np.array(self._host_bounds).T
        meets = ends.searchsorted(lows, "right") < starts.searchsorted(highs)
        return [self.arrays[index][1] for index in np.flatnonzero(meets)]

    def seal(self) -> Records[Mapping]:
        """Returns the table that compiled code searches. Nothing can be added after this."""
        self._require_no_collision()
        self._allocations = sorted(self._allocations + self._at_host_addresses)
        reaches = accumulate((x.end for x in self._allocations), max)
        pairs = zip(self._allocations, reaches, strict=True)
        rows = [(x.start, x.end, x.host, x.writable, reach, 0, 0) for x, reach in pairs]
        return Records.of_numbers(Mapping, rows)

    def _require_no_collision(self) -> None:
        ends = _WINDOW_ENDS | {x.start >> SEGMENT_SHIFT: x.end for x in self._allocations}
        ends.pop(Space.GENERIC, None)
        for array in self._at_host_addresses:
            if array.start < ends.get(array.end - 1 >> SEGMENT_SHIFT, 0):
                raise NotModelled(
                    f"{array.name} lies at the host address {array.start:#x}, which is also one of "
                    "tcsim's own addresses. Pass a copy of it."
                )

    def nearest(self, address: int) -> Allocation | None:
        """Returns the allocation that a stray address was most likely meant for, if any."""

        def distance(allocation: Allocation) -> int:
            return max(allocation.start - address, address - allocation.end + 1, 0)

        after = bisect_right(self._allocations, address, key=lambda x: x.start)
        for found in sorted(self._allocations[max(after - 1, 0) : after + 1], key=distance):
            has_a_segment = found.start % (1 << SEGMENT_SHIFT) < ALIGNMENT
            if distance(found) <= (1 << WINDOW_BITS + 2 if has_a_segment else _NEAR_A_HOST_ARRAY):
                return found
        return None


def merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Returns the union of some ranges of hosts, as sorted ranges that do not overlap."""
    union: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if union and start < union[-1][1]:
            union[-1] = union[-1][0], max(union[-1][1], end)
        elif start < end:
            union.append((start, end))
    return union


def _bounds(array: Array) -> tuple[int, int]:
    if array.flags.forc:  # as an empty one is
        first = array.ctypes.data
        return first, first + array.nbytes
    return byte_bounds(array)


def _start_of_buffer(array: Array) -> int:
    """Returns the host address of the whole buffer that an array, or a tensor, is a view of."""
    owner: Any = array
    outermost = array
    while getattr(owner, "base", None) is not None:
        owner = owner.base
        outermost = owner if isinstance(owner, np.ndarray) else outermost
    if hasattr(owner, "untyped_storage"):  # a PyTorch tensor
        return int(owner.untyped_storage().data_ptr())
    return _bounds(outermost)[0]
