"""All that a machine remembers, as flat arrays that compiled code can use.

An agent is a warp, or a queue that runs one kind of a warp's asynchronous work. Each counts its own
time in stamps. A warp's clock holds, for every agent, the latest stamp known to come before
whatever the warp does next. Each access leaves a mark with its stamp on the 16-byte lines that it
touches.
"""

import math
import mmap
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tcsim.fragments.spaces import CELL_BITS, COLUMNS, LANES
from tcsim.isa.smem_descriptor import SWIZZLE_BYTES
from tcsim.isa.targets import MAX_WARPS, Target
from tcsim.numerics.bundles import Bundle, array, number

LINE_BYTES = 16
TENSOR_BYTES = LANES * COLUMNS * CELL_BITS // 8

# An agent's number is (cta * ROLES + role) * MAX_WARPS + warp.
#   MMA, COPY, SHIFT, LOAD, STORE  wgmma, and the kinds of tcgen05 work
#   ASYNC     cp.async
#   BULK      bulk copies that complete in groups
#   DELIVERY  copies that complete on an mbarrier. These agents are the mbarriers', not the warps'
WARP, MMA, COPY, SHIFT, LOAD, STORE, ASYNC, BULK, DELIVERY = range(9)
DELIVERIES_PER_CTA = 2 * MAX_WARPS
AGENTS_PER_CTA = DELIVERY * MAX_WARPS + DELIVERIES_PER_CTA
ROLES = AGENTS_PER_CTA // MAX_WARPS
MAX_PENDING_GROUPS = 64
MAX_MBARRIERS = 512  # for each CTA

# ATOMIC and POLL are a write and a read that may meet each other. A REWRITE stores what is there
# already, and marks as a WRITE.
READ, WRITE, ATOMIC, POLL, REWRITE = range(5)
# A warp has five clocks. Barriers pass on all but the last.
#   ORDERED   what has finished
#   FENCED    what has finished, and a proxy fence has followed
#   ISSUED    tcgen05 work that has started, which later work can follow in a pipeline.
#             A queue has this clock too: what its latest work is pipelined after
#   RELEASED  what tcgen05.fence::before_thread_sync or a commit has followed
#   ACQUIRED  RELEASED at this warp's last tcgen05.fence::after_thread_sync
ORDERED, FENCED, ISSUED, RELEASED, ACQUIRED = range(5)
EXPECTED, PENDING, PHASE, BYTES = range(4)  # of an mbarrier; BYTES are those yet to come
GATHERING, COMPLETED = range(2)  # a barrier's clocks: of this phase, and of those before

# A mark is a stamp, a site and a mask of the line's bytes.
MASK_BITS, SITE_BITS = LINE_BYTES, 20
# A row of marks holds one agent's accesses of one kind to one CTA's memory.
OWNER = np.dtype([(name, np.int32) for name in ("cta", "access", "agent", "latest")])
MAX_ROWS = 8192  # a pair cannot need as many

# A line that a copy wrote last has its site and one of these. Other lines have zero.
SWIZZLES = "", "cp.async", "cp.async.bulk", *SWIZZLE_BYTES
SMALL_COPY, RAW_COPY, SWIZZLE_BITS = 1, 2, 3


class State(Bundle):
    memory = array(np.uint8)  # for each CTA: shared memory, one void line, tensor memory
    written = array(np.uint16)  # [line]: a mask of its bytes
    unspecified = array(np.uint16)  # likewise: bytes that an instruction may have changed
    doubted_cells = array(np.uint32)  # what their cells held then
    delivered = array(np.int32)  # [line]
    marks = array(np.int64, 2)  # [row, line of the CTA]
    owners = array(OWNER)  # [row]; `latest` is the stamp of its newest mark
    row_of = array(np.int32, 3)  # [cta, access, agent]: one more than its row, or zero
    rows = number()  # in use
    now = array(np.int32)  # [agent]: the stamp of its next access
    clocks = array(np.int32, 3)  # [kind, warp, agent]
    groups = array(np.int32, 2)  # [queue, group]: each committed one's last stamp, newest first
    mbarriers = array(np.int32, 2)  # [slot, EXPECTED or PENDING or PHASE or BYTES]
    barrier_clocks = array(np.int32, 4)  # [slot, GATHERING or COMPLETED, kind, agent]
    allocated = array(np.bool_, 2)  # [cta, column]


def tensor_start(target: Target) -> int:
    """The void line before it stands in for whatever is out of bounds."""
    return target.shared_bytes + LINE_BYTES


def bytes_per_cta(target: Target) -> int:
    return tensor_start(target) + TENSOR_BYTES * target.has_tensor_memory


def new_state(ctas: int, target: Target) -> State:
    agents, lines = ctas * AGENTS_PER_CTA, ctas * bytes_per_cta(target) // LINE_BYTES
    rows = min(ctas * REWRITE * agents, MAX_ROWS)
    return State(
        memory=untouched((lines * LINE_BYTES,), np.uint8),
        written=np.zeros(lines, np.uint16),
        unspecified=np.zeros(lines, np.uint16),
        doubted_cells=untouched((lines * LINE_BYTES // 4,), np.uint32),
        delivered=np.zeros(lines, np.int32),
        marks=untouched((rows, lines // ctas), np.int64),
        owners=np.zeros(rows, OWNER),
        row_of=np.zeros((ctas, REWRITE, agents), np.int32),
        now=np.ones(agents, np.int32),
        clocks=untouched((ACQUIRED + 1, agents, agents), np.int32),
        groups=np.zeros((agents, MAX_PENDING_GROUPS), np.int32),
        mbarriers=np.zeros((ctas * MAX_MBARRIERS, BYTES + 1), np.int32),
        barrier_clocks=untouched((ctas * MAX_MBARRIERS, 2, ACQUIRED, agents), np.int32),
        allocated=np.zeros((ctas, COLUMNS), np.bool_),
    )


def clear(state: State, target: Target, shared_bytes: int, warps: int, slots: int) -> None:
    """As new, after a run that used that much of each CTA and that many barriers."""
    ctas, agents = len(state.allocated), len(state.now)
    spans = [slice(-(-shared_bytes // LINE_BYTES))]
    if target.has_tensor_memory:
        spans.append(slice(tensor_start(target) // LINE_BYTES, None))
    for span in spans:
        state.marks[: state.rows, span] = 0
        state.memory.reshape(ctas, -1, LINE_BYTES)[:, span] = 0
    state.clocks.reshape(-1, ctas, ROLES, MAX_WARPS, agents)[:, :, :LOAD, :warps] = 0
    state.barrier_clocks[:slots] = 0
    for name in ("written", "unspecified", "delivered", "row_of", "groups", "allocated"):
        getattr(state, name).fill(0)
    state.now.fill(1)
    state.rows = 0


def untouched(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that cost nothing until they are used; most agents never are."""
    count = math.prod(shape)
    pages = mmap.mmap(-1, max(1, count * np.dtype(dtype).itemsize), access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype, count).reshape(shape)
