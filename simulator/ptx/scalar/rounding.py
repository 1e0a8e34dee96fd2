"""Floats as bits: their classes, exact widening, and rounding. Roundings have PTX's names."""

from collections.abc import Callable

from llvmlite import ir
from numba.core import cgutils

from tcsim.isa.formats import F32, F64, Format
from tcsim.numerics.kernels.vectors import DOUBLE, I32, I64, Value, call
from tcsim.ptx.scalar.lanes import at_most, below

ROUNDINGS = "rn|rz|rm|rp"
_LLVM_MODE = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}


def one(format: Format) -> int:
    return format.bias << format.fraction_bits


def least_normal(format: Format) -> int:
    return 1 << format.fraction_bits


def quiet_bit(format: Format) -> int:
    return 1 << format.fraction_bits - 1


def magnitude(bits: Value, format: Format) -> Value:
    return bits & format.nan


def is_negative(bits: Value, format: Format) -> Value:
    return ~(bits & format.sign_mask).equals(0)


def is_nan(bits: Value, format: Format) -> Value:
    return magnitude(bits, format) > format.largest + (format.specials == "ieee")


def canonical(bits: Value, format: Format) -> Value:
    return is_nan(bits, format).select(format.nan, bits)


def flush(bits: Value, format: Format) -> Value:
    """.ftz: a subnormal becomes the zero of its sign."""
    return (magnitude(bits, format) < least_normal(format)).select(bits & format.sign_mask, bits)


def flush_result(bits: Value, doubled: Value, format: Format) -> Value:
    """.ftz asks whether a result is tiny after rounding it as if the exponent had no limit.

    Twice the result, `doubled`, has that last bit. So what only a subnormal's coarser rounding
    would lift to the least normal number is flushed.
    """
    tiny = magnitude(doubled, format) < 2 * least_normal(format)
    return tiny.select(bits & format.sign_mask, bits)


def saturate(bits: Value, format: Format) -> Value:
    """.sat: within +0 and 1, and NaN becomes +0."""
    return below(bits, format.infinity + 1).select(at_most(bits, one(format)), 0)


def rectify(bits: Value, format: Format) -> Value:
    """.relu, for a result whose NaN is already positive."""
    return is_negative(bits, format).select(0, bits)


def widen(bits: Value, format: Format) -> Value:
    """The same number as an f32 or, if it is one, an f64. A NaN keeps its sign and payload."""
    if format in (F32, F64):
        return bits.bitcast()
    bits = bits.to(I32, unsigned=True)
    shift = F32.fraction_bits - format.fraction_bits
    if format.bias == F32.bias:
        return (bits << shift).bitcast()
    size = magnitude(bits, format)
    finite = ((size << shift).bitcast() * 2.0 ** (F32.bias - format.bias)).bitcast()
    wide = (size > format.largest).select(size << shift | F32.infinity, finite)
    return (wide | bits >> format.bits - 1 << 31).bitcast()


def narrow(value: Value, format: Format, rounding: str | Value, *, finite: bool = False) -> Value:
    """The bits of an f32 or f64 in a narrower format. Every NaN becomes the canonical one.

    In place of a rounding's name, a vector gives what to add to the bits that are cut off.
    With `finite`, whatever is too large becomes the largest finite value.
    """
    source = F64 if value.element == DOUBLE else F32
    bits = value.bitcast()
    size, negative = magnitude(bits, source), bits < 0
    exponent = (size >> source.fraction_bits).max(1)
    least = format.min_exponent + source.bias
    # With this exponent field, a carry out of the fraction lands where it should.
    body = size - (exponent.min(least) - 1 << source.fraction_bits)
    lost = source.fraction_bits - format.fraction_bits
    shift = ((least - exponent).max(0) + lost).min(source.fraction_bits + 2)
    unit = shift.like(1) << shift
    outward = {"rz": negative.like(0), "rm": negative, "rp": ~negative}
    stops = negative.like(0)  # at the largest finite value
    if isinstance(rounding, Value):
        bias = rounding
    elif rounding in outward:
        bias = outward[rounding].select(unit - 1, 0)
        stops = ~outward[rounding] & (size < source.infinity)
    else:
        bias = (unit >> 1) - 1 + (body >> shift & 1)
    code = body + bias >> shift
    largest = format.largest >> format.ignored_bits
    code = code.min(largest if finite else stops.select(largest, code.like(largest + 1)))
    code = code << format.ignored_bits | negative.select(format.sign_mask, code.like(0))
    return value.is_nan().select(format.nan >> format.ignored_bits << format.ignored_bits, code)


def narrow_flushing(value: Value, format: Format, rounding: str) -> Value:
    bits, doubled = (narrow(number, format, rounding) for number in (value, value + value))
    return flush_result(bits, doubled, format)


def sum_to_odd(a: Value, b: Value) -> Value:
    """An f64 sum whose last bit is set if it is inexact, so that a second rounding is right."""
    total = a + b
    part = total - a
    error = a - (total - part) + (b - part)  # Knuth's two-sum; NaN if the sum is not finite
    bits = total.bitcast()
    toward_zero = bits + (bits ^ error.bitcast()).shift_signed(63)
    return (abs(error) > 0).select(toward_zero | 1, bits).bitcast()


def rounded(rounding: str, operation: Callable[..., Value], *values: Value) -> Value:
    """One f32 or f64 operation of the CPU, in any rounding mode."""
    if rounding == "rn":
        return operation(*values)
    result = operation(*_set_rounding(rounding, *values))
    return _set_rounding("rn", result)[0]


def _set_rounding(rounding: str, *values: Value) -> list[Value]:
    """LLVM would move arithmetic across the change, so the values cross it in opaque memory."""
    builder = values[0].builder
    slots = [cgutils.alloca_once_value(builder, value.ir) for value in values]
    addresses = [builder.ptrtoint(slot, I64) for slot in slots]
    signature = ir.FunctionType(ir.VoidType(), [I64] * len(slots))
    barrier = signature, "", "r," * len(slots) + "~{memory}", addresses, True
    builder.asm(*barrier)
    call(builder, "llvm.set.rounding", ir.VoidType(), [I32(_LLVM_MODE[rounding])])
    builder.asm(*barrier)
    return [Value(builder, builder.load(slot)) for slot in slots]
