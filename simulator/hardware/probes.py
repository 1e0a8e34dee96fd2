"""The PTX kernel that runs one instruction on raw registers and a raw memory image.

One CTA takes one case, and `variant` chooses the immediates. A thread loads its registers as they
lie in the arrays, and the image is copied byte for byte, so no layout of tcsim's takes part.
"""

import math
from collections.abc import Iterator

import numpy as np

from tcsim.hardware.batch import (
    A_IN_SHARED,
    IMAGE_ALIGNMENT,
    Field,
    Probed,
    Variant,
    input_fields,
    is_store,
    result_field,
    uses_shared,
    variants,
)  # fmt: skip
from tcsim.isa.formats import UE8M0
from tcsim.isa.instructions import MatrixMove, Mma, WmmaAccess
from tcsim.isa.targets import Target

ENTRY = "probe"


def pointer_names(form: Probed) -> list[str]:
    """The kernel's parameters are these pointers, then `variant` and `image_bytes`."""
    return [*input_fields(form, variants(form)[0]), "result"]


def ptx_version(form: Probed, target: Target) -> str:
    """The oldest that has the instruction, from CUDA 12.8's on, so that older drivers serve."""
    if isinstance(form, Mma) and (form.scale, form.scales_per_row) == (UE8M0, 4):
        return "9.1"
    return "8.8" if target.sm == 103 or target.suffix == "f" else "8.7"


def probe(form: Probed, target: Target) -> str:
    parameters = [f".param .u64 {name}_pointer" for name in pointer_names(form)]
    parameters += [".param .u32 variant_number", ".param .u32 image_bytes"]
    lines = [
        f".version {ptx_version(form, target)}",
        f".target {target}",
        ".address_size 64",
        ".extern .shared .align 16 .b8 window[];",
        f".visible .entry {ENTRY}({', '.join(parameters)}) .reqntid {form.threads} {{",
        *_body(form),
        "ret;",
        "}",
    ]
    return "\n".join(lines) + "\n"


def _body(form: Probed) -> Iterator[str]:
    fields = input_fields(form, variants(form)[0])
    yield ".reg .pred %p;"
    yield ".reg .u32 %thread, %case, %slot, %variant, %size, %origin, %byte, %shared, %word<4>;"
    yield ".reg .u64 %at, %wide, %image;"
    yield "mov.u32 %thread, %tid.x; mov.u32 %case, %ctaid.x;"
    yield f"mad.lo.u32 %slot, %case, {form.threads}, %thread;"
    yield "ld.param.u32 %variant, [variant_number]; ld.param.u32 %size, [image_bytes];"
    if uses_shared(form):
        yield f"mov.u32 %origin, window; add.u32 %origin, %origin, {IMAGE_ALIGNMENT - 1};"
        yield f"and.b32 %origin, %origin, {-IMAGE_ALIGNMENT % 2**32};"
    if "memory" in fields:
        yield from _locate("%image", "memory", "%case", "%size")
        if uses_shared(form):
            yield from _copy(form, "copy_in", "global", "shared")
        elif is_store(form):
            yield from _copy(form, "copy_in", "global", "global")
            yield from _locate("%image", "result", "%case", "%size")
    for name, field in fields.items():
        if name != "memory" and not (name == "a" and form.family == "wgmma"):
            yield from _load(name, field)
    if not is_store(form):
        yield _declare("result", result_field(form))

    if isinstance(form, Mma):
        yield from _products(form)
    else:
        yield from _move(form, fields)

    if not is_store(form):
        yield from _transfer("st", "result", result_field(form))
    elif uses_shared(form):
        yield "bar.sync 0;"
        yield from _copy(form, "copy_out", "shared", "global")


def _products(form: Mma) -> Iterator[str]:
    every = variants(form)
    for number in range(len(every)):
        yield f"setp.eq.u32 %p, %variant, {number}; @%p bra.uni variant{number};"
    yield "trap;"
    for number, variant in enumerate(every):
        yield f"variant{number}: {{"
        yield from (_wgmma if form.family == "wgmma" else _mma)(form, variant)
        yield "} bra.uni done;"
    yield "done:"


def _mma(form: Mma, variant: Variant) -> Iterator[str]:
    fields = input_fields(form, variant)
    operands = [_vector("result", result_field(form)), *(_vector(x, fields[x]) for x in "abc")]
    if form.sparse:
        operands += ["%metadata0", str(variant["selector"])]
    for side in "ab" if form.scale else "":
        ids = variant[f"byte_id_{side}"], variant[f"thread_id_{side}"]
        operands += [f"%block_scale_{side}0", f"{{{ids[0]}, {ids[1]}}}"]
    yield f"{form} {', '.join(operands)};"


