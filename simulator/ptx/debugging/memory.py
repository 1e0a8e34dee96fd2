"""A launch's memory, seen through the addresses that it has in this process: its hosts."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tcsim.isa.formats import FORMATS, TF32, UE4M3, Format
from tcsim.machine.address_space import merged
from tcsim.numerics.arrays import DTYPES, Array, bits_of
from tcsim.numerics.nans import are_nans
from tcsim.numerics.raw import bytes_at, untouched
from tcsim.ptx.host.launch import Launch

NO_HOST = 0  # stands for a byte that has no place
_FLOATS = {DTYPES[x]: x for x in FORMATS.values() if x.is_float and x not in (TF32, UE4M3)}
_FLOATS |= {np.dtype(f"c{2 * x.itemsize}"): x for x in _FLOATS.values() if x.bits >= 32}


class Area:
    """Consecutive bytes of this process, with shadow memory that costs nothing until it is used."""

    def __init__(self, start: int, size: int, writable: bool = True) -> None:
        self.start, self.end, self.writable = start, start + size, writable
        self.content = bytes_at(start, size)

    @cached_property
    def tags(self) -> Array:
        return untouched(self.content.shape, np.int64)

    @cached_property
    def writers(self) -> Array:
        """One more than the pc of the instruction that wrote each byte last, or zero."""
        return untouched(self.content.shape, np.int32)


class Areas:
    """Areas that do not overlap. Reading outside them gives zero, and writing does nothing."""

    def __init__(self, areas: Sequence[Area]) -> None:
        self.all = sorted((x for x in areas if x.start < x.end), key=lambda area: area.start)
        self._bounds = np.array([(x.start, x.end) for x in self.all], np.int64).ravel()

    def read(self, plane: str, hosts: Array) -> Array:
        """Returns the "content", the "tags" or the "writers" of some bytes."""
        found = np.zeros(hosts.shape, np.int64)
        for area, chosen in self._split(hosts):
            found[chosen] = getattr(area, plane)[hosts[chosen] - area.start]
        return found

    def write(self, plane: str, hosts: Array, values: Array | int) -> None:
        for area, chosen in self._split(hosts):
            given = values[chosen] if isinstance(values, np.ndarray) else values
            getattr(area, plane)[hosts[chosen] - area.start] = given

    def contain(self, hosts: Array) -> Array:
        return np.asarray(self._bounds.searchsorted(hosts, "right") % 2 == 1)

    def bits(self, tops: Array, size: int) -> Array:
        """Returns the unsigned numbers of `size` bytes whose highest bytes are at those hosts."""
        content = self.read("content", tops[..., None] + np.arange(1 - size, 1))
        return content.astype(np.uint8).view(f"<u{size}")[..., 0]

    def _split(self, hosts: Array) -> Iterator[tuple[Area, Array | slice]]:
        if not hosts.size:
            return
        first, last = self._bounds.searchsorted((hosts.min(), hosts.max()), "right").tolist()
        if first == last:
            if first % 2:
                yield self.all[first // 2], slice(None)
            return
        places = self._bounds.searchsorted(hosts, "right")
        for place in np.unique(places).tolist():
            if place % 2:
                yield self.all[place // 2], places == place


class Buffer(NamedTuple):
    """An array of the launch. It has a format if its dtype is a float's."""

    name: str
    array: Array
    format: Format | None

    def nan_tops(self) -> Array:
        """Returns the host of the highest byte of each NaN, in the order of the elements."""
        if not self.format:
            return np.zeros(0, np.int64)
        array = np.atleast_1d(self.array)
        parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
        tops = [
            np.argwhere(are_nans(bits_of(part), self.format)) @ np.array(part.strides, np.int64)
            + (part.ctypes.data + part.itemsize - 1)
            for part in parts
        ]
        return np.concatenate(tops)

    def index_of(self, host: int) -> tuple[int, ...] | None:
        """Returns the index of the element that has a byte, if one does."""
        array = self.array
        index, rest = [0] * array.ndim, host - array.ctypes.data
        axes = [x for x in range(array.ndim) if array.shape[x] > 1 and array.strides[x]]
        rest -= sum(min(0, array.strides[x] * (array.shape[x] - 1)) for x in axes)
        if rest < 0 or not array.size:
            return None
        for axis in sorted(axes, key=lambda axis: -abs(array.strides[axis])):
            stride, last = array.strides[axis], array.shape[axis] - 1
            steps = min(rest // abs(stride), last)
            index[axis], rest = steps if stride > 0 else last - steps, rest - steps * abs(stride)
        return tuple(index) if rest < array.itemsize else None


class GlobalMemory:
    """All that a launch's clusters share: its arrays, its variables and its parameters."""

    def __init__(self, launch: Launch) -> None:
        self.buffers = [
            Buffer(name, array, _FLOATS.get(array.dtype))
            for name, array in launch.address_space.arrays
        ]
        columns = (launch.mappings.column(x).tolist() for x in ("host", "start", "end", "writable"))
        rows = zip(*columns, strict=True)
        spans = [(host, host + end - start, writable) for host, start, end, writable in rows]
        self._spans = merged([(start, end) for start, end, _ in spans])
        self._writable = [
            Area(start, end - start).content
            for start, end in merged([(start, end) for start, end, can in spans if can])
        ]

    def new_areas(self) -> Areas:
        """Returns it as areas whose shadow memory is blank."""
        return Areas([Area(start, end - start) for start, end in self._spans])

    def saved(self) -> list[Array]:
        """Returns a copy of all that a kernel can write."""
        return [content.copy() for content in self._writable]

    def restore(self, saved: list[Array]) -> None:
        for content, copy in zip(self._writable, saved, strict=True):
            if not np.array_equal(content, copy):
                content[:] = copy

    def changed_since(self, saved: list[Array]) -> Iterator[tuple[int, Array, Array]]:
        """Yields each writable stretch's host, its content, and which of its bytes differ."""
        for content, copy in zip(self._writable, saved, strict=True):
            yield content.ctypes.data, content, content != copy

    def owner(self, host: int) -> tuple[Buffer, tuple[int, ...]] | None:
        """Returns the buffer and the index of the element that has a byte, floats first."""
        for buffer in sorted(self.buffers, key=lambda buffer: not buffer.format):
            if (index := buffer.index_of(host)) is not None:
                return buffer, index
        return None

    def name_of(self, host: int) -> str:
        """Returns the element that has a byte, as in "element [40, 0] of args[2]"."""
        if not (found := self.owner(host)):
            return "a gap between the elements of an array"
        buffer, index = found
        if buffer.array.dtype == np.uint8 and len(index) == 1:
            return f"byte {index[0]:,} of {buffer.name}"
        return f"element {list(index)} of {buffer.name}" if index else buffer.name
