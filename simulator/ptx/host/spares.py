"""Keeps the memory of finished clusters, with their plans, for later launches of the same shape."""

from collections import deque
from contextlib import suppress

from tcsim.numerics.threads import thread_count
from tcsim.ptx.host.clusters import ClusterMemory, Shape
from tcsim.ptx.races.handovers import NO_HANDOVERS

_LEAST_KEPT = 8
_spares: deque[ClusterMemory] = deque()


def take(shape: Shape) -> ClusterMemory:
    """Returns memory of that shape, which no other thread has."""
    for memory in reversed(_spares.copy()):  # the newest may still be in the CPU's caches
        if memory.shape == shape:
            with suppress(ValueError):  # another thread was quicker
                _spares.remove(memory)
                return memory
    return ClusterMemory(shape)


def give_back(memory: ClusterMemory) -> None:
    """Keeps memory whose last cluster has run to its end. The oldest goes first."""
    memory.cluster.handovers = NO_HANDOVERS  # the launch's can be large
    _spares.append(memory)
    with suppress(IndexError):  # other threads have taken them meanwhile
        while len(_spares) > max(_LEAST_KEPT, thread_count()):
            _spares.popleft()
