"""Releases and acquires through flags in memory.

A fence takes a snapshot of its warp's clocks, and a later strong write hands that to the flag. A
strong read learns from the snapshots of its own cluster at once. Those of other clusters are nodes
of `races.handovers`, and count as acquired only after an acquire or a fence.
"""

from tcsim.isa.errors import NotModelled
from tcsim.isa.targets import WARP_SIZE
from tcsim.machine import clocks
from tcsim.machine.address_space import Space, window_of
from tcsim.machine.causes import Cause
from tcsim.machine.clocks import Clock, finished_for, stamp_in
from tcsim.machine.faults import report
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import erase, mixed, part
from tcsim.numerics.records import Record, caster
from tcsim.numerics.routines import routine
from tcsim.ptx.engine import lane_races
from tcsim.ptx.engine.cluster import Cluster, Flags, Warp
from tcsim.ptx.engine.operands import has_lane
from tcsim.ptx.races import handovers
from tcsim.ptx.races.handovers import NOTHING, union
from tcsim.ptx.races.journal import Reach

CAPACITY = 1 << 12  # further flags of one cluster count as one, which can only hide a race
_OWN_CTA, _OTHER_CTAS = range(2)
_TOO_MANY = Cause(
    NotModelled,
    f"The releases and acquires of one launch can take {handovers.MAX_BYTES >> 20:,} MiB to "
    "remember. Launch a smaller grid.",
)


class _Acquisition(Record):
    """What a warp has learnt of other clusters up to one of its stamps."""

    stamp: int
    seen: int
    acquired: int
    earlier: int  # the address of the one before it


_acquisition_at = caster(_Acquisition)
_ACQUISITION_BYTES = 8 * _Acquisition.word_count


@routine
def fence(cluster: Cluster, warp: Warp, reach: Reach) -> None:
    """Acquires what the warp has seen, and makes its later strong writes release."""
    if reach >= Reach.CLUSTER:
        clocks.cluster_fence(cluster.state.clocks, warp.issuer.agent)
    if reach == Reach.GPU and cluster.has_acquisitions:
        seen = known_node(cluster, warp, False)
        _note_acquisition(cluster, warp, seen, seen)
    if len(cluster.flags.snapshots):
        _release(cluster, warp, reach)


@routine
def _release(cluster: Cluster, warp: Warp, reach: Reach) -> None:
    """Takes the snapshot that the warp's later strong writes hand on."""
    snapshots = cluster.flags.snapshots
    warp.cta_release += 1
    # A snapshot takes the place of an older one, for which it can stand: it only knows more.
    snapshot = snapshots[warp.index, warp.cta_release % snapshots.shape[1]]
    clocks.take_snapshot(cluster.state.clocks, warp.issuer.agent, snapshot)
    if reach >= Reach.CLUSTER:
        warp.cluster_release = warp.cta_release
    if reach == Reach.GPU:
        warp.gpu_release = warp.cta_release


@routine
def publish_all(
    cluster: Cluster, warp: Warp, lanes: int, size: int, count: int, releases: Reach
) -> None:
    """Runs after a strong write of `count` values at `State.lane_addresses[0]` and `hosts`."""
    if not len(cluster.flags.snapshots):
        return
    if releases:
        _release(cluster, warp, releases)
    _find_fences(cluster, warp)
    for lane in range(WARP_SIZE):
        for index in range(count if has_lane(lanes, lane) else 0):
            host = cluster.state.hosts[lane] + index * size
            _publish(cluster, warp, cluster.state.lane_addresses[0, lane], host)


@routine
def observe_all(
    cluster: Cluster, warp: Warp, lanes: int, size: int, count: int, acquires: Reach
) -> None:
    """Runs after such a strong read."""
    previous = 0
    for lane in range(WARP_SIZE):
        host = cluster.state.hosts[lane]
        if has_lane(lanes, lane) and host != previous:
            previous, address = host, cluster.state.lane_addresses[0, lane]
            for index in range(count):
                _observe(cluster, warp, address, host + index * size, acquires)
    if acquires or warp.cta_release:  # the lanes may be passing a lock among themselves
        lane_races.synchronise(cluster, warp)


@internal
def _find_fences(cluster: Cluster, warp: Warp) -> None:
    """Fills `Flags.fences`. One warp may fence, and another write the flag after a barrier."""
    flags, total, every = cluster.flags, 0, cluster.state.clocks
    depth = flags.snapshots.shape[1]
    for index in range(len(cluster.warps)):
        other = cluster.warps[index]
        agent, number = other.issuer.agent, other.gpu_release
        while number > max(other.cta_release - depth, 0):
            fenced = stamp_in(every, flags.snapshots[index, number % depth, Clock.ORDERED], agent)
            if fenced <= finished_for(every, warp.issuer.agent, agent):
                break
            number -= 1
        flags.fences[index] = number
        total += number
    if total != warp.fences_in_node:
        warp.fences_in_node, warp.release_node = total, NOTHING


