"""The kernels of a direct product: one instruction, which updates its accumulators where they lie.

They take only tame values (see `workspace`), and leave all others to the kernels of `plan`. The
operands' planes are dense. A's are [row][k]. B's values are [panel][k][column], and its exponents
are [panel][k / 2][column][2], so that one word of A's meets two products of each column.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import product

from tcsim.isa.formats import F32, Format
from tcsim.numerics.arithmetic import BlockSum
from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.accumulators import (
    STRIP,
    Accumulators,
    Holding,
    Magnitudes,
    place_of,
    rows_at_once,
)
from tcsim.numerics.kernels.block_sum import block_sum
from tcsim.numerics.kernels.floats import power_of_two
from tcsim.numerics.kernels.terms import Terms
from tcsim.numerics.kernels.transposed import rows_of_block
from tcsim.numerics.kernels.vectors import (
    FLOAT,
    I16,
    I32,
    I64,
    INTEGER_OF_BYTES,
    Value,
    Variable,
    branches,
    compiler_barrier,
    constant,
    joined,
    loop,
)

_DECODED_AT_ONCE = 16
_RUN_WORDS = 4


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
        words = [place_of(registers, a_runs, x).load(I64, _RUN_WORDS).to(I32) for x in runs]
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
    """Loads factors from the dense planes. `a` and `b` are the addresses of the first values."""

    depth: int = 0
    exponents: tuple[Value, ...] = ()  # likewise, for A and for B

    @classmethod
    def at(
        cls, workspace: Value, row: Value, column: Value, start: Value, lanes: int, depth: int
    ) -> "_DenseTerms":
        """Returns the terms of a group of rows, and of the panel that starts at a column."""
        firsts = (ws.A, row * depth + start), (ws.B, column * depth + start * lanes)
        # LLVM would otherwise keep a pointer for each k, and run out of registers.
        a, b, *exponents = (
            (workspace + (planes + plane) + first * size).opaque()
            for plane, size in ((ws.VALUE, 4), (ws.EXPONENT, 2))
            for planes, first in firsts
        )
        return cls(a, b, row, column, start, lanes, depth=depth, exponents=tuple(exponents))

    def indices(self, k: int) -> list[tuple[Value, Value]]:
        number, rows = self.row.like, range(rows_at_once(self.lanes))
        return [(number(row * self.depth + k), number(k * self.lanes)) for row in rows]

    def product(self, k: int, plane: int) -> Value:
        if self.lanes > STRIP:  # LLVM would make all products first, and spill them
            compiler_barrier(self.a.builder)
        return super().product(k, plane)

    def largest_exponent(self, ks: Iterable[int]) -> Value:
        both = reduce(Value.max, (self._exponents_from(k) for k in ks if k % 2 == 0)).bitcast(I32)
        return both.max(both << 16).shift_signed(16)

    def _exponents_from(self, k: int) -> Value:
        """Returns the exponents of products k and k + 1, side by side in each word."""
        (a, b), lanes, indices = self.exponents, self.lanes, self.indices(k)
        left = [(a + x * 2).load(I32, 0).spread(lanes) for x, _ in indices]
        right = [(b + x * 2).load(I16, 2 * lanes) for _, x in indices]
        return joined(left).bitcast(I16) + joined(right)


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

    It stops at the first group of rows whose C is not tame, and leaves that C in D's place. There
    is no C if `c_table` is zero.
    """
    if has_one_panel:  # which LLVM can then make the most of
        columns = columns.like(lanes)
    builder, has_c, group = workspace.builder, c_table > 0, rows_at_once(lanes)
    c = Accumulators(holding, c_storage, c_table, columns, lanes)
    d = Accumulators(holding, d_storage, d_table, columns, lanes)
    done, saved = Variable(rows.like(0)), workspace + ws.CHAIN
    with loop(0, rows, group) as row, builder.if_then(done.get().equals(row).ir, likely=True):
        magnitudes = Magnitudes(builder)
        with loop(0, columns, lanes) as column:
            total = Variable(constant(builder, FLOAT, 0, group * lanes))
            with builder.if_then(has_c.ir, likely=True):
                total.set(c.load(row, column))
            magnitudes.add(total.get())
            (saved + column * (4 * group)).store(total.get())
            with loop(0, rows.like(depth), rule.block_size) as start:
                terms = _DenseTerms.at(workspace, top + row, column, start, lanes, depth)
                ks = range(rule.block_size)
                total.set(block_sum(rule, terms, ks, total.get(), tame=True, scales=None))
            d.store(row, column, total.get())
        with branches(magnitudes.are_tame()) as (tame, wild):
            with tame:
                done.set(row + group)
            with wild, loop(0, columns, lanes) as column:
                d.store(row, column, (saved + column * (4 * group)).load(FLOAT, group * lanes))
    return done.get()
