"""Kernels between arrays and the workspace: decode an operand, load C, store D."""

import math
from typing import NamedTuple

from tcsim.isa.formats import F16, F32, F64, SCALES, Format
from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.floats import exponent_of, power_of_two, round_to_nearest
from tcsim.numerics.kernels.vectors import (
    FLOAT,
    I16,
    I32,
    I64,
    INTEGER_OF_BYTES,
    LANES,
    Value,
    Variable,
    lane_numbers,
    loop,
)  # fmt: skip

_F16_TO_F32 = 2.0 ** (F32.bias - F16.bias)
_F16_SHIFT = F32.fraction_bits - F16.fraction_bits


class _Parts(NamedTuple):
    value: Value
    significand: Value
    exponent: Value
    tame: Value


def decode(
    format: Format, as_f16: bool, source: Value, stride: Value, rows: Value, columns: Value,
    target: Value, pitch: Value, padded_rows: Value, padded_columns: Value,
) -> Value:  # fmt: skip
    """Decode a rows x columns block, padded with zeros. Returns whether all of it is tame."""
    element = INTEGER_OF_BYTES[format.itemsize]
    lanes = lane_numbers(source.builder)
    tame = Variable(lanes >= 0)
    with loop(0, padded_rows) as row, loop(0, padded_columns, LANES) as column:
        count = (row < rows).select(columns - column, 0)
        bits = (source + row * stride + column * format.itemsize).load_first(element, count)
        index = row * pitch + column
        if format is F64:
            (target + ws.VALUE + index * 8).store(bits)
            tame.set(tame.get() & bits.bitcast().is_finite())
        elif format.is_float:
            parts = _split(bits.to(I32, unsigned=True), format, as_f16, lanes < count.to(I16))
            (target + ws.VALUE + index * 4).store(parts.value)
            (target + ws.SIGNIFICAND + index * 4).store(parts.significand)
            (target + ws.EXPONENT + index * 2).store(parts.exponent.to(I16))
            twice = parts.exponent << 16 | parts.exponent & 0xFFFF
            (target + ws.EXPONENT_TWICE + index * 4).store(twice)
            tame.set(tame.get() & parts.tame)
        else:
            spare = 32 - format.bits
            high = bits.to(I32, unsigned=True) << spare
            number = high.shift_signed(spare) if format.signed else high >> spare
            (target + ws.VALUE + index * 4).store(number.to(FLOAT))
    return tame.get().all().to(I64, unsigned=True)


def _split(bits: Value, format: Format, as_f16: bool, present: Value) -> _Parts:
    one = 1 << format.fraction_bits
    magnitude = (bits & format.nan) >> format.ignored_bits
    field, fraction = magnitude >> format.fraction_bits, magnitude & one - 1
    leading_one = field > 0 if format.subnormals else present
    integer = leading_one.select(fraction | one, fraction)
    exponent = (field - format.bias).max(format.min_exponent)
    finite = magnitude <= format.largest >> format.ignored_bits
    special: Value | float = math.nan
    if format.specials == "ieee":
        special = fraction.equals(0).select(integer.to(FLOAT).like(math.inf), math.nan)
    significand = finite.select(integer.to(FLOAT) * (1 / one), special)
    if format.signed:
        significand = (significand.bitcast() | bits >> format.bits - 1 << 31).bitcast()
    value = significand * power_of_two(exponent.min(F32.max_exponent))
    if as_f16:
        exponent = exponent_of(value).max(F16.min_exponent).min(F16.max_exponent)
        significand = value * power_of_two(0 - exponent)
    zero = integer.equals(0)
    low, high = ws.TAME_SCALE if format in SCALES else ws.TAME_INPUT
    tame = finite & (zero | (exponent >= low) & (exponent <= high))
    return _Parts(value, significand, zero.select(ws.NO_EXPONENT, exponent), tame)


def load(
    format: Format, source: Value, stride: Value, rows: Value, columns: Value, panel: Value,
    padded_rows: Value,
) -> None:  # fmt: skip
    """Fill a panel of accumulators from C, and the rest of it with zeros."""
    with loop(0, padded_rows) as row:
        count = (row < rows).select(columns, 0)
        bits = (source + row * stride).load_first(INTEGER_OF_BYTES[format.itemsize], count)
        if format is F16:
            wide = bits.to(I32, unsigned=True)
            magnitude = wide & F16.nan
            finite = ((magnitude << _F16_SHIFT).bitcast() * _F16_TO_F32).bitcast()
            special = magnitude << _F16_SHIFT | F32.infinity
            bits = (magnitude < F16.infinity).select(finite, special) | wide >> 15 << 31
        (panel + row * (LANES * max(format.itemsize, 4))).store(bits)


def store(
    format: Format, panel: Value, target: Value, stride: Value, rows: Value, columns: Value
) -> None:
    """Write a panel of accumulators to D."""
    size = max(format.itemsize, 4)
    with loop(0, rows) as row:
        bits = (panel + row * (LANES * size)).load(INTEGER_OF_BYTES[size])
        if format in (F32, F16):
            value = round_to_nearest(bits.bitcast(), format)
            if format is F16:
                magnitude = (abs(value) * (1 / _F16_TO_F32)).bitcast() >> _F16_SHIFT
                bits = magnitude.min(F16.infinity) | bits >> 31 << 15
            bits = value.is_nan().select(format.nan, bits).to(INTEGER_OF_BYTES[format.itemsize])
        (target + row * stride).store_first(bits, columns)
