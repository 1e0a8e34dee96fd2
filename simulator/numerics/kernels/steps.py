"""The kernel that takes a panel of accumulators through a slab of K, one step at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from tcsim.isa.formats import F64
from tcsim.numerics.arithmetic import (
    F64_DEFAULT_NAN,
    F64_QUIET_BIT,
    AmdSum,
    Arithmetic,
    BlockSum,
    DoubleChain,
    IntegerSum,
    RunSum,
    ScalarChain,
    SingleChain,
    TreeSum,
    WidenedFp8,
)
from tcsim.numerics.kernels import amd_sums, floors
from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.block_sum import block_sum, run_sum
from tcsim.numerics.kernels.byte_tiles import GROUP
from tcsim.numerics.kernels.floats import exponent_of, round_to_nearest
from tcsim.numerics.kernels.terms import Terms
from tcsim.numerics.kernels.vectors import (
    DOUBLE,
    FLOAT,
    I32,
    LANES,
    Value,
    Variable,
    branches,
    joined,
    loop,
)

_SCALAR_STEP = 4
_INTEGER_UNROLL = 16


def step_length(rule: Arithmetic, k: int) -> int:
    """Returns the number of products in one step, which divides the instruction's K."""
    if isinstance(rule, TreeSum):  # it flushes C only as an instruction starts
        return k
    if isinstance(rule, BlockSum | AmdSum):
        return rule.block_size
    match rule:
        case WidenedFp8():
            return 2 * rule.half.block_size
        case RunSum():
            return rule.run * rule.block.block_size
        case IntegerSum():
            return rule.block_size if rule.saturate else math.gcd(_INTEGER_UNROLL, k)
    return math.gcd(_SCALAR_STEP, k)


def advance(
    rule: Arithmetic,
    length: int,
    sparse: bool,
    scales_per_step: int,
    lanes: int,
    adds_floors: bool,
    workspace: Value,
    panel: Value,
    rows: Value,
    columns: Value,
    depth: Value,
    tame_operands: Value,
) -> None:
    """Emits the loops that add `depth` products, `length` at a time, to each accumulator."""
    type = DOUBLE if rule.accumulator is F64 else FLOAT if rule.accumulator.is_float else I32
    size = max(rule.accumulator.itemsize, 4)
    picks = workspace + ws.PICKS if sparse else None

    def walk(row: Value, column: Value, total: Variable, tame: bool) -> None:
        with loop(0, depth, length) as start:
            terms = Terms(workspace + ws.A, workspace + ws.B, row, column, start, lanes, picks)
            scales = Terms(
                workspace + ws.SCALE_A,
                workspace + ws.SCALE_B,
                row,
                column,
                start // length * scales_per_step,
                lanes,
            )
            total.set(_step(rule, range(length), terms, total.get(), tame, scales, scales_per_step))

    @contextmanager
    def accumulators(row: Value, column: Value, count: int) -> Iterator[Variable]:
        places = [panel + ((row + x) * LANES + column) * size for x in range(count)]
        total = Variable(joined([place.load(type, lanes) for place in places]))
        yield total
        for place, in_row in zip(places, total.get().cut(count), strict=True):
            place.store(in_row)

    def are_tame(total: Variable) -> Value:
        return (tame_operands > 0) & is_tame(total.get()).all()

    def take(row: Value, column: Value) -> None:
        with accumulators(row, column, ws.ROW_GROUP) as total:
            if not isinstance(rule, BlockSum | WidenedFp8 | DoubleChain | AmdSum):
                walk(row, column, total, tame=True)  # these adders have one path for all values
                return
            # A block sum keeps a NaN, whatever it adds to it.
            is_settled = total.get().is_nan().all() & isinstance(rule, BlockSum)
            if adds_floors:  # `take_by_floors` has done the tame tiles
                with panel.builder.if_then((~is_settled).ir):
                    walk(row, column, total, tame=False)
                return
            with branches(are_tame(total), is_settled) as (fast, settled, general):
                with settled:
                    pass
                with fast:
                    walk(row, column, total, tame=True)
                with general:
                    walk(row, column, total, tame=False)

    def take_by_floors(rule: BlockSum, row: Value, column: Value) -> None:
        with accumulators(row, column, GROUP) as total:
            is_quick = are_tame(total)
            with loop(0, is_quick.select(depth, 0), length) as start:
                a, b = workspace + ws.A, workspace + ws.B
                terms = Terms(a, b, row, column, start, lanes, rows=GROUP)
                total.set(floors.block_sum(rule, terms, total.get()))
        with loop(row, is_quick.select(row, row + GROUP), ws.ROW_GROUP) as some:
            take(some, column)

    # Columns go outside, so that their part of B stays in the nearest cache.
    with loop(0, columns, lanes) as column, loop(0, rows, row_group(adds_floors)) as row:
        if adds_floors and isinstance(rule, BlockSum):
            take_by_floors(rule, row, column)
        else:
            take(row, column)


