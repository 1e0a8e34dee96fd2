"""Vector operations that scalar instructions need beyond the operators of `Value`.

The shifts here are defined for every count. LLVM's own are not, from the element's width on.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from tcsim.numerics.kernels.vectors import (
    I1,
    I32,
    I64,
    INTEGER_OF_BYTES,
    LANES,
    Value,
    call,
    constant_table,
    joined,
)


def integer_type(bits: int) -> Any:
    """Returns the narrowest LLVM integer type that holds so many bits."""
    return INTEGER_OF_BYTES[-(-bits // 8)]


def width(value: Value) -> int:
    """Returns the bits in one element of a vector of integers."""
    return int(value.element.width)


def compare(symbol: str, a: Value, b: Value | int, *, signed: bool) -> Value:
    instruction = a.builder.icmp_signed if signed else a.builder.icmp_unsigned
    return a.wrap(instruction(symbol, a.ir, a.like(b).ir))


def below(a: Value, b: Value | int) -> Value:
    """Tells where a < b as unsigned integers."""
    return compare("<", a, b, signed=False)


def at_most(a: Value, limit: Value | int) -> Value:
    """Returns the lesser of two unsigned integers."""
    return a.intrinsic("umin", limit)


def divided(a: Value, b: Value) -> Value:
    """Returns the quotient of floats, or that of unsigned integers."""
    instruction = a.builder.fdiv if a.is_float else a.builder.udiv
    return a.wrap(instruction(a.ir, b.ir))


def leading_zeros(a: Value) -> Value:
    name = f"llvm.ctlz.v{a.lanes}i{width(a)}"
    return call(a.builder, name, a.ir.type, [a.ir, I1(0)])


def shift_left(a: Value, count: Value) -> Value:
    return below(count, width(a)).select(a << count.to(a.element, unsigned=True), 0)


def shift_right(a: Value, count: Value) -> Value:
    return below(count, width(a)).select(a >> count.to(a.element, unsigned=True), 0)


def shift_right_signed(a: Value, count: Value) -> Value:
    return a.shift_signed(at_most(count, width(a) - 1).to(a.element, unsigned=True))


def bit_field(a: Value, start: int, count: int, *, signed: bool) -> Value:
    """Returns `count` bits from bit `start` on, extended to the whole element."""
    top = a << width(a) - start - count
    return top.shift_signed(width(a) - count) if signed else top >> width(a) - count


def join(*elements: Value) -> Value:
    """Returns a packed operand as one vector: the lowest element of every lane, then the next."""
    return joined(elements)


def split(packed: Value) -> list[Value]:
    """Returns the elements of a packed operand, from the lowest, as `join` takes them."""
    return [packed.pick(range(start, start + LANES)) for start in range(0, packed.lanes, LANES)]


def look_up(table: Sequence[Sequence[int]], element: Any, index: Value) -> list[Value]:
    """Returns each column of a constant table, at each lane's row. Every row must exist."""
    builder, columns = index.builder, len(table[0])
    start = constant_table(builder, element, [entry for row in table for entry in row])
    # Loading each offset from memory is quicker than extracting it from the vector.
    slot = cgutils.alloca_once_value(builder, (index * (columns * element.width // 8)).ir)
    offsets = index.wrap(builder.ptrtoint(slot, I64))
    builder.asm(ir.FunctionType(ir.VoidType(), [I64]), "", "r,~{memory}", [offsets.ir], True)
    rows = [
        (start + (offsets + 4 * lane).load(I32, 0).to(I64, unsigned=True)).load(element, columns)
        for lane in range(index.lanes)
    ]
    all_rows = joined(rows)
    return [all_rows.pick(range(column, all_rows.lanes, columns)) for column in range(columns)]
