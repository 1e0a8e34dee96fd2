"""The fused sum of a block, across a vector of results at once.

Pass 1 finds the largest exponent E in 16-bit lanes. Pass 2 scales each exact product by 2^(F - E)
and converts it to an integer, which is the cut toward zero. Tame operands need one scale for the
whole block; the others get one for each product, built from its own exponent.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice
from operator import add

from tcsim.isa.formats import F16, F32
from tcsim.numerics.arithmetic import BlockSum, RunSum
from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.floats import exponent_of, power_of_two, round_to, wide_power_of_two
from tcsim.numerics.kernels.terms import Terms
from tcsim.numerics.kernels.vectors import DOUBLE, FLOAT, I16, I32, Value

# Floors that lie below every exponent that can occur, and keep 2^(F - E) in range.
_TAME_FLOOR = -100
_GENERAL_FLOOR = -400
MAX_INTEGER_FRACTION_BITS = 27
_F16_REACH = 90


def block_sum(
    rule: BlockSum, terms: Terms, ks: Sequence[int], c: Value, tame: bool, scales: Terms | None
) -> Value:
    """Emits one step of `BlockSum`, which adds the products `ks` to `c`, and returns the sum."""
    tame = tame and rule.fraction_bits <= MAX_INTEGER_FRACTION_BITS
    largest = terms.largest_exponent(ks)
    scale_exponent = scales.exponent(0).to(I32) if scales else largest.like(0)
    top = _top_of(rule, largest + scale_exponent, c, terms, tame)
    shift = rule.fraction_bits - top + scale_exponent
    # Finite significands cannot overflow, so this is Inf or NaN exactly when the result is.
    special = c + scales.product(0, ws.SIGNIFICAND) if scales and not tame else c

    def tame_terms() -> Iterator[Value]:
        scale = power_of_two(shift.max(-F32.bias).min(F32.max_exponent) if scales else shift)
        for k in ks:
            yield terms.product(k, ws.VALUE) * scale

    def general_terms() -> Iterator[Value]:
        nonlocal special
        biased = (shift + F32.bias).to(I16)
        for k in ks:
            product = terms.product(k, ws.SIGNIFICAND)
            special += product
            field = (terms.exponent(k) + biased).max(0).to(I32, unsigned=True)
            yield product * (field << F32.fraction_bits).bitcast()

    sums = _cut_and_add(rule, tame_terms() if tame else general_terms())
    narrow = len(sums) == 1 and not sums[0].is_float
    if narrow and (rule.accumulator, rule.rounding) == (F32, "toward_zero"):
        if tame:
            return _finish_tame(rule, sums[0], c, top)
        result = _finish_toward_zero(rule, sums[0], c, top)
    elif narrow and rule.accumulator is F16:
        result = _finish_in_f16(rule, sums[0], c, top)
    else:
        result = _finish_in_f64(rule, sums, c, top)
    return special.is_finite().select(result + 0.0, special)  # adding +0 turns -0 into +0


def run_sum(rule: RunSum, terms: Terms, c: Value, scales: Terms, scales_per_row: int) -> Value:
    """Emits one step of `RunSum`, which adds the scaled runs to `c`, and returns the sum."""
    block = rule.block
    runs = []
    for index in range(block.block_size):
        ks = range(index * rule.run, (index + 1) * rule.run)
        total = c.like(0)
        for k in ks:
            left, right = terms.factors(k)
            total = left.intrinsic("fmuladd", right, total)  # exact either way
        occupied = reduce(Value.max, map(terms.exponent, ks)) > ws.NO_EXPONENT // 2
        scale = index * scales_per_row // block.block_size
        exponent = occupied.select(scales.exponent(scale), ws.NO_EXPONENT).to(I32)
        runs.append((total * scales.product(scale, ws.SIGNIFICAND), exponent))
    top = reduce(Value.max, (exponent for _, exponent in runs), _c_exponent(block, c, terms, False))
    top = top.max(floor_of(block, False))
    aligned = [
        total * power_of_two((exponent - top + block.fraction_bits).max(-F32.bias))
        for total, exponent in runs
    ]
    special = reduce(add, (total for total, _ in runs), c)
    result = _finish_in_f64(block, _cut_and_add(block, aligned), c, top)
    return special.is_finite().select(result + 0.0, special)


def _top_of(rule: BlockSum, largest: Value, c: Value, terms: Terms, tame: bool) -> Value:
    """Returns the exponent that a block's terms are aligned to, given its products' largest."""
    return largest.max(floor_of(rule, tame)).max(_c_exponent(rule, c, terms, tame))


def unit_and_scale(rule: BlockSum, top: Value) -> tuple[Value, Value]:
    """Returns what a term's last bit is worth, and its reciprocal, given the bits of 2^E."""
    unit = unit_of(rule, top)
    return unit, reciprocal(unit).pinned()


def unit_of(rule: BlockSum, top: Value) -> Value:
    return (top - (rule.fraction_bits << F32.fraction_bits)).bitcast()


def reciprocal(power_of_two: Value) -> Value:
    return ((2 * F32.bias << F32.fraction_bits) - power_of_two.bitcast()).bitcast()


def floor_of(rule: BlockSum, tame: bool) -> int:
    """Returns the least exponent that a kernel aligns terms to."""
    lowest = _TAME_FLOOR if tame else _GENERAL_FLOOR
    return lowest if rule.floor is None else max(rule.floor, lowest)


