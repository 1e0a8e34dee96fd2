"""LLVM vectors with Python's operators. Using a `Value` emits an instruction; nothing runs."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from tcsim.numerics.machine_code import code_generator

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
HALF, FLOAT, DOUBLE = ir.HalfType(), ir.FloatType(), ir.DoubleType()
CACHE_LINE_BYTES = 64
LANES = 32  # LLVM splits this into the registers that the CPU has

Type = Any
_BYTES = {I8: 1, I16: 2, I32: 4, I64: 8, HALF: 2, FLOAT: 4, DOUBLE: 8}
INTEGER_OF_BYTES = {1: I8, 2: I16, 4: I32, 8: I64}
_TWIN = {FLOAT: I32, I32: FLOAT, DOUBLE: I64, I64: DOUBLE}


@cache
def working_lanes() -> int:
    """Returns how many columns a kernel takes at once. More would not fit the CPU's registers."""
    return LANES if has_mask_registers() else LANES // 2


def has_mask_registers() -> bool:
    """Returns whether the CPU has AVX-512."""
    return "+avx512bw" in _features()


def has_fma() -> bool:
    """Returns whether the CPU is an x86 with FMA instructions."""
    return "+fma" in _features()


def converts_halves() -> bool:
    """Returns whether the CPU is an x86 that converts f16 to f32 by itself."""
    return "+f16c" in _features()


def _features() -> list[str]:
    return str(code_generator().magic_tuple()[-1]).split(",")


def _operator(integer: str, floating: str = "") -> Callable[["Value", "Value | float"], "Value"]:
    def emit(self: "Value", other: "Value | float") -> "Value":
        instruction = getattr(self.builder, floating if self.is_float else integer)
        return self.wrap(instruction(self.ir, self.like(other).ir))

    return emit


def _comparison(symbol: str) -> Callable[["Value", "Value | float"], "Value"]:
    def emit(self: "Value", other: "Value | float") -> "Value":
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self.wrap(compare(symbol, self.ir, self.like(other).ir))

    return emit


