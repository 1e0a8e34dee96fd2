"""What handlers tell the scheduler: that something happened, or that a warp should wait."""

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.address_space import Space, in_rank, is_shared, window_of
from tcsim.machine.instructions.mbarriers import NO_MBARRIER, index_at
from tcsim.machine.state import State
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import bit_count, lowest_bit
from tcsim.numerics.records import Int64s
from tcsim.numerics.routines import routine
from tcsim.ptx.engine.cluster import NOTHING_HELD, NOTHING_RELEASED, Cluster, Pause, Warp
from tcsim.ptx.engine.operands import has_lane


@inlined
def note_progress(cluster: Cluster) -> None:
    """Notes that something has happened which may let a waiting warp go on."""
    cluster.scheduler.idle_rounds = cluster.scheduler.stuck_rounds = 0
    cluster.scheduler.events += 1


@inlined
def note_poll(cluster: Cluster, warp: Warp, addresses: Int64s, active: int) -> None:
    """Ends the turn of lanes that have read a flag, since they may be waiting for its writer."""
    address, scheduler = addresses[lowest_bit(active)], cluster.scheduler
    if address == warp.polled_address:
        warp.polling |= active
        scheduler.stuck_rounds = 0
        if not is_shared(address):
            scheduler.repeated_polls += 1
    else:
        warp.polling &= ~active
        note_progress(cluster)
    warp.polled_address = address
    warp.stalled |= active


@inlined
def lacks_grid_turn(cluster: Cluster, addresses: Int64s, active: int) -> bool:
    """Pauses an atomic or other strong access to global memory until the cluster has its turn.

    Only such accesses let correct clusters see one another. So clusters run side by side up to
    their first one, and take turns from there in an order that no thread count changes.
    """
    if cluster.has_grid_turn:
        return False
    for lane in range(WARP_SIZE):
        if has_lane(active, lane) and window_of(addresses[lane]) == Space.GENERIC:
            cluster.pause = Pause.GRID_TURN
            return True
    return False


@routine
def hold_back(
    cluster: Cluster,
    warp: Warp,
    operand: int,
    active: int,
    in_all_ctas: bool,
    arrivals: int,
    expected_bytes: int,
) -> bool:
    """Stalls a warp that may be about to complete an mbarrier's phase, and says whether it did.

    On a GPU a phase lasts a while. Here it lasts until no warp can do anything else, so that
    every waiter which can reach its wait sees it. The mbarrier that completed longest ago then
    goes first. The mbarriers' addresses are `State.lane_addresses[operand]`, and the counts are
    those of one lane.
    """
    state, scheduler, lanes = cluster.state, cluster.scheduler, bit_count(active)
    oldest, previous, rest = NOTHING_HELD, 0, active
    while rest:
        address, rest = state.lane_addresses[operand, lowest_bit(rest)], rest & rest - 1
        if address == previous:
            continue
        previous = address
        for cta in range(state.ctas if in_all_ctas else 1):
            index = index_at(state, in_rank(address, cta) if in_all_ctas else address)
            if index != NO_MBARRIER and _may_complete(
                state, index, lanes, arrivals, expected_bytes
            ):
                oldest = min(oldest, state.mbarriers[index].completed_at)
    if oldest == NOTHING_HELD:
        return False
    if oldest <= scheduler.released:
        scheduler.released = NOTHING_RELEASED
        return False
    scheduler.oldest_held = min(scheduler.oldest_held, oldest)
    warp.oldest_held = min(warp.oldest_held, oldest)
    # The lanes that skip it stay too, whether a predicate or a branch has them skip it.
    warp.polling &= ~warp.present
    warp.stalled |= warp.live & ~warp.polling
    return True


@inlined
def _may_complete(state: State, index: int, lanes: int, arrivals: int, expected_bytes: int) -> bool:
    mbarrier = state.mbarriers[index]
    has_its_bytes = lanes > 1 or mbarrier.outstanding_bytes + expected_bytes == 0
    return has_its_bytes and mbarrier.pending <= lanes * arrivals
