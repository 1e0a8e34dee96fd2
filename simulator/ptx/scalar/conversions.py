"""PTX ISA, "cvt" and "cvt.pack"."""

import operator

from tcsim.isa.formats import BF16, F16, F32, F64, TF32, UE8M0, Format
from tcsim.numerics.kernels.vectors import DOUBLE, FLOAT, I32, I64, Value, call
from tcsim.ptx.scalar.floats import clamped, flushed, with_payload
from tcsim.ptx.scalar.integers import integer_extreme
from tcsim.ptx.scalar.lanes import integer, join, width
from tcsim.ptx.scalar.rounding import (
    ROUNDINGS,
    canonical,
    is_nan,
    least_normal,
    magnitude,
    narrow,
    narrow_flushing,
    quiet_bit,
    rounded,
    sum_to_odd,
    widen,
)
from tcsim.ptx.scalar.syntax import Form, not_modelled, syntax
from tcsim.ptx.scalar.types import INTEGERS, TYPES, Type, pairs

_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_WHOLE = "|".join(_TO_WHOLE)
_INTEGERS = f"u8 s8 {INTEGERS}"
_F64_EXTRA_BITS = F64.fraction_bits - F32.fraction_bits
_SMALL = "e4m3x2 e5m2x2 e2m3x2 e3m2x2 e2m1x2"
_CAN_OVERFLOW = " ".join(
    f"{to}.{source}"
    for to in map(TYPES.__getitem__, _INTEGERS.split())
    for source in map(TYPES.__getitem__, _INTEGERS.split())
    if source.least < to.least or source.greatest > to.greatest
)

_RANDOM_BITS = "PTX does not say how the random bits line up with those that are cut off"
not_modelled("cvt rs {relu} {satfinite}", "f16x2.f32", f"for subnormal results, {_RANDOM_BITS}")
not_modelled("cvt rs {relu} satfinite", pairs(_SMALL.replace("x2", "x4"), "f32"), _RANDOM_BITS)
not_modelled(
    "cvt rn {relu} {satfinite} {scaled::n2::ue8m0}",
    "s2f6x2.f32 s2f6x2.bf16x2 bf16x2.s2f6x2",
    "tcsim has no s2f6 format",
)


def _within(to: Type, source: Type, a: Value) -> Value:
    if source.least < to.least:
        a = a.max(to.least)
    return integer_extreme("min", source, a, to.greatest) if source.greatest > to.greatest else a


@syntax("cvt", pairs(_INTEGERS, _INTEGERS), "T = S")
@syntax("cvt sat", _CAN_OVERFLOW, "T = S")
def integer_to_integer(form: Form, a: Value) -> Value:
    to, source = form.types
    if "sat" in form:
        a = _within(to, source, a)
    return a.to(integer(to.bits), unsigned=not source.signed)


@syntax("cvt pack sat", "u16.s32 s16.s32", "u32 = S S")
@syntax("cvt pack sat", pairs("u2 s2 u4 s4 u8 s8", "s32.b32"), "u32 = S S b32")
def pack(form: Form, a: Value, b: Value, c: Value | None = None) -> Value:
    to, source = form.types[:2]
    high, low = (_within(to, source, n) & (1 << to.bits) - 1 for n in (a, b))
    pair = high << to.bits | low
    return pair if c is None else c << 2 * to.bits | pair


