"""All that one cluster remembers, as flat records and arrays that compiled code can use."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from tcsim.fragments.spaces import CELL_BITS, COLUMNS, LANES
from tcsim.isa.targets import MAX_WARPS, WARP_SIZE, Feature, Target
from tcsim.machine.address_space import Mapping
from tcsim.machine.agents import AGENTS_PER_CTA
from tcsim.machine.clocks import Clocks, clear_warp, new_clocks
from tcsim.machine.contents import forget_written
from tcsim.machine.deferred import Deferred
from tcsim.machine.faults import NO_SITE
from tcsim.machine.footprints import (
    LINE_BYTES,
    STRIPE_BYTES,
    STRIPES_IN_A_LANE,
    Footprint,
    empty_footprint,
)
from tcsim.machine.marking import clear_marks
from tcsim.machine.ordering import Conflict, Pair
from tcsim.machine.shadow import Shadow, new_shadow
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import erase, erase_records, part, untouched
from tcsim.numerics.records import Bytes, Int64s, Record, Records, empty
from tcsim.numerics.routines import routine

TENSOR_BYTES = LANES * COLUMNS * CELL_BITS // 8
BLOCK_COLUMNS = 32  # tensor memory is allocated in blocks of so many
BLOCKS = COLUMNS // BLOCK_COLUMNS
COLLECTORS = "a", "b0", "b1", "b2", "b3"
MBARRIER_BYTES = 8
MBARRIERS_PER_CTA = 512
TRANSFERS_PER_MBARRIER = 32
STAGING_BYTES = 1 << 18  # more than any shared memory
_COLLECTOR_BYTES = 1 << 16


class Mbarrier(Record):
    """An mbarrier. Its real bits are opaque, so shared memory holds only a token."""

    address: int
    expected: int  # arrivals in each phase
    pending: int  # arrivals that this phase still lacks
    outstanding_bytes: int
    phase: int  # how many have completed
    completed_by: int  # the site that completed the last phase
    completed_at: int  # `State.completions` after that
    delivery_agent: int  # stands for the copies that complete on it; zero until the first
    transfer_count: int


class Transfer(Record):
    """The bytes that one site has announced or delivered in a phase, for a deadlock's report."""

    site: int
    cta: int
    size: int  # negative if delivered


class Visit(Record):
    """What one warp has had to do with one mbarrier."""

    follows_init: bool  # the warp is known to come after the initialisation
    has_waited: bool
    phases_seen: int  # how many had completed when its last wait passed
    stamp: int  # the warp's, at that wait
    wgmma_stamp: int  # that of the next wgmma which its warpgroup would issue
    site: int


class Block(Record):
    """32 columns of one CTA's tensor memory."""

    columns: int  # of the allocation that starts here, or zero
    site: int
    # What the other CTA has done here for the pair, and this one may yet repeat. Offers are
    # numbered in the order in which they were made, and zero is none.
    alloc_offer: int
    dealloc_offer: int
    freed_columns: int


class Allocator(Record):
    """The allocations of one CTA's tensor memory."""

    held_blocks: int  # a bit for each
    smallest_request: int  # in columns, or zero before the first
    smallest_site: int
    relinquished: bool
    relinquish_site: int
    offers: int  # how many the other CTA has made
    has_raw_view: bool  # whose writes cannot be seen, so freed columns still count as written


class Collector(Record):
    """A buffer in which tcgen05.mma keeps an operand for later MMAs."""

    filled: bool
    site: int
    place: int  # a checksum of where the operand lay


class WarpFences(Record):
    """What the checks of a warp's registers need to know of its wgmma.fences and waits."""

    count: int
    has_waited: bool
    wait_site: int


class State(Record):
    """The memories of a cluster, and the work that is pending on them."""

    ctas: int
    has_wgmma: bool
    # Each CTA has its shared memory, a void stripe for what is out of bounds, and tensor memory.
    memory: Bytes
    bytes_per_cta: int
    tensor_start: int
    shared_start: int = 0  # the shared addresses that a CTA owns
    shared_end: int
    local_bytes: int = 0  # of each thread
    mappings: Records[Mapping] = empty()  # of global, constant and parameter memory, in order
    recent_mapping: Mapping
    refused_host: int = 0  # where a write would have gone, if its mapping had not been guarded
    clocks: Clocks
    shadow: Shadow
    fences: Records[WarpFences]  # [agent]

    mbarriers: Records[Mbarrier]  # each has the slot of clocks with its own index
    mbarrier_count: int = 0
    mbarrier_numbers: Annotated[NDArray[np.int16], 2]  # [cta, offset / 8]: its index plus one
    transfers: Records[Transfer]  # [mbarrier, entry]
    visits: Records[Visit]  # [mbarrier, cta, warp]
    delivery_counts: Int64s  # [cta]: how many of its mbarriers have an agent
    completions: int = 0  # the phases that all mbarriers have completed

    allocators: Records[Allocator]  # [cta]
    blocks: Records[Block]  # [cta, block]
    collectors: Records[Collector]  # [cta, buffer]
    collected: Annotated[Bytes, 2]  # their contents
    deferred: Deferred  # of tensor memory
    cta_group: int = 0  # of the first instruction that named one
    cta_group_site: int = NO_SITE

    # Scratch space, which no instruction leaves anything in.
    lane_addresses: Annotated[Int64s, 2]  # [address operand, lane], as generic addresses
    hosts: Int64s  # [lane]: where such an address lies in this process
    footprint: Footprint
    rewritten: Footprint
    pair: Pair
    conflict: Conflict
    staging: Bytes  # what a copy carries
    void: Bytes  # where an access goes that has no place


