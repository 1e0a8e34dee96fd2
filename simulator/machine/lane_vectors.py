"""Loops and vector operations over the lanes of a warp, for its accesses to memory.

`addresses`, `hosts` and `row` are the addresses of 32 words of 64 bits. A set of lanes is a mask.
Bytes that are *staged* lie end to end, for the chosen lanes only.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import reduce
from operator import or_

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.footprints import LINE_BYTES, fill_with_lines, filling
from tcsim.numerics.kernels.inline import emitted
from tcsim.numerics.kernels.vectors import (
    I1,
    I8,
    I32,
    I64,
    INTEGER_OF_BYTES,
    Value,
    Variable,
    branches,
    compiler_barrier,
    lane_bits,
    loop,
)

_VALUE_SIZES = tuple(INTEGER_OF_BYTES)
_LANES_AT_ONCE = 8
# Eight lanes of 16 bytes mostly make a row, which has three cache lines unless it is aligned.
_PREFETCHED_LANES = [first + x for first in range(0, WARP_SIZE, 8) for x in (0, 4, 7)]
_WHOLE_WARP = (1 << WARP_SIZE) - 1
_COPY_SIZES = LINE_BYTES, 8, 4
_ACCESS_SIZES = *_VALUE_SIZES, LINE_BYTES, 2 * LINE_BYTES


def _as_mask(found: Value) -> Value:
    return found.select(lane_bits(found.builder), 0).folded(or_)


@contextmanager
def _each_lane(lanes: Value) -> Iterator[tuple[Value, Value]]:
    """Emits a loop that yields each lane of a set, and its place among them."""
    builder, rest = lanes.builder, Variable(lanes)
    with loop(0, lanes.wrap(builder.ctpop(lanes.ir))) as place:
        lane = lanes.wrap(builder.cttz(rest.get().ir, I1(1)))
        rest.set(rest.get() & rest.get() - 1)
        yield lane, place


def _by_size(
    size: Value, sizes: Sequence[int]
) -> Iterator[tuple[AbstractContextManager[None], int]]:
    """Yields a branch for each of the sizes, of which `size` must be one."""
    with branches(*(size.equals(x) for x in sizes[:-1])) as cases:
        yield from zip(cases, sizes, strict=True)


def _each_access(
    lanes: Value, size: Value, sizes: Sequence[int], usual: int
) -> Iterator[tuple[int, Value, Value]]:
    """Emits `_each_lane` for each of the sizes, and yields that size too.

    A whole warp's accesses of the `usual` size get a quicker loop of their own.
    """
    with branches(size.equals(usual) & lanes.equals(_WHOLE_WARP)) as (whole, other):
        with whole, loop(0, lanes.like(WARP_SIZE), unrolled=_LANES_AT_ONCE) as lane:
            yield usual, lane, lane
        with other:
            for case, width in _by_size(size, sizes):
                with case, _each_lane(lanes) as (lane, place):
                    yield width, lane, place


def _word(words: Value, lane: Value) -> Value:
    return (words + lane * 8).load(I64, 0)


@emitted
def outside(addresses: Value, lowest: Value, highest: Value, alignment: Value) -> Value:
    """Finds the lanes whose address is out of a range, or misaligned."""
    found = addresses.load(I64, WARP_SIZE)
    margins = (x - lowest | x.like(highest) - x for x in found.cut(WARP_SIZE // 4))
    some_stray = (reduce(or_, margins).folded(or_) < 0) | (found.folded(or_) & alignment - 1 > 0)
    strays = Variable(lowest.like(0))
    with found.builder.if_then(some_stray.ir, likely=False):
        compiler_barrier(found.builder)  # or LLVM would keep every margin for this
        found = addresses.load(I64, WARP_SIZE)
        strays.set(_as_mask((found < lowest) | (found > highest) | (found & alignment - 1 > 0)))
    return strays.get()


@emitted
def add_to_all(addresses: Value, distance: Value, hosts: Value) -> None:
    hosts.store(addresses.load(I64, WARP_SIZE) + distance)


@emitted
def stepping_by(addresses: Value, step: Value) -> Value:
    """Finds the lanes whose address is `step` more than the previous lane's."""
    found = addresses.load(I64, WARP_SIZE)
    previous = found.pick([0, *range(WARP_SIZE - 1)])
    return _as_mask((found - previous).equals(step)) & ~1


@emitted
def holding(row: Value, mask: Value, value: Value) -> Value:
    """Finds the lanes in which those bits have that value."""
    return _as_mask((row.load(I64, WARP_SIZE) & mask).equals(value))


@emitted
def put(row: Value, lanes: Value, value: Value) -> None:
    """Gives those lanes a value."""
    chosen = ~(lane_bits(row.builder) & lanes).equals(0)
    row.store_where(chosen, value.spread(WARP_SIZE), row.load(I64, WARP_SIZE))


@emitted
def load(hosts: Value, offset: Value, size: Value, signed: Value, lanes: Value, row: Value) -> None:
    """Loads one value for each lane, from an offset after its host."""
    kept = (signed > 0).select(-1, size.like(-1) >> 64 - size * 8)
    for width, lane, _ in _each_access(lanes, size, _VALUE_SIZES, usual=4):
        value = (_word(hosts, lane) + offset).load(INTEGER_OF_BYTES[width], 0)
        (row + lane * 8).store(value.to(I64) & kept)


