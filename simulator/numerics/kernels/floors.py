"""A block sum of tame fp8 products that keeps few bits, at one FMA for each product.

A large positive f32 whose last bit is worth as much as a term's takes the floor of whatever is
added to it, if the CPU rounds toward zero. The cut toward zero differs from the floor only for a
negative product that loses bits, and then by one. Those products are counted in lanes of 8 bits.

A factor's *tail* is a byte with its sign on top, and below that the biased exponent of its lowest
set bit. Two tails add up to the tail of their product, so one comparison tells whether it counts.

The bytes lie where a scaled product has its scales: A's as [row][SLAB], and B's as
[group of columns][k / 4][column][4].
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add

from tcsim.isa.formats import F32, Format
from tcsim.isa.instructions import Signs
from tcsim.numerics.arithmetic import BlockSum, Recipe
from tcsim.numerics.kernels import coding
from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.block_sum import finish_tame, top_of
from tcsim.numerics.kernels.floats import power_of_two
from tcsim.numerics.kernels.terms import Terms
from tcsim.numerics.kernels.vectors import I8, I32, Value, has_mask_registers, joined, loop

_EXPONENTS, _TAILS = (ws.SCALE_A - ws.A + plane for plane in (ws.EXPONENT, ws.VALUE))
_NO_EXPONENT = -128  # a zero's, which keeps its products' below the floor of `top_of`
_TAIL_BIAS, _ZERO_TAIL, _SIGN = 16, 63, -128  # every other product's tail is below a zero's
_IN_A_WORD, _EACH_BYTE = 4, 0x01010101
_A_AT_ONCE = 32
_CACHED_ELEMENTS = 4096  # of B, which then fit the nearest cache
_CHAINS = 2  # of FMAs for each result, which hide one another's latency


def suits(recipe: Recipe) -> bool:
    rule = recipe.arithmetic
    if not isinstance(rule, BlockSum) or recipe.sparse or recipe.scale or recipe.signs != Signs():
        return False
    fits = rule.block_size << rule.fraction_bits + 2 < 1 << F32.fraction_bits - 1
    is_plain = (rule.accumulator, rule.rounding) == (F32, "toward_zero") and not rule.f16_c
    in_words = rule.block_size % _IN_A_WORD == 0 and recipe.k % _A_AT_ONCE == 0
    return fits and is_plain and in_words and _has_tails(recipe.a) and _has_tails(recipe.b)


def slab_for(lanes: int) -> int:
    return _CACHED_ELEMENTS // lanes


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
        with loop(0, padded_rows) as row, loop(0, padded_columns, _A_AT_ONCE) as k:
            _store_bytes(format, elements(row, k, _A_AT_ONCE), target + row * ws.SLAB + k)
    else:
        in_words = [k * lanes + column for column in range(lanes) for k in range(_IN_A_WORD)]
        with loop(0, padded_columns, lanes) as column, loop(0, padded_rows, _IN_A_WORD) as k:
            bits = joined([elements(k + x, column, lanes) for x in range(_IN_A_WORD)])
            _store_bytes(format, bits.pick(in_words), target + column * ws.SLAB + k * lanes)
    return tame


def _store_bytes(format: Format, bits: Value, place: Value) -> None:
    """Stores the exponents and the tails of finite elements, at their place in both planes."""
    magnitude = bits & ~_SIGN
    exponent = (magnitude >> format.fraction_bits).max(1) - format.bias
    tail = exponent + _TAIL_BIAS
    for count in range(1, format.fraction_bits + 1):  # the tail sinks to each fraction bit in turn
        has_bit = (bits & 1 << format.fraction_bits - count) > 0
        tail = has_bit.select(exponent + (_TAIL_BIAS - count), tail)
    is_zero = magnitude.equals(0)
    (place + _EXPONENTS).store(is_zero.select(_NO_EXPONENT, exponent))
    (place + _TAILS).store(is_zero.select(_ZERO_TAIL, tail | bits & _SIGN))


def block_sum(rule: BlockSum, terms: Terms, ks: Sequence[int], c: Value) -> Value:
    """Emits what `block_sum.block_sum` does for tame values. The CPU must round toward zero."""
    sums = (x.intrinsic("sadd.sat", y) for x, y in _bytes(terms, _EXPONENTS, ks))
    exponents = reduce(Value.max, sums)
    for bits in (16, 8):
        exponents = exponents.max((exponents.bitcast(I32) << bits).bitcast(I8))
    top = top_of(rule, exponents.bitcast(I32).shift_signed(24), c, terms, True)
    # Under an even larger C, every product is cut to zero all the same.
    binade = power_of_two((top + (F32.fraction_bits - rule.fraction_bits)).min(F32.max_exponent))
    middle = binade.bitcast() | 1 << F32.fraction_bits - 1  # no sum leaves the binade from here
    # As signed bytes, only negative products' tails are below this, and only if they lose a bit.
    lowest_kept = top + (_SIGN + 2 * _TAIL_BIAS - rule.fraction_bits)
    limit = lowest_kept.max(_SIGN).min(_SIGN + _ZERO_TAIL).bitcast(I8)
    limit = limit.pick(lane - lane % _IN_A_WORD for lane in range(limit.lanes))
    chains, counts = [middle.bitcast()] * _CHAINS, limit.like(0)
    for first, tails in zip(ks[::_IN_A_WORD], _bytes(terms, _TAILS, ks), strict=True):
        counts = _counted(counts, add(*tails) < limit)
        for k in range(first, first + _IN_A_WORD):
            left, right = terms.factors(k)
            chains[k % _CHAINS] = left.intrinsic("fma", right, chains[k % _CHAINS])
    floors = reduce(add, (chain.bitcast() - middle for chain in chains))
    count = counts.bitcast(I32) * _EACH_BYTE >> 24  # which adds up a word's bytes
    return finish_tame(rule, floors + count, c, top)


def _counted(counts: Value, chosen: Value) -> Value:
    """Adds one to the chosen counts, in the way that takes this CPU one instruction."""
    if not has_mask_registers():
        return counts - chosen.to(I8)
    # LLVM would widen the mask for a plain addition, and put all additions off until the end.
    return chosen.select(counts.intrinsic("uadd.sat", 1), counts).pinned()


def _bytes(terms: Terms, plane: int, ks: Sequence[int]) -> Iterator[tuple[Value, Value]]:
    """Yields A's and B's bytes of a plane, with those of four products in each word."""
    lanes = terms.lanes
    in_a = [terms.a + (terms.row + row) * ws.SLAB + terms.start for row in range(ws.ROW_GROUP)]
    in_b = terms.b + terms.column * ws.SLAB + terms.start * lanes
    for k in ks[::_IN_A_WORD]:
        left = [(x + (plane + k)).load(I32, 0).spread(lanes) for x in in_a]
        right = (in_b + (plane + k * lanes)).load(I8, _IN_A_WORD * lanes)
        yield joined(left).bitcast(I8), joined([right] * len(in_a))
