"""Keeps a warp's accesses since its lanes last synchronised, for as long as no two can race.

Most never meet, so `lane_races` need not look at their bytes. A coarse table tells when two may.
"""

import numpy as np

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.address_space import is_shared
from tcsim.machine.faults import Access
from tcsim.machine.footprints import LINE_BYTES
from tcsim.machine.lane_vectors import add_to_all
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import lowest_bit, untouched
from tcsim.numerics.records import Int64s, Records
from tcsim.ptx.engine.cluster import LaneAccess, LaneLog, Warp

CAPACITY = 256
# A region is a line of shared memory, or a sector of other memory. Some far ones coincide.
_REGIONS_OF_EACH, _SECTOR_BYTES = 1 << 14, 32
_SKEW = 10_125  # the golden section of that count, which keeps rows of any usual pitch apart
_VISITS_IN_AN_EPOCH, _VISIT_BITS = 2 * CAPACITY, 0xFFFF


def new_log() -> LaneLog:
    return LaneLog(
        entries=Records(LaneAccess, CAPACITY),
        addresses=untouched((CAPACITY, WARP_SIZE), np.int64),
        visits=untouched((2 * _REGIONS_OF_EACH,), np.uint16),
    )


@inlined
def add(
    log: LaneLog,
    warp: Warp,
    addresses: Int64s,
    lanes: int,
    size: int,
    access: Access,
    by_whole_warp: bool,
) -> None:
    """Logs an access. The log must have room, and no other warp's entries."""
    entry = log.entries[log.count]
    entry.lanes, entry.size, entry.access, entry.by_whole_warp = lanes, size, access, by_whole_warp
    entry.site, entry.exchanges = warp.pc, warp.exchanges
    add_to_all((addresses, 0, log.addresses[log.count]))
    log.warp = warp.index
    log.count += 1


@inlined
def may_meet(log: LaneLog, warp: Warp) -> bool:
    """Returns whether a logged store may share bytes with another logged access.

    Each region keeps its last *visit*: the epoch's low bits, the entry's index, and last a bit
    that is set for a store. One from long ago can only give a false alarm. So can an access that
    reaches past its line, which is not followed.
    """
    visits = log.visits
    while warp.has_stored and log.screened < log.count:
        entry, addresses = log.entries[log.screened], log.addresses[log.screened]
        number, lanes, size = warp.lane_epoch * CAPACITY + log.screened, entry.lanes, entry.size
        visit = (2 * number + (entry.access != Access.READ)) & _VISIT_BITS
        while lanes:
            address, lanes = addresses[lowest_bit(lanes)], lanes & lanes - 1
            region = _region_of(address)
            earlier, visits[region] = visits[region], visit
            is_by_another_entry = 0 < earlier ^ visit < _VISITS_IN_AN_EPOCH  # of this epoch
            meets = is_by_another_entry and (earlier | visit) & 1 != 0
            if meets or address % LINE_BYTES + size > LINE_BYTES:
                return True
        log.screened += 1
    return False


@inlined
def _region_of(address: int) -> int:
    if is_shared(address):
        return address // LINE_BYTES % _REGIONS_OF_EACH
    sector = address // _SECTOR_BYTES
    return _REGIONS_OF_EACH + (sector + sector // _REGIONS_OF_EACH * _SKEW) % _REGIONS_OF_EACH
