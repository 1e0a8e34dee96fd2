"""Reads an instruction's registers and addresses."""

from operator import or_

import numpy as np

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.address_space import (
    RANK_SHIFT,
    SEGMENT_SHIFT,
    WINDOW_BITS,
    Space,
    shared_address,
)
from tcsim.machine.lane_vectors import holding, put
from tcsim.numerics.jit import inlined
from tcsim.numerics.kernels.inline import emitted
from tcsim.numerics.kernels.vectors import I64, Value, branches
from tcsim.numerics.raw import call, start_of, view
from tcsim.numerics.records import Int64s
from tcsim.numerics.routines import routine
from tcsim.ptx.engine.cluster import Cluster, Warp
from tcsim.ptx.engine.ops import LOW_WORD, ROW_BYTES, Address

# The rows of `Cluster.scalar_rows`. A combining kernel replaces the old value by the new one.
OLD, OPERAND, REPLACEMENT, SAVED = range(4)
SCALAR_OFFSETS = np.array([OLD, OLD, OPERAND, REPLACEMENT], np.int32) * np.int32(ROW_BYTES)
_NOT_GLOBAL = Space.CLUSTER_SHARED, Space.LOCAL
_ABOVE_NOT_GLOBAL = max(_NOT_GLOBAL) + 1 << SEGMENT_SHIFT


@inlined
def register(warp: Warp, row: int) -> Int64s:
    """Returns a register's lanes."""
    return view(warp.registers + row * ROW_BYTES, WARP_SIZE, np.int64)


@inlined
def word_of(warp: Warp, row: int, lane: int) -> int:
    """Returns one lane of a 32-bit register, unsigned."""
    return int(register(warp, row)[lane] & LOW_WORD)


@inlined
def has_lane(lanes: int, lane: int) -> bool:
    return lanes >> lane & 1 != 0


@inlined
def true_lanes(predicate: Int64s) -> int:
    return holding((predicate, 1, 1))


@inlined
def set_lanes(row: Int64s, lanes: int, value: int) -> None:
    put((row, lanes, value))


@inlined
def lane_addresses(cluster: Cluster, warp: Warp, operand: Address, index: int) -> Int64s:
    """Returns each lane's generic address, which stays in `State.lane_addresses[index]`."""
    find_addresses(cluster, warp, operand, index)
    return cluster.state.lane_addresses[index]  # type: ignore[no-any-return]


@routine
def find_addresses(cluster: Cluster, warp: Warp, operand: Address, index: int) -> None:
    """Puts each lane's generic address into `State.lane_addresses[index]`."""
    base, found = register(warp, operand.base), start_of(cluster.state.lane_addresses[index])
    width = LOW_WORD if operand.narrow else -1
    _make_generic((base, operand.offset, width, operand.space, warp.issuer.cta, found))


@emitted
def _make_generic(
    base: Value, offset: Value, width: Value, space: Value, cta: Value, found: Value
) -> None:
    """Stores the generic addresses. One that cannot be of its space goes to a spare segment."""
    address = base.load(I64, WARP_SIZE) + offset & width
    own_window, rank_bits = cta << RANK_SHIFT | shared_address(0, 0), LOW_WORD & -1 << RANK_SHIFT

    def in_window() -> Value:
        return address & LOW_WORD | space << SEGMENT_SHIFT

    kinds = (space.equals(int(x)) for x in (Space.GLOBAL, Space.OWN_SHARED, Space.GENERIC))
    with branches(*kinds) as (is_global, is_own_shared, is_generic, is_other):
        with is_global:
            found.store(address)
            some_are_low = (address - _ABOVE_NOT_GLOBAL).folded(or_) < 0
            with base.builder.if_then(some_are_low.ir, likely=False):
                window, to_window = address >> WINDOW_BITS, SEGMENT_SHIFT - WINDOW_BITS
                shared, local = (window.equals(x << to_window) for x in _NOT_GLOBAL)
                found.store((shared | local).select(in_window(), address))
        with is_own_shared:
            own = address & (1 << RANK_SHIFT) - 1 | own_window
            found.store(own)
            some_differ = ((address ^ own_window).folded(or_) & rank_bits) > 0
            with base.builder.if_then(some_differ.ir, likely=False):
                rank = (address & LOW_WORD) >> RANK_SHIFT
                found.store((rank.equals(0) | rank.equals(cta)).select(own, in_window()))
        with is_generic:
            found.store(address)
        with is_other:
            found.store(in_window())


@inlined
def combine(cluster: Cluster, kernel: int, lanes: int) -> None:
    """Runs a scalar kernel of `scalar.combining` on those lanes of `Cluster.scalar_rows`."""
    call(kernel, (start_of(cluster.scalar_rows), start_of(cluster.scalar_offsets), lanes))
