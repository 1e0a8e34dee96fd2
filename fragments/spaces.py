"""The storage that holds operands. Each kind numbers its bits, so a layout is a table."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tcsim.isa.errors import InvalidOperand
from tcsim.isa.pasted import integer


class RegisterLocation(NamedTuple):
    """`register` counts in the operand's own list, and `bit` is the element's lowest."""

    thread: int
    register: int
    bit: int = 0


class SmemLocation(NamedTuple):
    """`address` is in bytes."""

    address: int
    bit: int = 0


Location = RegisterLocation | SmemLocation


@dataclass(frozen=True)
class Space:
    """Bits are numbered in row-major order over the fields of a location."""

    extents: tuple[int, ...]
    location_type: ClassVar[type[Location]]

    def location(self, number: int) -> Location:
        fields: list[int] = []
        for extent in self.extents[:0:-1]:
            number, field = divmod(number, extent)
            fields.insert(0, field)
        return self.location_type(number, *fields)

    def number(self, location: Location) -> int:
        kind = self.location_type
        if type(location) is tuple and len(kind._fields) - 1 <= len(location) <= len(kind._fields):
            location = kind(*location)
        if not isinstance(location, kind):
            raise InvalidOperand(f"{location!r}: this layout's places are {kind.__name__}s.")
        number = 0
        for name, value, extent in zip(kind._fields, location, self.extents, strict=True):
            if not 0 <= integer(value, name) < extent:
                raise InvalidOperand(f"{name} = {value}: it must be from 0 to {extent - 1}.")
            number = number * extent + int(value)
        return number


class Registers(Space):
    """Extents: threads, registers of a thread, bits of a register."""

    location_type = RegisterLocation


class Shared(Space):
    location_type = SmemLocation


SHARED = Shared((1 << 24, 8))  # a wrong descriptor can point far past any chip's memory
