"""Gather and scatter: elements between a matrix and the bits that a layout's table names.

A matrix is row-major, and has a whole number of bytes for each element. Callers have checked that
the table lies inside the storage.
"""

import numpy as np

from tcsim.machine.faults import Issuer, Operand
from tcsim.numerics.arrays import Array
from tcsim.numerics.jit import compiled, inlined
from tcsim.numerics.kernels.inline import emitted, matrix_at
from tcsim.numerics.kernels.transposed import Blocks, blocks_of
from tcsim.numerics.kernels.vectors import I8, I32, I64, INTEGER_OF_BYTES, Value, branches, loop
from tcsim.numerics.kernels.workspace import GATHERED, GATHERED_BYTES, GATHERED_MATRICES
from tcsim.numerics.raw import call, start_of, view
from tcsim.numerics.records import Bytes, Int32s, Record, empty
from tcsim.numerics.routines import routine

# The workspace has a matrix for each operand, and then these.
POSITIONS, SPARE = range(len(Operand), GATHERED_MATRICES)
RUN_WORDS, MOST_RUNS = 4, 2
_VECTOR_BYTES, _PIECES_AT_ONCE = 16, 4
_WIDEST_PIECE_BITS = 8192
_LOW_WORD = (1 << 32) - 1


class Places(Record):
    """Where a matrix lies in some storage. Elements that lie side by side move as one piece."""

    table: Int32s = empty()  # the bit number of each piece, and then those of their copies
    count: int = 0  # of the pieces in one copy; zero for an operand that is absent
    bits: int = 0  # in a piece
    # If not zero, a piece takes its 32-bit words in turn from so many runs, each with an entry of
    # the table. A run is the low halves of RUN_WORDS 64-bit words, as in a kernel's registers.
    runs: int = 0
    blocks: Blocks = Blocks()  # a quicker way to move the same elements, if they are transposed


def places_of(bit_numbers: Array, bits: int, register_bits: int = 0) -> Places:
    """Returns the places of elements of that width, from bit numbers [copy, ...].

    If the storage is registers of `register_bits`, no piece reaches from one into the next.
    """
    table = bit_numbers.reshape(len(bit_numbers), -1)
    while bits % 8 == 0 and bits < _WIDEST_PIECE_BITS and table.shape[1] % 2 == 0:
        if (table[:, 1::2] - table[:, ::2] != bits).any():
            break
        if register_bits and (table[:, ::2] % register_bits + 2 * bits > register_bits).any():
            break
        table, bits = table[:, ::2], 2 * bits
    flat = np.ascontiguousarray(table, np.int32).reshape(-1)
    blocks = blocks_of(flat, bits) if len(table) == 1 and not register_bits else Blocks()
    return Places(table=flat, count=table.shape[1], bits=bits, blocks=blocks)


@inlined
def matrix_of(issuer: Issuer, index: int) -> int:
    """Returns the address of an operand's matrix in the running thread's workspace."""
    return issuer.workspace + GATHERED + index * GATHERED_BYTES


@inlined
def bytes_in(places: Places) -> int:
    """Returns the size of the matrix that one copy fills."""
    return places.count * (places.bits + 7 >> 3)


@routine
def gather(storage: int, places: Places, matrix: int) -> None:
    """Fills a matrix from the first copy of each element."""
    if places.blocks.kernel:
        _move_blocks(True, storage, places.blocks, matrix)
    elif places.runs:
        _gather_runs((storage, places.table, places.count, places.runs, matrix))
    else:
        _gather_at((storage, places.table, places.count, places.bits, matrix))


@routine
def scatter(matrix: int, places: Places, storage: int) -> None:
    """Writes a matrix to every copy of each element."""
    if places.blocks.kernel:
        _move_blocks(False, storage, places.blocks, matrix)
    elif places.runs:
        _scatter_runs((matrix, places.count, places.table, places.runs, storage))
    else:
        _scatter_at((matrix, places.count, places.table, len(places.table), places.bits, storage))


@inlined
def _move_blocks(gathers: int, storage: int, blocks: Blocks, matrix: int) -> None:
    table, count = start_of(blocks.table), len(blocks.table)
    call(blocks.kernel, (int(gathers), storage, table, count, blocks.columns, matrix, 0, 0))


