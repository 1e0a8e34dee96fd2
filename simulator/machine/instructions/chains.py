"""Runs of wgmmas on one accumulator, whose registers nothing else has touched meanwhile.

Only the first of a chain checks and lends them. The latest one's stamp and site are owed to their
uses. A warpgroup has two chains, since a tile of 128 rows has two accumulators that take turns.
"""

import numpy as np

from tcsim.machine.registers import RegisterUse, Usage
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import copy_bytes, part, same_bytes, start_of
from tcsim.numerics.records import Int32s, Record, Records


class Chain(Record):
    rows: Int32s
    count: int = 0  # of the rows, or zero if there is no chain
    shape: int = 0
    first_stamp: int = 0  # which its registers' uses have
    owed_stamp: int = 0  # or zero
    owed_site: int = 0


def new_chain(most_rows: int) -> Chain:
    return Chain(rows=np.zeros(most_rows, np.int32))


@inlined
def start(chain: Chain, rows: Int32s, shape: int, stamp: int) -> None:
    chain.count, chain.shape, chain.first_stamp = len(rows), shape, stamp
    copy_bytes(start_of(chain.rows), start_of(rows), 4 * len(rows))


@inlined
def is_on(chain: Chain, rows: Int32s, shape: int) -> bool:
    """Returns whether a chain has just that accumulator."""
    is_alike = chain.count == len(rows) and chain.shape == shape
    return is_alike and same_bytes(start_of(chain.rows), start_of(rows), 4 * len(rows))


@inlined
def holds_any(chain: Chain, uses: Records[RegisterUse], rows: Int32s) -> bool:
    """Returns whether one of those registers is in a chain's accumulator."""
    found = False
    for row in rows:
        found |= uses[row].usage == Usage.RESULT and uses[row].stamp == chain.first_stamp
    return found


@inlined
def end(chain: Chain, uses: Records[RegisterUse], uses_per_warp: int) -> None:
    """Gives the uses of every warp what a chain owes them."""
    stamp, site = chain.owed_stamp, chain.owed_site
    for first in range(0, len(uses) if stamp else 0, uses_per_warp):
        for row in part(chain.rows, 0, chain.count):
            uses[first + row].stamp, uses[first + row].site = stamp, site
    chain.count = chain.owed_stamp = 0
