"""What releases and acquires through global memory make known from one cluster to another.

A node stands for a set of releases: one release, or the union of two older nodes. Each flag and
each warp holds one node, so an acquire costs the same however many clusters have released. Only
the calling thread comes here, because clusters take turns from their first strong access on.
"""

import numpy as np

from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import mixed, start_of, untouched, view
from tcsim.numerics.records import Int64s, Record, caster, empty
from tcsim.numerics.routines import routine

NOTHING = 0  # the node of no release at all
MAX_BYTES = 1 << 30
_SPARE_BYTES = 1 << 20  # more than one instruction needs
_BUCKETS, _RECENT_UNIONS = 1 << 18, 1 << 12


class Node(Record):
    left: int
    right: int
    release: int  # the address of a Release, if it is no union
    search: int  # the number of the last search that has come to it
    next_in_line: int  # the node that this search looks at after it


class Release(Record):
    """What a warp knew of its own cluster at a fence. The stamps follow the record."""

    cluster: int
    count: int  # of stamps, which are in the order of `journal.Entry.number`
    search: int  # the number of the last search that has found it
    found_before: int  # the one in the same bucket that this search found before it


class _Flag(Record):
    host: int
    node: int
    next_in_bucket: int


class Handovers(Record):
    """All nodes of a launch, and how far the search from one of them has come."""

    room: Int64s = empty()
    used_bytes: int = 0
    flags: Int64s = empty()  # [bucket]: the address of its first _Flag
    recent_unions: Int64s = empty()  # by a hash of their two parts
    root: int = NOTHING
    search: int = 0
    first_in_line: int = NOTHING
    last_in_line: int = NOTHING
    found: Int64s = empty()  # [bucket of clusters]: the Release that was found last


NO_HANDOVERS = Handovers()  # for kernels that read no flags, and so never change it

_node_at, _release_at, _flag_at = caster(Node), caster(Release), caster(_Flag)
_NODE_BYTES, _RELEASE_BYTES, _FLAG_BYTES = (8 * x.word_count for x in (Node, Release, _Flag))


def new_handovers(is_needed: bool) -> Handovers:
    if not is_needed:
        return NO_HANDOVERS
    return Handovers(
        room=untouched(((MAX_BYTES + _SPARE_BYTES) // 8,), np.int64),
        flags=untouched((_BUCKETS,), np.int64),
        recent_unions=np.zeros(_RECENT_UNIONS, np.int64),
        found=untouched((_BUCKETS,), np.int64),
    )


@inlined
def is_full(handovers: Handovers) -> bool:
    return handovers.used_bytes > MAX_BYTES


@inlined
def take_room(handovers: Handovers, size: int) -> int:
    """Returns the address of that many bytes of zeros."""
    handovers.used_bytes += size
    return start_of(handovers.room) + handovers.used_bytes - size


@inlined
def new_release(handovers: Handovers, cluster: int, count: int) -> int:
    """Returns the node of a new release, whose `stamps_of` the caller fills."""
    node = take_room(handovers, _NODE_BYTES)
    _node_at(node).release = take_room(handovers, _RELEASE_BYTES + 8 * count)
    release = _release_at(_node_at(node).release)
    release.cluster, release.count = cluster, count
    return node


@inlined
def stamps_of(node: int) -> Int64s:
    return _stamps_at(_node_at(node).release)


@inlined
def _stamps_at(release: int) -> Int64s:
    return view(release + _RELEASE_BYTES, _release_at(release).count, np.int64)


@routine
def union(handovers: Handovers, left: int, right: int) -> int:
    """Returns a node for the releases of both. Searches are quickest with the newer one `right`."""
    if left in (NOTHING, right):
        return right
    if right in (NOTHING, _node_at(left).right):
        return left
    index = mixed(mixed(0, left), right) & _RECENT_UNIONS - 1
    node = int(handovers.recent_unions[index])
    if not node or _node_at(node).left != left or _node_at(node).right != right:
        node = handovers.recent_unions[index] = take_room(handovers, _NODE_BYTES)
        _node_at(node).left, _node_at(node).right = left, right
    return node


@internal
def _find_flag(handovers: Handovers, host: int) -> int:
    flag = int(handovers.flags[mixed(0, host) & _BUCKETS - 1])
    while flag and _flag_at(flag).host != host:
        flag = _flag_at(flag).next_in_bucket
    return flag


@routine
def released_at(handovers: Handovers, host: int) -> int:
    """Returns the node of all that has been released through the flag at a host address."""
    flag = _find_flag(handovers, host)
    return _flag_at(flag).node if flag else NOTHING


@routine
def release_at(handovers: Handovers, host: int, node: int) -> None:
    flag, bucket = _find_flag(handovers, host), mixed(0, host) & _BUCKETS - 1
    if not flag:
        flag = take_room(handovers, _FLAG_BYTES)
        _flag_at(flag).host, _flag_at(flag).next_in_bucket = host, handovers.flags[bucket]
        handovers.flags[bucket] = flag
    _flag_at(flag).node = union(handovers, _flag_at(flag).node, node)


@routine
def covers(handovers: Handovers, root: int, cluster: int, number: int, stamp: int) -> bool:
    """Returns whether a node has a release that follows an agent's stamp.

    The search goes no further than it must, and goes on from there for the next question.
    """
    if root == NOTHING:
        return False
    if root != handovers.root:
        handovers.root, handovers.first_in_line = root, NOTHING
        handovers.search += 1
        _line_up(handovers, root)
    release = _found_last(handovers, cluster)
    while release:
        if _follows(release, cluster, number, stamp):
            return True
        release = _release_at(release).found_before
    while handovers.first_in_line != NOTHING:
        node = _node_at(handovers.first_in_line)
        handovers.first_in_line = node.next_in_line
        if not node.release:
            _line_up(handovers, node.right)
            _line_up(handovers, node.left)
            continue
        found = _release_at(node.release)
        found.found_before, found.search = _found_last(handovers, found.cluster), handovers.search
        handovers.found[found.cluster % _BUCKETS] = node.release
        if _follows(node.release, cluster, number, stamp):
            return True
    return False


@inlined
def _found_last(handovers: Handovers, cluster: int) -> int:
    release = int(handovers.found[cluster % _BUCKETS])
    return release if release and _release_at(release).search == handovers.search else 0


@inlined
def _follows(release: int, cluster: int, number: int, stamp: int) -> bool:
    known = _stamps_at(release)
    return (
        _release_at(release).cluster == cluster and number < len(known) and known[number] >= stamp
    )


@internal
def _line_up(handovers: Handovers, node: int) -> None:
    if _node_at(node).search == handovers.search:
        return
    _node_at(node).search, _node_at(node).next_in_line = handovers.search, NOTHING
    if handovers.first_in_line == NOTHING:
        handovers.first_in_line = node
    else:
        _node_at(handovers.last_in_line).next_in_line = node
    handovers.last_in_line = node
