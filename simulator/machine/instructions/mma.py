"""mma and wmma.mma, whose operands are all in registers. wgmma builds on the same plan."""

from functools import lru_cache

import numpy as np

from tcsim.isa.evidence import Evidence
from tcsim.isa.instructions import Mma
from tcsim.isa.targets import Target
from tcsim.machine import transfer
from tcsim.machine.causes import assumption
from tcsim.machine.deferred import Deferred
from tcsim.machine.faults import Issuer, Operand, report
from tcsim.machine.fragments import (
    IN_ARRAYS,
    Fragment,
    Placement,
    fragment,
    register_places,
    warps_of,
)
from tcsim.machine.incidents import operand_name
from tcsim.machine.instructions import arithmetic, deferring, direct
from tcsim.machine.instructions.arithmetic import Arithmetic
from tcsim.machine.instructions.direct import Direct
from tcsim.machine.transfer import SPARE, Places, bytes_in, matrix_of, places_of
from tcsim.numerics.arithmetic import Recipe
from tcsim.numerics.jit import inlined
from tcsim.numerics.model import model_for
from tcsim.numerics.raw import view
from tcsim.numerics.records import Int64s, Record, Records, empty
from tcsim.numerics.routines import routine

_PADDING = Evidence(
    "assumed", "PTX wants them zero (e2m1 belongs in bits 2 to 5), and tcsim ignores them"
)


class Held(Record):
    """An operand in registers, or one quad pair's part of it."""

    operand: Operand
    places: Places  # of the first warp's rows
    warp_bytes: int  # in an array of registers, from one warp's to the next one's
    # For an element that is narrower than its byte: the bytes, their spare bits, and the cause.
    containers: Places = empty()
    padding: int = 0
    padding_is_set: int = 0


class Part(Record):
    """The operands of one product. Only Volta's instructions have several."""

    inputs: Records[Held]  # all but C
    addend: Held
    result: Held
    direct: Direct


class Plan(Record):
    arithmetic: Arithmetic
    parts: Records[Part]
    warps: int
    c_is_like_d: bool  # so that D can replace it in the workspace


class RegisterAddresses(Record):
    """Where the registers lie that a plan's places count from."""

    addresses: Int64s  # [Operand]; C's is zero if there is none
    warp_bytes: int = 0  # from one warp's registers to the next one's, unless they are arrays


def new_addresses() -> RegisterAddresses:
    return RegisterAddresses(addresses=np.zeros(len(Operand), np.int64))


def fragments_of(form: Mma, target: Target, selectors: tuple[int, ...]) -> dict[Operand, Fragment]:
    """Returns the operands that can be in registers.

    `selectors` are the metadata's, and then the byte and thread ids of A's scales and of B's.
    """
    wanted: dict[Operand, tuple[int, ...]] = {Operand.A: (), Operand.C: (), Operand.D: ()}
    if not form.family.uses_descriptors:
        wanted[Operand.B] = ()
    if form.sparse:
        wanted[Operand.METADATA] = selectors[:1]
    if form.scale:
        wanted |= {Operand.BLOCK_SCALE_A: selectors[1:3], Operand.BLOCK_SCALE_B: selectors[3:]}
    return {x: fragment(form, operand_name(x), target, ids) for x, ids in wanted.items()}


@lru_cache(maxsize=1024)
def prepare(
    form: Mma,
    target: Target,
    selectors: tuple[int, ...],
    placement: Placement,
    a_in_registers: bool = True,
) -> Plan:
    fragments, parts = fragments_of(form, target, selectors), []
    if not a_in_registers:
        del fragments[Operand.A]
    metadata = fragments[Operand.METADATA].layout if form.sparse else None
    model = model_for(form, target)
    product = arithmetic.prepare(form, model, fragments[Operand.D].shape, metadata)
    for part in range(fragments[Operand.D].parts):
        held = {x: _held(x, found, part, placement) for x, found in fragments.items()}
        quick = _direct_product(form, model.recipe, product, held, placement)
        addend, result = held.pop(Operand.C), held.pop(Operand.D)
        inputs = Records.of(Held, list(held.values()))
        parts.append(Part(inputs=inputs, addend=addend, result=result, direct=quick))
    return Plan(
        arithmetic=product,
        parts=Records.of(Part, parts),
        warps=warps_of(form, target),
        c_is_like_d=form.c is form.d,
    )


def _direct_product(
    form: Mma, recipe: Recipe, product: Arithmetic, held: dict[Operand, Held], placement: Placement
) -> Direct:
    c, d, results = held[Operand.C].places, held[Operand.D].places, placement.uses(Operand.D)
    if placement == IN_ARRAYS:
        if not form.family.uses_descriptors:  # it is too short to repay the compilation
            return Direct()
        # In an array, a thread's registers lie side by side.
        c, d = (places_of(x.table[None], x.bits) for x in (c, d))
        return direct.prepare(recipe, product, c, d)
    is_in_place = placement.uses(Operand.C) == results
    if len(set(results)) < len(results) or (_d_overlaps(placement, Operand.C) and not is_in_place):
        return Direct()
    if Operand.B not in held or _d_overlaps(placement, Operand.A, Operand.B):
        return direct.prepare(recipe, product, c, d)
    return direct.prepare(recipe, product, c, d, (held[Operand.A].places, held[Operand.B].places))


