"""The arithmetic of each chip, and what it rests on. docs/arithmetic.md cites the sources."""

from dataclasses import dataclass, replace
from functools import cache

from tcsim.isa.errors import NotModelled
from tcsim.isa.evidence import H100_RECORDINGS, PTX_ISA, PTXAS_OUTPUT, Evidence
from tcsim.isa.formats import BF16, F8F6F4, F16, F32, F64, FP8, S32, TF32, Format
from tcsim.isa.instructions import Mma
from tcsim.isa.targets import Target
from tcsim.numerics.arithmetic import (
    Arithmetic,
    BlockSum,
    DoubleChain,
    IntegerSum,
    Recipe,
    Rounding,
    RunSum,
    ScalarChain,
    SingleChain,
    WidenedFp8,
    f16_block,
)  # fmt: skip

_VECTORS = Evidence("published", "Khattak and Mikaitis's hardware vectors")
_MMA_SIM = Evidence("published", "MMA-Sim's comparisons with hardware")
_B200_WORDS = Evidence("published", "the San Francisco Tensor Company's B200 results")
_FP4_DISPUTED = Evidence(
    "assumed", "two published models differ on cancelling inputs, and tcsim follows MMA-Sim"
)
_SPARSE_GUESS = Evidence("assumed", "no source has measured mma.sp there; the dense rule is used")
_MIXED_GUESS = Evidence("assumed", "no source has measured wmma with C and D of two types there")
_CLAMP_GUESS = Evidence("assumed", "no source says at which steps that chip clamps")
UNLESS_ORDER_FREE = Evidence(
    "assumed",
    "how the chip rounds and overflows is not public, and that matters unless every "
    "partial sum is exact",
)

# Chips that no source has measured, and the sibling that they are taken to equal.
SIBLINGS = {87: 86, 103: 100}

_WARP = ("wmma", "mma")
_ALL = (*_WARP, "wgmma", "tcgen05")
_16_BIT = (F16, BF16)
_AMPERE = (80, 86, 89)


@dataclass(frozen=True)
class Row:
    chips: tuple[int, ...]
    families: tuple[str, ...]
    inputs: tuple[Format, ...]
    to_f32: Arithmetic
    to_f16: Arithmetic | None
    evidence: Evidence  # off the H100, where everything is measured
    only: str = ""  # "m8n8k4", or the start of a block-scaled kind


_VOLTA = BlockSum(4, 23, None), f16_block(4, 23, -19)
_HOPPER = BlockSum(16, 25, -133), f16_block(16, 25, -21)
_WIDENED = WidenedFp8(_HOPPER[0]), WidenedFp8(_HOPPER[1])
_NARROW = BlockSum(32, 25, None), f16_block(32, 25, None)
SCALAR_CHAINS = {F32: ScalarChain(F32, 4, "+0"), F16: ScalarChain(F16, 2, "-0")}
_FP4_RUNS = RunSum(16, BlockSum(4, 35, -139))

# Block size, fraction bits and floor. The first row that fits is taken.
ROWS = (
    Row((70,), _WARP, (F16,), *_VOLTA, _VECTORS),
    Row((75,), ("mma",), (F16,), *_VOLTA, _MMA_SIM, only="m8n8k4"),
    Row((*_AMPERE, 90, 100, 120), ("mma",), (F16,), SCALAR_CHAINS[F32], SCALAR_CHAINS[F16],
        PTXAS_OUTPUT, only="m8n8k4"),
    Row((75,), _WARP, (F16,), BlockSum(8, 24, None), f16_block(8, 24, -20), _MMA_SIM),
    Row(_AMPERE, _WARP, _16_BIT, BlockSum(8, 24, -132), f16_block(8, 24, -20), _VECTORS),
    Row(_AMPERE, _WARP, (TF32,), BlockSum(4, 24, -132), None, _VECTORS),
    Row((89,), ("mma",), FP8, BlockSum(16, 13, None, result_bits=13), f16_block(16, 13, None),
        _VECTORS),
    Row((90,), ("wgmma",), FP8, BlockSum(32, 13, None, result_bits=13), f16_block(32, 13, None),
        _VECTORS),
    Row((90, 100), ("mma",), FP8, *_WIDENED, _VECTORS),
    Row((100,), ("tcgen05",), F8F6F4, BlockSum(32, 25, -133), None, _B200_WORDS, only="mxf8f6f4"),
    Row((120,), ("mma",), F8F6F4, BlockSum(32, 25, -133), None, _MMA_SIM, only="mxf8f6f4"),
    Row((100,), ("tcgen05",), F8F6F4, _FP4_RUNS, None, _B200_WORDS, only="mxf4"),
    Row((120,), ("mma",), F8F6F4, _FP4_RUNS, None, _MMA_SIM, only="mxf4"),
    Row((100,), ("tcgen05",), F8F6F4, *_NARROW, _B200_WORDS),
    Row((120,), ("mma",), F8F6F4, *_NARROW, _MMA_SIM),
    Row((100,), ("tcgen05",), _16_BIT, *_HOPPER, _B200_WORDS),
    Row((90, 100), _ALL, _16_BIT, *_HOPPER, _VECTORS),
    Row((120,), _WARP, _16_BIT, *_HOPPER, _MMA_SIM),
    Row((90, 100, 120), ("wmma",), (TF32,), BlockSum(4, 25, -133), None, PTXAS_OUTPUT),
    Row((100,), ("tcgen05",), (TF32,), BlockSum(8, 25, -133), None, _B200_WORDS),
    Row((90, 100, 120), _ALL, (TF32,), BlockSum(8, 25, -133), None, _MMA_SIM),
)  # fmt: skip