def row_group(adds_floors: bool) -> int:
    """Returns how many rows `advance` takes at once, to which their number must be padded."""
    return GROUP if adds_floors else ws.ROW_GROUP


def is_tame(c: Value) -> Value:
    if c.element == DOUBLE:
        return ~c.is_nan()
    low, high = ws.TAME_ACCUMULATOR
    return c.equals(0) | (exponent_of(c) >= low) & (exponent_of(c) <= high)


def _step(
    rule: Arithmetic,
    ks: range,
    terms: Terms,
    c: Value,
    tame: bool,
    scales: Terms,
    scales_per_step: int,
) -> Value:
    if isinstance(rule, AmdSum):
        return amd_sums.step(rule, terms, ks, c, tame)
    match rule:
        case BlockSum():
            return block_sum(rule, terms, ks, c, tame, scales if scales_per_step else None)
        case RunSum():
            return run_sum(rule, terms, c, scales, scales_per_step)
        case WidenedFp8():
            first = block_sum(rule.half, terms, [k for k in ks if k % 4 < 2], c.like(0), tame, None)
            both = block_sum(rule.half, terms, [k for k in ks if k % 4 >= 2], first, tame, None)
            # f32 has over twice f16's bits, so rounding to f32 first changes nothing.
            return round_to_nearest(both + c, rule.accumulator)
        case ScalarChain():
            for start in ks[:: rule.length]:
                chain = c.like(float(rule.start))
                for k in ks[start : start + rule.length]:
                    chain = chain + terms.product(k, ws.VALUE)
                c = chain + c
            return round_to_nearest(c, rule.accumulator)
        case SingleChain():
            for k in ks:
                left, right = terms.factors(k)
                c = left.intrinsic("fma", right, c)
            return c
        case DoubleChain():
            for k in ks:
                c = _double_fma(*terms.factors(k, type=DOUBLE), c, tame)
            return c
        case IntegerSum():
            return _integer_sum(rule, terms, ks, c)


def _double_fma(a: Value, b: Value, c: Value, tame: bool) -> Value:
    """Returns a * b + c in the rounding mode that the driver has set, with the GPU's NaNs."""
    result = a.intrinsic("fma", b, c)
    if tame:
        return result
    bits = result.is_nan().select(F64_DEFAULT_NAN, result.bitcast())
    for operand in (a, c, b):
        bits = operand.is_nan().select(operand.bitcast() | F64_QUIET_BIT, bits)
    return bits.bitcast()


def _integer_sum(rule: IntegerSum, terms: Terms, ks: range, c: Value) -> Value:
    """Adds the products to C. They are summed in f32, whose multiplier is the fastest.

    That is exact, because no block's sum reaches 2^24.
    """
    total = c.to(FLOAT).like(0)
    for k in ks:
        left, right = terms.factors(k)
        total = total + abs(left - right) if rule.xor else left.intrinsic("fmuladd", right, total)
    return c.intrinsic("sadd.sat", total.to(I32)) if rule.saturate else c + total.to(I32)
