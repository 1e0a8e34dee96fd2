"""tcgen05.alloc, dealloc and relinquish_alloc_permit.

Tensor memory is allocated in blocks of 32 columns. With cta_group::2, both CTAs run each
instruction. The first acts for both, and leaves a record (an "offer") that turns the other's
matching instruction into a no-op. So a `Machine`'s caller may omit the second call.
"""

from collections.abc import Iterator, Sequence

from tcsim.fragments.spaces import CELL_BITS, COLUMNS, LANES
from tcsim.isa.errors import InvalidOperand
from tcsim.machine import accesses
from tcsim.machine.accesses import add_bytes, locate
from tcsim.machine.causes import Cause, Notice
from tcsim.machine.contents import forget_written
from tcsim.machine.faults import NO_SITE, Access, Issuer, Operand, is_stopped, report
from tcsim.machine.findings import Site
from tcsim.machine.footprints import LINE_BYTES, WHOLE_LINE, add_line
from tcsim.machine.incidents import allocations_of
from tcsim.machine.instructions.cta_groups import check_group, record_group
from tcsim.machine.regions import first_cta
from tcsim.machine.rules import Rule
from tcsim.machine.shadow import BY_STORE
from tcsim.machine.state import BLOCK_COLUMNS, BLOCKS, Block, State
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import bit_count, lowest_bit, poke
from tcsim.numerics.routines import routine

NO_ADDRESS = 0
ADDRESS_BYTES = 4
_NO_BLOCK = -1
_COLUMNS_PER_LINE = 8 * LINE_BYTES // CELL_BITS

_BAD_SIZE = Cause(
    InvalidOperand,
    f"columns = {{value}}: it must be a power of two from {BLOCK_COLUMNS} to {COLUMNS}.",
)
_RELINQUISHED = Cause(
    Rule.BAD_ALLOCATION, "comes after {other}. Relinquish only after the CTA's last allocation."
)
_GROWS = Cause(
    Rule.BAD_ALLOCATION,
    "asks for {value} columns after {other} asked for {expected}. Requests must not grow.",
)
NO_ROOM = Cause(
    Rule.DEADLOCK,
    f"waits for {{value}} columns, while this CTA holds {{expected}} of the {COLUMNS}.",
)
_NOT_HELD = Cause(
    Rule.BAD_ALLOCATION,
    "frees {value} columns at {address:#x}, but its allocations are {allocations}.",
)


@inlined
def holds_columns(state: State) -> bool:
    held = 0
    for cta in range(state.ctas):
        held |= state.allocators[cta].held_blocks
    return held != 0


def leaks(state: State, sites: Sequence[Site]) -> Iterator[Notice]:
    """Yields a finding for each allocation that is still held when a kernel ends."""
    for cta in range(state.ctas):
        for start, size, site in allocations_of(state, cta):
            what = f"took {size} columns at {start:#x} that are never freed. Use tcgen05.dealloc."
            yield Notice(Rule.TMEM_LEAK, sites[site], what)


@inlined
def _block(state: State, cta: int, block: int) -> Block:
    return state.blocks[cta * BLOCKS + block]


