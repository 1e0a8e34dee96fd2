"""Lets short-lived registers take turns in a few rows, which then stay in the CPU's cache.

Compilers give each value a register of its own, so a loop of a thousand instructions walks through
a quarter of a megabyte in each warp. Only scalar kernels see where a pooled register really lies.
Every check keeps to its own row, and a replay uses no pool.
"""

from collections.abc import Sequence

from tcsim.ptx.lowering.dataflow import block_starts
from tcsim.ptx.lowering.drafts import Draft
from tcsim.ptx.scalar import Scalar


def pooled_rows(drafts: Sequence[Draft]) -> dict[int, int]:
    """Returns the row that holds the values of each pooled one."""
    last_uses, holders, free = _short_lives(drafts), dict[int, int](), list[int]()

    def release(rows: set[int], pc: int) -> None:
        free.extend(holders[row] for row in rows if last_uses.get(row) == pc)

    for pc, draft in enumerate(drafts):
        release({*draft.sources} - {*draft.results}, pc)
        for row in draft.results:
            if row in last_uses and row not in holders:
                holders[row] = free.pop() if free else row
        release({*draft.results}, pc)
    return holders


def _short_lives(drafts: Sequence[Draft]) -> dict[int, int]:
    """Returns the pc of the last use of each row that can be pooled.

    Only scalar instructions of one basic block use such a row, and the first surely writes it.
    """
    starts, block = block_starts(drafts), 0
    blocks, last_uses, others = dict[int, int](), dict[int, int](), set[int]()
    for pc, draft in enumerate(drafts):
        block = pc if pc in starts else block
        if draft.guard:
            others.add(draft.guard.row)
        if not isinstance(draft.code, Scalar):
            others.update(draft.sources, draft.results, draft.lends)
            continue
        for row in (*draft.sources, *draft.results):
            if row not in blocks and not draft.guard and row not in draft.sources:
                blocks[row] = block
            if blocks.get(row) != block:
                others.add(row)
            last_uses[row] = pc
    return {row: pc for row, pc in last_uses.items() if row not in others}
