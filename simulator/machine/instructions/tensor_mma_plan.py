"""Prepares a tcgen05.mma: checks its descriptors and addresses, and finds its operands."""

import hashlib
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tcsim.fragments import tcgen05 as layouts
from tcsim.fragments.spaces import CELL_BITS, COLUMNS, LANES, TENSOR
from tcsim.fragments.table import Layout
from tcsim.fragments.tensor_memory import QUARTER, split_address
from tcsim.isa.errors import IllegalInstruction, InvalidOperand, held_warnings
from tcsim.isa.evidence import EMULATORS, INFERRED
from tcsim.isa.formats import F16, F32, TF32
from tcsim.isa.instruction_descriptor import InstructionDescriptor, product_of
from tcsim.isa.instructions import Mma, Tcgen05Mma
from tcsim.isa.smem_descriptor import SmemDescriptor
from tcsim.isa.targets import Feature, Target
from tcsim.isa.zero_column_mask import ZeroColumnMask
from tcsim.machine.causes import assumption, causes_of
from tcsim.machine.faults import Operand
from tcsim.machine.incidents import operand_name
from tcsim.machine.instructions import arithmetic, direct, tensor_moves
from tcsim.machine.instructions.arithmetic import Arithmetic
from tcsim.machine.instructions.direct import Direct
from tcsim.machine.instructions.memory_operands import MemoryOperand, memory_operand
from tcsim.machine.regions import Region, new_region, region_of
from tcsim.machine.state import COLLECTORS
from tcsim.numerics.arrays import Array
from tcsim.numerics.model import Model, model_for
from tcsim.numerics.records import Code, Int32s, Int64s, Record, Records, empty

MAX_SCALE_INPUT_D = 15
_LANE_BITS = COLUMNS * CELL_BITS
_SCALES = Operand.BLOCK_SCALE_A, Operand.BLOCK_SCALE_B
_SCALE_ADDRESS_BITS = 30


class Operands(NamedTuple):
    """The operands of a tcgen05.mma, but for enable-input-d. Those that it lacks are None."""

    d: int
    b: int
    idesc: int
    a: int | None = None
    a_tmem: int | None = None
    metadata: int | None = None
    block_scale_a: int | None = None
    block_scale_b: int | None = None
    scale_input_d: int = 0
    zero_column_mask: int = 0
    disable_output_lane: tuple[int, ...] = ()  # 32-bit words


class CollectorUse(Code):
    DISCARD = 0
    FILL = 1
    USE = 2
    LASTUSE = 3


class Scaling(Record):
    """How scale-input-d divides the old D, which becomes f32."""

    exponent: int = 0  # zero if it does not
    fraction_bits: int = 0  # of D
    exponent_bits: int = 0
    underflows: int = 0  # a cause


class Plan(Record):
    cta_group: int
    arithmetic: Arithmetic
    direct: Direct = Direct()
    inputs: Records[MemoryOperand]
    old_d: Region
    new_d: Region  # without the lanes that are disabled
    d_is_f16: bool
    d_quarters: NDArray[np.int8] = empty()  # if an input has copies: each element's 32 lanes
    overwritten_input: Operand  # one that shares cells with D, if any
    zeroed_columns: Int32s  # of B
    scaling: Scaling
    collector: int  # an index of state.COLLECTORS
    collector_use: CollectorUse
    collected_input: int  # an index of `inputs`
    collected_place: int  # a checksum of where that input lies
    shifts_a: bool
    shift: tensor_moves.Copy = empty()
    cautions: Int64s


