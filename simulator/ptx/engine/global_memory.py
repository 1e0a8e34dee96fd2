"""Writes a cluster's accesses to global memory into its journal.

A handler names the bytes with `note_bytes` or `note_store`, and then says with `finish` whose
access they were. Reads of the launch's inputs are left out.
"""

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine import lane_vectors
from tcsim.machine.accesses import is_in_an_input, void_of
from tcsim.machine.address_space import Space, window_of
from tcsim.machine.agents import Role, role_of
from tcsim.machine.clocks import Clock, finished_for, stamp_in
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import bit_count, lowest_bit, part, start_of
from tcsim.numerics.routines import routine
from tcsim.ptx.engine import flags, unwritten
from tcsim.ptx.engine.cluster import Cluster, Warp
from tcsim.ptx.engine.operands import has_lane
from tcsim.ptx.races.journal import (
    VISIBLE_SHIFT,
    Reach,
    Use,
    add_stretch,
    add_values,
    close_entry,
    open_entry,
)

_ALL_OF_IT = (1 << VISIBLE_SHIFT - 1) - 1  # as a stamp


@inlined
def is_global(cluster: Cluster, address: int, host: int) -> bool:
    """Returns whether `locate` has found an address in global memory."""
    return window_of(address) == Space.GENERIC and host != void_of(cluster.state)


@routine
def note_bytes(cluster: Cluster, address: int, host: int, size: int) -> None:
    if (
        size
        and is_global(cluster, address, host)
        and not is_in_an_input(cluster.state, address, size)
    ):
        add_stretch(cluster.journal, address, host, size)


@routine
def note_store(cluster: Cluster, address: int, host: int, size: int, source: int) -> None:
    """Notes the bytes of a plain write. `source` has them, safe from other threads."""
    if size and is_global(cluster, address, host):
        add_stretch(cluster.journal, address, host, size)
        add_values(cluster.journal, source, size)


@routine
def note_together(
    cluster: Cluster, operand: int, lanes: int, size: int, distance: int, writes: bool
) -> None:
    """Does `note_bytes` for lanes that are together, in a row of `State.lane_addresses`.

    A read leaves out a lane, or a stretch, that only repeats the one before it.
    """
    addresses = cluster.state.lane_addresses[operand]
    first = addresses[lowest_bit(lanes)]
    if window_of(first) != Space.GENERIC or is_in_an_input(cluster.state, first, size):
        return
    going_on = lane_vectors.stepping_by((addresses, size))
    if not writes:
        going_on |= lane_vectors.stepping_by((addresses, 0))
    going_on &= lanes & lanes << 1
    firsts, lasts, start, end = lanes & ~going_on, lanes & ~(going_on >> 1), 0, 0
    while firsts:
        previous = start, end
        start, end = addresses[lowest_bit(firsts)], addresses[lowest_bit(lasts)] + size
        firsts, lasts = firsts & firsts - 1, lasts & lasts - 1
        if writes or start != previous[0] or end != previous[1]:
            add_stretch(cluster.journal, start, start + distance, end - start)


@inlined
def note_staged(cluster: Cluster, lanes: int, size: int, are_together: bool) -> None:
    """Notes what those lanes have stored from the staging area, in the bytes just noted."""
    state, staged = cluster.state, start_of(cluster.state.staging)
    if are_together:
        if open_entry(cluster.journal).stretch_count:
            add_values(cluster.journal, staged, size * bit_count(lanes))
        return
    for lane in range(WARP_SIZE):
        if has_lane(lanes, lane):
            if is_global(cluster, state.lane_addresses[0, lane], state.hosts[lane]):
                add_values(cluster.journal, staged, size)
            staged += size


@inlined
def finish(cluster: Cluster, warp: Warp, use: Use, reach: Reach, observes: bool) -> None:
    """Ends an access that the warp makes itself, if it has touched global memory."""
    if open_entry(cluster.journal).stretch_count:
        open_entry(cluster.journal).observes = observes
        finish_async(cluster, warp, use, warp.issuer.agent, warp.issuer.agent, reach)


@routine
def finish_async(
    cluster: Cluster, warp: Warp, use: Use, agent: int, second: int, reach: Reach = Reach.GPU
) -> None:
    """Ends an access by an agent. It is over once a warp has waited for that or the `second`."""
    journal, clocks, own = cluster.journal, cluster.state.clocks, warp.issuer.agent
    entry = open_entry(journal)
    if not entry.stretch_count:
        return
    entry.use, entry.reach, entry.site, entry.cluster = use, reach, warp.pc, cluster.index
    entry.warp, entry.agent, entry.map_releases = own, agent, cluster.map_releases
    entry.has_acquired_a_map = cluster.has_acquired_a_map
    entry.number, entry.stamp = _number_of(cluster, agent), clocks.now[agent]
    entry.second_number, entry.second_stamp = _number_of(cluster, second), clocks.now[second]
    entry.first_known, entry.known_count = journal.stamp_count, cluster.global_agent_count
    ordered, visible = clocks.known[Clock.ORDERED, own], clocks.known[Clock.VISIBLE, own]
    stamps = part(journal.stamps, entry.first_known, entry.known_count)
    for number in range(len(stamps)):
        other = cluster.global_agents[number]
        known = stamp_in(clocks, ordered, other) | stamp_in(clocks, visible, other) << VISIBLE_SHIFT
        keeps_its_order = other == own or (other == agent and role_of(agent) == Role.BULK_WRITE)
        stamps[number] = _ALL_OF_IT if keeps_its_order else known
    journal.stamp_count += entry.known_count
    entry.seen = entry.acquired = 0
    if cluster.has_acquisitions:
        entry.seen = flags.known_node(cluster, warp, False)
        entry.acquired = flags.known_node(cluster, warp, True)
    entry.is_early = cluster.follows_a_kernel and not _follows_the_grid_wait(cluster, warp)
    if len(cluster.declared):
        unwritten.note_entry(cluster, warp)
    close_entry(journal)


@inlined
def _number_of(cluster: Cluster, agent: int) -> int:
    if not cluster.global_numbers[agent]:
        cluster.global_agents[cluster.global_agent_count] = agent
        cluster.global_agent_count += 1
        cluster.global_numbers[agent] = cluster.global_agent_count
    return int(cluster.global_numbers[agent] - 1)


@inlined
def _follows_the_grid_wait(cluster: Cluster, warp: Warp) -> bool:
    follows = False
    for index in range(len(cluster.warps)):
        other = cluster.warps[index]
        known = finished_for(cluster.state.clocks, warp.issuer.agent, other.issuer.agent)
        follows |= 0 < other.grid_wait_stamp <= known
    return follows or warp.grid_wait_stamp > 0
