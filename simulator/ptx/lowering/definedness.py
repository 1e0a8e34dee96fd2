"""Which registers may be read before they are written, and where their values can go.

Only the instructions that touch those pay for `engine.unwritten`.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise

from tcsim.ptx.engine import lanes, matrices
from tcsim.ptx.engine.ops import Flow
from tcsim.ptx.lowering.dataflow import block_starts
from tcsim.ptx.lowering.drafts import Draft
from tcsim.ptx.lowering.scopes import Anchor
from tcsim.ptx.scalar import Scalar

# These can give a defined result, or defined parts of one, from a source that is not.
_USE_SOME_BITS = {"and", "or", "lop3", "prmt", "bfi", "shf", "slct", "cvt"}


def flow_of(draft: Draft) -> Flow:
    if not isinstance(draft.code, Scalar):
        return draft.flow
    if draft.code.name == "selp":
        return Flow.FROM_CHOSEN
    return Flow.FROM_ALL if draft.code.name in _USE_SOME_BITS else Flow.FROM_ANY


def rows_maybe_undefined(drafts: Sequence[Draft], rows: Collection[int]) -> set[int]:
    """Returns those of the rows that some path from the kernel's entry reads before it writes."""
    bits = {row: 1 << index for index, row in enumerate(rows)}
    branches = {pc: x.code.pc for pc, x in enumerate(drafts) if isinstance(x.code, Anchor)}
    edges = sorted({0, len(drafts), *block_starts(drafts)})
    blocks = []
    for start, end in pairwise(edges):
        following = [branches[end - 1]] if end - 1 in branches else []
        if not following or drafts[end - 1].guard:
            following.append(end)
        blocks.append((start, *_read_and_written(drafts[start:end], bits), following))
    needed: dict[int, int] = defaultdict(int)  # at the start of each block
    is_settled = False
    while not is_settled:
        is_settled = True
        for start, read, written, following in reversed(blocks):
            before = needed[start]
            for other in following:
                needed[start] |= needed[other] & ~written
            needed[start] |= read
            is_settled &= needed[start] == before
    return {row for row, bit in bits.items() if needed[0] & bit}


def _read_and_written(block: Sequence[Draft], bits: dict[int, int]) -> tuple[int, int]:
    """Returns the rows that a block reads before writing, and those that it surely writes."""
    read = written = 0
    for draft in block:
        guard = [draft.guard.row] if draft.guard else []
        accumulated = draft.lends if isinstance(draft.operands, matrices.Wgmma) else ()
        for row in (*guard, *draft.sources, *accumulated):
            read |= bits.get(row, 0) & ~written
        for row in () if draft.guard else draft.results:
            written |= bits.get(row, 0)
    return read, written


def rows_reached_from(drafts: Sequence[Draft], rows: Collection[int]) -> set[int]:
    """Returns the rows, and all that their values can flow into."""
    readers: dict[int, list[Draft]] = defaultdict(list)
    for draft in drafts if rows else ():
        if isinstance(draft.code, Scalar) or _passes_values_on(draft):
            for row in draft.sources:
                readers[row].append(draft)
    reached, fresh = set(), list(rows)
    while fresh:
        row = fresh.pop()
        if row not in reached:
            reached.add(row)
            fresh += [result for draft in readers[row] for result in draft.results]
    return reached


def _passes_values_on(draft: Draft) -> bool:
    return draft.flow == Flow.FROM_LAST or isinstance(draft.operands, lanes.Exchange)