def _d_overlaps(placement: Placement, *others: Operand) -> bool:
    results = set(placement.uses(Operand.D))
    return any(results.intersection(placement.uses(operand)) for operand in others)


def _held(operand: Operand, found: Fragment, part: int, placement: Placement) -> Held:
    layout = found.layout
    places = placement.move(operand, found.places[part], layout.space)
    held = Held(operand=operand, places=places, warp_bytes=found.warp_bytes)
    if any(layout.padding):
        below = layout.padding[0]
        containers = register_places(layout, layout.bit_numbers[:1] - below, 8)
        held.containers = placement.move(operand, containers, layout.space)
        held.padding = ~((1 << layout.format.bits) - 1 << below) & 0xFF
        subject = f"The effect of the padding bits that are set in {operand.name.lower()}"
        held.padding_is_set = assumption(_PADDING, subject)
    return held


@routine
def run(issuer: Issuer, plan: Plan, registers: RegisterAddresses) -> None:
    adds = registers.addresses[Operand.C] != 0
    for index in range(len(plan.parts)):
        part = plan.parts[index]
        if not direct.reads_registers(part.direct):
            gather_inputs(issuer, plan, part, registers)
        if not accumulate(issuer, plan, part, registers, adds):
            return


@inlined
def accumulate(
    issuer: Issuer, plan: Plan, part: Part, registers: RegisterAddresses, adds: bool
) -> bool:
    """Multiplies the inputs into D's registers. Returns False if a fault has prevented that."""
    c, d = registers.addresses[Operand.C] if adds else 0, registers.addresses[Operand.D]
    warp_bytes = registers.warp_bytes or part.result.warp_bytes
    done = direct.multiply(issuer, part.direct, c, d, plan.warps, warp_bytes)
    return done == plan.arithmetic.m or _finish(issuer, plan, part, registers, adds, done) != 0


@routine
def finish_deferred(
    deferred: Deferred, issuer: Issuer, plan: Plan, registers: RegisterAddresses
) -> None:
    """Runs the products that wait, as `deferred.finish` asks."""
    part, storage = plan.parts[0], registers.addresses[Operand.D]
    done = deferring.multiply(deferred, issuer, storage, plan.warps, registers.warp_bytes)
    for index in range(deferred.count if done < plan.arithmetic.m else 0):
        _finish(issuer, plan, part, registers, deferring.recall(deferred, issuer, index), done)


@routine
def _finish(
    issuer: Issuer, plan: Plan, part: Part, registers: RegisterAddresses, adds: bool, done: int
) -> bool:
    """Does the rest of `accumulate`, after the rows that the direct product has done."""
    if direct.reads_registers(part.direct):
        gather_inputs(issuer, plan, part, registers)
    addend = matrix_of(issuer, Operand.D if plan.c_is_like_d else Operand.C) if adds else 0
    if adds:
        _gather(plan, part.addend, registers, addend)
    if not arithmetic.multiply(issuer, plan.arithmetic, addend, done):
        return False
    _scatter_result(issuer, plan, part, registers)
    return True


@routine
def gather_inputs(issuer: Issuer, plan: Plan, part: Part, registers: RegisterAddresses) -> None:
    for index in range(len(part.inputs)):
        held = part.inputs[index]
        _gather(plan, held, registers, matrix_of(issuer, held.operand))
        if held.padding and _has_padding_set(issuer, held, registers):
            report(issuer, held.padding_is_set)


@inlined
def _gather(plan: Plan, held: Held, registers: RegisterAddresses, matrix: int) -> None:
    for warp in range(plan.warps):
        rows = matrix + warp * bytes_in(held.places)
        transfer.gather(_registers_of(held, registers, warp), held.places, rows)


@inlined
def _scatter_result(issuer: Issuer, plan: Plan, part: Part, registers: RegisterAddresses) -> None:
    held = part.result
    for warp in range(plan.warps):
        rows = matrix_of(issuer, Operand.D) + warp * bytes_in(held.places)
        transfer.scatter(rows, held.places, _registers_of(held, registers, warp))


@inlined
def _registers_of(held: Held, registers: RegisterAddresses, warp: int) -> int:
    return int(registers.addresses[held.operand] + warp * (registers.warp_bytes or held.warp_bytes))


@inlined
def _has_padding_set(issuer: Issuer, held: Held, registers: RegisterAddresses) -> bool:
    spare, bits = matrix_of(issuer, SPARE), 0
    transfer.gather(_registers_of(held, registers, 0), held.containers, spare)
    for container in view(spare, bytes_in(held.containers), np.uint8):
        bits |= container
    return bits & held.padding != 0
