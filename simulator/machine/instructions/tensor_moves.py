"""tcgen05.ld, st, cp and shift. They take effect at once; whatever could tell is a finding."""

from functools import lru_cache

import numpy as np

from tcsim.fragments import tcgen05, tensor_memory
from tcsim.fragments.spaces import Registers
from tcsim.fragments.tensor_memory import QUARTER, split_address
from tcsim.isa.errors import InvalidOperand, NotModelled, held_warnings
from tcsim.isa.evidence import EMULATORS
from tcsim.isa.instructions import Control, TmemCopy, TmemMove
from tcsim.isa.smem_descriptor import SmemDescriptor
from tcsim.isa.targets import WARP_SIZE, WARPGROUP_WARPS, Target
from tcsim.machine import clocks, regions, transfer
from tcsim.machine.agents import Role, queue_of
from tcsim.machine.causes import Cause, causes_of
from tcsim.machine.faults import Access, Issuer, Operand, is_stopped, report, report_each
from tcsim.machine.fragments import Placement, whole_registers
from tcsim.machine.instructions.cta_groups import check_group, record_group
from tcsim.machine.instructions.row_reductions import (
    Reduction,
    append_reductions,
    prepare_reduction,
)
from tcsim.machine.regions import Region, new_region, region_of
from tcsim.machine.rules import Rule
from tcsim.machine.shadow import BY_STORE, WRITERS
from tcsim.machine.state import State
from tcsim.machine.transfer import SPARE, Places, bytes_in, matrix_of
from tcsim.numerics.raw import view
from tcsim.numerics.records import Int64s, Record
from tcsim.numerics.routines import routine

_WRONG_LANES = Cause(
    Rule.WRONG_TMEM_LANES,
    "reaches lanes {lane} to {value}, and {warp_and_its_lanes}. Its address for this column is "
    "{expected:#x}.",
)
_HALVES_OVERLAP = Cause(
    Rule.RACE, "has half_split_offset = {value} columns, so its halves overlap."
)


class Move(Record):
    """The plan of a tcgen05.ld or st at one address."""

    cells: Region  # as a matrix [thread, register]
    stores: bool
    packed: bool  # it moves only the lower halves of cells
    first_lane: int
    last_lane: int
    column: int
    half_split_offset: int
    halves_overlap: bool
    reduction: Reduction


class Copy(Record):
    """The plan of a tcgen05.cp, or of a shift, which copies within tensor memory."""

    role: Role
    follows: int  # a bit for each role that it is pipelined after
    cta_group: int
    source: Region
    swizzle: int = BY_STORE  # of the source, as an index of shadow.WRITERS
    target: Region
    padding_below: int = 0  # the zero bits below an element in its byte of tensor memory
    cautions: Int64s


def registers_of(form: TmemMove) -> Registers:
    """Returns the registers of a load or a store. That of a reduction comes last."""
    return Registers((WARP_SIZE, form.registers + form.reduces, 32))


def prepare_registers(form: TmemMove, placement: Placement) -> Places:
    """Returns the places of the registers of a load or a store, which no address changes."""
    space = registers_of(form)
    return placement.move(Operand.D, whole_registers(space), space)


@lru_cache(maxsize=1024)
def prepare_move(form: TmemMove, target: Target, address: int, half_split_offset: int) -> Move:
    lane, column = split_address(address, "address")
    layout = tensor_memory.move(form, address, half_split_offset)
    splits = form.stores and form.shape == "16x32bx2"
    return Move(
        cells=region_of(layout, target),
        stores=form.stores,
        packed=form.packed,
        first_lane=lane,
        last_lane=lane + tensor_memory.lanes_of(form) - 1,
        column=column,
        half_split_offset=half_split_offset,
        halves_overlap=splits and len(np.unique(layout.bit_numbers)) < layout.bit_numbers.size,
        reduction=prepare_reduction(form),
    )