@syntax(f"cvt {ROUNDINGS} {{ftz}} {{sat}}", pairs("f32", _INTEGERS), "T = S")
@syntax(f"cvt {ROUNDINGS} {{sat}}", pairs("f16 f64", _INTEGERS), "T = S")
@syntax(f"cvt {ROUNDINGS}", pairs("bf16", _INTEGERS), "T = S")
def integer_to_float(form: Form, a: Value) -> Value:
    format, source, rounding = form.type.format, form.types[1], form.choice(ROUNDINGS)
    unsigned = not source.signed
    if format is F32 and rounding == "rn":
        return clamped(form, F32, a.to(FLOAT, unsigned=unsigned).bitcast())
    if source.bits < 64:
        value = a.to(DOUBLE, unsigned=unsigned)
    else:
        high = (a >> 32).to(I32).to(DOUBLE, unsigned=unsigned) * 2.0**32
        parts = high, a.to(I32).to(DOUBLE, unsigned=True)
        value = rounded(rounding, operator.add, *parts) if format is F64 else sum_to_odd(*parts)
    return clamped(form, format, _encode(value, format, rounding))


def _decode(form: Form, a: Value) -> Value:
    format = form.types[1].format
    return widen(flushed(form, F32, a)[0] if format is F32 else a, format)


def _encode(value: Value, format: Format, rounding: str) -> Value:
    if format.bits == width(value.bitcast()):
        return value.bitcast()
    return narrow(value, format, rounding).to(I32)


@syntax(f"cvt {_WHOLE} {{ftz}} {{sat}}", pairs(_INTEGERS, "f32"), "T = S")
@syntax(f"cvt {_WHOLE} {{sat}}", pairs(_INTEGERS, "f16 f64"), "T = S")
@syntax(f"cvt {_WHOLE}", pairs(_INTEGERS, "bf16"), "T = S")
def float_to_integer(form: Form, a: Value) -> Value:
    to, source = form.types
    whole = _decode(form, a).intrinsic(_TO_WHOLE[form.choice(_WHOLE)])
    types = f"v{a.lanes}i{to.bits}.v{a.lanes}{whole.element.intrinsic_name}"
    name = f"llvm.fpto{'s' if to.signed else 'u'}i.sat.{types}"
    result = call(a.builder, name, a.shaped(integer(to.bits)), [whole.ir])
    from_nan = (64 in (to.bits, source.bits)) << to.bits - 1
    return whole.is_nan().select(from_nan, result)


@syntax(f"cvt {{{_WHOLE}}} {{ftz}} {{sat}}", "f32.f32", "T = S")
@syntax(f"cvt {{{_WHOLE}}} {{sat}}", "f16.f16 f64.f64", "T = S")
@syntax(f"cvt {{{_WHOLE}}}", "bf16.bf16", "T = S")
def float_to_same(form: Form, a: Value) -> Value:
    format = form.type.format
    if not form.modifiers and format in (F32, F64):
        return a
    value = _decode(form, a)
    if rounding := form.choice(_WHOLE):
        value = value.intrinsic(_TO_WHOLE[rounding])
    bits = _encode(value, format, "rn")
    bits = with_payload(bits, [a]) if format is F64 else canonical(bits, format)
    return clamped(form, format, bits)


@syntax("cvt {ftz} {sat}", "f32.f16 f64.f32", "T = S")
@syntax("cvt {sat}", "f64.f16", "T = S")
@syntax(f"cvt {{{ROUNDINGS}}} {{ftz}}", "f32.bf16", "T = S")
@syntax(f"cvt {{{ROUNDINGS}}}", "f64.bf16", "T = S")
def float_to_wider(form: Form, a: Value) -> Value:
    """A NaN keeps its payload, except from f16 to f32 and under .ftz."""
    format, source = (type.format for type in form.types)
    bits = widen(a, source).bitcast()
    if "ftz" in form or (format, source) == (F32, F16):
        bits = canonical(flushed(form, F32, bits)[0], F32)
    if format is F64:
        nan = bits.to(I64) << _F64_EXTRA_BITS | F64.infinity | quiet_bit(F64)
        bits = is_nan(bits, F32).select(nan, bits.bitcast().to(DOUBLE).bitcast())
    return clamped(form, format, bits)


