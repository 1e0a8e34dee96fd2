"""Cases of one instruction, as the raw arrays that a probe moves. No layout is involved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from tcsim.isa.formats import F16, Format
from tcsim.isa.instructions import Instruction, MatrixMove, Mma, WmmaAccess
from tcsim.isa.tables import forms
from tcsim.isa.targets import WARP_SIZE, Target
from tcsim.numerics.arrays import Array

Probed = Mma | MatrixMove | WmmaAccess
# The immediate operands, under `execute`'s names, and A_IN_SHARED.
Variant = dict[str, int]
A_IN_SHARED = "a_in_shared"

IMAGE_ALIGNMENT = 1024  # bytes: where the longest swizzle pattern repeats
_WMMA_F16_REGISTERS = 8


class Field(NamedTuple):
    """One case of an array. None stands for the size of the memory image."""

    shape: tuple[int | None, ...]
    dtype: str


_IMAGE = Field((None,), "uint8")
_WORD, _DESCRIPTOR = Field((), "uint32"), Field((), "uint64")


@dataclass(frozen=True, eq=False)
class Batch:
    """Every array's first axis counts cases. `result` is what the GPU gave, once it has run."""

    form: Probed
    variant: Variant
    generators: tuple[str, ...]  # the kind of input of each case
    inputs: dict[str, Array]
    result: Array | None = None

    def __len__(self) -> int:
        return len(self.generators)

    def select(self, cases: Sequence[int]) -> "Batch":
        """A copy of those cases."""
        return replace(
            self,
            generators=tuple(self.generators[case] for case in cases),
            inputs={name: values[list(cases)] for name, values in self.inputs.items()},
            result=None if self.result is None else self.result[list(cases)],
        )

    @property
    def image_bytes(self) -> int:
        return int(self.inputs["memory"].shape[1]) if "memory" in self.inputs else 0

    @property
    def result_shape(self) -> tuple[int, ...]:
        return len(self), *(size or self.image_bytes for size in result_field(self.form).shape)


def probed_forms(target: Target) -> list[Probed]:
    return [form for form in forms(target) if isinstance(form, Probed)]


def variants(form: Instruction) -> list[Variant]:
    """Every way in which the instruction can be written, apart from its registers."""
    if not isinstance(form, Mma):
        return [{}]
    choices: dict[str, Sequence[int]] = {}
    if form.family == "wgmma":
        choices[A_IN_SHARED] = (1, 0)
    if form.negatable:
        choices |= dict.fromkeys(("scale_a", "scale_b"), (1, -1))
    if form.transposable:
        choices |= dict.fromkeys(("trans_a", "trans_b"), (0, 1))
    if form.sparse:
        choices["selector"] = form.selectors
    if form.scale:
        choices |= dict.fromkeys(("byte_id_a", "byte_id_b"), range(0, 4, form.scales_per_row))
        choices |= {"thread_id_a": range(2), "thread_id_b": range(4)}
    every = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    return [variant for variant in every if variant.get(A_IN_SHARED) or not variant.get("trans_a")]


def input_fields(form: Probed, variant: Variant) -> dict[str, Field]:
    if isinstance(form, MatrixMove):
        if form.family == "movmatrix":
            return {"a": _registers(form, "D")}
        place = {"memory": _IMAGE, "address": Field((WARP_SIZE,), "uint32")}
    elif isinstance(form, WmmaAccess):
        place = {"memory": _IMAGE, "address": _WORD, "stride": _WORD}
    else:
        fields = {name.lower(): _registers(form, name) for name in "ABC"}
        if form.family == "wgmma":
            fields |= {"b": _DESCRIPTOR, "scale_d": _WORD, "memory": _IMAGE}
            fields |= {"a": _DESCRIPTOR} if variant[A_IN_SHARED] else {}
        words = ["metadata"] * form.sparse + ["block_scale_a", "block_scale_b"] * bool(form.scale)
        return fields | dict.fromkeys(words, Field((form.threads, 1), "uint32"))
    return place | ({"d": _registers(form, "D")} if is_store(form) else {})


def result_field(form: Probed) -> Field:
    if is_store(form):
        return _IMAGE
    return _registers(form, form.operand if isinstance(form, WmmaAccess) else "D")


def is_store(form: Probed) -> bool:
    return form.family == "stmatrix" or (isinstance(form, WmmaAccess) and form.operand == "D")


def uses_shared(form: Probed) -> bool:
    if isinstance(form, WmmaAccess):
        return form.space == "shared"
    return form.family in ("wgmma", "ldmatrix", "stmatrix")


def results_per_case(form: Probed) -> int:
    """The elements that the instruction writes."""
    if isinstance(form, MatrixMove):
        return WARP_SIZE * form.registers * 32 // form.element_bits
    if isinstance(form, WmmaAccess):
        return form.shape[0] * form.shape[1]
    return form.m * form.n * (4 if form.quad_pairs else 1)


def _registers(form: Probed, operand: str) -> Field:
    if isinstance(form, MatrixMove):
        return Field((WARP_SIZE, form.registers), "uint32")
    format: Format
    if isinstance(form, WmmaAccess):
        format, bits = form.format, form.format.bits * results_per_case(form)
    elif operand in "CD":
        format = form.format_of(operand)
        bits = format.bits * results_per_case(form)
    else:
        format = form.format_of(operand)
        elements = form.m * form.stored_k if operand == "A" else form.k * form.n
        bits = form.container_bits * elements * (4 if form.quad_pairs else 1)
    width = max(32, format.bits)
    padded = form.family == "wmma" and format is F16 and operand in "AB"
    count = _WMMA_F16_REGISTERS if padded else bits // form.threads // width
    return Field((form.threads, count), f"uint{width}")
