"""A block sum of tame fp8 products that keeps few bits, at one FMA for each product.

A large positive f32 whose last bit is worth as much as a term's takes the floor of whatever is
added to it, if the CPU rounds toward zero. The cut toward zero differs from the floor only for a
negative product that loses bits, and then by one. Those products are counted in lanes of 8 bits.

A factor's *tail* is a byte with its sign on top, and below that the biased exponent of its lowest
set bit. Two tails add up to the tail of their product, so one comparison tells whether it counts.

The bytes are laid out as `byte_tiles` says, where a scaled product has its scales: A's words as
[group of rows][SLAB], and B's as [group of columns][k][column].
"""

from collections.abc import Iterator, Sequence
from operator import add

from tcsim.isa.formats import F32, Format
from tcsim.isa.instructions import Signs
from tcsim.numerics.arithmetic import BlockSum, Recipe
from tcsim.numerics.kernels import coding
from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.block_sum import floor_of, unit_and_scale
from tcsim.numerics.kernels.byte_tiles import GROUP, as_bytes, from_bytes, interleaved
from tcsim.numerics.kernels.terms import Terms
from tcsim.numerics.kernels.vectors import (
    FLOAT,
    I8,
    I32,
    Value,
    constant,
    has_mask_registers,
    joined,
    loop,
)

_PLANES = _EXPONENTS, _TAILS = [ws.SCALE_A - ws.A + plane for plane in (ws.EXPONENT, ws.VALUE)]
_NO_EXPONENT = -128  # a zero's, which keeps its products' below `floor_of`
_TAIL_BIAS, _ZERO_TAIL, _SIGN = 16, 63, -128  # every other product's tail is below a zero's
_A_AT_ONCE = 32
SLAB = 64  # values of k, for which a part of B fits the nearest cache


def suits(recipe: Recipe) -> bool:
    rule = recipe.arithmetic
    if not isinstance(rule, BlockSum) or recipe.sparse or recipe.scale or recipe.signs != Signs():
        return False
    fits = rule.block_size << rule.fraction_bits + 2 < 1 << F32.fraction_bits - 1
    is_plain = (rule.accumulator, rule.rounding) == (F32, "toward_zero") and not rule.f16_c
    has_tails = _has_tails(recipe.a) and _has_tails(recipe.b)
    return fits and is_plain and has_tails and recipe.k % _A_AT_ONCE == 0


def _has_tails(format: Format) -> bool:
    lowest = format.min_exponent - format.fraction_bits
    return format.bits == 8 and lowest >= -_TAIL_BIAS and format.max_exponent < _TAIL_BIAS


def decode(
    format: Format,
    left: bool,
    lanes: int,
    source: Value,
    stride: Value,
    rows: Value,
    columns: Value,
    target: Value,
    padded_rows: Value,
    padded_columns: Value,
) -> Value:
    """Does `coding.decode`, and also fills this module's planes."""

    def elements(row: Value, column: Value, count: int) -> Value:
        present = (row < rows).select(columns - column, 0)
        return (source + row * stride + column).load_first(I8, count, present)

    shape = rows, columns, target, padded_rows, padded_columns
    tame = coding.decode(format, coding.Reading.PLAIN, Signs(), left, source, stride, *shape)
    if left:
        with loop(0, padded_rows, GROUP) as row, loop(0, padded_columns, _A_AT_ONCE) as k:
            by_row = [_bytes_of(format, elements(row + x, k, _A_AT_ONCE)) for x in range(GROUP)]
            for plane, rows_bytes in zip(_PLANES, zip(*by_row, strict=True), strict=True):
                (target + plane + row * ws.SLAB + k * GROUP).store(interleaved(rows_bytes))
    else:
        with loop(0, padded_columns, lanes) as column, loop(0, padded_rows, 2) as k:
            place = target + (column * ws.SLAB + k * lanes) * GROUP
            bits = joined([elements(k + x, column, lanes) for x in range(2)])
            for plane, found in zip(_PLANES, _bytes_of(format, bits), strict=True):
                (place + plane).store(interleaved([found] * GROUP))
    return tame


