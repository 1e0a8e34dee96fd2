"""Does for all lanes of a warp at once what `accesses` does for one.

Lanes mostly stay together, in one allocation or in one CTA's shared memory. Their hosts are then
all at the same *distance* from their addresses.
"""

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine import lane_vectors
from tcsim.machine.accesses import find_mapping
from tcsim.machine.address_space import is_shared, rank_of, shared_address
from tcsim.machine.footprints import Footprint
from tcsim.machine.state import State
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import lowest_bit, start_of
from tcsim.numerics.records import Int64s
from tcsim.numerics.routines import routine

APART = 1 << 62  # as a distance: each lane must be located alone, and may have a fault


@routine
def distance_of(
    state: State, operand: int, lanes: int, size: int, alignment: int, writes: bool
) -> int:
    """Returns the distance for a row of `State.lane_addresses`, or APART. It reports nothing."""
    addresses = start_of(state.lane_addresses) + 8 * WARP_SIZE * operand
    first = state.lane_addresses[operand, lowest_bit(lanes)]
    if is_shared(first) and rank_of(first) < state.ctas:
        window = shared_address(rank_of(first), 0)
        start, end = window + state.shared_start, window + state.shared_end
        distance = start_of(state.memory) + rank_of(first) * state.bytes_per_cta - window
    elif find_mapping(state, first, size, writes):
        start, end = state.recent_mapping.start, state.recent_mapping.end
        distance = state.recent_mapping.host - start
    else:
        return APART
    strays = lane_vectors.outside((addresses, start, end - size, alignment))
    return APART if strays & lanes else int(distance)


@inlined
def find_hosts(state: State, lanes: int, size: int, alignment: int, writes: bool) -> int:
    """Returns the first address operand's distance. Unless that is APART, `State.hosts` holds."""
    distance = distance_of(state, 0, lanes, size, alignment, writes)
    lane_vectors.add_to_all((state.lane_addresses, distance, state.hosts))
    return distance


@inlined
def prefetch_next(addresses: Int64s, distance: int, previous: int) -> int:
    """Prefetches for the next access, assuming the same stride as from the last one to this.

    `previous` is what the last one's call has returned.
    """
    lane_vectors.prefetch((addresses, distance + addresses[0] - previous))
    return int(addresses[0])


@routine
def add_lanes(state: State, footprint: Footprint, lanes: int, size: int) -> None:
    """Fills an empty footprint with those lanes of `State.hosts` that lie in shared memory."""
    memory = state.memory
    lane_vectors.add_to_footprint(
        (state.hosts, lanes, size, memory, len(memory), footprint.location)
    )
