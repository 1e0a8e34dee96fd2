"""Which layout an operand of an instruction has."""

from functools import lru_cache
from typing import SupportsIndex

from tcsim.fragments import mma, moves, shared, wmma
from tcsim.fragments.spaces import SHARED
from tcsim.fragments.table import Layout
from tcsim.isa.errors import InvalidOperand, NotModelled, either
from tcsim.isa.evidence import H100_RECORDINGS, PTX_ISA, PTXAS_OUTPUT, Evidence
from tcsim.isa.instructions import Instruction, MatrixMove, Mma, Tcgen05Mma, WmmaAccess
from tcsim.isa.parser import parse_statement
from tcsim.isa.pasted import flag, integer
from tcsim.isa.smem_descriptor import SmemDescriptor
from tcsim.isa.tables.wmma import access_for
from tcsim.isa.targets import Target, find_target

_CUTE = Evidence("documented", "CuTe's copy traits")
_PACKED_TRANSPOSE = Evidence(
    "assumed", "no source shows it for packed elements; they are taken to move as .b8 does"
)
_SPELLINGS = {
    **{name.lower(): name for name in "ABCD"},
    **dict.fromkeys(("metadata", "e"), "metadata"),
    **dict.fromkeys(("block_scale_a", "sfa"), "block_scale_a"),
    **dict.fromkeys(("block_scale_b", "sfb"), "block_scale_b"),
}


def layout(
    instruction: str | Instruction,
    operand: str,
    *,
    target: str | Target,
    idesc: SupportsIndex | str | None = None,
    descriptor: SupportsIndex | str | None = None,
    address: int = 0,
    transpose: bool = False,
    selector: int | tuple[int, int] = 0,
) -> Layout:
    """The layout of "A", "B", "C", "D", "metadata", "block_scale_a" or "block_scale_b".

    descriptor, transpose: for an operand in shared memory; transposed means MN-major.
    selector: the sparsity selector; for block scales, (byte_id, thread_id).
    idesc, address: tcgen05's instruction descriptor and tensor-memory address.
    """
    found = find_target(target)
    form, written = parse_statement(instruction, found)
    form.require_defined()
    if isinstance(form, Tcgen05Mma):
        raise NotModelled(f"{form}: tcsim has its arithmetic, in matmul, but not its layouts.")
    name = _SPELLINGS.get(str(operand).strip().lower(), "")
    if name not in operands_of(form):
        known = either(operands_of(form)) if operands_of(form) else "none"
        raise InvalidOperand(f"operand = {str(operand)[:40]!r}: {form} has {known}.")
    if idesc is not None or integer(address, "address"):
        raise InvalidOperand(
            f"idesc and address are for tcgen05, not {form.family}. "
            "A shared-memory address is part of the descriptor."
        )
    if selector == 0 and name.startswith("block_scale"):
        selector = written.get(f"byte_id_{name[-1]}", 0), written.get(f"thread_id_{name[-1]}", 0)
    elif selector == 0 and name == "metadata":
        selector = written.get("selector", 0)

    if descriptor is None:
        if flag(transpose, "transpose"):
            raise InvalidOperand(
                "transpose is for an operand in shared memory: give its descriptor."
            )
        result = in_registers(form, name, found, _selectors(selector, name))
    elif isinstance(form, Mma) and form.family == "wgmma" and name in "AB":
        mn_major = flag(transpose, "transpose") or bool(written.get(f"trans_{name.lower()}"))
        result = in_shared(form, name, SmemDescriptor.decode(descriptor, found), mn_major)
    else:
        raise InvalidOperand(f"{name} of {form} is in registers, so it has no descriptor.")
    result.evidence.warn_if_assumed(f"The layout of {form}")
    return result


def operands_of(form: Instruction) -> tuple[str, ...]:
    match form:
        case Mma():
            scales = ("block_scale_a", "block_scale_b") if form.scale else ()
            return *"ABCD", *("metadata",) * form.sparse, *scales
        case WmmaAccess():
            return (form.operand,)
        case MatrixMove():
            return ("A", "D") if form.family == "movmatrix" else ("D",)
    return ()


def layout_evidence(form: Instruction, target: Target) -> Evidence:
    if target.sm == 90:
        return H100_RECORDINGS
    if form.family == "wmma":
        return PTXAS_OUTPUT
    if isinstance(form, MatrixMove) and form.element_bits == 8:
        return _PACKED_TRANSPOSE if form.transposed and form.packed_bits < 8 else _CUTE
    return PTX_ISA


def _selectors(selector: int | tuple[int, int], operand: str) -> tuple[int, ...]:
    if operand.startswith("block_scale"):
        if not isinstance(selector, tuple | list) or len(selector) != 2:
            raise InvalidOperand(f"selector = {selector!r}: {operand} takes (byte_id, thread_id).")
        return integer(selector[0], "byte_id"), integer(selector[1], "thread_id")
    return (integer(selector, "selector"),) if operand == "metadata" else ()


@lru_cache(maxsize=1024)
def in_registers(
    form: Instruction, operand: str, target: Target, selectors: tuple[int, ...] = ()
) -> Layout:
    evidence = layout_evidence(form, target)
    if isinstance(form, MatrixMove):
        return moves.registers(form, evidence, source=operand == "A")
    if isinstance(form, WmmaAccess):
        return wmma.fragment(form, target.sm, evidence)
    assert isinstance(form, Mma)
    if form.family == "wmma":
        return wmma.fragment(access_for(form, operand), target.sm, evidence)
    if operand == "metadata":
        return mma.metadata(form, selectors[0], evidence)
    if operand.startswith("block_scale"):
        return mma.scales(form, operand[-1], selectors[0], selectors[1], evidence)
    if (form.family, operand) == ("wgmma", "B"):
        raise InvalidOperand("B of wgmma is in shared memory: give its descriptor.")
    return mma.matrix(form, operand, evidence)


@lru_cache(maxsize=1024)
def in_shared(form: Mma, operand: str, descriptor: SmemDescriptor, mn_major: bool) -> Layout:
    if mn_major and not form.transposable:
        raise InvalidOperand(
            f"{operand} is transposed, which wgmma allows only for f16 and bf16, not {form.a}. "
            "Store it K-major."
        )
    format = form.format_of(operand)
    lines, depth = (form.m, form.stored_k) if operand == "A" else (form.n, form.k)
    table = shared.bit_numbers(descriptor, lines, depth, format.bits, mn_major)
    oriented = table if operand == "A" else table.T
    return Layout(SHARED, oriented[None].astype("int32"), format, H100_RECORDINGS)