@syntax(f"cvt {ROUNDINGS} {{ftz}} {{sat}}", "f32.f64", "T = S")
@syntax(f"cvt {ROUNDINGS} {{sat}}", "f16.f64", "T = S")
@syntax(f"cvt {ROUNDINGS}", "bf16.f64", "T = S")
def double_to_narrower(form: Form, a: Value) -> Value:
    """A NaN keeps its sign and the top of its payload."""
    format = form.type.format
    encode = narrow_flushing if "ftz" in form else narrow
    number = encode(a.bitcast(), format, form.choice(ROUNDINGS))
    payload = a >> F64.fraction_bits - format.fraction_bits & format.nan
    nan = a >> 63 << format.bits - 1 | payload | quiet_bit(format)
    return clamped(form, format, is_nan(a, F64).select(nan, number))


@syntax("cvt rna {satfinite}", "tf32.f32", "T = S")
def to_tf32_ties_away(form: Form, a: Value) -> Value:
    """On the H100 a NaN only loses its low bits, and so may become Inf."""
    unit = 1 << TF32.ignored_bits
    bits = (magnitude(a, F32) < F32.infinity).select(a + unit // 2, a) & -unit
    if "satfinite" in form:
        return (magnitude(bits, F32) < F32.infinity).select(bits, bits - unit)
    return bits


@syntax(f"cvt {{{ROUNDINGS}}}", "f16.bf16 bf16.f16", "T = S")
@syntax(f"cvt {ROUNDINGS} {{ftz}} {{sat}}", "f16.f32", "T = S")
@syntax(f"cvt {ROUNDINGS} {{ftz}}", "bf16.f32", "T = S")
@syntax("cvt rn|rz {relu} {satfinite}", "f16.f32 bf16.f32 tf32.f32", "T = S")
@syntax("cvt rn|rz {relu} {satfinite}", "f16x2.f32 bf16x2.f32", "T = S S")
@syntax("cvt rn {relu} satfinite", pairs(_SMALL, "f32"), "T = S S")
@syntax("cvt rn {relu} satfinite", pairs(_SMALL, "f16x2 bf16x2"), "T = S")
@syntax("cvt rn {relu}", pairs("f16x2", _SMALL), "T = S")
def float_to_small(form: Form, a: Value, b: Value | None = None) -> Value:
    format, source = (type.format for type in form.types)
    if b is not None:
        a = join(b, a)
    value = widen(a, source) if format is F16 else _decode(form, a)  # the H100 ignores .ftz here
    bits = narrow(value, format, form.choice(ROUNDINGS) or "rn", finite="satfinite" in form)
    return clamped(form, format, bits)


@syntax("cvt rs {relu} {satfinite}", "bf16x2.f32", "T = S S u16x2")
def stochastic(form: Form, a: Value, b: Value, random: Value) -> Value:
    bias = random.to(I32, unsigned=True)
    return clamped(form, BF16, narrow(join(b, a).bitcast(), BF16, bias, finite="satfinite" in form))


@syntax("cvt rz|rp {satfinite}", "ue8m0x2.f32", "T = S S")
@syntax("cvt rz|rp {satfinite}", "ue8m0x2.bf16x2", "T = S")
def to_scale(form: Form, a: Value, b: Value | None = None) -> Value:
    """The sign is ignored. The least scale, 2**-127, lies among the subnormals of f32."""
    size = magnitude(_decode(form, a if b is None else join(b, a)).bitcast(), F32)
    unit = least_normal(F32)
    above = (size > unit // 2).select(size + (unit - 1), 0) if "rp" in form else size
    code = (above >> F32.fraction_bits).min(UE8M0.largest if "satfinite" in form else UE8M0.nan)
    return is_nan(size, F32).select(UE8M0.nan, code)


@syntax("cvt rn", "bf16x2.ue8m0x2", "T = S")
def from_scale(form: Form, a: Value) -> Value:
    bits = (a.to(I32, unsigned=True) << BF16.fraction_bits).max(least_normal(BF16) // 2)
    return a.equals(UE8M0.nan).select(BF16.nan, bits)
