"""Finds races between the lanes of one warp, which the clocks of warps cannot see.

A table remembers which lane last wrote and read each byte since its warp last synchronised. An
entry can be pushed out by another, which can only hide a race. Accesses that cannot race wait in
`lane_log`, and most are forgotten there.
"""

from tcsim.isa.formats import F32
from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.address_space import Space, is_shared, window_of
from tcsim.machine.agents import Role, queue_of
from tcsim.machine.causes import Cause
from tcsim.machine.clocks import finished_for
from tcsim.machine.faults import Access, report
from tcsim.machine.footprints import LINE_BYTES, WHOLE_LINE
from tcsim.machine.lane_vectors import note_by_line
from tcsim.machine.rules import Rule
from tcsim.machine.shadow import BY_SMALL_COPY, WRITER_BITS
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import lowest_bit, start_of
from tcsim.numerics.records import Int64s
from tcsim.numerics.routines import routine
from tcsim.ptx.engine import lane_log
from tcsim.ptx.engine.cluster import Cluster, LaneAccess, LaneCell, Warp
from tcsim.ptx.engine.operands import has_lane
from tcsim.ptx.engine.ops import LOW_WORD

CAPACITY = 1 << 12
_CELL_BYTES = 8
_STAMP_SHIFT = 32  # an item of `Cluster.copiers` has the stamp, the thread, and a mask of bytes
_EACH_BYTE = 0x0101010101010101
# A byte of `LaneCell.writers` or `readers` is zero, a lane's number plus one, or one of these.
_TOGETHER = WARP_SIZE + 1  # the whole warp, in a matrix's load or store
_SEVERAL = WARP_SIZE + 2  # several readers, or several writers of the same value

_RACE = Cause(
    Rule.LANE_RACE,
    "in {warp_name} {does} {spot}. Another lane {other_did} it in {other}, with no __syncwarp() "
    "or barrier in between.",
)
SAME_ADDRESS = Cause(
    Rule.LANE_RACE,
    "in {warp_name} stores different values from two lanes to {spot}. Either may remain.",
)
ROUNDED_APART = Cause(
    Rule.LANES_ROUND_APART,
    "in {warp_name} stores floats that differ in their last bits from two lanes to {spot}. "
    "Store from one lane to make the bits certain.",
)
_F32_EXPONENT = F32.infinity
_ROUNDING_STEPS = 1 << 10  # of an f32, by which a sum that cancels can differ


@inlined
def differ_by_rounding(one: int, other: int) -> bool:
    """Returns whether two words look like normal f32s that have only been rounded differently."""
    is_normal = 0 < one & _F32_EXPONENT < _F32_EXPONENT
    return is_normal and abs((one & LOW_WORD) - (other & LOW_WORD)) < _ROUNDING_STEPS


@inlined
def synchronise(cluster: Cluster, warp: Warp) -> None:
    """Orders all that the warp's lanes have done before all that they do next."""
    if cluster.lane_log.warp == warp.index:
        cluster.lane_log.count = cluster.lane_log.screened = 0
    cluster.warps_in_table -= warp.is_in_table
    warp.lane_epoch, warp.has_stored, warp.is_in_table = 0, False, False
    warp.copies_known_to_all = _awaited_copies(cluster, warp)


@inlined
def _awaited_copies(cluster: Cluster, warp: Warp) -> int:
    own = warp.issuer.agent
    return finished_for(cluster.state.clocks, own, queue_of(own, Role.SMALL_COPY))


@inlined
def note_copies(cluster: Cluster, warp: Warp, lanes: int, size: int) -> None:
    """Records which lane issued each cp.async at `State.hosts`. A wait covers only its own."""
    state = cluster.state
    stamp = state.clocks.now[queue_of(warp.issuer.agent, Role.SMALL_COPY)]
    first_thread = stamp << _STAMP_SHIFT | warp.index * WARP_SIZE << LINE_BYTES
    note_by_line((state.hosts, lanes, size, state.memory, cluster.copiers, first_thread))


