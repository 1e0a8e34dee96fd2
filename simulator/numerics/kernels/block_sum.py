"""The fused sum of a block, across LANES columns at once.

Pass 1 finds the largest exponent E in 16-bit lanes. Pass 2 scales each exact product by 2^(F - E)
and converts it to an integer, which is the cut toward zero. Tame operands need one scale for the
whole block; the others get one for each product, built from its own exponent.
"""

from collections.abc import Sequence
from functools import reduce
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
_MAX_INTEGER_FRACTION_BITS = 27


def block_sum(
    rule: BlockSum, terms: Terms, ks: Sequence[int], c: Value, tame: bool, scales: Terms | None
) -> Value:
    tame = tame and rule.fraction_bits <= _MAX_INTEGER_FRACTION_BITS
    exponents = [terms.exponent(k) for k in ks]
    largest = reduce(Value.max, exponents).to(I32)
    scale_exponent = scales.exponent(0).to(I32) if scales else largest.like(0)
    top = (largest + scale_exponent).max(_c_exponent(rule, c, terms, tame))
    top = top.max(_floor(rule, tame))
    shift = rule.fraction_bits - top + scale_exponent

    if not tame:
        products = [terms.product(k, ws.SIGNIFICAND) for k in ks]
        biased = (shift + F32.bias).to(I16)
        fields = ((exponent + biased).max(0).to(I32, unsigned=True) for exponent in exponents)
        aligned = [
            product * (field << F32.fraction_bits).bitcast()
            for product, field in zip(products, fields, strict=True)
        ]
        # Finite significands cannot overflow, so this is Inf or NaN just when the result is.
        special = reduce(add, products, c + scales.product(0, ws.SIGNIFICAND) if scales else c)
        return _finish(rule, _cut_and_add(rule, aligned), c, top, special)

    scale = power_of_two(shift.max(-F32.bias).min(F32.max_exponent) if scales else shift)
    sums = _cut_and_add(rule, [terms.product(k, ws.VALUE) * scale for k in ks])
    if len(sums) == 1 and (rule.accumulator, rule.rounding) == (F32, "toward_zero"):
        return _finish_in_32_bits(rule, sums[0], c, top)
    return _finish(rule, sums, c, top, c)


def run_sum(rule: RunSum, terms: Terms, c: Value, scales: Terms, scales_per_row: int) -> Value:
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
    top = top.max(_floor(block, False))
    aligned = [
        total * power_of_two((exponent - top + block.fraction_bits).max(-F32.bias))
        for total, exponent in runs
    ]
    special = reduce(add, (total for total, _ in runs), c)
    return _finish(block, _cut_and_add(block, aligned), c, top, special)


def _floor(rule: BlockSum, tame: bool) -> int:
    lowest = _TAME_FLOOR if tame else _GENERAL_FLOOR
    return lowest if rule.floor is None else max(rule.floor, lowest)


def _c_exponent(rule: BlockSum, c: Value, terms: Terms, tame: bool) -> Value:
    if tame and rule.accumulator is F32 and not rule.f16_c:
        return exponent_of(c)  # a zero's -127 is below the floor
    exponent = exponent_of(c).max(rule.accumulator.min_exponent)
    if rule.f16_c:
        exponent = terms.start.equals(0).select(exponent.max(F16.min_exponent), exponent)
    return c.equals(0).select(ws.NO_EXPONENT, exponent)


def _cut_and_add(rule: BlockSum, aligned: list[Value]) -> list[Value]:
    """Partial sums of the terms' integer parts, as few as 32-bit lanes allow."""
    if rule.fraction_bits > _MAX_INTEGER_FRACTION_BITS:
        return [term.intrinsic("trunc") for term in aligned]
    fitting = 1 << 29 - rule.fraction_bits  # a term is below 2^(F + 2)
    return [
        reduce(add, (term.to(I32) for term in aligned[start : start + fitting]))
        for start in range(0, len(aligned), fitting)
    ]


def _finish(rule: BlockSum, sums: list[Value], c: Value, top: Value, special: Value) -> Value:
    """Add C's term and round, in f64, where every sum is exact and nothing leaves the range."""
    c_term = (c.to(DOUBLE) * wide_power_of_two(rule.fraction_bits - top)).intrinsic("trunc")
    total = reduce(add, (part.to(DOUBLE) for part in sums), c_term)
    exact = total * wide_power_of_two(top - rule.fraction_bits)
    result = round_to(exact, rule.accumulator, rule.rounding, rule.result_bits)
    return special.is_finite().select(result + 0.0, special)  # adding +0 turns -0 into +0


def _finish_in_32_bits(rule: BlockSum, products: Value, c: Value, top: Value) -> Value:
    c_term = (c * power_of_two(rule.fraction_bits - top)).to(I32)
    total = products + c_term
    sign_bits = total
    overflows = (4 * rule.block_size + 2) << rule.fraction_bits > 1 << 31
    if overflows:  # but then both parts have the true sign, and the magnitude fits unsigned
        sign_bits = products & c_term | total & (products | c_term)
    sign = sign_bits.shift_signed(31)
    magnitude = (total ^ sign) - sign
    # With the bit after the 24th cleared, the conversion's round-to-nearest goes toward zero.
    truncated = (magnitude & ~(magnitude >> 24)).to(FLOAT, unsigned=overflows).bitcast()
    kept = truncated & -1 << F32.fraction_bits - rule.result_bits
    return (kept | sign << 31).bitcast() * power_of_two(top - rule.fraction_bits)