def _bytes_of(format: Format, bits: Value) -> tuple[Value, Value]:
    """Returns the exponents and the tails of finite elements."""
    magnitude = bits & ~_SIGN
    exponent = (magnitude >> format.fraction_bits).max(1) - format.bias
    tail = exponent + _TAIL_BIAS
    for count in range(1, format.fraction_bits + 1):  # the tail sinks to each fraction bit in turn
        has_bit = (bits & 1 << format.fraction_bits - count) > 0
        tail = has_bit.select(exponent + (_TAIL_BIAS - count), tail)
    is_zero = magnitude.equals(0)
    return is_zero.select(_NO_EXPONENT, exponent), is_zero.select(_ZERO_TAIL, tail | bits & _SIGN)


def block_sum(rule: BlockSum, terms: Terms, c: Value) -> Value:
    """Emits what `block_sum.block_sum` does for tame values. The CPU must round toward zero.

    The terms must have GROUP rows.
    """
    ks, fraction_bits = range(rule.block_size), rule.fraction_bits
    largest = constant(c.builder, I8, floor_of(rule, True), c.lanes)
    for left, right in _bytes(terms, _EXPONENTS, ks):
        largest = largest.max(left.intrinsic("sadd.sat", right)).pinned()
    fields = (largest + F32.bias).intrinsic("umax", as_bytes(c.bitcast() >> F32.fraction_bits))
    top = from_bytes(fields) << F32.fraction_bits
    # Under an even larger C, every product is cut to zero all the same.
    headroom = F32.fraction_bits - fraction_bits << F32.fraction_bits
    highest = (F32.max_exponent + F32.bias << F32.fraction_bits) - headroom
    middle = top.min(highest) + (headroom | 1 << F32.fraction_bits - 1)  # no sum leaves its binade
    # As signed bytes, only negative products' tails are below this, and only if they lose a bit.
    lowest_kept = fields.intrinsic("usub.sat", F32.bias + fraction_bits - 2 * _TAIL_BIAS)
    limit = (lowest_kept.intrinsic("umin", _ZERO_TAIL) | _SIGN).pinned()
    chain, counts = middle.bitcast(), limit.like(0)
    for k, tails in zip(ks, _bytes(terms, _TAILS, ks), strict=True):
        counts = _counted(counts, add(*tails) < limit).pinned()
        left, right = terms.factors(k)
        chain = left.intrinsic("fma", right, chain).pinned()
    unit, scale = unit_and_scale(rule, top)
    total = chain.bitcast() - middle + from_bytes(counts) + (c * scale).to(I32)  # an f32 holds it
    return (total.to(FLOAT).bitcast() & -1 << F32.fraction_bits - rule.result_bits).bitcast() * unit


def _counted(counts: Value, chosen: Value) -> Value:
    """Adds one to the chosen counts, in the way that takes this CPU one instruction."""
    if not has_mask_registers():
        return counts - chosen.to(I8)
    # LLVM would widen the mask for a plain addition.
    return chosen.select(counts.intrinsic("uadd.sat", 1), counts)


def _bytes(terms: Terms, plane: int, ks: Sequence[int]) -> Iterator[tuple[Value, Value]]:
    """Yields A's and B's bytes of a plane, for each product."""
    lanes = terms.lanes
    in_a = (terms.a + plane + terms.row * ws.SLAB + terms.start * GROUP).opaque()
    in_b = (terms.b + plane + (terms.column * ws.SLAB + terms.start * lanes) * GROUP).opaque()
    for k in ks:
        left = (in_a + k * GROUP).load(I32, 0).spread(lanes).bitcast(I8)
        yield left, (in_b + k * lanes * GROUP).load(I8, GROUP * lanes)
