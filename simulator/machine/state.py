"""All that a machine remembers, as flat arrays that compiled code can use.

An agent is a warp, or the queue that runs a warp's asynchronous work. Each counts its own time in
stamps. A warp's clock holds, for every agent, the latest stamp known to come before whatever
the warp does next. Each access leaves a mark with its stamp on the 16-byte lines that it touches.
"""

import math
import mmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tcsim.isa.targets import MAX_WARPS

LINE_BYTES = 16
AGENTS_PER_CTA = 2 * MAX_WARPS
QUEUE = MAX_WARPS  # added to a warp's number, it gives its queue's
MAX_PENDING_GROUPS = 64

READ, WRITE = 0, 1
ORDERED, FENCED = 0, 1  # FENCED: with a proxy fence in between as well

# A mark is a stamp, a site and a mask of the line's bytes.
MASK_BITS, SITE_BITS = LINE_BYTES, 20


class State(NamedTuple):
    memory: NDArray[np.uint8]  # each CTA's in turn
    written: NDArray[np.uint16]  # [line]: a mask of its bytes
    marks: NDArray[np.int64]  # [READ or WRITE, agent, line]
    latest: NDArray[np.int32]  # [READ or WRITE, agent]: the stamp of its newest mark
    now: NDArray[np.int32]  # [agent]: the stamp of its next access
    clocks: NDArray[np.int32]  # [ORDERED or FENCED, warp, agent]
    groups: NDArray[np.int32]  # [queue, group]: the last stamp of each committed one, newest first


def new_state(ctas: int, bytes_per_cta: int) -> State:
    agents, lines = ctas * AGENTS_PER_CTA, ctas * bytes_per_cta // LINE_BYTES
    return State(
        memory=_untouched((lines * LINE_BYTES,), np.uint8),
        written=np.zeros(lines, np.uint16),
        marks=_untouched((2, agents, lines), np.int64),
        latest=np.zeros((2, agents), np.int32),
        now=np.ones(agents, np.int32),
        clocks=np.zeros((2, agents, agents), np.int32),
        groups=np.zeros((agents, MAX_PENDING_GROUPS), np.int32),
    )


def _untouched(shape: tuple[int, ...], dtype: type[np.generic]) -> NDArray[Any]:
    """Zeros that cost nothing until they are used; most agents never are."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype).reshape(shape)