@routine
def check_copies(
    cluster: Cluster, warp: Warp, lanes: int, size: int, access: Access, by_whole_warp: bool
) -> None:
    """Checks accesses at `State.hosts` against copies that only their own lanes have awaited."""
    state, awaited = cluster.state, _awaited_copies(cluster, warp)
    if awaited <= warp.copies_known_to_all:
        return
    for lane in range(WARP_SIZE):
        byte = state.hosts[lane] - start_of(state.memory)
        if not has_lane(lanes, lane) or not 0 <= byte < len(state.memory):
            continue
        copier, writer = (
            cluster.copiers[byte // LINE_BYTES],
            state.shadow.writers[byte // LINE_BYTES],
        )
        index, other = divmod((copier & (1 << _STAMP_SHIFT) - 1) >> LINE_BYTES, WARP_SIZE)
        accessed_bytes = ((1 << min(size, LINE_BYTES)) - 1) << byte % LINE_BYTES
        overlaps = (copier & accessed_bytes & WHOLE_LINE) != 0
        was_copied = (writer & (1 << WRITER_BITS) - 1) == BY_SMALL_COPY
        meets = overlaps and was_copied and index == warp.index
        is_recent = warp.copies_known_to_all < copier >> _STAMP_SHIFT <= awaited
        if meets and is_recent and (by_whole_warp or other != lane):
            address, site = state.lane_addresses[0, lane], writer >> WRITER_BITS
            report(
                warp.issuer,
                _RACE,
                access=access,
                address=address,
                other_site=site,
                other_access=Access.WRITE,
            )
            return


@routine
def note_accesses(
    cluster: Cluster, warp: Warp, lanes: int, size: int, access: Access, by_whole_warp: bool
) -> None:
    """Checks and records the accesses at `State.lane_addresses[0]`.

    Two kinds of read are checked but not recorded: a matrix load, which waits for every lane,
    and a global load, since compilers let several lanes read a value that one then updates.
    """
    warp.has_stored |= access != Access.READ
    if not warp.lane_epoch:
        cluster.lane_epochs += 1
        warp.lane_epoch = cluster.lane_epochs
    log = cluster.lane_log
    if log.count and log.warp != warp.index:
        _enter_log(cluster)
    lane_log.add(log, warp, cluster.state.lane_addresses[0], lanes, size, access, by_whole_warp)
    # Nothing waits while the table is in use, so that it holds the same as it would with no log.
    if cluster.warps_in_table or log.count == lane_log.CAPACITY or lane_log.may_meet(log, warp):
        _enter_log(cluster)


@routine
def _enter_log(cluster: Cluster) -> None:
    """Moves the logged accesses to the table. Only the current instruction's can race."""
    log = cluster.lane_log
    warp = cluster.warps[log.warp]
    for index in range(log.count):
        _enter(cluster, warp, log.entries[index], log.addresses[index])
    log.count = log.screened = 0
    cluster.warps_in_table += not warp.is_in_table
    warp.is_in_table = True


@inlined
def _enter(cluster: Cluster, warp: Warp, entry: LaneAccess, addresses: Int64s) -> None:
    """Checks and records an access in the table."""
    warp.has_raced = False
    # The loop runs for every word, so it takes all that it needs out of the records.
    cells, epoch, exchanges, site = cluster.lane_cells, warp.lane_epoch, entry.exchanges, entry.site
    lanes, size = entry.lanes, entry.size
    reads, words = entry.access == Access.READ, max(size // _CELL_BYTES, 1)
    by_whole_warp, has_stored = entry.by_whole_warp, warp.has_stored
    first_bytes = -1 if size >= _CELL_BYTES else (1 << 8 * size) - 1
    while lanes:
        lane, lanes = lowest_bit(lanes), lanes & lanes - 1
        address, who = addresses[lane], _TOGETHER if by_whole_warp else lane + 1
        in_shared = is_shared(address)
        is_recorded = not reads or (in_shared and not by_whole_warp)
        if not (in_shared or window_of(address) == Space.GENERIC) or not (
            is_recorded or has_stored
        ):
            continue
        mask = first_bytes << 8 * (address % _CELL_BYTES) if size < _CELL_BYTES else -1
        own = who * _EACH_BYTE & mask
        for place in range(address // _CELL_BYTES, address // _CELL_BYTES + words):
            # High bits are mixed in, so that equal offsets in different arrays rarely collide.
            cell = cells[place + 1031 * ((place >> 12) + (place >> 37)) & CAPACITY - 1]
            if cell.epoch == epoch and cell.place == place:
                _note_again(warp, entry, cell, who, mask, is_recorded)
            elif is_recorded:
                cell.epoch, cell.place, cell.exchanges = epoch, place, exchanges
                cell.writers, cell.readers = (0, own) if reads else (own, 0)
                cell.write_site = cell.read_site = site


@inlined
def _note_again(
    warp: Warp, entry: LaneAccess, cell: LaneCell, who: int, mask: int, is_recorded: bool
) -> None:
    """Checks and records an access to bytes of a cell that the warp has used in this epoch."""
    own = who * _EACH_BYTE & mask
    if cell.exchanges != entry.exchanges:  # a shuffle or a vote has ended the earlier reads
        cell.exchanges, cell.readers = entry.exchanges, 0
    if cell.writers & mask not in (0, own) or cell.readers & mask not in (0, own):
        _meet_others(warp, entry, cell, who, mask, is_recorded)
    elif entry.access != Access.READ:
        cell.writers, cell.write_site = cell.writers | own, entry.site
    elif is_recorded:
        cell.readers, cell.read_site = cell.readers | own, entry.site


@routine
def _meet_others(
    warp: Warp, entry: LaneAccess, cell: LaneCell, who: int, mask: int, is_recorded: bool
) -> None:
    """Does the rest of `_note_again`, for bytes that other lanes have used."""
    access, first_reader = entry.access, cell.readers >> lowest_bit(mask) & 0xFF
    bytes_are_alike = cell.readers & mask == first_reader * _EACH_BYTE & mask
    if access == Access.READ and bytes_are_alike and not cell.writers & mask:
        if is_recorded:  # a short cut for when all lanes read one value
            cell.readers = cell.readers & ~mask | _SEVERAL * _EACH_BYTE & mask
            cell.read_site = entry.site
        return
    racing_write = racing_read = 0
    for shift in range(lowest_bit(mask), 8 * _CELL_BYTES, 8):
        if not mask >> shift & 1:
            break
        writer, reader = cell.writers >> shift & 0xFF, cell.readers >> shift & 0xFF
        by_another = writer not in (0, who)
        if access == Access.READ:
            racing_write |= (by_another and writer != _SEVERAL) << shift
            if is_recorded:
                cell.readers ^= (reader ^ (who if reader in (0, who) else _SEVERAL)) << shift
                cell.read_site = entry.site
        elif access == Access.REWRITE and by_another:
            cell.writers ^= (writer ^ _SEVERAL) << shift
        else:
            # A matrix's store waits for all lanes, and lanes of one store are compared elsewhere.
            waits = who == _TOGETHER
            racing_write |= (by_another and not waits and cell.write_site != entry.site) << shift
            racing_read |= (reader not in (0, who) and not waits) << shift
            cell.writers ^= (writer ^ who) << shift
            cell.readers ^= reader << shift
    if racing_write | racing_read and not warp.has_raced:
        warp.has_raced = True
        report(
            warp.issuer,
            _RACE,
            access=access,
            address=cell.place * _CELL_BYTES + lowest_bit(racing_write or racing_read) // 8,
            other_site=cell.write_site if racing_write else cell.read_site,
            other_access=Access.WRITE if racing_write else Access.READ,
        )
    if access != Access.READ:
        cell.write_site = entry.site
