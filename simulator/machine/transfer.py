"""Gather and scatter: elements between a matrix and the bits that a layout's table names.

Storage and matrices are [item of a batch, bytes]. A matrix has a whole number of bytes for each
element. Storage or a matrix that has one item is shared by all. Callers check that the
table lies inside the storage.
"""

import numpy as np
from numpy.typing import NDArray

from tcsim.numerics.jit import compiled
from tcsim.numerics.kernels.inline import emitted, matrix_at
from tcsim.numerics.kernels.vectors import I8, I32, I64, INTEGER_OF_BYTES, Value, branches, loop

Bytes = NDArray[np.uint8]


@compiled
def gather(storage: Bytes, table: NDArray[np.int32], bits: int, flip: int, matrices: Bytes) -> None:
    """`flip` is a mask of bits to invert in each element."""
    for item in range(len(matrices)):
        source, target = matrix_at(storage, item), matrix_at(matrices, item)
        gather_at((source, table, len(table), bits, flip, target))


@compiled
def scatter(matrices: Bytes, table: NDArray[np.int32], bits: int, storage: Bytes) -> None:
    """A table that is longer than a matrix goes on with the copies of its elements."""
    count = matrices.shape[1] // (bits + 7 >> 3)
    for item in range(len(storage)):
        source, target = matrix_at(matrices, item), matrix_at(storage, item)
        scatter_at((source, count, table, len(table), bits, target))


@emitted
def gather_at(
    storage: Value, table: Value, count: Value, bits: Value, flip: Value, matrix: Value
) -> None:
    """One matrix, by addresses."""
    with branches(*(bits.equals(8 * size) for size in INTEGER_OF_BYTES)) as (*words, packed):
        for case, (size, word) in zip(words, INTEGER_OF_BYTES.items(), strict=True):
            with case, loop(0, count) as index:
                element = (storage + (_number(table, index) >> 3)).load(word, 0)
                (matrix + index * size).store(element ^ flip.to(word))
        with packed, loop(0, count) as index:
            number = _number(table, index)
            low, high = (_byte(storage + (bit >> 3)) for bit in (number, number + bits - 1))
            element = (low | high << 8) >> (number & 7) & _ones(bits)
            (matrix + index).store((element ^ flip).to(I8))


@emitted
def scatter_at(
    matrix: Value, count: Value, table: Value, length: Value, bits: Value, storage: Value
) -> None:
    """One matrix of `count` elements, by addresses. The table has `length` entries."""
    with (
        loop(0, length // count.max(1)) as copy,
        branches(*(bits.equals(8 * size) for size in INTEGER_OF_BYTES)) as (*words, packed),
    ):
        for case, (size, word) in zip(words, INTEGER_OF_BYTES.items(), strict=True):
            with case, loop(0, count) as index:
                place = storage + (_number(table, copy * count + index) >> 3)
                place.store((matrix + index * size).load(word, 0))
        with packed, loop(0, count) as index:
            number = _number(table, copy * count + index)
            mask = _ones(bits) << (number & 7)
            element = _byte(matrix + index) << (number & 7) & mask
            for bit, shift in ((number, 0), (number + bits - 1, 8)):  # these may share a byte
                place = storage + (bit >> 3)
                place.store((_byte(place) & ~(mask >> shift) | element >> shift).to(I8))


def _number(table: Value, index: Value) -> Value:
    return (table + index * 4).load(I32, 0).to(I64, unsigned=True)


def _byte(address: Value) -> Value:
    return address.load(I8, 0).to(I64, unsigned=True)


def _ones(count: Value) -> Value:
    return (count.like(1) << count) - 1
