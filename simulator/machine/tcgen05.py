"""tcgen05.mma."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from tcsim.fragments import tcgen05 as layouts
from tcsim.fragments.spaces import CELL_BITS, COLUMNS, LANES, TENSOR
from tcsim.fragments.table import Layout
from tcsim.fragments.tensor_memory import QUARTER, split_address
from tcsim.isa.errors import InvalidOperand
from tcsim.isa.evidence import EMULATORS, INFERRED
from tcsim.isa.formats import F16, F32, TF32
from tcsim.isa.instruction_descriptor import InstructionDescriptor, product_of
from tcsim.isa.instructions import Mma, Tcgen05Mma
from tcsim.isa.pasted import integer, word
from tcsim.isa.smem_descriptor import SmemDescriptor
from tcsim.isa.zero_column_mask import ZeroColumnMask
from tcsim.machine import products, tensor_moves
from tcsim.machine.core import Call
from tcsim.machine.findings import Site
from tcsim.machine.regions import Region
from tcsim.machine.state import MMA, READ, WRITE
from tcsim.machine.tensor_moves import Access
from tcsim.numerics.arrays import DTYPES, UNSIGNED, Array, as_array, bits_of
from tcsim.numerics.batches import ABSENT, as_bytes
from tcsim.numerics.model import Model, model_for

_MAX_SCALE_INPUT_D = 15
_QUARTER_BITS = QUARTER * COLUMNS * CELL_BITS


@dataclass
class _Collector:
    filled: tuple[Layout, Array, Site] | None = None


def mma(
    call: Call, form: Tcgen05Mma, *, d: int, b: Any, idesc: Any, a: Any = None,
    a_tmem: int | None = None, enable_input_d: Any = True, metadata: int | None = None,
    block_scale_a: int | None = None, block_scale_b: int | None = None,
    disable_output_lane: Any = None, scale_input_d: int = 0, zero_column_mask: Any = None,
) -> None:  # fmt: skip
    target, descriptor = call.core.target, InstructionDescriptor.decode(idesc, form.kind)
    product = product_of(form, descriptor, target)
    mask = ZeroColumnMask.decode(0 if zero_column_mask is None else zero_column_mask)
    if (a is None) == (a_tmem is None) or (form.shifts_a and a_tmem is None):
        either = "" if form.shifts_a else "either a, a descriptor, or "
        raise InvalidOperand(f"{form} needs {either}a_tmem, an address in tensor memory.")
    scales = {"block_scale_a": block_scale_a, "block_scale_b": block_scale_b}
    addresses = _addresses({"D": d, "A": a_tmem, "metadata": metadata, **scales})
    placed = {
        name: layouts.in_tensor_memory(form, descriptor, name, address, target)
        for name, address in addresses.items()
    }
    swizzles = {}
    for name, given, shift in (("A", a, 0), ("B", b, mask.column_shift)):
        if given is not None:
            tile = SmemDescriptor.decode(given, target)
            swizzles[name] = tile.swizzle
            placed[name] = layouts.in_shared_memory(form, descriptor, name, tile, target, shift)
    zeroed = _zeroed_columns(form, descriptor, mask)
    exponent, adds_d = (
        _scale_exponent(scale_input_d),
        bool(integer(enable_input_d, "enable_input_d")),
    )
    for name, layout in placed.items():
        layout.evidence.warn_if_assumed(f"The layout of {name} in {form}")
    if form.sparse and product.a is not TF32:
        EMULATORS.warn_if_assumed("That a metadata nibble's low bits place the first element")

    enabled, output = _enabled(call, form, placed["D"], disable_output_lane)
    accesses = [
        Access(call.region(layout), READ, name, swizzles.get(name, ""))
        for name, layout in placed.items()
        if name != "D"
    ]
    if output:
        accesses += [Access(output, READ, "D")] * adds_d + [Access(output, WRITE, "D")]
    tensor_moves.check_all(call, MMA, accesses)
    for region, _, name, _ in accesses:
        if name != "D" and output and _overlap(region, output):
            call.report("race", f"writes D over its own {name} in tensor memory.")
    shifts = []
    if form.shifts_a:
        shifts = tensor_moves.shift_accesses(call, form.cta_group, addresses["A"] & 0xFFFF)
        tensor_moves.check_all(call, MMA, shifts[1:])

    matrices = {name: _elements(call, layout) for name, layout in placed.items()}
    collector = _check_collector(call, form, placed, matrices)
    for name, negated in (("A", descriptor.negate_a), ("B", descriptor.negate_b)):
        matrices[name] = matrices[name] ^ matrices[name].dtype.type(
            placed[name].format.sign_mask * negated
        )
    matrices["B"][..., zeroed] = 0
    model, addend = model_for(product, target), matrices.pop("D")[0] if adds_d else None
    if exponent and addend is not None:
        model, addend = _with_f32_c(model), _scaled(addend, product, exponent)
    result = _multiply(
        product, model, placed, {x: y for x, y in matrices.items() if x != "D"}, addend
    )

    tensor_moves.start(call, MMA, accesses)
    call.core.kept(_Collector, (call.cta, form.collector)).filled = collector
    if output:
        call.scatter(output, np.ascontiguousarray(result[enabled]).reshape(1, -1).view(np.uint8))
        if product.d is F16:
            call.doubt_upper_halves(output)
    if shifts:
        tensor_moves.start_shift(call, shifts)


def _addresses(given: dict[str, int | None]) -> dict[str, int]:
    places = {}
    for name, address in given.items():
        if address is None:
            continue
        address = word(address, f"The address of {name}", 32, InvalidOperand)
        if "scale" in name and address >> 30:
            INFERRED.warn_if_assumed(
                f"That bits 30 and 31 of {name}, which CUTLASS sets, are ignored"
            )
            address &= (1 << 30) - 1
        places[name] = split_address(address, f"The address of {name}")
    if len({lane for name, (lane, _) in places.items() if "scale" not in name}) > 1:
        lanes = ", ".join(f"{name} has {x[0]}" for name, x in places.items() if "scale" not in name)
        raise InvalidOperand(f"The addresses of D, A and the metadata must share a lane; {lanes}.")
    return {name: lane << 16 | column for name, (lane, column) in places.items()}


def _zeroed_columns(
    form: Tcgen05Mma, descriptor: InstructionDescriptor, mask: ZeroColumnMask
) -> Array:
    if not form.weight_stationary:
        return np.zeros(descriptor.n, bool)
    if mask.column_shift > descriptor.max_shift:
        INFERRED.warn_if_assumed("That a column_shift above idesc's max_shift works")
    return np.array(mask.zeroed(descriptor.m, descriptor.n))


def _scale_exponent(scale_input_d: int | None) -> int:
    exponent = 0 if scale_input_d is None else integer(scale_input_d, "scale_input_d")
    if not 0 <= exponent <= _MAX_SCALE_INPUT_D:
        raise InvalidOperand(
            f"scale_input_d = {exponent}: it must be from 0 to {_MAX_SCALE_INPUT_D}."
        )
    return exponent


def _enabled(call: Call, form: Tcgen05Mma, d: Layout, disabled: Any) -> tuple[Any, Region | None]:
    """An index of the elements of D that are written, and their region if there are any."""
    if disabled is None:
        return ..., call.region(d)
    words, count = as_array(disabled, "disable_output_lane"), form.cta_group * LANES // 32
    if (
        words.shape != (count,)
        or words.dtype.kind not in "iu"
        or not (-(1 << 31) <= words.min() <= words.max() < 1 << 32)
    ):
        raise InvalidOperand(
            f"disable_output_lane is {words.dtype} {words.shape}; it must be {count} 32-bit words."
        )
    lanes = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")
    if (lanes.reshape(-1, LANES) != lanes[:LANES]).any():
        EMULATORS.warn_if_assumed("That words 4 to 7 of disable_output_lane are the second CTA's")
    enabled = lanes[d.bit_numbers[0] // (_QUARTER_BITS // QUARTER)] == 0
    if not enabled.any():
        return enabled, None
    return enabled, Region(
        d.bit_numbers[0][enabled], d.format, call.core.target, TENSOR, form.cta_group
    )


def _overlap(one: Region, other: Region) -> bool:
    if not (one.in_tensor and (one.columns & other.columns).any()):
        return False
    return np.intersect1d(one.table // CELL_BITS, other.table // CELL_BITS).size > 0


def _elements(call: Call, layout: Layout) -> Array:
    """Bit patterns, [copy, row, column]."""
    raw = call.gather(call.region(layout)).view(UNSIGNED[layout.format.itemsize])
    return raw.reshape(layout.bit_numbers.shape)


def _check_collector(
    call: Call, form: Tcgen05Mma, placed: dict[str, Layout], matrices: dict[str, Array]
) -> tuple[Layout, Array, Site] | None:
    """What the buffer holds afterwards. The hardware may use it or read again; both must agree."""
    name, use = form.collector[0].upper(), form.collector_use
    filled = call.core.kept(_Collector, (call.cta, form.collector)).filled
    if use in ("use", "lastuse"):
        if filled is None:
            what = (
                f"needs a fill of collector {form.collector} that no lastuse or discard has ended."
            )
            call.report("collector-misuse", f"{what} An MMA with no .collector discards.")
        elif not np.array_equal(filled[0].bit_numbers, placed[name].bit_numbers):
            call.report(
                "collector-misuse", f"names another {name} than {filled[2]} did.", filled[2]
            )
        elif not np.array_equal(filled[1], matrices[name]):
            call.report("collector-misuse", f"finds {name} changed since {filled[2]}.", filled[2])
    return {"fill": (placed[name], matrices[name], call.site), "use": filled}.get(use)


@cache
def _with_f32_c(model: Model) -> Model:
    return replace(model, recipe=replace(model.recipe, c=F32))


def _scaled(c: Array, product: Mma, exponent: int) -> Array:
    """As f32, which is exact unless it falls below f32's normal range; then it is cut."""
    with np.errstate(invalid="ignore"):
        exact = np.ldexp(c.view(DTYPES[product.c]).astype(np.float64), -exponent)
        if ((exact != 0) & (np.abs(exact) < 2.0**product.c.min_exponent)).any():
            INFERRED.warn_if_assumed(f"What scale_input_d does below {product.c}'s normal range")
        least = F32.min_exponent - F32.fraction_bits
        return bits_of(np.ldexp(np.trunc(np.ldexp(exact, -least)), least).astype(np.float32))