F64_ROUNDING: dict[str, Rounding] = {
    "rn": "nearest_even",
    "rz": "toward_zero",
    "rm": "down",
    "rp": "up",
}


@cache
def recipe_for(form: Mma, target: Target) -> tuple[Recipe, Evidence]:
    """How the target computes the instruction."""
    form.require_defined()
    sm = SIBLINGS.get(target.sm, target.sm)
    arithmetic: Arithmetic
    if target.is_iluvatar:
        arithmetic = SingleChain() if form.d is F32 else IntegerSum(form.k)
        evidence = UNLESS_ORDER_FREE
    elif form.d is S32:
        arithmetic, evidence = _integer(form, sm)
    elif form.d is F64:
        arithmetic = DoubleChain(F64_ROUNDING[form.rounding])
        evidence = _MMA_SIM if form.rounding == "rn" else PTX_ISA
    else:
        arithmetic, evidence = _floating(form, sm)
    if sm == 90:
        evidence = H100_RECORDINGS
    elif sm != target.sm and evidence is not PTX_ISA:
        evidence = Evidence("assumed", f"no source has measured it; it is taken to equal sm_{sm}")
    return build_recipe(form, arithmetic), evidence


def build_recipe(form: Mma, arithmetic: Arithmetic) -> Recipe:
    return Recipe(
        shortened(arithmetic, form.stored_k), form.stored_k, form.a, form.b, form.c, form.d,
        form.sparse, form.scale, form.scales_per_row,
    )  # fmt: skip


def shortened(arithmetic: Arithmetic, k: int) -> Arithmetic:
    """An instruction with fewer products than the adder has inputs is one short block."""
    if isinstance(arithmetic, BlockSum):
        return replace(arithmetic, block_size=min(arithmetic.block_size, k))
    if isinstance(arithmetic, WidenedFp8):
        return WidenedFp8(replace(arithmetic.half, block_size=k // 2))
    return arithmetic


def _integer(form: Mma, sm: int) -> tuple[Arithmetic, Evidence]:
    arithmetic = IntegerSum(form.stored_k, form.saturate, xor=form.bit_op == "xor")
    if not form.saturate:
        return arithmetic, PTX_ISA
    return arithmetic, _B200_WORDS if form.family == "tcgen05" else _CLAMP_GUESS


def _floating(form: Mma, sm: int) -> tuple[Arithmetic, Evidence]:
    for row in ROWS:
        applies = form.quad_pairs if row.only == "m8n8k4" else form.kind.startswith(row.only)
        if applies and sm in row.chips and form.family in row.families and form.a in row.inputs:
            break
    else:
        raise NotModelled(f"{form}: tcsim has no arithmetic for it on sm_{sm}.")
    # With one of C and D in f32, the sum is an f32 sum, converted on the way in or out.
    arithmetic = row.to_f16 if form.c is form.d is F16 else row.to_f32
    assert arithmetic is not None
    if arithmetic is _VOLTA[0] and form.c is F16:
        arithmetic = replace(_VOLTA[0], f16_c=True)
    if form.c is not form.d and form.family == "wmma":
        return arithmetic, _MIXED_GUESS if sm == 70 else PTXAS_OUTPUT
    if form.sparse and form.family == "mma":
        return arithmetic, _SPARSE_GUESS
    if form.scale is not None and form.scale.fraction_bits:
        return arithmetic, _FP4_DISPUTED
    return arithmetic, row.evidence