@inlined
def _blocks_from(block: int, columns: int) -> int:
    """Returns a mask of the blocks that an allocation takes."""
    return (1 << columns // BLOCK_COLUMNS) - 1 << block


@inlined
def _is_a_size(columns: int) -> bool:
    return BLOCK_COLUMNS <= columns <= COLUMNS and bit_count(columns) == 1


@internal
def _check_request(state: State, issuer: Issuer, cta_group: int, columns: int) -> bool:
    check_group(state, issuer, cta_group)
    if not _is_a_size(columns):
        report(issuer, _BAD_SIZE, value=columns)
    return not is_stopped(issuer)


@routine
def alloc(state: State, issuer: Issuer, cta_group: int, columns: int, address: int) -> int:
    """Allocates columns and returns the first. It also stores that at `address`, if given."""
    if not _check_request(state, issuer, cta_group, columns):
        return 0
    host, footprint, agent = 0, state.footprint, issuer.agent
    if address != NO_ADDRESS:
        host = locate(state, issuer, 0, address, ADDRESS_BYTES, ADDRESS_BYTES, True)
        add_bytes(state, footprint, host, ADDRESS_BYTES)
        accesses.check(state, issuer, footprint, 0, Access.WRITE, agent, 0, Operand.NONE, BY_STORE)
    block = _NO_BLOCK
    if not is_stopped(issuer):
        block = _oldest_offer(state, issuer.cta, columns)
        if block == _NO_BLOCK:
            block = _allocate(state, issuer, cta_group, columns)
        else:
            _drop_offers(state, issuer.cta, _block(state, issuer.cta, block).alloc_offer)
    first_column = max(block, 0) * BLOCK_COLUMNS
    if not is_stopped(issuer):
        record_group(state, issuer, cta_group)
        if host:
            accesses.record(state, issuer, footprint, 0, Access.WRITE, agent, BY_STORE)
            poke(host, ADDRESS_BYTES, first_column)
    footprint.count = 0
    return first_column


@internal
def must_wait(state: State, issuer: Issuer, cta_group: int, columns: int) -> bool:
    """Returns whether a request is legal, but has to wait until some columns are freed."""
    own = state.allocators[issuer.cta]
    if own.relinquished or 0 < own.smallest_request < columns or not _is_a_size(columns):
        return False
    if first_cta(issuer, cta_group == 2) + cta_group > state.ctas:
        return False
    is_offered = _oldest_offer(state, issuer.cta, columns) != _NO_BLOCK
    return not is_offered and _first_fit(state, issuer, cta_group, columns) == BLOCKS


@internal
def _first_fit(state: State, issuer: Issuer, cta_group: int, columns: int) -> int:
    """Returns the first aligned block with room in all CTAs of the group, or else BLOCKS."""
    taken, first = 0, first_cta(issuer, cta_group == 2)
    for cta in range(first, first + cta_group):
        taken |= state.allocators[cta].held_blocks
    block = 0
    while block < BLOCKS and taken & _blocks_from(block, columns):
        block += columns // BLOCK_COLUMNS
    return block


@internal
def _allocate(state: State, issuer: Issuer, cta_group: int, columns: int) -> int:
    """Allocates columns in all CTAs of the group, and returns their first block."""
    own, first = state.allocators[issuer.cta], first_cta(issuer, cta_group == 2)
    if own.relinquished:
        report(issuer, _RELINQUISHED, other_site=own.relinquish_site)
    if 0 < own.smallest_request < columns:
        smallest, site = own.smallest_request, own.smallest_site
        report(issuer, _GROWS, value=columns, expected=smallest, other_site=site)
    block = _first_fit(state, issuer, cta_group, columns)
    if block == BLOCKS:
        held = bit_count(own.held_blocks) * BLOCK_COLUMNS
        site = _block(state, issuer.cta, lowest_bit(own.held_blocks)).site if held else NO_SITE
        report(issuer, NO_ROOM, value=columns, expected=held, other_site=site)
    if block == BLOCKS or is_stopped(issuer):
        return _NO_BLOCK
    for cta in range(first, first + cta_group):
        allocator, entry = state.allocators[cta], _block(state, cta, block)
        allocator.held_blocks |= _blocks_from(block, columns)
        entry.columns, entry.site = columns, issuer.site
        if not 0 < allocator.smallest_request <= columns:
            allocator.smallest_request, allocator.smallest_site = columns, issuer.site
        if cta != issuer.cta:
            allocator.offers += 1
            entry.alloc_offer = allocator.offers
    return block


@internal
def _oldest_offer(state: State, cta: int, columns: int) -> int:
    """Returns the block of the oldest such allocation that the other CTA made for the pair."""
    found, oldest = _NO_BLOCK, state.allocators[cta].offers + 1
    for block in range(BLOCKS):
        entry = _block(state, cta, block)
        if entry.columns == columns and 0 < entry.alloc_offer < oldest:
            found, oldest = block, entry.alloc_offer
    return found


@internal
def _drop_offers(state: State, cta: int, taken: int) -> None:
    """Drops the offer that a CTA has taken, and the older ones that it has passed over."""
    for block in range(BLOCKS):
        entry = _block(state, cta, block)
        if entry.alloc_offer <= taken:
            entry.alloc_offer = 0
        if entry.dealloc_offer <= taken:
            entry.dealloc_offer = 0


@routine
def dealloc(state: State, issuer: Issuer, cta_group: int, columns: int, address: int) -> None:
    """Frees the columns at an address in tensor memory."""
    if not _check_request(state, issuer, cta_group, columns):
        return
    block = address // BLOCK_COLUMNS
    starts_a_block = address % BLOCK_COLUMNS == 0 and block < BLOCKS
    entry = _block(state, issuer.cta, block % BLOCKS)
    if starts_a_block and entry.dealloc_offer and entry.freed_columns == columns:
        _drop_offers(state, issuer.cta, entry.dealloc_offer)
    elif starts_a_block and entry.columns == columns:
        _free(state, issuer, cta_group, block, columns)
    else:
        report(issuer, _NOT_HELD, value=columns, address=address)
    if not is_stopped(issuer):
        record_group(state, issuer, cta_group)


@internal
def _free(state: State, issuer: Issuer, cta_group: int, block: int, columns: int) -> None:
    first, footprint = first_cta(issuer, cta_group == 2), state.footprint
    lines = columns // _COLUMNS_PER_LINE
    for lane in range(cta_group * LANES):
        start = _first_line(state, first + lane // LANES, lane % LANES, block)
        for line in range(start, start + lines):
            add_line(footprint, line, WHOLE_LINE)
    footprint.in_tensor_memory = True
    agent = issuer.agent
    # Freeing counts as a write, so that work which still uses these columns is reported.
    accesses.check(state, issuer, footprint, 0, Access.WRITE, agent, 0, Operand.NONE, BY_STORE)
    footprint.count, footprint.in_tensor_memory = 0, False
    if is_stopped(issuer):
        return
    for cta in range(first, first + cta_group):
        allocator, entry = state.allocators[cta], _block(state, cta, block)
        allocator.held_blocks &= ~_blocks_from(block, columns)
        entry.columns = entry.alloc_offer = entry.dealloc_offer = 0
        if cta != issuer.cta:
            allocator.offers += 1
            entry.dealloc_offer, entry.freed_columns = allocator.offers, columns
        if not allocator.has_raw_view:
            for lane in range(LANES):
                forget_written(state.shadow, _first_line(state, cta, lane, block), lines)


@inlined
def _first_line(state: State, cta: int, lane: int, block: int) -> int:
    start = cta * state.bytes_per_cta + state.tensor_start
    return start // LINE_BYTES + (lane * COLUMNS + block * BLOCK_COLUMNS) // _COLUMNS_PER_LINE


@routine
def relinquish(state: State, issuer: Issuer, cta_group: int) -> None:
    check_group(state, issuer, cta_group)
    if is_stopped(issuer):
        return
    record_group(state, issuer, cta_group)
    first = first_cta(issuer, cta_group == 2)
    for cta in range(first, first + cta_group):
        allocator = state.allocators[cta]
        allocator.relinquished, allocator.relinquish_site = True, issuer.site
