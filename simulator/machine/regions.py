"""The elements that an instruction touches in shared or tensor memory, and their checks."""

from functools import lru_cache

import numpy as np

from tcsim.fragments.spaces import COLUMNS, SHARED, TENSOR, Space, Tensor
from tcsim.fragments.table import Layout
from tcsim.isa.errors import InvalidOperand
from tcsim.isa.targets import Feature, Target
from tcsim.machine import accesses, transfer
from tcsim.machine.causes import Cause
from tcsim.machine.faults import Access, Issuer, Operand, is_stopped, report
from tcsim.machine.footprints import LINE_BYTES, STRIPE_BYTES, Footprint, footprint_of
from tcsim.machine.rules import Rule
from tcsim.machine.shadow import BY_STORE
from tcsim.machine.state import BLOCK_COLUMNS, BLOCKS, State, bytes_per_cta, tensor_start
from tcsim.machine.transfer import Places, places_of
from tcsim.numerics.arrays import Array
from tcsim.numerics.jit import inlined
from tcsim.numerics.raw import lowest_bit, start_of, zero_bytes
from tcsim.numerics.records import Int32s, Record, empty
from tcsim.numerics.routines import routine

NEEDS_A_PAIR = Cause(
    InvalidOperand,
    "{operation} spans two CTAs: make the Machine with ctas=2, or launch clusters of pairs.",
)
_PAST_THE_END = Cause(
    Rule.OUT_OF_BOUNDS,
    "{does} shared memory up to byte {value:#x}, and {shared_owner} has {expected:#x} bytes. "
    "Check the address and the strides.",
)
_UNALLOCATED = Cause(
    Rule.UNALLOCATED_TMEM,
    "{does} tensor-memory column {value} of CTA {rank}, which is not allocated. Use columns that "
    "tcgen05.alloc has given.",
)


class Region(Record):
    """Where a matrix lies in memory, and which bytes it touches.

    Its places count from the start of a CTA's memory, or of the first CTA's in a pair.
    """

    places: Places  # all copies, as if they were one longer matrix
    footprint: Footprint
    spans_pair: bool
    shared_end: int = 0  # one past its highest byte in shared memory
    uses_void: bool = False  # some elements have no place, and go to the void line
    blocks: int = 0  # a bit for each block of tensor memory that it touches, in both CTAs
    first_columns: Int32s = empty()  # [block]: the first that it touches there


