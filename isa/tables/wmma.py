"""wmma.mma, and the loads and stores that it implies (PTX ISA, "... using wmma instructions")."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tcsim.isa.formats import B1, BF16, F16, F32, F64, INT4, INT8, TF32, Format
from tcsim.isa.instructions import Instruction, Mma, Order, WmmaAccess
from tcsim.isa.tables.rows import (
    ANY_ORDER, TO_F32, TO_F64, TO_S32, Row, alike, dotted, mixed, shape_word, shapes,
)  # fmt: skip
from tcsim.isa.targets import Target, since

_K16 = ((16, 16, 16), (32, 8, 16), (8, 32, 16))
ROWS = (
    Row(_K16, alike(F16), mixed((F32, F16)), since(70), ANY_ORDER),
    Row(_K16, alike(BF16), TO_F32, since(80), ANY_ORDER),
    Row(shapes(16, 16, 8), alike(TF32), TO_F32, since(80), ANY_ORDER),
    Row(shapes(8, 8, 4), alike(F64), TO_F64, since(80), ANY_ORDER),
    Row(_K16, alike(*INT8), TO_S32, since(72), ANY_ORDER),
    Row(shapes(8, 8, 32), alike(*INT4), TO_S32, since(75)),
    Row(shapes(8, 8, 128), alike(B1), TO_S32, since(80), bit_ops=("and",)),
    Row(shapes(8, 8, 128), alike(B1), TO_S32, since(75), bit_ops=("xor",)),
)


def forms() -> Iterator[Instruction]:
    products = [_spelt(form) for row in ROWS for form in row.expand()]
    yield from products
    fragments: dict[tuple[str, int, int, int, Format, Order], set[Target]] = defaultdict(set)
    for form in products:
        for operand, format, order in (
            ("A", form.a, form.a_order),
            ("B", form.b, form.b_order),
            *((operand, form.c, order) for operand in "CD" for _, order in ANY_ORDER[:2]),
        ):
            fragments[operand, form.m, form.n, form.k, format, order] |= form.targets
    for (operand, m, n, k, format, order), targets in fragments.items():
        for space in ("global", "shared", ""):
            text = dotted(
                "wmma.store" if operand == "D" else "wmma.load", operand.lower(),
                "sync.aligned", order, f"m{m}n{n}k{k}", space, format,
            )  # fmt: skip
            yield WmmaAccess(
                text=text, targets=frozenset(targets), operand=operand, m=m, n=n, k=k,
                format=format, order=order, space=space,
            )  # fmt: skip


def _spelt(form: Mma) -> Mma:
    text = dotted(
        "wmma.mma", form.bit_op and f"{form.bit_op}.popc", "sync.aligned",
        form.a_order, form.b_order, shape_word(form), form.rounding != "rn" and form.rounding,
        form.d, form.a is not F16 and f"{form.a}.{form.b}", form.c, form.saturate and "satfinite",
    )  # fmt: skip
    default_rounding = form.d is F64 and form.rounding == "rn"
    return replace(form, text=text, aliases=(f"{text}.rn",) if default_rounding else ())
