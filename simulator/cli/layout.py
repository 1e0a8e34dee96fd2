"""tcsim layout"""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tcsim.cli import output
from tcsim.isa import parse, pasted
from tcsim.isa.errors import InvalidOperand, either

if TYPE_CHECKING:
    from tcsim.fragments import Layout
    from tcsim.fragments.spaces import Location

_Number = Annotated[str | None, typer.Option(metavar="N", help="Show what lies there.")]


def layout(
    instruction: Annotated[str, typer.Argument(help="A mnemonic, a PTX line or a CuTe atom.")],
    operand: Annotated[str, typer.Argument(help="A, B, C, D, metadata or block_scale_a or _b.")],
    target: Annotated[str | None, typer.Option(help=output.TARGET_HELP)] = None,
    descriptor: Annotated[str | None, typer.Option(help="Of an operand in shared memory.")] = None,
    transpose: Annotated[bool, typer.Option("--transpose", help="It is MN-major.")] = False,
    selector: Annotated[str, typer.Option(help="For metadata; for scales, BYTE,THREAD.")] = "0",
    element: Annotated[
        str | None, typer.Option(metavar="ROW,COLUMN", help="Show where this element lies.")
    ] = None,
    thread: _Number = None,
    register: _Number = None,
    byte: _Number = None,
    as_json: output.Json = False,
) -> None:
    """Show where the elements of an operand lie: all, one, or those in one place."""
    from tcsim import fragments, support

    form = parse(instruction, target)
    chip = support.usual_target(form).name if target is None else target
    selectors = _numbers(selector, "--selector", (1, 2))
    found = fragments.layout(
        instruction, operand, target=chip, descriptor=descriptor, transpose=transpose,
        selector=selectors[0] if len(selectors) == 1 else (selectors[0], selectors[1]),
    )  # fmt: skip
    given = {"thread": thread, "register": register, "byte": byte}
    filters = {
        name: _numbers(x, f"--{name}", (1,))[0] for name, x in given.items() if x is not None
    }

    rows, columns = found.shape
    elements = [(row, column) for row in range(rows) for column in range(columns)]
    if element is not None:
        row, column = _numbers(element, "--element", (2,))
        elements = [(row, column)]
    wanted = _fields(found, filters)
    pairs = [
        (at, place)
        for at in elements
        for place in found.locate(*at)
        if all(getattr(place, name) == value for name, value in wanted.items())
    ]
    data: dict[str, Any] = {"instruction": form.text, "operand": operand, "target": chip}
    data |= {"shape": found.shape, "format": found.format.name, "evidence": found.evidence.level}
    data["elements"] = [{"element": at, **place._asdict()} for at, place in pairs]
    lines = [f"{operand} of {form} on {chip}: {rows} x {columns} {found.format}"]
    if element is None and not filters:
        lines += _grid(found)
    else:
        ordered = sorted(pairs, key=lambda pair: pair[1])
        lines += [f"{at}: {_spelt(place)}" for at, place in ordered] or ["No element lies there."]
    output.finish(as_json, data, lines)


def _numbers(text: str, option: str, counts: tuple[int, ...]) -> list[int]:
    values = [pasted.literal(word) for word in re.split(r"[,\s]+", text.strip(" ()[]"))]
    if None in values or len(values) not in counts:
        raise InvalidOperand(f"{option} {text[:40]!r}: it takes {either(counts)} integer(s).")
    return [value for value in values if value is not None]


def _fields(found: "Layout", filters: dict[str, int]) -> dict[str, int]:
    """The filters as fields of a location, checked. A byte stands for the element that has it."""
    kind = found.space.location_type
    options = ["byte" if name == "address" else name for name in kind._fields[:-1]]
    if stray := filters.keys() - options:
        raise InvalidOperand(
            f"--{min(stray)} does not apply: this operand's places are chosen by "
            f"{either(f'--{name}' for name in options)}."
        )
    found.space.number(kind(*(filters.get(name, 0) for name in options)))
    if "byte" in filters:
        return {"address": filters["byte"] - filters["byte"] % found.format.itemsize}
    return filters


def _spelt(place: "Location") -> str:
    fields = place._asdict().items()
    return ", ".join(f"byte {x:#x}" if name == "address" else f"{name} {x}" for name, x in fields)


def _grid(found: "Layout") -> list[str]:
    rows, columns = found.shape
    cells = [
        [_cell(found.locate(row, column)[0]) for column in range(columns)] for row in range(rows)
    ]
    legend = ":".join(found.space.location_type._fields[:-1])
    copies = len(found.bit_numbers)
    heading = f"Each cell is {legend}" + (
        f", of the first of {copies} copies." if copies > 1 else "."
    )
    labelled = [["", *map(str, range(columns))], *([str(i), *row] for i, row in enumerate(cells))]
    return [heading, *output.table(labelled)]


def _cell(place: "Location") -> str:
    return f"{place[0]:#x}" if len(place) == 2 else ":".join(map(str, place[:-1]))
