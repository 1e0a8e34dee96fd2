"""The frame of every kernel: read the sources, apply the form's effect, write the active lanes."""

from tcsim.numerics.kernels.vectors import I32, I64, LANES, Value, lane_bits
from tcsim.ptx.scalar.lanes import integer_type, join, split
from tcsim.ptx.scalar.syntax import Form
from tcsim.ptx.scalar.types import Type

# Where all operands are words, lanes may go in any order. In this one, no word has to cross from
# one half of a 256-bit vector to the other.
_QUICKEST_ORDER = [first + x for first in range(0, LANES, 8) for x in (0, 1, 4, 5, 2, 3, 6, 7)]


def scalar_instruction(form: Form, base: Value, operands: Value, mask: Value) -> None:
    """Emits a form's kernel. The package's docstring describes the other arguments."""
    count = len(form.results)
    registers = [
        base + (operands + 4 * index).load(I32, 0).to(I64)
        for index in range(count + len(form.sources))
    ]
    in_words = all((x.bits, x.count) == (32, 1) for x in (*form.results, *form.sources))
    read, register_bits = (_read_words, _word_bits) if in_words else (_read, _register_bits)
    made = form.effect(form, *map(read, registers[count:], form.sources))
    # An effect may offer more results than this spelling takes.
    results = list(map(register_bits, made if isinstance(made, tuple) else (made,), form.results))
    builder = base.builder
    with builder.if_else(mask.to(I32).equals(-1).ir, likely=True) as (whole_warp, some_lanes):
        with whole_warp:
            for register, result in zip(registers[:count], results, strict=True):
                register.store(result)
        with some_lanes:
            active = ~(lane_bits(builder) & mask).equals(0)
            for register, result in zip(registers[:count], results, strict=True):
                register.store_where(active, result, register.load(I64))


def _read_words(register: Value, type: Type) -> Value:
    return register.load(I32, 2 * LANES).pick(2 * lane for lane in _QUICKEST_ORDER)


def _word_bits(result: Value, type: Type) -> Value:
    """Does `_register_bits` for a result of what `_read_words` gives."""
    low = result.to(I32, unsigned=True)
    high = low.shift_signed(31) if type.signed else low.like(0)
    places = map(_QUICKEST_ORDER.index, range(LANES))
    return low.pick((x + half for x in places for half in (0, LANES)), high).bitcast(I64)


def _read(register: Value, type: Type) -> Value:
    """Returns a source at its type's width. The elements of a packed one are joined end to end."""
    lanes = register.load(I64)
    if type.bits == 1:
        return (lanes & 1).equals(1)
    if type.count == 1:
        return lanes.to(integer_type(type.bits))
    elements = join(*(lanes >> index * type.bits for index in range(type.count)))
    return (elements & (1 << type.bits) - 1).to(integer_type(type.bits))


def _register_bits(result: Value, type: Type) -> Value:
    """Returns a result as a register holds it: packed if its type is, and extended to 64 bits."""
    if type.bits > 1:
        result = result.to(integer_type(type.bits), unsigned=True)
    if type.count == 1:
        return result.to(I64, unsigned=not type.signed)
    packed, *others = split(result.to(integer_type(type.count * type.bits), unsigned=True))
    for index, element in enumerate(others, 1):
        packed |= element << index * type.bits
    return packed.to(I64, unsigned=True)
