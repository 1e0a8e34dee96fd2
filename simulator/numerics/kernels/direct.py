"""The kernel of a direct product: a run of MMAs, which updates its accumulators where they lie.

It takes only tame values (see `workspace`), as `planes` has decoded them, and leaves all others to
the kernels of `plan`. It sums as `block_sum` does. Where `needs_rounding_mode` says so, the CPU
must round toward zero, and a plain conversion then rounds each block.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import islice
from operator import add

from tcsim.isa.formats import F32
from tcsim.numerics.arithmetic import BlockSum
from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.accumulators import Accumulators, Holding, Magnitudes
from tcsim.numerics.kernels.block_sum import (
    floor_of,
    largest_sum,
    reciprocal,
    terms_in_a_sum,
    truncated,
    unit_of,
)
from tcsim.numerics.kernels.byte_tiles import GROUP, from_bytes
from tcsim.numerics.kernels.planes import Band
from tcsim.numerics.kernels.vectors import (
    DOUBLE,
    FLOAT,
    I32,
    Value,
    Variable,
    branches,
    constant,
    loop,
)

# Offsets in the workspace: a band's C, and the sums for one panel of it.
_SAVED, _RUNNING = ws.CHAIN, ws.TOTAL
_TO_SCALES = 2048  # from those sums to a block's scales for them


def needs_rounding_mode(rule: BlockSum, is_small: bool) -> bool:
    """Returns whether the CPU must round toward zero. For a small product that costs more."""
    return not is_small or terms_in_a_sum(rule) < rule.block_size


def advance(
    rule: BlockSum,
    room: int,
    lanes: int,
    holding: Holding,
    band: int,
    is_small: bool,
    workspace: Value,
    c_storage: Value,
    c_table: Value,
    d_storage: Value,
    d_table: Value,
    top: Value,
    rows: Value,
    columns: Value,
    depth: Value,
) -> Value:
    """Multiplies A's rows from `top` on, `band` at a time, and returns how many it has done.

    It stops at the first band whose C is not tame, or whose sums may have overflowed, and leaves
    that C in D's place. There is no C if `c_table` is zero. A product that `is_small` has one
    panel, and fills the planes' `room`.
    """
    if is_small:  # which LLVM can then make the most of
        columns, depth = columns.like(lanes), depth.like(room)
    builder, has_c, tile_lanes = workspace.builder, c_table > 0, GROUP * lanes
    c = Accumulators(holding, c_storage, c_table, columns, lanes)
    d = Accumulators(holding, d_storage, d_table, columns, lanes)
    groups, done = (0, rows.like(band), GROUP), Variable(rows.like(0))

    def saved(row: Value, column: Value) -> Value:
        return workspace + _SAVED + (column * band + row * lanes) * 4

    with loop(0, rows, band) as first, builder.if_then(done.get().equals(first).ir, likely=True):
        factors = Band(workspace, top + first, band, room, lanes)
        magnitudes, adder = Magnitudes(builder, lanes), _Adder(rule, is_small, workspace, lanes)
        with loop(0, columns, lanes) as column:
            with loop(*groups) as row:
                tile = Variable(constant(builder, FLOAT, 0, tile_lanes))
                with builder.if_then(has_c.ir, likely=True):
                    tile.set(c.load(first + row, column))
                magnitudes.add(tile.get())
                saved(row, column).store(tile.get())
                _running(workspace, row, lanes).store(tile.get())
            with loop(0, depth, rule.block_size) as start:
                block = column, start, rule.block_size
                largest = factors.largest_exponents(*block, floor_of(rule, True))
                # All scales come first, so that no product has to wait for its own.
                for index, exponents in enumerate(largest.cut(band // GROUP)):
                    place = _running(workspace, rows.like(index * GROUP), lanes)
                    scale = adder.scale_for(from_bytes(exponents), place.load(FLOAT, tile_lanes))
                    (place + _TO_SCALES).store(scale)
                with loop(*groups) as row:
                    place, products = _running(workspace, row, lanes), factors.products(row, *block)
                    sums, scale = ((place + x).load(FLOAT, tile_lanes) for x in (0, _TO_SCALES))
                    place.store(adder.add_block(scale.pinned(), products, sums))
            with loop(*groups) as row:
                d.store(
                    first + row, column, _running(workspace, row, lanes).load(FLOAT, tile_lanes)
                )
        with branches(magnitudes.are_tame() & adder.is_exact()) as (tame, wild):
            with tame:
                done.set(first + band)
            with wild, loop(0, columns, lanes) as column, loop(*groups) as row:
                d.store(first + row, column, saved(row, column).load(FLOAT, tile_lanes))
    return done.get()


def _running(workspace: Value, row: Value, lanes: int) -> Value:
    """Returns the address of a tile's sums so far."""
    return workspace + _RUNNING + row * (lanes * 4)


class _Adder:
    """Emits the steps of a `BlockSum`, and watches for sums that 32 bits may not have held."""

    def __init__(self, rule: BlockSum, is_small: bool, workspace: Value, lanes: int) -> None:
        self._rule, self._cpu_cuts = rule, needs_rounding_mode(rule, is_small)
        self._in_one_sum = min(terms_in_a_sum(rule), rule.block_size)
        self._greatest = Variable(constant(workspace.builder, I32, 0, lanes))

    def scale_for(self, largest: Value, c: Value) -> Value:
        """Returns what makes a term's last bit worth one, given the products' largest exponent."""
        top = (largest << F32.fraction_bits).max(c.bitcast() & F32.infinity)
        return reciprocal(unit_of(self._rule, top))

    def add_block(self, scale: Value, products: Iterator[Value], c: Value) -> Value:
        rule = self._rule

        def added(total: Value, product: Value) -> Value:
            return (total + (product * scale).to(I32)).pinned()

        c_term = (c * scale).to(I32)
        if self._in_one_sum == rule.block_size:
            total = self._watched(reduce(added, products, c_term.pinned()))
        else:
            parts = (
                islice(products, self._in_one_sum)
                for _ in range(0, rule.block_size, self._in_one_sum)
            )
            sums = (reduce(added, part, c_term.like(0)).to(DOUBLE) for part in parts)
            total = reduce(add, sums, c_term.to(DOUBLE))
        bits = total.to(FLOAT).bitcast() if self._cpu_cuts else _toward_zero(total)
        kept = bits & -1 << F32.fraction_bits - rule.result_bits
        # Unless it is pinned here, the unit takes up registers all through the block.
        return kept.bitcast() * reciprocal(scale.pinned())

    def _watched(self, total: Value) -> Value:
        """Notes a sum that C's term may have made overflow. One that has is still large."""
        if largest_sum(self._rule) > 1 << 31:
            for sizes in total.max(0 - total).cut(GROUP):
                self._greatest.set(self._greatest.get().intrinsic("umax", sizes))
        return total

    def is_exact(self) -> Value:
        least_wrapped = (1 << 31) - (2 << self._rule.fraction_bits)
        return (self._greatest.get().intrinsic("umin", least_wrapped) < least_wrapped).all()


def _toward_zero(total: Value) -> Value:
    """Returns the bits of an integer as an f32, on a CPU that rounds to nearest."""
    return truncated(total.max(0 - total)) | total & -1 << 31
