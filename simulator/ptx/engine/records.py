"""What the interpreter works on: instructions, warps, and the run of one cluster."""

from typing import Any

import numpy as np

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.state import State
from tcsim.numerics.bundles import Bundle, array, nested, number


def _numbers(names: str, *others: tuple[Any, ...]) -> np.dtype[np.void]:
    return np.dtype([*((name, np.int64) for name in names.split()), *others], align=True)


ALL_LANES = (1 << WARP_SIZE) - 1
LOW_WORD = (1 << 32) - 1
ROW_BYTES = 8 * WARP_SIZE  # a register is a row of lanes, of which only the low bits count

# An instruction. Its `operands` are int32: the byte offset of each result's row, then of each
# source's, and then for each address its base's row, its offset's row and its space.
#   code     the address of its handler or its scalar kernel
#   aligned  all lanes must arrive before it runs
#   watched  it has a register that asynchronous work may be using
#   size, count, signed, mode, second  what its handler makes of them
#   target   where a branch goes; or a kernel or a bundle that its handler needs
OP = _numbers(
    "kind code operands results sources guard negated aligned watched size count signed mode "
    "target second ran reported"
)
SCALAR, BRANCH, HANDLED = range(3)
UNWATCHED, USES, MOVES = range(3)
UNGUARDED = -1
RAN, UNDEFINED = 1, 2  # bits of `ran`: whether it has, and with a result that PTX leaves open
Op = Any

# A generic address is a segment's number and an offset in it. Each array has its own segment.
SEGMENT_SHIFT = 40
GENERIC, SHARED, LOCAL, PARAM, CONST, NOT_OWN, NOT_GLOBAL, DRIVER, FIRST_BUFFER = range(9)
GLOBAL, OWN_SHARED = (
    NOT_GLOBAL,
    NOT_OWN,
)  # as an operand's space: checked, then as GENERIC or SHARED
NARROW = 16  # added to a space: the base has 32 bits
RANK_SHIFT = 24  # a shared address has its CTA's rank in the cluster above its offset
SEGMENT = _numbers("host start end writable")  # offset `start` lies at `host + start`

# Masks of lanes: live, present (at the current instruction), stalled (until the next turn),
# and those that have come to, or may leave, each kind of barrier.
#   index, cta, agent  in the cluster;  number  in the CTA;  split  `pcs` holds, not `pc`
#   registers, local  host addresses;  meeting, barrier  one more than a pc or a barrier's number
WARP = _numbers(
    "index cta number agent registers local pc split executed live present stalled "
    "gathered released barrier votes verdict exchanging deferred cluster_arrived cluster_passed "
    "meeting served fences last_wait polled awaited awaited_at",
    ("pcs", np.int64, (WARP_SIZE,)),
)
Warp = Any

NAMED_BARRIERS = 16
# `warps` is a mask of those that have arrived. `last` is the pc of the latest arrival, and `closed`
# that of the arrival that completed it last.
BARRIER = _numbers("warps threads ones voters last closed")
# Where a release has stored, and one more than the warp that did; either is -1 for several.
FLAG = _numbers("place agent")
# Slots of barrier clocks: flags in memory, the cluster's barrier, and for each CTA its named
# barriers and its warps' exits. The mbarriers' follow.
FLAG_SLOT, CLUSTER_SLOT, CTA_SLOTS = range(3)
SLOTS_PER_CTA = NAMED_BARRIERS + 1

# An mbarrier, and for a deadlock's report the bytes of its current phase: who announced them
# (positive) or delivered them (negative), as rows of pc, CTA and bytes.
LEDGER_ENTRIES = 32
MBARRIER = _numbers("address agent phase entries closed", ("ledger", np.int64, (LEDGER_ENTRIES, 3)))

# The latest asynchronous use of a register. If TOUCHED, `stamp` counts the warp's wgmma.fences.
USE = np.dtype([(name, np.int32) for name in ("kind", "queue", "stamp", "pc", "copied")])
IDLE, TOUCHED, INPUT, OUTPUT = range(4)

PREPARED = _numbers("kind key address")
STAGING_BYTES = 1 << 18  # more than any shared memory


class Run(Bundle):
    state = nested(State)
    ops = array(OP)
    warps = array(WARP)
    warps_per_cta = number()
    uses = array(USE, 2)  # [warp, row]
    segments = array(SEGMENT)
    shared_start = number()  # of each CTA's own shared memory
    shared_bytes = number()  # where it ends
    local_bytes = number()  # of each thread

    barriers = array(BARRIER, 2)  # [cta, number]
    mbarriers = array(MBARRIER)  # [slot]
    slot_of = array(np.int16, 2)  # [cta, shared offset / 8]; zero if there is none
    slots = number()  # in use
    flags = array(FLAG)  # by a hash of the place
    published = number()  # whether any is in use
    deliveries = array(np.int64)  # [cta]: how many of its mbarriers have an agent

    idle = number()  # rounds in which nothing happened that a waiting warp could see
    polls = number()  # repeated looks at one place in global memory
    limit = number()  # of a warp's instructions
    counts_banks = number()

    # Functions that are too large to compile into each handler.
    touch = number()
    watch = number()

    # What only Python can do is asked of it.
    callback = number()
    request = array(np.int64)
    answer = number()
    stopped = number()
    prepared = array(PREPARED)  # a cache of answers

    # Scratch.
    addresses = array(np.int64, 2)  # [operand, lane]
    lines = array(np.int32, 2)
    rows = array(np.int64, 2)
    row_offsets = array(np.int32)
    staging = array(np.uint8)
    void = array(np.uint8)  # where an access goes that has no place
    matrices = array(np.uint8, 2)
    workspace = array(np.uint8)
