"""tcgen05 (PTX ISA, "TensorCore 5th Generation Family Instructions")."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

from tcsim.isa.formats import BF16, E2M1, F8F6F4, F16, INT8, TF32, UE4M3, UE8M0
from tcsim.isa.instructions import Mma, Tcgen05Mma
from tcsim.isa.tables.rows import (
    TO_F32,
    TO_F32_OR_F16,
    TO_S32,
    Row,
    alike,
    dotted,
    mixed,
    shapes,
)  # fmt: skip
from tcsim.isa.targets import only

BLACKWELL = only(100, 103)
_FP4 = Row(shapes(128, 256, 64), alike(E2M1), TO_F32, BLACKWELL)

# The types and the dense K of each kind. M and N come from the instruction descriptor.
KINDS = (
    Row(shapes(128, 256, 16), alike(F16), TO_F32_OR_F16, BLACKWELL, kind="f16"),
    Row(shapes(128, 256, 16), alike(BF16), TO_F32, BLACKWELL, kind="f16"),
    Row(shapes(128, 256, 8), alike(TF32), TO_F32, BLACKWELL, kind="tf32"),
    Row(shapes(128, 256, 32), mixed(F8F6F4), TO_F32_OR_F16, BLACKWELL, kind="f8f6f4"),
    Row(shapes(128, 256, 32), mixed(INT8), TO_S32, only(100, suffixes="a"), kind="i8"),
    Row(shapes(128, 256, 32), mixed(F8F6F4), TO_F32, BLACKWELL, kind="mxf8f6f4", scale=UE8M0,
        scales_per_row=1),
    replace(_FP4, kind="mxf4", scale=UE8M0, scales_per_row=2),
    replace(_FP4, kind="mxf4nvf4", scale=UE8M0, scales_per_row=2),
    replace(_FP4, kind="mxf4nvf4", scale=UE8M0, scales_per_row=4),
    replace(_FP4, kind="mxf4nvf4", scale=UE4M3, scales_per_row=4),
)  # fmt: skip


@cache
def products() -> tuple[Mma, ...]:
    """Every combination of kind, types and sparsity that a tcgen05.mma can compute."""
    dense = [form for row in KINDS for form in row.expand()]
    sparse = [replace(form, sparse=True, k=2 * form.k) for form in dense]
    return tuple(replace(form, text=_described(form)) for form in dense + sparse)


def _described(form: Mma) -> str:
    mnemonic = dotted("tcgen05.mma", form.sparse and "sp", f"kind::{form.kind}")
    scales = f", {form.scales_per_row}X {form.scale}" if form.scale else ""
    return f"{mnemonic} ({form.a} x {form.b} -> {form.d}{', saturating' * form.saturate}{scales})"


def forms() -> Iterator[Tcgen05Mma]:
    kinds = {row.kind: row.targets for row in KINDS if not row.scale}
    for kind, group, sparse in product(kinds, (1, 2), (False, True)):
        text = dotted("tcgen05.mma", sparse and "sp", f"cta_group::{group}", f"kind::{kind}")
        yield Tcgen05Mma(text=text, targets=kinds[kind], kind=kind, cta_group=group, sparse=sparse)