@internal
def _publish(cluster: Cluster, warp: Warp, address: int, host: int) -> None:
    """Hands what the warp has released to the flag that it has just written."""
    if warp.cta_release or warp.fences_in_node:
        releases = cluster.flags.releases[_number_of(cluster.flags, host, True)]
        for index in range(len(cluster.warps) if warp.fences_in_node else 0):
            for scope in (_OWN_CTA, _OTHER_CTAS):
                releases[scope, index] = max(releases[scope, index], cluster.flags.fences[index])
        releases[_OWN_CTA, warp.index] = warp.cta_release
        releases[_OTHER_CTAS, warp.index] = warp.cluster_release
    if window_of(address) != Space.GENERIC or not _has_room(cluster, warp):
        return
    if warp.fences_in_node and warp.release_node == NOTHING:
        warp.release_node = _new_release(cluster)
    seen = known_node(cluster, warp, False) if cluster.has_acquisitions else NOTHING
    node = union(cluster.handovers, seen, warp.release_node)
    if node != NOTHING:
        handovers.release_at(cluster.handovers, host, node)


@internal
def _observe(cluster: Cluster, warp: Warp, address: int, host: int, acquires: Reach) -> None:
    """Lets a warp learn from the flag that it has just read."""
    flags, own = cluster.flags, warp.issuer
    number = _number_of(flags, host, False)
    for index in range(len(cluster.warps) if number else 0):
        other = cluster.warps[index].issuer
        latest = flags.releases[number, _OWN_CTA if other.cta == own.cta else _OTHER_CTAS, index]
        if latest and index != warp.index:
            snapshot = flags.snapshots[index, latest % flags.snapshots.shape[1]]
            clocks.learn_from_snapshot(cluster.state.clocks, own.agent, other.agent, snapshot)
    if window_of(address) == Space.GENERIC:
        node = handovers.released_at(cluster.handovers, host)
        if node != NOTHING:
            _note_acquisition(cluster, warp, node, node if acquires == Reach.GPU else NOTHING)


@routine
def known_node(cluster: Cluster, warp: Warp, only_acquired: bool) -> int:
    """Returns the releases that the warp has seen itself, or has heard of from other warps."""
    node = NOTHING
    for index in range(len(cluster.warps)):
        other = cluster.warps[index]
        address = other.acquisition
        known = finished_for(cluster.state.clocks, warp.issuer.agent, other.issuer.agent)
        while address and index != warp.index:
            if _acquisition_at(address).stamp <= known:
                break
            address = _acquisition_at(address).earlier
        if address and _has_room(cluster, warp):
            found = _acquisition_at(address)
            node = union(cluster.handovers, node, found.acquired if only_acquired else found.seen)
    return node


@routine
def _note_acquisition(cluster: Cluster, warp: Warp, seen: int, acquired: int) -> None:
    if not _has_room(cluster, warp):
        return
    stamp, address = cluster.state.clocks.now[warp.issuer.agent], warp.acquisition
    if address:
        last = _acquisition_at(address)
        seen = union(cluster.handovers, last.seen, seen)
        acquired = union(cluster.handovers, last.acquired, acquired)
        if seen == last.seen and acquired == last.acquired:
            return
    if not address or _acquisition_at(address).stamp != stamp:
        warp.acquisition = handovers.take_room(cluster.handovers, _ACQUISITION_BYTES)
        _acquisition_at(warp.acquisition).earlier = address
    new = _acquisition_at(warp.acquisition)
    new.stamp, new.seen, new.acquired = stamp, seen, acquired
    cluster.has_acquisitions = True


@inlined
def _has_room(cluster: Cluster, warp: Warp) -> bool:
    if handovers.is_full(cluster.handovers):
        report(warp.issuer, _TOO_MANY)
    return not handovers.is_full(cluster.handovers)


@internal
def _new_release(cluster: Cluster) -> int:
    """Returns a node for all that the fences of `Flags.fences` have followed."""
    snapshots, fences = cluster.flags.snapshots, cluster.flags.fences
    node = handovers.new_release(cluster.handovers, cluster.index, cluster.global_agent_count)
    stamps = handovers.stamps_of(node)
    for index in range(len(fences)):
        known = snapshots[index, fences[index] % snapshots.shape[1], Clock.ORDERED]
        for number in range(len(stamps) if fences[index] else 0):
            stamp = stamp_in(cluster.state.clocks, known, cluster.global_agents[number])
            stamps[number] = max(stamps[number], stamp)
    return node


@internal
def _number_of(flags: Flags, host: int, adds: bool) -> int:
    """Returns the number of the flag at a host address, or zero if it has no release."""
    bucket = mixed(0, host) & len(flags.numbers) - 1
    while flags.numbers[bucket] and flags.hosts[flags.numbers[bucket]] != host:
        bucket = bucket + 1 & len(flags.numbers) - 1
    if flags.numbers[bucket]:
        return int(flags.numbers[bucket])
    if flags.count == CAPACITY:
        return CAPACITY
    if not adds:
        return 0
    flags.count += 1
    flags.numbers[bucket], flags.hosts[flags.count] = flags.count, host
    return flags.count


@internal
def forget(flags: Flags) -> None:
    if flags.count:
        erase(flags.numbers)
        erase(part(flags.releases, 0, (flags.count + 1) * flags.releases[0].size))
        flags.count = 0
