"""tcgen05.ld, st, cp and shift."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tcsim.fragments import tcgen05, tensor_memory
from tcsim.fragments.spaces import Registers
from tcsim.fragments.tensor_memory import QUARTER, split_address
from tcsim.isa.errors import InvalidOperand, NotModelled
from tcsim.isa.evidence import EMULATORS
from tcsim.isa.formats import U8
from tcsim.isa.instructions import Control, TmemCopy, TmemMove
from tcsim.isa.pasted import integer
from tcsim.isa.smem_descriptor import SmemDescriptor
from tcsim.isa.targets import WARP_SIZE
from tcsim.machine import clocks, operands
from tcsim.machine.core import Call
from tcsim.machine.regions import Region
from tcsim.machine.state import COPY, LOAD, MMA, READ, SHIFT, STORE, WRITE
from tcsim.numerics.arrays import Array

# What each kind of work follows in issue order (PTX ISA, "Pipelined tcgen05 Instructions").
_FOLLOWS = {MMA: 1 << MMA | 1 << COPY | 1 << SHIFT, SHIFT: 1 << MMA}


class Access(NamedTuple):
    region: Region
    kind: int  # READ or WRITE
    subject: str = ""
    swizzle: str = ""  # of an operand in shared memory


def check_all(call: Call, role: int, accesses: Sequence[Access], follows: int = 0) -> None:
    if call.synchronised:
        call.synchronise()
        clocks.proxy_fence(call.core.state, call.first, 1)
    for region, kind, subject, swizzle in accesses:
        follows_here = (follows or _FOLLOWS.get(role, 0)) * region.in_tensor
        call.check(region, kind, role, subject, follows_here, swizzle)


def start(call: Call, role: int, accesses: Sequence[Access], follows: int = 0) -> None:
    """The caller makes the changes at once; whatever could tell the difference is a finding."""
    for access in accesses:
        call.record(access.region, access.kind, role)
    clocks.enqueue(call.core.state, call.agent(role), follows or _FOLLOWS.get(role, 0))
    if call.synchronised:
        clocks.wait_all(call.core.state, role, call.first, 1)
        call.synchronise()


def _run(call: Call, role: int, *accesses: Access, follows: int = 0) -> None:
    check_all(call, role, accesses, follows)
    start(call, role, accesses, follows)


def load(
    call: Call, form: TmemMove, *, address: int, half_split_offset: int | None = None
) -> Array:
    if form.reduces:
        raise NotModelled(f"{form}: tcsim has no model of tcgen05.ld.red. Load, and then reduce.")
    region = _cells(call, form, address, half_split_offset)
    _run(call, LOAD, Access(region, READ))
    return np.array(call.gather(region).view(np.uint32).reshape(WARP_SIZE, form.registers))


def store(
    call: Call, form: TmemMove, *, address: int, d: Any, half_split_offset: int | None = None
) -> None:
    registers = operands.registers(d, "d", Registers((WARP_SIZE, form.registers, 32)), batch=False)
    region = _cells(call, form, address, half_split_offset)
    if form.shape == "16x32bx2" and len(np.unique(region.table)) < len(region.table):
        call.report(
            "race", f"has half_split_offset = {half_split_offset} columns, so its halves overlap."
        )
    _run(call, STORE, Access(region, WRITE))
    call.scatter(region, operands.as_items(registers))
    if form.packed:
        call.doubt_upper_halves(region)


def _cells(call: Call, form: TmemMove, address: int, half_split_offset: int | None) -> Region:
    (lane, column), own = split_address(address, "address"), QUARTER * (call.warp % 4)
    last = lane + tensor_memory.lanes_of(form) - 1
    if not own <= lane <= last < own + QUARTER:
        call.report(
            "wrong-tmem-lanes",
            f"reaches lanes {lane} to {last}, and warp {call.warp} has only {own} to "
            f"{own + QUARTER - 1}. Its address for this column is {own << 16 | column:#x}.",
        )
    offset = 0 if half_split_offset is None else integer(half_split_offset, "half_split_offset")
    return call.region(tensor_memory.move(form, lane << 16 | column, offset))


def copy(call: Call, form: TmemCopy, *, address: int, descriptor: Any) -> None:
    lane, column = split_address(address, "address")
    tile = SmemDescriptor.decode(descriptor, call.core.target)
    source = tcgen05.copy_source(form, tile)
    target = tensor_memory.copy_target(form, lane << 16 | column)
    source.evidence.warn_if_assumed(f"What {form} reads")
    below = target.padding[0]  # whole bytes are written, with zeros around the element
    whole = Region(target.bit_numbers - below, U8, call.core.target, target.space)
    accesses = Access(call.region(source), READ, "", tile.swizzle), Access(whole, WRITE)
    _run(call, COPY, *accesses, follows=(form.rows == 4) << SHIFT)
    call.scatter(whole, call.gather(accesses[0].region) << below)


def shift(call: Call, form: Control, *, address: int) -> None:
    lane, column = split_address(address, "address")
    if lane % QUARTER:
        raise InvalidOperand(f"address has lane {lane}, and {form} needs a multiple of {QUARTER}.")
    if lane:
        raise NotModelled(f"address has lane {lane}; no source says which lanes then shift.")
    accesses = shift_accesses(call, form.cta_group, column)
    check_all(call, SHIFT, accesses)
    start_shift(call, accesses)


def shift_accesses(call: Call, cta_group: int, column: int) -> list[Access]:
    EMULATORS.warn_if_assumed("That a shift gives each lane the next one's cells, in each quarter,")
    source, target = (tensor_memory.shifted_cells(cta_group, column, offset) for offset in (1, 0))
    return [Access(call.region(source), READ), Access(call.region(target), WRITE)]


def start_shift(call: Call, accesses: list[Access]) -> None:
    start(call, SHIFT, accesses)
    call.scatter(accesses[1].region, call.gather(accesses[0].region))
