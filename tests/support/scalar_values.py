"""Seeded operands that favour edges. Each case depends on its number alone, not on the count."""

import zlib

import numpy as np

# Exponent and fraction bits.
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
# Binades where some float or integer type begins or ends.
BINADES = (-150, -149, -137, -136, -134, -133, -127, -126, -25, -24, -17, -16, -15, -14, -10, -9)
BINADES += (-7, -6, -2, -1, 0, 1, 2, 7, 8, 10, 15, 16, 23, 31, 32, 52, 63, 64, 126, 127, 128)


def u64(number):
    return np.asarray(number).astype(np.uint64)


def ones(bits):
    return ~(u64(2**64 - 1) << u64(bits))


class Draws:
    """SplitMix64 of a counter. NumPy's own generators may change their streams."""

    def __init__(self, seed, count):
        self.cases = np.arange(count, dtype=np.uint64)
        self.stream = zlib.crc32(seed.encode())

    def bits(self):
        self.stream = (self.stream + 1) % 2**32
        z = (self.cases + u64(self.stream << 32)) * u64(0x9E3779B97F4A7C15)
        z = (z ^ z >> 30) * u64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> 27) * u64(0x94D049BB133111EB)
        return z ^ z >> 31

    def between(self, low, high):
        return (self.bits() % (high - low + 1)).astype(np.int64) + low

    def pick(self, choices, dtype=np.uint64):
        return np.array(choices, dtype)[self.between(0, len(choices) - 1)]

    def mix(self, *columns):
        columns = [np.broadcast_to(u64(column), self.cases.shape) for column in columns]
        return np.choose(self.between(0, len(columns) - 1), columns)

    def nudged(self, values):
        return values + u64(self.pick((0, 0, 0, 1, -1, 2, -2), np.int64))

    def for_warp(self, values):
        return values[self.cases & ~u64(31)]

    def tied(self, bits):
        """Random or full above some bit, and at or beside a rounding boundary below it."""
        cut = u64(self.between(1, bits))
        head = self.mix(self.bits(), self.bits(), self.bits(), 0, 2**64 - 1) << cut
        return self.nudged(head | self.pick((0, 1, 1)) << cut - 1) & ones(bits)

    def integer(self, bits):
        power = self.pick([1 << n for n in (1, 3, 7, 8, 15, 16, 23, 24, 31, 32, 63) if n < bits])
        short = self.tied(bits) >> u64(self.between(0, bits - 1))
        limits = self.pick((0, 1, 2**bits - 1, 1 << bits - 1, 2 ** (bits - 1) - 1))
        size = self.mix(self.bits(), self.nudged(power), short, short, limits, limits)
        return self.mix(size, size, -size) & ones(bits)

    def amount(self):
        """A shift, or the position or length of a field."""
        small, wrapped = self.between(0, 33), self.between(250, 290)
        return self.mix(small, small, small, self.between(0, 70), wrapped, self.integer(32))

    def floating(self, name):
        exponent_bits, fraction_bits = FLOATS[name]
        top, unit = 2**exponent_bits - 1, 1 << fraction_bits
        bias, infinity = top // 2, top * unit
        binades = [bias + n for n in BINADES if 0 <= bias + n < top]
        field = self.mix(
            self.pick(binades),
            self.pick(binades),
            self.between(bias - 4, bias + 4),
            self.pick((0, 0, 1, 2, top - 2, top - 1)),
            self.between(0, top - 1),
        )
        fraction = self.mix(self.tied(fraction_bits), self.tied(fraction_bits), self.bits())
        number = field << fraction_bits | fraction & unit - 1
        special = self.mix(
            self.pick((0, 0, infinity, infinity, bias * unit, bias * unit - 1, infinity - 1)),
            self.pick((0, 1, unit - 1, unit, unit + 1, infinity, bias * unit)),
            self.mix(
                infinity | self.bits() & unit - 1,
                self.pick([infinity | n for n in (1, unit // 2, unit - 1, unit - 9)]),
            ),
        )
        sign = self.pick((0, 1)) << exponent_bits + fraction_bits
        return self.mix(number, number, special) | sign

    def related(self, name, operands):
        """Floats that are equal, that cancel, or whose result lies at the least normal number."""
        exponent_bits, fraction_bits = FLOATS[name]
        bits = 1 + exponent_bits + fraction_bits
        least = 2.0 ** (2 - 2 ** (exponent_bits - 1))
        a, b, *c = operands
        signs = self.pick((0, 1 << bits - 1))
        with np.errstate(all="ignore"):
            x = as_number(a, name)
            partners = [self.nudged(as_bits(y, name)) for y in (x, least / x, x / least)]
            b = self.mix(b, b, b, b, *partners) & ones(bits) ^ signs
            cancelling = self.nudged(as_bits(-x * as_number(b, name), name))
        beside_least = self.nudged(signs | 1 << fraction_bits)
        return [a, b, *(self.mix(n, n, n, cancelling, beside_least) & ones(bits) for n in c)]


def as_number(bits, name):
    if name == "bf16":
        return as_number(bits << 16, "f32")
    size = int(name[1:]) // 8
    with np.errstate(invalid="ignore"):
        return bits.astype(f"u{size}").view(f"f{size}").astype(np.float64)


def as_bits(numbers, name):
    """Nearly those numbers. NaN, whose bits differ between CPUs, becomes zero."""
    if name == "bf16":
        return as_bits(numbers, "f32") >> 16
    size = int(name[1:]) // 8
    return u64(np.where(np.isnan(numbers), 0, numbers).astype(f"f{size}").view(f"u{size}"))
