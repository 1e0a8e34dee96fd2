"""The kernel of a form: read the source rows, apply the effect, write the active lanes."""

from llvmlite import ir

from tcsim.numerics.kernels.vectors import I32, I64, LANES, Value
from tcsim.ptx.scalar.lanes import integer, join, split
from tcsim.ptx.scalar.syntax import Form
from tcsim.ptx.scalar.types import Type


def scalar_instruction(form: Form, base: Value, operands: Value, mask: Value) -> None:
    count = len(form.results)
    rows = [
        base + (operands + 4 * index).load(I32, 0).to(I64)
        for index in range(count + len(form.sources))
    ]
    sources = [_read(row, type) for row, type in zip(rows[count:], form.sources, strict=True)]
    made = form.effect(form, *sources)
    # An effect may offer more results than this spelling takes.
    results = list(map(_extend, made if isinstance(made, tuple) else (made,), form.results))
    builder = base.builder
    with builder.if_else(mask.to(I32).equals(-1).ir, likely=True) as (whole_warp, some_lanes):
        with whole_warp:
            for row, result in zip(rows[:count], results, strict=True):
                row.store(result)
        with some_lanes:
            lane_bits = ir.Constant(ir.VectorType(I64, LANES), [1 << n for n in range(LANES)])
            active = ~(mask.wrap(lane_bits) & mask).equals(0)
            for row, result in zip(rows[:count], results, strict=True):
                old = row.load(I64)
                # Without this, LLVM makes a masked store, which is slow on AMD's CPUs.
                builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], True)
                row.store(active.select(result, old))


def _read(row: Value, type: Type) -> Value:
    lanes = row.load(I64)
    if type.bits == 1:
        return (lanes & 1).equals(1)
    if type.count == 1:
        return lanes.to(integer(type.bits))
    return (join(lanes, lanes >> type.bits) & (1 << type.bits) - 1).to(integer(type.bits))


def _extend(result: Value, type: Type) -> Value:
    if type.bits > 1:
        result = result.to(integer(type.bits), unsigned=True)
    if type.count == 1:
        return result.to(I64, unsigned=not type.signed)
    low, high = split(result.to(integer(2 * type.bits), unsigned=True))
    return (low | high << type.bits).to(I64, unsigned=True)