def new_region(
    bit_numbers: Array, bits: int, target: Target, space: Space = SHARED, kept: Array | None = None
) -> Region:
    """Returns the region of elements of that width. Those that are not `kept` go nowhere."""
    bits_in_one_cta = space.numbers(1, *[0] * len(space.axes[1:]))
    cta, bit = np.divmod(bit_numbers.ravel(), bits_in_one_cta)
    in_tensor_memory, void = isinstance(space, Tensor), 8 * target.shared_bytes
    kept = np.ones(bit.shape, bool) if kept is None else kept.ravel()
    region = Region(places=empty(), footprint=empty(), spans_pair=bool(cta.any()))
    if not in_tensor_memory:
        region.shared_end = -(-(int(bit.max()) + bits) // 8)
        kept = kept & (bit + bits <= void)
    elif target.has(Feature.TENSOR_MEMORY):
        columns = np.zeros((2, COLUMNS), bool)
        columns[cta[kept], bit[kept] // TENSOR.extents[-1] % COLUMNS] = True
        by_block = columns.reshape(-1, BLOCK_COLUMNS)
        region.blocks = sum(1 << block for block in np.flatnonzero(by_block.any(axis=1)).tolist())
        starts = np.arange(2 * BLOCKS) % BLOCKS * BLOCK_COLUMNS
        region.first_columns = (starts + by_block.argmax(axis=1)).astype(np.int32)
        bit = bit + 8 * tensor_start(target)
    else:
        raise InvalidOperand(f"{target} has no tensor memory.")
    table = np.where(kept, bit, void) + cta * (8 * bytes_per_cta(target))
    region.uses_void = not kept.all()
    region.places = places_of(table[None], bits)
    region.footprint = footprint_of(table[kept], bits, in_tensor_memory, bytes_per_cta(target))
    return region


@lru_cache(maxsize=256)
def region_of(layout: Layout, target: Target) -> Region:
    return new_region(layout.bit_numbers, layout.format.bits, target, layout.space)


@inlined
def first_cta(issuer: Issuer, spans_pair: bool) -> int:
    return issuer.cta & ~1 if spans_pair else issuer.cta


@inlined
def origin_of(state: State, issuer: Issuer, region: Region) -> int:
    """Returns the line from which the region counts, when this issuer uses it."""
    return first_cta(issuer, region.spans_pair) * state.shadow.lines_per_cta


@inlined
def storage_of(state: State, issuer: Issuer, region: Region) -> int:
    """Returns the host address from which the region counts."""
    return start_of(state.memory) + origin_of(state, issuer, region) * LINE_BYTES


@routine
def check(
    state: State,
    issuer: Issuer,
    region: Region,
    access: Access,
    agent: int,
    follows: int = 0,
    operand: Operand = Operand.NONE,
    swizzle: int = BY_STORE,
) -> None:
    """Reports the rules that an access to a region breaks. `accesses.check` has the parameters."""
    cta = first_cta(issuer, region.spans_pair)
    if region.spans_pair and cta + 1 == state.ctas:
        report(issuer, NEEDS_A_PAIR)
        return
    if region.shared_end > state.shared_end:
        last, size = region.shared_end - 1, state.shared_end
        report(issuer, _PAST_THE_END, access=access, operand=operand, value=last, expected=size)
    stray = region.blocks & ~state.allocators[cta].held_blocks
    if region.spans_pair:
        stray &= ~(state.allocators[cta + 1].held_blocks << BLOCKS)
    if stray:
        block = lowest_bit(stray)
        byte, column = (cta + block // BLOCKS) * state.bytes_per_cta, region.first_columns[block]
        report(issuer, _UNALLOCATED, access=access, operand=operand, byte=byte, value=column)
    footprint, origin = region.footprint, origin_of(state, issuer, region)
    pipeline = follows if footprint.in_tensor_memory else 0
    accesses.check(state, issuer, footprint, origin, access, agent, pipeline, operand, swizzle)


@inlined
def record(state: State, issuer: Issuer, region: Region, access: Access, agent: int) -> None:
    origin = origin_of(state, issuer, region)
    accesses.record(state, issuer, region.footprint, origin, access, agent, BY_STORE)


@inlined
def gather(state: State, issuer: Issuer, region: Region, matrix: int) -> None:
    transfer.gather(storage_of(state, issuer, region), region.places, matrix)


@inlined
def scatter(state: State, issuer: Issuer, matrix: int, region: Region) -> None:
    transfer.scatter(matrix, region.places, storage_of(state, issuer, region))
    if region.uses_void:  # which must go on reading as zero
        for cta in range(state.ctas):
            void_line = cta * state.bytes_per_cta + state.tensor_start - STRIPE_BYTES
            zero_bytes(start_of(state.memory) + void_line, LINE_BYTES)


@inlined
def doubt_upper_halves(state: State, issuer: Issuer, region: Region) -> None:
    accesses.doubt_upper_halves(state, region.footprint, origin_of(state, issuer, region))


@routine
def load_or_store(state: State, issuer: Issuer, region: Region, access: Access, host: int) -> None:
    """Moves a region to or from the matrix at a host address, as ordinary loads or stores do."""
    check(state, issuer, region, access, issuer.agent)
    if is_stopped(issuer):
        return
    record(state, issuer, region, access, issuer.agent)
    if access == Access.READ:
        gather(state, issuer, region, host)
    else:
        scatter(state, issuer, host, region)
