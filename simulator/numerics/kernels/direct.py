"""The kernels of a direct product: one instruction, which updates its accumulators where they lie.

They take only tame values (see `workspace`), and leave all others to the kernels of `plan`. The
operands' planes are dense. A's are [row][k]. B's values are [panel][k][column], and its exponents
are [panel][k / 2][column][2], so that one word of A's meets two products of each column.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from itertools import product

from tcsim.isa.formats import F32, Format
from tcsim.numerics.arithmetic import BlockSum
from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.block_sum import block_sum
from tcsim.numerics.kernels.floats import power_of_two
from tcsim.numerics.kernels.steps import is_tame
from tcsim.numerics.kernels.terms import Terms
from tcsim.numerics.kernels.transposed import COLUMNS_AT_ONCE, rows_of_block
from tcsim.numerics.kernels.vectors import (
    FLOAT,
    I16,
    I32,
    I64,
    INTEGER_OF_BYTES,
    Value,
    Variable,
    constant,
    joined,
    loop,
)

STRIP = COLUMNS_AT_ONCE  # columns, which a fragment keeps in two registers of four lanes
_LEAST_AT_ONCE = 32  # results, which hide one another's latency
_DECODED_AT_ONCE = 16
_RUN_WORDS, _LOW_WORD = 4, (1 << 32) - 1


class Holding(IntEnum):
    """How a matrix of f32 lies, as the number of entries that its table has for each strip."""

    ROWS = 0  # the table has only the start of each row
    RUNS = 2  # a kernel's registers; see `transfer.Places`
    PAIRS = 4  # an array of registers, in which each lane has two neighbouring columns


def rows_at_once(lanes: int) -> int:
    return max(ws.ROW_GROUP, _LEAST_AT_ONCE // lanes)


def decode(
    a_format: Format,
    b_format: Format,
    depth: int,
    lanes: int,
    workspace: Value,
    a: Value,
    b: Value,
    rows: Value,
    columns: Value,
) -> Value:
    """Decodes a row-major A and B, in panels of `lanes` columns. Returns whether both are tame."""
    left, right = _Decoder(workspace + ws.A, a_format), _Decoder(workspace + ws.B, b_format)
    with loop(0, rows * depth, _DECODED_AT_ONCE) as index:
        left.put(index, _elements(a, a_format, index, _DECODED_AT_ONCE))
    with loop(0, columns, lanes) as column, loop(0, b.like(depth), 2) as k:
        two_rows = [_elements(b, b_format, (k + x) * columns + column, lanes) for x in range(2)]
        right.put(column * depth + k * lanes, joined(two_rows), in_pairs=True)
    return (left.is_tame() & right.is_tame()).to(I64, unsigned=True)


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
    """Does `decode` for operands in a kernel's registers, in panels of one strip.

    `a_runs` and `b_blocks` are the addresses of the tables of A's `Places` and of B's `Blocks`.
    """
    left, right = _Decoder(workspace + ws.A, a_format), _Decoder(workspace + ws.B, b_format)
    size = a_format.itemsize
    in_a_run = 4 * _RUN_WORDS // size
    for index in range(0, rows * depth, _DECODED_AT_ONCE):
        runs = range(index // in_a_run, (index + _DECODED_AT_ONCE) // in_a_run)
        words = [_place(registers, a_runs, x).load(I64, _RUN_WORDS).to(I32) for x in runs]
        left.put(index, joined(words).bitcast(INTEGER_OF_BYTES[size]))
    for column, k in product(range(0, columns, STRIP), range(0, depth, in_a_run)):
        entries = b_blocks + (k // in_a_run * columns + column) * 4
        block = rows_of_block(registers, entries, size, in_runs=True)
        for x in range(0, in_a_run, 2):
            right.put(column * depth + (k + x) * STRIP, joined(block[x : x + 2]), in_pairs=True)
    return (left.is_tame() & right.is_tame()).to(I64, unsigned=True)


class _Decoder:
    """Fills the planes of one operand."""

    def __init__(self, planes: Value, format: Format) -> None:
        self._planes, self._format = planes, format
        self._wild = Variable(constant(planes.builder, I16, 0, _DECODED_AT_ONCE))

    def put(self, index: Value | int, bits: Value, in_pairs: bool = False) -> None:
        """Decodes some elements. With `in_pairs`, they are two rows, whose exponents alternate."""
        value, exponent, tame = _split(bits, self._format)
        if in_pairs:
            half = bits.lanes // 2
            exponent = exponent.pick(row * half + x for x in range(half) for row in range(2))
        (self._planes + ws.VALUE + index * 4).store(value)
        (self._planes + ws.EXPONENT + index * 2).store(exponent)
        for first in range(0, bits.lanes, _DECODED_AT_ONCE):
            some = tame.pick(range(first, first + _DECODED_AT_ONCE))
            self._wild.set(self._wild.get() | (~some).to(I16))

    def is_tame(self) -> Value:
        return self._wild.get().equals(0).all()


def _elements(matrix: Value, format: Format, index: Value, count: int) -> Value:
    return (matrix + index * format.itemsize).load(INTEGER_OF_BYTES[format.itemsize], count)


def _place(storage: Value, table: Value, index: Value | int) -> Value:
    """Returns the address that an entry of a table of bit numbers stands for."""
    return storage + ((table + index * 4).load(I32, 0).to(I64, unsigned=True) >> 3)


def _split(raw: Value, format: Format) -> tuple[Value, Value, Value]:
    """Returns the values and the exponents of the tame bit patterns, and which ones are tame."""
    bits = raw.to(I16 if format.bits <= 16 else I32, unsigned=True)
    magnitude = (bits & format.nan) >> format.ignored_bits
    field, is_zero = magnitude >> format.fraction_bits, magnitude.equals(0)
    if format.exponent_bits == F32.exponent_bits:  # its bits are the first of an f32's
        exponent = field - format.bias
        low, high = ws.TAME_INPUT
        tame = is_zero | (exponent >= low) & (exponent <= high)
        kept = (bits & -1 << format.ignored_bits).to(I32, unsigned=True)
        value = (kept << F32.bits - format.bits).bitcast()
    else:
        exponent = field.max(1) - format.bias
        tame = magnitude <= format.largest
        integer = magnitude - (field.max(1) - 1 << format.fraction_bits)
        signed = (bits & format.sign_mask).equals(0).select(integer, 0 - integer)
        value = signed.to(I32).to(FLOAT) * power_of_two(exponent.to(I32) - format.fraction_bits)
    return value, is_zero.select(ws.NO_EXPONENT, exponent).to(I16), tame


@dataclass(frozen=True)
class _DenseTerms(Terms):
    """Loads factors from the dense planes. `column` is the first of a panel."""

    depth: int = 0

    def indices(self, k: int) -> list[tuple[Value, Value]]:
        first = self.row * self.depth + self.start
        in_b = self.column * self.depth + self.start * self.lanes + k * self.lanes
        return [(first + (row * self.depth + k), in_b) for row in range(rows_at_once(self.lanes))]

    def largest_exponent(self, ks: Iterable[int]) -> Value:
        both = reduce(Value.max, (self._exponents_from(k) for k in ks if k % 2 == 0)).bitcast(I32)
        return both.max(both << 16).shift_signed(16)

    def _exponents_from(self, k: int) -> Value:
        """Returns the exponents of products k and k + 1, side by side in each word."""
        lanes, indices = self.lanes, self.indices(k)
        left = [(self.a + ws.EXPONENT + x * 2).load(I32, 0).spread(lanes) for x, _ in indices]
        right = [(self.b + ws.EXPONENT + x * 2).load(I16, 2 * lanes) for _, x in indices]
        return joined(left).bitcast(I16) + joined(right)


@dataclass(frozen=True)
class _Accumulators:
    """A matrix of f32 in some storage, and the address of the table of its `Places`."""

    holding: Holding
    storage: Value
    table: Value
    columns: Value
    lanes: int

    def _strips(self, row: Value, column: Value) -> Iterator[list[Value]]:
        """Yields the addresses of each strip's pieces, for a panel's part of a group of rows."""
        for x, offset in product(range(rows_at_once(self.lanes)), range(0, self.lanes, STRIP)):
            if self.holding == Holding.ROWS:
                yield [_place(self.storage, self.table, row + x) + (column + offset) * 4]
                continue
            strip = (row * self.columns + column >> 3) + (self.columns * x + offset >> 3)
            entries = (strip * int(self.holding) + piece for piece in range(self.holding))
            yield [_place(self.storage, self.table, entry) for entry in entries]

    def load(self, row: Value, column: Value) -> Value:
        strips = []
        for pieces in self._strips(row, column):
            if self.holding == Holding.RUNS:
                even, odd = (piece.load(I32, STRIP) for piece in pieces)
                strips.append(even.pick((x & ~1 | x % 2 * STRIP for x in range(STRIP)), odd))
            else:
                strips.append(joined([piece.load(I32, STRIP // len(pieces)) for piece in pieces]))
        return joined(strips).bitcast()

    def store(self, row: Value, column: Value, total: Value) -> None:
        for index, pieces in enumerate(self._strips(row, column)):
            first, length = index * STRIP, STRIP // len(pieces)
            if self.holding == Holding.RUNS:
                pairs = total.pick(range(first, first + STRIP)).bitcast(I64)
                pieces[0].store(pairs & _LOW_WORD)
                pieces[1].store(pairs >> 32)
            else:
                for start, piece in zip(range(first, first + STRIP, length), pieces, strict=True):
                    piece.store(total.pick(range(start, start + length)))


def advance(
    rule: BlockSum,
    depth: int,
    lanes: int,
    holding: Holding,
    has_one_panel: bool,
    workspace: Value,
    c_storage: Value,
    c_table: Value,
    d_storage: Value,
    d_table: Value,
    top: Value,
    rows: Value,
    columns: Value,
) -> Value:
    """Multiplies A's rows from `top` on, and returns how many it has done.

    It stops before the first group whose C is not tame. There is no C if `c_table` is zero.
    """
    if has_one_panel:  # which LLVM can then make the most of
        columns = columns.like(lanes)
    builder, has_c, group = workspace.builder, c_table > 0, rows_at_once(lanes)
    c = _Accumulators(holding, c_storage, c_table, columns, lanes)
    d = _Accumulators(holding, d_storage, d_table, columns, lanes)
    done = Variable(rows.like(0))
    with loop(0, rows, group) as row:
        wild = Variable(constant(builder, I32, 0, group * lanes))
        with loop(0, has_c.select(columns, 0), lanes) as column:
            wild.set(wild.get() | (~is_tame(c.load(row, column))).to(I32))
        is_due = wild.get().equals(0).all() & done.get().equals(row)
        with builder.if_then(is_due.ir, likely=True):
            with loop(0, columns, lanes) as column:
                total = Variable(constant(builder, FLOAT, 0, group * lanes))
                with builder.if_then(has_c.ir, likely=True):
                    total.set(c.load(row, column))
                with loop(0, rows.like(depth), rule.block_size) as start:
                    a, b = workspace + ws.A, workspace + ws.B
                    terms = _DenseTerms(a, b, top + row, column, start, lanes, depth=depth)
                    ks = range(rule.block_size)
                    total.set(block_sum(rule, terms, ks, total.get(), tame=True, scales=None))
                d.store(row, column, total.get())
            done.set(row + group)
    return done.get()
