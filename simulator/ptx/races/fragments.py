"""Joins the stretches of a fragment that is stored by columns, which is quicker to audit.

Four lanes share each row of an MMA's fragment, so lane l + 4 then stores just after lane l.
"""

from tcsim.isa.targets import WARP_SIZE
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import copy_bytes, peek, poke, start_of
from tcsim.numerics.records import Int64s
from tcsim.ptx.races.cells import Cells, is_untouched
from tcsim.ptx.races.journal import Entry, Journal

_COLUMNS = 4
_ROWS = WARP_SIZE // _COLUMNS


@inlined
def join_columns(cells: Cells, journal: Journal, entry: Entry, spare: Int64s) -> None:
    """Gives such a plain store a stretch for each column. `spare` has a word for each lane.

    It does so only for bytes that nothing has touched, since a race names its first lane's address.
    """
    if entry.stretch_count != WARP_SIZE or not _lies_in_columns(journal, entry):
        return
    size = journal.stretches[entry.first_stretch].size
    for column in range(_COLUMNS):
        if not is_untouched(
            cells, journal.stretches[entry.first_stretch + column].host, _ROWS * size
        ):
            return
    values = start_of(journal.values) + entry.first_value
    copy_bytes(start_of(spare), values, WARP_SIZE * size)
    for lane in range(WARP_SIZE):
        place = lane % _COLUMNS * _ROWS + lane // _COLUMNS
        poke(values + place * size, size, peek(start_of(spare) + lane * size, size))
    for column in range(_COLUMNS):
        journal.stretches[entry.first_stretch + column].size = _ROWS * size
    entry.stretch_count = _COLUMNS


@inlined
def _lies_in_columns(journal: Journal, entry: Entry) -> bool:
    """Returns whether each lane has one value, in columns that rise and lie in one array."""
    first = journal.stretches[entry.first_stretch]
    size, distance = first.size, first.host - first.address
    pitch = journal.stretches[entry.first_stretch + 1].address - first.address
    if size not in (1, 2, 4, 8) or pitch < _ROWS * size:
        return False
    for lane in range(WARP_SIZE):
        own = journal.stretches[entry.first_stretch + lane]
        address = first.address + lane % _COLUMNS * pitch + lane // _COLUMNS * size
        if own.address != address or own.host != address + distance or own.size != size:
            return False
    return True
