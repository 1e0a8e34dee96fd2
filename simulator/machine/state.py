"""All that a machine remembers, as flat arrays that compiled code can use.

An agent is a warp, or a queue that runs one kind of a warp's asynchronous work. Each counts its own
time in stamps. A warp's clock holds, for every agent, the latest stamp known to come before
whatever the warp does next. Each access leaves a mark with its stamp on the 16-byte lines that it
touches.
"""

import math
import mmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tcsim.fragments.spaces import CELL_BITS, COLUMNS, LANES
from tcsim.isa.targets import MAX_WARPS, Target

LINE_BYTES = 16
TENSOR_BYTES = LANES * COLUMNS * CELL_BITS // 8

# An agent's number is (cta * ROLES + role) * MAX_WARPS + warp.
WARP, MMA, COPY, SHIFT, LOAD, STORE, ROLES = range(7)
AGENTS_PER_CTA = ROLES * MAX_WARPS
MAX_PENDING_GROUPS = 64
MAX_MBARRIERS = 512

READ, WRITE = 0, 1
# A warp has five clocks. Barriers pass on all but the last.
#   ORDERED   what has finished
#   FENCED    what has finished, and a proxy fence has followed
#   ISSUED    tcgen05 work that has started, which later work can follow in a pipeline.
#             A queue has this clock too: what its latest work is pipelined after
#   RELEASED  what tcgen05.fence::before_thread_sync or a commit has followed
#   ACQUIRED  RELEASED at this warp's last tcgen05.fence::after_thread_sync
ORDERED, FENCED, ISSUED, RELEASED, ACQUIRED = range(5)
EXPECTED, PENDING, PHASE = range(3)  # of an mbarrier
GATHERING, COMPLETED = range(2)  # an mbarrier's clocks: of this phase, and of those before

# A mark is a stamp, a site and a mask of the line's bytes.
MASK_BITS, SITE_BITS = LINE_BYTES, 20


class State(NamedTuple):
    memory: NDArray[np.uint8]  # for each CTA: shared memory, one void line, tensor memory
    written: NDArray[np.uint16]  # [line]: a mask of its bytes
    unspecified: NDArray[np.uint16]  # likewise: bytes that an instruction may have changed
    doubted_cells: NDArray[np.uint32]  # what their cells held then
    marks: NDArray[np.int64]  # [READ or WRITE, agent, line]
    latest: NDArray[np.int32]  # [READ or WRITE, agent]: the stamp of its newest mark
    now: NDArray[np.int32]  # [agent]: the stamp of its next access
    clocks: NDArray[np.int32]  # [kind, warp, agent]
    groups: NDArray[np.int32]  # [queue, group]: the last stamp of each committed one, newest first
    mbarriers: NDArray[np.int32]  # [slot, EXPECTED or PENDING or PHASE]
    mbarrier_clocks: NDArray[np.int32]  # [slot, GATHERING or COMPLETED, kind, agent]
    allocated: NDArray[np.bool_]  # [cta, column]


def tensor_start(target: Target) -> int:
    """The void line before it stands in for whatever is out of bounds."""
    return target.shared_bytes + LINE_BYTES


def bytes_per_cta(target: Target) -> int:
    return tensor_start(target) + TENSOR_BYTES * target.has_tensor_memory


def new_state(ctas: int, target: Target) -> State:
    agents, lines = ctas * AGENTS_PER_CTA, ctas * bytes_per_cta(target) // LINE_BYTES
    return State(
        memory=_untouched((lines * LINE_BYTES,), np.uint8),
        written=np.zeros(lines, np.uint16),
        unspecified=np.zeros(lines, np.uint16),
        doubted_cells=_untouched((lines * LINE_BYTES // 4,), np.uint32),
        marks=_untouched((2, agents, lines), np.int64),
        latest=np.zeros((2, agents), np.int32),
        now=np.ones(agents, np.int32),
        clocks=_untouched((ACQUIRED + 1, agents, agents), np.int32),
        groups=np.zeros((agents, MAX_PENDING_GROUPS), np.int32),
        mbarriers=np.zeros((MAX_MBARRIERS, 3), np.int32),
        mbarrier_clocks=_untouched((MAX_MBARRIERS, 2, ACQUIRED, agents), np.int32),
        allocated=np.zeros((ctas, COLUMNS), np.bool_),
    )


def _untouched(shape: tuple[int, ...], dtype: type[np.generic]) -> NDArray[Any]:
    """Zeros that cost nothing until they are used; most agents never are."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype).reshape(shape)