@inlined
def negate(matrix: int, size: int, signs: int) -> None:
    """Flips the signs in a matrix of `size` bytes. `signs` has those of eight of its bytes."""
    if signs:
        words = view(matrix, size // 8, np.int64)
        for index in range(len(words)):
            words[index] ^= signs


def signs_of(sign_mask: int, itemsize: int) -> int:
    """Returns what `negate` needs for elements of that size."""
    return int(np.full(8 // itemsize, sign_mask, f"u{itemsize}").view(np.int64)[0])


@compiled
def gather_batch(storage: Bytes, table: Int32s, bits: int, matrices: Bytes) -> None:
    """Gathers each item of [item, bytes] arrays. Storage that has one item is shared by all."""
    for item in range(len(matrices)):
        _gather_at((matrix_at(storage, item), table, len(table), bits, matrix_at(matrices, item)))


@compiled
def scatter_batch(matrices: Bytes, table: Int32s, bits: int, storage: Bytes) -> None:
    """Scatters each item. A table that is longer than a matrix goes on with the copies."""
    count = matrices.shape[1] // (bits + 7 >> 3)
    for item in range(len(storage)):
        source, target = matrix_at(matrices, item), matrix_at(storage, item)
        _scatter_at((source, count, table, len(table), bits, target))


@emitted
def _gather_at(storage: Value, table: Value, count: Value, bits: Value, matrix: Value) -> None:
    sizes = _sizes(bits)
    with branches(*_whole_widths(bits)) as (*whole, packed):
        for case, size in zip(whole, sizes, strict=True):
            with case, loop(0, count, unrolled=_PIECES_AT_ONCE) as index:
                _copy(matrix + index * size, storage + (_number(table, index) >> 3), size)
        with packed, loop(0, count) as index:
            number = _number(table, index)
            low, high = (_byte(storage + (bit >> 3)) for bit in (number, number + bits - 1))
            element = (low | high << 8) >> (number & 7) & _ones(bits)
            (matrix + index).store(element.to(I8))


@emitted
def _scatter_at(
    matrix: Value, count: Value, table: Value, length: Value, bits: Value, storage: Value
) -> None:
    sizes = _sizes(bits)
    with (
        loop(0, length // count.max(1)) as copy,
        branches(*_whole_widths(bits)) as (*whole, packed),
    ):
        for case, size in zip(whole, sizes, strict=True):
            with case, loop(0, count, unrolled=_PIECES_AT_ONCE) as index:
                place = storage + (_number(table, copy * count + index) >> 3)
                _copy(place, matrix + index * size, size)
        with packed, loop(0, count) as index:
            number = _number(table, copy * count + index)
            mask = _ones(bits) << (number & 7)
            element = _byte(matrix + index) << (number & 7) & mask
            for bit, shift in ((number, 0), (number + bits - 1, 8)):  # these may share a byte
                place = storage + (bit >> 3)
                place.store((_byte(place) & ~(mask >> shift) | element >> shift).to(I8))


@emitted
def _gather_runs(storage: Value, table: Value, count: Value, runs: Value, matrix: Value) -> None:
    def run(index: Value) -> Value:
        return (storage + (_number(table, index) >> 3)).load(I64, RUN_WORDS)

    with branches(runs.equals(1)) as (one, two):
        with one, loop(0, count, unrolled=_PIECES_AT_ONCE) as index:
            (matrix + index * (4 * RUN_WORDS)).store(run(index).to(I32))
        with two, loop(0, count, unrolled=_PIECES_AT_ONCE) as index:
            both = run(index * 2) & _LOW_WORD | run(index * 2 + 1) << 32
            (matrix + index * (8 * RUN_WORDS)).store(both)


@emitted
def _scatter_runs(matrix: Value, count: Value, table: Value, runs: Value, storage: Value) -> None:
    def run(index: Value) -> Value:
        return storage + (_number(table, index) >> 3)

    with branches(runs.equals(1)) as (one, two):
        with one, loop(0, count, unrolled=_PIECES_AT_ONCE) as index:
            words = (matrix + index * (4 * RUN_WORDS)).load(I32, RUN_WORDS)
            run(index).store(words.to(I64, unsigned=True))
        with two, loop(0, count, unrolled=_PIECES_AT_ONCE) as index:
            both = (matrix + index * (8 * RUN_WORDS)).load(I64, RUN_WORDS)
            run(index * 2).store(both & _LOW_WORD)
            run(index * 2 + 1).store(both >> 32)


def _whole_widths(bits: Value) -> list[Value]:
    """Returns the conditions for pieces of whole bytes, in the order of `_sizes`."""
    fixed = [bits.equals(8 * size) for size in (*INTEGER_OF_BYTES, _VECTOR_BYTES)]
    return [*fixed, bits > 8 * _VECTOR_BYTES]


def _sizes(bits: Value) -> list[int | Value]:
    return [*INTEGER_OF_BYTES, _VECTOR_BYTES, bits >> 3]


def _copy(target: Value, source: Value, size: int | Value) -> None:
    if isinstance(size, Value):
        with loop(0, size, 2 * _VECTOR_BYTES) as offset:
            (target + offset).store((source + offset).load(I8, 2 * _VECTOR_BYTES))
    elif size in INTEGER_OF_BYTES:
        target.store(source.load(INTEGER_OF_BYTES[size], 0))
    else:
        target.store(source.load(I8, size))


def _number(table: Value, index: Value) -> Value:
    return (table + index * 4).load(I32, 0).to(I64, unsigned=True)


def _byte(address: Value) -> Value:
    return address.load(I8, 0).to(I64, unsigned=True)


def _ones(count: Value) -> Value:
    return (count.like(1) << count) - 1