def tensor_start(target: Target) -> int:
    """Returns the offset of tensor memory in a CTA's memory. A void stripe lies just before."""
    return target.shared_bytes + STRIPE_BYTES


def bytes_per_cta(target: Target) -> int:
    return tensor_start(target) + (TENSOR_BYTES if target.has(Feature.TENSOR_MEMORY) else 0)


def new_state(target: Target, ctas: int, other_slots: int = 0) -> State:
    """Returns a cluster's state, with that many slots of clocks after those of the mbarriers."""
    mbarriers, collectors = ctas * MBARRIERS_PER_CTA, ctas * len(COLLECTORS)
    return State(
        ctas=ctas,
        has_wgmma=target.has(Feature.WARPGROUP_MMA),
        memory=untouched((ctas * bytes_per_cta(target),), np.uint8),
        bytes_per_cta=bytes_per_cta(target),
        tensor_start=tensor_start(target),
        shared_end=target.shared_bytes,
        recent_mapping=Mapping(),
        clocks=new_clocks(ctas, mbarriers + other_slots, target.has(Feature.TENSOR_MEMORY)),
        shadow=new_shadow(ctas, bytes_per_cta(target), tensor_start(target)),
        fences=Records(WarpFences, ctas * AGENTS_PER_CTA),
        mbarriers=Records(Mbarrier, mbarriers),
        mbarrier_numbers=untouched((ctas, target.shared_bytes // MBARRIER_BYTES), np.int16),
        transfers=Records(Transfer, mbarriers * TRANSFERS_PER_MBARRIER),
        visits=Records(Visit, mbarriers * ctas * MAX_WARPS),
        delivery_counts=np.zeros(ctas, np.int64),
        allocators=Records(Allocator, ctas),
        blocks=Records(Block, ctas * BLOCKS),
        collectors=Records(Collector, collectors),
        collected=untouched((collectors, _COLLECTOR_BYTES), np.uint8),
        deferred=Deferred(),
        lane_addresses=np.zeros((3, WARP_SIZE), np.int64),
        hosts=np.zeros(WARP_SIZE, np.int64),
        footprint=empty_footprint(STAGING_BYTES // LINE_BYTES + 1),
        rewritten=empty_footprint(2 * WARP_SIZE),
        pair=Pair(),
        conflict=Conflict(),
        staging=untouched((STAGING_BYTES,), np.uint8),
        void=untouched((STAGING_BYTES,), np.uint8),
    )


@routine
def clear(state: State, warps_per_cta: int) -> None:
    """Makes a state as new, for the next cluster of a launch."""
    shadow = state.shadow
    clear_marks(shadow)
    for agent in range(len(state.clocks.now)):
        state.clocks.now[agent] = 1
    for cta in range(state.ctas):
        start, first_warp = cta * state.bytes_per_cta, cta * AGENTS_PER_CTA
        _clear_bytes(state, start, state.shared_end)
        # In tensor memory, `writers` is always zero.
        erase(part(shadow.writers, start // LINE_BYTES, -(-state.shared_end // LINE_BYTES)))
        for byte in range(state.tensor_start, state.bytes_per_cta, STRIPE_BYTES):
            if shadow.written_blocks >> byte // STRIPE_BYTES % STRIPES_IN_A_LANE & 1:
                _clear_bytes(state, start + byte, STRIPE_BYTES)
        erase(part(state.mbarrier_numbers[cta], 0, state.shared_end // MBARRIER_BYTES))
        erase_records(state.fences, first_warp, warps_per_cta)
        for warp in range(first_warp, first_warp + warps_per_cta):
            clear_warp(state.clocks, warp)
    shadow.written_blocks = 0
    erase(state.delivery_counts)
    erase_records(state.allocators, 0, len(state.allocators))
    erase_records(state.blocks, 0, len(state.blocks))
    erase_records(state.collectors, 0, len(state.collectors))
    state.mbarrier_count = state.completions = state.cta_group = state.deferred.count = 0


@inlined
def _clear_bytes(state: State, start: int, size: int) -> None:
    first, lines = start // LINE_BYTES, -(-size // LINE_BYTES)
    erase(part(state.memory, start, lines * LINE_BYTES))
    forget_written(state.shadow, first, lines)