@emitted
def stage(row: Value, size: Value, lanes: Value, staged: Value, stride: Value) -> None:
    """Stages one value of each lane, where a lane's bytes are `stride` apart from the next's."""
    for width, lane, place in _each_access(lanes, size, _VALUE_SIZES, usual=4):
        (staged + place * stride).store((row + lane * 8).load(INTEGER_OF_BYTES[width], 0))


@emitted
def widen(values: Value, size: Value, count: Value, row: Value) -> None:
    """Fills the first lanes of a row with unsigned values that lie end to end."""
    for case, width in _by_size(size, _VALUE_SIZES):
        with case:
            found = values.load_first(INTEGER_OF_BYTES[width], WARP_SIZE, count)
            row.store(found.to(I64, unsigned=True))


@emitted
def narrow(row: Value, size: Value, count: Value, values: Value) -> None:
    """Does the reverse of `widen`."""
    for case, width in _by_size(size, _VALUE_SIZES):
        with case:
            values.store_first(row.load(I64, WARP_SIZE).to(INTEGER_OF_BYTES[width]), count)


@emitted
def store(staged: Value, size: Value, lanes: Value, hosts: Value, void: Value) -> Value:
    """Stores the staged bytes in rising order of lanes, and finds those that change memory."""
    changed = Variable(lanes.like(0))
    for width, lane, place in _each_access(lanes, size, _ACCESS_SIZES, usual=LINE_BYTES):
        host, new = _word(hosts, lane), (staged + place * width).load(I8, width)
        old = host.equals(void).select(new.like(0), host.load(I8, width))
        changed.set(changed.get() | (~old.equals(new).all()).to(I64, unsigned=True) << lane)
        host.store(new)
    return changed.get()


@emitted
def are_stored(staged: Value, size: Value, lanes: Value, hosts: Value) -> Value:
    """Tells whether every lane's host holds its staged bytes."""
    same = Variable(lanes.equals(lanes))
    for width, lane, place in _each_access(lanes, size, _ACCESS_SIZES, usual=LINE_BYTES):
        new = (staged + place * width).load(I8, width)
        same.set(same.get() & _word(hosts, lane).load(I8, width).equals(new).all())
    return same.get().to(I64, unsigned=True)


@emitted
def copy(
    addresses: Value, distance: Value, reading: Value, size: Value, lanes: Value, hosts: Value
) -> None:
    """Copies to each lane's host from `distance` after its address. Those not `reading` store 0."""
    with branches(reading.equals(lanes)) as (all_read, some_do_not):
        with all_read:
            for width, lane, _ in _each_access(lanes, size, _COPY_SIZES, usual=LINE_BYTES):
                _word(hosts, lane).store((_word(addresses, lane) + distance).load(I8, width))
        with some_do_not:
            for width, lane, _ in _each_access(lanes, size, _COPY_SIZES, usual=LINE_BYTES):
                host, reads = _word(hosts, lane), (reading >> lane & 1).equals(1)
                found = reads.select(_word(addresses, lane) + distance, host).load(I8, width)
                host.store(reads.select(found, 0))


@emitted
def note_by_line(
    hosts: Value, lanes: Value, size: Value, memory: Value, table: Value, note: Value
) -> None:
    """Stores a word for each lane's line of a memory: `note`, the lane and its mask of bytes.

    Those lanes' hosts must all lie in the memory.
    """
    for width, lane, _ in _each_access(lanes, size, _COPY_SIZES, usual=LINE_BYTES):
        host, mask = _word(hosts, lane), lane.like((1 << width) - 1)
        if width < LINE_BYTES:
            mask <<= host & LINE_BYTES - 1
        place = table + (host - memory >> LINE_BYTES.bit_length() - 1) * 8
        place.store(note + (lane << LINE_BYTES) + mask)


@emitted
def add_to_footprint(
    hosts: Value, lanes: Value, size: Value, memory: Value, memory_bytes: Value, footprint: Value
) -> None:
    """Fills an empty footprint with those of the lanes' bytes that lie in a memory."""
    offsets = hosts.load(I64, WARP_SIZE) - memory
    are_inside = (offsets | offsets.like(memory_bytes - 1) - offsets).folded(or_) >= 0
    are_the_first = (lanes & lanes + 1).equals(0) & (lanes > 0)
    with branches(size.equals(LINE_BYTES) & are_the_first & are_inside) as (usual, other):
        with usual:
            fill_with_lines(footprint, offsets.to(I32) // LINE_BYTES, lanes.to(I32))
        with other, filling(footprint, size) as add, _each_lane(lanes) as (lane, _):
            byte = _word(hosts, lane) - memory
            is_inside = byte.builder.icmp_unsigned("<", byte.ir, memory_bytes.ir)
            with byte.builder.if_then(is_inside, likely=True):
                add(byte)
                with loop(LINE_BYTES, size, LINE_BYTES) as offset:
                    add(byte + offset)


@emitted
def prefetch(addresses: Value, distance: Value) -> None:
    """Prefetches from `distance` after the addresses, for lanes that take 16 bytes each."""
    for lane in _PREFETCHED_LANES:
        ((addresses + 8 * lane).load(I64, 0) + distance).prefetch()


@emitted
def copy_line(target: Value, source: Value) -> None:
    """Copies 16 bytes. LLVM would merge a `copy_bytes` of that size with others, into a call."""
    target.store(source.load(I8, LINE_BYTES))