@routine
def run_move(state: State, issuer: Issuer, plan: Move, places: Places, registers: int) -> None:
    """Loads or stores the registers that `places` name, counted from the address `registers`."""
    own = QUARTER * (issuer.warp % WARPGROUP_WARPS)
    if plan.first_lane < own or plan.last_lane >= own + QUARTER:
        right = own << 16 | plan.column
        report(issuer, _WRONG_LANES, lane=plan.first_lane, value=plan.last_lane, expected=right)
    if plan.halves_overlap:
        report(issuer, _HALVES_OVERLAP, value=plan.half_split_offset)
    access = Access.WRITE if plan.stores else Access.READ
    queue = queue_of(issuer.agent, Role.TENSOR_STORE if plan.stores else Role.TENSOR_LOAD)
    regions.check(state, issuer, plan.cells, access, queue)
    if is_stopped(issuer):
        return
    regions.record(state, issuer, plan.cells, access, queue)
    clocks.end_stamp(state.clocks, queue)
    matrix = matrix_of(issuer, SPARE)
    if plan.stores:
        transfer.gather(registers, places, matrix)
        regions.scatter(state, issuer, matrix, plan.cells)
        if plan.packed:
            regions.doubt_upper_halves(state, issuer, plan.cells)
    else:
        regions.gather(state, issuer, plan.cells, matrix)
        if plan.reduction.registers:
            append_reductions(issuer, plan.reduction, matrix)
        transfer.scatter(matrix, places, registers)


@lru_cache(maxsize=1024)
def prepare_copy(form: TmemCopy, target: Target, address: int, descriptor: int) -> Copy:
    tile = SmemDescriptor.decode(descriptor, target)
    source, cells = tcgen05.copy_source(form, tile), tensor_memory.copy_target(form, address)
    with held_warnings() as cautions:
        source.evidence.warn_if_assumed(f"What {form} reads")
    below = cells.padding[0]  # whole bytes are written, with zeros around the element
    return Copy(
        role=Role.TENSOR_COPY,
        # PTX ISA, "Pipelined tcgen05 Instructions": only 4x256b follows a shift in issue order.
        follows=1 << Role.TENSOR_SHIFT if form.rows == 4 else 0,
        cta_group=form.cta_group,
        source=region_of(source, target),
        swizzle=WRITERS.index(tile.swizzle),
        target=new_region(cells.bit_numbers - below, 8, target, cells.space),
        padding_below=below,
        cautions=causes_of(cautions),
    )


def prepare_shift(form: Control, target: Target, address: int) -> Copy:
    lane, column = split_address(address, "address")
    if lane % QUARTER:
        raise InvalidOperand(f"address has lane {lane}, and {form} needs a multiple of {QUARTER}.")
    if lane:
        raise NotModelled(f"address has lane {lane}; no source says which lanes then shift.")
    return shift_of(form.cta_group, column, target)


@lru_cache(maxsize=256)
def shift_of(cta_group: int, column: int, target: Target) -> Copy:
    source, cells = (tensor_memory.shifted_cells(cta_group, column, lane) for lane in (1, 0))
    with held_warnings() as cautions:
        subject = "That a shift gives each lane the next one's cells, in each quarter,"
        EMULATORS.warn_if_assumed(subject)
    return Copy(
        role=Role.TENSOR_SHIFT,
        follows=1 << Role.MMA,
        cta_group=cta_group,
        source=region_of(source, target),
        target=region_of(cells, target),
        cautions=causes_of(cautions),
    )


@routine
def run_copy(state: State, issuer: Issuer, plan: Copy) -> None:
    queue, follows = queue_of(issuer.agent, plan.role), plan.follows
    check_group(state, issuer, plan.cta_group)
    regions.check(state, issuer, plan.source, Access.READ, queue, follows, swizzle=plan.swizzle)
    regions.check(state, issuer, plan.target, Access.WRITE, queue, follows)
    if not is_stopped(issuer):
        record_group(state, issuer, plan.cta_group)
        start_copy(state, issuer, plan)


@routine
def start_copy(state: State, issuer: Issuer, plan: Copy) -> None:
    """Makes a copy that has been checked."""
    queue, matrix = queue_of(issuer.agent, plan.role), matrix_of(issuer, SPARE)
    report_each(issuer, plan.cautions)
    regions.record(state, issuer, plan.source, Access.READ, queue)
    regions.record(state, issuer, plan.target, Access.WRITE, queue)
    clocks.enqueue(state.clocks, queue, plan.follows)
    regions.gather(state, issuer, plan.source, matrix)
    size = bytes_in(plan.source.places)
    elements = view(matrix, bytes_in(plan.target.places), np.uint8)
    if plan.padding_below:
        for index in range(size):
            elements[index] <<= plan.padding_below
    for index in range(size, len(elements)):  # a multicast writes several copies
        elements[index] = elements[index - size]
    regions.scatter(state, issuer, matrix, plan.target)
