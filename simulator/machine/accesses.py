"""Checked access to memory: where an address lies, and whether touching it breaks a rule.

An instruction first checks all of its accesses, and records them only if none was refused.
"""

from tcsim.isa.evidence import Evidence
from tcsim.machine.address_space import (
    WINDOW_BITS,
    Mapping,
    Space,
    is_shared,
    rank_of,
    shared_offset,
    window_of,
)
from tcsim.machine.causes import Cause, assumption
from tcsim.machine.contents import first_line_of_another_swizzle, first_unwritten_byte, note_written
from tcsim.machine.faults import Access, Issuer, Operand, is_stopped, report
from tcsim.machine.footprints import (
    LINE_BYTES,
    STRIPE_LINES,
    Footprint,
    add_line,
    first_line_of,
)
from tcsim.machine.marking import mark
from tcsim.machine.ordering import find_conflict
from tcsim.machine.rules import Rule
from tcsim.machine.shadow import BY_STORE, WRITER_BITS
from tcsim.machine.state import State
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import peek, start_of, zero_bytes
from tcsim.numerics.routines import routine

_CELL_BYTES = 4
_STARTS_AT = "in {thread} starts at {target}"
_OUT_OF_BOUNDS = Cause(Rule.OUT_OF_BOUNDS, _STARTS_AT + "; it spans {size} bytes.{pointer_advice}")
_READ_ONLY = Cause(Rule.OUT_OF_BOUNDS, _STARTS_AT + " and is read-only.")
_MISALIGNED = Cause(
    Rule.MISALIGNED, _STARTS_AT + "; the address must be a multiple of {expected} bytes."
)
_UNWRITTEN = Cause(
    Rule.UNWRITTEN_READ,
    "{does} {place}, which nothing has written. A GPU gives whatever was left there.",
)
_OTHER_SWIZZLE = Cause(
    Rule.SWIZZLE_MISMATCH,
    "{does} {place}, with swizzle {expected_writer}, but {other} wrote it with swizzle {writer}. "
    "The two must agree.",
)
_UPPER_HALF = assumption(
    Evidence(
        "assumed", "no source says what a 16-bit write leaves there, and tcsim keeps the old bits"
    ),
    "What {operation} reads in a cell's upper half",
)


@routine
def locate(
    state: State, issuer: Issuer, lane: int, address: int, size: int, alignment: int, writes: bool
) -> int:
    """Returns where the bytes at a generic address lie in this process.

    Bytes that have no place are reported, and get the void, which holds zeros.
    """
    if not address & alignment - 1:
        rank, offset, recent = rank_of(address), shared_offset(address), state.recent_mapping
        if is_shared(address):
            if rank < state.ctas and state.shared_start <= offset <= state.shared_end - size:
                return start_of(state.memory) + rank * state.bytes_per_cta + offset
        elif _admits(recent, address, size, writes):
            return recent.host + address - recent.start
    return _search(state, issuer, lane, address, size, alignment, writes)


@routine
def _search(
    state: State, issuer: Issuer, lane: int, address: int, size: int, alignment: int, writes: bool
) -> int:
    """Does the rest of `locate`: local memory, a mapping other than the last one, or a fault."""
    cause, offset = _OUT_OF_BOUNDS, address & (1 << WINDOW_BITS) - 1
    if address & alignment - 1:
        cause = _MISALIGNED
    elif window_of(address) == Space.LOCAL:
        if offset + size <= state.local_bytes:
            return issuer.local_memory + lane * state.local_bytes + offset
    elif find_mapping(state, address, size, writes):
        return state.recent_mapping.host + address - state.recent_mapping.start
    elif writes and find_mapping(state, address, size, False):
        cause = _READ_ONLY
    report(issuer, cause, lane=lane, address=address, size=size, expected=alignment)
    zero_bytes(void_of(state), min(size, len(state.void)))
    return void_of(state)


@routine
def find_mapping(state: State, address: int, size: int, writes: bool) -> bool:
    """Returns whether a mapping has those bytes, and if so makes it `State.recent_mapping`.

    A write to a guarded mapping is noted in `State.refused_host`, which ends the run.
    """
    recent = state.recent_mapping
    if _admits(recent, address, size, writes):
        return True
    index = _last_mapping_from(state, address)
    while index >= 0 and state.mappings[index].reach - size >= address:
        found = state.mappings[index]
        if _admits(found, address, size, writes):
            recent.start, recent.end, recent.host = found.start, found.end, found.host
            recent.writable, recent.is_input = found.writable, found.is_input
            return True
        if found.is_guarded and _admits(found, address, size, False):
            state.refused_host = found.host + address - found.start
        index -= 1
    return False


@inlined
def _admits(mapping: Mapping, address: int, size: int, writes: bool) -> bool:
    return mapping.start <= address <= mapping.end - size and (mapping.writable or not writes)


@inlined
def is_in_an_input(state: State, address: int, size: int) -> bool:
    """Returns whether the bytes that have just been located lie in an input of the launch."""
    return state.recent_mapping.is_input and _admits(state.recent_mapping, address, size, False)


@inlined
def _last_mapping_from(state: State, address: int) -> int:
    """Returns the index of the last mapping that starts at or before an address, or -1."""
    low, high = 0, len(state.mappings)
    while low < high:
        middle = (low + high) // 2
        if state.mappings[middle].start <= address:
            low = middle + 1
        else:
            high = middle
    return low - 1


