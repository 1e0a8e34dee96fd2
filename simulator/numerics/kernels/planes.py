"""The operands of a direct product, decoded into dense planes of the workspace.

A's values are [row][k], and B's are [panel][k][column]. Their exponents are biased bytes, in the
words that `byte_tiles` describes: A's as [group of rows][k], and B's like its values.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from operator import or_

from tcsim.isa.formats import F16, F32, Format
from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.accumulators import STRIP, place_of
from tcsim.numerics.kernels.byte_tiles import GROUP, interleaved
from tcsim.numerics.kernels.floats import power_of_two
from tcsim.numerics.kernels.transposed import rows_of_block
from tcsim.numerics.kernels.vectors import (
    FLOAT,
    HALF,
    I8,
    I16,
    I32,
    I64,
    INTEGER_OF_BYTES,
    Type,
    Value,
    Variable,
    constant,
    converts_halves,
    joined,
    loop,
)

_LEAST_BYTE, _GREATEST_BYTE = -128, 127
# The greatest that keeps a product's exponent in a byte, which leaves most room for zeros below.
_BIAS = _GREATEST_BYTE // 2 - ws.TAME_INPUT[1]
_AT_ONCE = 16  # elements
_RUN_WORDS = 4


def decode(
    a_format: Format,
    b_format: Format,
    depth: int,
    room: int,
    lanes: int,
    workspace: Value,
    a: Value,
    b: Value,
    rows: Value,
    columns: Value,
    start: Value,
) -> Value:
    """Decodes a row-major A and B, in panels of `lanes` columns. Returns whether both are tame.

    The planes have `room` for so many values of k, of which these take `depth` from `start` on.
    """
    planes, rows_of_b = _Decoder(workspace, a_format, b_format), max(_AT_ONCE // lanes, 1)
    with loop(0, rows, GROUP) as row:
        planes.put_group(row, start, room, _elements(a, a_format, row * depth, GROUP * depth))
    with loop(0, columns, lanes) as column, loop(0, b.like(depth), rows_of_b) as k:
        parts = [
            _elements(b, b_format, (k + x) * columns + column, lanes) for x in range(rows_of_b)
        ]
        planes.put_in_b(column * room + (start + k) * lanes, joined(parts))
    return planes.are_tame()


def decode_registers(
    a_format: Format,
    b_format: Format,
    depth: int,
    rows: int,
    columns: int,
    workspace: Value,
    registers: Value,
    a_runs: Value,
    b_blocks: Value,
) -> Value:
    """Does `decode` for operands in a kernel's registers, with panels of a strip and no spare room.

    `a_runs` and `b_blocks` are the addresses of the tables of A's `Places` and of B's `Blocks`.
    """
    planes, size = _Decoder(workspace, a_format, b_format), a_format.itemsize
    in_a_run = 4 * _RUN_WORDS // size
    for row in range(0, rows, GROUP):
        runs = range(row * depth // in_a_run, (row + GROUP) * depth // in_a_run)
        words = [place_of(registers, a_runs, x).load(I64, _RUN_WORDS).to(I32) for x in runs]
        planes.put_group(row, 0, depth, joined(words).bitcast(INTEGER_OF_BYTES[size]))
    for column, k in product(range(0, columns, STRIP), range(0, depth, in_a_run)):
        entries = b_blocks + (k // in_a_run * columns + column) * 4
        block = rows_of_block(registers, entries, size, in_runs=True)
        for x in range(0, in_a_run, 2):
            planes.put_in_b(column * depth + (k + x) * STRIP, joined(block[x : x + 2]))
    return planes.are_tame()


class _Decoder:
    """Fills the planes, and notes whether all values are tame."""

    def __init__(self, workspace: Value, a_format: Format, b_format: Format) -> None:
        self._workspace, self._a_format, self._b_format = workspace, a_format, b_format
        self._margin = Variable(constant(workspace.builder, I16, 0, _AT_ONCE))  # wild if negative

    def put_group(self, first_row: Value | int, start: Value | int, room: int, bits: Value) -> None:
        """Decodes GROUP rows of A, whose bits are given end to end."""
        planes = self._workspace + ws.A
        values = planes + ws.VALUE + first_row * (4 * room) + start * 4
        for row, in_row in enumerate(_values(bits, self._a_format).cut(GROUP)):
            (values + row * room * 4).store(in_row)
        first, second, third, fourth = self._exponents(bits, self._a_format).cut(GROUP)
        words = interleaved([first | second << 8, third | fourth << 8])
        (planes + ws.EXPONENT + first_row * room + start * GROUP).store(words)

    def put_in_b(self, index: Value | int, bits: Value) -> None:
        planes = self._workspace + ws.B
        (planes + ws.VALUE + index * 4).store(_values(bits, self._b_format))
        twice = self._exponents(bits, self._b_format) * 0x0101
        (planes + ws.EXPONENT + index * GROUP).store(interleaved([twice, twice]))

    def _exponents(self, raw: Value, format: Format) -> Value:
        """Returns the bytes of some elements' exponents, in lanes of 16 bits."""
        magnitude = _magnitudes(raw, format)
        field, is_zero = (magnitude >> format.fraction_bits).to(I16), magnitude.equals(0)
        if format.exponent_bits == F32.exponent_bits:
            low, high = (exponent + format.bias for exponent in ws.TAME_INPUT)
            margin = is_zero.select(0, field - low) | high - field
        else:
            field, margin = field.max(1), format.largest - magnitude
        self._margin.set(reduce(or_, margin.cut(raw.lanes // _AT_ONCE), self._margin.get()))
        return is_zero.select(_LEAST_BYTE, field + (_BIAS - format.bias)) & 0xFF

    def are_tame(self) -> Value:
        return (self._margin.get() >= 0).all().to(I64, unsigned=True)


def _elements(matrix: Value, format: Format, index: Value, count: int) -> Value:
    return (matrix + index * format.itemsize).load(INTEGER_OF_BYTES[format.itemsize], count)


def _magnitudes(raw: Value, format: Format) -> Value:
    bits = raw.to(I16 if format.bits <= 16 else I32, unsigned=True)
    return (bits & format.nan) >> format.ignored_bits


def _values(raw: Value, format: Format) -> Value:
    """Returns the values of the tame bit patterns."""
    if format.exponent_bits == F32.exponent_bits:  # its bits are the first of an f32's
        kept = (raw & -1 << format.ignored_bits).to(I32, unsigned=True)
        return (kept << F32.bits - format.bits).bitcast()
    if format is F16 and converts_halves():
        return raw.bitcast(HALF).to(FLOAT)
    magnitude = _magnitudes(raw, format)
    field = (magnitude >> format.fraction_bits).max(1)
    integer = magnitude - (field - 1 << format.fraction_bits)
    signed = (raw.to(I16) & format.sign_mask).equals(0).select(integer, 0 - integer)
    unit = power_of_two(field.to(I32) - format.bias - format.fraction_bits)
    return signed.to(I32).to(FLOAT) * unit


class Band:
    """Reads the decoded factors of `rows` rows of A from `first` on, against a panel of B."""

    def __init__(self, workspace: Value, first: Value, rows: int, room: int, lanes: int) -> None:
        self._workspace, self._rows, self._room, self._lanes = workspace, rows, room, lanes
        self._values = workspace + (ws.A + ws.VALUE) + first * (room * 4)
        self._exponents = workspace + (ws.A + ws.EXPONENT) + first * room

    def _word(self, words: Value, index: int, element: Type) -> Value:
        return (words + index * 4).load(element, 0).spread(self._lanes)

    def _panel(self, plane: int, column: Value, start: Value) -> Value:
        # LLVM would otherwise keep a pointer for each k, and run out of registers.
        offset = (column * self._room + start * self._lanes) * 4
        return (self._workspace + (ws.B + plane) + offset).opaque()

    def products(self, row: Value, column: Value, start: Value, count: int) -> Iterator[Value]:
        """Yields a tile's products from k = `start` on, with GROUP rows end to end.

        They are exact, because no input has over 11 significant bits.
        """
        a = (self._values + (row * self._room + start) * 4).opaque()
        b = self._panel(ws.VALUE, column, start)
        for k in range(count):
            left = joined([self._word(a, x * self._room + k, FLOAT) for x in range(GROUP)])
            yield left * joined([(b + k * self._lanes * 4).load(FLOAT, self._lanes)] * GROUP)

    def largest_exponents(self, column: Value, start: Value, count: int, floor: int) -> Value:
        """Returns the largest exponent of those products, biased as in f32, as tiles of bytes.

        A zero has none. `floor` must not be below -101, which a zero times a tame value gives.
        """
        a = (self._exponents + start * 4).opaque()
        b, firsts = self._panel(ws.EXPONENT, column, start), range(0, self._rows // GROUP)
        largest = constant(a.builder, I8, floor + 2 * _BIAS, self._rows * self._lanes)
        for k in range(count):
            left = joined([self._word(a, x * self._room + k, I32) for x in firsts])
            right = joined([(b + k * self._lanes * 4).load(I32, self._lanes)] * len(firsts))
            sums = left.bitcast(I8).intrinsic("sadd.sat", right.bitcast(I8))
            largest = largest.max(sums).pinned()
        return largest + (F32.bias - 2 * _BIAS)
