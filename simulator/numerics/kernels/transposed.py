"""Moves a matrix whose columns lie side by side in its storage, a block at a time.

A block has COLUMNS_AT_ONCE columns, of 16 bytes each. In a kernel's registers those bytes are the
low halves of four 64-bit words.
"""

import numpy as np

from tcsim.numerics.arrays import Array
from tcsim.numerics.kernels.plan import kernel_address
from tcsim.numerics.kernels.vectors import I32, I64, INTEGER_OF_BYTES, Value, loop
from tcsim.numerics.records import Int32s, Record, empty

COLUMNS_AT_ONCE = 8
_COLUMN_BYTES, _WORD_BITS = 16, 32


class Blocks(Record):
    """Where the blocks of a matrix lie. It has none if its storage is not transposed."""

    table: Int32s = empty()  # [row of blocks, column]: the byte at which its 16 bytes start
    columns: int = 0  # of the matrix
    kernel: int = 0  # the address of `_move`


def blocks_of(table: Array, bits: int, word_spacing: int = _WORD_BITS) -> Blocks:
    """Returns the blocks of a row-major table of bit numbers, if it is made of such.

    `word_spacing` is the number of bits from one 32-bit word of a column to the next.
    """
    if bits not in (8, 16, 32) or not len(table):
        return Blocks()
    rows = 8 * _COLUMN_BYTES // bits
    word, bit = np.divmod(bits * np.arange(rows), _WORD_BITS)
    down_a_column = word * word_spacing + bit
    columns = int(np.argmax(table == table[0] + down_a_column[1]))
    if not columns or columns % COLUMNS_AT_ONCE or len(table) % (rows * columns):
        return Blocks()
    by_block = table.reshape(-1, rows, columns)
    starts = by_block[:, :1]
    if (by_block != starts + down_a_column[:, None]).any() or (starts % word_spacing).any():
        return Blocks()
    return Blocks(
        table=(starts >> 3).astype(np.int32).reshape(-1),
        columns=columns,
        kernel=kernel_address(_move, bits // 8, word_spacing != _WORD_BITS),
    )


def _move(
    size: int,
    in_runs: bool,
    gathers: Value,
    storage: Value,
    table: Value,
    count: Value,
    columns: Value,
    matrix: Value,
) -> None:
    """Emits the gather and the scatter of elements of that size, for a table of `count` entries."""
    element, rows = INTEGER_OF_BYTES[size], _COLUMN_BYTES // size
    with loop(0, count, columns) as first, loop(0, columns, COLUMNS_AT_ONCE) as column:
        entries = table + (first + column) * 4
        corner = matrix + (first * rows + column) * size
        in_matrix = [corner + columns * (row * size) for row in range(rows)]
        with storage.builder.if_else((gathers > 0).ir) as (gathering, scattering):
            with gathering:
                found = rows_of_block(storage, entries, size, in_runs)
                for place, row in zip(in_matrix, found, strict=True):
                    place.store(row)
            with scattering:
                block = _recut([x.load(element, COLUMNS_AT_ONCE) for x in in_matrix], rows)
                places = _places(storage, entries)
                for place, held in zip(places, _transposed(block, rows), strict=True):
                    place.store(held.bitcast(I32).to(I64, unsigned=True) if in_runs else held)


def rows_of_block(storage: Value, entries: Value, size: int, in_runs: bool) -> list[Value]:
    """Loads a block of elements of that size. `entries` is the address of its part of the table."""
    places = _places(storage, entries)
    words = [x.load(I64, 4).to(I32) if in_runs else x.load(I32, 4) for x in places]
    block = _transposed([x.bitcast(INTEGER_OF_BYTES[size]) for x in words], COLUMNS_AT_ONCE)
    return _recut(block, COLUMNS_AT_ONCE)


def _places(storage: Value, entries: Value) -> list[Value]:
    starts = [(entries + 4 * column).load(I32, 0) for column in range(COLUMNS_AT_ONCE)]
    return [storage + start.to(I64, unsigned=True) for start in starts]


def _transposed(vectors: list[Value], rows: int) -> list[Value]:
    """Transposes a matrix of that many rows, which lies end to end in the vectors.

    Each round is a perfect shuffle, which takes a CPU one instruction for each vector.
    """
    half, lanes = len(vectors) // 2, vectors[0].lanes
    in_turns = [lane + side * lanes for lane in range(lanes) for side in range(2)]
    for _ in range(rows.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        halves = in_turns[:lanes], in_turns[lanes:]
        vectors = [one.pick(chosen, other) for one, other in pairs for chosen in halves]
    return vectors


def _recut(vectors: list[Value], lanes: int) -> list[Value]:
    """Returns the same elements in vectors of that length, which is at most twice as long."""
    length = vectors[0].lanes
    if lanes > length:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        return [one.pick(range(lanes), other) for one, other in pairs]
    return [x.pick(range(at, at + lanes)) for x in vectors for at in range(0, length, lanes)]
