"""Copies the handlers' operands into one array, where the CPU finds them with few cache misses.

Python leaves each record, and each list of registers in it, at some place in its heap.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tcsim.numerics.records import Int64s, Record
from tcsim.ptx.lowering.drafts import register_fields


def operand_table(records: Sequence[Record]) -> tuple[Int64s, list[int]]:
    """Returns the array, and each copy's address. The copies point to the originals' plans."""
    words: list[int] = []
    links: list[int] = []  # the indexes of those words that point into the array

    def add(part: Record | np.ndarray) -> int:
        first = len(words)
        if isinstance(part, np.ndarray):
            words.extend(memoryview(part.tobytes() + bytes(-part.nbytes % 8)).cast("q"))
            return 8 * first
        kind: Any = type(part)
        words.extend(part.copy_words())
        for name, _ in register_fields(kind):
            if not part.fields[name].is_number:
                links.append(link := first + part.fields[name].word)
                words[link] = add(getattr(part, name))
        return 8 * first

    offsets = [add(record) for record in records]
    table = np.array(words, np.int64)
    start = table.ctypes.data
    table[links] += start
    return table, [start + offset for offset in offsets]
