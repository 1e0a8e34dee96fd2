"""A tile of results with one byte for each, which makes a pass over exponents four times as quick.

A tile has GROUP rows. As words they lie end to end; as bytes, a column's make up one word. So a
word of A's bytes for those rows, added to words that each repeat one of B's, covers the whole tile.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from tcsim.numerics.kernels.vectors import I8, I32, Value, joined

GROUP = 4


def from_bytes(tile: Value) -> Value:
    """Returns a tile of unsigned bytes as a tile of words."""
    return joined([tile.bitcast(I32) >> 8 * row & 0xFF for row in range(GROUP)])


def as_bytes(tile: Value) -> Value:
    """Returns the low bytes of a tile of words."""
    rows = (words << 8 * row for row, words in enumerate((tile & 0xFF).cut(GROUP)))
    return reduce(or_, rows).bitcast(I8)


def interleaved(vectors: Sequence[Value]) -> Value:
    """Returns the first lane of each vector, then the second of each, and so on."""
    count, lanes = len(vectors), vectors[0].lanes
    return joined(vectors).pick(x * lanes + lane for lane in range(lanes) for x in range(count))
