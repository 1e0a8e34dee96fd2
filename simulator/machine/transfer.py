"""Gather and scatter: elements between a matrix and the bits that a layout's table names.

Storage and matrices are [item of a batch, bytes]. A matrix has a whole number of bytes for each
element. Callers check that the table lies inside the storage.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tcsim.numerics.jit import compiled

Bytes = NDArray[np.uint8]


@compiled
def gather(storage: Bytes, table: NDArray[np.int32], bits: int, flip: int, matrices: Bytes) -> None:
    """`flip` is a mask of bits to invert in each element."""
    for item in range(len(matrices)):
        source, target = storage[item % len(storage)], matrices[item]
        if bits == 64:
            _gather_words(source.view(np.uint64), table, 6, flip, target.view(np.uint64))
        elif bits == 32:
            _gather_words(source.view(np.uint32), table, 5, flip, target.view(np.uint32))
        elif bits == 16:
            _gather_words(source.view(np.uint16), table, 4, flip, target.view(np.uint16))
        else:
            for index in range(len(table)):
                number = table[index]
                pair = source[number >> 3] | np.int64(source[number + bits - 1 >> 3]) << 8
                target[index] = pair >> (number & 7) & (1 << bits) - 1 ^ flip


@compiled
def scatter(matrices: Bytes, table: NDArray[np.int32], bits: int, storage: Bytes) -> None:
    """A table that is longer than a matrix goes on with the copies of its elements."""
    for item in range(len(storage)):
        source, target = matrices[item % len(matrices)], storage[item]
        if bits == 64:
            _scatter_words(source.view(np.uint64), table, 6, target.view(np.uint64))
        elif bits == 32:
            _scatter_words(source.view(np.uint32), table, 5, target.view(np.uint32))
        elif bits == 16:
            _scatter_words(source.view(np.uint16), table, 4, target.view(np.uint16))
        else:
            for index in range(len(table)):
                byte, bit = table[index] >> 3, table[index] & 7
                mask = (1 << bits) - 1 << bit
                value = np.int64(source[index % len(source)]) << bit & mask
                target[byte] = target[byte] & ~mask | value
                if mask >> 8:
                    target[byte + 1] = target[byte + 1] & ~(mask >> 8) | value >> 8


@compiled
def _gather_words(source: Any, table: Any, shift: int, flip: int, target: Any) -> None:
    for index in range(len(table)):
        target[index] = source[np.uint32(table[index] >> shift)] ^ np.uint64(flip)


@compiled
def _scatter_words(source: Any, table: Any, shift: int, target: Any) -> None:
    for start in range(0, len(table), len(source)):
        copy = table[start:]
        for index in range(len(source)):
            target[np.uint32(copy[index] >> shift)] = source[index]
