"""What can be told of a kernel's registers before it runs."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from tcsim.ptx.lowering.drafts import Draft
from tcsim.ptx.lowering.scopes import Anchor


def watched_rows(drafts: Sequence[Draft], constants: Collection[int]) -> set[int]:
    """Returns the rows that asynchronous work may use, and those that they are copied to."""
    copies: dict[int, list[int]] = defaultdict(list)
    for draft in drafts:
        if draft.moves:
            for row in draft.sources:
                copies[row] += draft.results
    watched, fresh = set(), [row for draft in drafts for row in draft.lends]
    while fresh:
        row = fresh.pop()
        if row not in watched and row not in constants:
            watched.add(row)
            fresh += copies[row]
    return watched


def block_starts(drafts: Sequence[Draft]) -> set[int]:
    """Returns the pcs that a branch leads to or stands before."""
    branches = {pc: x.code.pc for pc, x in enumerate(drafts) if isinstance(x.code, Anchor)}
    return {*branches.values(), *(pc + 1 for pc in branches)}


def rows_read_before_written(drafts: Sequence[Draft]) -> set[int]:
    """Returns the rows that some thread might read before it has written them.

    A read is safe after an unguarded write in the same basic block, or in the kernel's first.
    """
    leaders = block_starts(drafts)
    first_block: set[int] = set()
    written, doubtful = first_block, set()
    for pc, draft in enumerate(drafts):
        if pc in leaders:
            written = set()
        guard = [draft.guard.row] if draft.guard else []
        for row in (*guard, *draft.sources, *draft.lends):
            if row not in written and row not in first_block:
                doubtful.add(row)
        if not draft.guard:
            written.update(draft.results)
    return doubtful