def _wgmma(form: Mma, variant: Variant) -> Iterator[str]:
    a, result, shared = input_fields(form, variant)["a"], result_field(form), variant[A_IN_SHARED]
    yield from _load("a", a)
    # A descriptor counts from the image's first byte, in 16-byte units.
    yield "cvt.u64.u32 %wide, %origin; shr.u64 %wide, %wide, 4;"
    for name in "ab" if shared else "b":
        yield f"add.u64 %{name}0, %{name}0, %wide;"
    for index in range(_count(result)):
        yield f"mov.b32 %result{index}, %c{index};"
    operands = [_vector("result", result), "%a0" if shared else _vector("a", a), "%b0"]
    operands += ["%metadata0", str(variant["selector"])] if form.sparse else []
    immediates = ["scale_a", "scale_b", *["trans_a"] * shared, "trans_b"]
    operands += ["%p", *(str(variant[name]) for name in immediates if name in variant)]
    yield "setp.ne.u32 %p, %scale_d0, 0;"
    yield "wgmma.fence.sync.aligned;"
    yield f"{form} {', '.join(operands)};"
    yield "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"


def _move(form: MatrixMove | WmmaAccess, fields: dict[str, Field]) -> Iterator[str]:
    if form.family == "movmatrix":
        yield f"{form} %result0, %a0;"
        return
    if uses_shared(form):
        yield "add.u32 %shared, %origin, %address0;"
    else:
        yield "cvt.u64.u32 %wide, %address0; add.u64 %at, %image, %wide;"
    if isinstance(form, WmmaAccess) and not form.space:
        yield "cvta.global.u64 %at, %at;"
    address = "[%shared]" if uses_shared(form) else "[%at]"
    if is_store(form):
        operands = [address, _vector("d", fields["d"])]
    else:
        operands = [_vector("result", result_field(form)), address]
    yield f"{form} {', '.join(operands + ['%stride0'] * ('stride' in fields))};"


def _copy(form: Probed, label: str, source: str, target: str) -> Iterator[str]:
    """A global source is this case's image, and a global target is its result."""
    words = "{%word0, %word1, %word2, %word3}"
    yield "shl.b32 %byte, %thread, 4;"
    yield f"{label}: setp.ge.u32 %p, %byte, %size; @%p bra {label}_done;"
    yield "cvt.u64.u32 %wide, %byte;"
    for opcode, space, name in (("ld", source, "memory"), ("st", target, "result")):
        if space == "shared":
            yield "add.u32 %shared, %origin, %byte;"
        else:
            yield from _locate("%at", name, "%case", "%size")
            yield "add.u64 %at, %at, %wide;"
        operands = [words, "[%shared]" if space == "shared" else "[%at]"]
        yield f"{opcode}.{space}.v4.u32 {', '.join(operands[:: 1 if opcode == 'ld' else -1])};"
    yield f"add.u32 %byte, %byte, {16 * form.threads}; bra {label};"
    yield f"{label}_done:"
    if form.family == "wgmma":
        yield "fence.proxy.async;"
    yield "bar.sync 0;"


def _load(name: str, field: Field) -> Iterator[str]:
    yield _declare(name, field)
    yield from _transfer("ld", name, field)


def _transfer(opcode: str, name: str, field: Field) -> Iterator[str]:
    """A field with no axes is the same for every thread of a case."""
    size, count = np.dtype(field.dtype).itemsize, _count(field)
    yield from _locate("%at", name, "%slot" if field.shape else "%case", str(size * count))
    for index in range(count):
        operands = [f"%{name}{index}", f"[%at+{size * index}]"][:: 1 if opcode == "ld" else -1]
        yield f"{opcode}.global.b{8 * size} {', '.join(operands)};"


def _locate(register: str, name: str, index: str, size: str) -> Iterator[str]:
    yield f"ld.param.u64 {register}, [{name}_pointer]; cvta.to.global.u64 {register}, {register};"
    yield f"mad.wide.u32 {register}, {index}, {size}, {register};"


def _declare(name: str, field: Field) -> str:
    return f".reg .b{8 * np.dtype(field.dtype).itemsize} %{name}<{_count(field)}>;"


def _vector(name: str, field: Field) -> str:
    return "{" + ", ".join(f"%{name}{index}" for index in range(_count(field))) + "}"


def _count(field: Field) -> int:
    """Of one thread's registers."""
    return math.prod(size or 1 for size in field.shape[1:])