class Value:
    """A scalar or a vector. Integers are signed, but `>>` shifts zeros in."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.ir = builder, value
        self.lanes: int = getattr(value.type, "count", 0)
        self.element: Type = value.type.element if self.lanes else value.type
        self.is_float = self.element in (HALF, FLOAT, DOUBLE)

    __add__, __sub__ = _operator("add", "fadd"), _operator("sub", "fsub")
    __mul__, __floordiv__ = _operator("mul", "fmul"), _operator("sdiv")
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lshift__, __rshift__, shift_signed = _operator("shl"), _operator("lshr"), _operator("ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals = _comparison("==")

    def __invert__(self) -> "Value":
        return self.wrap(self.builder.not_(self.ir))

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs")

    def wrap(self, value: ir.Value) -> "Value":
        return Value(self.builder, value)

    def shaped(self, element: Type) -> Type:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def like(self, other: "Value | float") -> "Value":
        """Returns a constant with this value's type, or a scalar spread to its number of lanes."""
        if isinstance(other, Value):
            return other.spread(self.lanes) if self.lanes and not other.lanes else other
        return constant(self.builder, self.element, other, self.lanes)

    def spread(self, lanes: int = LANES) -> "Value":
        """Returns a vector that has this scalar in every lane."""
        vector = ir.Constant(ir.VectorType(self.element, lanes), None)
        first = self.builder.insert_element(vector, self.ir, I32(0))
        zeros = ir.Constant(ir.VectorType(I32, lanes), None)
        return self.wrap(self.builder.shuffle_vector(first, first, zeros))

    def pick(self, lanes: Iterable[int], other: "Value | None" = None) -> "Value":
        """Returns a vector of the chosen lanes. Those of `other` are numbered after this one's."""
        chosen = list(lanes)
        mask = ir.Constant(ir.VectorType(I32, len(chosen)), chosen)
        return self.wrap(self.builder.shuffle_vector(self.ir, (other or self).ir, mask))

    def to(self, element: Type, *, unsigned: bool = False) -> "Value":
        """Returns the same number in another type. Floats become integers by truncation."""
        wider = _BYTES[element] > _BYTES.get(self.element, 0)
        if element == self.element:
            return self
        if element in (FLOAT, DOUBLE):
            from_integer = "uitofp" if unsigned else "sitofp"
            cast = ("fpext" if wider else "fptrunc") if self.is_float else from_integer
        else:
            extension = "zext" if unsigned else "sext"
            cast = "fptosi" if self.is_float else extension if wider else "trunc"
        return self.wrap(getattr(self.builder, cast)(self.ir, self.shaped(element)))

    def bitcast(self, element: Type = None) -> "Value":
        """Returns the same bits in another type. By default, floats and integers swap."""
        element = element or _TWIN[self.element]
        lanes = self.lanes * _BYTES[self.element] // _BYTES[element]
        return self.wrap(self.builder.bitcast(self.ir, ir.VectorType(element, lanes)))

    def intrinsic(self, name: str, *others: "Value | float") -> "Value":
        arguments = [self.ir, *(self.like(other).ir for other in others)]
        return call(self.builder, f"llvm.{name}.{_suffix(self.ir.type)}", self.ir.type, arguments)

    def max(self, other: "Value | float") -> "Value":
        return (self > other).select(self, other)

    def min(self, other: "Value | float") -> "Value":
        return (self < other).select(self, other)

    def select(self, if_true: "Value | float", if_false: "Value | float") -> "Value":
        typed = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(typed, Value)
        return self.wrap(
            self.builder.select(self.ir, typed.like(if_true).ir, typed.like(if_false).ir)
        )

    def opaque(self, register: str = "r") -> "Value":
        """Returns a value that LLVM cannot work out, and so has in such a register by now."""
        signature = ir.FunctionType(self.ir.type, [self.ir.type])
        return self.wrap(self.builder.asm(signature, "", f"={register},0", [self.ir], True))

    def pinned(self) -> "Value":
        """Returns the same vector, which LLVM must have worked out by now and cannot put off."""
        if not has_fma():  # only the registers of x86 are known here
            return self
        size = 64 if has_mask_registers() else 32
        count = max(self.lanes * _BYTES[self.element] // size, 1)
        return joined([part.opaque("v") for part in self.cut(count)])

    def cut(self, count: int) -> list["Value"]:
        """Returns so many equal parts of a vector."""
        length = self.lanes // count
        return [self.pick(range(x, x + length)) for x in range(0, self.lanes, length)]

    def folded(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """Returns the scalar that combines all lanes. Their number must be a power of two."""
        if self.lanes == 1:
            return self.wrap(self.builder.extract_element(self.ir, I32(0)))
        half = self.lanes // 2
        return combine(self.pick(range(half)), self.pick(range(half, self.lanes))).folded(combine)

    def as_mask(self) -> "Value":
        """Returns an integer with a bit for each lane of a comparison."""
        return self.wrap(self.builder.bitcast(self.ir, ir.IntType(self.lanes)))

    def all(self) -> "Value":
        return self.as_mask().equals(-1)

    def is_finite(self) -> "Value":
        return abs(self) < float("inf")

    def is_nan(self) -> "Value":
        return ~self.equals(self)

    # A scalar 64-bit integer serves as an address.

    def _pointer(self, type: Type) -> ir.Value:
        return self.builder.inttoptr(self.ir, type.as_pointer())

    def load(self, element: Type, lanes: int = LANES) -> "Value":
        type = ir.VectorType(element, lanes) if lanes else element
        return self.wrap(self.builder.load(self._pointer(type), align=1, typ=type))

    def store(self, value: "Value") -> None:
        self.builder.store(value.ir, self._pointer(value.ir.type), align=1)

    def store_where(self, chosen: "Value", new: "Value", old: "Value") -> None:
        """Stores the chosen lanes of `new`. `old` is what lies at the address."""
        # Without this barrier, LLVM makes a masked store, which is slow on AMD's CPUs.
        compiler_barrier(self.builder)
        self.store(chosen.select(new, old))

    def prefetch(self) -> None:
        """Prefetches from this address. Any address will do, since a prefetch never faults."""
        read, keep, data = I32(0), I32(3), I32(1)
        call(self.builder, "llvm.prefetch.p0", ir.VoidType(), [self._pointer(I8), read, keep, data])

    def load_first(self, element: Type, lanes: int, count: "Value") -> "Value":
        """Reads only `count` elements, so it never touches memory past an array's end."""
        result = Variable(constant(self.builder, element, 0, lanes))
        with branches(count >= lanes, count.equals(lanes // 2)) as (whole, half, other):
            with whole:
                result.set(self.load(element, lanes))
            with half:
                zeros = constant(self.builder, element, 0, lanes // 2)
                result.set(joined([self.load(element, lanes // 2), zeros]))
            with other:
                result.set(_through_memory(result.get(), self, count, reading=True))
        return result.get()

    def store_first(self, value: "Value", count: "Value") -> None:
        with branches(count >= value.lanes, count.equals(value.lanes // 2)) as (whole, half, other):
            with whole:
                self.store(value)
            with half:
                self.store(value.pick(range(value.lanes // 2)))
            with other:
                _through_memory(value, self, count, reading=False)


def compiler_barrier(builder: ir.IRBuilder) -> None:
    """Keeps LLVM from moving a load or a store past this point. The CPU sees nothing of it."""
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], True)


def _through_memory(vector: Value, address: Value, count: Value, reading: bool) -> Value:
    """Copies the first lanes from the address, or to it."""
    builder = vector.builder
    spare = vector.wrap(builder.ptrtoint(cgutils.alloca_once(builder, vector.ir.type), I64))
    spare.store(vector)
    source, target = (address, spare) if reading else (spare, address)
    with loop(0, count) as lane:
        offset = lane * _BYTES[vector.element]
        (target + offset).store((source + offset).load(vector.element, 0))
    return spare.load(vector.element, vector.lanes)


def joined(parts: Sequence[Value]) -> Value:
    """Concatenates vectors. They must have one type, and their number must be a power of two."""
    if len(parts) == 1:
        return parts[0]
    low, high = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    return low.pick(range(2 * low.lanes), high)


class Variable:
    """A value that changes in a loop or a branch."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        self._slot = cgutils.alloca_once(self._builder, initial.ir.type)
        self.set(initial)

    def get(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    def set(self, value: Value) -> None:
        self._builder.store(value.ir, self._slot)


def constant(builder: ir.IRBuilder, element: Type, number: float, lanes: int = 0) -> Value:
    if element == FLOAT:
        [number] = struct.unpack("f", struct.pack("f", number))
    if not lanes:
        return Value(builder, element(number))
    return Value(builder, ir.Constant(ir.VectorType(element, lanes), [number] * lanes))


def constant_table(builder: ir.IRBuilder, element: Type, entries: Sequence[int]) -> Value:
    """Returns the address of some constants."""
    content = ir.Constant(ir.ArrayType(element, len(entries)), list(entries))
    variable = cgutils.global_constant(builder, builder.module.get_unique_name("table"), content)
    return Value(builder, builder.ptrtoint(variable, I64))


def lane_numbers(builder: ir.IRBuilder, lanes: int) -> Value:
    return Value(builder, ir.Constant(ir.VectorType(I16, lanes), list(range(lanes))))


def lane_bits(builder: ir.IRBuilder) -> Value:
    """Returns each lane's own bit of a mask."""
    return Value(builder, ir.Constant(ir.VectorType(I64, LANES), [1 << x for x in range(LANES)]))


def call(builder: ir.IRBuilder, name: str, result: Type, arguments: Sequence[ir.Value]) -> Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return Value(builder, builder.call(function, arguments))


def _suffix(type: Type) -> str:
    lanes = getattr(type, "count", 0)
    return f"v{lanes}{type.element.intrinsic_name}" if lanes else str(type.intrinsic_name)


@contextmanager
def loop(
    start: Value | int, stop: Value, step: Value | int = 1, *, unrolled: int = 0
) -> Iterator[Value]:
    """Emits a loop over a range. If `unrolled`, the machine code does so many turns at a time."""
    bounds, module = (stop.like(start).ir, stop.ir, stop.like(step).ir), stop.builder.module
    with cgutils.for_range_slice(stop.builder, *bounds) as (index, _):
        yield stop.wrap(index)
        last_block = stop.builder.block
    if unrolled:
        count = module.add_metadata(["llvm.loop.unroll.count", I32(unrolled)])
        hints = ir.MDValue(module, [], str(len(module.metadata)))
        hints.operands = hints, count  # LLVM wants them to start with themselves
        last_block.terminator.set_metadata("llvm.loop", hints)


@contextmanager
def branches(*conditions: Value) -> Iterator[list[AbstractContextManager[None]]]:
    """Emits an if, its elifs and an else, and yields a context for each. All must be entered."""
    builder = conditions[0].builder
    blocks, end = [], builder.append_basic_block()
    for condition in conditions:
        taken, passed = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(condition.ir, taken, passed)
        builder.position_at_end(passed)
        blocks.append(taken)

    @contextmanager
    def inside(block: ir.Block) -> Iterator[None]:
        builder.position_at_end(block)
        yield
        builder.branch(end)

    yield [inside(block) for block in (*blocks, builder.block)]
    builder.position_at_end(end)