def _c_exponent(rule: BlockSum, c: Value, terms: Terms, tame: bool) -> Value:
    if tame and rule.accumulator is F32 and not rule.f16_c:
        return exponent_of(c)  # a zero's -127 is below the floor
    exponent = exponent_of(c).max(rule.accumulator.min_exponent)
    if rule.f16_c:
        exponent = terms.start.equals(0).select(exponent.max(F16.min_exponent), exponent)
    return c.equals(0).select(ws.NO_EXPONENT, exponent)


def _cut_and_add(rule: BlockSum, aligned: Iterable[Value]) -> list[Value]:
    """Returns partial sums of the terms' integer parts, as few as 32-bit lanes allow.

    Each term is added as soon as it is made, or they would all wait in registers.
    """
    if rule.fraction_bits > MAX_INTEGER_FRACTION_BITS:
        return [term.intrinsic("trunc") for term in aligned]
    integers = (term.to(I32) for term in aligned)
    return [reduce(add, islice(integers, terms_in_a_sum(rule) - 1), first) for first in integers]


def terms_in_a_sum(rule: BlockSum) -> int:
    """Returns how many products' terms surely add up within 32 bits. Each is below 2^(F + 2)."""
    return 1 << 29 - rule.fraction_bits


def _finish_in_f64(rule: BlockSum, sums: list[Value], c: Value, top: Value) -> Value:
    """Adds C's term and rounds, in f64, where every sum is exact and stays in range."""
    c_term = (c.to(DOUBLE) * wide_power_of_two(rule.fraction_bits - top)).intrinsic("trunc")
    total = reduce(add, (part.to(DOUBLE) for part in sums), c_term)
    exact = total * wide_power_of_two(top - rule.fraction_bits)
    return round_to(exact, rule.accumulator, rule.rounding, rule.result_bits)


def _finish_tame(rule: BlockSum, products: Value, c: Value, top: Value) -> Value:
    """Adds C's term and rounds toward zero, for a result that is sure to be normal or zero."""
    aligned_c = c * power_of_two(rule.fraction_bits - top)
    if largest_sum(rule) <= 2 << F32.fraction_bits:  # so that an f32 holds it exactly
        bits = (products + aligned_c.to(I32)).to(FLOAT).bitcast()
    else:
        sign, magnitude = _add(rule, products, aligned_c)
        bits = truncated(magnitude, _overflows(rule)) | sign
    kept = bits & -1 << F32.fraction_bits - rule.result_bits
    return kept.bitcast() * power_of_two(top - rule.fraction_bits)


def _finish_toward_zero(rule: BlockSum, products: Value, c: Value, top: Value) -> Value:
    """Adds C's term and rounds toward zero, building the bits as an integer.

    Float arithmetic would not do, because the result may overflow or be subnormal.
    """
    # C is below 2^(top + 1), so a shift too large for two factors can meet only a zero.
    shift = (rule.fraction_bits - top).max(-2 * F32.bias).min(2 * F32.bias)
    half = shift.shift_signed(1)
    sign, magnitude = _add(rule, products, c * power_of_two(half) * power_of_two(shift - half))
    bits, one = truncated(magnitude, _overflows(rule)), 1 << F32.fraction_bits
    field = (bits >> F32.fraction_bits) + (top - rule.fraction_bits)
    significand = (bits & one - 1 | one) >> (1 - field).max(0).min(31)
    finite = significand + ((field - 1).max(0) << F32.fraction_bits)
    kept = finite & -1 << F32.fraction_bits - rule.result_bits
    bounded = (field > 2 * F32.bias).select(F32.infinity, kept)
    return magnitude.equals(0).select(0, bounded | sign).bitcast()


def _finish_in_f16(rule: BlockSum, products: Value, c: Value, top: Value) -> Value:
    """Adds C's term and rounds to f16. The shift can be clamped, as f16's range is narrow."""
    shift = (rule.fraction_bits - top).max(-_F16_REACH).min(_F16_REACH)
    sign, magnitude = _add(rule, products, c * power_of_two(shift))
    # What f32 cannot hold goes into one sticky bit, far below f16's last.
    sticky = (magnitude | (magnitude & 0xFF) + 0xFF) & ~0xFF
    exact = (magnitude >> 24).equals(0).select(magnitude, sticky)
    value = (exact.to(FLOAT, unsigned=_overflows(rule)).bitcast() | sign).bitcast()
    return round_to(value * power_of_two(0 - shift), F16, rule.rounding, rule.result_bits)


def largest_sum(rule: BlockSum) -> int:
    """Returns a bound on the products' sum and C's term together."""
    return (4 * rule.block_size + 2) << rule.fraction_bits


def _overflows(rule: BlockSum) -> bool:
    """Returns whether that sum can need more than 31 bits."""
    return largest_sum(rule) > 1 << 31


def _add(rule: BlockSum, products: Value, aligned_c: Value) -> tuple[Value, Value]:
    """Returns the sum's sign, as bit 31, and its unsigned magnitude."""
    c_term = aligned_c.to(I32)
    total = sign_bits = products + c_term
    if _overflows(rule):  # on overflow both parts have the true sign, and the magnitude fits
        sign_bits = products & c_term | total & (products | c_term)
    sign = sign_bits.shift_signed(31)
    return sign << 31, (total ^ sign) - sign


def truncated(magnitude: Value, may_have_32_bits: bool = False) -> Value:
    """Returns the bits of the magnitude as an f32, rounded toward zero."""
    # With the bit after the 24th cleared, the conversion's round-to-nearest goes toward zero.
    return (magnitude & ~(magnitude >> 24)).to(FLOAT, unsigned=may_have_32_bits).bitcast()
