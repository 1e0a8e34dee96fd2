"""An instruction while its kernel is being lowered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tcsim.isa.instructions import MatrixMove
from tcsim.machine.findings import Site
from tcsim.numerics.records import Record
from tcsim.numerics.routines import Routine
from tcsim.ptx.engine.ops import Company, Direction, Flow
from tcsim.ptx.lowering.scopes import Anchor
from tcsim.ptx.scalar import Scalar

ORDER_OF_SUM = "the order in which threads add to one place is not fixed"


class Guard(NamedTuple):
    row: int
    negated: bool


class BankAccess(NamedTuple):
    """An access as `fragments.banks` takes it."""

    kind: str | MatrixMove  # "load", "store", or the form of a move
    size: int | None = None  # of a lane's access


@dataclass
class Draft:
    """A scalar instruction, a branch, or a handler with the record of its operands."""

    code: Scalar | Anchor | Routine[Any, int]
    site: Site
    guard: Guard | None
    results: Sequence[int] = ()  # rows
    sources: Sequence[int] = ()
    operands: Record | None = None
    aligned: bool = False
    company: Company = Company.ANY
    flow: Flow = Flow.DEFINED  # a scalar instruction's follows from its name
    inexact: str = ""  # why a GPU's bits may differ
    moves: bool = False  # it only copies bits
    lends: Sequence[int] = ()  # rows that stay in use after it
    # Makes the plan for the values of its `PlanKey`, when the engine asks for one.
    prepare: Callable[..., Record] | None = None
    bank_access: BankAccess | None = None
    may_need_grid_turn: bool = False  # see `engine.turns.lacks_grid_turn`


def sums_floats(operation: str, type: str) -> bool:
    """Returns whether a reduction's result depends on the order of its updates."""
    return operation == "add" and type.startswith(("f", "bf"))


def registers_in(operands: Record) -> tuple[list[int], list[int]]:
    """Returns the rows that a record of operands writes, and those that it reads."""
    results: list[int] = []
    sources: list[int] = []
    kind: Any = type(operands)
    for name, direction in register_fields(kind):
        value = getattr(operands, name)
        if direction is None:
            inner_results, inner_sources = registers_in(value)
            results += inner_results
            sources += inner_sources
        else:
            rows = value.tolist() if isinstance(value, np.ndarray) else [value]
            (results if direction is Direction.WRITTEN else sources).extend(rows)
    return results, sources


@cache
def register_fields(kind: Any) -> list[tuple[str, Direction | None]]:
    """Returns the fields that name registers. One that is a record of such has no direction."""
    found: list[tuple[str, Direction | None]] = []
    for name, field in kind.fields.items():
        found += [(name, note) for note in field.notes if isinstance(note, Direction)]
        if field.record_class and register_fields(field.record_class):
            found.append((name, None))
    return found