@inlined
def void_of(state: State) -> int:
    return start_of(state.void)


@inlined
def add_bytes(state: State, footprint: Footprint, host: int, size: int) -> None:
    """Adds bytes of one line to a footprint, if that host address lies in shared memory."""
    byte = host - start_of(state.memory)
    if 0 <= byte < len(state.memory):
        mask = (1 << min(size, LINE_BYTES)) - 1 << byte % LINE_BYTES
        add_line(footprint, byte // LINE_BYTES, mask)


@inlined
def touch(state: State, issuer: Issuer, footprint: Footprint, access: Access, agent: int) -> None:
    """Checks and records an access by one of the scratch footprints, and empties that."""
    touch_as_copy(state, issuer, footprint, access, agent, BY_STORE)


@routine
def touch_as_copy(
    state: State, issuer: Issuer, footprint: Footprint, access: Access, agent: int, writer: int
) -> None:
    """Does the same as `touch` for a copy. `writer` is its index in shadow.WRITERS."""
    if footprint.count:
        check(state, issuer, footprint, 0, access, agent, 0, Operand.NONE, writer)
        if not is_stopped(issuer):
            record(state, issuer, footprint, 0, access, agent, writer)
        footprint.count = 0


@routine
def check(
    state: State,
    issuer: Issuer,
    footprint: Footprint,
    origin: int,
    access: Access,
    agent: int,
    follows: int,
    operand: Operand,
    writer: int,
) -> bool:
    """Reports the rules that an access breaks, and returns whether it breaks none.

    It changes nothing. The footprint's lines are counted from the line `origin`. `follows` has a
    bit for each role that the access is pipelined after. `writer` is the index in shadow.WRITERS
    of the swizzle that a read expects, if it expects one.
    """
    pair, conflict, shadow = state.pair, state.conflict, state.shadow
    pair.access, pair.agent, pair.follows = access, agent, follows
    pair.in_tensor_memory = footprint.in_tensor_memory
    find_conflict(shadow, state.clocks, issuer, footprint, origin, pair, conflict)
    if conflict.rank:
        report(
            issuer,
            conflict.cause,
            access=access,
            operand=operand,
            byte=conflict.first_byte,
            size=conflict.end_byte - conflict.first_byte,
            other_site=conflict.earlier_site,
            other_agent=conflict.earlier_agent,
            other_access=conflict.earlier_access,
        )
    if access not in (Access.READ, Access.POLL):
        return not conflict.rank
    unwritten = first_unwritten_byte(shadow, footprint, origin)
    if unwritten >= 0:
        report(issuer, _UNWRITTEN, operand=operand, byte=unwritten)
    line = first_line_of_another_swizzle(shadow, footprint, origin, writer)
    if line >= 0:
        report(
            issuer,
            _OTHER_SWIZZLE,
            operand=operand,
            byte=line * LINE_BYTES,
            value=shadow.writers[line] & (1 << WRITER_BITS) - 1,
            expected=writer,
            other_site=shadow.writers[line] >> WRITER_BITS,
        )
    if shadow.has_doubts and _reads_a_doubted_half(state, footprint, origin):
        report(issuer, _UPPER_HALF)
    return not conflict.rank and unwritten < 0 and line < 0


@routine
def record(
    state: State,
    issuer: Issuer,
    footprint: Footprint,
    origin: int,
    access: Access,
    agent: int,
    writer: int,
) -> None:
    """Remembers an access. `writer` says how a write was made, as an index of shadow.WRITERS."""
    marked_as = Access.WRITE if access == Access.REWRITE else access
    mark(state.shadow, issuer, footprint, origin, marked_as, agent, state.clocks.now[agent])
    if marked_as in (Access.WRITE, Access.ATOMIC):
        note_written(state.shadow, footprint, origin, issuer.site, writer)


@routine
def doubt_upper_halves(state: State, footprint: Footprint, origin: int) -> None:
    """Notes that a write to the lower halves of cells may have changed their upper halves."""
    shadow = state.shadow
    shadow.has_doubts = True
    for index in range(footprint.count * STRIPE_LINES):
        entry, number = divmod(index, STRIPE_LINES)
        line = origin + first_line_of(footprint, entry) + number
        upper_halves = footprint.masks[entry, number] << 2
        shadow.written[line] |= upper_halves
        shadow.doubted[line] |= upper_halves
        for offset in range(0, LINE_BYTES, _CELL_BYTES):
            if upper_halves >> offset & 0xF:
                byte = line * LINE_BYTES + offset
                shadow.doubted_cells[byte // _CELL_BYTES] = _cell_at(state, byte)


@internal
def _reads_a_doubted_half(state: State, footprint: Footprint, origin: int) -> bool:
    """Returns whether it does. A cell that has changed since was written through a raw view."""
    shadow = state.shadow
    for index in range(footprint.count * STRIPE_LINES):
        entry, number = divmod(index, STRIPE_LINES)
        line = origin + first_line_of(footprint, entry) + number
        doubted = shadow.doubted[line] & footprint.masks[entry, number]
        for offset in range(0, LINE_BYTES if doubted else 0, _CELL_BYTES):
            byte = line * LINE_BYTES + offset
            unchanged = shadow.doubted_cells[byte // _CELL_BYTES] == _cell_at(state, byte)
            if doubted >> offset & 0xF and unchanged:
                return True
    return False


@inlined
def _cell_at(state: State, byte: int) -> int:
    return peek(start_of(state.memory) + byte, _CELL_BYTES)
