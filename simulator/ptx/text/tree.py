"""The syntax tree of a PTX module."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

TYPE_BYTES = {
    **{f"{kind}{bits}": bits // 8 for kind in "bus" for bits in (8, 16, 32, 64)},
    **{"f16": 2, "bf16": 2, "f16x2": 4, "bf16x2": 4, "tf32": 4, "f32": 4, "f64": 8, "b128": 16},
    "pred": 1,
}


class Name(NamedTuple):
    text: str
    offset: int = 0
    negated: bool = False


class Float(NamedTuple):
    """A literal, as its bits."""

    bits: int
    size: int  # 4 or 8 bytes


class Group(NamedTuple):
    """A vector in {}, a call's list in (), or two destinations joined by |."""

    bracket: str
    items: tuple["Operand", ...]


class Address(NamedTuple):
    base: Name | None
    offset: int
    rest: tuple["Operand", ...]  # such as a tensor's coordinates


Operand = Name | int | Float | Group | Address


class Statement(NamedTuple):
    opcode: str
    operands: tuple[Operand, ...]
    guard: Name | None
    line: int
    location: tuple[int, int] | None  # the file's number and its line, from .loc


class Label(NamedTuple):
    name: str
    line: int
    targets: tuple[Operand, ...] | None = None  # of a table for brx.idx


@dataclass(frozen=True, eq=False)
class Variable:
    """A register, a range of registers, a parameter, or a variable in memory."""

    name: str
    space: str
    type: str
    line: int
    alignment: int
    shape: tuple[int, ...]  # 0 for an extent that is left open
    numbered: int | None  # name<numbered>
    external: bool
    initial: Operand | None

    @property
    def size(self) -> int:
        return TYPE_BYTES[self.type] * math.prod(self.shape)


@dataclass
class Block:
    items: list["Statement | Label | Variable | Block"] = field(default_factory=list)


@dataclass(frozen=True)
class Function:
    name: str
    line: int
    is_entry: bool
    results: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    tuning: dict[str, tuple[int, ...]]  # such as reqntid
    body: Block | None

    def extent(self, directive: str) -> tuple[int, ...] | None:
        given = self.tuning.get(directive)
        return (*given, 1, 1)[:3] if given else None

    @property
    def required_block(self) -> tuple[int, ...] | None:
        return self.extent("reqntid")


@dataclass
class Unit:
    name: str
    target: str = ""
    target_line: int = 0
    files: dict[int, str] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)
    functions: dict[str, Function] = field(default_factory=dict)
