"""A block sum of tame fp8 products that keeps few bits, at two FMAs for each product.

An f32 whose last bit is worth as much as a term's drops the rest of whatever is added to it, if
the CPU rounds toward zero. That cuts only magnitudes correctly. So one such sum takes every
product's magnitude, another takes those of the positive products, and their difference has the sum.

The planes lie where a scaled product has its scales. A's are [row][SLAB]. B's values are
[group of columns][k][part][column], and its exponents [group of columns][k / 4][column][4].
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from tcsim.isa.formats import F32, Format
from tcsim.isa.instructions import Signs
from tcsim.numerics.arithmetic import BlockSum, Recipe
from tcsim.numerics.kernels import coding
from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.block_sum import finish_tame, top_of
from tcsim.numerics.kernels.floats import power_of_two
from tcsim.numerics.kernels.terms import Terms
from tcsim.numerics.kernels.vectors import FLOAT, I8, I16, I32, I64, LANES, Value, joined, loop

# The parts of an element of B: its magnitude, that if it is positive, and that if it is negative.
_PARTS, _POSITIVE = range(3), 1
# A's planes: its magnitudes, the offset of the part of B that has its sign, and its exponents.
_MAGNITUDES, _SIDES, _EXPONENTS = ws.VALUE, ws.SIGNIFICAND, ws.EXPONENT
_TO_OWN_PLANES = ws.SCALE_A - ws.A
_NO_EXPONENT, _LEAST_SUM = -64, -32  # exponents are bytes; a product with a zero has less than this
_IN_A_WORD = 4
_A_AT_ONCE = 16
_CACHED_ELEMENTS = 1024  # of B, whose parts then fit the nearest cache


def suits(recipe: Recipe) -> bool:
    rule = recipe.arithmetic
    if not isinstance(rule, BlockSum) or recipe.sparse or recipe.scale or recipe.signs != Signs():
        return False
    fits = rule.block_size << rule.fraction_bits + 2 <= 1 << F32.fraction_bits
    is_plain = (rule.accumulator, rule.rounding) == (F32, "toward_zero") and not rule.f16_c
    fits &= rule.block_size % _IN_A_WORD == 0
    return fits and is_plain and recipe.a.bits == recipe.b.bits == 8 and recipe.k % _A_AT_ONCE == 0


def slab_for(lanes: int) -> int:
    return _CACHED_ELEMENTS // lanes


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
    """Does `coding.decode`, and then fills this module's planes from the usual ones."""
    shape = rows, columns, target, padded_rows, padded_columns
    tame = coding.decode(format, coding.Reading.PLAIN, Signs(), left, source, stride, *shape)
    (_recode_a if left else _recode_b)(lanes, target, padded_rows, padded_columns)
    return tame


def _recode_a(lanes: int, usual: Value, rows: Value, depth: Value) -> None:
    own = usual + _TO_OWN_PLANES
    with loop(0, rows) as row, loop(0, depth, _A_AT_ONCE) as k:
        index = row * ws.SLAB + k
        value = (usual + ws.VALUE + index * 4).load(FLOAT, _A_AT_ONCE)
        exponent = (usual + ws.EXPONENT + index * 4).load(I32, _A_AT_ONCE).shift_signed(16)
        (own + _MAGNITUDES + index * 4).store(abs(value))
        (own + _SIDES + index * 4).store(((value.bitcast() >> 31) + _POSITIVE) * (4 * lanes))
        (own + _EXPONENTS + index).store(exponent.max(_NO_EXPONENT).to(I8))


def _recode_b(lanes: int, usual: Value, depth: Value, columns: Value) -> None:
    own = usual + _TO_OWN_PLANES
    with loop(0, columns, lanes) as column, loop(0, depth, _IN_A_WORD) as k:
        first, words = column * ws.SLAB + k * lanes, []
        for x in range(_IN_A_WORD):
            index = (k + x) * LANES + column
            value = (usual + ws.VALUE + index * 4).load(FLOAT, lanes)
            place = own + (first + x * lanes) * (4 * len(_PARTS))
            for part, content in zip(_PARTS, (abs(value), value, 0 - value), strict=True):
                (place + 4 * lanes * part).store(content.max(0))
            exponent = (usual + ws.EXPONENT + index * 2).load(I16, lanes).max(_NO_EXPONENT)
            words.append((exponent & 0xFF).to(I32, unsigned=True) << 8 * x)
        (own + _EXPONENTS + first).store(reduce(or_, words))


def block_sum(rule: BlockSum, terms: Terms, ks: Sequence[int], c: Value) -> Value:
    """Emits what `block_sum.block_sum` does for tame values. The CPU must round toward zero."""
    a, b, lanes = terms.a + _TO_OWN_PLANES, terms.b + _TO_OWN_PLANES, terms.lanes
    in_a = [(terms.row + row) * ws.SLAB + terms.start for row in range(ws.ROW_GROUP)]
    in_b = terms.column * ws.SLAB + terms.start * lanes

    def exponents_from(k: int) -> Value:
        left = [(a + _EXPONENTS + x + k).load(I32, 0).spread(lanes) for x in in_a]
        right = (b + _EXPONENTS + in_b + k * lanes).load(I8, _IN_A_WORD * lanes)
        return joined(left).bitcast(I8) + joined([right] * len(in_a))

    exponents = reduce(Value.max, map(exponents_from, ks[::_IN_A_WORD]))
    for bits in (16, 8):
        exponents = exponents.max((exponents.bitcast(I32) << bits).bitcast(I8))
    largest = exponents.bitcast(I32).shift_signed(24)
    top = top_of(rule, (largest < _LEAST_SUM).select(ws.NO_EXPONENT, largest), c, terms, True)
    # Under an even larger C, every product is cut to zero all the same.
    base = power_of_two((top + (F32.fraction_bits - rule.fraction_bits)).min(F32.max_exponent))
    every = positive = base
    for k in ks:
        parts = b + (in_b + k * lanes) * (4 * len(_PARTS))
        left = joined([(a + _MAGNITUDES + (x + k) * 4).load(FLOAT, 0).spread(lanes) for x in in_a])
        sides = [(a + _SIDES + (x + k) * 4).load(I32, 0).to(I64, unsigned=True) for x in in_a]
        every = left.intrinsic("fma", joined([parts.load(FLOAT, lanes)] * len(in_a)), every)
        alike = joined([(parts + side).load(FLOAT, lanes) for side in sides])
        positive = left.intrinsic("fma", alike, positive)
    total = (positive.bitcast() << 1) - every.bitcast() - base.bitcast()
    return finish_tame(rule, total, c, top)
