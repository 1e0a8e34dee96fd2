"""tcsim layout"""

import re
from itertools import product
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
    idesc: Annotated[str | None, typer.Option(help="tcgen05's instruction descriptor.")] = None,
    address: Annotated[str, typer.Option(help="Of an operand in tensor memory.")] = "0",
    half_split_offset: Annotated[int | None, typer.Option(help="Of the shape 16x32bx2.")] = None,
    element: Annotated[
        str | None, typer.Option(metavar="ROW,COLUMN", help="Show where this element lies.")
    ] = None,
    thread: _Number = None,
    register: _Number = None,
    byte: _Number = None,
    lane: _Number = None,
    column: _Number = None,
    cta: _Number = None,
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
        idesc=idesc, address=_numbers(address, "--address", (1,))[0],
        half_split_offset=half_split_offset,
    )  # fmt: skip
    given = {
        "thread": thread,
        "register": register,
        "byte": byte,
        "lane": lane,
        "column": column,
        "cta": cta,
    }
    filters = {
        name: _numbers(x, f"--{name}", (1,))[0] for name, x in given.items() if x is not None
    }

    rows, columns = found.shape
    elements = list(product(range(rows), range(columns)))
    if element is not None:
        first, second = _numbers(element, "--element", (2,))
        elements = [(first, second)]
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
    axes = _axes(found)
    lines = [f"{operand} of {form} on {chip}: {rows} x {columns} {found.format}"]
    if element is None and not filters:
        lines += _grid(found, axes[:-1])
    else:
        ordered = sorted(pairs, key=lambda pair: pair[1])
        lines += [f"{at}: {_spelt(place, axes)}" for at, place in ordered] or [
            "No element lies there."
        ]
    output.finish(as_json, data, lines)


def _numbers(text: str, option: str, counts: tuple[int, ...]) -> list[int]:
    values = [pasted.literal(word) for word in re.split(r"[,\s]+", text.strip(" ()[]"))]
    if None in values or len(values) not in counts:
        raise InvalidOperand(f"{option} {text[:40]!r}: it takes {either(counts)} integer(s).")
    return [value for value in values if value is not None]


def _fields(found: "Layout", filters: dict[str, int]) -> dict[str, int]:
    """The filters as fields of a location, checked. A byte stands for the element that has it."""
    options = {"byte" if axis == "address" else axis: axis for axis in found.space.axes[:-1]}
    if stray := filters.keys() - options.keys():
        raise InvalidOperand(
            f"--{min(stray)} does not apply: this operand's places are chosen by "
            f"{either(f'--{name}' for name in options)}."
        )
    fields = {options[name]: value for name, value in filters.items()}
    found.space.number(found.space.location_type(**dict.fromkeys(options.values(), 0) | fields))
    if "address" in fields:
        fields["address"] -= fields["address"] % found.format.itemsize
    return fields


def _axes(found: "Layout") -> tuple[str, ...]:
    """The CTA is shown only for a pair."""
    last = found.space.location(int(found.bit_numbers.max()))
    return tuple(axis for axis in found.space.axes if axis != "cta" or getattr(last, axis))


def _value(place: "Location", axis: str) -> str:
    return format(getattr(place, axis), "#x" if axis == "address" else "")


def _spelt(place: "Location", axes: tuple[str, ...]) -> str:
    return ", ".join(f"{axis.replace('address', 'byte')} {_value(place, axis)}" for axis in axes)


def _grid(found: "Layout", axes: tuple[str, ...]) -> list[str]:
    copies, rows, columns = found.bit_numbers.shape
    cells = [["", *map(str, range(columns))]]
    for row in range(rows):
        places = (found.locate(row, column)[0] for column in range(columns))
        cells.append([str(row), *(":".join(_value(x, axis) for axis in axes) for x in places)])
    which = f", of the first of {copies} copies" * (copies > 1)
    return [f"Each cell is {':'.join(axes)}{which}.", *output.table(cells)]