def _multiply(
    product: Mma,
    model: Model,
    placed: dict[str, Layout],
    matrices: dict[str, Array],
    c: Array | None,
) -> Array:
    def from_copies(chosen: dict[str, Array]) -> Array:
        inputs = {name: as_bytes(matrix, ()) for name, matrix in chosen.items()}
        if product.sparse:
            inputs["metadata"] = products.positions(product, inputs["metadata"], placed["metadata"])
        inputs["C"] = as_bytes(c, ())
        order = "A", "B", "C", "metadata", "block_scale_a", "block_scale_b"
        return products.multiply(
            model, [inputs.get(x, ABSENT) for x in order], (product.m, product.n)
        )

    differing = [name for name, copies in matrices.items() if (copies != copies[0]).any()]
    result = from_copies({name: copies[0] for name, copies in matrices.items()})
    if differing:
        EMULATORS.warn_if_assumed(
            f"The copies of {differing[0]} differ, against PTX. That each 32 lanes read their own"
        )
        quarters = placed["D"].bit_numbers[0] // _QUARTER_BITS
        for quarter in np.unique(quarters):
            own = {
                name: (x.bit_numbers // _QUARTER_BITS == quarter).argmax(axis=0)
                for name, x in placed.items()
            }
            chosen = {
                name: np.take_along_axis(x, own[name][None], 0)[0] for name, x in matrices.items()
            }
            result = np.where(quarters == quarter, from_copies(chosen), result)
    return result