@lru_cache(maxsize=1024)
def prepare(form: Tcgen05Mma, target: Target, given: Operands) -> Plan:
    idesc = InstructionDescriptor.decode(given.idesc, form.kind)
    product = product_of(form, idesc, target)
    with held_warnings() as cautions:
        mask = ZeroColumnMask.decode(given.zero_column_mask)
        placed, swizzles = _layouts(form, target, idesc, given, mask.column_shift)
        zeroed = _zeroed_columns(form, idesc, mask)
        scaling = _scaling(product, target, given.scale_input_d)
        for operand, layout in placed.items():
            layout.evidence.warn_if_assumed(f"The layout of {operand_name(operand)} in {form}")
        if form.sparse and product.a is not TF32:
            EMULATORS.warn_if_assumed("That a metadata nibble's low bits place the first element")
        d = placed.pop(Operand.D)
        enabled = _enabled(d, given.disable_output_lane)
    negated = {Operand.A: idesc.negate_a, Operand.B: idesc.negate_b}
    inputs = [
        memory_operand(x, layout, target, swizzles.get(x, ""), negated.get(x, False))
        for x, layout in placed.items()
    ]
    model, collected = model_for(product, target), Operand[form.collector[0].upper()]
    model = _with_f32_c(model) if scaling.exponent else model
    plan = Plan(
        cta_group=form.cta_group,
        arithmetic=arithmetic.prepare(product, model, d.shape, placed.get(Operand.METADATA)),
        inputs=empty(),
        old_d=region_of(d, target),
        new_d=region_of(d, target),
        d_is_f16=product.d is F16,
        overwritten_input=_overwritten(placed, d, enabled),
        zeroed_columns=zeroed,
        scaling=scaling,
        collector=COLLECTORS.index(form.collector),
        collector_use=CollectorUse[form.collector_use.upper()],
        collected_input=list(placed).index(collected),
        collected_place=_checksum(placed[collected]),
        shifts_a=form.shifts_a,
        cautions=causes_of(cautions),
    )
    if enabled is not None:
        plan.new_d = new_region(d.bit_numbers, d.format.bits, target, TENSOR, enabled)
    elif not scaling.exponent and plan.overwritten_input == Operand.NONE:
        plan.direct = direct.prepare(
            model.recipe, plan.arithmetic, plan.old_d.places, plan.new_d.places
        )
    for found, layout in zip(inputs, placed.values(), strict=True):
        if found.copies > 1:
            found.quarters, plan.d_quarters = _quarters(layout), _quarters(d)
    plan.inputs = Records.of(MemoryOperand, inputs)
    if form.shifts_a and given.a_tmem is not None:
        column = split_address(given.a_tmem, "a_tmem")[1]
        plan.shift = tensor_moves.shift_of(form.cta_group, column, target)
    return plan


def _layouts(
    form: Tcgen05Mma, target: Target, idesc: InstructionDescriptor, given: Operands, shift: int
) -> tuple[dict[Operand, Layout], dict[Operand, str]]:
    """Returns where each operand lies, and the swizzles of those in shared memory."""
    if (given.a is None) == (given.a_tmem is None) or (form.shifts_a and given.a_tmem is None):
        either = "" if form.shifts_a else "either a, a descriptor, or "
        raise InvalidOperand(f"{form} needs {either}a_tmem, an address in tensor memory.")
    placed = {
        operand: layouts.in_tensor_memory(form, idesc, operand_name(operand), address, target)
        for operand, address in _addresses(given).items()
    }
    swizzles = {}
    for operand, word, columns in ((Operand.A, given.a, 0), (Operand.B, given.b, shift)):
        if word is not None:
            tile = SmemDescriptor.decode(word, target)
            swizzles[operand] = tile.swizzle
            placed[operand] = layouts.in_shared_memory(
                form, idesc, operand.name, tile, target, columns
            )
    return placed, swizzles


