"""The approximate instructions, as the true function's value in f64, rounded once.

A GPU interpolates in tables that are not published, so its last bits differ.
"""

import math
from collections.abc import Callable, Sequence

from tcsim.isa.formats import F32, F64
from tcsim.numerics.kernels.vectors import DOUBLE, FLOAT, I32, Value
from tcsim.ptx.scalar.floats import flushed, with_payload
from tcsim.ptx.scalar.lanes import binary
from tcsim.ptx.scalar.rounding import canonical, flush, is_nan, narrow, widen
from tcsim.ptx.scalar.syntax import Form, syntax
from tcsim.ptx.scalar.types import BFLOATS, HALVES

_TABLES = "a GPU approximates it, and tcsim rounds the true value"
_LN2 = math.log(2)
_EXPONENT_LIMIT = 200.0  # beyond the range of f32 either way
_HIGH_WORD = 0xFFFF_FFFF << 32


def _series(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _ratio(a: Value, b: Value) -> Value:
    return binary("fdiv", a, b)


def _ex2(x: Value) -> Value:
    bounded = x.max(-_EXPONENT_LIMIT).min(_EXPONENT_LIMIT)
    whole = bounded.intrinsic("rint")
    scale = (whole + (2.0**52 + F64.bias)).bitcast() << F64.fraction_bits
    power = _series(bounded - whole, [_LN2**n / math.factorial(n) for n in range(10)])
    return x.is_nan().select(x, power * scale.bitcast())


def _lg2(x: Value) -> Value:
    exponent = ((x * math.sqrt(2)).bitcast() >> F64.fraction_bits) - F64.bias
    near_one = (x.bitcast() - (exponent << F64.fraction_bits)).bitcast()
    t = _ratio(near_one - 1.0, near_one + 1.0)
    log = t * _series(t * t, [2 / _LN2 / n for n in range(1, 17, 2)]) + exponent.to(I32).to(DOUBLE)
    special = x.equals(0.0).select(-math.inf, x.intrinsic("sqrt"))  # NaN below zero
    return ((x > 0.0) & x.is_finite()).select(log, special)


def _sine_of_half_turns(x: Value) -> Value:
    whole = x.intrinsic("rint")
    angle = (x - whole) * math.pi
    terms = [(-1) ** n / math.factorial(2 * n + 1) for n in range(9)]
    odd = abs(whole - (whole * 0.5).intrinsic("rint") * 2.0)
    return angle * _series(angle * angle, terms) * (1.0 - odd * 2.0)


def _sin(x: Value) -> Value:
    return x.equals(0.0).select(x, _sine_of_half_turns(x * (1 / math.pi)))


def _tanh(x: Value) -> Value:
    growth = _ex2(x * (2 / _LN2))
    small = x * _series(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return (abs(x) < 0.125).select(small, _ratio(growth - 1.0, growth + 1.0))


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "ex2": _ex2,
    "lg2": _lg2,
    "sin": _sin,
    "cos": lambda x: _sine_of_half_turns(x * (1 / math.pi) + 0.5),
    "tanh": _tanh,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: _ratio(x.like(1.0), x.intrinsic("sqrt")),
    "rcp": lambda x: _ratio(x.like(1.0), x),
    "div": _ratio,
}


@syntax("ex2|lg2|sin|cos|sqrt|rsqrt|rcp approx {ftz}", "f32", "T = T", _TABLES)
@syntax("tanh approx", f"f32 {HALVES} {BFLOATS}", "T = T", _TABLES)
@syntax("ex2 approx", HALVES, "T = T", _TABLES)
@syntax("ex2 approx ftz", BFLOATS, "T = T", _TABLES)
@syntax("div approx|full {ftz}", "f32", "T = T T", _TABLES)
def approximate(form: Form, *sources: Value) -> Value:
    format = form.type.format
    values = [widen(bits, format).to(DOUBLE) for bits in flushed(form, format, *sources)]
    if form.name == "div" and "approx" in form:  # the reciprocal of a huge divisor is flushed
        values[1] = (abs(values[1]) > 2.0**-F32.min_exponent).select(
            values[1] * math.inf, values[1]
        )
    result = _FUNCTIONS[form.name](*values)
    if format is F32:
        return canonical(flushed(form, F32, result.to(FLOAT).bitcast())[0], F32)
    return flushed(form, format, narrow(result, format, "rn"))[0]


@syntax("rsqrt approx", "f64", "T = T", _TABLES)
def approximate_double(form: Form, a: Value) -> Value:
    return with_payload(_FUNCTIONS[form.name](a.bitcast()).bitcast(), [a])


@syntax("rcp|rsqrt approx ftz", "f64", "T = T", _TABLES)
def approximate_high_word(form: Form, a: Value) -> Value:
    bits = _FUNCTIONS[form.name](flush(a & _HIGH_WORD, F64).bitcast()).bitcast()
    return is_nan(bits, F64).select(F64.nan, flush(bits, F64)) & _HIGH_WORD