def _addresses(given: Operands) -> dict[Operand, int]:
    """Returns the checked address of each operand that is in tensor memory."""
    every = {
        Operand.D: given.d,
        Operand.A: given.a_tmem,
        Operand.METADATA: given.metadata,
        Operand.BLOCK_SCALE_A: given.block_scale_a,
        Operand.BLOCK_SCALE_B: given.block_scale_b,
    }
    addresses, lanes = {}, {}
    for operand, address in every.items():
        if address is None:
            continue
        name = operand_name(operand)
        if operand in _SCALES and address >> _SCALE_ADDRESS_BITS:
            subject = f"That bits 30 and 31 of {name}, which CUTLASS sets, are ignored"
            INFERRED.warn_if_assumed(subject)
            address &= (1 << _SCALE_ADDRESS_BITS) - 1
        addresses[operand], (lane, _) = address, split_address(address, f"The address of {name}")
        if operand not in _SCALES:
            lanes[name] = lane
    if len(set(lanes.values())) > 1:
        listed = ", ".join(f"{name} has {lane}" for name, lane in lanes.items())
        raise InvalidOperand(f"The addresses of D, A and the metadata must share a lane; {listed}.")
    return addresses


def _zeroed_columns(form: Tcgen05Mma, idesc: InstructionDescriptor, mask: ZeroColumnMask) -> Int32s:
    if not form.weight_stationary:
        return np.zeros(0, np.int32)
    if mask.column_shift > idesc.max_shift:
        INFERRED.warn_if_assumed("That a column_shift above idesc's max_shift works")
    return np.flatnonzero(mask.zeroed(idesc.m, idesc.n)).astype(np.int32)


def require_scaled_input(target: Target) -> None:
    if not target.has(Feature.SCALED_INPUT_D):
        raise IllegalInstruction(f"tcgen05.mma takes no scale_input_d on {target}.")


def _scaling(product: Mma, target: Target, exponent: int) -> Scaling:
    if not 0 <= exponent <= MAX_SCALE_INPUT_D:
        raise InvalidOperand(
            f"scale_input_d = {exponent}: it must be from 0 to {MAX_SCALE_INPUT_D}."
        )
    if not exponent:
        return Scaling()
    require_scaled_input(target)
    format = product.c
    return Scaling(
        exponent=exponent,
        fraction_bits=format.fraction_bits,
        exponent_bits=format.bits - 1 - format.fraction_bits,
        underflows=assumption(INFERRED, f"What scale_input_d does below {format}'s normal range"),
    )


@cache
def _with_f32_c(model: Model) -> Model:
    return replace(model, recipe=replace(model.recipe, c=F32))


def _enabled(d: Layout, disabled: tuple[int, ...]) -> Array | None:
    """Returns which elements of D are written, or None if all are."""
    if not any(disabled):
        return None
    lanes = np.unpackbits(np.array(disabled, "<u4").view(np.uint8), bitorder="little")
    if (lanes.reshape(-1, LANES) != lanes[:LANES]).any():
        EMULATORS.warn_if_assumed("That words 4 to 7 of disable_output_lane are the second CTA's")
    enabled: Array = lanes[d.bit_numbers // _LANE_BITS] == 0
    return enabled


def _overwritten(inputs: dict[Operand, Layout], d: Layout, enabled: Array | None) -> Operand:
    """Returns the first input that shares a cell with what is written of D."""
    in_cells = {x: layout for x, layout in inputs.items() if layout.space is TENSOR}
    if in_cells:
        written = np.zeros(np.prod(TENSOR.extents[:-1]), bool)
        written[(d.bit_numbers if enabled is None else d.bit_numbers[enabled]) // CELL_BITS] = True
    for operand, layout in in_cells.items():
        if written[layout.bit_numbers // CELL_BITS].any():
            return operand
    return Operand.NONE


@lru_cache(maxsize=256)
def _quarters(layout: Layout) -> NDArray[np.int8]:
    """Returns, for each element of each copy, which 32 lanes of the pair's 256 hold it."""
    return (layout.bit_numbers.ravel() // (QUARTER * _LANE_BITS)).astype(np.int8)


@lru_cache(maxsize=256)
def _checksum(layout: Layout) -> int:
    return int.from_bytes(hashlib.sha256(layout.bit_numbers.data).digest()[:7])
